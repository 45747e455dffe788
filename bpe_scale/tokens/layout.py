"""What a token folder holds, as both its writers and its readers know it.

    NAME.bin       the ids of one task's documents, little-endian, with no header
    NAME.offsets   little-endian u64: where each document starts, in tokens from 0, and then the end
    NAME.mask      in version 2, a byte for each id: 1 if it is to be learned, else 0
    NAME.parquet   under --keep, a row of the kept columns for each document

The manifest lists each NAME in the order of the documents.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.outputs import Format

# A folder gets the lowest version that describes it, so an older reader refuses only what it would misread.
TOKENS = Format("tokens", 1, other_versions=(2, 3))
MASKED_TOKENS = Format("tokens", 2, other_versions=(1, 3))
FRAMED_TOKENS = Format("tokens", 3, other_versions=(1, 2))  # several ids before or after each document
IDS, OFFSETS, MASK, KEPT = ".bin", ".offsets", ".mask", ".parquet"
DTYPES: dict[str, np.dtype[Any]] = {"uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}
OFFSET_DTYPE = np.dtype("<i8")  # the same bytes as u64, and numpy mixes it with other integers


class Framing(NamedTuple):
    """The ids that stand before and after each document. One with no tokens has none of these either."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    @property
    def bos(self) -> int | None:
        """The first id of each document."""
        return self.before[0] if self.before else None

    @property
    def eos(self) -> int | None:
        """The last id of each document."""
        return self.after[-1] if self.after else None

    @property
    def is_long(self) -> bool:
        """Whether there is more to it than `bos` and `eos`, as with Whisper."""
        return len(self.before) > 1 or len(self.after) > 1

    def facts(self) -> dict[str, object]:
        """Its fields in a manifest."""
        lists = {"before": self.before, "after": self.after} if self.is_long else {}
        return {"bos": self.bos, "eos": self.eos, **lists}

    def complete(
        self, ids: NDArray[np.uint32], ends: NDArray[np.int64]
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Add the rest to documents that have `bos` and `eos`, which is all that the encoder writes."""
        if not self.is_long:
            return ids, ends
        opening, closing = self.before[1:], self.after[:-1]
        starts = np.concatenate(([0], ends))[:-1]
        filled = ends > starts
        edges = np.column_stack([starts[filled] + bool(self.before), ends[filled] - bool(self.after)])
        places = edges.repeat([len(opening), len(closing)], axis=1)
        added = np.tile(np.array(opening + closing, np.uint32), len(places))
        return np.insert(ids, places.ravel(), added), ends + filled.cumsum() * len(opening + closing)

    def __str__(self) -> str:
        return f"the ids {[*self.before]} before each document and {[*self.after]} after it"


def format_for(framing: Framing, masked: bool) -> Format:
    """Chats have no framing, so no folder needs both later versions."""
    if masked:
        return MASKED_TOKENS
    return FRAMED_TOKENS if framing.is_long else TOKENS


def holds_parquet(folder: StoredPath) -> bool:
    """Whether `encode --to parquet` wrote a manifest there. It spares others the import of Parquet."""
    return any(folder.glob(".manifest*.parquet"))
