"""Streaming a task's documents."""

from collections.abc import Iterator
from itertools import groupby

from bpe_scale.corpus.batch import Batch
from bpe_scale.corpus.columns import coalesced
from bpe_scale.corpus.formats import reader_for
from bpe_scale.corpus.formats.base import Others, RowBatch
from bpe_scale.corpus.parts import Allowance
from bpe_scale.corpus.tasks import Task
from bpe_scale.execution.progress import advance
from bpe_scale.settings import Reading

PROGRESS_BYTES = 4 << 20  # each report wakes the coordinator


def read_task(
    task: Task,
    reading: Reading,
    allowance: Allowance,
    others: Others | None = None,
    documents: list[int] | None = None,
) -> Iterator[Batch]:
    """Every record is one document, in order. `documents` is given the number that start in each part."""
    counts = [] if documents is None else documents

    def batches() -> Iterator[Batch]:
        for part in task.parts:
            counts.append(0)
            for batch in reader_for(part.shard)(part.shard, reading, allowance).batches(part, others or {}):
                counts[-1] += batch.documents - batch.continued
                yield batch

    unreported = 0
    for batch in coalesced(batches()) if len(task.parts) > 1 else batches():
        yield batch
        unreported += len(batch.data)
        if unreported >= PROGRESS_BYTES:
            advance(unreported)
            unreported = 0
    advance(unreported)


def read_rows(task: Task, reading: Reading, allowance: Allowance) -> Iterator[RowBatch]:
    """A task's documents with all of their columns."""
    for reader, parts in groupby(task.parts, lambda part: reader_for(part.shard)):
        for rows in reader.row_batches(parts, reading, allowance):
            yield rows
            advance(rows.table[reading.column].nbytes)
