"""Share the batches of one call among threads, and hand back the results in order.

The caller's thread reads the input, takes the results, and works on batches whenever it would otherwise wait.
The other threads start as the input turns out to be long, and end with the call. So there is no pool for a
fork to break, and a small call starts no thread.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from bpe_scale.execution.budget import usable_cores

ITEMS_PER_THREAD = 4  # a new thread starts with an empty cache, so fewer batches do not repay it
AHEAD = 3  # items for each thread that are read before their results are taken
MOST_BY_DEFAULT = 16  # each thread has a cache, and they all take turns at the GIL between kernels

Item = TypeVar("Item")
Result = TypeVar("Result")

_first_process = os.getpid()
_all_cores = threading.Lock()  # held by the call that uses them by default. No call ever waits for it


def map_in_order(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None
) -> Generator[Result, None, None]:
    """As `map`, on up to that many threads. Close the generator to stop them."""
    items = iter(items)
    yield from map(work, islice(items, 1))  # this also builds the tables that the threads will share
    if not (second := [*islice(items, 1)]):
        return
    items = chain(second, items)
    with ExitStack() as stack:
        if workers is None and not _is_worker_process() and _all_cores.acquire(blocking=False):
            stack.callback(_all_cores.release)
            workers = min(usable_cores(), MOST_BY_DEFAULT)
        if workers in (None, 1):
            yield from map(work, items)
        else:
            pool = _Pool(work, workers)
            stack.callback(pool.stop)
            yield from pool.map(items)


def _is_worker_process() -> bool:
    """Whether this process is one of a pool, as in a DataLoader, so that the other cores are taken."""
    names = "multiprocessing", "multiprocess"  # `datasets` uses the second
    pools = filter(None, map(sys.modules.get, names))
    return os.getpid() != _first_process or any(pool.parent_process() for pool in pools)


class _Pool(Generic[Item, Result]):
    """Unlike a ThreadPoolExecutor, it puts the caller's thread to work, and runs while Python shuts down."""

    def __init__(self, work: Callable[[Item], Result], workers: int) -> None:
        self._work, self._workers = work, workers
        self._threads: list[threading.Thread] = []
        self._waiting: SimpleQueue[tuple[Item, Future[Result]] | None] = SimpleQueue()  # None ends a thread

    def map(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        futures: deque[Future[Result]] = deque()
        for count, future in enumerate(self._submitted(items), 1):
            futures.append(future)
            if count % ITEMS_PER_THREAD == 0 and len(self._threads) + 1 < self._workers:
                self._start_thread()
            while futures and (futures[0].done() or len(futures) > AHEAD * (len(self._threads) + 1)):
                yield self._result(futures.popleft())
        while futures:
            yield self._result(futures.popleft())

    def stop(self) -> None:
        """Drop the items that no thread has begun, and wait for the others."""
        with suppress(Empty):
            while True:
                self._waiting.get_nowait()
        self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _submitted(self, items: Iterable[Item]) -> Generator[Future[Result], None, None]:
        """A failure to read an item takes that item's place, so an earlier item's error still comes first."""
        future: Future[Result] = Future()
        try:
            for item in items:
                self._waiting.put((item, future))
                yield future
                future = Future()
        except Exception as error:
            future.set_exception(error)
            yield future

    def _result(self, future: Future[Result]) -> Result:
        with suppress(Empty):
            while not future.done() and (task := self._waiting.get_nowait()):
                self._run(*task, Exception)  # Ctrl-C passes through at once
        return future.result()

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="bpe_scale encoder", daemon=True)
        with suppress(RuntimeError):  # the system allows no more threads, so the others do the work
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        while task := self._waiting.get():
            self._run(*task, BaseException)
        self._waiting.put(None)  # for the next thread

    def _run(self, item: Item, future: Future[Result], caught: type[BaseException]) -> None:
        try:
            future.set_result(self._work(item))
        except caught as error:
            future.set_exception(error)
