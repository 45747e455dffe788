"""Locks that keep two jobs out of one folder, and the locked folders where jobs and tasks work."""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from weakref import WeakSet

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.settings import PathLike, Running
from bpe_scale.store.buckets import BucketPath, StoredPath
from bpe_scale.store.files import STATE, explained, fingerprint
from bpe_scale.store.paths import local_path

LOCK_TIMEOUT = 3.0  # seconds; a job that was just killed holds its lock for a moment

_lock_files: WeakSet[BinaryIO] = WeakSet()


@contextmanager
def holding(
    folder: StoredPath, job: str, rank: int = 0, world_size: int = 1
) -> Iterator[Callable[..., None]]:
    """Keep out all but the job's other ranks. It gives `Claim.require_held`, as a claim can be lost."""
    with ExitStack() as held:
        if isinstance(folder, BucketPath):
            with no_fork():
                from bpe_scale.store.claims import Claim

            claim = Claim(folder / STATE / "claims", job, rank, given_folder(folder))
            yield held.enter_context(claim).require_held
            return
        held.enter_context(locked(folder, shared=world_size > 1))
        if world_size > 1:
            held.enter_context(locked(folder, name := f"ranks-{job}", shared=True))
            for other in {path.name for path in (folder / STATE).glob("ranks-*")} - {name}:
                with locked(folder, other, holder="job, with other shards, settings or --world-size,"):
                    pass
            held.enter_context(locked(folder, f"lock-{rank}", holder=f"job with --rank {rank}"))
        yield lambda *written: None


@contextmanager
def locked(folder: Path, name: str = "lock", shared: bool = False, holder: str = "job") -> Iterator[None]:
    """Create the folder, and keep other jobs out. The system lifts the lock when its holders die."""
    path, deadline = folder / STATE / name, time.monotonic() + LOCK_TIMEOUT
    with ExitStack() as held:
        with explained(folder):
            while not _try_lock(path, shared, held):
                held.close()
                if time.monotonic() > deadline:
                    raise BpeError(
                        f"Another {holder} is writing to {given_folder(folder)}. "
                        "Wait for it, or pick another --out."
                    )
                time.sleep(0.05)
        yield


def given_folder(folder: StoredPath) -> str:
    """The folder that the user named, for one of ours within it."""
    return str(folder).partition(f"/{STATE}/")[0]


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


def write_once(path: StoredPath, text: str) -> str:
    """Write the file unless it exists, and return what it holds. Of ranks that try together, one wins."""
    if isinstance(path, BucketPath):
        with no_fork():
            from bpe_scale.store.claims import Claim, Claimed

        while not path.exists():
            with suppress(Claimed), Claim(path.with_suffix(".claims"), os.urandom(8).hex()):
                if not path.exists():
                    path.write_bytes(text.encode())
        return path.read_bytes().decode()
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(6).hex()}")  # not TEMPORARY, which another job may delete
        draft.write_text(text)
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
        return path.read_text()


@contextmanager
def workspace(out: StoredPath | None, running: Running, name: str) -> Iterator[Path]:
    """Where a job keeps what it needs to resume, until it succeeds.

    It is the same folder for the same `out` and `name`. With no `out` and no --work-dir, it is temporary.
    It is never in a bucket.
    """
    if running.work_dir is not None or isinstance(out, BucketPath):
        owner = fingerprint(out and str(out.resolve()), name)
        folder = _local_root(running.work_dir) / f"bpe_scale-{owner}"
    elif out is not None:
        folder = out.absolute() / STATE / name
    else:
        with explained(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="bpe_scale-") as temporary:
            yield Path(temporary)
        return
    with locked(folder):
        yield folder
        with suppress(OSError):  # the lock goes last, since a waiting job may then move in
            for path in {*folder.iterdir()} - {folder / STATE}:
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink()
            (folder / STATE / "lock").unlink()
            (folder / STATE).rmdir()
            folder.rmdir()


@contextmanager
def local_folder(target: StoredPath, work_dir: PathLike | None = None) -> Iterator[Path]:
    """Where to write files for that folder: itself, or for one in a bucket a new folder on this machine."""
    if isinstance(target, Path):
        yield target
        return
    root = _local_root(work_dir)
    for other in root.glob("bpe_scale-upload-*"):  # killed processes have left those that are not locked
        with suppress(OSError), no_fork(), (other / STATE / "lock").open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other)
    folder = root / f"bpe_scale-upload-{os.urandom(8).hex()}"
    with locked(folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _local_root(work_dir: PathLike | None) -> Path:
    """--work-dir, or else a folder of this user's alone among the temporary files."""
    if work_dir is not None:
        return local_path(work_dir, "--work-dir").absolute()
    root = Path(tempfile.gettempdir(), f"bpe_scale-user-{os.getuid()}")
    with explained(root):
        root.mkdir(0o700, exist_ok=True)
        if root.lstat().st_uid != os.getuid():
            raise BpeError(f"{root} belongs to another user. Give a --work-dir, or set TMPDIR.")
    return root
