"""The counting task of `--by`, which writes a run for each value that it meets."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from bpe_scale.corpus.groups import MOST_GROUPS, Name, groups_of, require_few
from bpe_scale.documents.batch import Batch, offsets_of, spans
from bpe_scale.documents.columns import passing_rows
from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, I64, U8, kernel
from bpe_scale.native.records import allocate
from bpe_scale.native.tables.counts import Rows
from bpe_scale.runner.task_input import TaskInput
from bpe_scale.store.buckets import StoredPath, for_each
from bpe_scale.store.files import describe_file, explained, fingerprint
from bpe_scale.store.grouped_outputs import RESERVED
from bpe_scale.store.outputs import Receipt
from bpe_scale.training.count.counter import SpillingCounter, count_added, expected_chunks
from bpe_scale.training.count.runs import Sink, read_run, write_run
from bpe_scale.training.count.task_splitter import GROUPED_BYTES, Splitting, TaskSplitter

MOST_BUFFER_BYTES = 64 << 20  # more than a task has, unless its shard cannot be divided
BYTES_PER_DOCUMENT = 48  # its length, offset and group, and its part in sorting them


def count_groups(
    task_input: TaskInput,
    stem: Path,
    splitting: Splitting,
    layout: str,
    by: str,
    work: Path | None,
    met: StoredPath,
) -> Receipt:
    """Text waits in a buffer. Whenever that is full, its counts go to a scratch run, a partition a group.

    `layout` is the suffix of the runs. The receipt lists its groups and its files in the same order.
    """
    splitter = TaskSplitter(task_input, splitting)
    counts = _GroupCounts(task_input, splitter, by)
    overflow = (work or stem.parent) / f"overflow-{os.urandom(6).hex()}.run"
    with write_run(overflow) as sink:
        buffer = GroupBuffer(counts.memory())
        for batch in map(splitter.encodable, passing_rows(task_input.batches({by: "--by"}))):
            groups = counts.note(batch)
            if not buffer.has_room(batch, counts.memory()):
                counts.spill(buffer, sink)
                buffer = GroupBuffer(counts.memory())
            buffer.add(batch, groups)
    entries = counts.entries()
    _require_few_in_all(met, [entry["value"] for entry in entries.values()], by)
    waiting, files = buffer.by_group(), {}
    for group in entries:
        path = stem.with_suffix(suffix := f".{group}{layout}")
        with write_run(path) as sink:
            spilled = read_run(overflow, range(group, group + 1))
            counts.count(group, waiting.get(group, ()), sink, spilled).spill()
        files[suffix] = describe_file(path)
    overflow.unlink()
    return {"groups": [*entries.values()], "files": files, **splitter.receipt()}


def group_totals(entries: Sequence[Receipt], total: str) -> dict[Name, int]:
    """For the groups that have text, in an order that no sharding changes."""
    totals = Counter[Name]()
    for entry in entries:
        totals[entry["value"]] += entry[total]
    with_text = {entry["value"] for entry in entries if entry["bytes"]}
    return {name: totals[name] for name in sorted(with_text, key=lambda name: (label(name), not name))}


def label(name: Name) -> str:
    """What `--shares` and messages call a group."""
    return name or RESERVED[name]


def _require_few_in_all(met: StoredPath, values: Iterable[Name], by: str) -> None:
    """Each value leaves an empty file in `met`, so that too many are refused before the job's end."""
    with explained(met):
        met.mkdir(exist_ok=True)
        known, names = {path.name for path in met.iterdir()}, {*map(fingerprint, values)}
        require_few(len(known | names), by)
        for_each(met, lambda name: (met / name).write_bytes(b""), names - known)


