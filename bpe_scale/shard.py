"""Rewrite any corpus as even Parquet shards that keep its other columns."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, summary_of
from bpe_scale.jobs.options import ShardOptions


def main(argv: Sequence[str] | None = None) -> int:
    return run(new_parser("shard", __doc__, ShardOptions), summary_of("shard_corpus"), argv)


if __name__ == "__main__":
    sys.exit(main())
