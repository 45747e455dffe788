"""Output folders that tasks fill one by one, and that a manifest makes whole.

    00007-<key>.bin            a task's file: its place in the job, and a fingerprint of all that decides it
    manifest.json              written last; under --rank, manifest.00002-of-00016.json for each rank
    .bpe_scale/<key>.json      the receipt of a finished task, which lets a later run keep its files
    .bpe_scale/tokens-*.names  the names that a job may write, noted before it starts
    .bpe_scale/lock

A new job's files go in beside the old ones, so the old output stays whole until the manifest is replaced.
Only noted names and our temporary files are ever deleted.
"""

import errno
import fcntl
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from weakref import WeakSet

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.settings import Ranks
from bpe_scale.store.files import (
    TEMPORARY,
    explained,
    file_checksum,
    fingerprint,
    read_json,
    read_sealed,
    write_json,
    write_sealed,
)

STATE = ".bpe_scale"
TASK_FILE = re.compile(r"\d{5,}-([0-9a-f]{16})(\.[a-z]+)")
LOCK_PATIENCE = 3.0  # seconds; a job that was just killed holds its lock for a moment

Receipt = dict[str, Any]  # a task's result; its "files" is {suffix: {"bytes": size, "checksum": hex}}

_lock_files: WeakSet[BinaryIO] = WeakSet()


class Format(NamedTuple):
    name: str  # such as "tokens"
    version: int
    stem: str = "manifest"

    def identity(self) -> list[object]:
        return [self.name, self.version, self.stem]

    def manifests(self, folder: Path) -> list[Path]:
        return sorted([*folder.glob(f"{self.stem}.json"), *folder.glob(f"{self.stem}.?????-of-?????.json")])

    def stored_job(self, folder: Path) -> object:
        """The fingerprint of the job that wrote a manifest in this folder, if there is one to read."""
        with suppress(BpeError):
            return next((self.read(path).get("job") for path in self.manifests(folder)), None)
        return None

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
    """The manifest of a whole folder, with the ranks' "tasks" joined in order. Each has a "name"."""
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
        if other := next((other for other in manifests if _job_of(other) != _job_of(first)), None):
            raise BpeError(
                f"In {folder}, rank {first['rank']} of {first['world_size']} and rank {other['rank']} of "
                f"{other['world_size']} differ in their shards, settings or --world-size. "
                "Run all ranks with one command, and --overwrite."
            )
        if not 1 <= first["world_size"] < 100_000:
            raise ValueError(f"it states {first['world_size']} ranks")
        ranks = [manifest["rank"] for manifest in manifests]
        if len({*ranks}) < len(ranks):
            raise ValueError(f"rank {max(ranks, key=ranks.count)} is repeated")
        if missing := sorted({*range(first["world_size"])} - {*ranks}):
            shown = ", ".join(map(str, missing[:32])) + (", ..." if len(missing) > 32 else "")
            raise BpeError(
                f"{folder} is unfinished: of {first['world_size']} ranks, it is missing rank {shown}. "
                "Run the job for those."
            )
        tasks = sorted(
            (task for manifest in manifests for task in manifest["tasks"]), key=lambda t: t["index"]
        )
        if len(tasks) != first["task_count"] or any(task["index"] != at for at, task in enumerate(tasks)):
            raise ValueError("a task is repeated or missing")
        if any(Path(task["name"]).name != task["name"] for task in tasks):
            raise ValueError("a file's name leads out of the folder")
    except (KeyError, TypeError, ValueError) as error:
        raise BpeError(f"The manifest of {folder} is damaged ({error}). Make the folder again.") from None
    return {**first, "tasks": tasks}


def _job_of(manifest: dict[str, Any]) -> tuple[object, object]:
    return manifest.get("job"), manifest.get("world_size")


@contextmanager
def locked(folder: Path, name: str = "lock", shared: bool = False, rival: str = "job") -> Iterator[None]:
    """Create the folder, and keep other jobs out. The system lifts the lock when its holders die."""
    path, deadline = folder / STATE / name, time.monotonic() + LOCK_PATIENCE
    with ExitStack() as held:
        with explained(folder):
            while not _try_lock(path, shared, held):
                held.close()
                if time.monotonic() > deadline:
                    raise BpeError(
                        f"Another {rival} is writing to {str(folder).partition(f'/{STATE}/')[0]}. "
                        "Wait for it, or pick another --out."
                    )
                time.sleep(0.05)
        yield


