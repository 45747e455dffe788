"""The fast path for a tokenizer.json's vocabulary and merges, which makes no Python object for any of them.

The vocabulary {"a": 0, "b": 1, "ab": 2} is scanned into a hash table. The merges [["a", "b"]] are scanned
into the strings a and b. Each string, and each merge's two together, is then looked up: the row is (0, 1, 2).
The `json` module reads the rest of the file. On anything unusual the scan gives up, and `json` reads the
whole file and decides.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.documents.batch import Batch
from bpe_scale.documents.validity import is_utf8
from bpe_scale.native.kernels import I32, I64, U8, inline, kernel
from bpe_scale.native.records import allocate, record
from bpe_scale.native.strings import ByteStrings
from bpe_scale.native.tables.counts import Rows, add_rows
from bpe_scale.native.tables.table import BLOCK, HashTable, Keys, fill_block, find, new_keys, new_table
from bpe_scale.settings import MAX_TOKEN_BYTES, MAX_VOCAB_SIZE

TAB, LF, CR, SPACE, QUOTE, BACKSLASH, COMMA, COLON, OPEN, CLOSE, ZERO, A, U = b'\t\n\r "\\,:[]0au'
_VOCAB = re.compile(rb'"vocab"\s*:\s*(?=\{)')
_MERGES = re.compile(rb'"merges"\s*:\s*(?=\[\s*([\["]))')
_ESCAPES = np.zeros(256, np.uint8)  # [the byte after a backslash] -> what the two stand for, or 0
_ESCAPES[[*b'"\\/bfnrt']] = [*b'"\\/\b\f\n\r\t']


class ScannedVocab(Mapping[str, int]):
    """What stands in a parsed document in place of its vocabulary. It serves one thread."""

    def __init__(self, entries: ByteStrings, ids: I64, table: HashTable) -> None:
        self.entries, self.ids = entries, ids  # in the file's order
        self._known: dict[str, int] = {}
        room = np.zeros(entries.sizes.max() + 16, np.uint8)
        offsets, found = np.zeros(2, np.int32), np.zeros(1, np.int32)
        self._sought, self._offsets, self._found = room.data, offsets.data, found.data
        self._look_up = _look_up.bind(table, new_keys(), room, offsets, found)

    def get(self, text: str, default: Any = None) -> Any:
        if text not in self._known:
            sought = text.encode(errors="surrogatepass")
            if len(sought) + 16 > len(self._sought):
                return default
            self._sought[: len(sought)], self._offsets[1] = sought, len(sought)
            self._look_up()
            self._known[text] = self._found[0]
        return default if (id := self._known[text]) < 0 else id

    def __contains__(self, text: Any) -> bool:
        return self.get(text) is not None

    def __getitem__(self, text: str) -> int:
        if (id := self.get(text)) is None:
            raise KeyError(text)
        return int(id)

    def __iter__(self) -> Iterator[str]:
        return map(bytes.decode, filter(None, self.entries))

    def __len__(self) -> int:
        return len(self.ids)

    def as_dict(self) -> dict[str, int]:
        return dict(zip(self, self.ids.tolist(), strict=True))


class ScannedMerges(NamedTuple):
    """What stands in a parsed document in place of its list of merges."""

    rows: I32  # the ids of left, right, and the two joined
    are_pairs: bool  # the file has ["a", "b"], and not "a b"


@record
class Extent:
    strings: int
    size: int  # of the text that was scanned, before its closing bracket


class Strings(NamedTuple):
    data: U8  # their contents end to end, then 16 spare bytes
    offsets: I32  # one more than there are strings, from 0
    extent: Extent


def parse_scanning(content: bytes) -> Any:
    """The document, if its model is BPE with a sound vocabulary and then sound merges. Otherwise None."""
    if not (before_vocab := _VOCAB.search(content)):
        return None
    entries, ids = _new_strings(len(content)), allocate(len(content) // 4, np.int64, huge=False)
    _scan_vocab(np.frombuffer(content, np.uint8)[before_vocab.end() :], entries, ids)
    vocab_end = before_vocab.end() + entries.extent.size
    if not content.startswith(b"}", vocab_end) or not (before_merges := _MERGES.search(content, vocab_end)):
        return None
    parts, are_pairs = _new_strings(len(content)), before_merges[1] == b"["
    _scan_merges(np.frombuffer(content, np.uint8)[before_merges.end() :], parts, are_pairs)
    merges_end = before_merges.end() + parts.extent.size
    if not content.startswith(b"]", merges_end):
        return None
    stand_in = os.urandom(16).hex()  # where it turns up shows whose members the two are
    rest = (
        content[: before_vocab.end()],
        f'"{stand_in} vocab"'.encode(),
        content[vocab_end + 1 : before_merges.end()],
        f'"{stand_in} merges"'.encode(),
        content[merges_end + 1 :],
    )
    try:
        model = (document := json.loads(b"".join(rest)))["model"]
        if any(model[name] != f"{stand_in} {name}" for name in ("vocab", "merges")):
            return None
    except (ValueError, RecursionError, LookupError, TypeError):
        return None
    found = model.get("type", "BPE") == "BPE" and _resolved(entries, ids[: entries.extent.strings], parts)
    if not found:
        return None
    model["vocab"], model["merges"] = found[0], ScannedMerges(found[1], are_pairs)
    return document


def as_parsed(model: dict[str, Any]) -> dict[str, Any]:
    """A document's model, as the `json` module would have made it."""
    if not isinstance(merges := model.get("merges"), ScannedMerges):
        return model
    vocab = model["vocab"].as_dict()
    texts = {id: text for text, id in vocab.items()}
    pairs = [[texts[left], texts[right]] for left, right, _ in merges.rows.tolist()]
    return model | {"vocab": vocab, "merges": pairs if merges.are_pairs else [*map(" ".join, pairs)]}


