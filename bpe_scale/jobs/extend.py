"""Grow a vocabulary on a domain's corpus, by a fixed number of tokens or for as long as that pays."""

import json
import logging
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.counting.runs import Source
from bpe_scale.errors import BpeError
from bpe_scale.evaluation.report import unigram_score
from bpe_scale.execution.budget import Budget
from bpe_scale.execution.engine import Engine, open_engine
from bpe_scale.jobs import learn
from bpe_scale.jobs.count import CountJob, KnownBytes
from bpe_scale.jobs.extend_bases import Base, CharacterBase, Growth, open_base
from bpe_scale.jobs.extend_passes import count_tokens, encode_table, pass_memory
from bpe_scale.jobs.extend_words import Words, chunk_encoder
from bpe_scale.jobs.options import ExtendOptions, takes
from bpe_scale.jobs.tasks import LEFT_OUT, corpus_summary
from bpe_scale.learning import passes
from bpe_scale.learning.characters import commonest_characters
from bpe_scale.learning.learner import Goal
from bpe_scale.learning.passes import TableFile
from bpe_scale.learning.rounds import Rounds
from bpe_scale.learning.scripts import Scripts, count_by_script
from bpe_scale.learning.workers import LEAST_MEMORY, WorkerPool
from bpe_scale.native.kernels import I64
from bpe_scale.settings import MAX_VOCAB_SIZE
from bpe_scale.store.files import explained, fingerprint, local_path
from bpe_scale.store.outputs import Format, Receipt
from bpe_scale.store.workspace import workspace
from bpe_scale.tokenizer.formats import carried
from bpe_scale.tokenizer.formats.config import warn_of_unread_config

CURVE, PIECES = Format("curve", 1), Format("pieces", 1)
HELD_PER_TOKEN = learn.HELD_PER_TOKEN + 200  # a step's model, beside the base and the learner's tokens
NOTABLE_UNKNOWN = 0.01  # as a share of the tokens

log = logging.getLogger(__name__)


class _Corpus(NamedTuple):
    table: list[TableFile]  # its distinct chunks or words, as bytes
    sources: list[Source]  # the runs that it was made from
    receipts: list[Receipt]
    folder: Path


