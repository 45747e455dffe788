"""What a condition of --where means, in each format."""

import json
import operator
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_scale import BpeError
from bpe_scale.corpus.tasks import plan_tasks
from bpe_scale.documents.columns import passing_rows
from bpe_scale.settings import Reading
from tests.corpus.corpora import csv_rows, json_lines, read, read_batches, save, save_table, shrink

NAMES = "a.parquet", "a.arrow", "a.jsonl", "a.json", "a.csv"
NAN = float("nan")


def saved(path, values, kind=None):
    """Row i has the text str(i), and its value in "x"."""
    rows = [{"text": str(index), "x": value} for index, value in enumerate(values)]
    if path.suffix == ".csv":
        return save(path, csv_rows([("text", "x"), *(row.values() for row in rows)]))
    if ".json" in path.name:
        return save(path, json_lines(rows) if path.suffix == ".jsonl" else json.dumps(rows).encode())
    return save_table(path, pa.table({"text": [row["text"] for row in rows], "x": pa.array(values, kind)}), 7)


def passing(path, where, **options):
    return [int(text) for text in read(path, where=where, **options) if text]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("values", "cases"),
    [
        (
            [9, 10, None, -1, 2**53 + 1],
            {
                "x>9": [1, 4],
                "x == 1e1": [1],
                "x != 9": [1, 3, 4],
                "x <= -1": [3],
                f"x = {2**53}": [],
                "x IN [9, null]": [0, 2],
                "x in 9,10": [0, 1],
            },
        ),
        (
            [0.5, NAN, None, -0.0],
            {"x != 0.5": [3], "x = 0": [3], "x < inf": [0, 3], "x in (7, null)": [1, 2]},
        ),
        ([True, False, None], {"x = true": [0], "x != TRUE": [1], "x = null": [2], "x != null": [0, 1]}),
        (
            ["en", "it's, (a)", "null", None, "é", "EN"],
            {
                "x = en": [0],
                "'x' = 'it''s, (a)'": [1],
                """x in ("it's, (a)", 'null',)""": [1, 2],
                "x > z": [4],
                "x = null": [3],
            },
        ),
        (["2024-01-09", "2024-01-10"], {"x >= 2024-01-10": [1], "text != 1": [0]}),
    ],
)
def test_every_format_gives_a_condition_one_meaning(tmp_path, name, values, cases):
    path = saved(tmp_path / name, values)
    assert {where: passing(path, where) for where in cases} == cases


@settings(max_examples=25)
@given(st.lists(st.none() | st.integers(-3, 12), min_size=1, max_size=60), st.data())
def test_conditions_agree_with_python_across_batches_and_tasks(tmp_path_factory, values, data):
    signs = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
    tests = data.draw(
        st.lists(st.tuples(st.sampled_from([*signs]), st.integers(-3, 12)), min_size=1, max_size=2)
    )
    expected = [
        str(index).encode()
        * (x is not None and all(getattr(operator, signs[sign])(x, n) for sign, n in tests))
        for index, x in enumerate(values)
    ]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, task_bytes=300, batch_bytes=64)
        for name in NAMES:
            path = saved(tmp_path_factory.mktemp("where") / name, values)
            assert read(path, where=[f"x {sign} {n}" for sign, n in tests]) == expected


NOON = [datetime(2024, 5, 31, hour, tzinfo=UTC) for hour in (10, 12)]


@pytest.mark.parametrize(
    ("kind", "values", "where"),
    [
        (pa.float32(), [0.6, 0.7], "x >= 0.7"),
        (pa.float16(), [0.6, 0.7], "x = 0.7"),
        (pa.uint64(), [2**64 - 2, 2**64 - 1], f"x = {2**64 - 1}"),
        (pa.decimal32(4, 2), [Decimal("1.10"), Decimal("1.11")], "x > 1.1"),
        (pa.decimal128(4, 2), [Decimal("1.11"), Decimal("1.10")], "x = 1.1"),
        (pa.date32(), [date(2024, 5, 30), date(2024, 5, 31)], "x > '2024-05-30'"),
        (pa.timestamp("ms"), NOON, "x > '2024-05-31 11:00'"),
        (pa.timestamp("ms", "+02:00"), NOON, "x = 2024-05-31T14:00:00"),
        (pa.timestamp("us", "UTC"), NOON, "x >= 2024-05-31T14:00:00+02:00"),
        (pa.dictionary(pa.int8(), pa.string()), [None, "b"], "x != a"),
        (pa.string_view(), ["a", "b"], "x > a"),
        (pa.binary(), [b"\xff", b"b"], "x = b"),
        (pa.bool_(), [False, True], "x > false"),
    ],
)
@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
def test_values_are_compared_in_the_type_of_the_column(tmp_path, name, kind, values, where):
    assert passing(saved(tmp_path / name, values, kind), where) == [1]


def test_a_field_of_csv_takes_the_type_of_the_value(tmp_path):
    path = saved(tmp_path / "a.csv", ["007", "7.0", "NA", "", "10"])
    cases = {"x = 7": [0, 1], "x = '007'": [0], "x = ''": [3], "x = null": [3], "x < '7'": [0, 4]}
    assert {where: passing(path, where) for where in cases} == cases
    with pytest.raises(BpeError, match=r"row 4 .*'NA'"):
        passing(path, "x > 7")
    assert passing(path, "x > 7", on_bad_record="skip") == [4]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl"])
