"""`decode` prints the text of some ids, or of a document in a token folder."""

import logging
import os
import re
import reprlib
import sys
from itertools import groupby
from typing import TYPE_CHECKING

from bpe_scale.cli.options import DecodeOptions
from bpe_scale.cli.terminal import printable, standard_input
from bpe_scale.errors import BpeError
from bpe_scale.tokenizer.arguments import model_of
from bpe_scale.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bpe_scale.tokens.read.dataset import TokenDataset

log = logging.getLogger(__name__)

BRACKETS = "⟦", "⟧"
COLORS = "\x1b[30;42m", "\x1b[0m"  # a background, so that learned spaces show too


def decode(options: DecodeOptions) -> None:
    ids, tokenizer, tokens, document = options.ids, options.tokenizer, options.tokens, options.document
    loaded = Tokenizer.load(tokenizer, pattern=options.pattern, regex=options.regex)
    if options.skip_special and not loaded.special_tokens and tokens is None:
        log.warning("%s has no special tokens, so --skip-special changes nothing.", tokenizer)
    if tokens is None or document is None:
        numbers = _parse_ids(" ".join(ids) if ids else standard_input().decode("utf-8-sig", "replace"))
    else:
        model = model_of(loaded)
        data = _open_tokens(tokens, tokenizer, model.fingerprint, model.rules.patterns)
        numbers, mask = data[document].tolist(), data.mask(document).tolist()
        if options.skip_special:
            inner = slice(len(data.before), len(numbers) - len(data.after))
            numbers, mask = numbers[inner], mask[inner]
        if options.mask:
            marked = _marked(_token_texts(loaded, numbers, options), mask)
            sys.stdout.buffer.write(marked.encode("utf-8", "surrogateescape"))
            return
    if options.separator is None:
        text = loaded.decode_bytes(numbers, skip_special=options.skip_special)
    else:
        text = "".join(_token_texts(loaded, numbers, options)).encode("utf-8", "surrogateescape")
    if sys.stdout.isatty():
        shown = printable(text.decode("utf-8", "replace"), keep="\n\t")
        text = (shown.removesuffix("\n") + "\n").encode()
    sys.stdout.buffer.write(text)


def _token_texts(tokenizer: Tokenizer, ids: list[int], options: DecodeOptions) -> list[str]:
    """What each id adds to the text. A character that spans several tokens belongs to the last."""
    if options.separator is None:
        stream = tokenizer.stream(skip_special=options.skip_special)
        texts = [*map(stream.step, ids)]
        return [*texts[:-1], texts[-1] + stream.finish()] if texts else []
    texts = tokenizer.decode_batch([[id] for id in ids], skip_special=options.skip_special)
    shown = [index for index, text in enumerate(texts) if text]
    for index in shown[:-1]:
        texts[index] += options.separator
    return texts


def _marked(texts: list[str], mask: list[bool]) -> str:
    """The text with its learned parts marked. Whatever in it could pass for a mark is spelled out."""
    terminal = sys.stdout.isatty()
    colored = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    start, end = COLORS if colored else BRACKETS
    escapes = {} if colored else {ord(bracket): ascii(bracket)[1:-1] for bracket in BRACKETS}
    parts = []
    for learned, run in groupby(zip(texts, mask, strict=True), key=lambda token: token[1]):
        text = printable("".join(text for text, _ in run), keep="\n\t").translate(escapes)
        parts.append(start + text + end if learned and text else text)
    marked = "".join(parts)
    return marked.removesuffix("\n") + "\n" if terminal else marked


def _parse_ids(listing: str) -> list[int]:
    words = listing.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
    for word in words:
        if not re.fullmatch("-?[0-9]{1,100}", word):
            raise BpeError(f"{reprlib.repr(word)} is not an id. Give whole numbers, such as 15496 2159.")
    return [int(word) for word in words]


def _open_tokens(tokens: str, tokenizer: str, fingerprint: str, patterns: tuple[str, ...]) -> "TokenDataset":
    from bpe_scale.formats import load_model
    from bpe_scale.tokens.read.dataset import TokenDataset
    from bpe_scale.tokens.read.manifest import read_layout

    # The files beside a model only add ids, so it also decodes what was encoded without them.
    made_with = read_layout(tokens).tokenizer
    if made_with != fingerprint and made_with != load_model(tokenizer, patterns, bare=True).fingerprint:
        raise BpeError(
            f"{tokens} was made with another tokenizer than {tokenizer}, so its text would come out wrong. "
            "Give the --tokenizer, and any --pattern, that encoded it."
        )
    return TokenDataset(tokens)
