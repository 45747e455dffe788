"""Encode a corpus into token files or Parquet: a few files for each task."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.tasks import Task, plan_tasks
from bpe_scale.encoding import snapshot
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.jobs.options import EncodeOptions
from bpe_scale.model.model import Model
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import forks_workers, open_engine
from bpe_scale.runner.task_encoder import cache_for, scratch_per_byte
from bpe_scale.runner.task_input import TaskInput, corpus_summary, require_memory
from bpe_scale.runner.tasks import TaskSpec, run_tasks
from bpe_scale.splitting.patterns import resolve
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.store.buckets import (
    BucketPath,
    StoredPath,
    address_of,
    output_path,
    shown_path,
    stored_path,
    upload_memory,
)
from bpe_scale.store.files import fingerprint
from bpe_scale.store.locks import workspace
from bpe_scale.store.outputs import Receipt
from bpe_scale.store.task_outputs import TaskOutput
from bpe_scale.tokenizer.arguments import model_of
from bpe_scale.tokens.layout import TOKENS, format_for, holds_parquet
from bpe_scale.tokens.write.delimiters import choose_framing
from bpe_scale.tokens.write.encoding import Encoding, TextEncoding
from bpe_scale.tokens.write.writer import OpenWriter, TokenFileWriter, write_task


class _Target(NamedTuple):
    """What --to chooses, with the memory that its writers need."""

    output: TaskOutput
    writers: list[OpenWriter]
    held: int = 0
    scratch_per_byte: int = 0


def encode_shards(options: EncodeOptions) -> dict[str, Any]:
    """An interrupted job resumes. Return the command's summary."""
    began = time.perf_counter()
    folder = output_path(options.out)
    model = model_of(options.tokenizer, resolve(options), options.drop_missing_bytes)
    encoding = _encoding(options, model, folder)
    facts = _facts(options, model, encoding)
    plan = plan_tasks(options.shards, encoding.reading, [folder], keep=options.kept_columns)
    budget = Budget(options, held=snapshot.held_bytes(model))
    per_byte = scratch_per_byte(model) + encoding.scratch_per_byte
    target = (_parquet if options.to == "parquet" else _token_files)(
        options, encoding, folder, plan.tasks, facts
    )
    output, per_byte, held = target.output, per_byte + target.scratch_per_byte, encoding.held + target.held
    require_memory(budget, plan.tasks, per_byte, held + upload_memory(folder), reading=encoding.reading)
    Splitter(model.splitting, facts["parse_special"]).load()
    with (
        output.claim(options.overwrite),
        workspace(folder, options, f"rank-{output.rank}") as scratch,
        snapshot.shared_with_workers(model, scratch, forks_workers(options)) as shared,
        open_engine(options) as engine,
    ):
        cache = cache_for(plan.tasks, output.world_size * budget.workers)
        arguments = encoding, shared, cache, target.writers
        spec = TaskSpec("encoding", _encode_task, arguments, per_byte, held)
        by_task = run_tasks(spec, plan.tasks, encoding.reading, output, engine, budget)
        receipts = [*by_task.values()]
        if output.world_size == 1:
            encoding.check(receipts)
        whole = output.commit_tasks(facts | {"tokenizer_source": _source(options, folder)}, by_task)
        if whole and output.world_size > 1:  # one rank's share says little
            encoding.check(whole)
    summary = corpus_summary(plan.shards, receipts)
    tokens = sum(receipt["tokens"] for receipt in receipts)
    summary |= {"tokens": tokens, "bytes per token": summary["bytes"] / tokens if tokens else None}
    summary |= encoding.summary(model, receipts, folder)
    return summary | {"seconds": time.perf_counter() - began, "output": shown_path(options.out)}


def _encode_task(
    task_input: TaskInput, stem: Path, encoding: Encoding, shared: Path, cache: int, writers: list[OpenWriter]
) -> Receipt:
    return encoding.run(task_input, shared, cache, partial(write_task, stem, writers))


