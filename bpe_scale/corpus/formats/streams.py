r"""A text file's bytes as UTF-8: decompressed, transcoded, and refused if they are not text.

They come in blocks, or in segments that end at a boundary: a place where it is safe to cut.
A boundary is found from the bytes around it alone. So two workers find the same one without reading what
lies before it, and a file can be shared by byte ranges. Take "one\ntwo\nthree\n" in the ranges 0-7 and 7-14.
The first line end from byte 7 on makes a boundary at byte 8. The first worker reads on to there, and gets
"one\ntwo\n". The second starts there, and gets "three\n".
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from bpe_scale.corpus.formats.base import Reader, decoding, refuse_lfs_pointer
from bpe_scale.corpus.shards import MIB, UTF8, BoundaryFinder, ShardPart
from bpe_scale.documents import batch as batching
from bpe_scale.documents.batch import Batch, cut
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.native.kernels import I64
from bpe_scale.store.inputs import REQUEST_BYTES, open_file

POINTER_SIZES = range(120, 150)  # of a Git LFS pointer
HEAD_BYTES = 16 << 10  # what planning reads of a file
STREAM_MEMORY = 8 * MIB
CODEC_MEMORY = 12 * MIB  # with the usual window of 8 MiB
LONGEST_SCAN = 64 * MIB  # to find the line that a warning names
ENCODING_REMEDY = "Give its --encoding, such as cp1252 or utf-16"
WIDE_ASCII = re.compile(rb"(?:\xff\xfe|\xfe\xff)?\0{0,3}(?:(?:[\t-~]\0){4}|(?:[\t-~]\0\0\0){2})")
BINARY = re.compile(rb"PAR1\x15|ARROW1\0|\x1f\x8b\x08|\x28\xb5\x2f\xfd|PK\x03\x04|\xfd7zXZ\0|BZh[1-9]1AY&SY")

# What does not decode turns into bytes that are not UTF-8, so one later check finds its record and line.
codecs.register_error("bpe_scale.mark", lambda error: ("\udcff", error.end))


class TextSegment(NamedTuple):
    text: bytes
    position: int  # in the file's text as UTF-8
    skipped: bool = False  # it stands, with no text, for one record that was too large


class _RegexBoundaries:
    _regex: re.Pattern[bytes]  # matches a mark

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        found = self._regex.search(text, start)
        return found.end() if found and found.start() < stop else None


class LineBoundaries(_RegexBoundaries):
    """After each LF, and each CR that is known to have no LF after it."""

    reach = 2
    _regex = re.compile(rb"[\n\r](?:(?<=\n)|(?=[^\n]))")

    def last(self, text: bytes) -> int:
        after_lf = text.rfind(b"\n") + 1
        return max(after_lf, text.rfind(b"\r", after_lf, -1) + 1)


class SeparatorBoundaries(_RegexBoundaries):
    r"""After each separator that a scan from the file's start finds.

    Seen from nearby, that is certain only of one that overlaps no earlier one: in "a\n\n\n\nb", the first
    "\n\n". So a series of overlapping separators belongs to one task, however long it is.
    """

    def __init__(self, separator: bytes) -> None:
        self._separator, self.reach = separator, len(separator)
        periods = [shift for shift in range(1, len(separator)) if separator.startswith(separator[shift:])]
        overlaps = b"".join(b"(?<!%b)" % re.escape(separator[:shift] + separator) for shift in periods)
        self._regex = re.compile(re.escape(separator) + overlaps)

    def last(self, text: bytes) -> int:
        at = text.rfind(self._separator)
        if at < 0:
            return 0
        if self._regex.match(text, at):
            return at + len(self._separator)
        return len(text) - len(text.split(self._separator)[-1])


class StreamReader(Reader):
    """For a format that is text: JSON, CSV or plain. A part is a range of bytes."""

    @property
    def is_plain(self) -> bool:
        """Whether the file is uncompressed UTF-8, the one kind that can be entered midway."""
        return not self.shard.codec and self.reading.encoding in UTF8

    @property
    def _base_memory(self) -> int:
        shard = self.shard
        return STREAM_MEMORY + CODEC_MEMORY * bool(shard.codec) + 3 * REQUEST_BYTES * shard.file.is_remote

    def byte_ranges(self, task_bytes: int, digest: str = "") -> list[ShardPart]:
        shard, size = self.shard, self.shard.file.size
        count = max(round(size / task_bytes), 1) if self.is_plain else 1
        return [
            ShardPart(shard, start, stop, (stop - start) * shard.expansion, self._base_memory, digest)
            for start, stop in pairwise(size * index // count for index in range(count + 1))
        ]

    def blocks(
        self, start: int = 0, stop: int | None = None, request: int = REQUEST_BYTES
    ) -> Iterator[bytes]:
        """The file's text as UTF-8, unchecked. `start` and `stop` are for plain files."""
        shard, encoding = self.shard, self.reading.encoding
        if shard.file.size in POINTER_SIZES:
            refuse_lfs_pointer(shard)
        raw = self._raw_blocks(start, shard.file.size if stop is None else stop, request)
        with decoding(shard, lambda: f" near line {self._last_line():,}" if shard.codec else ""):
            yield from raw if encoding in UTF8 else self._transcoded(raw)

    def _raw_blocks(self, start: int, stop: int, request: int) -> Iterator[bytes]:
        # With what the last block left over, a block mostly fits a batch.
        shard, size = self.shard, min(batching.BATCH_BYTES * 7 // 8, request)

        def require_window(window: int) -> None:
            if window > CODEC_MEMORY:
                self.require_memory(
                    self._base_memory + window, f"its {shard.codec} window of {window // MIB}M"
                )

        self.require_memory(self._base_memory, "its buffers")
        with open_file(shard.file) as file:
            stream = file.get_stream(start, stop - start)
            if shard.file.is_remote:
                stream = pa.BufferedInputStream(stream, request)
            if shard.codec:
                with no_fork():
                    from bpe_scale.corpus.formats.compression import decompressed
                yield from decompressed(stream.read, shard.codec, size, require_window)
            else:
                yield from iter(partial(stream.read, min(size, stop - start)), b"")

    def _last_line(self) -> int:
        """Where a compressed file breaks off."""
        line = 1
        with suppress(pa.ArrowException, OSError):
            for block in self._raw_blocks(0, self.shard.file.size, REQUEST_BYTES):
                line += block.count(b"\n")
        return line

    def _transcoded(self, raw: Iterable[bytes]) -> Iterator[bytes]:
        name, encoding = self.shard.name, self.reading.encoding
        try:
            for text in codecs.iterdecode(raw, encoding, "bpe_scale.mark"):
                yield text.encode(errors="surrogatepass")
        except UnicodeError as error:
            raise BpeError(
                f"{name} is not {encoding} ({error}). Give its --encoding, such as utf-8 or utf-16-le."
            ) from None

    def head(self) -> bytes:
        """The start of the file's text, for planning."""
        found = self.blocks(request=HEAD_BYTES)
        start = next(found, b"")
        if self.shard.codec and len(start) < min(HEAD_BYTES, batching.BATCH_BYTES // 2):
            next(found, None)  # if damage made the block short, this raises
        return self._checked_start(start)

    def text_blocks(self) -> Iterator[bytes]:
        """All of the file's text, with its start checked."""
        found = self.blocks()
        yield self._checked_start(next(found, b""))
        yield from found

    def _checked_start(self, text: bytes) -> bytes:
        """Refuse what would pass for text and is not. Return it without its BOM."""
        if WIDE_ASCII.match(text) and "\0" not in (self.reading.document_separator or ""):
            raise BpeError(
                f"{self.shard.name}, line 1: zero bytes stand between the letters, as in UTF-16 or UTF-32. "
                "Give its --encoding, such as utf-16, or utf-16-le if it has no BOM."
            )
        if BINARY.match(text):
            raise BpeError(
                f"{self.shard.name} is compressed or binary, not text. Give it the suffix of its format, "
                "such as .parquet, .arrow, .gz or .zst, or name Parquet or Arrow with --format."
            )
        return text.removeprefix(codecs.BOM_UTF8)

    def segments(self, boundaries: BoundaryFinder | None, most: int) -> Iterator[TextSegment]:
        """The part's text, from the first boundary in its range to the first one after it.

        A stretch with no boundary is refused or skipped once it is longer than `most` bytes and a few blocks.
        """
        part, size = self.part, self.shard.file.size
        position = self._first_boundary(boundaries, part.start, part.stop) if boundaries and part.start else 0
        if position is None:
            return
        stop = self._first_boundary(boundaries, part.stop, size) if boundaries and part.stop < size else None
        coming = self.blocks(position, stop)
        # A block waits in `last` until the next comes, so a small file makes one segment.
        first = next(coming, b"")
        last = first if position else self._checked_start(first)
        position += len(first) - len(last)
        held = io.BytesIO()  # its getvalue() makes no copy
        overlap = 2 * boundaries.reach if boundaries else 0  # a boundary may straddle two blocks
        for block in coming:
            if end := boundaries.last(last) if boundaries and last else 0:
                held.write(memoryview(last)[:end])
                yield TextSegment(held.getvalue(), position)
                position, held = position + held.tell(), io.BytesIO()
            kept = max(end, len(last) - overlap)
            held.write(memoryview(last)[end:kept])
            last = last[kept:] + block
            if held.tell() > most + 2 * batching.BATCH_BYTES + 2 * overlap:
                self.oversized(partial(self.locate, position))
                skipped = TextSegment(b"", position, skipped=True)
                position, held = position + held.tell(), io.BytesIO()
                yield skipped
                if not boundaries:
                    return
                while (after := boundaries.first(last, 0, len(last))) is None:  # pass over the rest of it
                    if (following := next(coming, None)) is None:
                        return
                    kept = max(len(last) - overlap, 0)
                    position, last = position + kept, last[kept:] + following
                position, last = position + after, last[after:]
        held.write(last)
        yield TextSegment(held.getvalue(), position)

    def _first_boundary(self, boundaries: BoundaryFinder, start: int, stop: int) -> int | None:
        """The first boundary whose mark starts in that range."""
        with open_file(self.shard.file) as file, decoding(self.shard):
            span = 64 << 10
            while start < stop:
                span, before = min(span, stop - start), min(start, boundaries.reach)
                window = file.read_at(before + span + boundaries.reach, start - before)
                if (boundary := boundaries.first(window, before, before + span)) is not None:
                    return start - before + boundary
                start, span = start + span, min(2 * span, 2 * MIB)
        return None

    def locate(self, position: int) -> str:
        """The line at a position. Warnings may be many, so they give the byte if that saves a long scan."""
        if self.skips and (self.part.start or position > LONGEST_SCAN):
            return f"byte {position:,}"
        line, before = 1, b""
        for block in self.blocks():
            block, position = block[:position], position - len(block)
            line += block.count(b"\n") + block.count(b"\r") - (before + block).count(b"\r\n")
            before = block[-1:]
            if position <= 0:
                break
        return f"line {line:,}"

    def checked_batches(self, found: Batch, positions: I64, validate: bool) -> Iterator[Batch]:
        """Cut documents that start at those `positions` of the file's text into checked batches."""
        encoding, first = self.reading.encoding if validate else None, 0

        def where(first: int, index: int, offset: int = 0) -> str:
            return self.locate(int(positions[first + index]) + offset)

        for batch in [found] if found.documents == 1 else cut(found.data, found.offsets):
            yield self.checked(batch, partial(where, first), encoding, ENCODING_REMEDY)
            first += batch.documents
