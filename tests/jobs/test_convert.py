import ast
import dataclasses
import json
import re
import struct
from importlib.resources import files

import numpy as np
import pytest
import tiktoken
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken.load import load_tiktoken_bpe

from bpe_scale import BpeError, Tokenizer, convert_tokenizer, train_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.formats import load_model
from bpe_scale.model.rules import AddedToken
from bpe_scale.splitting.patterns import NAMED
from tests.formats.samples import PROSE, TEXTS, ZBPE_SPECIAL, cut_model, our_ids, their_ids, trained

CROSSED = model_from_pairs([(98, 99), (97, 98), (257, 99)], ())  # b+c, a+b, ab+c


def convert(model, to, out, **options):
    convert_tokenizer(Tokenizer(model), to, out, **options)
    return out


def with_rules(model, **changes):
    return dataclasses.replace(model, rules=dataclasses.replace(model.rules, **changes))


@pytest.mark.parametrize("to", ["hf", "gpt2", "tiktoken"])
@pytest.mark.parametrize("pattern", [*NAMED, r"\p{L}+"])
def test_a_conversion_loads_as_the_same_model(pattern, to, tmp_path):
    model = trained(pattern, byte_order="gpt2")
    named = {"pattern" if pattern in NAMED else "regex": pattern} if to == "gpt2" else {}
    loaded = load_model(convert(model, to, tmp_path / "new" / "out", **named))
    assert (loaded.fingerprint, loaded.eos) == (model.fingerprint, model.eos)


def test_two_files_give_our_ids_in_tokenizers_and_transformers(tmp_path, caplog):
    from transformers import GPT2Tokenizer

    model = trained(special=("<|endoftext|>",))
    convert(model, "gpt2", tmp_path)
    assert not caplog.records
    theirs = tokenizers.ByteLevelBPETokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
    assert their_ids(theirs, TEXTS[:-1]) == our_ids(model)[:-1]
    assert GPT2Tokenizer.from_pretrained(tmp_path)(TEXTS).input_ids == our_ids(model)
    convert(trained("qwen2"), "gpt2", tmp_path, overwrite=True, pattern="qwen2")
    assert "the pattern qwen2" in caplog.text


@pytest.mark.parametrize("to", ["hf", "gpt2", "tiktoken"])
@pytest.mark.parametrize("eos", [None, "<é>"])
def test_a_conversion_keeps_the_eos_and_the_ids_around_a_text(to, eos, tmp_path):
    from transformers import AutoTokenizer

    model = dataclasses.replace(trained(), eos=eos, bos="<é>", before=(338,))
    old, new = Tokenizer(model), Tokenizer.load(out := convert(model, to, tmp_path / "out"))
    expected = old.encode_batch(TEXTS, parse_special=True, add_special=True), old.eos_id
    assert (new.encode_batch(TEXTS, parse_special=True, add_special=True), new.eos_id) == expected
    if to != "tiktoken":
        theirs = AutoTokenizer.from_pretrained(out)
        assert (theirs(TEXTS).input_ids, theirs.eos_token_id, len(theirs)) == (*expected, len(old))


@pytest.mark.parametrize("pattern", [*NAMED, r"\p{L}+"])
def test_a_rank_file_gives_our_ids_in_tiktoken_with_what_the_warning_says(pattern, tmp_path, caplog):
    path = convert(trained(pattern), "tiktoken", tmp_path / "a.tiktoken")
    told = re.search(r"pat_str=(.*), special_tokens=(.*)\.$", caplog.messages[-1])
    pat_str, special = map(ast.literal_eval, told.groups())
    ranks = load_tiktoken_bpe(str(path))
    theirs = tiktoken.Encoding("a", pat_str=pat_str, mergeable_ranks=ranks, special_tokens=special)
    assert theirs.encode_batch(TEXTS, allowed_special="all") == our_ids(trained(pattern))


