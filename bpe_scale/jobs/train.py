"""Train a tokenizer on shards, on stored counts or on texts in memory."""

import dataclasses
import logging
import time
from functools import partial
from typing import Any

from bpe_scale.corpus.discovery.find import warn_of_no_shards
from bpe_scale.errors import BpeError
from bpe_scale.formats import folder as stored
from bpe_scale.formats import load_model
from bpe_scale.formats.transformers.config import read_template
from bpe_scale.jobs.options import TrainOptions
from bpe_scale.model.model import Metadata, Model
from bpe_scale.model.rules import Rules
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.task_input import REUSED
from bpe_scale.settings import END_OF_TEXT
from bpe_scale.splitting.patterns import BEFORE_SUPERWORDS, NAMED, resolve
from bpe_scale.store.buckets import StoredPath, address_of, output_path, shown_path, stored_path
from bpe_scale.store.files import checksum, fingerprint
from bpe_scale.tokenizer.tokenizer import Tokenizer
from bpe_scale.training import stages
from bpe_scale.training.count.data import ShardData, TextData, TrainingData, training_rules
from bpe_scale.training.merge.learner import Goal
from bpe_scale.training.mixing import Mixer
from bpe_scale.training.mixture import StoredData
from bpe_scale.training.new_models import BYTES, NewByteModel, NewCharacterModel, with_special_first
from bpe_scale.training.stages import Stage, Trainer
from bpe_scale.training.tables import least_encoding_memory

log = logging.getLogger(__name__)


def train_tokenizer(options: TrainOptions) -> Tokenizer:
    """Learn a BPE tokenizer from exactly one of `shards`, `texts` and `counts`."""
    tokenizer = Tokenizer(train(options)[0])
    if options.out is not None:
        tokenizer._source = address_of(output_path(options.out))
    return tokenizer


def training_summary(options: TrainOptions) -> dict[str, Any]:
    return train(options)[1]


def train(options: TrainOptions) -> tuple[Model, dict[str, Any]]:
    """The model and a summary."""
    began, out, size = time.perf_counter(), options.out, options.vocab_size
    if out is None and options.overwrite:
        log.warning("overwrite has no effect without out, since nothing is saved.")
    folder = None if out is None else output_path(out)
    budget = Budget(options, held=stages.HELD_PER_TOKEN * size)
    budget.expect_later(partial(_least_memory, options))
    data = _data(options, folder)
    later = data.split_by(NAMED["superword"]) if options.superwords else None
    for each in filter(None, (data, later)):
        each.check(budget, also=_least_memory(options))
    mixer = Mixer(options, options.reading, folder)
    mixer.check(budget, size)
    new = (
        NewCharacterModel(data.rules, size, options.reserve, options.covered_share)
        if options.of_characters
        else NewByteModel(data.rules, size, options.reserve, options.byte_order)
    )
    if options.superwords > (merges := size - len(BYTES) - len(new.special)):
        raise BpeError(
            f"--superwords {options.superwords} counts in --vocab-size {size}, which has room for {merges:,} "
            "merges. Give a tenth to a fifth of the vocabulary."
        )
    for role, text in (("eos", options.eos), ("bos", options.bos), ("pad", options.pad)):
        if text is not None and text not in new.special:
            raise BpeError(f"--{role} {text} is not one of the special tokens. Add it to --special.")
    config, settings = _config(options), options.recorded() | mixer.recorded()
    if "chat_template" in config:
        settings["chat_template"] = checksum(config["chat_template"].encode())
    key = fingerprint(data.key, data.rules.identity(), settings)

    if folder and (facts := stages.finished_facts(folder, stored.stored_facts, key, options)):
        model, reused = load_model(folder), len(data.plan.tasks) if isinstance(data, ShardData) else 0
    else:
        if folder:
            stored.check_replaceable(folder, options.overwrite)
            stored.check_saveable(_finish(new.model(BYTES, []), options, config), folder)
        with stages.open_trainer(folder, options, key, budget) as trainer:
            learn = partial(_learn, data=data, later=later, new=new, options=options)
            (model, summary), mixture = mixer.run(trainer, data, learn, lambda learned: learned[0])
            summary |= mixture
            model, reused = _finish(model, options, config), summary.pop(REUSED)
            facts = {"job": key, "settings": settings, "count_scale": data.scale, "summary": summary}
            if folder:
                stored.save_folder(model, folder, options.overwrite, facts)
    has_all_superwords = facts["summary"].get("superwords") == options.superwords  # so stage 1 has warned
    if len(model.tokens) < size and not has_all_superwords:
        added = {token.id for token in model.rules.added}
        ordinary = (token for id, token in enumerate(model.tokens) if id not in added)
        stages.warn_of_early_stop(len(model.tokens), size, ordinary, options)
    summary = facts["summary"] | {REUSED: reused} | ({"sources": data.folders} if data.folders else {})
    return model, summary | {"seconds": time.perf_counter() - began, "output": out and shown_path(out)}


