"""The local backend: worker processes that live for one phase.

The standard pools either hang on a killed worker or cannot say what it was doing. Here each worker has
its own pipe and one call at a time, so a death names its call, and its memory goes when the phase ends.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.runtime import progress
from bpe_scale.runtime.calls import Call

log = logging.getLogger(__name__)
START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # forked workers share the loaded libraries


def run_in_pool(calls: Sequence[Call], workers: int, advance: progress.Advance) -> list[Any]:
    if min(workers, len(calls)) == 1 or multiprocessing.current_process().daemon:
        return [_run(call, advance) for call in calls]
    results: list[Any] = [None] * len(calls)
    waiting, retried = deque(range(len(calls))), set()
    processes: dict[Connection, Any] = {}
    busy: dict[Connection, int] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                pipe = next((pipe for pipe in processes if pipe not in busy), None) or _start(processes)
                busy[pipe] = waiting.popleft()
                _send(pipe, calls[busy[pipe]])
            ready: Any = wait(busy)
            for pipe in ready:
                kind, value = _receive(pipe)
                if kind == "progress":
                    advance(value)
                    continue
                index = busy.pop(pipe)
                if kind == "error":
                    raise value
                if kind == "result":
                    results[index] = value
                    continue
                cause = _stop(pipe, processes.pop(pipe))
                if index in retried:
                    raise BpeError(
                        f"A worker died twice on {calls[index].name} ({cause}). If the system ran out of "
                        "memory, lower --memory. Run the same command again to resume."
                    )
                log.warning("A worker died on %s (%s). Trying it once more.", calls[index].name, cause)
                retried.add(index)
                waiting.appendleft(index)
        for pipe in processes:
            _send(pipe, None)
        for process in processes.values():
            process.join(timeout=2)  # lets it hand over its last log records
    finally:
        for pipe, process in processes.items():
            _stop(pipe, process)
    return results


def _start(processes: dict[Connection, Any]) -> Connection:
    context: Any = multiprocessing.get_context(START_METHOD)
    ours: Connection
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    processes[ours] = process
    theirs.close()
    return ours


def _stop(pipe: Connection, process: Any) -> str:
    """End a worker, and say how it ended."""
    process.kill()
    process.join()
    pipe.close()
    return (
        signal.Signals(-process.exitcode).name if process.exitcode < 0 else f"exit status {process.exitcode}"
    )


def _send(pipe: Connection, call: Call | None) -> None:
    try:
        pipe.send(call)
    except OSError:
        log.debug("A worker is gone; its pipe will say so.")


def _receive(pipe: Connection) -> tuple[str, Any]:
    try:
        kind, value = pipe.recv()
    except (EOFError, OSError):
        return "death", None
    return kind, value


def _run(call: Call, advance: progress.Advance) -> Any:
    left = call.size

    def report(amount: int) -> None:
        nonlocal left
        amount = min(amount, left)
        left -= amount
        advance(amount)

    log.debug("Process %d starts on %s.", os.getpid(), call.name)
    outer = progress.listener.set(report)
    try:
        result = call.function(*call.arguments)
    finally:
        progress.listener.reset(outer)
    advance(left)
    return result


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the coordinator's to act on
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        while call := pipe.recv():
            try:
                pipe.send(("result", _run(call, lambda amount: pipe.send(("progress", amount)))))
            except Exception as error:
                if not isinstance(error, BpeError):
                    error.add_note(f"In the worker on {call.name}:\n{traceback.format_exc()}")
                pipe.send(("error", error))
    except (EOFError, OSError):
        os._exit(1)  # the coordinator is gone


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
