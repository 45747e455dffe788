"""A weighted mixture of the folders that `count` wrote, which hold a Parquet run for each task."""

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import Engine
from bpe_scale.settings import PathLike, Paths
from bpe_scale.store.buckets import StoredPath, listed_sizes, stored_path
from bpe_scale.store.files import explained, file_checksum, fingerprint
from bpe_scale.store.grouped_outputs import published
from bpe_scale.store.outputs import Receipt, checking_manifest, read_manifest
from bpe_scale.training.count.data import COUNTS, TrainingData, training_rules
from bpe_scale.training.count.runs import Source
from bpe_scale.training.rounds.passes import WorkerPool
from bpe_scale.training.shares import (
    MOST_WEIGHTED_BYTES,
    listed,
    named_shares,
    shares_of,
    weights_for_shares,
    weights_for_temperature,
)

Weighted = Paths | Mapping[PathLike, float]
# A URI's last colon starts no weight if it is that of a password or of the endpoint's port.
_COLON_OF_A_URI = re.compile(r".*://.*(:[^:]*[@&=][^:]*|[?&]endpoint_override=(\w+://)?[^:&]*:\d+)")

log = logging.getLogger(__name__)


class StoredData(TrainingData):
    def __init__(
        self,
        counts: Weighted,
        special: Sequence[str] | None = None,
        shares: Mapping[str, float] | Sequence[Any] | None = None,
        temperature: float | None = None,
    ) -> None:
        """From paths, each with an optional `:WEIGHT`, or from {path: weight}. `special` is the model's.

        `shares` or `temperature` sets the weights in place of those.
        """
        given = [(folder, text) for path, text in _paths_and_weights(counts) for folder in _folders(path)]
        folders = [folder for folder, _ in given]
        weights = [_weight(folder, text) for folder, text in given]
        manifests = [_read(folder) for folder in folders]
        sizes = [sum(task["bytes"] for task in manifest["tasks"]) for manifest in manifests]
        if isinstance(shares, Mapping):
            shares = named_shares(shares, [*map(_names, folders, manifests)])
        if shares is not None or temperature is not None:
            _refuse_weights(folders, weights)
            weights = [Fraction(weight) for weight in _balanced(folders, sizes, shares, temperature)]
        self.scale = scale = math.lcm(*(weight.denominator for weight in weights))
        for folder, manifest in zip(folders, manifests, strict=True):
            if manifest["patterns"] != manifests[0]["patterns"]:
                raise BpeError(
                    f"{folders[0]} and {folder} were counted with different patterns: "
                    f"{manifests[0]['patterns']} and {manifest['patterns']}. Count one of them again."
                )
            if manifest.get("normalize") != manifests[0].get("normalize"):
                raise BpeError(
                    f"Only one of {folders[0]} and {folder} was counted with --normalize nfc. "
                    "Count one of them again."
                )
        special, self.uncounted = agreed_special(folders, manifests, special)
        self.rules = training_rules(
            tuple(manifests[0]["patterns"]), special, manifests[0].get("normalize") == "nfc"
        )
        self.sources, self._receipts = list[Source](), list[Receipt]()
        for folder, weight, manifest in zip(folders, weights, manifests, strict=True):
            for task in manifest["tasks"]:
                path = folder.absolute() / f"{task['name']}.parquet"
                self.sources.append(Source(path, int(weight * scale), task["files"][".parquet"]["checksum"]))
                self._receipts.append(task)
        weighted = [(task, source.weight) for source, task in zip(self.sources, self._receipts, strict=True)]
        if sum(weight * max(task["bytes"], 1) for task, weight in weighted) >= MOST_WEIGHTED_BYTES:
            raise BpeError(
                "The weights of --counts are too large or too fine for 64-bit counts. Use fewer digits."
            )
        self.key = fingerprint([(task["files"], weight) for task, weight in weighted], scale)
        numbers = [int(weight) if weight.denominator == 1 else float(weight) for weight in weights]
        self.folders = [
            {"folder": str(folder), "share": share, "bytes": size, "weight": weight}
            for folder, share, size, weight in zip(
                folders, shares_of(sizes, numbers), sizes, numbers, strict=True
            )
        ]

    def count(self, folder: Path, engine: Engine, budget: Budget) -> tuple[list[Source], list[Receipt]]:
        if damaged := WorkerPool(engine, budget.share).damaged(_matches_manifest, self.sources):
            raise BpeError(
                f"{damaged[0]} is damaged: its checksum is not the manifest's. Restore it, or run the same "
                "count command again, which redoes only what is damaged."
            )
        return self.sources, self._receipts


def _matches_manifest(source: Source) -> bool:
    """Parquet's own checksums cover the pages, but not the footer that says which of them to read."""
    with explained(source.path, "read"):
        return file_checksum(source.path) == source.checksum


def _paths_and_weights(counts: Weighted) -> list[tuple[PathLike, str]]:
    if not isinstance(counts, Mapping | Sequence) or isinstance(counts, str):
        return [_split(counts)]
    if not counts:
        raise BpeError("--counts names no folder. Give those that `count` wrote.")
    if isinstance(counts, Mapping):
        return [(path, str(weight)) for path, weight in counts.items()]
    return [_split(path) for path in counts]


