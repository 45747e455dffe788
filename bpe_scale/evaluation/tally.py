"""How often each id occurs in each group: counted by tasks, then summed, both in bounded memory.

A task leaves two files, which only the job that wrote them reads:

    .json     [name, documents, bytes, words] for each group, in the order that the task met them
    .cells    CELL records of a group's place in that list, an id and a count; a group and id may come again
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bpe_scale.corpus.batch import Batch
from bpe_scale.evaluation.groups import MOST_GROUPS, Name, Size, groups_of, require_few
from bpe_scale.evaluation.words import words_in
from bpe_scale.native.kernels import I32, I64, U32, kernel
from bpe_scale.native.memory import allocate
from bpe_scale.store.files import atomic_file, explained, read_json, write_atomically
from bpe_scale.store.outputs import Format

TALLIES = Format("tallies", 1)
SUFFIXES = GROUPS, CELLS = ".json", ".cells"
CELL = np.dtype([("group", "<u2"), ("id", "<u4"), ("count", "<u4")])
CELLS_AT_ONCE = 1 << 16
MOST_COUNT = (1 << 32) - 1
COUNT_BYTES = 8  # in memory: a sum, or a task's count and its entry in `touched`


@kernel
def _count_ids(ids: U32, ends: I64, places: I64, counts: U32, touched: U32, used: int) -> int:
    """A document's row of `counts` starts at its place. One whose place is negative is passed over.

    touched[:used] lists the counts that are not 0, and has room for one more than all. Return the new `used`.
    """
    start = 0
    for document in range(len(ends)):
        place, end = places[document], ends[document]
        if place >= 0:
            for index in range(start, end):
                cell = place + ids[index]
                count = counts[cell]
                touched[used] = cell
                used += count == 0
                counts[cell] = count + 1
        start = end
    return used


class _Rows:
    """A row of counts for each of a few groups. To make room for others, they all go to the file."""

    def __init__(self, file: BinaryIO, capacity: int, vocab_size: int) -> None:
        self._file, self._capacity, self._vocab_size = file, capacity, vocab_size
        self._counts = allocate(capacity * vocab_size, np.uint32)
        self._touched = allocate(capacity * vocab_size + 1, np.uint32)
        self._rows: dict[int, int] = {}  # by group
        self._used = self._tokens = 0

    def add(self, ids: U32, ends: I64, groups: Sequence[int], indices: I32) -> None:
        """Document i belongs to groups[indices[i]]."""
        for first in range(0, len(groups), self._capacity):
            some = groups[first : first + self._capacity]
            needed = len(self._rows) + sum(group not in self._rows for group in some)
            if needed > self._capacity or self._tokens + len(ids) > MOST_COUNT:
                self.spill()
            rows = np.full(len(groups), -1)
            rows[first : first + len(some)] = [self._rows.setdefault(one, len(self._rows)) for one in some]
            places = rows[indices] * self._vocab_size
            self._used = _count_ids(ids, ends, places, self._counts, self._touched, self._used)
            self._tokens += len(ids)

    def spill(self) -> None:
        groups = np.array([*self._rows], np.uint16)
        for first in range(0, self._used, CELLS_AT_ONCE):
            touched = self._touched[first : min(first + CELLS_AT_ONCE, self._used)]
            cells = np.empty(len(touched), CELL)
            rows, cells["id"] = np.divmod(touched, self._vocab_size)
            cells["group"], cells["count"] = groups[rows], self._counts[touched]
            self._counts[touched] = 0
            self._file.write(cells.tobytes())
        self._rows.clear()
        self._used = self._tokens = 0


def write_tally(
    stem: Path, encoded: Iterator[tuple[Batch, U32, I64]], by: str | None, vocab_size: int, rows: int
) -> None:
    """`encoded` gives each batch with its ids and its documents' ends. `rows` groups are held at once."""
    places: dict[Name, int] = {}
    documents, lengths, words = sizes = np.zeros((3, MOST_GROUPS), np.int64)
    with atomic_file(stem.with_suffix(CELLS)) as file:
        held = _Rows(file, rows, vocab_size)
        for batch, ids, ends in encoded:
            names, indices = groups_of(batch, by)
            groups = [places.setdefault(name, len(places)) for name in names]
            require_few(len(places), by)
            held.add(ids, ends, groups, indices)
            owners = np.array(groups, np.int64)[indices]
            np.add.at(documents, owners, 1)
            np.add.at(lengths, owners, np.diff(batch.offsets))
            np.add.at(words, owners, words_in(batch))
        held.spill()
    listed = [[name, *sizes[:, place].tolist()] for name, place in places.items()]
    write_atomically(stem.with_suffix(GROUPS), json.dumps(listed).encode())


def read_sizes(stem: Path) -> dict[Name, Size]:
    return {name: Size(*size) for name, *size in read_json(stem.with_suffix(GROUPS))}


def sum_sizes(stems: Sequence[Path], by: str | None) -> dict[Name, Size]:
    """Every group, the one with the most bytes first."""
    sizes: dict[Name, Size] = {}
    for stem in stems:
        sizes |= {name: size.plus(sizes.get(name, Size())) for name, size in read_sizes(stem).items()}
        require_few(len(sizes), by)
    return dict(sorted(sizes.items(), key=lambda group: (-group[1].bytes, group[0] is None, group[0])))


def sum_counts(stems: Sequence[Path], names: Sequence[Name], vocab_size: int, memory: int) -> Iterator[I64]:
    """Each group's counts by id, valid until the next. A pass over the files sums all that fit `memory`."""
    capacity = min(max(memory // (COUNT_BYTES * vocab_size), 1), len(names))
    counts = allocate(capacity * vocab_size, np.int64)
    for first in range(0, len(names), capacity):
        rows = {name: row for row, name in enumerate(names[first : first + capacity])}
        counts[:] = 0
        for stem in stems:
            places = vocab_size * np.array([rows.get(name, -1) for name in read_sizes(stem)], np.int64)
            if (places >= 0).any():
                _add_cells(stem.with_suffix(CELLS), places, counts)
        yield from counts.reshape(capacity, vocab_size)[: len(rows)]


def _add_cells(path: Path, places: I64, counts: I64) -> None:
    with explained(path, "read"), path.open("rb") as file:
        while block := file.read(CELL.itemsize * CELLS_AT_ONCE):
            cells = np.frombuffer(block, CELL)
            starts = places[cells["group"]]
            wanted = starts >= 0
            np.add.at(counts, (starts + cells["id"])[wanted], cells["count"][wanted].astype(np.int64))
