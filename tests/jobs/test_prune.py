import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_scale import BpeError, Tokenizer, convert_tokenizer, prune_tokenizer, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.byte_bpe import ByteBPE
from bpe_scale.model.model import Model
from bpe_scale.model.rules import Rules
from bpe_scale.model.subsets import subset
from bpe_scale.training.count import data as count_data
from bpe_scale.training.pruning import Pruner
from tests import reference
from tests.encoding.families.characters import V1, mistral_as_json
from tests.runner.clusters import local_cluster

DATA = Path(__file__).parents[2] / "data"
SAMPLE = DATA / "sample-0.parquet"
DOCUMENTS = pq.read_table(SAMPLE)["text"].to_pylist()
ODD = ["中文 😀\0 é", "  spaces   ", "Zyzzyva's 12345"]


def naive_pruning(tokens, merges, counts, size, removed=()):
    """Encode every token's own bytes to find its parts, and search all tokens for each rarest leaf."""
    parts = {}
    for id, token in enumerate(tokens[256:], 256):
        ids = reference.encode(token, [merge for merge in merges if merge[2] != id])
        if [*ids, id] in merges:
            parts[id] = ids
    kept, counts = {*range(len(tokens))}, Counter(dict(enumerate(counts)))

    def is_doomed(id):
        if id in parts:
            return id in removed or any(map(is_doomed, parts[id]))
        listed = [merge[:2] for merge in merges if merge[2] == id]
        return id in removed or (bool(listed) and all(any(map(is_doomed, pair)) for pair in listed))

    while (doomed := {*filter(is_doomed, kept)}) or len(kept) > size:
        leaves = (doomed or kept) - {*range(256)} - {part for id in kept for part in parts.get(id, ())}
        gone = min(leaves, key=lambda id: (id in parts, counts[id] if id in parts else 0, -id))
        kept.remove(gone)
        for part in parts.get(gone, ()):
            counts[part] += counts[gone]
    return sorted(kept), parts


@settings(max_examples=80)
@given(st.lists(st.text("ab", min_size=2, max_size=5), unique=True, min_size=1), st.randoms(), st.data())
def test_the_rarest_leaves_go_and_what_stays_is_still_reached(texts, random, data):
    tokens = [bytes([byte]) for byte in range(256)] + [text.encode() for text in texts]
    ids = {token: id for id, token in enumerate(tokens)}
    splits = [(token[:at], token[at:], token) for token in tokens for at in range(1, len(token))]
    merges = [[*map(ids.get, split)] for split in splits if {*split} <= {*ids} and random.random() < 0.8]
    random.shuffle(merges)
    model = Model(
        tokens,
        np.arange(256, dtype=np.int32),
        np.array(merges, np.int32).reshape(-1, 3),
        Rules(),
        family=ByteBPE(),
    )
    counts, size = [random.randrange(5) for _ in tokens], data.draw(st.integers(256, len(tokens)))
    removed = data.draw(st.lists(st.integers(256, len(tokens) - 1), max_size=2))
    expected, parts = naive_pruning(tokens, merges, counts, size, removed)
    pruner = Pruner(model)
    kept = pruner.kept_ids(np.array(counts), size, pruner.without(removed))
    assert kept.tolist() == expected
    pruned = Tokenizer(subset(model, kept))
    for new, old in enumerate(expected):
        assert old not in parts or pruned.encode(tokens[old]) == [new]


@pytest.fixture(params=["gpt2", "roberta", "mistral", "mistral as json"])
def base(request, hub_file, mistral_file, tmp_path):
    if request.param == "mistral as json":
        mistral_as_json(mistral_file(V1)).save(str(tmp_path / "base.json"))
        return tmp_path / "base.json"
    names = {"gpt2": "openai-community/gpt2", "roberta": "FacebookAI/roberta-base"}
    return hub_file(names[request.param], "tokenizer.json") if request.param in names else mistral_file(V1)


def test_a_pruned_model_has_our_ids_in_tokenizers_and_maps_to_the_old_ids(base, tmp_path):
    old = Tokenizer.load(base)
    removed = [id for id, token in old.vocab.items() if token == b"er"]
    summary = prune_tokenizer(SAMPLE, base, tmp_path / "out", 4500, remove=removed, workers=1)
    new = Tokenizer.load(tmp_path / "out")
    assert removed and b"er" not in new.vocab.values()
    old_ids = json.loads((tmp_path / "out" / "id_map.json").read_text())
    assert len(new) == summary["vocabulary"] == 4500
    assert [*new.vocab.values()] == [old.vocab[id] for id in old_ids]
    assert {text: old_ids[id] for text, id in new.special_tokens.items()} == old.special_tokens
    assert [old_ids[id] for id in new.encode("", add_special=True)] == old.encode("", add_special=True)

    library = tokenizers.Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json"))
    rows = new.encode_batch(texts := DOCUMENTS[:100] + ODD)
    assert rows == [each.ids for each in library.encode_batch(texts, add_special_tokens=False)]
    assert new.decode_batch(rows) == texts
    kept = {*old_ids}
    used = [id for ids in old.encode_batch(DOCUMENTS) for id in ids]
    assert (summary["tokens"], summary["tokens that are split"]) == (
        len(used),
        sum(id not in kept for id in used),
    )
    for id in {*new._model.merges[:, 2].tolist()}:
        assert [token.id for token in library.model.tokenize(library.id_to_token(id))] == [id]


