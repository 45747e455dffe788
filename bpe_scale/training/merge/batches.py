"""Merge a batch of pairs at once, with the result of one at a time. docs/algorithm.md has the argument.

The team repeats three steps: one thread chooses a batch, all rewrite the cells, and all recount the pairs.
"""

from bpe_scale.native.intrinsics import prefetch
from bpe_scale.native.kernels import inline, kernel
from bpe_scale.settings import ID_BITS, ID_MASK
from bpe_scale.training.merge.cells import (
    LEFT,
    LOG_COLUMNS,
    RIGHT,
    State,
    ThreadArrays,
    below_floor,
    recount,
    rewrite,
)
from bpe_scale.training.merge.pairs import PAST_ALL_PAIRS, find, home_of, lower, replace_top, sift_up
from bpe_scale.training.merge.superwords import joined_shape
from bpe_scale.training.merge.team import BUSY, claim, finish, offer, stop

POSITIONS_IN_BATCH = 1 << 19  # a batch ends once it has this many, so that its log stays in the cache

CHOOSING, REWRITING, RECOUNTING = range(3)  # the steps
NEEDS_APPROVAL, NO_ROOM_FOR_PAIRS, NO_ROOM_FOR_POSITIONS, AT_FLOOR, REACHED = range(3, 8)  # reasons to stop


@kernel
def work(state: State, own: ThreadArrays, most_tasks: int) -> int:
    """Every thread calls this. Return BUSY, IDLE or STOPPED."""
    status, team = state.status, state.team
    for _ in range(most_tasks):
        task = claim(team)
        if task < 0:
            return task
        if status.step == REWRITING:
            rewrite(state, task)
            if finish(team):
                status.step = RECOUNTING
                offer(team, 2 * status.batch_size)
        elif status.step == RECOUNTING:
            recount(state, own, task >> 1, task & 1)
            if finish(team):
                status.step = CHOOSING
                offer(team, 1)
        else:
            finish(team)
            _end_batch(state)
            _go_on(state)
    return BUSY


@kernel
def resume(state: State) -> int:
    """Start, or go on after a stop. A batch that was left for approval now counts as approved."""
    state.team.stopped = 0
    _go_on(state)
    return 0


@kernel
def refresh(state: State) -> int:
    """Give every heap entry its true count, which spoils the heap's order."""
    for node in range(state.status.heap_size):
        state.heap[node].count = find(state.slots, state.heap[node].pair).value
    return 0


@inline
def _go_on(state: State) -> None:
    status, step = state.status, REWRITING
    if not status.batch_size:
        step = _choose(state)
        if status.batch_size:
            step = NEEDS_APPROVAL if status.needs_approval else REWRITING
    status.step = step
    if step == REWRITING:
        _begin_batch(state)
        offer(state.team, len(state.edges) - 1)
    else:
        stop(state.team)


@inline
def _choose(state: State) -> int:
    """Move the best pairs from the heap to `learned`. If there are none, return the reason."""
    heap, status, top = state.heap, state.status, state.heap[0]
    positions = new_pairs = 0
    while status.next_symbol + status.batch_size < status.last_symbol:
        if not status.heap_size:
            return AT_FLOOR
        for node in range(1, min(7, status.heap_size)):  # the next tops are among these
            prefetch(state.slots, home_of(state.slots, heap[node].pair))
        count = find(state.slots, top.pair).value
        if below_floor(status, count, top.pair):
            status.heap_size -= 1
            replace_top(heap, status.heap_size)
        elif count < top.count:
            top.count = count
            heap[status.heap_size] = top
            replace_top(heap, status.heap_size)
        else:
            left, right, new = top.pair >> ID_BITS, top.pair & ID_MASK, status.next_symbol + status.batch_size
            positions, new_pairs = positions + top.size, new_pairs + 2 * min(top.size, new + 1)
            if _overlaps_batch(state, left, right):
                break
            if status.slots_used + new_pairs >= len(heap):
                return NO_ROOM_FOR_PAIRS
            if status.positions_used + (1 + LOG_COLUMNS) * positions > len(state.positions):
                return NO_ROOM_FOR_POSITIONS
            state.learned[new] = top
            status.batch_size += 1
            status.heap_size -= 1
            replace_top(heap, status.heap_size)
            # In these cases a pair that this merge makes may outrank the next one in the heap.
            if left == right or state.refused[2 * left + RIGHT] or state.refused[2 * right + LEFT]:
                break
            if status.batch_size == status.longest_batch or positions >= POSITIONS_IN_BATCH:
                break
    return REACHED


@inline
def _overlaps_batch(state: State, left: int, right: int) -> bool:
    overlaps = False
    for merge in range(state.status.batch_size):
        pair = state.learned[state.status.next_symbol + merge].pair
        overlaps |= (pair & ID_MASK == left) | (pair >> ID_BITS == right)
    return overlaps


@inline
def _begin_batch(state: State) -> None:
    log = len(state.positions)
    for merge in range(state.status.batch_size):
        new = state.status.next_symbol + merge
        entry = state.learned[new]
        left, right = entry.pair >> ID_BITS, entry.pair & ID_MASK
        state.spans[new] = state.spans[left] + state.spans[right]
        state.lengths[new] = state.lengths[left] + state.lengths[right]
        state.shapes[new] = joined_shape(state.shapes[left], state.shapes[right])
        log -= LOG_COLUMNS * entry.size
        state.rooms[merge].log, state.rooms[merge].reused = log, 0


@inline
def _end_batch(state: State) -> None:
    status = state.status
    for index in range(status.late_used):
        lower(state.slots, state.late[index].pair, state.late[index].value)
    for node in range(status.heap_size, status.heap_size + status.new_entries):
        sift_up(state.heap, node)
    status.heap_size += status.new_entries
    status.slots_used += status.new_entries
    status.next_symbol += status.batch_size
    status.batch_size = status.new_entries = status.late_used = 0
    if status.heap_size > state.many_pairs:
        _guess_floor(state)


@inline
def _guess_floor(state: State) -> None:
    """Stop listing pairs that the goal will not reach. A guess that is too high only ends the round early.

    In natural text, doubling the merges divides the count by 2 to 4. We allow for 4, and halve the result.
    """
    status = state.status
    made, wanted = status.next_symbol - state.first_symbol, status.last_symbol - state.first_symbol
    guess = state.learned[status.next_symbol - 1].count // (2 * wanted * wanted // (made * made))
    if guess > status.floor_frequency:
        status.floor_frequency, status.floor_pair = guess, PAST_ALL_PAIRS
