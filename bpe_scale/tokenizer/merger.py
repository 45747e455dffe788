"""Apply merges to rows of symbols: in each, always the earliest merge, at its leftmost place.

A merge waits for the look-ups of the one before, which leaves the processor idle. So rows are cut into
stretches at the places that no merge bridges, and many stretches take their steps in turn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.native.intrinsics import fold, least_of, likely, lowest_bit, prefetch, window, words_near
from bpe_scale.native.kernels import I32, I64, U8, U32, inline, kernel
from bpe_scale.native.memory import allocate

NO_RANK = (1 << 21) - 1
APART = 1 << 21  # a bit in a place's rank: its token ends a stretch
GONE = (1 << 21) - 1  # the symbol of a place inside a token
EMPTY = (1 << 63) - 1
SPREAD = 0x61C8864680B583EB
BUCKET = 8
FAN = 32  # ranks that one vector minimum covers
SCANNED = 8 * FAN  # a longer stretch finds its next merge in a tree
GROUP = 2048  # places whose stretches take turns


class Merges(NamedTuple):
    """A merge list, where a look-up nearly always reads one cache line."""

    slots: I64  # (left << 21 | right) << 21 | rank, or EMPTY, in buckets; a full one overflows into the next
    results: I32  # [rank] -> the id that the merge makes
    bridges: U8  # [hash of two unmerged symbols] -> 0 if no merge ever joins what ends and starts with them


class Merging(NamedTuple):
    """Rows of symbols, none of them empty, which `merge_rows` shortens in place.

    A token covers the places of the symbols that it is made of.
    """

    symbols: U32  # at a token's first place: its id; elsewhere GONE
    ranks: I32  # at its first place: the rank of its pair with the next token; elsewhere NO_RANK
    far: I32  # at its first place: its last, and the reverse
    offsets: I32  # one more than there are rows, from 0
    rows: I32  # [0]: how many there are
    group: I32  # for each stretch that is taking turns: its start and its number of pairs
    changed: I32  # for each of those: the two places whose ranks its step changes


def index_merges(merges: I32, symbols: int) -> Merges:
    """`merges` has rows of (left, right, result), all below `symbols`."""
    first, last = np.arange(symbols), np.arange(symbols)
    first[merges[:, 2]], last[merges[:, 2]] = merges[:, 0], merges[:, 1]
    ends = []
    for edge, side in ((last, 0), (first, 1)):
        edge = _roots(edge)
        ends.append(edge[merges[:, side]].astype(np.int32))
    flat = np.ascontiguousarray(merges, np.int32).ravel()
    table = empty_merges(len(merges))
    _insert_all(table, flat, ends[0], ends[1])
    return table


def _roots(parent: I64) -> I64:
    while not np.array_equal(further := parent[parent], parent):
        parent = further
    return parent


def empty_merges(count: int) -> Merges:
    if count >= NO_RANK:
        raise BpeError(
            f"The model has {count:,} merges, more than we can index. The limit is {NO_RANK - 1:,}."
        )
    slots = allocate(max(256, 1 << (count * 9 // 4).bit_length()), np.int64)
    slots[:] = EMPTY
    return Merges(slots, np.zeros(count, np.int32), np.zeros(1 << 16, np.uint8))


def new_merging(symbols: U32, offsets: I32, empty: Callable[..., Any] = np.empty) -> Merging:
    """`symbols` must have a spare place after the last row. `empty` allocates."""
    ranks, far = empty(len(symbols) * 17 // 16 + 4 * FAN, np.int32), empty(len(symbols), np.int32)
    rows = np.array([len(offsets) - 1], np.int32)
    return Merging(symbols, ranks, far, offsets, rows, *np.empty((2, GROUP + 4), np.int32))


def merge_all(merges: Merges, symbols: U32, offsets: I32) -> None:
    merging = new_merging(symbols, offsets)
    _rank_places(merges, symbols[: offsets[-1]], merging.ranks)
    merge_rows(merges, merging)


def rank_grid(merges: Merges, byte_ids: I32) -> I32:
    """[byte << 8 | next byte] -> the rank to start with. Unlike a hash table's, its hot part is small."""
    ids = np.where(byte_ids < 0, GONE, byte_ids).astype(np.uint32)
    ranks = np.empty(2 << 16, np.int32)
    _rank_places(merges, np.stack(np.broadcast_arrays(ids[:, None], ids), -1).ravel(), ranks)
    return ranks[::2].copy()


