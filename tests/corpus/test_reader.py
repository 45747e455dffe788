import pyarrow as pa
import pytest

from tests.corpus.corpora import (
    csv_rows,
    json_lines,
    make_documents,
    read_batches,
    save,
    save_table,
    shrink,
    split,
    utf8,
)

TEXTS = make_documents(90)
ROWS = [{"id": str(row), "text": text, "kind": "abc"[row % 3]} for row, text in enumerate(TEXTS)]


def save_rows(path, rows):
    if path.suffix == ".csv":
        return save(path, csv_rows([rows[0], *(row.values() for row in rows)]))
    return (
        save(path, json_lines(rows))
        if path.suffix == ".jsonl"
        else save_table(path, pa.Table.from_pylist(rows))
    )


@pytest.mark.parametrize("rows_per_file", [90, 3])
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "csv"])
def test_several_other_columns_come_with_their_rows(tmp_path, monkeypatch, suffix, rows_per_file):
    shrink(monkeypatch, task_bytes=1 << 20)
    for first in range(0, len(ROWS), rows_per_file):
        save_rows(tmp_path / f"{first:02}.{suffix}", ROWS[first : first + rows_per_file])
    batches = read_batches(tmp_path, others=["kind", "id"])
    assert split(batches) == utf8(TEXTS)
    for name in "kind", "id":
        assert all(len(batch.others[name]) == batch.documents for batch in batches)
        assert [value.as_py() for batch in batches for value in batch.others[name]] == [
            row[name] for row in ROWS
        ]
