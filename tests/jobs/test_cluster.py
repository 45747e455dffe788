import random
from pathlib import Path

import pytest

from bpe_scale import BpeError, count_shards, encode_shards, extend_tokenizer, train_tokenizer
from bpe_scale.__main__ import main
from bpe_scale.jobs.options import TrainOptions
from bpe_scale.jobs.train import train
from bpe_scale.runner.engine import Engine
from tests.jobs.results import DATA, counts_in, documents_in, force_rounds, tokenizer_in
from tests.runner import chores
from tests.runner.clusters import local_cluster


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, threads=2) as client:
        yield client


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    train_tokenizer(DATA, out=folder / "tokenizer", vocab_size=400, workers=1)
    encode_shards(DATA, folder / "tokenizer", folder / "tokens", workers=1)
    return folder


def test_commands_give_the_local_output_and_summary(client, local, tmp_path, monkeypatch, capsys):
    summaries = []
    for name, where in (("here", []), ("there", ["--cluster", client.scheduler.address])):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)  # the workers stay where they started
        for command in (["train", "--vocab-size", "400"], ["count"], ["encode", "--work-dir", "work"]):
            assert main([*command, "--shards", str(DATA), "--workers", "4", *where]) == 0
        summaries.append([line for line in capsys.readouterr().out.splitlines() if "seconds" not in line])
    assert summaries[0] == summaries[1]
    assert tokenizer_in(Path("tokenizer")) == tokenizer_in(local / "tokenizer")
    assert documents_in("tokens") == documents_in(local / "tokens")
    assert counts_in("counts") == counts_in(tmp_path / "here" / "counts")
    assert not [*tmp_path.rglob("*.partial")]


def test_a_budget_that_forces_rounds_gives_the_local_tokenizer(client, tmp_path):
    letters = bytes(b"ab"[byte % 2] for byte in range(256))
    text = random.Random(0).randbytes(10 << 20).translate(letters)
    (tmp_path / "a.txt").write_bytes(b"\n".join(text[at : at + 999] for at in range(0, len(text), 999)))
    options = {"vocab_size": 266, "lines": True, "work_dir": tmp_path}
    ample, _ = train(TrainOptions(shards=tmp_path / "a.txt", memory="2G", **options))
    tight, summary = train(TrainOptions(shards=tmp_path / "a.txt", memory="240M", cluster=client, **options))
    assert summary["rounds"] > 1 and tight.tokens == ample.tokens and tight.counts == ample.counts


def test_superwords_are_learned_as_they_are_locally(client, tmp_path):
    for name, where in (("here", {"workers": 1}), ("there", {"cluster": client})):
        options = {"vocab_size": 400, "superwords": 40, "normalize": "nfc"} | where
        train_tokenizer(DATA / "sample-0.parquet", out=tmp_path / name, **options)
    assert tokenizer_in(tmp_path / "there") == tokenizer_in(tmp_path / "here")


def test_character_models_are_trained_and_extended_as_they_are_locally(client, tmp_path, monkeypatch):
    force_rounds(monkeypatch)
    for name, where in (("here", {"workers": 1}), ("there", {"cluster": client})):
        base = train_tokenizer(DATA, alphabet="characters", coverage=0.7, vocab_size=400, **where)
        extend_tokenizer(DATA, base, tmp_path / name, add=20, **where)
    assert tokenizer_in(tmp_path / "there") == tokenizer_in(tmp_path / "here")


def test_a_refusal_on_a_worker_names_the_file(client, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"text": \n')
    with pytest.raises(BpeError, match=r"(?s)a\.jsonl.*Dask worker"):
        count_shards(tmp_path / "a.jsonl", tmp_path / "counts", cluster=client)


def test_workers_killed_midway_change_nothing(client, local, tmp_path, monkeypatch, caplog):
    run = Engine.run

    def run_with_a_death(engine, label, calls, workers):
        if label in ("cutting", "encoding"):
            *others, (function, arguments, name, size) = calls
            last = chores.call(chores.die_then, tmp_path / label, function, *arguments, name=name, size=size)
            calls = [*others, last]
        return run(engine, label, calls, workers)

    monkeypatch.setattr(Engine, "run", run_with_a_death)
    force_rounds(monkeypatch)
    train_tokenizer(DATA, out=tmp_path / "tokenizer", cluster=client, vocab_size=400, workers=4)
    encode_shards(DATA, tmp_path / "tokenizer", tmp_path / "tokens", cluster=client, workers=4)
    assert caplog.text.count("A worker died") == 2
    assert tokenizer_in(tmp_path / "tokenizer") == tokenizer_in(local / "tokenizer")
    assert documents_in(tmp_path / "tokens") == documents_in(local / "tokens")
    assert not [*tmp_path.rglob("*.partial")]


def test_a_mixture_gives_the_local_tokenizer(client, tmp_path):
    for name, where in (("here", {"workers": 1}), ("there", {"cluster": client})):
        train_tokenizer(DATA, out=tmp_path / name, by="source", temperature=3, vocab_size=400, **where)
    assert tokenizer_in(tmp_path / "there") == tokenizer_in(tmp_path / "here")


def test_counting_by_a_column_gives_the_local_folders(client, tmp_path):
    here = count_shards(DATA, tmp_path / "here", by="source", workers=1)
    there = count_shards(DATA, tmp_path / "there", by="source", cluster=client)
    assert there["groups"] == here["groups"] and len(here["groups"]) > 1
    for name in (group["folder"] for group in here["groups"]):
        assert counts_in(tmp_path / "there" / name) == counts_in(tmp_path / "here" / name)
