"""Run a corpus's tasks inside the memory budget, and keep what earlier runs finished.

Planning sees files' sizes, not their longest documents, so a run may have to go on with fewer workers. Say 8
workers may each hold a document of 20 MB, and one task meets one of 30 MB. All workers stop, finished tasks
keep their receipts, and the rest run on 4 workers, which may hold about twice as much. If even one worker
cannot hold the document, it is refused; under --on-bad-record skip it is skipped, and all 8 go on.
"""

import heapq
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.shards import ReaderNeedsMemory
from bpe_scale.corpus.tasks import Task
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.native.reuse import reusing
from bpe_scale.runner.budget import Budget, Share
from bpe_scale.runner.calls import Call
from bpe_scale.runner.engine import Engine
from bpe_scale.runner.long_documents import suggesting_a_budget
from bpe_scale.runner.task_input import ReusedReceipt, TaskInput, least_memory, why_no_text
from bpe_scale.settings import Reading
from bpe_scale.store.buckets import BucketPath, StoredPath, upload_memory
from bpe_scale.store.files import STATE, remove_tree
from bpe_scale.store.locks import local_folder
from bpe_scale.store.outputs import Receipt
from bpe_scale.store.task_outputs import TaskOutput, matches_receipt, publish_task

log = logging.getLogger(__name__)


class TaskSpec(NamedTuple):
    """A job's step for each task: function(task_input, stem, *arguments) writes and describes files.

    The stem is local. With an output in a bucket, an argument that is a `Path` must be a file to be read.
    """

    label: str
    function: Callable[..., Receipt]
    arguments: tuple[Any, ...]
    scratch_per_byte: int  # of the longest document
    held: int = 0  # bytes that the function holds whatever the text


def tasks_of_rank(tasks: Sequence[Task], rank: int, world_size: int) -> list[int]:
    """The indices of a rank's tasks, largest first. Each task goes to the rank that has least so far."""
    loads, mine = [(0, other) for other in range(world_size)], []
    for index in sorted(range(len(tasks)), key=lambda index: -tasks[index].size):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + tasks[index].size + 1, lightest))
        if lightest == rank:
            mine.append(index)
    return mine


def run_tasks(
    spec: TaskSpec,
    tasks: Sequence[Task],
    reading: Reading,
    output: TaskOutput,
    engine: Engine,
    budget: Budget,
) -> dict[int, Receipt]:
    """The receipts of this rank's tasks, by index. A corpus without text is refused, if read whole."""
    spec = spec._replace(held=spec.held + upload_memory(output.folder))
    mine = tasks_of_rank(tasks, output.rank, output.world_size)
    receipts: dict[int, Receipt] = {}
    reader_memory = 0  # what a reader has turned out to need, where that is more than planning saw

    def needs(reader: int, longest: int = 0) -> int:
        return spec.held + least_memory(tasks, spec.scratch_per_byte, reader, longest)

    def share_among(count: int) -> Share:
        return budget.share(needs(reader_memory), count)

    def input_of(index: int, share: Share) -> TaskInput:
        spare = Share(share.workers, share.bytes - spec.held)
        return TaskInput(tasks[index], reading, spare, spec.scratch_per_byte, reader_memory)

    def call_for(index: int, share: Share) -> Call:
        arguments = spec.function, input_of(index, share), output.stem(index), engine.work_dir, *shared
        return Call(_run_task, arguments, tasks[index].name, tasks[index].size)

    def unfinished(indices: list[int]) -> list[int]:
        kept = output.reusable([index for index in indices if index not in receipts])
        alone = share_among(1)
        kept = {index: old for index, old in kept.items() if not input_of(index, alone).would_read_more(old)}
        if kept:
            receipts.update(_intact(kept, output, engine, share_among(len(kept)).workers))
        return [index for index in indices if index not in receipts]

    def finish(indices: list[int], most_workers: int) -> int:
        """Return how many workers their documents leave room for."""
        nonlocal reader_memory
        while todo := unfinished(indices):
            share = share_among(min(len(todo), most_workers))
            try:
                with reusing():
                    done = engine.run(spec.label, [call_for(index, share) for index in todo], share.workers)
                receipts.update(zip(todo, done, strict=True))
                break
            except ReaderNeedsMemory as need:
                reader_memory = _reader_memory(need, budget, needs)
                continue
            except DocumentTooLarge:
                if share.workers == 1:
                    raise
            fewer = share.workers // 2
            log.warning("A long document needs more memory. Going on with fewer workers: %d.", fewer)
            # The long document is in a task that was running. If it is skipped, all workers go on.
            running = unfinished(todo)[: share.workers]
            fewer = finish(running, fewer)
            if not any("document_limit" in receipts[index] for index in running):
                most_workers = fewer
        return most_workers

    with (
        _shared(spec.arguments, output, engine) as shared,
        suggesting_a_budget(budget, lambda: [tasks[index] for index in unfinished(mine)], reading, needs),
    ):
        todo = unfinished(mine)
        if receipts:
            log.info("Keeping %d of %d tasks from an earlier run.", len(receipts), len(mine))
        receipts.update({index: ReusedReceipt(receipt) for index, receipt in receipts.items()})
        finish(todo, len(todo))
    if output.world_size == 1 and (cause := why_no_text([*receipts.values()])):
        output.discard(receipts)
        raise BpeError(cause)
    return receipts


@contextmanager
def _shared(arguments: tuple[Any, ...], output: TaskOutput, engine: Engine) -> Iterator[Sequence[Any]]:
    """The arguments as the workers can use them. Where they share only a bucket, local files go there."""
    if engine.local or not isinstance(output.folder, BucketPath):
        yield arguments
        return
    folder = output.folder / STATE / f"shared-{output.rank}"
    try:
        for path in (value for value in arguments if isinstance(value, Path)):
            (folder / path.name).upload(path)
        yield [folder / value.name if isinstance(value, Path) else value for value in arguments]
    finally:
        remove_tree(folder)


def _run_task(
    function: Callable[..., Receipt], task_input: TaskInput, stem: StoredPath, work: str | None, *rest: Any
) -> Receipt:
    with local_folder(stem.parent, work) as folder:
        written = function(task_input, folder / stem.name, *rest)
        return publish_task(stem, task_input.receipt() | written, folder / stem.name)


def _intact(kept: dict[int, Receipt], output: TaskOutput, engine: Engine, workers: int) -> dict[int, Receipt]:
    """Those whose files have the right checksums. Reading them is a phase, since they can be terabytes."""
    calls = []
    for index, receipt in kept.items():
        stem, size = output.stem(index), sum(file["bytes"] for file in receipt["files"].values())
        calls.append(Call(matches_receipt, (stem, receipt), stem.name, size))
    return dict(compress(kept.items(), engine.run("checking", calls, workers)))


def _reader_memory(need: ReaderNeedsMemory, budget: Budget, needs: Callable[[int], int]) -> int:
    """What readers get from now on. `needs` gives a whole worker's memory from its reader's."""
    if not budget.allows(needs(need.memory)):
        raise BpeError(f"{need} {budget.refusal(needs(need.memory))}") from None
    log.debug("%s Planning again.", need)
    ample = need.memory * 5 // 4  # so that pages which grow little by little cost few new starts
    return ample if budget.allows(needs(ample)) else need.memory
