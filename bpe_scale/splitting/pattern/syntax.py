"""Read a pattern as `regex` does, into the tree that both the compiler and the translator work from."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.splitting.pattern import unicode
from bpe_scale.splitting.pattern.unicode import ALL, Points

MAX_LENGTH = 10_000  # characters
MAX_DEPTH = 50  # groups inside one another
MAX_ITEMS = 256  # different characters and sets, whose code points take up to 139 kB each
MAX_UNROLLED = 100_000  # `regex` writes out the required turns of each repeat, at some hundred bytes each

_ESCAPE = (
    r"\\(?:[pPN]\{[-\w &.:=/^]*\}|[pP][CLMNPSZ]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"
    r"|0[0-7]{0,2}|[0-7]{3}|[0-9]{2}|.)"
)
LEXEME = re.compile(
    r"(?P<flags>\(\?[a-zA-Z]*(?:-[a-zA-Z]+)?\))"
    r"|(?P<open>\((?:\?(?:<[=!]|P?<\w+>|[a-zA-Z]*(?:-[a-zA-Z]+)?:|[^()]?)|\*)?)"
    r"|(?P<close>\))|(?P<bar>\|)"
    r"|(?P<repeat>(?:[*+?]|\{(?:[0-9]+|[0-9]*,[0-9]*)\})[+?]?)"
    r"|(?P<set>\[\^?+\]?+(?:\[:\^?[-\w &.=/]*:\]|\\.|[^\]])*+\]?)"
    rf"|(?P<single>{_ESCAPE}|\{{[0-9deis]|.)",
    re.DOTALL,
)
_MEMBER = re.compile(rf"{_ESCAPE}|\[:|.", re.DOTALL)
LOOK_AHEAD, LOOK_BEHIND = ("(?=", "(?!"), ("(?<=", "(?<!")
_CONTROLS = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_CLASSES = {"d": "Nd", "s": "White_Space", "w": "Word", "h": "Blank"}


class UnsupportedSyntax(Exception):
    """A valid pattern that is beyond the compiler. The message completes "it has ..."."""


class Item(NamedTuple):
    """A set, an escape, an anchor, a dot or a plain character."""

    text: str
    flags: frozenset[str]


class Group(NamedTuple):
    opener: str  # "" for the whole pattern, and "(" for any group that captures
    branches: list[list["Tree"]]


class Repeat(NamedTuple):
    body: "Tree"
    text: str  # such as "+" or "{1,3}?"


Tree = Item | Group | Repeat
Lexemes = Iterator[tuple[str, str]]  # for each, a group name of LEXEME and the text


def quoted(pattern: str) -> str:
    """The pattern for a message: on one line, and cut short."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in pattern[:60])
    return f'"{shown}..."' if len(pattern) > 60 else f'"{shown}"'


def lexemes(pattern: str) -> Lexemes:
    return ((str(match.lastgroup), match[0]) for match in LEXEME.finditer(pattern))


def check_length(pattern: str) -> None:
    if len(pattern) > MAX_LENGTH:
        raise BpeError(f"The pattern {quoted(pattern)} has over {MAX_LENGTH:,} characters. Shorten it.")


def check(pattern: str) -> None:
    """Refuse a pattern that is not valid, or so large that even `regex` should not be given it."""
    regex = imported("regex")
    check_length(pattern)
    try:
        _check_size(pattern)
        regex.compile(pattern)
    except (regex.error, ValueError, KeyError, RecursionError) as error:  # clashing flags raise the others
        raise BpeError(
            f"The pattern {quoted(pattern)} is not valid: {error}. Write it in the syntax of `regex`."
        ) from None


def _check_size(pattern: str) -> None:
    verbose = re.search(r"\(\?[a-zA-Z0-9]*x", pattern)
    groups = [[0]]  # the unrolled size of each item of each open group
    for kind, text in lexemes(re.sub(r"(?<!\\)(?:\s|#.*)", "", pattern) if verbose else pattern):
        if kind == "open":
            groups.append([1])
        elif kind == "close" and len(groups) > 1:
            size = sum(groups.pop())
            groups[-1].append(size)
        elif kind == "repeat":
            least, most, _ = bounds(text)
            groups[-1][-1] *= least + (most != least)
        elif kind != "flags":
            groups[-1].append(1)
        if len(groups) > MAX_DEPTH + 1:
            raise BpeError(f"The pattern {quoted(pattern)} nests over {MAX_DEPTH} groups. Flatten it.")
    if sum(map(sum, groups)) > MAX_UNROLLED:
        raise BpeError(
            f"The pattern {quoted(pattern)} has over {MAX_UNROLLED:,} items once its repeats are written "
            "out. Use smaller counts, or + in their place."
        )


def bounds(repeat: str) -> tuple[int, int | None, str]:
    """The least and most turns, and the suffix: `{2,}?` gives (2, None, "?")."""
    if repeat[0] != "{":
        return int(repeat[0] == "+"), 1 if repeat[0] == "?" else None, repeat[1:]
    counts, _, suffix = repeat[1:].partition("}")
    # `int` raises on thousands of digits, and any count above 2^32 is refused anyway.
    numbers = [int(min(float(count), 1 << 40)) if count else None for count in counts.split(",")]
    return numbers[0] or 0, numbers[-1], suffix


