"""How a counting task splits its batches, and what it notes on the way."""

from typing import NamedTuple

import numpy as np

from bpe_scale.documents.batch import Batch
from bpe_scale.encoding import missing
from bpe_scale.machine import MIB
from bpe_scale.model.rules import Rules
from bpe_scale.native.kernels import I32
from bpe_scale.runner.task_input import TaskInput
from bpe_scale.splitting.chunks import Chunks
from bpe_scale.splitting.splitter import splitter_for_task
from bpe_scale.store.outputs import Receipt
from bpe_scale.training.count.marks import CutWords

GROUPED_BYTES = 32 * MIB  # under --by: for the buffer beside the smallest table, and for reading the column


class Splitting(NamedTuple):
    """What each task is told."""

    rules: Rules
    byte_ids: I32 = np.arange(256, dtype=np.int32)  # of a model that is to encode the chunks
    drops_missing: bool = False  # whether it leaves out the bytes that it lacks
    parse_special: bool = True
    watches_marks: bool = False  # whether the receipt says how many words the pattern cuts at a mark


class TaskSplitter:
    def __init__(self, task_input: TaskInput, splitting: Splitting) -> None:
        self._input, self._splitting = task_input, splitting
        self._splitter, self._seen = splitter_for_task(splitting.rules, splitting.parse_special), CutWords()
        self._lacks_bytes = splitting.byte_ids.min() < 0

    def split(self, batch: Batch) -> Chunks:
        """Documents with a byte that the model lacks are refused or skipped, unless it drops such bytes."""
        _, chunks = self._checked(batch)
        if self._splitting.watches_marks:
            self._seen.add(chunks)
        return chunks

    def encodable(self, batch: Batch) -> Batch:
        """That check alone, for a task that moves documents out of their batch before it splits them."""
        takes_any_byte = not self._lacks_bytes or self._splitting.drops_missing
        return batch if takes_any_byte else self._checked(batch)[0]

    def receipt(self) -> Receipt:
        seen = self._seen
        return {"words": seen.words, "cut_words": seen.cut} if self._splitting.watches_marks else {}

    def _checked(self, batch: Batch) -> tuple[Batch, Chunks]:
        chunks, byte_ids = self._splitter.split(batch.data, batch.offsets), self._splitting.byte_ids
        if self._lacks_bytes and (count := len(missing.missing_places(byte_ids, chunks))):
            if not self._splitting.drops_missing:
                return self._checked(self._input.skip_or_refuse(batch, missing.refusal(byte_ids, chunks)))
            self._input.dropped_bytes += count
        return batch, chunks
