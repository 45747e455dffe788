"""Compare tokenizers on a corpus: a pass for each, whose tasks count ids where `encode` would store them."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.shards import Allowance
from bpe_scale.corpus.tasks import Task, plan_tasks, read_task
from bpe_scale.errors import BpeError
from bpe_scale.evaluation import tally
from bpe_scale.evaluation.groups import Name, Size, total_size
from bpe_scale.evaluation.page import Tokenized, prepare_page, render_page
from bpe_scale.evaluation.report import REPORT, describe
from bpe_scale.evaluation.samples import Sample, first_samples, wanted_samples
from bpe_scale.execution.budget import MIB, Budget
from bpe_scale.execution.engine import Engine, open_engine
from bpe_scale.jobs.encode import FeedEncoder, cache_for, scratch_per_byte
from bpe_scale.jobs.feed import Feed, least_memory, require_memory
from bpe_scale.jobs.options import EvaluateOptions, takes
from bpe_scale.jobs.tasks import Work, corpus_summary, run_tasks
from bpe_scale.settings import Reading
from bpe_scale.splitting.patterns import resolve
from bpe_scale.splitting.rules import Rules
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.store.files import describe_file, fingerprint, local_path, write_atomically
from bpe_scale.store.outputs import Receipt
from bpe_scale.store.task_outputs import TaskOutput
from bpe_scale.store.workspace import workspace
from bpe_scale.tokenizer import snapshot
from bpe_scale.tokenizer.model import Model
from bpe_scale.tokenizer.tokenizer import Tokenizer, model_of

REPORT_PER_TOKEN = 100  # bytes; the report lists ids and their counts
MOST_ROW_BYTES = 128 * MIB  # for each worker's counts by group; more take longer to clear than they save

log = logging.getLogger(__name__)


class _Corpus(NamedTuple):
    tasks: Sequence[Task]
    reading: Reading
    by: str | None


class _Pass(NamedTuple):
    """What each task of one tokenizer's pass is told."""

    name: str
    shared: Path
    rules: Rules
    vocab_size: int
    by: str | None
    rows: int  # how many groups' counts it may hold
    cache: int  # the most bytes for the encoder's


@takes(EvaluateOptions)
def evaluate_tokenizers(options: EvaluateOptions) -> dict[str, Any]:
    """Measure how well `tokenizer`, or each in a list of them, compresses the corpus `shards`.

    Each is a `Tokenizer`, or anything that `Tokenizer.load` takes. Return what `evaluate --json` prints.
    """
    reading, by = options.reading, options.by
    names, models = _load(options)
    page = None if options.html is None else local_path(options.html, "--html")
    plan = plan_tasks(options.shards, reading, [page] if page else [])
    corpus = _Corpus(plan.tasks, reading, by)
    _check_column(corpus)
    held = sum(snapshot.held_bytes(model) + REPORT_PER_TOKEN * len(model.tokens) for model in models)
    budget = Budget(options, held)
    largest = max(models, key=lambda model: _least_memory(corpus, model))
    row_bytes = tally.COUNT_BYTES * len(largest.tokens)
    require_memory(budget, plan.tasks, scratch_per_byte(largest), row_bytes)
    if options.overwrite and not page:
        log.warning("--overwrite is for the page of --html, so it changes nothing here.")
    if page:
        prepare_page(page, len(models), options.overwrite)
    key = fingerprint([task.key for task in plan.tasks], by, [model.fingerprint for model in models])
    entries = []
    with workspace(None, options, f"evaluate-{key}") as scratch, open_engine(options) as engine:
        for name, model in zip(names, models, strict=True):
            stems, receipts = _count(corpus, name, model, scratch, engine, budget)
            sizes = tally.sum_sizes(stems, by)
            if not any(size.bytes for size in sizes.values()):
                raise BpeError("The shards hold no text. Check --shards and --column.")
            counts = tally.sum_counts(stems, [*sizes], len(model.tokens), budget.free // 2)
            entry = {"name": name, **describe(model, sizes, counts, grouped=by is not None)}
            summary = corpus_summary(plan.shards, receipts)
            skipped, dropped = summary["skipped records"] or 0, summary["dropped bytes"] or 0
            entries.append(entry | {"skipped": skipped, "dropped_bytes": dropped})
        if len({entry["skipped"] for entry in entries}) > 1:
            log.warning(
                "The tokenizers skipped different documents. For the same text, pass --drop-missing-bytes."
            )
        if by is not None and [*sizes] == [None]:
            log.warning("No document has a value for --by %s. Check its spelling.", by)
        report = {
            **REPORT.header(),
            "shards": plan.shards,
            **total_size(sizes.values())._asdict(),
            "skipped": entries[-1]["skipped"],
            "by": by,
            "tokenizers": entries,
        }
        if page:
            samples = _samples(corpus, stems, sizes, budget)
            write_atomically(page, render_page(report, _tokenized(samples, models)))
    return report


def _load(options: EvaluateOptions) -> tuple[list[str], list[Model]]:
    """Names and models. One that stores another pattern keeps it, as long as the given one serves another."""
    given, patterns = options.tokenizer, resolve(options)
    sources = [*given] if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]
    if not sources:
        raise BpeError("There is no tokenizer to evaluate. Give at least one with --tokenizer.")
    names, models, refusals = [], [], []
    for number, source in enumerate(sources, 1):
        try:
            models.append(model_of(source, patterns, options.drop_missing_bytes))
        except BpeError as refusal:
            refusals.append(refusal)
            try:
                models.append(model_of(source, None, options.drop_missing_bytes))
            except BpeError:
                raise refusal from None
        names.append(f"tokenizer {number}" if isinstance(source, Tokenizer) else os.fspath(source))
    if len(refusals) == len(sources):
        raise refusals[0]
    return names, models


