"""Count a corpus's distinct chunks, so that training need not read it again."""

from typing import Any

from bpe_scale.cli.command import command, print_sources, print_summary
from bpe_scale.jobs.options import CountOptions


def _count(**flags: Any) -> None:
    from bpe_scale.jobs.count import count_shards

    summary = count_shards(**flags)
    if groups := summary.pop("groups", None):
        total = sum(group["bytes"] for group in groups) or 1
        print_sources([group | {"share": group["bytes"] / total} for group in groups], "documents")
    print_summary(summary)


main = command("count", __doc__, _count, CountOptions)

if __name__ == "__main__":
    raise SystemExit(main())
