"""Estimate the time of the merging phase on more cores than this machine has.

    bpe-scale count --shards corpus/mix --out counts
    python scripts/bench/merging.py counts --cores 1 2 16 64

The learner cuts its work as it would for that many threads, and one thread then runs every task and records
its CPU time. Between two barriers, each task goes to the core that is free first, and the step lasts until
the last core is done. What Python does between steps is serial. The estimate leaves out what cores cost each
other in memory bandwidth and cache misses, so compare its figure for 2 cores with the benchmark's `merging`.
"""

import argparse
import heapq
import tempfile
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import thread_time
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from bpe_scale.settings import ID_BITS, Mixing
from bpe_scale.training.count.runs import PARTITIONS
from bpe_scale.training.merge import batches, loading, team
from bpe_scale.training.merge.cells import State, ThreadArrays
from bpe_scale.training.merge.learner import Capacity, Goal, Learner
from bpe_scale.training.merge.pairs import Floor
from bpe_scale.training.merge.symbols import ByteAlphabet
from bpe_scale.training.rounds import passes
from bpe_scale.training.stored_counts import StoredData

MEMORY = 8 << 30
BARRIER = 2e-6  # seconds, assumed: a few cache lines pass between cores
STEPS = {batches.CHOOSING: "choosing", batches.REWRITING: "rewriting", batches.RECOUNTING: "recounting"}


class Recorder:
    """Stands in for the learner's thread pool and for its kernel."""

    def __init__(self) -> None:
        self.steps: list[tuple[str, list[float]]] = []  # each with the seconds of its tasks
        self._work, self._since, self._first = batches.work, thread_time(), -1

    def end_serial_work(self) -> None:
        self.steps.append(("Python", [thread_time() - self._since]))

    def _timed(self, task: Callable[[], Any]) -> Any:
        began = thread_time()
        result = task()
        self._since = thread_time()
        self.steps[-1][1].append(self._since - began)
        return result

    def map(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        self.end_serial_work()
        self.steps.append(("loading", []))
        return [self._timed(partial(function, *each)) for each in zip(*arguments, strict=False)]

    def bind(self, state: State, scratch: ThreadArrays, _: int) -> Callable[[], int]:
        one_task = self._work.bind(state, scratch, 1)

        def work() -> int:
            if state.team.stopped:
                return team.STOPPED
            if state.team.first != self._first:
                self._first = state.team.first
                self.end_serial_work()
                self.steps.append((STEPS[state.status.step], []))
            return self._timed(one_task)

        return work


def record(table: list[passes.TableFile], symbols: int, threads: int) -> list[tuple[str, list[float]]]:
    ids = np.arange(256, dtype=np.int32)
    alphabet, pairs = ByteAlphabet(ids), (ids.astype(np.int64)[:, None] << ID_BITS | ids).ravel()
    tokens, capacity = [bytes([id]) for id in range(256)], Capacity.within(MEMORY, symbols, symbols - 256)
    recorder, cells = Recorder(), sum(file.cells for file in table)
    with (
        patch.object(loading, "ThreadPoolExecutor", lambda _: nullcontext(recorder)),
        patch.object(batches, "work", SimpleNamespace(bind=recorder.bind)),
        patch.object(team, "helping", lambda _: nullcontext(lambda: None)),
    ):
        learner = Learner(cells, tokens, Goal(symbols, 2, 1 << 20), capacity, Floor(2), threads)
        learner.load([loading.Input(passes.read_sequences(f, alphabet), f.cells) for f in table], pairs)
        learner.run(lambda _: None)
    recorder.end_serial_work()
    return recorder.steps


def span(tasks: list[float], cores: int) -> float:
    free_at = [0.0] * cores
    for seconds in tasks:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at) + (BARRIER if cores > 1 else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", help="a folder that `count` wrote")
    parser.add_argument("--vocab-size", type=int, default=32768)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2, 16, 64])
    flags = parser.parse_args()
    sources, names = (
        StoredData(flags.counts, None, Mixing()).sources,
        ["Python", "loading", *STEPS.values()],
    )
    print(f"{'cores':>5}", *(f"{name:>10}" for name in [*names, "seconds", "serial"]))
    with tempfile.TemporaryDirectory() as folder:
        table = [
            passes.join(sources, range(number, number + 1), MEMORY, Path(folder, str(number)), 1)
            for number in range(PARTITIONS)
        ]
        for cores in flags.cores:
            took = dict.fromkeys(names, 0.0)
            for name, tasks in record(table, flags.vocab_size, cores):
                took[name] += span(tasks, cores)
            figures = *took.values(), sum(took.values()), took["Python"] + took["choosing"]
            print(f"{cores:>5}", *(f"{seconds:10.2f}" for seconds in figures))


if __name__ == "__main__":
    main()
