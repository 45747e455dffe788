"""Train a tokenizer on shards, on stored counts or on texts in memory.

What only some flags need is imported where they ask for it, so that a plain job starts sooner.
"""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bpe_scale.corpus.discovery.find import warn_of_no_shards
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.formats import folder as stored
from bpe_scale.formats import load_model
from bpe_scale.formats.transformers.config import read_template
from bpe_scale.jobs.options import TrainOptions
from bpe_scale.jobs.tokenizer_job import TokenizerJob
from bpe_scale.model.model import Metadata, Model
from bpe_scale.model.rules import Rules
from bpe_scale.runner.budget import Budget
from bpe_scale.settings import END_OF_TEXT
from bpe_scale.splitting.patterns import BEFORE_SUPERWORDS, NAMED, resolve
from bpe_scale.store.buckets import StoredPath, address_of, output_path, stored_path
from bpe_scale.store.files import checksum
from bpe_scale.training import stages
from bpe_scale.training.count.data import ShardData, TextData, TrainingData, training_rules
from bpe_scale.training.count.task_splitter import Splitting
from bpe_scale.training.merge.learner import NO_MERGES, Goal
from bpe_scale.training.new_models import BYTES, NewByteModel
from bpe_scale.training.stages import Made, Trainer

if TYPE_CHECKING:
    from bpe_scale.tokenizer.tokenizer import Tokenizer
    from bpe_scale.training.characters import NewCharacterModel

    NewModel = NewByteModel | NewCharacterModel

log = logging.getLogger(__name__)


def train_tokenizer(options: TrainOptions) -> Tokenizer:
    """Learn a BPE tokenizer from exactly one of `shards`, `texts` and `counts`."""
    with no_fork():
        from bpe_scale.tokenizer.tokenizer import Tokenizer
    tokenizer = Tokenizer(train(options)[0])
    if options.out is not None:
        tokenizer._source = address_of(output_path(options.out))
    return tokenizer


def training_summary(options: TrainOptions) -> dict[str, Any]:
    return train(options)[1]


def train(options: TrainOptions) -> tuple[Model, dict[str, Any]]:
    """The model and a summary."""
    began, size = time.perf_counter(), options.vocab_size
    folder = None if options.out is None else output_path(options.out)
    if not folder and options.overwrite:
        log.warning("overwrite has no effect without out, since nothing is saved.")
    budget = Budget(options, held=stages.HELD_PER_TOKEN * size)
    budget.expect_later(partial(_least_memory, options))
    data = _data(options, folder)
    new, config = _new_model(options, data[-1].rules), _config(options)
    settings = options.recorded()
    if "chat_template" in config:
        settings["chat_template"] = checksum(config["chat_template"].encode())
    job = TokenizerJob(options, data, data[0].rules.identity(), settings)
    job.facts["count_scale"] = data[0].scale
    job.check(budget, size, _least_memory(options))
    if folder and job.is_finished():
        model = load_model(folder)
    else:
        if folder:
            stored.check_replaceable(folder, options.overwrite)
            stored.check_saveable(_finish(new.model(BYTES, NO_MERGES), options, config), folder)
        model = job.run(budget, partial(_learn, options, data, new, config))
    has_all_superwords = job.facts["summary"].get("superwords") == options.superwords  # so stage 1 has warned
    if len(model.tokens) < size and not has_all_superwords:
        added = {token.id for token in model.rules.added}
        ordinary = (token for id, token in enumerate(model.tokens) if id not in added)
        stages.warn_of_early_stop(len(model.tokens), size, ordinary, options)
    return model, job.summary(began)


def _least_memory(options: TrainOptions, longest: int = 0) -> int:
    if not options.superwords:
        return stages.least_learning_memory(options.vocab_size, longest)
    with no_fork():
        from bpe_scale.training.tables import least_memory_from_model
    return least_memory_from_model(options.vocab_size, longest)


def _data(options: TrainOptions, out: StoredPath | None) -> Sequence[TrainingData]:
    """The corpus as each stage splits it."""
    if sum(given is not None for given in (options.shards, options.texts, options.counts)) != 1:
        raise BpeError("Give exactly one of --shards and --counts (or, in Python, texts).")
    if options.shards is not None:
        splittings = map(Splitting, _rules(options))
        return [ShardData(options.shards, options.reading, each, out, options.by) for each in splittings]
    warn_of_no_shards(options.reading)
    if options.texts is not None:
        return TextData(options.texts, *_rules(options)).stages
    assert options.counts is not None
    with no_fork():
        from bpe_scale.training.stored_counts import StoredData
    mixture = StoredData(options.counts, options.special, options)
    if resolve(options) not in (None, mixture.rules.patterns):
        raise BpeError(
            "The counts were made with a different pattern. Leave the pattern out, or count again."
        )
    if options.normalize and not mixture.rules.nfc:
        raise BpeError("The counts were made without --normalize nfc. Leave it out, or count again with it.")
    if mixture.rules.nfc and options.of_characters:
        raise BpeError(
            "The counts were made with --normalize nfc, which is for --alphabet bytes. Count again."
        )
    return [mixture]