def tree_of(stream: Lexemes, opener: str = "", flags: frozenset[str] = frozenset(), depth: int = 0) -> Group:
    """Read to the end of the group. The lexemes may also be those of Oniguruma, which nothing has checked."""
    if depth > MAX_DEPTH:
        raise UnsupportedSyntax(f"over {MAX_DEPTH} groups inside one another")
    branches: list[list[Tree]] = [[]]
    for kind, text in stream:
        nodes = branches[-1]
        if kind == "close":
            if not depth:
                raise UnsupportedSyntax("a ) that closes no group")
            return Group(opener, branches)
        if kind == "bar":
            branches.append([])
        elif kind == "flags":
            flags = _with_flags(flags, text)
        elif kind == "open":
            nodes.append(tree_of(stream, _opener(text), _with_flags(flags, text), depth + 1))
        elif kind == "repeat":
            if not nodes or isinstance(nodes[-1], Repeat):
                raise UnsupportedSyntax(f"the repeat {text} straight after another, or after nothing")
            nodes[-1] = Repeat(nodes[-1], text)
        else:
            nodes.append(Item(text, flags))
    if depth:
        raise UnsupportedSyntax("a group that is not closed")
    return Group(opener, branches)


def _opener(text: str) -> str:
    if text not in ("(", *LOOK_AHEAD, *LOOK_BEHIND) and text[-1] not in ":>":
        raise UnsupportedSyntax(f"a group that starts with {text}")
    # Names are dropped: once a group has one, Oniguruma numbers no other.
    return "(" if text.endswith(">") and text != "(?>" else text


def _with_flags(flags: frozenset[str], opener: str) -> frozenset[str]:
    """The flags after `(?i-s:` or `(?i)`. Any other opener leaves them."""
    if not (match := re.fullmatch(r"\(\?([a-zA-Z]*)-?([a-zA-Z]*)[:)]", opener)):
        return flags
    if set(match[1] + match[2]) - set("ims"):
        raise UnsupportedSyntax(f"the flag group {opener}")
    return flags.union(match[1]).difference(match[2])


def parse(pattern: str) -> Group:
    """For the compiler: the tree of a pattern that has passed `check`."""
    if len({text for kind, text in lexemes(pattern) if kind in ("set", "single")}) > MAX_ITEMS:
        raise UnsupportedSyntax(f"over {MAX_ITEMS} different characters and sets")
    least_length(tree := tree_of(lexemes(pattern)))
    return tree


def least_length(tree: Tree) -> int:
    """The fewest characters in a match. On its way, it refuses all that the compiler does not cover."""
    match tree:
        case Item("$" | r"\Z" | r"\z"):
            return 0
        case Item(text, flags):
            points_of(text, flags)
            return 1
        case Group(opener, branches):
            if opener in LOOK_BEHIND:
                raise UnsupportedSyntax(f"the look-behind {opener}")
            length = min(sum(map(least_length, nodes)) for nodes in branches)
            return 0 if opener in LOOK_AHEAD else length
        case Repeat(body, text):
            (least, most, _), length = bounds(text), least_length(body)
            if most not in (0, 1) and not length:  # engines disagree on when such a loop ends
                raise UnsupportedSyntax(f"the repeat {text} of something that can be empty")
            return least * length


@functools.lru_cache(maxsize=MAX_ITEMS)
def points_of(item: str, flags: frozenset[str] = frozenset()) -> Points:
    """What a set, an escape, a dot or a plain character matches."""
    if item == ".":
        return ALL if "s" in flags else ALL ^ (1 << ord("\n"))
    if item in ("^", r"\A", r"\b", r"\B", r"\G", r"\m", r"\M"):
        raise UnsupportedSyntax(f"the anchor {item}")
    if re.fullmatch(r"\\(?:[1-9][0-9]?|g)", item):
        raise UnsupportedSyntax(f"the back-reference {item}")
    if item[0] == "{" and len(item) > 1:
        raise UnsupportedSyntax(f"the fuzzy match {item}...}}")
    negated, parts = members(item) if item[0] == "[" else (False, [(item,)])
    points = 0
    for part in parts:
        first, last = code_point(part[0]), code_point(part[-1])
        points |= _class(part[0], flags) if first is None or last is None else unicode.span(first, last)
    if "i" in flags:
        points = unicode.in_any_case(points)
    return ALL ^ points if negated else points


def members(item: str) -> tuple[bool, list[tuple[str, ...]]]:
    r"""Whether a set is negated, and its members: `[^a-z\d]` has ("a", "z") and ("\d",)."""
    negated = item[1] == "^"
    waiting = _MEMBER.findall(item[1 + negated : -1])[::-1]
    parts: list[tuple[str, ...]] = []
    while waiting:
        first = waiting.pop()
        if len(waiting) > 1 and waiting[-1] == "-" and code_point(first) is not None:
            dash, last = waiting.pop(), waiting.pop()
            parts += [(first,), (dash,), (last,)] if code_point(last) is None else [(first, last)]
        else:
            parts.append((first,))
    return negated, parts


def code_point(member: str) -> int | None:
    """The one character that a member stands for, or None for a class."""
    if member == "[:":
        raise UnsupportedSyntax("a POSIX class")
    if len(member) == 1 or not (member[1].isascii() and member[1].isalnum()):
        return ord(member[-1])
    if member[1] in "xuU" and len(member) > 2:
        return int(member[2:], 16)
    if re.fullmatch(r"\\(?:0[0-7]*|[0-7]{3})", member):
        return int(member[1:], 8)
    return _CONTROLS.get(member[1])


def _class(escape: str, flags: frozenset[str]) -> Points:
    letter, name = escape[1], escape[2:].removeprefix("{").removesuffix("}")
    points = unicode.named(name.removeprefix("^") if letter in "pP" else _CLASSES.get(letter.lower(), ""))
    if points is None:
        raise UnsupportedSyntax(f"the {'property' if letter in 'pP' else 'escape'} {escape}")
    if "i" in flags and unicode.in_any_case(points) != points:  # its meaning then depends on what is near it
        raise UnsupportedSyntax(f"{escape} under (?i)")
    return ALL ^ points if letter.isupper() != name.startswith("^") else points
