"""The seam between jobs and whatever runs their tasks. Another engine is one more `Backend`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from bpe_scale.runtime.progress import Advance


class Call(NamedTuple):
    """One task. Arguments and result are small and picklable; data travels in files. It may run twice."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    name: str  # what an error calls it, such as the shard
    size: int  # its share of the progress bar, in bytes


class Backend(Protocol):
    def __call__(self, calls: Sequence[Call], workers: int, advance: Advance) -> list[Any]:
        """Run every call, at most `workers` at once on a machine. Return the results in order.

        A call whose worker dies is tried once more. The first error ends the others and is raised.
        """
