import importlib
import os
import socket
import sys
from contextlib import contextmanager

import pytest

from bpe_scale import BpeError
from bpe_scale.corpus.shards import ReaderNeedsMemory
from bpe_scale.errors import DocumentTooLarge
from bpe_scale.runner import cluster, dask_worker
from bpe_scale.runner.cluster import connect
from tests.runner import chores
from tests.runner.chores import call, ignore, wait_until
from tests.runner.clusters import local_cluster


@pytest.fixture(scope="module")
def client():
    with local_cluster(1, threads=3) as client:
        yield client


@pytest.fixture
def run(client):
    client.wait_for_workers(1, timeout=60)
    with connect(client) as backend:
        yield backend


def test_results_keep_their_order_and_progress_adds_up(client):
    steps = []
    with connect(client.scheduler.address) as run:
        assert run([call(chores.square, n) for n in range(9)], 3, steps.append) == [n * n for n in range(9)]
    assert sum(steps) == 90
    wait_until(lambda: not client.cluster.scheduler.tasks)


def test_a_machine_runs_as_many_calls_as_workers_allows_and_no_more(run, tmp_path, caplog):
    assert os.getpid() not in run([call(chores.meet, tmp_path / f"meet-{n}", 2) for n in range(3)], 3, ignore)
    assert not caplog.text
    assert run([call(chores.crowd, tmp_path / f"crowd-{n}") for n in range(3)], 1, ignore) == [0, 0, 0]
    assert "has 3 threads" in caplog.text


def test_the_limit_is_for_each_machine_and_spreads_over_its_workers():
    class Listing:
        status = "running"

        def nthreads(self):
            return {"tcp://a:1": 4, "tcp://a:2": 4, "tcp://b:1": 2}

    phase = cluster._Phase(Listing(), [], 3)
    phase.poll_workers()
    assert sorted(phase._free_slots) == ["tcp://a:1", "tcp://a:1", "tcp://a:2", "tcp://b:1", "tcp://b:1"]


def test_the_first_error_keeps_its_type_and_ends_the_other_calls(run, tmp_path):
    calls = [call(chores.linger, tmp_path / "pid"), call(chores.refuse_after, tmp_path / "pid")]
    with pytest.raises(DocumentTooLarge, match=r"too long\n.* tcp://127.0.0.1"):
        run([*calls, call(chores.die, tmp_path / "never", 0)], 2, ignore)
    wait_until((tmp_path / "pid.ended").exists)
    assert sorted(os.listdir(tmp_path)) == ["pid", "pid.ended"]


def test_a_bug_arrives_with_the_workers_traceback(run):
    with pytest.raises(KeyError) as caught:
        run([call(chores.fail, False)], 1, ignore)
    assert "in fail" in caught.value.__notes__[0]


def set_idle_time(seconds):
    dask_worker.IDLE_SECONDS = seconds
    for thread in [*dask_worker._idle_threads]:
        dask_worker._end_thread(thread)


def test_what_a_thread_keeps_stays_between_tasks_and_then_goes(run, client):
    client.run(set_idle_time, 600)
    assert run([call(chores.use_cache)] * 4, 1, ignore) == [1, 2, 3, 4]
    client.run(set_idle_time, 0.01)
    assert run([call(chores.use_cache)], 1, ignore) == [1]
    wait_until(lambda: not any(client.run(chores.caches).values()))


def test_a_folder_that_is_the_workers_own_is_refused(run, tmp_path, monkeypatch):
    markers = cluster._markers

    @contextmanager
    def unshared(calls):  # the folder is there, without what the coordinator has put in it
        with markers(calls) as names:
            pass
        yield names

    monkeypatch.setattr(cluster, "_markers", unshared)
    with pytest.raises(BpeError, match=f"cannot see the files in {tmp_path}.*--work-dir"):
        run([call(chores.die, tmp_path / "never", 0)], 1, ignore)
    assert not os.listdir(tmp_path)


def test_a_request_for_memory_comes_back_with_its_amount(run):
    with pytest.raises(ReaderNeedsMemory, match=r"needs more.\nThat was on the Dask worker") as need:
        run([call(chores.throw, ReaderNeedsMemory("It needs more.", 123))], 1, ignore)
    assert need.value.memory == 123


def test_another_version_on_a_worker_is_refused(run, monkeypatch):
    monkeypatch.setattr(dask_worker, "SOURCE_CHECKSUM", "other")
    with pytest.raises(BpeError, match="another version of bpe_scale"):
        run([call(chores.square, 1)], 1, ignore)


class Missing:
    """Unpickles as the package does where it is not installed."""

    def __call__(self, *_):
        pass

    def __reduce__(self):
        return importlib.import_module, ("bpe_scale.not_installed",)


def test_a_cluster_without_the_package_is_refused(run, monkeypatch):
    monkeypatch.setattr(dask_worker, "attempt", Missing())
    with pytest.raises(BpeError, match="Install the same release"):
        run([call(chores.square, 1)], 1, ignore)


def test_a_second_death_names_the_shard(run, tmp_path, caplog):
    with pytest.raises(BpeError, match=r"died twice on bad.jsonl \(Dask lost tcp://127.0.0.1"):
        run([call(chores.square, 1), call(chores.die, tmp_path / "tries", 9, name="bad.jsonl")], 1, ignore)
    assert (tmp_path / "tries").read_text() == ".."
    assert "A worker died on bad.jsonl" in caplog.text


def test_no_workers_a_lost_scheduler_and_a_closed_client_are_refused(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT", 0.1)
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 1)
    with local_cluster(0) as client, connect(client.scheduler.address) as run:
        with pytest.raises(BpeError, match="no workers"):
            run([call(chores.square, 1)], 1, ignore)
        client.close()
        client.cluster.close()
        with pytest.raises(BpeError, match="Lost the Dask scheduler"):
            run([call(chores.square, 1)], 1, ignore)
    with pytest.raises(BpeError, match="closed"), connect(client):
        pass


def test_an_unreachable_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(BpeError, match=f"Cannot reach a Dask scheduler at {address}"), connect(address):
            pass


@pytest.mark.parametrize("given", ["", " ", 8786, "nonsense://127.0.0.1:0"])
def test_what_is_no_address_is_refused(given):
    with pytest.raises(BpeError, match="address"), connect(given):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, cluster.__name__)
    with pytest.raises(BpeError, match=r"bpe_scale\[dask\]"):
        importlib.import_module(cluster.__name__)
