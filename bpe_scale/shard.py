"""Rewrite any corpus as even Parquet shards that keep its other columns."""

from bpe_scale.cli.command import command, summary_of
from bpe_scale.jobs.options import ShardOptions

main = command("shard", __doc__, summary_of("shard_corpus"), ShardOptions)

if __name__ == "__main__":
    raise SystemExit(main())
