"""The encoder's kernels: a chunk's ids come from a cache, or else it leaves a gap until it is merged."""

from typing import NamedTuple

from bpe_scale.native.intrinsics import copy, likely, prefetch, unpack_ids
from bpe_scale.native.kernels import I32, I64, U8, U32, inline, kernel
from bpe_scale.splitting.splitter import Chunks
from bpe_scale.tables.counts import ARENA_BYTES, COUNT, ENTRIES, Table, find
from bpe_scale.tables.keys import (
    BLOCK,
    HIGH,
    SHORT,
    SLOT,
    Keys,
    fill_block,
    free_slot,
    home_slot,
    move_home,
    next_slot,
    same_bytes,
)
from bpe_scale.tokenizer.merger import GONE, Merges, Merging

# A cache slot holds up to 6 ids in its own two words, and their number in bits 60 to 62 of `high`.
# With more ids or a long key it sets bit 63, and its words are a place in the arena and the number of ids.
# There stand the ids and then a long chunk's bytes.
INLINE_IDS = 6
NUMBER_BITS = 7 << 60
IN_ARENA = -1 << 63
ID_MASK = (1 << 21) - 1
IS_FULL = 2  # the cache's used[IS_FULL] is set when a chunk finds no room
MOST_GAPS = 4096  # `look_up` pauses at about this many
MOST_SYMBOLS = 1 << 16  # or when they stand for this many symbols

# The fields of Output.place: where `look_up` goes on, how many gaps it left, and the first document with one.
DOCUMENT, PIECE, CHUNK, WRITTEN, GAPS, UNSETTLED = range(6)
PAUSED = -1000


class Vocabulary(NamedTuple):
    """What the kernel needs of a model. Read-only, so threads and forked workers share it."""

    merges: Merges
    byte_ids: I32
    grid: I32  # see `rank_grid`
    whole: Table  # with ignore_merges: every token, its count being its id; otherwise empty
    drops_missing: int  # 1 to leave out bytes that have no id


class Output(NamedTuple):
    ids: U32
    ends: I64  # how many ids there are up to each document's end
    delimiters: I32  # the ids before and after each document that is not empty; -1 for none
    place: I64
    gaps: I64  # for each: where in `ids` it starts and ends, and the row of `missed` that fills it
    missed: Merging  # a row for each distinct chunk that left a gap
    origins: I64  # for each such row: low, high, the chunk's start, and its home slot


@kernel
def look_up(vocabulary: Vocabulary, cache: Table, keys: Keys, chunks: Chunks, output: Output) -> int:
    """Return the number of ids, or PAUSED if there are gaps to fill first, or -1 - a byte that has no id."""
    starts, ids, slots, block, place = chunks.starts, output.ids, cache.slots, keys.block, output.place
    document, piece, chunk, at = place[DOCUMENT], place[PIECE], place[CHUNK], place[WRITTEN]
    first = last = place[GAPS] = output.missed.rows[0] = 0
    place[UNSETTLED], begun = document, chunk > 0
    while document < chunks.sizes.documents:
        has_text = piece < chunks.document_ends[document]
        ids[at] = output.delimiters[0]
        at, begun = at + (has_text & (output.delimiters[0] >= 0) & (not begun)), False
        while piece < chunks.document_ends[document]:
            end = chunks.piece_ends[piece]
            if chunks.piece_tokens[piece] >= 0:
                ids[at] = chunks.piece_tokens[piece]
                at += 1
                while starts[chunk] < end:
                    chunk += 1
            while starts[chunk] < end:
                if chunk >= last:
                    if place[GAPS] > MOST_GAPS or output.missed.offsets[output.missed.rows[0]] > MOST_SYMBOLS:
                        return _pause(place, document, piece, chunk, at)
                    first, last = chunk, min(chunk + BLOCK, chunks.sizes.chunks)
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
                            _pause(place, 0, 0, 0, 0)
                            return count
                        at += count
                    chunk += 1
            piece += 1
        ids[at] = output.delimiters[1]
        at += has_text & (output.delimiters[1] >= 0)
        output.ends[document] = at
        document += 1
    if place[GAPS]:
        return _pause(place, document, piece, chunk, at)
    _pause(place, 0, 0, 0, 0)
    return int(at)


@inline
def _pause(place: I64, document: int, piece: int, chunk: int, at: int) -> int:
    place[DOCUMENT], place[PIECE], place[CHUNK], place[WRITTEN] = document, piece, chunk, at
    return PAUSED


