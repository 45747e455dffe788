"""A sieve that keeps rare pairs from being counted, and the rows in which the others are.

Most distinct pairs are rare, and a round needs only the best. So one pass adds each pair's count to a bucket
that its hash picks. No pair is more frequent than its bucket's total. If the next pass counts only the pairs
whose bucket has reached some count, it therefore finds every pair of that count, and few others.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_scale.native.intrinsics import fold, load64, prefetch, store64
from bpe_scale.native.kernels import I64, U8, U32, inline, kernel
from bpe_scale.native.tables.counts import Rows
from bpe_scale.settings import ID_BITS
from bpe_scale.training.merge.pairs import HASH_FACTOR
from bpe_scale.training.merge.symbols import Sequences

BUCKETS_PER_PAIR = 16  # that is to be ranked, at least
PAIRS_AT_ONCE = 1 << 14
PREFETCH_DISTANCE = 32  # symbols


class Sieve(NamedTuple):
    least: int  # every pair of this count passes
    bits: U8  # one for each bucket: whether its pairs pass


OPEN = Sieve(0, np.full(1, 255, np.uint8))


def buckets_for(pairs: int) -> int:
    return BUCKETS_PER_PAIR << pairs.bit_length()


def sieve_of(totals: I64, pairs: int, least: int) -> Sieve:
    """For ranking that many pairs, of which none is rarer than `least`.

    Twice as many buckets pass, since some reach their total only by the sum of several pairs.
    """
    if 2 * pairs >= len(totals):
        return OPEN
    least = max(least, int(np.partition(totals, -2 * pairs)[-2 * pairs]))
    return Sieve(least, np.packbits(totals >= least, bitorder="little"))


def pair_rows(sequences: Sequences, bits: U8) -> Iterator[Rows]:
    """A row of two symbols for each pair that passes, in blocks that each overwrite the one before."""
    size = int(sequences.offsets[-1])
    most = min(PAIRS_AT_ONCE, size)
    data, counts = np.empty(8 * most + 16, np.uint8), np.empty(most, np.int64)
    offsets = np.arange(0, 8 * most + 1, 8, dtype=np.int32)
    for first in range(0, size, PAIRS_AT_ONCE):
        row = int(sequences.offsets.searchsorted(np.int32(first), "right")) - 1
        count = _copy_pairs(sequences, bits, row, first, min(first + most, size), data, counts)
        yield Rows(data, offsets[: count + 1], counts[:count])


def pairs_of(rows: Rows) -> I64:
    """The reverse: such rows as pairs."""
    symbols = rows.data[: 8 * len(rows.counts)].view(np.uint32)
    return symbols[::2].astype(np.int64) << ID_BITS | symbols[1::2]


@inline
def _bucket(symbols: U32, at: int, buckets: int) -> int:
    return fold(load64(symbols, at) ^ HASH_FACTOR >> 8, HASH_FACTOR) >> 1 & buckets - 1


@kernel
def add_to_buckets(sequences: Sequences, totals: I64) -> int:
    symbols, offsets, counts = sequences
    fetched, last = 0, offsets[len(counts)]
    for row in range(len(counts)):
        count = counts[row]
        for at in range(offsets[row], offsets[row + 1] - 1):
            while fetched < min(at + PREFETCH_DISTANCE, last):
                prefetch(totals, _bucket(symbols, fetched, len(totals)))
                fetched += 1
            totals[_bucket(symbols, at, len(totals))] += count
    return 0


@kernel
def _copy_pairs(
    sequences: Sequences, bits: U8, row: int, first: int, last: int, data: U8, counts: I64
) -> int:
    """The pairs that start in symbols[first:last]. `row` is the one that holds symbols[first]."""
    found = 0
    while first < last:
        end, count = sequences.offsets[row + 1], sequences.counts[row]
        for at in range(first, min(end - 1, last)):
            bucket = _bucket(sequences.symbols, at, 8 * len(bits))
            store64(data, 8 * found, load64(sequences.symbols, at))
            counts[found] = count
            found += bits[bucket >> 3] >> (bucket & 7) & 1
        first, row = end, row + 1
    return found
