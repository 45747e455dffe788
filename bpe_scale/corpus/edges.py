"""Text and JSON Lines files as UTF-8, in runs that end at an edge: a place where it is safe to cut.

An edge is the end of a match of a short regex, which sees only the bytes around it. So two workers find
the same edge without reading what lies before it, and a file can be shared by byte ranges.
"""

import io
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from bpe_scale.corpus import batch
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, Guard, Part, decoding
from bpe_scale.corpus.storage import open_file
from bpe_scale.corpus.streams import blocks, check_start


class Edges(NamedTuple):
    regex: re.Pattern[bytes]
    reach: int  # the most bytes that it looks at, on either side of a match's start


class Run(NamedTuple):
    text: bytes
    position: int  # in the file's text as UTF-8
    skipped: bool = False  # it stands, with no text, for one record that was too large


LINE_EDGES = Edges(re.compile(rb"[\n\r](?:(?<=\n)|(?=[^\n]))"), 2)


def separator_edges(separator: bytes) -> Edges:
    r"""A separator that overlaps no earlier one, which a scan from the file's start is sure to find too.

    In "a\n\n\nb", that is the first "\n\n" and not the second.
    """
    periods = [shift for shift in range(1, len(separator)) if separator.startswith(separator[shift:])]
    overlaps = b"".join(b"(?<!%b)" % re.escape(separator[:shift] + separator) for shift in periods)
    return Edges(re.compile(re.escape(separator) + overlaps), len(separator))


def runs(part: Part, edges: Edges | None, guard: Guard, most: int) -> Iterator[Run]:
    """A part's text, from the first edge in its range to the first one after it.

    A stretch with no edge is refused once it is longer than `most` bytes and a few blocks.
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
    for block in blocks(shard, guard.reading, position, stop):
        cut = _last_edge(last, edges) if edges else 0
        if cut:
            held.write(memoryview(last)[:cut])
            yield run()
            position += held.tell()
            held = io.BytesIO()
        kept = max(cut, len(last) - seam)  # an edge may straddle two blocks
        held.write(memoryview(last)[cut:kept])
        if held.tell() > most + 2 * batch.BATCH_BYTES + 2 * seam:
            raise guard.too_large(locate(part, guard, position))
        last = last[kept:] + block
    held.write(last)
    yield run()


def _last_edge(block: bytes, edges: Edges) -> int:
    """The block's last edge, or 0."""
    span = 64
    while True:
        start = max(len(block) - span, edges.reach)
        if found := deque(edges.regex.finditer(block, start), maxlen=1):
            return found[0].end()
        if start == edges.reach:
            return 0
        span *= 4


def _first_edge(shard: Shard, edges: Edges, start: int, stop: int) -> int | None:
    """The end of the first match that starts in that range."""
    with open_file(shard.place) as file, decoding(shard):
        span = 64 << 10
        while start < stop:
            span, before = min(span, stop - start), min(start, edges.reach)
            found = edges.regex.search(file.read_at(before + span + edges.reach, start - before), before)
            if found and found.start() < before + span:
                return start - before + found.end()
            start, span = start + span, min(2 * span, 2 * MIB)
    return None


def locate(part: Part, guard: Guard, position: int) -> str:
    """Name a place in a file. A warning is not worth a scan of other tasks' ranges."""
    if guard.skips and part.start:
        return f"byte {position:,}"
    line, before = 1, b""
    for block in blocks(part.shard, guard.reading):
        block, position = block[:position], position - len(block)
        line += block.count(b"\n") + block.count(b"\r") - (before + block).count(b"\r\n")
        before = block[-1:]
        if position <= 0:
            break
    return f"line {line:,}"
