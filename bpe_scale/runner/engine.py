"""Pick the backend that a job's settings ask for, and run its phases with a progress bar."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from bpe_scale.forks import no_fork
from bpe_scale.progress import progress_bar
from bpe_scale.runner import pool
from bpe_scale.runner.calls import Backend, Call
from bpe_scale.settings import Running
from bpe_scale.store.buckets import BucketPath, StoredPath
from bpe_scale.store.paths import local_path


class Engine(NamedTuple):
    backend: Backend
    quiet: bool
    local: bool  # whether the workers share this machine and its memory budget
    work_dir: str | None = None  # where tasks write before they upload; each machine may have its own

    def run(self, label: str, calls: Sequence[Call], workers: int) -> list[Any]:
        if not calls:
            return []
        with progress_bar(label, sum(call.size for call in calls), self.quiet) as advance:
            return self.backend(calls, workers, advance)

    def near(self, out: StoredPath | None) -> "Engine":
        """For a pass over the job's workspace. With `out` in a bucket, only this machine sees that."""
        return self._replace(backend=pool.run_in_pool, local=True) if isinstance(out, BucketPath) else self


@contextmanager
def open_engine(running: Running) -> Iterator[Engine]:
    """The backend that the settings ask for."""
    given = running.work_dir
    work_dir = None if given is None else str(local_path(given, "--work-dir").absolute())
    if running.cluster is None:
        yield Engine(pool.run_in_pool, running.quiet, True, work_dir)
        return
    with no_fork():
        from bpe_scale.runner.cluster import connect

    with connect(running.cluster) as backend:
        yield Engine(backend, running.quiet, False, work_dir)


def forks_workers(running: Running) -> bool:
    """Whether every worker starts with a copy of this process's memory."""
    return running.cluster is None and pool.START_METHOD == "fork"
