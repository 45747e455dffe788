"""The unigram score of AdaLM (Yao et al., 2021)."""

import math

import numpy as np

from bpe_scale.native.kernels import I64


def unigram_score(counts: I64, documents: int) -> float:
    """The mean log-probability of a document under the unigram model of its own tokens."""
    used = counts[counts > 0].astype(np.float64)
    return math.fsum((used * np.log(used / used.sum())).tolist()) / max(documents, 1)
