"""Streaming a task's documents."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from bpe_scale.corpus import batch as batching
from bpe_scale.corpus.batch import Batch
from bpe_scale.corpus.parts import Allowance, Guard, Part
from bpe_scale.corpus.tasks import Task, format_module, is_one_document
from bpe_scale.execution.progress import advance
from bpe_scale.settings import Reading

PROGRESS_BYTES = 4 << 20  # each report wakes the coordinator


def read_task(
    task: Task,
    reading: Reading,
    allowance: Allowance,
    group_by: str | None = None,
    documents: list[int] | None = None,
) -> Iterator[Batch]:
    """Every record is one document, in order. With `group_by`, a text file's group is null.

    `documents` is given the number that start in each of the task's parts.
    """
    batches = _batches(task, reading, allowance, group_by, [] if documents is None else documents)
    unreported = 0
    for batch in _filled(batches) if len(task.parts) > 1 else batches:
        yield batch
        unreported += len(batch.data)
        if unreported >= PROGRESS_BYTES:
            advance(unreported)
            unreported = 0
    advance(unreported)


def opened(part: Part, guard: Guard) -> Part:
    """The part as planning would have made it, with the same checks."""
    if part.is_planned:
        return part
    (whole,) = format_module(part.shard).plan(part.shard, guard.reading, 1 << 62)
    guard.require_memory(whole.memory, "its buffers")
    return whole  # type: ignore[no-any-return]


def _batches(
    task: Task, reading: Reading, allowance: Allowance, group_by: str | None, documents: list[int]
) -> Iterator[Batch]:
    for are_documents, run in groupby(task.parts, lambda part: is_one_document(part.shard, reading)):
        parts = [*run]
        if are_documents:
            yield from format_module(parts[0].shard).read_files(
                parts, reading, allowance, task.cuts, group_by
            )
            documents += (int(not part.start) for part in parts)
            continue
        for part in parts:
            module, guard = format_module(part.shard), Guard(part.shard, reading, allowance)
            documents.append(0)
            ready = part if getattr(module, "READS_UNPLANNED", False) else opened(part, guard)
            for batch in module.read(ready, guard, group_by):
                documents[-1] += len(batch.offsets) - 1
                yield batch


def _filled(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join the small batches of small files, since each batch costs every later step some time."""
    held: list[Batch] = []
    size = count = 0
    for batch in batches:
        size, count = size + len(batch.data), count + len(batch.offsets) - 1
        if held and (size > batching.BATCH_BYTES or count > batching.BATCH_DOCUMENTS):
            yield _joined(held)
            held, size, count = [], len(batch.data), len(batch.offsets) - 1
        if size >= batching.BATCH_BYTES and not held:
            yield batch
            size = count = 0
        else:
            held.append(batch)
    if held:
        yield _joined(held)


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    firsts = [0, *accumulate(len(batch.offsets) - 1 for batch in batches)]
    starts = batching.offsets_of([len(batch.data) for batch in batches])
    offsets = np.concatenate([starts[:1], *(batch.offsets[1:] for batch in batches)])
    offsets[1:] += starts[:-1].repeat(np.diff(firsts))
    locators = [batch.locate for batch in batches]

    def locate(index: int) -> str:
        source = bisect_right(firsts, index) - 1
        return locators[source](index - firsts[source])

    return Batch(
        np.concatenate([batch.data for batch in batches]),
        offsets,
        sum(batch.skipped for batch in batches),
        sum(batch.continued for batch in batches),
        None if batches[0].groups is None else pa.concat_arrays([batch.groups for batch in batches]),
        locate,
    )
