"""A Parquet column of byte arrays, from its pages straight to batches.

Arrow's reader takes a number of rows, whose size nobody knows beforehand when a dictionary repeats them.
Here the lengths come first, so memory is one page and the dictionary whatever the rows are, and text is
copied once. Columns in the rarer encodings go through Arrow.
"""

import io
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_scale.corpus import snappy
from bpe_scale.corpus.batch import Batch, offsets_of, spans
from bpe_scale.corpus.thrift import read_struct
from bpe_scale.runtime.budget import allocate
from bpe_scale.runtime.intrinsics import copy
from bpe_scale.runtime.kernels import I32, I64, U8, kernel

DATA, DICTIONARY, DATA_V2 = 0, 2, 3  # kinds of page
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
ENCODINGS = {
    "PLAIN",
    "PLAIN_DICTIONARY",
    "RLE_DICTIONARY",
    "RLE",
    "BIT_PACKED",
}  # the last two are for levels
CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI"}
BYTES_PER_ROW = 40  # in the arrays that describe a page's rows


class Page(NamedTuple):
    kind: int
    size: int
    stored: int  # its size as compressed
    crc: int | None
    values: int = 0  # nulls included
    encoding: int = PLAIN
    level_encoding: int = RLE
    level_start: int = 0  # where the definition levels start
    level_bytes: int = 0  # in version 2, the levels come first and are never compressed
    is_compressed: bool = True


class Values(NamedTuple):
    content: U8
    places: I32  # each value's start in the content, then its length


def can_read(chunk: Any) -> bool:
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.compression in CODECS
        and {*chunk.encodings} <= ENCODINGS
    )


def load_kernels() -> None:
    for needed in (snappy.expand, _unpack, _find_values, _gather):
        needed.load()


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise OSError(fault)


def _start(chunk: Any) -> int:
    """Some writers give a missing page the offset 0."""
    offsets = [offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset) if offset]
    return int(min(offsets, default=0))


def _page(fields: dict[int, Any]) -> Page:
    """The numbers are those of PageHeader in parquet.thrift."""
    page = Page(fields[1], fields[2], fields[3], fields.get(4))
    if page.kind == DATA:
        return page._replace(values=fields[5][1], encoding=fields[5][2], level_encoding=fields[5][3])
    if page.kind == DICTIONARY:
        return page._replace(values=fields[7][1])
    if page.kind == DATA_V2:
        own = fields[8]
        return page._replace(
            values=own[1],
            encoding=own[4],
            level_start=own[6],
            level_bytes=own[6] + own[5],
            is_compressed=own.get(7, True),
        )
    return page


def _headers(stream: Any, chunk: Any) -> Iterator[Page]:
    """After each, the caller reads its content or seeks past it."""
    left = chunk.num_values
    while left > 0:
        try:
            page = _page(read_struct(stream))
            sound = (
                0 <= page.level_start <= page.level_bytes <= min(page.stored, page.size)
                and page.stored <= chunk.total_compressed_size
                and page.size < 1 << 31
                and 0 <= page.values <= (page.size if page.kind == DICTIONARY else left)
            )
        except (KeyError, TypeError):
            sound = False
        _require(sound, "a page header is malformed")
        yield page
        left -= page.values * (page.kind != DICTIONARY)


def page_memory(file: Any, chunk: Any, most_pages: int | None) -> int:
    """What the dictionary and the largest of the first pages take together."""
    stream = io.BufferedReader(file, 16 << 10)
    stream.seek(_start(chunk))
    held = {False: 0, True: 0}
    for page in islice(_headers(stream, chunk), most_pages):
        memory = page.size + page.stored + BYTES_PER_ROW * page.values
        held[page.kind == DICTIONARY] = max(held[page.kind == DICTIONARY], memory)
        stream.seek(page.stored, io.SEEK_CUR)
    stream.detach()  # or it would close the file
    return sum(held.values())


