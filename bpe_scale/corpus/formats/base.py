"""The interface of every format's reader, and what all of them do with a bad record."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.filter.conditions import Unfit, conditions_of
from bpe_scale.corpus.shards import MIB, Allowance, ReaderNeedsMemory, Shard, ShardPart
from bpe_scale.documents.batch import Batch
from bpe_scale.documents.columns import invalid_documents
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.native import reuse
from bpe_scale.settings import MAX_DOCUMENT_BYTES, Reading
from bpe_scale.store.inputs import read_bytes

READER_BUFFERS = "reader"  # in `reuse`. Only the decoder of Parquet's pages leaves any
UNDIVIDED = 1 << 62  # as a task's bytes: the whole shard is one part
CHAT_COLUMNS = (
    {"messages"},
    {"conversations"},
    {"conversation"},
    {"chosen"},
    {"prompt", "completion"},
    {"instruction", "output"},
)

Names = tuple[str, ...]
Where = Callable[[], str]  # a place in a file, such as "line 2"; a function, as finding it can take a scan
Others = Mapping[str, str]  # columns to read beside the text, each with the flag that an error should name

log = logging.getLogger(__name__)


class ObjectReading(Reading):
    """Reading in which a document is a JSON object of several columns, which may hold lists and objects.

    `objects.py` has its readers. A row in which the required columns are all null is empty.
    """

    layouts: tuple[tuple[Names, Names], ...]  # required and optional columns; the first that fits is read
    opaque: Names = ()  # of these, a document says only whether they hold anything
    rivals: Names = ()  # a file with all these columns is refused, since --column must pick one
    paired: Names = ()  # if one of these has a value, the row is not empty

    def layout(self, names: Container[str]) -> tuple[Names, Names]:
        """The required columns, and all that are there to read."""
        for required, optional in self.layouts:
            if all(map(names.__contains__, required)):
                return required, (*required, *filter(names.__contains__, optional))
        return (), ()

    def identity(self) -> list[object]:
        return [*super().identity(), self.layouts]


class RowBatch(NamedTuple):
    table: Any  # a record batch, where the text is a top-level column under the full name that --column gives
    skipped: int
    left_out: int = 0  # rows that fail --where, which the table lacks


class Reader(ABC):
    """Reads one part of a shard, in which every record is one document. Creating a reader opens nothing."""

    def __init__(
        self, part: ShardPart, reading: Reading, allowance: Allowance, keep: Sequence[str], others: Others
    ) -> None:
        """`keep` names the columns for `Batch.kept`, and `others` those for `Batch.others`."""
        self.conditions, self.keep, self.others = conditions_of(reading.where), keep, others
        self.part, self.shard, self.reading, self.memory = part, part.shard, reading, allowance.memory
        self.partition = {column.name: column for column in part.shard.partition}
        self.limit = min(allowance.document_bytes, MAX_DOCUMENT_BYTES)
        self.skips = reading.on_bad_record == "skip"
        self._is_final = allowance.is_final or self.limit == MAX_DOCUMENT_BYTES
        self.warns = True  # of the next record that it skips

    @abstractmethod
    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        """Cut the whole shard into parts of about that much text. Refuse it if a first look shows a fault."""

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """The part's documents in order. A row that fails the conditions is empty, and is `left_out`."""

    @classmethod
    @abstractmethod
    def row_batches(cls, readers: Iterable[Self], column: str) -> Iterator[RowBatch]:
        """The rows that pass, with the text as `column` and the rest in their own types.

        Several small files may share a batch.
        """

    def partition_fails(self, own: Container[str] = ()) -> bool:
        """Whether a partition column fails a condition. The file's `own` columns hide those of their names.

        Like a CSV field, a folder's name has no type of its own.
        """
        fails = False
        for condition in self.conditions:
            if (column := self.partition.get(condition.column)) and column.name not in own:
                try:
                    fails |= not condition.holds_for_csv(column.text)
                except Unfit as unfit:
                    raise unfit.refusal(self.shard.name) from None
        return fails

    def require_memory(self, memory: int, what: str) -> None:
        """Call this before allocating for `what`, such as "its pages".

        `memory` does not count the buffers that an earlier reader left, so they go unless they were taken.
        """
        reuse.take(READER_BUFFERS)
        if memory > self.memory:
            raise ReaderNeedsMemory(f"{self.shard.name} needs {-(-memory // MIB)}M for {what}.", memory)

    def checked(self, batch: Batch, where: Callable[..., str], encoding: str | None, remedy: str) -> Batch:
        """Refuse or skip documents that are too large or, if the source has an `encoding`, are not valid.

        `where(index, offset=0)` is the place of a byte of a document.
        """
        if len(batch.data) > self.limit and (large := np.diff(batch.offsets) > self.limit).any():
            self.oversized(partial(where, int(large.argmax())))
            batch = batch.skipping(np.flatnonzero(large).tolist())
        if encoding and (invalid := invalid_documents(batch)):
            first_fault = partial(where, *min(invalid.items()))
            self.bad_record(first_fault, f"the text is not valid {encoding}", remedy)
            batch = batch.skipping([*invalid])
        return batch._replace(locate=lambda index: f"{self.shard.name}, {where(index)}")

    def bad_record(self, where: Where, cause: str, remedy: str) -> None:
        """Return only if the record is to be skipped."""
        if not self.skips:
            raise self.refusal(where, cause, f"{remedy}, or pass --on-bad-record skip")
        if self.warns:
            log.warning("Skipping %s, %s: %s. More may follow.", self.shard.name, where(), cause)
            self.warns = False

    def oversized(self, where: Where) -> None:
        """For a document over the limit. Return only if it is to be skipped."""
        bound, remedy = "that a document may have", "split the document"
        if self.shard.format == "text":
            remedy = "cut the file into documents with --lines or --document-separator"
        if self.limit < MAX_DOCUMENT_BYTES:
            bound, remedy = "that fit the memory budget", f"raise --memory, or {remedy}"
        cause = f"the document is larger than the {self.limit:,} bytes {bound}"
        message = str(self.refusal(where, cause, remedy.capitalize()))
        if not (self.skips and self._is_final):
            raise DocumentTooLarge(message)
        log.warning("Skipping %s", message)

    def refusal(self, where: Where, cause: str, remedy: str) -> BpeError:
        return BpeError(f"{self.shard.name}, {where()}: {cause}. {remedy}.")


def chat_remedies(columns: Iterable[str]) -> list[str]:
    holds_chats = any(map({*columns}.issuperset, CHAT_COLUMNS))
    return ["It holds conversations, which `encode` reads with --chat"] if holds_chats else []


def refuse_lfs_pointer(shard: Shard) -> None:
    if read_bytes(shard.file, 0, 64).startswith(b"version https://git-lfs."):
        raise BpeError(f"{shard.name} is a Git LFS pointer, not the data. Fetch that with `git lfs pull`.")


@contextmanager
def decoding(shard: Shard, where: Where = str) -> Iterator[None]:
    """Turn Arrow's errors, which name no file, into refusals."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise BpeError(
            f"{shard.name} is damaged or cut short{where()}, or is not what its name says ({cause}). "
            "Fetch or write it again."
        ) from None


def listing(names: Iterable[str]) -> str:
    quoted = [f'"{name[:60]}"' for name in names]
    if len(quoted) > 12:
        quoted[11:] = [f"{len(quoted) - 11:,} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))
