"""A shard and what its path says about it, a part of one, and the memory that reading a part may take.

Folders may be Hive partitions: in lake/lang=en/year=2024/a.parquet, every row has the columns lang and year.
A column of the same name in the file itself comes first.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from bpe_scale.documents.batch import joined, offsets_of, to_utf8
from bpe_scale.documents.columns import as_array
from bpe_scale.errors import BpeError
from bpe_scale.settings import MAX_DOCUMENT_BYTES, Reading
from bpe_scale.store.paths import FileInfo

PARTITION = re.compile(r"([\w%][\w%. -]*)=([^=]*)")
NULLS = "__HIVE_DEFAULT_PARTITION__", "NULL"  # the second is DuckDB's
INTEGER = r"0|-?[1-9][0-9]{0,17}"  # 007 stays text, so that it keeps its zeros

MIB = 1 << 20
FORMATS = {  # by suffix
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines", "json"), "jsonl"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("txt", "text"), "text"),
}
SUFFIXES = ".parquet, .arrow, .jsonl, .json, .csv, .tsv or .txt"
UTF8 = "utf-8", "utf-8-sig"
CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
NOT_TEXT = re.compile(r"xlsx?|docx?|pdf|zip|tar|tgz|lz4|7z|rar|orc|avro|npy|pkl|bin|idx|warc|wet")
NOT_DOCUMENTS = re.compile(  # the suffixes of source code and settings
    r"pyi?|ipynb|sh|bat|[cm]?[jt]sx?|[ch](pp)?|cc|cs|cu|rs|go|java|kt|scala|swift|rb|php|pl|lua|r|jl|sql|css"
    r"|ya?ml|toml|ini|cfg|conf"
)


class PartitionColumn(NamedTuple):
    name: str
    text: str | None
    is_integer: bool  # in all of the corpus's files

    @property
    def value(self) -> int | str | None:
        return int(self.text) if self.text and self.is_integer else self.text

    def array(self, rows: int) -> Any:
        kind = pa.int64() if self.is_integer else pa.string()
        if self.text is None:
            return pa.nulls(rows, kind)
        return as_array(joined([self.text.encode()] * rows), pa.string()).cast(kind)


def partition_texts(path: str, root: str) -> dict[str, str | None]:
    """From the folders below `root`, where the search began, and the partitions that `root` itself is in."""
    if "=" not in path:
        return {}
    folders, first = path.split("/")[:-1], len(root.rstrip("/").split("/"))
    while first and PARTITION.fullmatch(folders[first - 1]):
        first -= 1
    matches = filter(None, map(PARTITION.fullmatch, folders[first:]))
    return {_decoded(match[1]): None if match[2] in NULLS else _decoded(match[2]) for match in matches}


def typed(files: Sequence[dict[str, str | None]]) -> list[tuple[PartitionColumn, ...]]:
    """Each file's columns, from its `partition_texts`."""
    pairs = {pair for texts in files for pair in texts.items()}
    words = {name for name, text in pairs if text is not None and not re.fullmatch(INTEGER, text)}
    columns = {(name, text): PartitionColumn(name, text, name not in words) for name, text in pairs}
    return [tuple(columns[pair] for pair in texts.items()) for texts in files]


def _decoded(text: str) -> str:
    return unquote(to_utf8(text).decode())


class Shard(NamedTuple):
    file: FileInfo
    format: str  # a value of FORMATS
    codec: str | None  # a value of CODECS
    partition: tuple[PartitionColumn, ...] = ()

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def has_columns(self) -> bool:
        return self.format != "text" or bool(self.partition)

    @property
    def expansion(self) -> int:
        """Bytes of text for each that is stored, as a guess for the progress bar."""
        return 4 if self.codec else 1


def is_one_document(shard: Shard, reading: Reading) -> bool:
    return shard.format == "text" and not reading.lines and reading.document_separator is None


def suffix_and_codec(file: FileInfo) -> tuple[str, str | None]:
    """a.jsonl.gz gives ("jsonl", "gzip"), a.txt gives ("txt", None), and a.gz gives ("", "gzip")."""
    suffixes = file.base.lower().split(".")[1:]
    codec = CODECS[suffixes.pop()] if suffixes and suffixes[-1] in CODECS else None
    return suffixes[-1] if suffixes else "", codec


def format_of(file: FileInfo) -> str | None:
    return FORMATS.get(suffix_and_codec(file)[0])


def as_shard(file: FileInfo, format: str | None = None) -> Shard:
    """`format` is that of --format. Without it, a file of no known suffix is text."""
    suffix, codec = suffix_and_codec(file)
    kind = FORMATS.get(format or suffix, "text")
    if not file.times:
        raise BpeError(f"{file.name} is a broken link, a pipe or a device. Restore it or remove it.")
    if NOT_TEXT.fullmatch(format or suffix) or (kind == "arrow" and codec):
        raise BpeError(
            f"{file.name} is in a format that bpe_scale does not read. Unpack or convert it to {SUFFIXES}; "
            "all but the first two may be compressed as .gz, .zst, .bz2 or .xz."
        )
    # In x.parquet.gzip, as pandas' manual has it, the compression is within the file.
    return Shard(file, kind, None if kind == "parquet" else codec)


class BoundaryFinder(Protocol):
    """Finds boundaries. Each follows a mark, such as a line end, which may be empty."""

    @property
    def reach(self) -> int:
        """The most bytes that decide a boundary, on either side of its mark's start."""

    def first(self, text: bytes, start: int, stop: int) -> int | None:
        """The first boundary whose mark starts in that range, of those that hold whatever precedes `text`.

        With `start` 0, `text` must not begin inside a mark.
        """

    def last(self, text: bytes) -> int:
        """The last boundary, or 0, of a text that does not begin inside a mark. More text may follow."""


class ShardPart(NamedTuple):
    """A range of a shard that can be read without the rest."""

    shard: Shard
    start: int  # row groups, record batches or bytes, by the format
    stop: int
    size: int  # bytes of text, estimated
    memory: int  # the most that reading holds at once, estimated, beside a document larger than a batch
    digest: str = ""  # of whatever planning has read of the shard
    is_planned: bool = True
    cuts: BoundaryFinder | None = None  # where a text file that is one document may be cut


def unplanned(shard: Shard, memory: int = 0) -> ShardPart:
    """The whole of a shard that has not been opened."""
    size = shard.file.size
    return ShardPart(shard, 0, size, size * shard.expansion, memory, is_planned=False)


class Allowance(NamedTuple):
    """What a worker lets its reader hold."""

    document_bytes: int = MAX_DOCUMENT_BYTES
    memory: int = 1 << 62  # for pages, windows and buffers, beside a document larger than a batch
    is_final: bool = True  # else a longer document is worth another try with fewer workers


class ReaderNeedsMemory(BpeError):
    """Reading needs `memory` bytes, which is more than planning estimated. The job then plans for that."""

    def __init__(self, cause: str, memory: int = 0) -> None:
        super().__init__(cause)
        self.memory = memory  # unpickling passes only the cause, and then restores this


def even_ranges(sizes: Sequence[int], task_bytes: int) -> list[tuple[int, int]]:
    """Cut items into ranges of nearly equal size. No items make one empty range."""
    ends = offsets_of(sizes)
    count = min(max(round(int(ends[-1]) / task_bytes), 1), max(len(sizes), 1))
    middles = (ends[:-1] + ends[1:]) / 2
    bounds = {0, len(sizes), *middles.searchsorted(np.arange(1, count) * (ends[-1] / count)).tolist()}
    return list(pairwise(sorted(bounds))) or [(0, 0)]
