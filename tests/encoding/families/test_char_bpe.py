import json
import pickle
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from bpe_scale import BpeError, TokenDataset, Tokenizer, convert_tokenizer, encode_shards, evaluate_tokenizers
from bpe_scale.encoding.families.tokenizers_backend import TokenizersBackend
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.tokenizer.tokenizer import model_of
from tests import reference
from tests.encoding.families.characters import (
    BYTES,
    V1,
    V3,
    awkward_texts,
    library_tokenizer,
    mistral_as_json,
    proto_of,
    saved,
)

SAMPLE = Path(__file__).parents[3] / "data" / "sample-0.parquet"
DOCUMENTS = pq.read_table(SAMPLE)["text"].to_pylist()
SPACES = ["prepend", "replace", "never", "always", "first"]

pytestmark = pytest.mark.kernels


def loaded(library, folder):
    library.save(str(folder / "model.json"))
    return Tokenizer.load(folder / "model.json")


def assert_as_tokenizers(ours, library, texts):
    for parse_special in (False, True):
        library.encode_special_tokens = not parse_special
        expected = [each.ids for each in library.encode_batch(texts, add_special_tokens=False)]
        assert ours.encode_batch(texts, parse_special=parse_special) == expected
    for skip in (False, True):
        assert ours.decode_batch(expected, skip_special=skip) == library.decode_batch(
            expected, skip_special_tokens=skip
        )


@pytest.mark.parametrize("name", [V1, V3])
def test_mistral_has_the_ids_and_text_of_sentencepiece(name, mistral_file):
    ours, theirs = (
        Tokenizer.load(mistral_file(name)),
        SentencePieceProcessor(model_file=str(mistral_file(name))),
    )
    runs = ["a" + " " * length + "b" for length in range(70)]
    assert ours.encode_batch(DOCUMENTS + runs) == theirs.encode(DOCUMENTS + runs)

    @settings(max_examples=150)
    @given(awkward_texts)
    def agree(text):
        ids = ours.encode(text)
        assert ids == theirs.encode(text)
        assert ours.tokenize(text) == theirs.encode(text, out_type=str)
        assert ours.decode([1, *ids, 2], skip_special=True) == theirs.decode([1, *ids, 2])

    agree()


@pytest.mark.parametrize("spaces", ["prepend", "first"])
def test_mistral_as_json_has_the_ids_and_text_of_tokenizers(spaces, mistral_file, tmp_path):
    library = mistral_as_json(mistral_file(V1), spaces)
    ours = loaded(library, tmp_path)
    assert_as_tokenizers(ours, library, DOCUMENTS[:50])

    @given(st.lists(awkward_texts, max_size=4))
    def agree(texts):
        assert_as_tokenizers(ours, library, texts)

    agree()


pieces = st.lists(st.text("ab▁é", min_size=2, max_size=4), unique=True, max_size=25)
short_texts = st.lists(st.text("ab ▁é中", max_size=14) | st.text("ab", max_size=300), min_size=1, max_size=8)


@settings(max_examples=80)
@given(pieces, st.data(), st.booleans(), short_texts)
def test_any_scores_act_as_in_sentencepiece_ties_included(tmp_path_factory, texts, data, prefix, samples):
    scores = {text: data.draw(st.integers(-4, 0)) for text in [*texts, *"ab▁é"]}
    user_defined = data.draw(st.lists(st.sampled_from(["中", "a中", "▁中"]), unique=True))
    path = tmp_path_factory.mktemp("scores") / "small.model"
    theirs = saved(proto_of(scores, user_defined, prefix), path)
    assert Tokenizer.load(path).encode_batch(samples) == theirs.encode(samples)
    convert_tokenizer(path, "sentencepiece", again := path.with_name("again.model"))
    assert SentencePieceProcessor(model_file=str(again)).encode(samples) == theirs.encode(samples)


