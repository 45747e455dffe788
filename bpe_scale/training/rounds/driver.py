"""Learn merges from a table of any size, exactly, in rounds. docs/algorithm.md has the argument.

A round ranks the pairs, cuts the chunks at every pair below a floor until the fragments fit in memory,
and lets the learner merge down to that floor. A table that fits is not cut.

Say "then" occurs 5 times, "other" 4 times and "no" 3 times. With the floor at a count of 9, only (t, h) and
(h, e) are kept, and all that is left is the fragment "the", 9 times. From it the learner makes "he" and
"the". The next round applies those merges to the whole chunks, and ranks the pairs that they have then.
"""

import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.machine import MIB
from bpe_scale.native.kernels import I64
from bpe_scale.native.records import allocate
from bpe_scale.progress import progress_bar
from bpe_scale.settings import ID_BITS, ID_MASK, MAX_VOCAB_BYTES
from bpe_scale.store.files import explained, read_sealed, write_sealed
from bpe_scale.training.count.counter import LEAST_BYTES, LEAST_MEMORY
from bpe_scale.training.merge.learner import NO_MERGES, Capacity, Goal, Learned, Learner, merge_rows, spell
from bpe_scale.training.merge.loading import Input
from bpe_scale.training.merge.pairs import Floor, Ranked, best_of
from bpe_scale.training.merge.symbols import Alphabet
from bpe_scale.training.rounds import passes
from bpe_scale.training.rounds.passes import TableFile, WorkerPool
from bpe_scale.training.rounds.sieve import OPEN, Sieve, buckets_for, sieve_of

ROW_BYTES = 28  # that a pass needs for each symbol of the longest row
RANKED_BYTES = 160  # and for each ranked pair
SPELLING_BYTES = 180  # and for each token, where ranking looks at scripts

log = logging.getLogger(__name__)


def least_pass_memory(symbols: int, longest: int = 0) -> int:
    """What a worker needs under the smallest budget, where the longest chunk has that many bytes."""
    return LEAST_MEMORY + 128 * symbols + max(8 * MIB, ROW_BYTES * longest + MIB)


