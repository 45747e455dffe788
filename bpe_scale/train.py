"""Learn a byte-level BPE tokenizer from a corpus, or from stored counts."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.jobs.options import TrainOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("train", __doc__, TrainOptions)
    parser.add_argument(
        "--out", default="tokenizer", metavar="DIR", help="where to write (default: tokenizer)"
    )
    return run(parser, _train, argv)


def _train(**flags: Any) -> None:
    from bpe_scale.jobs.train import train

    print_summary(train(TrainOptions(**flags))[1])


if __name__ == "__main__":
    sys.exit(main())
