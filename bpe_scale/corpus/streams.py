"""A text file's bytes as UTF-8, in blocks: decompressed, transcoded, and refused if they are not text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import pyarrow as pa

from bpe_scale.corpus import batch
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, POINTER_SIZES, Part, decoding, refuse_pointer
from bpe_scale.corpus.storage import REQUEST_BYTES, open_file, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading

EXPANSION = 4  # of compressed text, as a guess for the progress bar
HEAD_BYTES = 16 << 10  # what planning reads of a file
STREAM_MEMORY = 8 * MIB
CODEC_MEMORY = 12 * MIB  # zstd's window is 8 MiB up to level 19
UTF8 = "utf-8", "utf-8-sig"
ENCODING_REMEDY = "Give its --encoding, such as cp1252 or utf-16"
WIDE_ASCII = re.compile(rb"(?:\xff\xfe|\xfe\xff)?\0{0,3}(?:(?:[\t-~]\0){4}|(?:[\t-~]\0\0\0){2})")

# What does not decode turns into bytes that are not UTF-8, so one later check finds its record and line.
codecs.register_error("bpe_scale.mark", lambda error: ("\udcff", error.end))


def byte_ranges(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    """Only plain UTF-8 can be entered midway."""
    size = shard.place.size
    memory = STREAM_MEMORY + CODEC_MEMORY * bool(shard.codec) + 3 * REQUEST_BYTES * bool(shard.place.store)
    if shard.codec or reading.encoding not in UTF8:
        return [Part(shard, 0, size, size * (EXPANSION if shard.codec else 1), memory)]
    count = max(round(size / task_bytes), 1)
    edges = [size * index // count for index in range(count + 1)]
    return [Part(shard, start, stop, stop - start, memory) for start, stop in pairwise(edges)]


def blocks(
    shard: Shard, reading: Reading, start: int = 0, stop: int | None = None, request: int = REQUEST_BYTES
) -> Iterator[bytes]:
    """A file's text as UTF-8, unchecked. `start` and `stop` are for plain UTF-8 files."""
    raw = _raw_blocks(shard, start, shard.place.size if stop is None else stop, request)
    return raw if reading.encoding in UTF8 else _transcoded(raw, shard, reading.encoding)


@contextmanager
def _stream(shard: Shard, start: int, stop: int, request: int) -> Iterator[Any]:
    with open_file(shard.place) as file:
        stream = file.get_stream(start, stop - start)
        if shard.place.store:
            stream = pa.BufferedInputStream(stream, request)
        yield pa.CompressedInputStream(stream, shard.codec) if shard.codec else stream


def _raw_blocks(shard: Shard, start: int, stop: int, request: int) -> Iterator[bytes]:
    size = min(
        batch.BATCH_BYTES * 7 // 8, request
    )  # with what the last block left over, it mostly fits a batch
    sound = 0

    def place() -> str:
        return f" near line {_last_line(shard, sound):,}" if shard.codec else ""

    with decoding(shard, place), _stream(shard, start, stop, request) as stream:
        while block := stream.read(size if shard.codec else min(size, stop - start)):
            sound += len(block)
            yield block


def _last_line(shard: Shard, sound: int) -> int:
    """Where a compressed file breaks off. A failed read gives nothing, so past `sound` each is one byte."""
    line = 1
    with suppress(pa.ArrowException, OSError), _stream(shard, 0, shard.place.size, REQUEST_BYTES) as stream:
        while block := stream.read(min(max(sound, 1), MIB)):
            line, sound = line + block.count(b"\n"), sound - len(block)
    return line


def _transcoded(raw: Iterator[bytes], shard: Shard, encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(raw, encoding, "bpe_scale.mark"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise BpeError(
            f"{shard.name} is not {encoding} ({error}). Give its --encoding, such as utf-8 or utf-16-le."
        ) from None


def head(shard: Shard, reading: Reading) -> bytes:
    """The start of a file's text, for planning."""
    if shard.place.size in POINTER_SIZES:
        refuse_pointer(shard, read_bytes(shard.place, 0, 64))
    return check_start(next(blocks(shard, reading, request=HEAD_BYTES), b""), shard, reading)


def check_start(text: bytes, shard: Shard, reading: Reading) -> bytes:
    """Refuse what would pass for text and is not. Return it without its BOM."""
    if WIDE_ASCII.match(text) and "\0" not in (reading.document_separator or ""):
        raise BpeError(
            f"{shard.name}, line 1: zero bytes stand between the letters, as in UTF-16 or UTF-32. "
            "Give its --encoding, such as utf-16, or utf-16-le if it has no BOM."
        )
    if text.startswith((b"PAR1\x15", b"ARROW1\0", b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"PK\3\4")):
        raise BpeError(
            f"{shard.name} is compressed or binary, not text. Give it the suffix of its format, "
            "such as .parquet, .arrow, .gz or .zst."
        )
    return text.removeprefix(codecs.BOM_UTF8)