class Rounds:
    """The merges so far and the table that they are learned from, kept in `folder` after every round.

    Symbols are numbered on from `tokens`, which has the bytes of each that there is at the start.
    Without an `alphabet`, the table must hold ids.
    """

    def __init__(
        self, folder: Path, pool: WorkerPool, tokens: Sequence[bytes], alphabet: Alphabet | None = None
    ) -> None:
        self._folder, self._pool, self._alphabet = folder, pool, alphabet
        self.tokens = [*tokens]
        self._checkpoint = folder / "checkpoint.json"
        self.table: list[TableFile] = []
        self.merges: Learned = NO_MERGES
        self.distinct = self.rounds = 0
        self._applied = 0  # how many of the merges the table has seen
        self._depth = 0.0  # the best pair's count divided by the floor's, as last seen to fit
        self.exhausted = False
        if self._checkpoint.exists():
            self._resume()

    def start(self, make_table: Callable[[Path], list[TableFile]]) -> None:
        """Have the table made in the folder given, unless an earlier run left one."""
        if not self.table:
            self.table = make_table(self._new_folder())
            self.distinct = sum(file.rows for file in self.table)
            self._save()

    def learn(self, goal: Goal, capacity: Capacity, threads: int = 1) -> None:
        """Add merges until the goal is reached or no pair is frequent enough."""
        while not self.exhausted and len(self.tokens) < goal.symbols:
            self._add(self.next_merges(goal, capacity, threads))
            self.rounds += 1
            log.debug("Round %d ends at %d merges.", self.rounds, len(self.merges))
            self._save()

    def next_merges(self, goal: Goal, capacity: Capacity, threads: int) -> Learned:
        """One round's."""

        def learn(table: list[TableFile], pairs: I64, floor: Floor) -> Learned:
            with progress_bar("merging", goal.symbols, self._pool.engine.quiet, " tokens") as advance:
                advance(len(self.tokens))
                learner = Learner(_cells(table), self.tokens, goal, capacity, floor, threads)
                learner.load([Input(passes.read_sequences(f, self._alphabet), f.cells) for f in table], pairs)
                merges, self.exhausted = learner.run(advance)
            return merges

        merges, floor = NO_MERGES, Floor(goal.min_frequency)
        if (pairs := self._alphabet_pairs(goal, capacity)) is not None:
            merges = learn(self.table, pairs, floor)
        if len(merges) or self.exhausted:
            return merges
        # A cut must keep frequent pairs outside the scripts: "OK" is refused, but "拉O" and "K" may merge.
        is_cut, keep = _cells(self.table) > capacity.cells, capacity.ranked(goal.symbols)
        ranked, complete = self._rank(goal._replace(scripts=None) if is_cut else goal, keep)
        table, kept = self._fit(ranked, capacity.cells)
        if kept:
            if not complete or kept < len(ranked.pairs):
                floor = Floor(int(ranked.counts[kept - 1]), int(ranked.pairs[kept - 1]))
            merges = learn(table, ranked.pairs[:kept], floor)
        if len(merges):
            return merges
        if is_cut and goal.scripts and not complete:  # those pairs may have filled the list
            ranked, complete = self._rank(goal, keep)
        merges = self._merge_directly(ranked, goal)
        while not len(merges) and not complete:  # every ranked pair spells a token that is taken
            keep *= 2
            ranked, complete = self._rank(goal, keep)
            merges = self._merge_directly(ranked, goal)
        self.exhausted |= not len(merges)
        return merges

    def _alphabet_pairs(self, goal: Goal, capacity: Capacity) -> I64 | None:
        """All the pairs that first symbols can make, if they and the table fit. That saves ranking."""
        if len(self.merges) or goal.superwords or not self._alphabet or _cells(self.table) > capacity.cells:
            return None
        ids = self._alphabet.ids.astype(np.int64)
        short = 2 * max(len(self.tokens[id]) for id in ids) <= goal.max_token_bytes
        fit = len(ids) ** 2 + 2 * goal.symbols <= capacity.pairs
        return (ids[:, None] << ID_BITS | ids).ravel() if short and fit else None

    def _merge_directly(self, ranked: Ranked, goal: Goal) -> Learned:
        """The best pair needs no learner, so a round advances even where its fragments do not fit."""
        for pair, count in zip(map(int, ranked.pairs), map(int, ranked.counts), strict=True):
            if goal.allows(spell(self.tokens, pair)):
                return np.array([[pair >> ID_BITS, pair & ID_MASK, count]])
        return NO_MERGES

    def _rank(self, goal: Goal, keep: int) -> tuple[Ranked, bool]:
        """Bring the table up to date. Return its best pairs in order, and whether no others count."""
        folder, lengths = self._new_folder(), np.array([*map(len, self.tokens)], np.int32)
        merges = merge_rows(self.merges[self._applied :], len(self.tokens))
        text = np.frombuffer(b"".join(self.tokens if goal.scripts else ()), np.uint8)
        shapes = goal.shapes(self.tokens)
        known = passes.save_arrays(
            folder / "symbols", merges=merges, lengths=lengths, shapes=shapes, text=text
        )
        other = ROW_BYTES * self.longest + 64 * len(merges) + 40 * len(lengths) + len(text)
        buckets = min(buckets_for(keep), LEAST_BYTES // 8)  # they take the place of a task's table
        sieve = OPEN
        if (
            len(merges) or min(_cells(self.table), len(lengths) ** 2) > 8 * buckets
        ):  # fewer pairs need no sieve
            totals = self._apply_merges(folder, known, buckets, other)
            if not goal.scripts:  # the best pairs in those may be far down the whole ranking
                sieve = sieve_of(totals, keep + 1, goal.min_frequency)
            del totals
        self._save(also=folder)
        ranked = self._best_pairs(folder, known, goal, keep + 1, sieve, len(text))
        if 4 * len(ranked.pairs) < keep and sieve.least > goal.min_frequency:  # the counts are too even
            ranked = self._best_pairs(folder, known, goal, keep + 1, sieve := OPEN, len(text))
        order = np.lexsort((ranked.pairs, -ranked.counts))[:keep]
        log.debug("%d pairs are ranked, through a sieve at a count of %d.", len(order), sieve.least)
        complete = len(ranked.pairs) <= keep and sieve.least <= goal.min_frequency
        return Ranked(ranked.pairs[order], ranked.counts[order]), complete

    def _apply_merges(self, folder: Path, known: Path, buckets: int, other: int) -> I64:
        """Bring the table up to date. Return its pairs' totals in that many buckets."""
        sources, files = self._pool.over_files(
            "applying", passes.apply_merges, self.table, folder, self._alphabet, known, buckets, other=other
        )
        self.table, self._applied = [*chain.from_iterable(files)], len(self.merges)
        totals = allocate(buckets, np.int64)
        for source in sources:
            totals += passes.load_arrays(source.path)["totals"]
            source.path.unlink()
        return totals

    def _best_pairs(
        self, folder: Path, known: Path, goal: Goal, keep: int, sieve: Sieve, text: int
    ) -> Ranked:
        """Of those that the sieve is sure to pass. `text` is the size of the tokens that `known` holds."""
        pool, bits = self._pool, passes.save_arrays(folder / "sieve", bits=sieve.bits)
        other = ROW_BYTES * self.longest + len(sieve.bits)
        sources, _ = pool.over_files(
            "pairs", passes.count_pairs, self.table, folder, self._alphabet, bits, other=other
        )
        # The set of taken tokens can be large.
        limits = goal._replace(taken=frozenset(), min_frequency=max(goal.min_frequency, sieve.least))
        other = RANKED_BYTES * keep + (2 * text + SPELLING_BYTES * len(self.tokens) if goal.scripts else 0)
        ranked = best_of([], keep)
        for path in pool.over_partitions(
            "ranking", passes.rank_pairs, sources, folder, known, limits, keep, other=other
        ):
            ranked = best_of([ranked, Ranked(**passes.load_arrays(path))], keep)
            path.unlink()
        for source in sources:
            source.path.unlink()
        return ranked

    def _fit(self, ranked: Ranked, room: int) -> tuple[list[TableFile], int]:
        """Fragments that fit, and how many of the ranked pairs they keep: 0 if not even the best."""
        table = self.table
        if _cells(table) <= room or not len(ranked.pairs):
            return table, len(ranked.pairs)
        kept = len(ranked.pairs) + 1  # the whole table counts as a first try
        # The fragments grow about as the square of the depth, and a depth of 16 keeps a fifth of a table.
        depth = self._depth or 16 * (5 * room / _cells(table)) ** 0.5
        while _cells(table) > room:
            within_depth = int(np.count_nonzero(ranked.counts * depth >= ranked.counts[0]))
            fewer = kept * 7 // 8  # each try drops at least an eighth, so the tries end
            kept = min(max(1, within_depth), fewer)
            if not kept:
                return [], 0
            table = self._cut(table, ranked.pairs[:kept])
            depth *= min(4.0, (0.75 * room / max(1, _cells(table))) ** 0.5)
            log.debug("%d pairs leave %d cells, with room for %d.", kept, _cells(table), room)
        self._depth = min(max(depth, 1.0), 1e9)
        return table, kept

    def _cut(self, table: Sequence[TableFile], pairs: I64) -> list[TableFile]:
        folder, pool = self._new_folder(), self._pool
        kept = passes.save_arrays(folder / "kept", pairs=pairs)
        other = ROW_BYTES * self.longest + 2 * RANKED_BYTES * len(pairs)
        sources, _ = pool.over_files("cutting", passes.cut, table, folder, self._alphabet, kept, other=other)
        files = pool.over_partitions(
            "joining", passes.join, sources, folder, 4, other=ROW_BYTES * self.longest
        )
        for source in sources:
            source.path.unlink()
        return files

    @property
    def longest(self) -> int:
        """The length of the table's longest row."""
        return max(file.longest for file in self.table)

    def _add(self, merges: Learned) -> None:
        tokens, room = self.tokens, MAX_VOCAB_BYTES - sum(map(len, self.tokens))
        for left, right in zip(*merges.T[:2].tolist(), strict=True):
            tokens.append(token := tokens[left] + tokens[right])
            if (room := room - len(token)) < 0:
                raise BpeError(
                    f"The tokens come to over {MAX_VOCAB_BYTES:,} bytes, as they do when long chunks repeat. "
                    "Limit their length with --max-token-bytes."
                )
        self.merges = np.vstack([self.merges, merges])

    def _new_folder(self) -> Path:
        """Never one that was used before, where a killed job's tasks might still be writing."""
        with explained(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="pass-", dir=self._folder))
            shutil.copymode(self._folder, folder)
        return folder

    def _save(self, also: Path | None = None) -> None:
        """Write the checkpoint, and delete every folder that it does not need."""
        table = [(str(file.path.relative_to(self._folder)), *file[1:]) for file in self.table]
        progress = self.distinct, self.rounds, self._applied, self._depth, self.exhausted
        merges = " ".join(map(str, self.merges.ravel().tolist()))
        write_sealed(self._checkpoint, {"table": table, "progress": progress, "merges": merges})
        for folder in {*self._folder.glob("pass-*")} - {also, *(file.path.parent for file in self.table)}:
            shutil.rmtree(folder, ignore_errors=True)

    def _resume(self) -> None:
        saved = read_sealed(self._checkpoint)
        table = [TableFile(self._folder / path, *rest) for path, *rest in saved["table"]] if saved else []
        if not (saved and all(p.path.exists() for p in table)) or self._pool.damaged(passes.is_intact, table):
            log.warning("The checkpoint in %s fails its check, so merging starts again.", self._folder)
            return
        self.table = table
        self.distinct, self.rounds, self._applied, self._depth, self.exhausted = saved["progress"]
        self._add(np.array(saved["merges"].split(), np.int64).reshape(-1, 3))
        log.info("Resuming after round %d, with %d merges.", self.rounds, len(self.merges))


def _cells(table: Sequence[TableFile]) -> int:
    return sum(file.cells for file in table)
