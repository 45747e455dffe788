"""The words of `extend --words`: read them, and find the merges that make each a token.

Say the base encodes " kinase" as " k", "in", "ase". The merges (" k", "in") and (" kin", "ase") then make it
one token. They apply after all earlier ones, so they undo no earlier word.
"""

import dataclasses
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from bpe_scale.encoding.encoder import Encoder
from bpe_scale.encoding.families.char_bpe import alphabet
from bpe_scale.encoding.families.wordpiece.family import MOST_CHARACTERS
from bpe_scale.encoding.families.wordpiece.words import words_of
from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import shown
from bpe_scale.model.model import Model
from bpe_scale.model.rules import Rules
from bpe_scale.native.tables.counts import token_rows
from bpe_scale.settings import PathLike
from bpe_scale.splitting.chunks import ORDINARY
from bpe_scale.splitting.metaspace import MARK
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.store.buckets import stored_path
from bpe_scale.store.files import explained
from bpe_scale.training.extension.bases import Base, grown

MAX_FILE_BYTES = 1 << 22
MOST_NAMED = 20  # in one warning

log = logging.getLogger(__name__)


def read_words(given: PathLike) -> dict[str, int]:
    """Each distinct word, with the number of its line."""
    path = stored_path(given, "--words")
    with explained(path, "read"), path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise BpeError(f"{given} is over the limit of {MAX_FILE_BYTES >> 20} MiB for --words. Give fewer.")
    encoding = json.detect_encoding(content).removesuffix("-sig")
    words: dict[str, int] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", content.decode(encoding, "replace")), 1):
        if re.search("[\0\ufffd]", line):
            raise BpeError(f"{given}, line {number}: this is not {encoding.upper()} text. Save it as UTF-8.")
        if word := line.lstrip("\ufeff").strip():
            words.setdefault(word, number)
    if not words:
        raise BpeError(f"{given} holds no words. Write one on each line.")
    return words


def chunk_encoder(model: Model) -> Callable[[bytes], list[int]]:
    """Gives the ids of one chunk, without any byte that the model lacks."""
    encoder, splitter = Encoder(dataclasses.replace(model, drops_missing=True), 0), Splitter(Rules(), False)
    return lambda chunk: encoder.encode_one(splitter.split_one(chunk))


class Words:
    """Those that can be tokens of a base. A warning names the others."""

    def __init__(self, base: Base, path: PathLike | None, max_token_bytes: int) -> None:
        self._base, self._max_bytes = base, max_token_bytes
        self.lines = {} if path is None else read_words(path)
        self._chunks: dict[bytes, str] = {}  # what is to be one token, and the word that it is a form of
        self._left_out: dict[str, str] = {}  # a word, and why
        self._splitter = Splitter(dataclasses.replace(base.counted[-1], prefix_space=None), True)
        self._alphabet = alphabet(base.model) if self.lines and base.of_characters else None
        for word in self.lines:
            self._admit(word)
        self.least = self.with_characters([])  # with what is added whatever the corpus holds
        self.kept = len(self.lines) - len(self._left_out)
        self._warn(path)
        if self.lines and not self.kept:
            raise BpeError(f"No word in {path} can be a token. Write one word on each line.")

    def with_characters(self, characters: Sequence[bytes]) -> Model:
        """The base with its new special tokens, the words' characters and those, and the words' merges."""
        if self._alphabet is not None:
            text = b"".join(self._chunks).decode()
            characters = [*(c.encode() for c in dict.fromkeys(text) if c not in self._alphabet), *characters]
        start = grown(self._base.start, [*dict.fromkeys(characters)])
        if not self._chunks:
            return start
        if not start.family.has_merges:  # the longest match needs no merges
            known = {*start.tokens}
            return grown(start, [chunk for chunk in self._chunks if chunk not in known])
        encode, tokens = chunk_encoder(start), [token or b"" for token in start.tokens]
        made: dict[tuple[int, int], int] = {}  # a new merge's pair, and its id, which is also its priority
        for chunk, word in self._chunks.items():
            if not _join(encode(chunk), made, tokens, self._base.taken):
                self._left_out[word] = "their merges would repeat a token of the base"
        merges = np.array([(*pair, 0) for pair in made], np.int64).reshape(-1, 3)
        return grown(start, tokens[len(start.tokens) :], merges)

    def _admit(self, word: str) -> None:
        model, text = self._base.model, word if self._alphabet is None else word.replace(MARK, " ")
        bare, spaced = self._split(text), self._split(f" {text}")
        if len(word) > MOST_CHARACTERS or len(word.encode()) > self._max_bytes:
            self._left_out[word] = f"they are over {MOST_CHARACTERS} characters or --max-token-bytes"
        elif len(bare) > 1:
            self._left_out[word] = "the pattern splits them, and no token crosses a chunk's edge"
        elif not bare:
            self._left_out[word] = "they hold an added token, or nothing that the model keeps"
        elif model.byte_ids[[*bare[0]]].min() < 0 or (
            self._alphabet is not None and any(c.isascii() and c not in self._alphabet for c in text)
        ):
            self._left_out[word] = "the base has no token that merges for one of their bytes"
        else:
            self._chunks[bare[0]] = word
            if len(spaced) == 1 and len(spaced[0]) <= self._max_bytes and model.byte_ids[ord(" ")] >= 0:
                self._chunks[spaced[0]] = word

    def _split(self, text: str) -> list[bytes]:
        """Its chunks or BERT's words, normalized. There are none if it holds an added token."""
        chunks = self._splitter.split_one(text.encode())
        if (chunks.section_tokens[: chunks.sizes.sections] != ORDINARY).any():
            return []
        data, edges = chunks.text, chunks.starts[: chunks.sizes.chunks + 1]
        if self._base.normalizing is not None:
            data, edges, _ = words_of(token_rows([text.encode()]), self._base.normalizing)
        return [data[start:end].tobytes() for start, end in pairwise(edges)]

    def _warn(self, path: PathLike | None) -> None:
        by_cause = defaultdict(list)
        for word, cause in self._left_out.items():
            by_cause[cause].append(f"{shown(word)} (line {self.lines[word]})")
        for cause, words in by_cause.items():
            more = f" and {len(words) - MOST_NAMED:,} more" if len(words) > MOST_NAMED else ""
            log.warning(
                "%s: words are left out, as %s: %s%s.", path, cause, ", ".join(words[:MOST_NAMED]), more
            )


def _join(
    ids: list[int], made: dict[tuple[int, int], int], tokens: list[bytes], taken: frozenset[bytes]
) -> bool:
    """Add to `made` and `tokens` until the ids merge into one. If they cannot, add nothing and say so.

    Pairs go from the left, but those of ASCII alone go last, since they change the ids of ASCII text.
    """
    size = len(tokens)
    while len(ids) > 1:
        pairs = [*pairwise(ids)]
        if found := [(made[pair], at) for at, pair in enumerate(pairs) if pair in made]:
            id, at = min(found)
            ids[at : at + 2] = [id]
            continue
        spelled = {pair: tokens[pair[0]] + tokens[pair[1]] for pair in pairs}
        if not (free := [(token.isascii(), pair) for pair, token in spelled.items() if token not in taken]):
            while len(tokens) > size:
                del tokens[-1]
                made.popitem()
            return False
        _, pair = min(free, key=lambda entry: entry[0])
        made[pair] = len(tokens)
        tokens.append(spelled[pair])
    return True
