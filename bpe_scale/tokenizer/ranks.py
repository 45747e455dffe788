"""Between rank tables and merge lists: which pair makes each token, and which tokens no merge makes."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bpe_scale.native.kernels import I32, I64, U8, U32, kernel
from bpe_scale.tables.counts import token_rows
from bpe_scale.tokenizer.merger import GONE, Merges, empty_merges, index_merges, insert, merge_all
from bpe_scale.tokenizer.model import Model

LACKING = GONE - 1  # stands for a byte that has no id; no merge takes it


def merges_from_ranks(tokens: Sequence[bytes | None]) -> I32:
    """Rows of (left, right, id), by id, that act as tiktoken does on those ranks.

    tiktoken joins any two neighbours whose bytes are a token. Yet a token always comes from the same two:
    those that its own bytes end up as, and only shorter tokens take part in that. So go by length.
    """
    rows = token_rows(tokens)
    lengths = np.diff(rows.offsets)
    byte_ids = np.full(256, -1, np.int32)
    byte_ids[rows.data[rows.offsets[:-1][lengths == 1]]] = rows.counts[lengths == 1]
    order = np.argsort(lengths.astype(np.min_scalar_type(lengths.max(initial=0))), kind="stable")
    by_length = [same for same in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(same)]
    merges, parts = empty_merges(len(tokens)), np.full((len(tokens), 3), -1, np.int32)
    merges.results[:], merges.bridges[:] = np.arange(len(tokens)), 1
    for same in by_length:
        size = lengths[same[0]]
        data = sliding_window_view(rows.data, size)[rows.offsets[same]]
        ids, offsets = _merged(merges, byte_ids, data, np.arange(len(same) + 1) * size)
        _insert_parts(merges, ids, offsets, rows.counts[same], parts.ravel())
    return parts[parts[:, 2] >= 0]


def unreachable_tokens(model: Model) -> list[int]:
    """The ids, added tokens aside, whose bytes the merges alone turn into something else."""
    rows = token_rows(model.tokens, [added.id for added in model.rules.added])
    merges = index_merges(model.merges, len(model.tokens))
    ids, offsets = _merged(merges, model.byte_ids, rows.data[: rows.offsets[-1]], rows.offsets)
    return [*rows.counts[(np.diff(offsets) != 1) | (ids[offsets[:-1]] != rows.counts)].tolist()]


def _merged(merges: Merges, byte_ids: I32, data: U8, offsets: I32 | I64) -> tuple[U32, I32]:
    """The ids that rows of bytes become, and their offsets."""
    ids, offsets = np.empty(data.size + 1, np.uint32), offsets.astype(np.int32)
    ids[:-1] = np.where(byte_ids < 0, LACKING, byte_ids).take(data.ravel())
    merge_all(merges, ids, offsets)
    return ids, offsets


@kernel
def _insert_parts(merges: Merges, ids: U32, offsets: I32, tokens: I64, parts: I32) -> int:
    """Add a merge for each token whose row is two ids."""
    for row in range(len(tokens)):
        at, id = offsets[row], tokens[row]
        if offsets[row + 1] - at == 2 and max(ids[at], ids[at + 1]) != LACKING:
            parts[3 * id], parts[3 * id + 1], parts[3 * id + 2] = ids[at], ids[at + 1], id
            insert(merges, ids[at], ids[at + 1], id)
    return 0
