"""The kernels of the table that counts byte strings: chunks, and in rounds also pairs and fragments."""

from typing import NamedTuple

from bpe_scale.native.intrinsics import copy, likely, prefetch, store64
from bpe_scale.native.kernels import I32, I64, U8, inline, kernel
from bpe_scale.tables.keys import (
    BLOCK,
    SHORT,
    SLOT,
    Keys,
    fill_block,
    hash_key,
    move_home,
    next_slot,
    same_bytes,
)

COUNT, PLACE = 2, 3  # a slot's own words: the count, and where a long chunk's bytes are in the arena
ENTRIES, ARENA_BYTES = 0, 1


class Table(NamedTuple):
    """Open addressing, at most half full."""

    slots: I64  # a power of two of them; see `keys`
    arena: U8
    used: I64  # [ENTRIES], [ARENA_BYTES]


class Rows(NamedTuple):
    """Byte strings with counts, laid out as in Arrow. No row is empty."""

    data: U8  # followed by 16 spare bytes
    offsets: I32  # one more than there are rows, from 0
    counts: I64


@inline
def find(table: Table, text: U8, start: int, low: int, high: int, home: int) -> int:
    """The slot that holds the chunk, or else the empty one where it belongs."""
    slots, slot = table.slots, home
    while slots[slot + 1] and not (
        slots[slot] == low
        and slots[slot + 1] == high
        and (high >= SHORT or same_bytes(text, start, table.arena, slots[slot + PLACE], high))
    ):
        slot = next_slot(slots, slot)
    return slot


@inline
def add_one(table: Table, keys: Keys, index: int, text: U8, start: int, count: int) -> bool:
    """Count the chunk at `index` of the block. False if there is no room for it."""
    slots, arena, used = table
    low, high, home = keys.block[3 * index], keys.block[3 * index + 1], keys.block[3 * index + 2]
    if likely(((slots[home] ^ low) | (slots[home + 1] ^ high) == 0) & (high >= SHORT)):
        slots[home + COUNT] += count
        return True
    slot = find(table, text, start, low, high, home)
    if slots[slot + 1]:
        slots[slot + COUNT] += count
        if slots[slot + COUNT] > slots[home + COUNT]:
            move_home(slots, slot, home)
        return True
    size = high if high < SHORT else 0
    if 2 * SLOT * used[ENTRIES] >= len(slots) or used[ARENA_BYTES] + size > len(arena):
        return False
    slots[slot], slots[slot + 1], slots[slot + COUNT], slots[slot + PLACE] = (
        low,
        high,
        count,
        used[ARENA_BYTES],
    )
    if size:
        copy(arena, used[ARENA_BYTES], text, start, size)
    used[ENTRIES] += 1
    used[ARENA_BYTES] += size
    return True


@kernel
def add_rows(table: Table, keys: Keys, rows: Rows, row: int) -> int:
    """Add the rows from `row` on. Return the first that found no room, or the end."""
    for first in range(row, len(rows.counts), BLOCK):
        last = min(first + BLOCK, len(rows.counts))
        fill_block(keys, table.slots, rows.data, rows.offsets, first, last)
        for at in range(first, last):
            if not add_one(table, keys, at - first, rows.data, rows.offsets[at], rows.counts[at]):
                return at
    return len(rows.counts)


@kernel
def order_by_partition(slots: I64, level: int, ends: I64, found: I32, order: I32) -> int:
    """Fill `order` with the used slots by partition, and `ends` (zeros, a power of two) with their ends.

    Each level partitions by a hash of its own. `found` is scratch, one longer than `order`.
    """
    entries = 0
    for slot in range(0, len(slots), SLOT):
        found[entries] = slot
        entries += slots[slot + 1] != 0
    for entry in range(entries):
        ends[_partition(slots, found[entry], level, len(ends))] += 1
    start = 0
    for partition in range(len(ends)):
        ends[partition], start = start, start + ends[partition]
    for entry in range(entries):
        partition = _partition(slots, found[entry], level, len(ends))
        order[ends[partition]] = found[entry]
        ends[partition] += 1
    return entries


@inline
def _partition(slots: I64, slot: int, level: int, partitions: int) -> int:
    return hash_key(hash_key(slots[slot], slots[slot + 1]), level) >> 24 & (partitions - 1)


@kernel
def gather(table: Table, order: I32, rows: Rows) -> int:
    """Copy as many of those slots as fit into `rows`. Return how many did."""
    slots, at = table.slots, 0
    for row in range(min(len(order), len(rows.counts))):
        prefetch(slots, order[min(row + 16, len(order) - 1)])
        slot = order[row]
        high = slots[slot + 1]
        size = high if high < SHORT else high >> 56
        if at + size + 16 > len(rows.data):
            return row
        if high < SHORT:
            copy(rows.data, at, table.arena, slots[slot + PLACE], size)
        else:
            store64(rows.data, at, slots[slot])
            store64(rows.data, at + 8, high)
        at += size
        rows.offsets[row + 1], rows.counts[row] = at, slots[slot + COUNT]
    return min(len(order), len(rows.counts))
