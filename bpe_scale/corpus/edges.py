"""Text and JSON Lines files as UTF-8, in runs that end at an edge: a place where it is safe to cut.

The edge between two tasks is found from the bytes around it alone. So two workers find the same one without
reading what lies before it, and a file can be shared by byte ranges.
"""

import functools
import io
import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from bpe_scale.corpus import batch
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, Guard, Part, decoding
from bpe_scale.corpus.storage import open_file
from bpe_scale.corpus.streams import blocks, check_start

LONGEST_SCAN = 64 * MIB  # to find the line that a warning names


class Edges(Protocol):
    """Finds edges. Each follows a mark, such as a line end, which may be empty."""

    @property
    def reach(self) -> int:
        """The most bytes that decide an edge, on either side of its mark's start."""

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        """The first edge whose mark starts in that range, of those that hold whatever precedes `text`.

        With `start` 0, the caller vouches that `text` does not begin inside a mark.
        """

    def last(self, text: bytes) -> int:
        """The last edge, or 0, of a text that does not begin inside a mark. More text may follow."""


class Run(NamedTuple):
    text: bytes
    position: int  # in the file's text as UTF-8
    skipped: bool = False  # it stands, with no text, for one record that was too large


def _first_match(regex: re.Pattern[bytes], text: bytes, start: int, stop: int) -> int | None:
    found = regex.search(text, start)
    return found.end() if found and found.start() < stop else None


class _LineEdges:
    """After each LF, and each CR that is known to have no LF after it."""

    reach = 2
    _regex = re.compile(rb"[\n\r](?:(?<=\n)|(?=[^\n]))")

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        return _first_match(self._regex, text, start, stop)

    def last(self, text: bytes) -> int:
        after_lf = text.rfind(b"\n") + 1
        return max(after_lf, text.rfind(b"\r", after_lf, -1) + 1)


LINE_EDGES = _LineEdges()


class SeparatorEdges:
    r"""After each separator that a scan from the file's start finds.

    Seen from nearby, that is certain only of one that overlaps no earlier one: in "a\n\n\n\nb", the first
    "\n\n". So a series of overlapping separators belongs to one task, however long it is.
    """

    def __init__(self, separator: bytes) -> None:
        self._separator, self.reach = separator, len(separator)
        periods = [shift for shift in range(1, len(separator)) if separator.startswith(separator[shift:])]
        overlaps = b"".join(b"(?<!%b)" % re.escape(separator[:shift] + separator) for shift in periods)
        self._regex = re.compile(re.escape(separator) + overlaps)

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        return _first_match(self._regex, text, start, stop)

    def last(self, text: bytes) -> int:
        at = text.rfind(self._separator)
        if at < 0:
            return 0
        if self._regex.match(text, at):
            return at + len(self._separator)
        return len(text) - len(text.split(self._separator)[-1])


def runs(part: Part, edges: Edges | None, guard: Guard, most: int) -> Iterator[Run]:
    """A part's text, from the first edge in its range to the first one after it.

    A stretch with no edge is refused or skipped once it is longer than `most` bytes and a few blocks.
    """
    shard, size = part.shard, part.shard.place.size
    position, stop = 0, None
    if edges and part.start:
        if (found := _first_edge(shard, edges, part.start, part.stop)) is None:
            return
        position = found
    if edges and part.stop < size:
        stop = _first_edge(shard, edges, part.stop, size)

    held = io.BytesIO()  # its getvalue() makes no copy

    def run() -> Run:
        text = held.getvalue()
        trimmed = text if position else check_start(text, shard, guard.reading)
        return Run(trimmed, position + len(text) - len(trimmed))

    # A block waits until the next comes, so a small file makes one run.
    last, seam = b"", 2 * edges.reach if edges else 0
    coming = blocks(shard, guard.reading, position, stop, guard=guard)
    for block in coming:
        cut = edges.last(last) if edges and last else 0
        if cut:
            held.write(memoryview(last)[:cut])
            yield run()
            position += held.tell()
            held = io.BytesIO()
        kept = max(cut, len(last) - seam)  # an edge may straddle two blocks
        held.write(memoryview(last)[cut:kept])
        last = last[kept:] + block
        if held.tell() > most + 2 * batch.BATCH_BYTES + 2 * seam:
            start = run().position  # a file that is not text is refused as that
            guard.oversized(functools.partial(locate, part, guard, start))
            position += held.tell()
            held = io.BytesIO()
            yield Run(b"", start, skipped=True)
            if not edges or (after := _skip_to_edge(last, coming, edges)) is None:
                return
            position, last = position + after[0], after[1]
    held.write(last)
    yield run()


def _skip_to_edge(text: bytes, coming: Iterator[bytes], edges: Edges) -> tuple[int, bytes] | None:
    """Read on to the next edge. Return how far that is, and what has been read past it."""
    passed = 0
    while (edge := edges.first(text, 0, len(text))) is None:
        if (block := next(coming, None)) is None:
            return None
        kept = max(len(text) - 2 * edges.reach, 0)
        passed, text = passed + kept, text[kept:] + block
    return passed + edge, text[edge:]


def _first_edge(shard: Shard, edges: Edges, start: int, stop: int) -> int | None:
    """The first edge whose mark starts in that range."""
    with open_file(shard.place) as file, decoding(shard):
        span = 64 << 10
        while start < stop:
            span, before = min(span, stop - start), min(start, edges.reach)
            window = file.read_at(before + span + edges.reach, start - before)
            if (edge := edges.first(window, before, before + span)) is not None:
                return start - before + edge
            start, span = start + span, min(2 * span, 2 * MIB)
    return None


def locate(part: Part, guard: Guard, position: int) -> str:
    """Name a place in a file. Warnings can be many, so none is worth a long scan or one of other ranges."""
    if guard.skips and (part.start or position > LONGEST_SCAN):
        return f"byte {position:,}"
    line, before = 1, b""
    for block in blocks(part.shard, guard.reading):
        block, position = block[:position], position - len(block)
        line += block.count(b"\n") + block.count(b"\r") - (before + block).count(b"\r\n")
        before = block[-1:]
        if position <= 0:
            break
    return f"line {line:,}"
