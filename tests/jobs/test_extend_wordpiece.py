import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from tokenizers import BertWordPieceTokenizer

from bpe_scale import BpeError
from bpe_scale.formats import bert as stored
from bpe_scale.store.tokenizer_outputs import JOURNAL
from tests import reference
from tests.jobs.extending import check_point, extend, listed, sample_texts, shard

FIXTURE = Path(__file__).parents[1] / "fixtures" / "extended-v1"
TINY = "[UNK]\n[CLS]\n[SEP]\na\nb\n##a\n##b\n,\n"
TEXTS = ["Abba abba, bab", "bab[SEP]ábba"]


def lines_of(path):
    return path.read_bytes().decode().split("\n")[:-1]


def library(lines, cased=False):
    return BertWordPieceTokenizer({line: id for id, line in enumerate(lines)}, lowercase=not cased)


def extend_tiny(folder, content=TINY, given="base/vocab.txt", **options):
    (folder / "base").mkdir(exist_ok=True)
    if content is not None:
        (folder / "base/vocab.txt").write_bytes(content.encode(errors="surrogateescape"))
    shards = folder / "shard.parquet"
    shards.exists() or shard(folder, TEXTS)
    return extend(shards, folder / given, folder / "out", **{"add": 3} | options)


@pytest.mark.parametrize("cased", [False, True])
def test_bert_grows_with_the_scores_and_ids_of_the_libraries(cased, hub_file, tmp_path):
    from transformers import BertTokenizer

    given = hub_file(f"google-bert/bert-base-{'cased' if cased else 'uncased'}", "vocab.txt")
    texts = [*sample_texts()[:100], "", "a[MASK]b [mask] [UNK] so\x0cft " + "ab" * 50 + " " + "ab" * 51]
    out, old = tmp_path / "out", lines_of(given)
    summary = extend(
        shard(tmp_path, texts), given, out, interval=400, threshold=0.005, cased=cased, workers=2
    )
    lines = lines_of(out / "vocab.txt")
    assert (out / "vocab.txt").read_bytes().startswith(given.read_bytes())
    assert len({*lines}) == len(lines) == summary["curve"][-1]["size"]
    assert len(summary["curve"]) > 2
    for point in summary["curve"]:
        check_point(point, library(lines[: point["size"]], cased), texts)
    expected = [encoding.ids for encoding in library(lines, cased).encode_batch(texts)]
    assert BertTokenizer.from_pretrained(out)(texts)["input_ids"] == expected
    before = library(old, cased)
    for id, entry in enumerate(listed(out, "pieces"), len(old)):
        first, *rest = (old[piece] for piece in entry["pieces"])
        assert (entry["id"], entry["token"]) == (id, lines[id])
        assert first + "".join(piece[2:] for piece in rest) == lines[id]
        assert first.startswith("##") or before.encode(lines[id]).ids[1:-1] == entry["pieces"]


def test_the_new_pieces_are_the_naive_merges_of_the_bases_pieces(hub_file, tmp_path):
    given, texts = hub_file("google-bert/bert-base-uncased", "vocab.txt"), sample_texts()[:30]
    lines, words = lines_of(given), {}
    for number, encoding in enumerate(library(lines).encode_batch(texts, add_special_tokens=False)):
        for word, id in zip(encoding.word_ids, encoding.ids, strict=True):
            words.setdefault((number, word), []).append(id)
    words = [ids for ids in words.values() if len(ids) > 1]
    for _ in range(60):
        counts = Counter(pair for ids in words for pair in pairwise(ids))
        best = min(counts, key=lambda pair: (-counts[pair], pair))
        words = [reference.replace(ids, best, len(lines)) for ids in words]
        lines.append(lines[best[0]] + lines[best[1]][2:])
    extend(shard(tmp_path, texts), given, tmp_path / "out", add=60)
    assert lines_of(tmp_path / "out/vocab.txt") == lines


