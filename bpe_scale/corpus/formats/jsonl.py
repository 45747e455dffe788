"""JSON shards: one object a line, where a part is a range of bytes, or one array of objects.

Arrow's reader is not used: it fails on NaN or a lone surrogate in any field, takes a missing key for a
null, and misreports lines.
"""

import functools
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from bpe_scale.corpus.batch import Batch, cut, to_utf8
from bpe_scale.corpus.edges import LINE_EDGES, Run, locate, runs
from bpe_scale.corpus.formats import json_array
from bpe_scale.corpus.formats.json_scan import scanned
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import Guard, Part
from bpe_scale.corpus.records import (
    MISSING,
    PROBED_RECORDS,
    BadRecord,
    Record,
    Where,
    WrongShape,
    batches,
    checked,
    refusal,
    value_at,
)
from bpe_scale.corpus.streams import ENCODING_REMEDY, UTF8, blocks, byte_ranges, head, whole_file
from bpe_scale.corpus.tables import listing
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.settings import Reading
from bpe_scale.store.files import checksum

READS_UNPLANNED = True
LINE_FACTOR = 3  # a record may be this much longer than the largest document, for escapes and other keys
# How a table in one object starts: pandas' layouts "columns", "index", "split" and "table", or under "data".
TABLE = re.compile(
    rb'\s*\{\s*(?:"[^"]*":\s*\{\s*"-?\d+":|"\d+":\s*\{|"(?:columns|data)":\s*\[|"schema":\s*\{)'
)
LISTS = re.compile(rb'\s*\{\s*"[^"]*":\s*\[')

_decode = json.JSONDecoder().decode


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    parts = byte_ranges(shard, reading, task_bytes)
    start = head(shard, reading)
    if json_array.is_array(start):
        parts = [whole_file(shard)]
    else:
        _probe(shard, start, reading)
    digest = checksum(start)
    return [part._replace(digest=digest) for part in parts]


def _not_records(shard: Shard) -> BpeError:
    return BpeError(
        f"{shard.name} is one JSON object that holds a whole table, as pandas' to_json() writes by default, "
        'and not one object for each document. Write it with orient="records", or take the list out of it, '
        "as `jq -c '.data[]'` does."
    )


def _probe(shard: Shard, start: bytes, reading: Reading, is_cut: bool = True) -> None:
    """Refuse a file that starts with no good line, even if bad lines are skipped."""
    lines = start.splitlines(keepends=True)[:PROBED_RECORDS]
    faults: list[tuple[Where, BadRecord]] = []
    for number, line in enumerate(lines, 1):
        where: Where = functools.partial("line {:,}".format, number)
        if not faults and line.strip() in (b"[", b"{"):
            break
        try:
            if not line.isspace():
                _parse(reading, line, where)
                return
        except BadRecord as fault:
            if not is_cut or line.endswith((b"\n", b"\r")) or isinstance(fault, WrongShape):
                faults.append((where, fault))
    is_spread = start.lstrip().splitlines()[:1] == [b"{"]
    is_alone = len(faults) == 1 and not is_cut and not isinstance(faults[0][1], _NotJson)
    if (is_spread and TABLE.match(start)) or (is_alone and (TABLE.match(start) or LISTS.match(start))):
        raise _not_records(shard)
    if is_spread or start.lstrip().startswith(b"["):
        raise BpeError(
            f"{shard.name} is neither JSON Lines nor an array of objects. Write one object a line, as "
            "`jq -c .` does, or leave it out of --shards."
        )
    for where, first in faults[:1]:
        if TABLE.match(start) and len(faults) == 1 and isinstance(first, WrongShape):
            raise _not_records(shard)
        if reading.on_bad_record == "error" or len(lines) == PROBED_RECORDS or isinstance(first, WrongShape):
            raise refusal(shard.name, where, first)


class _NotJson(BadRecord):
    pass


def _text_keys(fields: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, str):
            yield key
        elif isinstance(value, dict) and depth:
            yield from (f"{key}.{inner}" for inner in _text_keys(value, depth - 1))


