"""Pairs in their order of rank: the higher count first, then the smaller (left, right)."""

from typing import NamedTuple

import numpy as np

from bpe_scale.native.intrinsics import fold
from bpe_scale.native.kernels import I64, inline, kernel

SYMBOL_BITS = 21
SYMBOL = (1 << SYMBOL_BITS) - 1  # a pair is left << SYMBOL_BITS | right
SPREAD = 0x61C8864680B583EB
NO_PAIR = -1
ENTRY = 4  # words in a heap entry: count, pair, and where its list of places starts and how long it is


class Floor(NamedTuple):
    """The lowest rank that a round may merge."""

    weight: int
    pair: int = 1 << 2 * SYMBOL_BITS  # by default, below every pair of that count


class Ranked(NamedTuple):
    pairs: I64
    counts: I64


def top_indices(pairs: I64, counts: I64, keep: int) -> I64:
    """Where the `keep` best are, in no order but with the worst of them last. Takes linear time."""
    keep = min(keep, len(pairs))
    if not keep:
        return np.empty(0, np.int64)
    least = np.partition(counts, len(counts) - keep)[len(counts) - keep]
    above, tied = np.flatnonzero(counts > least), np.flatnonzero(counts == least)
    wanted = keep - len(above)
    return np.concatenate([above, tied[np.argpartition(pairs[tied], wanted - 1)[:wanted]]])


def best_of(parts: list[Ranked], keep: int) -> Ranked:
    pairs, counts = (np.concatenate([np.empty(0, np.int64), *(part[i] for part in parts)]) for i in (0, 1))
    chosen = top_indices(pairs, counts, keep)
    return Ranked(pairs[chosen], counts[chosen])


@inline
def outranks(count: int, pair: int, other_count: int, other_pair: int) -> bool:
    return (count > other_count) | ((count == other_count) & (pair < other_pair))


def pair_slots(pairs: int) -> int:
    """The length of a pair table for that many: slots of (pair or NO_PAIR, value), at most half full."""
    return 4 << pairs.bit_length()


@inline
def home_of(slots: I64, pair: int) -> int:
    return fold(pair ^ SPREAD >> 8, SPREAD) & (len(slots) - 2)


@inline
def slot_of(slots: I64, pair: int) -> int:
    """The pair's slot, or the empty one where it belongs."""
    slot = home_of(slots, pair)
    while (slots[slot] != pair) & (slots[slot] != NO_PAIR):
        slot = (slot + 2) & (len(slots) - 2)
    return slot


@kernel
def fill_slots(slots: I64, pairs: I64, values: I64) -> int:
    for slot in range(0, len(slots), 2):
        slots[slot], slots[slot + 1] = NO_PAIR, 0
    for index in range(len(pairs)):
        slot = slot_of(slots, pairs[index])
        slots[slot], slots[slot + 1] = pairs[index], values[index]
    return 0


@inline
def _move(heap: I64, target: int, source: int) -> None:
    for word in range(ENTRY):
        heap[ENTRY * target + word] = heap[ENTRY * source + word]


@inline
def _put(heap: I64, node: int, count: int, pair: int, first: int, many: int) -> None:
    at = ENTRY * node
    heap[at], heap[at + 1], heap[at + 2], heap[at + 3] = count, pair, first, many


@inline
def sift_up(heap: I64, node: int, count: int, pair: int, first: int, many: int) -> None:
    """Fill the hole at `node` with that entry."""
    while node and outranks(count, pair, heap[ENTRY * (node - 1 >> 1)], heap[ENTRY * (node - 1 >> 1) + 1]):
        _move(heap, node, node - 1 >> 1)
        node = node - 1 >> 1
    _put(heap, node, count, pair, first, many)


@inline
def replace_top(heap: I64, size: int, count: int, pair: int, first: int, many: int) -> None:
    """The hole sinks to a leaf before the entry rises from there, which needs no unpredictable branch."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size:
            at = ENTRY * child
            child += outranks(heap[at + ENTRY], heap[at + ENTRY + 1], heap[at], heap[at + 1])
        _move(heap, node, child)
        node = child
    sift_up(heap, node, count, pair, first, many)


@inline
def pop_top(heap: I64, size: int) -> None:
    at = ENTRY * (size - 1)
    replace_top(heap, size - 1, heap[at], heap[at + 1], heap[at + 2], heap[at + 3])


@kernel
def heapify(heap: I64, size: int) -> int:
    for node in range(size):
        at = ENTRY * node
        sift_up(heap, node, heap[at], heap[at + 1], heap[at + 2], heap[at + 3])
    return 0
