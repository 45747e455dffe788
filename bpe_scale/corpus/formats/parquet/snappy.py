"""Snappy, Parquet's usual codec, decoded without a branch on each element's kind.

Text is short literals and short copies in an order that no processor predicts, so this is about twice as
fast as Arrow's decoder, and decompression is most of what reading Parquet costs.
"""

import numpy as np

from bpe_scale.native.intrinsics import copy, likely, load64
from bpe_scale.native.kernels import I32, U8, kernel

STRIDE = 32  # bytes that the fast path moves, whatever an element's length
SLACK = 64  # bytes after the output and after the input that may be touched
SLOW = (1 << 31) - 1  # as a least offset: never take the fast path


def _element(tag: int) -> tuple[int, int, int, int]:
    """Its length, the offset's bits in the tag, a mask for those that follow, and the least fast offset."""
    kind, length = tag & 3, (tag >> 2) + 1
    if kind == 1:
        length = 4 + (tag >> 2 & 7)
    least = SLOW if kind == 3 or length > STRIDE else length if kind else 0
    return length, tag >> 5 << 8 if kind == 1 else 0, (0, 0xFF, 0xFFFF, -1)[kind], least


# Four numbers for each of the 256 tags. A tag's low bits are 0 for a literal, or 1 to 3 for a copy.
ELEMENTS = np.array([_element(tag) for tag in range(256)], np.int32).ravel()


@kernel
def expand(space: U8, size: int, at: int, stop: int, elements: I32) -> int:
    """Decode space[at:stop] to space[:size], and say whether it is sound.

    Both are in one array, SLACK apart, so that a literal and a copy differ only in an index.
    """
    while at < stop and space[at] & 0x80:  # the size again, seven bits a byte
        at += 1
    at += 1
    out = 0
    while at < stop and out < size:
        tag = space[at]
        kind, row = tag & 3, 4 * tag
        length = elements[row]
        offset = (load64(space, at + 1) & elements[row + 2] & 0xFFFFFFFF) | elements[row + 1]
        if likely((offset >= elements[row + 3]) & (offset <= out) & (kind != 3)):
            literal = -(kind == 0)
            copy(space, out, space, ((at + 1) & literal) | ((out - offset) & ~literal), STRIDE)
            at += 1 + (kind if kind else (tag >> 2) + 1)
        elif kind == 0:
            at += 1
            if length > 60:
                width = length - 60
                length = (load64(space, at) & ((1 << 8 * width) - 1)) + 1
                at += width
            if at + length > stop or out + length > size:
                return 0
            copy(space, out, space, at, length)
            at += length
        else:
            if offset == 0 or offset > out:
                return 0
            if offset >= length:
                copy(space, out, space, out - offset, 64)
            else:
                for index in range(out, out + length):
                    space[index] = space[index - offset]
            at += 5 if kind == 3 else 1 + kind
        out += length
    return 1 if at == stop and out == size else 0
