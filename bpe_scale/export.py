"""Write a token folder in the layout that a training stack reads."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import add_settings, new_parser, run, summary_of
from bpe_scale.jobs.options import ExportOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("export", __doc__)
    parser.add_argument(
        "--tokens", default="tokens", metavar="DIR", help="what encode wrote (default: tokens)"
    )
    parser.add_argument("--to", required=True, metavar="STACK", help="megatron, datatrove, llmc or nanogpt")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    add_settings(parser, ExportOptions)
    return run(parser, summary_of("export_tokens"), argv)


if __name__ == "__main__":
    sys.exit(main())
