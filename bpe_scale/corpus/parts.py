"""What the formats share: a range of a shard, how ranges are cut, and what happens to a bad record."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.batch import offsets_of
from bpe_scale.corpus.names import Shard
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.settings import MAX_DOCUMENT_BYTES, Reading

MIB = 1 << 20
POINTER_SIZES = range(120, 150)  # of a Git LFS pointer

log = logging.getLogger(__name__)


class Part(NamedTuple):
    shard: Shard
    start: int  # row groups, record batches or bytes, by the format
    stop: int
    size: int  # bytes of text, estimated
    memory: int  # the most that reading holds at once, estimated, beside a document larger than a batch
    digest: str = ""  # of whatever planning has read of the shard
    is_planned: bool = True  # else it is the whole of a small file, which planning did not open


class Allowance(NamedTuple):
    """What a worker lets its reader hold."""

    document_bytes: int = MAX_DOCUMENT_BYTES
    memory: int = 1 << 62  # for pages, windows and buffers, beside a document larger than a batch
    is_final: bool = True  # else a longer document is worth another try with fewer workers


def even_runs(sizes: Sequence[int], task_bytes: int) -> list[tuple[int, int]]:
    """Cut items into runs of nearly equal size. No items make one empty run."""
    ends = offsets_of(sizes)
    count = min(max(round(int(ends[-1]) / task_bytes), 1), max(len(sizes), 1))
    middles = (ends[:-1] + ends[1:]) / 2
    edges = {0, len(sizes), *middles.searchsorted(np.arange(1, count) * (ends[-1] / count)).tolist()}
    return list(pairwise(sorted(edges))) or [(0, 0)]


def refuse_pointer(shard: Shard, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs."):
        raise BpeError(f"{shard.name} is a Git LFS pointer, not the data. Fetch that with `git lfs pull`.")


@contextmanager
def decoding(shard: Shard, place: Callable[[], str] = str) -> Iterator[None]:
    """Turn Arrow's errors, which name no file, into refusals."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise BpeError(
            f"{shard.name} is damaged or cut short{place()}, or is not what its name says ({cause}). "
            "Fetch or write it again."
        ) from None


class ReaderNeedsMemory(BpeError):
    """Reading needs `memory` bytes, which is more than planning estimated. The job then plans for that."""

    def __init__(self, cause: str, memory: int) -> None:
        super().__init__(cause, memory)
        self.cause, self.memory = cause, memory

    def __str__(self) -> str:
        return self.cause


class Guard:
    """Judges the records of one part. A place is a function, because finding a true line can take a scan."""

    def __init__(self, shard: Shard, reading: Reading, allowance: Allowance) -> None:
        self.shard, self.reading, self.memory = shard, reading, allowance.memory
        self.limit = min(allowance.document_bytes, MAX_DOCUMENT_BYTES)
        self._is_final = allowance.is_final or self.limit == MAX_DOCUMENT_BYTES
        self.skips = reading.on_bad_record == "skip"
        self._warned = False

    def bad_record(self, place: Callable[[], str], cause: str, remedy: str = "Repair it") -> None:
        """Return only if the record is to be skipped."""
        if not self.skips:
            raise BpeError(f"{self.shard.name}, {place()}: {cause}. {remedy}, or pass --on-bad-record skip.")
        if not self._warned:
            log.warning("Skipping %s, %s: %s. More may follow.", self.shard.name, place(), cause)
            self._warned = True

    def require_memory(self, memory: int, what: str) -> None:
        """Call this before allocating for `what`, such as "its pages", that planning may not have seen."""
        if memory > self.memory:
            raise ReaderNeedsMemory(f"{self.shard.name} needs {-(-memory // MIB)}M for {what}.", memory)

    def oversized(self, place: Callable[[], str]) -> None:
        """For a document over the limit. Return only if it is to be skipped."""
        refusal = self.too_large(place())
        if not (self.skips and self._is_final):
            raise refusal
        log.warning("Skipping %s", refusal)

    def too_large(self, place: str) -> BpeError:
        remedies = ["raise --memory"] if self.limit < MAX_DOCUMENT_BYTES else []
        bound = "that fit the memory budget" if remedies else "that a document may have"
        if self.shard.format == "text":
            remedies.append("cut the file into documents with --lines or --document-separator")
        else:
            remedies.append("split the document")
        remedy = ", or ".join(remedies)
        return DocumentTooLarge(
            f"{self.shard.name}, {place}: the document is larger than the {self.limit:,} bytes {bound}. "
            f"{remedy[0].upper()}{remedy[1:]}."
        )
