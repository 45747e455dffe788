"""Kernels: plain Python loops that Numba compiles once, and that later runs load as machine code.

Importing Numba and waking its cache costs each process about 0.7 s and 100 MB. So it runs only once, in
another process (see `compiling`). The object code is kept on disk and called through ctypes, without the GIL.

The rules inside a kernel:

- An argument is an `int`, a flat array (`U8`, `I32`, ..., `Records[...]`), a `@record`, or a `NamedTuple`
  of those. The result is an `int`.
- Every value is a signed 64-bit integer: reading an array widens, writing truncates. `+`, `-` and `*`
  must not overflow; hash with `intrinsics.fold`.
- An array has `a[i]`, `len(a)` and the `intrinsics`, and nothing else. No index is negative or checked,
  unless NUMBA_BOUNDSCHECK=1 is set.
- Nothing is allocated or raised: the Python wrapper does both.
- It may call functions that are marked `@inline`.
"""

import ctypes
import functools
import inspect
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from bpe_scale.forks import no_fork
from bpe_scale.lazy import lazy
from bpe_scale.native.compiling import announce, compile_kernel
from bpe_scale.native.records import Records
from bpe_scale.store.cache import cached
from bpe_scale.store.files import checksum

U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]
U32 = NDArray[np.uint32]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])
Native = Callable[[bytes], int]
Leaf = np.dtype[Any] | type | None  # an array of that element, a record, or an int
Shape = Leaf | tuple[Any, list[Any]]  # or a NamedTuple with its fields

CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0"

_DTYPES: dict[Any, str] = {U8: "u1", U16: "u2", U32: "u4", I32: "i4", I64: "i8"}
_inlined: set[Callable[..., Any]] = set()
_engines: list[Any] = []  # machine code lives as long as its engine


def inline(function: Function) -> Function:
    """Mark a function that only kernels call. It is compiled into each of them."""
    _inlined.add(function)
    return function


def _describe(annotation: Any) -> Any:
    if annotation is int:
        return None
    if annotation in _DTYPES:
        return np.dtype(_DTYPES[annotation])
    if get_origin(annotation) is Records:
        return np.dtype(get_args(annotation)[0])
    if issubclass(annotation, ctypes.Structure):
        return annotation
    return annotation, [_describe(field) for field in get_type_hints(annotation).values()]


def _leaves(shapes: list[Shape]) -> Iterator[Leaf]:
    for shape in shapes:
        yield from _leaves(shape[1]) if isinstance(shape, tuple) else [shape]


def _spell(shapes: list[Shape]) -> list[object]:
    return [
        (shape[0]._fields, _spell(shape[1])) if isinstance(shape, tuple) else np.dtype(shape)
        for shape in shapes
    ]


def _pack(values: Iterable[Any], expected: Iterator[Any], words: list[int]) -> list[int]:
    """As the compiled code reads them: an int, a record's address, or an array's address and length."""
    for value in values:
        if isinstance(value, tuple):
            _pack(value, expected, words)
        elif (dtype := next(expected)) is None:
            words.append(value)
        elif type(value) is dtype:
            words.append(ctypes.addressof(value))
        elif (array := getattr(value, "array", value)).dtype == dtype and array.flags.c_contiguous:
            words += array.ctypes.data, array.size
        else:
            raise TypeError(f"a kernel needs a contiguous {dtype} array, not {value!r}")
    return words


class kernel(Generic[Arguments]):
    """Decorator for a module's function that Python calls and that runs as machine code."""

    def __init__(self, function: Callable[Arguments, int]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> int:
        return self.load()(self._frame(arguments))

    def bind(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> Callable[[], int]:
        """Fix the arguments, for a call of 0.3 µs in place of 1 µs an array. Vary what the arrays hold."""
        call = functools.partial(self.load(), self._frame(arguments))
        call.keeps_alive = arguments  # type: ignore[attr-defined]
        return call

    def load(self) -> Native:
        return self._native

    def _frame(self, arguments: tuple[Any, ...]) -> bytes:
        leaves, layout = self._signature
        return layout.pack(*_pack(arguments, iter(leaves), []))

    @lazy
    def _parameters(self) -> list[Shape]:
        return [_describe(hint) for name, hint in get_type_hints(self.function).items() if name != "return"]

    @lazy
    def _signature(self) -> tuple[list[Leaf], struct.Struct]:
        leaves = list(_leaves(self._parameters))
        return leaves, struct.Struct("".join("qq" if isinstance(leaf, np.dtype) else "q" for leaf in leaves))

    @lazy
    def _native(self) -> Native:
        with no_fork():  # also one thread at a time, which the compiler needs
            if CHECKED:
                from bpe_scale.native import compiler

                announce()
                return compiler.checked(self.function, self._parameters, _inlined)
            module, name, key = self.function.__module__, self.function.__name__, self.fingerprint()
            return _link(cached(f"{name}-{key}.o", lambda: compile_kernel(module, name, key)))

    def object_code(self) -> bytes:
        with no_fork():
            from bpe_scale.native import compiler

        return bytes(compiler.object_code(self.function, self._parameters, _inlined, _machine()))

    def fingerprint(self) -> str:
        """Covers the processor, the arguments, and every source file and constant that the kernel reaches."""
        here = Path(__file__)
        files = {here, here.with_name("compiler.py"), here.with_name("intrinsics.py")}
        facts: list[object] = [llvmlite.__version__, _processor(), _spell(self._parameters)]
        reached: list[Any] = [self.function]
        for function in reached:
            files.add(Path(inspect.getfile(function)))
            for name in function.__code__.co_names:
                value = function.__globals__.get(name)
                facts.append(value if isinstance(value, int) else getattr(value, "_fields", None))
                if inspect.isfunction(value) and value in _inlined and value not in reached:
                    reached.append(value)
        return checksum(repr(facts).encode() + b"".join(file.read_bytes() for file in sorted(files)))


@functools.cache
def _processor() -> tuple[str, str]:
    """Its name and features. Numba's own variables override them."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=3, codemodel="jitdefault", jit=True)


def _link(code: bytes) -> Native:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(engine.get_function_address("entry"))
