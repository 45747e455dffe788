"""Shrink a vocabulary to the tokens that a corpus uses most, or remove chosen and seldom found tokens."""

import logging
import time
from functools import partial
from typing import Any

from bpe_scale.encoding import snapshot
from bpe_scale.errors import BpeError
from bpe_scale.evaluation.tally import GroupedCorpus, held_bytes, sum_documents, tally_tokens
from bpe_scale.formats import folder as stored
from bpe_scale.formats.checks import about
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.jobs.options import PruneOptions
from bpe_scale.model.model import Model
from bpe_scale.model.subsets import ID_MAP, id_map, subset
from bpe_scale.native.kernels import I64
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import open_engine
from bpe_scale.runner.task_encoder import scratch_per_byte
from bpe_scale.runner.task_input import REUSED, require_memory
from bpe_scale.splitting.patterns import resolve
from bpe_scale.store.buckets import BucketPath, StoredPath, output_path, shown_path
from bpe_scale.store.files import checksum, fingerprint
from bpe_scale.store.locks import workspace
from bpe_scale.tokenizer.tokenizer import model_of
from bpe_scale.training.count.data import UPLOADED_RUNS, ShardData
from bpe_scale.training.mixing import Mixer
from bpe_scale.training.pruning import PRUNING_PER_TOKEN, Pruner
from bpe_scale.training.stages import Trainer, finished_facts, open_trainer, require_text
from bpe_scale.training.tables import TOKEN_BYTES, least_encoding_memory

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
    data = ShardData(
        options.shards, options.reading, model.splitting, folder, model, parse_special=False, by=options.by
    )
    mixer = Mixer(options, options.reading, folder)
    corpus = GroupedCorpus(data.plan.tasks, options.reading, by=None)
    asked = {"vocab_size": size, "remove": options.remove, "min_documents": options.min_documents}
    settings = {name: value for name, value in asked.items() if value is not None} | mixer.recorded()
    removals = [] if [*settings] == ["vocab_size"] else [settings]  # stored keys of a size alone still match
    key = fingerprint(
        "prune", [task.key for task in data.plan.tasks], files, model.drops_missing, size, *removals
    )

    reused = len(data.plan.tasks)
    if not (facts := finished_facts(folder, stored.stored_facts, key, options)):
        stored.check_replaceable(folder, options.overwrite)
        pruner, known = Pruner(model), len(model.tokens)
        if size is not None:
            pruner.require_room(size)
        allowed = pruner.without(options.remove or ())
        tables = max(snapshot.held_bytes(model) - TOKEN_BYTES * known, 0)  # beyond what a pass allows for
        budget = Budget(options, tables + PRUNING_PER_TOKEN * known)
        budget.expect_later(partial(least_encoding_memory, known))
        if options.min_documents:
            require_memory(
                budget,
                corpus.tasks,
                scratch_per_byte(model),
                held_bytes(model),
                also=least_encoding_memory(known),
                reading=corpus.reading,
            )
        data.check(budget, also=least_encoding_memory(known))
        mixer.check(budget, known)
        with open_trainer(folder, options, key, budget) as trainer:
            summary = trainer.count(data).summary()
            reused = summary.pop(REUSED)
            require_text(summary["bytes"])
            if options.min_documents:
                widespread = _documents_with(corpus, model, folder, options, budget) >= options.min_documents
                allowed = pruner.needed_for(allowed & widespread)

            def choose(trainer: Trainer) -> tuple[I64, dict[str, int]]:
                counts = trainer.joined(trainer.count(data))
                totals = trainer.count_tokens(counts, model)
                ids = pruner.kept_ids(totals, size, allowed)
                tokens, kept = (counts.unweighted(int(part.sum())) for part in (totals, totals[ids]))
                return ids, {"vocabulary": len(ids), "tokens": tokens, "tokens that are split": tokens - kept}

            (ids, figures), mixture = mixer.run(trainer, data, choose, lambda made: subset(model, made[0]))
            if size is not None and len(ids) < size:
                log.warning("Only %d tokens are left after the removals, fewer than --vocab-size.", len(ids))
            summary |= {"base vocabulary": known} | figures | mixture
            facts = {"job": key, "settings": settings, "summary": summary}
            stored.save_folder(subset(model, ids), folder, options.overwrite, facts, {ID_MAP: id_map(ids)})
    return {
        **facts["summary"],
        REUSED: reused,
        "seconds": time.perf_counter() - began,
        "output": shown_path(options.out),
    }


def _documents_with(
    corpus: GroupedCorpus, model: Model, out: StoredPath, options: PruneOptions, budget: Budget
) -> I64:
    """For each id, how many documents hold it. Chunk counts cannot tell, so this is a pass of its own."""
    with workspace(out, options, "documents") as scratch, open_engine(options) as engine:
        bucket = out / UPLOADED_RUNS if isinstance(out, BucketPath) and not engine.local else None
        stems, _ = tally_tokens(corpus, "", model, scratch, engine, budget, bucket)
        documents_with = sum_documents(stems, len(model.tokens))
    if documents_with.max() < (options.min_documents or 0):
        raise BpeError(
            f"No token is found in {options.min_documents:,} documents, so --min-documents would leave "
            "no merge. Give a smaller number. A text file is one document, unless --lines or "
            "--document-separator cuts it."
        )
    return documents_with
