"""A command whose two workers are in the middle of their tasks, and the ways to stop it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from scripts.kill_test import is_alive
from tests.runner.chores import wait_until

COMMAND = """
import sys
from pathlib import Path
from bpe_scale.cli.command import exit_status
from bpe_scale.runner.pool import run_in_pool
from tests.runner.chores import call, ignore, linger

calls = [call(linger, Path(sys.argv[1], name)) for name in "ab"]
sys.exit(exit_status(lambda: run_in_pool(calls, 2, ignore), verbose="--verbose" in sys.argv))
"""


@pytest.mark.parametrize(
    ("number", "send", "flags", "status"),
    [
        (signal.SIGINT, os.killpg, [], 130),  # as a terminal sends it
        (signal.SIGINT, os.killpg, ["--verbose"], 130),
        (signal.SIGTERM, os.kill, [], 143),
        (signal.SIGTERM, os.killpg, [], 143),  # as Slurm sends it
        (signal.SIGKILL, os.kill, [], -9),
    ],
)
def test_no_worker_is_left_behind(tmp_path, number, send, flags, status):
    with subprocess.Popen(
        [sys.executable, "-c", COMMAND, tmp_path, *flags],
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as command:
        wait_until(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists())
        workers = [psutil.Process(int((tmp_path / name).read_text())) for name in "ab"]
        send(command.pid, number)
        errors = command.stderr.read()
    wait_until(lambda: not any(map(is_alive, workers)))
    assert not [*tmp_path.glob("*.ended")]  # they did not just run to their end
    assert command.returncode == status and "Traceback" not in errors
    assert ("again to resume" in errors) == (number != signal.SIGKILL)