class PageReader:
    """Reads chunks of one column. It keeps its two buffers, since fresh pages cost as much as filling them."""

    def __init__(self, file: Any, defined: int, buffer_size: int) -> None:
        """`defined` is the definition level of a value that is not null."""
        self._file, self._defined, self._buffer_size = file, defined, buffer_size
        self._spaces: dict[bool, U8] = {}  # by whether it is for dictionaries

    def batches(self, chunk: Any) -> Iterator[Batch]:
        stream = self._file.get_stream(_start(chunk), chunk.total_compressed_size)
        stream = io.BufferedReader(stream, self._buffer_size)
        dictionary = Values(np.empty(0, np.uint8), np.empty((0, 2), np.int32))
        for page in _headers(stream, chunk):
            levels, content = self._content(stream, page, chunk.compression)
            if page.kind == DICTIONARY:
                dictionary = _plain(content, page.values)
            elif page.kind in (DATA, DATA_V2):
                yield from _batches(self._rows(page, levels, content, dictionary))
            del levels, content  # so that a buffer that must grow is not held twice

    def _content(self, stream: Any, page: Page, codec: str) -> tuple[U8, U8]:
        """The levels of a version 2 page, and the rest decompressed."""
        size, key = page.size - page.level_bytes, page.kind == DICTIONARY
        codec = codec if page.is_compressed and size else "UNCOMPRESSED"
        _require(codec != "SNAPPY" or size <= 32 * page.stored, "a page header is malformed")
        start = size + snappy.SLACK if codec == "SNAPPY" else 0
        stop = start + page.stored
        if len(self._spaces.get(key, ())) < stop + snappy.SLACK:
            self._spaces[key] = allocate(
                2 * (stop + snappy.SLACK), np.uint8
            )  # the spare half stays untouched
        space = self._spaces[key]
        stored = space[start:stop]
        _require(stream.readinto(stored.data) == page.stored, "a page is cut short")
        _require(page.crc is None or zlib.crc32(stored.data) == page.crc % 2**32, "a page fails its checksum")
        levels, content = stored[page.level_start : page.level_bytes], stored[page.level_bytes :]
        if codec == "SNAPPY":
            sound = snappy.expand(space, size, start + page.level_bytes, stop, snappy.ELEMENTS)
            _require(sound, "a page does not decompress")
            content = space[:size]
        elif codec != "UNCOMPRESSED":
            buffer = pa.decompress(content, size, codec.lower(), memory_pool=pa.system_memory_pool())
            content = np.frombuffer(buffer, np.uint8)
        return levels, content

    def _rows(self, page: Page, levels: U8, content: U8, dictionary: Values) -> Values:
        count, present = page.values, None
        if self._defined:
            if page.kind == DATA:
                _require(page.level_encoding == RLE, "its levels are in an obsolete encoding")
                end = 4 + int.from_bytes(content[:4].tobytes(), "little")
                levels, content = content[4:end], content[end:]
            present = _integers(levels, self._defined.bit_length(), count) == self._defined
            count = int(np.count_nonzero(present))
        if page.encoding == PLAIN or not count:
            values = _plain(content, count)
        else:
            _require(
                page.encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY) and len(content), "a page is malformed"
            )
            indices = _integers(content[1:], int(content[0]), count)
            _require(indices.max() < len(dictionary.places), "a row is not in the dictionary")
            values = Values(dictionary.content, dictionary.places.take(indices, axis=0))
        if count == page.values:
            return values
        places = np.zeros((page.values, 2), np.int32)
        places[present] = values.places
        return Values(values.content, places)


def _integers(content: U8, width: int, count: int) -> I64:
    integers = np.empty(count, np.int64)
    _require(width <= 32 and _unpack(content, width, integers), "a page's levels or indices are cut short")
    return integers


def _plain(content: U8, count: int) -> Values:
    places = np.empty((count, 2), np.int32)
    _require(_find_values(content, places), "a page's values are cut short")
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
        count = min((header >> 1) * (8 if is_packed else 1), len(integers) - filled)
        if at + ((count if is_packed else 1) * width + 7) // 8 > len(content):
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
