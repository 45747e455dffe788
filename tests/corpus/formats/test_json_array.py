import json
import re
from codecs import BOM_UTF8

import pytest

from bpe_scale import BpeError
from tests.corpus.corpora import (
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
RECORDS = [{"id": [index, 1e-7, None, "]}"], "text": text} for index, text in enumerate(DOCUMENTS)]
SAVED = {
    "one line": json.dumps(RECORDS).encode(),
    "indented": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode(),
    "bom and crlf": BOM_UTF8 + json.dumps(RECORDS, indent=1).replace("\n", "\r\n").encode() + b"\r\n",
    "a record a line": ("[" + ",\n".join(map(json.dumps, RECORDS)) + "\n]").encode(),
    "nan": json.dumps(RECORDS).replace("null", r'NaN, -Infinity, "\ud83d"').encode(),
}
TABLE = {str(index): f"document {index}" for index in range(3000)}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_documents(tmp_path, monkeypatch, way):
    path = save(tmp_path / "a.json", SAVED[way])
    assert read(path) == utf8(DOCUMENTS)
    shrink(monkeypatch, task_bytes=150, batch_bytes=64)
    assert read(path) == utf8(DOCUMENTS)


def test_an_empty_array_has_no_documents_and_a_first_line_that_is_one_is_a_bad_record(tmp_path):
    assert read(save(tmp_path / "a.json", b" [ ]\n")) == []
    assert read(save(tmp_path / "a.jsonl", b'["a"]\n{"text": "b"}\n'), on_bad_record="skip") == [b"", b"b"]


@pytest.mark.parametrize(
    ("element", "cause"),
    [
        (b'{"body": "b"}', 'no key "text"'),
        (b"5", "not a JSON object"),
        (b'{"text": "caf\xe9"}', "--encoding"),
        (b'{"text": "a\tb"}', "not valid JSON"),
    ],
)
def test_a_bad_element_is_named_or_else_counted(tmp_path, element, cause):
    path = save(tmp_path / "a.json", b'[\n{"text": "a"},\n' + element + b',\n{"text": "c"}]')
    with pytest.raises(BpeError, match=rf"a.json, record 2 \(line 3\): .*{cause}.*--on-bad-record skip"):
        read(path)
    assert read(path, on_bad_record="skip") == [b"a", b"", b"c"]
    assert [batch.skipped for batch in read_batches(path, on_bad_record="skip")] == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"text": "a"}, {"text": "b', "record 2.*cut short"),
        (b'[{"text": "a"}', "record 1.*cut short"),
        (b'[{"text": "a"},]', "record 2.*not valid JSON"),
        (b'[{"text": "a"}][{"text": "b"}]', "more follows the end"),
        (b'["a", "b"]', "record 1.*not a JSON object"),
        (b'[{"body": "a"}]', '"body"; pick one with --column'),
    ],
)
def test_a_broken_array_or_one_without_text_is_refused_even_when_skipping(tmp_path, content, message):
    with pytest.raises(BpeError, match=f"a.json.*{message}"):
        read(save(tmp_path / "a.json", content), on_bad_record="skip")


@pytest.mark.parametrize("on_bad_record", ["error", "skip"])
@pytest.mark.parametrize(
    "table",
    [
        {"text": {"0": "a", "1": "b"}},
        {"text": TABLE},
        {row: {"text": text} for row, text in TABLE.items()},
        {"columns": ["text"], "index": [0], "data": [["a"]]},
        {"schema": {"fields": []}, "data": [{"text": text} for text in TABLE.values()]},
        {"data": [{"text": text} for text in TABLE.values()]},
    ],
    ids=range(6),
)
def test_a_table_in_one_object_is_refused_by_its_layout(tmp_path, monkeypatch, table, on_bad_record):
    for name, indent in ("a.json", None), ("a.json.gz", None), ("a.json", 2):
        path = save(tmp_path / name, json.dumps(table, indent=indent).encode())
        with pytest.raises(BpeError, match=rf'{name} is one JSON object.*to_json.*orient="records"'):
            read(path, on_bad_record=on_bad_record)
    shrink(monkeypatch)
    with pytest.raises(BpeError, match="to_json"):  # when it is too long to parse, too
        read(save(path, json.dumps(table).encode()), limit=100, on_bad_record=on_bad_record)


def test_a_long_first_line_without_text_is_skipped_if_others_follow(tmp_path, monkeypatch):
    shrink(monkeypatch)
    path = save(tmp_path / "a.jsonl", json.dumps({"pages": TABLE}).encode() + b'\n{"text": "a"}\n')
    assert read(path, on_bad_record="skip") == [b"", b"a"]


def test_a_mutated_array_is_refused_or_gives_what_json_gives(tmp_path, monkeypatch):
    shrink(monkeypatch, batch_bytes=32)
    path, taken = tmp_path / "a.json", 0
    for mutated in mutations(
        json.dumps([{"id": [1], "text": text[:9]} for text in DOCUMENTS[:4]]).encode(), 400
    ):
        path.write_bytes(mutated)
        if (found := read_or_none(path)) is not None:
            texts = [record["text"] for record in json.loads(mutated)]
            assert found == utf8(re.sub("[\ud800-\udfff]", "\ufffd", text) for text in texts)
            taken += 1
    assert 20 < taken < 300
