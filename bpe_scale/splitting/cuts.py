"""Where a document can be cut so that its two sides, split apart, give the chunks of the whole.

A position is judged by the two characters that meet there, and is safe only if it is so in every text. So
two workers agree on a cut without reading what lies before it, and no cut affects another.

Under GPT-2's pattern, "ab  cd" can be cut after the "b", since a space after a letter always starts a chunk.
It cannot be cut after the first space: a chunk starts there in this text, but not in "ab   cd".
"""

import functools
from collections.abc import Callable
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.forks import lazy
from bpe_scale.model.rules import Rules
from bpe_scale.native.kernels import I64, U8
from bpe_scale.splitting.chunks import SPACE
from bpe_scale.splitting.normalize import CHANGES, JOINS, load_nfc_tables
from bpe_scale.splitting.pattern import unicode
from bpe_scale.splitting.pattern.compiled import compile_pattern
from bpe_scale.splitting.pattern.scan import CHUNK_START, CONTINUATION
from bpe_scale.splitting.splitter import in_nfc
from bpe_scale.splitting.styles import style_of
from bpe_scale.splitting.utf8 import POINT_BITS

Mask = NDArray[np.bool_]
WINDOW_BYTES = 32 << 10  # the most that is judged at once

# Ranges of code points, and their bytes in the text. An invalid byte decodes to a surrogate. No cut is made
# near one of those, or near U+FEFF, which a reader may drop.
_RANGES = np.array([0x80, 0x800, 0xD800, 0xE000, 0xFEFF, 0xFF00, 0x10000])
_WIDTHS = np.array([1, 2, 3, 1, 3, 3, 3, 4])
_ALLOWED = np.array([1, 1, 1, 0, 1, 0, 1, 1], bool)
_BEYOND = 1 << 62


class CutEffects(NamedTuple):
    """Each mask says, for [column before a position, column after it], whether that holds in every text."""

    column_of: U8  # as in the CompiledPattern
    harmless: Mask  # a cut there moves no chunk's start, though it may add one
    certain: Mask  # a chunk starts there


@functools.lru_cache(maxsize=16)
def cut_effects(regex: str) -> CutEffects:
    """What a cut does to a pattern's chunks, from following every state that a scan can be in.

    A character is one step here, since its later bytes leave both DFAs as they are.
    """
    pattern = compile_pattern(regex)
    assert pattern
    count = int(pattern.backward.max()) + 1
    table = pattern.backward.reshape(256, 256)[:, :count]
    columns = [column for column in pattern.restart.nonzero()[0] if column != CONTINUATION]
    rows: dict[bytes, int] = {}  # columns that act alike are one class
    classes = [rows.setdefault(table[column].tobytes(), len(rows)) for column in columns]
    backward = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, count)  # [class, state after it] -> state
    steps = pattern.forward.reshape(256, 256)[:count, :CHUNK_START]  # [backward state, forward state]
    forward = steps % CHUNK_START

    def leaving(entering: Mask) -> Mask:
        found = np.zeros_like(entering)
        found[entering.nonzero()[0], forward[entering]] = True
        return found

    # [backward state] -> whether any text gives it.
    possible = _closure(
        np.arange(count) == 0, lambda known: np.bincount(backward[:, known].ravel(), minlength=count) > 0
    )
    # [backward state, forward state] -> whether the walk can come to such a character in that state.
    at_start = np.tile(np.arange(CHUNK_START) == 0, (count, 1))
    entering = _closure(at_start, lambda known: leaving(known)[backward].any(axis=0))
    # [backward state in the whole text, and in the text that ends at the cut] -> whether the two walks can
    # differ, at this character or at an earlier one.
    here = [
        (steps[:, entering[state]] != steps[state, entering[state]]).any(axis=1) for state in range(count)
    ]
    differ = _closure(
        np.array(here),
        lambda known: functools.reduce(np.logical_or, (known[row][:, row] for row in backward)),
    )

    def always(holds: Any) -> Mask:
        """From [class before the cut, backward state after it] to a table of columns."""
        by_class = np.column_stack([holds[:, row[possible]].all(axis=1) for row in backward])
        by_column = np.zeros((256, 256), bool)
        by_column[np.ix_(columns, columns)] = by_class[np.ix_(classes, classes)]
        return by_column

    arriving = leaving(entering)[backward]  # [class before, backward state after, forward state at the cut]
    same_before = ~differ[backward, backward[:, :1]]
    same_after = (~arriving | (forward == forward[:, :1])).all(axis=2)
    starts = (~arriving | (steps >= CHUNK_START)).all(axis=2)
    return CutEffects(pattern.column_of, always(same_before & same_after), always(starts))


