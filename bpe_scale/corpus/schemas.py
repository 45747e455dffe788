"""One Parquet schema for rows that come with many. A column whose values share no type becomes text."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from bpe_scale.documents.batch import to_utf8
from bpe_scale.errors import BpeError

MAX_COLUMNS = 2000  # and fields within one; more come from JSON keys that are data, such as words
MAX_LEVELS = 31
_MISMATCH = pa.ArrowException, OverflowError, TypeError, UnicodeError, RecursionError

_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def text_array(values: Iterable[Any]) -> Any:
    """Strings as they are, and any other value as JSON."""
    texts = (value if value is None or isinstance(value, str) else _as_json(value) for value in values)
    return pa.array([None if text is None else to_utf8(text) for text in texts], pa.string())


def _levels(kind: Any) -> Iterator[list[Any]]:
    """A type, then the types of its fields, then those of theirs."""
    level = [kind]
    while level:
        yield level
        level = [outer.field(index).type for outer in level for index in range(outer.num_fields)]


def _is_unwieldy(kind: Any) -> bool:
    widths = [*map(len, _levels(kind))]
    return len(widths) > MAX_LEVELS or sum(widths) > MAX_COLUMNS


def _is_uniform(values: Sequence[Any]) -> bool:
    """Arrow alone would take true among numbers for 1.0."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {list}:
        return _is_uniform([item for value in values for item in value or ()])
    if kinds == {dict}:
        by_key = defaultdict(list)
        for key, item in (pair for value in values if value for pair in value.items()):
            by_key[key].append(item)
        return len(by_key) <= MAX_COLUMNS and all(map(_is_uniform, by_key.values()))
    return len(kinds) < 2 or kinds == {int, float}


def array_of(values: Sequence[Any]) -> Any:
    """A column of JSON values."""
    try:
        if _is_uniform(values) and not _is_unwieldy(kind := pa.infer_type(values)):
            return pa.array(values, kind)
    except _MISMATCH:
        pass
    return text_array(values)


def require_few(names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise BpeError(
            f"The records have more than {MAX_COLUMNS:,} different keys. Drop or nest some of them."
        )


def merged(one: Any, other: Any) -> Any:
    """A schema with the columns of both."""
    if one == other:
        return one
    kinds = {field.name: field.type for field in one}
    for field in other:
        pair = [pa.schema([("", kind)]) for kind in (kinds.get(field.name, field.type), field.type)]
        try:
            kind = pa.unify_schemas(pair, promote_options="permissive").types[0]
        except _MISMATCH:
            kind = pa.string()
        kinds[field.name] = pa.string() if _is_unwieldy(kind) else kind
    require_few(list(kinds))
    return pa.schema(kinds.items())


def storable(schema: Any) -> Any:
    """Parquet has no struct without fields, and no union."""

    def fits(kind: Any) -> bool:
        return not any(one == pa.struct([]) or pa.types.is_union(one) for one in chain(*_levels(kind)))

    return pa.schema((field.name, field.type if fits(field.type) else pa.string()) for field in schema)


def conformed(rows: Any, schema: Any) -> Any:
    """The rows in a schema that theirs was merged into."""
    columns = []
    for field in schema:
        column = rows[field.name] if field.name in rows.schema.names else pa.nulls(len(rows), field.type)
        if column.type != field.type:
            try:
                column = (
                    text_array(column.to_pylist()) if field.type == pa.string() else column.cast(field.type)
                )
            except _MISMATCH as error:
                raise BpeError(
                    f'Column "{field.name}" holds {column.type} in some records, which does not fit the '
                    f"{field.type} of others ({error}). Give it one type, or shard those files apart."
                ) from None
        columns.append(column)
    return pa.record_batch(columns, schema=schema)
