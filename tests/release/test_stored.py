"""What a release stored still opens, and means the same."""

import json
import pickle
from pathlib import Path

import pytest

from bpe_scale import TokenDataset, Tokenizer, encode_shards, extend_tokenizer, train_tokenizer, verify_tokens
from bpe_scale.__main__ import main
from tests.release.scenario import STACKS, TEXT, answers, command_lines, masks, rows, run, sample_rows


def unpickled(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def test_each_tokenizer_gives_the_same_answers(released):
    assert len(released["tokenizers"]) >= 8
    for name, expected in released["tokenizers"].items():
        assert answers(Tokenizer.load(name)) == expected, name
        assert json.loads(run("show", "--ids", "--tokenizer", name, TEXT)) == expected["ids"]


def test_each_pickled_tokenizer_loads_pickles_and_saves(released):
    names = [name for name in released["tokenizers"] if Path(f"{name}.pickle").exists()]
    assert len(names) >= 2
    for name in names:
        tokenizer = unpickled(name)
        tokenizer.save(f"saved-{name}")
        for each in tokenizer, pickle.loads(pickle.dumps(tokenizer)), Tokenizer.load(f"saved-{name}"):
            assert answers(each) == released["tokenizers"][name], name


def test_a_tokenizer_that_was_pickled_after_use_gives_the_same_answers(latest):
    for name, tokenizer in unpickled("used").items():
        assert answers(tokenizer) == latest["tokenizers"][name], name


def test_a_pickled_tokenizer_keeps_its_chat_template(latest):
    for name, tokenizer in (
        ("new", unpickled("chat-tokenizer")),
        ("used", unpickled("used")["chat-tokenizer"]),
    ):
        pickle.loads(pickle.dumps(tokenizer)).save(name)
        config = json.loads(Path(name, "tokenizer_config.json").read_bytes())
        assert config["chat_template"] == Path("chatml.jinja").read_text()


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


def test_chats_keep_their_masks_and_columns(latest):
    for data in TokenDataset("chats"), unpickled("chats"):
        assert (rows(data), masks(data)) == (latest["ids"]["chats"], latest["masks"])
        assert data.source(1)["topic"] == "land"
    verify_tokens("chats")


def test_pickled_samples_give_the_rows_that_they_gave(latest):
    assert len(latest["samples"]) >= 5
    for name, expected in latest["samples"].items():
        samples = unpickled(name)
        for each in samples, pickle.loads(pickle.dumps(samples)):
            assert sample_rows(each) == expected, name


def test_grouped_counts_train_as_their_corpus_does(latest):
    options = {"vocab_size": 400, "workers": 1}
    direct = train_tokenizer("chats.jsonl", column="title", pattern="gpt2", **options)
    groups = ["grouped-counts/land", "grouped-counts/sea"]
    assert train_tokenizer(counts=groups, **options).vocab == direct.vocab


@pytest.mark.parametrize("stack", STACKS)
def test_tokens_can_be_exported(stack, released):
    run("export", "--tokens", "tokens", "--to", stack, "--out", "new", "--val-fraction", "0.5")
    assert Path("new/export.json").exists()


def content(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and ".bpe_scale" not in path.parts)
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("output", ["tokenizer", "counts", "tokens", "shards", "extended", "megatron"])
def test_an_output_is_replaced_only_with_overwrite(output, released, capsys):
    with Path("corpus/a1.jsonl").open("a") as shard:
        shard.write(json.dumps({"text": "qzqz " * 500}) + "\n")
    before, [words] = content(output), command_lines(output)
    if output == "megatron":
        words += ["--shuffle", "8"]
    assert main(words) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert content(output) == before
    run(*words, "--overwrite")
    assert content(output) != before


def test_a_training_that_the_latest_release_finished_is_not_done_again(latest, caplog):
    before = Path("mixed/bpe_scale.json").read_bytes()
    with caplog.at_level("INFO", "bpe_scale"):
        train_tokenizer(
            counts=["counts:2", "ranked-counts"], out="mixed", vocab_size=350, byte_order="gpt2", eos="</s>"
        )
    assert "already holds this tokenizer" in caplog.text
    assert Path("mixed/bpe_scale.json").read_bytes() == before
