"""Parquet shards. A part is a run of row groups."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bpe_scale.corpus.batch import BATCH_BYTES, Batch
from bpe_scale.corpus.columns import array_batches
from bpe_scale.corpus.formats.parquet import pages
from bpe_scale.corpus.formats.parquet.headers import Chunk, as_chunks, chunk_table, require
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, Guard, Part, decoding, even_runs, refuse_pointer
from bpe_scale.corpus.storage import REQUEST_BYTES, open_file, read_bytes, require_unchanged
from bpe_scale.corpus.tables import FieldPath, checked, column_at, find_column, grouped
from bpe_scale.errors import BpeError
from bpe_scale.native.kernels import I64
from bpe_scale.settings import Reading
from bpe_scale.store.files import checksum

BASE_MEMORY = 8 * MIB  # batches in flight, and buffers rounded up to huge pages
MOST_ROWS = 1024  # at once from Arrow's reader
READS_UNPLANNED = True  # `read` makes every check that `plan` makes
ARROW_COPIES = 3  # of a page, in Arrow's reader
TAIL_BYTES = 64 << 10  # read at once for the footer
REMOTE_PAGES = 3  # how many page headers planning fetches from a store


class Footer(NamedTuple):
    metadata: Any
    schema: Any  # Arrow's
    rows: list[int]  # of each row group
    chunks: I64  # see chunk_table
    digest: str
    whole: bytes | None  # a file so small that it came with its footer


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    footer = footer_of(shard)
    leaf = _leaf(footer, find_column(shard, footer.schema, reading.column)[0])
    chunks = _chunks(shard, footer, leaf, slice(None))
    # However well a row packs, it costs about as much as this many bytes of text.
    sizes = [max(chunk.size, 16 * chunk.values) for chunk in chunks]
    memory = _base_memory(shard)
    if chunks:
        with open_file(shard.place) as file, decoding(shard):
            largest = chunks[sizes.index(max(sizes))]
            sampled = pages.page_memory(
                pages.chunk_pages(file, largest, REMOTE_PAGES if shard.place.store else None)
            )
        # Other chunks may have larger pages. Reading checks each, and has the job plan again for one that is.
        held = max(sampled, min(max(chunk.size + chunk.stored for chunk in chunks), 2 * sampled))
        memory += held * (1 if all(map(pages.can_read, chunks)) else ARROW_COPIES)
    return [
        Part(shard, start, stop, sum(sizes[start:stop]), memory, footer.digest)
        for start, stop in even_runs(sizes, task_bytes)
    ]


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    shard, footer = part.shard, footer_of(part.shard)
    text, kind = find_column(shard, footer.schema, guard.reading.column)
    part = part._replace(stop=min(part.stop, len(footer.rows)))

    def column(path: FieldPath) -> Iterator[Any]:
        return (column_at(rows, path) for rows in record_batches(part, guard, [_leaf(footer, path)]))

    leaf = _leaf(footer, text)
    chunks = _chunks(shard, footer, leaf, slice(part.start, part.stop))
    if all(map(pages.can_read, chunks)):
        batches = _page_batches(guard, chunks, footer.metadata.schema.column(leaf).max_definition_level)
    else:
        batches = chain.from_iterable(map(array_batches, column(text)))
    if group_by is not None:
        batches = grouped(batches, column(find_column(shard, footer.schema, group_by, "--by")[0]))
    with decoding(shard):
        yield from checked(batches, kind, guard, lambda: rows_before(part))


def _open(shard: Shard) -> AbstractContextManager[Any]:
    if whole := footer_of(shard).whole:
        require_unchanged(shard.place)
        return nullcontext(pa.BufferReader(whole))
    return open_file(shard.place)


def _base_memory(shard: Shard) -> int:
    return BASE_MEMORY + 2 * REQUEST_BYTES * bool(shard.place.store)


def _buffer(shard: Shard) -> int:
    return REQUEST_BYTES if shard.place.store else MIB


def schema_of(shard: Shard) -> Any:
    return footer_of(shard).schema


def rows_before(part: Part) -> int:
    return sum(footer_of(part.shard).rows[: part.start])


def _page_batches(guard: Guard, chunks: list[Chunk], defined: int) -> Iterator[Batch]:
    shard, base = guard.shard, _base_memory(guard.shard)
    with _open(shard) as file:

        def claim(memory: int) -> None:
            if base + memory > guard.memory:  # ask once for all that the part needs
                every = chain.from_iterable(pages.chunk_pages(file, chunk) for chunk in chunks)
                guard.require_memory(base + pages.page_memory(every), "its pages")

        reader = pages.PageReader(file, defined, REQUEST_BYTES if shard.place.store else None, claim)
        for chunk in chunks:
            yield from reader.batches(chunk)


def record_batches(part: Part, guard: Guard, leaves: list[int] | None = None) -> Iterator[Any]:
    """Through Arrow's reader, which takes a number of rows. Each batch's size decides the next one's."""
    footer = footer_of(part.shard)
    with open_file(part.shard.place) as file, decoding(part.shard):
        reader = pq.ParquetFile(
            file,
            pre_buffer=False,
            metadata=footer.metadata,
            buffer_size=_buffer(part.shard),
            page_checksum_verification=True,
        ).reader
        for group in range(part.start, part.stop):
            table = footer.chunks[group] if leaves is None else footer.chunks[group, leaves]
            most = _most_rows(file, as_chunks(table, part.shard.place.size), guard)
            count, left = 1, footer.rows[group]
            for rows in reader.iter_batches(count, [group], leaves, use_threads=False):
                fitting = 2 * BATCH_BYTES * len(rows) // (rows.get_total_buffer_size() + 1)
                count = max(1, min(fitting, 4 * count, most))
                reader.set_batch_size(count)
                left -= len(rows)
                yield rows
            require(not left, "a row group lacks some of its rows")


