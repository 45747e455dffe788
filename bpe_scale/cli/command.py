"""Run a command: parse its flags, set up logging, and show a refusal without a traceback."""

import argparse
import dataclasses
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bpe_scale.cli.display import printable
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading, Running, flag_name


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Flags that are not given stay out of the result, so that their defaults live in one place."""
    parser = argparse.ArgumentParser(
        f"bpe-scale {name}", description=description, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    parser.add_argument("--verbose", action="store_true", help="log each step, the workers' too")
    return parser


def add_settings(parser: Any, *kinds: Any) -> None:
    """One flag for each field of those settings classes."""
    for field in (field for kind in kinds for field in dataclasses.fields(kind)):
        flag = dict(field.metadata)
        if field.default is False:
            flag["action"] = "store_true"
        elif field.default is not None:
            flag["help"] += f" (default: {field.default})"
        parser.add_argument(flag_name(field.name), **flag)


def add_corpus_flags(parser: argparse.ArgumentParser, required: bool = True) -> None:
    group = parser.add_argument_group("corpus")
    group.add_argument(
        "--shards", nargs="+", required=required, metavar="PATH", help="files, folders, globs or URIs"
    )
    add_settings(group, Reading)
    add_settings(parser.add_argument_group("resources"), Running)


def run(parser: argparse.ArgumentParser, action: Callable[..., None], argv: Sequence[str] | None) -> int:
    """Call `action` with the given flags as keywords. Return the exit status."""
    flags = vars(parser.parse_args(argv))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a thread a core that we never use
    outer = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _logging(flags.pop("verbose", False), flags.get("quiet", False)):
            action(**flags)
        sys.stdout.flush()
    except BpeError as error:
        print(f"error: {printable(str(error), keep=chr(10))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        signal.signal(signal.SIGTERM, outer)
    return 0


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())


@contextmanager
def _logging(verbose: bool, quiet: bool) -> Iterator[None]:
    logger = logging.getLogger("bpe_scale")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
    # Workers log only at the verbose level, and the relay takes up to 0.2 s to close.
    if verbose and sys.platform == "linux":
        import multiprocessing

        import multiprocessing_logging

        multiprocessing.set_start_method("fork", force=True)
        multiprocessing_logging.install_mp_handler(logger)
    try:
        yield
    finally:
        logger.handlers.pop().close()
        logger.setLevel(logging.NOTSET)
