"""The one commit protocol, which every output folder goes through. A new kind of output needs only this:

    output = Output(folder, Format("notes", 1), job=fingerprint(all that decides the result))
    with output.claim(overwrite):               # 1. lock the folder; 2. refuse another job's finished work
        output.create("a.txt").write(b"...")    # 3. write under .bpe_scale/, where no reader looks
        output.commit({"notes": 1})             # 4. journal the old and new names; 5. move the files in;
                                                # 6. write the manifest; 7. delete the old files

A folder without a manifest does not open, nor does one whose manifest fails its own checksum, the seal. After
a kill, the journal (.bpe_scale/notes-*.names) tells the next run which files are ours, and no other file is
ever deleted. `TaskOutput` adds ranks and resuming, and `TokenizerOutput` folders that others write too.

In a bucket the steps are the same. A `Claim` stands in for the lock, and moving a file in is an upload or a
copy, which shows the whole object or none of it.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.store.buckets import BucketPath, StoredPath, for_each
from bpe_scale.store.files import (
    SEAL,
    STATE,
    checksum,
    explained,
    file_checksum,
    fingerprint,
    has_broken_seal,
    json_bytes,
    read_json,
    real_name,
    remove_tree,
    sealed,
    write_atomically,
    write_json,
)
from bpe_scale.store.locks import given_folder, holding, local_folder

TASK_FILE = re.compile(r"\d{5,}-([0-9a-f]{16})((?:\.\d+)?\.[a-z]+)")
MANIFEST_FILE = r"(_?manifest|_shards|bpe_scale|export)(\.\d+-of-\d+)?\.json"  # of any Format

Receipt = dict[str, Any]  # a task's result; its "files" is {suffix: {"bytes": size, "checksum": hex}}


class BrokenSeal(BpeError):
    """A manifest of the right format and version that is not as it was written."""


class Format(NamedTuple):
    """A kind of output. Its manifest is STEM.json, or STEM.00002-of-00016.json for each rank."""

    name: str  # such as "tokens"
    version: int
    stem: str = "manifest"
    other_versions: tuple[int, ...] = ()  # that are read too

    def identity(self) -> list[object]:
        return [self.name, self.version, self.stem]

    def manifests(self, folder: StoredPath) -> list[StoredPath]:
        name = re.compile(rf"{self.stem}(\..{{5}}-of-.{{5}})?\.json")
        found: list[StoredPath] = [*folder.glob(f"{self.stem}*.json")]
        return sorted((path for path in found if name.fullmatch(path.name)), key=str)

    def header(self) -> dict[str, Any]:
        return {"format": f"bpe_scale.{self.name}", "version": self.version}

    def read(self, path: StoredPath) -> dict[str, Any]:
        return self.checked(read_json(path), path)

    def checked(self, manifest: object, path: StoredPath | str) -> dict[str, Any]:
        """The members of a parsed manifest, without its seal."""
        if not isinstance(manifest, dict) or manifest.get("format") != self.header()["format"]:
            raise BpeError(
                f"{path} is not the manifest of a bpe_scale {self.name} folder. Give another folder."
            )
        versions = sorted([self.version, *self.other_versions])
        if manifest.get("version") not in versions:
            raise BpeError(
                f"{path} has format version {manifest.get('version')}, and this release reads "
                f"version {' or '.join(map(str, versions))}. Upgrade bpe_scale."
            )
        if has_broken_seal(manifest):
            raise BrokenSeal(
                f"{path} is damaged or was edited: its checksum differs. "
                "Restore it, or run the command that wrote it again with --overwrite."
            )
        return {name: value for name, value in manifest.items() if name != SEAL}


def read_manifest(folder: StoredPath, format: Format) -> dict[str, Any]:
    """The manifest of a whole folder, with the ranks' "tasks" joined in order. Each has a "name"."""
    manifests = for_each(folder, format.read, format.manifests(folder))
    if not manifests:
        if (folder / STATE).is_dir():
            raise BpeError(
                f"{folder} is unfinished or holds no {format.name}. Run its job again to finish it."
            )
        cause = f"has no {format.stem}.json" if folder.is_dir() else "is not a folder"
        raise BpeError(f"{folder} {cause}. Give a folder of {format.name} that bpe_scale wrote.")
    with checking_manifest(folder):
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
    return {**first, "tasks": tasks}


