import datetime
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_scale import BpeError, shard_corpus
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.jobs import shard as job
from bpe_scale.runner.engine import Engine
from bpe_scale.store.files import real_name, write_sealed
from tests.corpus.corpora import (
    SEPARATOR,
    json_lines,
    make_documents,
    read,
    save,
    save_documents,
    save_table,
    shrink,
    utf8,
)

DOCUMENTS = make_documents(300)
FIXTURE = Path(__file__).parent.parent / "fixtures" / "shards-v1"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shrink(monkeypatch, task_bytes=8000, batch_bytes=2048)


def rewritten(shards, out="out", **options):
    """The rows, as any Parquet reader sees the folder."""
    shard_corpus(shards, out, **{"workers": 1, "shard_size": "8K"} | options)
    return pq.read_table(out).to_pylist()


def files(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.parquet")}


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.jsonl.zst", "a.txt"])
def test_any_format_becomes_even_shards_in_order(name):
    rows = rewritten(save_documents(Path(name), DOCUMENTS), document_separator=SEPARATOR)
    others = [{} if name == "a.txt" else {"id": index} for index in range(len(DOCUMENTS))]
    assert rows == [{"text": text, **other} for text, other in zip(DOCUMENTS, others, strict=True)]
    assert read("out") == utf8(DOCUMENTS)
    weights = [sum(len(text) + 1 for text in read(path)) for path in Path("out").glob("*.parquet")]
    assert len(weights) == -(-sum(weights) // 8192) > 2
    assert max(weights) - min(weights) <= 2 * max(map(len, utf8(DOCUMENTS))) + 2


def test_workers_and_the_work_folder_change_no_byte():
    save_documents(Path("a.jsonl"), DOCUMENTS)
    rewritten("a.jsonl", "one")
    rewritten("a.jsonl", "two", workers=2, work_dir="work")
    assert files("one") == files("two")
    assert [path.name for path in Path().rglob(".bpe_scale/**/*") if path.is_file()] == ["lock", "lock"]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_other_columns_keep_their_values(name):
    table = pa.table(
        {
            "when": [datetime.datetime(2024, 1, 2), None, None] * 40,
            "text": pa.array(["a" * 200, None, ""] * 40).dictionary_encode(),
            "tags": [["x", "y"], [], None] * 40,
            "kind": pa.array(["p", "q", None] * 40).dictionary_encode(),
            "view": pa.array(["more than twelve bytes", None, "v"] * 40, pa.string_view()),
            "meta": [{"score": 0.5, "raw": b"\xff"}, None, {"score": None, "raw": b""}] * 40,
            "map": pa.array([[("k", 1)], [], None] * 40, pa.map_(pa.string(), pa.int8())),
        }
    )
    assert rewritten(save_table(Path(name), table), shard_size="3K") == table.to_pylist()


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_nested_text_becomes_a_column_that_the_same_flag_finds(name):
    rows = [{"doc": {"text": "a", "id": 1}}, {"doc": None}, {"doc": {"text": None, "id": 2}}]
    save(Path(name), json_lines(rows)) if name == "a.jsonl" else save_table(
        Path(name), pa.Table.from_pylist(rows)
    )
    assert rewritten(name, column="doc.text") == [
        {"doc.text": "a", "doc": {"id": 1}},
        {"doc.text": None, "doc": None},
        {"doc.text": None, "doc": {"id": 2}},
    ]
    assert read("out", column="doc.text") == [b"a", b"", b""]


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5], [1.0, 2.5]),
        ([None, [1]], [None, [1]]),
        ([[], ["a"]], [[], ["a"]]),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([{}, {"b": "x"}], [{"b": None}, {"b": "x"}]),
        ([1, "x"], ["1", "x"]),
        ([True, 2], ["true", "2"]),
        ([[1.5], [True]], ["[1.5]", "[true]"]),
        ([{"a": ["x"]}, {"a": "yz"}], ['{"a": ["x"]}', '{"a": "yz"}']),
        ([{}, {}], ["{}", "{}"]),
        ([10**30, 1], [str(10**30), "1"]),
        (["a\ud83d", "b"], ["a\ufffd", "b"]),
    ],
    ids=range(12),
)
def test_values_of_several_types_share_a_wider_one_or_become_json(apart, values, expected):
    lines = [json_lines([{"text": "t", "other": value}]) for value in values]
    for index, content in enumerate(lines if apart else [b"".join(lines)]):
        save(Path(f"in/{index}.jsonl"), content)
    assert [row["other"] for row in rewritten("in")] == expected


def test_a_value_that_the_wider_type_would_change_is_refused():
    for index, value in enumerate([2**60 + 1, 0.5]):
        save(Path(f"in/{index}.jsonl"), json_lines([{"text": "t", "other": value}]))
    with pytest.raises(BpeError, match='Column "other" holds int64'):
        rewritten("in")


def test_formats_mix_and_a_missing_column_is_null():
    save_table(Path("in/a.parquet"), pa.table({"id": [1], "text": ["a"]}))
    save(Path("in/b.jsonl"), json_lines([{"text": "b", "url": "u"}]))
    save(Path("in/c.txt"), b"c")
    assert [[*row.values()] for row in rewritten("in")] == [
        [1, "a", None],
        [None, "b", "u"],
        [None, "c", None],
    ]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather", "a.jsonl", "a.txt"])