def _least_memory(options: TrainOptions, longest: int = 0) -> int:
    encoding = least_encoding_memory(options.vocab_size, longest) if options.superwords else 0
    return max(stages.least_learning_memory(options.vocab_size, longest), encoding)


def _data(options: TrainOptions, out: StoredPath | None) -> TrainingData:
    if sum(given is not None for given in (options.shards, options.texts, options.counts)) != 1:
        raise BpeError("Give exactly one of --shards and --counts (or, in Python, texts).")
    if options.shards is not None:
        return ShardData(options.shards, options.reading, _rules(options), out, by=options.by)
    warn_of_no_shards(options.reading)
    if options.texts is not None:
        return TextData(options.texts, _rules(options))
    assert options.counts is not None
    mixture = StoredData(options.counts, options.special, options.shares, options.temperature)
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
    return mixture


def _rules(options: TrainOptions) -> Rules:
    patterns = resolve(options)
    if patterns is None and options.of_characters:
        patterns = NAMED["words"]
    if patterns is None and options.superwords:
        patterns = (BEFORE_SUPERWORDS,)
    return training_rules(patterns, options.special, options.normalize == "nfc")


def _learn(
    trainer: Trainer,
    data: TrainingData,
    later: TrainingData | None,
    new: NewByteModel | NewCharacterModel,
    options: TrainOptions,
) -> tuple[Model, dict[str, Any]]:
    """`later` is the same text as the stage of superwords splits it."""
    counts = trainer.count(data)
    summary, start = counts.summary(), new.start(trainer.pool, counts)
    size = options.vocab_size - len(new.special) - options.superwords
    goal = Goal(size, options.min_frequency, options.max_token_bytes, new.taken)
    if data.rules.nfc:  # which can turn other text into that of a special token
        goal = goal._replace(taken=frozenset(map(str.encode, new.special)))
    rounds = trainer.learn(Stage(counts, start, goal))
    model, merges, passes = new.model(rounds.tokens, rounds.merges), rounds.merges, rounds.rounds
    summary["distinct chunks"] = rounds.distinct
    if options.of_characters:
        summary["characters"] = len(start.alphabet.ids)
    if later:
        if unused := size - len(rounds.tokens):
            log.warning(
                "The first stage ended %d merges early. Add those to --superwords to use them.", unused
            )
        goal = goal._replace(symbols=len(rounds.tokens) + options.superwords)
        counts = trainer.count(later, "superword-counts")
        ordinary = dataclasses.replace(model, tokens=rounds.tokens, rules=Rules())
        rounds = trainer.learn(Stage(counts, ordinary, goal, "superwords"))
        merges, passes = merges + rounds.merges, passes + rounds.rounds
        model = new.model(rounds.tokens, merges)
        summary["superwords"] = len(rounds.merges)
    if not options.of_characters:  # it splits text as its last stage did
        model = dataclasses.replace(
            model, rules=dataclasses.replace((later or data).rules, added=model.rules.added)
        )
    summary |= {"merges": len(merges), "rounds": passes, "vocabulary": len(model.tokens)}
    return dataclasses.replace(model, counts=[merge.frequency for merge in merges]), summary


def _config(options: TrainOptions) -> dict[str, Any]:
    """Members of tokenizer_config.json."""
    config: dict[str, Any] = {"model_max_length": options.max_length} if options.max_length else {}
    if options.chat_template is not None:
        config["chat_template"] = read_template(stored_path(options.chat_template, "--chat-template"))
    return config


def _finish(model: Model, options: TrainOptions, config: dict[str, Any]) -> Model:
    """Give the special tokens their places and roles."""
    if options.special_first:
        model = with_special_first(model)
    ids = {token.text: token.id for token in model.rules.added}
    eos = options.eos or (END_OF_TEXT if END_OF_TEXT in ids else None)
    before = () if options.bos is None else (ids[options.bos],)
    return dataclasses.replace(
        model, eos=eos, bos=options.bos, pad=options.pad, before=before, metadata=Metadata(config)
    )
