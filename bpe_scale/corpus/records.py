"""Records that Python parses one by one (of JSON and CSV files), and their way into batches."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_scale.corpus import batch as batching
from bpe_scale.corpus.batch import Batch, joined
from bpe_scale.corpus.parts import Guard
from bpe_scale.corpus.schemas import spelt
from bpe_scale.errors import BpeError

PROBED_RECORDS = 100  # a file that starts with this many bad records is refused, even under `skip`
MISSING = object()

Where = Callable[[], str]  # a record's place in its file, such as "line 2"; finding it can take a scan


class Record(NamedTuple):
    text: bytes | None
    fields: dict[str, Any] | None  # None for a record that is skipped
    size: int  # in the file
    where: Where


class BadRecord(Exception):
    def __init__(self, cause: str, remedy: str = "Repair it") -> None:
        self.cause, self.remedy = cause, remedy


class WrongShape(BadRecord):
    """A sound record that has its text elsewhere. A file of only such records is refused under `skip` too."""


def value_at(fields: Any, name: str) -> Any:
    """The value of a key, or of a.b in nested objects; a null on the way is a null."""
    if name in fields:
        return fields[name]
    for key in name.split("."):
        if fields is not None:
            fields = fields.get(key, MISSING) if isinstance(fields, dict) else MISSING
    return fields


def checked(
    found: Iterable[tuple[Any, Where]],
    parse: Callable[[Any, Where], Record],
    guard: Guard,
    probe: bool = False,
) -> Iterator[Record]:
    """Parse each raw record, and refuse or skip the bad ones. None is one that was skipped for its size.

    With `probe`, these are all the records of a file, which is refused if it starts with no good one.
    """
    faults: list[tuple[Where, BadRecord]] = []
    for raw, where in found:
        record = Record(None, None, 0, where)
        try:
            if raw is not None:
                record, probe = parse(raw, where), False
        except BadRecord as fault:
            guard.bad_record(where, fault.cause, fault.remedy)
            if probe:
                faults.append((where, fault))
                if len(faults) == PROBED_RECORDS:
                    raise refusal(guard.shard.name, *faults[0]) from None
        if record.text and len(record.text) > guard.limit:
            guard.oversized(where)
            record = Record(None, None, 0, where)
        yield record
    if probe and faults and isinstance(faults[0][1], WrongShape):
        raise refusal(guard.shard.name, *faults[0])


def refusal(name: str, where: Where, fault: BadRecord) -> BpeError:
    return BpeError(f"{name}, {where()}: {fault.cause}. {fault.remedy}.")


def batches(records: Iterable[Record], guard: Guard, group_by: str | None) -> Iterator[Batch]:
    texts: list[bytes] = []
    places: list[Where] = []
    groups: list[bytes | None] = []
    size = skipped = 0

    def batch() -> Batch:
        return joined(texts)._replace(
            skipped=skipped,
            groups=None if group_by is None else pa.array(groups, pa.string()),
            locate=functools.partial(_locate, guard, places),
        )

    for text, fields, _, where in records:
        text = text or b""
        if texts and (size + len(text) > batching.BATCH_BYTES or len(texts) == batching.BATCH_DOCUMENTS):
            yield batch()
            texts, places, groups, size, skipped = [], [], [], 0, 0
        texts.append(text)
        places.append(where)
        size, skipped = size + len(text), skipped + (fields is None)
        if group_by is not None:
            group = value_at(fields, group_by) if fields else None
            groups.append(None if group is MISSING else spelt(group))
    if texts:
        yield batch()


def _locate(guard: Guard, places: list[Where], index: int) -> str:
    return f"{guard.shard.name}, {places[index]()}"
