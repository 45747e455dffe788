"""The encoder's cache from chunks to ids, and how a cache miss becomes ids.

Misses are encoded thousands at a time, which is several times faster than one by one. Take the chunks
"the", " zyx" and " end", of which " zyx" is not in the cache:

1. `look_up` writes the ids of the hits. For the miss it leaves a gap of one place for each byte, since no
   chunk has more ids than bytes, and it copies the chunk to `misses`.

       ids = [1169, _, _, _, _, 886]      gaps = [(start 1, end 5, miss 0)]      misses.text = " zyx"

2. It pauses when the text ends or it has many gaps. The model's family then encodes the misses.

       misses.ids = [1976, 28391]         misses.offsets = [0, 2]

3. `fill_gaps` adds them to the cache, writes them into the gaps, and closes up what is left over.

       ids = [1169, 1976, 28391, 886]

`Encoder` repeats these steps until `look_up` reaches the end with no gap.

`splitting/chunks.py` explains sections, and `native/tables/table.py` slots, the arena and long chunks (of
over 15 bytes).
Here a slot holds up to 6 ids itself, packed into `value` and `stored_at`, with their number in bits 60 to 62
of `high`. With more ids or a long chunk, bit 63 is set and `value` is their number. The arena then holds the
chunk's bytes, if it is long, and the ids. A miss takes its slot at once, with all four bits set and its own
number as `value`, so that it is encoded once however often it comes.

Unlike a table of counts, the cache is never full. A chunk may be in either slot of one bucket, which is a
line of the processor's cache. A new entry replaces the second slot's, and a hit there swaps the two, so
chunks that come only once do not push out those that recur. The arena is a ring: `stored_at` counts all the
bytes ever stored, and an entry lapses when the ring has come round to it.
"""

from typing import NamedTuple

from bpe_scale.native.intrinsics import copy, home_hash, likely, prefetch, swap, unpack_ids, window
from bpe_scale.native.kernels import I32, I64, U8, U32, inline, kernel
from bpe_scale.native.records import Records, record
from bpe_scale.native.tables.table import (
    BLOCK,
    SHORT,
    HashTable,
    Key,
    Keys,
    Slot,
    chunk_size,
    fill_block,
    same_bytes,
)
from bpe_scale.settings import ID_BITS, ID_MASK
from bpe_scale.splitting.chunks import Chunks

IDS_IN_SLOT = 6
WAYS = 2  # slots in a bucket
KEY_BITS = (1 << 60) - 1
NUMBER_BITS = 7 << 60
IN_ARENA = -1 << 63
AWAITED = IN_ARENA | NUMBER_BITS
MOST_GAPS = 1 << 11  # `look_up` pauses at about this many, while its ids are still in the processor's cache
MOST_MISSED_BYTES = 1 << 18  # or when its misses are this long together
PAUSED = -1
STRIDE = 32  # ids that `fill_gaps` moves at once. The first gap is as much longer, so that no move spoils any


@record
class Pending:
    """What `look_up` has left to be done."""

    misses: int = 0
    gaps: int = 0
    first_document: int = 0  # the first that may hold a gap


class Misses(NamedTuple):
    """The distinct chunks that the cache lacks. The first three fields are input; a family fills the rest."""

    pending: Pending
    text: U8  # the chunks end to end, then at least 64 spare bytes
    starts: I32  # each chunk's start, then the last one's end
    ids: U32  # as long as `text`
    offsets: I32  # where each chunk's ids start, then where the last one's end


@record
class Gap:
    start: int
    end: int
    miss: int


@record
class ResumePoint:
    """Where `look_up` goes on after a pause."""

    document: int = 0
    section: int = 0
    chunk: int = 0
    written: int = 0  # ids and gaps


@record
class Delimiters:
    """The ids before and after each document that is not empty; -1 for none."""

    bos: int
    eos: int


class Encoded(NamedTuple):
    ids: U32
    ends: I64  # how many ids there are up to each document's end
    delimiters: Delimiters
    resume: ResumePoint
    gaps: Records[Gap]
    misses: Misses
    missed_keys: Records[Key]


