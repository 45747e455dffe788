import base64
import collections
import json
import pickle
import struct

import pytest
import tiktoken
import tokenizers
from tiktoken.load import load_tiktoken_bpe
from tiktoken_ext import openai_public

from bpe_scale import BpeError, Tokenizer
from bpe_scale.formats import gpt2, load_model
from bpe_scale.formats.loading import GPT2_NAMES
from bpe_scale.formats.tiktoken.rank_file import to_encoding
from bpe_scale.splitting.patterns import NAMED
from tests.formats.samples import TEXTS, added, our_ids, their_ids, trained, written

RESAVED = {
    "as it is": lambda content: content,
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "CR": lambda content: content.replace(b"\n", b"\r"),
    "BOM": lambda content: b"\xef\xbb\xbf" + content,
    "no last line end": bytes.rstrip,
    "blank lines": lambda content: content.replace(b"\n", b" \n\n"),
    "no header": lambda content: content.removeprefix(b"#version: 0.2\n"),
}


def two_files(folder, model, names=GPT2_NAMES[0], resave=bytes):
    files = gpt2.write(model)
    return written(folder, files["vocab.json"], names[0]), written(
        folder, resave(files["merges.txt"]), names[1]
    )


def rank_lines(tokens):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), id) for id, token in enumerate(tokens))


def zbpe(pairs, version=1):
    return b"ZBPE" + struct.pack("<II", version, len(pairs)) + b"".join(struct.pack("<II", *p) for p in pairs)


@pytest.mark.parametrize("names", [*GPT2_NAMES, ("my-vocab.json", "my-merges.txt")])
@pytest.mark.parametrize("way", RESAVED)
def test_vocab_and_merges_read_alike_however_saved(way, names, tmp_path):
    model = trained(special=("<|endoftext|>", "<é>"))
    assert b"\n# #\n" in gpt2.write(model)["merges.txt"]
    for path in two_files(tmp_path, model, names, RESAVED[way]):
        assert load_model(path).fingerprint == model.fingerprint


def test_a_first_merge_that_starts_with_a_hash_is_no_header(tmp_path):
    written(tmp_path, {"#": 0, "##": 1}, "vocab.json"), written(tmp_path, b"# #\n", "merges.txt")
    assert our_ids(load_model(tmp_path), ["###"]) == [[1, 0]]


def test_robertas_two_files_give_its_special_tokens(hub_file, tmp_path):
    for name in GPT2_NAMES[0]:
        written(tmp_path, hub_file("FacebookAI/roberta-base", name).read_bytes(), name)
    theirs = tokenizers.Tokenizer.from_file(str(hub_file("FacebookAI/roberta-base", "tokenizer.json")))
    texts = [*TEXTS[:-1], "<s>madeupword0000</s>"]
    assert our_ids(load_model(tmp_path), texts) == their_ids(theirs, texts)
    special = ["<s>", "<pad>", "</s>", "<unk>", "<|endoftext|>", "<mask>"]
    assert [*Tokenizer.load(tmp_path).special_tokens] == special


def test_the_config_beside_two_files_counts(tmp_path):
    two_files(tmp_path, trained(special=()))
    config = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": {"336": added("end")},
        "eos_token": "end",
    }
    written(tmp_path, config, "tokenizer_config.json")
    with pytest.raises(BpeError, match=r"Qwen2Tokenizer.*--pattern"):
        load_model(tmp_path)
    model = load_model(tmp_path, NAMED["qwen2"])
    assert (model.rules.patterns, model.eos, our_ids(model, ["end"])) == (NAMED["qwen2"], "end", [[336]])


@pytest.mark.parametrize(
    ("resave", "cause"),
    [
        (lambda content: content[: content.rindex(b"\n", 0, -20)], "cut short"),
        (lambda content: content.decode().encode("utf-16"), "not UTF-8"),
        (lambda content: content + b"q z\n", "needs the token 'qz'"),
    ],
)
def test_merges_that_do_not_fit_the_vocabulary_are_refused(resave, cause, tmp_path):
    two_files(tmp_path, trained(), resave=resave)
    with pytest.raises(BpeError, match=f"merges.txt.*{cause}"):
        load_model(tmp_path)


