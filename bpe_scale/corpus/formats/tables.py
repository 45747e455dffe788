"""What the readers of Parquet and Arrow share: finding a column by name, and turning rows into batches."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.filter.conditions import Unfit
from bpe_scale.corpus.formats.base import Reader, RowBatch, chat_remedies, decoding, listing
from bpe_scale.corpus.shards import PartitionColumn
from bpe_scale.documents.batch import Batch, Mask
from bpe_scale.documents.columns import (
    STRINGS,
    array_batches,
    as_array,
    as_booleans,
    holds_text,
    value_type,
    without_utf8,
)
from bpe_scale.errors import BpeError
from bpe_scale.forks import lazy, no_fork

PARTITION_ROWS = 1024  # of a partition column, made at once

FieldPath = tuple[str, ...]  # a column's name, then those of the struct fields within it
Filter = tuple[FieldPath, Callable[[Any], Mask]]  # a column, and which of its values pass


class TableReader(Reader):
    """For a format that has an Arrow schema."""

    schema: Any

    @abstractmethod
    def record_batches(self, path: FieldPath | None = None) -> Iterator[Any]:
        """Each of about a batch's size, and not yet validated. With a `path`, only that column is needed."""

    @abstractmethod
    def rows_before(self) -> int: ...

    def batches(self) -> Iterator[Batch]:
        path, kind = self.find_column(self.reading.column)
        masks = [_ColumnValues(map(passing, self._arrays(at))) for at, passing in self._filters()]
        kept = {name: _ColumnValues(map(_plain, self._named(name, "--keep"))) for name in self.keep}
        labels = {
            name: _ColumnValues(array.cast(pa.string()) for array in self._named(name, flag))
            for name, flag in self.others.items()
        }

        def with_columns(batch: Batch) -> Batch:
            batch = self._filtered(batch, [np.concatenate(mask.take(batch.documents)) for mask in masks])
            columns = {name: pa.concat_arrays(values.take(batch.documents)) for name, values in kept.items()}
            return batch._replace(
                others={name: _labels_of(batch, values) for name, values in labels.items()},
                kept=(pa.record_batch(columns),) if kept else (),
            )

        texts = self.text_batches(path)
        has_more = self.conditions or kept or labels
        return self._all_checked(map(with_columns, texts) if has_more else texts, kind)

    def text_batches(self, path: FieldPath) -> Iterator[Batch]:
        return chain.from_iterable(map(array_batches, self._arrays(path)))

    @classmethod
    def row_batches(cls, readers: Iterable[Self], column: str) -> Iterator[RowBatch]:
        return (rows for reader in readers for rows in reader._row_batches())

    def plan_part(self) -> None:
        """Make the part as planning would have, with the same checks."""
        if not self.part.is_planned:
            (self.part,) = self.plan()

    def check_columns(self) -> FieldPath:
        """Refuse a schema that does not fit the flags. Return the text's path."""
        path, _ = self.find_column(self.reading.column)
        list(self._filters())
        self.partition_fails(self.schema.names)
        for name in self.keep:
            if name not in self._added:
                self.find_column(name, "--keep")
        return path

    @lazy
    def _added(self) -> dict[str, PartitionColumn]:
        """The partition columns that the file itself lacks."""
        return {name: column for name, column in self.partition.items() if name not in self.schema.names}

    def _named(self, name: str, flag: str) -> Iterator[Any]:
        """The arrays of a column that a flag names. Those of a partition column never end."""
        if column := self._added.get(name):
            return repeat(column.array(PARTITION_ROWS))
        return self._arrays(self.find_column(name, flag)[0])

    def _filters(self) -> Iterator[Filter]:
        for condition in self.conditions:
            if condition.column in self._added:
                continue
            with no_fork():  # Arrow's compute functions take 40 ms to load, which other jobs are spared
                from bpe_scale.corpus.filter.column_filter import ColumnFilter

            path, kind = self.find_column(condition.column, "--where")
            try:
                yield path, ColumnFilter(condition, kind).passing
            except Unfit as unfit:
                raise unfit.refusal(self.shard.name) from None

    def _filtered(self, batch: Batch, masks: list[Mask]) -> Batch:
        """`masks` are what `_filters` say of its rows."""
        if self.partition and self.partition_fails(self.schema.names):
            return batch.leaving_out(True)
        return batch.leaving_out(~np.logical_and.reduce(masks)) if masks else batch

    def find_column(self, name: str, flag: str = "--column") -> tuple[FieldPath, Any]:
        """The path and type of the column that a flag names."""
        shard, schema, wants_text = self.shard, self.schema, flag == "--column"
        leaves = list(leaves_of(schema, structs_too=flag == "--keep"))
        usable = [(path, kind) for path, kind in leaves if _suits(kind, flag)]
        named = [leaf for leaf in leaves if ".".join(leaf[0]) == name]
        counts = [(name, len(named)), *((path[0], schema.names.count(path[0])) for path, _ in named)]
        for other, count in counts:
            if count > 1:
                raise BpeError(f'{shard.name} has {count} columns named "{other}". Rename all but one.')
        if named and named[0] in usable:
            return named[0]
        cause = f'holds {named[0][1]} in column "{name}"' if named else f'has no column "{name}"'
        names = [".".join(path) for path, _ in usable] + ([] if wants_text else [*self._added])
        remedies = chat_remedies(schema.names) if wants_text else []
        noun = "text column" if wants_text else "column"
        if names:
            remedies.append(f"Its {noun}s are {listing(names)}; pick one with {flag}")
        if not remedies:
            raise BpeError(f"{shard.name} {cause}, and has no {noun}. Leave it out of --shards.")
        raise BpeError(f"{shard.name} {cause}. {'. '.join(remedies)}.")

    def _arrays(self, path: FieldPath) -> Iterator[Any]:
        return (_column_at(rows, path) for rows in self.record_batches(path))

    def _all_checked(self, batches: Iterable[Batch], kind: Any) -> Iterator[Batch]:
        encoding, row = "UTF-8" if value_type(kind) in STRINGS else None, 0

        def where(first: int, index: int, offset: int = 0) -> str:
            return f"row {self.rows_before() + first + index:,} (from 0)"

        with decoding(self.shard):
            for batch in batches:
                yield self.checked(
                    batch, partial(where, row), encoding, "Repair it, store the column as binary"
                )
                row += batch.documents

    def _row_batches(self) -> Iterator[RowBatch]:
        self.plan_part()
        path, kind = self.find_column(self.reading.column)
        schema, filters = self.schema, list(self._filters())
        if len({*schema.names}) < len(schema):
            raise BpeError(f"{self.shard.name} has two columns of one name. Rename one.")
        plain = pa.string() if value_type(kind) in (*STRINGS, pa.null()) else pa.binary()

        def texts() -> Iterator[Batch]:
            """Each keeps its rows, and which of their texts are not null."""
            for table in self.record_batches():
                text, stop = _column_at(table, path), 0
                for batch in array_batches(text):
                    start, stop = stop, stop + batch.documents
                    rows, is_valid = table[start:stop], text[start:stop].is_valid()
                    masks = [passing(_column_at(rows, at)) for at, passing in filters]
                    yield self._filtered(batch, masks)._replace(kept=(rows, is_valid))

        if not self.part.size:  # an empty file still has columns
            yield RowBatch(_with_text(pa.RecordBatch.from_pylist([], schema), path, pa.nulls(0, plain)), 0)
        with decoding(self.shard):
            for batch in self._all_checked(texts(), kind):
                rows, is_valid = batch.kept
                table = _with_text(rows, path, as_array(batch, plain, is_valid.buffers()[1]))
                if batch.left_out is not None:
                    table = table.filter(as_booleans(~batch.left_out))
                for name, column in self._added.items():
                    table = table.append_column(name, column.array(len(table)))
                yield RowBatch(table, batch.skipped, batch.left_out_count)


