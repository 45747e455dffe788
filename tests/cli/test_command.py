import logging
import os
import pty
import re
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, suppress

import pytest

from bpe_scale import BpeError
from bpe_scale.__main__ import COMMANDS, main
from bpe_scale.cli.command import exit_status
from bpe_scale.cli.terminal import print_summary, printable
from bpe_scale.progress import progress_bar
from tests.jobs.results import DATA

TRAIN = ["train", "--shards", str(DATA), "--vocab-size", "300", "--workers", "2"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def terminal(rows=24, columns=100):
    """Standard error is a terminal. Gives a future of all that it shows."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (rows, columns))

    def watch():
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as file:
            while block := file.read(4096):
                shown += block
        return shown.decode()

    with ThreadPoolExecutor(1) as threads, open(device, "w") as file, redirect_stderr(file):
        yield threads.submit(watch)


@pytest.mark.parametrize("size", [(24, 100), (0, 0)])
def test_a_terminal_shows_a_bar_for_each_phase(size, capsys):
    with terminal(*size) as shown:
        assert main(TRAIN) == main(["encode", "--shards", str(DATA)]) == 0
    assert {*re.findall(r"(\w+): +\d+%\|", shown.result())} == {"counting", "joining", "merging", "encoding"}
    assert "%|" not in capsys.readouterr().out


def test_quiet_shows_nothing_on_a_terminal():
    with terminal() as shown:
        assert main([*TRAIN, "--quiet"]) == 0
    assert shown.result() == ""


def test_a_message_does_not_land_on_a_bar():
    def action():
        with progress_bar("counting", 10):
            logging.getLogger("bpe_scale.any").warning("Mind \x1b[2J this.")

    with terminal() as shown:
        exit_status(action)
    assert re.search(r"\r +\rwarning: Mind \\x1b\[2J this", shown.result())


def test_off_a_terminal_there_is_only_the_summary(capfd):
    assert main([*TRAIN, "--out", "first"]) == 0  # it may have to say that it compiles
    capfd.readouterr()
    assert main(TRAIN) == 0
    out, err = capfd.readouterr()
    assert err == "" and re.search(r"^documents +960$", out, re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="spawned workers do not log")
def test_verbose_shows_each_record_of_the_workers_once(capsys):
    assert main([*TRAIN, "--verbose"]) == 0
    starts = re.findall(r"Process (\d+) starts on .*(sample-\d)", capsys.readouterr().err)
    assert sorted(shard for _, shard in starts) == [f"sample-{n}" for n in range(4)]
    assert len({int(pid) for pid, _ in starts} - {os.getpid()}) == 2
    assert not logging.getLogger("bpe_scale").handlers


@pytest.mark.parametrize(
    ("error", "line"), [(BpeError("a\x1b.txt\nis bad"), "a\\x1b.txt\nis bad"), (MemoryError(), "--memory")]
)
def test_a_refusal_is_text_without_a_traceback(error, line, capsys):
    def action():
        raise error

    assert exit_status(action) == 1
    out, err = capsys.readouterr()
    assert not out and err.startswith("error: ") and line in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_output_that_is_full_or_closed_gives_no_traceback():
    program = "from bpe_scale.cli.command import *; sys.exit(exit_status(lambda: print(1)))"
    reader, closed = os.pipe()
    os.close(reader)
    for target, status, message in (("/dev/full", 1, "error: .*No space left.*\n"), (closed, 141, "")):
        with open(target, "w") as file:
            done = subprocess.run(
                [sys.executable, "-c", program], stdout=file, stderr=subprocess.PIPE, text=True
            )
        assert done.returncode == status and re.fullmatch(message, done.stderr)


def test_help_loads_nothing_heavy():
    program = (
        "import contextlib, sys; from bpe_scale.__main__ import COMMANDS, main\n"
        "for name in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "assert not {'numpy', 'pyarrow', 'llvmlite', 'regex', 'tqdm'} & {*sys.modules}"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stderr, done.stdout.count("usage: bpe-scale ")) == ("", len(COMMANDS))


def test_a_summary_lines_up_and_leaves_out_what_is_none(capsys):
    print_summary({"documents": 1234, "skipped records": None, "seconds": 0.5, "out": "a\u202eb"})
    assert capsys.readouterr().out == "documents  1,234\nseconds    0.50\nout        a\\u202eb\n"


def test_ordinary_text_is_printed_as_it_is():
    assert printable("naïve 文字 \U0001f600\t\udc80") == "naïve 文字 \U0001f600\\t\\udc80"


def test_the_quick_exit_keeps_the_output_the_status_and_the_exit_handlers(tmp_path):
    program = (
        "import atexit, sys, bpe_scale.__main__ as entry\n"
        "main = entry.main\n"
        "entry.main = lambda: atexit.register(print, 'handled', flush=True) and main()\n"
        "sys.exit(entry.run())"
    )
    (tmp_path / "a.txt").write_text("the the")
    for shard, status in ("a.txt", 0), ("missing.txt", 1):
        command = [sys.executable, "-c", program, "count", "--shards", shard, "--out", "counts"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status and done.stdout.endswith("handled\n")
        assert ("distinct chunks" in done.stdout) == (status == 0)
