"""Encode the chunks of a superword model in two steps, of which the first is cached.

Such a chunk is a whole phrase, which seldom comes twice. But the merges that join words all come last. So the
earlier ones are applied first, to pieces that none of them crosses. Those are words, and an encoder of its
own has them in its cache. The later merges then run on its ids, which are a quarter as many as the bytes.

    " by the way"   ->   " by", " the", " way"   ->   [416, 262, 835]   ->   [100123]
"""

import dataclasses
import re
from collections.abc import Callable

import numpy as np

from bpe_scale.documents.batch import BATCH_BYTES
from bpe_scale.encoding.cache import Misses
from bpe_scale.encoding.encoder import Encoder
from bpe_scale.encoding.merger import Merges, Merging, index_merges, merge_rows, new_merging, rank_places
from bpe_scale.model.model import Family, MissHandler, Model
from bpe_scale.model.rules import Rules
from bpe_scale.native.kernels import kernel
from bpe_scale.splitting import splitter
from bpe_scale.splitting.metaspace import joined_bytes
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.splitting.styles import style_of

WORD_CACHE = 12 << 20
# A second splitter and encoder, and their cache: a task sets this much aside for at least one batch.
SCRATCH_PER_BYTE = splitter.SCRATCH_PER_BYTE + Family.scratch_per_byte + WORD_CACHE // BATCH_BYTES
_TWO_WORDS = re.compile(rb"[A-Za-z] ")


def merges_decide(model: Model) -> bool:
    """Whether a chunk's ids follow from the merges alone, so that it may be cut where none crosses."""
    return model.family.byte_level and not model.ignore_merges and bool(model.byte_ids.min() >= 0)


def has_phrases(model: Model) -> bool:
    """Whether a chunk can hold several words, and can be cut into them."""
    if any(map(style_of, model.rules.patterns)) or not merges_decide(model):  # every style parts words
        return False
    return Splitter(Rules(model.rules.patterns), False).split_one(b"one two").sizes.chunks == 1


def two_step_handler(model: Model) -> MissHandler | None:
    """None if the model's merges do not fall into two such parts."""
    tokens = [*model.tokens]
    made = [tokens[id] or b"" for id in model.merges[:, 2].tolist()]
    first = next((rank for rank, token in enumerate(made) if _TWO_WORDS.search(token)), 0)
    earlier, later = model.merges[:first], model.merges[first:]
    if first < len(later) or not first or np.isin(earlier, later[:, 2]).any():
        return None
    words = Encoder(dataclasses.replace(model, merges=earlier, rules=Rules()), 0)
    rules = Rules(joined=joined_bytes(model.tokens, earlier))
    merges = index_merges(later, len(model.tokens))

    def bind(misses: Misses) -> Callable[[], int]:
        cutter, encoder = Splitter(rules, False), words.twin(WORD_CACHE)
        merge = _merge_ids.bind(merges, misses, new_merging(misses.ids, misses.offsets))

        def encode() -> int:
            starts = misses.starts[: misses.pending.misses + 1]
            ids, ends = encoder.encode(cutter.split(misses.text[: starts[-1]], starts.astype(np.int64)))
            misses.ids[: len(ids)], misses.offsets[1 : len(starts)] = ids, ends
            return merge()

        return encode

    return bind


@kernel
def _merge_ids(merges: Merges, misses: Misses, merging: Merging) -> int:
    rank_places(merges, merging, misses.pending.misses)
    merge_rows(merges, merging, misses.pending.misses)
    return 0
