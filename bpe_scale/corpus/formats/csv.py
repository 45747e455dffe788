"""CSV and TSV shards, with a header row. A part is a whole file, as a line end may lie within quotes.

Arrow's reader is not used: it fails on a row longer than its block, and takes stray quotes without a word.
"""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from bpe_scale.corpus import batch as batching
from bpe_scale.corpus.conditions import Condition
from bpe_scale.corpus.formats.base import UNDIVIDED, Others, Where, listing
from bpe_scale.corpus.formats.records import BadRecord, ParsedRecord, RecordReader
from bpe_scale.corpus.formats.streams import ENCODING_REMEDY, byte_ranges, head, text_blocks
from bpe_scale.corpus.shards import MIB, Allowance, Part, suffix_and_codec
from bpe_scale.errors import BpeError
from bpe_scale.store.files import checksum

QUOTING_REMEDY = (
    "Put a field that holds quotes, line ends or the delimiter in quotes, and double those within it"
)

Row = list[str] | BadRecord | None  # None for one that is skipped for its size


class _LongRow(Exception):
    pass


class _Stream(io.RawIOBase):
    """Blocks as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


class CsvReader(RecordReader):
    def holds(self, condition: Condition, value: Any) -> bool:
        return condition.holds_for_csv(value)

    @property
    def _delimiter(self) -> str:
        kind = self.reading.format or suffix_and_codec(self.shard.file)[0]
        return self.reading.delimiter or ("\t" if kind == "tsv" else ",")

    def plan(self, task_bytes: int = UNDIVIDED) -> list[Part]:
        digest = checksum(head(self))
        self._header(CsvReader(self.shard, self.reading, Allowance(MIB))._rows())
        return byte_ranges(self, UNDIVIDED, digest)

    def records(self, part: Part, others: Others | None) -> Iterator[ParsedRecord]:
        """One for each row that is not blank."""
        rows = self._rows()
        if names := self._header(rows):
            for name, flag in (dict.fromkeys(names, "") if others is None else others).items():
                self._require_column(names, name, flag)
            yield from self.parsed(rows, partial(self._parse, names), probe=True)

    def _header(self, rows: Iterator[tuple[Row, Where]]) -> list[str]:
        """No names for an empty file."""
        if (first := next(rows, None)) is None:
            return []
        names, where = first
        if not isinstance(names, list):
            cause = f"the header cannot be read with {self._delimiter!r} between its fields"
            raise self.refusal(where, cause, "Name another separator with --delimiter, or repair its quotes")
        if re.search("[\udc80-\udcff]", "".join(names)):
            raise self.refusal(where, f"the header is not valid {self.reading.encoding}", ENCODING_REMEDY)
        for name, flag in (self.reading.column, "--column"), *self.named_columns.items():
            self._require_column(names, name, flag)
        return names

    def _require_column(self, names: list[str], name: str, flag: str) -> None:
        if (count := names.count(name)) > 1:
            raise BpeError(f'{self.shard.name} has {count} columns named "{name}". Rename all but one.')
        if not count:
            raise BpeError(
                f'{self.shard.name} has no column "{name}". Split at {self._delimiter!r}, its first row is '
                f"{listing(repr(name)[1:-1] for name in names)}. Pick one with {flag}, name another "
                "separator with --delimiter, or make the header the first row."
            )

    def _parse(self, names: list[str], row: list[str] | BadRecord, where: Where) -> ParsedRecord:
        if isinstance(row, BadRecord):
            raise row
        if len(row) != len(names):
            raise BadRecord(
                f"the header has {len(names):,} fields and the row has {len(row):,}", QUOTING_REMEDY
            )
        if len(row) > 1 and row[1:] == names[1:] and row[0].strip('\ufeff"') == names[0]:
            raise BadRecord("the row repeats the header, as in files that were joined", "Remove it")
        try:
            encoded = [field.encode() for field in row]
        except UnicodeEncodeError:
            raise BadRecord(f"the text is not valid {self.reading.encoding}", ENCODING_REMEDY) from None
        text = encoded[names.index(self.reading.column)]
        return ParsedRecord(where, text, dict(zip(names, row, strict=True)), sum(map(len, encoded)))

    def _rows(self) -> Iterator[tuple[Row, Where]]:
        """Rows are numbered as in a spreadsheet, where the header is row 1."""
        delimiter, most = self._delimiter, self.limit + batching.BATCH_BYTES
        file = io.TextIOWrapper(_Stream(text_blocks(self)), "utf-8", "surrogateescape", newline="")  # type: ignore[type-var]
        held: list[str] = []  # the lines of the current row
        number, line, width = 0, 1, 0  # `width` is the header's

        def lines(room: int) -> Iterator[str]:
            while text := file.readline(room + 1):
                held.append(text)
                if (room := room - len(text)) < 0:
                    raise _LongRow
                yield text

        while True:
            number += 1
            where = partial("row {:,} (line {:,})".format, number, line)
            row: Row = None
            try:
                try:
                    if (row := _next_row(lines(most), delimiter)) is None:
                        return
                except _LongRow:
                    self.oversized(where)
                    rest = iter(partial(file.readline, batching.BATCH_BYTES), "")
                    line += _skip_row(chain(held, rest), delimiter) - len(held)
            except csv.Error as error:
                row = BadRecord(f"the quotes do not pair up ({error})", QUOTING_REMEDY)
                if number > 1 and (len(held) > 1 or held[0].count('"') % 2 or len(held[0]) > most):
                    cause = f"{row.cause} or the file is cut short, so the later rows cannot be found"
                    raise self.refusal(where, cause, QUOTING_REMEDY) from None
            line += len(held)
            held.clear()
            is_spaces = width > 1 and isinstance(row, list) and len(row) == 1 and row[0].isspace()
            if row != [] and not is_spaces:
                width = width or (len(row) if isinstance(row, list) else 1)
                yield row, where


def _next_row(lines: Iterator[str], delimiter: str) -> list[str] | None:
    """A reader keeps four bytes for each character of its longest field, so each row has its own."""
    outer = csv.field_size_limit(sys.maxsize)  # one setting for the whole process
    try:
        return next(csv.reader(lines, delimiter=delimiter, strict=True), None)
    finally:
        csv.field_size_limit(outer)


def _skip_row(pieces: Iterable[str], delimiter: str) -> int:
    """Pass a row that `csv` could not hold, and return how many lines it has. Each piece is within a line."""
    mark = re.escape(delimiter)
    whole_fields = re.compile(rf'(?:(?:"(?:[^"]+|"")*+"|(?!")[^{mark}]*+){mark})*+')
    field, lines = "", 0  # the shortest text that stands for the unfinished field
    for piece in pieces:
        is_line = piece.endswith(("\n", "\r"))
        lines += is_line
        field = whole_fields.sub("", field + piece, count=1)
        if not field.startswith('"'):
            field = field[:1]
        else:
            _, closing, after = field[1:].replace('""', "").partition('"')
            if after.strip("\r\n"):
                raise csv.Error("text follows a closing quote")
            field = '"' + closing
        if is_line and field != '"':
            return lines
    if field == '"':
        raise csv.Error("a quote is never closed")
    return lines
