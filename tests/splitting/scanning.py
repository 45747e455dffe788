"""Drive the scan kernel from a test."""

from itertools import pairwise

import numpy as np

from bpe_scale.splitting.scan import PADDING, Scratch, scan


def scan_pieces(automaton, pieces):
    """The chunks of all pieces, as bytes. The spare room is filled with bytes that would mislead."""
    text = b"".join(pieces)
    data = np.frombuffer(text + b"\xa9" * PADDING, np.uint8)
    ends = np.cumsum([len(piece) for piece in pieces], dtype=np.int32)
    scratch = Scratch(np.full(len(data), 128, np.uint8), np.full(len(data), 255, np.uint8))
    starts = np.zeros(len(data), np.int32)
    found = scan(automaton, data, ends, np.array([len(pieces)], np.int32), scratch, starts)
    return [text[start:end] for start, end in pairwise(starts[: found + 1].tolist())]
