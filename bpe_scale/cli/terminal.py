"""What a command shows: its log, its tables and its summary, in which users' text stays text."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from bpe_scale.errors import BpeError, hide_secrets
from bpe_scale.forks import no_fork
from bpe_scale.progress import clear_bars

HIDDEN_IF_ZERO = {"empty documents", "skipped records", "dropped bytes", "reused tasks"}
_CONTROL = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"

Rows = Sequence[Mapping[str, Any]]


def standard_input() -> bytes:
    if sys.stdin is None:
        raise BpeError("Standard input is closed. Pipe the input in, or give it as an argument.")
    return sys.stdin.buffer.read()


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError), no_fork():  # a job does not fail because its log does
            clear_bars()
            sys.stderr.write(f"{level}{printable(hide_secrets(record.getMessage()))}\n")


@contextmanager
def terminal_logging(verbose: bool, quiet: bool) -> Iterator[None]:
    logger, coordinator = logging.getLogger("bpe_scale"), os.getpid()
    handlers: list[logging.Handler] = [_Terminal()]
    # Workers log only at the verbose level, and the relay takes up to 0.2 s to close.
    if verbose and sys.platform == "linux":
        from multiprocessing_logging import MultiProcessingHandler

        # Our own records stay out of its queue, whose lock a killed worker can leave held.
        handlers.append(MultiProcessingHandler("workers", _Terminal()))
        handlers[0].addFilter(lambda record: record.process == coordinator)
        handlers[1].addFilter(lambda record: record.process != coordinator)
    with ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
        for handler in handlers:
            logger.addHandler(handler)
            undo.callback(handler.close)
            undo.callback(logger.removeHandler, handler)
        yield


def printable(text: str, keep: str = "") -> str:
    """Spell out the characters that a terminal would obey, so that users' text stays text."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL, lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def print_json(summary: Mapping[str, object]) -> None:
    """One line of strict JSON, in which a number that is not finite is null."""
    shown = {
        name: hide_secrets(value) if isinstance(value, str) else value for name, value in summary.items()
    }
    print(json.dumps(json.loads(json.dumps(shown), parse_constant=lambda _: None)))


def print_summary(rows: Mapping[str, object]) -> None:
    """A closing summary, one fact a line. Facts that do not apply are left out."""
    shown = {
        name: value
        for name, value in rows.items()
        if value is not None and (value or name not in HIDDEN_IF_ZERO)
    }
    width = max(map(len, shown))
    for name, value in shown.items():
        style = ",.2f" if isinstance(value, float) else "," if isinstance(value, int) else ""
        print(f"{name:<{width}}  {printable(hide_secrets(format(value, style)))}")


def print_report(summary: dict[str, Any], options: Any) -> None:
    """A table for each list in a job's summary, and then the rest of it."""
    if len(sources := summary.pop("sources", [])) > 1:
        _print_folders(sources, "weight")
    if groups := summary.pop("groups", None):
        total = sum(group["bytes"] for group in groups) or 1
        _print_folders([group | {"share": group["bytes"] / total} for group in groups], "documents")
    if "curve" in summary:
        _print_curve(summary.pop("curve"))
    if mixture := summary.pop("mixture", None):
        _print_mixture(mixture, options.by, with_costs="parity trainings" in summary)
    if (scripts := summary.get("new tokens by script")) is not None:
        summary["new tokens by script"] = ", ".join(f"{name} {n:,}" for name, n in scripts.items()) or None
    print_summary(summary)


def _print_folders(folders: Rows, last_key: str) -> None:
    print(f"{'share':>7}  {'bytes':>18}  {last_key:>14}  folder")
    for folder in folders:
        numbers = f"{folder['share']:>7.2%}  {folder['bytes']:>18,}  {folder[last_key]:>14,}"
        print(f"{numbers}  {printable(folder['folder'])}")
    print()


def _print_curve(points: Rows) -> None:
    print(f"{'size':>9}  {'score':>16}  {'gain':>7}  bytes per token")
    for point in points:
        gain = "" if point["gain"] is None else f"{point['gain']:.2%}"
        print(f"{point['size']:>9,}  {point['score']:>16,.2f}  {gain:>7}  {point['bytes_per_token']:>15.3f}")
    print()


def _print_mixture(groups: Rows, by: str, with_costs: bool) -> None:
    cost = f"{'relative tokens':>17}" if with_costs else ""
    print(f"{'share':>7}  {'bytes':>18}  {'weight':>14}{cost}  {printable(by)}")
    for group in groups:
        numbers = f"{group['share']:>7.2%}  {group['bytes']:>18,}  {group['weight']:>14,}"
        relative = f"{group['relative_tokens']:.3f}" if "relative_tokens" in group else ""
        print(f"{numbers}{relative:>{len(cost)}}  {printable(group['name'])}")
    print()
