"""Translate the items that match one character: sets, escapes and the characters themselves."""

import functools
import re
from typing import NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.splitting.pattern import syntax, unicode
from bpe_scale.splitting.pattern.syntax import UnsupportedSyntax
from bpe_scale.splitting.pattern.unicode import ALL, SIZE, Points

# \w has three meanings: one in `regex`, and two in Oniguruma, inside a set and outside.
_ONIGURUMA_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}"
BARE_ONIGURUMA_WORD = _ONIGURUMA_WORD + "²³¹¼½¾"
WORD = _ONIGURUMA_WORD + r"\u200c\u200d"

_SURROGATES = unicode.span(0xD800, 0xDFFF)  # no text holds one, and tokenizers 1.0 refuses to name one
_ALIKE = re.compile(
    r"[^\\]|\\(?:[tnvfradDsS]|x[0-7][0-9a-fA-F]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[ -/:-@\[-`{-~])"
)
_ONIGURUMA_ITEM = re.compile(r"\\(?:[pPx]\{[^}]*\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)|.", re.DOTALL)
_UNSHARED_NAMES = {"WORD", "SURROGATE"}  # one differs in Oniguruma, the other is unknown to tokenizers 1.0


class _Set(NamedTuple):
    """A union: of members that can share a pair of brackets, and of expressions that cannot."""

    members: str = ""
    others: tuple[str, ...] = ()

    def expression(self) -> str:
        options = [*self.others]
        if self.members:
            options.insert(0, "[" + "\\" * self.members.startswith("^") + self.members + "]")
        if not options:
            raise UnsupportedSyntax("&& with nothing on one side")
        # Branches that overlap would make a backtracking engine try each of them in turn.
        return options[0] if len(options) == 1 else rf"(?:(?={'|'.join(options)})[\s\S])"

    def negated(self) -> "_Set":
        return _Set("", (rf"(?:(?!{self.expression()})[\s\S])" if self.others else f"[^{self.members}]",))


def write(item: str, flags: frozenset[str]) -> str:
    """One of our items as Oniguruma spells it, with no need of flags."""
    if item == ".":
        return r"[\s\S]" if "s" in flags else item
    if re.fullmatch(r"\\(?:[1-9][0-9]?|[gmGKLMRX])|\{.", item):
        raise UnsupportedSyntax(f"the {'fuzzy match' if item[0] == '{' else 'escape'} {item}")
    try:
        points = syntax.points_of(item, flags)
    except UnsupportedSyntax:
        return _spell(_ask_regex(item, flags))
    if points != syntax.points_of(item):
        return _spell(points)
    if item[0] != "[":
        member = _write_member(item)
        if member is None:
            return _spell(points)
        return f"[{member}]" if member == WORD else r"\{" if member == "{" else member
    negated, parts = syntax.members(item)
    special = "[]-&~" if "&&" in item or "~~" in item else "[]-"
    written = [["\\" + end if end in special else _write_member(end) for end in part] for part in parts]
    if any(None in part for part in written):
        return _spell(points)
    return "[" + "^" * negated + "".join("-".join(map(str, part)) for part in written) + "]"


def _write_member(member: str) -> str | None:
    """None where only a list of code points will do."""
    if member == r"\w":
        return WORD
    if member == r"\W":
        return f"[^{WORD}]"
    if re.fullmatch(r"\\[pP].", member):
        return f"{member[:2]}{{{member[2]}}}"
    if (_ALIKE.fullmatch(member) and not "\ud800" <= member <= "\udfff") or _shared_property(member):
        return member
    point = syntax.code_point(member)
    return None if point is None or _SURROGATES >> point & 1 else _character(point)


def _shared_property(member: str) -> bool:
    match = re.fullmatch(r"\\[pP]\{\^?([A-Za-z_]+)\}", member)
    if not match or match[1].upper().replace("_", "") in _UNSHARED_NAMES:
        return False
    return unicode.named(match[1]) is not None


@functools.lru_cache(maxsize=256)
def _ask_regex(item: str, flags: frozenset[str]) -> Points:
    """A pattern with such an item runs on `regex`, so that is where its meaning comes from."""
    regex = imported("regex")
    runs = regex.finditer(f"(?{''.join(flags)}:{item})+", "".join(map(chr, range(SIZE))))
    return sum(unicode.span(run.start(), run.end() - 1) for run in runs)


def _character(point: int) -> str:
    letter = chr(point)
    return letter if letter.isalnum() else rf"\x{{{point:x}}}"


