"""The learner's kernels. A merge visits only the positions where its pair occurs.

Take the chunks "abab" and "cab", which occur 3 and 2 times. Each symbol gets a cell, and | is a separator:

    position  0 1 2 3 4 5 6 7 8 9      pair  count  positions
    symbol    | a b a b | c a b |      a b   8      1 3 7
    weight      3 3 3 3   2 2 2        b a   3      2
                                       c a   2      6

(a, b) is on top of the heap, so it becomes the new symbol X. `_merge` takes three steps.

1. At each of the pair's positions, write X and add the cell's weight to the totals of both neighbours:

       at 1   | X X a b | c a b |      "a on the right" gets 3
       at 3   | X X X X | c a b |      "X on the left" gets 3; the a that was counted at 1 is now gone
       at 7   | X X X X | c X X |      "c on the left" gets 2

2. Each neighbour has left an old pair, which loses that total: (b, a) falls to 0, and so does (c, a). Only
   `slots` changes: the heap still says 3 and 2, and is corrected when those entries reach its top. Then the
   3 of "a on the right" is taken back, since that a has become part of an X.
3. Each neighbour has joined a new pair, which gets the total as its count, a slot, a heap entry and a list:
   (X, X) has 3 at position 1, and (c, X) has 2 at position 6. (X, a) has 0, so it gets none of those.

No later merge can add to these pairs, so a list is never updated. A position whose pair has gone is skipped.
"""

from typing import NamedTuple

from bpe_scale.learning.pairs import (
    NO_PAIR,
    Entry,
    Floor,
    Slot,
    find,
    home_of,
    outranks,
    replace_top,
    sift_up,
)
from bpe_scale.learning.symbols import Sequences
from bpe_scale.native.intrinsics import prefetch, window
from bpe_scale.native.kernels import I32, U32, inline, kernel
from bpe_scale.native.records import Records, record
from bpe_scale.tables.ids import ID_BITS, ID_MASK

PREFETCH_DISTANCE = 24  # positions
BLOCK = 256
LEFT, RIGHT = 0, 1  # a neighbour is 2 * its symbol + its side of the merged pair

# Why `merge_until` returns.
REACHED, AT_FLOOR, NO_ROOM_FOR_PAIRS, NO_ROOM_FOR_POSITIONS, NEEDS_APPROVAL = range(5)
ANY_PAIR = -2


@record
class Total:
    count: int  # weighted
    size: int  # the number of positions


@record
class Cursor:
    """Writes a pair's list, and reuses the memory of its Total. Zeros write to positions[0], a dummy."""

    next: int
    step: int


@record
class Status:
    next_symbol: int
    approved: int  # the pair that may be merged without asking, or ANY_PAIR
    heap_size: int = 0
    slots_used: int = 0
    positions_used: int = 0


class State(NamedTuple):
    """A symbol that is made in this round covers the cells of its two parts.

    It stands in its first and its last cell, so both neighbours are one read away. The cells between hold
    the separator, which as a symbol is the last of `spans`. A pair is *listed* if it has a slot, a heap entry
    and a list of positions. Pairs below the floor need none of these, since they can never rise above it.
    """

    cells: U32  # a byte of the chunk's count << 24 | which byte that is << ID_BITS | symbol
    positions: U32  # for each listed pair, the cells where it stood when it was listed, in rising order
    slots: Records[Slot]  # the listed pairs' true counts
    heap: Records[Entry]  # with counts that may be too high, and one spare entry
    spans: I32  # [symbol] -> the number of cells that it covers
    lengths: I32  # [symbol] -> the number of its bytes
    totals: Records[Total]  # [neighbour]; zeros between merges
    cursors: Records[Cursor]  # the same memory
    neighbours: I32  # those that the present merge has met
    learned: Records[Entry]  # [symbol] -> the entry that made it
    status: Status
    floor: Floor
    max_token_bytes: int


