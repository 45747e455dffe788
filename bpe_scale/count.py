"""Count a corpus's distinct chunks, so that training need not read it again."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import add_corpus_flags, add_settings, new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.settings import Counting, Patterning, Ranking


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("count", __doc__)
    parser.add_argument("--out", metavar="DIR", help="where to write (default: counts)")
    add_settings(parser, Patterning, Counting, Ranking)
    add_corpus_flags(parser)
    return run(parser, _count, argv)


def _count(**flags: Any) -> None:
    from bpe_scale.jobs.count import count_shards

    print_summary(count_shards(**flags))


if __name__ == "__main__":
    sys.exit(main())
