"""The steps that `train`, `extend` and `prune` share: recognize a finished job, or count, mix and save."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.formats import folder as stored
from bpe_scale.jobs.options import ExtendOptions, PruneOptions, TrainOptions
from bpe_scale.model.model import Model
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import open_engine
from bpe_scale.runner.task_input import REUSED, corpus_summary
from bpe_scale.store.buckets import BucketPath, StoredPath, output_path, shown_path
from bpe_scale.store.files import STATE, fingerprint, remove_tree
from bpe_scale.store.locks import workspace
from bpe_scale.training.count.data import UPLOADED_RUNS, TrainingData
from bpe_scale.training.stages import Make, Trainer

if TYPE_CHECKING:
    from bpe_scale.encoding.families.wordpiece.words import Normalizing

log = logging.getLogger(__name__)


class TokenizerJob:
    def __init__(
        self,
        options: TrainOptions | ExtendOptions | PruneOptions,
        data: Sequence[TrainingData],
        identity: object,
        settings: dict[str, Any],
        normalizing: "Normalizing | None" = None,
    ) -> None:
        """`data` is the corpus under each rule that splits it.

        `identity` is whatever decides the result beside the first of those and the settings.
        `normalizing` is that of a WordPiece model.
        """
        self._options, self._data, self._mixer = options, data, None
        self._out = None if options.out is None else output_path(options.out)
        if options.by is not None:
            with no_fork():
                from bpe_scale.training.mixing import Mixer
            self._mixer = Mixer(options, options.column, self._out, normalizing)
            settings = settings | self._mixer.settings
        self._key = fingerprint(data[0].key, identity, settings)
        self.facts: dict[str, Any] = {"job": self._key, "settings": settings}  # for the manifest
        self._reused = len(data[0].keys)

    def check(self, budget: Budget, size: int, least: int) -> None:
        """Refuse now a budget that is too small, for a model of that size whose passes need `least` bytes."""
        for each in self._data:  # only a cluster's runs go by way of a bucket
            each.check(budget, least, runs_in=None if self._options.cluster is None else self._out)
        if self._mixer and self._mixer.parallel:
            self._mixer.parallel.check(budget, size)

    def is_finished(
        self, stored_facts: Callable[[StoredPath], dict[str, Any] | None] = stored.stored_facts
    ) -> bool:
        if not (self._out and (facts := stored_facts(self._out)) and facts.get("job") == self._key):
            return False
        log.info("%s already holds this tokenizer.", self._out)
        # Opening the workspace clears what a job left that was killed just after saving.
        with suppress(BpeError), workspace(self._out, self._options, "work"):  # the folder may be read-only
            self._remove_uploads()
        self.facts = facts
        return True

    def run(self, budget: Budget, make: Make, save: Callable[..., None] = stored.save_folder) -> Model:
        out, options, data = self._out, self._options, self._data[0]
        if isinstance(out, BucketPath):  # find out now, and not after hours, whether it can be written to
            (probe := out / STATE / "probe").write_bytes(b"\n")
            probe.unlink()
        with workspace(out, options, "work" if out else self._key) as work, open_engine(options) as engine:
            trainer = Trainer(work, self._key, engine.near(out), budget, counting=engine)
            if self._mixer and self._mixer.parallel:  # its faults show before a long count
                self._mixer.parallel.measure(trainer)
            counts = trainer.count(data)
            corpus = corpus_summary(data.shards, counts.receipts)
            self._reused = corpus.pop(REUSED)
            made = self._mixer.run(trainer, counts, make) if self._mixer else make(trainer)
            self.facts["summary"] = corpus | made.summary
            if out:
                save(made.model, out, options.overwrite, self.facts, made.files())
        self._remove_uploads()
        return made.model

    def summary(self, began: float) -> dict[str, Any]:
        return {
            **self.facts["summary"],
            REUSED: self._reused,
            **({"sources": self._data[0].folders} if self._data[0].folders else {}),
            "seconds": time.perf_counter() - began,
            "output": self._options.out and shown_path(self._options.out),
        }

    def _remove_uploads(self) -> None:
        if isinstance(self._out, BucketPath):
            remove_tree(self._out / UPLOADED_RUNS)
