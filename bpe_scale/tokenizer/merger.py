"""Apply merges to one chunk's symbols: always the earliest merge, at its leftmost place."""

from typing import NamedTuple

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.runtime.budget import allocate
from bpe_scale.runtime.intrinsics import (
    copy,
    fold,
    highest_bit,
    least_of_32,
    lowest_bit,
    window,
    without_lowest_bit,
)
from bpe_scale.runtime.kernels import I32, I64, U8, U32, inline, kernel

NO_RANK = (1 << 21) - 1
NO_SYMBOL = (1 << 21) - 1  # stands on both sides of a stretch, and merges with nothing
EMPTY = (1 << 63) - 1
SPREAD = 0x61C8864680B583EB
FAN = 32  # keys that one vector minimum covers
IDLE = NO_RANK * FAN  # keys from here up are pairs that no merge takes


class Merges(NamedTuple):
    """A merge list, ready to look up without a branch."""

    slots: I64  # a cuckoo table of (left << 21 | right) << 21 | rank; each pair has two possible slots
    results: I32  # [rank] -> the id that the merge makes
    bridges: U8  # [hash of two unmerged symbols] -> 0 if no merge ever joins what ends and starts with them


def index_merges(merges: I32, symbols: int) -> Merges:
    """`merges` has rows of (left, right, result), all below `symbols`."""
    first, last = np.arange(symbols), np.arange(symbols)
    first[merges[:, 2]], last[merges[:, 2]] = merges[:, 0], merges[:, 1]
    ends = []
    for edge, side in ((last, 0), (first, 1)):
        edge = _roots(edge)
        ends.append(edge[merges[:, side]].astype(np.int32))
    flat = np.ascontiguousarray(merges, np.int32).ravel()
    growth = 0
    while _insert_all(table := empty_merges(len(merges), growth), flat, ends[0], ends[1]) < len(merges):
        growth += 1
    return table


def _roots(parent: I64) -> I64:
    while not np.array_equal(further := parent[parent], parent):
        parent = further
    return parent


