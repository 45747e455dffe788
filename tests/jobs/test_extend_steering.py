"""`extend` with --script, --words and --special."""

import functools
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import regex
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from bpe_scale import BpeError, Tokenizer, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.training.extension.words import read_words
from bpe_scale.training.merge.learner import Capacity
from bpe_scale.training.scripts import Scripts, count_by_script
from tests import reference
from tests.jobs.extending import check_point, extend, listed, sample_texts, shard
from tests.jobs.test_extend import write_base

LETTERS = "abcd яж中ѣ"
JAPANESE = ["東京タワーは、日本の 東京にある。卡拉OK zqxzqx", "これは日本語のテキストです。 привет"] * 3


@functools.cache
def cyrillic():
    return [c.encode() for c in regex.findall(r"\p{Cyrillic}", "".join(map(chr, range(0x500))))]


class NotCyrillic:
    def __contains__(self, token):
        return not any(letter in token or token.endswith(letter[:1]) for letter in cyrillic())


@functools.cache
def small(alphabet):
    texts = ["abcd efghijklmnopqrstuvwxyz-яж中ѣ in in in"] + ["ab"] * 3
    return train_tokenizer(texts=texts, alphabet=alphabet, vocab_size=400, workers=1)


def words_file(folder, *words):
    (folder / "words.txt").write_text("\n".join(words), "utf-8")
    return folder / "words.txt"


