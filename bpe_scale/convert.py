"""Write a tokenizer in another format, or cut it down to a smaller vocabulary."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, summary_of
from bpe_scale.jobs.options import ConvertOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("convert", __doc__, ConvertOptions)
    parser.add_argument("source", metavar="SOURCE", help="a tokenizer's folder or file, or hf://owner/name")
    return run(parser, summary_of("convert_tokenizer"), argv)


if __name__ == "__main__":
    sys.exit(main())
