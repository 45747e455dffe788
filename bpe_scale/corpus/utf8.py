"""Finding the documents of a batch that are not UTF-8."""

import numpy as np

from bpe_scale.corpus.batch import Batch, offsets_of
from bpe_scale.native.intrinsics import bytes_at_least, bytes_equal, copy, window
from bpe_scale.native.kernels import I64, U8, inline, kernel


@inline
def _faults(block: U8) -> int:
    """A bit for each of block[3:67] that cannot follow the three bytes before it."""
    continuing = bytes_at_least(block, 3, 0x80) ^ bytes_at_least(block, 3, 0xC0)
    expected = (
        bytes_at_least(block, 2, 0xC0) | bytes_at_least(block, 1, 0xE0) | bytes_at_least(block, 0, 0xF0)
    )
    from_90, from_a0 = bytes_at_least(block, 3, 0x90), bytes_at_least(block, 3, 0xA0)
    return (
        (continuing ^ expected)
        | (bytes_equal(block, 2, 0xC0) | bytes_equal(block, 2, 0xC1))  # overlong
        | (bytes_equal(block, 2, 0xE0) & ~from_a0)  # overlong
        | (bytes_equal(block, 2, 0xF0) & ~from_90)  # overlong
        | (bytes_equal(block, 2, 0xED) & from_a0)  # a surrogate
        | (bytes_equal(block, 2, 0xF4) & from_90)  # past U+10FFFF
        | bytes_at_least(block, 2, 0xF5)
    )


@kernel
def all_valid(data: U8, offsets: I64, zeros: U8) -> int:
    """`zeros` has 140 bytes, and frames the two ends of the data."""
    size = len(data)
    for document in range(len(offsets)):
        if offsets[document] < size and data[offsets[document]] & 0xC0 == 0x80:
            return 0
    copy(zeros, 3, data, 0, min(size, 64))
    faults = _faults(zeros)
    at = 61
    while at + 67 <= size:
        if bytes_at_least(data, at, 0x80) | bytes_at_least(data, at + 3, 0x80):
            faults |= _faults(window(data, at, 67))
        at += 64
    if at < size:
        copy(zeros, 70, data, at, size - at)
        faults |= _faults(window(zeros, 70, 67))
    return 0 if faults else 1


def is_utf8(batch: Batch) -> bool:
    return bool(all_valid(batch.data, batch.offsets, np.zeros(140, np.uint8)))


def invalid_documents(batch: Batch) -> list[tuple[int, int]]:
    """Each one's index, and the offset in it of its first bad byte."""
    if is_utf8(batch):
        return []
    found = []
    for index in range(len(batch.offsets) - 1):
        try:
            str(batch.data[batch.offsets[index] : batch.offsets[index + 1]].data, "utf-8")
        except UnicodeDecodeError as error:
            found.append((index, error.start))
    return found


def emptied(batch: Batch, documents: list[int]) -> Batch:
    """The batch with those documents skipped."""
    lengths = np.diff(batch.offsets)
    kept = np.ones(len(lengths), bool)
    kept[documents] = False
    data = batch.data[kept.repeat(lengths)] if kept.any() else np.zeros(0, np.uint8)  # it may be one huge one
    return batch._replace(
        data=data, offsets=offsets_of(lengths * kept), skipped=batch.skipped + len(documents)
    )