@takes(ExtendOptions)
def extend_tokenizer(options: ExtendOptions) -> dict[str, Any]:
    """Add tokens for the corpus `shards` to `tokenizer`, and write the result to the folder `out`.

    `tokenizer` is a `Tokenizer`, anything that `Tokenizer.load` takes, or a BERT vocab.txt. Every old id
    stays. An interrupted job resumes. Return the command's summary, whose "curve" is that of curve.json.
    """
    began = time.perf_counter()
    shards, tokenizer, out, reading = options.shards, options.tokenizer, options.out, options.reading
    scripts = Scripts.named(options.script) if options.script else None
    folder, base = local_path(out), open_base(options)
    if options.coverage is not None and not isinstance(base, CharacterBase):
        raise BpeError(f"--coverage is for character BPE, and {tokenizer} is not. Leave it out.")
    words = Words(base, options.words, options.max_token_bytes)
    sizes = _sizes(len(base.tokens), len(words.least.tokens), options)
    budget = Budget(options, held=HELD_PER_TOKEN * sizes[0])
    model = base.model
    known = KnownBytes(model.byte_ids, model.drops_missing) if model.byte_ids.min() < 0 else None
    jobs = [CountJob(shards, reading, rules, folder, known) for rules in base.counted]
    for job in jobs:
        job.check(budget, also=_least_memory(sizes[0]))

    chosen = {
        "script": scripts and [*scripts.names],
        "words": words.lines and fingerprint([*words.lines]),
        "special": [*base.special.special],
    }
    settings = options.recorded() | {name: value for name, value in chosen.items() if value}
    key = fingerprint([job.key for job in jobs], base.key, settings, *carried.identity(model))
    facts = base.stored_facts(folder)

    def is_released(stored: object) -> bool:
        """Whether version 0.1 gave this job that key."""
        if stored == fingerprint([job.as_released().key for job in jobs], base.key, settings):
            if carried.identity(model):
                warn_of_unread_config(tokenizer)
            return True
        bare = open_base(options, bare=True)
        counts = [CountJob(shards, reading, rules, folder) for rules in bare.counted]
        if stored != fingerprint([job.as_released().key for job in counts], bare.key, settings):
            return False
        warn_of_unread_config(tokenizer)
        return True

    if facts and (facts.get("job") == key or (not options.overwrite and is_released(facts.get("job")))):
        log.info("%s already holds this vocabulary.", out)
        learn.clear_work(folder, options)
    else:
        base.check_replaceable(folder, options.overwrite)
        with workspace(folder, options, "work") as work, open_engine(options) as engine:
            search = _Search(base, learn.rounds_folder(work, key), engine, budget)
            growth, summary = search.run(jobs, sizes, options, words, scripts)
            files = {
                "curve.json": _listing(CURVE, "points", summary["curve"]),
                "pieces.json": _listing(PIECES, "tokens", _pieces(base, growth)),
            }
            facts = {"job": key, "settings": settings, "summary": summary}
            base.save(growth, folder, options.overwrite, facts, files)
    _warn_of_ascii(facts["summary"].get("new ASCII tokens", 0), base, options)
    return {**facts["summary"], "seconds": time.perf_counter() - began, "output": str(out)}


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
    first = base + options.add if options.add else ((base + max(chosen - 1, 0)) // step + 1) * step
    if first > MAX_VOCAB_SIZE:
        raise BpeError(
            f"The vocabulary would have {first:,} tokens, and the limit is {MAX_VOCAB_SIZE:,}. "
            f"Give a smaller {'--add' if options.add else '--interval'}."
        )
    return range(first, (first if options.add else MAX_VOCAB_SIZE) + 1, step)


def _least_memory(size: int) -> int:
    return max(learn.least_learning_memory(size), LEAST_MEMORY + pass_memory([], size))


class _Search:
    """One job's way along the curve. Learning is greedy, so each step carries on from the one before."""

    def __init__(self, base: Base, folder: Path, engine: Engine, budget: Budget) -> None:
        self._base, self._folder, self._budget = base, folder, budget
        self._pool = WorkerPool(engine, budget.share)
        self._curve: list[dict[str, Any]] = []  # the points of curve.json

    def run(
        self,
        jobs: Sequence[CountJob],
        sizes: range,
        options: ExtendOptions,
        words: Words,
        scripts: Scripts | None,
    ) -> tuple[Growth, dict[str, Any]]:
        base, known, growth = self._base, len(self._base.tokens), Growth()
        corpora = [self._count(job, f"corpus-{number}") for number, job in enumerate(jobs)]
        corpus = corpora[-1]
        summary = corpus_summary(jobs[-1].plan.shards, corpus.receipts)
        counts = self._add_point(corpora[0], growth, summary)
        if (unknown := counts[base.unknown_ids].sum() / counts.sum()) >= NOTABLE_UNKNOWN:
            log.warning("%.0f%% of the tokens are [UNK], and no piece is learned from those.", 100 * unknown)

        seed = words.least
        if isinstance(base, CharacterBase):
            common = commonest_characters(self._pool, corpus.sources, corpus.folder, options.covered_share)
            common = {c: count for c, count in common.items() if not scripts or scripts.have(c.encode())}
            room = options.add - len(seed.tokens) if options.add else None
            seed = words.growth(base.new_characters(common, options)[:room])
            summary["new characters"] = len(seed.tokens) - len(seed.merges) - len(seed.special)
        start, seeded = base.grown(seed), known + len(seed.tokens)
        rounds = Rounds(self._folder, self._pool, [*base.tokens, *seed.tokens])
        rounds.start(lambda out: encode_table(self._pool, corpus.table, start, out, scripts))
        least_count = max(1, options.min_frequency)
        for size in (size for size in sizes if size >= seeded):
            self._budget.require(_least_memory(size))
            goal = Goal(size, least_count, options.max_token_bytes, base.taken, scripts)
            learn.learn_within(rounds, goal, self._budget)
            # After a resume, the rounds may be some steps ahead.
            merges = [*seed.merges, *rounds.merges[: size - seeded]]
            growth = Growth(merges, rounds.tokens[known:size], seed.special)
            if (reached := known + len(growth.tokens)) > self._curve[-1]["size"]:
                self._add_point(corpus, growth, summary)
            if reached < size and scripts:
                log.warning(
                    "Learning stopped early at %d of %d tokens: "
                    "no other pair in %s is frequent and short enough.",
                    *(reached, size, " or ".join(scripts.names)),
                )
            elif reached < size:
                learn.warn_of_early_stop(reached, size, rounds.tokens, options)
            if reached < size or (self._curve[-1]["gain"] or 0) <= options.least_gain:
                break
            self._budget.free -= HELD_PER_TOKEN * sizes.step
        ordinary = growth.tokens[len(growth.special) :]
        if words.lines:
            summary |= {"chosen words": words.kept, "words left out": len(words.lines) - words.kept}
        if growth.special:
            summary["new special tokens"] = len(growth.special)
        return growth, summary | {
            f"distinct {base.row}": sum(part.rows for part in corpus.table),
            "base vocabulary": known,
            "new tokens": len(growth.tokens),
            "new tokens by script": count_by_script(ordinary),
            "new ASCII tokens": sum(map(bytes.isascii, ordinary)),
            "vocabulary": known + len(growth.tokens),
            "curve": self._curve,
        }

    def _count(self, job: CountJob, name: str) -> _Corpus:
        pool, kept = self._pool, self._folder.parent / name
        sources, receipts = learn.count_for_learning(job, kept, pool.engine, self._budget)
        folder = self._folder / name
        shutil.rmtree(folder, ignore_errors=True)
        with explained(folder):
            folder.mkdir(parents=True, exist_ok=True)
        chunks = pool.over_partitions("joining", passes.join, sources, folder, 1, other=0)
        table = self._base.prepare(pool, chunks, folder)
        learn.require_text(sum(part.rows for part in table))
        return _Corpus(table, sources, receipts, folder)

    def _add_point(self, corpus: _Corpus, growth: Growth, totals: dict[str, Any]) -> I64:
        """The merges' counts cannot stand in for this pass: "aaa" holds a pair twice and merges it once."""
        counts = count_tokens(self._pool, corpus.table, self._base.grown(growth), corpus.folder)
        for receipt in corpus.receipts:
            for id, count in receipt["added"].items():
                counts[int(id)] += count
        documents = totals["documents"] - totals.get(LEFT_OUT, 0)
        score, tokens, gain = unigram_score(counts, documents), int(counts.sum()), None
        if self._curve:
            previous = self._curve[-1]["score"]
            gain = (previous - score) / previous if previous else 0.0
        point = {"size": len(counts), "score": score, "gain": gain, "tokens": tokens}
        self._curve.append(point | {"bytes_per_token": totals["bytes"] / tokens})
        log.debug("With %d tokens the score is %.2f.", len(counts), score)
        return counts


def _pieces(base: Base, growth: Growth) -> list[dict[str, Any]]:
    """Each new token, with the base's ids for it."""
    model, known = base.grown(growth), len(base.tokens)
    unmerged = growth.tokens[: len(growth.tokens) - len(growth.merges)]
    pieces = dict(enumerate(map(chunk_encoder(base.model), unmerged), known)) if unmerged else {}
    for left, right, id in growth.rows(known):
        pieces[id] = pieces.get(left, [left]) + pieces.get(right, [right])
    special = dict(enumerate(growth.special, known))
    return [
        {"id": id, "token": special.get(id) or model.family.spell(model, id), "pieces": ids}
        for id, ids in pieces.items()
    ]


def _listing(format: Format, name: str, entries: Iterable[dict[str, Any]]) -> bytes:
    """JSON with an entry on each line."""
    lines = ",".join(f"\n {json.dumps(entry)}" for entry in entries)
    return f'{json.dumps(format.header())[:-1]}, "{name}": [{lines}\n]}}\n'.encode()
