"""The files beside a model, with AutoTokenizer as the reference."""

import dataclasses
import json

import pytest
import tokenizers

from bpe_scale import BpeError, Tokenizer, convert_tokenizer
from bpe_scale.formats import gpt2, load_model
from bpe_scale.formats.folder import save_folder
from bpe_scale.formats.loading import GPT2_NAMES
from bpe_scale.formats.tiktoken import rank_file
from bpe_scale.splitting.patterns import NAMED
from tests.formats.samples import (
    PROSE,
    TEXTS,
    added,
    document,
    our_ids,
    their_ids,
    trained,
    written,
)
from tests.jobs.extending import extend, shard

CONFIG, MAP, LISTED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
MODEL = trained(special=("<|endoftext|>",))  # ids up to 336
SAMPLES = [*TEXTS, "a <x> b<y> <z>word sword <|endoftext|> <s></s><unk><pad> <mask><|padding|>"]
END = {"336": added("<|endoftext|>", special=True)}
FILES = {
    "declared": {
        CONFIG: {
            "added_tokens_decoder": {"1000": added("<y>"), "337": added("<x>", special=True), **END},
            "eos_token": "<x>",
        }
    },
    "flags": {CONFIG: {"added_tokens_decoder": {"336": added("<|endoftext|>", special=True, lstrip=True)}}},
    "few flags": {CONFIG: {"added_tokens_decoder": {**END, "337": {"content": "word", "single_word": True}}}},
    "roles": {CONFIG: {"image_token": "<z>", "pad_token": "<y>", "eos_token": "<x>", "unk_token": "a"}},
    "object": {CONFIG: {"eos_token": {"__type": "AddedToken", "content": "<x>", "rstrip": True}}},
    "additional": {CONFIG: {"additional_special_tokens": ["<z>", "<y>"], "bos_token": "<x>"}},
    "extra": {CONFIG: {"extra_special_tokens": {"audio_token": "<z>"}, "video_token": "<x>"}},
    "legacy": {
        CONFIG: {"eos_token": "<y>"},
        MAP: {"eos_token": {"content": "<x>", "lstrip": True}, "additional_special_tokens": ["<z>"]},
        LISTED: {"<z>": 338, "word": 337},
    },
    "two lists": {
        CONFIG: {"additional_special_tokens": ["<y>"]},
        MAP: {"additional_special_tokens": ["<z>"]},
    },
    "stale legacy": {CONFIG: {"added_tokens_decoder": END}, MAP: {"eos_token": "<x>"}, LISTED: {"word": 337}},
    "prefix space": {CONFIG: {"add_prefix_space": True}},
}


def auto(folder, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, **options)


def auto_ids(folder, texts=SAMPLES):
    return auto(folder)(texts, add_special_tokens=False)["input_ids"]


def model_folder(folder, files, kind="PreTrainedTokenizerFast", two_files=False, content=None):
    if two_files:
        for name in GPT2_NAMES[0]:
            written(folder, gpt2.write(MODEL)[name], name)
    else:
        written(folder, content or document(MODEL))
    for name, members in (files | {CONFIG: {"tokenizer_class": kind, **files.get(CONFIG, {})}}).items():
        written(folder, members, name)
    return folder


@pytest.mark.parametrize("case", FILES)
@pytest.mark.parametrize(
    ("kind", "two_files"),
    [
        ("PreTrainedTokenizerFast", False),
        ("GPT2Tokenizer", False),
        ("GPT2Tokenizer", True),
        ("RobertaTokenizerFast", False),
    ],
)
def test_the_ids_are_those_of_auto_tokenizer(case, kind, two_files, tmp_path):
    model, theirs = load_model(model_folder(tmp_path, FILES[case], kind, two_files)), auto(tmp_path)
    assert our_ids(model, SAMPLES) == theirs(SAMPLES, add_special_tokens=False)["input_ids"]
    assert len(model.tokens) == len(theirs)
    if kind == "PreTrainedTokenizerFast":
        assert (model.eos, model.bos) == (theirs.eos_token, theirs.bos_token)


