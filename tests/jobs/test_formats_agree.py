"""The same documents give the same tokenizer and tokens, whatever holds them."""

import pytest

from bpe_scale import TokenDataset, Tokenizer, encode_shards, train_tokenizer
from tests.corpus.corpora import SEPARATOR, make_documents, save, save_documents, shrink

DOCUMENTS = ["", *make_documents(300), "", "end"]
SIZE = {"vocab_size": 330, "quiet": True}


def saved(tokenizer, folder):
    tokenizer.save(folder)
    return (folder / "tokenizer.json").read_bytes()


@pytest.mark.parametrize(
    "name",
    [
        "a.parquet",
        "a.arrow",
        "a.feather",
        "a.jsonl",
        "a.jsonl.gz",
        "a.jsonl.zst",
        "a.jsonl.bz2",
        "a.json",
        "a.csv",
        "a.tsv.xz",
        "a.txt",
        "a.txt.zst",
    ],
)
def test_every_format_gives_what_the_texts_give(tmp_path, monkeypatch, name):
    shrink(monkeypatch, task_bytes=8000, batch_bytes=2048)
    path, options = (
        save_documents(tmp_path / name, DOCUMENTS),
        {"document_separator": SEPARATOR, "workers": 2},
    )
    expected = train_tokenizer(texts=DOCUMENTS, workers=1, **SIZE)
    assert saved(train_tokenizer(path, **options, **SIZE), tmp_path / "ours") == saved(
        expected, tmp_path / "texts"
    )
    encode_shards(path, expected, tmp_path / "tokens", eos="none", **options)
    assert [ids.tolist() for ids in TokenDataset(tmp_path / "tokens")] == expected.encode_batch(DOCUMENTS)


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", "o200k"])
def test_one_text_counted_in_pieces_gives_what_it_gives_whole(tmp_path, monkeypatch, pattern):
    text = "<|endoftext|>".join(DOCUMENTS)
    options = {"pattern": pattern, "workers": 1, **SIZE}
    expected = train_tokenizer(texts=[text], **options)
    shrink(monkeypatch, task_bytes=8000, batch_bytes=64)
    train_tokenizer(save(tmp_path / "a.txt", text.encode()), out=tmp_path / "pieces", **options)
    assert Tokenizer.load(tmp_path / "pieces").merges == expected.merges


def test_a_text_file_is_not_fed_line_by_line(tmp_path):
    path = save(tmp_path / "a.txt", b"a\n\n\nb\n\n\nc\n\n\n")
    assert train_tokenizer(path, vocab_size=258, workers=1).merges == [(b"\n", b"\n")]
