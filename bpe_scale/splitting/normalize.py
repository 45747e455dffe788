"""Unicode normalization form C, by the tables of Unicode 9.0, which the `tokenizers` library uses.

Nearly all text is in that form already. So vector compares pass over the bytes that cannot matter, a quick
check clears most of the rest, and the text is copied only if something changes. Invalid bytes stay.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bpe_scale.native.intrinsics import bytes_at_least, bytes_equal, copy, lowest_bit
from bpe_scale.native.kernels import I32, I64, U8, inline, kernel
from bpe_scale.splitting.chunks import (
    ORDINARY,
    Chunks,
    Rewriting,
    character_at,
    character_before,
    note_edit,
    pieces_as_chunks,
)
from bpe_scale.splitting.pattern.scan import PADDING, decode

MOST_GROWTH = 3  # of a text's bytes under NFC

# The bits of a code point's facts. Those from PARTS_SHIFT up say where in `parts` it is spelt out, or are 0.
CLASS = 0xFF  # its combining class; 0 for a starter
JOINS = 0x100  # it may move or compose to the left, so it belongs with the character before
CHANGES = 0x200  # it may change even where the classes are in order
PARTS_SHIFT = 10

# A Hangul syllable is a lead, a vowel and perhaps a tail. Tail 0 is none.
SYLLABLE, LEAD, VOWEL, TAIL = 0xAC00, 0x1100, 0x1161, 0x11A7
LEADS, VOWELS, TAILS = 19, 21, 28
SYLLABLES = LEADS * VOWELS * TAILS


class Forms(NamedTuple):
    facts: I32  # [code point]
    parts: I32  # full decompositions, each ended by 0
    pairs: I64  # first << 42 | second << 21 | their composition, sorted


@functools.cache
def load_forms() -> Forms:
    table = json.loads(Path(__file__).with_name("nfc.json").read_bytes())
    facts = np.zeros(0x110000, np.int32)
    points, classes = np.array(table["classes"]).T
    facts[points] = classes | JOINS
    first, second, composed = np.array(table["compositions"], np.int64).T
    facts[np.r_[second, VOWEL : VOWEL + VOWELS, TAIL + 1 : TAIL + TAILS]] |= JOINS | CHANGES
    parts, stable = [0], set(composed.tolist())
    for point, *spelling in table["decompositions"]:
        facts[point] |= (
            len(parts) << PARTS_SHIFT | facts[spelling[0]] & JOINS | CHANGES * (point not in stable)
        )
        parts += *spelling, 0
    return Forms(facts, np.array(parts, np.int32), first << 42 | second << 21 | composed)


@inline
def _suspects(text: U8, block: int) -> int:
    """The lead bytes from U+0300 on, less those of Cyrillic, Han and Hangul, which never start a change."""
    cyrillic = bytes_at_least(text, block, 0xD0) & ~bytes_at_least(text, block, 0xD2)
    eastern = bytes_at_least(text, block, 0xE4) & ~bytes_at_least(text, block, 0xEF)
    mixed = bytes_equal(text, block, 0xEA)  # U+A000 to U+AFFF has marks as well as Hangul
    return bytes_at_least(text, block, 0xCC) & ~(cyrillic | eastern) | mixed


@inline
def _quick_check(facts: I32, text: U8, at: int, end: int) -> int:
    """Pass the character at `at` and those that join it. Return their end << 1 | whether they may change."""
    character = decode(text, at, end)
    fact, unsure, last = facts[character >> 3], 0, 0
    while True:
        unsure |= (fact & CHANGES != 0) | (fact & CLASS < last)
        at, last = at + (character & 7), fact & CLASS
        if at == end or text[at] < 0xCC or character & 7 == 1:  # nothing joins an invalid byte
            break
        character = decode(text, at, end)
        fact = facts[character >> 3]
        if not fact & JOINS:
            break
    return int(at << 1 | unsure)


@inline
def _decompose(forms: Forms, text: U8, at: int, end: int, points: I32) -> int:
    """Hangul syllables stay whole: they would only compose again."""
    count = 0
    while at < end:
        character = character_at(text, at, end)
        at += character & 7
        part = forms.facts[character >> 3] >> PARTS_SHIFT
        if not part:
            points[count] = character >> 3
            count += 1
        while forms.parts[part]:
            points[count] = forms.parts[part]
            count, part = count + 1, part + 1
    return count


@inline
def _reorder(facts: I32, points: I32, count: int) -> None:
    """Sort each run of marks by class, stably. A pass for each class keeps a huge run linear."""
    start = 0
    while start < count:
        end = start
        while end < count and facts[points[end]] & CLASS:
            end += 1
        length, wanted = end - start, 0
        copy(points, count, points, start, length)
        while start < end:
            following = CLASS
            for at in range(count, count + length):
                found = facts[points[at]] & CLASS
                if found == wanted:
                    points[start] = points[at]
                    start += 1
                elif found > wanted:
                    following = min(following, found)
            wanted = following
        start = end + 1


@inline
def _composition(pairs: I64, first: int, second: int) -> int:
    """0 if there is none."""
    if 0 <= first - LEAD < LEADS and 0 <= second - VOWEL < VOWELS:
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TAILS
    if 0 <= first - SYLLABLE < SYLLABLES and (first - SYLLABLE) % TAILS == 0 and 0 < second - TAIL < TAILS:
        return first + second - TAIL
    key, low, size = first << 21 | second, 0, len(pairs)
    while size > 1:
        half = size >> 1
        low, size = low + half * (pairs[low + half] >> 21 <= key), size - half
    return pairs[low] & 0x1FFFFF if pairs[low] >> 21 == key else 0


@inline
def _compose(forms: Forms, points: I32, count: int) -> int:
    kept, starter, last = 0, -1, 0
    for at in range(count):
        point = points[at]
        found = forms.facts[point] & CLASS
        reaches = starter >= 0 and (starter == kept - 1 or last < found)
        composed = _composition(forms.pairs, points[starter], point) if reaches else 0
        if composed:
            points[starter] = composed
        else:
            points[kept], last, starter = point, found, starter if found else kept
            kept += 1
    return kept


@inline
def _write(points: I32, count: int, text: U8, at: int) -> int:
    for index in range(count):
        point = points[index]
        later = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        text[at] = 0xFF80 >> later | point >> 6 * later if later else point
        for byte in range(1, later + 1):
            text[at + byte] = 0x80 | point >> 6 * (later - byte) & 63
        at += later + 1
    return at


@inline
def _rewrite(forms: Forms, chunks: Chunks, start: int, end: int, target: U8, at: int) -> int:
    """Write the form of text[start:end] at target[at]. Return its end, or 0 if it is the same text."""
    points = chunks.starts  # unused until the patterns run
    count = _decompose(forms, chunks.text, start, end, points)
    _reorder(forms.facts, points, count)
    stop = _write(points, _compose(forms, points, count), target, at)
    changed = stop - at != end - start
    for byte in range(min(stop - at, end - start)):
        changed |= target[at + byte] != chunks.text[start + byte]
    return stop if changed else 0


@kernel
def normalize(forms: Forms, chunks: Chunks, rewriting: Rewriting) -> int:
    """Put each ordinary piece in NFC."""
    text, pieces = chunks.text, chunks.sizes.pieces
    size = chunks.starts[pieces]
    start = copied = shift = 0  # text[:copied] is rewritten, and has become `shift` bytes longer
    for piece in range(pieces):
        end = chunks.piece_ends[piece]
        at = start if chunks.piece_tokens[piece] == ORDINARY else end
        while at < end:
            found = _suspects(text, at)
            if not found:
                at += 64
                continue
            first = at + lowest_bit(found)
            if first >= end:
                break
            checked = _quick_check(forms.facts, text, first, end)
            at = checked >> 1
            if not checked & 1:
                continue
            if first > start and forms.facts[decode(text, first, end) >> 3] & JOINS:
                before = character_before(text, start, first)
                first -= before & 7 if before & 7 > 1 or before >> 3 < 0x80 else 0  # unless it is invalid
            if size + max(shift, 0) + MOST_GROWTH * (at - first) + PADDING > len(text):
                return len(text)
            stop = _rewrite(forms, chunks, first, at, rewriting.text, first + shift)
            if stop:
                copy(rewriting.text, copied + shift, text, copied, first - copied)
                note_edit(rewriting.edits, first, at, first + shift, stop)
                copied, shift = at, stop - at
        chunks.piece_ends[piece], start = end + shift, end
    copy(text, copied + shift, text, copied, size - copied if shift else 0)
    copy(text, 0, rewriting.text, 0, copied + shift)
    pieces_as_chunks(chunks, pieces)
    return 0
