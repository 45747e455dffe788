"""`train --superwords` and `--normalize`."""

import itertools
import json
import random
import unicodedata
from collections import Counter

import pytest
import tokenizers

from bpe_scale import BpeError, Tokenizer, count_shards, extend_tokenizer, train_tokenizer
from bpe_scale.formats import load_model
from bpe_scale.jobs.options import TrainOptions
from bpe_scale.jobs.train import train
from bpe_scale.splitting.patterns import BEFORE_SUPERWORDS, NAMED
from tests import reference
from tests.conftest import ROOT
from tests.formats.test_config import auto_ids
from tests.jobs.results import counts_in, force_rounds, tokenizer_in
from tests.jobs.test_kills import is_killed_before_change
from tests.training.refusals import NoSuperwords

WORDS = " of", " the", " of the sea", " Note:", " is", " café", " 中", "2024", ",", "...", "  ", "\n", "<s>"
SMALL = {"vocab_size": 321, "superwords": 45, "special": ["<s>"], "workers": 1}


def corpus(seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(WORDS, [4, 4, 9, 4] + [1] * 9, k=draw.randint(0, 40))) for _ in range(90)]


def shard(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def chunks(pattern, texts):
    parts = (part for text in texts for part in text.split("<s>"))
    return [chunk.encode() for part in parts for chunk in reference.split(pattern, part)]


@pytest.mark.parametrize("seed", range(4))
def test_the_merges_are_those_of_the_reference(seed, monkeypatch):
    monkeypatch.setattr("bpe_scale.training.tables.LONG_ROW", 1000 * (seed % 2))  # whether words are cached
    texts = corpus(seed)
    first = reference.learn(Counter(chunks(BEFORE_SUPERWORDS, texts)), 19)
    rows, tokens = [(*merge[:2], id) for id, merge in enumerate(first, 256)], [*reference.BYTES]
    for left, right, _ in first:
        tokens.append(tokens[left] + tokens[right])
    encoded = Counter(tuple(reference.encode(chunk, rows)) for chunk in chunks(NAMED["superword"][0], texts))
    second = reference.learn(encoded, 45, tokens=tokens, taken=NoSuperwords())
    assert second != reference.learn(encoded, 45, tokens=tokens)

    model, summary = train(TrainOptions(texts=iter(texts), **SMALL))
    assert [
        (*row[:2], n) for row, n in zip(model.merges.tolist(), model.counts, strict=True)
    ] == first + second
    assert (summary["superwords"], summary["merges"], model.added_id("<s>")) == (45, 64, 320)


def test_workers_rounds_and_kills_change_nothing(tmp_path, monkeypatch):
    texts = corpus(0)
    shards = [shard(tmp_path / "a.jsonl", texts[:20]), shard(tmp_path / "b.jsonl", texts[20:])]

    def job(name, workers=1):
        train_tokenizer(shards, out=tmp_path / name, **SMALL | {"workers": workers})
        return tokenizer_in(tmp_path / name)

    train_tokenizer(texts=texts, out=tmp_path / "texts", **SMALL)
    expected = tokenizer_in(tmp_path / "texts")
    assert job("workers", 2) == expected
    force_rounds(monkeypatch, cells=600)
    assert train(TrainOptions(shards=shards, **SMALL))[1]["rounds"] > 3
    for number in itertools.count(5, 41):
        killed = is_killed_before_change(number, lambda name=str(number): job(name))
        assert job(str(number)) == expected
        if not killed:
            break
    assert number > 50


@pytest.mark.parametrize("more", [{}, {"special_first": True, "reserve": 2, "byte_order": "gpt2"}])
def test_tokenizers_transformers_and_tiktoken_give_our_ids(tmp_path, more):
    train_tokenizer(texts=corpus(0), out=tmp_path, **SMALL | more)
    ours, theirs = Tokenizer.load(tmp_path), tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    ranks, texts = ours.to_tiktoken(), corpus(1)
    assert len(ours.encode(" of the sea")) == 1
    expected = [ours.encode(text, parse_special=True) for text in texts]
    assert [theirs.encode(text).ids for text in texts] == expected
    assert [ranks.encode(text, allowed_special="all") for text in texts] == expected
    assert auto_ids(tmp_path, texts) == expected


def test_extending_carries_on_under_the_same_rule(tmp_path):
    path = shard(tmp_path / "a.jsonl", corpus(0))
    whole, _ = train(TrainOptions(shards=path, **SMALL))
    base = train_tokenizer(path, **SMALL | {"vocab_size": 277, "superwords": 1})
    extend_tokenizer(path, base, tmp_path / "more", add=44, workers=1)
    assert load_model(tmp_path / "more").tokens[277:] == whole.tokens[276:-1]


def test_what_cannot_have_superwords_is_refused(tmp_path):
    path = shard(tmp_path / "a.jsonl", corpus(0))
    count_shards(path, tmp_path / "counts", special=["<s>"], workers=1)
    with pytest.raises(BpeError, match="splits the text a second time"):
        train_tokenizer(counts=tmp_path / "counts", **SMALL)
    with pytest.raises(BpeError, match="--alphabet"):
        train_tokenizer(path, alphabet="characters", **SMALL)
    with pytest.raises(BpeError, match="room for 64 merges"):
        train_tokenizer(path, **SMALL | {"superwords": 65})


@pytest.mark.parametrize("superwords", [0, 10])
def test_normalizing_learns_from_composed_text_and_is_stored(tmp_path, superwords):
    options = SMALL | {"vocab_size": 287, "superwords": superwords}
    decomposed = [unicodedata.normalize("NFD", text + " café" * 5) for text in corpus(0)]
    composed = [unicodedata.normalize("NFC", text) for text in decomposed]
    ours = train_tokenizer(
        shard(tmp_path / "a.jsonl", decomposed), out=tmp_path / "nfc", normalize="nfc", **options
    )
    plain = train_tokenizer(texts=composed, **options)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "nfc" / "tokenizer.json"))
    for text, same in zip(decomposed, composed, strict=True):
        text, same = text.replace("<s>", ""), same.replace("<s>", "")
        assert ours.encode(text) == theirs.encode(text).ids == plain.encode(same) != plain.encode(text)


