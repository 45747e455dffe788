"""Rewrite any corpus as even Parquet shards that keep its other columns."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import add_corpus_flags, add_settings, new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.settings import Sharding


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("shard", __doc__)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the new shards")
    add_settings(parser, Sharding)
    add_corpus_flags(parser)
    return run(parser, _shard, argv)


def _shard(**flags: Any) -> None:
    from bpe_scale.jobs.shard import shard_corpus

    print_summary(shard_corpus(**flags))


if __name__ == "__main__":
    sys.exit(main())
