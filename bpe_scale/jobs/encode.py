"""Encode a corpus into token files: one pair of files for each task."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.tasks import Task, plan_tasks
from bpe_scale.errors import BpeError
from bpe_scale.jobs.tasks import Feed, Work, corpus_summary, least_memory, run_tasks
from bpe_scale.runtime.budget import MIB, Budget
from bpe_scale.runtime.engine import open_engine
from bpe_scale.runtime.files import fingerprint, local_path
from bpe_scale.runtime.kernels import I64, U32
from bpe_scale.runtime.outputs import Output, Receipt, write_receipt
from bpe_scale.runtime.workspace import workspace
from bpe_scale.settings import (
    END_OF_TEXT,
    Encoding,
    PathLike,
    Paths,
    Patterning,
    Ranking,
    Reading,
    Running,
    refuse_unknown,
    take,
)
from bpe_scale.splitting import splitter
from bpe_scale.splitting.patterns import resolve
from bpe_scale.splitting.rules import Rules
from bpe_scale.tokenizer import encoder, snapshot
from bpe_scale.tokenizer.model import Model
from bpe_scale.tokenizer.tokenizer import Tokenizer, model_of
from bpe_scale.tokens.layout import TOKENS
from bpe_scale.tokens.writer import write_tokens

LEAST_CACHE, MOST_CACHE = 52 * MIB, 224 * MIB  # half a million chunks, and two million


class _Layout(NamedTuple):
    dtype: str
    bos: int | None
    eos: int | None
    parse_special: bool


def encode_shards(
    shards: Paths, tokenizer: Tokenizer | PathLike = "tokenizer", out: PathLike = "tokens", **options: Any
) -> dict[str, Any]:
    """Write a token folder and return a summary. Keywords mirror the flags of `encode`."""
    began = time.perf_counter()
    reading, running, ranking = take(Reading, options), take(Running, options), take(Ranking, options)
    encoding, patterns = take(Encoding, options), resolve(take(Patterning, options))
    refuse_unknown(options)
    folder, model = local_path(out), model_of(tokenizer, patterns)
    layout = _layout(model, encoding)
    plan = plan_tasks(shards, reading, [folder])
    budget = Budget(running, held=snapshot.held_bytes(model))
    per_byte = scratch_per_byte(model.rules)
    budget.require(least_memory(plan.tasks, per_byte))
    facts = layout._asdict() | {"vocab_size": len(model.tokens), "tokenizer": model.fingerprint}
    keys = [fingerprint(task.key, TOKENS.identity(), facts) for task in plan.tasks]
    output = Output(folder, TOKENS, keys, fingerprint(keys), ranking)
    splitter.Splitter(model.rules, layout.parse_special).load()
    with (
        output.claim(running.overwrite),
        workspace(folder, running, f"rank-{output.rank}") as scratch,
        snapshot.shared_with_workers(model, scratch) as shared,
        open_engine(running) as engine,
    ):
        cache = cache_for(plan.tasks, output.world_size * budget.workers)
        work = Work("encoding", _encode_task, (shared, model.rules, layout, cache), per_byte)
        receipts = run_tasks(work, plan.tasks, reading, output, engine, budget)
        output.commit(facts, receipts)
    summary = corpus_summary(plan.shards, [*receipts.values()])
    tokens = sum(receipt["tokens"] for receipt in receipts.values())
    summary |= {"tokens": tokens, "bytes per token": summary["bytes"] / tokens if tokens else None}
    return summary | {"seconds": time.perf_counter() - began, "output": str(out)}


def scratch_per_byte(rules: Rules) -> int:
    return (splitter.SCRATCH_PER_BYTE + encoder.SCRATCH_PER_BYTE) * splitter.growth(rules)


def cache_for(tasks: Sequence[Task], workers: int) -> int:
    """The most that a worker's cache should take. Memory costs time to fill, which only much text repays."""
    return min(max(sum(task.size for task in tasks) // workers // 16, LEAST_CACHE), MOST_CACHE)


def _layout(model: Model, encoding: Encoding) -> _Layout:
    if encoding.dtype == "uint16" and len(model.tokens) > 1 << 16:
        raise BpeError(
            f"The tokenizer has ids up to {len(model.tokens) - 1:,}, which do not fit in uint16. "
            "Use --dtype uint32."
        )
    eos = encoding.eos or model.eos
    if eos is None and not any(token.text == END_OF_TEXT for token in model.rules.added):
        raise BpeError(
            "The tokenizer declares no token that ends a document. Name one with --eos, or pass --eos none."
        )
    bos_id, eos_id = _id_of(model, encoding.bos, "--bos"), _id_of(model, eos or END_OF_TEXT, "--eos")
    return _Layout(encoding.dtype, bos_id, eos_id, bool(encoding.parse_special))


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


def _encode_task(feed: Feed, stem: Path, shared: Path, rules: Rules, layout: _Layout, cache: int) -> Receipt:
    split = splitter.Splitter(rules, layout.parse_special).split
    bos, eos = (-1 if id is None else id for id in (layout.bos, layout.eos))

    def encoded() -> Iterator[tuple[U32, I64]]:
        for batch in feed.batches():
            cached = snapshot.worker_encoder(shared, min(feed.table_bytes, cache))
            chunks = split(batch.data, batch.offsets)
            try:
                yield cached.encode(chunks, bos, eos)
            except BpeError as error:
                raise BpeError(f"{feed.task.name}: {error}") from None

    written = write_tokens(stem, layout.dtype, encoded())
    return write_receipt(stem, feed.totals | {"source": feed.task.source} | written)
