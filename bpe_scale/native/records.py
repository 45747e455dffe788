"""The memory that kernels work in: arrays, and records, which Python and kernels both read as `row.field`.

    @record
    class Run:
        start: Int32
        count: int              # 64 bits

    cursor = Run()              # one record, all zeros: how a kernel keeps its place between calls
    runs = Records(Run, 1000)   # a table of them: runs[i].count += 1

In a kernel, `runs[i]` is the row itself and not a copy, and `runs[i] = runs[j]` copies a row.
"""

import ctypes
import functools
import mmap
from contextlib import suppress
from typing import Annotated, Any, Generic, TypeVar, cast, dataclass_transform, get_type_hints

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bpe_scale.errors import BpeError

Int32 = Annotated[int, ctypes.c_int32]
Row = TypeVar("Row")

HUGE_PAGE = 2 << 20


@dataclass_transform()
def record(declared: type[Row]) -> type[Row]:
    """Lay a class's fields out as a C struct. Those that are not given start at 0."""
    hints = get_type_hints(declared, include_extras=True)
    fields = [(name, ctypes.c_int32 if hint == Int32 else ctypes.c_int64) for name, hint in hints.items()]
    body = {"_fields_": fields, "__doc__": declared.__doc__, "__module__": declared.__module__}
    return type(declared.__name__, (ctypes.Structure,), body)


@functools.cache
def dtype_of(row: Any) -> np.dtype[Any]:
    """`np.dtype(row)` is the same, but it swallows a Ctrl-C and then returns the dtype of objects."""
    if isinstance(row, np.dtype):
        return row
    return np.dtype([(name, f"i{ctypes.sizeof(kind)}") for name, kind in row._fields_], align=True)


def offset_of(row: type, field: str) -> int:
    """In bytes, for the atomic intrinsics."""
    return int(getattr(row, field).offset)


class Records(Generic[Row]):
    """A flat table of records. NumPy sees a column as `table.array["field"]`."""

    def __init__(self, row: type[Row], rows: int | NDArray[Any]) -> None:
        """That many rows of zeros, or a view of an array's bytes."""
        self._row: Any = row
        dtype = dtype_of(cast(Any, row))
        self.array = rows.view(dtype) if isinstance(rows, np.ndarray) else allocate(rows, dtype)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> Row:
        row: Row = self._row.from_buffer(self.array, range(len(self))[index] * self.array.itemsize)
        return row

    def __setitem__(self, index: int, row: Any) -> None:
        self.array[index] = np.frombuffer(row, self.array.dtype)[0]


def allocate(count: int, dtype: DTypeLike, huge: bool = True) -> NDArray[Any]:
    """Zeros straight from the system: they take memory once touched, and give it back when dropped.

    Large arrays ask for huge pages, which make scattered access about twice as fast. Pass `huge=False`
    for one of which only a small part is used, as a rule.
    """
    size = max(count * np.dtype(dtype).itemsize, 1)
    slack = HUGE_PAGE if huge and size >= HUGE_PAGE else 0
    try:
        pages = mmap.mmap(-1, size + slack, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise BpeError(f"The system refuses {size >> 20}M more memory. Give a smaller --memory.") from None
    if not slack:
        return np.frombuffer(pages, dtype, count)
    with suppress(AttributeError, OSError):  # only some systems have them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count, offset=-np.frombuffer(pages, np.uint8).ctypes.data % HUGE_PAGE)
