"""Turn a kernel into machine code. Only the build imports this module, and only this module imports Numba.

Numba sees an array as a `Span`, an address and a length. Unlike its own array type, a span has no
reference count and no negative indices, and yields int64 whatever it holds, so kernels need no casts.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import extending, types

from bpe_scale.native import intrinsics
from bpe_scale.native.kernels import INLINED, kernel
from bpe_scale.native.loader import CHECKED, OUT_OF_BOUNDS

OPTIONS = {"error_model": "numpy", "_nrt": False}
BYTE, HALF, WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Span(types.Type):  # type: ignore[misc]
    def __init__(self, element: np.dtype[Any]) -> None:
        self.element = element
        super().__init__(f"span({element})")


class SpanModel(extending.models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: Span) -> None:
        super().__init__(manager, span, [("data", types.voidptr), ("size", types.int64)])


class Row(types.Type):  # type: ignore[misc]
    """The address of a record."""

    def __init__(self, element: np.dtype[Any]) -> None:
        self.element = element
        super().__init__(f"row({element})")


class RowModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, ir.IntType(8).as_pointer())


class Builder:
    """What an intrinsic emits code with: llvmlite's IRBuilder, and the types that it would have to import."""

    byte, half, word, void = BYTE, HALF, WORD, ir.VoidType()
    integer, vector = ir.IntType, ir.VectorType

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._builder, name)

    def opaque(self, word: Any) -> Any:
        """The same word, of which the optimiser knows nothing: it passes through empty assembly."""
        return self.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [word], side_effect=False)

    def call_llvm(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), operands)


class Array:
    """A span's value, as an intrinsic sees it."""

    def __init__(self, context: Any, builder: Any, span: Span, value: Any) -> None:
        self.context, self.builder, self.value = context, builder, value
        self.width = span.element.itemsize
        self.of_records = span.element.names is not None
        self.signed = span.element.kind == "i"
        self.element = ir.IntType(8 * self.width)
        self.size = builder.extract_value(value, 1)

    def address(self, index: Any, count: Any = None) -> Any:
        """Of element `index`. If the `count` elements from there will be touched, they are bounds-checked."""
        b = self.builder
        if count is not None and CHECKED:
            # Unsigned, a negative index or count is too large.
            count, room = WORD(count) if isinstance(count, int) else count, b.sub(self.size, index)
            with b.if_then(b.or_(b.icmp_unsigned(">", index, self.size), b.icmp_unsigned(">", count, room))):
                self.context.call_conv.return_user_exc(b, IndexError)
        return b.gep(b.extract_value(self.value, 0), [b.mul(index, WORD(self.width))], inbounds=True)

    def load(self, index: Any, kind: Any, size: int) -> Any:
        """A value of `size` bytes, at any alignment."""
        address = self.address(index, size // self.width)
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=1)

    def store(self, index: Any, value: Any, size: int) -> None:
        address = self.address(index, size // self.width)
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()), align=1)


def _define(name: Any, emit: Callable[..., Any], result: str) -> None:
    """Teach Numba a function over spans and integers."""

    def infer(*given: Any) -> Any:
        if name is operator.getitem and isinstance(given[0], Span) and given[0].element.names:
            return Row(given[0].element)
        if any(isinstance(kind, Span) for kind in given) or name in intrinsics.EMITTERS:
            return {"int": types.int64, "none": types.none, "array": given[0]}[result]
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def operand(kind: Any, value: Any) -> Any:
            if isinstance(kind, Span):
                return Array(context, builder, kind, value)
            return value if isinstance(kind, Row) else context.cast(builder, value, kind, types.int64)

        value = emit(Builder(builder), *map(operand, signature.args, values))
        return context.get_dummy_value() if value is None else value

    class Template(numba.core.typing.templates.AbstractTemplate):  # type: ignore[misc]
        key = name

        def generic(self, given: Any, _: Any) -> Any:
            kind = infer(*given)
            return kind and kind(*given)

    numba.core.typing.templates.infer_global(name)(Template)
    first = types.Any if name in intrinsics.EMITTERS else Span
    extending.lower_builtin(name, first, types.VarArg(types.Any))(lower)


