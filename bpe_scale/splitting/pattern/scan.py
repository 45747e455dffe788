"""Run a compiled pattern over text: classify, one pass right to left, one pass left to right."""

from typing import NamedTuple

from bpe_scale.native.intrinsics import (
    bit_count,
    bytes_at_least,
    copy,
    lowest_bit,
    window,
    without_lowest_bit,
)
from bpe_scale.native.kernels import I32, I64, U8, inline, kernel

PADDING = 128  # spare elements that every array needs past its last used one
CONTINUATION = 128  # the column of a character's later bytes
CHUNK_START = 128  # the bit of a forward state that marks the first byte of a chunk
REPLACEMENT = 0xFFFD
LANES = 8


class CompiledPattern(NamedTuple):
    """A pattern as tables. Each byte of text becomes a column, then a backward state, then a forward state.

    An ASCII byte is its own column. A piece is a stretch that the pattern sees as a whole text.
    """

    column_of: U8  # [code point above 127] -> the column of its first byte, above CONTINUATION
    restart: U8  # [column] -> the column that says the same and also that a piece starts here
    backward: U8  # [column << 8 | state at the next byte] -> state; 0 is the state at the text's end
    forward: U8  # [backward state << 8 | state at the byte before] -> state; a text starts in state 0


class Scratch(NamedTuple):
    """Two arrays as long as the text and its padding."""

    columns: U8
    states: U8


@inline
def decode(text: U8, at: int, end: int) -> int:
    """The code point << 3 | the length of the non-ASCII character at `at`. An invalid byte is U+FFFD."""
    lead, second, third = text[at], text[at + 1] ^ 0x80, text[at + 2] ^ 0x80
    if lead >> 4 == 0xE:
        point, length = (lead & 15) << 12 | second << 6 | third, 3
        valid = ((second | third) < 64) & (point >= 0x800) & (point >> 11 != 0x1B)
    elif lead >> 5 == 6:
        point, length = (lead & 31) << 6 | second, 2
        valid = (second < 64) & (point >= 0x80)
    else:
        fourth = text[at + 3] ^ 0x80
        point, length = (lead & 7) << 18 | second << 12 | third << 6 | fourth, 4
        valid = (lead >> 3 == 0x1E) & ((second | third | fourth) < 64) & (0x10000 <= point <= 0x10FFFF)
    return point << 3 | length if valid and at + length <= end else REPLACEMENT << 3 | 1


@inline
def _classify(text: U8, size: int, column_of: U8, columns: U8) -> None:
    done = 0  # a character that crosses a block's edge is finished by the block it starts in
    copy(columns, 0, text, 0, size)
    for block in range(0, size, 64):
        high = bytes_at_least(text, block, 0x80)
        while high:
            at = max(block + lowest_bit(high), done)
            while at < size and text[at] >= 0x80:
                character = decode(text, at, size)
                length = character & 7
                columns[at] = column_of[character >> 3]
                for later in range(1, length):
                    columns[at + later] = CONTINUATION
                at += length
            done = at
            high = high >> (at - block) << (at - block) if at - block < 64 and at < size else 0


@inline
def _mark_pieces(automaton: CompiledPattern, ends: I32, size: int, columns: U8) -> None:
    invalid = automaton.column_of[REPLACEMENT]
    for piece in range(len(ends)):  # a character that a piece's end cuts in two is invalid bytes
        at = ends[piece]
        if at < size and columns[at] == CONTINUATION:
            while columns[at] == CONTINUATION:
                at -= 1
            columns[at] = invalid
            while at + 1 < size and columns[at + 1] == CONTINUATION:
                at += 1
                columns[at] = invalid
    start = 0
    for piece in range(len(ends)):
        if ends[piece] > start:
            columns[start] = automaton.restart[columns[start]]
            start = ends[piece]


@inline
def _step(table: U8, state: int, source: U8, target: U8, at: int) -> int:
    state = int(window(table, source[at] << 8, 256)[state])
    target[at] = state
    return state


@inline
def _run_lanes(table: U8, state: int, source: U8, target: U8, first: int, step: int, lane: int) -> int:
    """Run LANES stretches at once, which hides the latency of the look-ups.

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


@kernel
def scan(automaton: CompiledPattern, text: U8, ends: I32, count: I64, scratch: Scratch, starts: I32) -> int:
    """Split the count[0] pieces that end at `ends`, which tile the text from 0. Return the number of chunks.

    `starts` gets each chunk's start and then the text's end. It may be the array that `ends` is a view of.
    """
    size = ends[count[0] - 1] if count[0] else 0
    columns, states = scratch
    _classify(text, size, automaton.column_of, columns)
    _mark_pieces(automaton, window(ends, 0, count[0]), size, columns)
    _run(automaton.backward, columns, states, size - 1, -1, size)
    _run(automaton.forward, states, columns, 0, 1, size)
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
    starts[found] = size
    return found