def _split(given: PathLike) -> tuple[PathLike, str]:
    path, colon, weight = os.fspath(given).rpartition(":")
    if not colon or os.sep in weight or _COLON_OF_A_URI.fullmatch(os.fspath(given)) or os.path.isdir(given):
        return given, "1"
    return path, weight


def _folders(given: PathLike) -> list[StoredPath]:
    """No shell expands OUT/* in a bucket. As there, it leaves out hidden names."""
    folder = stored_path(given, "--counts")
    if isinstance(folder, Path) or "*" not in folder.name:
        return [folder]
    found = sorted(path for path in folder.parent.glob(folder.name) if not path.name.startswith("."))
    return [path for path in found if path.is_dir()] or [folder]


def _names(folder: StoredPath, manifest: dict[str, Any]) -> list[str]:
    """What `--shares` may call a folder: its name, its value of `--by`, or its path."""
    return [folder.name, manifest.get("value") or folder.name, str(folder)]


def _weight(path: StoredPath, text: str) -> Fraction:
    with suppress(ValueError):
        if 1e-18 < float(text) < 1e18:
            return Fraction(text)
    raise BpeError(f"The weight of {path} is {text!r}. Give a number above 0, as in {path}:0.5.")


def _refuse_weights(folders: Sequence[StoredPath], weights: Sequence[Fraction]) -> None:
    for folder, weight in zip(folders, weights, strict=True):
        if weight != 1:
            raise BpeError(
                f"{folder} has the weight {float(weight):g}, but --shares and --temperature set the weights. "
                "Leave the weight out."
            )


def _balanced(
    folders: Sequence[StoredPath],
    sizes: Sequence[int],
    shares: Sequence[float] | None,
    temperature: float | None,
) -> list[int]:
    """The weights for `shares`, or else for `temperature`."""
    if shares is None:
        assert temperature is not None
        filled = [size for size in sizes if size]
        weights = iter(weights_for_temperature(filled, temperature) if filled else [])
        return [next(weights) if size else 1 for size in sizes]
    if len(shares) != len(folders):
        raise BpeError(
            f"--shares has {len(shares)} numbers, and --counts has {len(folders)} folders. Give one for each."
        )
    if 0 in sizes:
        raise BpeError(f"{folders[sizes.index(0)]} holds no text, so it can have no share. Leave it out.")
    return weights_for_shares(sizes, shares)


def _read(folder: StoredPath) -> dict[str, Any]:
    if not COUNTS.manifests(folder) and published(folder):
        raise BpeError(
            f"{folder} holds a counts folder for each value. Name those, as in --counts {folder}/*"
        )
    manifest, known_sizes = read_manifest(folder, COUNTS), listed_sizes(folder)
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
                if (known_sizes.get(path.name) or path.stat().st_size) != task["files"][".parquet"]["bytes"]:
                    raise BpeError(
                        f"{path} is not the size that its manifest states. Copy or count it again."
                    )
    except (KeyError, TypeError) as error:
        raise BpeError(f"The manifest of {folder} is damaged ({error}). Count again.") from None
    return manifest


def agreed_special(
    folders: Sequence[StoredPath], manifests: Sequence[dict[str, Any]], wanted: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The model's special tokens, and those of them that some folder counted as ordinary text.

    A token that never occurred cut no text, so it can go. Counts cannot tell whether a new one occurred.
    """
    special = tuple(manifests[0]["special"] if wanted is None else wanted)
    uncounted: list[str] = []
    for folder, manifest in zip(folders, manifests, strict=True):
        dropped, new = _without(manifest["special"], special), _without(special, manifest["special"])
        if wanted is None and (dropped or new):
            sides = [
                f"only {owner} has {listed(own)}"
                for owner, own in ((folders[0], new), (folder, dropped))
                if own
            ]
            raise BpeError(
                f"{folders[0]} and {folder} were counted with different special tokens: {'; '.join(sides)}. "
                "Name the model's with --special, or count one of them again."
            )
        if dropped and (met := _without(dropped, _never_met(folder, manifest))):
            raise BpeError(
                f"{folder} was counted with different special tokens, and its corpus holds {listed(met)}. "
                "Keep that in --special, or count again."
            )
        uncounted += _without(new, uncounted)
    if uncounted:
        log.warning(
            "The counts were made without the special tokens %s. If the corpus holds that text, merges are "
            "learned from it; count again to prevent that.",
            listed(uncounted),
        )
    return special, (*uncounted,)


def _never_met(folder: StoredPath, manifest: dict[str, Any]) -> list[str]:
    with checking_manifest(folder):
        met = {int(number) for task in manifest["tasks"] for number in task["added"]}
    return [text for number, text in enumerate(manifest["special"]) if number not in met]


def _without(tokens: Sequence[str], others: Sequence[str]) -> list[str]:
    excluded = {*others}
    return [token for token in tokens if token not in excluded]