def _suits(kind: Any, flag: str) -> bool:
    """--column takes text, --keep anything, and any other flag single values."""
    if flag == "--keep" or kind == pa.null():
        return True
    return holds_text(kind) if flag == "--column" else not pa.types.is_nested(value_type(kind))


def leaves_of(
    fields: Iterable[Any], above: FieldPath = (), structs_too: bool = False
) -> Iterator[tuple[FieldPath, Any]]:
    for field in fields:
        if structs_too or not pa.types.is_struct(field.type):
            yield (*above, field.name), field.type
        if pa.types.is_struct(field.type):
            yield from leaves_of(field.type, (*above, field.name), structs_too)


def _column_at(rows: Any, path: FieldPath) -> Any:
    """Validated, except for its UTF-8."""
    array = rows.column(path[0])
    for name in path[1:]:
        # Unlike field(), flatten() keeps a parent's nulls.
        array = array.flatten()[array.type.get_field_index(name)]
    without_utf8(array).validate(full=True)
    return array


class _ColumnValues:
    """Hands out a column's values in the numbers that the text's batches have."""

    def __init__(self, arrays: Iterator[Any]) -> None:
        self._arrays = arrays
        self._rest: Any = ()

    def take(self, count: int) -> list[Any]:
        """The next values, as slices of the arrays."""
        slices = []
        while count:
            if not len(self._rest):
                self._rest = next(self._arrays, None)
                if self._rest is None:
                    raise OSError("its columns differ in length")
            slices.append(self._rest[:count])
            self._rest, count = self._rest[count:], count - len(slices[-1])
        return slices


def _labels_of(batch: Batch, values: _ColumnValues) -> Any:
    """The batch's rows of a column of strings."""
    column = pa.concat_arrays(values.take(batch.documents))
    passing = column if batch.left_out is None else column.filter(as_booleans(~batch.left_out))
    passing.validate(full=True)
    return column


def _with_text(rows: Any, path: FieldPath, text: Any) -> Any:
    """The rows with `text` as a top-level column in place of the field at `path`, and the rest made plain."""
    columns = {}
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if name == path[0]:
            columns[".".join(path)] = text
            if (column := _without(column, path[1:])) is None:
                continue
        columns[name] = _plain(column)
    return pa.record_batch(columns)


def _plain(column: Any) -> Any:
    """Validated, and neither a dictionary nor views."""
    column.validate(full=True)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    # A slice of views would take all of its array's buffers along, and Arrow cannot filter nested ones.
    return column if (kind := _viewless(column.type)) == column.type else column.cast(kind)


def _viewless(kind: Any) -> Any:
    """The type with plain strings and bytes for views, at any depth."""
    fields = [(field := kind.field(at)).with_type(_viewless(field.type)) for at in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, kind.keys_sorted)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(*fields, getattr(kind, "list_size", -1))
    if pa.types.is_large_list(kind):
        return pa.large_list(*fields)
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _without(column: Any, path: FieldPath) -> Any:
    """A struct without that field, or None if nothing is left."""
    if not path:
        return None
    children = dict(zip(column.type.names, column.flatten(), strict=True))
    children[path[0]] = _without(children[path[0]], path[1:])
    kept = {name: child for name, child in children.items() if child is not None}
    return pa.StructArray.from_arrays(kept.values(), list(kept), mask=column.is_null()) if kept else None