@settings(max_examples=100)
@given(pieces, st.randoms(), st.sampled_from(SPACES), st.data(), short_texts)
def test_any_merges_and_added_tokens_act_as_in_tokenizers(
    tmp_path_factory, texts, random, spaces, data, samples
):
    vocab = ["<unk>", *BYTES, *"ab▁é", *texts]
    merges = [(t[:at], t[at:]) for t in texts for at in range(1, len(t)) if {t[:at], t[at:]} <= {*vocab}]
    random.shuffle(merges)
    library = library_tokenizer(vocab, merges, spaces)
    for text in data.draw(
        st.lists(st.sampled_from(["中a", "a中", "▁中", "▁▁", "é b"]), unique=True, max_size=2)
    ):
        flags = {name: data.draw(st.booleans()) for name in ("normalized", "special")}
        library.add_tokens([tokenizers.AddedToken(text, **flags)])
    folder = tmp_path_factory.mktemp("merges")
    ours = loaded(library, folder)
    ours.save(folder / "saved")
    again = tokenizers.Tokenizer.from_file(str(folder / "saved" / "tokenizer.json"))
    for each in (library, again):
        expected = [found.ids for found in each.encode_batch(samples, add_special_tokens=False)]
        assert ours.encode_batch(samples, parse_special=True) == expected


def test_cuts_follow_from_the_vocabulary_and_change_no_id(tmp_path):
    merges = [("▁", "a"), ("a", "n"), ("▁", "▁"), (">", "▁"), (">▁", "<")]
    vocab = ["<unk>", *BYTES, *"▁an><.", *map("".join, merges)]
    ours = loaded(library_tokenizer(vocab, merges, "replace"), tmp_path)
    chunks = Splitter(ours._model.splitting, False).split_one(text := b" an  a.> <> a")
    starts = chunks.starts[: chunks.sizes.chunks + 1].tolist()
    assert [*map(text.__getitem__, map(slice, starts, starts[1:]))] == [b" an", b"  a", b".", b"> <", b"> a"]
    whole = [vocab.index(character) for character in text.decode().replace(" ", "▁")]
    assert ours.encode(text) == reference.encode(whole, ours._model.merges.tolist())


def test_a_character_can_stand_in_for_its_byte_token_as_in_gemma_2(tmp_path):
    library = library_tokenizer(
        ["<unk>", *BYTES[:9], "\t", *BYTES[10:], "▁", "\t\t"], [("\t", "\t")], "replace"
    )
    ours = loaded(library, tmp_path)
    assert_as_tokenizers(ours, library, ["\t\t\t a\n"])
    assert ours.tokenize("\t\n") == ["\t", "<0x0A>"]


def test_invalid_bytes_become_byte_tokens_and_come_back(mistral_file):
    ours, text = Tokenizer.load(mistral_file(V1)), b"a\xff\xe4\xb8 \xef\xbf\xbd\xe2\x96"
    assert ours.tokenize(text) == ["▁a", "<0xFF>", "<0xE4>", "<0xB8>", "▁", "\ufffd", "<0xE2>", "<0x96>"]
    assert ours.decode_bytes(ours.encode(text)) == text


def test_offsets_pass_over_the_prefix_and_cover_a_literal_mark(mistral_file):
    ours, text = Tokenizer.load(mistral_file(V1)), "Hello▁world 𐀀<s>a"
    _, spans = ours.encode_with_offsets(text, parse_special=True)
    assert [text[start:end] for start, end in spans] == ["Hello", "▁world", " ", *"𐀀" * 4, "<s>", "a"]


def test_jobs_and_pickles_give_the_same_ids(mistral_file, tmp_path):
    path = mistral_file(V1)
    expected = SentencePieceProcessor(model_file=str(path)).encode(DOCUMENTS)
    encode_shards(SAMPLE, path, tmp_path, bos="<s>", workers=2)
    assert [ids.tolist() for ids in TokenDataset(tmp_path)] == [
        [1, *ids, 2] if ids else [] for ids in expected
    ]
    assert evaluate_tokenizers(SAMPLE, path)["tokenizers"][0]["tokens"] == sum(map(len, expected))
    assert pickle.loads(pickle.dumps(Tokenizer.load(path))).encode(DOCUMENTS[0]) == expected[0]


