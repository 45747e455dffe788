"""Kernels: plain Python loops that are compiled ahead of time, and called through ctypes without the GIL.

docs/kernels.md describes the build. The rules inside a kernel:

- An argument is an `int`, a flat array (`U8`, `I32`, ..., `Records[...]`), a `@record`, or a `NamedTuple`
  of those. The result is an `int`.
- Every value is a signed 64-bit integer: reading an array widens, writing truncates. `+`, `-` and `*`
  must not overflow; hash with `intrinsics.fold`.
- An array has `a[i]`, `len(a)` and the `intrinsics`, and nothing else. No index is negative or checked,
  unless BPE_SCALE_BOUNDSCHECK=1 is set.
- Nothing is allocated or raised: the Python wrapper does both.
- It may call functions that are marked `@inline`.
"""

import ctypes
import dis
import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from bpe_scale.forks import lazy
from bpe_scale.native import intrinsics, loader
from bpe_scale.native.records import Records, dtype_of
from bpe_scale.store.files import checksum

U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]
U32 = NDArray[np.uint32]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])
Leaf = np.dtype[Any] | type | None  # an array of that element, a record, or an int
Shape = Leaf | tuple[Any, list[Any]]  # or a NamedTuple with its fields

_DTYPES: dict[Any, str] = {U8: "u1", U16: "u2", U32: "u4", I32: "i4", I64: "i8"}
INLINED: set[Callable[..., Any]] = set()


def inline(function: Function) -> Function:
    """Mark a function that only kernels call. It is compiled into each of them."""
    INLINED.add(function)
    return function


def _describe(annotation: Any) -> Any:
    if annotation is int:
        return None
    if annotation in _DTYPES:
        return np.dtype(_DTYPES[annotation])
    if get_origin(annotation) is Records:
        return dtype_of(get_args(annotation)[0])
    if issubclass(annotation, ctypes.Structure):
        return annotation
    return annotation, [_describe(field) for field in get_type_hints(annotation).values()]


def _leaves(shapes: list[Shape]) -> Iterator[Leaf]:
    for shape in shapes:
        yield from _leaves(shape[1]) if isinstance(shape, tuple) else [shape]


def _pack(values: Iterable[Any], expected: Iterator[Any], words: list[int]) -> list[int]:
    """As the compiled code reads them: an int, a record's address, or an array's address and length."""
    for value in values:
        if isinstance(value, tuple):
            _pack(value, expected, words)
        elif (dtype := next(expected)) is None:
            words.append(value)
        elif type(value) is dtype:
            words.append(ctypes.addressof(value))
        else:
            array = getattr(value, "array", value)
            if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.c_contiguous):
                raise TypeError(f"a kernel needs a contiguous {dtype} array, not {value!r}")
            # As PyArray_DATA does, in NumPy's stable ABI. `array.ctypes.data` takes nine times as long.
            words += ctypes.c_int64.from_address(id(array) + object.__basicsize__).value, array.size
    return words


class kernel(Generic[Arguments]):
    """Decorator for a module's function that Python calls and that runs as machine code."""

    def __init__(self, function: Callable[Arguments, int]) -> None:
        self.function = function
        self.name = f"{function.__module__}.{function.__name__}"
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> int:
        return self._native(self._frame(arguments))

    def bind(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> Callable[[], int]:
        """Fix the arguments, for a call of 0.3 µs in place of 1 µs an array. Vary what the arrays hold."""
        call = functools.partial(self._native, self._frame(arguments))
        call.keeps_alive = arguments  # type: ignore[attr-defined]
        return call

    def _frame(self, arguments: tuple[Any, ...]) -> bytes:
        leaves, layout = self._signature
        return layout.pack(*_pack(arguments, iter(leaves), []))

    @lazy
    def parameters(self) -> list[Shape]:
        return [_describe(hint) for name, hint in get_type_hints(self.function).items() if name != "return"]

    @lazy
    def _signature(self) -> tuple[list[Leaf], struct.Struct]:
        leaves = list(_leaves(self.parameters))
        return leaves, struct.Struct("".join("qq" if isinstance(leaf, np.dtype) else "q" for leaf in leaves))

    @lazy
    def fingerprint(self) -> str:
        return _fingerprint(self.function, self.parameters)

    @lazy
    def _native(self) -> Callable[[bytes], int]:
        return loader.find(self.name, self.fingerprint if loader.IN_CHECKOUT else None)


def _fingerprint(entry: Any, parameters: list[Shape]) -> str:
    """A hash of all that a kernel's machine code depends on, and of little else.

    It covers the compiler, the arguments' layout, and the bytecode and constants of every function that the
    kernel reaches. Comments, docstrings, line numbers and the rest of a file do not count.
    """
    reached = [entry]

    def spell(value: Any, names: tuple[str, ...] = ()) -> object:
        """`names` are the attributes that may be read from a module or class."""
        if isinstance(value, FunctionType) and (value in INLINED or value.__module__ == intrinsics.__name__):
            if value not in reached:
                reached.append(value)
            return "function", reached.index(value)
        if isinstance(value, ModuleType | type):
            layout = [getattr(value, name, None) for name in ("_fields", "_field_defaults", "_fields_")]
            return layout, [spell(getattr(value, name, None), _without(names, name)) for name in names]
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", None), [spell(item) for item in value]
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        return value if isinstance(value, int | float | str | bytes | np.generic | np.dtype) else None

    facts = [_compiler(), spell(parameters)]
    for function in reached:
        instructions, names = _read(function.__code__)
        used = [function.__globals__.get(name) for name in names]
        used += [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
        facts += instructions, [spell(value, names) for value in used]
    return checksum(repr(facts).encode())


def _without(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(other for other in names if other != name)


@functools.cache
def _read(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """A hash of the instructions, and the names that they use. `dis` would take ten times as long."""
    inner = {value: _read(value) for value in code.co_consts if isinstance(value, CodeType)}
    constants = [inner.get(value, value) for value in code.co_consts]
    pairs = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    steps = [(op, constants[at] if op in dis.hasconst else at) for op, at in pairs if op]
    if steps[1][0] == dis.opmap["NOP"]:  # what `python -OO` leaves of a docstring
        del steps[1]
    names = sum((inner_names for _, inner_names in inner.values()), code.co_names)
    arguments = code.co_varnames[: code.co_argcount]
    return checksum(repr([steps, constants[256:], names, arguments]).encode()), names


@functools.cache
def _compiler() -> str:
    return checksum(Path(__file__).with_name("compiler.py").read_bytes())
