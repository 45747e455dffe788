"""Pairs of symbols: their order of rank, a hash table of them, and a max-heap of them.

A pair is the integer left << ID_BITS | right. The higher count ranks first, and then the smaller pair.
"""

from typing import NamedTuple

import numpy as np

from bpe_scale.native.intrinsics import atomic_add, atomic_replace, fold, prefetch, swap
from bpe_scale.native.kernels import I64, inline, kernel
from bpe_scale.native.records import Records, offset_of, record
from bpe_scale.settings import ID_BITS

HASH_FACTOR = 0x61C8864680B583EB
NO_PAIR = -1
PAST_ALL_PAIRS = 1 << 2 * ID_BITS


class Floor(NamedTuple):
    """The lowest rank that a round may merge."""

    frequency: int
    pair: int = PAST_ALL_PAIRS  # by default, every pair of that count is above the floor


class Ranked(NamedTuple):
    pairs: I64
    counts: I64


@record
class PairSlot:
    """Of a pair table: open addressing, at most two thirds full."""

    pair: int  # NO_PAIR in an empty slot, whose value is 0
    value: int


_PAIR, _VALUE = offset_of(PairSlot, "pair"), offset_of(PairSlot, "value")


@record
class HeapEntry:
    """Of the heap. The pair's occurrences are at positions[start : start + size]."""

    count: int
    pair: int
    start: int
    size: int


def top_indices(pairs: I64, counts: I64, keep: int) -> I64:
    """Where the `keep` best are, in no order but with the worst of them last. Takes linear time."""
    keep = min(keep, len(pairs))
    if not keep:
        return np.empty(0, np.int64)
    least = np.partition(counts, len(counts) - keep)[len(counts) - keep]
    above, tied = np.flatnonzero(counts > least), np.flatnonzero(counts == least)
    wanted = keep - len(above)
    return np.concatenate([above, tied[np.argpartition(pairs[tied], wanted - 1)[:wanted]]])


def best_of(lists: list[Ranked], keep: int) -> Ranked:
    pairs, counts = (np.concatenate([np.empty(0, np.int64), *(one[i] for one in lists)]) for i in (0, 1))
    chosen = top_indices(pairs, counts, keep)
    return Ranked(pairs[chosen], counts[chosen])


@inline
def outranks(count: int, pair: int, other_count: int, other_pair: int) -> bool:
    return (count > other_count) | ((count == other_count) & (pair < other_pair))


def slots_for(pairs: int) -> Records[PairSlot]:
    """Room for that many. It is a pair table once `fill_slots` has run."""
    return Records(PairSlot, 2 << pairs.bit_length())


@inline
def home_of(slots: Records[PairSlot], pair: int) -> int:
    return fold(pair ^ HASH_FACTOR >> 8, HASH_FACTOR) >> 1 & (len(slots) - 1)


@inline
def find(slots: Records[PairSlot], pair: int) -> PairSlot:
    """The pair's slot, or the empty one where it belongs."""
    index = home_of(slots, pair)
    while slots[index].pair ^ pair > 0:  # 0 for the pair and negative for NO_PAIR, so one branch tests both
        index = (index + 1) & (len(slots) - 1)
    return slots[index]


@inline
def insert(slots: Records[PairSlot], pair: int, value: int) -> None:
    """Add a pair that the table lacks. Other threads may insert and lower other pairs meanwhile."""
    slot = find(slots, pair)
    while not atomic_replace(slot, _PAIR, NO_PAIR, pair):
        slot = find(slots, pair)
    slot.value = value


@inline
def lower(slots: Records[PairSlot], pair: int, amount: int) -> None:
    """Subtract from the pair's value, if the table has it. Other threads may do the same."""
    slot = find(slots, pair)
    if slot.pair == pair:
        atomic_add(slot, _VALUE, -amount)


@kernel
def fill_slots(slots: Records[PairSlot], pairs: I64, values: I64) -> int:
    for index in range(len(slots)):
        slots[index].pair, slots[index].value = NO_PAIR, 0
    for index in range(len(pairs)):
        slot = find(slots, pairs[index])
        slot.pair, slot.value = pairs[index], values[index]
    return 0


@inline
def _precedes(entry: HeapEntry, other: HeapEntry) -> bool:
    return outranks(entry.count, entry.pair, other.count, other.pair)


@inline
def sift_up(heap: Records[HeapEntry], node: int) -> None:
    while node and _precedes(heap[node], heap[node - 1 >> 1]):
        swap(heap, node, node - 1 >> 1)
        node = node - 1 >> 1


@inline
def replace_top(heap: Records[HeapEntry], size: int) -> None:
    """Drop the top of heap[:size], and take in heap[size].

    The hole sinks to a leaf before the entry rises from there, which needs no unpredictable branch.
    """
    node = 0
    while 2 * node + 1 < size:
        for ahead in range(0, 9, 2):  # the eight entries three levels down
            prefetch(heap, 8 * node + 7 + ahead)
        child = 2 * node + 1
        if child + 1 < size:
            child += _precedes(heap[child + 1], heap[child])
        heap[node] = heap[child]
        node = child
    heap[node] = heap[size]
    sift_up(heap, node)


@kernel
def heapify(heap: Records[HeapEntry], size: int) -> int:
    for node in range(size):
        sift_up(heap, node)
    return 0
