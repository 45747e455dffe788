"""The corpus of `--parity`, which has the same text in each language, and what it costs under a model."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain

from bpe_scale.corpus.groups import Name
from bpe_scale.encoding.families.wordpiece.words import Normalizing
from bpe_scale.formats.checks import about
from bpe_scale.model.model import Model
from bpe_scale.runner.budget import Budget
from bpe_scale.settings import Paths, Reading
from bpe_scale.store.buckets import StoredPath
from bpe_scale.training.count.data import ShardData, training_rules
from bpe_scale.training.count.grouped import group_totals, label
from bpe_scale.training.count.runs import Source
from bpe_scale.training.count.task_splitter import Splitting
from bpe_scale.training.rounds.passes import TableFile
from bpe_scale.training.stages import Trainer
from bpe_scale.training.tables import chunk_table, least_encoding_memory, tally_table

UNREADABLE = "Cannot use the corpus of --parity"

log = logging.getLogger(__name__)


class ParallelCorpus:
    """It is read whole: the flags that choose rows of the shards would make its languages differ."""

    def __init__(
        self,
        paths: Paths,
        column: str,
        by: str | None,
        out: StoredPath | None,
        normalizing: Normalizing | None,
    ) -> None:
        self._split = partial(ShardData, paths, Reading(column=column), out=out, by=by)
        with about(UNREADABLE):
            self._data = self._split(Splitting(training_rules(None, None)))
        self.key, self._normalizing = self._data.key, normalizing
        self.sizes: dict[Name, int] = {}  # each language's bytes, after `measure`
        self._tables: dict[Name, Sequence[TableFile]] = {}  # each language's chunks, as the models split them
        self._added = Counter[Name]()  # how many added tokens it has beside those

    def check(self, budget: Budget, size: int) -> None:
        self._data.check(budget, also=least_encoding_memory(size))

    def measure(self, trainer: Trainer) -> None:
        with about(UNREADABLE):
            entries = trainer.count(self._data, "parallel").entries
        documents = group_totals(entries, "documents")
        fewest, most = min(documents, key=documents.__getitem__), max(documents, key=documents.__getitem__)
        if documents[fewest] != documents[most]:
            log.warning(
                "--parity needs the same text in each language, but has %d documents in %r and %d in %r. "
                "A language that lacks some of the text will seem cheaper than it is.",
                *(documents[fewest], label(fewest), documents[most], label(most)),
            )
        self.sizes = group_totals(entries, "bytes")

    def tokens(self, trainer: Trainer, model: Model) -> dict[Name, int]:
        """Each language's tokens. All the models of a job split text alike."""
        if not self._tables:
            self._count(trainer, model)
        _, found = tally_table(trainer.pool, [*chain(*self._tables.values())], model, trainer.folder)
        return {
            name: self._added[name] + sum(found[file.path] for file in table)
            for name, table in self._tables.items()
        }

    def _count(self, trainer: Trainer, model: Model) -> None:
        rules = model.splitting if self._normalizing is None else model.rules
        with about(UNREADABLE):
            data = self._split(Splitting(rules, model.byte_ids, model.drops_missing))
            counts = trainer.count(data, "parallel-chunks")
        sources = defaultdict[Name, list[Source]](list)
        for entry, source in zip(counts.entries, counts.sources, strict=True):
            sources[entry["value"]].append(source)
            self._added[entry["value"]] += sum(entry["added"].values())
        for number, (name, runs) in enumerate(sources.items()):
            language = counts._replace(sources=runs, folder=counts.folder / str(number))
            self._tables[name] = chunk_table(trainer, language, self._normalizing).table