def _spell(points: Points) -> str:
    points &= ~_SURROGATES
    if points in (0, ALL ^ _SURROGATES):
        return r"[\s\S]" if points else r"[^\s\S]"
    runs = ("-".join(map(_character, dict.fromkeys(run))) for run in unicode.spans(points))
    return f"[{''.join(runs)}]"


def read(pattern: str, at: int) -> tuple[str, int]:
    """The Oniguruma item that starts at `at` in our spelling, and where it ends."""
    item, end = _next_item(pattern, at)
    if item == "[":
        found, end = _read_set(pattern, end, depth=1)
        return found.expression(), end
    if item in (r"\w", r"\W", r"\h", r"\H"):
        return _read_class(item, BARE_ONIGURUMA_WORD).expression(), end
    return r"\{" if item == "{" else _read_member(item), end


def with_intersections(pattern: str) -> str:
    r"""In a --regex, spell `[A&&[B]]` and `[A&&\p{B}]` by look-ahead: `regex` would read two ampersands."""
    parts, at = [], 0
    while match := syntax.LEXEME.match(pattern, at):
        text, at = match[0], match.end()
        if match.lastgroup == "set" and ("&&[" in text or "&&\\" in text):
            try:
                text, at = read(pattern, match.start())
                if unshared := re.search(r"\\[wWhH]|--|~~", pattern[match.start() : at]):
                    raise UnsupportedSyntax(f"{unshared[0]}, which engines read differently")
            except UnsupportedSyntax as reason:
                raise BpeError(
                    f"--regex {syntax.quoted(pattern)} has && in a set with {reason}. "
                    "For what is in A but not in B, write (?:(?![B])[A])."
                ) from None
        parts.append(text)
    return "".join(parts)


def _next_item(pattern: str, at: int) -> tuple[str, int]:
    if not (match := _ONIGURUMA_ITEM.match(pattern, at)):
        raise UnsupportedSyntax("a set that is not closed")
    return match[0], match.end()


def _read_class(escape: str, word: str) -> _Set:
    members = _Set(word if escape[1] in "wW" else "0-9A-Fa-f")
    return members.negated() if escape[1].isupper() else members


def _read_member(item: str) -> str:
    if (
        _ALIKE.fullmatch(item)
        or _shared_property(item)
        or item == r"\b"
        or (len(item) == 2 and item[1] > "~")
    ):
        return item
    if item == r"\e":
        return r"\x1b"
    if re.fullmatch(r"\\x\{[0-9a-fA-F]{1,8}\}", item):
        point = int(item[3:-1], 16)
        return rf"\u{point:04x}" if point < 0x10000 else rf"\U{point:08x}"
    raise UnsupportedSyntax(f"the escape {syntax.quoted(item)[1:-1]}")


def _read_set(pattern: str, at: int, depth: int) -> tuple[_Set, int]:
    """Oniguruma's sets nest and intersect. Ours do neither, so look-ahead stands in."""
    if depth > syntax.MAX_DEPTH:
        raise UnsupportedSyntax(f"over {syntax.MAX_DEPTH} sets inside one another")
    negated = pattern.startswith("^", at)
    first = at = at + negated
    conditions, union = "", _Set()
    while at == first or not pattern.startswith("]", at):
        if pattern.startswith("&&", at):
            conditions, union, at = f"{conditions}(?={union.expression()})", _Set(), at + 2
        else:
            member, at = _read_range(pattern, at, depth)
            union = _Set(union.members + member.members, union.others + member.others)
    if conditions:
        union = _Set("", (f"(?:{conditions}{union.expression()})",))
    return union.negated() if negated else union, at + 1


def _read_range(pattern: str, at: int, depth: int) -> tuple[_Set, int]:
    """One member of a set, as a set of its own."""
    item, at = _next_item(pattern, at)
    if item == "[" and pattern.startswith(":", at):
        raise UnsupportedSyntax("a POSIX class")
    if item == "[":
        return _read_set(pattern, at, depth + 1)
    if item in (r"\w", r"\W", r"\h", r"\H"):
        return _read_class(item, _ONIGURUMA_WORD), at
    ends = [item]
    if re.match(r"-(?!\]|&&)", pattern[at : at + 3]):
        item, at = _next_item(pattern, at + 1)
        ends.append(item)
    ends = ["\\" + end if end in "]-" else _read_member(end) for end in ends]
    if len(ends) == 2 and (item == "[" or None in map(syntax.code_point, ends)):
        raise UnsupportedSyntax("a range that does not end in two characters")
    return _Set("-".join(ends)), at
