"""Check a token folder's files against its manifest."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import new_parser, run
from bpe_scale.cli.display import print_summary


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("verify", __doc__)
    parser.add_argument("--tokens", metavar="DIR", help="what encode wrote (default: tokens)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    return run(parser, _verify, argv)


def _verify(**flags: Any) -> None:
    from bpe_scale.tokens.verify import verify_tokens

    print_summary(verify_tokens(**flags))


if __name__ == "__main__":
    sys.exit(main())
