"""Parquet shards. A part is a run of row groups."""

import functools
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bpe_scale.corpus import pages
from bpe_scale.corpus.batch import BATCH_BYTES, Batch
from bpe_scale.corpus.columns import array_batches
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, Guard, Part, decoding, even_runs, refuse_pointer
from bpe_scale.corpus.storage import REQUEST_BYTES, open_file, read_bytes
from bpe_scale.corpus.tables import FieldPath, checked, column_at, find_column, grouped
from bpe_scale.errors import BpeError
from bpe_scale.runtime.files import checksum
from bpe_scale.settings import Reading

BASE_MEMORY = 8 * MIB  # batches in flight, and buffers rounded up to huge pages
MOST_ROWS = 1024  # at once from Arrow's reader, which bounds the harm when short rows give way to long ones
REMOTE_PAGES = 3  # how many page headers planning fetches from a store


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    metadata, schema, digest = footer(shard)
    chunks = _chunks(metadata, _leaf(metadata, find_column(shard, schema, reading.column)[0]))
    # However well a row packs, it costs about as much as this many bytes of text.
    sizes = [max(chunk.total_uncompressed_size, 16 * chunk.num_values) for chunk in chunks]
    memory = BASE_MEMORY + 2 * REQUEST_BYTES * bool(shard.place.store)
    if chunks:
        with open_file(shard.place) as file, decoding(shard):
            largest = chunks[sizes.index(max(sizes))]
            sampled = pages.page_memory(file, largest, REMOTE_PAGES if shard.place.store else None)
        # Other chunks may have larger pages, though none larger than themselves.
        whole = max(c.total_uncompressed_size + c.total_compressed_size for c in chunks)
        held = max(sampled, min(whole, 2 * sampled))
        memory += held * (1 if all(map(pages.can_read, chunks)) else 3)
    pages.load_kernels()
    return [
        Part(shard, start, stop, sum(sizes[start:stop]), memory, digest)
        for start, stop in even_runs(sizes, task_bytes)
    ]


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    metadata, schema, _ = footer(part.shard)
    text, kind = find_column(part.shard, schema, guard.reading.column)

    def column(path: FieldPath) -> Iterator[Any]:
        return (column_at(rows, path) for rows in record_batches(part, [_leaf(metadata, path)]))

    leaf = _leaf(metadata, text)
    chunks = _chunks(metadata, leaf, part.start, part.stop)
    if all(map(pages.can_read, chunks)):
        batches = _page_batches(part, chunks, metadata.schema.column(leaf).max_definition_level)
    else:
        batches = chain.from_iterable(map(array_batches, column(text)))
    if group_by is not None:
        batches = grouped(batches, column(find_column(part.shard, schema, group_by, "--by")[0]))
    with decoding(part.shard):
        yield from checked(batches, kind, guard, lambda: rows_before(part))


def table_memory(shard: Shard) -> int:
    """What Arrow's reader holds for all columns at once, going by the largest row group."""
    metadata = footer(shard)[0]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    if not (group := max(groups, key=lambda group: group.total_byte_size, default=None)):
        return 0
    with open_file(shard.place) as file, decoding(shard):
        return sum(
            2 * pages.page_memory(file, chunk, REMOTE_PAGES)
            + min(chunk.total_compressed_size, _buffer(shard))
            for chunk in map(group.column, range(group.num_columns))
        )


def _buffer(shard: Shard) -> int:
    return REQUEST_BYTES if shard.place.store else MIB


def schema_of(shard: Shard) -> Any:
    return footer(shard)[1]


def rows_before(part: Part) -> int:
    return sum(footer(part.shard)[0].row_group(group).num_rows for group in range(part.start))


def _page_batches(part: Part, chunks: list[Any], defined: int) -> Iterator[Batch]:
    with open_file(part.shard.place) as file:
        reader = pages.PageReader(file, defined, REQUEST_BYTES if part.shard.place.store else 16 << 10)
        for group, chunk in enumerate(chunks, part.start):
            if chunk.num_values != footer(part.shard)[0].row_group(group).num_rows:
                raise OSError("its footer gives two numbers of rows")
            yield from reader.batches(chunk)


def record_batches(part: Part, leaves: list[int] | None = None) -> Iterator[Any]:
    """Through Arrow's reader. The footer says little about decoded sizes, so the last batch sizes the next."""
    with open_file(part.shard.place) as file, decoding(part.shard):
        reader = pq.ParquetFile(
            file,
            pre_buffer=False,
            metadata=footer(part.shard)[0],
            buffer_size=_buffer(part.shard),
            page_checksum_verification=True,
        ).reader
        for group in range(part.start, part.stop):
            count = 1
            for rows in reader.iter_batches(count, [group], leaves, use_threads=False):
                fitting = 2 * BATCH_BYTES * len(rows) // (rows.get_total_buffer_size() + 1)
                count = max(1, min(fitting, 4 * count, MOST_ROWS))
                reader.set_batch_size(count)
                yield rows


def _chunks(metadata: Any, leaf: int, start: int = 0, stop: int | None = None) -> list[Any]:
    return [metadata.row_group(group).column(leaf) for group in range(metadata.num_row_groups)[start:stop]]


@functools.lru_cache(maxsize=1)
def footer(shard: Shard) -> tuple[Any, Any, str]:
    """Its metadata, its Arrow schema and a digest of both."""
    size = shard.place.size
    tail = read_bytes(shard.place, size - 8, 8)
    length = int.from_bytes(tail[:4], "little") + 8
    if tail[4:] != b"PAR1" or length + 4 > size:
        head = read_bytes(shard.place, 0, 64)
        refuse_pointer(shard, head)
        if head.startswith(b"PARE"):
            raise BpeError(f"{shard.name} is encrypted. Write a copy that is not.")
        if b"PAR1".startswith(head[:4]):
            raise BpeError(f"{shard.name} is truncated: it has no Parquet footer. Fetch or write it again.")
        raise BpeError(
            f"{shard.name} is not a Parquet file. Give it the suffix of its format, or leave it out."
        )
    content = read_bytes(shard.place, size - length, length)
    with decoding(shard):
        file = pq.ParquetFile(pa.BufferReader(content))
        return file.metadata, file.schema_arrow, checksum(content)


def _leaf(metadata: Any, path: FieldPath) -> int:
    schema = metadata.schema
    return [schema.column(index).path for index in range(len(schema))].index(".".join(path))
