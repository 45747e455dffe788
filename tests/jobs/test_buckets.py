"""Jobs that write to an S3 server on loopback, held to the same jobs on local disk."""

import itertools
import json
import multiprocessing
import os
import pickle
import random
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bpe_scale import (
    BpeError,
    Tokenizer,
    convert_tokenizer,
    count_shards,
    encode_shards,
    evaluate_tokenizers,
    export_tokens,
    extend_tokenizer,
    prune_tokenizer,
    shard_corpus,
    train_tokenizer,
)
from bpe_scale.runner import tasks
from bpe_scale.runner.engine import Engine
from bpe_scale.store import claims, staged_files
from bpe_scale.store.buckets import BucketPath, stored_path
from bpe_scale.store.locks import write_once
from bpe_scale.store.outputs import Format, Output, read_manifest
from bpe_scale.tokens.layout import TOKENS
from tests.jobs.test_s3 import SECRET, server, store  # noqa: F401
from tests.runner.clusters import local_cluster

# ruff: noqa: F811
QUIET = {"workers": 1, "quiet": True}
NOTES = Format("notes", 1)
numbers = itertools.count()


def write_shard(path, seed):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdefgh", k=draw.randint(1, 6))) for _ in range(200)]
    rows = [{"text": " ".join(draw.choices(words, k=30)), "kind": "xy"[row % 2]} for row in range(40)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("local")))


@pytest.fixture
def corpus(tmp_path):
    """Two shards, with a task each."""
    (folder := tmp_path / "corpus").mkdir()
    for seed, name in enumerate("bc"):
        write_shard(folder / f"{name}.jsonl", seed)
    return folder


@pytest.fixture
def out(store):
    return store.uri(f"out-{next(numbers)}")


def contents(folder):
    """The files that a user sees. Manifests are parsed, less what says where the tokenizer was."""
    found = {}
    for path in stored_path(folder).iterdir():
        if path.name == ".bpe_scale":
            continue
        if path.is_dir():
            found[path.name] = contents(path)
        elif "manifest" in path.name:
            found[path.name] = json.loads(path.read_bytes()) | {"tokenizer_source": None, "seal": None}
        else:
            found[path.name] = path.read_bytes()
    return found


def local_files():
    return [name for _, _, names in os.walk(tempfile.gettempdir()) for name in names]


JOBS = {
    "count": lambda corpus, model, out: count_shards(corpus, out, workers=2, quiet=True),
    "count by": lambda corpus, model, out: count_shards(corpus, out, by="kind", **QUIET),
    "train": lambda corpus, model, out: train_tokenizer(corpus, out=out, vocab_size=300, **QUIET),
    "encode": lambda corpus, model, out: encode_shards(corpus, model, out, workers=2, quiet=True),
    "shard": lambda corpus, model, out: shard_corpus(corpus, out, **QUIET),
    "extend": lambda corpus, model, out: extend_tokenizer(corpus, model, out, add=8, **QUIET),
    "prune": lambda corpus, model, out: prune_tokenizer(corpus, model, out, 300, min_documents=2, **QUIET),
    "convert": lambda corpus, model, out: convert_tokenizer(model, to="hf", out=out),
    "export": lambda corpus, model, out: export_tokens(model.parent / "tokens", to="megatron", out=out),
    "save": lambda corpus, model, out: Tokenizer.load(model).save(out),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_writes_what_it_writes_locally(name, store, corpus, out, tmp_path):
    model, busy = store.folder / "tokenizer", store.folder / "busy"
    JOBS[name](corpus, model, tmp_path / "out")
    if name == "encode":  # a tenth of its requests get a 503
        busy.touch()
    try:
        summary = JOBS[name](corpus, model, out.replace("s3://", f"s3://test:{SECRET}@"))
        assert not busy.exists() or busy.read_text()
    finally:
        busy.unlink(missing_ok=True)
    found = contents(out)
    assert found == contents(tmp_path / "out") != {}
    assert SECRET.encode() not in pickle.dumps([summary, found])
    assert not local_files()


def test_lone_files(store, corpus, tmp_path):
    model = store.folder / "tokenizer"
    for place in lambda name: tmp_path / "lone" / name, lambda name: store.uri(f"lone/{name}"):
        convert_tokenizer(model, to="tiktoken", out=place("ranks.tiktoken"))
        evaluate_tokenizers(corpus, model, html=place("page.html"), **QUIET)
    assert contents(store.uri("lone")) == contents(tmp_path / "lone")


def test_every_path_in_a_bucket(store, corpus, tmp_path):
    for shard in corpus.iterdir():
        store.put(f"all/corpus/{shard.name}", shard.read_bytes())
    for place in lambda name: str(tmp_path / name), lambda name: store.uri(f"all/{name}"):
        count_shards(place("corpus"), place("counts"), **QUIET)
        train_tokenizer(counts=place("counts"), out=place("model"), vocab_size=300, **QUIET)
        for rank in range(2):
            encode_shards(place("corpus"), place("model"), place("tokens"), rank=rank, world_size=2, **QUIET)
        export_tokens(place("tokens"), to="megatron", out=place("export"), quiet=True)
    there, here = contents(store.uri("all/export")), contents(tmp_path / "export")
    assert there["train.bin"] == here["train.bin"] and there["train.idx"] == here["train.idx"]


def test_dask_workers_need_only_the_bucket(store, corpus, tmp_path, monkeypatch):
    """No call names a local path, and each worker has temporary files of its own."""
    from bpe_scale.runner import cluster

    markers = cluster._markers

    def no_markers(calls):
        assert not any(isinstance(value, os.PathLike) for call in calls for value in call.arguments)
        return markers(calls)

    monkeypatch.setattr(cluster, "_markers", no_markers)
    with local_cluster(2) as client:
        client.run(lambda: setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path)))
        for place, options in (lambda name: tmp_path / name, QUIET), (store.uri, {"cluster": client}):
            count_shards(corpus, place("dask/counts"), by="kind", **options)
            model = train_tokenizer(corpus, out=place("dask/model"), vocab_size=300, **options)
            encode_shards(corpus, model, place("dask/tokens"), **options)
            prune_tokenizer(corpus, model, place("dask/pruned"), min_documents=70, **options)
            mixture = {"by": "kind", "parity": corpus, "temperature": 2}
            train_tokenizer(corpus, out=place("dask/mixed"), vocab_size=300, **mixture, **options)
    assert contents(store.uri("dask")) == contents(tmp_path / "dask")
    assert not stored_path(store.uri("dask/model/.bpe_scale/work")).exists()