def test_a_token_after_a_gap_gets_the_id_of_auto_tokenizer(tmp_path):
    content = document(MODEL)
    content["model"]["vocab"]["<|endoftext|>"] = content["added_tokens"][0]["id"] = 400
    model_folder(tmp_path, {CONFIG: {"eos_token": "<x>"}}, content=content)
    assert our_ids(load_model(tmp_path), SAMPLES) == auto_ids(tmp_path)


def test_the_type_of_model_stands_in_for_the_class(tmp_path):
    written(tmp_path, document(MODEL))
    written(tmp_path, {"add_prefix_space": True}, CONFIG)
    written(tmp_path, {"model_type": "gptj"}, "config.json")
    assert our_ids(load_model(tmp_path), SAMPLES) == auto_ids(tmp_path) != our_ids(MODEL, SAMPLES)


def test_extend_and_convert_keep_the_tokens_that_only_the_config_lists(tmp_path):
    base = model_folder(tmp_path, FILES["declared"])
    extend(shard(tmp_path, [PROSE] * 2), base, tmp_path / "extended", add=5)
    convert_tokenizer(base, "hf", tmp_path / "converted")
    for name, size in (("extended", 344), ("converted", 339)):
        theirs = auto(tmp_path / name)
        assert (theirs.encode("<x><y>"), theirs.eos_token, len(theirs)) == ([337, 338], "<x>", size)


@pytest.mark.parametrize(
    "members",
    [
        {"added_tokens_decoder": []},
        {"added_tokens_decoder": {"first": added("<x>")}},
        {"added_tokens_decoder": {"337": {"content": 5}}},
        {"additional_special_tokens": "<x>"},
        {"eos_token": 5},
        {"add_prefix_space": "yes"},
    ],
)
def test_an_unsound_config_is_refused(members, tmp_path):
    with pytest.raises(BpeError, match=f"{tmp_path.name}.*Restore"):
        load_model(model_folder(tmp_path, {CONFIG: members}))


@pytest.mark.parametrize(("single", "first"), [("<|endoftext|> $A", (336,)), ("$A <|endoftext|>", ())])
def test_the_token_that_a_post_processor_puts_first_is_known(single, first, tmp_path):
    from tokenizers.processors import ByteLevel, Sequence, TemplateProcessing

    theirs = tokenizers.Tokenizer.from_str(json.dumps(document(MODEL)))
    template = TemplateProcessing(single, special_tokens=[("<|endoftext|>", 336)])
    theirs.post_processor = Sequence([ByteLevel(), template])
    model = load_model(written(tmp_path, theirs.to_str().encode()))
    assert (model.before, model.fingerprint) == (first, MODEL.fingerprint)
    save_folder(model, tmp_path / "saved", False)
    assert load_model(tmp_path / "saved").before == first


def test_the_config_can_ask_for_a_first_token(tmp_path):
    model_folder(tmp_path, {CONFIG: {"add_bos_token": True}}, "GPT2Tokenizer", two_files=True)
    assert load_model(tmp_path).before == (auto(tmp_path).encode("a")[0],)


def test_another_models_files_put_into_our_folder_get_a_warning_and_do_not_count(tmp_path, caplog):
    save_folder(MODEL, tmp_path, False)
    written(tmp_path, {"word": 337}, LISTED)
    assert load_model(tmp_path).fingerprint == MODEL.fingerprint
    assert caplog.text.count("added_tokens.json is no part of the tokenizer") == 1


