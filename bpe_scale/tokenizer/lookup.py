"""The encoder's kernel: each chunk's ids come from a cache, or else from the merges."""

from typing import NamedTuple

from bpe_scale.counting.keys import (
    BLOCK,
    HIGH,
    SHORT,
    SLOT,
    Keys,
    fill_block,
    home_slot,
    move_home,
    next_slot,
    same_bytes,
)
from bpe_scale.counting.table import ARENA_BYTES, COUNT, ENTRIES, Table, find
from bpe_scale.runtime.intrinsics import copy, likely, unpack_ids
from bpe_scale.runtime.kernels import I32, I64, U8, U32, inline, kernel
from bpe_scale.splitting.splitter import Chunks
from bpe_scale.tokenizer.merger import Merges, merge_chunk

# A cache slot holds up to 6 ids in its own two words, and their number in bits 60 to 62 of `high`.
# With more ids or a long key it sets bit 63, and its words are a place in the arena and the number of ids.
# There stand the ids and then a long chunk's bytes.
INLINE_IDS = 6
NUMBER_BITS = 7 << 60
IN_ARENA = -1 << 63
ID_MASK = (1 << 21) - 1
IS_FULL = 2  # the cache's used[IS_FULL] is set when a chunk finds no room


class Vocabulary(NamedTuple):
    """What the kernel needs of a model. Read-only, so threads and forked workers share it."""

    merges: Merges
    byte_ids: I32
    whole: Table  # with ignore_merges: every token, its count being its id; otherwise empty


class Output(NamedTuple):
    ids: U32
    ends: I64  # how many ids there are up to each document's end
    work: I32  # the merger's
    delimiters: I32  # the ids before and after each document that is not empty; -1 for none


@kernel
def encode_chunks(vocabulary: Vocabulary, cache: Table, keys: Keys, chunks: Chunks, output: Output) -> int:
    """Return the number of ids, or -1 - byte for a byte that the model lacks."""
    starts, ids, slots, block = chunks.starts, output.ids, cache.slots, keys.block
    at = piece = chunk = first = last = 0
    for document in range(chunks.sizes[2]):
        has_text = piece < chunks.document_ends[document]
        ids[at] = output.delimiters[0]
        at += has_text & (output.delimiters[0] >= 0)
        while piece < chunks.document_ends[document]:
            end = chunks.piece_ends[piece]
            if chunks.piece_tokens[piece] >= 0:
                ids[at] = chunks.piece_tokens[piece]
                at += 1
                while starts[chunk] < end:
                    chunk += 1
            while starts[chunk] < end:
                if chunk >= last:
                    first, last = chunk, min(chunk + BLOCK, chunks.sizes[1])
                    fill_block(keys, slots, chunks.text, starts, first, last)
                stop = min(end, starts[last])
                while starts[chunk] < stop:
                    index = 3 * (chunk - first)
                    low, high, home = block[index], block[index + 1], block[index + 2]
                    difference = slots[home + 1] ^ high
                    if likely((slots[home] ^ low) | (difference & ~NUMBER_BITS) == 0):
                        unpack_ids(ids, at, slots, home + 2)
                        at += difference >> 60
                    else:
                        count = _search(vocabulary, cache, chunks.text, starts[chunk], low, high, output, at)
                        if count < 0:
                            return count
                        at += count
                    chunk += 1
            piece += 1
        ids[at] = output.delimiters[1]
        at += has_text & (output.delimiters[1] >= 0)
        output.ends[document] = at
    return at


@inline
def _search(
    vocabulary: Vocabulary, cache: Table, text: U8, start: int, low: int, high: int, output: Output, at: int
) -> int:
    """Write the ids of a chunk that is not plainly in its home slot, and return their number."""
    slots, ids = cache.slots, output.ids
    slot = home = home_slot(slots, low, high)
    while slots[slot + 1]:
        if slots[slot] == low and slots[slot + 1] & HIGH == high:
            if slots[slot + 1] > 0:
                move_home(slots, slot, home)
                unpack_ids(ids, at, slots, home + 2)
                return int(slots[home + 1] >> 60)
            place, count = int(slots[slot + 2]), int(slots[slot + 3])
            if high >= SHORT or same_bytes(text, start, cache.arena, place + 4 * count, high):
                for step in range(0, count, 16):
                    copy(ids, at + step, cache.arena, place + 4 * step, 64)
                return count
        slot = next_slot(slots, slot)
    count = _merge(vocabulary, text, start, low, high, output, at)
    if count > 0:
        _remember(cache, slot, text, start, low, high, ids, at, count)
    return count


@inline
def _merge(vocabulary: Vocabulary, text: U8, start: int, low: int, high: int, output: Output, at: int) -> int:
    whole = vocabulary.whole
    if whole.used[ENTRIES]:
        slot = find(whole, text, start, low, high, home_slot(whole.slots, low, high))
        if whole.slots[slot + 1]:
            output.ids[at] = whole.slots[slot + COUNT]
            return 1
    size = high if high < SHORT else high >> 56
    for offset in range(size):
        id = vocabulary.byte_ids[text[start + offset]]
        if id < 0:
            return int(-1 - text[start + offset])
        output.ids[at + offset] = id
    return merge_chunk(vocabulary.merges, output.ids, at, size, output.work)


@inline
def _remember(
    cache: Table, slot: int, text: U8, start: int, low: int, high: int, ids: U32, at: int, count: int
) -> None:
    slots, arena, used = cache
    place, size = used[ARENA_BYTES], high if high < SHORT else 0
    if 4 * count + size + 64 > len(arena) >> 2:
        return  # it would push out too many others
    if 2 * SLOT * used[ENTRIES] >= len(slots) or place + 4 * count + size + 64 > len(arena):
        used[IS_FULL] = 1
        return
    used[ENTRIES] += 1
    slots[slot] = low
    if count <= INLINE_IDS and not size:
        slots[slot + 1], slots[slot + 2], slots[slot + 3] = (
            high | count << 60,
            _pack(ids, at),
            _pack(ids, at + 3),
        )
    else:
        slots[slot + 1], slots[slot + 2], slots[slot + 3] = high | IN_ARENA, place, count
        copy(arena, place, ids, at, count)
        copy(arena, place + 4 * count, text, start, size)
        used[ARENA_BYTES] += 4 * count + size


@inline
def _pack(ids: U32, at: int) -> int:
    return int(ids[at] & ID_MASK | (ids[at + 1] & ID_MASK) << 21 | (ids[at + 2] & ID_MASK) << 42)
