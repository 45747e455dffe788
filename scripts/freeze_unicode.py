"""Write the Unicode 16.0 tables that patterns are compiled with. Needs the `test` extra.

General categories come from unicodedata2. It has no scripts or binary properties, so those are read off
tiktoken's engine, which is at the same version. `regex` gives the names, and the letters that (?i) pairs up.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import tiktoken
import unicodedata2
from regex import IGNORECASE, UNICODE, _regex

TARGET = Path(__file__).parent.parent / "bpe_scale" / "splitting" / "pattern" / "unicode-16.0.txt"
HEADER = """\
# Unicode 16.0, written by scripts/freeze_unicode.py. The data is Unicode, Inc.'s: unicode.org/license.txt
# Columns, between tabs: a kind, a property's names, its code points. A `case` row has a code point in place
# of the names, and then the others that it matches under (?i).
"""
BINARY = (
    "ALPHABETIC ANY EMOJI EMOJIPRESENTATION EXTENDEDPICTOGRAPHIC IDEOGRAPHIC LOWERCASE UPPERCASE WHITESPACE"
)
PROPERTIES = _regex.get_properties()


def spell(points: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(points)), key=lambda item: item[1] - item[0])
    ends = [(run[0][1], run[-1][1]) for run in (list(run) for _, run in runs)]
    return " ".join(f"{first:X}" if first == last else f"{first:X}-{last:X}" for first, last in ends)


def synonyms(numbers: dict[str, int]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, number in sorted(numbers.items()):
        groups[number].append(name)
    return list(groups.values())


def matched(expression: str, text: str) -> set[int]:
    """tiktoken drops what its pattern does not match."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    engine = tiktoken.Encoding("probe", pat_str=expression, mergeable_ranks=ranks, special_tokens={})
    return set(map(ord, bytes(engine.encode_ordinary(text)).decode()))


def rows() -> Iterator[tuple[str, list[str], Iterable[int]]]:
    categories = defaultdict(set)
    for point in range(0x110000):
        category = unicodedata2.category(chr(point)).upper()
        for name in (category, category[0], "LC" if category in ("LU", "LL", "LT") else category):
            categories[name].add(point)
    for names in synonyms(PROPERTIES["GC"][1]):
        for name in categories.keys() & names:
            yield "gc", names, categories[name]

    text = "".join(chr(point) for point in range(0x110000) if point not in categories["CS"])
    if matched(r"\p{Cn}", text) != categories["CN"]:
        raise SystemExit("tiktoken and unicodedata2 are at different versions of Unicode.")
    assigned = "".join(letter for letter in text if unicodedata2.category(letter) not in ("Cn", "Co"))
    for names in synonyms(PROPERTIES["SCRIPT"][1]):
        try:
            yield "sc", names, matched(rf"\p{{sc={names[0]}}}", assigned)
        except ValueError:  # a script of a later version
            continue

    for names in synonyms({name: number for name, (number, _) in PROPERTIES.items()}):
        for name in set(BINARY.split()) & set(names):
            surrogates = categories["CS"] if name == "ANY" else set()
            yield "is", names, matched(rf"\p{{{name}}}", text) | surrogates
    yield "is", ["WORD"], matched(r"\w", text)
    yield "is", ["BLANK"], categories["ZS"] | {9}
    yield "is", ["ASCII"], range(128)

    for point in map(ord, assigned):
        cases = set(_regex.get_all_cases(IGNORECASE | UNICODE, point)) - {point, None}
        if others := cases - categories["CN"]:
            yield "case", [f"{point:X}"], others


if __name__ == "__main__":
    if unicodedata2.unidata_version != "16.0.0":
        raise SystemExit("Install unicodedata2==16.0.0.")
    lines = [f"{kind}\t{' '.join(names)}\t{spell(points)}\n" for kind, names, points in rows()]
    TARGET.write_text(HEADER + "".join(lines), encoding="ascii")
