import errno
import fcntl
import json
import os
import shutil
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from bpe_scale import BpeError
from bpe_scale.settings import Ranks, Running
from bpe_scale.store import locks
from bpe_scale.store.files import STATE, describe_file, fingerprint, temporary_beside, write_atomically
from bpe_scale.store.grouped_outputs import GroupedOutput
from bpe_scale.store.locks import locked, workspace
from bpe_scale.store.outputs import Format, Output, read_manifest
from bpe_scale.store.task_outputs import TaskOutput, matches_receipt, publish_task

NOTES = Format("notes", 1)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0)


def output_for(folder, letters, rank=None, world_size=None):
    keys = [fingerprint(letter) for letter in letters]
    return TaskOutput(folder, NOTES, keys, Ranks(rank=rank, world_size=world_size))


def write(folder, letters, *ranking, overwrite=False, finish=True):
    """A job with one task for each letter. Returns the letters that it had to write."""
    output, written = output_for(folder, letters, *ranking), ""
    with output.claim(overwrite):
        mine = range(output.rank, len(letters), output.world_size)
        receipts = {
            i: kept for i, kept in output.reusable(mine).items() if matches_receipt(output.stem(i), kept)
        }
        for index in sorted({*mine} - {*receipts}):
            write_atomically(path := output.stem(index).with_suffix(".txt"), letters[index].encode())
            receipts[index] = publish_task(output.stem(index), {"files": {".txt": describe_file(path)}})
            written += letters[index]
        if finish:
            output.commit_tasks({}, receipts)
    return written


def read(folder):
    return "".join(
        (folder / f"{task['name']}.txt").read_text() for task in read_manifest(folder, NOTES)["tasks"]
    )


def write_staged(folder, names, overwrite=False):
    output = Output(folder, NOTES, job=fingerprint(names))
    with output.claim(overwrite):
        for name in names:
            output.create(name).write(names.encode())
        output.commit({"letters": names})


def test_a_staged_output_that_stops_at_any_step_is_finished_by_the_next_job(tmp_path, monkeypatch):
    def stopping(real):
        def step(*arguments, **options):
            if next(steps) >= last:  # as after a kill, no later step runs either
                raise KeyboardInterrupt
            return real(*arguments, **options)

        return step

    for last in count():
        write_staged(folder := tmp_path / str(last), "ab")
        (folder / "mine").touch()
        steps = count()
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", stopping(Path.replace))
            patch.setattr(Path, "unlink", stopping(Path.unlink))
            write_staged(folder, "cd", overwrite=True)
            break
        listed = NOTES.read(folder / "manifest.json")
        assert all((folder / name).read_text() == listed["letters"] for name in listed["files"])
        write_staged(folder, "e", overwrite=True)
        assert {path.name for path in folder.iterdir()} == {"e", "mine", "manifest.json", STATE}
    assert last > 5


def test_an_unfinished_folder_does_not_open_and_its_tasks_are_kept(tmp_path):
    write(tmp_path, "abc", finish=False)
    with pytest.raises(BpeError, match="unfinished"):
        read(tmp_path)
    assert (write(tmp_path, "abc"), read(tmp_path)) == ("", "abc")


def test_the_old_output_stays_whole_until_the_new_one_is(tmp_path):
    write(tmp_path, "abc")
    with pytest.raises(BpeError, match="--overwrite"):
        write(tmp_path, "xcb")
    assert (write(tmp_path, "xcb", overwrite=True, finish=False), read(tmp_path)) == ("x", "abc")
    assert (write(tmp_path, "xcb", overwrite=True), read(tmp_path)) == ("", "xcb")
    assert len([*tmp_path.glob("*.txt")]) == len([*tmp_path.glob(f"{STATE}/*.json")]) == 3


def test_a_copy_without_the_hidden_folder_is_reused_and_cleared(tmp_path):
    write(tmp_path, "abc")
    shutil.rmtree(tmp_path / STATE)
    assert write(tmp_path, "abc") == ""
    shutil.rmtree(tmp_path / STATE)
    assert write(tmp_path, "cd", overwrite=True) == "d" and len([*tmp_path.glob("*.txt")]) == 2


@pytest.mark.parametrize("content", [b"X", b"", None])
def test_a_damaged_file_is_made_again(tmp_path, content):
    write(tmp_path, "abc")
    (path,) = tmp_path.glob("00001-*")
    path.unlink() if content is None else path.write_bytes(content)
    assert (write(tmp_path, "abc"), read(tmp_path)) == ("b", "abc")


@pytest.mark.parametrize(
    "content", ["", "[]", "{}", '{"files": 3}', '{"files": {".txt": 1}}', '{"files": {}}']
)
def test_a_damaged_receipt_is_not_trusted(tmp_path, content):
    write(tmp_path, "ab", finish=False)
    (tmp_path / STATE / f"{fingerprint('b')}.json").write_text(content)
    assert write(tmp_path, "ab") == "b"


def test_only_our_own_files_are_deleted(tmp_path):
    write(tmp_path, "ab")
    write(tmp_path, "pq", overwrite=True, finish=False)
    stem = output_for(tmp_path, "ab").stem(0).name
    names = [
        "notes.txt",
        "00000-0123456789abcdef.txt",
        f"{stem}.idx",
        f"{stem}.txt.bak",
        f"{STATE}/mine.json",
    ]
    for name in names:
        (tmp_path / name).write_text("mine")
    temporary_beside(tmp_path / f"{stem}.txt").touch()
    write(tmp_path, "x", overwrite=True)
    assert all((tmp_path / name).read_text() == "mine" for name in names)
    assert len([*tmp_path.iterdir()]) == 4 + len(["x", "manifest.json", STATE])


