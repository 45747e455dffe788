"""Check a token folder's files against its manifest."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import add_settings, new_parser, run, summary_of
from bpe_scale.jobs.options import VerifyOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("verify", __doc__)
    parser.add_argument("--tokens", metavar="DIR", help="what encode wrote (default: tokens)")
    add_settings(parser, VerifyOptions)
    return run(parser, summary_of("verify_tokens"), argv)


if __name__ == "__main__":
    sys.exit(main())
