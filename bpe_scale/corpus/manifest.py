"""Holding a folder that `shard` wrote to its manifest."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from bpe_scale.corpus.names import SHARDS
from bpe_scale.corpus.storage import REQUEST_BYTES, Entry, open_file, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.store.files import explained

# In a copy of the folder every shard may be newer than the manifest, and reading all twice is too slow.
MOST_CHECKSUM_BYTES = 256 << 20


class Manifest(NamedTuple):
    entry: Entry
    files: dict[str, tuple[int, str]]  # each shard's size and checksum, by name

    def require(self, names: Iterable[str], entries: list[Entry]) -> None:
        """Refuse the folder unless those shards are as listed.

        Checksums are compared for shards that were written after the manifest, newest first.
        """
        present = {entry.base: entry for entry in entries}
        newer = []
        for name in names:
            if name not in present:
                raise self._refusal(name, "is missing")
            if (file := present[name]).size != self.files[name][0]:
                raise self._refusal(
                    name, f"has changed: it has {file.size:,} bytes, not {self.files[name][0]:,}"
                )
            if file.times[:1] >= self.entry.times[:1]:
                newer.append(file)
        room = MOST_CHECKSUM_BYTES
        for file in sorted(newer, key=lambda file: file.times, reverse=True):
            if room > 0 and _checksum(file) != self.files[file.base][1]:
                raise self._refusal(file.base, "has changed or is damaged: its checksum differs")
            room -= file.size

    def _refusal(self, name: str, cause: str) -> BpeError:
        return BpeError(
            f"{self.entry.name} lists {name}, which {cause}. Restore it, or run `shard` again. "
            f"To read the folder as it is, remove {self.entry.base}."
        )


def manifest_among(entries: list[Entry]) -> Manifest | None:
    name = f"{SHARDS.stem}.json"
    for entry in entries:
        if entry.base == name:
            try:
                files = json.loads(read_bytes(entry, 0, entry.size))["files"].items()
                return Manifest(entry, {name: (int(file["bytes"]), file["checksum"]) for name, file in files})
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                raise BpeError(f"{entry.name} is damaged. Remove it, or make the shards again.") from None
    return None


def _checksum(entry: Entry) -> str:
    digest = xxhash.xxh3_64()
    with open_file(entry) as file, explained(entry.name, "read"):
        while block := file.read(REQUEST_BYTES):
            digest.update(block)
    return digest.hexdigest()
