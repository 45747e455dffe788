"""A text file's bytes as UTF-8, in blocks: decompressed, transcoded, and refused if they are not text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import pyarrow as pa

from bpe_scale.corpus import batch
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import MIB, POINTER_SIZES, Guard, Part, decoding, refuse_pointer
from bpe_scale.corpus.storage import REQUEST_BYTES, open_file, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.settings import Reading

EXPANSION = 4  # of compressed text, as a guess for the progress bar
HEAD_BYTES = 16 << 10  # what planning reads of a file
STREAM_MEMORY = 8 * MIB
CODEC_MEMORY = 12 * MIB  # with the usual window of 8 MiB
UTF8 = "utf-8", "utf-8-sig"
ENCODING_REMEDY = "Give its --encoding, such as cp1252 or utf-16"
WIDE_ASCII = re.compile(rb"(?:\xff\xfe|\xfe\xff)?\0{0,3}(?:(?:[\t-~]\0){4}|(?:[\t-~]\0\0\0){2})")
BINARY = re.compile(rb"PAR1\x15|ARROW1\0|\x1f\x8b\x08|\x28\xb5\x2f\xfd|PK\x03\x04|\xfd7zXZ\0|BZh[1-9]1AY&SY")

# What does not decode turns into bytes that are not UTF-8, so one later check finds its record and line.
codecs.register_error("bpe_scale.mark", lambda error: ("\udcff", error.end))


def _memory(shard: Shard) -> int:
    return STREAM_MEMORY + CODEC_MEMORY * bool(shard.codec) + 3 * REQUEST_BYTES * bool(shard.place.store)


def whole_file(shard: Shard) -> Part:
    size = shard.place.size
    return Part(shard, 0, size, size * (EXPANSION if shard.codec else 1), _memory(shard))


def byte_ranges(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    """Only plain UTF-8 can be entered midway."""
    size = shard.place.size
    count = round(size / task_bytes)
    if count < 2 or shard.codec or reading.encoding not in UTF8:
        return [whole_file(shard)]
    edges = [size * index // count for index in range(count + 1)]
    return [Part(shard, start, stop, stop - start, _memory(shard)) for start, stop in pairwise(edges)]


def blocks(
    shard: Shard,
    reading: Reading,
    start: int = 0,
    stop: int | None = None,
    request: int = REQUEST_BYTES,
    guard: Guard | None = None,
) -> Iterator[bytes]:
    """A file's text as UTF-8, unchecked. `start` and `stop` are for plain UTF-8 files."""

    def place() -> str:
        return f" near line {_last_line(shard):,}" if shard.codec else ""

    def raw() -> Iterator[bytes]:
        with decoding(shard, place):
            yield from _raw_blocks(shard, start, shard.place.size if stop is None else stop, request, guard)

    return raw() if reading.encoding in UTF8 else _transcoded(raw(), shard, reading.encoding)


def _raw_blocks(shard: Shard, start: int, stop: int, request: int, guard: Guard | None) -> Iterator[bytes]:
    # With what the last block left over, a block mostly fits a batch.
    size = min(batch.BATCH_BYTES * 7 // 8, request)

    def require_window(window: int) -> None:
        if guard and window > CODEC_MEMORY:
            what = f"its {shard.codec} window of {window // MIB}M"
            guard.require_memory(_memory(shard) + window, what)

    with open_file(shard.place) as file:
        stream = file.get_stream(start, stop - start)
        if shard.place.store:
            stream = pa.BufferedInputStream(stream, request)
        if shard.codec:
            with no_fork():
                from bpe_scale.corpus.compression import decompressed
            yield from decompressed(stream.read, shard.codec, size, require_window)
        else:
            while block := stream.read(min(size, stop - start)):
                yield block


def _last_line(shard: Shard) -> int:
    """Where a compressed file breaks off."""
    line = 1
    with suppress(pa.ArrowException, OSError):
        for block in _raw_blocks(shard, 0, shard.place.size, REQUEST_BYTES, None):
            line += block.count(b"\n")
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
    if shard.place.size in POINTER_SIZES and (shard.codec or reading.encoding not in UTF8):
        refuse_pointer(shard, read_bytes(shard.place, 0, 64))
    found = blocks(shard, reading, request=HEAD_BYTES)
    start = next(found, b"")
    if shard.codec and len(start) < min(HEAD_BYTES, batch.BATCH_BYTES // 2):
        next(found, None)  # if damage made the block short, this raises
    if shard.place.size in POINTER_SIZES:
        refuse_pointer(shard, start)
    return check_start(start, shard, reading)


def text_blocks(guard: Guard) -> Iterator[bytes]:
    """All of a file's text, with its start checked."""
    found = blocks(guard.shard, guard.reading, guard=guard)
    start = next(found, b"")
    if guard.shard.place.size in POINTER_SIZES:
        refuse_pointer(guard.shard, start)
    yield check_start(start, guard.shard, guard.reading)
    yield from found


def check_start(text: bytes, shard: Shard, reading: Reading) -> bytes:
    """Refuse what would pass for text and is not. Return it without its BOM."""
    if WIDE_ASCII.match(text) and "\0" not in (reading.document_separator or ""):
        raise BpeError(
            f"{shard.name}, line 1: zero bytes stand between the letters, as in UTF-16 or UTF-32. "
            "Give its --encoding, such as utf-16, or utf-16-le if it has no BOM."
        )
    if BINARY.match(text):
        raise BpeError(
            f"{shard.name} is compressed or binary, not text. Give it the suffix of its format, "
            "such as .parquet, .arrow, .gz or .zst, or name Parquet or Arrow with --format."
        )
    return text.removeprefix(codecs.BOM_UTF8)
