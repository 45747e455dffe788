"""The compile cache: machine code and pattern tables that are slow to make and safe to lose."""

import functools
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from bpe_scale.errors import BpeError
from bpe_scale.store.files import checksum, write_atomically

log = logging.getLogger(__name__)


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """The stored content of `name`, made anew if it is missing or damaged. The name must cover all inputs."""
    folder = Path(os.environ.get("BPE_SCALE_CACHE") or platformdirs.user_cache_dir("bpe_scale"))
    with suppress(OSError):
        expected, _, content = (folder / name).read_bytes().partition(b"\n")
        if checksum(content).encode() == expected:
            return content
    content = make()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, checksum(content).encode() + b"\n" + content)
    except (OSError, BpeError):
        _warn_once(folder)
    return content


@functools.cache
def _warn_once(folder: Path) -> None:
    log.warning("%s is not writable, so every run compiles again. Set BPE_SCALE_CACHE to a folder.", folder)
