"""CSV and TSV shards, with a header row. A part is a whole file, as a line end may lie within quotes.

Arrow's reader is not used: it fails on a row longer than its block, and takes stray quotes without a word.
"""

import csv
import io
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from bpe_scale.corpus.filter.conditions import BadRecord, Condition
from bpe_scale.corpus.formats.base import UNDIVIDED, Where, listing
from bpe_scale.corpus.formats.records import ParsedRecord, RecordReader
from bpe_scale.corpus.formats.streams import ENCODING_REMEDY
from bpe_scale.corpus.shards import MIB, Allowance, ShardPart, suffix_and_codec
from bpe_scale.documents import batch as batching
from bpe_scale.errors import BpeError
from bpe_scale.forks import lazy
from bpe_scale.store.files import checksum

DELIMITERS = ",;\t|"
SNIFFED_CHARACTERS = 1024  # the sniffer's time grows with the square of this
HINT = re.compile(r'"?sep=([^"\r\n])"?(?:\r\n?|\n)')  # a first line that tells Excel the delimiter
SPACES = re.compile(" *")

QUOTING_REMEDY = (
    "Put a field that holds quotes, line ends or the delimiter in quotes, and double those within it"
)

Row = list[str] | BadRecord | None  # None for one that is skipped for its size


class CsvDialect(NamedTuple):
    """One of the ways to save a table as CSV."""

    delimiter: str
    is_padded: bool = False  # a space follows each delimiter, and is no part of the field
    has_hint: bool = False


def dialect_of(sample: str, column: str, given: str | None, usual: str) -> CsvDialect:
    """`sample` is the file's start. With no `given` delimiter, the `usual` holds if it finds `column`."""
    if hint := HINT.match(sample):
        given, sample = given or hint[1], sample[hint.end() :]
    header, *rows = re.split("[\r\n]", sample.lstrip("\r\n"), maxsplit=1)
    delimiter = given or usual
    if not given and _folded(column) not in (_folded(name.strip(' "')) for name in header.split(usual)):
        with suppress(csv.Error):  # it has none of them
            delimiter = (
                csv.Sniffer().sniff(header[:SNIFFED_CHARACTERS], DELIMITERS.replace(usual, "")).delimiter
            )
    may_be_padded = f"{delimiter} " in header and delimiter != " " and not column.startswith(" ")
    return CsvDialect(delimiter, may_be_padded and _is_padded("".join(rows), delimiter), bool(hint))


def _is_padded(rows: str, delimiter: str) -> bool:
    """Whether most delimiters have a space after them. Some writers leave it out before a quote."""
    mark = re.escape(delimiter)
    unquoted = re.sub(rf'(?<![^{mark} \r\n])"(?:[^"]|"")*+"?', "", rows)
    return unquoted.count(f"{delimiter} ") >= len(re.findall(rf"{mark}[^{mark} \r\n]", unquoted))


def unpadded(row: list[str], line: str) -> list[str]:
    """`csv` drops all the spaces that start a field. Give back those that `line` has beyond the padding."""
    fields, at = [], 0
    for index, field in enumerate(row):
        start = SPACES.match(line, at).end()  # type: ignore[union-attr]
        is_quoted = line.startswith('"', start)
        fields.append(field if is_quoted else line[at + bool(index) : start] + field)
        at = start + len(field) + (field.count('"') + 2 if is_quoted else 0) + 1
    return fields


def _column_names(header: list[str], wanted: Collection[str]) -> list[str]:
    """The columns' names. A `wanted` name that no column has exactly is matched whatever its case."""
    loose = {_folded(name): name for name in wanted if name not in header}
    names = [title if title in wanted else loose.get(_folded(title), title.strip()) for title in header]
    if names.count("") > 1:
        return [name or f"column {number}" for number, name in enumerate(names, 1)]
    return names


def _folded(name: str) -> str:
    return name.strip().casefold()


class _LongRow(Exception):
    pass


