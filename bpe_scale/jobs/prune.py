"""Shrink a vocabulary to the tokens that a corpus uses most, or remove chosen and seldom found tokens."""

import logging
import time
from functools import cache, partial
from typing import Any

from bpe_scale.documents.batch import Mask
from bpe_scale.encoding import snapshot
from bpe_scale.errors import BpeError
from bpe_scale.evaluation.tally import GroupedCorpus, held_bytes, sum_documents, tally_tokens
from bpe_scale.formats import folder as stored
from bpe_scale.formats.checks import about
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.jobs.options import PruneOptions
from bpe_scale.jobs.tokenizer_job import TokenizerJob
from bpe_scale.model.model import Model
from bpe_scale.model.subsets import ID_MAP, id_map, subset
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import open_engine
from bpe_scale.runner.task_encoder import scratch_per_byte
from bpe_scale.runner.task_input import require_memory
from bpe_scale.splitting.patterns import resolve
from bpe_scale.store.buckets import BucketPath, output_path
from bpe_scale.store.files import checksum
from bpe_scale.store.locks import workspace
from bpe_scale.tokenizer.arguments import model_of
from bpe_scale.training.count.data import UPLOADED_RUNS, ShardData
from bpe_scale.training.count.task_splitter import Splitting
from bpe_scale.training.pruning import PRUNING_PER_TOKEN, Pruner
from bpe_scale.training.stages import Made, Trainer
from bpe_scale.training.tables import TOKEN_BYTES, count_tokens, least_encoding_memory

log = logging.getLogger(__name__)


def prune_tokenizer(options: PruneOptions) -> dict[str, Any]:
    """Keep the tokens that the corpus `shards` needs most, in the folder `out`. Return the summary."""
    began, folder, size = time.perf_counter(), output_path(options.out), options.vocab_size
    model = model_of(options.tokenizer, resolve(options), options.drop_missing_bytes)
    if not model.family.has_merges:
        raise BpeError(
            f"{options.tokenizer} is {model.family.name}, and prune needs merges. Give a BPE model."
        )
    if size is not None and size >= len(model.tokens):
        raise BpeError(f"The model has {len(model.tokens):,} ids. Give a smaller --vocab-size than that.")
    stored.check_saveable(model, folder)
    with about(f"Cannot write {options.tokenizer} as a tokenizer.json"):  # refuses now, not after the pass
        files = [
            checksum(write(model)) for write in (tokenizer_json.write_tokenizer, tokenizer_json.write_config)
        ]
    splitting = Splitting(model.splitting, model.byte_ids, model.drops_missing, parse_special=False)
    data = ShardData(options.shards, options.reading, splitting, folder, options.by)
    asked = {"vocab_size": size, "remove": options.remove, "min_documents": options.min_documents}
    settings = {name: value for name, value in asked.items() if value is not None}
    job = TokenizerJob(options, [data], files, settings)
    if not job.is_finished():
        stored.check_replaceable(folder, options.overwrite)
        _prune(job, options, model, data)
    return job.summary(began)


def _prune(job: TokenizerJob, options: PruneOptions, model: Model, data: ShardData) -> None:
    pruner, known, size = Pruner(model), len(model.tokens), options.vocab_size
    if size is not None:
        pruner.require_room(size)
    left = pruner.without(options.remove or ())
    tables = max(snapshot.held_bytes(model) - TOKEN_BYTES * known, 0)  # beyond what a pass allows for
    budget, least = Budget(options, tables + PRUNING_PER_TOKEN * known), least_encoding_memory(known)
    budget.expect_later(partial(least_encoding_memory, known))
    corpus = GroupedCorpus(data.plan.tasks, options.reading, by=None)
    if options.min_documents:
        require_memory(
            budget, corpus.tasks, scratch_per_byte(model), held_bytes(model), least, corpus.reading
        )
    job.check(budget, known, least)

    @cache  # it is the same under every mixture
    def allowed() -> Mask:
        if not options.min_documents:
            return left
        return pruner.needed_for(left & _widespread(corpus, model, options, budget, options.min_documents))

    def choose(trainer: Trainer) -> Made:
        counts, candidates = trainer.count(data), allowed()
        totals = count_tokens(trainer.pool, trainer.joined(counts), model)
        ids = pruner.kept_ids(totals, size, candidates)
        tokens, kept = (counts.unweighted(int(part.sum())) for part in (totals, totals[ids]))
        sizes = {"base vocabulary": known, "vocabulary": len(ids)}
        summary = sizes | {"tokens": tokens, "tokens that are split": tokens - kept}
        return Made(subset(model, ids), summary, lambda: {ID_MAP: id_map(ids)})

    if (reached := len(job.run(budget, choose).tokens)) < (size or 0):
        log.warning("Only %d tokens are left after the removals, fewer than --vocab-size.", reached)


def _widespread(
    corpus: GroupedCorpus, model: Model, options: PruneOptions, budget: Budget, least: int
) -> Mask:
    """The ids that `least` documents hold. Chunk counts cannot tell, so this is a pass of its own."""
    out = output_path(options.out)
    with workspace(out, options, "documents") as scratch, open_engine(options) as engine:
        bucket = out / UPLOADED_RUNS if isinstance(out, BucketPath) and not engine.local else None
        stems, _ = tally_tokens(corpus, "", model, scratch, engine, budget, bucket)
        widespread = sum_documents(stems, len(model.tokens)) >= least
    if not widespread.any():
        raise BpeError(
            f"No token is found in {least:,} documents, so --min-documents would leave "
            "no merge. Give a smaller number. A text file is one document, unless --lines or "
            "--document-separator cuts it."
        )
    return widespread
