"""Picking numbers out of Thrift's compact protocol, in which Parquet writes its footer and page headers."""

from collections.abc import Sequence

import numpy as np

from bpe_scale.native.kernels import I64, U8, inline, kernel

TRUE, FALSE, BYTE, I16, _, LONG, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)
ABSENT = -1 << 62
DEEPEST = 10  # structs and lists within each other; a path has six bits for each
FIELDS = -1  # what a struct holds, where a list has the kind of its elements


def paths(*spelt: str) -> I64:
    """Each is field numbers from the outermost struct in, such as "5.1". A list adds no step."""
    steps = [reversed(path.split(".")) for path in spelt]
    return np.array([sum(int(n) << 6 * depth for depth, n in enumerate(path)) for path in steps], np.int64)


def pick(content: bytes | bytearray, wanted: I64, rows: Sequence[int] = (), of: int = 0) -> tuple[int, I64]:
    """The length of the struct that the content starts with, and the values at the `wanted` paths.

    With `rows`, that is the shape of a table with an entry for each struct at the path `of`. A list of small
    numbers gives a bit for each. The length is 0 if the struct is cut short, malformed or of another shape.
    """
    table, stack = np.full((*rows, len(wanted)), ABSENT), np.zeros(3 * DEEPEST, np.int64)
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
def walk(content: U8, wanted: I64, of: int, table: I64, stack: I64) -> int:
    """`stack` has each open struct's or list's path, what it holds, and its last field or elements left."""
    at = top = 0
    row = -len(wanted) if of else 0
    stack[1] = FIELDS
    while top >= 0:
        if at >= len(content):
            return 0
        path, kind = stack[top], stack[top + 1]
        is_element = kind != FIELDS
        if (stack[top + 2] if is_element else content[at]) == 0:
            at, top = at + (not is_element), top - 3
            continue
        if is_element:
            stack[top + 2] -= 1
        else:
            kind, step, at = content[at] & 15, content[at] >> 4, at + 1
            stack[top + 2] += step
            if step == 0:
                at, step = _varint(content, at)
                stack[top + 2] = min(step >> 1, 63)
            path = path << 6 | min(stack[top + 2], 63)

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
        elif (LIST <= kind <= SET or kind == STRUCT) and at < len(content) and top + 3 < len(stack):
            top += 3
            stack[top], stack[top + 1], stack[top + 2] = path, FIELDS, 0
            if kind != STRUCT:
                stack[top + 1], stack[top + 2], at = content[at] & 15, content[at] >> 4, at + 1
                if stack[top + 2] == 15:
                    at, stack[top + 2] = _varint(content, at)
            elif path == of:
                row += len(wanted)
        else:
            return 0
        for index in range(len(wanted) if value != ABSENT and 0 <= row < len(table) else 0):
            if wanted[index] == path:
                table[row + index] = max(table[row + index], 0) | 1 << (value & 31) if is_element else value
    return at if row + len(wanted) == len(table) else 0
