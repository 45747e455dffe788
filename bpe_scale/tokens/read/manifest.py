"""A token folder's files, read from its manifest and checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike
from bpe_scale.store.buckets import StoredPath, stored_path
from bpe_scale.store.fetch import open_stored
from bpe_scale.store.files import fingerprint
from bpe_scale.store.outputs import checking_manifest, read_manifest
from bpe_scale.store.paths import resolve_recorded
from bpe_scale.tokens.layout import (
    DTYPES,
    FRAMED_TOKENS,
    IDS,
    KEPT,
    MASK,
    MASKED_TOKENS,
    OFFSET_DTYPE,
    OFFSETS,
    TOKENS,
    Framing,
    holds_parquet,
)

REMEDY = "Restore the files, or run the same encode command again: it redoes only what is damaged."


class StoredFile(NamedTuple):
    folder: StoredPath
    name: str
    dtype: np.dtype[Any]
    length: int  # in values
    checksum: str

    @property
    def path(self) -> StoredPath:
        return self.folder / self.name

    @property
    def size(self) -> int:
        return self.length * self.dtype.itemsize

    def check_size(self) -> StoredPath:
        """Its path, if it is there and as long as the manifest says."""
        try:
            size = self.path.stat().st_size
        except OSError as error:
            raise BpeError(f"Cannot read {self.path}: {error.strerror}. {REMEDY}") from None
        if size != self.size:
            raise BpeError(f"{self.path} has {size:,} bytes, and the manifest says {self.size:,}. {REMEDY}")
        return self.path

    def open(self, cache: bool) -> BinaryIO:
        """`cache` is for a file that may be read again, should it be in a bucket."""
        return open_stored(self.check_size(), self.size, self.checksum, cache)

    def damaged(self, fault: str) -> BpeError:
        return BpeError(f"{self.path} is damaged: {fault}. {REMEDY}")


class TaskFiles(NamedTuple):
    """The files that one task wrote."""

    documents: int
    tokens: int
    ids: StoredFile
    offsets: StoredFile
    mask: StoredFile | None
    kept: StoredFile | None
    source: Any  # the shards that the task read, which `provenance` checks on first use

    @property
    def files(self) -> list[StoredFile]:
        """Those that decide the ids and labels."""
        return [file for file in (self.ids, self.offsets, self.mask) if file]


class Layout(NamedTuple):
    folder: StoredPath
    dtype: np.dtype[Any]
    vocab_size: int
    framing: Framing
    tokenizer: str  # its fingerprint
    tokenizer_source: str | None  # the absolute path, URI or hf:// address that it was loaded from, if known
    tasks: list[TaskFiles]
    masked: bool

    @property
    def tokens(self) -> int:
        return sum(task.tokens for task in self.tasks)

    def fingerprint(self) -> str:
        """Equal for folders that hold the same files."""
        return fingerprint(self.dtype.str, [[file.checksum for file in task.files] for task in self.tasks])

    @contextmanager
    def noticing_replacement(self) -> Iterator[None]:
        """If the block fails because another output has taken this one's place, say so."""
        try:
            yield
        except BpeError:
            if read_layout(self.folder).tasks != self.tasks:
                raise self.replaced() from None
            raise

    def replaced(self) -> BpeError:
        return BpeError(f"{self.folder} was replaced after it was opened. Open it again.")


def read_layout(tokens: PathLike | StoredPath) -> Layout:
    folder = stored_path(tokens, "--tokens").absolute()
    if holds_parquet(folder):
        raise BpeError(
            f"{folder} holds the Parquet files of encode --to parquet. Read it with pyarrow or datasets, "
            "or encode it with --to tokens into another folder."
        )
    manifest = read_manifest(folder, TOKENS)
    with checking_manifest(folder):
        dtype = DTYPES[manifest["dtype"]]
        vocab_size = _whole(manifest["vocab_size"], "vocab_size", 1 << 31)
        framing = _framing(manifest, min(vocab_size, 256**dtype.itemsize))
        masked = manifest["version"] == MASKED_TOKENS.version
        tasks = [_task_files(folder, task, dtype, masked) for task in manifest["tasks"]]
        source = manifest.get("tokenizer_source")
        if source is not None and not str(source).startswith("hf:"):
            source = resolve_recorded(source, str(folder.resolve()))
        return Layout(folder, dtype, vocab_size, framing, str(manifest["tokenizer"]), source, tasks, masked)


def require_one_tokenizer(layouts: Sequence[Layout]) -> None:
    for layout in layouts:
        if layout.tokenizer != layouts[0].tokenizer:
            raise BpeError(
                f"{layouts[0].folder} and {layout.folder} were encoded with different tokenizers, so their "
                "ids mean different things. Encode both with one tokenizer."
            )


def require_one_framing(layouts: Sequence[Layout]) -> None:
    for layout in layouts:
        if layout.framing != layouts[0].framing:
            raise BpeError(
                f"{layouts[0].folder} has {layouts[0].framing}, but {layout.folder} has {layout.framing}. "
                "Use each alone, or encode both with the same --bos and --eos."
            )


def _framing(manifest: dict[str, Any], limit: int) -> Framing:
    if manifest["version"] == FRAMED_TOKENS.version:
        sides = {name: manifest[name] for name in ("before", "after")}
    else:
        sides = {name: [] if manifest[name] is None else [manifest[name]] for name in ("bos", "eos")}
    return Framing(*(tuple(_whole(id, name, limit) for id in ids) for name, ids in sides.items()))


def _whole(value: object, name: str, limit: int = 1 << 60) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(f"{name} is {value!r}")
    return value


def _task_files(folder: StoredPath, task: dict[str, Any], dtype: np.dtype[Any], masked: bool) -> TaskFiles:
    name, entries = task["name"], task["files"]
    if not name.isprintable():
        raise ValueError(f"a file is named {name!r}")

    def file(suffix: str, kind: DTypeLike, length: int) -> StoredFile:
        found = StoredFile(folder, name + suffix, np.dtype(kind), length, str(entries[suffix]["checksum"]))
        if _whole(entries[suffix]["bytes"], "bytes") != found.size:
            raise ValueError(f"the counts of {name} do not fit the sizes of its files")
        return found

    documents, tokens = _whole(task["documents"], "documents"), _whole(task["tokens"], "tokens")
    ids, offsets = file(IDS, dtype, tokens), file(OFFSETS, OFFSET_DTYPE, documents + 1)
    mask = file(MASK, np.bool_, tokens) if masked else None
    kept = file(KEPT, np.uint8, entries[KEPT]["bytes"]) if KEPT in entries else None
    return TaskFiles(documents, tokens, ids, offsets, mask, kept, task.get("source"))
