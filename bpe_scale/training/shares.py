"""From the shares that sources should have to small whole weights.

A source's share is its part of the weighted bytes. Sources of 300 and 200 bytes get equal shares from the
weights 1 and 1.5, which become 2 and 3. Small weights keep the counts small, and so the learner's memory.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.settings import Mixing

TOLERANCE = 0.005  # a share of 20% may become 19.9 to 20.1%
SHOWN_NAMES = 8
MOST_RATIO = 1 << 50  # between two weights


def mixture_weights(sources: Sequence[Sequence[str]], sizes: Sequence[int], mixing: Mixing) -> list[int]:
    """A source is given as the names that it answers to, from the usual one to the whole one."""
    if mixing.shares is None:
        return weights_for_temperature(sizes, mixing.temperature or 1)
    shares = _named_shares(mixing.shares, sources) if isinstance(mixing.shares, Mapping) else mixing.shares
    if len(shares) != len(sizes):
        raise BpeError(
            f"--shares has {len(shares)} numbers, and --counts has {len(sizes)} folders. Give one for each."
        )
    if 0 in sizes:
        raise BpeError(f"{sources[sizes.index(0)][-1]} holds no text, so it can have no share. Leave it out.")
    return weights_for_shares(sizes, [*map(float, shares)])


def mixture_lines(
    kind: str, names: Iterable[str], sizes: Sequence[int], weights: Sequence[float]
) -> list[dict[str, Any]]:
    """The summary's line for each source, which has its name under the key `kind`."""
    return [
        {kind: name, "share": share, "bytes": size, "weight": weight}
        for name, share, size, weight in zip(names, _shares_of(sizes, weights), sizes, weights, strict=True)
    ]


def _named_shares(shares: Mapping[str, float], sources: Sequence[Sequence[str]]) -> list[float]:
    for name in shares:
        owners = [source[-1] for source in sources if name in source]
        if not owners:
            known = listed([source[0] for source in sources])
            raise BpeError(f"--shares names {name!r}, and no text has that name. There are {known}.")
        if len(owners) > 1:
            raise BpeError(f"--shares names {name!r}, which fits {listed(owners)}. Give the whole paths.")
    given = [[name for name in shares if name in source] for source in sources]
    if twice := [names for names in given if len(names) > 1]:
        raise BpeError(f"--shares names one folder twice, as {listed(twice[0])}. Give it one share.")
    if unnamed := [source[0] for source, names in zip(sources, given, strict=True) if not names]:
        raise BpeError(
            f"--shares has no share for {listed(unnamed)}. Give each one, or leave its text out "
            "with --where or from --counts."
        )
    return [shares[name] for (name,) in given]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN_NAMES:,} more" if len(names) > SHOWN_NAMES else ""
    return ", ".join(map(repr, names[:SHOWN_NAMES])) + more


def weights_for_shares(sizes: Sequence[int], shares: Sequence[float]) -> list[int]:
    """No size is 0. The shares need not add up to 1."""
    logs = [math.log(share) - math.log(size) for share, size in zip(shares, sizes, strict=True)]
    return _whole(logs, sizes, "--shares")


def weights_for_temperature(sizes: Sequence[int], temperature: float) -> list[int]:
    """Shares follow size to the power 1 / temperature. An empty source gets the weight 1."""
    filled = [size for size in sizes if size] or [1]
    logs = [math.log(size / max(filled)) * (1 / temperature - 1) for size in filled]
    weights = iter(_whole(logs, filled, "--temperature"))
    return [next(weights) if size else 1 for size in sizes]


def _shares_of(sizes: Sequence[int], weights: Sequence[float]) -> list[float]:
    weighted = [size * weight for size, weight in zip(sizes, weights, strict=True)]
    total = sum(weighted) or 1
    return [part / total for part in weighted]


def _whole(logs: Sequence[float], sizes: Sequence[int], flag: str) -> list[int]:
    """`logs` are those of exact weights. The least weight tries 1, 2, ..., and by about 200 all are close."""
    least = min(logs)
    if not all(log - least < math.log(MOST_RATIO) for log in logs):
        raise BpeError(f"{flag} needs weights too far apart for 64-bit counts. Ask for more even shares.")
    exact = [math.exp(log - least) for log in logs]
    wanted = _shares_of(sizes, exact)
    tries = ([round(factor * weight) for weight in exact] for factor in count(1))
    return next(weights for weights in tries if _are_close(_shares_of(sizes, weights), wanted))


def _are_close(shares: Sequence[float], wanted: Sequence[float]) -> bool:
    return all(abs(share - aim) <= TOLERANCE * aim for share, aim in zip(shares, wanted, strict=True))