def _encoding(options: EncodeOptions, model: Model, folder: StoredPath) -> Encoding:
    parse_special = bool(options.parse_special)
    if not options.chat:
        framing = choose_framing(model, options.bos, options.eos)
        return TextEncoding(options.reading, framing, parse_special)
    with no_fork():
        from bpe_scale.chat.encoding import ChatEncoding, renderer_setup, row_choices
    choices = row_choices(options.column, options.learn, options.dropped_fields, options.variables)
    setup = renderer_setup(model, options.chat_template, parse_special, choices)
    return ChatEncoding(setup, options.reading, folder)


def _token_files(
    options: EncodeOptions, encoding: Encoding, folder: StoredPath, tasks: list[Task], facts: dict[str, Any]
) -> _Target:
    if holds_parquet(folder):
        raise BpeError(f"{folder} holds the output of --to parquet. Remove it, or pick another --out.")
    keys = [fingerprint(task.key, TOKENS.identity(), facts) for task in tasks]
    writers: list[OpenWriter] = [partial(TokenFileWriter, options.dtype, encoding.masked)]
    if options.kept_columns:
        with no_fork():  # Parquet is slow to import
            from bpe_scale.tokens.write.kept import KeptWriter
        writers.append(partial(KeptWriter, options.kept_columns))
    return _Target(TaskOutput(folder, format_for(encoding.framing, encoding.masked), keys, options), writers)


def _parquet(
    options: EncodeOptions, encoding: Encoding, folder: StoredPath, tasks: list[Task], facts: dict[str, Any]
) -> _Target:
    with no_fork():
        from bpe_scale.tokens.write import parquet
        from bpe_scale.tokens.write.parquet_folder import PARQUET, ParquetOutput
    may_lose_rows = options.on_bad_record == "skip" or options.val_fraction
    if options.chat and options.column in ("chosen", "rejected") and may_lose_rows and not options.keep:
        raise BpeError(
            "A conversation that is skipped or held out has no row in Parquet, so the two sides of the pairs "
            "could shift against each other. Add --keep with a column to join them on, or use --to tokens."
        )
    keys = [fingerprint(task.key, PARQUET.identity(), facts) for task in tasks]
    output = ParquetOutput(folder, tasks, keys, options, encoding.masked)
    writer = partial(parquet.ParquetWriter, options.kept_columns, encoding.masked)
    return _Target(output, [writer], parquet.HELD, parquet.SCRATCH_PER_BYTE)


def _facts(options: EncodeOptions, model: Model, encoding: Encoding) -> dict[str, Any]:
    """How documents are stored. This goes into the manifest and each task's fingerprint."""
    dtype = "int32" if options.to == "parquet" else options.dtype
    if dtype == "uint16" and len(model.tokens) > 1 << 16:
        raise BpeError(
            f"The tokenizer has ids up to {len(model.tokens) - 1:,}, which do not fit in uint16. "
            "Use --dtype uint32."
        )
    facts = {"dtype": dtype, **encoding.framing.facts(), "parse_special": bool(options.parse_special)}
    facts |= {"vocab_size": len(model.tokens), "tokenizer": model.fingerprint}
    if model.drops_missing:
        facts["drop_missing_bytes"] = model.drops_missing
    return facts | encoding.facts()


def _source(options: EncodeOptions, folder: StoredPath) -> str | None:
    """Where an export can find the tokenizer. A relative path stays relative, so that a project can move."""
    given = options.tokenizer
    source = os.fspath(given) if isinstance(given, str | os.PathLike) else given._source
    if source is None:
        return None
    if source.startswith("hf:"):
        return "hf://" + source.removeprefix("hf:").strip("/")
    path = stored_path(source, "--tokenizer")
    if isinstance(path, BucketPath) or isinstance(folder, BucketPath):
        return address_of(path)
    if path.is_absolute() and isinstance(given, str | os.PathLike):
        return str(path)
    return os.path.relpath(path.absolute(), folder.resolve())
