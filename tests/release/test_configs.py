"""The release read less of tokenizer_config.json. What it made with such a model still counts as finished."""

import json
from pathlib import Path

import pytest

from tests.release.meaning import meaning
from tests.release.scenario import make


def test_tokens_made_without_the_added_tokens_of_a_config(released, caplog):
    before = meaning("tokens", "tokens")
    Path("tokenizer/bpe_scale.json").unlink()
    config = json.loads(Path("tokenizer/tokenizer_config.json").read_bytes())
    Path("tokenizer/tokenizer_config.json").write_text(json.dumps(config | {"pad_token": "<|pad|>"}))
    for output in "tokens", "extended":
        caplog.clear()
        make(output)
        assert "earlier release" in caplog.text
    assert meaning("tokens", "tokens") == before


@pytest.mark.parametrize("members", [{"do_lower_case": False}, {"tokenize_chinese_chars": False}])
def test_a_bert_vocabulary_extended_without_its_config(released, caplog, members):
    before = meaning("wordpiece", "wordpiece")
    Path("tokenizer_config.json").write_text(json.dumps(members))
    make("wordpiece")
    assert "earlier release" in caplog.text
    assert meaning("wordpiece", "wordpiece") == before
