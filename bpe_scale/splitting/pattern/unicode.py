"""Sets of code points, frozen at Unicode 16.0 so that no upgrade of a library can change a token."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Points = int  # bit k says whether code point k is in the set

SIZE = 0x110000
ALL: Points = (1 << SIZE) - 1
_KINDS = {"": ("gc", "sc", "is"), "GC": ("gc",), "GENERALCATEGORY": ("gc",), "SC": ("sc",), "SCRIPT": ("sc",)}


def span(first: int, last: int) -> Points:
    return (2 << last) - (1 << first)


def spans(points: Points) -> Iterator[tuple[int, int]]:
    """The first and last code point of each run."""
    return ((run.start(), run.end() - 1) for run in re.finditer("1+", f"{points:b}"[::-1]))


def runs(name: str) -> list[tuple[int, int]] | None:
    r"""The first and last code point of each run that \p{name} matches, or None if the tables lack it."""
    kind, _, value = re.sub("[-_ ]", "", name).upper().replace(":", "=").rpartition("=")
    found = (_rows()[table][value] for table in _KINDS.get(kind, ()) if value in _rows()[table])
    return next(map(_runs, found), None)


@functools.lru_cache(maxsize=64)
def named(name: str) -> Points | None:
    found = runs(name)
    return None if found is None else sum(span(first, last) for first, last in found)


@functools.cache
def kinds(*names: str) -> NDArray[np.uint8]:
    """[code point] -> 1 if it has the first of these properties, 2 if the second, and so on; else 0."""
    table = np.zeros(SIZE, np.uint8)
    for kind, name in enumerate(names, 1):
        for first, last in runs(name) or ():
            table[first : last + 1] = kind
    return table


@functools.cache
def script_names() -> dict[str, str]:
    """Each name and four-letter code of a script, in capitals, with the name to show: "HANI" has "Han"."""
    rows, usual = _rows()["sc"], dict[str, str]()
    for name in sorted(rows, key=lambda name: len(name) == 4):
        usual.setdefault(rows[name], name.title())
    return {name: usual[listing] for name, listing in rows.items() if listing}


def script_spans(name: str) -> list[tuple[int, int]]:
    """The first and last code point of each run, for one of `script_names`."""
    return _runs(_rows()["sc"][name.upper()])


@functools.lru_cache(maxsize=256)
def in_any_case(points: Points) -> Points:
    """The set, and all that its members match under (?i)."""
    member = (points & span(0, _cases()[-1][0])).to_bytes(SIZE // 8, "little")
    added = {
        other
        for point, other in _cases()
        if member[point >> 3] >> (point & 7) & 1 and not member[other >> 3] >> (other & 7) & 1
    }
    return points | sum(1 << other for other in added)


@functools.cache
def _cases() -> list[tuple[int, int]]:
    """Each ordered pair of code points that match under (?i), sorted."""
    return [
        (int(point, 16), other)
        for point, listing in _rows()["case"].items()
        for first, last in _runs(listing)
        for other in range(first, last + 1)
    ]


def _runs(listing: str) -> list[tuple[int, int]]:
    ends = (run.split("-") for run in listing.split())
    return [(int(run[0], 16), int(run[-1], 16)) for run in ends]


@functools.cache
def _rows() -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for line in Path(__file__).with_name("unicode-16.0.txt").read_text("ascii").splitlines():
        if not line.startswith("#"):
            kind, names, listing = line.split("\t")
            rows.setdefault(kind, {}).update(dict.fromkeys(names.split(), listing))
    return rows
