"""A Parquet column of byte arrays, from its pages straight to batches.

Take the rows "ab", null, "ab", "c". A dictionary page holds the values "ab" and "c", each after its length.
A data page holds the definition levels [1, 0, 1, 1], where 0 is a null, and the indices [0, 0, 1]. From those
come the starts [4, 0, 4, 10] and the lengths [2, 0, 2, 1], and only then is any text copied, batch by batch.
So memory is one page and the dictionary, however often rows repeat a long value. Arrow's reader takes a
number of rows, whose size is not known beforehand; it reads the columns in rarer encodings.
"""

import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.formats.base import READER_BUFFERS
from bpe_scale.corpus.formats.parquet import headers, snappy
from bpe_scale.corpus.formats.parquet.headers import ColumnChunk, Page, require
from bpe_scale.documents.batch import Batch, offsets_of, spans
from bpe_scale.native import reuse
from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, I64, U8, kernel
from bpe_scale.native.records import allocate

BYTE_ARRAY = 6
CODECS = {0: "none", 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd"}
HEADER_BUFFER = 16 << 10
MAPPED_BYTES = 64 << 10  # for a smaller page, memory from the heap is quicker


class ByteArrays(NamedTuple):
    """Value i is the `lengths[i]` bytes from `content[starts[i]]` on."""

    content: U8
    starts: I32
    lengths: I32


def can_read(chunk: ColumnChunk) -> bool:
    return (
        chunk.type == BYTE_ARRAY and chunk.codec in CODECS and not chunk.encodings & ~headers.COMMON_ENCODINGS
    )


def chunk_pages(file: Any, chunk: ColumnChunk, most: int | None = None) -> list[Page]:
    """The headers of a chunk's pages, or of the first `most`."""
    stream = io.BufferedReader(file, HEADER_BUFFER)
    stream.seek(chunk.start)
    found = []
    for page in islice(headers.page_headers(stream, chunk), most):
        found.append(page)
        stream.seek(page.stored, io.SEEK_CUR)
    stream.detach()  # or it would close the file
    return found


def largest_pages(pages: Iterable[Page]) -> list[int]:
    """The memory for the largest data page and for the largest dictionary, by `Page.is_dictionary`."""
    largest = [0, 0]
    for page in pages:
        largest[page.is_dictionary] = max(largest[page.is_dictionary], page.memory)
    return largest


def column_batches(
    file: Any, chunks: list[ColumnChunk], defined: int, request: int, room: int, need: Callable[[int], None]
) -> Iterator[Batch]:
    """`defined` is the level of a value that is not null. A store is read `request` bytes at a time.

    If the pages may take more than `room` bytes, `need` is told how much, once for all the chunks.
    The buffers pass from task to task, since fresh memory costs as much as filling it.
    """
    buffers, used = reuse.take(READER_BUFFERS) or ({}, [0, 0])  # both by `Page.is_dictionary`
    for chunk in chunks:
        stream = file.get_stream(chunk.start, chunk.stored)
        if request:
            stream = pa.BufferedInputStream(stream, request)
        stream = io.BufferedReader(stream, HEADER_BUFFER)
        dictionary = _plain(np.empty(0, np.uint8), 0)
        for page in headers.page_headers(stream, chunk):
            used[page.is_dictionary] = max(used[page.is_dictionary], page.memory)
            if sum(used) > room:  # perhaps only because an earlier task had larger pages
                buffers, used = {}, largest_pages(one for each in chunks for one in chunk_pages(file, each))
                need(sum(used))
            levels, content = _content(stream, page, CODECS[chunk.codec], buffers)
            if page.is_dictionary:
                dictionary = _plain(content, page.values)
            elif page.kind in (headers.DATA, headers.DATA_V2):
                yield from _batches(_rows(page, defined, levels, content, dictionary))
            del levels, content  # so that a buffer that must grow is not held twice
    reuse.leave(READER_BUFFERS, (buffers, used))


def _content(stream: Any, page: Page, codec: str, buffers: dict[bool, U8]) -> tuple[U8, U8]:
    """The levels of a version 2 page, and the rest decompressed."""
    size, key = page.size - page.level_bytes, page.is_dictionary
    codec = codec if page.is_compressed and size else "none"
    require(codec != "snappy" or size <= 32 * page.stored, "a page header is malformed")
    start = size + snappy.SLACK if codec == "snappy" else 0
    stop = start + page.stored
    if len(buffers.get(key, ())) < stop + snappy.SLACK:
        # The spare half takes no memory until a larger page comes.
        new = allocate if stop > MAPPED_BYTES else np.empty
        buffers[key] = new(2 * (stop + snappy.SLACK), np.uint8)
    buffer = buffers[key]
    stored = buffer[start:stop]
    require(stream.readinto(stored.data) == page.stored, "a page is cut short")
    require(page.crc is None or zlib.crc32(stored.data) == page.crc % 2**32, "a page fails its checksum")
    levels, content = stored[page.level_start : page.level_bytes], stored[page.level_bytes :]
    if codec == "snappy":
        is_valid = snappy.decompress(buffer, size, start + page.level_bytes, stop, snappy.ELEMENTS)
        require(is_valid, "a page does not decompress")
        content = buffer[:size]
    elif codec != "none":
        content = np.frombuffer(
            pa.decompress(content, size, codec, memory_pool=pa.system_memory_pool()), "u1"
        )
    return levels, content


def _rows(page: Page, defined: int, levels: U8, content: U8, dictionary: ByteArrays) -> ByteArrays:
    count, present = page.values, None
    if defined:
        if page.kind == headers.DATA:
            require(page.level_encoding == headers.RLE, "its levels are in an obsolete encoding")
            end = 4 + int.from_bytes(content[:4].tobytes(), "little")
            require(end <= len(content), "a page's levels are cut short")
            levels, content = content[4:end], content[end:]
        present = _integers(levels, defined.bit_length(), count) == defined
        count = int(np.count_nonzero(present))
    if page.encoding == headers.PLAIN or not count:
        values = _plain(content, count)
    else:
        is_indexed = page.encoding in (headers.PLAIN_DICTIONARY, headers.RLE_DICTIONARY)
        require(is_indexed and len(content), "a page is malformed")
        indices = _integers(content[1:], int(content[0]), count)
        require(indices.max() < len(dictionary.starts), "a row is not in the dictionary")
        values = ByteArrays(dictionary.content, dictionary.starts[indices], dictionary.lengths[indices])
    if count == page.values:
        return values
    starts, lengths = np.zeros((2, page.values), np.int32)
    starts[present], lengths[present] = values.starts, values.lengths
    return ByteArrays(values.content, starts, lengths)


def _integers(content: U8, width: int, count: int) -> I64:
    integers = np.empty(count, np.int64)
    require(
        width <= 32 and _decode_hybrid(content, width, integers), "a page's levels or indices are malformed"
    )
    return integers


def _plain(content: U8, count: int) -> ByteArrays:
    values = ByteArrays(content, *np.empty((2, count), np.int32))
    require(_find_values(values), "a page's values are cut short")
    return values


def _batches(rows: ByteArrays) -> Iterator[Batch]:
    offsets = offsets_of(rows.lengths)
    for first, last in spans(offsets):
        data = np.empty(offsets[last] - offsets[first], np.uint8)
        _gather(rows, first, last, data)
        yield Batch(data, offsets[first : last + 1] - offsets[first])


@kernel
def _decode_hybrid(content: U8, width: int, integers: I64) -> int:
    """Fill `integers` from Parquet's hybrid of run-length and bit-packed runs. Say whether it held enough."""
    at = filled = 0
    while filled < len(integers):
        header, shift, byte = 0, 0, 0x80
        while byte & 0x80:
            if at == len(content) or shift > 28:
                return 0
            byte = content[at]
            header |= (byte & 0x7F) << shift
            at, shift = at + 1, shift + 7
        is_packed = header & 1
        length = (header >> 1) * (8 if is_packed else 1)
        count = min(length, len(integers) - filled)
        stored = max(count, length - 7) if is_packed else 1  # some writers do not pad the last group of eight
        if count == 0 or at + (stored * width + 7) // 8 > len(content):
            return 0
        bits = held = value = 0
        for index in range(count):
            if is_packed or index == 0:
                while held < width:
                    bits |= content[at] << held
                    at, held = at + 1, held + 8
                value = bits & ((1 << width) - 1)
                bits, held = bits >> width, held - width
            integers[filled + index] = value
        if bits and not is_packed:  # the repeated value is too wide
            return 0
        filled += count
    return 1


@kernel
def _find_values(values: ByteArrays) -> int:
    """Fill the starts and lengths: each value follows its length of four bytes. Say whether all fit."""
    content, at = values.content, 0
    for index in range(len(values.starts)):
        if at + 4 > len(content):
            return 0
        length = content[at] | content[at + 1] << 8 | content[at + 2] << 16 | content[at + 3] << 24
        values.starts[index], values.lengths[index] = at + 4, length
        at += 4 + length
    return 1 if at <= len(content) else 0


@kernel
def _gather(rows: ByteArrays, first: int, last: int, data: U8) -> int:
    at = 0
    for row in range(first, last):
        copy(data, at, rows.content, rows.starts[row], rows.lengths[row])
        at += rows.lengths[row]
    return at
