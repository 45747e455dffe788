"""JSON shards: one object a line, where a part is a range of bytes, or one array of objects.

Arrow's reader is not used: it fails on NaN or a lone surrogate in any field, takes a missing key for a
null, and misreports lines.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from bpe_scale.corpus.filter.conditions import BadRecord, Condition
from bpe_scale.corpus.formats import json_array
from bpe_scale.corpus.formats.base import UNDIVIDED, Where, chat_remedies, listing
from bpe_scale.corpus.formats.json_scan import scanned
from bpe_scale.corpus.formats.records import (
    MISSING,
    PROBED_RECORDS,
    ParsedRecord,
    RecordReader,
    WrongShape,
    leaf_values,
    value_at,
)
from bpe_scale.corpus.formats.streams import ENCODING_REMEDY, LineBoundaries, TextSegment
from bpe_scale.corpus.shards import ShardPart
from bpe_scale.documents.batch import Batch, to_utf8
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.store.files import checksum

LINE_FACTOR = 3  # a record may be this much longer than the largest document, for escapes and other keys
# How a table in one object starts: pandas' layouts "columns", "index", "split" and "table", or under "data".
TABLE = re.compile(
    rb'\s*\{\s*(?:"[^"]*":\s*\{\s*"-?\d+":|"\d+":\s*\{|"(?:columns|data)":\s*\[|"schema":\s*\{)'
)
LISTS = re.compile(rb'\s*\{\s*"[^"]*":\s*\[')

_decode = json.JSONDecoder().decode


class _NotJson(BadRecord):
    pass


class _Conversation(WrongShape):
    pass


class JsonReader(RecordReader):
    holds = staticmethod(Condition.holds_for_json)

    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        if json_array.is_array(start := self.head()):
            return self.byte_ranges(UNDIVIDED, checksum(start))
        self._probe(start, is_cut=True)
        return self.byte_ranges(task_bytes, checksum(start))

    def batches(self) -> Iterator[Batch]:
        if (found := self._segments()) is None:
            yield from self.batched(self._array_records())
        for segment in found or ():
            needs_records = self.others or self.keep or self.conditions or segment.skipped
            if needs_records or not (scan := scanned(segment.text, to_utf8(self.reading.column))):
                yield from self.batched(self._line_records(segment))
            else:
                documents, starts = scan
                yield from self.checked_batches(documents, segment.position + starts, validate=False)

    def records(self, every_column: bool = False) -> Iterator[ParsedRecord]:
        """One for each line that is not blank, or for each element."""
        if (found := self._segments()) is None:
            return self._array_records()
        return (record for segment in found for record in self._line_records(segment))

    def _segments(self) -> Iterable[TextSegment] | None:
        """The part's lines, or None if the file is an array."""
        part, found = self.part, self.segments(LineBoundaries(), LINE_FACTOR * self.limit)
        if part.start:
            return found
        if json_array.is_array(start := self.head()):
            return None
        if self.is_plain and len(start) == self.shard.file.size == part.stop:  # no need to open it again
            return [TextSegment(start, 0)]
        if not part.is_planned:
            self._probe(start, is_cut=True)
        return self._unless_oversized_table(found) if TABLE.match(start) else found

    def _unless_oversized_table(self, found: Iterator[TextSegment]) -> Iterator[TextSegment]:
        """For a file that starts like a table: if its first line is too long to parse, take it for one."""
        try:
            if (first := next(found)).skipped:
                raise self._not_records()
        except DocumentTooLarge:
            raise self._not_records() from None
        yield first
        del first
        yield from found

    def _array_records(self) -> Iterator[ParsedRecord]:
        elements = json_array.elements(self, LINE_FACTOR * self.limit)
        return self.parsed(elements, partial(self._parse, in_array=True), probe=True)

    def _line_records(self, segment: TextSegment) -> Iterator[ParsedRecord]:
        if segment.position <= len(BOM_UTF8):  # planning saw none of a small file, and little of a long line
            try:
                self._probe(segment.text, is_cut=False)
            except BpeError:
                is_one_line = len(segment.text.strip().splitlines()) == 1
                if not (is_one_line and self._has_text_after(segment.position + len(segment.text))):
                    raise
        return self.parsed(self._lines(segment), self._parse, probe=False)

    def _lines(self, segment: TextSegment) -> Iterator[tuple[bytes | None, Where]]:
        position = segment.position
        if segment.skipped:
            yield None, partial(self.locate, position)
        for line in segment.text.splitlines(keepends=True):
            if not line.isspace():
                yield line, partial(self.locate, position)
            position += len(line)

    def _has_text_after(self, position: int) -> bool:
        for block in self.blocks():
            if block[max(position, 0) :].strip():
                return True
            position -= len(block)
        return False

    def _parse(self, raw: bytes, where: Where, in_array: bool = False) -> ParsedRecord:
        what, name = "the record" if in_array else "the line", self.reading.column
        try:
            fields = _decode(raw.decode().removeprefix("\ufeff"))  # files joined by `cat` keep their BOMs
        except UnicodeDecodeError:
            raise _NotJson(f"the text is not valid {self.reading.encoding}", ENCODING_REMEDY) from None
        except json.JSONDecodeError as error:
            detail = f"{error.msg.removesuffix(' at')} at character {error.pos + 1:,}"
            raise _NotJson(f"{what} is cut short or is not valid JSON ({detail})") from None
        except (ValueError, RecursionError):
            raise _NotJson(f"{what} is nested too deeply or has too long a number") from None
        if not isinstance(fields, dict):
            remedy = f'Write it as {{"{name}": ...}}'
            raise (WrongShape if in_array else BadRecord)(f"{what} is not a JSON object", remedy)
        return ParsedRecord(where, self.text_of(fields), fields, len(raw))

    def text_of(self, fields: dict[str, Any]) -> bytes | None:
        text = value_at(fields, name := self.reading.column)
        if text is None or isinstance(text, str):
            return None if text is None else to_utf8(text)
        cause = f'there is no key "{name}"' if text is MISSING else f'the value of "{name}" is not text'
        keys = [key for key, value in leaf_values(fields) if isinstance(value, str)]
        remedies = [f"Its text keys are {listing(keys)}; pick one with --column"] if keys else []
        if for_chats := chat_remedies(fields):
            raise _Conversation(cause, ". ".join(for_chats + remedies))
        if keys:
            raise WrongShape(cause, *remedies)
        raise BadRecord(cause)

    def _probe(self, start: bytes, is_cut: bool) -> None:
        """Refuse a file whose first lines are all bad. With `is_cut`, the last of them may be incomplete."""
        lines = start.splitlines(keepends=True)[:PROBED_RECORDS]
        faults: list[tuple[Where, BadRecord]] = []
        for number, line in enumerate(lines, 1):
            where: Where = partial("line {:,}".format, number)
            if not faults and line.strip() in (b"[", b"{"):
                break
            try:
                if not line.isspace():
                    self._parse(line, where)
                    return
            except BadRecord as fault:
                if not is_cut or line.endswith((b"\n", b"\r")) or isinstance(fault, WrongShape):
                    faults.append((where, fault))
        is_indented = start.lstrip().splitlines()[:1] == [b"{"]
        is_alone = len(faults) == 1 and not is_cut and not isinstance(faults[0][1], _NotJson | _Conversation)
        if (is_indented and TABLE.match(start)) or (is_alone and (TABLE.match(start) or LISTS.match(start))):
            raise self._not_records()
        if is_indented or start.lstrip().startswith(b"["):
            raise BpeError(
                f"{self.shard.name} is neither JSON Lines nor an array of objects. Write one object a line, "
                "as `jq -c .` does, or leave it out of --shards."
            )
        if faults:
            where, first = faults[0]
            if TABLE.match(start) and len(faults) == 1 and isinstance(first, WrongShape):
                raise self._not_records()
            if not self.skips or len(lines) == PROBED_RECORDS or isinstance(first, WrongShape):
                raise self.refusal(where, first.cause, first.remedy)

    def _not_records(self) -> BpeError:
        return BpeError(
            f"{self.shard.name} is one JSON object that holds a whole table, as pandas' to_json() writes by "
            'default, and not one object for each document. Write it with orient="records", or take the list '
            "out of it, as `jq -c '.data[]'` does."
        )