def empty_merges(count: int, growth: int) -> Merges:
    """Room for `count` merges. If an `insert` fails all the same, start again with more `growth`."""
    if count >= NO_RANK or growth > 4:
        raise BpeError(
            f"The model has {count:,} merges, more than we can index. The limit is {NO_RANK - 1:,}."
        )
    slots = allocate(max(256, 1 << (count * 9 // 4).bit_length()) << growth, np.int64)
    slots[:] = EMPTY
    return Merges(slots, np.zeros(count, np.int32), np.zeros(1 << 16, np.uint8))


def work_size(symbols: int) -> int:
    """How long `work` must be for a chunk of that many symbols."""
    return 3 * symbols + symbols // 16 + 20 * FAN


@inline
def _slots_of(slots: I64, pair: int) -> tuple[int, int]:
    mixed = fold(pair ^ SPREAD >> 8, SPREAD)
    return mixed & (len(slots) - 1), mixed >> 32 & (len(slots) - 1)


@inline
def rank_of(slots: I64, left: int, right: int) -> int:
    """Another pair's slot, or an empty one, leaves high bits standing and so loses to NO_RANK."""
    pair = left << 21 | right
    one, other = _slots_of(slots, pair)
    return int(min(slots[one] ^ pair << 21, slots[other] ^ pair << 21, NO_RANK))


@inline
def _bridge(left: int, right: int) -> int:
    return (left * 40503 + right) & 0xFFFF


@inline
def insert(merges: Merges, left: int, right: int, rank: int) -> bool:
    entry = (left << 21 | right) << 21 | rank
    slot = _slots_of(merges.slots, entry >> 21)[0]
    for _ in range(1000):
        entry, merges.slots[slot] = merges.slots[slot], entry
        if entry == EMPTY:
            return True
        one, other = _slots_of(merges.slots, entry >> 21)
        slot ^= one ^ other
    return False


@kernel
def _insert_all(merges: Merges, rows: I32, lasts: I32, firsts: I32) -> int:
    for rank in range(len(lasts)):
        if not insert(merges, rows[3 * rank], rows[3 * rank + 1], rank):
            return rank
        merges.results[rank] = rows[3 * rank + 2]
        merges.bridges[_bridge(lasts[rank], firsts[rank])] = 1
    return len(lasts)


@inline
def merge_chunk(merges: Merges, ids: U32, at: int, count: int, work: I32) -> int:
    """Merge ids[at : at + count] in place, and return how many are left. FAN more ids must be readable.

    The chunk falls into stretches between places that no merge bridges, and each is merged alone.
    """
    start, out = at, at
    for end in range(at + 1, at + count + 1):
        if end < at + count and merges.bridges[_bridge(ids[end - 1], ids[end])]:
            continue
        if end - start == 1:
            ids[out] = ids[start]
            out += 1
        elif end - start <= FAN - 2:
            out = _merge_short(merges, ids, start, end - start, out, work)
        else:
            out = _merge_long(merges, ids, start, end - start, out, work)
        start = end
    return out - at


@inline
def _merge_short(merges: Merges, ids: U32, start: int, count: int, out: int, work: I32) -> int:
    """A key is rank * FAN + place, so the least is the next merge. A word's bits say which places live."""
    keys, symbols = window(work, 0, FAN), window(work, FAN, FAN + 1)
    copy(symbols, 1, ids, start, FAN)
    symbols[0] = symbols[count + 1] = NO_SYMBOL
    for place in range(FAN):
        keys[place] = IDLE
    for place in range(1, count):
        keys[place] = rank_of(merges.slots, ids[start + place - 1], ids[start + place]) * FAN + place
    alive = (4 << count) - 1
    while True:
        best = least_of_32(keys, 0)
        if best >= IDLE:
            break
        place, made = best & (FAN - 1), merges.results[best >> 5]
        later = alive & -2 << place
        gone, after = lowest_bit(later), lowest_bit(without_lowest_bit(later))
        before = highest_bit(alive & (1 << place) - 1)
        alive ^= 1 << gone
        symbols[place], keys[gone] = made, IDLE
        keys[before] = rank_of(merges.slots, symbols[before], made) * FAN + before
        keys[place] = rank_of(merges.slots, made, symbols[after]) * FAN + place
    alive &= (2 << count) - 2
    while alive:
        ids[out] = symbols[lowest_bit(alive)]
        alive = without_lowest_bit(alive)
        out += 1
    return out


@inline
def _merge_long(merges: Merges, ids: U32, start: int, count: int, out: int, work: I32) -> int:
    """The same in n log n: each level of a tree holds the least rank of every FAN keys below it.

    `far` links a token's first and last place to each other.
    """
    size = count + 2
    levels, symbols, far = window(work, 0, FAN), window(work, FAN, size), window(work, FAN + size, size)
    keys = window(work, FAN + 2 * size, len(work) - FAN - 2 * size)
    copy(symbols, 1, ids, start, count)
    symbols[0] = symbols[count + 1] = NO_SYMBOL
    for place in range(count + 1):
        far[place] = place
        keys[place] = rank_of(merges.slots, symbols[place], symbols[place + 1]) * FAN + (place & (FAN - 1))
    top, width, levels[0] = 0, count + 1, 0  # levels[k] is where level k starts, in blocks of FAN keys
    while width > 1:
        base, blocks = levels[top] * FAN, (width + FAN - 1) >> 5
        for place in range(width, blocks * FAN):
            keys[base + place] = IDLE
        levels[top + 1] = levels[top] + blocks
        top, width = top + 1, blocks
        for block in range(blocks):
            _lift(keys, levels, top, block)
    while keys[levels[top] * FAN] < IDLE:
        place, made = 0, merges.results[keys[levels[top] * FAN] >> 5]
        for level in range(top - 1, -1, -1):
            place = place * FAN + (least_of_32(keys, (levels[level] + place) * FAN) & (FAN - 1))
        before, gone = far[place - 1], far[place] + 1
        after = far[gone] + 1
        symbols[place], keys[gone], far[place], far[after - 1] = made, IDLE, after - 1, place
        keys[before] = rank_of(merges.slots, symbols[before], made) * FAN + (before & (FAN - 1))
        keys[place] = rank_of(merges.slots, made, symbols[after]) * FAN + (place & (FAN - 1))
        for level in range(1, top + 1):
            before, place, gone = before >> 5, place >> 5, gone >> 5
            _lift(keys, levels, level, place)
            if before != gone:
                _lift(keys, levels, level, before)
                _lift(keys, levels, level, gone)
    place = 1
    while place <= count:
        ids[out] = symbols[place]
        place = far[place] + 1
        out += 1
    return out


@inline
def _lift(keys: I32, levels: I32, level: int, block: int) -> None:
    least = least_of_32(keys, (levels[level - 1] + block) * FAN)
    keys[levels[level] * FAN + block] = least & -FAN | block & (FAN - 1)
