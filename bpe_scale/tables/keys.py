"""Chunks as two-word keys, for the two hash tables that hold them: the counts and the encoder's cache.

A chunk of up to 15 bytes is its own key: `low` is its first 8 bytes, and `high` the rest with the length in
bits 56 to 59. For a longer chunk `low` is a hash and `high` the length, and the table keeps its bytes.
"""

from typing import NamedTuple

import numpy as np

from bpe_scale.native.intrinsics import fold, likely, load64, prefetch
from bpe_scale.native.kernels import I32, I64, U8, inline, kernel

SHORT = 1 << 56  # `high` is at least this for a chunk that is its own key
HIGH = (1 << 60) - 1  # a table may use the bits of `high` above these
BLOCK = 128  # chunks whose slots are all asked for before any is read
SLOT = 4  # words in a slot: low, high (0 in an empty slot), and two of the table's own
SALT_LOW, SALT_HIGH = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3


class Keys(NamedTuple):
    masks: I64  # [2 * length], [2 * length + 1]: which bits of `low` and `high` are the chunk's
    block: I64  # low, high and home slot, for each chunk of the current block


def new_keys() -> Keys:
    masks = (np.arange(16) < np.arange(16)[:, None]) * np.uint8(255)
    return Keys(masks.ravel().view(np.int64), np.zeros(3 * BLOCK, np.int64))


@inline
def hash_key(low: int, high: int) -> int:
    return fold(low ^ SALT_LOW, high ^ SALT_HIGH)


@inline
def key_of(masks: I64, text: U8, start: int, size: int) -> tuple[int, int]:
    """Reads up to 15 bytes past the chunk."""
    if likely(size < 16):
        low = load64(text, start) & masks[2 * size]
        return low, load64(text, start + 8) & masks[2 * size + 1] | size << 56
    low, last = size, start + size - 16
    for at in range(start, last, 16):
        low ^= hash_key(load64(text, at) ^ low, load64(text, at + 8))
    return low ^ hash_key(load64(text, last) ^ low, load64(text, last + 8)), size


@inline
def home_slot(slots: I64, low: int, high: int) -> int:
    return hash_key(low, high) & (len(slots) - SLOT)


@inline
def next_slot(slots: I64, slot: int) -> int:
    """Probing must be linear: only then does the entry that `move_home` displaces stay on its own path."""
    return (slot + SLOT) & (len(slots) - SLOT)


@inline
def free_slot(slots: I64, home: int) -> int:
    slot = home
    while slots[slot + 1]:
        slot = next_slot(slots, slot)
    return slot


@inline
def fill_block(keys: Keys, slots: I64, text: U8, starts: I32, first: int, last: int) -> None:
    start = starts[first]
    for index in range(last - first):
        end = starts[first + index + 1]
        low, high = key_of(keys.masks, text, start, end - start)
        home = home_slot(slots, low, high)
        prefetch(slots, home)
        keys.block[3 * index], keys.block[3 * index + 1], keys.block[3 * index + 2] = low, high, home
        start = end


@inline
def same_bytes(text: U8, start: int, arena: U8, at: int, size: int) -> bool:
    """For chunks of at least 8 bytes."""
    differences = load64(text, start + size - 8) ^ load64(arena, at + size - 8)
    for step in range(0, size - 8, 8):
        differences |= load64(text, start + step) ^ load64(arena, at + step)
    return differences == 0


@inline
def move_home(slots: I64, slot: int, home: int) -> None:
    """Swap an entry with the one in its home slot, so that frequent chunks are found at the first try."""
    for word in range(SLOT):
        slots[home + word], slots[slot + word] = slots[slot + word], slots[home + word]


@kernel
def rehash(old: I64, slots: I64) -> int:
    for source in range(0, len(old), SLOT):
        if old[source + 1]:
            slot = free_slot(slots, home_slot(slots, old[source], old[source + 1] & HIGH))
            for word in range(SLOT):
                slots[slot + word] = old[source + word]
    return 0