def _try_lock(path: Path, shared: bool, held: ExitStack) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with no_fork():
            file = held.enter_context(path.open("a+b"))
            _lock_files.add(file)
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:  # some cluster file systems have no locks; files still appear atomically
            return error.errno not in (errno.EAGAIN, errno.EACCES)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:  # its last holder has cleared it away
        return False


def _close_lock_files() -> None:
    """A child shares its parent's locks through these, and could keep a folder locked after the job."""
    for file in [*_lock_files]:
        file.close()


os.register_at_fork(after_in_child=_close_lock_files)


def describe_file(path: Path) -> dict[str, Any]:
    """A receipt's entry for a file."""
    return {"bytes": path.stat().st_size, "checksum": file_checksum(path)}


def is_sound(stem: Path, receipt: Receipt) -> bool:
    """Whether a task's files are as its receipt says."""
    with suppress(OSError):
        return all(describe_file(stem.with_suffix(end)) == entry for end, entry in receipt["files"].items())
    return False


def write_receipt(stem: Path, receipt: Receipt) -> Receipt:
    """A task's last step. `stem` is what `Output.stem` gave it."""
    write_sealed(stem.parent / STATE / f"{stem.name.partition('-')[2]}.json", receipt)
    return receipt


class Output:
    """One job's, or one rank's, hold on a folder. `keys` has a fingerprint for each task of the whole job."""

    def __init__(self, folder: Path, format: Format, keys: Sequence[str], job: str, ranking: Ranks) -> None:
        self.folder, self.format, self.keys, self.job = folder.absolute(), format, keys, job
        self.rank, self.world_size = ranking.rank or 0, ranking.world_size or 1
        self._share = f".{self.rank:05}-of-{self.world_size:05}" if self.world_size > 1 else ""
        self._files: dict[tuple[str, str], Path] = {}  # by key and suffix
        self._receipts: dict[str, Receipt] = {}  # by key, from the manifests that are there
        self._mine: set[str] = set()  # the keys that this rank has asked about

    @contextmanager
    def claim(self, overwrite: bool) -> Iterator[None]:
        """Lock the folder, and refuse it if it holds another job's finished work."""
        with ExitStack() as locks:
            locks.enter_context(locked(self.folder, shared=self.world_size > 1))
            if self.world_size > 1:
                self._lock_rank(locks)
            for path in self.format.manifests(self.folder):
                self._inherit(path, overwrite)
            self._note(self._stems())
            self._note({receipt["name"] for receipt in self._receipts.values()} - self._stems())
            with explained(self.folder, "read"):
                paths = [*self.folder.iterdir()]
            self._files = {(m[1], m[2]): path for path in paths if (m := TASK_FILE.fullmatch(path.name))}
            self._sweep()
            locks.callback(self._sweep)
            yield

    def stem(self, index: int) -> Path:
        """Where a task writes: this path with a suffix for each of its files."""
        return self.folder / f"{index:0{max(5, len(str(len(self.keys))))}}-{self.keys[index]}"

    def kept(self, indices: Sequence[int]) -> dict[int, Receipt]:
        """The receipts that earlier runs left for these tasks of ours, to be checked with `is_sound`.

        Where a task's place in the job has changed, its files gain their new names.
        """
        self._mine.update(self.keys[index] for index in indices)
        self._sweep()
        receipts = {}
        for index in indices:
            key = self.keys[index]
            with suppress(BpeError, OSError, KeyError, TypeError, ValueError):
                receipt = read_sealed(self.folder / STATE / f"{key}.json") or self._receipts[key]
                for suffix, entry in dict(receipt["files"]).items():
                    path = self.stem(index).with_suffix(suffix)
                    if not path.exists():
                        os.link(self._files[key, suffix], path)
                    if path.stat().st_size != entry["bytes"]:
                        raise ValueError
                if receipt["files"]:
                    receipts[index] = receipt
        return receipts

    def commit(self, facts: dict[str, Any], receipts: dict[int, Receipt]) -> None:
        """Write the manifest. Once the folder is whole, clear away what earlier jobs left."""
        tasks = [{**receipts[i], "index": i, "name": self.stem(i).name} for i in sorted(receipts)]
        place = {
            "job": self.job,
            "rank": self.rank,
            "world_size": self.world_size,
            "task_count": len(self.keys),
        }
        ours = self.folder / f"{self.format.stem}{self._share}.json"
        write_json(ours, {**self.format.header(), **facts, **place, "tasks": tasks})
        manifests = self.format.manifests(self.folder)
        peers = [
            path for path in manifests if path.name.partition("-of-")[2] == ours.name.partition("-of-")[2]
        ]
        self._remove({*manifests} - {*peers})  # a peer replaces its own
        if len(peers) == self.world_size:
            try:
                whole = read_manifest(self.folder, self.format)
            except BpeError:
                return  # some ranks are still the earlier job's
            self._clear({suffix for task in whole["tasks"] for suffix in task["files"]})

    def _lock_rank(self, locks: ExitStack) -> None:
        """Ranks share the folder, but only with the other ranks of their own job."""
        name = f"ranks-{fingerprint(self.job, self.world_size)}"
        locks.enter_context(locked(self.folder, name, shared=True))
        for other in {path.name for path in (self.folder / STATE).glob("ranks-*")} - {name}:
            with locked(self.folder, other, rival="job, with other shards, settings or --world-size,"):
                pass
        locks.enter_context(locked(self.folder, f"lock-{self.rank}", rival=f"job with --rank {self.rank}"))

    def _inherit(self, path: Path, overwrite: bool) -> None:
        try:
            manifest = self.format.read(path)
        except BpeError as error:
            if not path.exists():
                return  # another rank has just cleared it away
            if not (isinstance(error.__context__, ValueError) and self._notes()):
                raise  # it may be someone else's, or a later release's
            if not overwrite:
                raise BpeError(f"{path} is damaged. Pass --overwrite to write it again.") from None
            return
        if _job_of(manifest) != (self.job, self.world_size) and not overwrite:
            raise BpeError(
                f"{self.folder} holds {self.format.name} of other shards, settings or ranks. "
                "Pass --overwrite to replace them, or pick another --out."
            )
        with suppress(AttributeError, KeyError, TypeError):
            self._receipts |= {task["name"].partition("-")[2]: task for task in manifest["tasks"]}

    def _stems(self) -> set[str]:
        return {self.stem(index).name for index in range(len(self.keys))}

    def _note(self, stems: set[str]) -> Path:
        path = self.folder / STATE / f"{self.format.name}-{fingerprint(sorted(stems))}.names"
        if stems and not path.exists():
            write_json(path, sorted(stems))
        return path

    def _notes(self) -> set[Path]:
        return {*(self.folder / STATE).glob(f"{self.format.name}-*.names")}

    def _clear(self, suffixes: set[str]) -> None:
        stems, stale = self._stems(), set[str]()
        notes = self._notes() - {self._note(stems)}
        for note in notes:
            with suppress(BpeError, TypeError):
                stale |= {*map(str, read_json(note))} - stems
        files = {stem + suffix for stem in stale for suffix in suffixes}
        receipts = {f"{key}.json" for key in {stem.partition("-")[2] for stem in stale} - {*self.keys}}
        for folder, names in ((self.folder, files), (self.folder / STATE, receipts)):
            self._remove(path for path in folder.iterdir() if _real_name(path) in names)
        self._remove(notes)

    def _sweep(self) -> None:
        """Delete half-written files, but for those that another rank may be writing."""
        with suppress(OSError):
            for path in [*self.folder.iterdir(), *(self.folder / STATE).iterdir()]:
                if TEMPORARY.fullmatch(path.name):
                    stem = _real_name(path).rpartition(".")[0]
                    if stem.endswith(self._share) or stem.rpartition("-")[2] in self._mine:
                        path.unlink(missing_ok=True)

    def _remove(self, paths: Iterable[Path]) -> None:
        with explained(self.folder):
            for path in [*paths]:
                path.unlink(missing_ok=True)


def _real_name(path: Path) -> str:
    """For a temporary file, the name that it was to get."""
    return path.name[1:].rsplit(".", 2)[0] if TEMPORARY.fullmatch(path.name) else path.name
