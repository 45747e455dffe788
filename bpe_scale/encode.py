"""Encode a corpus into token files that training code can memory-map."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import add_settings, new_parser, run, summary_of
from bpe_scale.jobs.options import EncodeOptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("encode", __doc__)
    parser.add_argument(
        "--tokenizer", metavar="SOURCE", help="a folder, a file or hf://owner/name (default: tokenizer)"
    )
    parser.add_argument("--out", metavar="DIR", help="where to write (default: tokens)")
    add_settings(parser, EncodeOptions)
    return run(parser, summary_of("encode_shards"), argv)


if __name__ == "__main__":
    sys.exit(main())
