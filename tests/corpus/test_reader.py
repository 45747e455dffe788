import subprocess
import sys

import pyarrow as pa
import pytest

from bpe_scale.corpus.formats.base import READER_BUFFERS
from bpe_scale.corpus.shards import Allowance
from bpe_scale.corpus.tasks import plan_tasks, read_task
from bpe_scale.native import reuse
from bpe_scale.settings import Reading
from tests.corpus.corpora import (
    csv_rows,
    json_lines,
    make_documents,
    read_batches,
    save,
    save_documents,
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


def test_a_parquet_job_imports_no_other_reader(tmp_path):
    program = (
        "import sys, bpe_scale;"
        "bpe_scale.count_shards(*sys.argv[1:], workers=1);"
        "print(*(name.split('.')[3] for name in sys.modules if name.startswith('bpe_scale.corpus.formats.')))"
    )
    command = [sys.executable, "-c", program, save_rows(tmp_path / "a.parquet", ROWS), tmp_path / "out"]
    assert {*subprocess.check_output(command, text=True).split()} == {"base", "tables", "parquet"}


@pytest.mark.parametrize("name", ["a.parquet", "lz4.parquet", "a.arrow", "a.jsonl", "a.csv", "a.txt"])
def test_page_buffers_are_dropped_for_a_reader_that_has_no_use_for_them(tmp_path, name):
    if name == "lz4.parquet":
        path = save_table(tmp_path / name, pa.Table.from_pylist(ROWS), compression="lz4")
    else:
        path = save_documents(tmp_path / name, TEXTS)
    (task,) = plan_tasks(path, Reading()).tasks
    with reuse.reusing():
        read_batches(save_rows(tmp_path / "first.parquet", ROWS))
        list(read_task(task, Reading(), Allowance()))
        assert (reuse.take(READER_BUFFERS) is not None) == (name == "a.parquet")