class _Stream(io.BufferedIOBase):
    """Blocks as a file for `TextIOWrapper`, which takes a block of any size."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = filter(None, blocks)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        return next(self._blocks, b"")


class CsvReader(RecordReader):
    holds = staticmethod(Condition.holds_for_csv)

    @lazy
    def _dialect(self) -> CsvDialect:
        kind = self.reading.format or suffix_and_codec(self.shard.file)[0]
        sample = self.head().decode(errors="replace")
        return dialect_of(sample, self.reading.column, self.reading.delimiter, "\t" if kind == "tsv" else ",")

    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        sampler = type(self)(self.part, self.reading, Allowance(MIB), self.keep, {})
        sampler._header(sampler._rows(), every_column=False)
        return self.byte_ranges(UNDIVIDED, checksum(self.head()))

    def records(self, every_column: bool = False) -> Iterator[ParsedRecord]:
        """One for each row that is not blank."""
        rows = self._rows()
        header, names = self._header(rows, every_column)
        if header:
            yield from self.parsed(
                _without_last_blanks(rows), partial(self._parse, header, names), probe=True
            )

    def _header(self, rows: Iterator[tuple[Row, Where]], every_column: bool) -> tuple[list[str], list[str]]:
        """The first row, and the names of its columns. An empty file has neither."""
        if (first := next(rows, None)) is None:
            return [], []
        header, where = first
        if not isinstance(header, list):
            cause = f"the header cannot be read with {self._dialect.delimiter!r} between its fields"
            raise self.refusal(where, cause, "Name another separator with --delimiter, or repair its quotes")
        if re.search("[\udc80-\udcff]", "".join(header)):
            raise self.refusal(where, f"the header is not valid {self.reading.encoding}", ENCODING_REMEDY)
        texts = dict.fromkeys(self.text_columns(header), "--column")
        filtered = {condition.column: "--where" for condition in self.conditions}
        wanted = {**self.others, **dict.fromkeys(self.keep, "--keep"), **filtered, **texts}
        names = _column_names(header, wanted)
        for name, flag in (wanted | dict.fromkeys(names if every_column else (), "")).items():
            if (count := names.count(name)) > 1:
                raise BpeError(f'{self.shard.name} has {count} columns named "{name}". Rename all but one.')
            if not count and (name in texts or name not in self.partition):
                raise BpeError(
                    f'{self.shard.name} has no column "{name}". Split at {self._dialect.delimiter!r}, its '
                    f"first row is {listing(repr(name)[1:-1] for name in header)}. Pick one with {flag}, "
                    "name another separator with --delimiter, make the header the first row, or leave the "
                    "file out of --shards."
                )
        return header, names

    def text_columns(self, header: list[str]) -> tuple[str, ...]:
        return (self.reading.column,)

    def text_of(self, fields: dict[str, bytes]) -> bytes | None:
        return fields[self.reading.column]

    def _parse(
        self, header: list[str], names: list[str], row: list[str] | BadRecord, where: Where
    ) -> ParsedRecord:
        if isinstance(row, BadRecord):
            raise row
        if len(row) != len(names):
            raise BadRecord(
                f"the header has {len(names):,} fields and the row has {len(row):,}", QUOTING_REMEDY
            )
        if len(row) > 1 and row[1:] == header[1:] and row[0].strip('\ufeff"') == header[0]:
            raise BadRecord("the row repeats the header, as in files that were joined", "Remove it")
        try:
            encoded = [field.encode() for field in row]
        except UnicodeEncodeError:
            raise BadRecord(f"the text is not valid {self.reading.encoding}", ENCODING_REMEDY) from None
        text = self.text_of(dict(zip(names, encoded, strict=True)))
        # A delimiter at the end of each line makes a column with no name and no values.
        fields = {
            name: field for title, name, field in zip(header, names, row, strict=True) if title or field
        }
        return ParsedRecord(where, text, fields, sum(map(len, encoded)))

    def _rows(self) -> Iterator[tuple[Row, Where]]:
        """Rows are numbered as in a spreadsheet, where the header is row 1."""
        dialect, most = self._dialect, self.limit + batching.BATCH_BYTES
        file = io.TextIOWrapper(_Stream(self.text_blocks()), "utf-8", "surrogateescape", newline="")  # type: ignore[type-var]
        held: list[str] = []  # the lines of the current row
        number, line, width = 0, 1, 0  # `width` is the header's
        if dialect.has_hint:
            file.readline()
            line += 1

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
                    if (row := _next_row(lines(most), dialect)) is None:
                        return
                    if dialect.is_padded:
                        row = unpadded(row, "".join(held))
                except _LongRow:
                    self.oversized(where)
                    rest = iter(partial(file.readline, batching.BATCH_BYTES), "")
                    line += _skip_row(chain(held, rest), dialect.delimiter, dialect.is_padded) - len(held)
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


def _without_last_blanks(rows: Iterator[tuple[Row, Where]]) -> Iterator[tuple[Row, Where]]:
    """Spreadsheets save rows of bare delimiters below a table. Within it, such a row is an empty document."""
    blanks: list[tuple[tuple[Row, Where], int]] = []  # runs of equal rows
    for row, where in rows:
        if isinstance(row, list) and len(row) > 1 and not any(row):
            first, count = blanks.pop() if blanks and blanks[-1][0][0] == row else ((row, where), 0)
            blanks.append((first, count + 1))
            continue
        for blank, count in blanks:
            yield from repeat(blank, count)
        blanks.clear()
        yield row, where


def _next_row(lines: Iterator[str], dialect: CsvDialect) -> list[str] | None:
    """A reader keeps four bytes for each character of its longest field, so each row has its own."""
    outer = csv.field_size_limit(sys.maxsize)  # one setting for the whole process
    try:
        rows = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=dialect.is_padded, strict=True)
        return next(rows, None)
    finally:
        csv.field_size_limit(outer)


def _skip_row(fragments: Iterable[str], delimiter: str, is_padded: bool = False) -> int:
    """Pass a row that `csv` could not hold, and return how many lines it has. No fragment spans lines."""
    mark, padding = re.escape(delimiter), " *+" if is_padded else ""
    whole_fields = re.compile(rf'(?:{padding}(?:"(?:[^"]+|"")*+"|(?!")[^{mark}]*+){mark})*+{padding}')
    field, lines = "", 0  # the shortest text that stands for the unfinished field
    for fragment in fragments:
        is_line = fragment.endswith(("\n", "\r"))
        lines += is_line
        field = whole_fields.sub("", field + fragment, count=1)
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
