"""Training is a list of stages. Each learns merges from weighted counts, on top of a start, up to a goal.

`train` is one stage from an alphabet, and with superwords a second from the first one's model. `extend` is
one from a base model, which its search learns again with larger goals.
`prune` learns nothing, and takes its tokens' counts from the same weighted counts.
"""

import copy
import logging
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.groups import Name
from bpe_scale.errors import BpeError
from bpe_scale.machine import MIB, usable_cores
from bpe_scale.model.model import Model
from bpe_scale.runner.budget import WORKER_BYTES, Budget
from bpe_scale.runner.engine import Engine
from bpe_scale.settings import Learning
from bpe_scale.store.files import explained, fingerprint, remove_tree
from bpe_scale.store.outputs import Receipt
from bpe_scale.training.count.data import MOST_WEIGHTED_BYTES, Counted, ShardData, TrainingData, entries_of
from bpe_scale.training.count.runs import Source
from bpe_scale.training.merge.learner import LEAST_PAIRS, THREAD_SYMBOL_BYTES, Capacity, Goal
from bpe_scale.training.merge.symbols import Alphabet
from bpe_scale.training.rounds import passes
from bpe_scale.training.rounds.driver import RANKED_BYTES, Rounds, least_pass_memory
from bpe_scale.training.rounds.passes import TableFile, WorkerPool

HELD_PER_TOKEN = 600  # bytes of Python objects that the coordinator comes to hold, the saved files included
THREAD_BYTES = 12 * MIB  # for the block of the table that a thread is loading

log = logging.getLogger(__name__)


def least_learning_memory(symbols: int, longest: int = 0) -> int:
    return max(Capacity.least_memory(symbols), least_pass_memory(symbols, longest))


class WeightedCounts(NamedTuple):
    """How often each chunk of the data occurs."""

    sources: list[Source]  # a chunk may stand in several
    entries: list[Receipt]  # each source's totals, before its weight
    receipts: list[Receipt]  # each task's
    folder: Path  # for the files that are made from them
    table: Sequence[TableFile] = ()  # each chunk once, after `Trainer.joined`
    mean_weight: float = 1  # of a byte of the text, under the mixture of `--by`

    def unweighted(self, count: int) -> int:
        """What a count would be in a text of the corpus's size with the mixture's shares."""
        return count if self.mean_weight == 1 else round(count / self.mean_weight)


class Made(NamedTuple):
    """What a job's stages make under one mixture."""

    model: Model
    summary: dict[str, Any]
    files: Callable[[], dict[str, bytes]] = dict  # to save beside the model


