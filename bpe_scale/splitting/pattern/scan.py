"""Run a compiled pattern over text, in linear time and with no backtracking.

Each byte is classified into a column of the tables. A DFA then runs from right to left, and its state says
which parts of the pattern can still match from there. A second DFA runs over those states from left to
right, takes the first branch that can match, and marks where chunks start. For the pattern `abc|.`:

    text                     a      b      a        b       c
    backward: matches here   .      .      abc, .   bc, .   c, .
    forward: starts a chunk  yes    yes    yes      no      no       so the chunks are "a", "b" and "abc"

A *segment* is a span that the pattern sees as a whole text: a piece, or a chunk of the pattern before.
"""

from typing import NamedTuple

from bpe_scale.native.intrinsics import (
    bit_count,
    bytes_at_least,
    copy,
    lowest_bit,
    window,
    without_lowest_bit,
)
from bpe_scale.native.kernels import I32, U8, inline, kernel
from bpe_scale.splitting.chunks import Chunks, Scratch
from bpe_scale.splitting.utf8 import REPLACEMENT, decode

CONTINUATION = 128  # the column of a character's later bytes; an ASCII byte is its own column
CHUNK_START = 128  # the bit of a forward state that marks the first byte of a chunk
LANES = 8


class CompiledPattern(NamedTuple):
    column_of: U8  # [code point above 127] -> the column of its first byte, above CONTINUATION
    restart: U8  # [column] -> the column that says the same and also that a segment starts here
    backward: U8  # [column << 8 | state at the next byte] -> state; 0 is the state at the text's end
    forward: U8  # [backward state << 8 | state at the byte before] -> state; a text starts in state 0


@inline
def _classify(text: U8, size: int, column_of: U8, columns: U8) -> None:
    done = 0  # a character that crosses a block's edge is finished by the block it starts in
    copy(columns, 0, text, 0, size)
    for block in range(0, size, 64):
        high = bytes_at_least(text, block, 0x80)
        while high:
            at = max(block + lowest_bit(high), done)
            while at < size and text[at] >= 0x80:
                point, length = decode(text, at, size)
                columns[at] = column_of[point]
                for later in range(1, length):
                    columns[at + later] = CONTINUATION
                at += length
            done = at
            high = high >> (at - block) << (at - block) if at - block < 64 and at < size else 0


@inline
def _mark_segments(pattern: CompiledPattern, ends: I32, size: int, columns: U8) -> None:
    invalid = pattern.column_of[REPLACEMENT]
    for segment in range(len(ends)):  # a character that a segment's end cuts in two is invalid bytes
        at = ends[segment]
        if at < size and columns[at] == CONTINUATION:
            while columns[at] == CONTINUATION:
                at -= 1
            columns[at] = invalid
            while at + 1 < size and columns[at + 1] == CONTINUATION:
                at += 1
                columns[at] = invalid
    start = 0
    for segment in range(len(ends)):
        if ends[segment] > start:
            columns[start] = pattern.restart[columns[start]]
            start = ends[segment]


@inline
def _step(table: U8, state: int, source: U8, target: U8, at: int) -> int:
    state = int(window(table, source[at] << 8, 256)[state])
    target[at] = state
    return state


@inline
def _run_lanes(table: U8, state: int, source: U8, target: U8, first: int, step: int, lane: int) -> int:
    """Run LANES spans of the text at once, which hides the latency of the look-ups.

    All but the first start from a guess, and are then redone until they meet the states that they had.
    """
    a, b, c, d, e, f, g, h = state, 0, 0, 0, 0, 0, 0, 0
    gap = lane * step
    for count in range(lane):
        at = first + count * step
        a = _step(table, a, source, target, at)
        b = _step(table, b, source, target, at + gap)
        c = _step(table, c, source, target, at + 2 * gap)
        d = _step(table, d, source, target, at + 3 * gap)
        e = _step(table, e, source, target, at + 4 * gap)
        f = _step(table, f, source, target, at + 5 * gap)
        g = _step(table, g, source, target, at + 6 * gap)
        h = _step(table, h, source, target, at + 7 * gap)
    for number in range(1, LANES):
        start = first + number * gap
        state = target[start - step]
        for count in range(lane):
            guess = target[start + count * step]
            state = _step(table, state, source, target, start + count * step)
            if state == guess:
                break
    return int(target[first + LANES * gap - step])


@inline
def _run(table: U8, source: U8, target: U8, first: int, step: int, size: int) -> None:
    state = done = 0
    while size - done >= LANES * 1000:  # a constant lane length leaves the registers to the states
        state = _run_lanes(table, state, source, target, first + done * step, step, 1000)
        done += LANES * 1000
    for count in range(done, size):
        state = _step(table, state, source, target, first + count * step)


@inline
def _split(pattern: CompiledPattern, chunks: Chunks, scratch: Scratch, size: int) -> None:
    """From the text's columns, which are in `scratch.text`, to the starts of its chunks."""
    starts, columns, states = chunks.starts, scratch.text, scratch.states
    _mark_segments(pattern, window(starts, 1, chunks.sizes.chunks), size, columns)
    _run(pattern.backward, columns, states, size - 1, -1, size)
    _run(pattern.forward, states, columns, 0, 1, size)  # the forward states replace the columns
    for at in range(64):
        columns[size + at] = 0
    found = 0
    for block in range(0, size, 64):
        bits = bytes_at_least(columns, block, CHUNK_START)
        at, found = found, found + bit_count(bits)
        while at < found:
            for slot in range(8):
                starts[at + slot] = block + lowest_bit(bits)
                bits = without_lowest_bit(bits)
            at += 8
    starts[found], chunks.sizes.chunks = size, found


@kernel
def scan(pattern: CompiledPattern, chunks: Chunks, scratch: Scratch) -> int:
    """The step that splits each chunk by the pattern."""
    size = chunks.starts[chunks.sizes.chunks]
    _classify(chunks.text, size, pattern.column_of, scratch.text)
    _split(pattern, chunks, scratch, size)
    return 0


@kernel
def scan_bytes(pattern: CompiledPattern, byte_columns: U8, chunks: Chunks, scratch: Scratch) -> int:
    """As `scan`, where each byte is a character of its own, with the column that `byte_columns` gives."""
    text, columns, size = chunks.text, scratch.text, chunks.starts[chunks.sizes.chunks]
    for at in range(size):
        columns[at] = byte_columns[text[at]]
    _split(pattern, chunks, scratch, size)
    return 0
