"""In place of memory maps, for token files in a bucket: arrays that fetch the slices asked for."""

import functools
from bisect import bisect_right
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.store.fetch import BLOCK_BYTES, CachedObject
from bpe_scale.tokens.layout import OFFSET_DTYPE
from bpe_scale.tokens.read.manifest import Layout

PAGE = BLOCK_BYTES // OFFSET_DTYPE.itemsize  # offsets
PAGES_IN_MEMORY = 256  # for all folders together


class FetchedArray:
    def __init__(self, layout: Layout, source: CachedObject, dtype: np.dtype[Any]) -> None:
        self._layout, self._read_at, self._dtype, self._width = layout, source.read_at, dtype, dtype.itemsize
        self.length = source.file.size // dtype.itemsize

    def __getitem__(self, part: slice) -> NDArray[Any]:
        """The slice must lie within the file."""
        start = part.start * self._width
        try:
            return np.frombuffer(self._read_at(start, part.stop * self._width - start), self._dtype)
        except BpeError:
            with self._layout.noticing_replacement():
                raise


class FetchedOffsets:
    """Every sample searches these, so the pages last used stay in memory."""

    def __init__(self, values: FetchedArray) -> None:
        self._values, self._pages = values, range(-(-values.length // PAGE))
        self._first_of = functools.cache(lambda page: int(_page(values, page)[0]))

    def __getitem__(self, part: slice) -> NDArray[Any]:
        page, start = divmod(part.start, PAGE)
        stop = start + part.stop - part.start
        return _page(self._values, page)[start:stop] if stop <= PAGE else self._values[part]

    def searchsorted(self, position: int, side: Literal["right"]) -> int:
        page = bisect_right(self._pages, position, 1, key=self._first_of) - 1
        return page * PAGE + int(_page(self._values, page).searchsorted(position, side))


@functools.lru_cache(PAGES_IN_MEMORY)
def _page(values: FetchedArray, number: int) -> NDArray[np.int64]:
    return values[number * PAGE : min((number + 1) * PAGE, values.length)]
