"""Parquet shards. A part is a run of row groups."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq

from bpe_scale.corpus.batch import BATCH_BYTES, BATCH_DOCUMENTS, Batch
from bpe_scale.corpus.discovery import Shard
from bpe_scale.corpus.parts import MIB, Guard, Part, decoding, even_runs, refuse_pointer
from bpe_scale.corpus.storage import REQUEST_BYTES, open_file, read_bytes
from bpe_scale.corpus.tables import FieldPath, checked, find_column, row_batches
from bpe_scale.errors import BpeError
from bpe_scale.runtime.files import checksum
from bpe_scale.settings import Reading


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    metadata, schema, digest = footer(shard)
    leaf = _leaf(metadata, find_column(shard, schema, reading.column)[0])
    chunks = [metadata.row_group(group).column(leaf) for group in range(metadata.num_row_groups)]
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    pages = [
        min(size, max(MIB, 1024 * size // max(chunk.num_values, 1)))
        for size, chunk in zip(sizes, chunks, strict=True)
    ]
    return [
        Part(
            shard,
            start,
            stop,
            sum(sizes[start:stop]),
            3 * max(pages[start:stop], default=0) + 8 * MIB,
            digest,
        )
        for start, stop in even_runs(sizes, task_bytes)
    ]


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    metadata, schema, _ = footer(part.shard)
    text, kind = find_column(part.shard, schema, guard.reading.column)
    group = None if group_by is None else find_column(part.shard, schema, group_by, "--by")[0]
    leaves = sorted({_leaf(metadata, path) for path in (text, group) if path})
    batches = row_batches(record_batches(part, leaves), text, group)
    with decoding(part.shard):
        yield from checked(
            batches, kind, guard, lambda: sum(metadata.row_group(i).num_rows for i in range(part.start))
        )


def record_batches(part: Part, leaves: list[int] | None = None) -> Iterator[Any]:
    """Sizes in the footer say little about decoded sizes, so each batch's rows follow from the last one's."""
    with open_file(part.shard.place) as file, decoding(part.shard):
        reader = pq.ParquetFile(
            file,
            metadata=footer(part.shard)[0],
            pre_buffer=False,
            buffer_size=REQUEST_BYTES if part.shard.place.store else MIB,
            page_checksum_verification=True,
        ).reader
        count = 1
        for group in range(part.start, part.stop):
            for rows in reader.iter_batches(count, [group], leaves, use_threads=False):
                fitting = 2 * BATCH_BYTES * len(rows) // (rows.get_total_buffer_size() + 1)
                count = max(1, min(fitting, 4 * count, BATCH_DOCUMENTS))
                reader.set_batch_size(count)
                yield rows


@functools.lru_cache(maxsize=1)
def footer(shard: Shard) -> tuple[Any, Any, str]:
    """Its metadata, its Arrow schema and a digest of both."""
    import pyarrow as pa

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
