"""The output of `count --by`: a counts folder for each value of a column.

    .bpe_scale/groups/00007-<key>.2.parquet    a task's run for the third value that it met
    en/00005-<key>.parquet                     a hard link or a copy, in an ordinary counts folder

A name depends on the other values, which no one task or rank knows. So tasks write, resume and commit in the
hidden folder, and the rank that completes it makes the counts folders.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.settings import Ranks
from bpe_scale.store.buckets import BucketPath, StoredPath, for_each
from bpe_scale.store.files import (
    STATE,
    duplicate,
    explained,
    fingerprint,
    read_sealed,
    remove_tree,
    write_sealed,
)
from bpe_scale.store.locks import locked
from bpe_scale.store.outputs import TASK_FILE, Format, Receipt, read_manifest
from bpe_scale.store.task_outputs import TaskOutput

GROUPS = Format("grouped-counts", 1, other_versions=(2,))  # it has the version of its counts folders
HIDDEN = f"{STATE}/groups"
LISTING = f"{HIDDEN}/folders.json"  # the counts folders' names; during a commit, the old and the new
RESERVED = {None: "_null", "": "_empty"}
UNSAFE = re.compile(r'[/\\:*?"<>|~]|^[. ]|[. ]$|^_(?=null$|empty$|manifest\.)', re.IGNORECASE)
MOST_NAME_BYTES = 120


class GroupRuns(NamedTuple):
    """A value's runs, one from each task that met it."""

    value: str | None
    runs: list[StoredPath]
    receipts: list[Receipt]


class GroupedOutput(TaskOutput):
    """Its tasks commit in the hidden folder of `out`. Then each group commits, in the format `counts`."""

    def __init__(self, out: StoredPath, counts: Format, keys: Sequence[str], ranks: Ranks) -> None:
        super().__init__(out / HIDDEN, GROUPS, keys, ranks)
        self._out, self._counts, self._locked_folder = out, counts, out

    @contextmanager
    def finished_groups(self) -> Iterator[list[GroupRuns] | None]:
        """The groups of all ranks, for `commit_groups`. None if that is left to another rank."""
        with ExitStack() as lock:
            try:
                tasks = read_manifest(self.folder, GROUPS)["tasks"]
                if isinstance(self.folder, Path):  # in a bucket, two ranks may both write the same folders
                    lock.enter_context(locked(self.folder, "publishing"))
            except BpeError:
                if self.world_size == 1:
                    raise
                tasks = None
            yield None if tasks is None else self._groups_in(tasks)

    def commit_groups(self, groups: dict[str, GroupRuns], facts: Receipt, overwrite: bool) -> None:
        """Make a counts folder for each name, and delete what only an earlier job had."""
        out, earlier = self._out, published(self._out)
        self._require_held()
        write_sealed(out / LISTING, {"names": sorted({*earlier, *groups})})
        _withdraw(out, {*earlier} - {*groups}, self._counts)
        for name in groups:  # all at once, so that after a kill OUT/* is refused as unfinished
            with explained(out / name):
                if isinstance(state := out / name / STATE, BucketPath):
                    (state / "begun").write_bytes(b"\n")
                state.mkdir(parents=True, exist_ok=True)

        def commit(name: str) -> None:
            self._require_held()
            group = groups[name]
            keys = [fingerprint(run.name.partition("-")[2]) for run in group.runs]
            output = TaskOutput(out / name, self._counts, keys)
            with output.claim(overwrite):
                for index, run in enumerate(group.runs):
                    duplicate(run, output.stem(index).with_suffix(".parquet"))
                output.commit_tasks(facts | {"value": group.value}, dict(enumerate(group.receipts)))

        for_each(out, commit, groups)
        write_sealed(out / LISTING, {"names": sorted(groups)})
        if self._counts.manifests(out):  # of a count without --by
            _remove_counts(out, self._counts)
        runs = {run for group in groups.values() for run in group.runs}
        with explained(self.folder):
            for path in {*self.folder.iterdir()} - runs:
                if TASK_FILE.fullmatch(path.name):
                    path.unlink(missing_ok=True)
                elif path.name.startswith("met-"):
                    remove_tree(path)

    def _groups_in(self, tasks: Iterable[Receipt]) -> list[GroupRuns]:
        groups: dict[str | None, GroupRuns] = {}
        for task in tasks:
            for entry, (suffix, file) in zip(task["groups"], task["files"].items(), strict=True):
                totals = dict(entry)
                value = totals.pop("value")
                group = groups.setdefault(value, GroupRuns(value, [], []))
                group.runs.append(self.folder / (task["name"] + suffix))
                group.receipts.append(totals | {"files": {".parquet": file}})
        return [*groups.values()]


def folder_names(values: Collection[str | None]) -> dict[str | None, str]:
    """Names that differ even where case and Unicode normalization are ignored.

    A value is its own name if it can be. Else its name ends in ~ and a hash, and no other name has a ~.
    """
    safe = {value: _safe(value) if value else RESERVED[value] for value in values}
    uses = Counter(_folded(name) for value, name in safe.items() if name == value or not value)
    return {
        value: name
        if not value or (name == value and uses[_folded(name)] == 1)
        else f"{name}~{fingerprint(value)}"
        for value, name in safe.items()
    }


def _safe(value: str) -> str:
    printable = "".join(character if character.isprintable() else "+" for character in value)
    return UNSAFE.sub("+", printable).encode()[:MOST_NAME_BYTES].decode(errors="ignore")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())


def published(out: StoredPath) -> list[str]:
    """The names of the counts folders that `count --by` has made in `out`."""
    listing = read_sealed(out / LISTING)
    if listing is None and (out / LISTING).exists():
        # The listing is damaged, and a folder that it left out would join the next OUT/*.
        return sorted(path.parent.name for path in out.glob("*/_manifest.json"))
    names: list[str] = (listing or {}).get("names", [])
    return [name for name in names if name == Path(name).name and name not in ("", "..")]


def remove_groups(out: StoredPath, counts: Format) -> None:
    _withdraw(out, published(out), counts)
    remove_tree(out / HIDDEN)


def _remove_counts(folder: StoredPath, counts: Format) -> None:
    """Delete a counts folder's manifests and runs, and nothing else."""
    with explained(folder):
        for path in [*counts.manifests(folder), *folder.glob("*.parquet")]:
            if path.suffix == ".json" or TASK_FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)


def _withdraw(out: StoredPath, names: Iterable[str], counts: Format) -> None:
    for folder in (out / name for name in names):
        manifests: list[dict[str, Any]] = []
        with suppress(BpeError):
            manifests += map(counts.read, counts.manifests(folder))
        if all("by" in manifest for manifest in manifests):  # else another count has taken its place
            _remove_counts(folder, counts)
            remove_tree(folder / STATE)
            with suppress(OSError):  # it holds other files
                folder.rmdir()