@pytest.mark.parametrize("name", ["cl100k_base", "o200k_base"])
@pytest.mark.outside("cl100k_base.tiktoken", "o200k_base.tiktoken")
def test_published_rank_files_bring_their_pattern_and_special_tokens(
    name, outside_file, monkeypatch, tmp_path
):
    path = outside_file(f"{name}.tiktoken")
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: load_tiktoken_bpe(str(path)))
    arguments = getattr(openai_public, name)()
    model = load_model(written(tmp_path, RESAVED["CRLF"](path.read_bytes()), "renamed"))
    assert our_ids(model) == tiktoken.Encoding(**arguments).encode_batch(TEXTS, allowed_special="all")
    assert Tokenizer(model).special_tokens == arguments["special_tokens"]


@pytest.mark.parametrize(("name", "spaces"), [("r50k_base", 0), ("p50k_base", 24)])
def test_the_rank_files_of_gpt2s_family_are_recognised(name, spaces, hub_file, tmp_path):
    tokens = load_model(hub_file("openai-community/gpt2", "tokenizer.json")).tokens
    lines = rank_lines([*tokens, *(b" " * (2 + n) for n in range(spaces))]).splitlines(keepends=True)
    del lines[50256]
    model = load_model(written(tmp_path, b"".join(lines), name))
    assert our_ids(model, ["a  <|endoftext|>"]) == [[64, 50257, 50256] if spaces else [64, 220, 220, 50256]]


@pytest.mark.parametrize("way", RESAVED)
def test_another_rank_file_needs_a_pattern(way, tmp_path):
    model = trained("llama3", special=())
    path = written(tmp_path, RESAVED[way](rank_lines(model.tokens)), "tokenizer.model")
    with pytest.raises(BpeError, match="--pattern"):
        load_model(path)
    assert load_model(path, NAMED["llama3"]).fingerprint == model.fingerprint


def test_a_rank_that_no_merge_reaches_acts_as_in_tiktoken(tmp_path):
    tokens = [*trained(special=(), merges=0).tokens, b"xyz", b"abc", b"bc", b"ab"]
    model = load_model(written(tmp_path, rank_lines(tokens), "a.tiktoken"), NAMED["gpt2"])
    ranks = {token: id for id, token in enumerate(tokens)}
    theirs = tiktoken.Encoding("a", pat_str=NAMED["gpt2"][0], mergeable_ranks=ranks, special_tokens={})
    texts = ["xyz", "xyzz", "abcab"]
    assert our_ids(model, texts) == theirs.encode_batch(texts) == to_encoding(model).encode_batch(texts)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"Y!I= 256", "Line 257"),
        (b"YWI=", "Line 257"),
        (b"YWI= 2.5", "Line 257"),
        (b"YQ== 256", "twice"),
        (b"YWI= 97", "both have the id 97"),
        (b"YWI= 4000000000", "The id 4000000000"),
    ],
)
def test_an_unsound_rank_file_is_refused(line, cause, tmp_path):
    path = written(tmp_path, rank_lines(trained(special=(), merges=0).tokens) + line, "a.tiktoken")
    with pytest.raises(BpeError, match=f"a.tiktoken: .*{cause}"):
        load_model(path, ())


@pytest.mark.parametrize("pattern", [*NAMED, r"\p{L}+", r"(?i)[a-f]{1,3}+|\d\d|\s$"])
def test_a_tiktoken_encoding_gives_our_ids_and_drops_no_text(pattern):
    assert to_encoding(trained(pattern)).encode_batch(TEXTS, allowed_special="all") == our_ids(
        trained(pattern)
    )


@pytest.mark.parametrize("pattern", [r"a*", r"(.)\1"])
def test_a_pattern_that_tiktoken_would_apply_differently_is_refused(pattern):
    with pytest.raises(BpeError, match="The pattern"):
        to_encoding(trained(pattern))


