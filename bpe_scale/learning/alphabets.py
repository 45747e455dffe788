"""A chunk's first symbols. This is the only place where learning looks at the bytes of a chunk.

The table of chunks stays as it was counted until merges are applied to it, and the learner and every pass
read it through the alphabet. A table that already holds ids, as that of `extend` does, needs no alphabet.
"""

from typing import NamedTuple, Protocol

import numpy as np

from bpe_scale.learning.symbols import SPARE, Sequences
from bpe_scale.native.kernels import I32, U8, U32, kernel
from bpe_scale.tables.counts import Rows


class Alphabet(Protocol):
    """Workers get it by pickle."""

    @property
    def ids(self) -> I32:
        """Every symbol that it can give."""

    def first_symbols(self, chunks: Rows) -> Sequences:
        """In new arrays. A chunk may give several sequences or none, but no empty one.

        Memory is planned from the chunks' lengths, so each symbol and each cut must use up at least a byte.
        """


class ByteAlphabet(NamedTuple):
    ids: I32  # [byte]

    def first_symbols(self, chunks: Rows) -> Sequences:
        symbols = np.empty(chunks.offsets[-1] + SPARE, np.uint32)
        _look_up(chunks.data[: chunks.offsets[-1]], self.ids, symbols)
        return Sequences(symbols, chunks.offsets.copy(), chunks.counts.copy())


@kernel
def _look_up(data: U8, ids: I32, symbols: U32) -> int:
    for at in range(len(data)):
        symbols[at] = ids[data[at]]
    return 0
