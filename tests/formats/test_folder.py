import dataclasses
import json
import os
import subprocess

import pytest
import tokenizers

from bpe_scale import BpeError
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.formats import load_model
from bpe_scale.formats.folder import check_replaceable, save_folder, stored_facts
from bpe_scale.formats.hf.bpe import check_special
from bpe_scale.splitting.patterns import NAMED
from bpe_scale.store import files, locks
from tests.conftest import ROOT
from tests.formats.samples import TEXTS, our_ids, their_ids, trained, written

PATTERNS = [*NAMED, r"\p{L}{1,3}+|\d+|\s$"]
IN_TOKENIZERS_1 = """
import json, sys, tokenizers
assert tokenizers.__version__.startswith("1.")
texts = json.load(sys.stdin)
compiled = [tokenizers.Tokenizer.from_file(path).compile() for path in sys.argv[1:]]
print(json.dumps([[[*map(int, each.encode(text).ids)] for text in texts] for each in compiled]))
"""


def described(model):
    return model.fingerprint, model.eos, model.bos, [*model.counts]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_folder_gives_our_ids_in_tokenizers_and_transformers(pattern, tmp_path):
    from transformers import AutoTokenizer

    save_folder(model := trained(pattern), tmp_path, overwrite=False)
    assert their_ids(tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))) == our_ids(model)
    auto = AutoTokenizer.from_pretrained(tmp_path)
    assert auto(TEXTS).input_ids == our_ids(model)
    assert (auto.eos_token, len(auto)) == (model.eos, len(model.tokens))
    assert auto.decode(our_ids(model)[0]) == TEXTS[0]


def test_a_folder_gives_our_ids_in_tokenizers_1(tmp_path):
    if not (python := os.environ.get("BPE_SCALE_TOKENIZERS_1")):
        pytest.skip("BPE_SCALE_TOKENIZERS_1 does not name a Python that has tokenizers 1.0")
    models = [trained(pattern) for pattern in PATTERNS]
    paths = [tmp_path / str(index) / "tokenizer.json" for index in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        save_folder(model, path.parent, overwrite=False)
    printed = subprocess.check_output(
        [python, "-c", IN_TOKENIZERS_1, *paths], input=json.dumps(TEXTS).encode()
    )
    assert json.loads(printed) == [our_ids(model) for model in models]


@pytest.mark.parametrize("byte_order", ["value", "gpt2"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_saving_and_loading_keeps_the_model(pattern, byte_order, tmp_path):
    model = dataclasses.replace(trained(pattern, byte_order=byte_order), bos="<é>")
    save_folder(model, tmp_path, False, {"documents": 3})
    assert described(load_model(tmp_path)) == described(model)
    assert described(load_model(tmp_path / "tokenizer.json", model.rules.patterns)) == described(model)
    assert stored_facts(tmp_path) == {"documents": 3}


def test_a_stored_folder_of_version_1_opens_and_is_written_alike(tmp_path):
    stored = ROOT / "tests" / "fixtures" / "tokenizer-v1"
    model = load_model(stored)
    assert our_ids(model, ["the hat<|endoftext|>"]) == [[257, 32, 104, 258, 259]]
    assert (model.eos, model.counts, model.rules.patterns) == ("<|endoftext|>", [9, 7, 4], NAMED["cl100k"])
    save_folder(model, tmp_path, False, stored_facts(stored))
    assert contents(tmp_path)["tokenizer.json"] == contents(stored)["tokenizer.json"]
    new, old = (
        json.loads(contents(each)["bpe_scale.json"]) | {"files": 0, "size": 0, "seal": 0}
        for each in (tmp_path, stored)
    )
    assert new == old


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    save_folder(trained(), tmp_path, False)
    written(tmp_path, {"format": "bpe_scale.tokenizer", "version": 2}, "bpe_scale.json")
    with pytest.raises(BpeError, match="Upgrade"):
        load_model(tmp_path)


def test_edits_by_hand_count(tmp_path):
    save_folder(trained(), tmp_path, False, {"job": 1})
    written(tmp_path, {"eos_token": "<é>"}, "tokenizer_config.json")
    assert (load_model(tmp_path).eos, stored_facts(tmp_path)) == ("<é>", None)
    content = json.loads((tmp_path / "tokenizer.json").read_bytes())
    del content["model"]["merges"][5:]
    model = load_model(written(tmp_path, content).parent)
    assert (len(model.merges), model.counts) == (5, ())


def test_only_a_different_result_needs_overwrite(tmp_path):
    check_replaceable(tmp_path, overwrite=False)
    save_folder(trained(), tmp_path, False, {"job": 1}, {"vocab.txt": b"ours"})
    written(tmp_path, b"mine", "notes.txt")
    before = contents(tmp_path)
    save_folder(load_model(tmp_path), tmp_path, False)
    with pytest.raises(BpeError, match="--overwrite"):
        save_folder(trained("qwen2"), tmp_path, False)
    with pytest.raises(BpeError, match="--overwrite"):
        check_replaceable(tmp_path, overwrite=False)
    assert contents(tmp_path) == before
    save_folder(trained("qwen2"), tmp_path, True)
    assert described(load_model(tmp_path)) == described(trained("qwen2"))
    assert {*before} - {*contents(tmp_path)} == {"vocab.txt"}


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "bpe_scale.json", "vocab.txt"])
def test_a_foreign_file_needs_overwrite(name, tmp_path):
    written(tmp_path, b"{}", name)
    with pytest.raises(BpeError, match=f"{name}.*--overwrite"):
        save_folder(trained(), tmp_path, False, extra={"vocab.txt": b"ours"})
    assert contents(tmp_path) == {name: b"{}"}


def save_in_part(model, folder, renames, monkeypatch):
    """Stop as a kill would, after that many files have taken their names."""
    replace, allowed = files.Path.replace, iter(range(renames))

    def counted(path, target):
        if target.suffix != ".names" and next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files.Path, "replace", counted)
        save_folder(model, folder, True, extra={"vocab.txt": b"ours"})