@contextmanager
def checking_manifest(folder: StoredPath) -> Iterator[None]:
    """Turn the errors of a block that reads a manifest's fields into a refusal."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise BpeError(f"The manifest of {folder} is damaged ({cause}). Make the folder again.") from None


def _job_of(manifest: dict[str, Any]) -> tuple[object, object]:
    return manifest.get("job"), manifest.get("world_size")


class Output:
    """One job's hold on a folder. Its files' names match `names`; a manifest cannot have others deleted."""

    def __init__(self, folder: StoredPath, format: Format, job: str = "", names: str = r"\w[^/]*") -> None:
        self.folder, self.format, self._names = folder.absolute(), format, re.compile(names)
        self.manifest_path = self.folder / f"{format.stem}.json"
        self.staging: Path  # a local folder, which is emptied whenever the lock is taken or lifted
        self.job: dict[str, Any] = {"job": job}  # the manifest's fields that tell one job from another
        self.previous: dict[str, Any] = {}  # the manifest that `claim` found
        self.old: set[str] = set()  # the names of the output that is being replaced
        self.staged: dict[str, StoredPath] = {}  # the new files, in the order in which they get those names
        self._open_files = ExitStack()
        self._uploads: dict[str, Any] = {}  # each name's StagedFile, for a bucket
        self._require_held: Callable[..., None] = lambda *written: None  # that of `holding`, once locked

    @contextmanager
    def locked(self) -> Iterator[None]:
        staged = self.folder / STATE / "staged"
        with holding(self.folder, fingerprint(self.format.name, self.job)) as self._require_held:
            remove_tree(staged)
            with (
                local_folder(staged) as self.staging,
                explained(given_folder(self.staging)),
                self._open_files,
            ):
                self.staging.mkdir(exist_ok=True)
                try:
                    yield
                finally:
                    remove_tree(self.staging)
            remove_tree(staged)  # not after an error, when a bucket's may be another job's

    @contextmanager
    def claim(self, overwrite: bool) -> Iterator[None]:
        """Lock the folder, and refuse it if it holds another job's finished work."""
        with self.locked():
            for path in self.format.manifests(self.folder):
                if manifest := self._read_previous(path, overwrite):
                    self._inherit(manifest)
            yield

    def create(self, name: str) -> BinaryIO:
        """Open a new file, which `commit` closes. Refuse to take the name of someone else's."""
        path = self.folder / name
        exists = os.path.lexists(path) if isinstance(path, Path) else path.exists()
        if exists and name not in self.old | self._journalled():
            raise BpeError(
                f"{path} exists and is not from an earlier {self.format.name} job. "
                "Move it, or pick another --out."
            )
        # No reader's pattern matches this name, and no other job takes it, even where locks do not work.
        self.staged[name] = staged = self.staging / os.urandom(8).hex()
        if isinstance(self.folder, Path):
            return self._open_files.enter_context(staged.open("xb"))
        with no_fork():
            from bpe_scale.store.staged_files import StagedFile

        for earlier in self._uploads.values():
            earlier.make_room()
        self._uploads[name] = file = StagedFile(staged, self.folder / STATE / "staged")
        return self._open_files.enter_context(file)

    def commit(self, facts: dict[str, Any], clear_first: bool = False) -> None:
        """Publish the staged files, with a manifest of `facts`, the job and the files' names."""
        files = facts.get("files", [*self.staged])
        manifest = sealed({**self.format.header(), **facts, **self.job, "files": files})
        self.publish(json_bytes(manifest), clear_first)

    def publish(self, manifest: bytes, clear_first: bool = False) -> None:
        """`clear_first` is for readers that ignore the manifest, and must never see two outputs mixed."""
        self._open_files.close()
        self._require_held()
        self._journal(self.old | {*self.staged})
        if clear_first:
            self.manifest_path.unlink(missing_ok=True)
            self._delete(self._journalled())
        self._require_held()
        for name, path in self.staged.items():
            if isinstance(target := self.folder / name, BucketPath):
                target.upload(*(self._uploads[name].pieces if name in self._uploads else [path]))
            else:
                assert isinstance(path, Path)
                target.parent.mkdir(exist_ok=True)
                path.replace(target)
            self._require_held(self.manifest_path, target)
        write_atomically(self.manifest_path, manifest)
        self._require_held(self.manifest_path)
        self.clear(keep={*self.staged})

    def clear(self, keep: set[str]) -> None:
        """Delete what earlier runs wrote, but for those names, and then the journal."""
        self._delete((self.old | self._journalled()) - keep)
        ours = {*keep, self.manifest_path.name}
        self._remove(path for path in self.folder.glob(".*.partial") if real_name(path) in ours)
        self._remove(self._journals())

    def _read_previous(self, path: StoredPath, overwrite: bool) -> dict[str, Any] | None:
        try:
            manifest = self.format.read(path)
        except BrokenSeal:
            if not overwrite:
                raise
            self.old |= self._names_in(read_json(path))  # to be replaced; nothing else in it is trusted
            return None
        except BpeError as error:
            if not path.exists():
                return None  # another rank has just deleted it
            if not (isinstance(error.__context__, ValueError) and self._journals()):
                raise  # it may be someone else's, or a later release's
            if not overwrite:
                raise BpeError(f"{path} is damaged. Pass --overwrite to write it again.") from None
            return None
        if not overwrite and any(manifest.get(field, ours) != ours for field, ours in self.job.items()):
            raise BpeError(
                f"{given_folder(self.folder)} holds the {self.format.name} of another job: its input, "
                "settings or ranks differ, or another release wrote it. Pass --overwrite to replace that, or "
                "pick another --out."
            )
        return manifest

    def _inherit(self, manifest: dict[str, Any]) -> None:
        self.previous, self.old = manifest, self._names_in(manifest)

    def _names_in(self, manifest: dict[str, Any]) -> set[str]:
        files = manifest.get("files")
        if not isinstance(files, list | dict) or not all(self._names.fullmatch(str(name)) for name in files):
            raise BpeError(f"{self.manifest_path} is damaged. Remove the folder, or pick another --out.")
        return {*map(str, files)}

    def _journal(self, names: set[str]) -> StoredPath:
        """Each set of names has a file of its own, so that ranks need not take turns."""
        path = self.folder / STATE / f"{self.format.name}-{fingerprint(sorted(names))}.names"
        if names and not path.exists():
            write_json(path, sorted(names))
        return path

    def _journals(self) -> set[StoredPath]:
        return {*(self.folder / STATE).glob(f"{self.format.name}-*.names")}

    def _journalled(self) -> set[str]:
        names = set[str]()
        for path in self._journals():
            with suppress(BpeError, TypeError):
                names.update(map(str, read_json(path)))
        return names

    def _delete(self, names: set[str]) -> None:
        paths = [self.folder / name for name in names if self._names.fullmatch(name)]
        self._remove(paths)
        for parent in {path.parent for path in paths} - {self.folder}:
            with suppress(OSError):  # it holds other files
                parent.rmdir()

    def _remove(self, paths: Iterable[StoredPath]) -> None:
        def remove(path: StoredPath) -> None:
            self._require_held()
            path.unlink(missing_ok=True)

        with explained(self.folder):
            for_each(self.folder, remove, [*paths])


def write_files(files: Mapping[StoredPath, bytes], overwrite: bool) -> None:
    """Commit files that have no folder of their own, and so no lock, journal or manifest.

    They appear whole and in order, so give last the one that a reader opens.
    """
    for path, content in files.items():
        with explained(path):
            if not overwrite and path.exists() and file_checksum(path) != checksum(content):
                raise BpeError(f"{path} exists and differs. Pass --overwrite, or pick another --out.")
    for path, content in files.items():
        with explained(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
