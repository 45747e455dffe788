"""Random access to a token folder through memory maps. A position counts ids over all documents joined."""

import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike
from bpe_scale.store.buckets import BucketPath, listed_sizes
from bpe_scale.store.fetch import CachedObject, pickled_path
from bpe_scale.tokens.layout import OFFSET_DTYPE
from bpe_scale.tokens.read.fetched import FetchedArray, FetchedOffsets
from bpe_scale.tokens.read.manifest import Layout, StoredFile, read_layout

Ids = NDArray[np.unsignedinteger[Any]]
MAPPED_FILES = 8192  # for all folders together; Linux allows a process 65,530 maps

# The process's maps, oldest first, each as its folder and the file's name. A folder's maps end with it.
_maps: "deque[tuple[weakref.ref[MappedFolder], str]]" = deque()


class TaskSlice(NamedTuple):
    """A range of one task's ids."""

    task: int
    start: int
    stop: int


class DocumentSlice(NamedTuple):
    """A range of one document's ids."""

    document: int
    start: int
    stop: int


class MappedFolder:
    """Files are mapped on first use. Those in a bucket are fetched as far as they are used."""

    def __init__(self, folder: PathLike | BucketPath, fingerprint: str | None = None) -> None:
        """With the `fingerprint` of an earlier opening, a folder that has changed since is refused."""
        self.layout = layout = read_layout(folder)
        if fingerprint is not None and fingerprint != layout.fingerprint():
            raise layout.replaced()
        with layout.noticing_replacement():
            listed = listed_sizes(layout.folder)
            for file in (file for task in layout.tasks for file in task.files):
                if listed.get(file.name) != file.size:
                    file.check_size()
        self._first_documents = [0, *accumulate(task.documents for task in layout.tasks)]
        self._first_tokens = [0, *accumulate(task.tokens for task in layout.tasks)]
        self.documents, self.tokens = self._first_documents[-1], self._first_tokens[-1]
        self._arrays: dict[str, NDArray[Any]] = {}  # by the name of the mapped file

    def locate(self, document: int) -> tuple[int, int]:
        """The document's task, and its number there."""
        task = bisect_right(self._first_documents, document) - 1
        return task, document - self._first_documents[task]

    def document(self, document: int) -> TaskSlice:
        task, row = self.locate(document)
        files = self.layout.tasks[task]
        start, stop = self._mapped(files.offsets)[row : row + 2].tolist()
        if not 0 <= start <= stop <= files.tokens:
            raise files.offsets.damaged(f"document {document:,} lies outside its ids")
        return TaskSlice(task, start, stop)

    def task_slices(self, start: int, stop: int) -> Iterator[TaskSlice]:
        """Those that hold a range of positions."""
        while start < stop:
            task = bisect_right(self._first_tokens, start) - 1
            first, end = self._first_tokens[task], min(stop, self._first_tokens[task + 1])
            yield TaskSlice(task, start - first, end - first)
            start = end

    def document_slices(self, parts: Iterable[TaskSlice]) -> Iterator[DocumentSlice]:
        """The slices, cut where documents end."""
        for task, start, stop in parts:
            file = self.layout.tasks[task].offsets
            offsets = self._mapped(file)
            first = max(int(offsets.searchsorted(start, "right")) - 1, 0)
            bounds = offsets[first : min(int(offsets.searchsorted(stop - 1, "right")) + 1, file.length)]
            lengths = bounds[1:] - bounds[:-1]
            if not len(lengths) or lengths.min() < 0 or bounds[0] > start or bounds[-1] < stop:
                raise file.damaged("its offsets fall or do not cover its ids")
            for row in lengths.nonzero()[0].tolist():
                document, offset = self._first_documents[task] + first + row, bounds.item(row)
                yield DocumentSlice(document, max(start - offset, 0), min(stop - offset, lengths.item(row)))

    def ids(self, part: TaskSlice) -> Ids:
        return self._mapped(self.layout.tasks[part.task].ids)[part.start : part.stop]

    def mask(self, part: TaskSlice) -> NDArray[np.bool_]:
        file = self.layout.tasks[part.task].mask
        if file is None:
            return np.ones(part.stop - part.start, np.bool_)
        return self._mapped(file)[part.start : part.stop]

    def reference(self) -> tuple[str | BucketPath, str]:
        """The arguments that open these same files again. A pickle holds no more of a folder."""
        return pickled_path(self.layout.folder), self.layout.fingerprint()

    def __setstate__(self, reference: tuple[str, str]) -> None:
        """For the pickles of version 0.1."""
        MappedFolder.__init__(self, *reference)

    def _mapped(self, file: StoredFile) -> NDArray[Any]:
        """In a bucket, it is an object that can only be sliced and, for offsets, searched."""
        array = self._arrays.get(file.name)
        if array is None:
            _maps.append((weakref.ref(self), file.name))
            array = self._arrays[file.name] = _map(self.layout, file)
            while len(_maps) > MAPPED_FILES:
                owner, name = _maps.popleft()
                if folder := owner():
                    folder._arrays.pop(name, None)
        return array


def _map(layout: Layout, file: StoredFile) -> Any:
    """Arrow's map outlives its descriptor, where Python's keeps one open for as long as any view lives."""
    with layout.noticing_replacement():
        path = file.check_size()
        if isinstance(path, BucketPath):
            values = FetchedArray(layout, CachedObject(path, file.size, file.checksum), file.dtype)
            return FetchedOffsets(values) if file.dtype == OFFSET_DTYPE else values
    if file.size == 0:
        return np.frombuffer(b"", file.dtype)
    try:
        with pa.memory_map(bytes(path)) as mapped:
            return np.frombuffer(mapped.read_buffer(), file.dtype)
    except OSError as error:
        raise BpeError(
            f"Cannot map {path} ({error}). Check its permissions, and copy the documents that you keep: "
            "a view holds its file's map, and the system limits those."
        ) from None