def test_zbpe_has_four_special_tokens_and_may_repeat_bytes(tmp_path):
    tokenizer = Tokenizer.load(
        written(tmp_path, zbpe([(97, 98), (98, 99), (256, 99), (97, 257), (258, 32)]), "a")
    )
    assert tokenizer.encode("abc abc") == [260, 258]
    assert tokenizer.special_tokens == {"<pad>": 261, "<bos>": 262, "<eos>": 263, "<unk>": 264}
    assert tokenizer.decode([262, 258, 259, 263], skip_special=True) == "abcabc"
    with pytest.raises(BpeError, match="Tokens 258 and 259 are both"):
        tokenizer.save(tmp_path / "out")


DOUBLING = [(97, 97), *((id, id) for id in range(256, 315))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"ZBPF" + zbpe([])[4:], "does not start with ZBPE"),
        (zbpe([], version=2), "version 2"),
        (zbpe([])[:-1], "inside its header"),
        (zbpe([(1, 2)])[:-1], "19 bytes"),
        (zbpe([(1, 2)]) + b"\0", "21 bytes"),
        (b"ZBPE" + struct.pack("<II", 1, 2**32 - 1), "4,294,967,295 merges"),
        (zbpe([(1, 256)]), "no earlier token"),
        (zbpe([(1, 2), (1, 2)]), "merged twice"),
        (zbpe(DOUBLING), "Token 276 is longer"),
        (zbpe(DOUBLING[:19] + [pair for b in range(256) for pair in ((274, b), (b, 274))]), "add up to over"),
    ],
    ids=range(10),
)
def test_an_unsound_zbpe_file_is_refused(content, cause, tmp_path):
    with pytest.raises(BpeError, match=f"a.zbpe: .*{cause}"):
        load_model(written(tmp_path, content, "a.zbpe"))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("merges", [0, 1, 80])
def test_pickled_results_load_under_every_protocol(merges, protocol, tmp_path):
    model = trained(special=(), merges=merges)
    table = {(left, right): id for left, right, id in reversed(model.merges.tolist())}
    written(tmp_path, pickle.dumps((table, [[1, 70_000], [*table], []], 90), protocol), "bpe_results.pkl")
    assert load_model(tmp_path).fingerprint == model.fingerprint


def doubled_key():
    """A dict whose key takes 2**60 steps to hash."""
    steps = b"".join(b"q%ch%c\x86" % (level, level) for level in range(60))
    return b"\x80\x02}K\x01" + steps + b"M\x00\x01s]K\x01\x87."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps((collections.OrderedDict(), [], 0), 2), "global 'collections OrderedDict'"),
        (pickle.dumps(({}, [print], 0), 4), "global 'builtins print'"),
        (pickle.dumps(({(1, 2): 257}, [], 1)), "numbered from 256"),
        (pickle.dumps(({(1, "2"): 256}, [], 1)), "whole numbers"),
        (pickle.dumps(({}, [], 0))[:-1], "no pickled"),
        (
            pickle.dumps(({pair: id for id, pair in enumerate(DOUBLING, 256)}, [], 60)),
            "longer than the limit",
        ),
        (doubled_key(), "whole numbers"),
        (b"\x80\x02]r\xff\xff\xff\xff.", "no pickled"),
    ],
    ids=range(8),
)
def test_an_unsound_pickle_is_refused(content, cause, tmp_path):
    with pytest.raises(BpeError, match=f"a.pkl: .*{cause}"):
        load_model(written(tmp_path, content, "a.pkl"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("vocab.txt", b"[PAD]\n##s\n", "It has no line"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("tokenizer.json", b"", "is empty"),
        ("tokenizer.json", b'{"model": {', "not valid JSON"),
        ("tokenizer.json", b"[" * 100_000, "not valid JSON"),
        ("vocab.json", json.dumps({"model": 1}).encode(), "needs merges.txt"),
        ("spiece.model", b"\n\x0e\n\x05<unk>", "not a whole SentencePiece model"),
    ],
    ids=range(7),
)
def test_what_is_no_tokenizer_is_named(name, content, cause, tmp_path):
    with pytest.raises(BpeError, match=f"{name}.*{cause}"):
        load_model(written(tmp_path, content, name))


def test_a_path_with_no_tokenizer_is_named(tmp_path):
    with pytest.raises(BpeError, match="holds no tokenizer"):
        load_model(tmp_path)
    with pytest.raises(BpeError, match=r"no tokenizer at .*absent"):
        load_model(tmp_path / "absent")
