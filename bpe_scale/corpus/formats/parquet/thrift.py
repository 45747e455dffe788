"""Picking numbers out of Thrift's compact protocol, in which Parquet writes its footer and page headers.

A field starts with one byte: the step from the last field's number, then its type. A zero ends a struct.
So 15 06 4C 15 08 00 00 is field 1, the integer 3 (in zigzag form), then field 5, a struct whose field 1 is 4.
The paths "1" and "5.1" pick the 3 and the 4.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bpe_scale.native.kernels import I64, U8, inline, kernel
from bpe_scale.native.records import Records, record

TRUE, FALSE, BYTE, I16, _, LONG, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)
ABSENT = -1 << 62
DEEPEST = 10  # structs and lists within each other; a path has six bits for each
FIELDS = -1


@record
class Level:
    """A struct or list that the walk is inside."""

    path: int  # the field numbers that lead to it, six bits each
    holds: int  # FIELDS for a struct, or the type of a list's elements
    field: int  # in a struct, the number of the last field
    left: int  # in a list, the elements still to come


LEVEL: Any = np.dtype(Level)  # made once, since that takes longer than a walk of a page header


def paths(*dotted: str) -> I64:
    """Each is field numbers from the outermost struct in, such as "5.1". A list adds no step."""
    steps = [reversed(path.split(".")) for path in dotted]
    return np.array([sum(int(n) << 6 * depth for depth, n in enumerate(path)) for path in steps], np.int64)


def pick(content: bytes | bytearray, wanted: I64, rows: Sequence[int] = (), of: int = 0) -> tuple[int, I64]:
    """The length of the struct that the content starts with, and the values at the `wanted` paths.

    With `rows`, that is the shape of a table with an entry for each struct at the path `of`. A list of small
    numbers gives a bit for each. The length is 0 if the struct is cut short, malformed or of another shape.
    """
    table, stack = np.full((*rows, len(wanted)), ABSENT), Records(LEVEL, np.zeros(DEEPEST, LEVEL))
    return walk(np.frombuffer(content, np.uint8), wanted, of, table, stack), table


@inline
def _varint(content: U8, at: int) -> tuple[int, int]:
    """Where it ends, which is past the content if it does not, and its low 63 bits."""
    value = shift = 0
    while at < len(content):
        if shift < 63:
            value |= (content[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if content[at - 1] < 128:
            return at, value
    return len(content) + 1, 0


@kernel
def walk(content: U8, wanted: I64, of: int, table: I64, stack: Records[Level]) -> int:
    """Visit every value, and store those at the wanted paths. Return the struct's length, or 0."""
    at = top = 0
    row = -len(wanted) if of else 0
    stack[0].holds = FIELDS
    while top >= 0:
        if at >= len(content):
            return 0
        level = stack[top]
        path, kind, is_element = level.path, level.holds, level.holds != FIELDS
        if (level.left if is_element else content[at]) == 0:
            at, top = at + (not is_element), top - 1
            continue
        if is_element:
            level.left -= 1
        else:
            kind, step, at = content[at] & 15, content[at] >> 4, at + 1
            level.field += step
            if step == 0:  # the field's number follows in full
                at, step = _varint(content, at)
                level.field = min(step >> 1, 63)
            path = path << 6 | min(level.field, 63)

        value = ABSENT
        if I16 <= kind <= LONG:
            at, value = _varint(content, at)
            value = value >> 1 ^ -(value & 1)
        elif TRUE <= kind <= FALSE and not is_element:
            value = FALSE - kind
        elif TRUE <= kind <= DOUBLE:
            at += 8 if kind == DOUBLE else 1
        elif kind == BINARY:
            at, size = _varint(content, at)
            at += min(size, len(content))
        elif (LIST <= kind <= SET or kind == STRUCT) and at < len(content) and top + 1 < len(stack):
            top += 1
            inner = stack[top]
            inner.path, inner.holds, inner.field = path, FIELDS, 0
            if kind != STRUCT:
                inner.holds, inner.left, at = content[at] & 15, content[at] >> 4, at + 1
                if inner.left == 15:  # a longer list's length follows
                    at, inner.left = _varint(content, at)
            elif path == of:
                row += len(wanted)
        else:
            return 0
        for index in range(len(wanted) if value != ABSENT and 0 <= row < len(table) else 0):
            if wanted[index] == path:
                table[row + index] = max(table[row + index], 0) | 1 << (value & 31) if is_element else value
    return at if row + len(wanted) == len(table) else 0
