r"""Count words. A word is a match of `\S+`: a run of anything but Unicode's 25 white space characters."""

import numpy as np

from bpe_scale.documents.batch import Batch
from bpe_scale.native.intrinsics import bit_count, bytes_at_least, bytes_between, bytes_equal, copy, window
from bpe_scale.native.kernels import I64, U8, inline, kernel

BLOCK = 64 + 2  # a character that starts in a block's last byte can take two more


@inline
def _two_byte_spaces(block: U8) -> int:
    """A bit where U+0085 or U+00A0 starts."""
    return bytes_equal(block, 0, 0xC2) & (bytes_equal(block, 1, 0x85) | bytes_equal(block, 1, 0xA0))


@inline
def _three_byte_spaces(block: U8) -> int:
    """A bit where U+1680, U+2000 to U+200A, U+2028, U+2029, U+202F, U+205F or U+3000 starts."""
    second_80, third_80 = bytes_equal(block, 1, 0x80), bytes_equal(block, 2, 0x80)
    ends = bytes_between(block, 2, 0x80, 0x8A) | bytes_between(block, 2, 0xA8, 0xA9)
    ends |= bytes_equal(block, 2, 0xAF)
    u205f = bytes_equal(block, 1, 0x81) & bytes_equal(block, 2, 0x9F)
    return (
        (bytes_equal(block, 0, 0xE1) & bytes_equal(block, 1, 0x9A) & third_80)
        | (bytes_equal(block, 0, 0xE2) & ((second_80 & ends) | u205f))
        | (bytes_equal(block, 0, 0xE3) & second_80 & third_80)
    )


@kernel
def count_words(data: U8, offsets: I64, tail: U8, words: I64) -> int:
    """Fill `words` for each document. `tail` has room for a block, and holds a document's last bytes."""
    for document in range(len(words)):
        end = offsets[document + 1]
        count = carried = 0  # `carried` marks the bytes of a space that began in the block before
        after_space = 1
        for at in range(offsets[document], end, 64):
            if at + BLOCK <= end:
                block = window(data, at, BLOCK)
            else:
                for index in range(BLOCK):
                    tail[index] = 0x20
                copy(tail, 0, data, at, end - at)
                block = window(tail, 0, BLOCK)
            spaces = carried | bytes_between(block, 0, 0x09, 0x0D) | bytes_equal(block, 0, 0x20)
            carried = 0
            if bytes_at_least(block, 0, 0x80):
                three = _three_byte_spaces(block)
                wide = three | _two_byte_spaces(block)
                spaces |= wide | wide << 1 | three << 2
                carried = (wide >> 63 & 1) | (three >> 62 & 3)
            count += bit_count(~spaces & (spaces << 1 | after_space))
            after_space = spaces >> 63 & 1
        words[document] = count
    return 0


def words_in(batch: Batch) -> I64:
    """How many each document has."""
    words = np.empty(batch.documents, np.int64)
    count_words(batch.data, batch.offsets, np.empty(BLOCK, np.uint8), words)
    return words
