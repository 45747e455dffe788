"""A task's documents with their other columns, as small Arrow record batches."""

import dataclasses
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_scale.corpus.batch import BATCH_BYTES, Batch
from bpe_scale.corpus.columns import STRINGS, array_batches, value_type, without_utf8
from bpe_scale.corpus.parts import Allowance, Guard, Part, decoding
from bpe_scale.corpus.reader import opened, read_task
from bpe_scale.corpus.records import Record
from bpe_scale.corpus.schemas import array_of, require_few
from bpe_scale.corpus.tables import FieldPath, checked, column_at, find_column
from bpe_scale.corpus.tasks import Task, format_module
from bpe_scale.errors import BpeError
from bpe_scale.execution.progress import advance
from bpe_scale.settings import Reading

RECORD_ROWS = 1024


class Rows(NamedTuple):
    table: Any  # a record batch, where the text is a top-level column under the full name that --column gives
    skipped: int


def read_rows(task: Task, reading: Reading, allowance: Allowance) -> Iterator[Rows]:
    for format, group in groupby(task.parts, lambda part: part.shard.format):
        parts = tuple(group)
        if format == "text":
            for batch in read_task(dataclasses.replace(task, parts=parts), reading, allowance):
                yield Rows(pa.record_batch({reading.column: _text(batch, pa.string())}), batch.skipped)
            continue
        guarded = ((part, Guard(part.shard, reading, allowance)) for part in parts)
        if format in ("parquet", "arrow"):
            found: Iterator[Rows] = (
                rows for part, guard in guarded for rows in _table_rows(opened(part, guard), guard)
            )
        else:
            records = format_module(parts[0].shard).records
            found = _record_rows((record for each in guarded for record in records(*each)), reading.column)
        for rows in found:
            yield rows
            advance(rows.table[reading.column].nbytes)


def _text(batch: Batch, kind: Any, valid: Any = None) -> Any:
    buffers = [valid, pa.py_buffer(batch.offsets.astype("i4")), pa.py_buffer(batch.data)]
    return pa.Array.from_buffers(kind, len(batch.offsets) - 1, buffers)


def _table_rows(part: Part, guard: Guard) -> Iterator[Rows]:
    module, name = format_module(part.shard), guard.reading.column
    schema = module.schema_of(part.shard)
    path, kind = find_column(part.shard, schema, name)
    if len({*schema.names}) < len(schema):
        raise BpeError(f"{part.shard.name} has two columns of one name. Rename one.")
    plain = pa.string() if value_type(kind) in (*STRINGS, pa.null()) else pa.binary()
    source: Any = None  # the rows of the batch that `documents` gave last

    def documents() -> Iterator[Batch]:
        nonlocal source
        for table in module.record_batches(part, guard):
            without_utf8(text := column_at(table, path)).validate(full=True)
            for batch in array_batches(text):
                source, table = table[: len(batch.offsets) - 1], table[len(batch.offsets) - 1 :]
                yield batch

    if not part.size:
        source = pa.RecordBatch.from_pylist([], schema)
        yield Rows(pa.record_batch(_columns(source, path, pa.nulls(0, plain))), 0)
    with decoding(part.shard):
        for batch in checked(documents(), kind, guard, lambda: module.rows_before(part)):
            text = _text(batch, plain, column_at(source, path).is_valid().buffers()[1])
            yield Rows(pa.record_batch(_columns(source, path, text)), batch.skipped)


def _columns(table: Any, path: FieldPath, text: Any) -> dict[str, Any]:
    columns = {}
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if name == path[0]:
            columns[".".join(path)] = text
            if (column := _without(column, path[1:])) is None:
                continue
        column.validate(full=True)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        # A slice of views would take all of its array's buffers along.
        if column.type in (pa.string_view(), pa.binary_view()):
            column = column.cast(pa.string() if column.type in STRINGS else pa.binary())
        columns[name] = column
    return columns


def _without(column: Any, path: FieldPath) -> Any:
    """A struct without that field, or None if nothing is left."""
    if not path:
        return None
    children = dict(zip(column.type.names, column.flatten(), strict=True))
    children[path[0]] = _without(children[path[0]], path[1:])
    kept = {name: child for name, child in children.items() if child is not None}
    return pa.StructArray.from_arrays(kept.values(), list(kept), mask=column.is_null()) if kept else None


def _record_rows(records: Iterator[Record], name: str) -> Iterator[Rows]:
    held: list[Record] = []

    def rows() -> Rows:
        objects = [record.fields or {} for record in held]
        keys = list({key: None for fields in objects for key in fields if key != name})
        require_few(keys)
        columns = {name: pa.array([record.text for record in held], pa.string())}
        columns |= {
            key.encode(errors="replace").decode(): array_of([fields.get(key) for fields in objects])
            for key in keys
        }
        return Rows(pa.record_batch(columns), sum(record.fields is None for record in held))

    size = 0
    for record in records:
        if record.fields and name not in record.fields:
            _remove(record.fields, name.split("."))
        held.append(record)
        size += record.size
        if size >= BATCH_BYTES or len(held) == RECORD_ROWS:
            yield rows()
            held, size = [], 0
    if held:
        yield rows()


def _remove(fields: dict[str, Any], keys: list[str]) -> None:
    """Take a nested value out, and the objects that it leaves empty."""
    if len(keys) > 1 and fields[keys[0]]:
        _remove(fields[keys[0]], keys[1:])
    if len(keys) == 1 or not fields[keys[0]]:
        del fields[keys[0]]
