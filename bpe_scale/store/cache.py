"""The compile cache: pattern tables and kernels' object files, which are slow to make and safe to lose."""

import functools
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from bpe_scale.errors import BpeError
from bpe_scale.store.files import checksum, write_atomically

LIMIT = 64 << 20  # bytes for each kind of entry: about 50 patterns
PAGE = 4096  # bytes; files take whole ones on disk

warn_once = functools.cache(logging.getLogger(__name__).warning)


def cache_folder() -> Path:
    return Path(os.environ.get("BPE_SCALE_CACHE") or platformdirs.user_cache_dir("bpe_scale"))


def cached(name: str, make: Callable[[], bytes], limit: int = LIMIT) -> bytes:
    """The stored content of `name`, made anew if it is missing or damaged.

    The name is KIND-KEY, and must cover all inputs.
    """
    folder = cache_folder()
    path = folder / f"{name}.cached"
    with suppress(OSError):
        expected, _, content = path.read_bytes().partition(b"\n")
        if checksum(content).encode() == expected:
            with suppress(OSError):  # a cache that is read-only still serves
                os.utime(path)
            return content
    content = make()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, checksum(content).encode() + b"\n" + content)
    except (OSError, BpeError):
        warn_once("%s is not writable, so every run compiles again. Set BPE_SCALE_CACHE to a folder.", folder)
    with suppress(OSError):  # another process may be evicting too
        evict(folder.glob(f"{name.partition('-')[0]}-*.cached"), limit)
    return content


def evict(entries: Iterable[Path], room: int) -> int:
    """Keep the newest files that fit in `room` bytes, and return what they take.

    The others are emptied first, which frees their space even if a reader has them open.
    """
    found = {path: path.stat() for path in entries}
    used = sum(on_disk(status.st_size) for status in found.values())
    for path in sorted(found, key=lambda path: found[path].st_mtime_ns):
        if used <= room:
            break
        if not path.name.startswith("."):  # a draft may be written to yet, which would leave zeros in it
            os.truncate(path, 0)
        path.unlink()
        used -= on_disk(found[path].st_size)
    return used


def on_disk(size: int) -> int:
    return -(-size // PAGE) * PAGE
