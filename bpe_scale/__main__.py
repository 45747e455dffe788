"""`bpe-scale NAME ...` is `python -m bpe_scale.NAME ...`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "train": "learn a tokenizer from a corpus or from counts",
    "count": "count a corpus's chunks, to train on later",
    "encode": "turn a corpus into token files",
    "show": "print the tokens of a text",
    "decode": "turn ids or a stored document back into text",
    "convert": "write a tokenizer in another format, or cut it down",
    "export": "write token files for a training stack",
    "extend": "add tokens for a domain to a vocabulary",
    "prune": "shrink a vocabulary by its use in a corpus",
    "evaluate": "compare tokenizers on a corpus",
    "shard": "rewrite a corpus as even Parquet shards",
    "verify": "check token files against their manifest",
}


class _Version(argparse.Action):
    """argparse's own action wants the version in advance, and looking it up would slow every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("bpe_scale"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("bpe-scale", description="Train BPE tokenizers and encode corpora.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return int(import_module(f"bpe_scale.{parser.parse_args(argv[:1]).command}").main(argv[1:]))


if __name__ == "__main__":
    sys.exit(main())
