import os
from pathlib import Path

import pytest

from bpe_scale import BpeError, count_shards, encode_shards, export_tokens, train_tokenizer
from bpe_scale.corpus import tasks
from bpe_scale.corpus.discovery import find_shards
from bpe_scale.corpus.shards import Allowance
from bpe_scale.corpus.tasks import plan_tasks, read_task
from bpe_scale.settings import Reading
from tests.corpus.corpora import make_documents, save, save_documents

STRAYS = [
    *["README.md", "LICENSE", "_SUCCESS", "._a.parquet", ".a.parquet.crc", "dataset_info.json", "state.json"],
    *["_temporary/0/c.parquet", ".cache/d.parquet", "cache-0123456789abcdef.arrow", "script.py"],
]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        save(Path(name), b"words")


def names(shards):
    return [shard.name for shard in find_shards(shards)]


def test_only_real_shards_are_read_and_the_summary_counts_them():
    for name in "data/a.parquet", "data/part/b.jsonl.gz":
        save_documents(Path(name), make_documents(20))
    make(*(f"data/{name}" for name in STRAYS))
    train_tokenizer("data", out="data/tokenizer", vocab_size=270, workers=1)
    count_shards("data", "data/counts", workers=1)
    encode_shards("data", "data/tokenizer", "data/tokens", workers=1)
    export_tokens("data/tokens", "datatrove", "data/export")
    summary = encode_shards("data", "data/tokenizer", "data/tokens", workers=1)
    assert (summary["shards"], summary["documents"]) == (2, 40)
    assert names("data") == names("data/**") == ["data/a.parquet", "data/part/b.jsonl.gz"]
    assert names("data/**/*.parquet") == ["data/a.parquet"]
    with pytest.raises(BpeError, match="data/counts is a job's output"):
        names("data/counts")


def test_a_shells_expansion_of_a_folder_brings_in_no_metadata():
    make("data/a.parquet", "data/README.md", "data/_SUCCESS", "data/_temporary/0/_SUCCESS")
    assert names(["data/README.md", "data/_SUCCESS", "data/_temporary", "data/a.parquet"]) == [
        "data/a.parquet"
    ]


def test_a_file_that_overlapping_patterns_and_links_reach_is_read_once():
    make("data/b.txt", "data/a.txt", "data/[x].txt")
    os.symlink("b.txt", "data/link.txt")
    os.symlink(".", "data/loop")
    given = [
        "data/b*",
        "data",
        "./data/../data/a.txt",
        "data/?.txt",
        Path("data/[x].txt"),
        Path("data").absolute().as_uri(),
    ]
    assert names(given) == ["data/[x].txt", "data/a.txt", "data/b.txt"]


def test_a_file_of_no_known_suffix_is_text_only_when_asked_for(caplog):
    make("data/a.txt", "data/b.md", "data/wiki_00")
    assert names("data") == ["data/a.txt"]
    assert "Not reading data/b.md, data/wiki_00" in caplog.text
    assert [shard.format for shard in find_shards(["data/*.md", "data/wiki_00"])] == ["text", "text"]


def test_csv_and_xz_files_are_searched_for_only_where_there_is_no_other_shard(caplog):
    make("data/a.parquet", "data/metadata.csv", "data/old/b.jsonl.xz", "tables/c.tsv", "tables/d.txt.xz")
    assert names("data") == names("data/*") == ["data/a.parquet"]
    assert "Not reading data/metadata.csv, data/old/b.jsonl.xz, beside" in caplog.text
    assert names(["data", "tables"]) == ["data/a.parquet", "tables/c.tsv", "tables/d.txt.xz"]
    assert names(["data/*.csv", "data/old"]) == ["data/metadata.csv", "data/old/b.jsonl.xz"]
    assert [shard.name for shard in find_shards("data", reading=Reading(format="csv"))] == [
        "data/metadata.csv"
    ]


def test_the_suffix_gives_format_and_codec_in_any_letter_case():
    make("a.PARQUET", "b.parquet.gzip", "c.v1.Json.GZ", "d.ndjson.zstd", "e.txt.bz2", "f.arrow")
    assert [(shard.format, shard.codec) for shard in find_shards(".")] == [
        *[("parquet", None), ("parquet", None), ("jsonl", "gzip")],
        *[("jsonl", "zstd"), ("text", "bz2"), ("arrow", None)],
    ]


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ("missing", "missing does not exist"),
        ("data/*.parquet", "matches no shard"),
        ("data", "holds no shard.*data/a.zip, data/b.jsonl.lz4"),
        ("data/a.zip", "a.zip is in a format that bpe_scale does not read"),
        ("data/b.jsonl.lz4", "b.jsonl.lz4 is in a format"),
        ("links", "a.parquet is a broken link"),
        ("pipe", "pipe is a pipe"),
        ("unheard-of://user:secret@host/a", r"^(?!.*secret)Cannot open unheard-of://"),
        ([], "--shards is empty"),
        ([""], "--shards holds ''"),
        (5, "--shards holds 5"),
    ],
)
def test_what_gives_no_shard_is_refused(shards, message):
    make("data/a.zip", "data/b.jsonl.lz4", "links/b.txt")
    os.symlink("gone", "links/a.parquet")
    os.mkfifo("pipe")
    with pytest.raises(BpeError, match=message):
        find_shards(shards)


def test_a_new_small_file_changes_only_its_own_bundle(monkeypatch):
    monkeypatch.setattr(tasks, "FILES_PER_TASK", 4)
    make(*(f"data/{index:03}.txt" for index in range(100)))
    before = {task.key for task in plan_tasks("data", Reading()).tasks}
    make("data/050-new.txt")
    assert 3 < len(before) < 70
    assert len(before - {task.key for task in plan_tasks("data", Reading()).tasks}) <= 1


def test_a_file_that_changes_gets_a_new_key_and_is_not_read_under_the_old_one():
    make("a.txt")
    (task,) = plan_tasks("a.txt", Reading()).tasks
    assert plan_tasks("a.txt", Reading()).tasks == [task]
    save(Path("a.txt"), b"other words")
    assert plan_tasks("a.txt", Reading()).tasks[0].key != task.key
    with pytest.raises(BpeError, match=r"a.txt changed while the job ran"):
        list(read_task(task, Reading(), Allowance(100)))
