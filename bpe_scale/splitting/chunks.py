"""A batch of text on its way to chunks, and the simple steps that act on it in place.

Documents are cut into pieces at added tokens, and pieces into chunks by the patterns. A step returns 0,
or, where it runs out of room, a capacity to try instead.
"""

from typing import NamedTuple

from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, U8, inline, kernel
from bpe_scale.native.records import record
from bpe_scale.splitting.pattern.scan import PADDING, REPLACEMENT, decode

ORDINARY = -1
SPACE = 0x20


@record
class Sizes:
    """How much of the arrays of `Chunks` is in use."""

    pieces: int = 0
    chunks: int = 0
    documents: int = 0


class Chunks(NamedTuple):
    """A splitter's own arrays. The same object comes back until they are resized, so callers can bind it."""

    text: U8  # the text after NFC and prefix spaces, then at least PADDING readable bytes
    starts: I32  # each chunk's start, then the text's end; chunks tile the text and stay inside a piece
    piece_ends: I32  # where each piece ends; pieces tile the text and are never empty
    piece_tokens: I32  # the id that stands for the whole piece (an added token), or ORDINARY
    document_ends: I32  # how many pieces there are up to each document's end
    sizes: Sizes


class Rewriting(NamedTuple):
    """Where a step that changes the text works."""

    text: U8  # as long as Chunks.text
    edits: I32  # empty, or a count and then rows of (old start, old end, new start, new end), left to right


@inline
def character_at(text: U8, at: int, end: int) -> int:
    """The code point << 3 | the length of any character. An invalid byte is U+FFFD."""
    return text[at] << 3 | 1 if text[at] < 0x80 else decode(text, at, end)


@inline
def character_before(text: U8, start: int, end: int) -> int:
    at = end - 1
    while at > max(start, end - 4) and text[at] >> 6 == 2:
        at -= 1
    character = character_at(text, at, end)
    return character if character & 7 == end - at else REPLACEMENT << 3 | 1


@inline
def note_edit(edits: I32, old_start: int, old_end: int, new_start: int, new_end: int) -> None:
    if len(edits):
        at = 1 + 4 * edits[0]
        edits[at], edits[at + 1], edits[at + 2], edits[at + 3] = old_start, old_end, new_start, new_end
        edits[0] += 1


@inline
def pieces_as_chunks(chunks: Chunks, pieces: int) -> None:
    """Until the first pattern runs, each piece is one chunk."""
    chunks.sizes.pieces = chunks.sizes.chunks = pieces
    chunks.starts[0] = 0
    copy(chunks.starts, 1, chunks.piece_ends, 0, pieces)


@kernel
def open_documents(chunks: Chunks) -> int:
    """Make a piece of each document that has text. Before this, `document_ends` holds places in the text."""
    pieces = start = 0
    for document in range(chunks.sizes.documents):
        end = chunks.document_ends[document]
        if end > start:
            chunks.piece_ends[pieces], chunks.piece_tokens[pieces] = end, ORDINARY
            pieces += 1
        chunks.document_ends[document], start = pieces, end
    pieces_as_chunks(chunks, pieces)
    return 0


@kernel
def prefix_spaces(chunks: Chunks, rewriting: Rewriting) -> int:
    """Put a space before each chunk of ordinary text that does not start with one."""
    text, starts, piece_ends, piece_tokens, _, sizes = chunks
    size = starts[sizes.chunks]
    if size + sizes.chunks + PADDING > len(text):
        return int(size + sizes.chunks)
    piece = written = 0
    for chunk in range(sizes.chunks):
        start, end = starts[chunk], starts[chunk + 1]
        starts[chunk] = written
        if piece_tokens[piece] == ORDINARY and text[start] != SPACE:
            note_edit(rewriting.edits, start, start, written, written + 1)
            rewriting.text[written] = SPACE
            written += 1
        copy(rewriting.text, written, text, start, end - start)
        written += end - start
        if end == piece_ends[piece]:
            piece_ends[piece] = written
            piece += 1
    starts[sizes.chunks] = written
    copy(text, 0, rewriting.text, 0, written)
    return 0
