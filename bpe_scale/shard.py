"""Rewrite any corpus as even Parquet shards that keep its other columns."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import add_settings, new_parser, run, summary_of
from bpe_scale.jobs.options import ShardOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("shard", __doc__)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the new shards")
    add_settings(parser, ShardOptions)
    return run(parser, summary_of("shard_corpus"), argv)


if __name__ == "__main__":
    sys.exit(main())
