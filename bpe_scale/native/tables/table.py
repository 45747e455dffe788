"""The hash table of chunks: open addressing, linear probing. The encoder's cache has the same slots and keys.

Most chunks are short, so a slot holds the chunk itself and a look-up reads one cache line. The key is two
words, little-endian:

    " the"                   low = 0x65687420      high = 4 << 56    bytes 0-7; bytes 8-14 and the length
    " internationalization"  low = a hash of it    high = 21         its bytes are in the arena
"""

from typing import NamedTuple

import numpy as np

from bpe_scale.native.intrinsics import (
    eight_keys,
    fold,
    home_hash,
    likely,
    load64,
    lowest_bit,
    prefetch,
    window,
    without_lowest_bit,
)
from bpe_scale.native.kernels import I32, U8, inline, kernel
from bpe_scale.native.records import Records, allocate, record

SHORT = 1 << 56  # `high` is at least this for a chunk of up to 15 bytes
SLOT_BYTES = 32
BLOCK = 256  # chunks whose slots are all prefetched before any is read
PAGE = 4096  # bytes
SALT_LOW, SALT_HIGH = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3


@record
class Slot:
    low: int
    high: int  # 0 in an empty slot
    value: int  # such as a count
    stored_at: int  # where the entry's bytes are in the arena


@record
class Usage:
    entries: int = 0
    arena_bytes: int = 0


class HashTable(NamedTuple):
    slots: Records[Slot]  # a power of two of them; linear probing fills at most half
    arena: U8
    used: Usage


@record
class Key:
    low: int
    high: int
    home: int  # the slot where probing starts


class Keys(NamedTuple):
    """Scratch space for making keys."""

    masks: Records[Key]  # [length] -> which bits of `low` and `high` are a short chunk's
    block: Records[Key]  # for each chunk of the current block


def new_table(slots: int, arena_bytes: int) -> HashTable:
    return HashTable(Records(Slot, slots), allocate(arena_bytes, np.uint8), Usage())


def resized(table: HashTable, slots: int) -> HashTable:
    """The same entries and arena, in that many slots."""
    larger = table._replace(slots=Records(Slot, slots))
    _rehash(table.slots, larger.slots)
    return larger


def new_keys() -> Keys:
    masks = (np.arange(24) < np.arange(16)[:, None]) * np.uint8(255)
    return Keys(Records(Key, masks.ravel()), Records(Key, BLOCK))


@inline
def hash_key(low: int, high: int) -> int:
    return fold(low ^ SALT_LOW, high ^ SALT_HIGH)


@inline
def key_of(keys: Keys, text: U8, start: int, size: int) -> tuple[int, int]:
    """Reads up to 15 bytes past the chunk."""
    if likely(size < 16):
        mask = keys.masks[size]
        return load64(text, start) & mask.low, load64(text, start + 8) & mask.high | size << 56
    low, last = size, start + size - 16
    for at in range(start, last, 16):
        low ^= hash_key(load64(text, at) ^ low, load64(text, at + 8))
    return low ^ hash_key(load64(text, last) ^ low, load64(text, last + 8)), size


@inline
def chunk_size(high: int) -> int:
    return high if high < SHORT else high >> 56


@inline
def home_slot(slots: Records[Slot], low: int, high: int) -> int:
    return home_hash(low, high) & len(slots) - 1


@inline
def next_slot(slots: Records[Slot], slot: int) -> int:
    """Probing is linear so that a frequent entry can be swapped into its home slot.

    The entry that it displaces moves further along its own probe sequence, where it is still found.
    """
    return slot + 1 & len(slots) - 1


@inline
def free_slot(slots: Records[Slot], home: int) -> int:
    slot = home
    while slots[slot].high:
        slot = next_slot(slots, slot)
    return slot


@inline
def fill_block(
    keys: Keys, slots: Records[Slot], ways: int, text: U8, starts: I32, first: int, last: int
) -> None:
    """Make the keys of chunks `first` to `last`, and prefetch their home slots: multiples of `ways`."""
    homes = len(slots) - ways
    for group in range(first, last, 64):
        size = min(64, last - group)
        block, edges = window(keys.block, group - first, size), window(starts, group, size + 1)
        for line in range(0, 256, 64):  # a page ahead, where the processor's own prefetching does not look
            prefetch(text, edges[0] + PAGE + line)
            prefetch(starts, group + (PAGE + line) // 4)
        left = ((1 << (size & 7)) - 1) << (size & 56)  # a bit for each of the last few, and for a long chunk
        for index in range(0, size - 7, 8):
            left |= eight_keys(block, text, edges, index, homes) << index
        while left:
            index, left = lowest_bit(left), without_lowest_bit(left)
            key = block[index]
            key.low, key.high = key_of(keys, text, edges[index], edges[index + 1] - edges[index])
            key.home = home_hash(key.low, key.high) & homes
        for index in range(size):
            prefetch(slots, block[index].home)


@inline
def same_bytes(text: U8, start: int, arena: U8, at: int, size: int) -> bool:
    """For chunks of at least 8 bytes."""
    differences = load64(text, start + size - 8) ^ load64(arena, at + size - 8)
    for step in range(0, size - 8, 8):
        differences |= load64(text, start + step) ^ load64(arena, at + step)
    return differences == 0


@inline
def find(table: HashTable, text: U8, start: int, low: int, high: int) -> int:
    """The slot that holds the chunk at `start`, or else the empty one where it belongs."""
    slots = table.slots
    slot = home_slot(slots, low, high)
    while slots[slot].high and not (
        slots[slot].low == low
        and slots[slot].high == high
        and (high >= SHORT or same_bytes(text, start, table.arena, slots[slot].stored_at, high))
    ):
        slot = next_slot(slots, slot)
    return slot


@kernel
def _rehash(old: Records[Slot], slots: Records[Slot]) -> int:
    for index in range(len(old)):
        entry = old[index]
        if entry.high:
            slots[free_slot(slots, home_slot(slots, entry.low, entry.high))] = entry
    return 0