@kernel
def look_up(cache: HashTable, keys: Keys, chunks: Chunks, out: Encoded) -> int:
    """Return the number of ids, or PAUSED if there are gaps to fill first."""
    starts, ids, resume, pending = chunks.starts, out.ids, out.resume, out.misses.pending
    document, section, chunk, at = resume.document, resume.section, resume.chunk, resume.written
    first = last = pending.gaps = pending.misses = 0
    pending.first_document, resuming = document, chunk > 0
    while document < chunks.sizes.documents:
        has_text = section < chunks.document_ends[document]
        ids[at] = out.delimiters.bos
        at, resuming = at + (has_text & (out.delimiters.bos >= 0) & (not resuming)), False
        while section < chunks.document_ends[document]:
            end = chunks.section_ends[section]
            if chunks.section_tokens[section] >= 0:
                ids[at] = chunks.section_tokens[section]
                at += 1
                while starts[chunk] < end:
                    chunk += 1
            while starts[chunk] < end:
                if chunk >= last:
                    if pending.gaps > MOST_GAPS or out.misses.starts[pending.misses] > MOST_MISSED_BYTES:
                        return _pause(resume, document, section, chunk, at)
                    first, last = chunk, min(chunk + BLOCK, chunks.sizes.chunks)
                    fill_block(keys, cache.slots, WAYS, chunks.text, starts, first, last)
                stop = last if starts[last] <= end else _chunk_at(starts, chunk, end)
                while chunk < stop:
                    left = window(keys.block, chunk - first, stop - chunk)
                    hits, at = _write_hits(cache.slots, left, ids, at)
                    chunk += hits
                    if chunk < stop:
                        at += _probe(cache, keys.block[chunk - first], chunks.text, starts[chunk], out, at)
                        chunk += 1
            section += 1
        ids[at] = out.delimiters.eos
        at += has_text & (out.delimiters.eos >= 0)
        out.ends[document] = at
        document += 1
    if pending.gaps:
        return _pause(resume, document, section, chunk, at)
    _pause(resume, 0, 0, 0, 0)
    return at


@inline
def _pause(resume: ResumePoint, document: int, section: int, chunk: int, written: int) -> int:
    resume.document, resume.section, resume.chunk, resume.written = document, section, chunk, written
    return PAUSED


@inline
def _chunk_at(starts: I32, chunk: int, start: int) -> int:
    while starts[chunk] < start:
        chunk += 1
    return chunk


@inline
def _write_hits(slots: Records[Slot], keys: Records[Key], ids: U32, at: int) -> tuple[int, int]:
    """Go on while the ids are in a bucket's first slot. Return the number of chunks, and the ids' end."""
    for index in range(len(keys)):
        key = keys[index]
        slot = slots[key.home]
        difference = slot.high ^ key.high
        if not likely((slot.low ^ key.low) | (difference & ~NUMBER_BITS) == 0):
            return index, at
        unpack_ids(ids, at, slot.value, slot.stored_at)
        at += difference >> 60
    return len(keys), at


@inline
def _probe(cache: HashTable, key: Key, text: U8, start: int, out: Encoded, at: int) -> int:
    """For any other chunk: write its ids or leave a gap. Return the length."""
    slot = cache.slots[key.home]
    if not _holds(cache, slot, key, text, start):
        if not _holds(cache, cache.slots[key.home + 1], key, text, start):
            return _leave_gap(_slot_for(cache.slots, key), key, text, start, out, at)
        swap(cache.slots, key.home, key.home + 1)
    if slot.high & IN_ARENA:
        ids_at = (slot.stored_at & len(cache.arena) - 1) + (key.high if key.high < SHORT else 0)
        for step in range(0, slot.value, 16):
            copy(out.ids, at + step, cache.arena, ids_at + 4 * step, 64)
        return slot.value
    unpack_ids(out.ids, at, slot.value, slot.stored_at)
    return slot.high >> 60


@inline
def _holds(cache: HashTable, slot: Slot, key: Key, text: U8, start: int) -> bool:
    if (slot.low ^ key.low) | (slot.high & KEY_BITS ^ key.high):
        return False
    if not slot.high & IN_ARENA:
        return True
    arena = cache.arena
    if slot.high & NUMBER_BITS or slot.stored_at < cache.used.arena_bytes - len(arena):
        return False
    return key.high >= SHORT or same_bytes(text, start, arena, slot.stored_at & len(arena) - 1, key.high)


@inline
def _slot_for(slots: Records[Slot], key: Key) -> Slot:
    """The one that a new entry takes: the first, unless that holds ids."""
    high = slots[key.home].high
    return slots[key.home + ((high != 0) & (high & AWAITED != AWAITED))]


