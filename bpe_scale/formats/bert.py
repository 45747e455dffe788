"""BERT's vocab.txt: a piece on each line, whose number is its id.

The folder that `extend` writes for a BERT base is as in `folder.py`, with vocab.txt for tokenizer.json.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bpe_scale.encoding.families.wordpiece.family import spell_piece
from bpe_scale.encoding.families.wordpiece.words import Normalizing
from bpe_scale.errors import BpeError
from bpe_scale.formats import folder as shared
from bpe_scale.formats import neighbors
from bpe_scale.formats.checks import about, by_id, field, read_content, shown, utf8
from bpe_scale.formats.folder import BERT_FORMAT, VOCAB
from bpe_scale.formats.hf import tokenizer_json, wordpiece
from bpe_scale.formats.hf.vocabulary import added_entries
from bpe_scale.formats.hf.wordpiece import UNKNOWN
from bpe_scale.formats.transformers.config import CONFIG, GENERIC_CLASSES, NO_CONFIG, Config, read_config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken
from bpe_scale.settings import MAX_VOCAB_SIZE
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import explained, file_checksum, read_json
from bpe_scale.store.tokenizer_outputs import TokenizerOutput, has_unfinished_save

SPECIAL = ("[PAD]", UNKNOWN, "[CLS]", "[SEP]", "[MASK]")


def is_vocabulary(path: StoredPath, content: bytes) -> bool:
    return path.name.lower().endswith(VOCAB) or bool(re.search(rb"^\[UNK\]\r?$", content, re.MULTILINE))


def read(path: StoredPath, content: bytes) -> Model:
    """As the tokenizer.json that transformers makes of the file and its config."""
    config, beside = _files_beside(path)
    with about(path):
        vocab = _entries(content.removeprefix(b"\xef\xbb\xbf"))
        normalizing = normalizing_for(vocab, wordpiece.stated_normalizing(beside, config), config.members)
        document = wordpiece.bert_document(vocab, normalizing, wordpiece.bert_post_processor(vocab, config))
        document["added_tokens"] = added_entries(special_tokens(vocab))
        # The normalizer is settled by now.
        members = {
            name: value for name, value in config.members.items() if name.endswith(("_token", "_class"))
        }
        return config.with_roles(tokenizer_json.read_tokenizer(document, config._replace(members=members)))


def _files_beside(path: StoredPath) -> tuple[Config, Any]:
    """A vocab.txt's config and its tokenizer.json. Under another name, they may be another model's."""
    if path.name != VOCAB:
        return NO_CONFIG, {}
    _check_intact(path.parent)
    config, document = read_config(path.parent), path.with_name(tokenizer_json.TOKENIZER)
    with about(path):
        kind = field(config.members, "tokenizer_class", str, "BertTokenizer")
        if kind not in (*wordpiece.BERT_CLASSES, *GENERIC_CLASSES):
            raise BpeError(
                f"Its {CONFIG} names the class {shown(kind)}, which may not find words as BERT does. "
                "Give the model's tokenizer.json."
            )
    return config, read_json(document) if document.is_file() else {}


def special_tokens(vocab: dict[str, int]) -> tuple[AddedToken, ...]:
    return tuple(AddedToken(text, vocab[text]) for text in SPECIAL if text in vocab)


def normalizing_for(
    vocab: dict[str, int], stated: dict[str, bool], members: Mapping[str, Any]
) -> Normalizing:
    """What the model's files state. If they do not say whether it is cased, its pieces do."""
    # A config that names a class leaves the rest to that class's defaults, as in transformers.
    if "lowercase" in stated or "tokenizer_class" in members or not any(map(_has_capital, vocab)):
        return wordpiece.normalizing_of(stated)
    capitalized = [text for text in vocab if _has_capital(text)]
    # A cased model can spell any capitalized word. A few whole words may have been added to an uncased one.
    if len(capitalized) < len(vocab) / 100 and min(map(len, capitalized)) > 1:
        raise BpeError(
            f"Few of its pieces have capitals, such as {shown(capitalized[0])}, so it may be an uncased "
            f'model\'s. Set "do_lower_case" to true or false in a {CONFIG} beside it, and name it {VOCAB}.'
        )
    return wordpiece.normalizing_of(stated | {"lowercase": False})


def _has_capital(piece: str) -> bool:
    return piece.removeprefix("##").isalpha() and piece != piece.lower()


class VocabFile(NamedTuple):
    """A vocabulary that `extend` can add lines to."""

    content: bytes  # the file
    vocab: dict[str, int]
    normalizing: dict[str, bool]  # the fields of `Normalizing` that the model's files state
    members: Mapping[str, Any]  # of its tokenizer_config.json

    def with_lines(self, pieces: Sequence[bytes]) -> bytes:
        """The file, and then those pieces."""
        end = b"\r\n" if b"\r\n" in self.content else b"\n"
        lines = b"".join(spell_piece(piece).encode() + end for piece in pieces)
        return self.content + (b"" if self.content.endswith(b"\n") else end) + lines


