"""Encode a corpus into token files that training code can memory-map."""

import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, summary_of
from bpe_scale.jobs.options import EncodeOptions


def main(argv: Sequence[str] | None = None) -> int:
    return run(new_parser("encode", __doc__, EncodeOptions), summary_of("encode_shards"), argv)


if __name__ == "__main__":
    sys.exit(main())