class Trainer:
    """Runs one job's stages within its budget, and keeps in `work` what they need to resume."""

    def __init__(self, work: Path, key: str, engine: Engine, budget: Budget, counting: Engine) -> None:
        """`counting` reads the corpus. Unlike those of `engine`, its workers need not see `work`."""
        self._work, self._counting, self.folder = work, counting, _sole_folder(work, key)
        self.budget, self.pool = budget, WorkerPool(engine, budget.share)
        self._counted: dict[TrainingData, Counted] = {}
        self._weights: dict[Name, int] = {}

    def branch(self, weights: dict[Name, int]) -> "Trainer":
        """A trainer that learns anew with those weights for the groups. What either counts serves both."""
        branch = copy.copy(self)
        branch.folder, branch._weights = _sole_folder(self.folder, fingerprint(*weights.values())), weights
        branch.budget = copy.copy(self.budget)  # what its stages hold is free again when it is dropped
        branch.pool = WorkerPool(self.pool.engine, branch.budget.share)
        return branch

    def count(self, data: TrainingData, name: str = "counts") -> WeightedCounts:
        """The runs also serve a later job with other settings, if this one does not finish."""
        if data not in self._counted:
            engine = self._counting if isinstance(data, ShardData) else self.pool.engine
            self._counted[data] = data.count(self._work / name, engine, self.budget)
        sources, receipts = self._counted[data]
        counts = WeightedCounts(sources, entries_of(receipts), receipts, self.folder / name)
        if not self._weights:
            return counts
        weights = [self._weights.get(entry["value"], 1) for entry in counts.entries]
        sizes = [entry["bytes"] for entry in counts.entries]
        if (weighted := sum(map(operator.mul, weights, sizes))) >= MOST_WEIGHTED_BYTES:
            raise BpeError(
                "The mixture needs weights too far apart for 64-bit counts. Ask for more even shares."
            )
        sources = [source._replace(weight=weight) for source, weight in zip(sources, weights, strict=True)]
        return counts._replace(sources=sources, mean_weight=weighted / sum(sizes))

    def joined(self, counts: WeightedCounts) -> WeightedCounts:
        remove_tree(counts.folder)
        with explained(counts.folder):
            counts.folder.mkdir(parents=True, exist_ok=True)
        table = self._join(counts, counts.folder)
        self.budget.note_text_size(max(file.longest for file in table))
        return counts._replace(table=table)

    def start(self, counts: WeightedCounts, tokens: Sequence[bytes], alphabet: Alphabet) -> Rounds:
        """A stage that starts from an alphabet. `tables.start_from_model` is the other kind."""
        rounds = Rounds(self.folder / "merges", self.pool, tokens, alphabet)
        rounds.start(partial(self._join, counts))
        require_text(rounds.distinct)
        self.budget.note_text_size(rounds.longest)
        return rounds

    def learn(self, rounds: Rounds, goal: Goal) -> None:
        """Learning is greedy, so a stage that is learned again with a larger size carries on."""
        budget, each = self.budget, THREAD_BYTES + THREAD_SYMBOL_BYTES * goal.symbols
        # Further threads may take an eighth of the memory that the learner can spare.
        fitting = 1 + (budget.free - Capacity.least_memory(goal.symbols)) // 8 // each
        threads = min(budget.workers, usable_cores(), fitting)
        capacity = Capacity.within(
            budget.free - (threads - 1) * each, goal.symbols, goal.symbols - len(rounds.tokens)
        )
        # A pass holds the ranked pairs beside the longest row, so those must not take all of a larger budget.
        spare = max(budget.free - WORKER_BYTES - least_pass_memory(goal.symbols, rounds.longest), 0)
        pairs = min(capacity.pairs, 2 * goal.symbols + LEAST_PAIRS + spare // RANKED_BYTES)
        goal = goal._replace(min_frequency=min(max(1, goal.min_frequency), MOST_WEIGHTED_BYTES))
        rounds.learn(goal, capacity._replace(pairs=pairs), threads)

    def _join(self, counts: WeightedCounts, out: Path) -> list[TableFile]:
        return self.pool.over_partitions("joining", passes.join, counts.sources, out, 1, other=0)


Make = Callable[[Trainer], Made]


def _sole_folder(parent: Path, key: str) -> Path:
    """Those of other jobs or mixtures go, so the disk holds the rounds of one training."""
    folder = parent / f"rounds-{key}"
    for other in {*parent.glob("rounds-*")} - {folder}:
        remove_tree(other)
    return folder


def require_text(distinct: int) -> None:
    if not distinct:
        raise BpeError("The corpus holds no text to learn from. Check --shards and --column.")


def warn_of_early_stop(
    reached: int,
    wanted: int,
    tokens: Iterable[bytes | None],
    limits: Learning,
    scripts: Sequence[str] | None = None,
) -> None:
    """The limit on length is named wherever two of `tokens` can add up to more."""
    cause = f"no other pair occurs at least {max(1, limits.min_frequency)} times"
    if scripts:
        cause = f"no other pair in {' or '.join(scripts)} is frequent and short enough"
    elif 2 * (longest := max(map(len, filter(None, tokens)), default=0)) > limits.max_token_bytes:
        cause = (
            f"the longest has {longest:,} bytes, and no other pair that could be merged fits in "
            f"--max-token-bytes {limits.max_token_bytes}"
        )
    log.warning("Learning stopped early at %d of %d tokens: %s.", reached, wanted, cause)
