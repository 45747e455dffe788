"""Write docs/api.md and docs/flags.md from the code. `tests/test_docs.py` fails while they are out of date.

python scripts/make_references.py
"""

import argparse
import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_origin

import bpe_scale
from bpe_scale import api, results
from bpe_scale.cli.command import HEADINGS
from bpe_scale.cli.commands import COMMANDS

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written by scripts/make_references.py. Change the code, and run that. -->"
CLASSES = {"Tokenizer": "tokenizer.md", "TokenDataset": "tokens.md", "Samples": "samples.md"}
EVERY_COMMAND = "help", "verbose", "version"
WIDTH = 110


def flags_page() -> Iterator[str]:
    yield "# Flag reference"
    yield (
        "Each flag is also a keyword of the command's [function](api.md): `--vocab-size` is `vocab_size`.\n"
        "Every command also takes `--help`, `--version` and `--verbose`, which logs each step of the job.\n"
        "Those three and `--json` have no keyword."
    )
    shared: dict[str, list[argparse.Action]] = {}
    for name, command in COMMANDS.items():
        parser = command.parser()
        own, links = [], []
        for group in parser._action_groups:
            if group.title in HEADINGS.values():
                shared[group.title] = group._group_actions
                links.append(f"[{group.title}](#{group.title.replace(' ', '-')})")
            else:
                own += [action for action in group._group_actions if action.dest not in EVERY_COMMAND]
        yield from (f"## `{name}`", parser.description, flag_table(own))
        if links:
            yield f"It also takes the flags for {' and '.join(links)}."
    for title, actions in shared.items():
        yield from (f"## {title.capitalize()}", flag_table(actions))


def flag_table(actions: list[argparse.Action]) -> str:
    rows = ["| Flag | Meaning |", "|---|---|"]
    for action in actions:
        value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
        values = [] if action.nargs == 0 else [f"{value}..." if action.nargs in ("+", "*") else value]
        usage = " ".join([*action.option_strings, *values])
        meaning = re.sub(r"<\|\w+\|>|\\[nt]", r"`\g<0>`", action.help)
        if is_required(action):
            meaning += " (required)"
        cells = f"`{usage}`", meaning[0].upper() + meaning[1:]
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows)


def is_required(action: argparse.Action) -> bool:
    return action.required if action.option_strings else action.nargs is None


def api_page() -> Iterator[str]:
    yield "# API reference"
    yield (
        "Import these names from `bpe_scale`. A refusal raises `BpeError`. `PathLike` is a string or a path\n"
        "object, and `Paths` is one or a list of them. Where a function takes a tokenizer, give a\n"
        "`Tokenizer` or anything that `Tokenizer.load` takes. The examples run in order, in a clone."
    )
    for name, function in vars(api).items():
        if name in bpe_scale.__all__ and inspect.isfunction(function):
            node, command = definition(function), name.partition("_")[0]
            yield from (f"## `{name}`", signature(name, node))
            yield re.sub(r"(?s)>>>.*", "```pycon\n\\g<0>\n```", ast.get_docstring(node))
            yield f"The keywords are the [flags of `{command}`](flags.md#{command})."
            if result := getattr(results, ast.unparse(node.returns), None):
                yield result_keys(result)
    for name, page in CLASSES.items():
        yield from class_section(name, page)


def result_keys(result: Any) -> str:
    always = [f"`{key}`" for key in result.__annotations__ if key in result.__required_keys__]
    others = [f"`{key}`" for key in result.__annotations__ if key in result.__optional_keys__]
    text = f"The result is a dict with the keys {', '.join(always)}."
    if others:
        text += f"\nWhere they apply, it also has {', '.join(others)}."
    return text


def class_section(name: str, page: str) -> Iterator[str]:
    node = definition(getattr(bpe_scale, name))
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
    yield f"## `{name}`"
    if name != "Tokenizer":  # whose constructor is for the package's own use
        yield signature(name, next(each for each in methods if each.name == "__init__"))
    yield from (ast.get_docstring(node), f"[The manual]({page}) has examples.")
    for method in methods:
        if not method.name.startswith("_"):
            yield from (f"### `{name}.{method.name}`", signature(method.name, method))
            if doc := ast.get_docstring(method):
                yield re.sub(r"\w+<\w+>", r"`\g<0>`", doc)  # or Markdown would see a tag


def definition(public: Any) -> Any:
    """The source spells types as their author did, and the same under every version of Python and numpy."""
    home = inspect.getmodule(public)
    module = ast.parse(inspect.getsource(home))
    assigned = {
        ast.unparse(each.targets[0]): each.value for each in module.body if isinstance(each, ast.Assign)
    }

    class SpellOutAliases(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if get_origin(value := getattr(home, node.id, None)) is Literal:
                return ast.parse(repr(value).removeprefix("typing."), mode="eval").body
            return assigned.get(node.id, node)

    return SpellOutAliases().visit(ast.parse(inspect.getsource(public)).body[0])


def signature(name: str, node: ast.FunctionDef) -> str:
    result = ast.unparse(node.returns).strip("'")
    if {*map(ast.unparse, node.decorator_list)} & {"property", "lazy"}:
        return f"```py\n{name}: {result}\n```"
    parameters = [*written_parameters(node.args)]
    end = ")" if node.name == "__init__" else f") -> {result}"
    text = f"{name}({', '.join(parameters)}{end}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {each}," for each in parameters), end])
    return "```py\n" + text.replace("'", '"') + "\n```"


def written_parameters(arguments: ast.arguments) -> Iterator[str]:
    def written(parameter: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(parameter) + (f" = {ast.unparse(default)}" if default else "")

    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    for parameter, default in zip(arguments.args, defaults, strict=True):
        if parameter.arg not in ("self", "cls"):
            yield written(parameter, default)
    if arguments.kwonlyargs:
        yield "*"
        yield from map(written, arguments.kwonlyargs, arguments.kw_defaults)


def pages() -> dict[Path, str]:
    paragraphs = {"api.md": api_page(), "flags.md": flags_page()}
    return {DOCS / name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in paragraphs.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
