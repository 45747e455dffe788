"""Read token files from start to end in bounded memory, checking them on the way.

Nothing is mapped here, so the pages that were read do not count towards the process's memory. From a
bucket, only the offsets and masks that each loader process indexes go through the cache.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from bpe_scale.store.files import explained
from bpe_scale.tokens.batch import TokenBatch
from bpe_scale.tokens.read.manifest import Layout, StoredFile, TaskFiles

Read = Callable[[int], NDArray[Any]]  # gives a file's next values, that many
BLOCK_TOKENS = 1 << 20
BLOCK_DOCUMENTS = 1 << 17


def read_lengths(task: TaskFiles, cache: bool = False) -> Iterator[NDArray[np.int64]]:
    """The lengths of a task's documents, many at a time."""
    with _reader(task.offsets, cache) as read:
        if (bounds := read(1))[0] != 0:
            raise task.offsets.damaged("it does not start at 0")
        for done in range(0, task.documents, BLOCK_DOCUMENTS):
            bounds = np.concatenate((bounds[-1:], read(min(BLOCK_DOCUMENTS, task.documents - done))))
            if (bounds[:-1] > bounds[1:]).any() or bounds[-1] > task.tokens:
                raise task.offsets.damaged("its offsets fall or pass the last token")
            yield np.diff(bounds)
        if bounds[-1] != task.tokens:
            raise task.offsets.damaged("its last offset is not the number of tokens")


def length_blocks(layouts: Iterable[Layout]) -> Iterator[NDArray[np.int64]]:
    for layout in layouts:
        with layout.noticing_replacement():
            for task in layout.tasks:
                yield from read_lengths(task, cache=True)


def read_batches(layout: Layout) -> Iterator[TokenBatch]:
    """The documents that have tokens. A batch holds at most BLOCK_TOKENS, or one larger document."""
    for task in layout.tasks:
        with layout.noticing_replacement(), _reader(task.ids, vocab_size=layout.vocab_size) as read:
            for lengths in read_lengths(task):
                ends = lengths[lengths > 0].cumsum()
                while len(ends):
                    count = max(1, int(ends.searchsorted(BLOCK_TOKENS, "right")))
                    yield TokenBatch(read(ends[count - 1]), ends[:count])
                    ends = ends[count:] - ends[count - 1]


def read_masks(layout: Layout) -> Iterator[NDArray[np.bool_]]:
    """The masks of all the documents joined, many values at a time."""
    with layout.noticing_replacement():
        for task in layout.tasks:
            if task.mask:
                yield from read_values(task.mask, cache=True)


def read_values(
    file: StoredFile, cache: bool = False, vocab_size: int | None = None
) -> Iterator[NDArray[Any]]:
    """Any file, whatever the offsets say."""
    with _reader(file, cache, vocab_size) as read:
        for done in range(0, file.length, BLOCK_TOKENS):
            yield read(min(BLOCK_TOKENS, file.length - done))


@contextmanager
def _reader(file: StoredFile, cache: bool = False, vocab_size: int | None = None) -> Iterator[Read]:
    """The block must read the whole file. `vocab_size` is for a file of ids."""
    digest = xxhash.xxh3_64()

    def read(count: int) -> NDArray[Any]:
        content = source.read(count * file.dtype.itemsize)
        if len(content) != count * file.dtype.itemsize:
            raise file.damaged("it ends early")
        digest.update(content)
        values = np.frombuffer(content, file.dtype)
        if vocab_size is not None and (largest := int(values.max())) >= vocab_size:
            raise file.damaged(f"the id {largest:,} is outside the vocabulary")
        return values

    with explained(file.path, "read"), file.open(cache) as source:
        yield read
    if digest.hexdigest() != file.checksum:
        raise file.damaged("its checksum is not the manifest's")


class Lengths(NamedTuple):
    """Of documents, in tokens. A percentile is the least length that holds that share of the documents."""

    median: int
    percentile_99: int
    longest: int

    def __str__(self) -> str:
        return f"median {self.median:,}, 99th percentile {self.percentile_99:,}, longest {self.longest:,}"


def document_lengths(layouts: Iterable[Layout]) -> Lengths:
    """Empty documents do not count. Memory grows only with the number of distinct lengths."""
    counts: Counter[int] = Counter()
    for block in length_blocks(layouts):
        values, times = np.unique(block[block > 0], return_counts=True)
        counts.update(dict(zip(values.tolist(), times.tolist(), strict=True)))
    if not counts:
        return Lengths(0, 0, 0)
    found = np.percentile([*counts], (50, 99, 100), method="inverted_cdf", weights=[*counts.values()])
    return Lengths(*found.tolist())
