"""Refusals for memory that name a budget which holds the corpus's longest document.

Planning does not see how long documents are, and a budget for one would only last until a longer one. Reading
takes a fraction of the memory that a job does for each byte, so a refusal reads the corpus to find out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.corpus.formats import open_reader
from bpe_scale.corpus.shards import UTF8, Allowance, ReaderNeedsMemory, ShardPart
from bpe_scale.corpus.tasks import Task, read_task
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.runner.budget import Budget
from bpe_scale.settings import MAX_DOCUMENT_BYTES, Reading

READER_PER_BYTE = 3  # the copies of a long document on its way from the file
MOST_MEASURED_BYTES = 1 << 30  # so that the refusal comes within seconds
UNMEASURED = "A document is too long to measure, so allow for the longest that its file could hold."

WorkerBytes = Callable[[int, int], int]  # from the bytes of its reader and of the longest document


class Measured(NamedTuple):
    longest: int = 0  # bytes of a document
    reader: int = 0  # what the reader needs, where that is more than was planned
    is_bound: bool = False  # `longest` is only an upper bound

    def refusal(self, budget: Budget, needs: WorkerBytes) -> BpeError:
        budget.note_text_size(self.longest)
        return budget.refusal(needs(self.reader, self.longest), UNMEASURED if self.is_bound else "")


@contextmanager
def suggesting_a_budget(
    budget: Budget, unfinished: Callable[[], Sequence[Task]], reading: Reading, needs: WorkerBytes
) -> Iterator[None]:
    """Add a budget that works to the refusal of a document that even one worker cannot hold."""
    try:
        yield
    except DocumentTooLarge as error:
        if budget.allows(needs(0, MAX_DOCUMENT_BYTES)):  # then no budget helps
            raise
        message = str(error)  # the error itself is let go, since its frames hold the document
    else:
        return
    found = measure_all(unfinished(), reading, budget.free)
    if budget.allows(needs(found.reader, found.longest)):  # the document is further on, or its record is long
        found = found._replace(longest=budget.free // READER_PER_BYTE)
    raise DocumentTooLarge(f"{message} {found.refusal(budget, needs)}")


def measure_all(tasks: Sequence[Task], reading: Reading, memory: int) -> Measured:
    found, size = [Measured()], 0
    for task in tasks:
        found.append(_measure(task, reading, memory))
        size += task.size
        if size > MOST_MEASURED_BYTES:
            break
    return max(found)._replace(reader=max(each.reader for each in found))


def _measure(task: Task, reading: Reading, memory: int) -> Measured:
    longest = reader = size = 0
    while (buffers := max(task.memory, reader)) < memory:
        allowance = Allowance((memory - buffers) // READER_PER_BYTE, buffers)
        try:
            for batch in read_task(task, reading, allowance._replace(is_final=False)):
                longest = max(longest, int(np.diff(batch.offsets).max(initial=0)))
                size += len(batch.data)
                if size > MOST_MEASURED_BYTES:
                    break
            break
        except ReaderNeedsMemory as need:
            reader = need.memory * 5 // 4  # as a job gives it
        except DocumentTooLarge:
            longest = max(_longest_possible(part, reading) for part in task.parts)
            return Measured(min(longest, MAX_DOCUMENT_BYTES), reader, is_bound=True)
    return Measured(longest, reader)


def _longest_possible(part: ShardPart, reading: Reading) -> int:
    shard = part.shard
    if shard.format == "jsonl" or (shard.format == "text" and reading.lines):
        return _longest_line(part, reading)
    if shard.codec:
        return MAX_DOCUMENT_BYTES
    size = max(part.size, shard.file.size)
    return size if reading.encoding in UTF8 else 3 * size  # a byte can become three in UTF-8


def _longest_line(part: ShardPart, reading: Reading) -> int:
    """Of those that start in the part. No line is held."""
    reader: Any = open_reader(part, reading)
    left = part.stop - part.start if reader.is_plain else MOST_MEASURED_BYTES
    longest = current = 0
    for block in reader.blocks(part.start):
        first, *others = map(len, block.split(b"\n"))
        longest = max(longest, current + first, *others)
        current = others[-1] if others else current + first
        left -= len(block)
        if longest > MAX_DOCUMENT_BYTES or current + left < 0:
            break
    return longest
