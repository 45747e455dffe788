"""The learner's shared arrays, and the two kinds of task that apply a merge at the positions of its pair.

Take the chunks "abab" and "cab", which occur 3 and 2 times. Each symbol gets a cell, and | is a separator:

    position  0 1 2 3 4 5 6 7 8 9      pair  count  positions
    symbol    | a b a b | c a b |      a b   8      1 3 7
    weight      3 3 3 3   2 2 2        b a   3      2
                                       c a   2      6

(a, b) is on top of the heap, so it becomes the new symbol X.

1. `rewrite` writes X at each of the pair's positions, and logs the position and both neighbours:

       at 1   | X X a b | c a b |      | on the left, a on the right
       at 3   | X X X X | c a b |      X on the left, | on the right
       at 7   | X X X X | c X X |      c on the left, | on the right

2. `recount` adds up the weights of each neighbour on one side: on the left X has 3 and c has 2, and on the
   right a has 3. A neighbour has joined a new pair, which gets that count, a slot, a heap entry and a list:
   (X, X) has 3 at position 1, (c, X) has 2 at position 6, and (X, a) has 3 at position 1.
3. A neighbour has also left an old pair, which loses the same count: (c, a), (b, a) and (X, a) fall to 0.
   Only `slots` changes. A heap entry is corrected when it reaches the top. (X, a) is new itself and may not
   be listed yet, so its loss waits in `late` until the batch ends.

No later merge can add to these pairs, so a list is never updated. A position whose pair has gone is skipped.
"""

from typing import NamedTuple

from bpe_scale.native.intrinsics import atomic_add, prefetch, window
from bpe_scale.native.kernels import I32, I64, U8, U32, inline
from bpe_scale.native.records import Records, offset_of, record
from bpe_scale.settings import ID_BITS, ID_MASK
from bpe_scale.training.merge.pairs import HeapEntry, PairSlot, home_of, insert, lower, outranks
from bpe_scale.training.merge.superwords import is_allowed, joined_shape
from bpe_scale.training.merge.team import Team

LONGEST_BATCH = 128  # merges
PREFETCH_DISTANCE = 96  # positions
BLOCK = 256
LEFT, RIGHT, PLACES = 0, 1, 2  # the columns of a log: the neighbours' cells on each side, and the positions
LOG_COLUMNS = 3


@record
class PairTotal:
    count: int  # weighted
    size: int  # the number of positions


@record
class ListWriter:
    """Writes a pair's list, in the memory of its PairTotal. With a step of 0, it writes to a dummy."""

    next: int
    step: int


@record
class Slice:
    """What one merge found in one part of the cells."""

    start: int  # in the merge's log
    size: int


@record
class Room:
    """Where one merge of the batch works in `positions`."""

    log: int  # its start, in the free end
    reused: int  # how far new lists have taken over the merged pair's own


@record
class Status:
    next_symbol: int  # that of the batch's first merge
    last_symbol: int  # merging ends before this one
    floor_frequency: int
    floor_pair: int
    longest_batch: int
    needs_approval: int  # 1 if Python must see each batch first
    step: int = 0  # what the team is doing, or why it has stopped; see batches.py
    batch_size: int = 0
    heap_size: int = 0
    new_entries: int = 0  # they follow the heap, and are not yet in order
    slots_used: int = 0
    positions_used: int = 0
    late_used: int = 0


_NEW_ENTRIES, _POSITIONS_USED, _LATE_USED = (
    offset_of(Status, name) for name in ("new_entries", "positions_used", "late_used")
)
_REUSED = offset_of(Room, "reused")


