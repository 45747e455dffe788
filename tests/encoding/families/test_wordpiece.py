import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, BertWordPieceTokenizer

from bpe_scale import BpeError, Tokenizer, convert_tokenizer
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.wordpiece.family import WordPiece
from bpe_scale.encoding.families.wordpiece.words import MOST_GROWTH, SCRATCH_PER_BYTE, Normalizing, words_of
from bpe_scale.native.tables.counts import Rows
from bpe_scale.tokenizer.tokenizer import model_of
from tests.encoding.families import peers
from tests.jobs.extending import extend, sample_texts, shard

BERTS = [f"google-bert/bert-base-{name}" for name in ("uncased", "cased", "multilingual-cased")]
LINES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *"abA,.'中",
    "##a",
    "##b",
    "ab",
    "##ba",
    "n't",
    "do not",
]
TEXT = "Abba, ábba [SEP] 中中 a<gene>b [MASK] GENE xa."
EXTENDED = Path(__file__).parents[2] / "fixtures" / "extended-v1"

pytestmark = pytest.mark.kernels


def tiny(**options):
    return BertWordPieceTokenizer({line: id for id, line in enumerate(LINES)}, **options)


def write_lines(folder, lines=LINES, **files):
    (folder / "vocab.txt").write_text("".join(f"{line}\n" for line in lines))
    for name, members in files.items():
        (folder / f"{name}.json").write_text(json.dumps(members))
    return folder / "vocab.txt"


@pytest.fixture(scope="module", params=BERTS)
def bert(request, hub_file):
    path = hub_file(request.param, "tokenizer.json")
    ours = Tokenizer.load(path)
    assert isinstance(model_of(ours).family, WordPiece)
    return ours, peers.peer_of(path)


@settings(max_examples=80)
@given(peers.TEXTS, st.lists(st.integers(0, 28000), max_size=8))
def test_ids_offsets_and_text_are_those_of_tokenizers(bert, text, ids):
    peers.assert_same(*bert, text)
    peers.assert_decodes_alike(*bert, ids)


def test_every_token_decodes_as_in_tokenizers(bert):
    ours, peer = bert
    assert ours.decode(range(len(ours))) == peer.decode([*range(len(ours))], False)


def test_jobs_take_bert_and_end_a_document_with_sep(hub_file, tmp_path):
    path = hub_file(BERTS[0], "tokenizer.json")
    peers.assert_jobs_agree(path, peers.peer_of(path), [*sample_texts()[:60], "", " ", TEXT], 102, tmp_path)


def test_the_vocab_txt_is_the_same_model_as_the_tokenizer_json(hub_file):
    for name in BERTS[:2]:
        hub_file(name, "tokenizer_config.json")
        lines, whole = (model_of(hub_file(name, file)) for file in ("vocab.txt", "tokenizer.json"))
        assert (lines.fingerprint, lines.before, lines.after) == (whole.fingerprint, (101,), (102,))


@pytest.mark.parametrize("main", ["vocab.txt", "tokenizer.json"])
@pytest.mark.parametrize(
    ("config", "added"),
    [
        ({}, {}),
        ({"do_lower_case": False}, {}),
        ({"strip_accents": False, "tokenize_chinese_chars": False}, {}),
        ({"additional_special_tokens": ["<gene>", "GENE"]}, {}),
        ({}, {"gene": len(LINES)}),  # a normalized token, which only the library finds
    ],
)
def test_a_folder_is_read_and_saved_as_auto_tokenizer_reads_it(main, config, added, tmp_path):
    from transformers import AutoTokenizer

    write_lines(tmp_path, tokenizer_config={"tokenizer_class": "BertTokenizer", **config}, added_tokens=added)
    if main == "tokenizer.json":
        tiny().save(str(tmp_path / main))
    theirs, ours = AutoTokenizer.from_pretrained(tmp_path), Tokenizer.load(tmp_path)
    assert isinstance(model_of(ours).family, WordPiece) == (not added)
    assert (len(ours), ours.pad_id, ours.eos_id) == (len(theirs), 0, 3)
    peers.assert_same(ours, peers.tokenizers.Tokenizer.from_str(theirs.backend_tokenizer.to_str()), TEXT)
    pickle.loads(pickle.dumps(ours)).save(tmp_path / "saved")
    assert model_of(tmp_path / "saved").fingerprint == model_of(ours).fingerprint
    peers.assert_same(ours, peers.peer_of(tmp_path / "saved/tokenizer.json"), TEXT)
    saved = AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert (saved(TEXT, "a b"), saved.mask_token_id) == (theirs(TEXT, "a b"), 4)


