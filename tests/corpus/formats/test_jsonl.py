import gzip
import json
import re
import tracemalloc
import zlib
from codecs import BOM_UTF8

import pyarrow as pa
import pytest

from bpe_scale import BpeError
from bpe_scale.errors import DocumentTooLarge
from tests.corpus.corpora import (
    CODECS,
    json_lines,
    make_documents,
    mutations,
    read,
    read_batches,
    read_or_none,
    save,
    shrink,
    utf8,
)

DOCUMENTS = make_documents(60)
LINES = json_lines({"id": index, "text": text} for index, text in enumerate(DOCUMENTS))
RAW = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS)
SAVED = {
    "crlf": LINES.replace(b"\n", b"\r\n"),
    "cr": LINES.replace(b"\n", b"\r"),
    "bom": BOM_UTF8 + LINES,
    "joined with boms": LINES.replace(b'{"id": 3', BOM_UTF8 + b'{"id": 3'),
    "blank lines": b"\n" + LINES.replace(b"\n", b"\n \t\r\n\n"),
    "no last line end": LINES.rstrip(),
    "unescaped": RAW.encode(),
    "nan": LINES.replace(b'"id"', b'"a": NaN, "b": -Infinity, "id"'),
    "lone surrogate": LINES.replace(b'"id"', rb'"a": "\ud83d", "id"'),
    "deep": LINES.replace(b'"id"', b'"a": ' + b"[" * 80 + b"]" * 80 + b', "id"'),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_documents(tmp_path, monkeypatch, way):
    path = save(tmp_path / "a.JSONL", SAVED[way])
    assert read(path) == utf8(DOCUMENTS)
    shrink(monkeypatch, task_bytes=150)
    assert read(path) == utf8(DOCUMENTS)


def test_utf16_is_read_when_named_and_refused_otherwise(tmp_path):
    path = save(tmp_path / "a.jsonl", RAW.encode("utf-16"))
    assert read(path, encoding="utf-16") == utf8(DOCUMENTS)
    with pytest.raises(BpeError, match=r"a.jsonl, line 1.*--encoding"):
        read(path, on_bad_record="skip")


def test_a_line_of_two_megabytes_is_read_unless_its_document_is_too_large(tmp_path):
    texts = ["é" * 350_000, "a", "b"]
    records = [{"text": texts[0]}, {"text": "a", "other": "x" * 2_000_000}, {"text": "b"}]
    path = save(tmp_path / "a.jsonl", json_lines(records))
    assert read(path) == utf8(texts)
    with pytest.raises(DocumentTooLarge, match=r"a.jsonl, line 1"):
        read(path, limit=699_999)


def test_nulls_nested_keys_and_groups(tmp_path):
    records = [{"doc": {"text": "a\ud83d"}, "by": 1}, {"doc": None, "by": "x"}, {"doc.text": "b"}]
    (batch,) = read_batches(
        path := save(tmp_path / "a.jsonl", json_lines(records)), column="doc.text", others=["by"]
    )
    assert read(path, column="doc.text") == utf8(["a\ufffd", "", "b"])
    assert (batch.others["by"].to_pylist(), batch.skipped) == (["1", "x", None], 0)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut sho', "cut short"),
        (b'{"body": "b"}\n', 'no key "text". Its text keys are "body"'),
        (b'{"text": 5}\n', "is not text"),
        (b'["text"]\n', "not a JSON object"),
        (b'{"text": "a"},\n', "not valid JSON"),
        (b'{"text": "caf\xe9"}\n', "--encoding"),
        (b'{"a": ' + b"[" * 200_000 + b"\n", "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named_or_else_counted(tmp_path, monkeypatch, caplog, name, line, cause):
    shrink(monkeypatch)
    path = save(tmp_path / name, b"\r\n" + SAVED["crlf"] + line)
    with pytest.raises(BpeError, match=f"{name}, line 62: .*{cause}.*--on-bad-record skip"):
        read(path)
    assert sum(batch.skipped for batch in read_batches(path, on_bad_record="skip")) == 1
    assert "Skipping" in caplog.text
    assert read(path, on_bad_record="skip") == utf8([*DOCUMENTS, ""])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[1, 2]", "neither JSON Lines nor an array of objects"),
        (b'{\n "text": "a"\n}\n', "neither JSON Lines nor"),
        (
            b'{"id": 1, "body": "a", "meta": {"url": "u"}}\n',
            'keys are "body" and "meta.url"; pick one with --column',
        ),
    ],
)
def test_the_wrong_layout_or_key_is_refused_even_when_skipping(tmp_path, content, message):
    with pytest.raises(BpeError, match=message):
        read(save(tmp_path / "a.json", content), on_bad_record="skip")


def test_the_wrong_key_is_refused_in_lines_that_are_longer_than_what_planning_reads(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines([{"body": "a" * 20_000}] * 60))
    with pytest.raises(BpeError, match=r'line 1.*"body"; pick one with --column'):
        read(path, on_bad_record="skip")


@pytest.mark.parametrize("suffix", CODECS)
def test_every_member_or_frame_is_read_and_a_cut_is_refused(tmp_path, suffix):
    halves = [save(tmp_path / f"half.{suffix}", half).read_bytes() for half in (LINES[:999], LINES[999:])]
    path, content = tmp_path / f"a.jsonl.{suffix}", b"".join(halves)
    path.write_bytes(content)
    assert read(path) == utf8(DOCUMENTS)
    for end in {*range(1, len(content), 53), len(content) - 1} - {len(halves[0])}:
        path.write_bytes(content[:end])
        with pytest.raises(BpeError, match=rf"{path.name} is damaged or cut short near line \d+"):
            read(path, on_bad_record="skip")


def test_a_cut_gzip_stream_names_the_line_where_it_breaks_off(tmp_path, monkeypatch):
    shrink(monkeypatch)
    path, content = tmp_path / "a.jsonl.gz", gzip.compress(LINES, mtime=0)[:-500]
    path.write_bytes(content)
    line = zlib.decompressobj(31).decompress(content).count(b"\n") + 1
    with pytest.raises(BpeError, match=f"near line {line},"):
        read(path)


def test_a_mutated_file_is_refused_or_gives_what_json_gives(tmp_path):
    path, taken = tmp_path / "a.jsonl", 0
    for mutated in mutations(json_lines({"id": [1], "text": text[:9]} for text in DOCUMENTS[:4]), 400):
        path.write_bytes(mutated)
        if (found := read_or_none(path)) is not None:
            texts = [json.loads(line)["text"] for line in mutated.splitlines() if line.strip()]
            assert found == utf8(re.sub("[\ud800-\udfff]", "\ufffd", text) for text in texts)
            taken += 1
    assert 20 < taken < 300


def test_a_mutated_gzip_file_is_refused_or_unharmed(tmp_path):
    path = tmp_path / "a.jsonl.gz"
    for mutated in mutations(pa.compress(LINES[: LINES.index(b'{"id": 5')], "gzip", asbytes=True), 100):
        path.write_bytes(mutated)
        assert read_or_none(path) in (None, utf8(DOCUMENTS[:5]))


def test_keys_that_no_flag_names_are_not_held_for_a_whole_batch(tmp_path):
    row = {"text": "a", "lang": "en", "spans": [{}] * 2000}  # 8 KB, and 150 KB as Python objects
    path = save(tmp_path / "a.jsonl", json_lines([row] * 60))
    assert read(path, where="lang = en") == [b"a"] * 60  # which also makes the imports
    tracemalloc.start()
    try:
        read(path, where="lang = en")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
