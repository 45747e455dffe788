"""Chunks as sequences of symbols, and the passes that rounds make over them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_scale.learning.pairs import NO_PAIR, SYMBOL_BITS, slot_of
from bpe_scale.native.intrinsics import copy, load64, store64
from bpe_scale.native.kernels import I32, I64, U8, U32, kernel
from bpe_scale.tables.counts import Rows
from bpe_scale.tokenizer.merger import Merges, merge_all

PAIRS_AT_ONCE = 1 << 14
SPARE = 4  # symbols: what `Rows` needs after its data


class Words(NamedTuple):
    """Chunks, or fragments of them, in the symbols that the merges so far have made."""

    symbols: U32  # followed by SPARE more
    offsets: I32  # in symbols
    counts: I64

    @classmethod
    def of(cls, rows: Rows, byte_ids: I32 | None) -> "Words":
        """A copy of rows that hold bytes, whose ids those are, or with None of rows that hold symbols."""
        size = int(rows.offsets[-1]) // (4 if byte_ids is None else 1)
        symbols = np.empty(size + SPARE, np.uint32)
        if byte_ids is None:
            symbols[:size] = rows.data[: 4 * size].view(np.uint32)
            return cls(symbols, rows.offsets >> 2, rows.counts.copy())
        look_up_bytes(rows.data[:size], byte_ids, symbols)
        return cls(symbols, rows.offsets.copy(), rows.counts.copy())

    def rows(self) -> Rows:
        return Rows(self.symbols.view(np.uint8), self.offsets << 2, self.counts)

    def first(self, count: int) -> "Words":
        return Words(self.symbols, self.offsets[: count + 1], self.counts[:count])


def merged(words: Words, merges: Merges) -> Words:
    """Apply the merges in place, and drop the chunks that have no pair left."""
    merge_all(merges, words.symbols, words.offsets)
    return words.first(_drop_singles(words))


def pair_rows(words: Words) -> Iterator[Rows]:
    """A row of two symbols for each adjacent pair, in blocks that each overwrite the one before."""
    most = min(PAIRS_AT_ONCE, int(words.offsets[-1]))
    data, counts = np.empty(8 * most + 16, np.uint8), np.empty(most, np.int64)
    offsets, place = np.arange(0, 8 * most + 1, 8, dtype=np.int32), np.zeros(2, np.int64)
    while count := _next_pairs(words, place, data, counts):
        yield Rows(data, offsets[: count + 1], counts[:count])


def pairs_of(rows: Rows) -> I64:
    """The reverse: such rows as pairs."""
    symbols = rows.data[: 8 * len(rows.counts)].view(np.uint32)
    return symbols[::2].astype(np.int64) << SYMBOL_BITS | symbols[1::2]


def fragments(words: Words, kept: I64) -> Words:
    """Cut at every pair that the pair table `kept` lacks, and drop single symbols. This spoils `words`."""
    most = int(words.offsets[-1]) // 2 + 1
    result = Words(words.symbols, np.zeros(most + 1, np.int32), np.empty(most, np.int64))
    return result.first(_cut(words, kept, result))


@kernel
def look_up_bytes(data: U8, byte_ids: I32, symbols: U32) -> int:
    for at in range(len(data)):
        symbols[at] = byte_ids[data[at]]
    return 0


@kernel
def _drop_singles(words: Words) -> int:
    symbols, offsets, counts = words
    kept = start = out = 0
    for row in range(len(counts)):
        end = offsets[row + 1]
        if end - start > 1:
            copy(symbols, out, symbols, start, end - start)
            out += end - start
            offsets[kept + 1], counts[kept] = out, counts[row]
            kept += 1
        start = end
    return kept


@kernel
def _next_pairs(words: Words, place: I64, data: U8, counts: I64) -> int:
    row, at, found = place[0], place[1], 0
    while row < len(words.counts) and found < len(counts):
        last = words.offsets[row + 1] - 1
        count = min(last - at, len(counts) - found)
        for offset in range(count):
            store64(data, 8 * (found + offset), load64(words.symbols, at + offset))
            counts[found + offset] = words.counts[row]
        at, found = at + count, found + count
        if at == last:
            row, at = row + 1, at + 1
    place[0], place[1] = row, at
    return found


@kernel
def _cut(words: Words, kept: I64, result: Words) -> int:
    symbols = words.symbols
    found = out = 0
    for row in range(len(words.counts)):
        inside, last = 0, words.offsets[row + 1] - 1
        for at in range(words.offsets[row], last + 1):
            pair = symbols[at] << SYMBOL_BITS | symbols[at + 1] if at < last else 1 << 2 * SYMBOL_BITS
            goes_on = int(kept[slot_of(kept, pair)] != NO_PAIR)
            symbols[out] = symbols[at]
            out += inside | goes_on
            result.offsets[found + 1], result.counts[found] = out, words.counts[row]
            found += inside > goes_on
            inside = goes_on
    return found
