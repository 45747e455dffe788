"""Where in a text each of its tokens came from."""

from collections.abc import Iterator, Sequence

import numpy as np

from bpe_scale.encoding.missing import missing_places
from bpe_scale.model.model import Model
from bpe_scale.native.kernels import I32, I64
from bpe_scale.splitting.chunks import ORDINARY, Chunks


def sections(chunks: Chunks) -> Iterator[tuple[int, int, int]]:
    """Each section's start and end, and its added token or ORDINARY."""
    ends = chunks.section_ends[: chunks.sizes.sections].tolist()
    return zip([0, *ends], ends, chunks.section_tokens.data, strict=False)


def character_edges(text: bytes) -> I64:
    """Where each character starts, and then the text's end. An invalid byte is a character."""
    characters = text.decode(errors="surrogateescape")
    return np.cumsum([0, *(len(character.encode(errors="surrogateescape")) for character in characters)])


def token_spans(
    model: Model, ids: list[int], chunks: Chunks, logs: Sequence[I32], parse_special: bool
) -> tuple[I64, I64]:
    """The start and end of each token, in the bytes that the splitter was given; see `Splitter.trace`."""
    spans = model.family.spans(model, ids, chunks, parse_special)
    starts, ends = _spans(model, ids, chunks) if spans is None else np.array(spans, np.int64).reshape(-1, 2).T
    for edits in reversed(logs):
        starts, ends = _undo(edits, starts, ends)
    return starts, ends


def in_characters(text: str, utf8: bytes, starts: I64, ends: I64) -> tuple[I64, I64]:
    """A token that holds part of a character covers all of it."""
    if len(utf8) == len(text):
        return starts, ends
    data = np.frombuffer(utf8, np.uint8)
    leads = np.flatnonzero(data >> 6 != 2)
    places = np.arange(len(leads) + 1)
    if len(leads) < len(text):  # each pair of surrogates has become one character
        units = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4") >> 10
        seconds = np.flatnonzero((units[:-1] == 0xD800 >> 10) & (units[1:] == 0xDC00 >> 10)) + 1
        places = np.delete(np.arange(len(text) + 1), seconds)
    leads = np.append(leads, len(utf8))  # an empty span may start at the very end
    return places[leads.searchsorted(starts, "right") - 1], places[leads.searchsorted(ends)]


def _spans(model: Model, ids: list[int], chunks: Chunks) -> tuple[I64, I64]:
    """Tokens tile the split text, dropped bytes aside: an added one is its section, any other its bytes."""
    count, remaining = chunks.sizes.sections, iter(ids)
    section_ends, dropped = chunks.section_ends[:count], missing_places(model.byte_ids, chunks)
    kept_ends = section_ends - dropped.searchsorted(section_ends)
    edges, lengths = [0], model.lengths.data
    for end, token in zip(kept_ends.data, chunks.section_tokens[:count].data, strict=True):
        while edges[-1] < end:
            length = lengths[next(remaining)]
            edges.append(edges[-1] + length if token == ORDINARY else end)
    starts, ends = np.array(edges[:-1], np.int64), np.array(edges[1:], np.int64)
    kept_before = dropped - np.arange(len(dropped))  # [dropped byte] -> how many bytes before it stay
    return starts + kept_before.searchsorted(starts, "right"), ends + kept_before.searchsorted(ends)


def _undo(edits: I32, starts: I64, ends: I64) -> tuple[I64, I64]:
    """Carry spans back through one step. A span that reaches into an edit covers all that it replaced."""
    old_start, old_end, new_start, new_end = np.vstack([np.full(4, -1), edits]).T
    at = new_start.searchsorted(starts, "right") - 1
    starts = np.where(starts < new_end[at], old_start[at], starts - new_end[at] + old_end[at])
    at = new_start.searchsorted(ends) - 1
    return starts, np.maximum(ends - new_end[at], 0) + old_end[at]
