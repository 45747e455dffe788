"""Arrow IPC shards, in the file layout or the stream layout that `datasets` saves.

A part of a file is a range of record batches. That of a stream is a range of bytes that holds whole ones.
Local shards are mapped and each page is released after use, so even one huge record batch streams.
"""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.formats.base import UNDIVIDED, decoding, refuse_lfs_pointer
from bpe_scale.corpus.formats.tables import FieldPath, TableReader
from bpe_scale.corpus.shards import MIB, Shard, ShardPart, even_ranges
from bpe_scale.documents import batch as batching
from bpe_scale.documents.batch import Batch
from bpe_scale.errors import BpeError
from bpe_scale.forks import lazy
from bpe_scale.store.files import checksum
from bpe_scale.store.inputs import open_file, read_bytes

FILE_MAGIC = b"ARROW1"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
EARLY_END = "more bytes follow the end of its stream"
BASE_MEMORY = 8 * MIB
COPIES = 3  # the record batch in use and the next are held together, the next both compressed and not
FRAME_MAGICS = 0x184D2204, 0xFD2FB528  # of LZ4 and zstd
OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class ArrowReader(TableReader):
    def plan(self, task_bytes: int = UNDIVIDED) -> list[ShardPart]:
        shard, size = self.shard, self.shard.file.size
        tail = read_bytes(shard.file, size - 4096, 4096)
        if not tail.endswith((FILE_MAGIC, END_OF_STREAM)):
            refuse_lfs_pointer(shard)
            raise BpeError(f"{shard.name} is truncated or is not an Arrow file. Fetch or write it again.")
        with _opened(shard) as (source, ipc, release):
            self.schema = ipc.schema
            self.check_columns()
            start, allocated = source.tell(), pa.total_allocated_bytes()
            count = ipc.num_record_batches if _is_file(ipc) else 1
            first = (ipc.get_batch(0) if count else None) if _is_file(ipc) else next(iter(ipc), None)
            decoded = first.get_total_buffer_size() if first else 0
            is_copied = shard.file.is_remote or pa.total_allocated_bytes() > allocated  # as when compressed
            if _is_file(ipc):
                largest = max(size // count, decoded * is_copied) if count else 0
                bounds, sizes = list(range(count + 1)), [largest] * count
            elif shard.file.is_remote or ipc.stats.num_dictionary_batches:  # cannot be entered midway
                bounds, sizes, largest = [0, size], [size], decoded
            else:
                bounds, expansion = [start], max(decoded / (source.tell() - start), 1)
                source.seek(start)
                for _ in pa.ipc.MessageReader.open_stream(source):
                    bounds.append(source.tell())
                    release()
                if source.tell() < size:
                    raise OSError(EARLY_END)
                sizes = [int(stored * expansion) for stored in np.diff(bounds)]
                largest = max(sizes, default=0)
        memory = BASE_MEMORY + COPIES * largest * is_copied
        return [
            ShardPart(shard, bounds[start], bounds[stop], sum(sizes[start:stop]), memory, checksum(tail))
            for start, stop in even_ranges(sizes, task_bytes)
        ]

    def record_batches(self, path: FieldPath | None = None) -> Iterator[Any]:
        part = self.part
        self.require_memory(part.memory, "its buffers")
        is_copied = part.memory > BASE_MEMORY
        with _opened(self.shard) as (source, ipc, release):
            if is_copied and not self.shard.file.is_remote:  # planning saw only the first record batch
                largest = _largest_decompressed(part, source, _is_file(ipc), release)
                self.require_memory(BASE_MEMORY + COPIES * largest, "its record batches")
            for rows in _stored_batches(source, ipc, part.start, part.stop):
                size = rows.get_total_buffer_size()
                if self.shard.file.is_remote:
                    self.require_memory(BASE_MEMORY + COPIES * size, "its record batches")
                rows.validate()
                fitting = 4 * batching.BATCH_BYTES * len(rows) // (size + 1)
                step = max(1, min(fitting, batching.BATCH_DOCUMENTS))
                for first in range(0, len(rows), step):
                    yield rows.slice(first, step)
                    release()

    @lazy
    def schema(self) -> Any:
        with _opened(self.shard) as (_, ipc, _):
            return ipc.schema

    def rows_before(self) -> int:
        with _opened(self.shard) as (source, ipc, _):
            return sum(map(len, _stored_batches(source, ipc, 0, self.part.start)))

    def batches(self) -> Iterator[Batch]:
        self.plan_part()
        return super().batches()


@contextmanager
def _opened(shard: Shard) -> Iterator[tuple[Any, Any, Callable[[], None]]]:
    """The source, Arrow's reader of it, and a function that releases the mapped pages that were read."""
    with open_file(shard.file) as source, decoding(shard):
        pages = None
        if not shard.file.is_remote:
            with open(shard.file.path, "rb") as file:  # older versions of Arrow give no descriptor
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            source = pa.BufferReader(pages)
        open_layout = pa.ipc.open_file if source.read_at(6, 0) == FILE_MAGIC else pa.ipc.open_stream
        source.seek(0)
        release = partial(pages.madvise, mmap.MADV_DONTNEED) if pages else lambda: None
        yield source, open_layout(source, options=OPTIONS), release


def _is_file(ipc: Any) -> bool:
    return isinstance(ipc, pa.ipc.RecordBatchFileReader)


def _stored_batches(source: Any, ipc: Any, start: int, stop: int) -> Iterator[Any]:
    if _is_file(ipc):
        yield from map(ipc.get_batch, range(start, stop))
        return
    if start:
        source.seek(start)
    while source.tell() < stop and (rows := next(iter(ipc), None)) is not None:
        yield rows
    if source.tell() < stop:
        raise OSError(EARLY_END)


def _decompressed_bytes(body: Any) -> int:
    """Of a message's compressed buffers, which Arrow tells only after it has allocated them.

    Each is aligned to 8 bytes, and is its length followed by a frame.
    """
    words = np.frombuffer(body, "<u4", len(body) // 8 * 2)
    total = 0
    for at in range(0, len(words), MIB):
        block = words[at : at + MIB + 4]
        lengths = block.view("<u8")[:-1][: MIB // 2][np.isin(block[2::2][: MIB // 2], FRAME_MAGICS)]
        total += int(lengths[lengths < 1 << 40].sum())
    return total


def _largest_decompressed(part: ShardPart, source: Any, is_file: bool, release: Callable[[], None]) -> int:
    """Of the record batches in a part of a local shard."""
    position, largest, index = source.tell(), 0, 0
    source.seek(len(FILE_MAGIC) + 2 if is_file else part.start)
    messages = pa.ipc.MessageReader.open_stream(source)
    while (index if is_file else source.tell()) < part.stop and (message := next(messages, None)):
        if message.body and (not is_file or index >= part.start):
            largest = max(largest, _decompressed_bytes(message.body))
        index += message.type == "record batch"
        release()
    source.seek(position)
    return largest
