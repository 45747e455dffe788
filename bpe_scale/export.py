"""Write a token folder in the layout that a training stack reads."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import add_settings, new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.settings import Exporting


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("export", __doc__)
    parser.add_argument(
        "--tokens", default="tokens", metavar="DIR", help="what encode wrote (default: tokens)"
    )
    parser.add_argument("--to", required=True, metavar="STACK", help="megatron, datatrove, llmc or nanogpt")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    add_settings(parser, Exporting)
    return run(parser, _export, argv)


def _export(**flags: Any) -> None:
    from bpe_scale.jobs.export import export_tokens

    print_summary(export_tokens(**flags))


if __name__ == "__main__":
    sys.exit(main())
