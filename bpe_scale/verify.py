"""Check a token folder's files against its manifest."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, summary_of
from bpe_scale.jobs.options import VerifyOptions


def main(argv: Sequence[str] | None = None) -> int:
    return run(new_parser("verify", __doc__, VerifyOptions), summary_of("verify_tokens"), argv)


if __name__ == "__main__":
    sys.exit(main())