def test_a_corpus_without_rows_is_refused(name):
    with pytest.raises(BpeError, match="hold no text"):
        rewritten(save_documents(Path(name), []), lines=True)
    assert not Path("out/_shards.json").exists()


def test_a_document_longer_than_a_shard_leaves_no_empty_shard():
    rewritten(save_documents(Path("a.jsonl"), ["a", "b" * 50_000, "c"]))
    assert [len(read(Path("out", name))) for name in sorted(files())] == [2, 1]


def test_the_command_keeps_a_skipped_record_as_an_empty_row_and_counts_it(capsys):
    save(Path("a.jsonl"), b'{"text": "a"}\n{"text\n{"text": "bc"}\n')
    flags = ["--shards", "a.jsonl", "--out", "out", "--quiet"]
    assert COMMANDS["shard"](flags) == 1
    assert "a.jsonl, line 2" in capsys.readouterr().err
    assert COMMANDS["shard"]([*flags, "--on-bad-record", "skip"]) == 0
    summary = dict(line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert [summary[name] for name in ("documents", "skipped records", "bytes")] == ["3", "1", "3"]
    assert read("out") == [b"a", b"", b"bc"]


def test_an_interrupted_job_keeps_the_old_shards_whole_and_resumes(monkeypatch):
    rewritten(save_documents(Path("old.jsonl"), ["old"]))
    save_documents(Path("a.jsonl"), DOCUMENTS)
    writer, written = pq.ParquetWriter, []

    def write_until_stopped(file, *rest, **options):
        written.append(real_name(Path(file.name)))
        if len(written) == 3:
            raise KeyboardInterrupt
        return writer(file, *rest, **options)

    monkeypatch.setattr(pq, "ParquetWriter", write_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        rewritten("a.jsonl", overwrite=True)
    assert read("out") == [b"old"]
    monkeypatch.setattr(job, "read_rows", None)
    assert [row["text"] for row in rewritten("a.jsonl", overwrite=True)] == DOCUMENTS
    assert written[3:] == sorted(files())[2:]


def test_a_resumed_job_writes_with_no_more_workers_than_its_documents_allow(monkeypatch):
    save_documents(Path("a.jsonl"), ["a" * 8_000_000] * 2)
    run, writers = Engine.run, []

    def stop_at_writing(engine, label, calls, workers):
        if label == "Writing":
            writers.append(workers)
            raise KeyboardInterrupt
        return run(engine, label, calls, workers)

    monkeypatch.setattr(Engine, "run", stop_at_writing)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            rewritten("a.jsonl", workers=2, memory="420M", shard_size="8M")
    assert writers == [1, 1]


def test_a_wide_column_that_planning_did_not_see_costs_no_new_start(monkeypatch):
    pq.write_table(
        pa.table({"text": ["a"] * 20, "image": [bytes([n]) * 1_000_000 for n in range(20)]}), "a.parquet"
    )
    read_rows, starts = job.read_rows, []
    monkeypatch.setattr(job, "read_rows", lambda *arguments: starts.append(1) or read_rows(*arguments))
    assert len(rewritten("a.parquet", memory="2G")) == 20
    assert len(starts) == 1


def test_only_overwrite_replaces_other_shards_and_a_damaged_one_is_made_again():
    rewritten(save_documents(Path("a.jsonl"), DOCUMENTS))
    before = files()
    Path("out", min(before)).write_bytes(b"damaged")
    rewritten("a.jsonl")
    assert files() == before
    with pytest.raises(BpeError, match="--overwrite"):
        rewritten("a.jsonl", shard_size="1M")
    save(Path("out/_notes"), b"mine")
    rewritten("a.jsonl", shard_size="1M", overwrite=True)
    assert (len(files()), Path("out/_notes").read_bytes()) == (1, b"mine")


@pytest.mark.parametrize(
    ("shards", "out", "message"),
    [
        ("in/a.jsonl", "in", "among the input"),
        ("in", "in/even", "among the input"),
        ("in", "ftp://127.0.0.1/out", "is a URI"),
    ],
)
def test_an_output_among_the_input_or_in_a_bucket_is_refused(shards, out, message):
    save_documents(Path("in/a.jsonl"), ["a"])
    with pytest.raises(BpeError, match=message):
        shard_corpus(shards, out)


def test_a_folder_of_version_1_is_read_and_a_damaged_manifest_is_refused():
    shutil.copytree(FIXTURE, "out")
    shutil.copy(next(FIXTURE.glob("*.parquet")), "out/part-00009-0123456789abcdef.parquet")  # of a killed job
    assert read("out") == [b"one", b"two"]
    manifest = json.loads(Path("out/_shards.json").read_text())
    write_sealed(Path("out/_shards.json"), manifest | {"files": None})
    for action in lambda: read("out"), lambda: rewritten(save(Path("a.txt"), b"a"), overwrite=True):
        with pytest.raises(BpeError, match=r"_shards.json is damaged"):
            action()