def _get(builder: Any, array: Array, index: Any) -> Any:
    if array.of_records:
        return array.address(index, 1)
    value = array.load(index, array.element, array.width)
    return (builder.sext if array.signed else builder.zext)(value, WORD)


def _set(builder: Any, array: Array, index: Any, value: Any) -> None:
    if array.of_records:
        value = builder.load(builder.bitcast(value, array.element.as_pointer()), align=1)
    array.store(index, builder.trunc(value, array.element), array.width)


def _field(builder: Any, row: Any, address: Any, name: str) -> Any:
    kind, offset = row.element.fields[name][:2]
    field = builder.gep(address, [WORD(offset)], inbounds=True)
    return builder.bitcast(field, ir.IntType(8 * kind.itemsize).as_pointer())


def _get_field(_: Any, builder: Any, row: Row, address: Any, name: str) -> Any:
    return builder.sext(builder.load(_field(builder, row, address, name)), WORD)


def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    field = _field(builder, signature.args[0], values[0], name)
    value = context.cast(builder, values[1], signature.args[1], types.int64)
    builder.store(builder.trunc(value, field.type.pointee), field)


class Fields(numba.core.typing.templates.AttributeTemplate):  # type: ignore[misc]
    key = Row

    def generic_resolve(self, row: Row, name: str) -> Any:
        return types.int64 if name in (row.element.names or ()) else None


extending.register_model(Span)(SpanModel)
extending.register_model(Row)(RowModel)
extending.infer_getattr(Fields)
extending.lower_getattr_generic(Row)(_get_field)
extending.lower_setattr_generic(Row)(_set_field)
_define(operator.getitem, _get, "int")
_define(operator.setitem, _set, "none")
_define(len, lambda _, array: array.size, "int")
for _name, (_emit, _result) in intrinsics.EMITTERS.items():
    _define(_name, _emit, _result)


def _numba_type(shape: Any) -> Any:
    if isinstance(shape, tuple):
        return types.BaseTuple.from_types([_numba_type(field) for field in shape[1]], shape[0])
    if isinstance(shape, type):
        return Row(np.dtype(shape))
    return types.int64 if shape is None else Span(shape)


@functools.cache
def _register(function: Any) -> None:
    extending.register_jitable(forceinline=True, **OPTIONS)(function)


@functools.cache
def _lower(declared: kernel[Any]) -> tuple[str, str]:
    """LLVM's text for a function of one address, that of the packed arguments, and that function's name."""
    function = declared.function
    for each in (function, *INLINED):
        _register(each)
    frame = types.Tuple([_numba_type(shape) for shape in declared.parameters])

    def load(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], context.get_value_type(frame).as_pointer()))

    unpack = extending.intrinsic(lambda _, address: (frame(types.intp), load))

    def plain(address: int) -> int:
        return function(*unpack(address))

    def checked(address: int) -> int:
        try:
            return function(*unpack(address))
        except:  # noqa: E722  (to match a class, Numba needs its runtime)
            return OUT_OF_BOUNDS

    compiled = numba.cfunc("int64(intp)", forceinline=True, **OPTIONS)(checked if CHECKED else plain)
    return compiled.inspect_llvm(), compiled.native_name


@functools.cache
def _machine(triple: str, cpu: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # This pass would turn selects in loops into branches. Ours follow the text, and would be mispredicted.
    llvm.set_option("", "-x86-cmov-converter=false")
    return llvm.Target.from_triple(triple).create_target_machine(cpu, opt=3, reloc="pic", codemodel="small")


def object_code(declared: kernel[Any], triple: str, cpu: str) -> bytes:
    """An object file that exports the kernel and its fingerprint, and needs nothing of Numba or Python."""
    (text, entry), machine = _lower(declared), _machine(triple, cpu)
    mark = f"{declared.name}.{declared.fingerprint}"
    module = llvm.parse_assembly(f'{text}\n@"{mark}" = constant i8 1')
    module.triple, module.data_layout = triple, str(machine.target_data)
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.name == entry:
            symbol.name = declared.name
        elif not symbol.is_declaration and symbol.name != mark:
            symbol.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    if needed := [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]:
        raise TypeError(f"the kernel {declared.name} allocates or raises: it calls {needed}")
    return bytes(machine.emit_object(module))
