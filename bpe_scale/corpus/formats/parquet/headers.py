"""What a Parquet file says of its column chunks and pages. The numbers are those of parquet.thrift.

pyarrow shows no page headers, and its view of a chunk aborts the process if the chunk's entry is damaged.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bpe_scale.corpus.formats.parquet.thrift import ABSENT, paths, pick
from bpe_scale.native.kernels import I64

DATA, DICTIONARY, DATA_V2 = 0, 2, 3  # kinds of page
PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, RLE_DICTIONARY = 0, 2, 3, 4, 8
BYTES_PER_ROW = 40  # in the arrays that describe a page's rows
LONGEST_HEADER = 16 << 20  # as in Arrow; its statistics may hold whole values

COLUMN_CHUNK = int(paths("4.1")[0])
CHUNK_FIELDS = paths(*(f"4.1.3.{field}" for field in (1, 2, 4, 5, 6, 7, 9, 11)))
PAGE_FIELDS = paths("1", "2", "3", "4", "5.1", "5.2", "5.3", "7.1", "8.1", "8.4", "8.5", "8.6", "8.7")


class Chunk(NamedTuple):
    """One column of one row group."""

    type: int
    encodings: int  # a bit for each
    codec: int
    values: int  # nulls included
    size: int
    stored: int  # its size as compressed
    data_offset: int
    dictionary_offset: int

    @property
    def start(self) -> int:
        """Some writers give a missing page the offset 0."""
        return min((offset for offset in (self.dictionary_offset, self.data_offset) if offset > 0), default=0)


class Page(NamedTuple):
    kind: int
    size: int
    stored: int
    crc: int | None
    values: int = 0
    encoding: int = PLAIN
    level_encoding: int = RLE
    level_start: int = 0  # where the definition levels start
    level_bytes: int = 0  # in version 2, the levels come first and are never compressed
    is_compressed: bool = True

    @property
    def memory(self) -> int:
        return self.size + self.stored + BYTES_PER_ROW * self.values


def require(condition: object, fault: str) -> None:
    if not condition:
        raise OSError(fault)


def chunk_table(footer: bytes, groups: int, columns: int) -> I64:
    """The fields of a Chunk, by row group and column."""
    length, table = pick(footer, CHUNK_FIELDS, (groups, columns), COLUMN_CHUNK)
    require(length, "its footer is malformed")
    return table


def as_chunks(rows: I64, file_size: int) -> list[Chunk]:
    chunks = [Chunk(*row) for row in rows.tolist()]
    for chunk in chunks:
        sound = min(chunk.values, chunk.size, chunk.stored) >= 0 and chunk.start + chunk.stored <= file_size
        require(sound and max(chunk.values, chunk.size) < 1 << 48, "its footer is malformed or encrypted")
    return chunks


def page_headers(stream: Any, chunk: Chunk) -> Iterator[Page]:
    """From a buffered stream. After each, the caller reads the page's content or seeks past it."""
    left = chunk.values
    while left > 0:
        page = _page(*_next_header(stream))
        require(
            0 <= page.level_start <= page.level_bytes <= min(page.stored, page.size)
            and page.stored <= chunk.stored
            and page.size < 1 << 31
            and 0 <= page.values <= (page.size if page.kind == DICTIONARY else left),
            "a page header is malformed",
        )
        yield page
        left -= page.values * (page.kind != DICTIONARY)


def _next_header(stream: Any) -> list[int]:
    content = bytearray()
    while (ahead := stream.peek()) and len(content) < LONGEST_HEADER:
        content += ahead
        length, fields = pick(content, PAGE_FIELDS)
        stream.read(len(ahead) - (len(content) - length if length else 0))
        if length:
            return fields.tolist()  # type: ignore[no-any-return]
    raise OSError("a page is missing or its header is malformed")


def _page(kind: int, size: int, stored: int, crc: int, *own: int) -> Page:
    page = Page(kind, size, stored, None if crc == ABSENT else crc)
    if kind == DATA:
        return page._replace(values=own[0], encoding=own[1], level_encoding=own[2])
    if kind == DICTIONARY:
        return page._replace(values=own[3])
    if kind == DATA_V2:
        values, encoding, definitions, repetitions, is_compressed = own[4:]
        return Page(
            *page[:4], values, encoding, RLE, repetitions, repetitions + definitions, is_compressed != 0
        )
    return page