@inline
def _bucket_of(slots: I64, pair: int) -> int:
    return fold(pair ^ SPREAD >> 8, SPREAD) & (len(slots) - BUCKET)


@inline
def rank_of(slots: I64, left: int, right: int) -> int:
    """Another pair's slot, or an empty one, leaves high bits standing and so loses to NO_RANK."""
    key = (left << 21 | right) << 21
    bucket = _bucket_of(slots, key >> 21)
    while True:
        found = words_near(slots, bucket, key, 21)
        if likely((slots[bucket + BUCKET - 1] == EMPTY) | (found != 0)):
            return int(min(slots[bucket + (lowest_bit(found) & BUCKET - 1)] ^ key, NO_RANK))
        bucket = (bucket + BUCKET) & (len(slots) - BUCKET)


@inline
def _bridge(left: int, right: int) -> int:
    return (left * 40503 + right) & 0xFFFF


@inline
def insert(merges: Merges, left: int, right: int, rank: int) -> None:
    slots, pair = merges.slots, left << 21 | right
    bucket = _bucket_of(slots, pair)
    while slots[bucket + BUCKET - 1] != EMPTY:
        bucket = (bucket + BUCKET) & (len(slots) - BUCKET)
    slots[bucket + lowest_bit(words_near(slots, bucket, EMPTY, 0))] = pair << 21 | rank


@kernel
def _insert_all(merges: Merges, rows: I32, lasts: I32, firsts: I32) -> int:
    for rank in range(len(lasts)):
        insert(merges, rows[3 * rank], rows[3 * rank + 1], rank)
        merges.results[rank] = rows[3 * rank + 2]
        merges.bridges[_bridge(lasts[rank], firsts[rank])] = 1
    return 0


@kernel
def _rank_places(merges: Merges, symbols: U32, ranks: I32) -> int:
    for at in range(len(symbols) - 1):
        left, right = symbols[at], symbols[at + 1]
        ranks[at] = rank_of(merges.slots, left, right) if merges.bridges[_bridge(left, right)] else APART
    return 0


@kernel
def merge_rows(merges: Merges, merging: Merging) -> int:
    """The ranks inside each row must be set."""
    symbols, ranks, far, offsets, rows, group, _ = merging
    size, start = offsets[rows[0]], 0
    symbols[size], ranks[size] = GONE, APART
    for at in range(size + 1):
        far[at] = at
    for row in range(rows[0]):
        ranks[offsets[row + 1] - 1] = APART
    for first in range(0, size, GROUP):
        count = 0
        for at in range(first, min(first + GROUP, size)):
            group[count], group[count + 1] = start, at - start
            ends = ranks[at] >= APART
            count += 2 * (ends & (at > start))
            start = at + 1 if ends else start
        while count:
            count = _take_turns(merges, merging, count)
    kept = 0
    for at in range(size + 1):
        far[at], symbols[kept] = kept, symbols[at]
        kept += symbols[at] != GONE
    for row in range(rows[0]):
        offsets[row + 1] = far[offsets[row + 1]]
    return kept


