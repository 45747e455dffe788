"""Sets of code points, frozen at Unicode 16.0 so that no upgrade of a library can change a token."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

Points = int  # bit k says whether code point k is in the set

SIZE = 0x110000
ALL: Points = (1 << SIZE) - 1
_KINDS = {"": ("gc", "sc", "is"), "GC": ("gc",), "GENERALCATEGORY": ("gc",), "SC": ("sc",), "SCRIPT": ("sc",)}


def span(first: int, last: int) -> Points:
    return (2 << last) - (1 << first)


def spans(points: Points) -> Iterator[tuple[int, int]]:
    """The first and last code point of each run."""
    return ((run.start(), run.end() - 1) for run in re.finditer("1+", f"{points:b}"[::-1]))


def named(name: str) -> Points | None:
    r"""What \p{name} matches, or None if the tables lack it."""
    kind, _, value = re.sub("[-_ ]", "", name).upper().replace(":", "=").rpartition("=")
    found = (_rows()[table][value] for table in _KINDS.get(kind, ()) if value in _rows()[table])
    return next(map(_read, found), None)


@functools.lru_cache(maxsize=256)
def in_any_case(points: Points) -> Points:
    """The set, and all that its members match under (?i)."""
    digits = f"{points:b}"[::-1]
    for point, others in _rows()["case"].items():
        if digits.startswith("1", int(point, 16)):
            points |= _read(others)
    return points


@functools.lru_cache(maxsize=64)
def _read(listing: str) -> Points:
    runs = [[int(end, 16) for end in run.split("-")] for run in listing.split()]
    return sum(span(run[0], run[-1]) for run in runs)


@functools.cache
def _rows() -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for line in Path(__file__).with_name("unicode-16.0.txt").read_text("ascii").splitlines():
        if not line.startswith("#"):
            kind, names, listing = line.split("\t")
            rows.setdefault(kind, {}).update(dict.fromkeys(names.split(), listing))
    return rows
