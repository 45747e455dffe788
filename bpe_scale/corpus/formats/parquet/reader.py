"""Parquet shards. A part is a range of row groups."""

import functools
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import pyarrow as pa
from pyarrow import _parquet  # pyarrow.parquet also loads the cloud file systems, which takes 15 ms

from bpe_scale.corpus.formats.base import UNDIVIDED, decoding, refuse_lfs_pointer
from bpe_scale.corpus.formats.parquet import pages
from bpe_scale.corpus.formats.parquet.headers import ColumnChunk, as_chunks, chunk_table, require
from bpe_scale.corpus.formats.tables import FieldPath, TableReader
from bpe_scale.corpus.shards import MIB, Shard, ShardPart, even_ranges
from bpe_scale.documents.batch import BATCH_BYTES, Batch
from bpe_scale.errors import BpeError
from bpe_scale.forks import lazy
from bpe_scale.store.files import checksum
from bpe_scale.store.inputs import REQUEST_BYTES, open_file, read_bytes, require_unchanged

BASE_MEMORY = 8 * MIB  # batches in flight, and buffers rounded up to huge pages
MOST_ROWS = 1024  # at once from Arrow's reader
ARROW_COPIES = 3  # of a page, in Arrow's reader
TAIL_BYTES = 64 << 10  # read at once for the footer
REMOTE_PAGES = 3  # how many page headers planning fetches from a store


class Footer:
    def __init__(self, shard: Shard) -> None:
        size = shard.file.size
        tail = read_bytes(shard.file, size - TAIL_BYTES, min(size + 1, TAIL_BYTES))
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if tail[-4:] != b"PAR1" or length + 4 > size:
            refuse_lfs_pointer(shard)
            raise BpeError(f"{shard.name} {_why_no_footer(read_bytes(shard.file, 0, 4))}.")
        content = tail[-length:] if length <= len(tail) else read_bytes(shard.file, size - length, length)
        self.digest = checksum(content)
        self.whole = tail if len(tail) == size else None  # a file so small that it came with its footer
        with decoding(shard):
            file = _arrow_reader(pa.BufferReader(content))
            self.metadata, self.schema, groups = file.metadata, file.schema_arrow, file.num_row_groups
            self.rows = [self.metadata.row_group(group).num_rows for group in range(groups)]
            self.chunks = chunk_table(content, groups, self.metadata.num_columns)


footer_of = functools.lru_cache(maxsize=1)(Footer)  # a worker often reads several parts of one shard in a row


