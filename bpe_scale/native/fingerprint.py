"""A hash of all that a kernel's machine code depends on, and of little else.

It covers the compiler, the arguments' layout, and the bytecode and constants of every function that the
kernel reaches. Comments, docstrings, line numbers and the rest of a file do not count.
"""

import dis
import functools
from collections.abc import Container
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from bpe_scale.native import intrinsics
from bpe_scale.store.files import checksum


def fingerprint(kernel: Any, parameters: list[Any], inlined: Container[Any]) -> str:
    reached = [kernel]

    def spell(value: Any, names: tuple[str, ...] = ()) -> object:
        """`names` are the attributes that may be read from a module or class."""
        if isinstance(value, FunctionType) and (value in inlined or value.__module__ == intrinsics.__name__):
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
