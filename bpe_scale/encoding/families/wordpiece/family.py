"""WordPiece's rule: the longest token that fits, again and again, or else [UNK] for the whole word."""

from dataclasses import dataclass, replace
from functools import partial
from string import punctuation
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.encoding.cache import Misses
from bpe_scale.encoding.families.wordpiece.words import SCRATCH_PER_BYTE, Normalizing, characters, words_of
from bpe_scale.encoding.offsets import character_edges, sections
from bpe_scale.model.model import Family, MissHandler, Model, Spans
from bpe_scale.native.kernels import I32, I64, U8, U32, inline, kernel
from bpe_scale.native.tables.counts import Rows, table_of, token_rows
from bpe_scale.native.tables.table import HashTable, Keys, find, key_of, new_keys
from bpe_scale.splitting.chunks import ORDINARY, Chunks

MOST_CHARACTERS = 100  # a longer word is unknown
_CLEANUP = {  # in this order
    **{f" {mark}": mark for mark in ".?!,"},
    " ' ": "'",
    " n't": "n't",
    " 'm": "'m",
    " do not": " don't",
    **{f" {ending}": ending for ending in ("'s", "'ve", "'re")},
}


class WordPieceTables(NamedTuple):
    tokens: HashTable  # a slot's value is the token's id
    keys: Keys
    longest: int  # bytes
    unknown: int