@pytest.mark.parametrize(
    "content", ["not json", '{"name": "mine"}', '{"format": "bpe_scale.notes", "version": 2}']
)
def test_a_manifest_that_is_not_ours_is_never_replaced(tmp_path, content):
    (tmp_path / "manifest.json").write_text(content)
    for _ in range(2):
        with pytest.raises(BpeError, match=r"manifest\.json"):
            write(tmp_path, "a", overwrite=True)
    assert (tmp_path / "manifest.json").read_text() == content


def test_our_own_damaged_manifest_is_replaced_on_request(tmp_path):
    write(tmp_path, "ab")
    (tmp_path / "manifest.json").write_text("")
    with pytest.raises(BpeError, match=r"damaged.*--overwrite"):
        write(tmp_path, "ab")
    assert (write(tmp_path, "ab", overwrite=True), read(tmp_path)) == ("", "ab")


@pytest.mark.parametrize(
    "edit",
    [{"world_size": 10**12}, {"world_size": "1"}, {"task_count": 10**12}, {"tasks": None}, {"rank": []}],
)
def test_a_manifest_with_wrong_values_is_refused(tmp_path, edit):
    write(tmp_path, "ab")
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(BpeError, match="damaged"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["ab"], ["ab"], "Another job is"),
        (["ab"], ["ab", 0, 2], "Another job is"),
        (["ab", 0, 2], ["ab"], "Another job is"),
        (["ab", 1, 2], ["ab", 1, 2], "with --rank 1"),
        (["ab", 0, 2], ["xy", 1, 2], "other shards"),
        (["ab", 0, 2], ["ab", 1, 3], "--world-size"),
    ],
)
def test_two_jobs_cannot_hold_one_folder(tmp_path, first, second, message):
    with output_for(tmp_path, *first).claim(False), pytest.raises(BpeError, match=message):
        write(tmp_path, *second, overwrite=True)
    assert write(tmp_path, *second)


def test_a_rank_keeps_a_count_by_groups_out_of_its_folder(tmp_path):
    grouped = GroupedOutput(tmp_path, NOTES, [fingerprint("x")], Ranks(rank=1, world_size=2))
    with output_for(tmp_path, "ab", 0, 2).claim(False), pytest.raises(BpeError, match="Another job"):
        grouped.claim(True).__enter__()


def test_without_hard_links_tasks_that_get_new_numbers_are_copied(tmp_path, monkeypatch):
    write(tmp_path, "bc")
    monkeypatch.setattr(os, "link", lambda *_: os.stat(tmp_path / "no hard links here"))
    assert (write(tmp_path, "abc", overwrite=True), read(tmp_path)) == ("a", "abc")


def test_ranks_share_a_folder_and_sweep_only_their_own_files(tmp_path):
    write(tmp_path, "ab", 0, 2)
    other = output_for(tmp_path, "ab", 0, 2)
    with other.claim(False):
        halves = [temporary_beside(other.stem(index).with_suffix(".txt")) for index in range(2)]
        for path in halves:
            path.touch()
        write(tmp_path, "ab", 1, 2)
        assert [path.exists() for path in halves] == [True, False] and read(tmp_path) == "ab"


@pytest.mark.parametrize(("old", "new"), [(1, 2), (2, 2), (3, 2), (2, 1)])
def test_overwriting_works_from_any_number_of_ranks_to_any(tmp_path, old, new):
    for rank in range(old):
        write(tmp_path, "abcd", rank, old)
    assert "".join(write(tmp_path, "xabc", rank, new, overwrite=True) for rank in range(new)) == "x"
    assert read(tmp_path) == "xabc" and len([*tmp_path.iterdir()]) == 4 + new + 1


def test_a_file_system_without_locks_still_works(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert write(tmp_path, "ab") == "ab"


def test_a_lock_that_its_holder_deletes_is_taken_anew(tmp_path, monkeypatch):
    flock, once = fcntl.flock, threading.Lock()

    def flock_too_late(*arguments):
        if once.acquire(blocking=False):
            shutil.rmtree(tmp_path / STATE)
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", flock_too_late)
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 60)
    with locked(tmp_path):
        monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0)
        with pytest.raises(BpeError, match="Another job"), locked(tmp_path):
            pass


def test_a_workspace_outlives_a_failure_and_goes_with_success(tmp_path):
    (tmp_path / "mine").touch()
    running = Running(work_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt), workspace(tmp_path / "out", running, "work") as folder:
        (folder / "run").touch()
        raise KeyboardInterrupt
    with workspace(tmp_path / "other", running, "work") as folder:
        assert not (folder / "run").exists()
    with workspace(tmp_path / "out", running, "work") as folder:
        assert (folder / "run").exists()
    assert [*tmp_path.iterdir()] == [tmp_path / "mine"]


def test_without_locks_a_job_never_publishes_anothers_files(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    first, second = (Output(tmp_path, NOTES, job) for job in "ab")
    with pytest.raises(BpeError, match="Cannot write"), first.claim(False):
        first.create("a").write(b"first")
        with second.claim(False):
            second.create("a").write(b"second")
            first.commit({})
    assert not (tmp_path / "manifest.json").exists()