class State(NamedTuple):
    """A symbol that is made in this round covers the cells of its two parts.

    It stands in its first and its last cell, so both neighbours are one read away. The cells between hold
    the separator, which as a symbol is the last of `spans`. A pair is *listed* if it has a slot, a heap entry
    and a list of positions. Pairs below the floor need none of these, since they can never rise above it.
    """

    cells: U32  # a byte of the chunk's count << 24 | which byte that is << ID_BITS | symbol
    edges: I64  # [part] -> its first cell, a separator; and then the end. Threads rewrite a part each
    positions: U32  # for each listed pair, the cells where it stood when it was listed, in rising order
    slots: Records[PairSlot]  # the listed pairs' true counts
    heap: Records[HeapEntry]  # with counts that may be too high, and one spare entry
    spans: I32  # [symbol] -> the number of cells that it covers
    lengths: I32  # [symbol] -> the number of its bytes
    shapes: U8  # [symbol] -> its shape; see superwords.py
    refused: U8  # [2 * symbol + side] -> 1 if a pair that was refused has the symbol on that side
    learned: Records[HeapEntry]  # [symbol] -> the entry that made it
    rooms: Records[Room]  # [merge of the batch]
    slices: Records[Slice]  # [part * LONGEST_BATCH + merge]
    late: Records[PairSlot]  # what the batch's own new pairs lose, to subtract once they are listed
    status: Status
    team: Team
    first_symbol: int  # that this round makes
    many_pairs: int  # in the heap, above which it pays to guess how far the counts will fall
    max_token_bytes: int


class ThreadArrays(NamedTuple):
    """One thread's."""

    totals: Records[PairTotal]  # [symbol]; zeros between tasks
    writers: Records[ListWriter]  # the same memory
    neighbours: I32  # the symbols that the present task has met


@inline
def weight_of(cell: int) -> int:
    """0 for a separator."""
    return cell >> 24 << 8 * (cell >> ID_BITS & 7)


@inline
def below_floor(status: Status, count: int, pair: int) -> bool:
    return outranks(status.floor_frequency, status.floor_pair, count, pair)


@inline
def rewrite(state: State, part: int) -> None:
    """Apply the batch's merges, in order, to one part of the cells."""
    for merge in range(state.status.batch_size):
        entry = state.learned[state.status.next_symbol + merge]
        found = state.slices[part * LONGEST_BATCH + merge]
        positions = window(state.positions, entry.start, entry.size)
        found.start = _first_from(positions, state.edges[part]) if part else 0
        end = _first_from(positions, state.edges[part + 1]) if part + 2 < len(state.edges) else entry.size
        found.size = end - found.start
        found.size = _rewrite_slice(state, merge, window(positions, found.start, found.size), found)


@inline
def _first_from(positions: U32, cell: int) -> int:
    """A binary search."""
    start, size = 0, len(positions)
    while size > 1:
        half = size >> 1
        start += half if positions[start + half] < cell else 0
        size -= half
    return start + int(positions[start] < cell)


@inline
def _log(state: State, merge: int, column: int, found: Slice) -> U32:
    size = state.learned[state.status.next_symbol + merge].size
    log: U32 = window(state.positions, state.rooms[merge].log + column * size + found.start, found.size)
    return log


@inline
def _rewrite_slice(state: State, merge: int, positions: U32, found: Slice) -> int:
    """Return the number of occurrences."""
    cells, spans, new, size = state.cells, state.spans, state.status.next_symbol + merge, len(positions)
    left, right = state.learned[new].pair >> ID_BITS, state.learned[new].pair & ID_MASK
    middle, span, separator = spans[left], spans[new], len(spans) - 1
    lefts, rights = _log(state, merge, LEFT, found), _log(state, merge, RIGHT, found)
    places = _log(state, merge, PLACES, found)
    merged = 0
    for index in range(min(PREFETCH_DISTANCE, size)):
        prefetch(cells, positions[index])
    for block in range(0, size, BLOCK):
        kept = merged  # filter out the positions where the pair is gone, with no branch to mispredict
        for index in range(block, min(block + BLOCK, size)):
            ahead = positions[min(index + PREFETCH_DISTANCE, size - 1)]
            prefetch(cells, ahead - 1)
            prefetch(cells, ahead + span)
            at = places[kept] = positions[index]
            kept += (cells[at] & ID_MASK == left) & (cells[at + middle] & ID_MASK == right)
        for index in range(merged, kept):
            at = places[index]
            if cells[at] & ID_MASK != left:
                continue  # in "aaa", the merge at the first position takes the second
            cell = cells[at] - left + new
            cells[at + middle - 1] = cells[at + middle] = separator
            cells[at] = cells[at + span - 1] = cell
            places[merged], lefts[merged], rights[merged] = at, cells[at - 1], cells[at + span]
            merged += 1
    return merged


