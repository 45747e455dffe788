"""A model with only some of its tokens."""

import dataclasses
import json

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.model.model import Model, merge_ranks, ties_of
from bpe_scale.native.kernels import I64

ID_MAP = "id_map.json"


def oldest_ids(model: Model, vocab_size: int) -> I64:
    """The `vocab_size` ids that are left when the newest merges' tokens go.

    The alphabet stays. Learning is greedy, so for a model that we trained this is the model that the
    smaller size gives.
    """
    excess = len(model.tokens) - vocab_size
    if excess <= 0:
        return np.arange(len(model.tokens))
    added = {token.id for token in model.rules.added}
    if model.ignore_merges:  # a token need have no merge, and its id tells its age
        by_age = [id for id, token in enumerate(model.tokens) if token and len(token) > 1]
    else:
        by_age = [*dict.fromkeys(model.merges[:, 2].tolist())]
    by_age = [id for id in by_age if id not in added]
    if excess > len(by_age):
        raise BpeError(
            f"--vocab-size {vocab_size} is too small: with no merges, this model still has "
            f"{len(model.tokens) - len(by_age):,} ids. Give at least that."
        )
    return np.delete(np.arange(len(model.tokens)), by_age[-excess:])


def id_map(ids: I64) -> bytes:
    """The content of ID_MAP: a list that has each token's old id at its new one."""
    return (json.dumps(ids.tolist()) + "\n").encode()


def subset(model: Model, ids: I64) -> Model:
    """The model with those ids alone, numbered in that order, and with the merges among them."""
    kept, new_ids = np.zeros(len(model.tokens), bool), np.zeros(len(model.tokens), np.int32)
    kept[ids], new_ids[ids] = True, np.arange(len(ids))
    kept_merges = kept[model.merges].sum(axis=1) == 3
    counted = kept_merges[len(kept_merges) - len(model.counts) :]
    moved = tuple(dataclasses.replace(token, id=int(new_ids[token.id])) for token in model.rules.added)
    ranks = merge_ranks(len(model.merges), model.family.ties)[kept_merges]
    return dataclasses.replace(
        model,
        family=model.family.with_ties(ties_of(ranks)),
        tokens=[model.tokens[id] for id in ids.tolist()],
        byte_ids=np.where(model.byte_ids < 0, model.byte_ids, new_ids[model.byte_ids]),
        merges=new_ids[model.merges[kept_merges]],
        rules=dataclasses.replace(model.rules, added=moved),
        before=(*new_ids[[*model.before]].tolist(),),
        after=(*new_ids[[*model.after]].tolist(),),
        counts=[count for count, keep in zip(model.counts, counted.tolist(), strict=True) if keep],
    )
