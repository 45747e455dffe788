"""The checks on a test run can fail."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

TESTS = """
import pytest
from hypothesis import settings

def test_idle(): pass
def test_skipping(): pytest.skip("no such tool")
def test_refused(): pytest.skip("the hub refuses a/b")
@pytest.mark.outside("absent.txt")
def test_outside(): assert False
def test_long(): assert (settings().derandomize, settings(max_examples=3).max_examples) == (False, 60)
"""


@pytest.fixture
def run(tmp_path):
    def run(*flags, **variables):
        (tmp_path / "test_some.py").write_text(TESTS)
        ours = "-c", ROOT / "pyproject.toml", "-p", "tests.conftest", "-p", "no:cacheprovider"
        command = sys.executable, "-m", "pytest", "-q", *ours, tmp_path / "test_some.py", *flags
        ended = subprocess.run(command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True)
        return ended.returncode, ended.stdout

    return run


def test_under_ci_only_a_refused_model_may_skip_and_tests_that_lack_data_are_named(run):
    status, printed = run("--hypothesis-profile", "long", CI="true")
    assert status == 1 and "No test may skip under CI: no such tool" in printed
    assert "NOT RUN: the tests that need absent.txt" in printed
    assert "1 failed, 2 passed, 1 skipped, 1 deselected" in printed


def test_a_kernel_that_no_test_calls_fails_the_run(run):
    status, printed = run("-k", "idle", "--every-kernel", BPE_SCALE_BOUNDSCHECK="1")
    assert status == 1 and "1 passed" in printed
    assert "no test with the mark `kernels` calls bpe_scale." in printed
