"""Read a token folder: documents by index, and windows of a fixed length."""

import functools
import operator
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from numbers import Integral
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike
from bpe_scale.tokens.layout import OFFSET_DTYPE, REMEDY, Layout, StoredFile, read_layout

Ids = NDArray[np.unsignedinteger[Any]]
MAPPED_FILES = 8192  # for each dataset; Linux allows a process 65,530 maps


class OutOfRange(BpeError, IndexError):
    """A refusal that also ends a loop over a sequence."""


class TokenDataset:
    """The documents of a token folder, in the order of the corpus. `data[i]` is a read-only array of ids.

    Files are mapped on first use. A pickle holds only the folder's path and a fingerprint of its contents.
    """

    def __init__(self, folder: PathLike) -> None:
        self._layout = layout = read_layout(folder)
        for segment in layout.segments:
            layout.check_size(segment.ids)
            layout.check_size(segment.offsets)
        self._first_documents = [0, *accumulate(segment.documents for segment in layout.segments)]
        self._first_tokens = [0, *accumulate(segment.tokens for segment in layout.segments)]
        self._mapped = functools.lru_cache(MAPPED_FILES)(functools.partial(_map, layout))

    @property
    def num_tokens(self) -> int:
        return self._first_tokens[-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def vocab_size(self) -> int:
        """Every id is below this."""
        return self._layout.vocab_size

    def windows(self, length: int, stride: int | None = None) -> "Windows":
        """Rows of `length` ids, `stride` apart, over all documents joined. A short tail is dropped."""
        return Windows(self, length, length if stride is None else stride)

    def __len__(self) -> int:
        return self._first_documents[-1]

    def __getitem__(self, index: SupportsIndex) -> Ids:
        document = _position(index, len(self), "document", self._layout)
        number = bisect_right(self._first_documents, document) - 1
        segment, row = self._layout.segments[number], document - self._first_documents[number]
        start, end = self._mapped(segment.offsets, OFFSET_DTYPE)[row : row + 2].tolist()
        if not 0 <= start <= end <= segment.tokens:
            path = self._layout.folder / segment.offsets.name
            raise BpeError(f"{path} is damaged: document {document:,} lies outside its ids. {REMEDY}")
        return self._mapped(segment.ids, self.dtype)[start:end]

    def __iter__(self) -> Iterator[Ids]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<TokenDataset {self._layout.folder}: {len(self):,} documents, {self.num_tokens:,} tokens>"

    def __getstate__(self) -> tuple[str, str]:
        return str(self._layout.folder), self._layout.fingerprint()

    def __setstate__(self, state: tuple[str, str]) -> None:
        TokenDataset.__init__(self, state[0])
        if self._layout.fingerprint() != state[1]:
            raise _replaced(self._layout)

    def _copy(self, start: int, end: int) -> Ids:
        """A range of all the ids joined."""
        pieces = []
        while start < end:
            number = bisect_right(self._first_tokens, start) - 1
            ids = self._mapped(self._layout.segments[number].ids, self.dtype)
            first = self._first_tokens[number]
            pieces.append(ids[start - first : end - first])
            start += len(pieces[-1])
        return np.concatenate(pieces)


class Windows:
    """A map-style dataset. Each row is a new array, since PyTorch warns about read-only ones."""

    def __init__(self, data: TokenDataset, length: int, stride: int) -> None:
        for name, value in ("length", length), ("stride", stride):
            if not isinstance(value, Integral) or value < 1:
                raise BpeError(f"The {name} of a window is {value!r}. Give a whole number of at least 1.")
        self._data, self._length, self._stride = data, int(length), int(stride)

    def __len__(self) -> int:
        return max(0, (self._data.num_tokens - self._length) // self._stride + 1)

    def __getitem__(self, index: SupportsIndex) -> Ids:
        start = _position(index, len(self), "window", self._data._layout) * self._stride
        return self._data._copy(start, start + self._length)

    def __iter__(self) -> Iterator[Ids]:
        return map(self.__getitem__, range(len(self)))


def _position(index: SupportsIndex, count: int, noun: str, layout: Layout) -> int:
    position = operator.index(index)
    if not -count <= position < count:
        raise OutOfRange(f"There is no {noun} {position:,}: {layout.folder} has {count:,}, numbered from 0.")
    return position % count


def _map(layout: Layout, file: StoredFile, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Arrow's map outlives its descriptor, where Python's keeps one open for as long as any view lives."""
    try:
        path = layout.check_size(file)
    except BpeError:
        if read_layout(layout.folder).segments != layout.segments:
            raise _replaced(layout) from None
        raise
    if file.size == 0:
        return np.frombuffer(b"", dtype)
    try:
        with pa.memory_map(bytes(path)) as mapped:
            return np.frombuffer(mapped.read_buffer(), dtype)
    except OSError as error:
        raise BpeError(
            f"Cannot map {path} ({error}). Check its permissions, and copy the documents that you keep: "
            "a view holds its file's map, and the system limits those."
        ) from None


def _replaced(layout: Layout) -> BpeError:
    return BpeError(f"{layout.folder} was replaced after this TokenDataset opened it. Open it again.")