@inline
def _take_turns(merges: Merges, merging: Merging, count: int) -> int:
    """One merge in each stretch of group[:count]. Keep those that had one, and return the new count.

    Short loops have more look-ups under way at once than one long loop would.
    """
    ranks, group, changed = merging.ranks, merging.group, merging.changed
    going = 0
    for index in range(0, count, 2):
        start, pairs = group[index], group[index + 1]
        best, block = least_of(ranks, start, pairs), start
        if pairs > SCANNED:
            _merge_long(merges, merging, start, pairs)
            continue
        for at in range(start + FAN, start + pairs, FAN):
            other = least_of(ranks, at, start + pairs - at)
            block = at if other < best & -FAN else block
            best = other if other < best & -FAN else best
        goes_on = best >> 5 < NO_RANK
        prefetch(merges.results, best >> 5 if goes_on else 0)
        group[going], group[going + 1], changed[going] = start, pairs, block + (best & FAN - 1)
        going += 2 * goes_on
    count = 0
    for index in range(0, going, 2):
        place = changed[index]
        before = _join(merges, merging, place)
        changed[count] = place
        count += ranks[place] < APART
        changed[count] = before
        count += ranks[before] < APART
    for index in range(count):
        place = changed[index]
        pair = merging.symbols[place] << 21 | merging.symbols[merging.far[place] + 1]
        prefetch(merges.slots, _bucket_of(merges.slots, pair))
    for index in range(count):
        _rank_again(merges, merging, changed[index])
    return going


@inline
def _join(merges: Merges, merging: Merging, place: int) -> int:
    """Merge the pair at `place`, and return the place of the token before it, or else `place` again."""
    symbols, ranks, far = merging.symbols, merging.ranks, merging.far
    gone = far[place] + 1
    last = far[gone]
    symbols[place], ranks[place] = merges.results[ranks[place]], ranks[gone]
    symbols[gone], ranks[gone], far[place], far[last] = GONE, NO_RANK, last, place
    return int(far[place - 1]) if place else 0


@inline
def _rank_again(merges: Merges, merging: Merging, place: int) -> None:
    symbols, ranks, far = merging.symbols, merging.ranks, merging.far
    ranks[place] = rank_of(merges.slots, symbols[place], symbols[far[place] + 1]) | ranks[place] & APART


@inline
def _merge_long(merges: Merges, merging: Merging, start: int, pairs: int) -> None:
    """In n log n: each level of a tree holds the least of every FAN ranks below it."""
    ranks = merging.ranks
    levels = window(ranks, len(ranks) - FAN, FAN)  # for each: where it starts in `ranks`, and where it ends
    top, free, levels[0], levels[1] = 0, merging.offsets[merging.rows[0]] + 1, start, start + pairs
    while levels[2 * top + 1] - levels[2 * top] > 1:
        width = (levels[2 * top + 1] - levels[2 * top] + FAN - 1) >> 5
        for block in range(width):
            ranks[free + block] = _least_in(ranks, levels, top, block) >> 5
        top += 1
        levels[2 * top], levels[2 * top + 1], free = free, free + width, free + width
    while ranks[levels[2 * top]] < NO_RANK:
        place = 0
        for level in range(top - 1, -1, -1):
            place = place * FAN + (_least_in(ranks, levels, level, place) & FAN - 1)
        gone = min(merging.far[start + place] + 1 - start, pairs - 1)
        before = max(_join(merges, merging, start + place) - start, 0)
        _rank_again(merges, merging, start + before)
        _rank_again(merges, merging, start + place)
        for level in range(top):
            before, place, gone = before >> 5, place >> 5, gone >> 5
            ranks[levels[2 * level + 2] + place] = _least_in(ranks, levels, level, place) >> 5
            if before != gone:
                ranks[levels[2 * level + 2] + before] = _least_in(ranks, levels, level, before) >> 5
                ranks[levels[2 * level + 2] + gone] = _least_in(ranks, levels, level, gone) >> 5


@inline
def _least_in(ranks: I32, levels: I32, level: int, block: int) -> int:
    at = levels[2 * level] + block * FAN
    return least_of(ranks, at, levels[2 * level + 1] - at)