def _new_strings(size: int) -> Strings:
    data, offsets = allocate(size + 16, np.uint8, huge=False), allocate(size, np.int32, huge=False)
    return Strings(data, offsets, Extent(0, 0))


def _resolved(entries: Strings, ids: I64, parts: Strings) -> tuple[ScannedVocab, I32] | None:
    """The vocabulary and the merges' rows, unless there is anything to refuse."""
    offsets = entries.offsets[: len(ids) + 1]
    texts = ByteStrings(entries.data[: offsets[-1]].tobytes(), np.diff(offsets))
    if texts.sizes.min() == 0 or texts.sizes.max() > MAX_TOKEN_BYTES or np.bincount(ids).max() > 1:
        return None
    if not is_utf8(Batch(entries.data[: offsets[-1]], offsets.astype(np.int64))):
        return None
    table = new_table(2 << (len(ids) - 1).bit_length(), len(texts.data))
    add_rows(table, new_keys(), Rows(entries.data, offsets, ids), 0)
    if table.used.entries < len(ids):  # an entry is repeated
        return None
    offsets = parts.offsets[: parts.extent.strings + 1]
    rows = np.empty((len(offsets) // 2, 3), np.int32)
    rows[:, :2] = _ids_of(table, parts.data, offsets).reshape(-1, 2)
    rows[:, 2] = _ids_of(table, parts.data, offsets[::2].copy())
    return (ScannedVocab(texts, ids, table), rows) if rows.min() >= 0 else None


def _ids_of(table: HashTable, data: U8, offsets: I32) -> I32:
    ids = np.empty(len(offsets) - 1, np.int32)
    _look_up(table, new_keys(), data, offsets, ids)
    return ids


# Each step of a scan returns where it ends. One that fails returns len(text), and so does every later one.


@kernel
def _scan_vocab(text: U8, strings: Strings, ids: I64) -> int:
    at = count = 0
    while at == 0 or (at < len(text) and text[at] == COMMA):
        at = _read_string(text, _past(text, at + 1, QUOTE), QUOTE, QUOTE, strings, count)
        at, ids[count] = _read_id(text, _past_space(text, _past(text, at, COLON)))
        at, count = _past_space(text, at), count + 1
    strings.extent.strings, strings.extent.size = count, at
    return 0


@kernel
def _scan_merges(text: U8, strings: Strings, are_pairs: int) -> int:
    at = count = 0
    while at == 0 or (at < len(text) and text[at] == COMMA):
        if are_pairs:
            at = _past(text, _past(text, at + 1, OPEN), QUOTE)
            at = _read_string(text, at, QUOTE, QUOTE, strings, count)
            at = _past(text, _past(text, at, COMMA), QUOTE)
            at = _past(text, _read_string(text, at, QUOTE, QUOTE, strings, count + 1), CLOSE)
        else:
            at = _read_string(text, _past(text, at + 1, QUOTE), SPACE, SPACE, strings, count)
            at = _read_string(text, at, SPACE, QUOTE, strings, count + 1)
        at, count = _past_space(text, at), count + 2
    strings.extent.strings, strings.extent.size = count, at
    return 0


@inline
def _past_space(text: U8, at: int) -> int:
    while at < len(text) and (text[at] == SPACE or text[at] == LF or text[at] == CR or text[at] == TAB):
        at += 1
    return at


@inline
def _past(text: U8, at: int, byte: int) -> int:
    """White space, and then that byte."""
    at = _past_space(text, at)
    return at + 1 if at < len(text) and text[at] == byte else len(text)


@inline
def _read_id(text: U8, start: int) -> tuple[int, int]:
    at, id = start, 0
    while at < len(text) and ZERO <= text[at] <= ZERO + 9 and id < MAX_VOCAB_SIZE:
        at, id = at + 1, 10 * id + text[at] - ZERO
    is_sound = at > start and id < MAX_VOCAB_SIZE and (text[start] != ZERO or at == start + 1)
    return at if is_sound else len(text), id


@inline
def _read_string(text: U8, at: int, cut: int, last: int, strings: Strings, index: int) -> int:
    """Up to a quote or the byte `cut`. What ends the string must be `last`."""
    size = int(strings.offsets[index])
    while at < len(text) and text[at] >= SPACE and text[at] != QUOTE and text[at] != cut:
        byte, at = int(text[at]), at + 1
        if byte == BACKSLASH:
            at, byte = _read_escape(text, at)
        strings.data[size] = byte
        size += 1
    strings.offsets[index + 1] = size
    return at + 1 if at < len(text) and text[at] == last else len(text)


@inline
def _read_escape(text: U8, at: int) -> tuple[int, int]:
    """Also return its byte. Writers use `u` and four digits only for the characters 0000 to 001f."""
    if at < len(text) and _ESCAPES[text[at]]:
        return at + 1, int(_ESCAPES[text[at]])
    if at + 4 < len(text) and text[at] == U and text[at + 1] == text[at + 2] == ZERO:
        high, low = int(text[at + 3]) - ZERO, int(text[at + 4])
        if 0 <= high <= 1 and (ZERO <= low <= ZERO + 9 or A <= low <= A + 5):
            return at + 5, 16 * high + (low - A + 10 if low >= A else low - ZERO)
    return len(text), 0


@kernel
def _look_up(table: HashTable, keys: Keys, data: U8, offsets: I32, ids: I32) -> int:
    """A string that the table lacks gets the id -1."""
    for first in range(0, len(ids), BLOCK):
        last = min(first + BLOCK, len(ids))
        fill_block(keys, table.slots, 1, data, offsets, first, last)
        for at in range(first, last):
            key = keys.block[at - first]
            slot = table.slots[find(table, data, offsets[at], key.low, key.high)]
            ids[at] = slot.value if slot.high else -1
    return 0