def test_mistral_converts_to_json_and_back_with_the_same_ids(mistral_file, tmp_path, caplog):
    texts = DOCUMENTS[:50] + [" " * length + "b" for length in range(70)]
    expected = SentencePieceProcessor(model_file=str(mistral_file(V1))).encode(texts)
    convert_tokenizer(mistral_file(V1), "hf", tmp_path / "hf")
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "hf" / "tokenizer.json"))
    assert [each.ids for each in library.encode_batch(texts, add_special_tokens=False)] == expected
    convert_tokenizer(tmp_path / "hf", "sentencepiece", tmp_path / "back.model")
    back = SentencePieceProcessor(model_file=str(tmp_path / "back.model"))
    assert back.encode(texts) == expected
    assert (back.vocab_size(), back.unk_id(), back.bos_id(), back.eos_id()) == (32000, 0, 1, 2)
    assert not caplog.records


def test_a_model_file_is_refused_where_its_prefix_would_differ(tmp_path):
    library_tokenizer(["<unk>", *BYTES, "▁"], [], "first").save(str(tmp_path / "first.json"))
    with pytest.raises(BpeError, match="before a text that starts with a space"):
        convert_tokenizer(tmp_path / "first.json", "sentencepiece", tmp_path / "first.model")


def test_a_conversion_that_would_change_ids_is_refused(tmp_path):
    saved(proto_of({"ab": 0, "ba": 0, "a": -1, "b": -1, "▁": -1}), tied := tmp_path / "tied.model")
    with pytest.raises(BpeError, match="has the score of another"):
        convert_tokenizer(tied, "hf", tmp_path / "hf")
    for to in ("gpt2", "tiktoken", "zbpe"):
        with pytest.raises(BpeError, match="The model is character BPE"):
            convert_tokenizer(tied, to, tmp_path / to)
    library_tokenizer(["<unk>", *BYTES, *"▁ab", "ab"], []).save(str(tmp_path / "lost.json"))
    with pytest.raises(BpeError, match="No merge makes the token 'ab'"):
        convert_tokenizer(tmp_path / "lost.json", "sentencepiece", tmp_path / "lost.model")


def test_the_files_beside_a_model_file_add_tokens(tmp_path):
    size = saved(proto_of({"▁": 0, "a": 0}), tmp_path / "tokenizer.model").vocab_size()
    listed = {str(size): {"content": "<|end|>", "special": True}}
    config = {"eos_token": "<|end|>", "added_tokens_decoder": listed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert Tokenizer.load(tmp_path).encode("<|end|>", parse_special=True) == [size]


@settings(max_examples=150)
@given(st.booleans(), st.data())
def test_a_damaged_file_is_refused_or_is_a_model_that_works(tmp_path_factory, as_json, data):
    if as_json:
        content = library_tokenizer(["<unk>", *BYTES, *"▁ab", "ab"], [("a", "b")]).to_str().encode()
    else:
        content = proto_of({"▁a": -1, "ab": -2, "▁": -3, "a": -4, "b": -5}, ["[X]"]).SerializeToString()
    at = data.draw(st.integers(0, 700) | st.integers(-200, -1))
    damaged = (
        content[:at]
        + data.draw(st.binary(max_size=2))
        + content[at:][data.draw(st.sampled_from([1, 9, 9999])) :]
    )
    (path := tmp_path_factory.mktemp("damaged") / ("a.json" if as_json else "a.model")).write_bytes(damaged)
    try:
        ours = Tokenizer.load(path)
    except BpeError as error:
        assert path.name in str(error)
    else:
        text = ours.decode(ours.encode("ab a é"))
        # Without "byte_fallback", say, it is a sound model of another kind.
        assert text.strip() == "ab a é" or isinstance(model_of(ours).family, TokenizersBackend)


@pytest.mark.parametrize("package", ["sentencepiece", "google.protobuf"])
def test_without_the_extra_the_error_names_it(package, mistral_file):
    program = f"import sys, bpe_scale; sys.modules[{package!r}] = None; bpe_scale.Tokenizer.load(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", program, mistral_file(V1)], capture_output=True)
    assert b"pip install sentencepiece protobuf" in done.stderr


def test_an_entry_with_a_lone_surrogate_is_refused(mistral_file):
    model = Tokenizer.load(mistral_file(V1))._model
    document = json.loads(tokenizer_json.write_tokenizer(model))
    document["model"]["vocab"] |= {"\ud7ff": 32000, "▁\udfff": 32001}
    with pytest.raises(BpeError, match=r"' \\udfff' holds a lone surrogate"):
        tokenizer_json.read_tokenizer(document)
