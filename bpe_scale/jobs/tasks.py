"""Run a corpus's tasks inside the memory budget, and keep what earlier runs finished."""

import heapq
import logging
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from bpe_scale.corpus.tasks import Task
from bpe_scale.execution.budget import Budget, Share
from bpe_scale.execution.calls import Call
from bpe_scale.execution.engine import Engine
from bpe_scale.jobs.feed import Feed, least_memory, new_feed
from bpe_scale.jobs.room import Room
from bpe_scale.settings import Reading
from bpe_scale.store.outputs import Receipt
from bpe_scale.store.task_outputs import TaskOutput, matches_receipt

log = logging.getLogger(__name__)


class Work(NamedTuple):
    """What a job does with each task: function(feed, stem, *arguments), which gives a receipt."""

    label: str
    function: Callable[..., Receipt]
    arguments: tuple[Any, ...]
    scratch_per_byte: int  # of the longest document
    held: int = 0  # bytes that the function holds whatever the text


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
    work: Work, tasks: Sequence[Task], reading: Reading, output: TaskOutput, engine: Engine, budget: Budget
) -> dict[int, Receipt]:
    """The receipts of this rank's tasks, by index."""
    mine = share_of(tasks, output.rank, output.world_size)
    receipts: dict[int, Receipt] = {}
    room = Room(budget, lambda reader: work.held + least_memory(tasks, work.scratch_per_byte, reader))

    def feed(index: int, share: Share) -> Feed:
        spare = Share(share.workers, share.bytes - work.held)
        return new_feed(tasks[index], reading, spare, work.scratch_per_byte, room.reader_memory)

    def unfinished(indices: list[int]) -> list[int]:
        kept = output.reusable([index for index in indices if index not in receipts])
        kept = {
            i: receipt for i, receipt in kept.items() if not feed(i, room.share(1)).would_read_more(receipt)
        }
        if kept:
            receipts.update(_sound(kept, output, engine, room.share(len(kept)).workers))
            log.info("Keeping %d of %d tasks from an earlier run.", len(receipts), len(mine))
        return [index for index in indices if index not in receipts]

    def finish(indices: list[int]) -> None:
        while todo := unfinished(indices):
            share, most_workers = room.share(len(todo)), room.most_workers
            calls = [
                Call(
                    work.function,
                    (feed(i, share), output.stem(i), *work.arguments),
                    tasks[i].name,
                    tasks[i].size,
                )
                for i in todo
            ]
            with room.adapting(share):
                receipts.update(zip(todo, engine.run(work.label, calls, share.workers), strict=True))
            if room.most_workers != most_workers:
                # The long document is in a task that was running. If it is skipped, all workers go on.
                running = unfinished(todo)[: share.workers]
                finish(running)
                if any("document_limit" in receipts[index] for index in running):
                    room.most_workers = most_workers

    finish(mine)
    return receipts


def _sound(kept: dict[int, Receipt], output: TaskOutput, engine: Engine, workers: int) -> dict[int, Receipt]:
    """Those whose files have the right checksums. Reading them is a phase, since they can be terabytes."""
    calls = [
        Call(
            matches_receipt,
            (stem, receipt),
            stem.name,
            sum(file["bytes"] for file in receipt["files"].values()),
        )
        for stem, receipt in zip(map(output.stem, kept), kept.values(), strict=True)
    ]
    return dict(compress(kept.items(), engine.run("checking", calls, workers)))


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
        "dropped bytes": sum(receipt.get("dropped", 0) for receipt in receipts) or None,
    }