def killed_at(step, job):
    """Run the job in a child that is killed before that write or deletion. Return whether it got so far."""

    def run():
        steps, request = itertools.count(), BucketPath._request

        def counted(self, action, doing="write"):
            if doing != "read" and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return request(self, action, doing)

        BucketPath._request = counted
        job()

    (child := multiprocessing.get_context("fork").Process(target=run)).start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return bool(child.exitcode)


def test_kills_leave_one_whole_output_and_resume(store, corpus, out, tmp_path):
    """Each round replaces the last one's output, under other settings."""
    draw, kills, expected = random.Random(0), 0, {}

    def encode(place, dtype):
        encode_shards(corpus, store.folder / "tokenizer", place, dtype=dtype, overwrite=True, **QUIET)

    for dtype in "uint16", "uint32":
        encode(tmp_path / dtype, dtype)
        expected[dtype] = contents(tmp_path / dtype)
    encode(out, "uint32")
    for dtype in itertools.cycle(expected):
        while killed_at(draw.randrange(14), lambda: encode(out, dtype)):  # noqa: B023
            kills += 1
            found = contents(out)
            assert expected[found["manifest.json"]["dtype"]].items() <= found.items()
        assert contents(out) == expected[dtype]
        if kills >= 20:
            break
    assert not local_files()


def test_only_a_new_or_damaged_shard_is_encoded(store, corpus, out, tmp_path, monkeypatch):
    ran, run_task = [], tasks._run_task
    monkeypatch.setattr(tasks, "_run_task", lambda *call: ran.append(call[1].task.name) or run_task(*call))

    def encode(place):
        ran.clear()
        encode_shards(corpus, store.folder / "tokenizer", place, overwrite=True, **QUIET)
        return [os.path.basename(name) for name in ran]

    assert sorted(encode(out)) == ["b.jsonl", "c.jsonl"]
    write_shard(corpus / "a.jsonl", 9)
    (corpus / "c.jsonl").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(BucketPath, "open", None)  # nothing is downloaded to be checked
        assert encode(out) == ["a.jsonl"]
    (ids,) = stored_path(out).glob("00001-*.bin")
    ids.write_bytes(ids.read_bytes()[::-1])
    assert encode(out) == ["b.jsonl"]
    encode(tmp_path / "out")
    assert contents(out) == contents(tmp_path / "out")


@pytest.mark.parametrize("to", ["megatron", "llmc"])
def test_an_export_leaves_the_local_disk_piece_by_piece(to, store, out, tmp_path, monkeypatch):
    monkeypatch.setattr(staged_files, "PIECE_BYTES", 1000)
    monkeypatch.setattr(staged_files, "KEPT_BYTES", 0)
    sources, upload = [], BucketPath.upload
    monkeypatch.setattr(BucketPath, "upload", lambda path, *ins: sources.append(ins) or upload(path, *ins))
    for place in tmp_path / "out", out:
        export_tokens(store.folder / "tokens", to=to, out=place, val_fraction=0.1, quiet=True)
    assert contents(out) == contents(tmp_path / "out") and max(map(len, sources)) > 2
    assert not (stored_path(out) / ".bpe_scale/staged").exists()


