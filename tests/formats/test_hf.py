import json

import pytest
import tokenizers
from huggingface_hub.errors import EntryNotFoundError

from bpe_scale import BpeError, Tokenizer
from bpe_scale.encoding.families.byte_bpe import spell, unspell
from bpe_scale.formats import gpt2, load_model
from bpe_scale.formats.folder import save_folder
from bpe_scale.formats.loading import GPT2_NAMES
from bpe_scale.settings import MAX_TOKEN_BYTES, MAX_VOCAB_SIZE
from bpe_scale.splitting.patterns import NAMED
from tests.formats.samples import TEXTS, added, document, our_ids, their_ids, trained, written

HUB = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


def byte_level(prefix=False, regex=False):
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def digits(individual):
    return {"type": "Digits", "individual_digits": individual}


def steps(*members):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*members]}}


def assert_read_as_tokenizers_does(path, texts=TEXTS):
    """So is the file that we write from it."""
    model = load_model(path)
    expected = their_ids(tokenizers.Tokenizer.from_file(str(path)), texts)
    assert our_ids(model, texts) == expected
    save_folder(model, copy := path.parent / "copy", overwrite=False)
    assert their_ids(tokenizers.Tokenizer.from_file(str(copy / "tokenizer.json")), texts) == expected
    assert load_model(copy).fingerprint == model.fingerprint
    return model


def test_spelling_is_that_of_tokenizers():
    text = "".join(map(chr, range(0x800))) + "語🚢"
    theirs = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    assert spell(text.encode()) == theirs.pre_tokenize_str(text)[0][0]
    every = bytes(range(256))
    assert [*map(unspell, [spell(every), " ", "Ġa", "語", "\ud800"])] == [every, None, b" a", None, None]


@pytest.mark.parametrize("repository", HUB)
def test_published_models_give_the_ids_of_tokenizers(repository, hub_file, tmp_path):
    path = written(tmp_path, hub_file(repository, "tokenizer.json").read_bytes())
    texts = [text.replace("\0\x7f", "") for text in TEXTS] + ["a <mask> b<|im_end|>|||IP_ADDRESS|||     c"]
    assert_read_as_tokenizers_does(path, texts)


def test_a_hub_address_brings_the_declared_eos(hub_file):
    hub_file(HUB[3], "tokenizer.json")
    model = load_model(f"hf://{HUB[3]}")
    assert (model.bos, model.eos, len(model.tokens)) == ("<|im_start|>", "<|im_end|>", 49152)


def test_a_hub_model_is_read_with_the_files_that_go_with_it(tmp_path, monkeypatch):
    remote = gpt2.write(trained(special=("<é>",)))
    remote = {name: remote[name] for name in GPT2_NAMES[0]}

    def download(repository, name, revision):
        assert (repository, revision) == ("a/b", "v2")
        if name not in remote:
            raise EntryNotFoundError(name)
        return written(tmp_path, remote[name], name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    remote["special_tokens_map.json"] = {"eos_token": "<é>"}
    assert load_model("hf://a/b@v2").eos == "<é>"
    remote["added_tokens.json"] = {"word": 337}
    assert our_ids(load_model("hf://a/b@v2"), ["word"]) == [[337]]
    remote |= {"tokenizer.json": document(), "added_tokens.json": {"other": 339}}
    assert our_ids(load_model("hf://a/b@v2"), ["other"]) == [[339]]


def test_a_bad_hub_address_is_refused():
    with pytest.raises(BpeError, match="Cannot get hf://not/a/name"):
        load_model("hf://not/a/name")


@pytest.mark.parametrize(
    "change",
    [
        steps(byte_level(prefix=True, regex=True)),
        steps(byte_level(prefix=True)),
        steps(split(NAMED["gpt2"][0]), byte_level(prefix=True)),
        steps(digits(True), byte_level(prefix=True, regex=True)),
        steps(digits(False), byte_level()),
        steps(split(r"\p{N}{1,3}"), split("[一-龥぀-ゟ]+"), split(NAMED["llama3"][0]), byte_level()),
        steps(split(NAMED["llama3"][0], "Removed", invert=True), byte_level()),
        steps(split(r"\p{L}+", invert=True), byte_level()),
        steps(split(". ", kind="String"), split("\r\n", kind="String"), byte_level()),
        steps(split(r"\p{N}{1,2}+|.$"), byte_level()),
        {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]}},
        {"normalizer": {"type": "Sequence", "normalizers": []}, "decoder": None},
    ],
)
def test_steps_act_as_in_tokenizers(change, tmp_path):
    assert_read_as_tokenizers_does(written(tmp_path, document(trained("none")) | change))


def test_the_digits_step_knows_the_numerals_that_tokenizers_knows(tmp_path):
    model = load_model(written(tmp_path, document() | steps(digits(True), byte_level(prefix=True))))
    text = "".join(f"a{chr(code)}" for code in [*range(0x2000, 0x3300), *range(0x11D00, 0x11E00), 0x16FF4])
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert our_ids(model, [text]) == their_ids(theirs, [text])


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"normalizer": {"type": "NFKC"}}, "NFKC"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}}, "Lowercase"),
        (steps({"type": "Punctuation", "behavior": "Removed"}, byte_level()), "Punctuation"),
        (steps(byte_level(), split("(?<=a)b")), "After ByteLevel"),
        (steps(split(" *", "MergedWithNext"), byte_level()), "MergedWithNext"),
        (steps(split("a", "Removed", invert=True), byte_level()), "Removed"),
        ({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}}, "Metaspace"),
        ({"pre_tokenizer": None}, "neither a ByteLevel"),
        ({"decoder": {"type": "Fuse"}}, "Fuse"),
    ],
)
def test_what_is_not_implemented_is_named_and_runs_on_the_library(change, name, tmp_path, caplog):
    model, texts = load_model(written(tmp_path, document() | change)), ["A ﬁne day, 12 a.m."]
    assert name in caplog.text
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert our_ids(model, texts) == their_ids(theirs, texts)


