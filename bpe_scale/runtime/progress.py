"""Progress bars, and the way a running task moves one."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

Advance = Callable[[int], object]
listener: ContextVar[Advance | None] = ContextVar("listener", default=None)


def advance(amount: int) -> None:
    """Called by a task: this much more of its size is done. Whatever it leaves out is added at its end."""
    if report := listener.get():
        report(amount)


@contextmanager
def progress_bar(label: str, total: int, quiet: bool = False, unit: str = "B") -> Iterator[Advance]:
    """A long step: it shows a bar if standard error is a terminal, and logs its time."""
    began = time.perf_counter()
    if quiet or not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
    else:
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # its thread would not survive a fork
        with tqdm(desc=label, total=total, unit=unit, unit_scale=True, leave=False) as bar:
            yield bar.update
    log.debug("Phase %s took %.3f s.", label, time.perf_counter() - began)
