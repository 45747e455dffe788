"""Turn a pattern's NFA into the two DFAs that `scan` runs. That module has an example.

Which nodes are viable at a character follows from that character and from which are viable at the next.
Those sets are the states of the backward DFA: a subset construction. The states of the forward DFA are the
nodes that a match passes. Both are minimised, and then extended from characters to bytes.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.splitting.pattern.nfa import ACCEPT, FAIL, Nfa
from bpe_scale.splitting.pattern.scan import CHUNK_START, CONTINUATION, CompiledPattern
from bpe_scale.splitting.pattern.syntax import UnsupportedSyntax
from bpe_scale.splitting.pattern.unicode import ALL, SIZE, Points

Array = NDArray[Any]

MAX_CLASSES = 255
MAX_VIABLE_SETS = 2048  # before equal ones are merged
DOUBLE_ENTRIES = 1 << 16  # in a table for two bytes a step, since the place of a row has 16 bits
GAP = FAIL  # where the walk stands in text that the pattern does not match


class Dfa(NamedTuple):
    """It starts in state 0."""

    transitions: Array  # [state, input] -> state
    outputs: Array  # [state] -> a row of values


def build_dfas(nfa: Nfa) -> CompiledPattern:
    classes = _classes(read.points for read in nfa.reads().values())
    viability = _viability(nfa, classes)
    steps = _walk(nfa, viability.outputs)
    backward, forward = _for_bytes(_minimal(Dfa(viability.transitions, steps.T)))
    return _pack(classes, backward, forward)


def _require(count: int, most: int, what: str) -> None:
    if count > most:
        raise UnsupportedSyntax(f"over {most:,} {what}")


def _classes(sets: Iterable[Points]) -> list[Points]:
    """The largest groups of code points that none of the sets tells apart."""
    classes = [ALL]
    for points in dict.fromkeys(sets):
        for number, whole in enumerate(classes[:]):
            if (inside := whole & points) and inside != whole:
                classes[number] = whole ^ inside
                classes.append(inside)
        _require(len(classes), MAX_CLASSES, "classes of characters")
    return classes


def _bits(numbers: list[int], width: int) -> Array:
    """[number, bit] -> bool."""
    packed = b"".join(number.to_bytes((width + 7) // 8, "little") for number in numbers)
    rows = np.frombuffer(packed, np.uint8).reshape(len(numbers), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").view(bool)


def _viability(nfa: Nfa, classes: list[Points]) -> Dfa:
    """Reads classes from right to left, and gives for each node whether it is viable."""
    reads, forks = nfa.reads(), nfa.forks()
    masks = {
        points: sum(1 << bit for bit, members in enumerate(classes) if members & points)
        for points in {read.points for read in reads.values()}
    }
    matching = [(number, masks[read.points], read.then) for number, read in reads.items()]

    def before(after: bytes) -> list[bytes]:
        """The viable set at a character of each class. One bit of a word serves each class."""
        viable = [0] * len(nfa.nodes)
        viable[ACCEPT] = (1 << len(classes)) - 1
        for number, mask, then in matching:
            viable[number] = mask * after[then]
        for number, (test, yes, no) in forks.items():
            viable[number] = viable[test] & viable[yes] | ~viable[test] & viable[no]
        return [column.tobytes() for column in _bits(viable, len(classes)).T]

    sets = before(bytes(len(nfa.nodes)))[:1]  # at the text's end, no read is viable
    numbers, transitions = {sets[0]: 0}, []
    for after in sets:
        row = before(after)
        for viable in row:
            if numbers.setdefault(viable, len(sets)) == len(sets):
                sets.append(viable)
        _require(len(sets), MAX_VIABLE_SETS, "states")
        transitions.append([numbers[viable] for viable in row])
    return Dfa(np.array(transitions), np.frombuffer(b"".join(sets), bool).reshape(len(sets), -1))


def _walk(nfa: Nfa, viable: Array) -> Array:
    """[forward state, viable set] -> the state after this character, with CHUNK_START if one starts here."""
    ended = -1
    goal = np.full(viable.T.shape, ended, np.int16)  # [node, viable set] -> the node after the next read
    for number, read in nfa.reads().items():
        goal[number, viable[:, number]] = read.then
    # After an empty match, `regex` tries again at the same position and accepts only a longer one.
    longer = goal.copy()
    for number, (test, yes, no) in nfa.forks().items():
        goal[number] = np.where(viable[:, test], goal[yes], goal[no])
        takes_yes = longer[yes] != ended if test == yes else viable[:, test]
        longer[number] = np.where(takes_yes, longer[yes], longer[no])

    starts = goal == ended
    starts[GAP] = viable[:, nfa.start]
    fresh = np.where(longer[nfa.start] == ended, GAP, longer[nfa.start])
    walk = _minimal(Dfa(np.where(goal == ended, fresh, goal), starts))
    _require(len(walk.transitions), CHUNK_START, "forward states")
    return np.where(walk.outputs, walk.transitions | CHUNK_START, walk.transitions)


def _distinct(rows: Array) -> tuple[Array, Array]:
    """Where each distinct row first stands, and for each row which of those it equals."""
    numbers: dict[bytes, int] = {}
    kinds = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in np.ascontiguousarray(rows)])
    return np.unique(kinds, return_index=True)[1], kinds


def _minimal(dfa: Dfa) -> Dfa:
    """Drop the states that are never reached, and merge those that no input tells apart."""
    reached = dict.fromkeys(order := [0])
    for state in order:
        new = [int(target) for target in np.unique(dfa.transitions[state]) if target not in reached]
        reached.update(dict.fromkeys(new))
        order += new
    renumbered = np.zeros(len(dfa.transitions), np.int16)
    renumbered[order] = range(len(order))
    transitions, outputs = renumbered[dfa.transitions[order]], dfa.outputs[order]

    count, (firsts, kinds) = 0, _distinct(outputs)
    while count < len(firsts) <= 256:  # more states than that fit no table, so the caller refuses them
        count, kinds = len(firsts), kinds.astype(np.uint8)
        firsts, kinds = _distinct(np.column_stack([kinds, kinds[transitions]]))
    _require(len(firsts), 256, "states")
    return Dfa(kinds[transitions[firsts]], outputs[firsts])


def _for_bytes(characters: Dfa) -> Dfa:
    """Add the states of a character's later bytes and of a segment's first byte.

    The inputs are then each class, each class at the start of a segment, and a later byte.
    """
    transitions, steps = characters
    count, width = steps.shape
    # What only the forward table needs is forgotten at a later byte, so that fewer states remain.
    later, first = np.arange(count) + count, transitions + 2 * count
    rows = np.column_stack([transitions, first, later])
    stay = np.tile(np.arange(width), (count, 1))
    begin = np.repeat(steps[:, :1], width, axis=1)  # the walk's state 0 is ACCEPT: it always starts a chunk
    return _minimal(
        Dfa(np.vstack([rows, rows, np.tile(rows[0], (count, 1))]), np.vstack([steps, stay, begin]))
    )


def _pack(classes: list[Points], transitions: Array, steps: Array) -> CompiledPattern:
    class_of = np.zeros(SIZE, np.uint8)
    for number, points in enumerate(classes):
        class_of[: points.bit_length()][_bits([points], points.bit_length())[0]] = number
    count, inputs = len(classes), transitions.T

    # Above CONTINUATION come the classes that reach past ASCII, then those that start a segment.
    # Equal columns are shared.
    wide = np.array([number for number, points in enumerate(classes) if points >> 128])
    wide_firsts, wide_kinds = _distinct(inputs[wide])
    restart_firsts, restart_kinds = _distinct(inputs[count:-1])
    _require(len(wide_firsts) + len(restart_firsts), 255 - CONTINUATION, "classes of characters")
    plain = np.concatenate([class_of[:CONTINUATION], [0], wide[wide_firsts]])
    columns = np.concatenate([plain, restart_firsts + count])
    columns[CONTINUATION] = 2 * count

    column_of = np.zeros(count, np.uint8)
    column_of[wide] = CONTINUATION + 1 + wide_kinds
    restart = np.zeros(256, np.uint8)
    restart[: len(plain)] = len(plain) + restart_kinds[plain]
    backward, forward = np.zeros((256, 256), np.uint8), np.zeros((256, 2, CHUNK_START), np.uint8)
    backward[: len(columns), : len(transitions)] = inputs[columns]
    forward[: len(steps), :, : steps.shape[1]] = steps[:, None]
    doubled = _doubled(inputs[columns], steps) or [np.zeros(0, kind) for kind in ("u1", "u2", "u4", "u4")]
    return CompiledPattern(column_of[class_of], restart, backward.ravel(), forward.ravel(), *doubled)


def _doubled(backward: Array, forward: Array) -> list[Array] | None:
    """The tables for two bytes a step, from [column, state] and [backward state, state], if they fit.

    Two backward states in a row act on the forward DFA as one function of its state. Each distinct
    function is a row of the forward table, and the backward table gives the place of that row.
    """
    column_firsts, column_kinds = _distinct(backward)
    state_firsts, state_kinds = _distinct(backward.T)
    columns, states, width = len(column_firsts), len(state_firsts), forward.shape[1]
    if columns * columns * states > 16 * DOUBLE_ENTRIES:
        return None
    second = backward[column_firsts][:, None, state_firsts].astype(int)
    first = backward[column_firsts[:, None], second].astype(int)  # [second column, first column, state]
    neighbours, which = np.unique(first << 8 | second, return_inverse=True)
    earlier = forward[neighbours >> 8].astype(int)  # [two backward states, forward state]
    later = forward[neighbours[:, None] & 255, earlier & ~CHUNK_START].astype(int)
    functions = (later & ~CHUNK_START) << 16 | later << 8 | earlier
    function_firsts, function_kinds = _distinct(functions)
    entries = (state_kinds[first] << 16 | width * function_kinds[which]).reshape(-1, states)
    row_firsts, row_kinds = _distinct(entries)
    if max(len(row_firsts) * states, len(function_firsts) * width) > DOUBLE_ENTRIES:
        return None
    kinds = np.resize(column_kinds, 256)
    return [
        np.resize(state_kinds, 256).astype(np.uint8),
        (states * row_kinds[kinds[:, None] * columns + kinds]).ravel().astype(np.uint16),
        np.resize(entries[row_firsts], DOUBLE_ENTRIES).astype(np.uint32),
        np.resize(functions[function_firsts], DOUBLE_ENTRIES).astype(np.uint32),
    ]
