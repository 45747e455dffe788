"""Text files: one document each, or cut at line ends or a separator. A part is a range of bytes."""

import logging
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from bpe_scale.corpus import batch as batching
from bpe_scale.corpus.batch import Batch, joined, to_utf8
from bpe_scale.corpus.columns import as_array, coalesced
from bpe_scale.corpus.formats.base import UNDIVIDED, Others, Reader, RowBatch
from bpe_scale.corpus.formats.boundaries import (
    LineBoundaries,
    Segment,
    SeparatorBoundaries,
    checked_batches,
    segments,
)
from bpe_scale.corpus.formats.streams import POINTER_SIZES, byte_ranges, head, is_plain
from bpe_scale.corpus.shards import Allowance, Part, Shard, is_one_document
from bpe_scale.errors import BpeError
from bpe_scale.native.intrinsics import bytes_equal, copy, lowest_bit
from bpe_scale.native.kernels import I64, U8, inline, kernel
from bpe_scale.settings import Reading
from bpe_scale.store.files import checksum

LF, CR = 10, 13

log = logging.getLogger(__name__)


class TextReader(Reader):
    def plan(self, task_bytes: int = UNDIVIDED) -> list[Part]:
        if self.conditions:
            raise BpeError(
                f"--where needs columns, and {self.shard.name} is read as text, which has none. "
                "Leave it out of --shards, or give its --format."
            )
        is_small = self.shard.file.size < batching.BATCH_BYTES and self.shard.file.size not in POINTER_SIZES
        if is_small and is_one_document(self.shard, self.reading):
            return byte_ranges(self, task_bytes)  # to look into every small file would be to read it twice
        start = head(self)
        _check_line_ends(start, self.shard, to_utf8(self.reading.document_separator or ""))
        return byte_ranges(self, task_bytes, checksum(start))

    def batches(self, part: Part, others: Others) -> Iterator[Batch]:
        """A text file has no columns, so any other column is null."""
        is_whole = is_one_document(self.shard, self.reading)
        for batch in self._pieces(part) if is_whole else self._separated(self.planned(part)):
            nulls = {name: pa.nulls(batch.documents, pa.string()) for name in others}
            kept = {name: pa.nulls(batch.documents) for name in self.keep}
            yield batch._replace(others=nulls, kept=(pa.record_batch(kept),) if kept else ())

    @classmethod
    def row_batches(cls, parts: Iterable[Part], reading: Reading, allowance: Allowance) -> Iterator[RowBatch]:
        batches = (batch for part in parts for batch in cls(part.shard, reading, allowance).batches(part, {}))
        for batch in coalesced(batches):
            yield RowBatch(pa.record_batch({reading.column: as_array(batch, pa.string())}), batch.skipped)

    def _pieces(self, part: Part) -> Iterator[Batch]:
        """A file that is one document. If the part has `cuts`, a large one comes in pieces."""
        if is_plain(self) and not part.cuts and self.shard.file.size > self.limit + len(BOM_UTF8):
            self.oversized(lambda: "line 1")
            yield self._one(part, Segment(b"", 0, skipped=True))
            return
        for index, segment in enumerate(segments(self, part, part.cuts, self.limit)):
            yield self._one(part, segment)._replace(continued=int(bool(part.start or index)))

    def _one(self, part: Part, segment: Segment) -> Batch:
        document = joined([segment.text])._replace(skipped=int(segment.skipped))
        return next(checked_batches(self, part, document, np.array([segment.position]), validate=True))

    def _separated(self, part: Part) -> Iterator[Batch]:
        """The documents between separators or line ends. If the file ends with one, no document follows."""
        separator = to_utf8(self.reading.document_separator or "")
        with_crlf = separator.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        may_warn = separator not in with_crlf
        boundaries = SeparatorBoundaries(separator) if separator else LineBoundaries()
        for segment in segments(self, part, boundaries, self.limit):
            if segment.skipped:
                yield self._one(part, segment)
            if segment.position <= len(BOM_UTF8):  # the first document may be longer than what planning read
                _check_line_ends(segment.text, self.shard, separator)
            if may_warn and b"\r" in segment.text and with_crlf in segment.text:
                log.warning(
                    "%s also has %r, which does not end a document.", self.shard.name, with_crlf.decode()
                )
                may_warn = False
            text, position = np.frombuffer(segment.text, np.uint8), segment.position
            while len(text):
                data = np.empty(len(text), np.uint8)
                offsets, starts = np.empty((2, batching.BATCH_DOCUMENTS + 1), np.int64)
                count = _separate(text, np.frombuffer(separator, np.uint8), data, offsets, starts)
                found = Batch(data[: offsets[count]], offsets[: count + 1])
                yield from checked_batches(self, part, found, position + starts[:count], validate=True)
                text, position = text[starts[count] :], position + int(starts[count])


def _check_line_ends(text: bytes, shard: Shard, separator: bytes) -> None:
    """Refuse a file's first text if it has the separator only with other line ends."""
    if separator in text:
        return
    for name, end in ("CRLF", b"\r\n"), ("LF", b"\n"), ("CR", b"\r"):
        if (other := re.sub(rb"\r\n?|\n", end, separator)) in text:
            raise BpeError(
                f"{shard.name} has {name} line ends, which --document-separator does not match. "
                f"Give {other.decode()!r}."
            )


@inline
def _separator_width(text: U8, at: int, separator: U8) -> int:
    """The length of the separator or line end that starts at `at`, or 0 if none does."""
    if len(separator) == 0:
        if text[at] == CR:
            return 2 if at + 1 < len(text) and text[at + 1] == LF else 1
        return 1 if text[at] == LF else 0
    if at + len(separator) > len(text):
        return 0
    for index in range(len(separator)):
        if text[at + index] != separator[index]:
            return 0
    return len(separator)


@kernel
def _separate(text: U8, separator: U8, data: U8, offsets: I64, starts: I64) -> int:
    """Copy documents to `data` until `offsets` is full, and return how many. No separator means line ends.

    `starts` gets where each began in the text, then where the next begins.
    """
    size = len(text)
    one, other = (separator[0], separator[0]) if len(separator) else (LF, CR)
    at = count = offsets[0] = starts[0] = 0
    while at < size and count + 1 < len(offsets):
        width = 0
        while at < size:
            if at + 64 <= size:
                skip = lowest_bit(bytes_equal(text, at, one) | bytes_equal(text, at, other))
                at += skip
                if skip == 64:
                    continue
            width = _separator_width(text, at, separator)
            if width:
                break
            at += 1
        copy(data, offsets[count], text, starts[count], at - starts[count])
        offsets[count + 1] = offsets[count] + at - starts[count]
        at += width
        count += 1
        starts[count] = at
    return count