def library(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@settings(max_examples=30)
@given(
    st.sampled_from(["bytes", "characters"]),
    st.lists(st.text(LETTERS, min_size=1, max_size=14), min_size=1, max_size=8),
    st.sampled_from([(None, 0), (10**4, 2), (12, 2), (40, 6), (40, 200)]),
)
@example("characters", ["яcdc"] * 5 + ["жcda", "ж中ж中ж", "ѣ中ѣ"] * 2, (12, 200))  # a cut keeps (c, d)
@example("characters", ["cdcdacaca bdbd я"] * 3 + ["ж中"], (12, 2))  # refused pairs fill the ranking
@example("bytes", ["abc"], (None, 0))
def test_a_script_gets_the_naive_merges_in_one_round_and_in_many(alphabet, texts, capacity):
    (cells, ranked), base = capacity, small(alphabet)
    tokens = [base.vocab[id] for id in range(len(base))]
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        base.save(folder / "base")
        if cells:
            room = lambda _, symbols, __: Capacity(cells, 2 * cells, 2 * symbols + 2 * ranked)  # noqa: E731
            patch.setattr(Capacity, "within", room)
        options = {"add": 8, "min_frequency": 1, "pattern": "none", "script": "cyrl"}
        extend(shard(folder, texts), base, folder / "out", **options)
        model, merges = library(folder / "base").model, Tokenizer.load(folder / "out").merges
    spell = (lambda text: text.replace(" ", "▁")) if alphabet == "characters" else as_bytes
    chunks = Counter(tuple(token.id for token in model.tokenize(spell(text))) for text in texts)
    expected = []
    for left, right, _ in reference.learn(chunks, 8, 1, None, tokens, NotCyrillic()):
        expected.append((tokens[left], tokens[right]))
        tokens.append(tokens[left] + tokens[right])
    assert merges == base.merges + expected


def as_bytes(text):
    step = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return step.pre_tokenize_str(text)[0][0]


def test_smollm2_extended_for_japanese_keeps_the_ids_of_all_ascii_text(hub_file, tmp_path, caplog):
    base, texts = hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"), sample_texts()[:40]
    shards, options = shard(tmp_path, JAPANESE + texts), {"add": 40, "drop_missing_bytes": True}
    summary = extend(shards, base, tmp_path / "out", script=["Han", "Hiragana", "Katakana"], **options)
    assert summary["new tokens"] == 40 and not summary["new ASCII tokens"] and "ASCII" not in caplog.text
    assert {*summary["new tokens by script"]} <= {"Han", "Hiragana", "Katakana", "parts of characters"}
    before, after = tokenizers.Tokenizer.from_file(str(base)), library(tmp_path / "out")
    ours = Tokenizer.load(tmp_path / "out", drop_missing_bytes=True)
    assert len(after.encode(JAPANESE[0])) < len(before.encode(JAPANESE[0]))
    seen = regex.findall(r"[ -~]+", " ".join(JAPANESE + texts))

    @given(st.lists(st.text(st.characters(codec="ascii")) | st.sampled_from(seen)).map("".join))
    @example("\n".join(seen))
    def same_ids(text):
        assert ours.encode(text, parse_special=True) == after.encode(text).ids == before.encode(text).ids

    same_ids()
    extend(shards, base, tmp_path / "free", **options)
    assert library(tmp_path / "free").encode("\n".join(seen)).ids != before.encode("\n".join(seen)).ids
    assert "ASCII text will get other ids" in caplog.text


def test_scripts_are_named_loosely_and_tokens_are_counted_under_one():
    assert Scripts.named(["hani", "Han", "old_italic", "Thai"]).names == ("Han", "Olditalic", "Thai")
    for name, near in ("Cyrilic", "Cyrillic"), ("Japanese", "Han Hiragana Katakana"), ("Lu", ""):
        with pytest.raises(BpeError, match=f"--script {name} is not a script.*Try {near}"):
            Scripts.named([name])
    tokens = [*map(str.encode, [" 中の", "1中", "ab", "。", "\U0010ffff"]), b" \xe4\xb8"]
    assert count_by_script(tokens) == {"Han": 2, "Common": 2, "Latin": 1, "parts of characters": 1}


@pytest.mark.parametrize("alphabet", ["bytes", "characters"])
def test_words_and_special_tokens_come_first_and_count_in_the_size(alphabet, tmp_path, caplog):
    base, out, chosen = small(alphabet), tmp_path / "out", ["kinase", "abab", "ababab", "in", "ᚠᚢя"]
    texts = ["<|a b|>kinases and 東京<|a b|> the cat sat on the mat with a dog"] * 3
    shards, words = shard(tmp_path, texts), words_file(tmp_path, *chosen, "new york")
    options = {"words": words, "special": ["<|a b|>", "<|endoftext|>"]}
    with pytest.raises(BpeError, match=r"need \d+ new tokens") as refusal:
        extend(shards, base, out, add=2, **options)
    add = int(str(refusal.value).split()[-1][:-1]) + 5
    summary = extend(shards, base, out, add=add, **options)
    assert "'new york' (line 6)" in caplog.text and "already has the special token" in caplog.text
    assert (summary["chosen words"], summary["words left out"], summary["new special tokens"]) == (5, 1, 1)
    grown, theirs = Tokenizer.load(out), AutoTokenizer.from_pretrained(out)
    assert base.vocab.items() <= grown.vocab.items() and len(grown) == len(theirs) == len(base) + add
    assert grown.special_tokens == base.special_tokens | {"<|a b|>": len(base)}
    assert theirs.decode([len(base)], skip_special_tokens=True) == ""
    assert not any(b"|" in token for id, token in grown.vocab.items() if id > len(base))
    for word in chosen:
        assert len(grown.encode(f"{word} {word}")) == 2
    for text in [*texts, *chosen]:
        assert grown.encode(text, parse_special=True) == theirs.encode(text)
    for entry in listed(out, "pieces"):
        assert b"".join(base.vocab[id] for id in entry["pieces"]) == grown.vocab[entry["id"]]
    if alphabet == "bytes":
        base.save(tmp_path / "base")
        check_point(summary["curve"][0], library(tmp_path / "base"), texts)
        check_point(summary["curve"][1], library(out), texts)
    words.write_text("\r\n\r\n".join([*chosen, "new york"]), "utf-16")
    assert extend(shards, base, out, add=add, **options)["curve"] == summary["curve"]
    with pytest.raises(BpeError, match="--overwrite"):
        extend(shards, base, out, add=add, **options | {"words": words_file(tmp_path, "other")})


def test_a_word_goes_round_a_token_that_no_merge_makes(tmp_path, caplog):
    base = write_base(tmp_path, {b"a": 0, b"b": 1, b"c": 2, b"ab": 3}, [])
    words = words_file(tmp_path, "ab", "abc", "z")
    extend(shard(tmp_path, ["a"]), base, tmp_path / "out", add=2, words=words)
    assert Tokenizer.load(tmp_path / "out").merges == [(b"b", b"c"), (b"a", b"bc")]
    assert "'ab' (line 1)" in caplog.text and "'z' (line 3)" in caplog.text
    with pytest.raises(BpeError, match="'ab' is also the text of an ordinary token"):
        extend(tmp_path / "shard.parquet", base, tmp_path / "other", special="ab")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_list_of_words_is_read_however_it_was_saved(encoding, end, tmp_path):
    (tmp_path / "w").write_bytes(end.join(["café\xa0", "", "\t中文 ", "café", ""]).encode(encoding))
    assert read_words(tmp_path / "w") == {"café": 1, "中文": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\ncaf\xe9", "line 2.*UTF-8"),
        (b"ab\0c", "line 1.*UTF-8"),
        (b" \n", "no words"),
        (None, "Cannot read"),
    ],
)
def test_an_unreadable_list_is_refused(content, message, tmp_path):
    if content:
        (tmp_path / "w").write_bytes(content)
    with pytest.raises(BpeError, match=message):
        read_words(tmp_path / "w")


def test_wordpiece_takes_scripts_and_words_but_no_special_tokens(tmp_path, capsys):
    lines = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abяж", *(f"##{c}" for c in "abяж")]
    (tmp_path / "vocab.txt").write_text("\n".join(lines), "utf-8")
    flags = [
        "--shards",
        shard(tmp_path, ["ab ab ab яж яж"]),
        "--tokenizer",
        tmp_path / "vocab.txt",
        "--add",
        2,
    ]
    flags += ["--out", tmp_path / "out", "--workers", 1, "--words", words_file(tmp_path, "Bába", "a", "a-b")]
    assert COMMANDS["extend"]([*map(str, flags), "--special", "<x>"]) == 1
    assert COMMANDS["extend"]([*map(str, flags), "--script", "Cyrillic"]) == 0
    assert (tmp_path / "out/vocab.txt").read_text("utf-8").split() == [*lines, "baba", "яж"]
    assert listed(tmp_path / "out", "pieces")[0]["pieces"] == [6, 9, 10, 9]
    printed = capsys.readouterr()
    assert "Latin 1, Cyrillic 1" in printed.out
    assert "Leave out --special" in printed.err and "'a-b' (line 3)" in printed.err