def test_counts_keep_their_normalization_and_do_not_mix(tmp_path):
    path, nfc, raw = shard(tmp_path / "a.jsonl", ["cafe\u0301"] * 3), tmp_path / "nfc", tmp_path / "raw"
    count_shards(path, nfc, normalize="nfc", workers=1)
    count_shards(path, raw, workers=1)
    assert train_tokenizer(counts=nfc, vocab_size=261, workers=1).encode("cafe\u0301") == [259]
    with pytest.raises(BpeError, match=r"Only one of .* nfc"):
        train_tokenizer(counts=[nfc, raw], vocab_size=261)
    with pytest.raises(BpeError, match=r"made without .*normalize"):
        train_tokenizer(counts=raw, vocab_size=261, normalize="nfc")


def test_the_counts_of_each_group_keep_their_normalization(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"text": "e\u0301 e\u0301", "language": "fr"}))
    count_shards(path, tmp_path / "counts", by="language", normalize="nfc", workers=1)
    tokenizer = train_tokenizer(counts=tmp_path / "counts" / "fr", vocab_size=258, workers=1)
    assert tokenizer.encode("e\u0301") == tokenizer.encode("é") == [256]


def test_stored_counts_of_format_version_2_still_mix_with_new_ones(tmp_path):
    stored, new, texts = ROOT / "tests/fixtures/counts-v2", tmp_path / "new", ["the cafe\u0301, the café"]
    count_shards(shard(tmp_path / "a.jsonl", texts), new, normalize="nfc", workers=1)
    assert json.loads((new / "_manifest.json").read_bytes())["version"] == 2
    assert counts_in(stored) == counts_in(new)
    assert counts_in(stored)[" café".encode()] == 2
    mixed = train_tokenizer(counts=[stored, new], vocab_size=264, workers=1)
    assert mixed.merges == train_tokenizer(texts=2 * texts, vocab_size=264, normalize="nfc").merges
    assert mixed.encode("cafe\u0301") == mixed.encode("café")


def test_no_merge_spells_a_special_token_that_normalizing_made():
    model, _ = train(TrainOptions(texts=["e\u0301a"] * 3, special=["éa"], normalize="nfc", vocab_size=260))
    assert model.tokens.count("éa".encode()) == 1


@pytest.mark.parametrize(("superwords", "runs_out"), [(1, False), (500, True)])
def test_only_a_stage_that_runs_out_of_pairs_warns_of_it(caplog, superwords, runs_out):
    train_tokenizer(texts=["one two three"] * 3, vocab_size=1000, superwords=superwords, workers=1)
    assert "The first stage ended" in caplog.text
    assert ("no other pair" in caplog.text) == runs_out
