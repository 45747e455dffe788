"""Keep forks away from the moments that a child could not recover from.

A child has only the thread that forked. A lock that another thread held then stays held in it for good:
a module's import lock or a progress bar's. So we take those only inside `no_fork`, and every fork in
the process, ours or the host program's, waits for that block to end.
"""

# These two take locks of their own before a fork, and the last hook to be registered runs first. A fork must
# not hold their locks while it waits for ours, since a block may need them to end.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, Generic, TypeVar

from bpe_scale.errors import BpeError

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

Value = TypeVar("Value")


def no_fork() -> AbstractContextManager[object]:
    """No other thread forks, or enters such a block, until this one ends. The block must not fork either.

    It is the bare lock, since Ctrl-C inside a context manager that is written in Python could leave it held.
    """
    return _lock


def imported(module: str, if_missing: str | None = None) -> Any:
    """A module that only some uses need. `if_missing` is the refusal for a package that is an extra."""
    try:
        with no_fork():
            return import_module(module)
    except ImportError:
        if if_missing is None:
            raise
        raise BpeError(if_missing) from None


class lazy(Generic[Value]):
    """A cached property with no lock. Two threads may both compute it, and both get the first result.

    In Python 3.11, `functools.cached_property` holds one lock for all instances while it computes.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
