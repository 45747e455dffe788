"""What a token folder holds, read from its manifest and checked.

    NAME.bin       the ids of one task's documents, little-endian, with no header
    NAME.offsets   little-endian u64: where each document starts, in tokens from 0, and then the end
    NAME.mask      in version 2, a byte for each id: 1 if it is to be learned, else 0
    NAME.parquet   under --keep, a row of the kept columns for each document

The manifest lists each NAME in the order of the documents.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike
from bpe_scale.store.buckets import StoredPath, listed_sizes, stored_path
from bpe_scale.store.fetch import open_stored
from bpe_scale.store.files import fingerprint
from bpe_scale.store.outputs import Format, checking_manifest, read_manifest
from bpe_scale.store.paths import resolve_recorded

# A folder gets the lowest version that describes it, so an older reader refuses only what it would misread.
TOKENS = Format("tokens", 1, other_versions=(2, 3))
MASKED_TOKENS = Format("tokens", 2, other_versions=(1, 3))
FRAMED_TOKENS = Format("tokens", 3, other_versions=(1, 2))  # several ids before or after each document
IDS, OFFSETS, MASK, KEPT = ".bin", ".offsets", ".mask", ".parquet"
MASK_DTYPE = np.dtype(np.bool_)
DTYPES: dict[str, np.dtype[Any]] = {"uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}
OFFSET_DTYPE = np.dtype("<i8")  # the same bytes as u64, and numpy mixes it with other integers
REMEDY = "Restore the files, or run the same encode command again: it redoes only what is damaged."


class Framing(NamedTuple):
    """The ids that stand before and after each document. One with no tokens has none of these either."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    @property
    def bos(self) -> int | None:
        """The first id of each document."""
        return self.before[0] if self.before else None

    @property
    def eos(self) -> int | None:
        """The last id of each document."""
        return self.after[-1] if self.after else None

    @property
    def is_long(self) -> bool:
        """Whether there is more to it than `bos` and `eos`, as with Whisper."""
        return len(self.before) > 1 or len(self.after) > 1

    def facts(self) -> dict[str, object]:
        """Its fields in a manifest."""
        lists = {"before": self.before, "after": self.after} if self.is_long else {}
        return {"bos": self.bos, "eos": self.eos, **lists}

    def complete(
        self, ids: NDArray[np.uint32], ends: NDArray[np.int64]
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Add the rest to documents that have `bos` and `eos`, which is all that the encoder writes."""
        if not self.is_long:
            return ids, ends
        opening, closing = self.before[1:], self.after[:-1]
        starts = np.concatenate(([0], ends))[:-1]
        filled = ends > starts
        edges = np.column_stack([starts[filled] + bool(self.before), ends[filled] - bool(self.after)])
        places = edges.repeat([len(opening), len(closing)], axis=1)
        added = np.tile(np.array(opening + closing, np.uint32), len(places))
        return np.insert(ids, places.ravel(), added), ends + filled.cumsum() * len(opening + closing)

    def __str__(self) -> str:
        return f"the ids {[*self.before]} before each document and {[*self.after]} after it"


class StoredFile(NamedTuple):
    name: str
    size: int  # bytes
    checksum: str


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

    def fingerprint(self) -> str:
        """Equal for folders that hold the same files."""
        return fingerprint(self.dtype.str, [[file.checksum for file in task.files] for task in self.tasks])

    def check_size(self, file: StoredFile) -> StoredPath:
        """The file's path, if it is there and as long as the manifest says."""
        path = self.folder / file.name
        try:
            size = path.stat().st_size
        except OSError as error:
            raise BpeError(f"Cannot read {path}: {error.strerror}. {REMEDY}") from None
        if size != file.size:
            raise BpeError(f"{path} has {size:,} bytes, and the manifest says {file.size:,}. {REMEDY}")
        return path

    def check_sizes(self) -> None:
        """Of all the files that decide the ids and labels."""
        listed = listed_sizes(self.folder)
        for task in self.tasks:
            for file in task.files:
                if listed.get(file.name) != file.size:
                    self.check_size(file)

    def open(self, file: StoredFile, cache: bool) -> BinaryIO:
        """`cache` is for a file that may be read again, should it be in a bucket."""
        return open_stored(self.check_size(file), file.size, file.checksum, cache)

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
    if any(folder.glob(".manifest*.parquet")):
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
        tasks = [_task_files(task, dtype, masked) for task in manifest["tasks"]]
        source = manifest.get("tokenizer_source")
        if source is not None and not str(source).startswith("hf:"):
            source = resolve_recorded(source, str(folder.resolve()))
        return Layout(folder, dtype, vocab_size, framing, str(manifest["tokenizer"]), source, tasks, masked)


def format_for(framing: Framing, masked: bool) -> Format:
    """Chats have no framing, so no folder needs both later versions."""
    if masked:
        return MASKED_TOKENS
    return FRAMED_TOKENS if framing.is_long else TOKENS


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


def _task_files(task: dict[str, Any], dtype: np.dtype[Any], masked: bool) -> TaskFiles:
    documents, tokens = _whole(task["documents"], "documents"), _whole(task["tokens"], "tokens")
    if not task["name"].isprintable():
        raise ValueError(f"a file is named {task['name']!r}")
    ids = _file(task, IDS, tokens * dtype.itemsize)
    offsets = _file(task, OFFSETS, (documents + 1) * OFFSET_DTYPE.itemsize)
    mask = _file(task, MASK, tokens) if masked else None
    kept = _file(task, KEPT, task["files"][KEPT]["bytes"]) if KEPT in task["files"] else None
    return TaskFiles(documents, tokens, ids, offsets, mask, kept, task.get("source"))


def _file(task: dict[str, Any], suffix: str, size: int) -> StoredFile:
    entry = task["files"][suffix]
    if _whole(entry["bytes"], "bytes") != size:
        raise ValueError(f"the counts of {task['name']} do not fit the sizes of its files")
    return StoredFile(task["name"] + suffix, size, str(entry["checksum"]))
