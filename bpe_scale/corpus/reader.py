"""Streaming a task's documents."""

from collections.abc import Iterator

from bpe_scale.corpus.batch import Batch
from bpe_scale.corpus.parts import Guard
from bpe_scale.corpus.tasks import Task, format_module, is_one_document
from bpe_scale.runtime.progress import advance
from bpe_scale.settings import Reading

PROGRESS_BYTES = 4 << 20  # each report wakes the coordinator


def read_task(
    task: Task, reading: Reading, max_document_bytes: int, group_by: str | None = None
) -> Iterator[Batch]:
    """Every record is one document, in order. With `group_by`, a text file's group is null."""
    shard = task.parts[0].shard
    if is_one_document(shard, reading):
        batches = format_module(shard).read_files(
            task.parts, reading, max_document_bytes, task.divided, group_by
        )
    else:
        batches = format_module(shard).read(
            task.parts[0], Guard(shard, reading, max_document_bytes), group_by
        )
    unreported = 0
    for batch in batches:
        yield batch
        unreported += len(batch.data)
        if unreported >= PROGRESS_BYTES:
            advance(unreported)
            unreported = 0
    advance(unreported)