def _closure(known: Mask, implied: Callable[[Mask], Any]) -> Mask:
    while ((more := known | implied(known)) != known).any():
        known = more
    return known


def cuts_for(rules: Rules) -> "Cuts | None":
    """None if there is no compiled pattern to find them from. A style is compiled only once a text is cut."""
    compiles = rules.patterns and (style_of(rules.patterns[0]) or compile_pattern(rules.patterns[0]))
    return Cuts(rules) if compiles else None


class Cuts:
    """The safe positions in UTF-8 text, for a corpus reader to cut at."""

    version = 2  # for the keys of tasks that end at a cut. Raise it whenever a cut moves
    reach = 8  # the most bytes that decide a cut, on either side: one character before it and two after

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def load(self) -> None:
        """Call this before forking workers that will cut, so that none compiles outside its memory."""
        for pattern in self.rules.patterns:
            compile_pattern(pattern)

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
        """The safe positions in that range. None is next to an invalid byte or to an end of the text."""
        origin = max(start - self.reach, 0)
        window = text[origin : stop + self.reach].decode(errors="surrogateescape")
        points = np.frombuffer(window.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
        ranges = _RANGES.searchsorted(points, "right")
        allowed = _ALLOWED[ranges]
        if self.rules.nfc:  # the two stay as they are if neither changes, and the third does not join them
            allowed &= load_nfc_tables().properties[points] & (JOINS | CHANGES) == 0
        safe = self._ends_a_chunk(points) & self._clear_of_added(points)
        safe = safe[:-1] & allowed[:-2] & allowed[1:-1] & allowed[2:]
        positions: I64 = origin + _WIDTHS[ranges].cumsum()[:-2][safe]
        return positions[positions.searchsorted(start) : positions.searchsorted(stop)]

    def _ends_a_chunk(self, points: I64) -> Any:
        """For each pair, whether some pattern ends a chunk there, and the cut disturbs no step up to that."""
        safe: Any = False
        undisturbed: Any = True
        for number, effects in enumerate(self._effects):
            if number == self.rules.prefix_space:
                undisturbed &= points[1:] == SPACE
            columns = np.where(points < CONTINUATION, points, effects.column_of[points])
            undisturbed &= effects.harmless[columns[:-1], columns[1:]]
            safe |= undisturbed & effects.certain[columns[:-1], columns[1:]]
        return safe

    def _clear_of_added(self, points: I64) -> Mask:
        """For each pair, whether no added token can lie across it, or look or strip across it."""
        inner, firsts, lasts = self._added
        left, right = points[:-1], points[1:]
        touched = _among(left << POINT_BITS | right, inner)
        if len(firsts) > 1:
            white = unicode.kinds("White_Space")[points] > 0
            touched |= _among(left, lasts) | _among(right, firsts) | white[:-1] & white[1:]
        return ~touched

    @lazy
    def _effects(self) -> list[CutEffects]:
        return [*map(cut_effects, takewhile(compile_pattern, self.rules.patterns))]

    @lazy
    def _added(self) -> list[I64]:
        """The pairs inside tokens, and the first and the last characters of those with flags."""
        inner, firsts, lasts = set[int](), set[int](), set[int]()
        for token in self.rules.added:
            text = in_nfc(token.text).decode() if token.normalized and self.rules.nfc else token.text
            inner.update(ord(left) << POINT_BITS | ord(right) for left, right in pairwise(text))
            if text and (token.lstrip or token.rstrip or token.single_word):
                firsts.add(ord(text[0]))
                lasts.add(ord(text[-1]))
        return [np.array([*sorted(values), _BEYOND]) for values in (inner, firsts, lasts)]


def _among(values: I64, members: I64) -> Mask:
    """`members` is sorted and ends with _BEYOND. np.isin is slow on a few values."""
    found: Mask = members[members.searchsorted(values)] == values
    return found
