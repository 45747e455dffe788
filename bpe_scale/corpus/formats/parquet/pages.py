"""A Parquet column of byte arrays, from its pages straight to batches.

Arrow's reader takes a number of rows, whose size nobody knows beforehand when a dictionary repeats them.
Here the lengths come first, so memory is one page and the dictionary whatever the rows are, and text is
copied once. Columns in the rarer encodings go through Arrow.
"""

import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_scale.corpus.batch import Batch, offsets_of, spans
from bpe_scale.corpus.formats.parquet import snappy
from bpe_scale.corpus.formats.parquet.headers import (
    BIT_PACKED,
    DATA,
    DATA_V2,
    DICTIONARY,
    PLAIN,
    PLAIN_DICTIONARY,
    RLE,
    RLE_DICTIONARY,
    Chunk,
    Page,
    page_headers,
    require,
)
from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, I64, U8, kernel
from bpe_scale.native.memory import allocate

BYTE_ARRAY = 6
ENCODINGS = sum(1 << encoding for encoding in (PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY, RLE, BIT_PACKED))
CODECS = {0: "none", 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd"}
HEADER_BUFFER = 16 << 10
MAPPED_BYTES = 64 << 10  # for a smaller page, memory from the heap is quicker


class Values(NamedTuple):
    content: U8
    places: I32  # each value's start in the content, then its length


def can_read(chunk: Chunk) -> bool:
    return chunk.type == BYTE_ARRAY and chunk.codec in CODECS and not chunk.encodings & ~ENCODINGS


def chunk_pages(file: Any, chunk: Chunk, most: int | None = None) -> list[Page]:
    """The headers of a chunk's pages, or of the first `most`."""
    stream = io.BufferedReader(file, HEADER_BUFFER)
    stream.seek(chunk.start)
    found = []
    for page in islice(page_headers(stream, chunk), most):
        found.append(page)
        stream.seek(page.stored, io.SEEK_CUR)
    stream.detach()  # or it would close the file
    return found


def page_memory(pages: Iterable[Page]) -> int:
    """What the largest dictionary and the largest other page take together."""
    held = {False: 0, True: 0}
    for page in pages:
        held[page.kind == DICTIONARY] = max(held[page.kind == DICTIONARY], page.memory)
    return sum(held.values())


class PageReader:
    """Reads chunks of one column. It keeps its buffers, since fresh memory costs as much as filling it."""

    def __init__(self, file: Any, defined: int, request: int | None, claim: Callable[[int], None]) -> None:
        """`defined` is the level of a value that is not null. A store is read `request` bytes at a time.

        `claim` is told the memory that pages are about to take, whenever that grows.
        """
        self._file, self._defined, self._request, self._claim = file, defined, request, claim
        self._spaces: dict[bool, U8] = {}  # by whether it is for dictionaries
        self._held = {False: 0, True: 0}  # likewise

    def batches(self, chunk: Chunk) -> Iterator[Batch]:
        stream = self._file.get_stream(chunk.start, chunk.stored)
        if self._request:
            stream = pa.BufferedInputStream(stream, self._request)
        stream = io.BufferedReader(stream, HEADER_BUFFER)
        dictionary = Values(np.empty(0, np.uint8), np.empty((0, 2), np.int32))
        for page in page_headers(stream, chunk):
            if page.memory > self._held[page.kind == DICTIONARY]:
                self._held[page.kind == DICTIONARY] = page.memory
                self._claim(sum(self._held.values()))
            levels, content = self._content(stream, page, CODECS[chunk.codec])
            if page.kind == DICTIONARY:
                dictionary = _plain(content, page.values)
            elif page.kind in (DATA, DATA_V2):
                yield from _batches(self._rows(page, levels, content, dictionary))
            del levels, content  # so that a buffer that must grow is not held twice

    def _content(self, stream: Any, page: Page, codec: str) -> tuple[U8, U8]:
        """The levels of a version 2 page, and the rest decompressed."""
        size, key = page.size - page.level_bytes, page.kind == DICTIONARY
        codec = codec if page.is_compressed and size else "none"
        require(codec != "snappy" or size <= 32 * page.stored, "a page header is malformed")
        start = size + snappy.SLACK if codec == "snappy" else 0
        stop = start + page.stored
        if len(self._spaces.get(key, ())) < stop + snappy.SLACK:
            # The spare half takes no memory until a larger page comes.
            self._spaces[key] = (allocate if stop > MAPPED_BYTES else np.empty)(
                2 * (stop + snappy.SLACK), np.uint8
            )
        space = self._spaces[key]
        stored = space[start:stop]
        require(stream.readinto(stored.data) == page.stored, "a page is cut short")
        require(page.crc is None or zlib.crc32(stored.data) == page.crc % 2**32, "a page fails its checksum")
        levels, content = stored[page.level_start : page.level_bytes], stored[page.level_bytes :]
        if codec == "snappy":
            sound = snappy.expand(space, size, start + page.level_bytes, stop, snappy.ELEMENTS)
            require(sound, "a page does not decompress")
            content = space[:size]
        elif codec != "none":
            buffer = pa.decompress(content, size, codec, memory_pool=pa.system_memory_pool())
            content = np.frombuffer(buffer, np.uint8)
        return levels, content

    def _rows(self, page: Page, levels: U8, content: U8, dictionary: Values) -> Values:
        count, present = page.values, None
        if self._defined:
            if page.kind == DATA:
                require(page.level_encoding == RLE, "its levels are in an obsolete encoding")
                end = 4 + int.from_bytes(content[:4].tobytes(), "little")
                require(end <= len(content), "a page's levels are cut short")
                levels, content = content[4:end], content[end:]
            present = _integers(levels, self._defined.bit_length(), count) == self._defined
            count = int(np.count_nonzero(present))
        if page.encoding == PLAIN or not count:
            values = _plain(content, count)
        else:
            require(
                page.encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY) and len(content), "a page is malformed"
            )
            indices = _integers(content[1:], int(content[0]), count)
            require(indices.max() < len(dictionary.places), "a row is not in the dictionary")
            values = Values(dictionary.content, dictionary.places.take(indices, axis=0))
        if count == page.values:
            return values
        places = np.zeros((page.values, 2), np.int32)
        places[present] = values.places
        return Values(values.content, places)


