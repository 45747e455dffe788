"""The in-memory learner: one round's merges, from chunks or fragments that fit."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.native.kernels import I32, I64, U8
from bpe_scale.native.records import Records, allocate
from bpe_scale.progress import Advance
from bpe_scale.settings import ID_BITS, ID_MASK
from bpe_scale.training.merge import batches, loading, team
from bpe_scale.training.merge.cells import (
    LEFT,
    LONGEST_BATCH,
    RIGHT,
    ListWriter,
    PairTotal,
    Room,
    Slice,
    State,
    Status,
    ThreadArrays,
)
from bpe_scale.training.merge.pairs import (
    Floor,
    HeapEntry,
    PairSlot,
    fill_slots,
    heapify,
    outranks,
    slots_for,
    top_indices,
)
from bpe_scale.training.merge.superwords import shape_of

if TYPE_CHECKING:
    from bpe_scale.training.scripts import Scripts

PAIR_BYTES = 160  # for a listed pair: its heap entry, its slots, and the arrays that rank it
LEAST_PAIRS = 2**12  # that can be listed under any budget
SYMBOL_BYTES = 80
CELL_BYTES = 12  # the cell, and the two positions that it may come to need
THREAD_SYMBOL_BYTES = 20  # for each symbol, in each thread. SYMBOL_BYTES has one thread's
PARTS_PER_THREAD = 2
TASKS_AT_ONCE = 256  # between two looks at Ctrl-C and the progress bar


Learned = I64  # a row for each merge: its left symbol, its right symbol, and how often that pair occurred
NO_MERGES = np.empty((0, 3), np.int64)


class Capacity(NamedTuple):
    """What one round can hold."""

    cells: int  # a symbol takes one, and so does each chunk's end
    positions: int
    pairs: int  # listed at once; twice the final number of symbols is kept free for those that a merge makes

    @classmethod
    def within(cls, memory: int, symbols: int, merges: int) -> "Capacity":
        """For learning `merges` more merges, which end at that many symbols."""
        spare = memory - cls.least_memory(symbols)
        pairs = 2 * symbols + LEAST_PAIRS + min(max(2**16, 8 * merges), spare // 4 // PAIR_BYTES)
        memory -= pairs * PAIR_BYTES + symbols * SYMBOL_BYTES
        cells = min(memory // CELL_BYTES, 2**32 - 2)
        return cls(cells, memory // 4 - cells, pairs)

    @staticmethod
    def least_memory(symbols: int) -> int:
        return (2 * symbols + LEAST_PAIRS) * PAIR_BYTES + symbols * SYMBOL_BYTES + 2**20 * CELL_BYTES

    def ranked(self, symbols: int) -> int:
        """How many pairs a round starts with, and how many it keeps when its table fills."""
        return max(1, (self.pairs - 2 * symbols) // 2)


class Goal(NamedTuple):
    """A size, and the rule for which pairs may merge."""

    symbols: int  # learn until there are this many
    min_frequency: int
    max_token_bytes: int
    taken: frozenset[bytes] = frozenset()  # what no new token may spell
    scripts: "Scripts | None" = None  # what every new token must be in
    superwords: bool = False  # whether the rule of superwords.py applies

    def shapes(self, tokens: Sequence[bytes]) -> U8:
        if not self.superwords:
            return np.zeros(len(tokens), np.uint8)
        return np.fromiter(map(shape_of, tokens), np.uint8, len(tokens))

    def allows(self, token: bytes) -> bool:
        """Asked only of tokens whose length and shape have passed."""
        return token not in self.taken and (not self.scripts or self.scripts.have(token))


def merge_rows(merges: Learned, symbols: int) -> I32:
    """As a model has them: left, right and result. They make the last of that many symbols."""
    return np.column_stack([merges[:, :2], np.arange(symbols - len(merges), symbols)]).astype(np.int32)


def spell(tokens: Sequence[bytes], pair: int) -> bytes:
    return tokens[pair >> ID_BITS] + tokens[pair & ID_MASK]


class Learner:
    """Merges down to `floor`. `tokens` has the bytes of each symbol so far; cells.py has an example."""

    def __init__(
        self, cells: int, tokens: Sequence[bytes], goal: Goal, capacity: Capacity, floor: Floor, threads: int
    ) -> None:
        symbols = goal.symbols + 1  # and the separator
        self._goal, self._tokens, self._first = goal, [*tokens], len(tokens)
        self._keep, self._threads = capacity.ranked(goal.symbols), threads
        pairs = min(capacity.pairs, 5 * cells + 2)
        parts = PARTS_PER_THREAD * threads if threads > 1 else 1
        # Ranking leaves out pairs that are outside the scripts, and a batch is exact only if it knows those.
        longest_batch = 1 if goal.scripts else LONGEST_BATCH
        needs_approval = bool(goal.taken or goal.scripts)
        self._state = State(
            cells=allocate(cells + 1, np.uint32),
            edges=np.zeros(parts + 1, np.int64),
            positions=allocate(min(capacity.positions + capacity.cells - cells, 8 * cells + 1), np.uint32),
            slots=slots_for(pairs * 3 // 4),  # which seldom fill
            heap=Records(HeapEntry, pairs + 1),
            spans=np.ones(symbols, np.int32),
            lengths=np.zeros(symbols, np.int32),
            shapes=np.zeros(symbols, np.uint8),
            refused=np.zeros(2 * symbols, np.uint8),
            learned=Records(HeapEntry, symbols),
            rooms=Records(Room, LONGEST_BATCH),
            slices=Records(Slice, parts * LONGEST_BATCH),
            late=Records(PairSlot, LONGEST_BATCH**2),
            status=Status(len(tokens), goal.symbols, *floor, longest_batch, needs_approval),
            team=team.Team(),
            first_symbol=len(tokens),
            many_pairs=self._keep // 4,
            max_token_bytes=goal.max_token_bytes,
        )
        self._state.lengths[: len(tokens)] = [*map(len, tokens)]
        self._state.shapes[: len(tokens)] = goal.shapes(tokens)

    def load(self, inputs: Sequence[loading.Input], pairs: I64) -> None:
        """Take in the chunks, and list where `pairs` occur. They must include all down to the floor."""
        self._set_entries(loading.load(self._state, inputs, pairs, self._threads))

    def run(self, advance: Advance) -> tuple[Learned, bool]:
        """The merges, and whether they prove that no other pair reaches the minimum frequency."""
        state, status, shown = self._state, self._state.status, self._first
        threads = self._threads if status.longest_batch > 1 else 1
        work, *others = (
            batches.work.bind(state, self._thread_arrays(), TASKS_AT_ONCE) for _ in range(threads)
        )
        resume = batches.resume.bind(state)
        resume()
        with team.helping(others) as wake:
            while True:
                why = work()
                advance((reached := status.next_symbol) - shown)
                shown = reached
                if why == team.IDLE:
                    time.sleep(team.SLEEP)
                elif why == team.STOPPED:
                    if status.step == batches.NEEDS_APPROVAL:
                        self._drop_refused()
                    elif status.step == batches.NO_ROOM_FOR_PAIRS:
                        self._raise_floor()
                    else:
                        break
                    resume()
                    wake()
        learned = state.learned.array[self._first : status.next_symbol]
        columns = learned["pair"] >> ID_BITS, learned["pair"] & ID_MASK, learned["count"]
        exhausted = status.step == batches.AT_FLOOR and self._floor == Floor(self._goal.min_frequency)
        return np.column_stack(columns), exhausted

    @property
    def _floor(self) -> Floor:
        return Floor(self._state.status.floor_frequency, self._state.status.floor_pair)

    def _thread_arrays(self) -> ThreadArrays:
        totals = Records(PairTotal, len(self._state.spans))
        return ThreadArrays(totals, Records(ListWriter, totals.array), allocate(len(totals) + 1, np.int32))

    def _drop_refused(self) -> None:
        """Take out of the batch each pair whose token the goal does not allow."""
        state, tokens, first = self._state, self._tokens, len(self._tokens)
        for entry in state.learned.array[first : first + state.status.batch_size].copy():
            pair = int(entry["pair"])
            if self._goal.allows(token := spell(tokens, pair)):
                state.learned.array[len(tokens)] = entry
                tokens.append(token)
            else:
                state.refused[2 * (pair >> ID_BITS) + LEFT] = state.refused[2 * (pair & ID_MASK) + RIGHT] = 1
        state.status.batch_size = len(tokens) - first

    def _raise_floor(self) -> None:
        """Keep the best pairs alone. With room for four for each merge to come, that rarely ends a round."""
        state = self._state
        batches.refresh(state)
        entries = state.heap.array[: state.status.heap_size]
        if len(entries) > self._keep:
            entries = entries.take(top_indices(entries["pair"], entries["count"], self._keep))
            floor = Floor(int(entries["count"][-1]), int(entries["pair"][-1]))
            if outranks(*floor, *self._floor):
                state.status.floor_frequency, state.status.floor_pair = floor
        self._set_entries(entries)

    def _set_entries(self, entries: NDArray[np.void]) -> None:
        state = self._state
        fill_slots(state.slots, entries["pair"].copy(), entries["count"].copy())
        state.heap.array[: len(entries)] = entries
        state.status.heap_size = state.status.slots_used = len(entries)
        heapify(state.heap, len(entries))
