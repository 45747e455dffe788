"""The work of `dialect`: rewrite a pattern node by node, and refuse what would change its meaning.

For example, our possessive `a{1,3}+` is written as `(?>a{1,3})`, and Oniguruma's is read as `(?:a{1,3})+`.
"""

import re
from itertools import chain
from typing import NamedTuple

from bpe_scale.splitting.pattern import syntax, translation_sets
from bpe_scale.splitting.pattern.syntax import Group, Item, Lexemes, Repeat, Tree, UnsupportedSyntax
from bpe_scale.splitting.pattern.translation_sets import BARE_ONIGURUMA_WORD, WORD

_REFERENCE = re.compile(r"\\[1-9]")
_MAX_COUNT = 100_000  # Oniguruma's
# Engines agree on (?i) for ASCII, but for the dotted and dotless i and for ligatures such as ß.
_PLAIN_WORDS = re.compile(r"(?:(?!ss|st|ff|fl)[a-hj-z'’| ]|\[(?![^\]]\])[a-hj-z'’]+\])*", re.A | re.I)


def _word_boundaries(word: str) -> dict[str, str]:
    return {
        r"\b": f"(?:(?<=[{word}])(?![{word}])|(?<![{word}])(?=[{word}]))",
        r"\B": f"(?:(?<=[{word}])(?=[{word}])|(?<![{word}])(?![{word}]))",
    }


_WRITTEN_ANCHORS = {
    "^": r"\A",
    r"\A": r"\A",
    "$": r"(?=\n?\z)",
    r"\Z": r"\z",
    r"\z": r"\z",
} | _word_boundaries(WORD)
_WRITTEN_LINE_ANCHORS = _WRITTEN_ANCHORS | {"^": r"(?<![^\n])", "$": r"(?![^\n])"}
_READ_ANCHORS = {
    "^": r"(?:\A|(?<=\n)(?!\Z))",
    r"\A": r"\A",
    "$": r"(?![^\n])",
    r"\Z": r"(?=\n?\Z)",
    r"\z": r"\Z",
} | _word_boundaries(BARE_ONIGURUMA_WORD)


class Subpattern(NamedTuple):
    """Translated text, and what is known of its matches."""

    text: str
    empty: bool = False  # one may be empty
    nonempty: bool = True  # one may be longer
    empty_first: bool = False  # an empty one may come before a longer one, which only `regex` then finds
    anchor: bool = False  # it or a branch of it is a lone assertion, which Oniguruma does not repeat


def write(pattern: str) -> str:
    syntax.check(pattern)
    whole = _Translator(reading=False).group(syntax.tree_of(syntax.lexemes(pattern)))
    if whole.empty_first:
        raise UnsupportedSyntax("an empty match that comes before a longer one")
    if len(whole.text) > syntax.MAX_LENGTH:
        raise UnsupportedSyntax(f"over {syntax.MAX_LENGTH:,} characters once translated")
    return whole.text


def read(pattern: str) -> str:
    syntax.check_length(pattern)
    whole = _Translator(reading=True).group(syntax.tree_of(_oniguruma_lexemes(pattern)))
    translated = f"(?>{whole.text})" if whole.empty_first else whole.text
    syntax.check(translated)
    return translated


def _oniguruma_lexemes(pattern: str) -> Lexemes:
    """Each item that matches one character comes in our spelling."""
    at = 0
    while match := syntax.LEXEME.match(pattern, at):
        kind, text, at = str(match.lastgroup), match[0], match.end()
        if kind == "flags" or text.startswith("{,}"):
            raise UnsupportedSyntax(f"the {'flag group' if kind == 'flags' else 'repeat'} {text}")
        if kind in ("set", "single") and text not in _READ_ANCHORS and not _REFERENCE.fullmatch(text):
            text, at = translation_sets.read(pattern, match.start())
        yield kind, text


