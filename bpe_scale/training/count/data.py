"""What a vocabulary is learned from: shards, texts, or the stored counts of stored_counts.py."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bpe_scale.corpus.groups import Name, check_column
from bpe_scale.corpus.tasks import plan_tasks
from bpe_scale.documents.batch import batches_of
from bpe_scale.documents.iterables import documents_of
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import Engine
from bpe_scale.runner.task_input import TOTALS, TaskInput, add_totals, require_memory
from bpe_scale.runner.tasks import TaskSpec, run_tasks
from bpe_scale.settings import END_OF_TEXT, Paths, Reading
from bpe_scale.splitting import patterns as named
from bpe_scale.splitting.cuts import cuts_for
from bpe_scale.splitting.splitter import SCRATCH_PER_BYTE, Splitter, growth
from bpe_scale.store.buckets import BucketPath, StoredPath, upload_memory
from bpe_scale.store.files import STATE, describe_file, explained, fingerprint, from_caller, remove_tree
from bpe_scale.store.outputs import Format, Receipt
from bpe_scale.store.task_outputs import TaskOutput
from bpe_scale.training.count.counter import LEAST_MEMORY, count_added, counting_into, expected_chunks
from bpe_scale.training.count.runs import Source
from bpe_scale.training.count.task_splitter import GROUPED_BYTES, Splitting, TaskSplitter

# Parquet readers pass over a name that starts with _. Version 2 is for counts of normalized text.
COUNTS = Format("counts", 1, stem="_manifest", other_versions=(2,))
UPLOADED_RUNS = f"{STATE}/work"  # in a bucket, while a cluster counts for a tokenizer
MOST_WEIGHTED_BYTES = 1 << 62  # no pair's count can then overflow

Counted = tuple[list[Source], list[Receipt]]  # runs, and the receipts of the tasks that wrote them


def training_rules(
    patterns: tuple[str, ...] | None, special: Sequence[str] | None, nfc: bool = False
) -> Rules:
    """The rules of a new model. None stands for a default."""
    special = (END_OF_TEXT,) if special is None else special
    added = tuple(AddedToken(text, number) for number, text in enumerate(special))
    return Rules(named.NAMED["qwen35"] if patterns is None else patterns, added, nfc)


def entries_of(receipts: Iterable[Receipt]) -> list[Receipt]:
    """The totals of each run, in the order of the runs. Under `--by`, each also has its group's "value"."""
    return [entry for receipt in receipts for entry in receipt.get("groups", [receipt])]


class TrainingData(ABC):
    rules: Rules  # how its text is split
    key: str  # a fingerprint of all that decides its counts
    keys: Sequence[str] = ()  # one for each task that reads a corpus
    shards: int | None = None  # how many
    scale = 1  # what a weight of 1 became, so that all weights are whole
    uncounted: tuple[str, ...] = ()  # special tokens whose text the counts may hold
    folders: Sequence[dict[str, Any]] = ()  # the summary's line for each counts folder

    @abstractmethod
    def count(self, folder: Path, engine: Engine, budget: Budget) -> Counted:
        """Its runs and their receipts. New runs go into `folder`, where a later call finds them."""

    def check(self, budget: Budget, also: int = 0, runs_in: StoredPath | None = None) -> None:
        """Refuse now a budget that is too small to count into `runs_in`, to join, or for `also`."""
        budget.require(also)


class TextData(TrainingData):
    """Documents from a Python iterable. It can be read once, so it is counted for all `stages` together."""

    def __init__(self, texts: Iterable[str | bytes], rules: Rules, *later: Rules) -> None:
        self._documents, self.rules = documents_of(texts), rules
        self.key = os.urandom(8).hex()  # nothing says that they are the same as any others
        self.stages = [self, *(TextData((), each) for each in later)]
        self._counted: Counted | None = None

    def count(self, folder: Path, engine: Engine, budget: Budget) -> Counted:
        if self._counted:
            return self._counted
        totals, memory = dict.fromkeys(TOTALS, 0), budget.free // (2 * len(self.stages))
        paths = [folder.with_suffix(f".{number}.run") for number in range(len(self.stages))]
        splitters = [Splitter(stage.rules, parse_special=True) for stage in self.stages]
        with ExitStack() as runs:
            tables = [runs.enter_context(counting_into(path, memory)) for path in paths]
            for batch in from_caller(batches_of(self._documents)):
                add_totals(totals, batch)
                for splitter, table in zip(splitters, tables, strict=True):
                    table.add_chunks(splitter.split(batch.data, batch.offsets))
        for stage, path in zip(self.stages, paths, strict=True):
            stage._counted = [Source(path)], [totals]
        return [Source(paths[0])], [totals]


