"""Compare tokenizers on a corpus, with a pass for each."""

import dataclasses
import logging
import os
import shlex
from collections.abc import Sequence
from typing import Any

from bpe_scale.corpus.groups import check_column, total_size
from bpe_scale.corpus.tasks import plan_tasks
from bpe_scale.encoding import snapshot
from bpe_scale.errors import BpeError
from bpe_scale.evaluation import tally
from bpe_scale.evaluation.comparison import add_parity, labels_of, parallel_groups
from bpe_scale.evaluation.page import prepare_page, render_page
from bpe_scale.evaluation.report import REPORT, Figures, describe
from bpe_scale.evaluation.samples import first_samples
from bpe_scale.evaluation.tally import GroupedCorpus, held_bytes, tally_memory, tally_tokens
from bpe_scale.jobs.options import EvaluateOptions
from bpe_scale.model.model import Model
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import open_engine
from bpe_scale.runner.task_encoder import scratch_per_byte
from bpe_scale.runner.task_input import LEFT_OUT, corpus_summary, require_memory
from bpe_scale.settings import ESCAPES, PathLike, Reading
from bpe_scale.splitting.patterns import resolve
from bpe_scale.store.buckets import output_path, shown_path
from bpe_scale.store.files import fingerprint
from bpe_scale.store.locks import workspace
from bpe_scale.store.outputs import write_files
from bpe_scale.tokenizer.arguments import model_of
from bpe_scale.training.pruning import PRUNING_PER_TOKEN

REPORT_PER_TOKEN = 140  # bytes; the report lists ids, their counts and their documents
HEALTH_PER_TOKEN = PRUNING_PER_TOKEN + 300  # for the one tokenizer whose tokens are being checked as text

log = logging.getLogger(__name__)


def evaluate_tokenizers(options: EvaluateOptions) -> dict[str, Any]:
    """Measure how well `tokenizer`, or each in a list of them, compresses the corpus `shards`.

    Each is a `Tokenizer`, or anything that `Tokenizer.load` takes. Return what `evaluate --json` prints.
    """
    reading, by = options.reading, options.by
    names, models, refused_pattern = _load(options)
    page = None if options.html is None else output_path(options.html, "--html")
    plan = plan_tasks(options.shards, reading, [page] if page else [])
    corpus = GroupedCorpus(plan.tasks, reading, by)
    check_column(by, reading, plan.tasks)
    held = sum(snapshot.held_bytes(model) + REPORT_PER_TOKEN * len(model.tokens) for model in models)
    budget = Budget(options, held)
    health_bytes = HEALTH_PER_TOKEN * max(len(model.tokens) for model in models)  # once the workers are done
    largest = max(models, key=lambda model: tally_memory(corpus, model))
    require_memory(budget, plan.tasks, scratch_per_byte(largest), held_bytes(largest), health_bytes, reading)
    if options.overwrite and not page:
        log.warning("--overwrite is for the page of --html, so it changes nothing here.")
    if page:
        prepare_page(page, len(models), options.overwrite)
    key = fingerprint([task.key for task in plan.tasks], by, [model.fingerprint for model in models])
    entries, tallies = [], {}
    with workspace(None, options, f"evaluate-{key}") as scratch, open_engine(options) as engine:
        for name, label, model in zip(names, labels_of(names), models, strict=True):
            if (identity := (model.fingerprint, model.drops_missing)) not in tallies:
                tallies[identity] = tally_tokens(corpus, name, model, scratch, engine, budget)
            stems, receipts = tallies[identity]
            sizes = tally.sum_sizes(stems, by)
            counts = tally.sum_counts(stems, [*sizes], len(model.tokens), (budget.free - health_bytes) // 2)
            documents_with = tally.sum_documents(stems, len(model.tokens))
            figures = describe(model, sizes, counts, documents_with, grouped=by is not None)
            entry = {"name": name, "label": label, **figures}
            if options.parallel:
                add_parity(entry)
            summary = corpus_summary(plan.shards, receipts)
            skipped, dropped = summary["skipped records"], summary["dropped bytes"]
            entries.append(entry | {"skipped": skipped, "dropped_bytes": dropped})
        if len({entry["skipped"] for entry in entries}) > 1:
            log.warning(
                "The tokenizers skipped different documents. For the same text, pass --drop-missing-bytes."
            )
        if by is not None and [*sizes] == [None]:
            raise BpeError(f"No document has a value for --by {by}. Check its spelling.")
        if options.parallel and len({group["documents"] for group in parallel_groups(entries[0])}) > 1:
            log.warning(
                "The groups have different numbers of documents. --parallel needs the same text in each."
            )
        report = {
            **REPORT.header(),
            "shards": plan.shards,
            **total_size(sizes.values())._asdict(),
            "skipped": entries[-1]["skipped"],
            **({"where": [*reading.where]} if reading.where else {}),
            **(
                {"val_fraction": reading.val_fraction, "split": reading.split} if reading.val_fraction else {}
            ),
            **({"left_out": summary[LEFT_OUT]} if reading.filters else {}),
            "by": by,
            "tokenizers": entries,
        }
        if page:
            samples = first_samples(corpus, stems, sizes, budget.free // 4)
            commands = [
                _prune_command(options, entry, entry["name"] not in refused_pattern) for entry in entries
            ]
            write_files({page: render_page(report, samples, models, commands)}, overwrite=True)
    return report


def _prune_command(options: EvaluateOptions, entry: Figures, takes_pattern: bool) -> str:
    """The command that removes the entry's removable tokens. It reads the corpus as this job does."""
    shards = [options.shards] if isinstance(options.shards, str | os.PathLike) else options.shards
    words = ["bpe-scale", "prune", "--tokenizer", entry["name"], "--shards", *map(_shown, shards)]
    flags = {field.name: getattr(options, field.name) for field in dataclasses.fields(Reading)}
    flags = {name: value for name, value in flags.items() if value != getattr(Reading, name)}
    for name in flags.keys() & {"document_separator", "delimiter"}:
        flags[name] = flags[name].translate({ord(meant): f"\\{typed}" for typed, meant in ESCAPES.items()})
    flags["drop_missing_bytes"] = options.drop_missing_bytes
    if takes_pattern:
        flags |= {"pattern": options.pattern, "regex": options.regex}
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        for each in filter(None, value if isinstance(value, list | tuple) else [value]):
            words.append(flag if each is True else f"{flag}={each}")
    return shlex.join([*words, "--out", "healthy", "--remove", *map(str, entry["removable_ids"])])


def _shown(source: PathLike) -> str:
    return os.fspath(source) if os.fspath(source).startswith("hf:") else shown_path(source)


def _load(options: EvaluateOptions) -> tuple[list[str], list[Model], list[str]]:
    """Names, models, and the names of those that store another pattern than the given one.

    Those keep theirs, as long as the given one serves another model.
    """
    given, patterns = options.tokenizer, resolve(options)
    sources = [*given] if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]
    if not sources:
        raise BpeError("There is no tokenizer to evaluate. Give at least one with --tokenizer.")
    names, models, refusals = [], [], {}
    for number, source in enumerate(sources, 1):
        names.append(_shown(source) if isinstance(source, str | os.PathLike) else f"tokenizer {number}")
        try:
            models.append(model_of(source, patterns, options.drop_missing_bytes))
        except BpeError as refusal:
            refusals[names[-1]] = refusal
            try:
                models.append(model_of(source, None, options.drop_missing_bytes))
            except BpeError:
                raise refusal from None
    if refusals.keys() == {*names}:
        raise refusals[names[0]]
    return names, models, [*refusals]
