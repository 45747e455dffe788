"""These tests stop one thread inside a lock, and fork from another at just that moment."""

import ast
import io
import multiprocessing
import subprocess
import sys
import threading
from importlib import import_module

import pytest

import bpe_scale
from bpe_scale import BpeError, forks, progress
from bpe_scale.native import loader
from bpe_scale.native.build import PACKAGE, find_kernels
from bpe_scale.runner import pool
from bpe_scale.store import locks
from bpe_scale.store.locks import locked
from tests.conftest import ROOT
from tests.runner import chores

FORK = multiprocessing.get_context("fork")


class Pause:
    """Its first caller waits until a fork is over, or has had to wait for a while."""

    def __init__(self):
        self.reached, self.forked = threading.Event(), threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            self.forked.wait(0.2)


def ends_well(child):
    child.join(20)
    child.kill()
    return child.exitcode == 0


def assert_a_child_can_do_it_too(action, pause):
    (thread := threading.Thread(target=action)).start()
    assert pause.reached.wait(60)
    (child := FORK.Process(target=action)).start()
    pause.forked.set()
    thread.join()
    assert ends_well(child)


def test_a_fork_while_a_kernel_is_looked_up(monkeypatch):
    pause, look_up, some = Pause(), loader._library, find_kernels(PACKAGE)[0]
    monkeypatch.setattr(loader, "_library", lambda *given: pause() or look_up(*given))
    assert_a_child_can_do_it_too(lambda: loader.find(some.name, some.fingerprint), pause)


def test_a_fork_while_a_public_name_is_imported(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import sys; sys.pause(); Tokenizer = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "pause", pause := Pause(), raising=False)
    monkeypatch.delattr(bpe_scale, "Tokenizer")  # it is kept once it has been loaded
    monkeypatch.setattr(forks, "import_module", lambda _: import_module("slow_to_import"))
    assert_a_child_can_do_it_too(lambda: bpe_scale.Tokenizer, pause)


def test_a_fork_while_a_bar_is_drawn(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            pause()
            return len(text)

    def draw():
        with progress.progress_bar("counting", 1) as advance:
            advance(1)

    pause = Pause()
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert_a_child_can_do_it_too(draw, pause)


def test_a_block_can_log_and_start_threads_while_a_fork_waits_for_it():
    program = """if True:
        from bpe_scale.forks import no_fork
        import concurrent.futures.thread, logging, os, threading
        forking = threading.Thread(target=lambda: os.fork() or os._exit(0), daemon=True)
        with no_fork():
            forking.start()
            forking.join(0.2)
            logging.getLogger("new")
            concurrent.futures.ThreadPoolExecutor().submit(int).result()
        forking.join()
    """
    assert subprocess.run([sys.executable, "-c", program], timeout=30).returncode == 0


def test_a_child_neither_keeps_nor_lifts_a_folders_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0)
    child = FORK.Process(target=chores.linger, args=(tmp_path / "pid",))
    try:
        with locked(tmp_path):
            child.start()
            chores.wait_until((tmp_path / "pid").exists)
            with pytest.raises(BpeError, match="Another job"), locked(tmp_path):
                pass
        with locked(tmp_path):
            assert child.is_alive()
    finally:
        child.kill()
        child.join()


def test_a_fork_while_a_worker_starts_does_not_hide_that_workers_death(tmp_path, monkeypatch):
    pause, pipe = Pause(), multiprocessing.Pipe
    monkeypatch.setattr(multiprocessing, "Pipe", lambda: (pipe(), pause())[0])
    monkeypatch.setattr(pool, "START_METHOD", "fork")
    calls, results = [chores.call(chores.die, tmp_path / "tries", 1), chores.call(chores.square, 3)], []
    job = threading.Thread(target=lambda: results.extend(pool.run_in_pool(calls, 2, chores.ignore)))
    job.start()
    assert pause.reached.wait(60)
    (child := FORK.Process(target=chores.linger, args=(tmp_path / "pid",))).start()
    pause.forked.set()
    try:
        job.join(20)
        assert results == [2, 9]
    finally:
        child.kill()
        child.join()


def test_every_import_inside_a_function_of_the_library_keeps_forks_away():
    def unguarded(node, in_function=False):
        if in_function and isinstance(node, ast.Import | ast.ImportFrom):
            yield node.lineno
        elif not (isinstance(node, ast.With) and "no_fork()" in map(ast.unparse, node.items)):
            for child in ast.iter_child_nodes(node):
                yield from unguarded(child, in_function or isinstance(node, ast.FunctionDef))

    paths = [
        path for path in (ROOT / "bpe_scale").glob("*/**/*.py") if "cli" not in path.relative_to(ROOT).parts
    ]
    assert paths
    assert [f"{path}:{line}" for path in paths for line in unguarded(ast.parse(path.read_text()))] == []
