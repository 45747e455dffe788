"""A cached property that takes no lock.

In Python 3.11, `functools.cached_property` holds one lock for all instances while it computes. A process
that forks at that moment leaves its child a lock that nobody will release.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Computed on first use and then kept. Two threads may both compute it, and both get the first result."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
