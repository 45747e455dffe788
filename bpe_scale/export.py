"""Write a token folder in the layout that a training stack reads."""

import sys
from collections.abc import Sequence
from typing import Any

from bpe_scale.cli.command import add_settings, new_parser, run
from bpe_scale.cli.display import print_summary
from bpe_scale.settings import Exporting


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("export", __doc__)
    parser.add_argument(
        "--tokens", default="tokens", metavar="DIR", help="what encode wrote (default: tokens)"
    )
    parser.add_argument("--to", required=True, metavar="STACK", help="megatron, datatrove, llmc or nanogpt")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    add_settings(parser, Exporting)
    return run(parser, _export, argv)


def _export(**flags: Any) -> None:
    from bpe_scale.jobs.export import export_tokens

    done = export_tokens(**flags)
    splits = {
        name: f"{done.tokens[name]:,} tokens in {documents:,} document{'s' * (documents > 1)}"
        for name, documents in done.documents.items()
    }
    print_summary(
        {
            **splits,
            "empty, left out": done.empty or None,
            "dtype": done.dtype,
            "files": len(done.files),
            "output": done.folder,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
