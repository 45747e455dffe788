"""Refusals are written with flags. A caller in Python gets them with the keywords of the function called."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from bpe_scale.errors import BpeError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The values that messages put after a flag: a number, a size or one of the flags' choices.
_VALUE = (
    r"\d[\d.]*[KMGT]?(?<!\.)|none|skip|uint32|characters|hf|gpt2|qwen35|all|last|chosen|rejected"
    r"|parquet|arrow|jsonl|json|csv|tsv|text"
)
_FLAG = (
    r"`[^`]*`"  # a whole command, such as `count --by`, stays as it is
    r"|least that works is --memory"  # and so do the words that job scripts look for
    rf"|(?<![^\s(])--(?P<name>[a-z][a-z-]*)(?![\w/])(?: (?P<value>{_VALUE})(?=[.,;]?(?:\s|$)))?"
)


def naming_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a public function's refusals say `overwrite=True` for --overwrite, and `out` for --out."""

    @functools.wraps(function)
    def public(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except BpeError as error:
            _reword(error, inspect.signature(function))
            raise

    return public


def with_flags(error: BpeError) -> str:
    """The message as it was written, for the command line."""
    return str(vars(error).get("written", error))


def _reword(error: BpeError, signature: inspect.Signature) -> None:
    flags: list[str] = []

    def keyword(found: re.Match[str]) -> str:
        name, value = (found["name"] or "").replace("-", "_"), found["value"]
        if name not in signature.parameters:
            return found[0]
        flags.append(found[0])
        if signature.parameters[name].default is False:
            return f"{name}=True" + (f" {value}" if value else "")
        if value is None:
            return f"`{name}`"
        is_number = value[0].isdigit() and value[-1].isdigit()  # neither 16G nor gpt2
        return f"{name}={value}" if is_number else f'{name}="{value}"'

    written, reworded = with_flags(error), re.sub(_FLAG, keyword, str(error))
    if flags:
        vars(error)["written"], error.args = written, (reworded,)
        error.add_note(f"In the manual, see {', '.join(dict.fromkeys(flags))}.")