@pytest.mark.outside("cl100k_base.tiktoken")
def test_a_published_rank_file_survives_tokenizer_json(outside_file, tmp_path):
    source = outside_file("cl100k_base.tiktoken")
    convert_tokenizer(source, "hf", tmp_path)
    assert json.loads((tmp_path / "tokenizer_config.json").read_bytes())["eos_token"] == "<|endoftext|>"
    assert their_ids(tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))) == our_ids(
        load_model(source)
    )
    convert_tokenizer(tmp_path, "tiktoken", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == source.read_bytes()


def test_user_defined_pieces_are_not_written_to_a_tokenizer_json(tmp_path):
    source = files("mistral_common") / "data" / "mistral_instruct_tokenizer_240323.model.v3"
    tokenizer = Tokenizer.load(source)
    for write in tokenizer.save, lambda out: convert_tokenizer(tokenizer, "hf", out):
        with pytest.raises(BpeError, match="user-defined piece"):
            write(tmp_path / "out")
    assert [*tmp_path.iterdir()] == []


def test_zbpe_is_written_as_specified(tmp_path, caplog):
    model = model_from_pairs([(97, 98), (256, 99)], (), ZBPE_SPECIAL)
    path = convert(model, "zbpe", tmp_path / "a")
    assert path.read_bytes() == b"ZBPE" + struct.pack("<6I", 1, 2, 97, 98, 256, 99)
    assert (load_model(path).fingerprint, caplog.text) == (model.fingerprint, "")
    convert(model_from_pairs([(97, 98), (256, 99)], (), ["<1>", "<2>", "<3>", "<4>"]), "zbpe", path)
    assert "keep their ids and load as" in caplog.text


@pytest.mark.parametrize("to", ["hf", "gpt2", "tiktoken"])
def test_a_special_token_after_a_gap_keeps_its_id(to, tmp_path):
    model = with_rules(model_from_pairs([], NAMED["gpt2"]), added=(AddedToken("<end>", 300),))
    model = dataclasses.replace(model, tokens=[*model.tokens, *[None] * 44, b"<end>"])
    convert_tokenizer(convert(model, to, tmp_path / "out"), "hf", tmp_path)
    assert our_ids(load_model(tmp_path / "out"), ["a<end>"]) == [[97, 300]]
    assert their_ids(tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")), ["a<end>"]) == [
        [97, 300]
    ]


def test_merges_apply_in_their_order_whatever_they_could_spell():
    assert Tokenizer(CROSSED).tokenize("abcd") == ["a", "bc", "d"]


@pytest.mark.parametrize(
    ("model", "to", "cause"),
    [
        (CROSSED, "tiktoken", "lowest id first"),
        (dataclasses.replace(CROSSED, ignore_merges=True), "gpt2", "No merges lead to the token b'abc'"),
        (model_from_pairs([(97, 98), (98, 99), (256, 99), (97, 257)], ()), "tiktoken", "same bytes"),
        (trained(special=("<a>", "<a>b")), "tiktoken", "starts with another"),
        (with_rules(trained(), nfc=True), "tiktoken", "NFC"),
        (with_rules(trained(), prefix_space=0), "gpt2", "prefix space"),
        (with_rules(trained(), patterns=("a", "b")), "gpt2", "several steps"),
        (with_rules(trained(), added=(AddedToken("<é>", 338, lstrip=True),)), "gpt2", "'<é>'"),
        (trained("gpt2", ZBPE_SPECIAL), "zbpe", "has a pattern"),
        (trained("none", ZBPE_SPECIAL, byte_order="gpt2"), "zbpe", "its value as its id"),
        (trained("none"), "zbpe", "has 3 added tokens"),
        (trained("none", ZBPE_SPECIAL[::-1]), "zbpe", "in the order <pad>"),
        (dataclasses.replace(trained("none", ZBPE_SPECIAL), eos="<pad>"), "zbpe", "third special token"),
        (dataclasses.replace(trained("none", ZBPE_SPECIAL), before=(337,)), "zbpe", "no ids around"),
        (trained("qwen35"), "gpt2", "would split text as GPT-2 does"),
        (trained(), "spm", "Pick one of hf, gpt2, tiktoken, zbpe"),
    ],
)
def test_a_conversion_that_would_change_ids_is_refused(model, to, cause, tmp_path):
    with pytest.raises(BpeError, match=cause):
        convert(model, to, tmp_path / "out")
    assert [*tmp_path.iterdir()] == []


@settings(max_examples=80)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=7), st.booleans(), st.data())
def test_whatever_tiktoken_is_given_encodes_alike(choices, ignore_merges, data):
    """Merges at random, several for one token among them, as no trainer would order them."""
    tokens, ids, rows = [*CROSSED.tokens[:256]], [97, 98], {}
    for choice in choices:
        left, right = (ids[index % len(ids)] for index in choice)
        if (token := tokens[left] + tokens[right]) not in tokens:
            ids.append(len(tokens)), tokens.append(token)
        rows[left, right] = left, right, tokens.index(token)
    merges = np.array([*rows.values()], np.int32).reshape(-1, 3)
    tokenizer = Tokenizer(
        dataclasses.replace(CROSSED, tokens=tokens, merges=merges, ignore_merges=ignore_merges), 0
    )
    try:
        theirs = tokenizer.to_tiktoken()
    except BpeError:
        assert len(rows) > 1
        return
    texts = [token.decode() for token in tokens[256:]] + data.draw(st.lists(st.text("ab"), min_size=5))
    assert tokenizer.encode_batch(texts) == [theirs.encode(text) for text in texts]


