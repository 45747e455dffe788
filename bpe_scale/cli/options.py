"""The options of the two commands that have no function in Python."""

from bpe_scale.errors import BpeError
from bpe_scale.jobs.options import PARSE_SPECIAL, TOKENIZER
from bpe_scale.settings import MissingByteOptions, PatternOptions, option, unescape


class ShowOptions(PatternOptions, MissingByteOptions):
    text: str | None = option(
        None, "the text to encode (default: standard input)", positional=True, nargs="?"
    )
    file: str | None = option(None, "take the text from this file", metavar="PATH")
    encoding: str | None = option(
        None, "the character encoding of the file or standard input (default: utf-8)"
    )
    tokenizer: str = option("tokenizer", TOKENIZER, metavar="PATH")
    parse_special: bool = option(False, PARSE_SPECIAL)
    ids: bool = option(False, "print only the ids, as a JSON list")

    def _check(self) -> None:
        if self.text is not None and self.file is not None:
            raise BpeError("There is text both on the command line and in --file. Give one of them.")


class DecodeOptions(PatternOptions):
    ids: list[str] | None = option(
        None,
        "the ids to decode, or a JSON list of them (default: standard input)",
        positional=True,
        nargs="*",
    )
    tokenizer: str = option("tokenizer", TOKENIZER, metavar="PATH")
    tokens: str | None = option(None, "decode a document of this token folder", metavar="DIR")
    document: int | None = option(None, "the number of that document, counted from 0", metavar="N", type=int)
    mask: bool = option(False, "show which of its tokens are learned: in color, or between ⟦ and ⟧ in a pipe")
    skip_special: bool = option(
        False, "leave out special tokens, and any that `encode` put around the document"
    )
    separator: str | None = option(
        None,
        r"print this between tokens; write \n for a newline and \t for a tab",
        metavar="TEXT",
        type=unescape,
    )

    def _check(self) -> None:
        if (self.tokens is None) != (self.document is None):
            raise BpeError("--tokens and --document go together. Give both or neither.")
        if self.tokens is not None and self.ids:
            raise BpeError("There are ids both on the command line and in --tokens. Give one of them.")
        if self.mask and self.tokens is None:
            raise BpeError("--mask shows the mask of a stored document. Give --tokens and --document.")
