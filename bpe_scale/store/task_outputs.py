"""Output folders that tasks fill one by one, across ranks and interrupted runs.

    00007-<key>.bin          a task's file: its place in the job, and a fingerprint of all that decides it
    .bpe_scale/<key>.json    the receipt of a finished task, which lets a later run keep its files

Two jobs' files never share a name unless they are equal. So tasks need no staging: they write beside the old
output, which stays whole until the manifest is replaced. The journal is written first and lists stems.

Say the shards b and c were encoded as 00000-B and 00001-C. With a further shard a and --overwrite, a task
writes 00000-A, the two others become 00001-B and 00002-C by hard links, and the commit deletes the old names.

For a bucket, a task writes on its own machine's disk and uploads its files, then its receipt. Copies
stand in for hard links. The receipt also has the objects' ETags, so a later run checks them with no download.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.settings import Ranks
from bpe_scale.store import remote
from bpe_scale.store.buckets import BucketPath, StoredPath, for_each
from bpe_scale.store.files import (
    STATE,
    TEMPORARY,
    duplicate,
    explained,
    fingerprint,
    is_intact,
    read_sealed,
    real_name,
    write_sealed,
)
from bpe_scale.store.locks import holding
from bpe_scale.store.outputs import TASK_FILE, Format, Output, Receipt, read_manifest

ONE_RANK = Ranks()
VERSIONS = "versions"  # in a receipt: those of the objects that are known to have its checksums


def padded(index: int, count: int) -> str:
    """With enough zeros that the names of `count` files sort in order."""
    return str(index).zfill(max(5, len(str(count))))


def publish_task(stem: StoredPath, receipt: Receipt, written: Path | None = None) -> Receipt:
    """A task's last step, once its files are at `TaskOutput.stem` or, for a bucket, at the stem `written`."""
    if isinstance(stem, BucketPath) and written:
        for suffix in receipt["files"]:
            stem.with_suffix(suffix).upload(written.with_suffix(suffix))
        receipt = receipt | {VERSIONS: [_version(stem.with_suffix(suffix)) for suffix in receipt["files"]]}
    write_sealed(stem.parent / STATE / f"{_key_of(stem.name)}.json", receipt)
    return receipt


def matches_receipt(stem: StoredPath, receipt: Receipt) -> bool:
    files = {stem.with_suffix(suffix): entry for suffix, entry in receipt["files"].items()}
    return all(_is_known(path, receipt) or is_intact(path, entry) for path, entry in files.items())


def _version(path: StoredPath) -> str:
    """Empty for a local file, and in a store that has none."""
    version = remote.version_of(path.file) if isinstance(path, BucketPath) else ""
    return version and f"{path.name.partition('.')[2]} {version}"


def _is_known(path: StoredPath, receipt: Receipt) -> bool:
    return _version(path) in filter(None, receipt.get(VERSIONS, ()))