def test_added_tokens_keep_their_options(tmp_path):
    made = tiny()
    made.add_tokens([AddedToken("GENE", normalized=False, single_word=True, lstrip=True)])
    made.add_special_tokens([AddedToken("ab", special=True), "<gene>"])
    made.save(str(tmp_path / "a.json"))
    ours = Tokenizer.load(tmp_path / "a.json")
    assert isinstance(model_of(ours).family, WordPiece)
    peers.assert_same(ours, peers.peer_of(tmp_path / "a.json"), f"{TEXT} aGENE ab")
    peers.assert_decodes_alike(ours, made, [*range(len(ours))])


def test_what_extend_wrote_loads_and_a_loaded_model_is_a_base(tmp_path, capsys, caplog):
    assert COMMANDS["show"](["--tokenizer", str(EXTENDED), "--ids", "Abba, bab"]) == 0
    assert COMMANDS["decode"](["--tokenizer", str(EXTENDED), "10", "7", "4", "5", "6"]) == 0
    assert capsys.readouterr().out == "[10, 7, 4, 5, 6]\nabba, bab"
    assert not caplog.text
    shards = shard(tmp_path, ["baba baba"])
    convert_tokenizer(write_lines(tmp_path, LINES[:-2]), "hf", tmp_path / "hf")
    for name, base in (("a", Tokenizer.load(tmp_path / "vocab.txt")), ("b", tmp_path / "hf")):
        extend(shards, base, tmp_path / name, add=2)
        assert Tokenizer.load(tmp_path / name).tokenize("baba") == ["baba"]


def test_a_vocab_txt_as_editors_save_it_is_the_same_model(tmp_path):
    clean = model_of(path := write_lines(tmp_path)).fingerprint
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").strip())
    assert model_of(path).fingerprint == clean


def test_a_vocab_txt_of_a_class_with_other_steps_is_refused(tmp_path):
    with pytest.raises(BpeError, match="BertJapaneseTokenizer"):
        Tokenizer.load(write_lines(tmp_path, tokenizer_config={"tokenizer_class": "BertJapaneseTokenizer"}))


@pytest.mark.parametrize("to", ["gpt2", "tiktoken", "zbpe", "sentencepiece", "hf"])
def test_other_formats_and_cutting_refuse_it_by_name(to, tmp_path):
    with pytest.raises(BpeError, match="The model is WordPiece"):
        convert_tokenizer(write_lines(tmp_path), to, tmp_path / "out", vocab_size=9 if to == "hf" else None)


@pytest.mark.parametrize("options", [(True, True), (True, False), (False, True)])
def test_no_character_gives_more_ids_than_it_has_bytes(options):
    """A letter is at most one id, and the cache leaves one place for each byte."""
    points = np.r_[0:0xD800, 0xE000:0x110000]
    data = np.frombuffer(points.astype("<u4").tobytes().decode("utf-32-le").encode() + bytes(16), np.uint8)
    edges = np.flatnonzero(data >> 6 != 2)[: len(points) + 1].astype(np.int32)
    words = words_of(Rows(data, edges, np.arange(len(points))), Normalizing(*options))
    letters = np.diff(np.flatnonzero(words.data >> 6 != 2).searchsorted(words.offsets)) - 1
    assert (np.bincount(words.counts, letters, len(points)) <= np.diff(edges)).all()
    assert (
        np.bincount(words.counts, np.diff(words.offsets), len(points)) <= MOST_GROWTH * np.diff(edges)
    ).all()


@pytest.mark.parametrize("unit", ["a", "\xa0a", "—", "한", "\U0001d160", "é\x01", "한\U0001d16d\U0001d165"])
def test_one_enormous_chunk_is_normalized_within_its_scratch(unit):
    data = np.frombuffer((unit * 50_000).encode() + bytes(16), np.uint8)
    rows = Rows(data, np.array([0, len(data) - 16], np.int32), np.zeros(1, np.int64))
    words_of(rows, Normalizing())  # loads the tables
    tracemalloc.start()
    words_of(rows, Normalizing())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < SCRATCH_PER_BYTE * len(data)


def test_a_damaged_tokenizer_json_is_refused_or_gives_the_librarys_ids(tmp_path):
    tiny().save(str(tmp_path / "a.json"), pretty=False)
    peers.assert_mutations_are_refused_or_exact(tmp_path / "a.json", TEXT)


def test_a_damaged_vocab_txt_is_refused_or_gives_the_librarys_ids(tmp_path):
    def reference(path):
        lines = path.read_bytes().decode().removesuffix("\n").split("\n")
        return BertWordPieceTokenizer({line: id for id, line in enumerate(lines)})

    path = write_lines(tmp_path, tokenizer_config={"do_lower_case": True})
    peers.assert_mutations_are_refused_or_exact(path, TEXT, reference)