def test_the_files_are_those_of_version_1(tmp_path):
    extend_tiny(tmp_path)
    for name in ("vocab.txt", "tokenizer_config.json", "pieces.json"):
        assert (tmp_path / "out" / name).read_bytes() == (FIXTURE / name).read_bytes()
    ours, kept = (json.loads((folder / "curve.json").read_bytes()) for folder in (tmp_path / "out", FIXTURE))
    assert ours == kept | {"points": [*map(pytest.approx, kept["points"])]}
    assert stored.stored_facts(FIXTURE)["summary"]["curve"] == kept["points"]


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        (TINY[:-1], "\nab\n##ba\nabba\n"),
        (TINY.replace("\n", "\r\n"), "ab\r\n##ba\r\nabba\r\n"),
        (TINY + "\n##\n## a\n\u2028\n", "ab\n##ba\nabba\n"),
        (TINY + "a\n", "##ba\n##bba\nabba\n"),  # the last of equal lines has the id, which breaks a tie
    ],
)
def test_the_bases_lines_stay_as_they_are(content, ending, tmp_path):
    summary = extend_tiny(tmp_path, content)
    assert (tmp_path / "out/vocab.txt").read_bytes().decode() == content + ending
    lines = (content + ending).replace("\r", "").split("\n")[:-1]
    assert [lines[entry["id"]] for entry in listed(tmp_path / "out", "pieces")] == ending.split()
    check_point(summary["curve"][-1], library(lines), TEXTS)


def test_a_folder_with_only_a_tokenizer_json_is_a_base(tmp_path):
    (tmp_path / "base").mkdir()
    library(TINY.split()).save(str(tmp_path / "base/tokenizer.json"))
    extend_tiny(tmp_path, None, "base")
    assert (tmp_path / "out/vocab.txt").read_bytes() == (FIXTURE / "vocab.txt").read_bytes()


@pytest.mark.parametrize(
    ("options", "added", "message"),
    [
        ({"clean_text": False}, [], "clean_text"),
        ({}, ["<gene>"], "added tokens.*<gene>"),
    ],
)
def test_a_tokenizer_json_that_a_vocab_txt_cannot_stand_for_is_refused(options, added, message, tmp_path):
    (tmp_path / "base").mkdir()
    made = BertWordPieceTokenizer({line: id for id, line in enumerate(TINY.split())}, **options)
    made.add_tokens(added)
    made.save(str(tmp_path / "base/tokenizer.json"))
    with pytest.raises(BpeError, match=f"tokenizer.json: .*{message}"):
        extend_tiny(tmp_path, given="base")


@pytest.mark.parametrize("given", ["vocab.txt", "tokenizer.json"])
@pytest.mark.parametrize(
    ("name", "members"),
    [("added_tokens.json", {"<gene>": 8}), ("tokenizer_config.json", {"eos_token": "<gene>"})],
)
def test_added_tokens_whose_ids_would_move_are_refused(given, name, members, tmp_path):
    (tmp_path / "base").mkdir()
    library(TINY.split()).save(str(tmp_path / "base/tokenizer.json"))
    (tmp_path / "base" / name).write_text(json.dumps(members))
    with pytest.raises(BpeError, match=r"added tokens.*<gene>"):
        extend_tiny(tmp_path, given=f"base/{given}")


@pytest.mark.parametrize("stated_in", ["tokenizer_config.json", "tokenizer.json"])
@pytest.mark.parametrize(
    ("lower", "strip", "chinese"), [(False, None, True), (False, True, True), (True, False, False)]
)
def test_the_base_keeps_the_normalizing_that_its_files_state(stated_in, lower, strip, chinese, tmp_path):
    from transformers import AutoTokenizer

    lines = [*TINY.split()[:3], *(start + letter for letter in "aAáÁb中文" for start in ("", "##"))]
    texts = ["Ábba Abba 中文中 ábba"] * 2
    ids = {line: id for id, line in enumerate(lines)}
    base = BertWordPieceTokenizer(ids, lowercase=lower, strip_accents=strip, handle_chinese_chars=chinese)
    (path := tmp_path / "base" / stated_in).parent.mkdir()
    config = {"do_lower_case": lower, "strip_accents": strip, "tokenize_chinese_chars": chinese}
    path.write_text(base.to_str() if stated_in == "tokenizer.json" else json.dumps(config))
    shard(tmp_path, texts)
    summary = extend_tiny(tmp_path, "\n".join(lines), "base", add=20)
    check_point(summary["curve"][0], base, texts)
    words = base.pre_tokenizer.pre_tokenize_str(base.normalize(texts[0]))
    assert AutoTokenizer.from_pretrained(tmp_path / "out").tokenize(texts[0]) == [word for word, _ in words]


