"""JSON Lines shards. A part is a range of bytes.

Each line goes through `json`, since Arrow's faster reader fails on NaN or a lone surrogate in any field,
takes a missing key for null, and misreports lines.
"""

import functools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from bpe_scale.corpus.batch import Batch, batches_of, to_utf8
from bpe_scale.corpus.discovery import Shard
from bpe_scale.corpus.parts import Guard, Part
from bpe_scale.corpus.streams import LINE_EDGES, byte_ranges, head, locate, runs, undecodable
from bpe_scale.corpus.tables import listing
from bpe_scale.errors import BpeError
from bpe_scale.runtime.files import checksum
from bpe_scale.settings import Reading

LINE_FACTOR = 3  # a line may be this much longer than the largest document, for escapes and other keys
PROBED_LINES = 100
MISSING = object()

Record = tuple[bytes | None, Any]  # the text or None for a null, and the line's object or None for a bad one

_decode = json.JSONDecoder().decode


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    parts, start = byte_ranges(shard, reading, task_bytes), head(shard, reading)
    if (
        start.lstrip().startswith(b"[")
        or start.split(None, 1)[:1] == [b"{"]
        and start.splitlines()[0].strip() == b"{"
    ):
        raise BpeError(
            f"{shard.name} is one JSON value, not JSON Lines. Write one object a line, as `jq -c '.[]'` does "
            "for a list, or leave it out of --shards."
        )
    _probe(parts[0], start, reading)
    digest = checksum(start[:4096])
    return [part._replace(digest=digest) for part in parts]


def _probe(part: Part, start: bytes, reading: Reading) -> None:
    """Refuse a wrong --column or --encoding before any work, even where bad lines are to be skipped."""
    lines = [line for line in start.splitlines(keepends=True)[:PROBED_LINES] if line.endswith((b"\n", b"\r"))]
    first = None
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                _parse(line, reading.column)
                return
        except _BadLine as fault:
            first = first or f"{part.shard.name}, line {number}: {fault.cause}. {fault.remedy}."
        except UnicodeDecodeError:
            first = (
                first
                or f"{part.shard.name}, line {number}: the text is not valid {reading.encoding}. Give its --encoding."
            )
    if first and (reading.on_bad_record == "error" or len(lines) == PROBED_LINES):
        raise BpeError(first)


class _BadLine(Exception):
    def __init__(self, cause: str, remedy: str = "Repair the line") -> None:
        self.cause, self.remedy = cause, remedy


def value_at(record: Any, name: str) -> Any:
    """The value of a key, or of a.b in nested objects; a null on the way is a null."""
    if name in record:
        return record[name]
    for key in name.split("."):
        if record is None:
            break
        record = record.get(key, MISSING) if isinstance(record, dict) else MISSING
    return record


def _text_keys(record: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, str):
            yield key
        elif isinstance(value, dict) and depth:
            yield from (f"{key}.{inner}" for inner in _text_keys(value, depth - 1))


def _parse(line: bytes, column: str) -> Record:
    source = line.decode().removeprefix("\ufeff")  # files joined by `cat` keep their BOMs
    try:
        record = _decode(source)
    except (ValueError, RecursionError) as error:
        detail = (
            f"{error.msg.removesuffix(' at')} at column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else "too deep or too long a value"
        )
        raise _BadLine(f"the line is not valid JSON or is cut short ({detail})") from None
    if not isinstance(record, dict):
        raise _BadLine("the line is not a JSON object")
    text = value_at(record, column)
    if isinstance(text, str):
        return to_utf8(text), record
    if text is None:
        return None, record
    cause = f'there is no key "{column}"' if text is MISSING else f'the value of "{column}" is not text'
    if keys := list(_text_keys(record)):
        raise _BadLine(cause, f"Its text keys are {listing(keys)}; pick one with --column")
    raise _BadLine(cause)


def records(part: Part, guard: Guard) -> Iterator[Record]:
    """One for each line that is not blank."""
    column = guard.reading.column
    for run in runs(part, LINE_EDGES, guard, LINE_FACTOR * guard.limit):
        end = run.position
        for line in run.text.splitlines(keepends=True):
            position, end = end, end + len(line)
            if line.isspace():
                continue
            record: Record = None, None
            try:
                record = _parse(line, column)
            except _BadLine as fault:
                guard.bad_record(functools.partial(locate, part, guard, position), fault.cause, fault.remedy)
            except UnicodeDecodeError:
                undecodable(guard, functools.partial(locate, part, guard, position))
            if record[0] and len(record[0]) > guard.limit:
                raise guard.too_large(locate(part, guard, position))
            yield record


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    bad: list[bool] = []
    groups: list[bytes | None] = []

    def texts() -> Iterator[bytes | None]:
        for text, record in records(part, guard):
            bad.append(record is None)
            if group_by is not None:
                groups.append(_group(record and value_at(record, group_by)))
            yield text

    for batch in batches_of(texts()):
        count = len(batch.offsets) - 1
        names = None if group_by is None else pa.array(groups[:count], pa.string())
        yield batch._replace(skipped=sum(bad[:count]), groups=names)
        del bad[:count], groups[:count]


def _group(value: Any) -> bytes | None:
    if value is None or value is MISSING:
        return None
    return to_utf8(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