@pytest.mark.parametrize("renames", range(5))
def test_a_first_save_cut_short_is_whole_or_refused(renames, tmp_path, monkeypatch):
    save_in_part(trained(), tmp_path, renames, monkeypatch)
    if renames < 4:
        with pytest.raises(BpeError, match="unfinished"):
            load_model(tmp_path)
    else:
        assert described(load_model(tmp_path))[:3] == described(trained())[:3]
    assert stored_facts(tmp_path) is None
    check_replaceable(tmp_path, overwrite=False)
    save_folder(trained("qwen2", ("<end>",)), tmp_path, False)
    assert load_model(tmp_path).eos == "<end>"


@pytest.mark.parametrize("renames", range(1, 5))
def test_a_replacement_cut_short_is_the_old_model_or_the_new(renames, tmp_path, monkeypatch):
    old, new = trained(), trained("qwen2", ("<é>", "<end>"))
    save_folder(old, tmp_path, False)
    save_in_part(new, tmp_path, renames, monkeypatch)
    assert described(load_model(tmp_path))[:3] == described(new if renames == 4 else old)[:3]
    if renames < 4:
        with pytest.raises(BpeError, match="--overwrite"):
            save_folder(trained("o200k"), tmp_path, False)
    save_folder(new, tmp_path, False, extra={"vocab.txt": b"ours"})
    assert described(load_model(tmp_path)) == described(new)


def test_a_folder_that_another_job_holds_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT", 0)
    with locks.locked(tmp_path), pytest.raises(BpeError, match="Another job"):
        save_folder(trained(), tmp_path, True)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("text", ["a", "é", "Ġt"])
def test_a_special_token_spelled_like_an_ordinary_one_is_refused(text, tmp_path):
    check_special(["<|endoftext|>", "ab", " ", "<é>", "語"])
    with pytest.raises(BpeError, match=f"'{text}' is also how"):
        check_special([text])
    with pytest.raises(BpeError, match=f"'{text}' is also how"):
        save_folder(model_from_pairs([(32, 116)], (), [text]), tmp_path / "out", False)
    assert not (tmp_path / "out").exists()