def test_pruning_beats_dropping_the_last_merges_on_other_text(hub_file, tmp_path):
    base = hub_file("openai-community/gpt2", "tokenizer.json")
    prune_tokenizer([SAMPLE, DATA / "sample-1.parquet"], base, tmp_path / "pruned", 3000)
    convert_tokenizer(base, "hf", tmp_path / "cut", vocab_size=3000)
    other = pq.read_table(DATA / "sample-2.parquet")["text"]
    pruned, cut = (
        len(Tokenizer.load(tmp_path / name).encode_arrow(other).values) for name in ("pruned", "cut")
    )
    assert pruned < cut
    assert json.loads((tmp_path / "cut" / "id_map.json").read_text()) == [*range(2999), 50256]


def test_a_job_resumes_and_a_finished_one_is_left_alone(tmp_path, monkeypatch, capsys):
    train_tokenizer(SAMPLE, vocab_size=600, out=tmp_path / "base")
    flags = ["--tokenizer", tmp_path / "base", "--shards", DATA, "--out", tmp_path / "out", "--workers", "1"]
    with monkeypatch.context() as patch:
        patch.setattr("bpe_scale.jobs.prune.id_map", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            prune_tokenizer(DATA, tmp_path / "base", tmp_path / "out", 400, workers=1)
    monkeypatch.setattr(count_data, "counting_into", None)  # no task may run again
    for _ in range(2):
        assert COMMANDS["prune"]([*map(str, flags), "--vocab-size", "400"]) == 0
    assert len(Tokenizer.load(tmp_path / "out")) == 400
    assert COMMANDS["prune"]([*map(str, flags), "--vocab-size", "300"]) != 0
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "cause"), [(256, "take 257 ids"), (300, "has 300 ids")])
def test_a_size_out_of_reach_is_refused(size, cause, tmp_path):
    with pytest.raises(BpeError, match=cause):
        prune_tokenizer(SAMPLE, train_tokenizer(SAMPLE, vocab_size=300), tmp_path, size)


@pytest.fixture(scope="module")
def glitched(tmp_path_factory):
    """A corpus in which one document repeats a made-up word, and a tokenizer that was trained on it."""
    corpus, texts = tmp_path_factory.mktemp("glitched"), [*DOCUMENTS, " Zqxvolturp" * 900]
    for number in range(2):
        lines = (json.dumps({"text": text}) + "\n" for text in texts[number::2])
        (corpus / f"{number}.jsonl").write_text("".join(lines))
    return corpus, texts, train_tokenizer(texts=texts, vocab_size=1000, workers=1)


def test_tokens_of_few_documents_go_unless_a_kept_token_is_built_from_them(glitched, tmp_path):
    corpus, texts, base = glitched
    found = Counter(id for ids in base.encode_batch(texts) for id in {*ids})
    expected = {*range(256), 999} | {id for id, documents in found.items() if documents >= 3}
    for left, right, id in base._model.merges[::-1].tolist():
        if id in expected:
            expected |= {left, right}
    summary = prune_tokenizer(corpus, base, tmp_path, min_documents=3, workers=1)
    assert json.loads((tmp_path / "id_map.json").read_text()) == sorted(expected)
    assert summary["vocabulary"] == len(expected) and any(
        not found[id] for id in expected - {*range(256), 999}
    )

    pruned = Tokenizer.load(tmp_path)
    assert len(base.encode(" Zqxvolturp")) == 1 < len(pruned.encode(" Zqxvolturp"))
    other = pq.read_table(DATA / "sample-1.parquet")["text"]
    assert len(pruned.encode_arrow(other).values) < 1.02 * len(base.encode_arrow(other).values)
    with pytest.raises(BpeError, match="--overwrite"):
        prune_tokenizer(corpus, base, tmp_path, min_documents=4, workers=1)


def test_a_corpus_of_too_few_documents_is_refused(glitched, tmp_path):
    (tmp_path / "all.txt").write_text("\n".join(DOCUMENTS))
    with pytest.raises(BpeError, match="A text file is one document"):
        prune_tokenizer(tmp_path / "all.txt", glitched[2], tmp_path / "out", min_documents=2, workers=1)


def test_a_cluster_finds_the_same_documents(glitched, tmp_path):
    corpus, _, base = glitched
    prune_tokenizer(corpus, base, tmp_path / "here", 600, min_documents=20, workers=1)
    with local_cluster(1) as client:
        prune_tokenizer(corpus, base, tmp_path / "there", 600, min_documents=20, cluster=client)
    assert len({(tmp_path / name / "tokenizer.json").read_bytes() for name in ("here", "there")}) == 1


@pytest.mark.parametrize(("id", "cause"), [(65, "always stay"), (999, "always stay"), (1000, "end at 999")])
def test_an_id_that_cannot_go_is_refused(glitched, id, cause, tmp_path):
    with pytest.raises(BpeError, match=f"remove={id} .*{cause}"):
        prune_tokenizer(SAMPLE, glitched[2], tmp_path, remove=[300, id])


def test_a_model_without_merges_is_refused(hub_file, tmp_path):
    with pytest.raises(BpeError, match="is WordPiece, and prune needs merges"):
        prune_tokenizer(SAMPLE, hub_file("google-bert/bert-base-uncased", "tokenizer.json"), tmp_path, 1000)


def test_the_text_of_a_special_token_counts_as_ordinary_text(tmp_path):
    base, text = train_tokenizer(SAMPLE, vocab_size=300), "the end<|endoftext|>the start"
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    summary = prune_tokenizer(tmp_path / "a.jsonl", base, tmp_path / "out", 280, workers=1)
    assert summary["tokens"] == len(base.encode(text, parse_special=False))
