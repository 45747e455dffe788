"""What the readers of JSON and CSV share: turning records that Python parses into batches."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.filter.conditions import BadRecord, Condition
from bpe_scale.corpus.formats.base import RowBatch, Where
from bpe_scale.corpus.formats.streams import StreamReader
from bpe_scale.corpus.schemas import array_of, require_few, text_array
from bpe_scale.documents.batch import BATCH_BYTES, Batch, batches_of

PROBED_RECORDS = 100  # a file that starts with this many bad records is refused, even under `skip`
MOST_ROWS = 1024  # that are held with all of their fields
MISSING = object()


class ParsedRecord(NamedTuple):
    where: Where
    text: bytes | None = None
    fields: dict[str, Any] | None = None  # None for a record that is skipped
    size: int = 0  # in the file
    is_left_out: bool = False  # by --where; it then has no text


class WrongShape(BadRecord):
    """A valid record that has its text elsewhere. A file of only such records is refused under `skip` too."""


class RecordReader(StreamReader):
    """For a format whose records are parsed one at a time."""

    holds: Callable[[Condition, Any], bool]  # whether a value passes; `Unfit` if the two cannot be compared

    @abstractmethod
    def records(self, every_column: bool = False) -> Iterator[ParsedRecord]: ...

    def batches(self) -> Iterator[Batch]:
        return self.batched(self.records())

    @classmethod
    def row_batches(cls, readers: Iterable[Self], column: str) -> Iterator[RowBatch]:
        records = (record for reader in readers for record in reader.records(every_column=True))
        return (_row_batch(group, column) for group in _groups(records))

    def parsed(
        self, found: Iterable[tuple[Any, Where]], parse: Callable[[Any, Where], ParsedRecord], probe: bool
    ) -> Iterator[ParsedRecord]:
        """Parse each raw record, and refuse or skip the bad ones. None is one that was skipped for its size.

        With `probe`, these are all the records of a file, which is refused if it starts with no good one.
        """
        faults: list[tuple[Where, BadRecord]] = []
        for raw, where in found:
            record = ParsedRecord(where)
            try:
                if raw is not None:
                    record, probe = parse(raw, where), False
                    if self.conditions and not self._passes(record.fields):
                        record = record._replace(text=None, is_left_out=True)
                    for name, column in self.partition.items():
                        record.fields.setdefault(name, column.value)  # type: ignore[union-attr]
            except BadRecord as fault:
                self.bad_record(where, fault.cause, fault.remedy)
                record = ParsedRecord(where)
                if probe:
                    faults.append((where, fault))
            if len(faults) == PROBED_RECORDS:
                break
            if record.text and len(record.text) > self.limit:
                self.oversized(where)
                record = ParsedRecord(where)
            yield record
        if probe and faults:
            where, first = faults[0]
            if len(faults) == PROBED_RECORDS or isinstance(first, WrongShape):
                raise self.refusal(where, first.cause, first.remedy)

    def _passes(self, fields: Any) -> bool:
        """Every condition is tried, so that their order does not decide which records are bad."""
        results = [
            self.holds(each, value_at(fields, each.column, None))
            for each in self.conditions
            if each.column in fields or each.column not in self.partition
        ]
        return not (self.partition and self.partition_fails(fields)) and all(results)

    def batched(self, records: Iterable[ParsedRecord]) -> Iterator[Batch]:
        for group in _groups(map(self._narrowed, records)):
            unbatched = iter(group)
            for batch in batches_of(record.text for record in group):
                yield self._described(batch, [*islice(unbatched, batch.documents)])

    def _narrowed(self, record: ParsedRecord) -> ParsedRecord:
        """With only the values that are asked for. As Python objects, JSON can take 20 times its size."""
        where, text, fields, size, is_left_out = record
        if fields:
            fields = {name: value_at(fields, name, None) for name in (*self.keep, *self.others)}
        return ParsedRecord(where, text, fields, size, is_left_out)

    def _described(self, batch: Batch, records: list[ParsedRecord]) -> Batch:
        """The batch of the records' texts, with all else that is asked of them."""
        places, left_out = [each.where for each in records], [each.is_left_out for each in records]

        def values(name: str) -> list[Any]:
            return [record.fields[name] if record.fields else None for record in records]

        kept = {name: array_of(values(name)) for name in self.keep}
        return batch._replace(
            skipped=sum(record.fields is None for record in records),
            others={name: text_array(values(name)) for name in self.others},
            locate=lambda index: f"{self.shard.name}, {places[index]()}",
            left_out=np.array(left_out) if any(left_out) else None,
            kept=(pa.record_batch(kept),) if kept else (),
        )


def _groups(records: Iterable[ParsedRecord]) -> Iterator[list[ParsedRecord]]:
    """As many at a time as may be held with all of their fields."""
    held: list[ParsedRecord] = []
    size = 0
    for record in records:
        held.append(record)
        size += record.size
        if size >= BATCH_BYTES or len(held) == MOST_ROWS:
            yield held
            held, size = [], 0
    if held:
        yield held


def value_at(fields: Any, name: str, missing: Any = MISSING) -> Any:
    """The value of a key, or of a.b in nested objects; a null on the way is a null."""
    if name in fields:
        return fields[name]
    for key in name.split("."):
        if fields is not None:
            fields = fields.get(key, missing) if isinstance(fields, dict) else missing
    return fields


def leaf_values(fields: dict[str, Any], depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Each value within nested objects, under a name such as a.b."""
    for key, value in fields.items():
        if isinstance(value, dict) and value and depth:
            yield from ((f"{key}.{name}", leaf) for name, leaf in leaf_values(value, depth - 1))
        else:
            yield key, value


def _row_batch(group: list[ParsedRecord], name: str) -> RowBatch:
    records = [record for record in group if not record.is_left_out]
    objects = [record.fields or {} for record in records]
    for fields in objects:
        if fields and name not in fields:
            _remove(fields, name.split("."))
    keys = list({key: None for fields in objects for key in fields if key != name})
    require_few(keys)
    columns = {name: pa.array([record.text for record in records], pa.string())}
    for key in keys:
        columns[key.encode(errors="replace").decode()] = array_of([fields.get(key) for fields in objects])
    skipped = sum(record.fields is None for record in records)
    return RowBatch(pa.record_batch(columns), skipped, len(group) - len(records))


def _remove(fields: dict[str, Any], keys: list[str]) -> None:
    """Take a nested value out, and the objects that it leaves empty."""
    if len(keys) > 1 and fields[keys[0]]:
        _remove(fields[keys[0]], keys[1:])
    if len(keys) == 1 or not fields[keys[0]]:
        del fields[keys[0]]