def _check_column(corpus: _Corpus) -> None:
    if corpus.by is None:
        return
    if not isinstance(corpus.by, str) or corpus.by in ("", corpus.reading.column):
        raise BpeError(f"--by is {corpus.by!r}. Give a column of labels, such as a language or a source.")
    if all(task.parts[0].shard.format == "text" for task in corpus.tasks):
        raise BpeError(f"--by {corpus.by} needs columns, and text files have none. Leave it out.")


def _least_memory(corpus: _Corpus, model: Model) -> int:
    return least_memory(corpus.tasks, scratch_per_byte(model)) + tally.COUNT_BYTES * len(model.tokens)


def _count(
    corpus: _Corpus, name: str, model: Model, scratch: Path, engine: Engine, budget: Budget
) -> tuple[list[Path], list[Receipt]]:
    """Each task's tally and receipt. The groups' counts get a third of what a worker can spare."""
    least, row_bytes = _least_memory(corpus, model), tally.COUNT_BYTES * len(model.tokens)
    spare = budget.share(least, len(corpus.tasks)).bytes - least
    rows = 1 if corpus.by is None else 1 + min(spare // 3, MOST_ROW_BYTES) // row_bytes
    tasks = corpus.tasks
    identity = tally.TALLIES.identity(), model.fingerprint, model.drops_missing, corpus.by
    keys = [fingerprint(task.key, *identity) for task in tasks]
    output = TaskOutput(scratch / model.fingerprint, tally.TALLIES, keys)
    Splitter(model.splitting, False).load()
    with output.claim(overwrite=True), snapshot.shared_with_workers(model, scratch) as shared:
        cache = cache_for(tasks, budget.workers)
        told = _Pass(name, shared, model.splitting, len(model.tokens), corpus.by, rows, cache)
        work = Work("evaluating", _evaluate_task, (told,), scratch_per_byte(model), rows * row_bytes)
        receipts = run_tasks(work, tasks, corpus.reading, output, engine, budget)
    return [*map(output.stem, range(len(tasks)))], [*receipts.values()]


def _others(by: str | None) -> dict[str, str]:
    return {} if by is None else {by: "--by"}


def _evaluate_task(feed: Feed, stem: Path, told: _Pass) -> Receipt:
    coder = FeedEncoder(feed, told.shared, Splitter(told.rules, False), told.cache, told.name)
    encoded = map(coder.encode, feed.batches(_others(told.by)))
    tally.write_tally(stem, encoded, told.by, told.vocab_size, told.rows)
    return {"files": {suffix: describe_file(stem.with_suffix(suffix)) for suffix in tally.SUFFIXES}}


def _samples(corpus: _Corpus, stems: Sequence[Path], sizes: dict[Name, Size], budget: Budget) -> list[Sample]:
    """Read again the start of those few tasks whose tallies say that they have what is wanted."""
    wanted, samples = wanted_samples(sizes), list[Sample]()
    for task, stem in zip(corpus.tasks, stems, strict=True):
        if not any(wanted.values()):
            break
        held = tally.read_sizes(stem)
        if here := {name: n for name, n in wanted.items() if n and held.get(name, Size()).words}:
            batches = read_task(task, corpus.reading, Allowance(budget.free // 4), _others(corpus.by))
            for sample in first_samples(batches, corpus.by, here):
                samples.append(sample)
                wanted[sample.group] -= 1
    return sorted(samples, key=lambda sample: [*wanted].index(sample.group))


def _tokenized(samples: Sequence[Sample], models: Sequence[Model]) -> list[Tokenized]:
    tokenized: list[Tokenized] = [(sample, []) for sample in samples]
    for model in models:
        encode = Tokenizer(dataclasses.replace(model, drops_missing=True), cache_size=0).encode
        for sample, rows in tokenized:
            rows.append([model.tokens[id] or b"" for id in encode(sample.text)])
    return tokenized
