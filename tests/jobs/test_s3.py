"""Jobs that read an S3 server on loopback. With region, credentials and endpoint given, no other is asked."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSystem

from bpe_scale import BpeError, TokenDataset, encode_shards, shard_corpus, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.corpus.shards import Allowance
from bpe_scale.corpus.tasks import plan_tasks, read_task
from bpe_scale.settings import Reading
from bpe_scale.store import remote
from tests.corpus.corpora import SEPARATOR, make_documents, read, save_documents, shrink
from tests.manual import blocks, run_shell

NAMES = ["a.parquet", "b.jsonl", "c d.jsonl.gz", "deep/e.txt", "deep/f.arrow", "deep/g.feather"]
OPTIONS = {"document_separator": SEPARATOR, "workers": 2, "quiet": True}
SECRET = "not-a-real-secret"


class Store:
    def __init__(self, folder, port):
        self.folder, self.port, self.disk = folder, port, folder / "disk"
        self.faults, self.log = folder / "faults", folder / "log"

    def uri(self, key="corpus"):
        return f"s3://bucket/{key}?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{self.port}"

    def put(self, key, content):
        client, path = FileSystem.from_uri(self.uri(key).replace(" ", "%20") + "&allow_bucket_creation=true")
        client.create_dir("bucket")
        with client.open_output_stream(path, compression=None) as stream:
            stream.write(content)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        command = [sys.executable, Path(__file__).with_name("s3_server.py"), folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            store = Store(folder, int(process.stdout.readline()))
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.port}")
            store.put("corpus/README.md", b"notes")
            for seed, name in enumerate(NAMES):
                path = save_documents(store.disk / name, make_documents(400, seed, lengths=(1, 3, 60, 200)))
                if name == "a.parquet":  # one chunk, large enough for a bulk read
                    pq.write_table(pq.ParquetFile(path).read(), path, compression="none")
                store.put(f"corpus/{name}", path.read_bytes())
            train_tokenizer(store.disk, out=folder / "tokenizer", vocab_size=400, **OPTIONS)
            encode_shards(store.disk, folder / "tokenizer", folder / "tokens", **OPTIONS)
            yield store


@pytest.fixture
def store(server, monkeypatch):
    server.faults.write_text("")
    server.log.write_text("")
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0))
    return server


def result(folder):
    if folder.name == "tokenizer":
        return (folder / "tokenizer.json").read_bytes()
    return [ids.tolist() for ids in TokenDataset(folder)]


def test_several_workers_give_what_the_disk_gives(store, tmp_path, monkeypatch):
    shrink(monkeypatch, task_bytes=55_000, batch_bytes=16_384)
    uri = store.uri().replace("://", f"://test:{SECRET}@")
    assert len(plan_tasks(uri, Reading(document_separator=SEPARATOR)).tasks) > len(NAMES)
    train_tokenizer(uri, out=tmp_path / "tokenizer", vocab_size=400, **OPTIONS)
    summary = encode_shards(uri, tmp_path / "tokenizer", tmp_path / "tokens", **OPTIONS)
    assert (summary["shards"], summary["documents"]) == (6, 2400)
    for name in "tokenizer", "tokens":
        assert result(tmp_path / name) == result(store.folder / name)
    assert not any(SECRET in path.read_text() for path in tmp_path.rglob("*.json"))


def test_the_manuals_example_runs(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = blocks("docs/corpora.md", "bash")[-1]
    assert re.findall(r"http://\S+", example) == ["http://127.0.0.1:9000"]
    run_shell(example.replace(":9000", f":{store.port}"))
    assert len(TokenDataset("tokens")) == 5 * 400 + 1  # the text file is one document


def test_shard_reads_a_bucket(store, tmp_path):
    shard_corpus(store.uri(), tmp_path / "out", **OPTIONS)
    assert read(tmp_path / "out") == read(store.disk, document_separator=SEPARATOR)


def test_a_glob_and_a_name_find_the_same_task(store):
    (task,) = plan_tasks(store.uri("corpus/**/*.jsonl"), Reading()).tasks
    assert plan_tasks(store.uri("corpus/b.jsonl"), Reading()).tasks == [task]
    with pytest.raises(BpeError, match="s3://bucket/missing does not exist"):
        plan_tasks(store.uri("missing"), Reading())


@pytest.mark.parametrize(("command", "out"), [("train", "tokenizer"), ("encode", "tokens")])
def test_a_killed_job_resumes_and_fetches_only_what_it_lacks(store, tmp_path, command, out):
    own = ["--vocab-size", "400"] if command == "train" else ["--tokenizer", str(store.folder / "tokenizer")]
    flags = [*own, "--shards", store.uri(), "--out", str(tmp_path / out), "--document-separator", SEPARATOR]
    flags += ["--workers", "2", "--quiet"]
    store.faults.write_text("stall b.jsonl\n")
    with subprocess.Popen([sys.executable, "-m", f"bpe_scale.{command}", *flags]) as job:
        try:
            patience = time.monotonic() + 120
            while len([*tmp_path.rglob("[0-9a-f]" * 16 + ".json")]) < len(NAMES) - 1:  # the tasks' receipts
                assert job.poll() is None and time.monotonic() < patience
                time.sleep(0.05)
        finally:
            job.kill()
    assert (job.returncode, store.faults.read_text()) == (-signal.SIGKILL, "")
    store.log.write_text("")
    assert COMMANDS[command](flags) == 0
    assert result(tmp_path / out) == result(store.folder / out)
    fetched = {*store.log.read_text().splitlines()}
    assert "b.jsonl" in fetched and not fetched & {"a.parquet", "e.txt"}


@pytest.mark.parametrize("name", ["a.parquet", "b.jsonl"])
def test_a_failed_read_is_tried_again(store, name):
    store.faults.write_text(f"deny {name}\ncut {name}\n")
    assert read(store.uri(f"corpus/{name}")) == read(store.disk / name)
    assert store.faults.read_text() == ""


def test_a_read_that_keeps_failing_is_reported_and_never_skipped(store, tmp_path):
    store.faults.write_text("deny b.jsonl\n" * 3)
    arguments = store.uri(), store.folder / "tokenizer", tmp_path / "tokens"
    with pytest.raises(
        BpeError, match=r"Cannot read s3://bucket/corpus/b.jsonl, after 3 tries.*ACCESS_DENIED"
    ):
        encode_shards(*arguments, on_bad_record="skip", **OPTIONS)
    with pytest.raises(BpeError, match="unfinished"):
        TokenDataset(tmp_path / "tokens")
    encode_shards(*arguments, on_bad_record="skip", **OPTIONS)
    assert result(tmp_path / "tokens") == result(store.folder / "tokens")


def test_an_object_that_is_replaced_while_it_is_read_is_refused(store, monkeypatch):
    shrink(monkeypatch, task_bytes=1 << 20)
    store.put("changing.txt", b"old\n" * 1000)
    (task,) = plan_tasks(store.uri("changing.txt"), Reading(lines=True)).tasks
    next(batches := read_task(task, Reading(lines=True), Allowance(100)))
    store.put("changing.txt", b"new\n" * 999)
    with pytest.raises(BpeError, match=r"s3://bucket/changing.txt changed while the job ran"):
        list(batches)


def test_other_schemes_go_through_fsspec(store):
    import fsspec

    for name in NAMES:
        fsspec.filesystem("memory").pipe(f"/bucket/corpus/{name}", (store.disk / name).read_bytes())
    assert read("memory://bucket/corpus", document_separator=SEPARATOR) == read(
        store.disk, document_separator=SEPARATOR
    )


def test_an_object_with_a_folders_name_does_not_hide_the_folder(store):
    for key, content in {"a.txt": b"a", "web": b"", "web_$folder$": b"", "web/b.txt": b"b"}.items():
        store.put(f"marked/{key}", content)
    for key in "marked", "marked/**/*.txt":
        assert read(store.uri(key)) == [b"a", b"b"]
    for key in "marked/web", "marked/web/", "marked/web/*.txt", "marked/*/b.txt":
        assert read(store.uri(key)) == [b"b"]
    store.put("marked/web", b"text")
    with pytest.raises(BpeError, match="both a file and a folder"):
        read(store.uri("marked"))


def test_an_object_that_is_rewritten_within_a_second_is_another_shard(store):
    files = []
    for content in b"call 555", b"call XXX", b"call XXX":
        store.put("rewritten.txt", content)
        (task,) = plan_tasks(store.uri("rewritten.txt"), Reading()).tasks
        files.append(task.parts[0].shard.file._replace(times=()).identity())
    assert files[0] != files[1] == files[2]
