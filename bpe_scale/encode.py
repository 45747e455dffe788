"""Encode a corpus into token files that training code can memory-map."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import add_corpus_flags, add_settings, new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.settings import Dropping, Encoding, Patterning, Ranking


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("encode", __doc__)
    parser.add_argument(
        "--tokenizer", metavar="SOURCE", help="a folder, a file or hf://owner/name (default: tokenizer)"
    )
    parser.add_argument("--out", metavar="DIR", help="where to write (default: tokens)")
    add_settings(parser, Encoding, Patterning, Dropping, Ranking)
    add_corpus_flags(parser)
    return run(parser, _encode, argv)


def _encode(**flags: Any) -> None:
    from bpe_scale.jobs.encode import encode_shards

    print_summary(encode_shards(**flags))


if __name__ == "__main__":
    sys.exit(main())
