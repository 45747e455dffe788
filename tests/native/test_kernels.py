import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from bpe_scale import BpeError
from bpe_scale.learning.pairs import fill_slots
from bpe_scale.native import compiling
from bpe_scale.native.intrinsics import bytes_at_least, copy, fold, load64, lowest_bit, prefetch, window
from bpe_scale.native.kernels import CHECKED, I32, U8, inline, kernel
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


PAST_THE_END = """
from tests.execution.test_kernels import Scaled, np, total
total(Scaled(np.zeros(3, np.int32), 1), np.zeros(2, np.uint8))
"""


def test_the_bounds_check_catches_a_write_past_the_end():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    run = subprocess.run([sys.executable, "-c", PAST_THE_END], env=environment, cwd=ROOT, capture_output=True)
    assert run.stderr.endswith(b"IndexError: index is out of bounds\n")


FIRST_RUN = """
import logging, sys, numpy, psutil
from bpe_scale.native.compiling import release_compiler
from bpe_scale.learning.pairs import fill_slots
logging.basicConfig(level=logging.INFO)
slots = numpy.zeros(4, numpy.int64)
fill_slots(slots, numpy.array([5]), numpy.array([7]))
release_compiler()
print(sorted(slots.tolist()), "numba" in sys.modules, psutil.Process().children())
"""


@pytest.mark.skipif(CHECKED, reason="checked kernels are not cached")
def test_a_missing_or_damaged_kernel_is_compiled_once_and_leaves_no_compiler_in_memory(tmp_path):
    def compiles():
        environment = os.environ | {"BPE_SCALE_CACHE": str(tmp_path)}
        run = subprocess.run(
            [sys.executable, "-c", FIRST_RUN], env=environment, cwd=ROOT, capture_output=True
        )
        assert run.stdout == b"[-1, 0, 5, 7] False []\n"
        return b"Compiling kernels" in run.stderr

    assert (compiles(), compiles()) == (True, False)
    (stored,) = tmp_path.iterdir()
    stored.write_bytes(stored.read_bytes()[:-1])
    assert compiles()


@pytest.mark.skipif(CHECKED, reason="checked kernels are compiled in process")
def test_a_compiler_that_has_ended_is_started_again():
    code = compiling.compile_kernel(__name__, "total", total.fingerprint())
    compiling._running[os.getpid()].kill()
    assert len(compiling.compile_kernel(__name__, "total", total.fingerprint())) == len(code) > 0


def test_code_is_never_stored_under_the_fingerprint_of_another_source(capfd):
    with pytest.raises(BpeError, match="could not be compiled"):
        compiling.compile_kernel(__name__, "total", "0" * 16)
    assert "has changed" in capfd.readouterr().err


def test_a_kernel_compiles_in_a_deleted_working_folder(tmp_path, monkeypatch):
    compiling.release_compiler()
    monkeypatch.syspath_prepend("")  # as under `python -c`
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert compiling.compile_kernel(fill_slots.function.__module__, "fill_slots", fill_slots.fingerprint())