@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "GPT2Tokenizer", "GPTNeoXTokenizer"])
@pytest.mark.parametrize("single", [None, "$A <|endoftext|>"])
@pytest.mark.parametrize("wanted", [True, False])
def test_beside_a_tokenizer_json_the_config_adds_nothing_around_a_text(name, single, wanted, tmp_path):
    theirs = tokenizers.Tokenizer.from_str(json.dumps(document(MODEL)))
    if single:
        theirs.post_processor = tokenizers.processors.TemplateProcessing(single, None, [(MODEL.eos, 336)])
    written(tmp_path, theirs.to_str().encode())
    members = {
        "bos_token": MODEL.eos,
        "eos_token": MODEL.eos,
        "add_bos_token": wanted,
        "add_eos_token": wanted,
    }
    written(tmp_path, {"tokenizer_class": name, **members}, CONFIG)
    assert Tokenizer.load(tmp_path).encode("a", add_special=True) == auto(tmp_path).encode("a")


def test_a_post_processor_that_adds_an_unknown_id_is_refused(tmp_path):
    around = {"type": "BertProcessing", "cls": ["<a>", 336], "sep": ["<b>", 400]}
    with pytest.raises(BpeError, match="adds the id 400"):
        load_model(written(tmp_path, document(MODEL) | {"post_processor": around}))


def test_a_damaged_tokenizer_json_is_refused(tmp_path):
    save_folder(trained("llama3"), tmp_path, False)
    written(tmp_path, (tmp_path / "tokenizer.json").read_bytes().replace(b"{1,3}", b"{1,2}"))
    with pytest.raises(BpeError, match="not as bpe_scale wrote it"):
        load_model(tmp_path)


def test_a_changed_tokenizer_json_gets_a_warning(tmp_path, caplog):
    save_folder(MODEL, tmp_path, False)
    load_model(tmp_path)
    assert not caplog.text
    load_model(written(tmp_path, document(trained(merges=5))))
    assert "tokenizer.json is not as bpe_scale wrote it" in caplog.text


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_5"])
def test_auto_tokenizer_swaps_in_qwens_pattern_unless_it_is_avoided(model_type, tmp_path):
    from transformers import PreTrainedTokenizerFast

    texts = [PROSE]
    save_folder(MODEL, tmp_path, False)
    written(tmp_path, {"model_type": model_type}, "config.json")
    as_qwen = dataclasses.replace(MODEL, rules=dataclasses.replace(MODEL.rules, patterns=NAMED["qwen2"]))
    assert auto_ids(tmp_path, texts) == our_ids(as_qwen, texts) != our_ids(MODEL, texts)
    assert PreTrainedTokenizerFast.from_pretrained(tmp_path)(texts)["input_ids"] == our_ids(MODEL, texts)
    assert our_ids(load_model(tmp_path), texts) == our_ids(MODEL, texts)


def test_whisper_loads_with_its_empty_token(hub_file, tmp_path):
    path = hub_file("openai/whisper-tiny", "tokenizer.json")
    ours, texts = Tokenizer.load("hf://openai/whisper-tiny"), [*TEXTS, "<|en|><|0.02|> Hi<|endoftext|>"]
    assert ours.encode_batch(texts, parse_special=True) == their_ids(
        tokenizers.Tokenizer.from_file(str(path)), texts
    )
    assert (ours.vocab[50256], ours.decode([50256] * 500), ours.vocab_size) == (b"", "", 51865)


def test_an_empty_token_survives_conversion_and_no_merge_takes_it(tmp_path):
    content = document(MODEL)
    content["model"]["vocab"][""] = 337
    content["model"]["merges"].append(["", "e"])
    assert our_ids(load_model(written(tmp_path, content))) == our_ids(MODEL)
    for to in ("hf", "gpt2"):
        convert_tokenizer(tmp_path, to, tmp_path / to)
        assert load_model(tmp_path / to).tokens == [*MODEL.tokens, b""]
    ranks = load_model(written(tmp_path, rank_file.write(MODEL) + b"= 336\n", "a.tiktoken"), NAMED["gpt2"])
    assert (ranks.tokens[336], ranks.ignore_merges) == (b"", False)
