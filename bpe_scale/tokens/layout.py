"""What a token folder holds, read from its manifest and checked.

    NAME.bin       the ids of one task's documents, little-endian, with no header
    NAME.offsets   little-endian u64: where each document starts, in tokens from 0, and then the end

The manifest lists each NAME in the order of the documents.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike
from bpe_scale.store.files import fingerprint, local_path
from bpe_scale.store.outputs import Format, checking_manifest, read_manifest

TOKENS = Format("tokens", 1)
IDS, OFFSETS = ".bin", ".offsets"
DTYPES: dict[str, np.dtype[Any]] = {"uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}
OFFSET_DTYPE = np.dtype("<i8")  # the same bytes as u64, and numpy mixes it with other integers
REMEDY = "Restore the files, or run the same encode command again: it redoes only what is damaged."


class StoredFile(NamedTuple):
    name: str
    size: int  # bytes
    checksum: str


class Segment(NamedTuple):
    """The pair of files that one task wrote."""

    documents: int
    tokens: int
    ids: StoredFile
    offsets: StoredFile


class Layout(NamedTuple):
    folder: Path
    dtype: np.dtype[Any]
    vocab_size: int
    eos: int | None  # the id after each document that has tokens
    bos: int | None  # the id before each of them
    tokenizer: str  # its fingerprint
    segments: list[Segment]

    def fingerprint(self) -> str:
        """Equal for folders that hold the same files."""
        return fingerprint(self.dtype.str, [(s.ids.checksum, s.offsets.checksum) for s in self.segments])

    def check_size(self, file: StoredFile) -> Path:
        """The file's path, if it is there and as long as the manifest says."""
        path = self.folder / file.name
        try:
            size = path.stat().st_size
        except OSError as error:
            raise BpeError(f"Cannot read {path}: {error.strerror}. {REMEDY}") from None
        if size != file.size:
            raise BpeError(f"{path} has {size:,} bytes, and the manifest says {file.size:,}. {REMEDY}")
        return path


def read_layout(tokens: PathLike) -> Layout:
    folder = local_path(tokens, "--tokens").absolute()
    manifest = read_manifest(folder, TOKENS)
    with checking_manifest(folder):
        dtype = DTYPES[manifest["dtype"]]
        vocab_size = _whole(manifest, "vocab_size", 1 << 31)
        eos, bos = (
            None if manifest[name] is None else _whole(manifest, name, min(vocab_size, 256**dtype.itemsize))
            for name in ("eos", "bos")
        )
        segments = [_segment(task, dtype) for task in manifest["tasks"]]
        return Layout(folder, dtype, vocab_size, eos, bos, str(manifest["tokenizer"]), segments)


def _whole(facts: dict[str, Any], name: str, limit: int = 1 << 60) -> int:
    value = facts[name]
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(f"{name} is {value!r}")
    return value


def _segment(task: dict[str, Any], dtype: np.dtype[Any]) -> Segment:
    documents, tokens = _whole(task, "documents"), _whole(task, "tokens")
    if not task["name"].isprintable():
        raise ValueError(f"a file is named {task['name']!r}")
    ids, offsets = (
        StoredFile(task["name"] + suffix, _whole(entry, "bytes"), str(entry["checksum"]))
        for suffix in (IDS, OFFSETS)
        for entry in [task["files"][suffix]]
    )
    if (ids.size, offsets.size) != (tokens * dtype.itemsize, (documents + 1) * OFFSET_DTYPE.itemsize):
        raise ValueError(f"the counts of {task['name']} do not fit the sizes of its files")
    return Segment(documents, tokens, ids, offsets)