@pytest.mark.parametrize("byte_order", ["value", "gpt2"])
@pytest.mark.parametrize("merges", [0, 1, 41, 80])
def test_a_cut_model_is_the_one_trained_at_that_size(merges, byte_order, tmp_path):
    convert(trained(byte_order=byte_order), "hf", tmp_path / "cut", vocab_size=256 + merges + 3)
    convert(trained(merges=merges, byte_order=byte_order), "hf", tmp_path / "trained")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "trained" / name).read_bytes()
    cut, whole = (json.loads((tmp_path / name / "bpe_scale.json").read_text()) for name in ("cut", "trained"))
    cut["files"].pop("id_map.json", None)
    assert cut | {"seal": 0} == whole | {"seal": 0}


def test_a_cut_of_a_trained_folder_equals_training_at_that_size(tmp_path):
    for size in 300, 400:
        train_tokenizer(texts=[PROSE] * 2, vocab_size=size, workers=1).save(tmp_path / str(size))
    convert_tokenizer(tmp_path / "400", "hf", tmp_path / "cut", vocab_size=300)
    cut = tmp_path / "cut" / "tokenizer.json"
    assert Tokenizer.load(tmp_path / "400").vocab_size > 300
    assert cut.read_bytes() == (tmp_path / "300" / "tokenizer.json").read_bytes()


def test_a_size_out_of_the_models_range_is_named(tmp_path, caplog):
    with pytest.raises(BpeError, match="still has 259 ids"):
        convert(trained(), "hf", tmp_path, vocab_size=258)
    assert load_model(convert(trained(), "hf", tmp_path, vocab_size=999)).fingerprint == trained().fingerprint
    assert "only 339 ids" in caplog.text


def test_a_cut_that_would_move_ordinary_tokens_is_refused(tmp_path):
    model = model_from_pairs([(97, 98), (99, 100)], ())
    model = dataclasses.replace(model, merges=model.merges[::-1].copy())
    assert our_ids(cut_model(model, 257), ["abcd"]) == [[97, 98, 256]]
    with pytest.raises(BpeError, match="not in the order of its merges"):
        convert(model, "hf", tmp_path, vocab_size=257)


@pytest.mark.parametrize("to", ["hf", "gpt2", "tiktoken", "zbpe"])
def test_only_a_different_result_needs_overwrite(to, tmp_path):
    pattern = "none" if to == "zbpe" else "gpt2"
    old, new, out = trained(pattern, ZBPE_SPECIAL), trained(pattern, ZBPE_SPECIAL, 9), tmp_path / "out"
    convert(old, to, out), convert(old, to, out)
    with pytest.raises(BpeError, match="--overwrite"):
        convert(new, to, out)
    assert load_model(out).fingerprint == old.fingerprint
    assert load_model(convert(new, to, out, overwrite=True)).fingerprint == new.fingerprint


def test_two_files_go_beside_a_tokenizer_json_only_if_it_is_the_same_model(tmp_path):
    convert(trained(), "hf", tmp_path)
    with pytest.raises(BpeError, match=r"tokenizer\.json is another model"):
        convert(trained(), "gpt2", tmp_path, vocab_size=300, overwrite=True)
    assert (
        load_model(convert(trained(), "gpt2", tmp_path) / "vocab.json").fingerprint == trained().fingerprint
    )


def test_a_sidecar_holds_only_for_its_own_file(tmp_path):
    path = convert(trained(), "tiktoken", tmp_path / "a.tiktoken")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_model(path).fingerprint == trained().fingerprint
    with pytest.raises(BpeError, match="stores its own pattern"):
        load_model(path, NAMED["o200k"])
    path.write_bytes(path.read_bytes() + b"cXo= 336\n")
    with pytest.raises(BpeError, match=r"written for another a\.tiktoken"):
        load_model(path)


def test_the_command_reports_what_it_wrote_or_why_not(tmp_path, capsys):
    source = convert(trained("o200k", ()), "tiktoken", tmp_path / "a.tiktoken")
    (tmp_path / "a.tiktoken.bpe_scale.json").unlink()
    flags = [str(source), "--to", "hf", "--out", str(tmp_path / "out"), "--vocab-size", "300"]
    assert COMMANDS["convert"](flags) == 1
    assert "--pattern" in capsys.readouterr().err
    assert COMMANDS["convert"]([*flags, "--pattern", "o200k", "--quiet"]) == 0
    assert not capsys.readouterr().err
    assert COMMANDS["convert"]([*flags, "--pattern", "o200k"]) == 0
    assert re.search("merges +44", capsys.readouterr().out)
    assert load_model(tmp_path / "out").fingerprint == trained("o200k", (), 44).fingerprint
    assert COMMANDS["convert"]([str(tmp_path / "out"), "--to", "tiktoken", "--out", str(tmp_path)]) == 1
    assert "is a folder" in capsys.readouterr().err
