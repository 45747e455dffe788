"""What Parquet and Arrow shards share: finding a column by name, and checking its rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.batch import Batch
from bpe_scale.corpus.columns import STRINGS, holds_text, value_type
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import Guard
from bpe_scale.corpus.utf8 import emptied, invalid_documents
from bpe_scale.errors import BpeError

FieldPath = tuple[str, ...]  # a column's name, then those of the struct fields within it


def listing(names: Iterable[str]) -> str:
    quoted = [f'"{name[:60]}"' for name in names]
    if len(quoted) > 12:
        quoted[11:] = [f"{len(quoted) - 11:,} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def _leaves(fields: Iterable[Any], above: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        else:
            yield (*above, field.name), field.type


def find_column(shard: Shard, schema: Any, name: str, flag: str = "--column") -> tuple[FieldPath, Any]:
    """Its path and type. --column takes text, and any other flag takes single values."""
    kind_of = "text " if flag == "--column" else ""
    leaves = list(_leaves(schema))
    usable = [
        (path, kind)
        for path, kind in leaves
        if kind == pa.null() or (holds_text(kind) if kind_of else not pa.types.is_nested(value_type(kind)))
    ]
    named = [leaf for leaf in leaves if ".".join(leaf[0]) == name]
    for other, count in (name, len(named)), *((path[0], schema.names.count(path[0])) for path, _ in named):
        if count > 1:
            raise BpeError(f'{shard.name} has {count} columns named "{other}". Rename all but one.')
    if named and named[0] in usable:
        return named[0]
    cause = f'holds {named[0][1]} in column "{name}"' if named else f'has no column "{name}"'
    if not usable:
        raise BpeError(f"{shard.name} {cause}, and has no {kind_of}column. Leave it out of --shards.")
    names = listing(".".join(path) for path, _ in usable)
    raise BpeError(f"{shard.name} {cause}. Its {kind_of}columns are {names}; pick one with {flag}.")


def column_at(rows: Any, path: FieldPath) -> Any:
    array = rows.column(path[0])
    for name in path[1:]:
        # Unlike field(), flatten() keeps a parent's nulls.
        array = array.flatten()[array.type.get_field_index(name)]
    return array


def grouped(batches: Iterable[Batch], arrays: Iterator[Any]) -> Iterator[Batch]:
    """Give each batch its rows of another column, as strings."""
    held = pa.nulls(0, pa.string())
    for batch in batches:
        count = len(batch.offsets) - 1
        while len(held) < count:
            if (array := next(arrays, None)) is None:
                raise OSError("its columns differ in length")
            held = pa.concat_arrays([held, array.cast(pa.string())])
            held.validate(full=True)
        yield batch._replace(groups=held[:count])
        held = held[count:]


def checked(
    batches: Iterable[Batch], kind: Any, guard: Guard, first_row: Callable[[], int]
) -> Iterator[Batch]:
    """Refuse or skip documents that are too large and, in a column of strings, those that are not UTF-8."""
    is_string, row = value_type(kind) in STRINGS, 0

    def place(row: int) -> str:
        return f"row {first_row() + row:,} (from 0)"

    def locate(first: int, index: int) -> str:
        return f"{guard.shard.name}, {place(first + index)}"

    for batch in batches:
        if len(batch.data) > guard.limit and (large := np.diff(batch.offsets) > guard.limit).any():
            guard.oversized(partial(place, row + int(large.argmax())))
            batch = emptied(batch, np.flatnonzero(large).tolist())
        if is_string and (invalid := invalid_documents(batch)):
            remedy = "Repair it, store the column as binary"
            guard.bad_record(partial(place, row + invalid[0][0]), "the text is not valid UTF-8", remedy)
            batch = emptied(batch, [document for document, _ in invalid])
        yield batch._replace(locate=partial(locate, row))
        row += len(batch.offsets) - 1
