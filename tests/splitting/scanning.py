"""Split with the compiled tables, and with the reference."""

from itertools import pairwise

import numpy as np

from bpe_scale.splitting.pattern import syntax
from bpe_scale.splitting.pattern.dfa import build_dfas
from bpe_scale.splitting.pattern.nfa import Nfa
from bpe_scale.splitting.pattern.scan import PADDING, Scratch, scan
from tests import reference


def scan_pieces(compiled, pieces):
    """The chunks of all pieces, as bytes. The spare room is filled with bytes that would mislead."""
    text = b"".join(pieces)
    data = np.frombuffer(text + b"\xa9" * PADDING, np.uint8)
    ends = np.cumsum([len(piece) for piece in pieces], dtype=np.int32)
    scratch = Scratch(np.full(len(data), 128, np.uint8), np.full(len(data), 255, np.uint8))
    starts = np.zeros(len(data), np.int32)
    found = scan(compiled, data, ends, np.array([len(pieces)]), scratch, starts)
    return [text[start:end] for start, end in pairwise(starts[: found + 1].tolist())]


def tables_of(pattern):
    """Compile without the cache, which would keep a megabyte for each random pattern."""
    syntax.check(pattern)
    return build_dfas(Nfa(syntax.parse(pattern)))


def scan_texts(compiled, texts):
    return [chunk.decode() for chunk in scan_pieces(compiled, [text.encode() for text in texts])]


def split_texts(pattern, texts):
    return [chunk for text in texts for chunk in reference.split(pattern, text)]
