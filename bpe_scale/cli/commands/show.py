"""`show` prints the tokens of a text, and their ids."""

import json
import logging
import os
import sys

from bpe_scale.cli.options import ShowOptions
from bpe_scale.cli.terminal import printable, standard_input
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading
from bpe_scale.store.files import explained
from bpe_scale.store.paths import local_path
from bpe_scale.tokenizer.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def show(options: ShowOptions) -> None:
    text, encoding, drop = options.text, options.encoding, options.drop_missing_bytes
    loaded = Tokenizer.load(
        options.tokenizer, pattern=options.pattern, regex=options.regex, drop_missing_bytes=drop
    )
    if text is not None and encoding is not None:
        log.warning("--encoding is for --file and standard input, so it does not apply to this text.")
    if options.parse_special and not loaded.special_tokens:
        log.warning("%s has no special tokens, so --parse-special changes nothing.", options.tokenizer)
    given = _read(options.file, encoding) if text is None else os.fsencode(text)
    found = loaded.encode(given, parse_special=options.parse_special)
    if options.ids:
        print(json.dumps(found))
        return
    width = len(str(loaded.vocab_size - 1))
    lines = {id: f"{id:>{width}}  {_quoted(loaded.vocab[id])}\n".encode() for id in set(found)}
    sys.stdout.buffer.writelines(lines[id] for id in found)


def _read(file: str | None, encoding: str | None) -> str:
    encoding = "utf-8" if encoding is None else Reading(encoding=encoding).encoding
    name = "standard input" if file is None else file
    with explained(name, "read"):
        content = standard_input() if file is None else local_path(file, "--file").read_bytes()
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise BpeError(
            f"Byte {error.start:,} of {name} is not valid {encoding}. Name the encoding with --encoding."
        ) from None


def _quoted(token: bytes) -> str:
    r"""In double quotes, with \xNN for each byte of a partial character."""
    escaped = token.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return f'"{printable(escaped.decode("utf-8", "backslashreplace"))}"'
