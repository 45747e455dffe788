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

from bpe_scale.counting.table import Rows
from bpe_scale.runtime.kernels import U8, U32

# Other white space will not do: BERT drops U+000C, for one, and joins what stood on both sides.
_ALONE = "!-/:-@\\[-`{-~\u4e00-\u9fff"
CHUNK_PATTERN = rf" ?[^ \t\n\r{_ALONE}]+| ?[{_ALONE}]"
SCRATCH_PER_BYTE = 64  # a few arrays of code points, of which NFD may make more than there are bytes

DROPPED, SPACE, ALONE, ACCENT = 1, 2, 4, 8
_END = 0  # the code point that follows each row


class _Characters(NamedTuple):
    kinds: U8  # [code point] -> those bits
    lowercase: U32
    changed_by_nfd: re.Pattern[str]


@functools.cache
def characters() -> _Characters:
    """scripts/make_bert_table.py writes the file. Call this before forking workers, so that they share it."""
    table = json.loads(Path(__file__).with_name("characters.json").read_bytes())
    kinds, lowercase = np.zeros(0x110000, np.uint8), np.arange(0x110000, dtype=np.uint32)
    bits = {"dropped": DROPPED, "spaces": SPACE, "ideographs": ALONE, "punctuation": ALONE, "accents": ACCENT}
    for name, bit in bits.items():
        for first, last in table[name]:
            kinds[first : last + 1] |= bit
    kinds[_END] = SPACE
    upper, lower = np.transpose(table["lowercase"])
    lowercase[upper] = lower
    changed = "".join(f"{first:c}-{last:c}" for first, last in table["changed_by_nfd"])
    return _Characters(kinds, lowercase, re.compile(f"[{changed}]+"))


def words_of(chunks: Rows, cased: bool) -> Rows:
    """The words of those chunks, each with its chunk's count."""
    points = _normalized(chunks, cased)
    kinds = characters().kinds[points]
    inside, starts = kinds & SPACE == 0, kinds & ALONE != 0
    starts[1:] |= kinds[:-1] & (SPACE | ALONE) != 0
    starts[0] = True
    starts &= inside
    rows = np.flatnonzero(points == _END).searchsorted(np.flatnonzero(starts))
    spaced = np.insert(points[inside], np.flatnonzero(starts[inside]), ord(" "))
    data = np.frombuffer(_text(spaced).encode() + b" " + bytes(16), np.uint8)
    return Rows(data, np.flatnonzero(data == ord(" ")).astype(np.int32), chunks.counts[rows])


def _normalized(chunks: Rows, cased: bool) -> U32:
    """The code points of all the rows, with _END after each."""
    kinds, lowercase, changed_by_nfd = characters()
    data = np.maximum(chunks.data[: chunks.offsets[-1]], _END + 1)  # U+0001 is dropped, as U+0000 would be
    points = _points(np.insert(data, chunks.offsets[1:], _END).tobytes().decode(errors="replace"))
    points = points.compress(kinds[points] & DROPPED == 0)
    if cased:
        return points
    # Unicode never changes how a character decomposes, so Python's newer tables agree on these.
    points = _points(changed_by_nfd.sub(lambda run: unicodedata.normalize("NFD", run[0]), _text(points)))
    return lowercase.take(points.compress(kinds[points] & ACCENT == 0))


def _points(text: str) -> U32:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _text(points: U32) -> str:
    return points.astype("<u4", copy=False).tobytes().decode("utf-32-le")
