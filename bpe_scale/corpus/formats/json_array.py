"""The elements of a file that is one JSON array. `json` finds where each ends, in a window that slides."""

import functools
import json
import re
from collections.abc import Iterator
from itertools import count

from bpe_scale.corpus.formats.base import Where
from bpe_scale.corpus.formats.streams import StreamReader

OPENING = re.compile(rb'\s*\[\s*(?:[]["{]|$)')
SPACES = re.compile(r"[ \t\r\n]*")
IN_STRING = re.compile(r'(?s)(?:[^"\\]+|\\.)*+')
OUTSIDE_STRINGS = re.compile(r'[^]["{}]*')
LONGEST_TOKEN = 16  # characters, strings aside: a fault this near the window's end may be a token cut in two

# Numbers and control characters are judged when the element is parsed as a record.
_decode = json.JSONDecoder(strict=False, parse_int=len).raw_decode


def is_array(start: bytes) -> bool:
    """Whether a file that starts so is one array, and not JSON Lines whose first line is one."""
    if not OPENING.match(start):
        return False
    line, *others = start.strip().splitlines()
    try:
        _decode(line.decode("latin-1"))
    except (ValueError, RecursionError):
        return True
    return not others


class _Window:
    """A file's bytes as Latin-1 text, so that a bad byte spoils only its own element."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self.text, self.at = "", 0
        self._line, self._counted = 1, 0

    def line(self) -> int:
        """That of the current position."""
        self._line += self.text.count("\n", self._counted, self.at)
        self._counted = self.at
        return self._line

    def grow(self, least: int = 1) -> bool:
        """Drop what lies before the position, and read that much more. False at the end of the file."""
        self.line()
        texts = [self.text[self.at :]]
        for block in self._blocks:
            texts.append(block.decode("latin-1"))
            if (least := least - len(block)) <= 0:
                break
        self.text, self.at, self._counted = "".join(texts), 0, 0
        return len(self.text) > len(texts[0])

    def after(self, passed: re.Pattern[str]) -> str:
        """Move past all that matches, and return the next character, or "" at the end of the file."""
        while True:
            self.at = passed.match(self.text, self.at).end()  # type: ignore[union-attr]
            if self.at + 1 < len(self.text) or not self.grow():
                return self.text[self.at : self.at + 1]

    def take_value(self, most: int) -> bytes | None:
        """The value at the position, or None if it has more than `most` bytes."""
        is_last = False
        while True:
            try:
                end = _decode(self.text, self.at)[1]
                if is_last or end + LONGEST_TOKEN < len(self.text):
                    start, self.at = self.at, end
                    return self.text[start:end].encode("latin-1")
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos + LONGEST_TOKEN > len(self.text)
                if is_last or not is_cut:
                    raise ValueError(error.msg.removesuffix(" at")) from None
            if (held := len(self.text) - self.at) > most + LONGEST_TOKEN:
                return None
            is_last = not self.grow(min(held, most - held))

    def skip_value(self) -> None:
        """Move past a string, object or array without holding it."""
        depth, in_string = 0, False
        while mark := self.after(IN_STRING if in_string else OUTSIDE_STRINGS):
            self.at += 1
            in_string ^= mark == '"'
            depth += (mark in "[{") - (mark in "]}")
            if not depth and not in_string:
                return
        raise ValueError("the element does not end")


def elements(reader: StreamReader, most: int) -> Iterator[tuple[bytes | None, Where]]:
    """Each element's bytes, or None for one of more than `most` that is skipped."""
    window = _Window(reader.text_blocks())
    window.after(SPACES)
    window.at += 1
    where = functools.partial("line {:,}".format, window.line())
    try:
        for number in count(1) if window.after(SPACES) != "]" else ():
            window.after(SPACES)
            where = functools.partial("record {:,} (line {:,})".format, number, window.line())
            if (element := window.take_value(most)) is None:
                reader.oversized(where)
                window.skip_value()
            yield element, where
            if (mark := window.after(SPACES)) == "]":
                break
            if mark != ",":
                raise ValueError("neither a comma nor a ] follows the record")
            window.at += 1
        window.at += 1
        if window.after(SPACES):
            raise ValueError("more follows the end of the array")
    except (ValueError, RecursionError) as error:
        cause = f"the array is cut short or is not valid JSON ({error}), so its later records cannot be found"
        raise reader.refusal(where, cause, "Repair it, or write it again") from None
