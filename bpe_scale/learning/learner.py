"""The in-memory learner: one round's merges, from chunks or fragments that fit."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.execution.progress import Advance
from bpe_scale.learning import cells as kernels
from bpe_scale.learning.cells import Cursor, State, Status, Total
from bpe_scale.learning.pairs import (
    NO_PAIR,
    Entry,
    Floor,
    fill_slots,
    heapify,
    outranks,
    slots_for,
    top_indices,
)
from bpe_scale.learning.scripts import Scripts
from bpe_scale.learning.symbols import Sequences
from bpe_scale.native.kernels import I32, I64
from bpe_scale.native.memory import allocate
from bpe_scale.native.records import Records
from bpe_scale.tables.ids import ID_BITS, ID_MASK

PAIR_BYTES = 160  # for a listed pair: its heap entry, its slots, and the arrays that rank it
SYMBOL_BYTES = 80
CELL_BYTES = 12  # the cell, and the two positions that it may come to need
POSITIONS_AT_ONCE = 1 << 22  # between two looks at Ctrl-C and the progress bar


class Merge(NamedTuple):
    left: int
    right: int
    frequency: int


class Capacity(NamedTuple):
    """What one round can hold."""

    cells: int  # a symbol takes one, and so does each chunk's end
    positions: int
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
    scripts: Scripts | None = None  # what every new token must be in

    def allows(self, token: bytes) -> bool:
        return token not in self.taken and (not self.scripts or self.scripts.have(token))


def spell(tokens: Sequence[bytes], pair: int) -> bytes:
    return tokens[pair >> ID_BITS] + tokens[pair & ID_MASK]


def cells_for(offsets: I32, counts: I64, width: int) -> int:
    """The most cells that rows take, at `width` or more bytes a symbol."""
    sizes = np.diff(offsets) // width
    copies = np.bitwise_count((counts.view(np.uint8) != 0).view(np.uint64))
    return int(np.dot(np.where(sizes > 1, sizes + 1, 0), copies.astype(np.int64)))


class Learner:
    """Merges down to `floor`. `tokens` has the bytes of each symbol so far; cells.py has an example."""

    def __init__(
        self, cells: int, tokens: Sequence[bytes], goal: Goal, capacity: Capacity, floor: Floor
    ) -> None:
        symbols = goal.symbols + 1  # and the separator
        self._goal, self._tokens, self._first = goal, [*tokens], len(tokens)
        self._keep = capacity.ranked(goal.symbols)
        pairs = min(capacity.pairs, 5 * cells + 2)
        totals = Records(Total, 2 * symbols)
        approved = NO_PAIR if goal.taken or goal.scripts else kernels.ANY_PAIR
        self._state = State(
            cells=allocate(cells + 1, np.uint32),
            positions=allocate(min(capacity.positions + capacity.cells - cells, 8 * cells + 1), np.uint32),
            slots=slots_for(pairs),
            heap=Records(Entry, pairs + 1),
            spans=np.ones(symbols, np.int32),
            lengths=np.zeros(symbols, np.int32),
            totals=totals,
            cursors=Records(Cursor, totals.array),
            neighbours=allocate(2 * symbols + 1, np.int32),
            learned=Records(Entry, symbols),
            status=Status(next_symbol=len(tokens), approved=approved),
            floor=floor,
            max_token_bytes=goal.max_token_bytes,
        )
        self._state.lengths[: len(tokens)] = [*map(len, tokens)]

    def load(self, blocks: Iterable[Sequences], pairs: I64, threads: int) -> None:
        """Take in the chunks, and list where `pairs` occur. They must include all down to the floor."""
        state, floor, separator, at = self._state, self._state.floor, self._goal.symbols, 1
        state.cells[0] = separator
        for sequences in blocks:
            at = kernels.lay_out(state.cells, at, sequences, separator)
        slots = slots_for(2 * len(pairs))
        fill_slots(slots, pairs, np.arange(1, len(pairs) + 1))
        # A counting sort of the positions by pair, in which each thread takes a span of the cells.
        threads = max(1, min(threads, at // (16 * len(pairs) + 2**18)))
        spans = [*pairwise(np.linspace(0, at - 1, threads + 1).astype(int).tolist())]
        totals = np.zeros((threads, len(pairs) + 1), Total)
        cursors = totals.view(Cursor)
        with ThreadPoolExecutor(threads) as pool:

            def on_each_span(step: Callable[..., int], tables: Iterable[object]) -> None:
                [*pool.map(lambda span, table: step(state, *span, slots, table), spans, tables)]

            on_each_span(kernels.add_totals, totals)
            counts = totals["count"][:, 1:].sum(0)
            listed = (counts > floor.frequency) | ((counts == floor.frequency) & (pairs <= floor.pair))
            shares = totals["size"][:, 1:] * listed
            sizes = shares.sum(0)
            starts = 1 + np.cumsum(sizes) - sizes
            cursors[:, 0] = 0
            cursors["next"][:, 1:] = (starts + shares.cumsum(0) - shares) * listed
            cursors["step"][:, 1:] = listed
            on_each_span(kernels.list_positions, cursors)
        state.status.positions_used = 1 + sizes.sum()
        self._set_entries(np.stack([counts, pairs, starts, sizes], 1)[listed].ravel().view(Entry))

    def run(self, advance: Advance) -> tuple[list[Merge], bool]:
        """The merges, and whether they prove that no other pair reaches the minimum frequency."""
        goal, status = self._goal, self._state.status
        step = kernels.merge_until.bind(self._state, goal.symbols, POSITIONS_AT_ONCE)
        outcome = kernels.REACHED
        while (before := status.next_symbol) < goal.symbols:
            outcome = step()
            advance(status.next_symbol - before)
            if outcome == kernels.NEEDS_APPROVAL:
                self._approve_or_refuse()
            elif outcome == kernels.NO_ROOM_FOR_PAIRS:
                self._raise_floor()
                step = kernels.merge_until.bind(self._state, goal.symbols, POSITIONS_AT_ONCE)
            elif outcome != kernels.REACHED:
                break
        learned = self._state.learned.array[self._first : status.next_symbol][["pair", "count"]].tolist()
        exhausted = outcome == kernels.AT_FLOOR and self._state.floor == Floor(goal.min_frequency)
        return [Merge(pair >> ID_BITS, pair & ID_MASK, count) for pair, count in learned], exhausted

    def _approve_or_refuse(self) -> None:
        """Refuse the best pair if the goal does not allow the token that it would spell."""
        state, tokens, top = self._state, self._tokens, self._state.heap[0]
        if len(tokens) < state.status.next_symbol:  # the last approved pair has been merged
            tokens.append(spell(tokens, state.status.approved))
        if not self._goal.allows(spell(tokens, top.pair)):
            top.count = -1
        else:
            state.status.approved = top.pair

    def _raise_floor(self) -> None:
        """Keep the best pairs alone. With room for four for each merge to come, that rarely ends a round."""
        state = self._state
        kernels.refresh(state)
        entries = state.heap.array[: state.status.heap_size]
        if len(entries) > self._keep:
            entries = entries[top_indices(entries["pair"], entries["count"], self._keep)]
            floor = Floor(int(entries["count"][-1]), int(entries["pair"][-1]))
            if outranks(*floor, *state.floor):
                self._state = state._replace(floor=floor)
        self._set_entries(entries)

    def _set_entries(self, entries: NDArray[np.void]) -> None:
        state = self._state
        fill_slots(state.slots, entries["pair"].copy(), entries["count"].copy())
        state.heap.array[: len(entries)] = entries
        state.status.heap_size = state.status.slots_used = len(entries)
        heapify(state.heap, len(entries))
