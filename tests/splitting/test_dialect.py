import contextlib
import random

import pytest
from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

from bpe_scale.errors import BpeError
from bpe_scale.splitting.dialect import from_oniguruma, to_oniguruma
from bpe_scale.splitting.pattern import translation
from bpe_scale.splitting.styles import FORMS
from tests.splitting.samples import LETTERS, ONIGURUMA, OURS_UNCOMPILED, REAL, random_pattern, random_texts
from tests.splitting.scanning import scan_texts, split_texts, tables_of

TEXTS = [*random_texts(random.Random(0), 400), "1234567", "a\n", "ssß", LETTERS]


def split_theirs(pattern, texts):
    step = Split(Regex(pattern), "isolated")
    return [chunk for text in texts for chunk, _ in step.pre_tokenize_str(text)]


@pytest.mark.parametrize("name", REAL)
def test_real_patterns_split_alike_in_tokenizers(name):
    assert split_theirs(to_oniguruma(REAL[name]), TEXTS) == scan_texts(tables_of(REAL[name]), TEXTS)


@pytest.mark.parametrize("name", sorted(REAL.keys() - {"han", "words", "lines"}))
def test_text_that_means_the_same_in_both_is_kept(name):
    """tokenizers 1.0 has faster code for the patterns that it knows by their text."""
    pattern = "x|" + REAL[name]
    assert to_oniguruma(pattern) == from_oniguruma(pattern) == pattern


def test_a_pattern_that_has_a_style_needs_no_translation():
    source = random.Random(0)
    for form in FORMS * 15:
        pattern = "".join(source.choice([*part]) for part in form)
        assert translation.write(pattern) == translation.read(pattern) == pattern


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (r"\p{N}{1,3}+", r"(?>\p{N}{1,3})"),
        ("a{2}?", "a{2}"),
        ("a{,}", "a{0,}"),
        ("^a$", r"\Aa(?=\n?\z)"),
        (r"a\Z", r"a\z"),
        ("(?s).", r"[\s\S]"),
        ("(?i)hi", "[Hh][Iiİ]"),
        ("(?i:a(?-i)b)", "(?:[Aa]b)"),
        (r"\pL\xe9", r"\p{L}é"),
        ("[a~~b[]", r"[a\~\~b\[]"),
        (r"(?P<x>.)\1\060", r"(.)\1[0]"),
        ("[[:xdigit:]]", "[0-9A-Fa-f]"),
    ],
)
def test_writing(ours, theirs):
    assert to_oniguruma(ours) == theirs
    assert split_theirs(theirs, TEXTS) == split_texts(ours, TEXTS)


@pytest.mark.parametrize(
    "theirs",
    [
        r"\p{N}{1,3}+",
        "a{2}?b",
        r"\S+$",
        r"\S\Z",
        r"\S\z",
        r"\h+|\H",
        r"\w+",
        r"[\w]+",
        r"\x{4e2d}|\e",
        "|ab",
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"[\p{Han}]+|[\p{Lu}\p{Lo}&&[^\p{Han}]]*[\p{Ll}\p{Lo}&&[^\p{Han}]]+",
        "[[^a]^]b",
        "a{e}",
    ],
)
def test_what_is_read_compiles_and_splits_as_in_tokenizers(theirs):
    assert scan_texts(tables_of(from_oniguruma(theirs)), TEXTS) == split_theirs(theirs, TEXTS)


def test_random_patterns_keep_their_meaning_when_written_and_read_back():
    source, written = random.Random(1), 0
    for _ in range(250):
        ours, texts = random_pattern(source, OURS_UNCOMPILED, depth=1), random_texts(source, 20)
        try:
            theirs = to_oniguruma(ours)
        except BpeError:
            continue
        chunks = split_texts(ours, texts)
        assert split_theirs(theirs, texts) == chunks == split_texts(from_oniguruma(theirs), texts), ours
        written += 1
    assert written > 150


def test_random_patterns_keep_their_meaning_when_read():
    source, read = random.Random(2), 0
    for _ in range(400):
        theirs, texts = random_pattern(source, ONIGURUMA, depth=1), random_texts(source, 20)
        try:
            ours, chunks = from_oniguruma(theirs), split_theirs(theirs, texts)
        except Exception as error:
            assert isinstance(error, BpeError) or "Oniguruma error" in str(error)
            continue
        assert split_texts(ours, texts) == chunks, theirs
        read += 1
    assert read > 250


@pytest.mark.parametrize(
    ("ours", "cause"),
    [
        ("|ab", "empty match"),
        ("(?:a*)+", "can be empty"),
        (r"\X", r"escape \\X"),
        ("(?x)a b", "flag group"),
        ("(?<=(?!a)b)c", "in a look-behind"),
        ("(?:abc){e<=1}", "fuzzy"),
        ("a{0,200000}", "count above"),
    ],
)
def test_what_cannot_be_written_is_refused_by_name(ours, cause):
    with pytest.raises(BpeError, match=cause):
        to_oniguruma(ours)


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        ("(?m:.)", r"starts with \(\?m:"),
        ("(?i:ss)", r"starts with \(\?i:"),  # it also matches ß
        ("a(?i)b|c", "flag group"),
        (r"\pL", r"escape \\p"),
        (r"\xe9", r"escape \\xe9"),
        ("[[:punct:]]", "POSIX"),
        (r"(?<=\w?+a)b", "in a look-behind"),
        ("a**", "straight after another"),
        ("a{,}", "repeat"),
        ("[a", "not closed"),
        ("a)", "closes no group"),
        ("[" * 60 + "a" + "]" * 60, "50 sets"),
        ("(" * 3000 + ")" * 3000, "50 groups"),
        ("a{" + "9" * 5000 + "}", "count above"),
        ("(a{1000}){1000}", "100,000 items"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_refused_by_name(theirs, cause):
    with pytest.raises(BpeError, match=cause):
        from_oniguruma(theirs)


@pytest.mark.parametrize("translate", [to_oniguruma, from_oniguruma])
def test_scrambled_syntax_keeps_its_meaning_or_is_refused(translate):
    source, compared = random.Random(3), 0
    pieces = [*"ab1,-^$.|?*+()[]{}\\:<=!&~", "(?", "(?i)", "[^", r"\d", "{1", "&&"]
    for _ in range(2000):
        pattern = "".join(source.choices(pieces, k=source.randint(1, 7)))
        texts = ["".join(source.choices(pattern + "\n", k=12)) for _ in range(5)]
        with contextlib.suppress(BpeError):
            result = translate(pattern)
            ours, theirs = (pattern, result) if translate is to_oniguruma else (result, pattern)
            assert split_texts(ours, texts) == split_theirs(theirs, texts), pattern
            compared += 1
    assert compared > 200
