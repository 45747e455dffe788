"""Run a corpus's tasks inside the memory budget, and keep what earlier runs finished."""

import heapq
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from bpe_scale.corpus.batch import BATCH_BYTES, Batch
from bpe_scale.corpus.reader import read_task
from bpe_scale.corpus.tasks import Task
from bpe_scale.errors import DocumentTooLarge
from bpe_scale.runtime.budget import MIB, Budget, Share
from bpe_scale.runtime.calls import Call
from bpe_scale.runtime.engine import Engine
from bpe_scale.runtime.outputs import Output, Receipt, is_sound
from bpe_scale.settings import MAX_DOCUMENT_BYTES, Reading

LEAST_TABLE_BYTES = 16 * MIB
READER_PER_BYTE = 3  # the copies of a long document on its way from the file

log = logging.getLogger(__name__)


class Work(NamedTuple):
    """What a job does with each task: function(feed, stem, *arguments), which gives a receipt."""

    label: str
    function: Callable[..., Receipt]
    arguments: tuple[Any, ...]
    scratch_per_byte: int  # of the longest document


class Feed:
    """A task's batches. Its memory is split between the longest document so far and the job's hash table."""

    def __init__(self, task: Task, reading: Reading, memory: int, scratch_per_byte: int) -> None:
        self.task, self._reading = task, reading
        self._memory, self._per_byte = memory - task.memory, scratch_per_byte + READER_PER_BYTE
        self._longest = min((self._memory - LEAST_TABLE_BYTES) // self._per_byte, MAX_DOCUMENT_BYTES)
        self.table_bytes = self._memory - self._per_byte * BATCH_BYTES
        self.totals = dict.fromkeys(("documents", "bytes", "empty", "skipped"), 0)

    def batches(self, group_by: str | None = None) -> Iterator[Batch]:
        """`table_bytes` is lowered before a batch that needs it."""
        room = BATCH_BYTES
        for batch in read_task(self.task, self._reading, self._longest, group_by):
            if len(batch.data) > room:
                room = min(2 * len(batch.data), self._longest)
                self.table_bytes = self._memory - self._per_byte * room
            add_totals(self.totals, batch)
            yield batch


def add_totals(totals: dict[str, int], batch: Batch) -> None:
    totals["documents"] += len(batch.offsets) - 1 - batch.continued
    totals["bytes"] += len(batch.data)
    totals["empty"] += int((batch.offsets[1:] == batch.offsets[:-1]).sum()) - batch.skipped
    totals["skipped"] += batch.skipped


def least_memory(tasks: Sequence[Task], scratch_per_byte: int) -> int:
    """What one worker needs for any of those tasks, short of documents that no one has seen yet."""
    per_byte = scratch_per_byte + READER_PER_BYTE
    sizes = (
        task.memory + per_byte * min(max(task.largest, 2 * BATCH_BYTES), MAX_DOCUMENT_BYTES) for task in tasks
    )
    return LEAST_TABLE_BYTES + max(sizes, default=0)


def share_of(tasks: Sequence[Task], rank: int, world_size: int) -> list[int]:
    """The indices of a rank's tasks, largest first. Each task goes to the rank that has least so far."""
    loads, mine = [(0, other) for other in range(world_size)], []
    for index in sorted(range(len(tasks)), key=lambda index: -tasks[index].size):
        load, taker = loads[0]
        heapq.heapreplace(loads, (load + tasks[index].size + 1, taker))
        if taker == rank:
            mine.append(index)
    return mine


def run_tasks(
    work: Work, tasks: Sequence[Task], reading: Reading, output: Output, engine: Engine, budget: Budget
) -> dict[int, Receipt]:
    """The receipts of this rank's tasks, by index."""
    mine = share_of(tasks, output.rank, output.world_size)
    receipts: dict[int, Receipt] = {}
    least, most_workers = least_memory(tasks, work.scratch_per_byte), len(mine)
    while True:
        if kept := output.kept([index for index in mine if index not in receipts]):
            receipts |= _sound(kept, output, engine, budget.share(least, len(kept)).workers)
            log.info("Keeping %d of %d tasks from an earlier run.", len(receipts), len(mine))
        todo = [index for index in mine if index not in receipts]
        share = budget.share(least, min(most_workers, len(todo)))
        calls = [_call(work, tasks[index], reading, share, output.stem(index)) for index in todo]
        try:
            return receipts | dict(zip(todo, engine.run(work.label, calls, share.workers), strict=True))
        except DocumentTooLarge:
            if share.workers == 1:
                raise
            most_workers = share.workers // 2
            log.warning("A long document needs more memory. Going on with fewer workers: %d.", most_workers)


def _sound(kept: dict[int, Receipt], output: Output, engine: Engine, workers: int) -> dict[int, Receipt]:
    """Those whose files have the right checksums. Reading them is a phase, since they can be terabytes."""
    calls = [
        Call(is_sound, (stem, receipt), stem.name, sum(file["bytes"] for file in receipt["files"].values()))
        for stem, receipt in zip(map(output.stem, kept), kept.values(), strict=True)
    ]
    return dict(compress(kept.items(), engine.run("checking", calls, workers)))


def _call(work: Work, task: Task, reading: Reading, share: Share, stem: object) -> Call:
    feed = Feed(task, reading, share.bytes, work.scratch_per_byte)
    return Call(work.function, (feed, stem, *work.arguments), task.name, task.size)


def corpus_summary(shards: int | None, receipts: Sequence[Receipt]) -> dict[str, Any]:
    """The first lines of a job's summary. It also warns of skipped records."""
    documents, size, empty, skipped = (
        sum(receipt[name] for receipt in receipts) for name in ("documents", "bytes", "empty", "skipped")
    )
    if skipped:
        first = next(receipt for receipt in receipts if receipt["skipped"])["source"]["shards"][0]
        log.warning(
            "Skipped %d bad records, some in %s. Without --on-bad-record skip, the first is named.",
            skipped,
            first,
        )
    return {
        "shards": shards,
        "documents": documents,
        "empty documents": empty or None,
        "skipped records": skipped or None,
        "bytes": size,
    }
