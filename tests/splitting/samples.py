"""Patterns that published models use, and random patterns and texts."""

from bpe_scale.splitting.patterns import NAMED

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_UPPER_NOT_HAN, _LOWER_NOT_HAN = (letters[:-1] + r"&&[^\p{Han}]]" for letters in (_UPPER, _LOWER))
KIMI_AS_PUBLISHED = "|".join(
    [
        r"[\p{Han}]+",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER_NOT_HAN}*{_LOWER_NOT_HAN}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER_NOT_HAN}+{_LOWER_NOT_HAN}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
REAL = {name: patterns[0] for name, patterns in NAMED.items() if patterns} | {
    "deepseek digits": r"\p{N}{1,3}",
    "deepseek cjk": "[一-龥぀-ゟ゠-ヿ]+",
    "deepseek words": r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "tekken": rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "gpt4": r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s+",
    "superbpe": r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)",
    "thousands": r"(?=(\d{3})+(?!\d))",
    "each digit": r"\p{N}",
    "digit runs": r"\p{N}+",
    "han": r"\p{Han}+|[\p{Hiragana}\p{Katakana}]+|\s?\w+|\S",
    "words": r"\w+|[^\w\s]+",
    "quotes": r"'.*?'|\d+?0|[a-f]{2,4}?\s",
    "lines": r"[^\n]*\n|.+$",
}

# Each has the same properties in Unicode 16.0 and in later versions.
LETTERS = "aaabbcAB sStTlLrevmdkKiIİıſKßéÉǅʰ中あ\u0301\u200d0123²٣Ⅷ"
LETTERS += "'''  \t\n\n\r\x85\xa0\u3000\x1c.,/-_&[$😀\ufffd\0"

_ITEMS = (
    *"aaabbbc.", " ", "é", "中", "😀", "s", "k", "i", "'", "]", "}", r"\n", r"\.", r"\-", r"\x61", r"\u00e9",
    r"\s", r"\S", r"\d", r"\D", r"\w", r"\W", r"\h", r"\p{L}", r"\P{L}", r"\p{^N}", r"\p{Lu}", r"\p{Han}",
    "[ab]", "[a-c]", "[^ab]", "[^a-z]", r"[^\s\d]", r"[\w-]", r"[\W\d]", "[]a]", "[a&é-中]",
    r"[\r\n]", r"[\s\S]",
)  # fmt: skip
_REPEATS = ("?", "*", "+", "?", "*", "+", "{2}", "{1,3}", "{2,}", "{,2}", "{0}", "{1}")
_OPENERS = ("(", "(?:", "(?:", "(?>", "(?=", "(?!")
OURS = (_ITEMS, (*_OPENERS, "(?i:", "(?s:", "(?m:"), ("$", r"\Z", "(?i)"))
OURS_UNCOMPILED = (
    (*_ITEMS, r"\pL", r"\xe9", r"\101", "[[a]", "[a~~b]", "[a&&b]", r"[\d-a]", r"\p{Script=Han}", "[a-c-e]"),
    (*OURS[1], "(?<=", "(?<!", "(?P<name>"),
    (*OURS[2], "^", r"\A", r"\b", r"\B", "(?m)"),
)
ONIGURUMA = (
    (*_ITEMS, r"\H", r"\x{4e2d}", "[[ab]c]", r"[\w&&[^a]]", r"[^a[^\p{L}]]", r"[^\w&&\D]", "(?i:'s|ll)", "{"),
    (*_OPENERS, "(?<=", "(?<!"),
    ("$", "^", r"\A", r"\Z", r"\z", r"\b", r"\B"),
)


def random_pattern(random, grammar=OURS, depth=2):
    items, openers, unrepeated = grammar

    def part():
        roll = random.random()
        if roll > 0.94:
            return random.choice(unrepeated)
        if depth and roll > 0.68:
            text = random.choice(openers) + random_pattern(random, grammar, depth - 1) + ")"
        else:
            text = random.choice(items)
        if random.random() < 0.6 or text.startswith(("(?=", "(?!", "(?<")):
            return text
        return text + random.choice(_REPEATS) + random.choice(("", "", "?", "+"))

    lengths = [random.choice((1, 1, 1, 2, 2, 2, 3, 3, 0)) for _ in range(random.choice((1, 1, 2, 3)))]
    return "|".join("".join(part() for _ in range(length)) for length in lengths)


def random_texts(random, count, longest=14):
    alphabets = ("ab", "abc \n", "aAsS'1 \né中", LETTERS)
    return [
        "".join(random.choices(random.choice(alphabets), k=random.randint(0, longest))) for _ in range(count)
    ]
