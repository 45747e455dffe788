"""The ways to turn a folder's documents into rows of a fixed length.

A row is a list of pieces, and a piece is a range of positions, which count ids over all documents joined.
Conversations are fitted so that each answer keeps its question and each row has a label.
"""

from bisect import bisect_left, insort
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.tokens.read.manifest import Layout
from bpe_scale.tokens.read.stream import document_lengths, length_blocks, read_masks

Numbers = NDArray[np.int64]
Pieces = tuple[Numbers, Numbers]  # their starts and their stops
Pack = Literal["none", "whole", "stream"]
TooLong = Literal["truncate", "drop", "split"]


class SourceRows:
    """With a `capacity`, the pieces are packed by best fit. Without one, each is a row."""

    def __init__(self, starts: Numbers | range, stops: Numbers | range, capacity: int | None = None) -> None:
        self._starts, self._stops = starts, stops
        self._bounds: Numbers | range = range(len(starts) + 1)  # each row's first piece, and then the end
        if capacity:
            order, self._bounds = best_fit(np.subtract(stops, starts), capacity)
            self._starts, self._stops = np.take(starts, order), np.take(stops, order)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> list[tuple[int, int]]:
        pieces = range(self._bounds[row], self._bounds[row + 1])
        return [(int(self._starts[piece]), int(self._stops[piece])) for piece in pieces]


class WholeRows(SourceRows):
    """A document gives as many full rows as it can, and its rest is packed with others.

    The full rows come first. They are not listed, so the index does not grow with a document's length.
    """

    def __init__(self, starts: Numbers, stops: Numbers, length: int) -> None:
        counts = (stops - starts) // length
        super().__init__(starts + counts * length, stops, length)
        self._length, self._long_starts = length, starts[counts > 0]
        self._first_rows = np.concatenate(([0], counts[counts > 0].cumsum()))  # of those, and then the end
        self._full_rows = int(self._first_rows[-1])

    def __len__(self) -> int:
        return self._full_rows + super().__len__()

    def __getitem__(self, row: int) -> list[tuple[int, int]]:
        if row >= self._full_rows:
            return super().__getitem__(row - self._full_rows)
        long = self._first_rows.searchsorted(row, "right") - 1
        start = int(self._long_starts[long] + (row - self._first_rows[long]) * self._length)
        return [(start, start + self._length)]


def stream_rows(layout: Layout, length: int, labeled_only: bool) -> SourceRows:
    """The documents are joined and cut at every multiple of the length. A short tail is dropped."""
    edges = range(0, layout.tokens + 1, length)
    if not labeled_only:
        return SourceRows(edges[:-1], edges[1:])
    starts = np.arange(len(edges) - 1) * length
    return SourceRows(*LabelRuns(layout, *_documents(layout)).labeled(starts, starts + length))


def document_rows(
    layout: Layout, length: int, pack: str, labeled_only: bool, too_long: str | None
) -> SourceRows:
    """No piece crosses two documents."""
    starts, stops = _documents(layout)
    if pack == "whole" and not labeled_only:
        return WholeRows(starts, stops, length)
    labels = LabelRuns(layout, starts, stops)
    starts, stops = labels.labeled(starts, stops)
    long = stops - starts > length
    if too_long == "split":
        starts, stops = _split(starts, stops, length)
    elif too_long == "truncate":
        stops[long] = labels.last_stop(starts[long] + length)
    elif too_long == "drop":
        starts, stops = starts[~long], stops[~long]
    elif long.any():
        raise BpeError(
            f"{long.sum():,} of the {len(starts):,} conversations in {layout.folder} are longer "
            f"than {length:,} tokens ({document_lengths([layout])}). Give a larger length, or pass "
            'too_long="truncate" to keep the turns that fit, "drop" to leave them out, or "split".'
        )
    return SourceRows(*labels.labeled(starts, stops), length if pack == "whole" else None)


def _documents(layout: Layout) -> Pieces:
    bounds = np.concatenate([[0], *length_blocks([layout])]).cumsum()
    return bounds[:-1], bounds[1:]


def _split(starts: Numbers, stops: Numbers, length: int) -> Pieces:
    """Cut each piece every `length` ids."""
    counts = -((starts - stops) // length)
    earlier = counts.cumsum() - counts  # how many new pieces come before each old one's
    cuts = (starts - earlier * length).repeat(counts) + np.arange(counts.sum()) * length
    return cuts, np.minimum(cuts + length, stops.repeat(counts))


def best_fit(sizes: Numbers, capacity: int) -> tuple[Numbers, Numbers]:
    """Best fit decreasing. Return the items bin by bin, and where each bin starts and the last one ends.

    Items of size 0 are left out. Consecutive bins with equal room form a group, which takes all the items
    of one size at once. So the Python loop's length depends on the capacity, and not on the items.
    """
    items = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    bins = np.zeros(len(items), np.int64)
    # Sorted. Each has its room, its first bin and its number of bins. The last holds the empty bins.
    groups = [(capacity, 0, len(items))]
    distinct, counts = np.unique(sizes[items], return_counts=True)
    done = 0
    for size, left in zip(distinct[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while left:
            room, first, count = groups.pop(bisect_left(groups, (size,)))
            each = min(room // size, left)
            used = min(count, left // each)
            bins[done : done + used * each] = np.repeat(np.arange(first, first + used), each)
            done, left = done + used * each, left - used * each
            if room > each * size:
                insort(groups, (room - each * size, first, used))
            if count > used:
                insort(groups, (room, first + used, count - used))
    return items[np.argsort(bins, kind="stable")], np.concatenate(([0], np.cumsum(np.bincount(bins))))


class LabelRuns:
    """Where a folder's labels are, as runs of positions.

    A document's first id is never a label, since nothing predicts it. So no run crosses two documents.
    """

    def __init__(self, layout: Layout, starts: Numbers, stops: Numbers) -> None:
        """`starts` and `stops` are the documents'."""
        if layout.masked:
            runs = _learned_runs(layout, starts)
        else:
            has_label = stops - starts > 1
            runs = starts[has_label] + 1, stops[has_label]
        # An empty run at each end gives every search a result.
        self._starts, self._stops = (np.concatenate(([0], edge, [layout.tokens])) for edge in runs)

    def labeled(self, starts: Numbers, stops: Numbers) -> Pieces:
        """Those of the pieces that have a label after their first id."""
        next_run = self._stops[:-1].searchsorted(starts + 1, "right")
        has_label = np.maximum(self._starts[next_run], starts + 1) < stops
        return starts[has_label], stops[has_label]

    def last_stop(self, limits: Numbers) -> Numbers:
        """For each position, the end of the last run that ends there or earlier."""
        return self._stops[self._stops[:-1].searchsorted(limits, "right") - 1]


def _learned_runs(layout: Layout, document_starts: Numbers) -> Pieces:
    found, position, previous = [np.zeros(0, np.int64)], 0, False
    for mask in read_masks(layout):
        low, high = document_starts.searchsorted((position, position + len(mask)))
        labeled = np.concatenate(([previous], mask))
        labeled[document_starts[low:high] - position + 1] = False
        found.append(position + np.flatnonzero(labeled[1:] != labeled[:-1]))
        position, previous = position + len(mask), labeled[-1]
    if previous:
        found.append(np.array([position]))
    edges = np.concatenate(found)
    return edges[::2], edges[1::2]
