"""How often each id occurs in each group, and in how many documents: counted by tasks, then summed.

Both steps take bounded memory. A task leaves three files, which only the job that wrote them reads:

    .json       [name, documents, bytes, words] for each group, in the order that the task met them
    .counts     ENTRY records of a group's index in that list, an id and a count; a group and id may repeat
    .documents  for each id, the number of documents that hold it, as int64

A document "aab" in the group "en", with a token for each byte, gives [["en", 1, 3, 1]] and the entries
(0, 97, 2) and (0, 98, 1).
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from bpe_scale.corpus.groups import MOST_GROUPS, Name, Size, groups_of, require_few, total_size
from bpe_scale.corpus.tasks import Task
from bpe_scale.documents.batch import Batch
from bpe_scale.documents.columns import passing_rows
from bpe_scale.encoding import snapshot
from bpe_scale.errors import DocumentTooLarge
from bpe_scale.evaluation.words import words_in
from bpe_scale.machine import MIB
from bpe_scale.model.model import Model
from bpe_scale.native.kernels import I32, I64, U32, kernel
from bpe_scale.native.records import allocate
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import Engine
from bpe_scale.runner.task_encoder import TaskEncoder, cache_for, scratch_per_byte
from bpe_scale.runner.task_input import TaskInput, least_memory
from bpe_scale.runner.tasks import TaskSpec, run_tasks
from bpe_scale.settings import Reading
from bpe_scale.splitting.splitter import splitter_for_task
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import (
    atomic_file,
    describe_file,
    explained,
    fingerprint,
    read_json,
    write_atomically,
)
from bpe_scale.store.outputs import Format, Receipt
from bpe_scale.store.task_outputs import TaskOutput

TALLIES = Format("tallies", 4)
SUFFIXES = GROUPS, COUNTS, DOCUMENTS = ".json", ".counts", ".documents"
ENTRY = np.dtype([("group", "<u2"), ("id", "<u4"), ("count", "<u4")])
ENTRIES_AT_ONCE = 1 << 16
MOST_ROW_BYTES = 128 * MIB  # for each worker's counts by group; more take longer to clear than they save
MOST_COUNT = (1 << 32) - 1
COUNT_BYTES = 8  # in memory: a sum, or a task's count and its entry in `touched`
DOCUMENT_BYTES = 48  # for each id: a task's two arrays for `_count_documents`, and the copy being written


class GroupedCorpus(NamedTuple):
    tasks: Sequence[Task]
    reading: Reading
    by: str | None


def held_bytes(model: Model, rows: int = 1) -> int:
    """What a task's counts take, with a row for each of that many groups."""
    return (DOCUMENT_BYTES + rows * COUNT_BYTES) * len(model.tokens)


def tally_memory(corpus: GroupedCorpus, model: Model) -> int:
    return least_memory(corpus.tasks, scratch_per_byte(model)) + held_bytes(model)


