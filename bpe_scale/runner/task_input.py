"""A task's batches as a job gets them, the division of its worker's memory, and the totals it reports."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bpe_scale.corpus.formats.base import Others
from bpe_scale.corpus.shards import Allowance
from bpe_scale.corpus.tasks import Task, read_task
from bpe_scale.documents.batch import BATCH_BYTES, Batch
from bpe_scale.encoding.missing import BadDocuments
from bpe_scale.errors import BpeError
from bpe_scale.machine import MIB
from bpe_scale.runner.budget import Budget, Share
from bpe_scale.runner.long_documents import READER_PER_BYTE, Measured, measure_all
from bpe_scale.settings import MAX_DOCUMENT_BYTES, Reading
from bpe_scale.store.outputs import Receipt

TOTALS = ("documents", "bytes", "empty", "skipped")  # in each task's receipt
LEAST_TABLE_BYTES = 16 * MIB
LEFT_OUT = "rows left out"
REUSED = "reused tasks"  # a fact of one run, so no output stores it

log = logging.getLogger(__name__)


class ReusedReceipt(dict[str, Any]):
    """The receipt of a task that an earlier run finished."""


class TaskInput:
    """A task's batches. Its memory is split between the longest document so far and the job's hash table."""

    def __init__(self, task: Task, reading: Reading, share: Share, scratch: int, reader: int) -> None:
        """A document needs `scratch` for each of its bytes, and the reader is known to need `reader`."""
        self.task, self._reading, self._per_byte = task, reading, scratch + READER_PER_BYTE
        reader = max(task.memory, reader)
        if share.workers > 1:  # with a margin, a page that planning did not see seldom stops the others
            reader += max(share.bytes - least_memory([task], scratch, reader), 0) // 8
        self._memory = share.bytes - reader
        longest = min((self._memory - LEAST_TABLE_BYTES) // self._per_byte, MAX_DOCUMENT_BYTES)
        self.allowance = Allowance(longest, reader, share.workers == 1)
        self.table_bytes = self._memory - self._per_byte * BATCH_BYTES
        self._totals = dict.fromkeys(TOTALS, 0)
        self._documents: list[int] = []  # of each part
        self._left_out = 0
        self.dropped_bytes = 0  # that the model has no token for

    def batches(self, others: Others | None = None) -> Iterator[Batch]:
        """`table_bytes` is lowered before a batch that needs it."""
        room = BATCH_BYTES
        for batch in read_task(self.task, self._reading, self.allowance, others, self._documents):
            if len(batch.data) > room:
                room = min(2 * len(batch.data), self.allowance.document_bytes)
                self.table_bytes = self._memory - self._per_byte * room
            add_totals(self._totals, batch)
            self._left_out += batch.left_out_count
            yield batch

    def skip_or_refuse(self, batch: Batch, missing: BadDocuments, model: str = "") -> Batch:
        """Refuse the documents that the model cannot encode or, if told to, skip them."""
        place = batch.locate(missing.documents[0]) + (model and f", with {model}")
        if self._reading.on_bad_record != "skip":
            raise BpeError(f"{place}: {missing} Or skip such documents with --on-bad-record skip.") from None
        if not self._totals["skipped"]:
            log.warning("Skipping %s: %s", place, missing)
        kept = batch.skipping([*missing.documents])
        self._totals["bytes"] -= len(batch.data) - len(kept.data)
        self._totals["skipped"] += len(missing.documents)
        return kept

    def receipt(self) -> Receipt:
        """What every task reports, once its batches are read."""
        source = self.task.source | ({"documents": self._documents} if len(self.task.parts) > 1 else {})
        receipt: Receipt = self._totals | {"source": source}
        if self._totals["skipped"] and self.allowance.is_final:
            receipt["document_limit"] = self.allowance.document_bytes
        if self._reading.filters:
            receipt["left_out"] = self._left_out
        if self.dropped_bytes:
            receipt["dropped"] = self.dropped_bytes
        return receipt

    def would_read_more(self, receipt: Receipt) -> bool:
        """Whether an earlier run of the task may have skipped documents that now fit."""
        return bool(receipt.get("document_limit", MAX_DOCUMENT_BYTES) < self.allowance.document_bytes)


def add_totals(totals: dict[str, int], batch: Batch) -> None:
    totals["documents"] += len(batch.offsets) - 1 - batch.continued
    totals["bytes"] += len(batch.data)
    without_text = int(np.count_nonzero(batch.offsets[1:] == batch.offsets[:-1]))  # skipped rows too
    totals["empty"] += without_text - batch.skipped - batch.left_out_count
    totals["skipped"] += batch.skipped


def require_memory(
    budget: Budget,
    tasks: Sequence[Task],
    scratch_per_byte: int,
    held: int = 0,
    also: int = 0,
    reading: Reading | None = None,
) -> None:
    """Refuse now a budget that is too small for the tasks beside `held`, or for what `also` needs.

    With `reading`, a refusal first measures the documents that planning did not see.
    """

    def needs(reader: int, longest: int) -> int:
        return max(held + least_memory(tasks, scratch_per_byte, reader, longest), also)

    if budget.allows(least := needs(0, 0)):
        return
    task, cause, found = max(tasks, key=lambda task: task.largest), "", Measured()
    if task.largest > 2 * BATCH_BYTES:
        name = next(part.shard.name for part in task.parts if part.size == task.largest)
        cause = (
            f"{name} is one document of {task.largest:,} bytes; "
            "--lines or --document-separator would cut it. "
        )
    elif reading and reading.on_bad_record != "skip":  # `least` is small here
        found = measure_all(tasks, reading, least)
    if task.largest > MAX_DOCUMENT_BYTES:
        raise BpeError(f"{cause}No budget helps, since a document may have {MAX_DOCUMENT_BYTES:,} bytes.")
    budget.note_text_size(task.largest)
    raise BpeError(f"{cause}{found.refusal(budget, needs)}")


def least_memory(
    tasks: Sequence[Task], scratch_per_byte: int, reader_memory: int = 0, longest: int = 0
) -> int:
    """What one worker needs for any of those tasks, whose documents are known to reach `longest` bytes."""
    per_byte = scratch_per_byte + READER_PER_BYTE
    sizes = (
        max(task.memory, reader_memory)
        + per_byte * min(max(task.largest, longest, 2 * BATCH_BYTES), MAX_DOCUMENT_BYTES)
        for task in tasks
    )
    return LEAST_TABLE_BYTES + max(sizes, default=0)


def corpus_summary(shards: int | None, receipts: Sequence[Receipt]) -> dict[str, Any]:
    """The first lines of a job's summary. It also warns of skipped records."""
    documents, size, empty, skipped = (sum(receipt[name] for receipt in receipts) for name in TOTALS)
    if skipped:
        first = next(receipt for receipt in receipts if receipt["skipped"])["source"]["shards"][0]
        log.warning(
            "Skipped %d bad records, some in %s. Without --on-bad-record skip, the first is named.",
            skipped,
            re.sub(r"^(\.\./)+", "", first),  # a receipt's paths are relative to the output
        )
    return {
        "shards": shards,
        "documents": documents,
        **left_out_summary(receipts),
        "empty documents": empty,
        "skipped records": skipped,
        "bytes": size,
        "dropped bytes": sum(receipt.get("dropped", 0) for receipt in receipts),
        REUSED: sum(isinstance(receipt, ReusedReceipt) for receipt in receipts),
    }


def left_out_summary(receipts: Sequence[Receipt]) -> dict[str, int]:
    """The summary's line for --where and --val-fraction, if either was given."""
    counts = [receipt["left_out"] for receipt in receipts if "left_out" in receipt]
    return {LEFT_OUT: sum(counts)} if counts else {}


def why_no_text(receipts: Sequence[Receipt]) -> str | None:
    """The refusal for a whole corpus that gave no text, or None if it gave some."""
    size, left_out, skipped = (
        sum(receipt.get(name, 0) for receipt in receipts) for name in ("bytes", "left_out", "skipped")
    )
    if size:
        return None
    if left_out:
        return (
            f"No row with text passes --where or --split, which left out {left_out:,}. "
            "Check the spelling and letter case of the values in --where, and the size of --val-fraction."
        )
    if skipped:
        return (
            f"The shards hold no text but for {skipped:,} bad records. "
            "Without --on-bad-record skip, the first is named."
        )
    return "The shards hold no text. Check --shards and --column."