@inline
def recount(state: State, own: ThreadArrays, merge: int, side: int) -> None:
    """Bring up to date the pairs on one side of one merge."""
    totals, parts, met = own.totals, len(state.edges) - 1, 0
    for part in range(parts):
        cells = _log(state, merge, side, state.slices[part * LONGEST_BATCH + merge])
        for index in range(len(cells)):
            cell = cells[index]
            total = totals[cell & ID_MASK]
            own.neighbours[met] = cell & ID_MASK
            met += int(total.size == 0)
            total.count += weight_of(cell)
            total.size += 1
    neighbours = window(own.neighbours, 0, met)
    _lower_old_pairs(state, own, neighbours, merge, side)
    _list_new_pairs(state, own, neighbours, merge, side)
    for part in range(parts):
        found = state.slices[part * LONGEST_BATCH + merge]
        cells, places = _log(state, merge, side, found), _log(state, merge, PLACES, found)
        for index in range(len(cells)):
            symbol = cells[index] & ID_MASK
            writer = own.writers[symbol]
            at = writer.next
            writer.next = at + writer.step
            state.positions[at] = places[index] - (0 if side == RIGHT else state.spans[symbol])
    for index in range(met):
        totals[neighbours[index]].count = totals[neighbours[index]].size = 0


@inline
def _pair_with(neighbour: int, side: int, symbol: int) -> int:
    return symbol << ID_BITS | neighbour if side == RIGHT else neighbour << ID_BITS | symbol


@inline
def _lower_old_pairs(state: State, own: ThreadArrays, neighbours: I32, merge: int, side: int) -> None:
    first = state.status.next_symbol
    pair = state.learned[first + merge].pair
    old = pair & ID_MASK if side == RIGHT else pair >> ID_BITS
    for index in range(len(neighbours)):
        prefetch(state.slots, home_of(state.slots, _pair_with(neighbours[index], side, old)))
    for index in range(len(neighbours)):
        neighbour = neighbours[index]
        pair, count = _pair_with(neighbour, side, old), own.totals[neighbour].count
        if neighbour < first:
            lower(state.slots, pair, count)
        elif count:
            late = state.late[atomic_add(state.status, _LATE_USED, 1)]
            late.pair, late.value = pair, count


@inline
def _is_worth_listing(state: State, count: int, neighbour: int, side: int, new: int) -> bool:
    pair = _pair_with(neighbour, side, new)
    if below_floor(state.status, count, pair):
        return False
    if not is_allowed(joined_shape(state.shapes[pair >> ID_BITS], state.shapes[pair & ID_MASK])):
        return False
    return bool(state.lengths[new] + state.lengths[neighbour] <= state.max_token_bytes)


@inline
def _list_new_pairs(state: State, own: ThreadArrays, neighbours: I32, merge: int, side: int) -> None:
    """Turn each total into a writer. Both sides' lists fill the merged pair's own, and then new room."""
    status, new = state.status, state.status.next_symbol + merge
    old = state.learned[new]
    # This side's first log entry, which is read before any write.
    dummy = state.rooms[merge].log + side * old.size
    listed = needed = 0
    for index in range(len(neighbours)):
        neighbour = neighbours[index]
        total, writer = own.totals[neighbour], own.writers[neighbour]
        if _is_worth_listing(state, total.count, neighbour, side, new):
            prefetch(state.slots, home_of(state.slots, _pair_with(neighbour, side, new)))
            neighbours[index], neighbours[listed] = neighbours[listed], neighbour
            listed, needed = listed + 1, needed + total.size
        else:
            writer.next, writer.step = dummy, 0
    if not listed:
        return
    start, end = old.start + atomic_add(state.rooms[merge], _REUSED, needed), old.start + old.size
    node = status.heap_size + atomic_add(status, _NEW_ENTRIES, listed)
    for index in range(listed):
        neighbour, entry = neighbours[index], state.heap[node + index]
        total, writer = own.totals[neighbour], own.writers[neighbour]
        if start + total.size > end:
            start, end = atomic_add(status, _POSITIONS_USED, needed), len(state.positions)
        entry.count, entry.pair = total.count, _pair_with(neighbour, side, new)
        entry.start, entry.size = start, total.size
        insert(state.slots, entry.pair, entry.count)
        writer.next, writer.step = start, 1
        start, needed = start + entry.size, needed - entry.size
