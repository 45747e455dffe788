"""The Dask backend. Only calls and receipts pass through the scheduler; `dask_worker` is the far side.

Dask would fill every thread of a machine whatever the memory budget, and reruns a task that kills its worker
as often as the scheduler's settings say. So each call is pinned to a worker that has a free slot.

With --workers 3, a machine whose workers A and B have 4 threads each has the slots A, B, A. When a call ends,
its slot takes the next. If a poll finds B gone, B's call returns to the queue and the slots are A, A, A.
"""

import functools
import logging
import os
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.progress import Advance
from bpe_scale.runner import dask_worker
from bpe_scale.runner.calls import Backend, Call, CallQueue
from bpe_scale.store.files import explained, temporary_beside

try:
    import distributed
    from distributed.comm.addressing import get_address_host
except ImportError:
    raise BpeError("--cluster needs Dask. Install it with: pip install 'bpe_scale[dask]'") from None

CONNECT_TIMEOUT = 10.0  # seconds
WORKER_TIMEOUT = 30.0  # seconds without any worker; a nanny restarts one in a few
POLL_SECONDS = 0.25  # between requests for the list of workers

log = logging.getLogger(__name__)


@contextmanager
def connect(cluster: Any) -> Iterator[Backend]:
    """`cluster` is a scheduler's address or a `distributed.Client`, which is left open."""
    with ExitStack() as opened:
        client = cluster
        if not isinstance(cluster, distributed.Client):
            client = _open(cluster)
            opened.callback(_close, client)
        elif client.asynchronous or client.status != "running":
            raise BpeError("The Dask client is closed or asynchronous. Give an open, ordinary one.")
        warn_once = functools.cache(log.warning)
        yield lambda calls, workers, advance: _Phase(client, calls, workers).run(advance, warn_once)


