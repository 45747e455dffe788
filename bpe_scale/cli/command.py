"""Run a command: parse its flags, call its job, and show its summary or a refusal without a traceback."""

import argparse
import atexit
import errno
import gc
import logging
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import Field, fields
from typing import Any, NamedTuple, NoReturn

from bpe_scale import __version__
from bpe_scale.cli.terminal import print_json, printable, terminal_logging
from bpe_scale.errors import BpeError, hide_secrets
from bpe_scale.keywords import with_flags
from bpe_scale.pickles import resolve
from bpe_scale.settings import REQUIRED, Reading, Running, Settings, flag_name

VERSION = f"bpe-scale {__version__}"
HEADINGS: dict[type, str] = {Reading: "reading the corpus", Running: "running the job"}  # in --help

log = logging.getLogger(__name__)


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str, example: str) -> None:
        super().__init__(
            name,
            description=description,
            epilog="example:\n" + textwrap.indent(example, "  bpe-scale "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        """argparse echoes the arguments that it does not understand."""
        super().error(printable(hide_secrets(message)))


class _Store(argparse.Action):
    """argparse's own action keeps only the last use of a flag. Here lists add up, and each use is noted."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        uses = vars(namespace).setdefault("_uses", {}).setdefault(self, [])
        if uses and isinstance(values, list):
            earlier = dict.fromkeys(getattr(namespace, self.dest))
            values = getattr(namespace, self.dest) + [value for value in values if value not in earlier]
        uses.append(values)
        setattr(namespace, self.dest, values)


class Command(NamedTuple):
    """Functions are given by name, since `--help` and the other commands must not wait for their modules."""

    job: str  # takes the options, and returns the summary
    options: type[Settings]
    description: str  # its first sentence is the command's line in `bpe-scale --help`
    example: str
    report: str | None = "cli.terminal:print_report"  # takes the summary and the options; None if it has none

    def parser(self) -> Parser:
        command = self.options.__name__.removesuffix("Options").lower()
        parser = Parser(f"bpe-scale {command}", self.description, self.example)
        parser.register("action", None, _Store)
        flags = {field.name: field for field in fields(self.options) if field.metadata}
        for owner in self.options.__mro__[:-1]:  # the command's own flags come first
            group = parser.add_argument_group(HEADINGS[owner]) if owner in HEADINGS else parser
            for name in filter(flags.__contains__, owner.__annotations__):
                _add_flag(group, flags.pop(name))
        if self.report:
            parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")
        parser.add_argument("--verbose", action="store_true", help="log each step of the job")
        parser.add_argument("--version", action="version", version=VERSION)
        return parser

    def __call__(self, argv: Sequence[str], alone: bool = False) -> int:
        """Return the exit status. `alone` says that the process does nothing else."""
        flags = vars(self.parser().parse_args(argv))
        verbose, quiet = flags.pop("verbose", False), flags.get("quiet", False)
        return exit_status(lambda: self._run(flags, alone), verbose, quiet)

    def _run(self, flags: dict[str, Any], alone: bool) -> None:
        _warn_of_repeats(flags.pop("_uses", {}))
        as_json = flags.pop("json", False)
        options = self.options(**flags)
        # numpy would start a thread for each core, and we never use them.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        job = _resolved_for_good(self.job) if alone else resolve(self.job)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            summary = job(options)
        if as_json:
            print_json(summary)
        elif self.report:
            resolve(self.report)(summary, options)


def exit_status(work: Callable[[], object], verbose: bool = False, quiet: bool = False) -> int:
    """Do the work with its log on the terminal."""
    outer = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with terminal_logging(verbose, quiet):
            work()
        sys.stdout.flush()
    except BpeError as error:
        return _refuse(with_flags(error))
    except MemoryError:
        return _refuse("The system has no more memory to give. Lower --memory, and run the command again.")
    except KeyboardInterrupt as interrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return 128 + (signal.SIGTERM if interrupt.args else signal.SIGINT)  # only `_interrupt` gives args
    except BrokenPipeError:  # as under `| head`
        _drop_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _drop_output()
        return _refuse(
            f"Cannot write {error.filename or 'the output'}: {error.strerror}. Make room, and run again."
        )
    finally:
        signal.signal(signal.SIGTERM, outer)
    return 0


def _resolved_for_good(name: str) -> Any:
    """For a process that only runs one command: no search for garbage among modules, and none at the exit."""
    atexit.register(gc.freeze)
    gc.disable()
    found = resolve(name)
    gc.freeze()
    gc.enable()
    return found


def _add_flag(group: Any, field: Field[Any]) -> None:
    details, name, default = dict(field.metadata), flag_name(field.name), field.default
    details.pop("within", None)
    if "flag_default" in details:
        default = details["default"] = details.pop("flag_default")
    if details.pop("positional", False):
        name = field.name
    elif default is REQUIRED:
        details["required"] = True
    elif default is False:
        details["action"] = "store_true"
    elif default is not None:
        details["help"] += f" (default: {default})"
    group.add_argument(name, **details)


def _warn_of_repeats(uses: dict[argparse.Action, list[Any]]) -> None:
    for flag, (*earlier, last) in uses.items():
        dropped = [repr(value) for value in earlier if value != last]
        if dropped and not isinstance(last, list):
            name, others = flag.option_strings[0], " or ".join(dropped)
            log.warning("%s takes one value. Using the last, %r, and not %s.", name, last, others)


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def _refuse(message: str) -> int:
    print("error:", printable(message, keep="\n"), file=sys.stderr)
    return 1


def _drop_output() -> None:
    """Or else Python tries to flush it once more as it exits, and prints the failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
