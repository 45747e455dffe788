"""Print the tokens of a text, and their ids."""

import json
import logging
import os
import sys
from collections.abc import Sequence

from bpe_scale.cli.command import new_parser, run, standard_input
from bpe_scale.cli.display import printable
from bpe_scale.errors import BpeError
from bpe_scale.settings import Dropping, Patterning, Reading

log = logging.getLogger("bpe_scale.show")


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("show", __doc__, Patterning, Dropping)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", default=None, help="the text (default: standard input)")
    source.add_argument("--file", metavar="PATH", help="take the text from this file")
    parser.add_argument("--encoding", help="the encoding of the file or standard input (default: utf-8)")
    parser.add_argument(
        "--tokenizer", metavar="PATH", help="a folder, file or hf://owner/name (default: tokenizer)"
    )
    parser.add_argument(
        "--parse-special", action="store_true", help="turn special tokens' text into those tokens"
    )
    parser.add_argument("--ids", action="store_true", help="print only the ids, as a JSON list")
    return run(parser, _show, argv)


def _show(
    text: str | None,
    file: str | None = None,
    encoding: str | None = None,
    tokenizer: str = "tokenizer",
    pattern: str | None = None,
    regex: str | None = None,
    parse_special: bool = False,
    ids: bool = False,
    drop_missing_bytes: bool = False,
) -> None:
    from bpe_scale.tokenizer.tokenizer import Tokenizer

    loaded = Tokenizer.load(tokenizer, pattern, regex=regex, drop_missing_bytes=drop_missing_bytes)
    if text is not None and encoding is not None:
        log.warning("--encoding is for --file and standard input, so it does not apply to this text.")
    if parse_special and not loaded.special_tokens:
        log.warning("%s has no special tokens, so --parse-special changes nothing.", tokenizer)
    given = _read(file, "utf-8" if encoding is None else encoding) if text is None else os.fsencode(text)
    found = loaded.encode(given, parse_special)
    if ids:
        print(json.dumps(found))
        return
    width = len(str(loaded.vocab_size - 1))
    lines = {id: f"{id:>{width}}  {_quoted(loaded.vocab[id])}\n".encode() for id in set(found)}
    sys.stdout.buffer.writelines(lines[id] for id in found)


def _read(file: str | None, encoding: str) -> str:
    from bpe_scale.store.files import explained, local_path

    encoding, name = Reading(encoding=encoding).encoding, "standard input" if file is None else file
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


if __name__ == "__main__":
    sys.exit(main())
