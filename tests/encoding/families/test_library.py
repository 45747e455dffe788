import json
import os
import pickle
import subprocess
import sys

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from bpe_scale import BpeError, Tokenizer, convert_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.tokenizers_backend import TokenizersBackend
from bpe_scale.tokenizer.tokenizer import model_of
from tests.encoding.families import peers
from tests.jobs.extending import extend, sample_texts, shard

T5, XLM_R = "google-t5/t5-small", "FacebookAI/xlm-roberta-base"
TEXT = "Abba  ab</s> é中 b\n"


def unigram():
    pieces = [("<unk>", 0), ("</s>", 0), ("▁", -1), ("a", -2), ("b", -2), ("▁ab", -2.5), ("ba", -3)]
    made = tokenizers.Tokenizer(models.Unigram(pieces, 0, False))
    made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    made.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    made.add_special_tokens(["<unk>", "</s>"])
    return made


def word_level():
    made = tokenizers.Tokenizer(models.WordLevel({"?": 0, "ab": 1, "b": 5}, "?"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    return made


def byte_level(suffix="", pattern=None):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    entries = dict.fromkeys([*alphabet, *(letter + suffix for letter in alphabet), f"ab{suffix}"])
    options = {"end_of_word_suffix": suffix} if suffix else {}
    vocab = {text: id for id, text in enumerate(entries)}
    made = tokenizers.Tokenizer(models.BPE(vocab, [("a", f"b{suffix}")], **options))
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    made.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(False)])
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["</s>"])
    return made


def lowercasing():
    made = byte_level()
    made.normalizer = normalizers.Lowercase()
    return made


MODELS = {  # by what the warning names
    "'Unigram'": unigram,
    "'WordLevel'": word_level,
    "end_of_word_suffix": lambda: byte_level("</w>"),  # as in CLIP
    "The pattern": lambda: byte_level(pattern=r"(a)\g<1>|\X"),
    "'Lowercase'": lowercasing,
}


def saved(made, folder):
    made.save(str(folder / "tokenizer.json"), pretty=False)
    return folder / "tokenizer.json"


@pytest.fixture(scope="module", params=[T5, XLM_R])
def published(request, hub_file):
    path = hub_file(request.param, "tokenizer.json")
    return Tokenizer.load(path), peers.peer_of(path)


@settings(max_examples=60)
@given(peers.TEXTS, st.lists(st.integers(0, 32000), max_size=8))
def test_published_models_give_the_librarys_ids_offsets_and_text(published, text, ids):
    peers.assert_same(*published, text)
    peers.assert_decodes_alike(*published, ids)


def test_jobs_take_t5_though_it_gives_more_ids_than_bytes(hub_file, tmp_path):
    path = hub_file(T5, "tokenizer.json")
    texts, peer = [*sample_texts()[:40], "", " ", "ﷺ" * 5000], peers.peer_of(path)
    assert len(peer.encode(texts[-1])) > len(texts[-1].encode())
    peers.assert_jobs_agree(path, peer, texts, 1, tmp_path)


@pytest.mark.parametrize("lack", MODELS)
def test_one_warning_names_what_we_lack_and_saving_keeps_the_model(lack, tmp_path, caplog):
    path = saved(MODELS[lack](), tmp_path)
    ours = pickle.loads(pickle.dumps(Tokenizer.load(path)))
    peers.assert_same(ours, peers.peer_of(path), TEXT)
    (warning,) = caplog.messages
    assert lack in warning and "runs on the tokenizers library" in warning
    convert_tokenizer(ours, "hf", tmp_path / "out")
    peers.assert_same(ours, peers.peer_of(tmp_path / "out/tokenizer.json"), TEXT)
    assert model_of(tmp_path / "out").fingerprint == model_of(ours).fingerprint


