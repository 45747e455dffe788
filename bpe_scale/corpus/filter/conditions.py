"""The conditions of `--where`: their grammar, and what they say of one value from JSON or CSV.

"lang in (en, 'pt BR', null)" has the column lang, the operator in and two literals, and accepts a null.
Arrow's compute functions apply a condition to a typed column, in `column_filter`. They cannot serve JSON and
CSV, where each value has a type of its own and one that does not fit makes only its record bad.
"""

import functools
import operator
import re
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from bpe_scale.errors import BpeError

QUOTED = r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+["]"""
WORD = rf"""(?:{QUOTED}|[^\s'"`‘’“”,()\[\]=!<>~&|]++)"""
CONDITION = rf"(?s)\s*({WORD})\s*(==?|!=|<=?|>=?|(?<=\s)(?i:in)(?=[\s(\[]))\s*(.*)"
WORDS = rf"\s*{WORD}\s*(?:,\s*{WORD}\s*)*+(?:,\s*)?"
NUMBER = r"(?ai)\s*[-+]?(?:(\d{1,600})|(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d+)?|inf|infinity|nan)\s*"
DATE = r"\d{4}-\d\d-\d\d"
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
TRUTHS = {"true": True, "false": False}


class BadRecord(Exception):
    def __init__(self, cause: str, remedy: str = "Repair it") -> None:
        self.cause, self.remedy = cause, remedy


class Unfit(BadRecord):
    """A literal cannot be compared with what a column holds."""

    def refusal(self, file: str) -> BpeError:
        return BpeError(f"{file}: {self.cause}. {self.remedy}.")


class Literal(NamedTuple):
    text: str
    is_quoted: bool
    number: int | float | None  # what the text spells, if that is a number
    truth: bool | None  # or true or false


class Condition:
    """Null and NaN pass only where `null` is named with = or in."""

    def __init__(self, text: str) -> None:
        self.text = text
        if not (match := re.fullmatch(CONDITION, text)):
            raise self._not_understood("Write COLUMN OP VALUE, where OP is =, !=, <, <=, >, >= or in")
        self.column, self.operator = _literal(match[1]).text, match[2].lower().replace("==", "=")
        words = self._words(match[3].rstrip())
        self.literals = [_literal(word) for word in words if word.lower() != "null"]
        names_null = len(self.literals) < len(words)
        if names_null and self.operator in ORDERS:
            raise self._not_understood("Null has no order, so use = or !=")
        if any(one.number != one.number and not one.is_quoted for one in self.literals):
            raise self._not_understood("NaN counts as null, so write null, or 'nan' for that text")
        self.accepts_null = names_null and self.operator != "!="
        # What a value of each kind can equal. A list may be long, and each record asks.
        self._texts = {one.text for one in self.literals}
        self._numbers = {one.number for one in self.literals}
        self._truths = {one.truth for one in self.literals}
        bare = [one for one in self.literals if not one.is_quoted]
        self._bare_numbers = {one.number for one in bare} - {None}
        self._bare_truths = {one.truth for one in bare} - {None}
        self._time = _time(bare[0].text) if bare and self.operator in ORDERS else None

    def _words(self, values: str) -> list[str]:
        if self.operator == "in":
            values = values[1:-1] if values[:1] + values[-1:] in ("()", "[]") else values
            if not re.fullmatch(WORDS, values):
                raise self._not_understood("Write a list like (en, fr, 'two words')")
        elif not re.fullmatch(WORD, values):
            raise self._not_understood(
                "Give one value, in quotes if it has spaces or any of , ( ) [ ] = ! < > ~ & |. "
                'Repeat --where for "and", and use in (a, b) for "or"'
            )
        return re.findall(WORD, values)

    def _not_understood(self, remedy: str) -> BpeError:
        return BpeError(f"--where {self.text!r} is not understood. {remedy}.")

    def unfit(self, held: str, remedy: str) -> Unfit:
        return Unfit(f'--where {self.text!r} does not fit "{self.column}", which holds {held}', remedy)

    def require_fits_text(self) -> None:
        """As text, 10 comes before 9, which whoever writes `score > 9` does not mean."""
        if self.operator in ORDERS and self._bare_numbers:
            raise self.unfit("text", "Store it as numbers, or quote the value to compare it as text")

    def holds_for_json(self, value: Any) -> bool:
        """Each value has its own type."""
        if value is None or value != value:
            return self.accepts_null
        if isinstance(value, str):
            self.require_fits_text()
            return self._compare_text(value)
        if not self.literals:
            return self.operator == "!="
        if not isinstance(value, int | float):
            raise self.unfit("a list or an object", "Name a single value, as in a.b")
        wanted: set[Any] = self._truths if isinstance(value, bool) else self._numbers
        if None in wanted:
            remedy = "Give true or false" if isinstance(value, bool) else "Give a number"
            raise self.unfit(str(value).lower(), remedy)
        return self._compare(value, wanted)

    def holds_for_csv(self, field: str | None) -> bool:
        """A field has no type, so it takes the literal's: a number, true or false, or else text."""
        if field is None:
            return self.accepts_null
        number = _number(field)
        if (not field and "" not in self._texts) or (self._bare_numbers and number != number):
            return self.accepts_null
        if self.operator not in ORDERS:
            truth = TRUTHS.get(field.lower())
            is_equal = field in self._texts or number in self._bare_numbers or truth in self._bare_truths
            return is_equal != (self.operator == "!=")
        if self.literals[0].is_quoted or (number is None and not self._bare_numbers):
            return self._compare_text(field)
        if number is None or not self._bare_numbers:
            raise self.unfit(
                reprlib.repr(field), "Compare numbers with a number, and text with a quoted value"
            )
        return self._compare(number, self._numbers)

    def _compare_text(self, text: str) -> bool:
        """Times are ordered as times, since as text 31/12/2023 would come after 2024-01-01."""
        if self._time is None:
            return self._compare(text, self._texts)
        if not text:
            return False
        time = _time(text)
        if time is None or (self._time.tzinfo and not time.tzinfo):
            remedy = "Store dates as 2024-05-31, and give an offset only if they have one"
            raise self.unfit(reprlib.repr(text), remedy)
        return self._compare(time if self._time.tzinfo else time.replace(tzinfo=None), {self._time})

    def _compare(self, value: Any, wanted: set[Any]) -> bool:
        if order := ORDERS.get(self.operator):
            return bool(order(value, *wanted))
        return (value in wanted) != (self.operator == "!=")


@functools.lru_cache(maxsize=4)  # each of a million small files has a reader
def conditions_of(where: Sequence[str] | None) -> tuple[Condition, ...]:
    return tuple(map(Condition, where or ()))


def _literal(word: str) -> Literal:
    is_quoted = word[0] in "'\""
    text = word[1:-1].replace(2 * word[0], word[0]) if is_quoted else word
    return Literal(text, is_quoted, _number(text), TRUTHS.get(text.lower()))


def _time(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text) if re.match(DATE, text) else None
    return None


def _number(text: str) -> int | float | None:
    """Whole numbers stay exact."""
    if not (match := re.fullmatch(NUMBER, text)):
        return None
    return int(text) if match[1] else float(text)
