"""Count a corpus's distinct chunks, so that training need not read it again."""

from bpe_scale.cli.command import command, summary_of
from bpe_scale.jobs.options import CountOptions

main = command("count", __doc__, summary_of("count_shards"), CountOptions)

if __name__ == "__main__":
    raise SystemExit(main())
