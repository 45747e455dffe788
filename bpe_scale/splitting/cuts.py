"""Where a document can be cut so that its two sides, split apart, give the chunks of the whole.

A place is judged by the two characters that meet there, and is safe only if it is so in any text at all. So
two workers agree on a cut without reading what lies before it, and no cut spoils another.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.runtime.kernels import I64
from bpe_scale.splitting import unicode
from bpe_scale.splitting.automaton import compile_pattern
from bpe_scale.splitting.chunks import SPACE
from bpe_scale.splitting.normalize import CHANGES, JOINS, load_forms
from bpe_scale.splitting.rules import Rules
from bpe_scale.splitting.scan import CHUNK_START, CONTINUATION, Automaton
from bpe_scale.splitting.splitter import in_nfc

VERSION = 1  # for the keys of tasks that end at a cut. Raise it whenever a cut moves
BOM = 0xFEFF
WINDOW_BYTES = 32 << 10  # the most that is judged at once

Mask = NDArray[np.bool_]


def cuts_for(rules: Rules) -> "Cuts | None":
    """None if there is no compiled pattern to find them from."""
    return Cuts(rules) if rules.patterns and compile_pattern(rules.patterns[0]) else None


@dataclass(frozen=True)
class Cuts:
    """The safe places in UTF-8 text, as the edges that a corpus reader takes."""

    rules: Rules
    reach = 8  # the most bytes that decide a place, on either side: one character before it and two after

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        span = 64
        while start < stop:
            if len(found := self.between(text, start, min(start + span, stop))):
                return int(found[0])
            start, span = start + span, min(4 * span, WINDOW_BYTES)
        return None

    def last(self, text: bytes) -> int:
        stop, span = len(text), 64
        while stop > 0:
            if len(found := self.between(text, max(stop - span, 0), stop)):
                return int(found[-1])
            stop, span = stop - span, min(4 * span, WINDOW_BYTES)
        return 0

    def between(self, text: bytes, start: int, stop: int) -> I64:
        """The safe places in that range. None is next to an invalid byte or to an end of the text."""
        origin = max(start - self.reach, 0)
        window = text[origin : stop + self.reach].decode(errors="surrogateescape")
        points = np.frombuffer(window.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
        sound = points >> 11 != 0x1B  # an invalid byte became a surrogate
        widths = np.where(sound, np.searchsorted([0, 0x80, 0x800, 0x10000], points, "right"), 1)
        sound &= points != BOM  # a reader may drop it
        if self.rules.nfc:  # the two stay as they are if neither changes, and the third does not join them
            sound &= load_forms().facts[points] & (JOINS | CHANGES) == 0
        left, right = points[:-2], points[1:-1]
        safe = sound[:-2] & sound[1:-1] & sound[2:]
        safe &= _clear_of_added(self.rules, left, right) & _ends_a_chunk(self.rules, left, right)
        places: I64 = origin + np.cumsum(widths)[:-2][safe]
        return places[(start <= places) & (places < stop)]


def _ends_a_chunk(rules: Rules, left: I64, right: I64) -> Mask:
    """Whether some pattern is sure to end a chunk there, and no step up to it is disturbed by the cut."""
    safe, undisturbed = np.zeros(len(left), bool), np.ones(len(left), bool)
    for number, pattern in enumerate(rules.patterns):
        if number == rules.prefix_space:
            undisturbed &= right == SPACE
        if (automaton := compile_pattern(pattern)) is None:
            break
        pair = tuple(np.where(side < CONTINUATION, side, automaton.column_of[side]) for side in (left, right))
        pairs = _judge_pairs(pattern)
        undisturbed &= pairs.harmless[pair]
        safe |= undisturbed & pairs.parted[pair]
    return safe


class _Pairs(NamedTuple):
    """[column before a place, column after it] -> whether this holds there in every text."""

    harmless: Mask  # a cut adds a chunk start there at most, and moves no other
    parted: Mask  # a chunk starts there


@functools.lru_cache(maxsize=16)
def _judge_pairs(pattern: str) -> _Pairs:
    automaton = compile_pattern(pattern)
    assert automaton
    return judge_pairs(automaton)


def judge_pairs(automaton: Automaton) -> _Pairs:
    """Follow every state that a scan can be in. A character is one step, whatever its length."""
    columns = np.setdiff1d(np.flatnonzero(automaton.restart), [CONTINUATION])
    count = int(automaton.backward.max()) + 1
    backward, classes = np.unique(
        automaton.backward.reshape(256, 256)[columns, :count], axis=0, return_inverse=True
    )  # [class, backward state at the next character] -> backward state
    steps = automaton.forward.reshape(256, 256)[:count, :CHUNK_START]  # [backward state, forward state]
    forward = steps & CHUNK_START - 1

    def leaving(entering: Mask) -> Mask:
        found = np.zeros_like(entering)
        found[np.nonzero(entering)[0], forward[entering]] = True
        return found

    # The backward states that any text gives, and for each the forward states that can enter its character.
    possible = _closure(np.arange(count) == 0, lambda known: np.isin(np.arange(count), backward[:, known]))
    at_start = np.tile(np.arange(CHUNK_START) == 0, (count, 1))
    entering = _closure(at_start, lambda known: leaving(known)[backward].any(axis=0))

    # [state in the whole text, state in the text that ends at the cut] -> whether the forward walks can
    # differ, at this character or at an earlier one.
    differ = _closure(
        np.array(
            [
                (steps[:, entered] != row[entered]).any(axis=1)
                for row, entered in zip(steps, entering, strict=True)
            ]
        ),
        lambda known: functools.reduce(np.logical_or, (known[np.ix_(row, row)] for row in backward)),
    )

    def always(holds: Any) -> Mask:
        """From [class before the cut, backward state after it] to a table of columns."""
        by_class = np.column_stack([holds[:, row[possible]].all(axis=1) for row in backward])
        table = np.zeros((256, 256), bool)
        table[np.ix_(columns, columns)] = by_class[np.ix_(classes.ravel(), classes.ravel())]
        return table

    arriving = leaving(entering)[backward]  # [class before, backward state after, forward state at the cut]
    same_before = ~differ[backward, backward[:, :1]]
    same_after = (~arriving | (forward == forward[:, :1])).all(axis=2)
    return _Pairs(always(same_before & same_after), always((~arriving | (steps >= CHUNK_START)).all(axis=2)))


def _closure(known: Mask, implied: Callable[[Mask], Any]) -> Mask:
    while ((more := known | implied(known)) != known).any():
        known = more
    return known


def _clear_of_added(rules: Rules, left: I64, right: I64) -> Mask:
    """Whether no added token can lie across the place, or look or strip across it."""
    inner, heads, tails, white = _added_characters(rules)
    clear = ~np.isin(left << 21 | right, inner)
    if len(heads):
        clear &= ~(
            np.isin(left, tails) | np.isin(right, heads) | np.isin(left, white) & np.isin(right, white)
        )
    return clear


@functools.lru_cache(maxsize=8)
def _added_characters(rules: Rules) -> list[I64]:
    """The pairs inside tokens; the first and last characters of those that heed neighbours; white space."""
    inner, heads, tails, white = set[int](), set[int](), set[int](), set[int]()
    for token in rules.added:
        text = in_nfc(token.text).decode() if token.normalized and rules.nfc else token.text
        inner.update(ord(left) << 21 | ord(right) for left, right in pairwise(text))
        if text and (token.lstrip or token.rstrip or token.single_word):
            heads.add(ord(text[0]))
            tails.add(ord(text[-1]))
    if heads:
        for first, last in unicode.spans(unicode.named("White_Space") or 0):
            white.update(range(first, last + 1))
    return [np.array(sorted(points), np.int64) for points in (inner, heads, tails, white)]
