"""Progress bars, and the way a running task moves one."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from bpe_scale.forks import no_fork

log = logging.getLogger(__name__)

Advance = Callable[[int], object]
listener: ContextVar[Advance | None] = ContextVar("listener", default=None)
_shown: set[Any] = set()
os.register_at_fork(after_in_child=_shown.clear)  # a worker killed while drawing would keep tqdm's lock


def advance(amount: int) -> None:
    """Called by a task: this much more of its size is done. Whatever it leaves out is added at its end."""
    if report := listener.get():
        report(amount)


def unwatched(amount: int) -> None:
    """The `Advance` of a step that shows no bar. A worker need not send it anything."""


@contextmanager
def progress_bar(label: str, total: int, quiet: bool = False, unit: str = "B") -> Iterator[Advance]:
    """A long step: it shows a bar if standard error is a terminal, and logs its time."""
    began = time.perf_counter()
    log.debug("Phase %s begins.", label)
    if quiet or not (sys.stderr and sys.stderr.isatty()):
        yield unwatched
    else:
        columns = 0
        with suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns
        size = {"ncols": (columns or 80) - 1, "nrows": 24}  # tqdm draws nothing where no size is set
        with no_fork():  # tqdm takes a lock whenever it draws
            from tqdm import tqdm

            unmonitored = type("Bar", (tqdm,), {"monitor_interval": 0})  # its thread would not survive a fork
            bar = unmonitored(desc=label, total=total, unit=unit, unit_scale=True, leave=False, **size)
            _shown.add(bar)

        def advance(amount: int) -> None:
            with no_fork():
                bar.update(amount)

        try:
            yield advance
        finally:
            with no_fork():
                _shown.discard(bar)
                bar.close()
    log.debug("Phase %s took %.3f s.", label, time.perf_counter() - began)


def clear_bars() -> None:
    """Free the terminal's last line for a message. A bar comes back when it next moves."""
    with no_fork():
        for bar in _shown:
            bar.clear()
