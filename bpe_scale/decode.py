"""Print the text of some ids, or of a document in a token folder."""

import logging
import os
import re
import reprlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bpe_scale.cli.command import new_parser, run, standard_input
from bpe_scale.cli.display import printable
from bpe_scale.errors import BpeError
from bpe_scale.settings import Patterning, unescape

if TYPE_CHECKING:
    from bpe_scale.tokenizer.model import Model

log = logging.getLogger("bpe_scale.decode")


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("decode", __doc__, Patterning)
    parser.add_argument("ids", nargs="*", help="ids, or a JSON list of them (default: standard input)")
    parser.add_argument(
        "--tokenizer", metavar="PATH", help="a folder, file or hf://owner/name (default: tokenizer)"
    )
    parser.add_argument("--tokens", metavar="DIR", help="a token folder to take the ids from")
    parser.add_argument("--document", metavar="N", type=int, help="which of its documents, from 0")
    parser.add_argument("--skip-special", action="store_true", help="leave out special tokens")
    parser.add_argument(
        "--separator", metavar="TEXT", type=unescape, help=r"text between the tokens; \n and \t are read"
    )
    return run(parser, _decode, argv)


def _decode(
    ids: Sequence[str] = (),
    tokenizer: str = "tokenizer",
    pattern: str | None = None,
    regex: str | None = None,
    tokens: str | None = None,
    document: int | None = None,
    skip_special: bool = False,
    separator: str | None = None,
) -> None:
    from bpe_scale.tokenizer.tokenizer import Tokenizer, model_of

    if (tokens is None) != (document is None):
        raise BpeError("--tokens and --document go together. Give both or neither.")
    if tokens is not None and ids:
        raise BpeError("There are ids both on the command line and in --tokens. Give one of them.")
    loaded = Tokenizer.load(tokenizer, pattern, regex=regex)
    if skip_special and not loaded.special_tokens:
        log.warning("%s has no special tokens, so --skip-special changes nothing.", tokenizer)
    if tokens is None or document is None:
        numbers = _parse(" ".join(ids) if ids else standard_input().decode("utf-8-sig", "replace"))
    else:
        numbers = _stored(tokens, document, tokenizer, model_of(loaded))
    if separator is None:
        text = loaded.decode_bytes(numbers, skip_special)
    else:
        pieces = filter(None, loaded.decode_batch([[id] for id in numbers], skip_special))
        text = os.fsencode(separator).join(piece.encode() for piece in pieces)
    if sys.stdout.isatty():
        shown = printable(text.decode("utf-8", "replace"), keep="\n\t")
        text = (shown.removesuffix("\n") + "\n").encode()
    sys.stdout.buffer.write(text)


def _parse(listing: str) -> list[int]:
    words = listing.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
    for word in words:
        if not re.fullmatch("-?[0-9]{1,100}", word):
            raise BpeError(f"{reprlib.repr(word)} is not an id. Give whole numbers, such as 15496 2159.")
    return [int(word) for word in words]


def _stored(tokens: str, document: int, tokenizer: str, model: "Model") -> Any:
    from bpe_scale.tokenizer.formats import load_model
    from bpe_scale.tokens.dataset import TokenDataset
    from bpe_scale.tokens.layout import read_layout

    # The files beside a model only add ids, so it also decodes what was encoded without them.
    made_with = read_layout(tokens).tokenizer
    if (
        made_with != model.fingerprint
        and made_with != load_model(tokenizer, model.rules.patterns, bare=True).fingerprint
    ):
        raise BpeError(
            f"{tokens} was made with another tokenizer than {tokenizer}, so its text would come out wrong. "
            "Give the --tokenizer, and any --pattern, that encoded it."
        )
    return TokenDataset(tokens)[document]


if __name__ == "__main__":
    sys.exit(main())
