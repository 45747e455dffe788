"""Chunks as sequences of symbols: their first symbols, and the fragments that a round takes.

An alphabet is the only place where merging looks at the bytes of a chunk. The table of chunks stays as it was
counted until merges are applied to it, and the learner and every pass read it through the alphabet. A table
that already holds ids, as that of `extend` does, needs no alphabet.
"""

from typing import NamedTuple

import numpy as np

from bpe_scale.encoding.families.char_bpe import CODE_POINTS
from bpe_scale.native.kernels import I32, I64, U8, U32, kernel
from bpe_scale.native.records import Records, allocate
from bpe_scale.native.tables.counts import Rows
from bpe_scale.settings import ID_BITS
from bpe_scale.splitting.metaspace import MARK
from bpe_scale.splitting.utf8 import character_at
from bpe_scale.training.merge.pairs import NO_PAIR, PAST_ALL_PAIRS, PairSlot, find

SPARE = 4  # symbols: what `Rows` needs after its data


class Sequences(NamedTuple):
    """Chunks, or fragments of them, in the symbols that the merges so far have made."""

    symbols: U32  # followed by SPARE more
    offsets: I32  # in symbols
    counts: I64

    @classmethod
    def of(cls, rows: Rows) -> "Sequences":
        """A copy of rows that hold ids."""
        symbols = rows.data[: rows.offsets[-1] + 4 * SPARE].view(np.uint32)
        return cls(symbols.copy(), rows.offsets >> 2, rows.counts.copy())

    def rows(self) -> Rows:
        return Rows(self.symbols.view(np.uint8), self.offsets << 2, self.counts)


def fragments(sequences: Sequences, kept: Records[PairSlot]) -> Sequences:
    """Cut at every pair that `kept` lacks, and drop single symbols. This overwrites `sequences.symbols`."""
    most = int(sequences.offsets[-1]) // 2 + 1
    offsets, counts = np.zeros(most + 1, np.int32), np.empty(most, np.int64)
    found = _cut(sequences, kept, offsets, counts)
    return Sequences(sequences.symbols, offsets[: found + 1], counts[:found])


@kernel
def _cut(sequences: Sequences, kept: Records[PairSlot], offsets: I32, counts: I64) -> int:
    """It has no branch to mispredict: everything is written, and only what counts moves the cursors on."""
    symbols = sequences.symbols
    found = written = 0
    for row in range(len(sequences.counts)):
        joins_left, last = 0, sequences.offsets[row + 1] - 1
        for at in range(sequences.offsets[row], last + 1):
            pair = symbols[at] << ID_BITS | symbols[at + 1] if at < last else PAST_ALL_PAIRS
            joins_right = int(find(kept, pair).pair != NO_PAIR)
            symbols[written] = symbols[at]
            written += joins_left | joins_right
            offsets[found + 1], counts[found] = written, sequences.counts[row]
            found += joins_left > joins_right
            joins_left = joins_right
    return found


class ByteAlphabet(NamedTuple):
    ids: I32  # [byte]

    def first_symbols(self, chunks: Rows) -> Sequences:
        symbols = np.empty(chunks.offsets[-1] + SPARE, np.uint32)
        _look_up(chunks.data[: chunks.offsets[-1]], self.ids, symbols)
        return Sequences(symbols, chunks.offsets.copy(), chunks.counts.copy())


class CharacterAlphabet(NamedTuple):
    """Any other character ends a sequence, and so does an invalid byte. A ▁ is the space.

    With the characters "ab ", the chunk "ab▁b?ba?a" gives "ab b" and "ba". A lone symbol is in no pair.
    """

    characters: str  # their ids follow those of the 256 byte tokens

    @property
    def ids(self) -> I32:
        return np.arange(256, 256 + len(self.characters), dtype=np.int32)

    def first_symbols(self, chunks: Rows) -> Sequences:
        ids, size = allocate(CODE_POINTS, np.int32, huge=False), int(chunks.offsets[-1])
        ids[np.frombuffer(self.characters.encode("utf-32-le"), "<u4")] = self.ids
        ids[ord(MARK)] = ids[ord(" ")]
        symbols, most = np.empty(size + SPARE, np.uint32), size // 2
        out = Sequences(symbols, np.empty(most + 1, np.int32), np.empty(most, np.int64))
        found = _look_up_characters(chunks, ids, out)
        return Sequences(symbols, out.offsets[: found + 1], out.counts[:found])


# `ids` has every symbol that it can give. `first_symbols` makes new arrays, with no empty sequence. Memory is
# planned from the chunks' lengths, so each symbol and each cut must use up at least a byte.
Alphabet = ByteAlphabet | CharacterAlphabet


@kernel
def _look_up_characters(chunks: Rows, ids: I32, out: Sequences) -> int:
    """`ids` has 0 for a code point outside the alphabet. Return the number of sequences."""
    found = written = out.offsets[0] = 0
    for row in range(len(chunks.counts)):
        at, end = chunks.offsets[row], chunks.offsets[row + 1]
        while at < end:
            point, size = character_at(chunks.data, at, end)
            id = ids[point] if size > 1 or point < 0x80 else 0  # an invalid byte reads as U+FFFD
            out.symbols[written] = id
            written += int(id != 0)
            at += size
            if id == 0 or at == end:
                if written - out.offsets[found] > 1:
                    out.offsets[found + 1], out.counts[found] = written, chunks.counts[row]
                    found += 1
                written = out.offsets[found]
    return found


@kernel
def _look_up(data: U8, ids: I32, symbols: U32) -> int:
    for at in range(len(data)):
        symbols[at] = ids[data[at]]
    return 0