class ShardData(TrainingData):
    """A corpus, with a run for each of its tasks or, under `by`, for each group that a task meets."""

    def __init__(
        self, shards: Paths, reading: Reading, splitting: Splitting, out: StoredPath | None, by: str | None
    ) -> None:
        self._reading, self._splitting, self._out, self._by = reading, splitting, out, by
        self.rules = rules = splitting.rules
        self._per_byte = SCRATCH_PER_BYTE * growth(rules) + 2  # a long chunk is in the table and a block too
        self._held = GROUPED_BYTES if by else 0
        cuts = cuts_for(rules) if splitting.parse_special else None
        self.plan = plan_tasks(shards, reading, [out] if out else [], cuts)
        if cuts and any(part.cuts for task in self.plan.tasks for part in task.parts):
            cuts.load()  # here, and not outside its share in each worker
        check_column(by, reading, self.plan.tasks)
        lacking = np.flatnonzero(splitting.byte_ids < 0).tolist()
        unusual = by, lacking and (lacking, splitting.drops_missing), not splitting.parse_special
        settings = fingerprint(COUNTS.identity(), rules.identity(), *filter(None, unusual))
        self.keys = [fingerprint(task.key, settings) for task in self.plan.tasks]
        self.key, self.shards = fingerprint(self.keys), self.plan.shards
        self.facts: Receipt = {  # for the manifest
            "patterns": rules.patterns,
            "special": [token.text for token in rules.added],
            **({"version": 2, "normalize": "nfc"} if rules.nfc else {}),
            **({"by": by} if by else {}),
        }

    def check(self, budget: Budget, also: int = 0, runs_in: StoredPath | None = None) -> None:
        held = self._held + upload_memory(runs_in)
        require_memory(budget, self.plan.tasks, self._per_byte, held, max(LEAST_MEMORY, also), self._reading)

    def count(self, folder: Path, engine: Engine, budget: Budget) -> Counted:
        # A cluster's workers may share only the bucket, and their runs then come here by way of it.
        is_remote = isinstance(self._out, BucketPath) and not engine.local
        there = self._out / UPLOADED_RUNS / folder.name if self._out and is_remote else folder
        output = TaskOutput(there, COUNTS, self.keys)
        with explained(there):
            for manifest in COUNTS.manifests(there):
                manifest.unlink()  # the receipts say the same, and they have checksums
        with output.claim(overwrite=True):
            sources, receipts = self.count_into(output, ".run", engine, budget)
        if isinstance(there, BucketPath):
            remove_tree(folder)
            with explained(folder):
                folder.mkdir(parents=True)
                for name in (source.path.name for source in sources):
                    (there / name).download(folder / name)
            sources = [Source(folder / source.path.name) for source in sources]
        return sources, receipts

    def count_into(
        self, output: TaskOutput, suffix: str, engine: Engine, budget: Budget, work: Path | None = None
    ) -> Counted:
        """Count and commit the tasks of a claimed output. `suffix` picks the layout of the runs.

        Under `by`, what overflows a task's memory goes to `work`, or else beside its runs.
        """
        Splitter(self.rules, self._splitting.parse_special).load()
        spec = TaskSpec("counting", _count_task, (self._splitting, suffix), self._per_byte, self._held)
        if self._by:
            with no_fork():
                from bpe_scale.training.count.grouped import count_groups
            met = output.folder / f"met-{self.key}"
            spec = spec._replace(function=count_groups, arguments=(*spec.arguments, self._by, work, met))
        receipts = dict(
            sorted(run_tasks(spec, self.plan.tasks, self._reading, output, engine, budget).items())
        )
        if self._by and output.world_size == 1:  # before the commit, so the right column needs no --overwrite
            require_a_value((entry["value"] for entry in entries_of(receipts.values())), self._by)
        output.commit_tasks(self.facts, receipts)
        sources = [
            Source(output.stem(index).with_suffix(ending))
            for index, receipt in receipts.items()
            for ending in receipt["files"]
        ]
        return sources, [*receipts.values()]


def require_a_value(values: Iterable[Name], by: str | None) -> None:
    if {*values} == {None}:
        raise BpeError(f"No document has a value for --by {by}. Check its spelling.")


def _count_task(task_input: TaskInput, stem: Path, splitting: Splitting, suffix: str) -> Receipt:
    path, splitter, added = stem.with_suffix(suffix), TaskSplitter(task_input, splitting), dict[str, int]()
    with counting_into(path, task_input.table_bytes, expected_chunks(task_input.task.size)) as table:
        for batch in task_input.batches():
            table.shrink(task_input.table_bytes)
            table.add_chunks(chunks := splitter.split(batch))
            count_added(added, chunks)
    return {"added": added, "files": {suffix: describe_file(path)}, **splitter.receipt()}
