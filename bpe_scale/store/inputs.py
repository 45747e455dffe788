"""Listing and reading files, on this machine or behind a URI."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from bpe_scale.errors import BpeError
from bpe_scale.store import remote
from bpe_scale.store.files import explained, stream_checksum
from bpe_scale.store.paths import FileInfo

REQUEST_BYTES = 8 << 20  # a request to a store costs about as much as this many bytes


def look_up(file: FileInfo) -> FileInfo | None:
    """The file with its size and times, if it exists."""
    if file.is_remote:
        return remote.look_up(file)
    with explained(file.name, "read"):
        try:
            status = os.stat(file.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
    if stat.S_ISDIR(status.st_mode):
        return file
    if not stat.S_ISREG(status.st_mode):
        raise BpeError(f"{file.name} is a pipe or device, which cannot be read twice. Save it to a file.")
    return FileInfo(file.path, "", status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


def list_folder(folder: FileInfo) -> list[FileInfo]:
    """What it holds. A link that leads nowhere, a pipe or a device has no times."""
    if folder.is_remote:
        return remote.list_folder(folder)
    with explained(folder.name, "read"), os.scandir(folder.path) as entries:
        return [_listed(entry) for entry in entries]


def _listed(entry: os.DirEntry[str]) -> FileInfo:
    found = look_up(FileInfo(entry.path)) if entry.is_file() or entry.is_dir() else None
    return found or FileInfo(entry.path, size=0)


def with_version(file: FileInfo) -> FileInfo:
    """The file with all that would show a change to it. A local file's times do."""
    if not file.is_remote:
        return file
    version = remote.version_of(file)
    if not version and not any(file.times):  # nothing but its contents would show a change
        return file._replace(checksum=content_checksum(file))
    return file._replace(version=version)


def content_checksum(file: FileInfo) -> str:
    with open_file(file) as stream, explained(file.name, "read"):
        return stream_checksum(stream, REQUEST_BYTES)


@contextmanager
def open_file(file: FileInfo) -> Iterator[Any]:
    """A seekable Arrow file, which is as it was listed both before and after it is read."""
    require_unchanged(file)
    with _open(file) as stream:
        yield stream
    require_unchanged(file)


def read_bytes(file: FileInfo, start: int, count: int) -> bytes:
    """For a header or footer, without the requests to a store that `open_file` adds."""
    with _open(file) as stream, explained(file.name, "read"):
        return bytes(stream.read_at(count, max(start, 0)))


def _open(file: FileInfo) -> Any:
    with explained(file.name, "read"):
        return (
            pa.PythonFile(remote.RemoteFile(file), "r")
            if file.is_remote
            else pa.OSFile(os.fsencode(file.path))
        )


def require_unchanged(file: FileInfo) -> None:
    now = look_up(file)
    is_alike = now and (now.size, now.times[:1]) == (file.size, file.times[:1])
    if not is_alike or (file.version and remote.version_of(file) != file.version):
        raise BpeError(f"{file.name} changed while the job ran. Run it again once the file is complete.")
