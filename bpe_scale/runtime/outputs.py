"""Output folders that tasks fill one by one, and that a manifest makes whole.

    00007-<key>.bin            a task's file: its place in the job, and a fingerprint of all that decides it
    manifest.json              written last; under --rank, manifest.00002-of-00016.json for each rank
    .bpe_scale/<key>.json      the receipt of a finished task, which lets a later run keep its files
    .bpe_scale/lock

A new job's files go in beside the old ones, so the old output stays whole until the manifest is replaced.
Only names of these shapes are ever deleted.
"""

import errno
import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.runtime.files import TEMPORARY, explained, file_checksum, read_json, write_json
from bpe_scale.settings import Ranking

STATE = ".bpe_scale"
TASK_FILE = re.compile(r"\d{5,}-([0-9a-f]{16})(\.[a-z]+)")
LOCK_PATIENCE = 3.0  # seconds; the workers of a killed job hold its lock for a moment

Receipt = dict[str, Any]  # a task's result; its "files" is {suffix: {"bytes": size, "checksum": hex}}


class Format(NamedTuple):
    name: str  # such as "tokens"
    version: int
    stem: str = "manifest"

    def manifests(self, folder: Path) -> list[Path]:
        return sorted([*folder.glob(f"{self.stem}.json"), *folder.glob(f"{self.stem}.?????-of-?????.json")])

    def header(self) -> dict[str, Any]:
        return {"format": f"bpe_scale.{self.name}", "version": self.version}

    def read(self, path: Path) -> dict[str, Any]:
        manifest = read_json(path)
        if not isinstance(manifest, dict) or manifest.get("format") != self.header()["format"]:
            raise BpeError(
                f"{path} is not the manifest of a bpe_scale {self.name} folder. Give another folder."
            )
        if manifest.get("version") != self.version:
            raise BpeError(
                f"{path} has format version {manifest.get('version')}, and this release reads "
                f"version {self.version}. Upgrade bpe_scale."
            )
        return manifest


def read_manifest(folder: Path, format: Format) -> dict[str, Any]:
    """The manifest of a whole folder, with the ranks' "tasks" joined in order. Each has "index" and "name"."""
    manifests = [format.read(path) for path in format.manifests(folder)]
    if not manifests:
        if (folder / STATE).is_dir():
            raise BpeError(
                f"{folder} is unfinished or holds no {format.name}. Run its job again to finish it."
            )
        cause = f"has no {format.stem}.json" if folder.is_dir() else "is not a folder"
        raise BpeError(f"{folder} {cause}. Give a folder of {format.name} that bpe_scale wrote.")
    try:
        first = manifests[0]
        if any(
            (other["job"], other["world_size"]) != (first["job"], first["world_size"]) for other in manifests
        ):
            raise BpeError(
                f"The ranks in {folder} differ in their shards, settings or --world-size. "
                "Run them all with one command, and --overwrite."
            )
        if missing := sorted({*range(first["world_size"])} - {manifest["rank"] for manifest in manifests}):
            shown = ", ".join(map(str, missing[:32])) + (", ..." if len(missing) > 32 else "")
            raise BpeError(
                f"{folder} is unfinished: of {first['world_size']} ranks, it is missing rank {shown}. "
                "Run the job for those."
            )
        tasks = sorted(
            (task for manifest in manifests for task in manifest["tasks"]), key=lambda t: t["index"]
        )
        if [task["index"] for task in tasks] != [*range(first["task_count"])]:
            raise ValueError("a rank or task is repeated or missing")
        if any(Path(task["name"]).name != task["name"] for task in tasks):
            raise ValueError("a file's name leads out of the folder")
    except (KeyError, TypeError, ValueError) as error:
        raise BpeError(f"The manifest of {folder} is damaged ({error}). Make the folder again.") from None
    return {**first, "tasks": tasks}


@contextmanager
def locked(folder: Path, name: str = "lock", shared: bool = False) -> Iterator[None]:
    """Create the folder, and keep other jobs out. The system lifts the lock when its holders die."""
    with explained(folder):
        (folder / STATE).mkdir(parents=True, exist_ok=True)
        file = (folder / STATE / name).open("a+b")
    with file:
        deadline = time.monotonic() + LOCK_PATIENCE
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.EACCES):
                    break  # some cluster file systems have no locks; files still appear atomically there
                if time.monotonic() > deadline:
                    who = "Another job" if name == "lock" else f"Another job with the same --{name}"
                    raise BpeError(
                        f"{who} is writing to {folder}. Wait for it, or pick another --out."
                    ) from None
                time.sleep(0.05)
        yield