@pytest.mark.parametrize(
    ("change", "name"), [({"version": "2.0"}, "2.0"), ({"decoder": {"type": "Odd"}}, "Odd")]
)
def test_what_the_library_cannot_run_either_is_refused_by_name(change, name, tmp_path):
    with pytest.raises(BpeError, match=f"tokenizer.json: .*{name}"):
        load_model(written(tmp_path, document() | change))


def test_added_tokens_get_the_ids_that_tokenizers_assigns(tmp_path):
    content = document(trained(special=()))
    content["model"]["vocab"] |= {"<far>": 900, "raw text": 901}
    content["added_tokens"] = [
        added("<new>", 5000),
        added("<far>", 7, special=True),
        added(""),
        added("<next>", 5001),
        added("<new>", lstrip=True),
        added("é"),
    ]
    model = assert_read_as_tokenizers_does(written(tmp_path, content), ["a  <new><far> é raw text<next>"])
    assert [(token.text, token.id) for token in model.rules.added] == [
        ("<new>", 338),
        ("<far>", 900),
        ("<next>", 339),
        ("é", 0xE9),
    ]


def with_merges(merges, tokens, **options):
    content = document(trained("none", special=(), merges=0))
    content["model"]["vocab"] |= {token: id for id, token in enumerate(tokens, 256)}
    content["model"] |= {"merges": merges, **options}
    return content


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (with_merges(["b c", "a b", "ab c"], ["bc", "ab", "abc"]), [97, 256]),
        (with_merges(["b c", "a b", "ab c"], ["abc", "ab", "bc"]), [97, 258]),
        (with_merges(["b c", "a b", "ab c"], ["bc", "ab", "abc"], ignore_merges=True), [258]),
        (with_merges(["b c", "a b", "b c"], ["bc", "ab"]), [257, 99]),
        (with_merges([["語", "a"], ["a", "b"]], ["語", "語a", "ab"]), [258, 99]),
    ],
    ids=["in order", "ids out of order", "ignore_merges", "a repeated merge", "a merge that cannot apply"],
)
def test_merges_act_as_in_tokenizers(content, ids, tmp_path):
    model = assert_read_as_tokenizers_does(written(tmp_path, content), ["abc", "abcd", "語abc"])
    assert our_ids(model, ["abc"]) == [ids]


def test_a_missing_byte_is_an_error_only_when_it_is_met(tmp_path):
    content = with_merges([], [])
    del content["model"]["vocab"]["z"]
    tokenizer = Tokenizer.load(written(tmp_path, content))
    assert tokenizer.encode("ab") == [97, 98]
    with pytest.raises(BpeError, match=r"(?i)0x7a"):
        tokenizer.encode("az")


@pytest.mark.parametrize(
    ("entries", "merges", "cause"),
    [
        ({"ab": -1}, [], "The id -1"),
        ({"ab": MAX_VOCAB_SIZE}, [], "The id 2000000"),
        ({"ab": 256.0}, [], "The id 256.0"),
        ({"ab": 97}, [], "both have the id 97"),
        ({"a" * (MAX_TOKEN_BYTES + 1): 256}, [], "longer than the limit"),
        ({"\ud800": 256}, [], "lone surrogate"),
        ({}, ["a b"], "Merge 1 .* needs the token 'ab'"),
        ({"ab": 256}, ["a b", "a b c"], "Merge 2 is 'a b c'"),
        ({"ab": 256}, [["a", 1]], "Merge 1"),
    ],
)
def test_an_unsound_vocabulary_is_refused(entries, merges, cause, tmp_path):
    content = with_merges(merges, [])
    content["model"]["vocab"] |= entries
    with pytest.raises(BpeError, match=cause):
        load_model(written(tmp_path, content))


def test_an_added_token_that_would_share_an_id_is_refused(tmp_path):
    content = with_merges([], []) | {"added_tokens": [added("<new>")]}
    content["model"]["vocab"]["ab"] = 257
    with pytest.raises(BpeError, match="'<new>' gets the id 257"):
        load_model(written(tmp_path, content))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_reads_alike_as_editors_save_it(encoding, tmp_path):
    text = json.dumps(document(), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert load_model(written(tmp_path, text.encode(encoding), "model")).fingerprint == trained().fingerprint


@pytest.mark.parametrize(
    ("declared", "eos"), [("<é>", "<é>"), ({"content": "<é>"}, "<é>"), ("<new>", "<new>"), (None, None)]
)
def test_eos_comes_from_the_config(declared, eos, tmp_path):
    written(tmp_path, {"eos_token": declared}, "tokenizer_config.json")
    assert load_model(written(tmp_path, document())).eos == load_model(tmp_path).eos == eos


def test_a_pattern_that_contradicts_the_file_is_refused(tmp_path):
    path = written(tmp_path, document())
    assert load_model(path, NAMED["gpt2"]).rules.patterns == NAMED["gpt2"]
    with pytest.raises(BpeError, match=r"stores its own pattern \(gpt2\)"):
        load_model(path, NAMED["none"])
