"""The interface of every writer, and how one task's batches become its token files."""

import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from bpe_scale.store.files import atomic_file
from bpe_scale.store.outputs import Receipt
from bpe_scale.tokens.batch import TokenBatch
from bpe_scale.tokens.layout import DTYPES, IDS, MASK, OFFSET_DTYPE, OFFSETS
from bpe_scale.tokens.write.direct import DirectFile


class Writer(ABC):
    """Fills files that are opened, closed and committed for it."""

    @abstractmethod
    def write(self, batch: TokenBatch) -> None:
        """Take the next documents. Their arrays may be reused once this returns."""

    def finish(self) -> Receipt | None:  # noqa: B027
        """Write whatever had to wait for the last document. Return any fields for the task's receipt."""


class HashedFile(io.RawIOBase):
    """Hashes what is written while it is in the processor's cache, which saves reading the file back."""

    def __init__(self, file: BinaryIO | DirectFile) -> None:
        self._file, self._size, self._digest = file, 0, xxhash.xxh3_64()

    def writable(self) -> bool:
        return True

    def write(self, values: Any) -> int:
        content = memoryview(values).cast("B")
        self._digest.update(content)
        self._file.write(content)
        self._size += len(content)
        return len(content)

    def describe(self) -> dict[str, Any]:
        return {"bytes": self._size, "checksum": self._digest.hexdigest()}


class NewFiles(ExitStack):
    """The files that a task writes. They take their names only if the `with` block ends well."""

    def __init__(self, stem: Path) -> None:
        super().__init__()
        self._stem = stem
        self.created: dict[str, HashedFile] = {}

    def create(self, suffix: str, direct: bool = False) -> HashedFile:
        """`direct` is for a large file, which is then written past the page cache."""
        file = self.enter_context(atomic_file(self._stem.with_suffix(suffix)))
        self.created[suffix] = HashedFile(self.enter_context(DirectFile(file)) if direct else file)
        return self.created[suffix]

    def scratch(self) -> BinaryIO:
        """A file that is no part of the output."""
        return self.enter_context(tempfile.TemporaryFile(dir=self._stem.parent))


OpenWriter = Callable[[NewFiles], Writer]


def write_task(stem: Path, openers: Iterable[OpenWriter], batches: Iterable[TokenBatch]) -> Receipt:
    documents = tokens = 0
    fields: Receipt = {}
    with NewFiles(stem) as files:
        writers = [open_writer(files) for open_writer in openers]
        for batch in batches:
            for writer in writers:
                writer.write(batch)
            documents += len(batch.ends)
            tokens += len(batch.ids)
        for writer in writers:
            fields |= writer.finish() or {}
    described = {suffix: file.describe() for suffix, file in files.created.items()}
    return {"documents": documents, "tokens": tokens, **fields, "files": described}


class TokenFileWriter(Writer):
    """The ids, offsets and mask, as `tokens/layout.py` describes them. Every id must fit `dtype`."""

    def __init__(self, dtype: str, masked: bool, files: NewFiles) -> None:
        self._dtype, self._tokens = DTYPES[dtype], 0
        self._ids, self._offsets = files.create(IDS, direct=True), files.create(OFFSETS)
        self._mask = files.create(MASK) if masked else None
        self._offsets.write(np.zeros(1, OFFSET_DTYPE))

    def write(self, batch: TokenBatch) -> None:
        self._ids.write(batch.ids.astype(self._dtype, copy=False))
        self._offsets.write((batch.ends + self._tokens).astype(OFFSET_DTYPE, copy=False))
        if self._mask:
            self._mask.write(batch.mask)
        self._tokens += len(batch.ids)