def test_nested_fields_are_filtered_and_other_columns_follow_the_rows_that_pass(tmp_path, name):
    path = saved(tmp_path / name, [{"a": {"b": 1}, "c": "p"}, None, {"a": None}, {"a": {"b": 2}, "c": "q"}])
    assert passing(path, "x.a.b = null") == [1, 2]
    with pytest.raises(BpeError, match=r'"x\.a\.d"'):
        passing(path, "x.a.d = null")
    [batch] = read_batches(path, others=["x.c"], where="x.a.b > 1")
    assert batch.left_out.tolist() == [True, True, True, False]
    assert [each.others["x.c"].to_pylist() for each in passing_rows([batch])] == [["q"]]


@pytest.mark.parametrize("name", NAMES)
def test_a_row_that_fails_may_be_too_large(tmp_path, name):
    rows = [{"text": "1", "x": 1}, {"text": "a" * 200, "x": 2}]
    path = tmp_path / name
    if name in NAMES[:2]:
        save_table(path, pa.Table.from_pylist(rows))
    else:
        lines = csv_rows([("text", "x"), *(row.values() for row in rows)])
        save(path, lines if name == "a.csv" else json_lines(rows))
    assert passing(path, "x = 1", limit=100) == [1]


@pytest.mark.parametrize(
    "where",
    [
        *("", "x", "x =", "= 1", "x => 1", "x <> 1", "x ~ a", "x like a", "x = 1 and y = 2", "x = 1&y=2"),
        *("x = a,b", "x = 'a", "x = “a”", "x in ()", "x in (a b)", "x in (a", "x not in (a)"),
        *("x < null", "x = nan", "0 < x < 1"),
    ],
)
def test_a_filter_that_is_not_understood_is_refused_before_any_file_is_looked_for(where):
    with pytest.raises(BpeError, match="is not understood"):
        plan_tasks("nowhere", Reading(where=where))


@pytest.mark.parametrize("where", [3, [("x", "=", 1)], {"x": 1}])
def test_the_keyword_takes_strings(where):
    with pytest.raises(BpeError, match="Give conditions"):
        Reading(where=where)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("where", "cause"), [("y = 1", '"y".*"x"'), ("x > high", "does not fit")])
def test_planning_refuses_a_misspelt_column_and_an_unfit_value(tmp_path, name, where, cause):
    with pytest.raises(BpeError, match=cause) as refusal:
        plan_tasks(saved(tmp_path / name, [None, 1, 2]), Reading(where=where, on_bad_record="skip"))
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "where"),
    [
        (pa.int8(), "x < 300"),
        (pa.int64(), "x > 2.5"),
        (pa.float32(), "x < 1e60"),
        (pa.bool_(), "x = yes"),
        (pa.string(), "x > 9"),
        (pa.date32(), "x = 2024-02-30"),
        (pa.timestamp("ms"), "x > 2024-05-31T10:00:00Z"),
        (pa.duration("s"), "x > 1"),
    ],
)
def test_a_value_outside_the_type_is_refused(tmp_path, kind, where):
    with pytest.raises(BpeError, match="does not fit"):
        plan_tasks(saved(tmp_path / "a.parquet", [None], kind), Reading(where=where))


def test_a_key_that_json_lacks_is_null_and_a_value_of_another_type_is_a_bad_record(tmp_path):
    rows = [{"text": "0"}] * 500 + [{"text": "1", "x": 5}, {"text": "2", "x": "5"}, {"text": "3", "x": True}]
    path = save(tmp_path / "a.jsonl", json_lines(rows))
    with pytest.raises(BpeError, match=r"line 502: .*holds text"):
        passing(path, "x > 0")
    assert passing(path, "x > 0", on_bad_record="skip") == [1]


def test_text_files_are_refused(tmp_path):
    saved(tmp_path / "a.parquet", [1])
    save(tmp_path / "b.txt", b"words")
    with pytest.raises(BpeError, match=r"b\.txt is read as text"):
        plan_tasks(tmp_path, Reading(where="x = 1"))


def test_filtering_a_table_does_not_import_pandas(tmp_path):
    program = (
        "import sys; from tests.corpus.corpora import read;"
        "assert read(sys.argv[1], where='x > 1') == [b'', b'1'] and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, saved(tmp_path / "a.parquet", [0.5, 2.5])], check=True)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_dates_without_a_type_are_ordered_as_dates_or_refused(tmp_path, name):
    def passing(where, *times):
        rows = [{"text": "a", "at": time} for time in times]
        content = json_lines(rows) if name == "a.jsonl" else csv_rows([rows[0], *map(dict.values, rows)])
        return [*map(bool, read(save(tmp_path / name, content), where=where))]

    assert passing("at > 2024-05-31T12:00", "2024-05-31 18:30:00", "2024-05-31", "") == [True, False, False]
    assert passing("at < 2024-05-31T12:00Z", "2024-05-31T13:00+02:00", "2024-05-31T13:00Z") == [True, False]
    with pytest.raises(BpeError, match="holds '31/12/2023'"):
        passing("at >= 2024-01-01", "31/12/2023")
