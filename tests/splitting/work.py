"""Measure a splitter's work with no clock: run its kernels as Python, and count the items that they touch."""

import functools
import sys

import numpy as np
import pytest

from bpe_scale.native.kernels import kernel
from bpe_scale.splitting.splitter import Splitter


class Counted:
    """An array as a kernel sees it. `touched` counts for all of them."""

    touched = 0

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        Counted.touched += 1
        return int(self.array[index])

    def __setitem__(self, index, value):
        Counted.touched += 1
        self.array[index] = np.int64(value).astype(self.array.dtype)

    def span(self, start, count):
        Counted.touched += count
        return self.array[start : start + count]


def copy(target, at, source, start, count):
    target.span(at, count)[:] = source.span(start, count)


def as_word(flags):
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


INTRINSICS = {
    "copy": copy,
    "bytes_at_least": lambda data, index, byte: as_word(data.span(index, 64) >= byte),
    "bytes_equal": lambda data, index, byte: as_word(data.span(index, 64) == byte),
    "lowest_bit": lambda word: (word & -word).bit_length() - 1,
    "without_lowest_bit": lambda word: word & word - 1,
}


def counted(value):
    if isinstance(value, tuple):
        return type(value)(*map(counted, value))
    return Counted(value) if isinstance(value, np.ndarray) else value


def work_per_byte(rules, text):
    """For rules without a pattern. The result is checked against the machine code's."""

    def result(splitter):
        chunks = splitter.split_one(text.encode())
        starts = chunks.starts[: chunks.sizes.chunks + 1].tolist()
        return starts, chunks.text[: starts[-1]].tobytes()

    expected = result(Splitter(rules, True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Counted, "touched", 0)
        patch.setattr(
            kernel, "bind", lambda self, *values: functools.partial(self.function, *map(counted, values))
        )
        for module in [
            module for name, module in sys.modules.items() if name.startswith("bpe_scale.splitting.")
        ]:
            for name in INTRINSICS.keys() & vars(module).keys():
                patch.setattr(module, name, INTRINSICS[name])
        assert result(Splitter(rules, True)) == expected
        return Counted.touched / len(text.encode())