@inline
def _search(
    vocabulary: Vocabulary, cache: Table, text: U8, start: int, low: int, high: int, output: Output, at: int
) -> int:
    """For a chunk that is not plainly in its home slot: write its ids or leave a gap. Return the length."""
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
    missed, origins, row = output.missed, output.origins, slots[slot + 2]  # the last row that ended up here
    if not (
        row < missed.rows[0]
        and (origins[4 * row], origins[4 * row + 1]) == (low, high)
        and (high >= SHORT or same_bytes(text, start, text, origins[4 * row + 2], high))
    ):
        row = slots[slot + 2] = missed.rows[0]
        origins[4 * row], origins[4 * row + 1], origins[4 * row + 2], origins[4 * row + 3] = (
            low,
            high,
            start,
            home,
        )
        fault = _add_row(vocabulary, text, start, low, high, missed)
        if fault:
            return fault
    gap, size = 3 * output.place[GAPS], int(missed.offsets[row + 1] - missed.offsets[row])
    output.gaps[gap], output.gaps[gap + 1], output.gaps[gap + 2] = at, at + size, row
    output.place[GAPS] += 1
    return size


@inline
def _add_row(vocabulary: Vocabulary, text: U8, start: int, low: int, high: int, missed: Merging) -> int:
    """Return 0, or -1 - a byte that has no id."""
    whole, at, size = vocabulary.whole, missed.offsets[missed.rows[0]], high if high < SHORT else high >> 56
    slot = find(whole, text, start, low, high, home_slot(whole.slots, low, high))
    if whole.slots[slot + 1]:
        missed.symbols[at], size = whole.slots[slot + COUNT], 1
    else:
        for offset in range(size):
            byte = text[start + offset]
            id = missed.symbols[at + offset] = vocabulary.byte_ids[byte]
            missed.ranks[at + offset] = vocabulary.grid[byte << 8 | text[start + offset + 1]]
            if id < 0:
                if not vocabulary.drops_missing:
                    return int(-1 - byte)
                size = _known_bytes(vocabulary, text, start, size, missed, at)
                break
    missed.rows[0] += 1
    missed.offsets[missed.rows[0]] = at + size
    return 0


@inline
def _known_bytes(vocabulary: Vocabulary, text: U8, start: int, size: int, missed: Merging, at: int) -> int:
    """Write the row without the bytes that have no id, so their neighbours can merge. Return its length."""
    missed.symbols[at] = GONE  # a row may not be empty, and merging removes this symbol
    kept = before = 0
    for offset in range(size):
        byte = int(text[start + offset])
        if vocabulary.byte_ids[byte] >= 0:
            missed.symbols[at + kept] = vocabulary.byte_ids[byte]
            if kept:
                missed.ranks[at + kept - 1] = vocabulary.grid[before << 8 | byte]
            kept, before = kept + 1, byte
    return max(kept, 1)


@kernel
def fill_gaps(cache: Table, chunks: Chunks, output: Output) -> int:
    """Once the missed rows are merged: cache them, put their ids in place, and close up what follows."""
    ids, ends, _, place, gaps, missed, origins = output
    symbols, offsets, rows = missed.symbols, missed.offsets, missed.rows
    for row in range(rows[0]):
        low, high, start, home = (
            origins[4 * row],
            origins[4 * row + 1],
            origins[4 * row + 2],
            origins[4 * row + 3],
        )
        prefetch(cache.slots, origins[4 * min(row + 8, rows[0] - 1) + 3])
        _remember(
            cache, home, chunks.text, start, low, high, symbols, offsets[row], offsets[row + 1] - offsets[row]
        )
    at, document = gaps[0], place[UNSETTLED]
    gaps[3 * place[GAPS]] = place[WRITTEN]
    for gap in range(0, 3 * place[GAPS], 3):
        row, after, until = gaps[gap + 2], gaps[gap + 1], gaps[gap + 3]
        count = offsets[row + 1] - offsets[row]
        copy(ids, at, symbols, offsets[row], count)
        at += count
        copy(ids, at, ids, after, until - after)
        while document < place[DOCUMENT] and ends[document] <= until:
            ends[document] -= after - at if ends[document] >= after else 0
            document += 1
        at += until - after
    place[WRITTEN] = at
    return 0


@inline
def _remember(
    cache: Table, home: int, text: U8, start: int, low: int, high: int, ids: U32, at: int, count: int
) -> None:
    slots, arena, used = cache
    place, size = used[ARENA_BYTES], high if high < SHORT else 0
    if 4 * count + size + 64 > len(arena) >> 2:
        return  # it would push out too many others
    if 2 * SLOT * used[ENTRIES] >= len(slots) or place + 4 * count + size + 64 > len(arena):
        used[IS_FULL] = 1
        return
    used[ENTRIES] += 1
    slot = free_slot(slots, home)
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