class ParquetReader(TableReader):
    """Reading makes every check that planning makes, so it takes an unplanned part as it is."""

    @lazy
    def _footer(self) -> Footer:
        return footer_of(self.shard)

    @property
    def _base_memory(self) -> int:
        return BASE_MEMORY + 2 * REQUEST_BYTES * self.shard.file.is_remote

    @lazy
    def schema(self) -> Any:
        return self._footer.schema

    def rows_before(self) -> int:
        return sum(self._footer.rows[: self.part.start])

    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        shard, memory = self.shard, self._base_memory
        chunks = self._chunks(self._leaf(self.check_columns()), slice(None))
        sizes = [chunk.work for chunk in chunks]
        if chunks:
            with open_file(shard.file) as file, decoding(shard):
                largest = chunks[sizes.index(max(sizes))]
                most = REMOTE_PAGES if shard.file.is_remote else None
                sampled = sum(pages.largest_pages(pages.chunk_pages(file, largest, most)))
            # Other chunks may have larger pages. Reading checks each, and has the job plan again if need be.
            held = max(sampled, min(max(chunk.size + chunk.stored for chunk in chunks), 2 * sampled))
            memory += held * (1 if all(map(pages.can_read, chunks)) else ARROW_COPIES)
        return self._parts(sizes, memory, task_bytes)

    def _parts(self, sizes: list[int], memory: int, task_bytes: int) -> list[ShardPart]:
        """`sizes` are those of the row groups."""
        return [
            ShardPart(self.shard, start, stop, sum(sizes[start:stop]), memory, self._footer.digest)
            for start, stop in even_ranges(sizes, task_bytes)
        ]

    def text_batches(self, path: FieldPath) -> Iterator[Batch]:
        leaf, entry = self._leaf(path), self.shard.file
        chunks = self._chunks(leaf, slice(self.part.start, self.part.stop))
        if not all(map(pages.can_read, chunks)):
            yield from super().text_batches(path)
            return
        if whole := self._footer.whole:
            require_unchanged(entry)
        with nullcontext(pa.BufferReader(whole)) if whole else open_file(entry) as file:
            defined = self._footer.metadata.schema.column(leaf).max_definition_level
            request, room = REQUEST_BYTES * entry.is_remote, self.memory - self._base_memory
            yield from pages.column_batches(file, chunks, defined, request, room, self._require_pages)

    def _require_pages(self, memory: int) -> None:
        self.require_memory(self._base_memory + memory, "its pages")

    def record_batches(self, path: FieldPath | None = None) -> Iterator[Any]:
        """Through Arrow's reader, which takes a number of rows. Each batch's size decides the next one's."""
        footer, leaves = self._footer, self._leaves(path) if path else None
        with open_file(self.shard.file) as file, decoding(self.shard):
            arrow = _arrow_reader(
                file,
                metadata=footer.metadata,
                buffer_size=REQUEST_BYTES if self.shard.file.is_remote else MIB,
                page_checksum_verification=True,
            )
            for group in range(self.part.start, min(self.part.stop, len(footer.rows))):
                table = footer.chunks[group, leaves or slice(None)]
                most = self._most_rows(file, as_chunks(table, self.shard.file.size))
                count, left = 1, footer.rows[group]
                for rows in arrow.iter_batches(count, [group], leaves, use_threads=False):
                    fitting = 2 * BATCH_BYTES * len(rows) // (rows.get_total_buffer_size() + 1)
                    count = max(1, min(fitting, 4 * count, most))
                    arrow.set_batch_size(count)
                    left -= len(rows)
                    yield rows
                require(not left, "a row group lacks some of its rows")

    def _most_rows(self, file: Any, chunks: list[ColumnChunk]) -> int:
        """How many rows Arrow may read at once from a row group's chunks, whose pages must fit in memory."""
        limits, memory = [MOST_ROWS], 0
        for chunk in chunks:
            if chunk.size <= 2 * BATCH_BYTES:
                memory += chunk.size + chunk.stored
                continue
            headers = pages.chunk_pages(file, chunk)
            memory += ARROW_COPIES * sum(pages.largest_pages(headers))
            limits += (
                8 * BATCH_BYTES * page.values // page.size for page in headers if page.values and page.size
            )
        self._require_pages(memory)
        return min(limits)

    def _leaf(self, path: FieldPath) -> int:
        """The index of a column among Parquet's, which are the leaves of the schema."""
        return [column.path for column in self._footer.metadata.schema].index(".".join(path))

    def _leaves(self, path: FieldPath) -> list[int]:
        """Those of a column that may be a list or a struct."""
        start, columns = ".".join(path) + ".", self._footer.metadata.schema
        return [index for index, column in enumerate(columns) if f"{column.path}.".startswith(start)]

    def _chunks(self, leaf: int, groups: slice) -> list[ColumnChunk]:
        """Of a column that has one value a row."""
        with decoding(self.shard):
            chunks = as_chunks(self._footer.chunks[groups, leaf], self.shard.file.size)
            counts = [chunk.values for chunk in chunks]
            require(counts == self._footer.rows[groups], "its counts of rows disagree")
        return chunks


def _arrow_reader(file: Any, **options: Any) -> Any:
    reader = _parquet.ParquetReader()
    reader.open(file, pre_buffer=False, arrow_extensions_enabled=True, **options)
    _ = reader.column_paths  # a name that is not UTF-8 fails here
    return reader


def _why_no_footer(magic: bytes) -> str:
    """From the file's first bytes."""
    if magic == b"PARE":
        return "is encrypted. Write a copy that is not"
    if b"PAR1".startswith(magic):
        return "is truncated: it has no Parquet footer. Fetch or write it again"
    return "is not a Parquet file. Give it the suffix of its format, or leave it out"
