"""Which Unicode scripts a token is written in. A byte-level token may start or end inside a character."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.splitting.pattern.unicode import script_names, script_spans

SHARED = "Common", "Inherited"  # digits, punctuation, emoji and accents
PARTS = "parts of characters"
LANGUAGES = {
    "CHINESE": "Han",
    "HANS": "Han",
    "HANT": "Han",
    "KANJI": "Han",
    "CJK": "Han Hiragana Katakana Hangul",
    "JAPANESE": "Han Hiragana Katakana",
    "KOREAN": "Hangul",
    "RUSSIAN": "Cyrillic",
    "HINDI": "Devanagari",
}


class Scripts(NamedTuple):
    """A token is in them if it holds one of their characters, or ends with the first bytes of one.

    "中" is E4 B8 AD. Han has E4 B8 and " 中文", but not B8 AD, since the characters of any script may end so.
    """

    names: tuple[str, ...]
    characters: re.Pattern[str]
    prefixes: frozenset[bytes]  # of the characters' UTF-8, short of the last byte
    first_bytes: frozenset[int]

    @classmethod
    def named(cls, given: Iterable[str]) -> "Scripts":
        names = sorted({*map(_usual_name, given)})
        spans = [span for name in names for span in script_spans(name)]
        ranges = "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in spans)
        encoded = [chr(point).encode() for first, last in spans for point in range(first, last + 1)]
        prefixes = frozenset(utf8[:size] for utf8 in encoded for size in range(1, len(utf8)))
        return cls((*names,), re.compile(f"[{ranges}]"), prefixes, frozenset(utf8[0] for utf8 in encoded))

    def have(self, token: bytes) -> bool:
        if self.characters.search(token.decode(errors="ignore")):
            return True
        return not self.prefixes.isdisjoint((token[-1:], token[-2:], token[-3:]))


def _usual_name(given: str) -> str:
    names, key = script_names(), re.sub("[-_ ]", "", str(given)).upper()
    if key in names:
        return names[key]
    near = dict.fromkeys(names[name] for name in imported("difflib").get_close_matches(key, names))
    advice = LANGUAGES.get(key) or " or ".join(near) or "a name such as Han, Cyrillic or Arabic"
    raise BpeError(f"--script {given} is not a script of Unicode 16. Try {advice}.")


def count_by_script(tokens: Iterable[bytes]) -> dict[str, int]:
    """The commonest first. A token counts once, under its first character that scripts do not share."""
    runs = sorted((*span, name) for name in {*script_names().values()} for span in script_spans(name))
    starts = [first for first, _, _ in runs]

    def script_of(token: bytes) -> str:
        text = token.decode(errors="ignore")
        for point in map(ord, text):
            _, last, name = runs[bisect_right(starts, point) - 1]
            if point <= last and name not in SHARED:
                return name
        return SHARED[0] if text.encode() == token else PARTS

    return dict(Counter(map(script_of, tokens)).most_common())
