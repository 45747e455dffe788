"""Blocks of objects on this machine's disk, which its processes share. A block's name covers its content.

Each block is a file. Readers take no lock, and keep some blocks open, since opening costs more than reading.
An evicted block is emptied, which frees its space at once and makes those readers miss.

A writer first takes its room under the lock of `used`, a file with the total. A kill can leave that total too
high, never too low, and each eviction counts it afresh. The oldest blocks go first: shuffled reading makes
the last use of a block no guide to the next.
"""

import fcntl
import os
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bpe_scale.forks import no_fork
from bpe_scale.settings import parse_size
from bpe_scale.store.cache import PAGE, cache_folder, evict, on_disk, warn_once
from bpe_scale.store.files import temporary_beside

DEFAULT_SIZE = "10G"
KEPT_SHARE = 0.9  # of the limit, after an eviction
FIRST_DESCRIPTOR = 1024  # the lower ones stay free, since `select` takes no others
OPEN_BLOCKS = min((resource.getrlimit(resource.RLIMIT_NOFILE)[0] - FIRST_DESCRIPTOR) // 4, 8192)
LEDGER = "used"
READING = os.O_RDONLY | getattr(os, "O_NOATIME", 0)  # a read then writes nothing to the disk


class _OpenBlock:
    """It closes with its last reference, so no thread reads from a descriptor that another has closed."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        close(self.descriptor)


_open_blocks: dict[str, _OpenBlock] = {}  # by path, for the whole process


def _open_block(path: str) -> _OpenBlock:
    """Reading is shuffled, so the first blocks to be opened are as good to keep as any."""
    block = _OpenBlock(os.open(path, READING))
    if len(_open_blocks) < OPEN_BLOCKS:
        _open_blocks[path] = _OpenBlock(
            fcntl.fcntl(block.descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR)
        )
    return block


class BlockCache:
    def __init__(self) -> None:
        self._folder = cache_folder().absolute() / "blocks"
        size = os.environ.get("BPE_SCALE_CACHE_SIZE") or DEFAULT_SIZE
        self._limit = parse_size(size, "BPE_SCALE_CACHE_SIZE") - PAGE  # the ledger takes one
        self._prefix = f"{self._folder}/"

    def read(self, name: str, start: int, count: int) -> bytes | None:
        """Part of a block, if it is here. Every sample comes this way, so it uses the bare system calls."""
        path = self._prefix + name
        try:
            block = _open_blocks.get(path) or _open_block(path)
            content = os.pread(block.descriptor, count, start)
        except OSError:
            content = b""
        if len(content) == count:
            return content
        _open_blocks.pop(path, None)
        return None

    def add(self, name: str, content: bytes | memoryview) -> None:
        if on_disk(len(content)) > self._limit:
            return
        draft = temporary_beside(self._folder / name)
        try:
            self._reserve(draft, len(content))
            with suppress(FileNotFoundError):  # another process has evicted the draft
                with draft.open("r+b") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could leave zeros, which are valid ids
                with self._locked():  # an eviction must see each file under one name
                    draft.replace(self._folder / name)
        except OSError as error:
            warn_once(
                f"Cannot write to {self._folder} ({error.strerror}), so what is read from buckets is fetched "
                "each time. Set BPE_SCALE_CACHE to a folder with room, or lower BPE_SCALE_CACHE_SIZE."
            )
            with suppress(OSError):
                draft.unlink()

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """The ledger. A child that was forked meanwhile would share its lock, and never lift it."""
        with no_fork(), open(os.open(self._folder / LEDGER, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            yield ledger

    def _reserve(self, draft: Path, size: int) -> None:
        """Create the draft at its full size, within the limit."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)  # other users may have no right to the bucket
        with self._locked() as ledger:
            stated = ledger.read().strip()
            used = int(stated) if stated.isdigit() else self._limit
            if used + on_disk(size) > self._limit:
                blocks = (path for path in self._folder.iterdir() if path.name != LEDGER)
                used = evict(blocks, int(self._limit * KEPT_SHARE) - on_disk(size))
            os.pwrite(ledger.fileno(), b"%20d" % (used + on_disk(size)), 0)
            with draft.open("xb") as file:
                file.truncate(size)
