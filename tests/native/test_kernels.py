import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from bpe_scale.native.intrinsics import bytes_at_least, copy, fold, load64, lowest_bit, prefetch, swap, window
from bpe_scale.native.kernels import I32, U8, inline, kernel
from bpe_scale.native.records import Int32, Records, record
from tests.conftest import ROOT


class Scaled(NamedTuple):
    values: I32
    factor: int


@inline
def scaled(table: Scaled, index: int) -> int:
    return table.values[index] * table.factor


@kernel
def total(table: Scaled, low_bytes: U8) -> int:
    result = 0
    for index in range(len(table.values)):
        prefetch(table.values, index + 1000)
        low_bytes[index] = scaled(table, index)
        result += scaled(table, index)
    return result


@kernel
def hash_first_high_word(data: U8) -> int:
    start = lowest_bit(bytes_at_least(data, 0, 128))
    copy(data, 0, window(data, start, 8), 0, 8)
    return fold(load64(data, 0), 3)


@pytest.mark.kernels
def test_reads_widen_and_writes_truncate():
    low_bytes = np.zeros(3, np.uint8)
    assert total(Scaled(np.array([-1, 2**30, 300], np.int32), 8), low_bytes) == 8 * (2**30 + 299)
    assert low_bytes.tolist() == [248, 0, 96]


@pytest.mark.kernels
def test_intrinsics_compose():
    data = np.zeros(64, np.uint8)
    data[9:17] = 200
    product = int.from_bytes(bytes([200] * 8)) * 3
    assert hash_first_high_word(data) % 2**64 == (product >> 64) ^ (product % 2**64)


@pytest.mark.kernels
def test_a_bound_kernel_sees_what_its_arrays_hold_now():
    values = np.array([1, 2], np.int32)
    call = total.bind(Scaled(values, 2), np.zeros(2, np.uint8))
    values[0] = 10
    assert call() == 24


@pytest.mark.parametrize("values", [np.zeros(2, np.int64), np.zeros(4, np.int32)[::2]])
def test_an_array_of_the_wrong_layout_never_reaches_machine_code(values):
    with pytest.raises(TypeError, match="contiguous int32"):
        total(Scaled(values, 1), np.zeros(2, np.uint8))


@record
class Run:
    flag: Int32
    start: int
    count: Int32


@kernel
def reverse_and_sum(runs: Records[Run], last: int, sums: Run) -> int:
    for index in range((last + 1) // 2):
        swap(runs, index, last - index)
    for index in range(last + 1):
        run = runs[index]
        sums.start += run.start
        sums.count += run.count
        run.flag = run.start
    return len(runs)


@kernel
def copy_row(runs: Records[Run], target: int, source: int) -> int:
    runs[target] = runs[source]
    runs[source].count += 1
    return runs[target].count


@kernel
def read_count(runs: Records[Run], index: int) -> int:
    return runs[index].count


def three_runs():
    runs = Records(Run, 3)
    for index, (start, count) in enumerate([(2**40 + 7, -1), (-5, 2**31 - 1), (3, 4)]):
        runs[index] = Run(start=start, count=count)
    return runs


def test_python_and_numpy_see_the_same_rows():
    runs = three_runs()
    runs[-1].count += 1
    runs.array["flag"] = 9
    assert runs.array["count"].tolist() == [-1, 2**31 - 1, 5]
    assert [(run.flag, run.start) for run in runs] == [(9, 2**40 + 7), (9, -5), (9, 3)]
    assert Records(Run, runs.array.view(np.uint8))[2].count == 5


@pytest.mark.kernels
def test_a_kernel_swaps_rows_and_writes_their_fields_in_place():
    runs, sums = three_runs(), Run(count=-10)
    assert reverse_and_sum(runs, 2, sums) == 3
    assert runs.array.tolist() == [(3, 3, 4), (-5, -5, 2**31 - 1), (7, 2**40 + 7, -1)]
    assert (sums.flag, sums.start, sums.count) == (0, 2**40 + 5, 2**31 - 8)


@pytest.mark.kernels
def test_assigning_a_row_copies_it():
    runs = three_runs()
    assert copy_row(runs, 2, 0) == -1
    assert runs.array.tolist() == [(0, 2**40 + 7, 0), (0, -5, 2**31 - 1), (0, 2**40 + 7, -1)]


def test_a_table_of_other_records_never_reaches_machine_code():
    @record
    class Other:
        count: int

    with pytest.raises(TypeError, match="a kernel needs"):
        read_count(Records(Other, 3), 0)


PAST_THE_END = """
from tests.native.test_kernels import *
assert read_count(three_runs(), 2) == 4
for call in [
    lambda: total(Scaled(np.zeros(3, np.int32), 1), np.zeros(2, np.uint8)),
    lambda: hash_first_high_word(np.zeros(63, np.uint8)),
    lambda: read_count(three_runs(), 3),
    lambda: read_count(three_runs(), -1),
    lambda: copy_row(three_runs(), 3, 0),
    lambda: reverse_and_sum(three_runs(), 3, Run()),
]:
    with pytest.raises(IndexError, match="out of bounds in the kernel tests.native"):
        call()
"""


def test_the_checked_build_catches_a_step_outside_an_array_or_a_table_of_records():
    environment = os.environ | {"BPE_SCALE_BOUNDSCHECK": "1"}
    subprocess.run([sys.executable, "-c", PAST_THE_END], env=environment, cwd=ROOT, check=True)
