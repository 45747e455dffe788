"""Count a corpus's distinct chunks, so that training need not read it again."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, summary_of
from bpe_scale.jobs.options import CountOptions


def main(argv: Sequence[str] | None = None) -> int:
    return run(new_parser("count", __doc__, CountOptions), summary_of("count_shards"), argv)


if __name__ == "__main__":
    sys.exit(main())
