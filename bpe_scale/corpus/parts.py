"""A part of a shard, and the memory that reading one may take."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from bpe_scale.corpus.batch import offsets_of
from bpe_scale.corpus.names import Shard
from bpe_scale.errors import BpeError
from bpe_scale.settings import MAX_DOCUMENT_BYTES

MIB = 1 << 20


class Boundaries(Protocol):
    """Finds boundaries. Each follows a mark, such as a line end, which may be empty."""

    @property
    def reach(self) -> int:
        """The most bytes that decide a boundary, on either side of its mark's start."""

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        """The first boundary whose mark starts in that range, of those that hold whatever precedes `text`.

        With `start` 0, `text` must not begin inside a mark.
        """

    def last(self, text: bytes) -> int:
        """The last boundary, or 0, of a text that does not begin inside a mark. More text may follow."""


class Part(NamedTuple):
    """A range of a shard that can be read without the rest."""

    shard: Shard
    start: int  # row groups, record batches or bytes, by the format
    stop: int
    size: int  # bytes of text, estimated
    memory: int  # the most that reading holds at once, estimated, beside a document larger than a batch
    digest: str = ""  # of whatever planning has read of the shard
    is_planned: bool = True  # else it is the whole of a small file, which planning did not open
    cuts: Boundaries | None = None  # where a text file that is one document may be cut into pieces


class Allowance(NamedTuple):
    """What a worker lets its reader hold."""

    document_bytes: int = MAX_DOCUMENT_BYTES
    memory: int = 1 << 62  # for pages, windows and buffers, beside a document larger than a batch
    is_final: bool = True  # else a longer document is worth another try with fewer workers


class ReaderNeedsMemory(BpeError):
    """Reading needs `memory` bytes, which is more than planning estimated. The job then plans for that."""

    def __init__(self, cause: str, memory: int = 0) -> None:
        super().__init__(cause)
        self.memory = memory  # unpickling passes only the cause, and then restores this


def even_ranges(sizes: Sequence[int], task_bytes: int) -> list[tuple[int, int]]:
    """Cut items into ranges of nearly equal size. No items make one empty range."""
    ends = offsets_of(sizes)
    count = min(max(round(int(ends[-1]) / task_bytes), 1), max(len(sizes), 1))
    middles = (ends[:-1] + ends[1:]) / 2
    bounds = {0, len(sizes), *middles.searchsorted(np.arange(1, count) * (ends[-1] / count)).tolist()}
    return list(pairwise(sorted(bounds))) or [(0, 0)]