def _rules(options: TrainOptions) -> list[Rules]:
    patterns = resolve(options)
    if patterns is None and options.of_characters:
        patterns = NAMED["words"]
    if patterns is None and options.superwords:
        patterns = (BEFORE_SUPERWORDS,)
    by_stage = [patterns, NAMED["superword"]] if options.superwords else [patterns]
    return [training_rules(each, options.special, options.normalize == "nfc") for each in by_stage]


def _new_model(options: TrainOptions, rules: Rules) -> NewModel:
    size = options.vocab_size
    if options.of_characters:
        with no_fork():
            from bpe_scale.training.characters import NewCharacterModel
        new: NewModel = NewCharacterModel(rules, size, options.reserve, options.covered_share)
    else:
        new = NewByteModel(rules, size, options.reserve, options.byte_order)
    if options.superwords > (merges := size - len(BYTES) - len(new.special)):
        raise BpeError(
            f"--superwords {options.superwords} counts in --vocab-size {size}, which has room for {merges:,} "
            "merges. Give a tenth to a fifth of the vocabulary."
        )
    for role, text in (("eos", options.eos), ("bos", options.bos), ("pad", options.pad)):
        if text is not None and text not in new.special:
            raise BpeError(f"--{role} {text} is not one of the special tokens. Add it to --special.")
    return new


def _learn(
    options: TrainOptions,
    data: Sequence[TrainingData],
    new: NewModel,
    config: dict[str, Any],
    trainer: Trainer,
) -> Made:
    goal = Goal(
        options.vocab_size - len(new.special) - options.superwords,
        options.min_frequency * data[0].scale,
        options.max_token_bytes,
        new.taken.union(map(str.encode, data[0].uncounted)),
    )
    rounds = new.start(trainer, trainer.count(data[0]))
    trainer.learn(rounds, goal)
    model, merges, passes = new.model(rounds.tokens, rounds.merges), rounds.merges, rounds.rounds
    summary = {"distinct chunks": rounds.distinct}
    if options.of_characters:
        summary["characters"] = len(rounds.tokens) - len(BYTES) - len(merges)
    if options.superwords:
        with no_fork():
            from bpe_scale.training.tables import start_from_model
        if unused := goal.symbols - len(rounds.tokens):
            log.warning(
                "The first stage ended %d merges early. Add those to --superwords to use them.", unused
            )
        goal = goal._replace(symbols=len(rounds.tokens) + options.superwords, superwords=True)
        ordinary = dataclasses.replace(model, tokens=rounds.tokens, rules=Rules())
        rounds = start_from_model(trainer, trainer.count(data[1], "superword-counts"), ordinary)
        trainer.learn(rounds, goal)
        merges, passes = np.vstack([merges, rounds.merges]), passes + rounds.rounds
        model = new.model(rounds.tokens, merges)
        summary["superwords"] = len(rounds.merges)
    summary |= {"merges": len(merges), "rounds": passes, "vocabulary": len(model.tokens)}
    model = dataclasses.replace(model, counts=merges[:, 2].tolist())
    return Made(_finish(model, options, config), summary)


def _config(options: TrainOptions) -> dict[str, Any]:
    """Members of tokenizer_config.json."""
    config: dict[str, Any] = {"model_max_length": options.max_length} if options.max_length else {}
    if options.chat_template is not None:
        config["chat_template"] = read_template(stored_path(options.chat_template, "--chat-template"))
    return config


def _finish(model: Model, options: TrainOptions, config: dict[str, Any]) -> Model:
    """Give the special tokens their places and roles."""
    if options.special_first:
        with no_fork():
            from bpe_scale.model.subsets import subset
        model = subset(model, np.roll(np.arange(len(model.tokens)), len(model.rules.added)))
    ids = {token.text: token.id for token in model.rules.added}
    eos = options.eos or (END_OF_TEXT if END_OF_TEXT in ids else None)
    before = () if options.bos is None else (ids[options.bos],)
    return dataclasses.replace(
        model, eos=eos, bos=options.bos, pad=options.pad, before=before, metadata=Metadata(config)
    )