def test_truncation_padding_and_dropout_are_off(tmp_path):
    made = byte_level()
    expected = made.encode("ab ab ab").ids
    made.enable_truncation(2)
    made.enable_padding(length=50)
    made.model.dropout = 1.0
    ours = Tokenizer.load(saved(made, tmp_path))
    assert isinstance(model_of(ours).family, TokenizersBackend)
    assert ours.encode("ab ab ab") == expected


def test_the_config_adds_its_tokens_and_roles(tmp_path):
    saved(unigram(), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    ours = Tokenizer.load(tmp_path)
    assert (ours.encode("<end>", parse_special=True), ours.eos_id, len(ours)) == ([7], 7, 8)


def test_the_fingerprint_covers_what_only_the_library_reads(tmp_path):
    before = model_of(path := saved(unigram(), tmp_path)).fingerprint
    path.write_text(path.read_text().replace("-2.5", "-9.5"))
    assert model_of(path).fingerprint != before


def test_an_invalid_byte_reads_as_a_replacement_character_and_a_bad_id_is_refused(tmp_path):
    ours = Tokenizer.load(saved(word_level(), tmp_path))
    assert ours.encode_with_offsets(b"\xc3\xa9 \xe4\xb8ab") == ([0, 0, 1], [(0, 2), (3, 5), (5, 7)])
    for id in (-1, 2, 6):
        with pytest.raises(BpeError, match=f"The id {id} "):
            ours.decode([id])


def test_show_and_decode_take_it(tmp_path, capsys):
    flags = ["--tokenizer", str(saved(unigram(), tmp_path))]
    assert COMMANDS["show"]([*flags, "abba"]) == COMMANDS["decode"]([*flags, "5", "6"]) == 0
    assert capsys.readouterr().out == '5  "▁ab"\n6  "ba"\nabba'


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    path = saved(unigram(), tmp_path)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(BpeError, match=r"'Unigram' is not implemented.*bpe_scale\[tokenizers\]"):
        Tokenizer.load(path)


def test_what_cannot_hold_it_refuses_by_name(tmp_path):
    path = saved(unigram(), tmp_path)
    for to in ("gpt2", "tiktoken", "zbpe", "sentencepiece", "hf"):
        with pytest.raises(BpeError, match="run by the tokenizers library"):
            convert_tokenizer(path, to, tmp_path / "out", vocab_size=5 if to == "hf" else None)
    with pytest.raises(BpeError, match=r"cannot be extended.*Unigram"):
        extend(shard(tmp_path, ["ab"]), path, tmp_path / "out", add=1)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_it_starts_no_thread_and_survives_a_fork_after_the_librarys_own_threads(tmp_path):
    program = """
import os, signal, sys, tokenizers
from bpe_scale import Tokenizer
ours, texts = Tokenizer.load(sys.argv[1]), ["abba ab"] * 500
threads = os.listdir("/proc/self/task")
rows = ours.encode_batch(texts)
assert ours.decode_batch(rows) == texts and os.listdir("/proc/self/task") == threads
tokenizers.Tokenizer.from_file(sys.argv[1]).encode_batch(texts)
if not os.fork():
    signal.alarm(30)
    os._exit(ours.encode_batch(texts) != rows)
assert os.wait()[1] == 0
"""
    environment = os.environ | {"TOKENIZERS_PARALLELISM": "true"}
    subprocess.run([sys.executable, "-c", program, saved(unigram(), tmp_path)], env=environment, check=True)


def test_a_panic_of_the_library_is_a_refusal(tmp_path):
    document = json.loads(unigram().to_str())
    document["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": "AAAA"}
    (tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(BaseException, match="Precompiled") as panic:
        peers.peer_of(tmp_path / "a.json")
    assert not isinstance(panic.value, Exception)
    with pytest.raises(BpeError, match=r"a\.json: .*cannot load the file"):
        Tokenizer.load(tmp_path / "a.json")


@pytest.mark.parametrize("make", [unigram, word_level])
def test_a_damaged_file_is_refused_or_gives_the_librarys_ids(make, tmp_path):
    peers.assert_mutations_are_refused_or_exact(saved(make(), tmp_path), TEXT)
