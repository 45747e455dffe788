import os
import shutil
from pathlib import Path

import fsspec
import pytest

from bpe_scale import BpeError, shard_corpus
from tests.corpus.corpora import make_documents, read, save_documents, utf8

DOCUMENTS = make_documents(100)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    shard_corpus(
        save_documents(folder / "in/a.jsonl", DOCUMENTS), folder / "even", shard_size="3K", workers=1
    )
    return folder / "even"


@pytest.fixture
def parts(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sorted(Path(shutil.copytree(original, "data/even")).glob("part-*"))


def uploaded(tmp_path):
    """The manifest goes first, as its name sorts."""
    root = f"memory://bucket/{tmp_path.name}"
    for path in sorted(filter(Path.is_file, Path("data/even").iterdir())):
        fsspec.filesystem("memory").pipe(f"{root}/{path}", path.read_bytes())
    return root


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (Path.unlink, "is missing"),
        (lambda part: os.truncate(part, 99), "has changed: it has 99 bytes"),
        (
            lambda part: part.write_bytes(part.read_bytes().replace(b"the", b"thy")),
            "has changed or is damaged",
        ),
    ],
    ids=["missing", "cut", "edited"],
)
def test_a_missing_or_changed_shard_is_refused(parts, tmp_path, harm, cause):
    assert read("data") == utf8(DOCUMENTS)
    harm(parts[1])
    for shards in "data", "data/even", "data/even/*.parquet", "data/**/part-*", f"{uploaded(tmp_path)}/data":
        with pytest.raises(BpeError, match=f"_shards.json lists {parts[1].name}, which {cause}"):
            read(shards, on_bad_record="skip")
    assert read("data/even/part-00000-*") == read(parts[0])


def test_a_file_that_the_manifest_lacks_gets_a_warning(parts, caplog):
    shutil.copy(parts[0], extra := "data/even/part-00009-0123456789abcdef.parquet")
    assert read("data") == utf8(DOCUMENTS)
    assert f"Not reading {extra}, which the folder's _shards.json does not list" in caplog.text
    save_documents(Path("data/even/z.jsonl"), ["more"])
    assert read("data") == utf8([*DOCUMENTS, "more"])
    assert "Also reading data/even/z.jsonl" in caplog.text
