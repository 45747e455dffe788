"""From text to words, as BertNormalizer and BertPreTokenizer of the `tokenizers` library make them.

The corpus is only cut into raw chunks, at places where BERT is sure to cut too. The distinct chunks are
then normalized, a block at a time.
"""

import functools
import json
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bpe_scale.native.kernels import U8, U32
from bpe_scale.tables.counts import Rows

SCRATCH_PER_BYTE = 64  # a few arrays of code points, of which NFD may make more than there are bytes

DROPPED, SPACE, PUNCTUATION, ACCENT, IDEOGRAPH = 1, 2, 4, 8, 16
_END = 0  # the code point that follows each row


class Normalizing(NamedTuple):
    """The options of BertNormalizer."""

    lowercase: bool = True
    strip_accents: bool = True
    split_ideographs: bool = True  # each Chinese character is a word

    def chunk_pattern(self) -> str:
        # Other white space will not do: BERT drops U+000C, for one, and joins what stood on both sides.
        alone = "!-/:-@\\[-`{-~" + "\u4e00-\u9fff" * self.split_ideographs
        return rf" ?[^ \t\n\r{alone}]+| ?[{alone}]"

    def config(self) -> dict[str, bool]:
        """As members of tokenizer_config.json, without those that go without saying."""
        members = {"do_lower_case": self.lowercase}
        if self.strip_accents != self.lowercase:
            members["strip_accents"] = self.strip_accents
        if not self.split_ideographs:
            members["tokenize_chinese_chars"] = False
        return members


class _Characters(NamedTuple):
    kinds: U8  # [code point] -> those bits
    lowercase: U32
    changed_by_nfd: re.Pattern[str]


@functools.cache
def characters() -> _Characters:
    """scripts/make_bert_table.py writes the file. Call this before forking workers, so that they share it."""
    table = json.loads(Path(__file__).with_name("characters.json").read_bytes())
    kinds, lowercase = np.zeros(0x110000, np.uint8), np.arange(0x110000, dtype=np.uint32)
    bits = {
        "dropped": DROPPED,
        "spaces": SPACE,
        "ideographs": IDEOGRAPH,
        "punctuation": PUNCTUATION,
        "accents": ACCENT,
    }
    for name, bit in bits.items():
        for first, last in table[name]:
            kinds[first : last + 1] |= bit
    kinds[_END] = SPACE
    upper, lower = np.transpose(table["lowercase"])
    lowercase[upper] = lower
    changed = "".join(f"{first:c}-{last:c}" for first, last in table["changed_by_nfd"])
    return _Characters(kinds, lowercase, re.compile(f"[{changed}]+"))


def words_of(chunks: Rows, normalizing: Normalizing) -> Rows:
    """The words of those chunks, each with its chunk's count."""
    points = _normalized(chunks, normalizing)
    alone = PUNCTUATION | IDEOGRAPH * normalizing.split_ideographs
    kinds = characters().kinds[points]
    inside, starts = kinds & SPACE == 0, kinds & alone != 0
    starts[1:] |= kinds[:-1] & (SPACE | alone) != 0
    starts[0] = True
    starts &= inside
    rows = np.flatnonzero(points == _END).searchsorted(np.flatnonzero(starts))
    spaced = np.insert(points[inside], np.flatnonzero(starts[inside]), ord(" "))
    data = np.frombuffer(_text(spaced).encode() + b" " + bytes(16), np.uint8)
    return Rows(data, np.flatnonzero(data == ord(" ")).astype(np.int32), chunks.counts[rows])


def _normalized(chunks: Rows, normalizing: Normalizing) -> U32:
    """The code points of all the rows, with _END after each."""
    kinds, lowercase, changed_by_nfd = characters()
    data = np.maximum(chunks.data[: chunks.offsets[-1]], _END + 1)  # U+0001 is dropped, as U+0000 would be
    points = _points(np.insert(data, chunks.offsets[1:], _END).tobytes().decode(errors="replace"))
    points = points.compress(kinds[points] & DROPPED == 0)
    if normalizing.strip_accents:
        # Unicode never changes how a character decomposes, so Python's newer tables agree on these.
        points = _points(changed_by_nfd.sub(lambda run: unicodedata.normalize("NFD", run[0]), _text(points)))
        points = points.compress(kinds[points] & ACCENT == 0)
    elif normalizing.lowercase:  # the one character whose lower case is two
        points = _points(_text(points).replace("\u0130", "i\u0307"))
    return lowercase.take(points) if normalizing.lowercase else points


def _points(text: str) -> U32:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _text(points: U32) -> str:
    return points.astype("<u4", copy=False).tobytes().decode("utf-32-le")
