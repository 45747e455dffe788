"""UTF-8 inside kernels. An invalid byte reads as U+FFFD with a length of 1."""

import re

from bpe_scale.native.kernels import U8, inline

REPLACEMENT = 0xFFFD
INVALID = re.compile("[\udc80-\udcff]")  # such a byte in Python, as "surrogateescape" decodes it
POINT_BITS = 21  # enough for any code point


@inline
def decode(text: U8, at: int, end: int) -> tuple[int, int]:
    """The code point and length of the non-ASCII character at `at`. It may read three bytes past `end`."""
    lead, second, third = text[at], text[at + 1] ^ 0x80, text[at + 2] ^ 0x80
    if lead >> 4 == 0xE:
        point, length = (lead & 15) << 12 | second << 6 | third, 3
        valid = ((second | third) < 64) & (point >= 0x800) & (point >> 11 != 0x1B)
    elif lead >> 5 == 6:
        point, length = (lead & 31) << 6 | second, 2
        valid = (second < 64) & (point >= 0x80)
    else:
        fourth = text[at + 3] ^ 0x80
        point, length = (lead & 7) << 18 | second << 12 | third << 6 | fourth, 4
        valid = (lead >> 3 == 0x1E) & ((second | third | fourth) < 64) & (0x10000 <= point <= 0x10FFFF)
    return (point, length) if valid and at + length <= end else (REPLACEMENT, 1)


@inline
def character_at(text: U8, at: int, end: int) -> tuple[int, int]:
    return (text[at], 1) if text[at] < 0x80 else decode(text, at, end)


@inline
def character_before(text: U8, start: int, end: int) -> tuple[int, int]:
    at = end - 1
    while at > max(start, end - 4) and text[at] >> 6 == 2:
        at -= 1
    point, length = character_at(text, at, end)
    return (point, length) if length == end - at else (REPLACEMENT, 1)


@inline
def write_character(text: U8, at: int, point: int) -> int:
    """Return where it ends."""
    later = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    text[at] = 0xFF80 >> later | point >> 6 * later if later else point
    for byte in range(1, later + 1):
        text[at + byte] = 0x80 | point >> 6 * (later - byte) & 63
    return at + later + 1
