"""Byte-level BPE, as in GPT-2, Llama 3 and Qwen: a chunk's first symbols are its bytes."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpe_scale.encoding import superwords
from bpe_scale.encoding.cache import Misses
from bpe_scale.encoding.families.whole_characters import WholeCharacters, index_characters, start_characters
from bpe_scale.encoding.merger import (
    APART,
    GONE,
    Merges,
    Merging,
    close_up,
    first_ranks,
    index_merges,
    merge_rows,
    new_merging,
    rank_places,
    rank_unranked,
)
from bpe_scale.model.model import Family, MissHandler, Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, U8, inline, kernel
from bpe_scale.native.tables.counts import table_of, token_rows
from bpe_scale.native.tables.table import HashTable, Keys, find, key_of, new_keys
from bpe_scale.splitting.alphabet import ALPHABET, OTHERS, PRINTABLE

BYTE_ORDERS = {"value": tuple(range(256)), "gpt2": (*PRINTABLE, *OTHERS)}

_BYTES = {character: byte for byte, character in enumerate(ALPHABET)}


def spell(token: bytes) -> str:
    """GPT-2's spelling of bytes as visible characters: b" world" is "Ġworld"."""
    return codecs.charmap_decode(token, "strict", ALPHABET)[0]


def unspell(text: str) -> bytes | None:
    """The bytes that the text spells; None if it has a character outside the alphabet."""
    return bytes(map(_BYTES.__getitem__, text)) if _BYTES.keys() >= {*text} else None


class ByteTables(NamedTuple):
    merges: Merges
    byte_ids: I32
    byte_ranks: I32  # [byte << 8 | next byte] -> their rank. Unlike a hash table's, its hot part is small
    characters: WholeCharacters
    whole: HashTable  # with ignore_merges, every token and its id; otherwise empty
    keys: Keys
    drops_missing: int  # 1 to leave out bytes that have no id


@dataclass(frozen=True)
class ByteBPE(Family):
    kind, name = "byte_bpe", "byte-level BPE"
    has_merges = byte_level = True

    def miss_handler(self, model: Model) -> MissHandler:
        if superwords.has_phrases(model) and (handler := superwords.two_step_handler(model)):
            return handler
        merges = index_merges(model.merges, len(model.tokens))
        ids = np.where(model.byte_ids < 0, GONE, model.byte_ids).astype(np.uint32)
        ranks = first_ranks(merges, np.stack(np.broadcast_arrays(ids[:, None], ids), -1).ravel())[::2].copy()
        added = [token.id for token in model.rules.added]
        whole = table_of(token_rows(model.tokens, added) if model.ignore_merges else token_rows([]))
        characters = index_characters(model, merges, ranks)
        tables = ByteTables(
            merges, model.byte_ids, ranks, characters, whole, new_keys(), int(model.drops_missing)
        )
        return lambda misses: _encode_misses.bind(tables, misses, new_merging(misses.ids, misses.offsets))

    def spell(self, model: Model, id: int) -> str:
        return spell(model.tokens[id] or b"")

    def unspell(self, text: str) -> bytes | None:
        return unspell(text)

    def identity(self) -> list[object]:
        return []  # stored fingerprints of this family name none


def model_from_pairs(
    pairs: Sequence[Sequence[int]],
    patterns: tuple[str, ...],
    special: Sequence[str] = (),
    byte_order: str = "value",
) -> Model:
    """The layout of a freshly trained model: the 256 bytes, a token for each merge, the special tokens."""
    tokens = [bytes([byte]) for byte in BYTE_ORDERS[byte_order]]
    for left, right, *_ in pairs:
        tokens.append(tokens[left] + tokens[right])
    merges = np.array([(*pair[:2], id) for id, pair in enumerate(pairs, 256)], np.int32).reshape(-1, 3)
    added = tuple(AddedToken(text, id) for id, text in enumerate(special, len(tokens)))
    byte_ids = np.argsort(BYTE_ORDERS[byte_order]).astype(np.int32)
    tokens += [text.encode() for text in special]
    return Model(tokens, byte_ids, merges, Rules(patterns, added), family=ByteBPE())


@kernel
def _encode_misses(tables: ByteTables, misses: Misses, merging: Merging) -> int:
    """Write each chunk as a row of symbols, with the ranks of its pairs, and then merge all the rows."""
    text, symbols, ranks, rows = misses.text, merging.symbols, merging.ranks, misses.pending.misses
    size = misses.starts[rows]
    copy(merging.offsets, 0, misses.starts, 0, rows + 1)
    lacking = 0
    for at in range(size):
        id = tables.byte_ids[text[at]]
        symbols[at], ranks[at], lacking = id, tables.byte_ranks[text[at] << 8 | text[at + 1]], lacking | id
    for row in range(rows):
        ranks[misses.starts[row + 1] - 1] = APART
        if tables.whole.used.entries:
            _start_as_token(tables, text, misses.starts[row], misses.starts[row + 1], merging)
    if lacking < 0:  # the bytes that have no id go, so that their neighbours can merge
        for at in range(size):
            if symbols[at] > GONE and not tables.drops_missing:
                return 1
            symbols[at] = min(symbols[at], GONE)
        close_up(merging, rows)
        rank_places(tables.merges, merging, rows)
    elif start_characters(tables.characters, text, size, merging) or tables.whole.used.entries:
        close_up(merging, rows)
        rank_unranked(tables.merges, merging, rows)
    merge_rows(tables.merges, merging, rows)
    return 0


@inline
def _start_as_token(tables: ByteTables, text: U8, start: int, end: int, merging: Merging) -> None:
    low, high = key_of(tables.keys, text, start, end - start)
    token = tables.whole.slots[find(tables.whole, text, start, low, high)]
    if token.high:
        for at in range(start, end):
            merging.symbols[at], merging.ranks[at] = GONE, APART
        merging.symbols[start] = token.value
