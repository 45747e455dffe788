"""As much of Thrift's compact protocol as Parquet's page headers use."""

from typing import Any, BinaryIO

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)
DEEPEST = 8


def read_struct(stream: BinaryIO, depth: int = 0) -> dict[int, Any]:
    """Its fields by number. Values other than integers, booleans and structs are passed over."""
    fields, number = {}, 0
    while byte := _byte(stream):
        number = number + (byte >> 4) if byte >> 4 else _signed(stream)
        kind = byte & 15
        fields[number] = kind == TRUE if kind in (TRUE, FALSE) else _value(stream, kind, depth)
    return fields


def _value(stream: BinaryIO, kind: int, depth: int) -> Any:
    if kind in (I16, I32, I64):
        return _signed(stream)
    if kind in (TRUE, FALSE, BYTE):
        return _byte(stream)
    if kind == STRUCT and depth < DEEPEST:
        return read_struct(stream, depth + 1)
    if kind in (BINARY, DOUBLE):
        left = _unsigned(stream) if kind == BINARY else 8
        while left and (passed := len(stream.read(min(left, 1 << 20)))):
            left -= passed
    elif kind in (LIST, SET) and depth < DEEPEST:
        count, kind = divmod(_byte(stream), 16)
        for _ in range(_unsigned(stream) if count == 15 else count):
            _value(stream, kind, depth + 1)
    else:
        raise OSError("a page header is malformed")
    return None


def _byte(stream: BinaryIO) -> int:
    if byte := stream.read(1):
        return byte[0]
    raise OSError("a page is missing")


def _unsigned(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := _byte(stream)) & 127) << shift
        if byte < 128:
            break
    return value


def _signed(stream: BinaryIO) -> int:
    value = _unsigned(stream)
    return value >> 1 ^ -(value & 1)