class TaskOutput(Output):
    """`keys` has a fingerprint for each task of the whole job. The job's own is theirs, unless given."""

    def __init__(
        self, folder: StoredPath, format: Format, keys: Sequence[str], ranks: Ranks = ONE_RANK, job: str = ""
    ) -> None:
        super().__init__(folder, format, job or fingerprint(keys))
        self.keys, self.rank, self.world_size = keys, ranks.rank or 0, ranks.world_size or 1
        self.job["world_size"] = self.world_size
        self._rank_suffix = f".{self.rank:05}-of-{self.world_size:05}" if self.world_size > 1 else ""
        self.manifest_path = self.folder / f"{format.stem}{self._rank_suffix}.json"
        self._locked_folder = self.folder
        self._stems = {self.stem(index).name for index in range(len(keys))}
        self._receipts: dict[str, Receipt] = {}  # by key, from the manifests that are there
        self._own_keys: set[str] = set()  # of the tasks that this rank has asked about

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Ranks share the folder, but only with the other ranks of their own job. Nothing is staged."""
        job = fingerprint(self.format.name, self.job)
        with holding(self._locked_folder, job, self.rank, self.world_size) as self._require_held:
            yield

    @contextmanager
    def claim(self, overwrite: bool) -> Iterator[None]:
        with super().claim(overwrite):
            with explained(self.folder):
                (self.folder / STATE).mkdir(parents=True, exist_ok=True)
            self._journal(self._stems)
            self._journal(self.old - self._stems)
            try:
                yield
            finally:
                self._delete_temporaries()

    def stem(self, index: int) -> StoredPath:
        """Where a task writes: this path with a suffix for each of its files."""
        return self.folder / f"{padded(index, len(self.keys))}-{self.keys[index]}"

    def reusable(self, indices: Sequence[int]) -> dict[int, Receipt]:
        """The receipts that earlier runs left for these tasks of ours, to be checked with `matches_receipt`.

        Where a task's place in the job has changed, its files gain their new names.
        """
        self._own_keys.update(self.keys[index] for index in indices)
        self._delete_temporaries()
        with explained(self.folder, "read"):
            paths = [*self.folder.iterdir()] if indices else []
        files = {(m[1], m[2]): path for path in paths if (m := TASK_FILE.fullmatch(path.name))}
        present = {key for key, _ in files}
        indices = [index for index in indices if self.keys[index] in present]
        receipts = zip(indices, for_each(self.folder, lambda i: self._reuse(i, files), indices), strict=True)
        return {index: receipt for index, receipt in receipts if receipt}

    def commit_tasks(self, facts: dict[str, Any], receipts: dict[int, Receipt]) -> list[Receipt]:
        """Write this rank's manifest. Return all ranks' tasks if that completes the folder, or else none.

        The rank that completes it deletes what earlier jobs left.
        """
        tasks = [{**receipts[i], "index": i, "name": self.stem(i).name} for i in sorted(receipts)]
        for task in tasks:
            task.pop(VERSIONS, None)
        place = {"job": self.job["job"], "rank": self.rank, "world_size": self.world_size}
        manifest = {**self.format.header(), **facts, **place, "task_count": len(self.keys), "tasks": tasks}
        self._require_held()
        self._write_manifest(manifest)
        self._require_held(self.manifest_path)
        manifests = self.format.manifests(self.folder)
        peers = {path for path in manifests if _world_size_of(path) == _world_size_of(self.manifest_path)}
        self._remove({*manifests} - peers)  # a peer replaces its own
        if len(peers) < self.world_size:
            return []
        try:
            whole: list[Receipt] = read_manifest(self.folder, self.format)["tasks"]
        except BpeError:
            return []  # some ranks are still the earlier job's
        self._clear_tasks({suffix for task in whole for suffix in task["files"]})
        return whole

    def discard(self, receipts: dict[int, Receipt]) -> None:
        """Delete the tasks' files, but for those that belong to the output that is already there."""
        for index, receipt in receipts.items():
            if (stem := self.stem(index)).name not in self.old:
                for suffix in receipt["files"]:
                    with suppress(OSError):
                        stem.with_suffix(suffix).unlink()

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        write_sealed(self.manifest_path, manifest)

    def _reuse(self, index: int, files: dict[tuple[str, str], StoredPath]) -> Receipt | None:
        """`files` has those in the folder, by key and suffix."""
        key, stem = self.keys[index], self.stem(index)
        with suppress(BpeError, OSError, KeyError, TypeError, ValueError):
            receipt = self._receipt(key)
            for suffix, entry in dict(receipt["files"]).items():
                path, earlier = stem.with_suffix(suffix), files[key, suffix]
                if path != earlier and not path.exists():
                    duplicate(earlier, path)
                    if _is_known(earlier, receipt) and not _is_known(path, receipt):
                        receipt[VERSIONS].append(_version(path))  # a copy may get another ETag
                        publish_task(path, receipt)
                if path.stat().st_size != entry["bytes"]:
                    return None
            return receipt if receipt["files"] else None
        return None

    def _receipt(self, key: str) -> Receipt:
        return read_sealed(self.folder / STATE / f"{key}.json") or self._receipts[key]

    def _inherit(self, manifest: dict[str, Any]) -> None:
        with suppress(AttributeError, KeyError, TypeError):
            self._receipts |= {_key_of(task["name"]): task for task in manifest["tasks"]}
        self.old |= self._names_in(manifest)

    def _names_in(self, manifest: dict[str, Any]) -> set[str]:
        with suppress(KeyError, TypeError):
            return {str(task["name"]) for task in manifest["tasks"]}
        return set()

    def _clear_tasks(self, suffixes: set[str]) -> None:
        """This job's journal stays: it shows that a manifest which no longer parses is ours to replace."""
        journals = self._journals() - {self._journal(self._stems)}
        stale = self._journalled() - self._stems
        for key in map(_key_of, stale):  # the earlier job may have written other kinds of file
            with suppress(BpeError, KeyError, TypeError):
                suffixes = suffixes | {*self._receipt(key)["files"]}
        files = {stem + suffix for stem in stale for suffix in suffixes}
        receipts = {f"{key}.json" for key in {*map(_key_of, stale)} - {*self.keys}}
        for folder, names in ((self.folder, files), (self.folder / STATE, receipts)):
            self._remove(path for path in folder.iterdir() if real_name(path) in names)
        self._remove(journals)

    def _delete_temporaries(self) -> None:
        """Delete half-written files, but for those that another rank may be writing."""
        if isinstance(self.folder, BucketPath):
            return  # it shows no object that is half written
        with suppress(OSError):
            for path in [*self.folder.iterdir(), *(self.folder / STATE).iterdir()]:
                if TEMPORARY.fullmatch(path.name):
                    stem = real_name(path).rpartition(".")[0]
                    if stem.endswith(self._rank_suffix) or _key_of(stem) in self._own_keys:
                        path.unlink(missing_ok=True)


def _world_size_of(manifest: StoredPath) -> str:
    return manifest.stem.partition("-of-")[2]


def _key_of(stem: str) -> str:
    return stem.rpartition("-")[2].partition(".")[0]
