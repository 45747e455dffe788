"""Counts folders: a Parquet run for each task, and weighted mixtures of such folders."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.counting.runs import Source
from bpe_scale.counting.special import agreed_special
from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike, Paths
from bpe_scale.store.files import explained, file_checksum, fingerprint, local_path
from bpe_scale.store.outputs import Format, Receipt, read_manifest

COUNTS = Format("counts", 1, stem="_manifest")  # Parquet readers pass over a name that starts with _
MOST_WEIGHTED_BYTES = 1 << 62  # no pair's count can then overflow

Weighted = Paths | Mapping[PathLike, float]


class Mixture(NamedTuple):
    sources: list[Source]
    scale: int  # what a weight of 1 became, so that all weights are whole
    patterns: tuple[str, ...]
    special: tuple[str, ...]
    receipts: list[Receipt]
    key: str  # a fingerprint of the counts and the weights
    uncounted: tuple[str, ...]  # the special tokens that were counted as ordinary text


def open_mixture(counts: Weighted, special: Sequence[str] | None = None) -> Mixture:
    """From paths, each with an optional `:WEIGHT`, or from {path: weight}. `special` is the model's."""
    if isinstance(counts, Mapping):
        given = [(path, str(weight)) for path, weight in counts.items()]
    elif isinstance(counts, Sequence) and not isinstance(counts, str):
        given = [_split(path) for path in counts]
    else:
        given = [_split(counts)]
    if not given:
        raise BpeError("--counts names no folder. Give those that `count` wrote.")
    folders = [local_path(path, "--counts") for path, _ in given]
    weights = [_weight(path, text) for path, text in given]
    scale = math.lcm(*(weight.denominator for weight in weights))
    manifests = [_read(folder) for folder in folders]
    for folder, manifest in zip(folders, manifests, strict=True):
        if manifest["patterns"] != manifests[0]["patterns"]:
            raise BpeError(
                f"{folders[0]} and {folder} were counted with different patterns: "
                f"{manifests[0]['patterns']} and {manifest['patterns']}. Count one of them again."
            )
    special, uncounted = agreed_special(folders, manifests, special)
    sources, tasks = [], []
    for folder, weight, manifest in zip(folders, weights, manifests, strict=True):
        for task in manifest["tasks"]:
            path = folder.absolute() / f"{task['name']}.parquet"
            sources.append(Source(path, int(weight * scale), task["files"][".parquet"]["checksum"]))
            tasks.append(task)
    weighted = [(task, source.weight) for source, task in zip(sources, tasks, strict=True)]
    if sum(weight * max(task["bytes"], 1) for task, weight in weighted) >= MOST_WEIGHTED_BYTES:
        raise BpeError(
            "The weights of --counts are too large or too fine for 64-bit counts. Use fewer digits."
        )
    key = fingerprint([(task["files"], weight) for task, weight in weighted], scale)
    return Mixture(sources, scale, tuple(manifests[0]["patterns"]), special, tasks, key, uncounted)


def matches_manifest(source: Source) -> bool:
    """Parquet's own checksums cover the pages, but not the footer that says which of them to read."""
    with explained(source.path, "read"):
        return file_checksum(source.path) == source.checksum


def _split(given: PathLike) -> tuple[PathLike, str]:
    path, colon, weight = os.fspath(given).rpartition(":")
    return (path, weight) if colon and os.sep not in weight and not os.path.isdir(given) else (given, "1")


def _weight(path: PathLike, text: str) -> Fraction:
    with suppress(ValueError):
        if 1e-18 < float(text) < 1e18:
            return Fraction(text)
    raise BpeError(f"The weight of {path} is {text!r}. Give a number above 0, as in {path}:0.5.")


def _read(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder, COUNTS)
    try:
        if not all(isinstance(text, str) for text in manifest["patterns"] + manifest["special"]):
            raise TypeError("a pattern or special token is not text")
        for task in manifest["tasks"]:
            path = folder / f"{task['name']}.parquet"
            if any(type(task[name]) is not int for name in ("documents", "bytes", "empty", "skipped")):
                raise TypeError("a total is not a number")
            if not isinstance(task["files"][".parquet"]["checksum"], str):
                raise TypeError("a checksum is not text")
            with explained(path, "read"):
                if path.stat().st_size != task["files"][".parquet"]["bytes"]:
                    raise BpeError(
                        f"{path} is not the size that its manifest states. Copy or count it again."
                    )
    except (KeyError, TypeError) as error:
        raise BpeError(f"The manifest of {folder} is damaged ({error}). Count again.") from None
    return manifest
