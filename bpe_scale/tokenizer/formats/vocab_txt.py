"""BERT's vocab.txt: a piece on each line, whose number is its id."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.settings import MAX_VOCAB_SIZE
from bpe_scale.store.files import explained, read_json
from bpe_scale.tokenizer.families.wordpiece.family import MOST_CHARACTERS, spell_piece
from bpe_scale.tokenizer.formats import hf
from bpe_scale.tokenizer.formats.checks import about, by_id, field, read_content, shown, utf8
from bpe_scale.tokenizer.formats.config import GENERIC_CLASSES, Config, read_config
from bpe_scale.tokenizer.formats.steps import not_implemented

VOCAB = "vocab.txt"
UNKNOWN = "[UNK]"
SPECIAL = ("[PAD]", UNKNOWN, "[CLS]", "[SEP]", "[MASK]")
_AS_IN_BERT: dict[str, dict[str, object]] = {
    "normalizer": {"type": "BertNormalizer", "clean_text": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "model": {
        "unk_token": UNKNOWN,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": MOST_CHARACTERS,
    },
}
_OPTIONS = {  # a field of `Normalizing` -> its name in tokenizer.json, and in tokenizer_config.json
    "lowercase": ("lowercase", "do_lower_case"),
    "strip_accents": ("strip_accents", "strip_accents"),
    "split_ideographs": ("handle_chinese_chars", "tokenize_chinese_chars"),
}


class VocabFile(NamedTuple):
    content: bytes  # the file
    pieces: list[bytes]  # by id; empty for a line that no word can match
    special: dict[str, int]
    normalizing: dict[str, bool]  # the fields of `Normalizing` that the model's files state
    folder: Path | None  # where those files are; None for a file under a name of its own

    def with_lines(self, pieces: Sequence[bytes]) -> bytes:
        """The file, and then those pieces."""
        end = b"\r\n" if b"\r\n" in self.content else b"\n"
        lines = b"".join(spell_piece(piece).encode() + end for piece in pieces)
        return self.content + (b"" if self.content.endswith(b"\n") else end) + lines


def find_vocabulary(path: Path) -> VocabFile | None:
    """The WordPiece vocabulary in that file or folder. None if it holds a model of another kind."""
    with explained(path, "read"):
        if path.is_dir():  # as in transformers, tokenizer.json comes first
            path /= hf.TOKENIZER if (path / hf.TOKENIZER).exists() else VOCAB
        if not path.exists():
            return None
        content = read_content(path)
        # Under another name, the files beside it may be another model's.
        folder = path.parent if path.name in (VOCAB, hf.TOKENIZER) else None
        if path.name.lower().endswith(VOCAB) or re.search(rb"^\[UNK\]\r?$", content, re.MULTILINE):
            added, document = [], _document_in(folder)
        elif re.search(rb'"max_input_chars_per_word"\s*:', content):
            with about(path):
                document = hf.parse(content)
                if "merges" in field(document, "model", dict):
                    return None
                added = [field(token, "content", str) for token in field(document, "added_tokens", list, [])]
                content = _lines_of(document, path.with_name(VOCAB))
        else:
            return None
        config = read_config(folder) if folder else Config()
    with about(path):
        return VocabFile(content, *_read(content, added, config), _normalizing(document, config), folder)


def _document_in(folder: Path | None) -> Any:
    """The tokenizer.json beside a vocab.txt, or an empty one."""
    return read_json(folder / hf.TOKENIZER) if folder and (folder / hf.TOKENIZER).is_file() else {}


def _normalizing(document: Any, config: Config) -> dict[str, bool]:
    """BERT's own classes go by the config, and the generic ones by tokenizer.json."""
    sources = [(field(document, "normalizer", dict, {}), 0), (config.members, 1)]
    if config.members.get("tokenizer_class") in GENERIC_CLASSES and document:
        sources.pop()
    return {
        option: field(members, names[which], bool)
        for members, which in sources
        for option, names in _OPTIONS.items()
        if members.get(names[which]) is not None
    }


def _read(content: bytes, added: list[str], config: Config) -> tuple[list[bytes], dict[str, int]]:
    try:
        text = content.decode().replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise BpeError(f"Byte {error.start:,} is not valid UTF-8. Save the file in that encoding.") from None
    if "\r" in text:
        raise BpeError(
            "It has a carriage return with no line feed, which libraries read differently. Remove it."
        )
    lines = text.removesuffix("\n").split("\n")
    if len(lines) > MAX_VOCAB_SIZE:
        raise BpeError(f"It has more than the limit of {MAX_VOCAB_SIZE:,} lines. Use another model.")
    ids = {line: id for id, line in enumerate(lines)}  # of equal lines, the last counts
    if UNKNOWN not in ids:
        raise BpeError(f"It has no line {UNKNOWN}. Give the {VOCAB} of a BERT model.")
    listed = [token.text for token in config.declared + config.legacy]
    named = [token.text for token in config.named if token.text not in ids]
    if others := sorted({*added, *listed, *named} - {*SPECIAL}):
        raise BpeError(
            f"The tokenizer has the added tokens {shown(others)}, which a {VOCAB} cannot keep. "
            f"Copy its {VOCAB} to a folder of its own, extend that, and add them again."
        )
    pieces = [b""] * len(lines)
    for line, id in ids.items():
        if line and " " not in line:
            pieces[id] = (line[2:] if line.startswith("##") else f" {line}").encode()
    return pieces, {text: ids[text] for text in SPECIAL if text in ids}


def _lines_of(document: Any, beside: Path) -> bytes:
    """The vocab.txt of a WordPiece tokenizer.json: the file beside it if that agrees, or its entries."""
    for part, members in _AS_IN_BERT.items():
        given = field(document, part, dict, {})
        for name, value in members.items():
            if given.get(name) != value:
                raise not_implemented(f'WordPiece with {shown(given.get(name))} as "{name}" of its {part}')
    vocab = field(document["model"], "vocab", dict)
    if beside.is_file():
        content = read_content(beside)
        if {line.decode(errors="replace"): id for id, line in enumerate(content.splitlines())} == vocab:
            return content
    lines = by_id([*vocab], [*vocab.values()]) if vocab else []
    if any(line is None or "\n" in line or "\r" in line for line in lines):
        raise BpeError(f"Its ids have gaps, or an entry holds a line end. Give the model's {VOCAB}.")
    return utf8("".join(f"{line}\n" for line in lines))
