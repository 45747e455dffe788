"""Between rank tables and merge lists: which pair makes each token, and which tokens no merge makes."""

from collections.abc import Sequence

import numpy as np

from bpe_scale.counting.table import Rows
from bpe_scale.runtime.kernels import I32, U32, inline, kernel
from bpe_scale.tokenizer.merger import (
    FAN,
    Merges,
    empty_merges,
    index_merges,
    insert,
    merge_chunk,
    work_size,
)
from bpe_scale.tokenizer.model import Model


def token_rows(tokens: Sequence[bytes | None], without: Sequence[int] = ()) -> Rows:
    """The tokens as rows whose counts are their ids."""
    kept = list(tokens)
    for id in without:
        kept[id] = None
    lengths = np.array([len(token) if token else 0 for token in kept], np.int64)
    ids = np.flatnonzero(lengths)
    data = np.frombuffer(b"".join(filter(None, kept)) + bytes(16), np.uint8)
    return Rows(data, np.cumsum(np.r_[0, lengths[ids]], dtype=np.int32), ids)


def merges_from_ranks(tokens: Sequence[bytes | None]) -> I32:
    """Rows of (left, right, id), by id, that act as tiktoken does on those ranks.

    tiktoken joins any two neighbours whose bytes are a token. Yet a token always comes from the same two:
    those that its own bytes end up as, and only shorter tokens take part in that. So go by length.
    """
    rows = token_rows(tokens)
    lengths = np.diff(rows.offsets)
    byte_ids = np.full(256, -1, np.int32)
    byte_ids[rows.data[rows.offsets[:-1][lengths == 1]]] = rows.counts[lengths == 1]
    order = np.argsort(lengths.clip(max=65535).astype(np.uint16), kind="stable").astype(np.int32)
    if lengths.max(initial=0) > 65535:
        order = np.argsort(lengths, kind="stable").astype(np.int32)
    growth = 0
    while True:
        merges, parts = empty_merges(len(tokens), growth), np.full((len(tokens), 3), -1, np.int32)
        merges.results[:], merges.bridges[:] = np.arange(len(tokens)), 1
        if _find_parts(merges, rows, order, byte_ids, *_scratch(rows), parts.ravel()):
            return parts[parts[:, 2] >= 0]
        growth += 1


def unreachable_tokens(model: Model) -> list[int]:
    """The ids, added tokens aside, whose bytes the merges alone turn into something else."""
    rows = token_rows(model.tokens, [added.id for added in model.rules.added])
    found = np.empty(len(rows.counts), np.int32)
    merges = index_merges(model.merges, len(model.tokens))
    return [*found[: _find_unreachable(merges, rows, model.byte_ids, *_scratch(rows), found)].tolist()]


def _scratch(rows: Rows) -> tuple[U32, I32]:
    longest = int(np.diff(rows.offsets).max(initial=0))
    return np.zeros(longest + FAN, np.uint32), np.zeros(work_size(longest), np.int32)


@inline
def _encode_row(merges: Merges, rows: Rows, row: int, byte_ids: I32, ids: U32, work: I32) -> int:
    """How many ids the row's bytes become; 0 if the model lacks one of them."""
    size = rows.offsets[row + 1] - rows.offsets[row]
    for at in range(size):
        id = byte_ids[rows.data[rows.offsets[row] + at]]
        if id < 0:
            return 0
        ids[at] = id
    return merge_chunk(merges, ids, 0, size, work)


@kernel
def _find_parts(
    merges: Merges, rows: Rows, order: I32, byte_ids: I32, ids: U32, work: I32, parts: I32
) -> int:
    for index in range(len(order)):
        id = rows.counts[order[index]]
        if _encode_row(merges, rows, order[index], byte_ids, ids, work) == 2:
            parts[3 * id], parts[3 * id + 1], parts[3 * id + 2] = ids[0], ids[1], id
            if not insert(merges, ids[0], ids[1], id):
                return 0
    return 1


@kernel
def _find_unreachable(merges: Merges, rows: Rows, byte_ids: I32, ids: U32, work: I32, found: I32) -> int:
    count = 0
    for row in range(len(rows.counts)):
        if _encode_row(merges, rows, row, byte_ids, ids, work) != 1 or ids[0] != rows.counts[row]:
            found[count] = rows.counts[row]
            count += 1
    return count
