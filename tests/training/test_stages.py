"""Stages, used as a job uses them."""

from collections import Counter

from bpe_scale import Tokenizer
from bpe_scale.model.rules import Rules
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import open_engine
from bpe_scale.settings import Running
from bpe_scale.training.count.data import TextData
from bpe_scale.training.merge.learner import Goal
from bpe_scale.training.new_models import NewByteModel
from bpe_scale.training.stages import Trainer
from bpe_scale.training.tables import start_from_model
from tests import reference
from tests.training.learned import merges_of

TEXTS = ["of the sea", "of the sky", "in the sea", "by the way"] * 3


def test_a_second_stage_merges_across_the_chunks_of_the_first(tmp_path):
    running, words, whole = Running(workers=1, quiet=True), Rules((" ?[a-z]+",)), Rules()
    new = NewByteModel(words, 300, 0, "value")
    with open_engine(running) as engine:
        trainer = Trainer(tmp_path, "job", engine, Budget(running), engine)
        by_word, by_text = TextData(TEXTS, words, whole).stages
        first = new.start(trainer, trainer.count(by_word))
        trainer.learn(first, Goal(261, 2, 64))
        model = new.model(first.tokens, first.merges)
        second = start_from_model(trainer, trainer.count(by_text, "whole"), model)
        trainer.learn(second, Goal(265, 2, 64))
    chunks = Counter(chunk.encode() for text in TEXTS for chunk in reference.split(words.patterns[0], text))
    assert merges_of(first) == reference.learn(chunks, 5)
    encoded = Counter(tuple(Tokenizer(model).encode(text)) for text in TEXTS)
    assert merges_of(second) == reference.learn(encoded, 4, tokens=first.tokens)
    assert b" the s" in second.tokens
