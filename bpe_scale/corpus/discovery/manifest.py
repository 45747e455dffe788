"""Checking a folder of shards against the manifest that lists them."""

import json
from collections.abc import Iterable

from bpe_scale.errors import BpeError
from bpe_scale.store.inputs import content_checksum, read_bytes
from bpe_scale.store.outputs import Format
from bpe_scale.store.paths import FileInfo

SHARDS = Format("shards", 1, "_shards")  # other Parquet readers pass over a name that starts with _
SHARD_FILE = r"part-\d{5,}-[0-9a-f]{16}\.parquet"
# In a copy of the folder every shard may be newer than the manifest, and reading all twice is too slow.
MOST_CHECKSUM_BYTES = 256 << 20


class ShardManifest:
    def __init__(self, entry: FileInfo) -> None:
        self._entry = entry
        try:
            files = SHARDS.checked(json.loads(read_bytes(entry, 0, entry.size)), entry.name)["files"]
            self.sizes = {name: int(file["bytes"]) for name, file in files.items()}
            self._checksums = {name: file["checksum"] for name, file in files.items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise BpeError(f"{entry.name} is damaged. Remove it, or make the shards again.") from None

    def require(self, names: Iterable[str], entries: dict[str, FileInfo]) -> None:
        """Refuse the folder unless those shards are among its `entries`, as listed.

        Checksums are compared for shards that were written after the manifest, newest first.
        """
        newer, room = [], MOST_CHECKSUM_BYTES
        for name in names:
            if not (file := entries.get(name)):
                raise self._refusal(name, "is missing")
            if file.size != self.sizes[name]:
                raise self._refusal(
                    name, f"has changed: it has {file.size:,} bytes, not {self.sizes[name]:,}"
                )
            if file.times[:1] >= self._entry.times[:1]:
                newer.append(file)
        for file in sorted(newer, key=lambda file: file.times, reverse=True):
            if room > 0 and content_checksum(file) != self._checksums[file.base]:
                raise self._refusal(file.base, "has changed or is damaged: its checksum differs")
            room -= file.size

    def _refusal(self, name: str, cause: str) -> BpeError:
        return BpeError(
            f"{self._entry.name} lists {name}, which {cause}. Restore it, or make the shards again. "
            f"To read the folder as it is, remove {self._entry.base}."
        )