@kernel
def lay_out(cells: U32, at: int, sequences: Sequences, separator: int) -> int:
    """Add the sequences from cell `at` on, and return the next free cell.

    Each takes a copy for each byte of its count that is not 0. Few need two, and cells are half as wide.
    """
    symbols, offsets, counts = sequences
    for row in range(len(counts)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        count, byte = counts[row] if size > 1 else 0, 0
        while count:
            if count & 255:
                for offset in range(size):
                    cells[at + offset] = (count & 255) << 24 | byte << ID_BITS | symbols[start + offset]
                cells[at + size] = separator
                at += size + 1
            count, byte = count >> 8, byte + 1
    return at


@inline
def _weight(cell: int) -> int:
    return cell >> 24 << 8 * (cell >> ID_BITS & 7)


@inline
def _pair_at(cells: U32, at: int) -> int:
    return int((cells[at] & ID_MASK) << ID_BITS | cells[at + 1] & ID_MASK)


@inline
def _append(positions: U32, cursor: Cursor, position: int) -> None:
    positions[cursor.next] = position
    cursor.next += cursor.step


@kernel
def add_totals(state: State, first: int, last: int, slots: Records[Slot], totals: Records[Total]) -> int:
    """`slots` gives a pair's index in `totals`. The pairs that it lacks share index 0."""
    for at in range(first, last):
        index = find(slots, _pair_at(state.cells, at)).value
        totals[index].count += _weight(state.cells[at]) if index else 0
        totals[index].size += 1
    return 0


@kernel
def list_positions(
    state: State, first: int, last: int, slots: Records[Slot], cursors: Records[Cursor]
) -> int:
    for at in range(first, last):
        _append(state.positions, cursors[find(slots, _pair_at(state.cells, at)).value], at)
    return 0


@kernel
def refresh(state: State) -> int:
    """Give every heap entry its true count, which spoils the heap's order."""
    for node in range(state.status.heap_size):
        state.heap[node].count = find(state.slots, state.heap[node].pair).value
    return 0


@kernel
def merge_until(state: State, last_symbol: int, most_positions: int) -> int:
    """Merge until the next symbol would be `last_symbol`, or about `most_positions` have been visited."""
    heap, status, top = state.heap, state.status, state.heap[0]
    while status.next_symbol < last_symbol and most_positions > 0:
        if not status.heap_size:
            return AT_FLOOR
        count = min(find(state.slots, top.pair).value, top.count)  # a refused pair's entry is below any floor
        if _below_floor(state, count, top.pair):
            status.heap_size -= 1
            replace_top(heap, status.heap_size)
        elif count < top.count:
            top.count = count
            heap[status.heap_size] = top
            replace_top(heap, status.heap_size)
        elif status.approved != ANY_PAIR and status.approved != top.pair:
            return NEEDS_APPROVAL
        elif status.slots_used + 2 * min(top.size, status.next_symbol + 1) >= len(heap):
            return NO_ROOM_FOR_PAIRS
        elif status.positions_used + 5 * top.size > len(state.positions):  # 2 for new lists, 3 for the log
            return NO_ROOM_FOR_POSITIONS
        else:
            most_positions -= top.size
            state.learned[status.next_symbol] = top
            status.heap_size -= 1
            replace_top(heap, status.heap_size)
            _merge(state, status.next_symbol)
            status.next_symbol += 1
    return REACHED


@inline
def _below_floor(state: State, count: int, pair: int) -> bool:
    return outranks(state.floor.frequency, state.floor.pair, count, pair)


@inline
def _merge(state: State, new: int) -> None:
    cells, spans, entry = state.cells, state.spans, state.learned[new]
    left, right, size, separator = entry.pair >> ID_BITS, entry.pair & ID_MASK, entry.size, len(spans) - 1
    middle, span = spans[left], spans[left] + spans[right]
    spans[new], state.lengths[new] = span, state.lengths[left] + state.lengths[right]
    positions, end = window(state.positions, entry.start, size), len(state.positions)
    # A log of each merged position and its two neighbours, in the free end of `state.positions`.
    merged_at = window(state.positions, end - size, size)
    lefts, rights = (
        window(state.positions, end - 2 * size, size),
        window(state.positions, end - 3 * size, size),
    )
    merged = met = taken_back = 0
    for index in range(min(PREFETCH_DISTANCE, size)):
        prefetch(cells, positions[index])
    for block in range(0, size, BLOCK):
        kept = block  # filter out the positions where the pair is gone, with no branch to mispredict
        for index in range(block, min(block + BLOCK, size)):
            ahead = positions[min(index + PREFETCH_DISTANCE, size - 1)]
            prefetch(cells, ahead - 1)
            prefetch(cells, ahead + span)
            at = positions[kept] = positions[index]
            kept += (cells[at] & ID_MASK == left) & (cells[at + middle] & ID_MASK == right)
        for index in range(block, kept):
            at = positions[index]
            if cells[at] & ID_MASK != left:
                continue  # in "aaa", the merge at the first position takes the second
            weight, cell = _weight(cells[at]), cells[at] - left + new
            cells[at + middle - 1] = cells[at + middle] = separator
            cells[at] = cells[at + span - 1] = cell
            before, after = cells[at - 1] & ID_MASK, cells[at + span] & ID_MASK
            met = _add_neighbour(state, met, 2 * before + LEFT, weight if before != separator else 0)
            met = _add_neighbour(state, met, 2 * after + RIGHT, weight if after != separator else 0)
            taken_back += weight if before == new else 0
            merged_at[merged], lefts[merged], rights[merged] = at, before, after
            merged += 1
    neighbours = window(state.neighbours, 0, met)
    _lower_old_pairs(state, neighbours, left, right)
    state.totals[2 * left + RIGHT].count -= taken_back
    _list_new_pairs(state, neighbours, new, entry.start, entry.start + size)
    for index in range(merged):
        at, before, after = merged_at[index], lefts[index], rights[index]
        _append(state.positions, state.cursors[2 * before + LEFT], at - spans[before])
        _append(state.positions, state.cursors[2 * after + RIGHT], at)
    for index in range(met):
        state.totals[neighbours[index]].count = state.totals[neighbours[index]].size = 0


@inline
def _add_neighbour(state: State, met: int, neighbour: int, weight: int) -> int:
    """Return how many different neighbours have been met now."""
    total = state.totals[neighbour]
    state.neighbours[met] = neighbour
    met += int(total.size == 0)
    total.count += weight
    total.size += 1
    return met


@inline
def _pair_with(neighbour: int, left: int, right: int) -> int:
    """A left neighbour's pair with `left`, or a right neighbour's with `right`."""
    symbol = neighbour >> 1
    return right << ID_BITS | symbol if neighbour & RIGHT else symbol << ID_BITS | left


@inline
def _lower_old_pairs(state: State, neighbours: I32, left: int, right: int) -> None:
    for index in range(len(neighbours)):
        prefetch(state.slots, home_of(state.slots, _pair_with(neighbours[index], left, right)))
    for index in range(len(neighbours)):
        slot = find(state.slots, _pair_with(neighbours[index], left, right))
        slot.value -= state.totals[neighbours[index]].count if slot.pair != NO_PAIR else 0


@inline
def _list_new_pairs(state: State, neighbours: I32, new: int, free: int, end: int) -> None:
    """Turn each total into a cursor. New lists that fit reuse the merged pair's, from `free` to `end`."""
    status = state.status
    for index in range(len(neighbours)):
        neighbour = neighbours[index]
        total, cursor = state.totals[neighbour], state.cursors[neighbour]
        count, size, pair = total.count, total.size, _pair_with(neighbour, new, new)
        cursor.next = cursor.step = 0
        if _below_floor(state, count, pair):
            continue
        if state.lengths[new] + state.lengths[neighbour >> 1] <= state.max_token_bytes:
            if free + size <= end:
                start, free = free, free + size
            else:
                start = status.positions_used
                status.positions_used += size
            cursor.next, cursor.step = start, 1
            slot, entry = find(state.slots, pair), state.heap[status.heap_size]
            slot.pair, slot.value = pair, count
            entry.count, entry.pair, entry.start, entry.size = count, pair, start, size
            sift_up(state.heap, status.heap_size)
            status.heap_size += 1
            status.slots_used += 1
