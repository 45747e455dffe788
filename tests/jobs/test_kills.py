import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from contextlib import suppress

from bpe_scale import encode_shards, train_tokenizer
from bpe_scale.jobs.options import TrainOptions
from bpe_scale.jobs.train import train
from scripts import kill_test
from tests.jobs.results import DATA, documents_in, force_rounds, tokenizer_in

SHARDS = sorted(DATA.iterdir())


def is_killed_before_change(number, job):
    """Run the job in a process that is killed as it is about to rename, link or delete for that time."""

    def doomed():
        changes = itertools.count()

        def hook(event, _):
            if event in ("os.rename", "os.link", "os.remove", "os.rmdir") and next(changes) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        job()

    process = multiprocessing.get_context("fork").Process(target=doomed)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def test_overwriting_tokens_survives_a_kill_at_every_step(tmp_path):
    tokenizer, out = train_tokenizer(SHARDS[0], vocab_size=300), tmp_path / "out"
    for name, shards in (("old", SHARDS[1:3]), ("new", SHARDS[:2])):
        encode_shards(shards, tokenizer, tmp_path / name, workers=1)
    old, new = documents_in(tmp_path / "old"), documents_in(tmp_path / "new")

    def job():
        encode_shards(SHARDS[:2], tokenizer, out, workers=1, overwrite=True)

    for number in itertools.count():
        shutil.copytree(tmp_path / "old", out)
        if not is_killed_before_change(number, job):
            break
        assert documents_in(out) in (old, new)
        job()
        assert documents_in(out) == new
        assert {p.name for p in out.rglob("*")} == {p.name for p in (tmp_path / "new").rglob("*")}
        shutil.rmtree(out)
    assert number > 10


def test_training_in_rounds_survives_a_kill_at_steps_throughout(tmp_path, monkeypatch):
    def job(name):
        train_tokenizer(SHARDS[0], out=tmp_path / name, vocab_size=290, workers=1)
        return tokenizer_in(tmp_path / name)

    expected = job("whole")
    force_rounds(monkeypatch, cells=400)
    assert train(TrainOptions(shards=SHARDS[0], vocab_size=290))[1]["rounds"] > 1
    for number in itertools.count(0, 7):
        if not is_killed_before_change(number, lambda name=str(number): job(name)):
            break
        with suppress(FileNotFoundError):
            assert tokenizer_in(tmp_path / str(number)) == expected
        assert job(str(number)) == expected
    assert number > 50


def test_seeded_kills_at_random_moments_change_nothing(capsys):
    assert (
        kill_test.main(["--shards", str(DATA), "--vocab-size", "500", "--memory", "1G", "--runs", "4"]) == 0
    )
    assert "4 of 4 runs" in capsys.readouterr().out
