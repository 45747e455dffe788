import itertools
from collections import defaultdict

import pytest
import regex
import unicodedata2
from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

from bpe_scale.splitting.pattern import unicode
from bpe_scale.splitting.pattern.compiled import compile_pattern
from bpe_scale.splitting.pattern.syntax import points_of
from tests.splitting.samples import REAL
from tests.splitting.scanning import scan_texts


def members(points):
    return [point for first, last in unicode.spans(points) for point in range(first, last + 1)]


@pytest.fixture(scope="module")
def assigned():
    return "".join(map(chr, members(points_of(r"[^\p{Cn}\p{Co}\p{Cs}]"))))


def test_general_categories_are_those_of_unicode_16():
    expected, first = defaultdict(list), 0
    for category, run in itertools.groupby(map(unicodedata2.category, map(chr, range(unicode.SIZE)))):
        count = len(list(run))
        expected[category].append((first, first + count - 1))
        first += count
    assert {category: list(unicode.spans(unicode.named(category))) for category in expected} == expected
    assert unicode.named("L").bit_count() == 141_028


def test_space_is_25_code_points():
    spaces = [*range(9, 14), 32, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F]
    assert members(points_of(r"\s")) == [*spaces, 0x3000]


@pytest.mark.parametrize("item", [r"\p{Han}", r"\p{Latin}", r"\p{Alphabetic}", r"\p{Emoji}", r"\p{P}", r"\d"])
def test_properties_equal_those_of_tokenizers(item, assigned):
    kept = Split(Regex(item + "+"), "removed", invert=True).pre_tokenize_str(assigned)
    assert [ord(letter) for run, _ in kept for letter in run] == members(points_of(item))


@pytest.mark.parametrize("item", [r"\w", r"\h", r"\p{sc=Grek}", r"\p{ upper-case }", r"\pN", r"\P{^Sc}"])
def test_spellings_mean_what_they_do_in_regex(item, assigned):
    assert list(map(ord, regex.findall(item, assigned))) == members(points_of(item))


@pytest.mark.parametrize("item", ["s", "k", "i", "I", "ß", "σ", "ǅ", "[a-z]", "[Ѐ-ӿ]", "[𐐀-𐐧]"])
def test_case_is_ignored_as_in_regex(item, assigned):
    assert list(map(ord, regex.findall(f"(?i){item}", assigned))) == members(points_of(item, frozenset("i")))


def test_later_versions_of_unicode_change_no_chunk():
    """U+088F is a letter only since 17.0, which also moved U+0295 from Ll to Lo."""
    assert scan_texts(compile_pattern(REAL["gpt2"]), ["\u088f's"]) == ["\u088f'", "s"]
    assert scan_texts(compile_pattern(REAL["o200k"]), ["A\u0295Bc"]) == ["A\u0295", "Bc"]
