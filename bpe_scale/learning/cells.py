"""The learner's kernels, which touch only the places where the winning pair stands.

A pair is born in the merge that makes its newer symbol, and afterwards only gets rarer. So its list of
places is written once, a pair below the floor needs no entry, and the heap can be corrected lazily.
"""

from typing import NamedTuple

from bpe_scale.learning.pairs import (
    ENTRY,
    NO_PAIR,
    SYMBOL,
    SYMBOL_BITS,
    home_of,
    outranks,
    pop_top,
    replace_top,
    sift_up,
    slot_of,
)
from bpe_scale.learning.symbols import Words
from bpe_scale.native.intrinsics import prefetch, window
from bpe_scale.native.kernels import I32, I64, U32, inline, kernel

AHEAD = 24  # places whose cells are being fetched
BLOCK = 256

# The fields of State.numbers.
NEXT_SYMBOL, HEAP_SIZE, LISTED, PLACES_USED, FLOOR_COUNT, FLOOR_PAIR, APPROVED, REFUSED = range(8)
# Why `merge_until` returns.
REACHED, AT_FLOOR, NO_ROOM_FOR_PAIRS, NO_ROOM_FOR_PLACES, NEEDS_APPROVAL = range(5)
ANY_PAIR = -2  # as APPROVED: do not ask


class State(NamedTuple):
    """A token covers the cells of the symbols that it was made of in this round.

    It stands in its first and its last cell, so both neighbours are one read away. A fence stands between
    chunks, and in the cells inside a token; as a symbol it is the last of `spans`.
    """

    cells: U32  # a byte of the chunk's count << 24 | which byte that is << SYMBOL_BITS | symbol
    places: U32  # for each listed pair, the cells where it was born, rising
    slots: I64  # a pair table of the listed pairs' present counts
    heap: I64  # an entry for each listed pair, whose count may be too high
    spans: I32  # [symbol] -> the cells that it covers
    lengths: I32  # [symbol] -> its bytes
    changes: I64  # [4 * neighbour + 2 * side]: the count and the number of places that a merge gives them
    touched: I32  # those indices of `changes` that are not 0
    learned: I64  # [2 * symbol]: its pair and that pair's count
    numbers: I64
    max_token_bytes: int


@kernel
def lay_out(cells: U32, at: int, words: Words, fence: int) -> int:
    """Add the chunks from cell `at` on, and return the next free cell.

    A chunk takes a copy for each byte of its count that is not 0. Few need two, and cells are half as wide.
    """
    for row in range(len(words.counts)):
        start, size = words.offsets[row], words.offsets[row + 1] - words.offsets[row]
        count, byte = words.counts[row] if size > 1 else 0, 0
        while count:
            if count & 255:
                for offset in range(size):
                    cells[at + offset] = (
                        (count & 255) << 24 | byte << SYMBOL_BITS | words.symbols[start + offset]
                    )
                cells[at + size] = fence
                at += size + 1
            count, byte = count >> 8, byte + 1
    return at


@inline
def _weight(cell: int) -> int:
    return cell >> 24 << 8 * (cell >> SYMBOL_BITS & 7)


@inline
def _pair_at(cells: U32, at: int) -> int:
    return int((cells[at] & SYMBOL) << SYMBOL_BITS | cells[at + 1] & SYMBOL)


@kernel
def tally(cells: U32, first: int, last: int, slots: I64, totals: I64) -> int:
    """Add up each pair's count and places. `slots` gives its index in `totals`; other pairs share index 0."""
    for at in range(first, last):
        index = slots[slot_of(slots, _pair_at(cells, at)) + 1]
        totals[index] += _weight(cells[at]) if index else 0
        totals[index + 1] += 1
    return 0


@kernel
def list_places(cells: U32, first: int, last: int, slots: I64, cursors: I64, places: U32) -> int:
    """`cursors` is indexed as `totals` is, and holds where the next place goes and by how much that moves."""
    for at in range(first, last):
        index = slots[slot_of(slots, _pair_at(cells, at)) + 1]
        places[cursors[index]] = at
        cursors[index] += cursors[index + 1]
    return 0


@kernel
def refresh(state: State) -> int:
    """Give every heap entry its true count, which spoils the heap's order."""
    for at in range(0, ENTRY * state.numbers[HEAP_SIZE], ENTRY):
        state.heap[at] = state.slots[slot_of(state.slots, state.heap[at + 1]) + 1]
    return 0


@kernel
def merge_until(state: State, last_symbol: int, most_work: int) -> int:
    """Merge until the next symbol would be `last_symbol`, or about `most_work` places are done."""
    heap, numbers = state.heap, state.numbers
    while numbers[NEXT_SYMBOL] < last_symbol and most_work > 0:
        if not numbers[HEAP_SIZE]:
            return AT_FLOOR
        pair, first, many = heap[1], heap[2], heap[3]
        count = state.slots[slot_of(state.slots, pair) + 1]
        if pair == numbers[REFUSED] or _below_floor(numbers, count, pair):
            pop_top(heap, numbers[HEAP_SIZE])
            numbers[HEAP_SIZE] -= 1
        elif count < heap[0]:
            replace_top(heap, numbers[HEAP_SIZE], count, pair, first, many)
        elif numbers[APPROVED] != ANY_PAIR and numbers[APPROVED] != pair:
            return NEEDS_APPROVAL
        elif ENTRY * (numbers[LISTED] + 2 * min(many, numbers[NEXT_SYMBOL] + 1)) > len(heap):
            return NO_ROOM_FOR_PAIRS
        elif numbers[PLACES_USED] + 5 * many > len(state.places):
            return NO_ROOM_FOR_PLACES
        else:
            pop_top(heap, numbers[HEAP_SIZE])
            numbers[HEAP_SIZE] -= 1
            state.learned[2 * numbers[NEXT_SYMBOL]], state.learned[2 * numbers[NEXT_SYMBOL] + 1] = pair, count
            _merge(state, pair >> SYMBOL_BITS, pair & SYMBOL, first, many)
            numbers[NEXT_SYMBOL] += 1
            most_work -= many
    return REACHED


