"""Reading objects in a bucket through the cache of blocks.

A bucket has no snapshot, and pyarrow no conditional read. So an object's version (S3's ETag) is asked for
before and after its bytes are, and bytes count only if the two agree. The version is part of each cached
block's name, so a changed object never finds the blocks of the old one.
"""

import os
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import BinaryIO, cast

from bpe_scale.errors import BpeError
from bpe_scale.store import remote
from bpe_scale.store.block_cache import BlockCache
from bpe_scale.store.buckets import BucketPath, StoredPath
from bpe_scale.store.files import fingerprint

BLOCK_BYTES = 256 << 10  # a request for fewer is hardly quicker


class CachedObject:
    """One version of an object, fetched block by block as it is read. Threads and forks may share it."""

    def __init__(self, path: BucketPath, size: int, checksum: str) -> None:
        """`size` and `checksum` are what its manifest states."""
        self.path, self.file = path, path.file._replace(size=size)
        self._version, self._cache = path.version(), BlockCache()
        self._key = fingerprint(path.address, self._version, size, checksum, BLOCK_BYTES)
        self._idle: dict[int, remote.RemoteFile] = {}  # by process, since a fork must not use its parent's

    def read_at(self, start: int, count: int) -> bytes:
        """The range must lie within the object."""
        block, skipped = divmod(start, BLOCK_BYTES)
        if 0 < count <= BLOCK_BYTES - skipped:  # as for most samples
            return self._cache.read(f"{self._key}-{block}", skipped, count) or self._fetch(start, count)
        parts, stop = [], start + count
        while start < stop:
            block, skipped = divmod(start, BLOCK_BYTES)
            part = self._cache.read(f"{self._key}-{block}", skipped, min(stop - start, BLOCK_BYTES - skipped))
            parts.append(part or self._fetch(start, stop - start))
            start += len(parts[-1])
        return b"".join(parts)

    def _fetch(self, start: int, count: int) -> bytes:
        """Get the blocks that hold the range in one request, and keep them."""
        first, skipped = divmod(start, BLOCK_BYTES)
        reader = self._idle.pop(os.getpid(), None) or remote.RemoteFile(self.file)
        reader.seek(first * BLOCK_BYTES)
        content = reader.read(-(-(skipped + count) // BLOCK_BYTES) * BLOCK_BYTES)
        self._idle[os.getpid()] = reader
        if self.path.version() != self._version:
            raise BpeError(f"{self.path} was replaced after it was opened. Open it again.")
        for block, at in enumerate(range(0, len(content), BLOCK_BYTES), first):
            self._cache.add(f"{self._key}-{block}", memoryview(content)[at : at + BLOCK_BYTES])
        return content[skipped : skipped + count]


class _CachedFile(remote.RemoteFile):
    def __init__(self, source: CachedObject) -> None:
        super().__init__(source.file)
        self._source = source

    def _fetch(self, size: int) -> bytes:
        return self._source.read_at(self._position, size)


def pickled_path(path: StoredPath) -> str | BucketPath:
    """Text with no credentials. Only a process that is being spawned gets them, through its pipe."""
    if isinstance(path, Path):
        return str(path)
    return path if get_spawning_popen() else path.address


def open_stored(path: StoredPath, size: int, checksum: str, cache: bool) -> BinaryIO:
    """A file that a manifest describes. Without `cache`, it is for the caller to compare the checksum."""
    if isinstance(path, Path):
        return path.open("rb")
    if cache:
        return cast(BinaryIO, _CachedFile(CachedObject(path, size, checksum)))
    return cast(BinaryIO, remote.RemoteFile(path.file._replace(size=size)))