def _most_rows(file: Any, chunks: list[Chunk], guard: Guard) -> int:
    """How many rows Arrow may read at once from a row group's chunks, whose pages must fit in memory."""
    most, memory = MOST_ROWS, _base_memory(guard.shard)
    for chunk in chunks:
        if chunk.size <= 2 * BATCH_BYTES:
            memory += chunk.size + chunk.stored
            continue
        headers = pages.chunk_pages(file, chunk)
        memory += ARROW_COPIES * pages.page_memory(headers)
        most = min(
            [
                most,
                *(
                    8 * BATCH_BYTES * page.values // page.size
                    for page in headers
                    if page.values and page.size
                ),
            ]
        )
    guard.require_memory(memory, "its pages")
    return most


def _chunks(shard: Shard, footer: Footer, leaf: int, groups: slice) -> list[Chunk]:
    """Of a column that has one value a row."""
    with decoding(shard):
        chunks = as_chunks(footer.chunks[groups, leaf], shard.place.size)
        require([chunk.values for chunk in chunks] == footer.rows[groups], "its counts of rows disagree")
    return chunks


@functools.lru_cache(maxsize=1)
def footer_of(shard: Shard) -> Footer:
    size = shard.place.size
    tail = read_bytes(shard.place, size - TAIL_BYTES, min(size + 1, TAIL_BYTES))
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail[-4:] != b"PAR1" or length + 4 > size:
        head = read_bytes(shard.place, 0, 64)
        refuse_pointer(shard, head)
        if head.startswith(b"PARE"):
            raise BpeError(f"{shard.name} is encrypted. Write a copy that is not.")
        if b"PAR1".startswith(head[:4]):
            raise BpeError(f"{shard.name} is truncated: it has no Parquet footer. Fetch or write it again.")
        raise BpeError(
            f"{shard.name} is not a Parquet file. Give it the suffix of its format, or leave it out."
        )
    content = tail[-length:] if length <= len(tail) else read_bytes(shard.place, size - length, length)
    with decoding(shard):
        file = pq.ParquetFile(pa.BufferReader(content))
        metadata = file.metadata
        rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        chunks = chunk_table(content, len(rows), metadata.num_columns)
        return Footer(
            metadata, file.schema_arrow, rows, chunks, checksum(content), tail if len(tail) == size else None
        )


def _leaf(footer: Footer, path: FieldPath) -> int:
    schema = footer.metadata.schema
    return [schema.column(index).path for index in range(len(schema))].index(".".join(path))
