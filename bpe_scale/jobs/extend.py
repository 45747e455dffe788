"""Grow a vocabulary on a domain's corpus, by a fixed number of tokens or for as long as that pays."""

import json
import logging
import math
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.formats.transformers import metadata
from bpe_scale.jobs.options import ExtendOptions
from bpe_scale.jobs.tokenizer_job import TokenizerJob
from bpe_scale.model.model import Model
from bpe_scale.runner.budget import Budget
from bpe_scale.settings import MAX_VOCAB_SIZE
from bpe_scale.splitting.patterns import resolve
from bpe_scale.store.buckets import output_path
from bpe_scale.store.files import fingerprint
from bpe_scale.store.outputs import Format
from bpe_scale.training.count.data import ShardData
from bpe_scale.training.count.task_splitter import Splitting
from bpe_scale.training.extension.bases import Base, open_base
from bpe_scale.training.extension.search import CUT_AT_MARKS, HELD_PER_TOKEN, SizeSearch
from bpe_scale.training.extension.words import Words, chunk_encoder
from bpe_scale.training.scripts import Scripts
from bpe_scale.training.stages import Made, Trainer
from bpe_scale.training.tables import least_memory_from_model

CURVE, PIECES = Format("curve", 1), Format("pieces", 1)

log = logging.getLogger(__name__)


def extend_tokenizer(options: ExtendOptions) -> dict[str, Any]:
    """Add tokens for the corpus `shards` to `tokenizer`, in the folder `out`. Return the summary."""
    began, folder = time.perf_counter(), output_path(options.out)
    scripts = Scripts.named(options.script) if options.script else None
    special = options.special or ()
    base = open_base(options.tokenizer, resolve(options), special, options.drop_missing_bytes, options.cased)
    if options.coverage is not None and not base.of_characters:
        raise BpeError(f"--coverage is for character BPE, and {options.tokenizer} is not. Leave it out.")
    words = Words(base, options.words, options.max_token_bytes)
    chosen = len(words.least.tokens) - len(base.model.tokens)
    sizes = _sizes(len(base.model.tokens), chosen, options)
    budget = Budget(options, held=HELD_PER_TOKEN * sizes[0])
    # A budget that holds the first size gets to start. A refusal names one that holds the last.
    why = f"A search may go on to {sizes[-1]:,} tokens, so --add N needs less." if len(sizes) > 1 else ""
    held = HELD_PER_TOKEN * (sizes[-1] - sizes[0])
    budget.expect_later(lambda longest: held + least_memory_from_model(sizes[-1], longest), why)
    watches_marks = base.normalizing is None  # BERT's words are found after counting
    splittings = (
        Splitting(rules, base.model.byte_ids, base.model.drops_missing, watches_marks=watches_marks)
        for rules in base.counted
    )
    data = [ShardData(options.shards, options.reading, each, folder, options.by) for each in splittings]
    steering = {
        "script": scripts and [*scripts.names],
        "words": words.lines and fingerprint([*words.lines]),
        "special": [*base.special],
    }
    settings = options.recorded() | {name: value for name, value in steering.items() if value}
    identity = [base.key, data[-1].key, *metadata.identity(base.model)]
    job = TokenizerJob(options, data, identity, settings, base.normalizing)
    job.check(budget, sizes[0], least_memory_from_model(sizes[0]))

    def grow(trainer: Trainer) -> Made:
        search = SizeSearch(trainer, base, words, scripts, options)
        model, summary = search.run(data, sizes, options.least_gain, _most_characters(chosen, options))
        return Made(model, summary, partial(_listings, base, model, summary["curve"]))

    if not job.is_finished(base.stored_facts):
        base.check_replaceable(folder, options.overwrite)
        job.run(budget, grow, base.save)
    summary = job.summary(began)
    if advice := summary.get(CUT_AT_MARKS):
        log.warning("No token can span a word that the pattern cuts at a mark, and it cuts %s", advice)
    _warn_of_ascii(summary["new ASCII tokens"], base, options)
    return summary


def _warn_of_ascii(new: int, base: Base, options: ExtendOptions) -> None:
    if base.counted[0].patterns != base.counted[-1].patterns:
        log.warning("The pattern is not the base's, so ASCII text can get other ids than under the base.")
    elif new:
        log.warning(
            "ASCII text will get other ids than under the base: %s of the new tokens are ASCII.%s",
            f"{new:,}",
            "" if options.script else " To learn only tokens of other scripts, name them with --script.",
        )


def _sizes(base: int, chosen: int, options: ExtendOptions) -> range:
    """Those to try, in order. Each has room for the `chosen` tokens."""
    if options.add and options.add < chosen:
        raise BpeError(
            f"--words and --special need {chosen:,} new tokens, and --add is {options.add:,}. "
            f"Give at least {chosen}."
        )
    step = options.step
    if options.add:
        first = last = base + options.add
    else:
        least = base + max(chosen, 1)
        first, last = math.ceil(least / step) * step, MAX_VOCAB_SIZE
    if first > MAX_VOCAB_SIZE:
        raise BpeError(
            f"The vocabulary would have {first:,} tokens, and the limit is {MAX_VOCAB_SIZE:,}. "
            f"Give a smaller {'--add' if options.add else '--interval'}."
        )
    return range(first, last + 1, step)


def _most_characters(chosen: int, options: ExtendOptions) -> int:
    """New characters take at most half of a step, to leave room for merges."""
    half = ((options.add or options.step) + 1) // 2
    return min(half, options.add - chosen) if options.add else half


def _listings(base: Base, model: Model, curve: list[dict[str, Any]]) -> dict[str, bytes]:
    """The curve, and each new token with the base's ids for it."""
    known, encode = len(base.model.tokens), chunk_encoder(base.model)
    special = dict(enumerate(base.special, known))
    new = (
        {"id": id, "token": special.get(id) or model.family.spell(model, id), "pieces": encode(token or b"")}
        for id, token in enumerate(model.tokens[known:], known)
    )
    return {"curve.json": _listing(CURVE, "points", curve), "pieces.json": _listing(PIECES, "tokens", new)}


def _listing(format: Format, name: str, entries: Iterable[dict[str, Any]]) -> bytes:
    """JSON with an entry on each line."""
    header = "".join(f"{json.dumps(key)}: {json.dumps(value)}, " for key, value in format.header().items())
    lines = ",".join(f"\n {json.dumps(entry)}" for entry in entries)
    return f'{{{header}"{name}": [{lines}\n]}}\n'.encode()
