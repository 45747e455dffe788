"""Decompressing a file of any number of frames (gzip's members, xz's streams), in blocks of bounded size.

The libraries' file objects will not do: Arrow's refuses padding and long windows, and those of `lzma` and
`bz2` end without a word at a later frame that they cannot read.
"""

import bz2
import lzma
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from zlib_ng import zlib_ng as zlib  # the standard module is a third slower than Arrow's reader

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

USUAL_WINDOW_LOG = 23  # 8 MiB: zstd up to level 19, and xz up to its default level
LARGEST_WINDOW_LOG = 31
HEADER_BYTES = 2048  # enough of a frame to tell its window
INPUT_BYTES = 64 << 10
PADDED = "gzip", "xz"  # zeros may follow their frames
ERRORS: tuple[Any, ...] = zlib.error, lzma.LZMAError, zstd.ZstdError, OSError


def _decompressor(codec: str, window_log: int = LARGEST_WINDOW_LOG) -> Any:
    if codec == "zstd":
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: window_log})
    if codec == "xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=(1 << window_log) + (1 << 20))
    return bz2.BZ2Decompressor() if codec == "bz2" else zlib.decompressobj(zlib.MAX_WBITS | 32)


def _window(codec: str, header: bytes) -> int:
    """The least limit, as a power of two, under which the library takes a frame that starts so."""
    for window_log in range(USUAL_WINDOW_LOG, LARGEST_WINDOW_LOG):
        with suppress(*ERRORS):
            _decompressor(codec, window_log).decompress(header, 1)
            return 1 << window_log
    return 1 << LARGEST_WINDOW_LOG


def decompressed(
    read: Callable[[int], bytes], codec: str, size: int, require_window: Callable[[int], None]
) -> Iterator[bytes]:
    """Blocks of `size` bytes, and a shorter last one. Damage raises OSError, after the text before it.

    A window takes memory only as it fills, so `require_window` is called once a frame outgrows the usual one.
    """
    held: list[bytes] = []
    room, data = size, read(INPUT_BYTES)
    try:
        while data:
            if len(data) < HEADER_BYTES:
                data += read(INPUT_BYTES)
            frame, header, filled = _decompressor(codec), data[:HEADER_BYTES], 0
            while not frame.eof:
                text = frame.decompress(data, room)
                data = getattr(frame, "unconsumed_tail", b"")  # only zlib hands its input back
                if not (text or data or frame.eof or (data := read(INPUT_BYTES))):
                    raise OSError("it ends within a compressed frame")
                if filled <= 1 << USUAL_WINDOW_LOG < filled + len(text):
                    require_window(_window(codec, header))
                held.append(text)
                filled, room = filled + len(text), room - len(text)
                if not room:
                    yield b"".join(held)
                    held, room = [], size
            data = frame.unused_data or read(INPUT_BYTES)
            while codec in PADDED and data.startswith(b"\0"):
                data = data.lstrip(b"\0") or read(INPUT_BYTES)
    except ERRORS as error:
        if room < size:
            yield b"".join(held)
        raise OSError(str(error)) from None
    if room < size:
        yield b"".join(held)