@inline
def _leave_gap(slot: Slot, key: Key, text: U8, start: int, out: Encoded, at: int) -> int:
    misses, pending, size = out.misses, out.misses.pending, chunk_size(key.high)
    miss = slot.value
    if not (
        (slot.low == key.low) & (slot.high == key.high | AWAITED)
        and miss < pending.misses  # an interrupted call leaves slots that await nothing
        and (out.missed_keys[miss].low, out.missed_keys[miss].high) == (key.low, key.high)
        and (key.high >= SHORT or same_bytes(text, start, misses.text, misses.starts[miss], size))
    ):
        miss = pending.misses
        slot.low, slot.high, slot.value = key.low, key.high | AWAITED, miss
        pending.misses += 1
        out.missed_keys[miss] = key
        copy(misses.text, misses.starts[miss], text, start, 16)  # a fixed size needs no call
        if size > 16:
            copy(misses.text, misses.starts[miss], text, start, size)
        misses.starts[miss + 1] = misses.starts[miss] + size
    gap = out.gaps[pending.gaps]
    gap.start, gap.end, gap.miss = at, at + size + (0 if pending.gaps else STRIDE), miss
    pending.gaps += 1
    return gap.end - at


@kernel
def fill_gaps(cache: HashTable, out: Encoded) -> int:
    """Once the misses are encoded: cache them, put their ids in place, and close up what follows."""
    ids, gaps, misses, pending = out.ids, out.gaps, out.misses, out.misses.pending
    for miss in range(pending.misses):
        prefetch(cache.slots, out.missed_keys[min(miss + 8, pending.misses - 1)].home)
        _remember(cache, out.missed_keys[miss], misses, miss)
    at, document = gaps[0].start, pending.first_document
    gaps[pending.gaps].start = out.resume.written
    for index in range(pending.gaps):
        miss, after, until = gaps[index].miss, gaps[index].end, gaps[index + 1].start
        count = misses.offsets[miss + 1] - misses.offsets[miss]
        _move(ids, at, misses.ids, misses.offsets[miss], count, STRIDE // 2)
        at += count
        _move(ids, at, ids, after, until - after, STRIDE)
        while document < out.resume.document and out.ends[document] <= until:
            out.ends[document] -= after - at if out.ends[document] >= after else 0
            document += 1
        at += until - after
    out.resume.written = at
    return 0


@inline
def _move(target: U32, at: int, source: U32, start: int, count: int, stride: int) -> None:
    """In whole strides, of which one is enough as a rule. A copy of the exact size mispredicts branches."""
    copy(target, at, source, start, stride)
    for step in range(stride, count, stride):
        copy(target, at + step, source, start + step, stride)


@inline
def _remember(cache: HashTable, key: Key, misses: Misses, miss: int) -> None:
    slots, arena, used = cache
    at, count = misses.offsets[miss], misses.offsets[miss + 1] - misses.offsets[miss]
    size = key.high if key.high < SHORT else 0
    needed = size + 4 * count + 64  # `_probe` reads 64 bytes at a time
    if needed > len(arena) >> 2:
        return  # it would push out too many others
    used.entries += 1
    slot = _slot_for(slots, key)
    slot.low = key.low
    if count <= IDS_IN_SLOT and not size:
        slot.high = key.high | count << 60
        slot.value, slot.stored_at = _pack(misses.ids, at), _pack(misses.ids, at + 3)
        return
    place = used.arena_bytes & len(arena) - 1
    if place + needed > len(arena):
        used.arena_bytes, place = used.arena_bytes + len(arena) - place, 0
    slot.high, slot.value, slot.stored_at = key.high | IN_ARENA, count, used.arena_bytes
    copy(arena, place, misses.text, misses.starts[miss], size)
    copy(arena, place + size, misses.ids, at, count)
    used.arena_bytes += size + 4 * count


@kernel
def rehash(old: Records[Slot], slots: Records[Slot]) -> int:
    """Into more slots. A new bucket takes its entries from one old bucket, so all find room."""
    for index in range(len(old)):
        entry = old[index]
        if entry.high:
            home = home_hash(entry.low, entry.high & KEY_BITS) & len(slots) - WAYS
            slots[home + (slots[home].high != 0)] = entry
    return 0


@inline
def _pack(ids: U32, at: int) -> int:
    first, second, third = ids[at] & ID_MASK, ids[at + 1] & ID_MASK, ids[at + 2] & ID_MASK
    return int(first | second << ID_BITS | third << 2 * ID_BITS)
