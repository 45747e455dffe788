"""The arrays that kernels work in."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bpe_scale.errors import BpeError

HUGE_PAGE = 2 << 20


def allocate(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros straight from the system: they take memory once touched, and give it back when dropped.

    Large arrays ask for huge pages, which make scattered access about twice as fast.
    """
    size = max(count * np.dtype(dtype).itemsize, 1)
    slack = HUGE_PAGE if size >= HUGE_PAGE else 0
    try:
        pages = mmap.mmap(-1, size + slack, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise BpeError(f"The system refuses {size >> 20}M more memory. Give a smaller --memory.") from None
    if not slack:
        return np.frombuffer(pages, dtype, count)
    with suppress(AttributeError, OSError):  # only some systems have them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count, offset=-np.frombuffer(pages, np.uint8).ctypes.data % HUGE_PAGE)
