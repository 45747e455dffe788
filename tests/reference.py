"""BPE written the slow, obvious way. Every fast path is compared with this."""

from collections import Counter
from itertools import pairwise

import regex

BYTES = tuple(bytes([byte]) for byte in range(256))


def split(pattern, text):
    """The pattern's matches, and the text between them."""
    edges = {0, len(text)}
    for match in regex.finditer(pattern, text):
        edges.update(match.span())
    return [text[start:end] for start, end in pairwise(sorted(edges))]


def replace(ids, pair, new):
    result, at = [], 0
    while at < len(ids):
        found = tuple(ids[at : at + 2]) == pair
        result.append(new if found else ids[at])
        at += 2 if found else 1
    return result


def learn(counts, merges, min_frequency=2, max_token_bytes=None, tokens=BYTES, taken=()):
    """[(left id, right id, count)] from {chunk: count}. A chunk is a sequence of ids of `tokens`."""
    chunks = [(list(chunk), count) for chunk, count in counts.items()]
    tokens, learned = [*tokens], []
    while len(learned) < merges:
        pairs = Counter()
        for ids, count in chunks:
            for left, right in pairwise(ids):
                token = tokens[left] + tokens[right]
                if token not in taken and (max_token_bytes is None or len(token) <= max_token_bytes):
                    pairs[left, right] += count
        best = min(pairs, key=lambda pair: (-pairs[pair], pair), default=None)
        if best is None or pairs[best] < min_frequency:
            break
        chunks = [(replace(ids, best, len(tokens)), count) for ids, count in chunks]
        tokens.append(tokens[best[0]] + tokens[best[1]])
        learned.append((*best, pairs[best]))
    return learned


def encode(ids, merges):
    """Apply [(left, right, new)] to one chunk's ids: always the earliest merge, at its leftmost place."""
    ranks = {(left, right): (rank, new) for rank, (left, right, new) in enumerate(merges)}
    ids = list(ids)
    while found := [(ranks[pair], at) for at, pair in enumerate(pairwise(ids)) if pair in ranks]:
        (_, new), at = min(found)
        ids[at : at + 2] = [new]
    return ids
