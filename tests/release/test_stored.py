"""What the release stored still opens, and means the same."""

import json
import pickle
from pathlib import Path

import pytest

from bpe_scale import TokenDataset, Tokenizer, encode_shards, extend_tokenizer, train_tokenizer, verify_tokens
from tests.release.scenario import TEXT, TOKENIZERS, run
from tests.release.surface import answers


def unpickled(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def rows(data):
    return [row.tolist() for row in data]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_tokenizer_gives_the_same_answers(name, released):
    assert answers(Tokenizer.load(name), TEXT) == released["tokenizers"][name]
    assert json.loads(run("show", "--ids", "--tokenizer", name, TEXT)) == released["tokenizers"][name]["ids"]


@pytest.mark.parametrize("name", ["mixed", "with-steps.json"])
def test_a_pickled_tokenizer_loads_pickles_and_saves(name, released):
    tokenizer = unpickled(name)
    tokenizer.save("saved")
    for each in tokenizer, pickle.loads(pickle.dumps(tokenizer)), Tokenizer.load("saved"):
        assert answers(each, TEXT) == released["tokenizers"][name]


def test_a_pickled_tokenizer_keeps_its_eos_and_its_fingerprint(released):
    encode_shards("corpus", unpickled("mixed"), "new", bos="<s>", workers=1)
    assert rows(TokenDataset("new")) == released["ids"]["ranked-tokens"]
    assert run("decode", "--tokens", "new", "--document", "1", "--tokenizer", "mixed").endswith("</s>")


@pytest.mark.parametrize(
    ("name", "dtype", "size"), [("tokens", "uint32", 400), ("ranked-tokens", "uint16", 350)]
)
def test_a_token_folder_and_its_pickle_hold_the_same_ids(name, dtype, size, released):
    ids = released["ids"][name]
    for data in TokenDataset(name), unpickled(name):
        assert rows(data) == ids
        assert (data.dtype, data.vocab_size, data.num_tokens) == (dtype, size, sum(map(len, ids)))
    assert verify_tokens(name)["documents"] == len(ids)


@pytest.mark.parametrize("name", ["tokens", "ranked-tokens"])
def test_each_document_of_a_token_folder_has_its_file_and_row(name, released):
    files = [f"a{n}.jsonl" for n in range(3)] + [f"b{n}.parquet" for n in range(3)]
    places = [*((file, row) for file in files for row in range(3)), ("c.txt", 0)]
    for data in TokenDataset(name), unpickled(name):
        sources = map(data.source, range(len(data)))
        assert [(Path(source["path"]).name, source["row"]) for source in sources] == places


def test_pickled_windows_hold_the_same_ids(released):
    ids = [id for row in released["ids"]["tokens"] for id in row]
    assert rows(unpickled("windows")) == [ids[at : at + 16] for at in range(0, len(ids) - 15, 8)]


@pytest.mark.parametrize(("name", "tokenizer"), [("tokens", "tokenizer"), ("ranked-tokens", "mixed")])
def test_decode_gives_each_stored_document_back(name, tokenizer, released):
    command = "decode", "--tokens", name, "--tokenizer", tokenizer, "--skip-special", "--document"
    assert [run(*command, str(row)) for row in range(len(released["documents"]))] == released["documents"]


@pytest.mark.parametrize("name", ["counts", "ranked-counts"])
def test_counts_train_as_their_corpus_does(name, released):
    options = {"vocab_size": 400, "workers": 1}
    direct = train_tokenizer(
        texts=released["documents"], pattern="cl100k", special=["<s>", "</s>"], **options
    )
    assert train_tokenizer(counts=[name], **options).vocab == direct.vocab


def test_shards_hold_their_corpus(released):
    encode_shards("shards", "tokenizer", "new", workers=1)
    assert rows(TokenDataset("new")) == released["ids"]["tokens"]


@pytest.mark.parametrize(("name", "words"), [("extended", "tokenizer.json"), ("wordpiece", "vocab.txt")])
def test_an_extended_vocabulary_is_a_base_again(name, words, released):
    size = json.loads(Path(name, "curve.json").read_bytes())["points"][-1]["size"]
    for base in Path(name), Path(name, words):
        summary = extend_tokenizer("corpus", base, f"new-{base.name}", add=3, min_frequency=1, workers=1)
        assert (summary["base vocabulary"], summary["vocabulary"]) == (size, size + 3)
