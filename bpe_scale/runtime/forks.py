"""Keep forks away from the moments that a child could not recover from.

A child has only the thread that forked. A lock that another thread held then stays held in it for good:
a module's import lock, LLVM's or a progress bar's. So we take those only inside `no_fork`, and every fork in
the process, ours or the host program's, waits for that block to end.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def no_fork() -> Iterator[None]:
    """No other thread forks, or enters such a block, until this one ends."""
    with _lock:
        yield


def _renew_lock() -> None:
    """A worker that is forked inside a block never leaves it, and its threads must not wait for that."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(
    before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_renew_lock
)