class _Translator:
    """It goes through one tree from left to right. Flags are worked into the items that they govern."""

    def __init__(self, reading: bool) -> None:
        self._reading = reading
        self._empty_capture = False  # whether a group so far may capture an empty text

    def group(self, group: Group) -> Subpattern:
        opener, branches = group
        body = _either([[*map(self._node, nodes, [None, *nodes])] for nodes in branches])
        self._empty_capture |= opener == "(" and body.empty
        if opener in syntax.LOOK_BEHIND:
            if not all(map(_suits_look_behind, chain(*branches))):
                raise UnsupportedSyntax("an assertion, a capture or a possessive part in a look-behind")
            if body.empty and not self._reading:  # Oniguruma fails to load some
                raise UnsupportedSyntax("a look-behind that can be empty")
        elif (words := _caseless_words(group)) is not None:
            body = body._replace(text=words)
        elif opener.endswith(":"):
            if self._reading and opener != "(?:":
                raise UnsupportedSyntax(f"a group that starts with {opener}")
            opener = "(?:"
        return _enclose(opener, body) if opener else body

    def _node(self, node: Tree, previous: Tree | None) -> Subpattern:
        if isinstance(node, Group):
            return self.group(node)
        if isinstance(node, Repeat):
            return _repeat(self._node(node.body, previous), node.text, self._reading)
        text, flags = node
        anchors = _WRITTEN_LINE_ANCHORS if "m" in flags else _WRITTEN_ANCHORS
        if text in anchors:
            # In `\s++$` no newline is left, so every engine's `$` is the text's end.
            if text != "$" or previous != Repeat(Item(r"\s", flags), "++"):
                text = (_READ_ANCHORS if self._reading else anchors)[text]
            return Subpattern(text, empty=True, nonempty=False, anchor=True)
        if _REFERENCE.fullmatch(text) and "i" not in flags:
            return Subpattern(text, empty=self._empty_capture)
        text = text if self._reading else translation_sets.write(text, flags)
        if text.isdigit() and isinstance(previous, Item) and _REFERENCE.fullmatch(previous.text):
            return Subpattern(f"[{text}]")  # it must not become part of the group's number
        return Subpattern(text)


def _caseless_words(group: Group) -> str | None:
    """What stands in `(?i:...)`, if all engines read that alike."""
    words = "|".join(
        "".join(node.text if isinstance(node, Item) and "i" in node.flags else "?" for node in nodes)
        for nodes in group.branches
    )
    return words if group.opener == "(?i:" and _PLAIN_WORDS.fullmatch(words) else None


def _suits_look_behind(tree: Tree) -> bool:
    """`regex` matches a look-behind from right to left, and Oniguruma allows little in one."""
    match tree:
        case Item(text):
            return text not in _READ_ANCHORS and not _REFERENCE.fullmatch(text)
        case Repeat(body, text):
            return syntax.bounds(text)[2] != "+" and _suits_look_behind(body)
        case Group(opener, branches):
            plain = opener.endswith(":") and _caseless_words(tree) is None
            return plain and all(map(_suits_look_behind, chain(*branches)))


def _either(branches: list[list[Subpattern]]) -> Subpattern:
    empty = nonempty = empty_first = False
    for parts in branches:
        all_empty, any_nonempty = all(part.empty for part in parts), any(part.nonempty for part in parts)
        empty_first |= (empty and any_nonempty) or (all_empty and any(part.empty_first for part in parts))
        empty, nonempty = empty or all_empty, nonempty or any_nonempty
    anchor = any(len(parts) == 1 and parts[0].anchor for parts in branches)
    text = "|".join("".join(part.text for part in parts) for parts in branches)
    return Subpattern(text, empty, nonempty, empty_first, anchor)


def _enclose(opener: str, body: Subpattern) -> Subpattern:
    text = f"{opener}{body.text})"
    if opener in syntax.LOOK_AHEAD + syntax.LOOK_BEHIND:
        return Subpattern(text, empty=True, nonempty=False, anchor=True)
    return Subpattern(
        text, body.empty, body.nonempty, body.empty_first and opener != "(?>", body.anchor and opener == "(?:"
    )


def _repeat(body: Subpattern, repeat: str, reading: bool) -> Subpattern:
    least, most, suffix = syntax.bounds(repeat)
    if max(least, most or 0) > _MAX_COUNT:
        raise UnsupportedSyntax(f"a count above {_MAX_COUNT:,}")
    if body.anchor or (body.empty and (most not in (0, 1) or not body.nonempty)):
        raise UnsupportedSyntax(f"the repeat {repeat} of something that can be empty")
    counts = repeat[: len(repeat) - len(suffix)]
    if counts[0] == "{" and (suffix == "+" or (suffix == "?" and "," not in counts)):
        # To Oniguruma, the suffix of {1,3}+ or of {2}? is a second repeat.
        inner = _repeat(body, counts, reading)
        if reading:
            return _repeat(_enclose("(?:", inner), suffix, reading)
        return _enclose("(?>", inner) if suffix == "+" and not least == most == 1 else inner
    empty_first = suffix != "+" and (body.empty_first or (suffix == "?" and least == 0))
    return Subpattern(
        body.text + repeat.replace("{,}", "{0,}"), body.empty or least == 0, body.nonempty, empty_first
    )
