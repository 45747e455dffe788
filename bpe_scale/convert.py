"""Write a tokenizer in another format, or cut it down to a smaller vocabulary."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import add_settings, new_parser, run, summary_of
from bpe_scale.jobs.options import ConvertOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("convert", __doc__)
    parser.add_argument("source", metavar="SOURCE", help="a tokenizer's folder or file, or hf://owner/name")
    parser.add_argument("--to", required=True, metavar="FORMAT", help="hf, gpt2, tiktoken or zbpe")
    parser.add_argument("--out", required=True, metavar="PATH", help="a folder for hf and gpt2, else a file")
    add_settings(parser, ConvertOptions)
    return run(parser, summary_of("convert_tokenizer"), argv)


if __name__ == "__main__":
    sys.exit(main())
