"""Pause Python's garbage collector while we make many lists and no cycles, where its passes are waste."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_collections() -> Iterator[None]:
    if not gc.isenabled():  # the program's choice, or another thread's pause, which that thread ends
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.clear()


def _resume_collections() -> None:
    """A forked child does not have the thread that would end the pause."""
    if _pauses:
        gc.enable()
        _pauses.clear()


_pauses: list[None] = []
os.register_at_fork(after_in_child=_resume_collections)