@dataclass(frozen=True)
class WordPiece(Family):
    """A model of this family has no merges, and the id of every byte is that of [UNK]."""

    kind, name = "wordpiece", "WordPiece"
    scratch_per_byte = Family.scratch_per_byte + SCRATCH_PER_BYTE
    normalizing: Normalizing | None  # None where each chunk is one normalized word already
    verbatim: frozenset[int] = frozenset()  # the tokens that no word can match. They are held as spelled
    cleanup: bool = True  # decoding puts no space before a full stop and the like
    post_processor: str = "null"  # its JSON, kept for saving: it also says how a pair of texts is joined

    def miss_handler(self, model: Model) -> MissHandler:
        characters()
        rows = token_rows(model.tokens, [*self.verbatim])
        longest = int(np.diff(rows.offsets).max(initial=0))
        tables = WordPieceTables(table_of(rows), new_keys(), longest, int(model.byte_ids[0]))
        return lambda misses: partial(self._encode, tables, misses)

    def spell(self, model: Model, id: int) -> str:
        token = model.tokens[id] or b""
        return token.decode() if id in self.verbatim else spell_piece(token)

    def decoded(self, model: Model) -> list[bytes | None]:
        def after_another(id: int) -> bytes:
            text = self.spell(model, id)
            return self._cleaned(text[2:] if text.startswith("##") else f" {text}")

        return [None if token is None else after_another(id) for id, token in enumerate(model.tokens)]

    def opening(self, model: Model, id: int) -> bytes:
        return self._cleaned(self.spell(model, id))

    def spans(self, model: Model, ids: list[int], chunks: Chunks, parse_special: bool) -> Spans:
        assert self.normalizing
        return piece_spans(model, ids, chunks, self.normalizing)

    def identity(self) -> list[object]:
        return ["wordpiece", self.normalizing, sorted(self.verbatim)]

    def without_special(self, model: Model) -> "WordPiece":
        # Punctuation ends a word, so no word matches [SEP]. A single character has no other spelling.
        texts = {token.id: token.text.removeprefix("##") for token in model.rules.added if token.special}
        words = {id for id, text in texts.items() if len(text) > 1 and {*text}.isdisjoint(punctuation)}
        return replace(self, verbatim=self.verbatim | words)

    def state(self) -> dict[str, Any]:
        normalizing = self.normalizing and self.normalizing._asdict()
        return super().state() | {"normalizing": normalizing, "verbatim": sorted(self.verbatim)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "WordPiece":
        normalizing = state["normalizing"] and Normalizing(**state["normalizing"])
        return cls(normalizing, frozenset(state["verbatim"]), state["cleanup"], state["post_processor"])

    def _cleaned(self, text: str) -> bytes:
        """The `tokenizers` library cleans each token by itself."""
        for old, new in _CLEANUP.items() if self.cleanup else ():
            text = text.replace(old, new)
        return text.encode()

    def _encode(self, tables: WordPieceTables, misses: Misses) -> int:
        count = misses.pending.misses
        chunks = Rows(misses.text, misses.starts[: count + 1], np.arange(count))
        words = words_of(chunks, self.normalizing) if self.normalizing else chunks
        return _match_words(tables, words, misses.ids, misses.offsets[: count + 1])


def spell_piece(token: bytes) -> str:
    return token[1:].decode() if token.startswith(b" ") else "##" + token.decode()


@kernel
def _match_words(tables: WordPieceTables, words: Rows, ids: U32, offsets: I32) -> int:
    """A word's count is the number of its chunk, and `offsets` gets each chunk's end in `ids`."""
    found = word = 0
    for chunk in range(len(offsets) - 1):
        while word < len(words.counts) and words.counts[word] == chunk:
            found = _match_word(tables, words.data, words.offsets[word], words.offsets[word + 1], ids, found)
            word += 1
        offsets[chunk + 1] = found
    return 0


@inline
def _match_word(tables: WordPieceTables, text: U8, start: int, end: int, ids: U32, first: int) -> int:
    """Write the word's ids from `first` on, and return where they end."""
    length = 0
    for at in range(start + 1, end):
        length += text[at] >> 6 != 2
    size, found = int(length <= MOST_CHARACTERS), first
    while size and start < end:
        size, ids[found] = _longest_token(tables, text, start, end)
        start, found = start + size, found + 1
    if start < end:
        ids[first], found = tables.unknown, first + 1
    return found


@inline
def _longest_token(tables: WordPieceTables, text: U8, start: int, end: int) -> tuple[int, int]:
    """Its size, or 0, and its id. Tokens are whole characters, so none ends inside one."""
    for size in range(min(tables.longest, end - start), 0, -1):
        if start + size < end and text[start + size] >> 6 == 2:
            continue
        low, high = key_of(tables.keys, text, start, size)
        slot = tables.tokens.slots[find(tables.tokens, text, start, low, high)]
        if slot.high:
            return size, slot.value
    return 0, 0


def piece_spans(model: Model, ids: list[int], chunks: Chunks, normalizing: Normalizing) -> Spans:
    """Where in a text each piece came from.

    Normalizing each character by itself gives as many letters as normalizing the text, which tells each
    letter's origin. A piece then takes as many letters as it has, and [UNK] takes its whole word.
    """
    spans: Spans = []
    for start, end, added in sections(chunks):
        if added != ORDINARY:
            spans.append((start, end))
        else:
            text, size, at = chunks.text[start:], end - start, 0
            starts, ends = ((start + edges).tolist() for edges in _origins(text, size, normalizing))
            whole = Rows(text, np.array([0, size], np.int32), np.zeros(1, np.int64))
            for word_end in _letters(words_of(whole, normalizing)).cumsum().tolist():
                while at < word_end:
                    id = ids[len(spans)]
                    length = len((model.tokens[id] or b"").decode().lstrip(" "))
                    first, at = at, word_end if id == model.byte_ids[0] else at + length
                    spans.append((starts[first], ends[at - 1]))
    return spans


def _origins(text: U8, size: int, normalizing: Normalizing) -> tuple[I64, I64]:
    """For each letter of the words, the start and the end of the character that it came from."""
    edges = character_edges(text[:size].tobytes())
    words = words_of(Rows(text, edges.astype(np.int32), np.arange(len(edges) - 1)), normalizing)
    origins = words.counts.repeat(_letters(words))
    return edges[origins], edges[origins + 1]


def _letters(words: Rows) -> I64:
    """How many characters each word has, without its space."""
    return np.diff(np.flatnonzero(words.data >> 6 != 2).searchsorted(words.offsets)) - 1