def _parse(reading: Reading, raw: bytes, where: Where, in_array: bool = False) -> Record:
    what = "the record" if in_array else "the line"
    try:
        fields = _decode(raw.decode().removeprefix("\ufeff"))  # files joined by `cat` keep their BOMs
    except UnicodeDecodeError:
        raise _NotJson(f"the text is not valid {reading.encoding}", ENCODING_REMEDY) from None
    except json.JSONDecodeError as error:
        detail = f"{error.msg.removesuffix(' at')} at character {error.pos + 1:,}"
        raise _NotJson(f"{what} is cut short or is not valid JSON ({detail})") from None
    except (ValueError, RecursionError):
        raise _NotJson(f"{what} is nested too deeply or has too long a number") from None
    if not isinstance(fields, dict):
        remedy = f'Write it as {{"{reading.column}": ...}}'
        raise (WrongShape if in_array else BadRecord)(f"{what} is not a JSON object", remedy)
    name = reading.column
    text = value_at(fields, name)
    if text is None or isinstance(text, str):
        return Record(None if text is None else to_utf8(text), fields, len(raw), where)
    cause = f'there is no key "{name}"' if text is MISSING else f'the value of "{name}" is not text'
    if keys := list(_text_keys(fields)):
        raise WrongShape(cause, f"Its text keys are {listing(keys)}; pick one with --column")
    raise BadRecord(cause)


def _runs(part: Part, guard: Guard) -> Iterable[Run] | None:
    """A part's lines, or None if the file is an array."""
    shard, reading = part.shard, guard.reading
    if part.start:
        return runs(part, LINE_EDGES, guard, LINE_FACTOR * guard.limit)
    start = head(shard, reading)
    if json_array.is_array(start):
        return None
    if not shard.codec and reading.encoding in UTF8 and len(start) == shard.place.size == part.stop:
        return [Run(start, 0)]
    if not part.digest:
        _probe(shard, start, reading)
    return _first_runs(part, guard, start)


def _first_runs(part: Part, guard: Guard, start: bytes) -> Iterator[Run]:
    """A first line that is too long to parse is judged by how it starts."""
    found = runs(part, LINE_EDGES, guard, LINE_FACTOR * guard.limit)
    try:
        first = next(found)
    except DocumentTooLarge:
        if TABLE.match(start):
            raise _not_records(part.shard) from None
        raise
    if first.skipped and TABLE.match(start):
        raise _not_records(part.shard)
    yield first
    del first
    yield from found


def _lines(run: Run, part: Part, guard: Guard) -> Iterator[tuple[bytes | None, Where]]:
    position = run.position
    if run.skipped:
        yield None, functools.partial(locate, part, guard, position)
    for line in run.text.splitlines(keepends=True):
        if not line.isspace():
            yield line, functools.partial(locate, part, guard, position)
        position += len(line)


def _line_records(run: Run, part: Part, guard: Guard) -> Iterator[Record]:
    if run.position <= len(BOM_UTF8):  # planning saw none of a small file, and little of a long line
        try:
            _probe(part.shard, run.text, guard.reading, is_cut=False)
        except BpeError:
            if not _has_text_after(run.position + len(run.text), guard):
                raise
    return checked(_lines(run, part, guard), functools.partial(_parse, guard.reading), guard)


def _has_text_after(position: int, guard: Guard) -> bool:
    for block in blocks(guard.shard, guard.reading):
        if block[max(position, 0) :].strip():
            return True
        position -= len(block)
    return False


def _array_records(guard: Guard) -> Iterator[Record]:
    parse = functools.partial(_parse, guard.reading, in_array=True)
    return checked(json_array.elements(guard, LINE_FACTOR * guard.limit), parse, guard, probe=True)


def records(part: Part, guard: Guard) -> Iterator[Record]:
    """One for each line that is not blank, or for each element."""
    if (found := _runs(part, guard)) is None:
        return _array_records(guard)
    return (record for run in found for record in _line_records(run, part, guard))


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    if (found := _runs(part, guard)) is None:
        yield from batches(_array_records(guard), guard, group_by)
        return
    key = to_utf8(guard.reading.column)
    for run in found:
        documents = scanned(run.text, key) if group_by is None and not run.skipped else None
        if not documents or (
            len(documents.data) > guard.limit and np.diff(documents.offsets).max() > guard.limit
        ):
            yield from batches(_line_records(run, part, guard), guard, group_by)
            continue
        first, span = 0, (run.position, run.position + len(run.text))
        for batch in cut(documents.data, documents.offsets):
            yield batch._replace(locate=functools.partial(_locate, part, guard, span, first))
            first += len(batch.offsets) - 1


def _locate(part: Part, guard: Guard, span: tuple[int, int], first: int, index: int) -> str:
    """The run in that span is read again, so that a batch does not keep all its lines in memory."""
    start, stop = span
    is_plain = not part.shard.codec and guard.reading.encoding in UTF8
    position, text = start * is_plain, bytearray()
    for block in blocks(part.shard, guard.reading, position):
        text += block[max(start - position, 0) : stop - position]
        if (position := position + len(block)) >= stop:
            break
    run = Run(bytes(text), start)
    _, where = next(islice(_lines(run, part, guard), first + index, None))
    return f"{part.shard.name}, {where()}"
