"""Encode a corpus into token files: one pair of files for each task."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.batch import Batch
from bpe_scale.corpus.tasks import Plan, Task, plan_tasks
from bpe_scale.errors import BpeError
from bpe_scale.execution.budget import MIB, Budget
from bpe_scale.execution.engine import open_engine
from bpe_scale.jobs.feed import Feed, require_memory
from bpe_scale.jobs.options import EncodeOptions, takes
from bpe_scale.jobs.tasks import Work, corpus_summary, run_tasks
from bpe_scale.native.kernels import I64, U32
from bpe_scale.settings import END_OF_TEXT
from bpe_scale.splitting import splitter
from bpe_scale.splitting.patterns import resolve
from bpe_scale.splitting.rules import Rules
from bpe_scale.store.files import fingerprint, local_path
from bpe_scale.store.outputs import Receipt
from bpe_scale.store.task_outputs import TaskOutput
from bpe_scale.store.workspace import workspace
from bpe_scale.tokenizer import encoder, snapshot
from bpe_scale.tokenizer.formats import load_model
from bpe_scale.tokenizer.formats.config import warn_of_unread_config
from bpe_scale.tokenizer.missing import MissingByte
from bpe_scale.tokenizer.model import Model
from bpe_scale.tokenizer.tokenizer import Tokenizer, model_of
from bpe_scale.tokens.layout import TOKENS
from bpe_scale.tokens.writer import write_tokens

LEAST_CACHE, MOST_CACHE = 52 * MIB, 224 * MIB  # half a million chunks, and two million

log = logging.getLogger(__name__)


class _Storage(NamedTuple):
    """How documents are stored. Its fields go into the manifest and the fingerprint."""

    dtype: str
    bos: int | None
    eos: int | None
    parse_special: bool


class _Job(NamedTuple):
    model: Model
    storage: _Storage
    plan: Plan

    @property
    def facts(self) -> dict[str, Any]:
        facts = self.storage._asdict()
        facts |= {"vocab_size": len(self.model.tokens), "tokenizer": self.model.fingerprint}
        return facts | ({"drop_missing_bytes": True} if self.model.drops_missing else {})

    @property
    def keys(self) -> list[str]:
        facts = self.facts
        return [fingerprint(task.key, TOKENS.identity(), facts) for task in self.plan.tasks]

    @property
    def key(self) -> str:
        return fingerprint(self.keys)


@takes(EncodeOptions)
def encode_shards(options: EncodeOptions) -> dict[str, Any]:
    """Encode a corpus into the token folder `out`, which `TokenDataset` opens.

    `tokenizer` may also be a `Tokenizer`. An interrupted job resumes. Return the command's summary.
    """
    began = time.perf_counter()
    folder, reading = local_path(options.out), options.reading
    model = model_of(options.tokenizer, resolve(options), options.drop_missing_bytes)
    if model.adds_bos and options.bos is None:
        log.warning(
            "This model is meant to see %s before each text, and the files will not have it. "
            "Pass --bos '%s' to add it, or --bos none.",
            model.adds_bos,
            model.adds_bos,
        )
    job = _Job(model, _storage(model, options), plan_tasks(options.shards, reading, [folder]))
    if (stored := TOKENS.stored_job(folder)) not in (None, job.key) and not options.overwrite:
        job = _released_job(job, stored, options) or job
    model, storage, plan = job
    budget = Budget(options, held=snapshot.held_bytes(model))
    per_byte = scratch_per_byte(model.rules)
    require_memory(budget, plan.tasks, per_byte)
    output = TaskOutput(folder, TOKENS, job.keys, options)
    splitter.Splitter(model.rules, storage.parse_special).load()
    with (
        output.claim(options.overwrite),
        workspace(folder, options, f"rank-{output.rank}") as scratch,
        snapshot.shared_with_workers(model, scratch) as shared,
        open_engine(options) as engine,
    ):
        cache = cache_for(plan.tasks, output.world_size * budget.workers)
        work = Work("encoding", _encode_task, (shared, model.rules, storage, cache), per_byte)
        receipts = run_tasks(work, plan.tasks, reading, output, engine, budget)
        output.commit_tasks(job.facts, receipts)
    summary = corpus_summary(plan.shards, [*receipts.values()])
    tokens = sum(receipt["tokens"] for receipt in receipts.values())
    summary |= {"tokens": tokens, "bytes per token": summary["bytes"] / tokens if tokens else None}
    summary |= {name: _named(model, id) for name, id in (("bos", storage.bos), ("eos", storage.eos))}
    return summary | {"seconds": time.perf_counter() - began, "output": str(options.out)}


def _released_job(job: _Job, stored: object, options: EncodeOptions) -> _Job | None:
    """The job as version 0.1 ran it, if that has the `stored` key."""
    job = job._replace(plan=job.plan.as_released(options.reading))
    if job.key == stored:
        return job
    if not isinstance(options.tokenizer, Tokenizer):
        with suppress(BpeError):
            bare = load_model(options.tokenizer, job.model.rules.patterns, bare=True)
            if (job := _Job(bare, _storage(bare, options), job.plan)).key == stored:
                warn_of_unread_config(options.tokenizer)
                return job
    return None


def scratch_per_byte(rules: Rules) -> int:
    return (splitter.SCRATCH_PER_BYTE + encoder.SCRATCH_PER_BYTE) * splitter.growth(rules)


def cache_for(tasks: Sequence[Task], workers: int) -> int:
    """The most that a worker's cache should take. Memory costs time to fill, which only much text repays."""
    return min(max(sum(task.size for task in tasks) // workers // 16, LEAST_CACHE), MOST_CACHE)


def _storage(model: Model, options: EncodeOptions) -> _Storage:
    if options.dtype == "uint16" and len(model.tokens) > 1 << 16:
        raise BpeError(
            f"The tokenizer has ids up to {len(model.tokens) - 1:,}, which do not fit in uint16. "
            "Use --dtype uint32."
        )
    eos = options.eos or model.eos
    if eos is None and not any(token.text == END_OF_TEXT for token in model.rules.added):
        raise BpeError(
            "The tokenizer declares no token that ends a document. Name one with --eos, or pass --eos none."
        )
    bos_id, eos_id = _id_of(model, options.bos, "--bos"), _id_of(model, eos or END_OF_TEXT, "--eos")
    return _Storage(options.dtype, bos_id, eos_id, bool(options.parse_special))


def _named(model: Model, id: int | None) -> str:
    return "none" if id is None else f"{(model.tokens[id] or b'').decode(errors='replace')} ({id})"


def _id_of(model: Model, text: str | None, flag: str) -> int | None:
    if text in (None, "none"):
        return None
    added = {token.text: token.id for token in model.rules.added}
    if text in added:
        return added[text]
    if (spelled := str(text).encode(errors="replace")) in model.tokens:
        return model.tokens.index(spelled)
    raise BpeError(
        f"{flag} {text} is not a token of this tokenizer. Pick one such as {[*added][:8]}, or none."
    )


class FeedEncoder:
    """Encodes a task's batches with its worker's encoder."""

    def __init__(
        self, feed: Feed, shared: Path, splitter: splitter.Splitter, cache: int, name: str = ""
    ) -> None:
        """Errors call the model `name`."""
        self._feed, self._shared, self._split = feed, shared, splitter.split
        self._cache, self._name = cache, name

    def encode(self, batch: Batch, bos: int = -1, eos: int = -1) -> tuple[Batch, U32, I64]:
        """The batch without the documents that were skipped, its ids, and where each document's end."""
        cached = snapshot.worker_encoder(self._shared, min(self._feed.table_bytes, self._cache))
        chunks = self._split(batch.data, batch.offsets)
        try:
            ids, ends = cached.encode(chunks, bos, eos)
        except MissingByte as missing:
            return self.encode(self._feed.without(batch, missing, self._name), bos, eos)
        self._feed.dropped_bytes += cached.dropped_bytes(chunks)
        return batch, ids, ends


def _encode_task(
    feed: Feed, stem: Path, shared: Path, rules: Rules, storage: _Storage, cache: int
) -> Receipt:
    coder = FeedEncoder(feed, shared, splitter.Splitter(rules, storage.parse_special), cache)
    bos, eos = (-1 if id is None else id for id in (storage.bos, storage.eos))
    return write_tokens(stem, storage.dtype, (coder.encode(batch, bos, eos)[1:] for batch in feed.batches()))
