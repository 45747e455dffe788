"""The process that compiles kernels. Numba takes 200 MB, which only a process's end gives back.

It starts at the first kernel that the cache lacks, and ends when a job needs the memory or it is idle.
"""

import functools
import json
import logging
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

from bpe_scale.errors import BpeError

IDLE_SECONDS = 3

log = logging.getLogger(__name__)
_running: dict[int, subprocess.Popen[bytes]] = {}  # by its parent's id, so that a fork does not inherit it


def compile_kernel(module: str, name: str, fingerprint: str) -> bytes:
    """The kernel's object code. For one thread at a time."""
    announce()
    for _ in range(2):  # the process may have ended, idle, since the last call
        process = _running.pop(os.getpid(), None) or _start()
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), json.dumps([module, name, fingerprint]).encode() + b"\n")
            if (answer := process.stdout.readline()).endswith(b"\n"):
                _running[os.getpid()] = process
                return bytes.fromhex(answer.decode())
        finally:
            if os.getpid() not in _running:
                _end(process)
    raise BpeError(
        f"The kernel {name} could not be compiled (exit status {process.returncode}). Check that numba "
        "is installed and that 400 MB of memory are free, and run the command again."
    )


def release_compiler() -> None:
    if process := _running.pop(os.getpid(), None):
        _end(process)


@functools.cache
def announce() -> None:
    log.info("Compiling kernels for this machine. Later runs skip this step.")


def _start() -> subprocess.Popen[bytes]:
    paths = []
    for path in sys.path:
        with suppress(FileNotFoundError):  # a relative one, in a working folder that has been deleted
            paths.append(os.path.abspath(path))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    environment["NUMBA_OPT"] = "0"  # `compiler` optimises each kernel once, when it is whole
    command = [sys.executable, "-P", "-m", __name__]
    # Numba fails in a working folder that has been deleted.
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, cwd=os.sep
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _serve() -> None:
    """Answer each line of standard input with a line of object code in hexadecimal."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    answers, sys.stdout = sys.stdout, sys.stderr
    while request := sys.stdin.readline():
        module, name, fingerprint = json.loads(request)
        kernel = getattr(import_module(module), name)
        if kernel.fingerprint() != fingerprint:
            sys.exit(f"The source of {module} has changed since the program started.")
        print(kernel.object_code().hex(), file=answers, flush=True)
        if not select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
            break
    os._exit(0)  # Numba's clean-up takes a while


if __name__ == "__main__":
    _serve()
