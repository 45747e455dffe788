import itertools
import logging
import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from bpe_scale import BpeError, TokenDataset, count_shards, encode_shards, train_tokenizer
from bpe_scale.runner import tasks
from bpe_scale.training.rounds.driver import Rounds
from tests.jobs.results import (
    DATA,
    copy_shards,
    counts_in,
    documents_in,
    files_in,
    force_rounds,
    tokenizer_in,
)


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(DATA, vocab_size=400, workers=1)


@pytest.fixture(params=["train", "count", "encode"])
def job(request, tokenizer):
    """job(shards, out) runs it, and gives what must be identical."""

    def run(shards, out, **options):
        options = {"workers": 1, **options}
        if request.param == "train":
            train_tokenizer(shards, out=out, vocab_size=280, **options)
            return tokenizer_in(out)
        if request.param == "count":
            count_shards(shards, out, **options)
            return counts_in(out)
        encode_shards(shards, tokenizer, out, **options)
        return documents_in(out)

    return run


def test_the_same_job_changes_nothing_and_another_needs_overwrite(job, tmp_path):
    first, second, out = DATA / "sample-0.parquet", DATA / "sample-1.parquet", tmp_path / "out"
    result, files = job(first, out), files_in(out)
    with pytest.raises(BpeError, match="--overwrite"):
        job(second, out)
    assert job(first, out, workers=2, memory="1G") == result and files_in(out) == files
    assert job(second, out, overwrite=True) == job(second, tmp_path / "fresh") != result


@pytest.mark.parametrize("job", ["count", "encode"], indirect=True)
def test_after_shards_are_added_only_those_are_read(job, tmp_path):
    shards, out = copy_shards(tmp_path / "shards", 1, 3), tmp_path / "out"
    job(shards, out)
    old = {*files_in(out).values()}
    assert job(copy_shards(shards, 0, 2), out, overwrite=True) == job(DATA, tmp_path / "fresh")
    new = {*files_in(out).values()}
    assert old < new and len(new) == len(files_in(out)) == 2 * len(old)


@pytest.mark.parametrize("finished", [True, False])
def test_a_shard_that_changes_under_the_same_size_and_time_is_read_again(job, tmp_path, finished):
    (shards := tmp_path / "shards").mkdir()
    (shard := shards / "a.txt").write_text("one two " * 50)
    if finished:
        job(shards, tmp_path / "out")
    else:
        (shards / "b.jsonl").write_text('{"text": "a"}\n{')
        with pytest.raises(BpeError, match=r"b\.jsonl"):
            job(shards, tmp_path / "out")
        (shards / "b.jsonl").unlink()
        assert [*tmp_path.glob("out/**/00000-*")]
    before = shard.stat()
    shard.write_text("six ten " * 50)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert job(shards, tmp_path / "out", overwrite=finished) == job(shards, tmp_path / "fresh")


@pytest.mark.parametrize(
    "change", [{"eos": "none"}, {"bos": "a"}, {"lines": True}, {"parse_special": True}, {}]
)
def test_other_settings_or_another_tokenizer_reuse_nothing(tmp_path, tokenizer, change):
    (shard := tmp_path / "a.txt").write_text("the first\nthe <|endoftext|> second\n")
    other = tokenizer if change else train_tokenizer(texts=["the the"], vocab_size=258)
    encode_shards(shard, tokenizer, tmp_path / "out")
    old = documents_in(tmp_path / "out")
    for out in ("out", "fresh"):
        encode_shards(shard, other, tmp_path / out, overwrite=True, **change)
    assert documents_in(tmp_path / "out") == documents_in(tmp_path / "fresh") != old


def test_counts_tokens_and_a_users_files_can_share_a_folder(tmp_path, tokenizer):
    (tmp_path / "00000-0123456789abcdef.bin").write_text("mine")
    count_shards(DATA, tmp_path, workers=1)
    for shard in sorted(DATA.iterdir())[:2]:
        encode_shards(shard, tokenizer, tmp_path, overwrite=True)
    assert train_tokenizer(counts=tmp_path, vocab_size=400).merges == tokenizer.merges
    assert (tmp_path / "00000-0123456789abcdef.bin").read_text() == "mine"


def test_finished_counts_and_rounds_are_kept(tmp_path, tokenizer, monkeypatch, caplog):
    def stop_after_two(rounds, *arguments):
        if rounds.rounds == 2:
            raise KeyboardInterrupt
        return one_round(rounds, *arguments)

    one_round = Rounds.next_merges
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        force_rounds(patch)
        patch.setattr(Rounds, "next_merges", stop_after_two)
        train_tokenizer(DATA, out=tmp_path, vocab_size=400, workers=1)
    caplog.set_level(logging.INFO)
    assert train_tokenizer(DATA, out=tmp_path, vocab_size=400, workers=2).merges == tokenizer.merges
    assert "Keeping 4 of 4 tasks" in caplog.text and "Resuming after round 2" in caplog.text
    assert os.listdir(tmp_path / ".bpe_scale") == ["lock"]


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_workers_that_hit_a_size_limit_stop_the_job_until_it_is_lifted(job, tmp_path):
    expected = job(DATA, tmp_path / "fresh")
    with pytest.raises(BpeError, match=r"Cannot write .*out/.*0000\d-.* Make room"), files_up_to(12_000):
        job(DATA, tmp_path / "out", workers=2)
    assert not [*tmp_path.rglob("*.partial")]
    with pytest.raises(BpeError, match="unfinished"):
        TokenDataset(tmp_path / "out")
    assert job(DATA, tmp_path / "out", workers=2) == expected


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_the_disk_can_fill_at_any_file(job, tmp_path, monkeypatch):
    shard, real_open = DATA / "sample-0.parquet", Path.open
    expected = job(shard, tmp_path / "fresh")
    for room in itertools.count():
        opened = itertools.count()

        def open_until_full(path, mode="r", *rest, room=room, opened=opened, **options):
            if mode == "xb" and next(opened) >= room:
                path.touch()
                return real_open(Path("/dev/full"), "wb")
            return real_open(path, mode, *rest, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", open_until_full)
            try:
                job(shard, tmp_path / str(room))
                break
            except BpeError as error:
                assert "No space left on device. The disk or a quota is full" in str(error)
        assert job(shard, tmp_path / str(room)) == expected
    assert room >= 4


def test_resuming_goes_over_all_tasks_a_fixed_number_of_times(tmp_path, monkeypatch):
    passes, least_memory = [], tasks.least_memory
    monkeypatch.setattr(tasks, "least_memory", lambda *given: passes.append(1) or least_memory(*given))
    (corpus := tmp_path / "corpus").mkdir()
    for number in range(10):
        (corpus / f"{number}.jsonl").write_text('{"text": "a few words"}')
    count_shards(corpus, tmp_path / "out", workers=1)
    passes.clear()
    assert count_shards(corpus, tmp_path / "out", workers=1)["reused tasks"] == 10
    assert len(passes) < 5