class GroupBuffer:
    """Holds batches until each group can be counted in turn: `memory` bytes, or one batch that is larger."""

    def __init__(self, memory: int) -> None:
        self._memory = min(memory, MOST_BUFFER_BYTES)
        self._data = allocate(self._memory, np.uint8)
        self._lengths: list[I64] = []
        self._groups: list[I32] = []
        self._size = self._used = 0  # of the text, and of everything

    def has_room(self, batch: Batch, memory: int) -> bool:
        """`memory` may have shrunk."""
        return self._used + _cost(batch) <= min(self._memory, memory)

    def add(self, batch: Batch, groups: I32) -> None:
        """`groups` has each document's. A first batch that has no room is held without a copy."""
        if self.has_room(batch, self._memory):
            self._data[self._size : self._size + len(batch.data)] = batch.data
        else:
            assert not self._used
            self._data = batch.data
        self._lengths.append(np.diff(batch.offsets))
        self._groups.append(groups)
        self._size, self._used = self._size + len(batch.data), self._used + _cost(batch)

    def by_group(self) -> dict[int, Iterator[Batch]]:
        if not self._groups:
            return {}
        offsets, groups = offsets_of(np.concatenate(self._lengths)), np.concatenate(self._groups)
        order = groups.argsort(kind="stable")
        bounds = pairwise(offsets_of(np.bincount(groups)).tolist())
        return {group: self._batches(offsets, order[a:b]) for group, (a, b) in enumerate(bounds) if a < b}

    def _batches(self, offsets: I64, documents: I64) -> Iterator[Batch]:
        starts = offsets[documents]
        places = offsets_of(offsets[documents + 1] - starts)
        for first, last in spans(places):
            within = places[first : last + 1] - places[first]
            if last == first + 1:  # it may be long
                data = self._data[starts[first] : starts[first] + within[1]]
            else:
                data = np.empty(within[-1], np.uint8)
                _gather(self._data, starts[first:last], data, within)
            yield Batch(data, within)


def _cost(batch: Batch) -> int:
    return len(batch.data) + BYTES_PER_DOCUMENT * batch.documents


@kernel
def _gather(source: U8, starts: I64, target: U8, offsets: I64) -> int:
    """Copy the documents at `starts` end to end. With Arrow's `take`, its pool would keep 20 MB more."""
    for index in range(len(starts)):
        copy(target, offsets[index], source, starts[index], offsets[index + 1] - offsets[index])
    return 0


class _GroupCounts:
    """A task's groups, numbered in the order that it meets them, and their totals."""

    def __init__(self, task_input: TaskInput, splitter: TaskSplitter, by: str) -> None:
        self._input, self._by, self._splitter = task_input, by, splitter
        self._numbers: dict[Name, int] = {}
        self._documents, self._bytes, self._empty = np.zeros((3, MOST_GROUPS), np.int64)
        self._added = defaultdict[int, dict[str, int]](dict)
        self._skipped = 0

    def memory(self) -> int:
        """For the buffer, and as much again for the table."""
        return (self._input.table_bytes + GROUPED_BYTES // 2) // 2

    def note(self, batch: Batch) -> I32:
        """Add a batch to the totals. Return each document's group."""
        values, indices = groups_of(batch, self._by)
        numbers = [self._numbers.setdefault(value, len(self._numbers)) for value in values]
        require_few(len(self._numbers), self._by)
        groups, lengths = np.array(numbers, np.int32)[indices], np.diff(batch.offsets)
        np.add.at(self._documents, groups, 1)
        np.add.at(self._bytes, groups, lengths)
        np.add.at(self._empty, groups[lengths == 0], 1)
        if batch.continued:
            self._documents[groups[0]] -= 1
        self._skipped += batch.skipped
        return groups

    def count(
        self, group: int, batches: Iterable[Batch], sink: Sink, more: Iterable[Rows] = ()
    ) -> SpillingCounter:
        table = SpillingCounter(self.memory(), sink, expected=expected_chunks(int(self._bytes[group])))
        for batch in batches:
            table.add_chunks(chunks := self._splitter.split(batch))
            count_added(self._added[group], chunks)
        for rows in more:
            table.add_rows(rows)
        return table

    def spill(self, buffer: GroupBuffer, sink: Sink) -> None:
        for group, batches in buffer.by_group().items():
            self._spill_group(group, batches, sink)

    def _spill_group(self, group: int, batches: Iterator[Batch], sink: Sink) -> None:
        for _, rows in self.count(group, batches, lambda _, rows: sink(group, rows)).drain(1):
            sink(group, rows)

    def entries(self) -> dict[int, Receipt]:
        """By group. A skipped record is an empty document, and unreadable ones make no group of their own."""
        return {
            group: {
                "value": value,
                "documents": int(self._documents[group]),
                "bytes": int(self._bytes[group]),
                "empty": int(self._empty[group]),
                "skipped": 0,
                "added": self._added[group],
            }
            for value, group in self._numbers.items()
            if value is not None or self._bytes[group] or self._documents[group] > self._skipped
        }
