"""JSON Lines shards. A part is a range of bytes.

Arrow's reader is not used: it fails on NaN or a lone surrogate in any field, takes a missing key for a
null, and misreports lines.
"""

import functools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.batch import Batch, batches_of, cut, to_utf8
from bpe_scale.corpus.edges import LINE_EDGES, Run, locate, runs
from bpe_scale.corpus.json_scan import scan_lines, scanned
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import Guard, Part
from bpe_scale.corpus.schemas import spelt
from bpe_scale.corpus.streams import ENCODING_REMEDY, byte_ranges, head
from bpe_scale.corpus.tables import listing
from bpe_scale.errors import BpeError
from bpe_scale.runtime.files import checksum
from bpe_scale.settings import Reading

LINE_FACTOR = 3  # a line may be this much longer than the largest document, for escapes and other keys
PROBED_LINES = 100
MISSING = object()

_decode = json.JSONDecoder().decode


class Record(NamedTuple):
    text: bytes | None
    fields: dict[str, Any] | None  # None for a line that is skipped
    size: int  # of the line


class _BadLine(Exception):
    def __init__(self, cause: str, remedy: str = "Repair the line") -> None:
        self.cause, self.remedy = cause, remedy


class _WrongKey(_BadLine):
    """A sound line, with text under another key."""


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    start = head(shard, reading)
    _probe(shard, start, reading)
    scan_lines.load()
    digest = checksum(start)
    return [part._replace(digest=digest) for part in byte_ranges(shard, reading, task_bytes)]


def _probe(shard: Shard, start: bytes, reading: Reading) -> None:
    """Refuse a file that starts with no good line, before any work and even if bad lines are skipped."""
    lines = start.splitlines(keepends=True)[:PROBED_LINES]
    faults: list[tuple[int, _BadLine]] = []
    for number, line in enumerate(lines, 1):
        if not faults and line.strip() in (b"[", b"{"):
            break
        try:
            if not line.isspace():
                _parse(line, reading)
                return
        except _BadLine as fault:
            if line.endswith((b"\n", b"\r")) or isinstance(fault, _WrongKey):  # else it may go on
                faults.append((number, fault))
    if start.lstrip().startswith(b"[") or start.lstrip().splitlines()[:1] == [b"{"]:
        raise BpeError(
            f"{shard.name} is a JSON list or is spread over lines, so it is not JSON Lines. Write one object "
            "a line, as `jq -c '.[]'` does for a list, or leave it out of --shards."
        )
    for number, first in faults[:1]:
        if reading.on_bad_record == "error" or len(lines) == PROBED_LINES or isinstance(first, _WrongKey):
            raise BpeError(f"{shard.name}, line {number}: {first.cause}. {first.remedy}.")


def _value_at(fields: Any, name: str) -> Any:
    """The value of a key, or of a.b in nested objects; a null on the way is a null."""
    if name in fields:
        return fields[name]
    for key in name.split("."):
        if fields is not None:
            fields = fields.get(key, MISSING) if isinstance(fields, dict) else MISSING
    return fields


def _text_keys(fields: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, str):
            yield key
        elif isinstance(value, dict) and depth:
            yield from (f"{key}.{inner}" for inner in _text_keys(value, depth - 1))


def _parse(line: bytes, reading: Reading) -> Record:
    try:
        fields = _decode(line.decode().removeprefix("\ufeff"))  # files joined by `cat` keep their BOMs
    except UnicodeDecodeError:
        raise _BadLine(f"the text is not valid {reading.encoding}", ENCODING_REMEDY) from None
    except json.JSONDecodeError as error:
        detail = f"{error.msg.removesuffix(' at')} at character {error.pos + 1:,}"
        raise _BadLine(f"the line is cut short or is not valid JSON ({detail})") from None
    except (ValueError, RecursionError):
        raise _BadLine("the line is nested too deeply or has too long a number") from None
    if not isinstance(fields, dict):
        raise _BadLine("the line is not a JSON object")
    name = reading.column
    text = _value_at(fields, name)
    if text is None or isinstance(text, str):
        return Record(None if text is None else to_utf8(text), fields, len(line))
    cause = f'there is no key "{name}"' if text is MISSING else f'the value of "{name}" is not text'
    if keys := list(_text_keys(fields)):
        raise _WrongKey(cause, f"Its text keys are {listing(keys)}; pick one with --column")
    raise _BadLine(cause)


def _runs(part: Part, guard: Guard) -> Iterator[Run]:
    return runs(part, LINE_EDGES, guard, LINE_FACTOR * guard.limit)


def _records(run: Run, part: Part, guard: Guard) -> Iterator[Record]:
    end = run.position
    for line in run.text.splitlines(keepends=True):
        position, end = end, end + len(line)
        if line.isspace():
            continue
        try:
            record = _parse(line, guard.reading)
        except _BadLine as fault:
            guard.bad_record(functools.partial(locate, part, guard, position), fault.cause, fault.remedy)
            record = Record(None, None, 0)
        if record.text and len(record.text) > guard.limit:
            raise guard.too_large(locate(part, guard, position))
        yield record


def records(part: Part, guard: Guard) -> Iterator[Record]:
    """One for each line that is not blank."""
    for run in _runs(part, guard):
        yield from _records(run, part, guard)


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    key = to_utf8(guard.reading.column)
    for run in _runs(part, guard):
        documents = scanned(run.text, key) if group_by is None else None
        if documents and np.diff(documents.offsets).max(initial=0) <= guard.limit:
            yield from cut(documents.data, documents.offsets)
        else:
            yield from _parsed_batches(_records(run, part, guard), group_by)


def _parsed_batches(found: Iterator[Record], group_by: str | None) -> Iterator[Batch]:
    texts, bad, groups = [], [], []
    for text, fields, _ in found:
        group = _value_at(fields, group_by) if fields and group_by is not None else None
        texts.append(text)
        bad.append(fields is None)
        groups.append(None if group is MISSING else spelt(group))
    first = 0
    for batch in batches_of(texts):
        last = first + len(batch.offsets) - 1
        names = None if group_by is None else pa.array(groups[first:last], pa.string())
        yield batch._replace(skipped=sum(bad[first:last]), groups=names)
        first = last
