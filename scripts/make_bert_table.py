"""Write WordPiece's characters.json: how the `tokenizers` library treats each character for BERT.

It takes categories, decompositions and letter case from three different versions of Unicode, so no one
version's tables would do. This asks the library about every code point.
"""

import json
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from tokenizers.normalizers import NFD, BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

TARGET = Path(__file__).parent.parent / "bpe_scale/tokenizer/families/wordpiece/characters.json"
CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]


def step(name: str) -> Callable[[str], str]:
    """The normalizer with only that step."""
    steps = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    return BertNormalizer(**{other: other == name for other in steps}).normalize_str


def runs(holds: Callable[[str], bool]) -> list[list[int]]:
    """The first and last code point of each run of characters for which that holds."""
    points = enumerate(map(ord, filter(holds, CHARACTERS)))
    groups = ([point for _, point in run] for _, run in groupby(points, lambda item: item[1] - item[0]))
    return [[group[0], group[-1]] for group in groups]


def bert_table() -> dict[str, list[list[int]]]:
    clean, space_out = step("clean_text"), step("handle_chinese_chars")
    strip, lower = step("strip_accents"), step("lowercase")
    split, nfd = BertPreTokenizer().pre_tokenize_str, NFD().normalize_str
    return {
        "dropped": runs(lambda c: not clean(c)),
        "spaces": runs(lambda c: clean(c) == " "),
        "ideographs": runs(lambda c: space_out(c) != c),
        "punctuation": runs(lambda c: len(split(f"a{c}a")) == 3),
        # U+0345 has the highest combining class and U+0334 the lowest, so they change places across a mark.
        "changed_by_nfd": runs(lambda c: nfd(f"\u0345{c}\u0334") != f"\u0345{c}\u0334"),
        "accents": runs(lambda c: not strip(c)),
        # U+0130 alone lowers to two characters, and `words` sees to that.
        "lowercase": [[ord(c), ord(lower(c))] for c in CHARACTERS if lower(c) != c != "\u0130"],
    }


if __name__ == "__main__":
    TARGET.write_text(json.dumps(bert_table(), separators=(",", ":")).replace('],"', '],\n"') + "\n")
