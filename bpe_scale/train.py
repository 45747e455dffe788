"""Learn a byte-level BPE tokenizer from a corpus, or from stored counts."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import add_corpus_flags, add_settings, new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.settings import Counting, Learning, Patterning, Training


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("train", __doc__)
    parser.add_argument(
        "--out", default="tokenizer", metavar="DIR", help="where to write (default: tokenizer)"
    )
    parser.add_argument(
        "--counts", nargs="+", metavar="DIR[:WEIGHT]", help="folders from `count`, in place of --shards"
    )
    add_settings(parser, Training, Patterning, Counting, Learning)
    add_corpus_flags(parser, required=False)
    return run(parser, _train, argv)


def _train(out: str, shards: list[str] | None = None, counts: list[str] | None = None, **flags: Any) -> None:
    from bpe_scale.jobs.train import train

    print_summary(train(shards, None, counts, out, flags)[1])


if __name__ == "__main__":
    sys.exit(main())
