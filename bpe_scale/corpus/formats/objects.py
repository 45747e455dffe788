"""The readers for an `ObjectReading`. Each finds its rows as the format's own reader does."""

import json
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from bpe_scale.corpus.formats.arrow import ArrowReader
from bpe_scale.corpus.formats.base import UNDIVIDED, Names, ObjectReading, Reader, decoding, listing
from bpe_scale.corpus.formats.csv import CsvReader
from bpe_scale.corpus.formats.jsonl import JsonReader
from bpe_scale.corpus.formats.parquet.headers import as_chunks
from bpe_scale.corpus.formats.parquet.reader import ParquetReader
from bpe_scale.corpus.formats.records import MISSING, WrongShape, value_at
from bpe_scale.corpus.formats.tables import FieldPath, TableReader, leaves_of
from bpe_scale.corpus.shards import MIB, Shard, ShardPart
from bpe_scale.documents.batch import Batch, batches_of, to_utf8
from bpe_scale.errors import BpeError

PAGES_MEMORY = 8 * MIB  # a first guess for Parquet. Reading checks it, and has the job plan again if need be
ROWS_AT_ONCE = 256  # as Python objects

_dumps = json.JSONEncoder(
    ensure_ascii=False,
    check_circular=False,
    default=lambda value: value.decode() if isinstance(value, bytes) else str(value),
).encode


def object_reader_for(shard: Shard) -> type[Reader]:
    readers: dict[str, type[Reader]] = {"jsonl": _Json, "parquet": _Parquet, "arrow": _Arrow, "csv": _Csv}
    if shard.format not in readers:
        raise BpeError(
            f"{shard.name} is {shard.format}, which cannot hold lists of messages. "
            "Give Parquet, Arrow, JSON Lines, JSON or CSV, or name the format with --format."
        )
    return readers[shard.format]


def _document(values: dict[str, Any], required: Names, reading: ObjectReading) -> bytes | None:
    if all(values.get(name) is None for name in (*required, *reading.paired)):
        return None
    if len(values) > len(required):
        values |= {name: bool(values[name]) for name in reading.opaque if name in values}
    return to_utf8(_dumps(values))


def _layout(shard: Shard, reading: ObjectReading, names: Collection[str]) -> tuple[Names, Names]:
    if reading.rivals and all(map(names.__contains__, reading.rivals)):
        flags = " and then with ".join(f"--column {name}" for name in reading.rivals)
        raise BpeError(f"{shard.name} holds pairs of {listing(reading.rivals)}. Encode it with {flags}.")
    return reading.layout(names)


def _file_layout(shard: Shard, reading: ObjectReading, names: Collection[str]) -> tuple[Names, Names]:
    layout = _layout(shard, reading, names)
    if not layout[0]:
        top = [name for name in names if name.rpartition(".")[0] not in names]
        raise BpeError(
            f"{shard.name} has no column {_wanted(reading)}. "
            f"Its columns are {listing(top or [''])}; pick one with --column."
        )
    return layout


def _wanted(reading: ObjectReading) -> str:
    wanted = [" with ".join(f'"{name}"' for name in required) for required, _ in reading.layouts]
    return " or ".join(wanted[:5]) + ", nor any other known layout" * (len(wanted) > 5)


class _Csv(CsvReader):
    reading: ObjectReading

    def text_columns(self, header: list[str]) -> Names:
        self._required, self._names = _file_layout(self.shard, self.reading, [*map(str.strip, header)])
        return self._names

    def text_of(self, fields: dict[str, bytes]) -> bytes | None:
        values = {name: fields[name] for name in self._names}
        return _document(values, self._required, self.reading) if any(values.values()) else None


class _Json(JsonReader):
    reading: ObjectReading

    def batches(self) -> Iterator[Batch]:
        return self.batched(self.records())

    def text_of(self, fields: dict[str, Any]) -> bytes | None:
        reading = self.reading
        if "." in reading.column and (nested := value_at(fields, reading.column)) is not MISSING:
            fields = fields | {reading.column: nested}
        filled = {name for name, value in fields.items() if value is not None}
        required, names = _layout(self.shard, reading, filled)
        if not required or reading.paired:
            required, names = reading.layout(fields)
        if not required:
            remedy = f"Its keys are {listing(fields)}; pick one with --column" if fields else "Remove it"
            raise WrongShape(f"there is no key {_wanted(reading)}", remedy)
        return _document({name: fields[name] for name in names}, required, reading)


class _TableObjects(TableReader):
    reading: ObjectReading

    def find_column(self, name: str, flag: str = "--column") -> tuple[FieldPath, Any]:
        if flag != "--column":
            return super().find_column(name, flag)
        return next(iter(self._columns()[1].values())), pa.binary()

    def text_batches(self, path: FieldPath) -> Iterator[Batch]:
        layout, paths = self._columns()
        columns = (chain.from_iterable(map(_values, self._arrays(path))) for path in paths.values())
        rows = (dict(zip(paths, row, strict=True)) for row in zip(*columns, strict=True))
        return batches_of(_document(row, layout, self.reading) for row in rows)

    def _columns(self) -> tuple[tuple[str, ...], dict[str, FieldPath]]:
        """The layout, and the path of each column to read."""
        names = [".".join(path) for path, _ in leaves_of(self.schema, structs_too=True)]
        layout, present = _file_layout(self.shard, self.reading, names)
        return layout, {name: self.find_column(name, "--keep")[0] for name in present}


class _Arrow(_TableObjects, ArrowReader):
    pass


class _Parquet(_TableObjects, ParquetReader):
    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        self.check_columns()
        leaves = [leaf for path in self._columns()[1].values() for leaf in self._leaves(path)]
        with decoding(self.shard):
            groups = [as_chunks(group[leaves], self.shard.file.size) for group in self._footer.chunks]
        sizes = [sum(chunk.work for chunk in chunks) for chunks in groups]
        return self._parts(sizes, self._base_memory + PAGES_MEMORY, task_bytes)


def _values(array: Any) -> Iterator[Any]:
    for first in range(0, len(array), ROWS_AT_ONCE):
        yield from _without_nulls(array[first : first + ROWS_AT_ONCE].to_pylist())


def _without_nulls(value: Any) -> Any:
    """A struct has the fields of every row, and null in those that this row was saved without."""
    if type(value) is dict:
        items = ((key, item) for key, item in value.items() if item is not None)
        return {key: item if type(item) is str else _without_nulls(item) for key, item in items}
    if type(value) is not list:
        return value
    if value and type(value[0]) is tuple:  # a map, whose nulls are its own
        return {str(key): _without_nulls(item) for key, item in value}
    return [*map(_without_nulls, value)]
