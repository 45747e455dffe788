"""`bpe-scale NAME ...` is `python -m bpe_scale NAME ...`, and also `python -m bpe_scale.NAME ...`."""

import atexit
import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from bpe_scale.cli.command import VERSION, Parser
from bpe_scale.cli.commands import COMMANDS

DESCRIPTION = """Train BPE tokenizers, and turn corpora into tokens for training.
`bpe-scale COMMAND --help` lists the flags of a command."""
EXAMPLE = """train --shards data/ --vocab-size 1000 --out small
encode --shards data/ --tokenizer small --out small-tokens"""


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    name = words[0] if words and words[0] in COMMANDS else _parser().parse_args(words[:1]).command
    return COMMANDS[name](words[1:], alone=argv is None)


def run() -> int:
    """For a process that is this command. After a success it ends without taking its modules apart.

    That would take 15 ms. Exit handlers run from the last to the first, so those of libraries still run.
    """
    atexit.register(os._exit, 0)
    status = 1
    try:
        status = main()
    finally:
        if status:
            atexit.unregister(os._exit)
    return status


def _parser() -> Parser:
    parser = Parser("bpe-scale", DESCRIPTION, EXAMPLE)
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=ArgumentParser
    )
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=re.split(r"\.\s", command.description + " ")[0])
    return parser


if __name__ == "__main__":
    if __spec__ and (name := __spec__.name.removeprefix("bpe_scale.")) in COMMANDS:
        sys.argv.insert(1, name)
    is_whole_process = " ".join(sys.orig_argv[1:3]).startswith("-m bpe_scale")  # and not inside a profiler
    sys.exit(run() if is_whole_process else main())
