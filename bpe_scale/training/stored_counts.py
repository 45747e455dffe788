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
from bpe_scale.settings import Mixing, PathLike, Paths
from bpe_scale.store.buckets import StoredPath, listed_sizes, stored_path
from bpe_scale.store.files import explained, file_checksum, fingerprint
from bpe_scale.store.grouped_outputs import published
from bpe_scale.store.outputs import Receipt, checking_manifest, read_manifest
from bpe_scale.training.count.data import COUNTS, MOST_WEIGHTED_BYTES, Counted, TrainingData, training_rules
from bpe_scale.training.count.runs import Source
from bpe_scale.training.rounds.passes import WorkerPool
from bpe_scale.training.shares import listed, mixture_lines, mixture_weights

Weighted = Paths | Mapping[PathLike, float]
# A URI's last colon starts no weight if it is that of a password or of the endpoint's port.
_COLON_OF_A_URI = re.compile(r".*://.*(:[^:]*[@&=][^:]*|[?&]endpoint_override=(\w+://)?[^:&]*:\d+)")

log = logging.getLogger(__name__)


class StoredData(TrainingData):
    def __init__(self, counts: Weighted, special: Sequence[str] | None, mixing: Mixing) -> None:
        """From paths, each with an optional `:WEIGHT`, or from {path: weight}. `special` is the model's."""
        given = [(folder, text) for path, text in _paths_and_weights(counts) for folder in _folders(path)]
        is_balanced = mixing.shares is not None or mixing.temperature is not None
        folders = [folder for folder, _ in given]
        weights = [_weight(folder, text, is_balanced) for folder, text in given]
        manifests = [_read(folder) for folder in folders]
        sizes = [sum(task["bytes"] for task in manifest["tasks"]) for manifest in manifests]
        if is_balanced:
            weights = [*map(Fraction, mixture_weights([*map(_names, folders, manifests)], sizes, mixing))]
        self.scale = math.lcm(*(weight.denominator for weight in weights))
        patterns, nfc = _agreed_splitting(folders, manifests)
        special, self.uncounted = _agreed_special(folders, manifests, special)
        self.rules = training_rules(patterns, special, nfc)
        self.sources, self._receipts, weighted_bytes = list[Source](), list[Receipt](), 0
        for folder, weight, manifest in zip(folders, weights, manifests, strict=True):
            for task in manifest["tasks"]:
                path, whole = folder.absolute() / f"{task['name']}.parquet", int(weight * self.scale)
                self.sources.append(Source(path, whole, task["files"][".parquet"]["checksum"]))
                self._receipts.append(task)
                weighted_bytes += whole * max(task["bytes"], 1)
        if weighted_bytes >= MOST_WEIGHTED_BYTES:
            raise BpeError(
                "The weights of --counts are too large or too fine for 64-bit counts. Use fewer digits."
            )
        tasks = zip(self._receipts, self.sources, strict=True)
        self.key = fingerprint([(task["files"], source.weight) for task, source in tasks], self.scale)
        numbers = [int(weight) if weight.denominator == 1 else float(weight) for weight in weights]
        self.folders = mixture_lines("folder", map(str, folders), sizes, numbers)

    def count(self, folder: Path, engine: Engine, budget: Budget) -> Counted:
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


def _weight(path: StoredPath, text: str, is_balanced: bool) -> Fraction:
    with suppress(ValueError):
        if 1e-18 < float(text) < 1e18:
            if is_balanced and Fraction(text) != 1:
                raise BpeError(
                    f"{path} has the weight {text}, but --shares and --temperature set the weights. "
                    "Leave the weight out."
                )
            return Fraction(text)
    raise BpeError(f"The weight of {path} is {text!r}. Give a number above 0, as in {path}:0.5.")


def _read(folder: StoredPath) -> dict[str, Any]:
    if not COUNTS.manifests(folder) and published(folder):
        raise BpeError(
            f"{folder} holds a counts folder for each value. Name those, as in --counts {folder}/*"
        )
    manifest, known_sizes = read_manifest(folder, COUNTS), listed_sizes(folder)
    with checking_manifest(folder):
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
    return manifest


def _agreed_splitting(
    folders: Sequence[StoredPath], manifests: Sequence[dict[str, Any]]
) -> tuple[tuple[str, ...], bool]:
    """The patterns, and whether the text was normalized."""
    patterns, normalize = manifests[0]["patterns"], manifests[0].get("normalize")
    for folder, manifest in zip(folders, manifests, strict=True):
        if manifest["patterns"] != patterns:
            raise BpeError(
                f"{folders[0]} and {folder} were counted with different patterns: "
                f"{patterns} and {manifest['patterns']}. Count one of them again."
            )
        if manifest.get("normalize") != normalize:
            raise BpeError(
                f"Only one of {folders[0]} and {folder} was counted with --normalize nfc. "
                "Count one of them again."
            )
    return tuple(patterns), normalize == "nfc"


def _agreed_special(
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