def _open(cluster: object) -> Any:
    if not isinstance(cluster, str) or not cluster.strip():  # given nothing, Client starts a cluster
        raise BpeError(f"--cluster is {cluster!r}. Give a scheduler's address or a distributed.Client.")
    if "@" in cluster:  # Dask's error would repeat a part of the password
        raise BpeError("--cluster has a user or password, which Dask does not take. Give tcp://HOST:PORT.")
    try:
        return distributed.Client(cluster, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise BpeError(
            f"Cannot reach a Dask scheduler at {cluster}: {str(error).rstrip('.')}. "
            "Check that it runs, and give its address as tcp://HOST:PORT."
        ) from None


def _close(client: Any) -> None:
    """A client that has lost its scheduler would log a traceback, beside our error that says the same."""
    dask_log, silence = logging.getLogger("distributed.client"), logging.Filter("nothing")
    dask_log.addFilter(silence)
    try:
        with suppress(OSError):
            client.close()
    finally:
        dask_log.removeFilter(silence)


@contextmanager
def _markers(calls: Sequence[Call]) -> Iterator[list[str]]:
    folders = {value.parent for call in calls for value in call.arguments if isinstance(value, Path)}
    markers = [temporary_beside(folder / "cluster") for folder in sorted(folders)]
    with ExitStack() as stack:
        for marker in markers:
            with explained(marker.parent):
                marker.touch()
            stack.callback(marker.unlink, missing_ok=True)
        yield [*map(str, markers)]


class _Phase:
    def __init__(self, client: Any, calls: Sequence[Call], workers: int) -> None:
        self._client, self._calls, self._workers = client, calls, workers
        self._queue = CallQueue(calls)
        self._running: dict[Any, tuple[int, str]] = {}  # each future's call and worker
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: dict[str, int] = {}  # of each worker
        self._free_slots: deque[str] = deque()  # a worker's address for each further call that it may take
        self._last_poll = self._last_worker_seen = time.monotonic()
        self._most_threads = 0  # on one machine

    def run(self, advance: Advance, warn: Callable[..., None]) -> list[Any]:
        self.poll_workers()
        if min(self._most_threads, len(self._calls)) > self._workers:
            idle = "A machine of the cluster has %d threads; --workers and --memory let it use %d."
            warn(idle, self._most_threads, self._workers)
        with _markers(self._calls) as markers:
            try:
                while self._queue.waiting or self._running:
                    while self._queue.waiting and self._free_slots:
                        self._submit(self._queue.waiting.popleft(), self._free_slots.popleft(), markers)
                    with suppress(queue.Empty):
                        if (future := self._ended.get(timeout=POLL_SECONDS)) in self._running:
                            self._collect(future, advance)
                    if time.monotonic() - self._last_poll >= POLL_SECONDS:
                        self.poll_workers()
            finally:  # Dask forgets what has not started. What has, ends when it misses the markers.
                for future in self._running:
                    future.release()
        return self._queue.results

    def poll_workers(self) -> None:
        """Requeue the calls of workers that have gone, and give slots to new ones."""
        with self._calling_scheduler():
            threads = self._client.nthreads()
        self._last_poll = time.monotonic()
        if threads:
            self._last_worker_seen = self._last_poll
        elif self._last_poll - self._last_worker_seen > WORKER_TIMEOUT:
            raise BpeError(
                f"The Dask cluster has had no workers for {WORKER_TIMEOUT:.0f} seconds. "
                "Start some, and run the same command again."
            )
        if threads != self._threads:
            self._threads = threads
            for worker in {worker for _, worker in self._running.values()} - threads.keys():
                self._requeue(worker)
            self._find_slots()

    def _find_slots(self) -> None:
        """A machine's slots go to its workers in turn, since threads of one process share the GIL."""
        busy = Counter(worker for _, worker in self._running.values())
        load, threads = Counter(map(get_address_host, busy.elements())), Counter[str]()
        self._free_slots.clear()
        for thread, worker in sorted((n, w) for w, count in self._threads.items() for n in range(count)):
            machine = get_address_host(worker)
            threads[machine] += 1
            if thread >= busy[worker] and load[machine] < self._workers:
                load[machine] += 1
                self._free_slots.append(worker)
        self._most_threads = max(threads.values(), default=0)

    def _requeue(self, worker: str) -> None:
        lost = {future: index for future, (index, place) in self._running.items() if place == worker}
        self._queue.retry([*lost.values()], f"Dask lost {worker}")
        for future in lost:
            future.release()
            del self._running[future]

    def _submit(self, index: int, worker: str, markers: list[str]) -> None:
        call = self._calls[index]
        arguments = dask_worker.SOURCE_CHECKSUM, markers, call.name, bytes(ForkingPickler.dumps(call))
        key = f"bpe_scale-{os.urandom(16).hex()}"
        with self._calling_scheduler():
            future = self._client.submit(dask_worker.attempt, *arguments, key=key, workers=[worker])
        self._running[future] = index, worker
        future.add_done_callback(self._ended.put)

    def _collect(self, future: Any, advance: Advance) -> None:
        """Take the call's result and free its slot, unless that has yet to arrive or went with its worker."""
        index, worker = self._running[future]
        try:
            result, error = future.result(timeout=8 * POLL_SECONDS)
        except TimeoutError:  # the worker is slow, or the next poll finds it gone
            self._ended.put(future)
            return
        except distributed.KilledWorker:
            self._requeue(worker)
            self._threads.pop(worker, None)
            self._find_slots()
            return
        except CancelledError:
            raise _lost("it cancelled a task") from None
        except Exception as failure:
            cause = str(failure).strip().partition("\n")[0]
            raise BpeError(
                f"Dask cannot start a task on {worker}: {cause}\n{dask_worker.SAME_RELEASE}"
            ) from failure
        if isinstance(error, BpeError):
            error.args = (f"{error}\nThat was on the Dask worker at {worker}.",)
        if error:
            raise error
        del self._running[future]
        future.release()
        self._free_slots.append(worker)
        self._queue.results[index] = result
        advance(self._calls[index].size)

    @contextmanager
    def _calling_scheduler(self) -> Iterator[None]:
        if self._client.status != "running":
            raise _lost(f"the client is {self._client.status}")
        try:
            yield
        except (OSError, RuntimeError, CancelledError, distributed.client.ClosedClientError) as error:
            raise _lost(error) from None


def _lost(cause: object) -> BpeError:
    return BpeError(
        f"Lost the Dask scheduler ({cause}). Once it is back, run the same command again to resume."
    )