def find_vocabulary(path: StoredPath) -> VocabFile | None:
    """The WordPiece vocabulary in that file or folder. None if it holds a model of another kind."""
    with explained(path, "read"):
        if path.is_dir():  # as in transformers, tokenizer.json comes first
            path /= tokenizer_json.TOKENIZER if (path / tokenizer_json.TOKENIZER).exists() else VOCAB
        if not path.exists():
            return None
        content = read_content(path)
        if is_vocabulary(path, content):
            config, document = _files_beside(path)
            with about(path):
                return _extensible(content, document, [], config)
        if not re.search(rb'"max_input_chars_per_word"\s*:', content):
            return None
        config = NO_CONFIG
        if path.name == tokenizer_json.TOKENIZER:
            _check_intact(path.parent)
            config = read_config(path.parent)
        with about(path):
            document = tokenizer_json.parse(content)
            is_wordpiece = wordpiece.recognizes(document)
            return _of_document(document, config, path.with_name(VOCAB)) if is_wordpiece else None


def vocabulary_of(model: Model) -> VocabFile:
    """The same, of a WordPiece model that is already loaded."""
    return _of_document(json.loads(tokenizer_json.write_tokenizer(model)), Config(model.metadata.config))


def _of_document(document: Any, config: Config, beside: StoredPath | None = None) -> VocabFile:
    """Its lines are the vocab.txt beside it if that agrees, or else its entries."""
    wordpiece.check_steps(document)
    vocab = field(document["model"], "vocab", dict)
    content = read_content(beside) if beside and beside.is_file() else b""
    if {line.decode(errors="replace"): id for id, line in enumerate(content.splitlines())} != vocab:
        lines = by_id([*vocab], [*vocab.values()])
        if any(line is None or "\n" in line or "\r" in line for line in lines):
            raise BpeError(f"Its ids have gaps, or an entry holds a line end. Give the model's {VOCAB}.")
        content = utf8("".join(f"{line}\n" for line in lines))
    added = [field(token, "content", str) for token in field(document, "added_tokens", list, [])]
    return _extensible(content, document, added, config)


def _extensible(content: bytes, document: Any, added: list[str], config: Config) -> VocabFile:
    vocab = _entries(content)
    listed = [token.text for token in config.declared + config.legacy]
    named = [token.text for token in config.named if token.text not in vocab]
    if others := sorted({*added, *listed, *named} - {*SPECIAL}):
        raise BpeError(
            f"The tokenizer has the added tokens {shown(others)}, which a {VOCAB} cannot keep. "
            f"Copy its {VOCAB} to a folder of its own, extend that, and add them again."
        )
    return VocabFile(content, vocab, wordpiece.stated_normalizing(document, config), config.members)


def _entries(content: bytes) -> dict[str, int]:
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
    vocab = {line: id for id, line in enumerate(lines)}  # of equal lines, the last counts
    if UNKNOWN not in vocab:
        raise BpeError(f"It has no line {UNKNOWN}. Give the {VOCAB} of a BERT model.")
    return vocab


def check_replaceable(folder: StoredPath, overwrite: bool) -> None:
    names = VOCAB, tokenizer_json.TOKENIZER, CONFIG
    TokenizerOutput(folder, BERT_FORMAT).check_replaceable(overwrite, names)
    neighbors.check_without_tokenizer_json(folder, VOCAB)


def stored_facts(folder: StoredPath) -> dict[str, Any] | None:
    return None if has_unfinished_save(folder) else shared.stored_facts(folder, BERT_FORMAT)


def _check_intact(folder: StoredPath) -> None:
    """Hold a folder of ours to its manifest before it is read."""
    if has_unfinished_save(folder):
        raise BpeError(f"{folder} is unfinished. Run its job again to finish it.")
    if manifest := shared.read_manifest(folder, BERT_FORMAT):
        for path, size in ((folder / VOCAB, manifest.get("size")), (folder / CONFIG, None)):
            if not path.is_file() or file_checksum(path) != manifest["files"].get(path.name):
                shared.report_change(path, size)


def save_folder(
    vocab: bytes,
    normalizing: Normalizing,
    settings: Mapping[str, Any],
    folder: StoredPath,
    overwrite: bool,
    facts: dict[str, Any],
    extra: Mapping[str, bytes],
) -> None:
    members = {"tokenizer_class": "BertTokenizer", **normalizing.config(), **settings}
    if neighbors.has_legacy_files(folder):
        members["added_tokens_decoder"] = {}
    files = {**extra, CONFIG: tokenizer_json.config_bytes(members), VOCAB: vocab}
    shared.save_other(folder, BERT_FORMAT, files, {"size": len(vocab), "facts": facts}, overwrite)