def test_ranks_of_two_jobs_never_open_together(store, corpus, out):
    model, options = store.folder / "tokenizer", {"world_size": 2, "overwrite": True, **QUIET}
    encode_shards(corpus, model, out, rank=0, **options)
    encode_shards(corpus, model, out, rank=1, dtype="uint16", **options)
    with pytest.raises(BpeError, match="differ in their shards, settings"):
        read_manifest(stored_path(out), TOKENS)


def write_notes(out, job, meanwhile=lambda: None):
    output = Output(stored_path(out), NOTES, job)
    with output.claim(overwrite=True):
        for name in "ab":
            output.create(name).write(job.encode())
        meanwhile()
        output.commit({}, clear_first=True)


def test_a_running_job_keeps_another_out(out, monkeypatch):
    monkeypatch.setattr(claims, "RENEW_SECONDS", 0.2)

    def second_job():
        with pytest.raises(BpeError, match="Another job is writing to s3://bucket/out"):
            write_notes(out, "second")

    write_notes(out, "first", second_job)
    assert contents(out)["a"] == contents(out)["b"] == b"first"


@pytest.mark.parametrize("in_an_upload", [False, True])
def test_a_stalled_job_never_mixes_with_the_one_that_took_over(in_an_upload, out, monkeypatch):
    monkeypatch.setattr(claims, "LAPSE_SECONDS", 0.5)
    monkeypatch.setattr(claims, "RENEW_SECONDS", 60)
    monkeypatch.setattr(claims.random, "SystemRandom", lambda: type("", (), {"uniform": lambda *_: 0.05})())
    upload = BucketPath.upload

    def second_job():
        monkeypatch.setattr(BucketPath, "upload", upload)
        time.sleep(1)
        write_notes(out, "second")

    if in_an_upload:
        monkeypatch.setattr(BucketPath, "upload", lambda *both: second_job() or upload(*both))
    with pytest.raises(BpeError, match="Another job took over"):
        write_notes(out, "first", (lambda: None) if in_an_upload else second_job)
    found = contents(out)
    assert b"first" not in found.values() and ("manifest.json" in found) != in_an_upload


def test_of_ranks_that_write_once_together_one_wins(out, monkeypatch):
    monkeypatch.setattr(claims, "RENEW_SECONDS", 0.4)
    with ThreadPoolExecutor(3) as threads:
        assert len({*threads.map(write_once, [stored_path(out) / "time"] * 3, "abc")}) == 1


def test_an_interrupted_upload_leaves_no_short_object(out):
    def blocks():
        yield b"1234"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stored_path(out)._put(blocks)
    assert not stored_path(out).exists()


def test_a_missing_bucket_is_refused_before_the_work_and_without_secrets(store, corpus):
    out = store.uri("x").replace("s3://bucket", f"s3://test:{SECRET}@absent")
    with pytest.raises(BpeError, match=r"Cannot (write|read) s3://absent/x") as refusal:
        train_tokenizer(corpus, out=out, vocab_size=300, **QUIET)
    assert SECRET not in str(refusal.value) and not local_files()
    assert SECRET.encode() not in pickle.dumps(stored_path(out))


@pytest.mark.parametrize("job", [count_shards, encode_shards, shard_corpus])
def test_the_budget_that_a_refusal_names_allows_for_the_upload(job, corpus, out):
    model = {"tokenizer": train_tokenizer(texts=["a a"], vocab_size=257)} if job is encode_shards else {}
    with pytest.raises(BpeError, match="The least that works") as refusal:
        job(corpus, out=out, memory="100M", **model, **QUIET)
    least = str(refusal.value).rstrip(".").split()[-1]
    assert job(corpus, out=out, memory=least, **model, **QUIET)["documents"] == 80


@pytest.mark.parametrize("memory, writers", [("360M", 1), ("440M", 2)])
def test_each_writer_of_shards_has_room_for_its_upload(memory, writers, corpus, out, monkeypatch):
    run, workers_by_phase = Engine.run, {}

    def run_alone(engine, label, calls, workers):
        workers_by_phase[label] = workers
        return run(engine, label, calls, 1)

    monkeypatch.setattr(Engine, "run", run_alone)
    shard_corpus(corpus / "b.jsonl", out=out, shard_size="4K", memory=memory, workers=2, quiet=True)
    assert workers_by_phase["Writing"] == writers
