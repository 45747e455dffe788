"""The in-memory learner: one round's merges, from chunks or fragments that fit."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bpe_scale.execution.progress import Advance
from bpe_scale.learning import cells as kernels
from bpe_scale.learning.pairs import (
    ENTRY,
    NO_PAIR,
    SYMBOL,
    SYMBOL_BITS,
    Floor,
    fill_slots,
    heapify,
    pair_slots,
    top_indices,
)
from bpe_scale.learning.symbols import Words
from bpe_scale.native.kernels import I32, I64
from bpe_scale.native.memory import allocate

PAIR_BYTES = 160  # for a listed pair: its heap entry, its slots, and the arrays that rank it
SYMBOL_BYTES = 80
CELL_BYTES = 12  # the cell, and the two places that it may come to need
WORK_AT_ONCE = 1 << 22  # places between two looks at Ctrl-C and the progress bar


class Merge(NamedTuple):
    left: int
    right: int
    frequency: int


class Capacity(NamedTuple):
    """What one round can hold."""

    cells: int  # a symbol takes one, and so does each chunk's end
    places: int
    pairs: int  # listed at once; twice the final number of symbols is kept free for those that a merge makes

    @classmethod
    def within(cls, memory: int, symbols: int, merges: int) -> "Capacity":
        """For learning `merges` more merges, which end at that many symbols."""
        spare = memory - cls.least_memory(symbols)
        pairs = 2 * symbols + 2**12 + min(2**16 + 8 * merges, spare // 4 // PAIR_BYTES)
        memory -= pairs * PAIR_BYTES + symbols * SYMBOL_BYTES
        cells = min(memory // CELL_BYTES, 2**32 - 2)
        return cls(cells, memory // 4 - cells, pairs)

    @staticmethod
    def least_memory(symbols: int) -> int:
        return (2 * symbols + 2**12) * PAIR_BYTES + symbols * SYMBOL_BYTES + 2**20 * CELL_BYTES

    def ranked(self, symbols: int) -> int:
        """How many pairs a round starts with, and how many it keeps when its table fills."""
        return max(1, (self.pairs - 2 * symbols) // 2)


class Goal(NamedTuple):
    symbols: int  # learn until there are this many
    min_frequency: int
    max_token_bytes: int
    taken: frozenset[bytes] = frozenset()  # what no new token may spell


def spell(tokens: Sequence[bytes], pair: int) -> bytes:
    return tokens[pair >> SYMBOL_BITS] + tokens[pair & SYMBOL]


def cells_for(offsets: I32, counts: I64, width: int) -> int:
    """The cells that rows take, at `width` bytes a symbol."""
    sizes = np.diff(offsets) // width
    copies = np.bitwise_count((counts.view(np.uint8) != 0).view(np.uint64))
    return int(np.dot(np.where(sizes > 1, sizes + 1, 0), copies.astype(np.int64)))


class Learner:
    """`tokens` has the bytes of each symbol so far."""

    def __init__(self, cells: int, tokens: Sequence[bytes], goal: Goal, capacity: Capacity) -> None:
        symbols = goal.symbols + 1  # and the fence
        self._goal, self._tokens, self._first = goal, [*tokens], len(tokens)
        self._keep = capacity.ranked(goal.symbols)
        pairs = min(capacity.pairs, 5 * cells + 2)
        places = min(capacity.places + capacity.cells - cells, 8 * cells + 1)
        self._state = kernels.State(
            cells=allocate(cells + 1, np.uint32),
            places=allocate(places, np.uint32),
            slots=allocate(pair_slots(pairs), np.int64),
            heap=allocate(ENTRY * pairs, np.int64),
            spans=np.ones(symbols, np.int32),
            lengths=np.zeros(symbols, np.int32),
            changes=allocate(4 * symbols, np.int64),
            touched=allocate(2 * symbols + 1, np.int32),
            learned=allocate(2 * symbols, np.int64),
            numbers=np.zeros(8, np.int64),
            max_token_bytes=goal.max_token_bytes,
        )
        self._state.lengths[: len(tokens)] = [*map(len, tokens)]
        self._state.numbers[kernels.NEXT_SYMBOL] = len(tokens)
        self._state.numbers[kernels.REFUSED] = NO_PAIR
        self._state.numbers[kernels.APPROVED] = NO_PAIR if goal.taken else kernels.ANY_PAIR

    def load(self, blocks: Iterable[Words], pairs: I64, floor: Floor, threads: int) -> None:
        """Take in the chunks, and list where `pairs` stand. These are all the pairs down to the floor."""
        state, fence, at = self._state, self._goal.symbols, 1
        state.cells[0] = fence
        for words in blocks:
            at = kernels.lay_out(state.cells, at, words, fence)
        self._set_floor(floor)
        slots = allocate(pair_slots(2 * len(pairs)), np.int64)
        fill_slots(slots, pairs, np.arange(2, 2 * len(pairs) + 2, 2))
        threads = max(1, min(threads, at // (16 * len(pairs) + 2**18)))
        parts = [*pairwise(np.linspace(0, at - 1, threads + 1).astype(int).tolist())]
        tables = np.zeros((threads, len(pairs) + 1, 2), np.int64)  # first the totals, then the cursors
        with ThreadPoolExecutor(threads) as pool:

            def on_each_part(step: Callable[..., int], *rest: object) -> None:
                [*pool.map(lambda part, table: step(state.cells, *part, slots, table, *rest), parts, tables)]

            on_each_part(kernels.tally)
            counts, sizes = tables[:, 1:, 0].sum(0), tables[:, 1:, 1]
            listed = (counts > floor.weight) | ((counts == floor.weight) & (pairs <= floor.pair))
            sizes = sizes * listed
            many = sizes.sum(0)
            first = 1 + np.cumsum(many) - many  # place 0 takes what is not listed
            tables[:, 0] = 0
            tables[:, 1:, 0], tables[:, 1:, 1] = (first + sizes.cumsum(0) - sizes) * listed, listed
            on_each_part(kernels.list_places, state.places)
        state.numbers[kernels.PLACES_USED] = 1 + many.sum()
        self._set_entries(np.stack([counts, pairs, first, many], 1)[listed])

    def run(self, advance: Advance) -> tuple[list[Merge], bool]:
        """The merges, and whether they prove that no other pair reaches the minimum frequency."""
        state, goal, numbers = self._state, self._goal, self._state.numbers
        step = kernels.merge_until.bind(state, goal.symbols, WORK_AT_ONCE)
        outcome = kernels.REACHED
        while (before := int(numbers[kernels.NEXT_SYMBOL])) < goal.symbols:
            outcome = step()
            advance(int(numbers[kernels.NEXT_SYMBOL]) - before)
            if outcome == kernels.NEEDS_APPROVAL:
                self._ask()
            elif outcome == kernels.NO_ROOM_FOR_PAIRS:
                self._raise_floor()
            elif outcome != kernels.REACHED:
                break
        learned = state.learned[2 * self._first : 2 * numbers[kernels.NEXT_SYMBOL]].reshape(-1, 2).tolist()
        exhausted = outcome == kernels.AT_FLOOR and self._floor == Floor(goal.min_frequency)
        return [Merge(pair >> SYMBOL_BITS, pair & SYMBOL, count) for pair, count in learned], exhausted

    def _ask(self) -> None:
        state, tokens = self._state, self._tokens
        while len(tokens) < state.numbers[kernels.NEXT_SYMBOL]:
            tokens.append(spell(tokens, int(state.learned[2 * len(tokens)])))
        pair = int(state.heap[1])
        state.numbers[kernels.REFUSED if spell(tokens, pair) in self._goal.taken else kernels.APPROVED] = pair

    def _raise_floor(self) -> None:
        """Keep the best pairs alone. With room for four for each merge to come, that rarely ends a round."""
        state = self._state
        kernels.refresh(state)
        entries = state.heap[: ENTRY * state.numbers[kernels.HEAP_SIZE]].reshape(-1, ENTRY)
        if len(entries) > self._keep:
            entries = entries[top_indices(entries[:, 1], entries[:, 0], self._keep)]
            count, pair = entries[-1, :2].tolist()
            if (-count, pair) < (-self._floor.weight, self._floor.pair):
                self._set_floor(Floor(count, pair))
        self._set_entries(entries)

    def _set_floor(self, floor: Floor) -> None:
        self._floor = floor
        self._state.numbers[[kernels.FLOOR_COUNT, kernels.FLOOR_PAIR]] = floor

    def _set_entries(self, entries: I64) -> None:
        state = self._state
        fill_slots(state.slots, entries[:, 1].copy(), entries[:, 0].copy())
        state.heap[: entries.size] = entries.ravel()
        state.numbers[[kernels.HEAP_SIZE, kernels.LISTED]] = len(entries)
        heapify(state.heap, len(entries))
