"""Write a token folder in the layout that a training stack reads."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, summary_of
from bpe_scale.jobs.options import ExportOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("export", __doc__, ExportOptions)
    parser.add_argument(
        "--tokens", default="tokens", metavar="DIR", help="what encode wrote (default: tokens)"
    )
    return run(parser, summary_of("export_tokens"), argv)


if __name__ == "__main__":
    sys.exit(main())
