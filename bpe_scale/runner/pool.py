"""The local backend: worker processes that live for one phase.

The standard pools either hang on a killed worker or cannot say what it was doing. Here each worker has
its own pipe and one call at a time, so a death names its call, and its memory goes when the phase ends.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.progress import Advance, unwatched
from bpe_scale.runner.calls import Call, CallQueue, picklable, run_call

START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # forked workers share the loaded libraries
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
POLL_SECONDS = 0.5  # without a message, before we look whether the workers are alive


def run_in_pool(calls: Sequence[Call], workers: int, advance: Advance) -> list[Any]:
    if min(workers, len(calls)) == 1 or multiprocessing.current_process().daemon:
        return [run_call(call, advance) for call in calls]
    queue = CallQueue(calls)
    processes: dict[Connection, Any] = {}
    busy: dict[Connection, int] = {}
    started: set[Connection] = set()
    try:
        while queue.waiting or busy:
            while queue.waiting and len(busy) < workers:
                idle = next((pipe for pipe in processes if pipe not in busy), None)
                pipe = idle or _start(processes, is_watched=advance is not unwatched)
                busy[pipe] = queue.waiting.popleft()
                _send(pipe, calls[busy[pipe]])
            # A dead worker's pipe stays open if another thread's child has inherited its end.
            ready: Any = wait(busy, POLL_SECONDS) or [p for p in busy if not processes[p].is_alive()]
            for pipe in ready:
                kind, value = _receive(pipe)
                if kind == "started":
                    started.add(pipe)
                elif kind == "progress":
                    advance(value)
                elif kind == "result":
                    queue.results[busy.pop(pipe)] = value
                elif kind == "error":
                    raise value
                else:
                    cause = _stop(pipe, process := processes.pop(pipe))
                    if START_METHOD == "spawn" and pipe not in started and process.exitcode >= 0:
                        raise BpeError(
                            f"A worker ended as it started ({cause}). Each worker imports your script, so "
                            'keep the script\'s calls under `if __name__ == "__main__":`, or pass workers=1.'
                        )
                    queue.retry([busy.pop(pipe)], cause)
        for pipe in processes:
            _send(pipe, None)
        for process in processes.values():
            process.join(timeout=2)  # lets it hand over its last log records
    finally:
        for process in processes.values():
            process.kill()
        for pipe, process in processes.items():
            _stop(pipe, process)
    return queue.results


def _start(processes: dict[Connection, Any], is_watched: bool) -> Connection:
    context: Any = multiprocessing.get_context(START_METHOD)
    # Until a worker has set its own handlers, a signal would raise the coordinator's exception in it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(theirs, is_watched), daemon=True)
            process.start()
            processes[ours] = process
    except OSError as error:
        raise BpeError(f"Cannot start worker {len(processes) + 1}: {error}. Give fewer --workers.") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return ours


def _stop(pipe: Connection, process: Any) -> str:
    """End a worker, and say how it ended."""
    process.kill()
    process.join()
    pipe.close()
    with suppress(TypeError, ValueError):
        return signal.Signals(-process.exitcode).name
    return f"exit status {process.exitcode}"


def _send(pipe: Connection, call: Call | None) -> None:
    with suppress(OSError):  # the worker is gone, and reading its pipe will say so
        pipe.send(call)


def _receive(pipe: Connection) -> Any:
    with suppress(EOFError, OSError):
        if pipe.poll():
            return pipe.recv()
    return "death", None


def _serve(pipe: Connection, is_watched: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the coordinator's to act on
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    advance = (lambda amount: pipe.send(("progress", amount))) if is_watched else unwatched
    try:
        pipe.send(("started", None))
        while call := pipe.recv():
            try:
                pipe.send(("result", run_call(call, advance)))
            except Exception as error:
                pipe.send(("error", picklable(error, call.name)))
    except (EOFError, OSError):
        os._exit(1)  # the coordinator is gone


def _exit_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)