def tally_tokens(
    corpus: GroupedCorpus,
    name: str,
    model: Model,
    scratch: Path,
    engine: Engine,
    budget: Budget,
    bucket: StoredPath | None = None,
) -> tuple[list[StoredPath], list[Receipt]]:
    """Each task's tally and receipt. The groups' counts get a third of what a worker can spare.

    The tallies go into `scratch`, or into `bucket` for a cluster whose workers share nothing else.
    """
    least, row_bytes = tally_memory(corpus, model), COUNT_BYTES * len(model.tokens)
    spare = budget.share(least, len(corpus.tasks)).bytes - least
    rows = 1 if corpus.by is None else 1 + min(spare // 3, MOST_ROW_BYTES) // row_bytes
    tasks = corpus.tasks
    identity = TALLIES.identity(), model.fingerprint, model.drops_missing, corpus.by
    keys = [fingerprint(task.key, *identity) for task in tasks]
    output = TaskOutput((bucket or scratch) / model.fingerprint, TALLIES, keys)
    splitter_for_task(model.splitting, False).load()

    def run(rows: int) -> dict[int, Receipt]:
        arguments = shared, name, corpus.by, cache_for(tasks, budget.workers), rows
        spec = TaskSpec(
            "evaluating", _tally_task, arguments, scratch_per_byte(model), held_bytes(model, rows)
        )
        return run_tasks(spec, tasks, corpus.reading, output, engine, budget)

    with output.claim(overwrite=True), snapshot.shared_with_workers(model, scratch) as shared:
        try:
            receipts = run(rows)
        except DocumentTooLarge:
            if rows == 1:
                raise
            receipts = run(rows=1)  # the groups' counts give way to a long document
    return [output.stem(index) for index in range(len(tasks))], [*receipts.values()]


def other_columns(by: str | None) -> dict[str, str]:
    return {} if by is None else {by: "--by"}


def _tally_task(
    task_input: TaskInput, stem: Path, shared: Path, name: str, by: str | None, cache: int, rows: int
) -> Receipt:
    model = snapshot.worker_model(shared)
    encoder = TaskEncoder(task_input, shared, splitter_for_task(model.splitting, False), cache, name)
    encoded = map(encoder.encode, passing_rows(task_input.batches(other_columns(by))))
    write_tally(stem, encoded, by, len(model.tokens), rows)
    return {"files": {suffix: describe_file(stem.with_suffix(suffix)) for suffix in SUFFIXES}}


@kernel
def _count_ids(ids: U32, ends: I64, starts: I64, counts: U32, touched: U32, used: int) -> int:
    """A document's ids are counted in the row of `counts` at its start. A negative start skips it.

    touched[:used] lists the counts that are not 0, and has room for one more than all. Return the new `used`.
    """
    first = 0
    for document in range(len(ends)):
        start, end = starts[document], ends[document]
        if start >= 0:
            for index in range(first, end):
                at = start + ids[index]
                count = counts[at]
                touched[used] = at
                used += count == 0
                counts[at] = count + 1
        first = end
    return used


@kernel
def _count_documents(ids: U32, ends: I64, number: int, last_seen: I64, documents_with: I64) -> int:
    """Documents are numbered on from `number`. last_seen[id] is the number of the last that held the id."""
    first = 0
    for document in range(len(ends)):
        number += 1
        for index in range(first, ends[document]):
            id = ids[index]
            documents_with[id] += last_seen[id] != number
            last_seen[id] = number
        first = ends[document]
    return number


class _GroupCounts:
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
            starts = rows[indices] * self._vocab_size
            self._used = _count_ids(ids, ends, starts, self._counts, self._touched, self._used)
            self._tokens += len(ids)

    def spill(self) -> None:
        groups = np.array([*self._rows], np.uint16)
        for first in range(0, self._used, ENTRIES_AT_ONCE):
            touched = self._touched[first : min(first + ENTRIES_AT_ONCE, self._used)]
            entries = np.empty(len(touched), ENTRY)
            rows, entries["id"] = np.divmod(touched, self._vocab_size)
            entries["group"], entries["count"] = groups[rows], self._counts[touched]
            self._counts[touched] = 0
            self._file.write(entries.tobytes())
        self._rows.clear()
        self._used = self._tokens = 0


def write_tally(
    stem: Path, encoded: Iterator[tuple[Batch, U32, I64]], by: str | None, vocab_size: int, rows: int
) -> None:
    """`encoded` gives each batch with its ids and its documents' ends. `rows` groups are held at once.

    Documents must be whole, as they are in tasks that were planned without cuts.
    """
    last_seen, documents_with = np.zeros((2, vocab_size), np.int64)
    numbered = 0
    numbers: dict[Name, int] = {}
    documents, lengths, words = sizes = np.zeros((3, MOST_GROUPS), np.int64)
    with atomic_file(stem.with_suffix(COUNTS)) as file:
        held = _GroupCounts(file, rows, vocab_size)
        for batch, ids, ends in encoded:
            names, indices = groups_of(batch, by)
            groups = [numbers.setdefault(name, len(numbers)) for name in names]
            require_few(len(numbers), by)
            held.add(ids, ends, groups, indices)
            numbered = _count_documents(ids, ends, numbered, last_seen, documents_with)
            owners = np.array(groups, np.int64)[indices]
            np.add.at(documents, owners, 1)
            np.add.at(lengths, owners, np.diff(batch.offsets))
            np.add.at(words, owners, words_in(batch))
        held.spill()
    listed = [[name, *sizes[:, number].tolist()] for name, number in numbers.items()]
    write_atomically(stem.with_suffix(GROUPS), json.dumps(listed).encode())
    write_atomically(stem.with_suffix(DOCUMENTS), documents_with.tobytes())


def sum_documents(stems: Sequence[StoredPath], vocab_size: int) -> I64:
    """For each id, how many documents hold it."""
    documents_with = np.zeros(vocab_size, np.int64)
    for stem in stems:
        with explained(path := stem.with_suffix(DOCUMENTS), "read"):
            documents_with += np.frombuffer(path.read_bytes(), np.int64)
    return documents_with


def read_sizes(stem: StoredPath) -> dict[Name, Size]:
    return {name: Size(*size) for name, *size in read_json(stem.with_suffix(GROUPS))}


def sum_sizes(stems: Sequence[StoredPath], by: str | None) -> dict[Name, Size]:
    """Every group, the one with the most bytes first."""
    sizes: dict[Name, Size] = {}
    for stem in stems:
        for name, size in read_sizes(stem).items():
            sizes[name] = total_size([size, sizes.get(name, Size())])
        require_few(len(sizes), by)
    return dict(sorted(sizes.items(), key=lambda group: (-group[1].bytes, group[0] is None, group[0])))


def sum_counts(
    stems: Sequence[StoredPath], names: Sequence[Name], vocab_size: int, memory: int
) -> Iterator[I64]:
    """Each group's counts by id, valid until the next. A pass over the files sums all that fit `memory`."""
    capacity = min(max(memory // (COUNT_BYTES * vocab_size), 1), len(names))
    counts = allocate(capacity * vocab_size, np.int64)
    for first in range(0, len(names), capacity):
        rows = {name: row for row, name in enumerate(names[first : first + capacity])}
        counts[:] = 0
        for stem in stems:
            starts = vocab_size * np.array([rows.get(name, -1) for name in read_sizes(stem)], np.int64)
            if (starts >= 0).any():
                _add_entries(stem.with_suffix(COUNTS), starts, counts)
        yield from counts.reshape(capacity, vocab_size)[: len(rows)]


def _add_entries(path: StoredPath, starts: I64, counts: I64) -> None:
    with explained(path, "read"), path.open("rb") as file:
        while block := file.read(ENTRY.itemsize * ENTRIES_AT_ONCE):
            entries = np.frombuffer(block, ENTRY)
            start = starts[entries["group"]]
            wanted = start >= 0
            np.add.at(counts, (start + entries["id"])[wanted], entries["count"][wanted].astype(np.int64))
