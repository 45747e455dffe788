"""Between a vocabulary's entries and its tokens' bytes, all at once."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpe_scale.formats.checks import by_id, check_lengths
from bpe_scale.formats.hf.scan import ScannedVocab
from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, U8, inline, kernel
from bpe_scale.native.strings import GAP, ByteStrings
from bpe_scale.native.tables.counts import add_rows, token_rows
from bpe_scale.native.tables.table import new_keys, new_table
from bpe_scale.splitting.utf8 import character_at

ENTRY, ID, ZERO = b"$#0"  # the first two are the places in a layout


def entries_by_id(vocab: Mapping[str, Any]) -> ByteStrings:
    """As UTF-8, in which a lone surrogate passes."""
    if isinstance(vocab, ScannedVocab):
        if (np.diff(vocab.ids) > 0).all():
            sizes = np.full(vocab.ids[-1] + 1, GAP, np.int32)
            sizes[vocab.ids] = vocab.entries.sizes
            return ByteStrings(vocab.entries.data, sizes)
        return ByteStrings.of(by_id([*filter(None, vocab.entries)], vocab.ids.tolist()))
    check_lengths(vocab)
    texts = by_id([*vocab], [*vocab.values()])
    return ByteStrings.of([None if text is None else text.encode("utf-8", "surrogatepass") for text in texts])


def text_of(entry: bytes | None) -> str:
    return (entry or b"").decode(errors="surrogatepass")


def texts_of(entries: ByteStrings) -> list[str | None]:
    return [None if entry is None else entry.decode() for entry in entries]


def repeated(entries: ByteStrings) -> str | None:
    """The first entry that two ids have."""
    rows = token_rows(entries)
    table = new_table(2 << (len(rows.counts) - 1).bit_length(), len(rows.data))
    add_rows(table, new_keys(), rows, 0)
    if table.used.entries == len(rows.counts):
        return None
    return next(entry.decode() for entry, count in Counter(filter(None, entries)).items() if count > 1)


def spelled(tokens: Sequence[bytes | None], spelling: Mapping[int, str]) -> ByteStrings:
    """Turn each byte of `spelling` into its text, of at most 8 bytes."""
    table = ByteStrings.of([spelling[b].encode() if b in spelling else bytes([b]) for b in range(256)])
    tokens = ByteStrings.of(tokens)
    data, sizes = np.empty(len(tokens.data) * int(table.sizes.max()) + 8, np.uint8), tokens.sizes.copy()
    size = _spell(table.padded(), table.offsets, np.frombuffer(tokens.data, np.uint8), sizes, data)
    return ByteStrings(data[:size].tobytes(), sizes)


@kernel
def _spell(table: U8, starts: I32, tokens: U8, sizes: I32, data: U8) -> int:
    """`sizes` change in place. Return the size of the data."""
    first = written = 0
    for id in range(len(sizes)):
        if sizes[id] != GAP:
            start = written
            for at in range(first, first + sizes[id]):
                copy(data, written, table, starts[tokens[at]], 8)
                written += starts[tokens[at] + 1] - starts[tokens[at]]
            first, sizes[id] = first + sizes[id], written - start
    return written


def escaped(entries: ByteStrings) -> ByteStrings:
    """As they stand between quotes in JSON."""
    return spelled(entries, {byte: json.dumps(chr(byte))[1:-1] for byte in (*range(32), *b'"\\')})


def laid_out(layout: bytes, entries: ByteStrings, ids: I32) -> memoryview:
    """The layout for each row of `ids`, whose columns fill its places: $ with an entry, and # with its id."""
    ids = ids.ravel()
    places = layout.count(ENTRY) + layout.count(ID)
    room = len(ids) // places * (len(layout) + 10 * layout.count(ID)) + int(entries.sizes.take(ids).sum())
    text = np.empty(room, np.uint8)
    size = _lay_out(np.frombuffer(layout, np.uint8), entries.padded(), entries.offsets, ids, text)
    return text.data[:size]


@kernel
def _lay_out(layout: U8, entries: U8, offsets: I32, ids: I32, text: U8) -> int:
    """Return the size of the text."""
    used = written = 0
    while used < len(ids):
        for at in range(len(layout)):
            if layout[at] == ENTRY:
                start, end = offsets[ids[used]], offsets[ids[used] + 1]
                copy(text, written, entries, start, end - start)
                used, written = used + 1, written + end - start
            elif layout[at] == ID:
                used, written = used + 1, _write_number(text, written, ids[used])
            else:
                text[written] = layout[at]
                written += 1
    return written


@inline
def _write_number(text: U8, start: int, number: int) -> int:
    """Return where it ends."""
    end, limit = start + 1, 10
    while limit <= number:
        end, limit = end + 1, 10 * limit
    for at in range(end - 1, start - 1, -1):
        text[at], number = ZERO + number % 10, number // 10
    return end


def unspelled(entries: ByteStrings, spelling: Mapping[str, int]) -> tuple[ByteStrings, U8]:
    """Turn each character of `spelling` into its byte. Also return, by id, 1 if an entry has any other."""
    table = np.full(max(map(ord, spelling)) + 2, -1, np.int32)
    table[[*map(ord, spelling)]] = [*spelling.values()]
    data, sizes, others = entries.padded().copy(), entries.sizes.copy(), np.zeros(len(entries), np.uint8)
    size = _unspell(table, data, sizes, others)
    return ByteStrings(data[:size].tobytes(), sizes), others


@kernel
def _unspell(table: I32, data: U8, sizes: I32, others: U8) -> int:
    """In place. Return the new size of the data."""
    at = written = 0
    for id in range(len(sizes)):
        start, end = written, at + sizes[id]
        while at < end:
            point, size = character_at(data, at, end)
            byte = table[min(point, len(table) - 1)]
            if byte >= 0:
                data[written] = byte
                written += 1
            else:
                for offset in range(size):
                    data[written + offset] = data[at + offset]
                written, others[id] = written + size, 1
            at += size
        if sizes[id] != GAP:
            sizes[id] = written - start
    return written
