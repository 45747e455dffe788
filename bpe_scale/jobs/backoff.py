"""Run fewer workers, or give their readers more memory, when reading finds more than planning saw."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bpe_scale.corpus.shards import ReaderNeedsMemory
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.execution.budget import Budget, Share

log = logging.getLogger(__name__)


class Backoff:
    def __init__(self, budget: Budget, least: Callable[[int], int]) -> None:
        """`least` gives what one worker needs, from what its reader is known to need."""
        self._budget, self._least = budget, least
        self.reader_memory = 0
        self.most_workers: int | None = None

    def share(self, tasks: int) -> Share:
        return self._budget.share(self._least(self.reader_memory), min(tasks, self.most_workers or tasks))

    @contextmanager
    def retrying(self, share: Share) -> Iterator[None]:
        """End the block quietly if it ran short of memory and the next share can have more."""
        try:
            yield
        except ReaderNeedsMemory as need:
            try:
                self._budget.require(self._least(need.memory))
            except BpeError as refusal:
                raise BpeError(f"{need} {refusal}") from None
            log.debug("%s Planning again.", need)
            ample = need.memory * 5 // 4  # so that pages which grow little by little cost few new starts
            self.reader_memory = ample if self._budget.allows(self._least(ample)) else need.memory
        except DocumentTooLarge:
            if share.workers == 1:
                raise
            self.most_workers = share.workers // 2
            log.warning(
                "A long document needs more memory. Going on with fewer workers: %d.", self.most_workers
            )
