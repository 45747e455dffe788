"""Stream one task's ids and document offsets to disk."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.store.files import atomic_file
from bpe_scale.store.outputs import Receipt
from bpe_scale.tokens.layout import DTYPES, IDS, OFFSET_DTYPE, OFFSETS

RELEASE_BYTES = 4 << 20


class _HashedFile:
    """Hashes each array while it is in the processor's cache, which saves reading the file back."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest = file, xxhash.xxh3_64()

    def write(self, values: NDArray[Any]) -> None:
        self._digest.update(values.data)
        before = self._file.tell()
        self._file.write(values.data)
        if self._file.tell() // RELEASE_BYTES > before // RELEASE_BYTES and hasattr(os, "posix_fadvise"):
            # This starts writing without waiting, and frees the pages that are written. Reusing those is
            # quicker than filling the page cache with a corpus, which would also push the shards out of it.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def describe(self) -> dict[str, Any]:
        return {"bytes": self._file.tell(), "checksum": self._digest.hexdigest()}


def write_tokens(
    stem: Path, dtype: str, batches: Iterable[tuple[NDArray[np.uint32], NDArray[np.int64]]]
) -> Receipt:
    """Write `stem`.bin and `stem`.offsets. A batch is its ids and where, in them, each document ends."""
    stored = DTYPES[dtype]
    documents = tokens = 0
    with atomic_file(stem.with_suffix(OFFSETS)) as outer, atomic_file(stem.with_suffix(IDS)) as inner:
        ids_file, offsets_file = _HashedFile(inner), _HashedFile(outer)
        offsets_file.write(np.zeros(1, OFFSET_DTYPE))
        for ids, ends in batches:
            if stored.itemsize < ids.itemsize and ids.max(initial=0) > np.iinfo(stored).max:
                raise BpeError(f"The id {ids.max():,} does not fit in {dtype}. Use --dtype uint32.")
            ids_file.write(ids.astype(stored, copy=False))
            offsets_file.write((ends + tokens).astype(OFFSET_DTYPE, copy=False))
            documents += len(ends)
            tokens += len(ids)
        files = {IDS: ids_file.describe(), OFFSETS: offsets_file.describe()}
    return {"documents": documents, "tokens": tokens, "files": files}
