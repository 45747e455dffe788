"""Read a pattern as a `Style`, if it is made of the usual parts. `pattern/masks.py` then runs it.

Published patterns are a list of alternatives: contractions, words, numbers, signs and white space, in that
order. Each has a few spellings, which go together in any way.
"""

import functools
from collections.abc import Mapping

import numpy as np

from bpe_scale.native.kernels import I64, U8
from bpe_scale.native.records import Records
from bpe_scale.splitting.chunks import StepBuffers
from bpe_scale.splitting.pattern import masks, unicode
from bpe_scale.splitting.pattern.compiled import cache_key
from bpe_scale.splitting.pattern.masks import Before, Block, Scanner, Style
from bpe_scale.splitting.patterns import CONTRACTION, LEAD, LOWER, NAMED, UPPER
from bpe_scale.store.cache import cached

Part = Mapping[str, Mapping[str, int]]  # each spelling, with its fields of a `Style`

_LETTERS = masks.CAPITAL | masks.SMALL | masks.CASELESS
_WITH_MARKS = _LETTERS | masks.MARK
_CASED_WORDS = f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|"
_CASED = {"letter_kinds": _WITH_MARKS, "any_lead": 1, "cased": 1}

CONTRACTIONS: Part = {
    "'s|'t|'re|'ve|'m|'ll|'d|": {"contractions": masks.OWN_CHUNK},
    "'(?:[sdmt]|ll|ve|re)|": {"contractions": masks.OWN_CHUNK},
    CONTRACTION + "|": {"contractions": masks.OWN_CHUNK, "any_case": 1},
    "'(?i:[sdmt]|ll|ve|re)|": {"contractions": masks.OWN_CHUNK, "any_case": 1},
    "": {},
}
WORDS: Part = {
    r" ?\p{L}+|": {"letter_kinds": _LETTERS},
    LEAD + r"\p{L}+|": {"letter_kinds": _LETTERS, "any_lead": 1},
    LEAD + r"+\p{L}+|": {"letter_kinds": _LETTERS, "any_lead": 1},
    LEAD + r"+\p{L}++|": {"letter_kinds": _LETTERS, "any_lead": 1},
}
MARKED_WORDS: Part = {LEAD + r"[\p{L}\p{M}]+|": {"letter_kinds": _WITH_MARKS, "any_lead": 1}}
CASED_WORDS: Part = {
    _CASED_WORDS: _CASED | {"contractions": masks.SUFFIX, "any_case": 1},
    _CASED_WORDS.replace(f"{CONTRACTION}?", ""): _CASED,
}
NUMBERS: Part = {r" ?\p{N}+|": {}, r"\p{N}|": {"digits": 1}, r"\p{N}{1,3}|": {"digits": 3}}
SIGNS: Part = {r" ?[^\s\p{L}\p{N}]+": {}}
SIGNS_BUT_MARKS: Part = {r" ?[^\s\p{L}\p{M}\p{N}]+": {}}
TAILS: Part = {
    "|": {},
    r"[\r\n]*|": {"tail": masks.LINE_ENDS},
    r"+[\r\n]*|": {"tail": masks.LINE_ENDS},
    r"+[\r\n]*+|": {"tail": masks.LINE_ENDS},
    r"[\r\n/]*|": {"tail": masks.AND_SLASHES},
}
WHITE_SPACE: Part = {
    r"\s+(?!\S)|\s+": {},
    r"\s*[\r\n]+|\s+(?!\S)|\s+": {"lines": 1},
    r"\s*[\r\n]|\s+(?!\S)|\s+": {"lines": 1},
    r"\s++$|\s*[\r\n]|\s+(?!\S)|\s": {"lines": 1, "whole_end": 1},
}
FORMS: list[list[Part]] = [
    [CONTRACTIONS, WORDS, NUMBERS, SIGNS, TAILS, WHITE_SPACE],
    [CONTRACTIONS, MARKED_WORDS, NUMBERS, SIGNS_BUT_MARKS, TAILS, WHITE_SPACE],
    [CASED_WORDS, NUMBERS, SIGNS, TAILS, WHITE_SPACE],
    [{NAMED["words"][0]: {"letter_kinds": _WITH_MARKS, "digits": 1, "spaces_lead": 1}}],
]
_CATEGORIES = {
    masks.CAPITAL: ("Lu", "Lt"),
    masks.SMALL: ("Ll",),
    masks.CASELESS: ("Lm", "Lo"),
    masks.MARK: ("M",),
    masks.NUMBER: ("N",),
    masks.WHITE: ("White_Space",),
}


def style_of(pattern: str) -> Style | None:
    for form in FORMS:
        rest, fields = pattern, dict[str, int]()
        for part in form:
            if (spelling := next(filter(rest.startswith, part), None)) is None:
                break
            rest, fields = rest.removeprefix(spelling), fields | dict(part[spelling])
        else:
            if not rest:
                return Style(**fields)
    return None


def new_scanner(style: Style, scratch: StepBuffers) -> Scanner:
    blocks = Records(Block, scratch.states[: len(scratch.states) // 64 * 64])
    return Scanner(style, _kind_of(), _places(), scratch.text, blocks, Records(Before, 2))


@functools.cache
def _places() -> I64:
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.argsort(1 - bits, kind="stable").astype(np.uint8).view(np.int64).ravel()


@functools.cache
def _kind_of() -> U8:
    return np.frombuffer(cached(f"kinds-{cache_key(repr(_CATEGORIES))}.bin", _make_kinds), np.uint8)


def _make_kinds() -> bytes:
    table = np.zeros(unicode.SIZE, np.uint8)
    for kind, names in _CATEGORIES.items():
        table[unicode.kinds(*names) > 0] = kind
    table[ord("▁")] = masks.METASPACE
    return table.tobytes()
