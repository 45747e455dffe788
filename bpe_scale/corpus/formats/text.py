"""Text files: one document each, or cut at line ends or a separator."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.formats.base import UNDIVIDED, RowBatch
from bpe_scale.corpus.formats.streams import (
    HEAD_BYTES,
    POINTER_SIZES,
    LineBoundaries,
    SeparatorBoundaries,
    StreamReader,
    TextSegment,
)
from bpe_scale.corpus.shards import FORMATS, NOT_DOCUMENTS, ShardPart, is_one_document, suffix_and_codec
from bpe_scale.documents import batch as batching
from bpe_scale.documents.batch import Batch, joined, to_utf8
from bpe_scale.documents.columns import as_array, coalesced
from bpe_scale.errors import BpeError
from bpe_scale.native.intrinsics import bytes_equal, copy, lowest_bit
from bpe_scale.native.kernels import I64, U8, inline, kernel
from bpe_scale.settings import Reading
from bpe_scale.store.files import checksum

LF, CR = 10, 13
JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')


class TextReader(StreamReader):
    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        self._is_left_out()
        is_small = self.shard.file.size < batching.BATCH_BYTES and self.shard.file.size not in POINTER_SIZES
        if is_small and is_one_document(self.shard, self.reading):
            return self.byte_ranges(task_bytes)  # to look into every small file would be to read it twice
        self._refuse_wrong_flags(start := self.head())
        return self.byte_ranges(task_bytes, checksum(start))

    def batches(self) -> Iterator[Batch]:
        """A text file has only its partition's columns, so any other is null."""
        is_left_out = self._is_left_out()
        found: Iterable[Batch] = self._documents()
        if is_left_out and is_one_document(self.shard, self.reading):  # it need not be read
            found = [] if self.part.start else [joined([b""])]
        for batch in found:
            kept = {name: self._column(name, batch.documents) for name in self.keep}
            yield batch.leaving_out(is_left_out)._replace(
                others={name: self._column(name, batch.documents).cast(pa.string()) for name in self.others},
                kept=(pa.record_batch(kept),) if kept else (),
            )

    @classmethod
    def row_batches(cls, readers: Iterable[Self], column: str) -> Iterator[RowBatch]:
        for partition, group in groupby(readers, lambda reader: reader.shard.partition):
            for batch in coalesced(one for reader in group for one in reader.batches()):
                columns = {one.name: one.array(batch.documents) for one in partition}
                columns.pop(column, None)
                table = pa.record_batch({column: as_array(batch, pa.string()), **columns})
                # The rows of one partition all pass, or none does.
                yield RowBatch(table[batch.left_out_count :], batch.skipped, batch.left_out_count)

    def _column(self, name: str, count: int) -> Any:
        column = self.partition.get(name)
        return column.array(count) if column else pa.nulls(count)

    def _is_left_out(self) -> bool:
        for condition in self.conditions:
            if condition.column not in self.partition:
                raise BpeError(
                    f'--where needs columns, and {self.shard.name} is read as text, which has no "'
                    f'{condition.column}". Leave it out of --shards, or give its --format.'
                )
        return self.partition_fails()

    def _documents(self) -> Iterator[Batch]:
        """A file that is one document comes in several batches if it is large and the part has `cuts`."""
        part, separator = self.part, to_utf8(self.reading.document_separator or "")
        boundaries = part.cuts
        if not (is_whole := is_one_document(self.shard, self.reading)):
            boundaries = SeparatorBoundaries(separator) if separator else LineBoundaries()
        elif self.is_plain and not part.cuts and self.shard.file.size > self.limit + len(BOM_UTF8):
            self.oversized(lambda: "line 1")
            yield self._one(TextSegment(b"", 0, skipped=True))
            return
        for index, segment in enumerate(self.segments(boundaries, self.limit)):
            if is_first := not (part.start or index):  # planning saw little or none of it
                self._refuse_wrong_flags(segment.text)
            if is_whole or segment.skipped:
                yield self._one(segment)._replace(continued=int(is_whole and not is_first))
            else:
                yield from self._separated(segment, separator)

    def _one(self, segment: TextSegment) -> Batch:
        document = joined([segment.text])._replace(skipped=int(segment.skipped))
        return next(self.checked_batches(document, np.array([segment.position]), validate=True))

    def _separated(self, segment: TextSegment, separator: bytes) -> Iterator[Batch]:
        """The documents between separators or line ends. If the text ends with one, no document follows."""
        with_crlf = separator.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if separator not in with_crlf and b"\r" in segment.text and with_crlf in segment.text:
            raise BpeError(
                f"{self.shard.name} has mixed line ends: it also has {with_crlf.decode()!r}, which "
                "--document-separator does not match, so documents would be joined. Give the file one "
                "kind of line end, as dos2unix does."
            )
        text, position = np.frombuffer(segment.text, np.uint8), segment.position
        while len(text):
            data = np.empty(len(text), np.uint8)
            offsets, starts = np.empty((2, batching.BATCH_DOCUMENTS + 1), np.int64)
            count = _separate(text, np.frombuffer(separator, np.uint8), data, offsets, starts)
            found = Batch(data[: offsets[count]], offsets[: count + 1])
            yield from self.checked_batches(found, position + starts[:count], validate=True)
            text, position = text[starts[count] :], position + int(starts[count])

    def _refuse_wrong_flags(self, start: bytes) -> None:
        """Refuse a file that starts like JSON or CSV, or that has the separator only with other line ends."""
        name, separator = self.shard.name, to_utf8(self.reading.document_separator or "")
        if format := _format_of_records(start, suffix_and_codec(self.shard.file)[0], self.reading):
            raise BpeError(
                f"{name} starts like {'CSV' if format == 'csv' else 'JSON'}, and by its name it would be "
                f"read as plain text. Give --format {format}, or --format text if it is that."
            )
        if separator in start:
            return
        for kind, end in ("CRLF", b"\r\n"), ("LF", b"\n"), ("CR", b"\r"):
            if (other := re.sub(rb"\r\n?|\n", end, separator)) in start:
                raise BpeError(
                    f"{name} has {kind} line ends, which --document-separator does not match. "
                    f"Give {other.decode()!r}."
                )


def _format_of_records(start: bytes, suffix: str, reading: Reading) -> str | None:
    """Of a file that starts like JSON or CSV, unless --format says that it is text."""
    if reading.format or NOT_DOCUMENTS.fullmatch(suffix):
        return None
    # The name a.txt is evidence too, so such a file must also have the column.
    is_unnamed, has_flag = suffix not in FORMATS, reading.column != Reading.column or reading.delimiter
    column, end = reading.column, start.find(b"\n", 0, HEAD_BYTES)
    if JSON_START.match(start):
        return "jsonl" if is_unnamed or has_flag or to_utf8(f'"{column}":') in start[:HEAD_BYTES] else None
    if (is_unnamed or has_flag) and end > 0:
        header = start[:end].decode(errors="replace").strip()
        fields = [field.strip('"') for field in re.split(r"[,;|\t]", header)]
        if column in fields and len(fields) > 1 and (has_flag or " " not in header):
            return "csv"
    return None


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
