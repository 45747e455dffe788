"""The readers of JSON and CSV give a place for each document, and no document past the limit."""

import pyarrow.parquet as pq
import pytest

from bpe_scale import shard_corpus
from bpe_scale.errors import DocumentTooLarge
from tests.corpus.corpora import read, read_batches, save_documents, shrink, utf8

PLACES = {  # of document n, from 0
    "a.jsonl": lambda n: f"line {n + 1}",
    "a.jsonl.gz": lambda n: f"line {n + 1}",
    "a.json": lambda n: f"record {n + 1} (line {3 * n + 2})",
    "a.csv": lambda n: f"row {n + 2} (line {n + 2})",
}


@pytest.mark.parametrize("others", [[], ["id"]])
@pytest.mark.parametrize("name", PLACES)
def test_a_batch_names_the_place_of_each_document(tmp_path, monkeypatch, name, others):
    shrink(monkeypatch)
    path = save_documents(tmp_path / name, [f"document {n}" for n in range(100)])
    batches = read_batches(path, others=others)
    places = [batch.locate(index) for batch in batches for index in range(len(batch.offsets) - 1)]
    assert len(batches) > 3
    assert places == [f"{path}, {PLACES[name](n)}" for n in range(100)]


@pytest.mark.parametrize("length", [15, 2000])
@pytest.mark.parametrize("name", PLACES)
def test_a_document_past_the_limit_is_named_or_else_skipped(tmp_path, monkeypatch, name, length):
    shrink(monkeypatch, task_bytes=1 << 20)
    path = save_documents(tmp_path / name, ["a", '"x,\\\n]}y' * length, "b"])
    with pytest.raises(DocumentTooLarge) as refusal:
        read(path, limit=100)
    assert f"{name}, {PLACES[name](1)}:" in str(refusal.value)
    assert read(path, limit=100, on_bad_record="skip") == utf8(["a", "", "b"])
    assert sum(batch.skipped for batch in read_batches(path, limit=100, on_bad_record="skip")) == 1


def test_shard_takes_many_small_files_of_mixed_formats_in_order(tmp_path):
    ends = ["jsonl", "json", "jsonl.gz", "csv", "tsv", "parquet", "parquet", "arrow"] * 12
    paths = [save_documents(tmp_path / f"in/{n:03}.{end}", [f"{n}a", f"{n}b"]) for n, end in enumerate(ends)]
    shard_corpus(paths, tmp_path / "out", workers=1)
    texts = pq.read_table(tmp_path / "out")["text"].to_pylist()
    assert texts == [f"{n}{letter}" for n in range(len(ends)) for letter in "ab"]
