"""CSV and TSV shards, with a header row. A part is a whole file, as a line end may lie within quotes.

Arrow's reader is not used: it fails on a row longer than its block, and takes stray quotes without a word.
"""

import csv
import functools
import io
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from bpe_scale.corpus import batch as batching
from bpe_scale.corpus.batch import Batch
from bpe_scale.corpus.names import Shard, suffix_and_codec
from bpe_scale.corpus.parts import MIB, Allowance, Guard, Part
from bpe_scale.corpus.records import BadRecord, Record, Where, batches, checked
from bpe_scale.corpus.streams import ENCODING_REMEDY, head, text_blocks, whole_file
from bpe_scale.corpus.tables import listing
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading
from bpe_scale.store.files import checksum

QUOTING_REMEDY = (
    "Put a field that holds quotes, line ends or the delimiter in quotes, and double those within it"
)

READS_UNPLANNED = True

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


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    digest, guard = checksum(head(shard, reading)), Guard(shard, reading, Allowance(MIB))
    _header(_rows(guard), guard)
    return [whole_file(shard)._replace(digest=digest)]


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    return batches(records(part, guard, [group_by] if group_by is not None else []), guard, group_by)


def records(part: Part, guard: Guard, others: list[str] | None = None) -> Iterator[Record]:
    """One for each row that is not blank. `others` are the columns needed beside the text; by default all."""
    rows = _rows(guard)
    if not (names := _header(rows, guard)):
        return
    for name in names if others is None else others:
        _require_column(names, name, "--by", guard)
    yield from checked(rows, functools.partial(_parse, names, guard.reading), guard, probe=True)


def _delimiter(guard: Guard) -> str:
    kind = guard.reading.format or suffix_and_codec(guard.shard.place)[0]
    return guard.reading.delimiter or ("\t" if kind == "tsv" else ",")


def _header(rows: Iterator[tuple[Row, Where]], guard: Guard) -> list[str]:
    """No names for an empty file."""
    if (first := next(rows, None)) is None:
        return []
    names, where = first
    if not isinstance(names, list):
        raise BpeError(
            f"{guard.shard.name}, {where()}: the header cannot be read with {_delimiter(guard)!r} between "
            "its fields. Name another separator with --delimiter, or repair its quotes."
        )
    if re.search("[\udc80-\udcff]", "".join(names)):
        raise BpeError(
            f"{guard.shard.name}, {where()}: the header is not valid {guard.reading.encoding}. "
            f"{ENCODING_REMEDY}."
        )
    _require_column(names, guard.reading.column, "--column", guard)
    return names


def _require_column(names: list[str], name: str, flag: str, guard: Guard) -> None:
    if names.count(name) > 1:
        raise BpeError(
            f'{guard.shard.name} has {names.count(name)} columns named "{name}". Rename all but one.'
        )
    if name not in names:
        raise BpeError(
            f'{guard.shard.name} has no column "{name}". Split at {_delimiter(guard)!r}, its first row is '
            f"{listing(repr(name)[1:-1] for name in names)}. Pick one with {flag}, name another separator "
            "with --delimiter, or make the header the first row."
        )


def _parse(names: list[str], reading: Reading, row: list[str] | BadRecord, where: Where) -> Record:
    if isinstance(row, BadRecord):
        raise row
    if len(row) != len(names):
        raise BadRecord(f"the header has {len(names):,} fields and the row has {len(row):,}", QUOTING_REMEDY)
    if len(row) > 1 and row[1:] == names[1:] and row[0].strip('\ufeff"') == names[0]:
        raise BadRecord("the row repeats the header, as in files that were joined", "Remove it")
    try:
        encoded = [field.encode() for field in row]
    except UnicodeEncodeError:
        raise BadRecord(f"the text is not valid {reading.encoding}", ENCODING_REMEDY) from None
    text = encoded[names.index(reading.column)]
    return Record(text, dict(zip(names, row, strict=True)), sum(map(len, encoded)), where)


def _rows(guard: Guard) -> Iterator[tuple[Row, Where]]:
    """Rows are numbered as in a spreadsheet, where the header is row 1."""
    delimiter, most = _delimiter(guard), guard.limit + batching.BATCH_BYTES
    file = io.TextIOWrapper(_Stream(text_blocks(guard)), "utf-8", "surrogateescape", newline="")  # type: ignore[type-var]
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
        where = functools.partial("row {:,} (line {:,})".format, number, line)
        row: Row = None
        try:
            try:
                if (row := _next_row(lines(most), delimiter)) is None:
                    return
            except _LongRow:
                guard.oversized(where)
                rest = iter(functools.partial(file.readline, batching.BATCH_BYTES), "")
                line += _skip_row(chain(held, rest), delimiter) - len(held)
        except csv.Error as error:
            row = BadRecord(f"the quotes do not pair up ({error})", QUOTING_REMEDY)
            if number > 1 and (len(held) > 1 or held[0].count('"') % 2 or len(held[0]) > most):
                raise BpeError(
                    f"{guard.shard.name}, {where()}: {row.cause} or the file is cut short, so the later rows "
                    f"cannot be found. {QUOTING_REMEDY}."
                ) from None
        line += len(held)
        held.clear()
        is_blank = row == [] or (width > 1 and isinstance(row, list) and len(row) == 1 and row[0].isspace())
        if not is_blank:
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
