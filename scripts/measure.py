"""Run a command, and print its wall time and the peak of the summed PSS of its processes (Linux).

    python scripts/measure.py -- python -m bpe_scale.train --shards data/

PSS divides each shared page among the processes that share it, so the sum counts the page once.
Reading it walks a process's page tables and can stall it. Take times to publish with --time-only.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

LEAST_PAUSE = 0.01  # seconds between samples
PAUSE_PER_WORK = 4  # sampling takes at most a fifth of a core


class Measurement(NamedTuple):
    status: int
    seconds: float
    cpu_seconds: float  # of the process and the children that it waited for
    peak_bytes: int | None


def tree_pss(root: psutil.Process) -> int:
    """Parents come first: a child that ends in between is then left out, and no page counts twice."""
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(command: Sequence[Any], memory: bool = True, **popen: Any) -> Measurement:
    """Run `command` to its end. `popen` goes to subprocess.Popen."""
    peak, done = 0, threading.Event()

    def sample(root: psutil.Process) -> None:
        nonlocal peak
        pause = LEAST_PAUSE
        while not done.wait(pause):
            before = time.thread_time()
            peak = max(peak, tree_pss(root))
            pause = max(LEAST_PAUSE, PAUSE_PER_WORK * (time.thread_time() - before))

    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], **popen) as process:
        if memory:
            threading.Thread(target=sample, args=[psutil.Process(process.pid)], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        done.set()
        process.returncode = os.waitstatus_to_exitcode(status)
    return Measurement(process.returncode, seconds, usage.ru_utime + usage.ru_stime, peak if memory else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--time-only", action="store_true", help="do not sample memory")
    parser.add_argument("command", nargs="+", metavar="COMMAND")
    flags = parser.parse_args()
    try:
        result = measure(flags.command, memory=not flags.time_only)
    except OSError as error:
        parser.error(f"cannot run {flags.command[0]}: {error.strerror}")
    peak = "" if result.peak_bytes is None else f", peak PSS {result.peak_bytes / 2**20:,.0f} MiB"
    print(f"wall {result.seconds:.2f} s, CPU {result.cpu_seconds:.2f} s{peak}", file=sys.stderr)
    return result.status if result.status >= 0 else 128 - result.status


if __name__ == "__main__":
    sys.exit(main())
