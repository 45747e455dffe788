"""WordPiece's rule: the longest piece that fits, again and again, or else [UNK] for the whole word."""

from typing import NamedTuple

import numpy as np

from bpe_scale.native.kernels import I32, U8, U32, inline, kernel
from bpe_scale.native.memory import allocate
from bpe_scale.tables.counts import COUNT, Rows, Table, add_rows, find
from bpe_scale.tables.keys import SLOT, Keys, home_slot, key_of, new_keys

MOST_CHARACTERS = 100  # a longer word is unknown


class Pieces(NamedTuple):
    table: Table  # every piece, its count being its id
    keys: Keys
    longest: int  # bytes
    unknown: int


def index_pieces(pieces: Rows, unknown: int) -> Pieces:
    """From distinct rows whose counts are their ids."""
    slots = allocate(SLOT << len(pieces.counts).bit_length() + 2, np.int64)  # sparse: most look-ups miss
    table, keys = Table(slots, allocate(len(pieces.data), np.uint8), np.zeros(2, np.int64)), new_keys()
    add_rows(table, keys, pieces, 0)
    return Pieces(table, keys, int(np.diff(pieces.offsets).max()), unknown)


def match(pieces: Pieces, words: Rows) -> tuple[U32, I32]:
    """The ids of all those words, and each word's offset in them."""
    ids, offsets = np.empty(words.offsets[-1], np.uint32), np.zeros_like(words.offsets)
    return ids[: _match_words(pieces, words, ids, offsets)], offsets


@kernel
def _match_words(pieces: Pieces, words: Rows, ids: U32, offsets: I32) -> int:
    found = 0
    for word in range(len(words.counts)):
        start, end = words.offsets[word], words.offsets[word + 1]
        characters = 0
        for at in range(start + 1, end):
            characters += words.data[at] >> 6 != 2
        size = int(characters <= MOST_CHARACTERS)
        while size and start < end:
            size, ids[found] = _longest_piece(pieces, words.data, start, end)
            start, found = start + size, found + 1
        if start < end:
            ids[offsets[word]], found = pieces.unknown, offsets[word] + 1
        offsets[word + 1] = found
    return found


@inline
def _longest_piece(pieces: Pieces, text: U8, start: int, end: int) -> tuple[int, int]:
    """Its size, or 0, and its id. Pieces are whole characters, so none ends inside one."""
    slots = pieces.table.slots
    for size in range(min(pieces.longest, end - start), 0, -1):
        low, high = key_of(pieces.keys.masks, text, start, size)
        slot = find(pieces.table, text, start, low, high, home_slot(slots, low, high))
        if slots[slot + 1]:
            return size, slots[slot + COUNT]
    return 0, 0