def test_the_flag_overrules_the_files_with_a_warning(tmp_path, caplog):
    extend_tiny(tmp_path)
    extend(tmp_path / "shard.parquet", tmp_path / "out", tmp_path / "again", add=1, cased=True)
    assert "--cased overrules" in caplog.text
    assert not json.loads((tmp_path / "again/tokenizer_config.json").read_bytes())["do_lower_case"]


def test_our_own_output_is_held_to_its_manifest_as_a_base(tmp_path, caplog):
    extend_tiny(tmp_path)
    (tmp_path / "out/vocab.txt").write_text(TINY)
    (tmp_path / "out/tokenizer_config.json").unlink()
    extend(tmp_path / "shard.parquet", tmp_path / "out", tmp_path / "again", add=1)
    assert "vocab.txt is not as bpe_scale wrote it" in caplog.text
    assert "tokenizer_config.json is not as bpe_scale wrote it" in caplog.text
    (tmp_path / "out" / JOURNAL).parent.mkdir(exist_ok=True)
    (tmp_path / "out" / JOURNAL).write_text('"a job"')
    with pytest.raises(BpeError, match="unfinished"):
        extend(tmp_path / "shard.parquet", tmp_path / "out", tmp_path / "third", add=1)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, r"vocab.txt: It has no line \[UNK\]"),
        (TINY + "\udce9\n", {}, "vocab.txt: Byte 32 is not valid UTF-8"),
        (TINY + "c\rd\n", {}, "vocab.txt: It has a carriage return"),
        (TINY, {"pattern": "none"}, "Leave out `pattern`"),
    ],
)
def test_a_bad_base_is_refused(content, options, message, tmp_path):
    with pytest.raises(BpeError, match=message):
        extend_tiny(tmp_path, content, **options)


def test_a_base_whose_class_finds_words_otherwise_is_refused(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(BpeError, match=r"vocab.txt: .*BertJapaneseTokenizer"):
        extend_tiny(tmp_path)


def test_a_base_under_its_own_name_is_not_held_to_the_manifest_beside_it(tmp_path, caplog):
    extend_tiny(tmp_path)
    BertWordPieceTokenizer({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2}).save(str(tmp_path / "out/other.json"))
    (tmp_path / "out/vocab.txt").write_text("[UNK]")
    assert len(stored.find_vocabulary(tmp_path / "out/other.json").vocab) == 3
    assert "not as bpe_scale wrote it" not in caplog.text


def test_signs_of_the_wrong_base_get_warnings(tmp_path, caplog):
    extend_tiny(tmp_path)
    assert [message[:10] for message in caplog.messages] == ["ASCII text"]
    extend_tiny(tmp_path, TINY.replace(",", "Ab"), overwrite=True)
    assert "are [UNK]" in caplog.text


def test_a_lone_cased_vocabulary_is_extended_as_cased(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nA\na\n##b\n")
    extend(shard(tmp_path, ["Ab Ab"]), tmp_path / "vocab.txt", tmp_path / "out", add=1)
    assert listed(tmp_path / "out", "pieces")[0]["token"] == "Ab"


def test_a_finished_or_edited_output_is_replaced_only_with_overwrite(tmp_path):
    assert extend_tiny(tmp_path)["curve"] == extend_tiny(tmp_path)["curve"]
    with pytest.raises(BpeError, match="--overwrite"):
        extend_tiny(tmp_path, add=1)
    (tmp_path / "out/vocab.txt").write_text("edited")
    (tmp_path / "out/tokenizer.json").write_text("{}")
    with pytest.raises(BpeError, match="--overwrite"):
        extend_tiny(tmp_path)
    assert (tmp_path / "out/vocab.txt").read_text() == "edited"
    extend_tiny(tmp_path, add=1, overwrite=True)
    assert (tmp_path / "out/vocab.txt").read_text() == TINY + "ab\n"
    assert not (tmp_path / "out/tokenizer.json").exists()


def test_a_save_that_was_cut_short_has_no_vocabulary_and_is_finished_by_the_same_job(tmp_path, monkeypatch):
    real = Path.replace

    def interrupted(path, target):
        if target.name == "vocab.txt":
            raise KeyboardInterrupt
        real(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        extend_tiny(tmp_path)
    assert not (tmp_path / "out/vocab.txt").exists()
    extend_tiny(tmp_path)
    assert (tmp_path / "out/vocab.txt").read_bytes() == (FIXTURE / "vocab.txt").read_bytes()
