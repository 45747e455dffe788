"""Text and JSON Lines files as UTF-8, in runs that end at an edge: a place where it is safe to cut.

An edge is the end of a match of a short regex, which sees only the bytes around it. So two workers find
the same edge without reading what lies before it, and a file can be shared by byte ranges.
"""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_scale.corpus import batch
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, POINTER_SIZES, Guard, Part, decoding, refuse_pointer
from bpe_scale.corpus.storage import REQUEST_BYTES, open_file, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading

EXPANSION = 4  # of compressed text, as a guess for the progress bar
HEAD_BYTES = 16 << 10  # what planning reads of a file
STREAM_MEMORY = 8 * MIB
CODEC_MEMORY = 12 * MIB  # zstd's window is 8 MiB up to level 19
UTF8 = "utf-8", "utf-8-sig"
ENCODING_REMEDY = "Give its --encoding, such as cp1252 or utf-16"
WIDE_ASCII = re.compile(rb"(?:\xff\xfe|\xfe\xff)?\0{0,3}(?:(?:[\t-~]\0){4}|(?:[\t-~]\0\0\0){2})")

# What does not decode turns into bytes that are not UTF-8, so one later check finds its record and line.
codecs.register_error("bpe_scale.mark", lambda error: ("\udcff", error.end))


class Edges(NamedTuple):
    regex: re.Pattern[bytes]
    reach: int  # the most bytes that it looks at, on either side of a match's start


class Run(NamedTuple):
    text: bytes
    position: int  # in the file's text as UTF-8


LINE_EDGES = Edges(re.compile(rb"[\n\r](?:(?<=\n)|(?=[^\n]))"), 2)


def separator_edges(separator: bytes) -> Edges:
    r"""A separator that overlaps no earlier one, which a scan from the file's start is sure to find too.

    In "a\n\n\nb", that is the first "\n\n" and not the second.
    """
    periods = [shift for shift in range(1, len(separator)) if separator.startswith(separator[shift:])]
    overlaps = b"".join(b"(?<!%b)" % re.escape(separator[:shift] + separator) for shift in periods)
    return Edges(re.compile(re.escape(separator) + overlaps), len(separator))


def byte_ranges(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    """Only plain UTF-8 can be entered midway."""
    size = shard.place.size
    memory = STREAM_MEMORY + CODEC_MEMORY * bool(shard.codec) + 3 * REQUEST_BYTES * bool(shard.place.store)
    if shard.codec or reading.encoding not in UTF8:
        return [Part(shard, 0, size, size * (EXPANSION if shard.codec else 1), memory)]
    count = max(round(size / task_bytes), 1)
    edges = [size * index // count for index in range(count + 1)]
    return [Part(shard, start, stop, stop - start, memory) for start, stop in pairwise(edges)]


def blocks(
    shard: Shard, reading: Reading, start: int = 0, stop: int | None = None, request: int = REQUEST_BYTES
) -> Iterator[bytes]:
    """A file's text as UTF-8, unchecked. `start` and `stop` are for plain UTF-8 files."""
    raw = _raw_blocks(shard, start, shard.place.size if stop is None else stop, request)
    return raw if reading.encoding in UTF8 else _transcoded(raw, shard, reading.encoding)


@contextmanager
def _stream(shard: Shard, start: int, stop: int, request: int) -> Iterator[Any]:
    with open_file(shard.place) as file:
        stream = file.get_stream(start, stop - start)
        if shard.place.store:
            stream = pa.BufferedInputStream(stream, request)
        yield pa.CompressedInputStream(stream, shard.codec) if shard.codec else stream


def _raw_blocks(shard: Shard, start: int, stop: int, request: int) -> Iterator[bytes]:
    size = min(
        batch.BATCH_BYTES * 7 // 8, request
    )  # with what the last block left over, it mostly fits a batch
    sound = 0

    def place() -> str:
        return f" near line {_last_line(shard, sound):,}" if shard.codec else ""

    with decoding(shard, place), _stream(shard, start, stop, request) as stream:
        while block := stream.read(size if shard.codec else min(size, stop - start)):
            sound += len(block)
            yield block


def _last_line(shard: Shard, sound: int) -> int:
    """Where a compressed file breaks off. A failed read gives nothing, so past `sound` each is one byte."""
    line = 1
    with suppress(pa.ArrowException, OSError), _stream(shard, 0, shard.place.size, REQUEST_BYTES) as stream:
        while block := stream.read(min(max(sound, 1), MIB)):
            line, sound = line + block.count(b"\n"), sound - len(block)
    return line


def _transcoded(raw: Iterator[bytes], shard: Shard, encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(raw, encoding, "bpe_scale.mark"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise BpeError(
            f"{shard.name} is not {encoding} ({error}). Give its --encoding, such as utf-8 or utf-16-le."
        ) from None


def head(shard: Shard, reading: Reading) -> bytes:
    """The start of a file's text, for planning."""
    if shard.place.size in POINTER_SIZES:
        refuse_pointer(shard, read_bytes(shard.place, 0, 64))
    return check_start(next(blocks(shard, reading, request=HEAD_BYTES), b""), shard, reading)


def check_start(text: bytes, shard: Shard, reading: Reading) -> bytes:
    """Refuse what would pass for text and is not. Return it without its BOM."""
    if WIDE_ASCII.match(text) and "\0" not in (reading.document_separator or ""):
        raise BpeError(
            f"{shard.name}, line 1: zero bytes stand between the letters, as in UTF-16 or UTF-32. "
            "Give its --encoding, such as utf-16, or utf-16-le if it has no BOM."
        )
    if text.startswith((b"PAR1\x15", b"ARROW1\0", b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"PK\3\4")):
        raise BpeError(
            f"{shard.name} is compressed or binary, not text. Give it the suffix of its format, "
            "such as .parquet, .arrow, .gz or .zst."
        )
    return text.removeprefix(codecs.BOM_UTF8)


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
