"""The split patterns that have names."""

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.settings import PatternOptions

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES

NAMED: dict[str, tuple[str, ...]] = {
    "gpt2": (r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",),
    # `\s++` leaves no final newline for `$` to stand before, so here it is the text's end, as in tiktoken.
    "cl100k": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    ),
    "llama3": (_LLAMA3,),
    "qwen2": (_LLAMA3.replace("{1,3}", ""),),
    # Marks belong to words, so that Hindi, Tamil and Thai are not cut at every vowel sign.
    "qwen35": (CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES,),
    "o200k": (
        f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES,
    ),
    # For character BPE, which encodes with no pattern. Two neighbours alone decide whether a chunk ends
    # between them, so no token that is learned can reach across the end of a chunk.
    "words": (r"[ ▁]*[\p{L}\p{M}]+|\p{N}|[ ▁]*[^ ▁\p{L}\p{M}\p{N}]+|[ ▁]+",),
    # SuperBPE's second stage. It takes out numbers, runs of punctuation and extra spaces, and no more.
    "superword": (r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)",),
    "none": (),
}
BEFORE_SUPERWORDS = NAMED["o200k"][0].replace(f"{CONTRACTION}?", "")  # SuperBPE's first stage
# Two more that published models use. They need no name, since those models' files are recognised.
TEKKEN = BEFORE_SUPERWORDS.replace("{1,3}", "")
KIMI = r"[\p{Han}]+|" + (
    NAMED["o200k"][0]
    .replace(UPPER, rf"(?:(?={UPPER})[^\p{{Han}}])")
    .replace(LOWER, rf"(?:(?={LOWER})[^\p{{Han}}])")
    .replace(r"[\r\n/]", r"[\r\n]")
)


def resolve(options: PatternOptions) -> tuple[str, ...] | None:
    """The patterns that the settings ask for, or None if they leave that open."""
    name, own = options.pattern, options.regex
    if own is not None:
        return (_checked(own),)
    if name is None:
        return None
    if not isinstance(name, str) or name not in NAMED:
        raise BpeError(
            f"There is no pattern named {name!r}. Pick one of {', '.join(NAMED)}, or give yours with --regex."
        )
    return NAMED[name]


def name_of(patterns: tuple[str, ...]) -> str | None:
    return next((name for name, named in NAMED.items() if named == tuple(patterns)), None)


def leaves_no_gaps(pattern: str) -> bool:
    """Whether it is known to match all of any text. Some libraries drop what lies between matches."""
    return name_of((pattern,)) not in (None, "superword") or pattern in (TEKKEN, KIMI)


def _checked(pattern: object) -> str:
    with no_fork():
        from bpe_scale.splitting.pattern import syntax, translation_sets

    if not isinstance(pattern, str) or not pattern:
        raise BpeError(f"--regex is {pattern!r}. Give a pattern as text, or --pattern none for no splitting.")
    if pattern in NAMED:
        raise BpeError(f"--regex {pattern} would match only that word. Write --pattern {pattern}.")
    if any("\ud800" <= letter <= "\udfff" for letter in pattern):
        raise BpeError(f"--regex {syntax.quoted(pattern)} is not valid text. Give it in UTF-8.")
    syntax.check_length(pattern)
    rewritten = pattern if "(?V1)" in pattern else translation_sets.with_intersections(pattern)
    syntax.check(rewritten)
    return rewritten