def describe_file(path: Path) -> dict[str, Any]:
    """A receipt's entry for a file."""
    return {"bytes": path.stat().st_size, "checksum": file_checksum(path)}


def write_receipt(stem: Path, receipt: Receipt) -> Receipt:
    """A task's last step. `stem` is what `Output.stem` gave it."""
    write_json(stem.parent / STATE / f"{stem.name.partition('-')[2]}.json", receipt)
    return receipt


class Output:
    """One job's, or one rank's, hold on a folder. `keys` has a fingerprint for each task of the whole job."""

    def __init__(self, folder: Path, format: Format, keys: Sequence[str], job: str, ranking: Ranking) -> None:
        self.folder, self.format, self.keys, self.job = folder.absolute(), format, keys, job
        self.rank, self.world_size = ranking.rank or 0, ranking.world_size or 1
        self._files: dict[tuple[str, str], Path] = {}
        self._receipts: dict[str, Receipt] = {}

    @contextmanager
    def claim(self, overwrite: bool) -> Iterator[None]:
        with ExitStack() as locks:
            locks.enter_context(locked(self.folder, shared=self.world_size > 1))
            if self.world_size > 1:
                locks.enter_context(locked(self.folder, f"rank {self.rank}"))
            for path in self.format.manifests(self.folder):
                if path.exists() and not self._agrees(manifest := self.format.read(path)):
                    if not overwrite:
                        raise BpeError(
                            f"{self.folder} holds {self.format.name} of other shards, settings or ranks. "
                            "Pass --overwrite to replace them, or pick another --out."
                        )
                    self._receipts |= {task["name"].partition("-")[2]: task for task in manifest["tasks"]}
            self._files = {
                (m[1], m[2]): p for p in self.folder.iterdir() if (m := TASK_FILE.fullmatch(p.name))
            }
            if self.world_size == 1:
                self._remove(path for path in self._entries() if TEMPORARY.fullmatch(path.name))
            yield

    def stem(self, index: int) -> Path:
        """Where a task writes: this path with a suffix for each of its files."""
        return self.folder / f"{index:0{max(5, len(str(len(self.keys))))}}-{self.keys[index]}"

    def finished(self, index: int) -> Receipt | None:
        """The receipt of a task that an earlier run did, if its files are sound. They take their new names."""
        key = self.keys[index]
        with suppress(BpeError, OSError, KeyError, TypeError):
            receipt = self._receipts.get(key) or read_json(self.folder / STATE / f"{key}.json")
            for suffix, expected in receipt["files"].items():
                path = self.stem(index).with_suffix(suffix)
                if not path.exists():
                    os.link(self._files[key, suffix], path)
                if describe_file(path) != expected:
                    return None
            return dict(receipt)
        return None

    def commit(self, facts: dict[str, Any], receipts: dict[int, Receipt]) -> None:
        """Write the manifest, then clear away what earlier jobs left."""
        tasks = [{**receipts[i], "index": i, "name": self.stem(i).name} for i in sorted(receipts)]
        place = {
            "job": self.job,
            "rank": self.rank,
            "world_size": self.world_size,
            "task_count": len(self.keys),
        }
        share = f".{self.rank:05}-of-{self.world_size:05}" if self.world_size > 1 else ""
        manifest = {**self.format.header(), **facts, **place, "tasks": tasks}
        write_json(self.folder / f"{self.format.stem}{share}.json", manifest)
        for path in self.format.manifests(self.folder):
            if share and path.name.endswith(f"-of-{self.world_size:05}.json"):
                continue  # that rank replaces its own
            if path.name != f"{self.format.stem}{share}.json":
                self._remove([path])
        with suppress(BpeError):
            read_manifest(self.folder, self.format)  # only the last rank gets past this
            keys, stems = {*self.keys}, {self.stem(index).name for index in range(len(self.keys))}
            self._remove(
                path
                for path in self._entries()
                if (TASK_FILE.fullmatch(path.name) and path.stem not in stems)
                or (TEMPORARY.fullmatch(path.name) and TASK_FILE.search(path.name))
                or (path.parent.name == STATE and path.suffix == ".json" and path.stem not in keys)
            )

    def _agrees(self, manifest: dict[str, Any]) -> bool:
        return (manifest.get("job"), manifest.get("world_size")) == (self.job, self.world_size)

    def _entries(self) -> list[Path]:
        return [*self.folder.iterdir(), *(self.folder / STATE).iterdir()]

    def _remove(self, paths: Any) -> None:
        with explained(self.folder):
            for path in paths:
                path.unlink(missing_ok=True)
