"""Translate patterns between the syntax of `regex` and that of tokenizer.json, which is Oniguruma's.

Text that means the same in both stays as it is. What we write also avoids all that tokenizers 1.0, which has
another engine, reads differently from 0.23. Whatever is not known to keep its meaning is refused.

The behaviors of a `Split` step in that file become patterns whose matches are the chunks.

    text, split at "-"      a--b
    Isolated                a  -  -  b
    Contiguous              a  --  b
    MergedWithPrevious      a-  -  b
    MergedWithNext          a  -  -b

So they need no kernel of their own, and the safe cuts follow from the compiled tables as for any pattern.
"""

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.splitting.patterns import name_of
from bpe_scale.splitting.styles import style_of

# The parts of each new pattern, with the old one between them. Without its last branch, MergedWithPrevious
# would take quadratic time in a backtracking engine.
_AROUND = {
    "Contiguous": ("(?>", ")+"),
    "MergedWithPrevious": (r"[\s\S]*?(?:", r")|[\s\S]+"),
    "MergedWithNext": ("(?>", ")(?:(?!", r")[\s\S])*"),
}
# To invert is to swap matches and the text between them.
INVERTED = {"MergedWithPrevious": "MergedWithNext", "MergedWithNext": "MergedWithPrevious"}


def to_oniguruma(pattern: str) -> str:
    if style_of(pattern) or name_of((pattern,)):  # these read the same in both, so they need no parser
        return pattern
    with no_fork():
        from bpe_scale.splitting.pattern import syntax, translation

    try:
        return translation.write(pattern)
    except syntax.UnsupportedSyntax as reason:
        raise BpeError(
            f"The pattern {syntax.quoted(pattern)} cannot keep its meaning in tokenizer.json, because it has "
            f"{reason}. Write the pattern without that."
        ) from None


def from_oniguruma(pattern: str) -> str:
    if style_of(pattern) or name_of((pattern,)):
        return pattern
    with no_fork():
        from bpe_scale.splitting.pattern import syntax, translation

    try:
        return translation.read(pattern)
    except syntax.UnsupportedSyntax as reason:
        raise BpeError(
            f"The pattern {syntax.quoted(pattern)} has {reason}, which we cannot read in tokenizer.json. "
            "Write the pattern without that, or use the tokenizers library."
        ) from None


def with_behavior(pattern: str, behavior: str) -> str | None:
    """None where no pattern is known to act alike: text would be removed, or a match can be empty."""
    if behavior == "Isolated":
        return pattern
    return pattern.join(_AROUND[behavior]) if behavior in _AROUND and _can_be_enclosed(pattern) else None


def behavior_of(pattern: str) -> tuple[str, str]:
    """The pattern and the behavior that `with_behavior` makes this pattern from."""
    for behavior, parts in _AROUND.items():
        length = (len(pattern) - len("".join(parts))) // (len(parts) - 1)
        inner = pattern[len(parts[0]) :][:length]
        if inner.join(parts) == pattern and _can_be_enclosed(inner):
            return inner, behavior
    return pattern, "Isolated"


def _can_be_enclosed(pattern: str) -> bool:
    with no_fork():
        from bpe_scale.splitting.pattern import syntax

    try:
        syntax.check(pattern)
        flags = any(kind == "flags" for kind, _ in syntax.lexemes(pattern))
        return not flags and syntax.least_length(syntax.parse(pattern)) > 0
    except (BpeError, syntax.UnsupportedSyntax):
        return False