@inline
def _below_floor(numbers: I64, count: int, pair: int) -> bool:
    return outranks(numbers[FLOOR_COUNT], numbers[FLOOR_PAIR], count, pair)


@inline
def _merge(state: State, left: int, right: int, first: int, many: int) -> None:
    cells, spans, changes, places = state.cells, state.spans, state.changes, window(state.places, first, many)
    new, fence = state.numbers[NEXT_SYMBOL], len(spans) - 1
    middle, span = spans[left], spans[left] + spans[right]
    spans[new], state.lengths[new] = span, state.lengths[left] + state.lengths[right]
    done = window(
        state.places, len(state.places) - 3 * many, 3 * many
    )  # each merged place and its neighbours
    merged = touched = undone = 0
    for index in range(min(AHEAD, many)):
        prefetch(cells, places[index])
    for block in range(0, many, BLOCK):
        standing = block  # sift out the places where the pair is gone, with no branch to mispredict
        for index in range(block, min(block + BLOCK, many)):
            ahead = places[min(index + AHEAD, many - 1)]
            prefetch(cells, ahead - 1)
            prefetch(cells, ahead + span)
            at = places[standing] = places[index]
            standing += (cells[at] & SYMBOL == left) & (cells[at + middle] & SYMBOL == right)
        for index in range(block, standing):
            at = places[index]
            if cells[at] & SYMBOL != left:
                continue  # in "aaa", the merge at the first place takes the second
            weight, cell = _weight(cells[at]), cells[at] - left + new
            cells[at + middle - 1] = cells[at + middle] = fence
            cells[at] = cells[at + span - 1] = cell
            before, after = 4 * (cells[at - 1] & SYMBOL), 4 * (cells[at + span] & SYMBOL) + 2
            touched = _note(state, touched, before, weight if before != 4 * fence else 0)
            touched = _note(state, touched, after, weight if after != 4 * fence + 2 else 0)
            undone += weight if before == 4 * new else 0  # in "abab", the (new, a) of a moment ago is gone
            done[3 * merged], done[3 * merged + 1], done[3 * merged + 2] = at, before, after
            merged += 1
    _take_from_old_pairs(state, touched, left, right)
    changes[4 * left + 2] -= undone
    _list_new_pairs(state, touched, new, first, first + many)
    for index in range(0, 3 * merged, 3):
        at, before, after = done[index], done[index + 1], done[index + 2]
        _list_place(state, before, at - spans[before >> 2])
        _list_place(state, after, at)
    for index in range(touched):
        changes[state.touched[index]] = changes[state.touched[index] + 1] = 0


@inline
def _note(state: State, touched: int, change: int, weight: int) -> int:
    state.touched[touched] = change
    touched += int(state.changes[change + 1] == 0)
    state.changes[change] += weight
    state.changes[change + 1] += 1
    return touched


@inline
def _joined(change: int, on_left: int, on_right: int) -> int:
    """The pair of a neighbour and what it stands beside: `on_left` if it is a left neighbour."""
    return on_right << SYMBOL_BITS | change >> 2 if change & 2 else change >> 2 << SYMBOL_BITS | on_left


@inline
def _take_from_old_pairs(state: State, touched: int, left: int, right: int) -> None:
    slots = state.slots
    for index in range(touched):
        prefetch(slots, home_of(slots, _joined(state.touched[index], left, right)))
    for index in range(touched):
        slot = slot_of(slots, _joined(state.touched[index], left, right))
        slots[slot + 1] -= state.changes[state.touched[index]] if slots[slot] != NO_PAIR else 0


@inline
def _list_new_pairs(state: State, touched: int, new: int, free: int, end: int) -> None:
    """Their lists take over the merged pair's, from `free` to `end`, as far as they fit.

    Afterwards each change holds a cursor into `places` and its step: 0 and 0 for an unlisted pair.
    """
    numbers, changes = state.numbers, state.changes
    for index in range(touched):
        change = state.touched[index]
        count, many, pair = changes[change], changes[change + 1], _joined(change, new, new)
        changes[change] = changes[change + 1] = 0
        if _below_floor(numbers, count, pair):
            continue
        if state.lengths[new] + state.lengths[change >> 2] <= state.max_token_bytes:
            slot = slot_of(state.slots, pair)
            state.slots[slot], state.slots[slot + 1] = pair, count
            if free + many <= end:
                first, free = free, free + many
            else:
                first = numbers[PLACES_USED]
                numbers[PLACES_USED] += many
            sift_up(state.heap, numbers[HEAP_SIZE], count, pair, first, many)
            changes[change], changes[change + 1] = first, 1
            numbers[HEAP_SIZE] += 1
            numbers[LISTED] += 1


@inline
def _list_place(state: State, change: int, place: int) -> None:
    state.places[state.changes[change]] = place
    state.changes[change] += state.changes[change + 1]