def _integers(content: U8, width: int, count: int) -> I64:
    integers = np.empty(count, np.int64)
    require(width <= 32 and _unpack(content, width, integers), "a page's levels or indices are malformed")
    return integers


def _plain(content: U8, count: int) -> Values:
    places = np.empty((count, 2), np.int32)
    require(_find_values(content, places), "a page's values are cut short")
    return Values(content, places)


def _batches(rows: Values) -> Iterator[Batch]:
    offsets = offsets_of(rows.places[:, 1])
    for first, last in spans(offsets):
        data = np.empty(offsets[last] - offsets[first], np.uint8)
        _gather(rows.content, rows.places[first:last], data)
        yield Batch(data, offsets[first : last + 1] - offsets[first])


@kernel
def _unpack(content: U8, width: int, integers: I64) -> int:
    """Fill `integers` from Parquet's mix of repeated and bit-packed runs. Say whether there were enough."""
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
def _find_values(content: U8, places: I32) -> int:
    """Each value follows its length of four bytes. Say whether all lie inside the content."""
    at = 0
    for index in range(0, len(places), 2):
        if at + 4 > len(content):
            return 0
        length = content[at] | content[at + 1] << 8 | content[at + 2] << 16 | content[at + 3] << 24
        places[index], places[index + 1] = at + 4, length
        at += 4 + length
    return 1 if at <= len(content) else 0


@kernel
def _gather(content: U8, places: I32, data: U8) -> int:
    at = 0
    for index in range(0, len(places), 2):
        copy(data, at, content, places[index], places[index + 1])
        at += places[index + 1]
    return at
