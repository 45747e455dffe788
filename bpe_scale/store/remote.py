"""Files behind a URI, through pyarrow's file systems or fsspec's. Each request is retried if it fails."""

import functools
import io
import logging
import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from bpe_scale.errors import BpeError, hide_secrets
from bpe_scale.forks import no_fork
from bpe_scale.store.paths import WEB_URI, FileInfo

VERSION_FIELDS = "etag", "generation", "content-md5", "digest", "last-modified"  # the best first
QUERY = re.compile(r"\?[\w.-]+=[^\s'\"]*")  # an error may give one after a bare path, with a secret in it
ON_JAVA = "hdfs", "viewfs"
IN_PYARROW = "s3", "gs", "gcs", "abfs", "abfss", *ON_JAVA
RETRY_PAUSES = 0.5, 2.0  # seconds

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_first_process: dict[str, int] = {}  # the process that started Java


def look_up(file: FileInfo) -> FileInfo | None:
    if WEB_URI.fullmatch(file.store):
        return _look_up_web(file)
    system, path = resolve(file)
    found = _described(file, retrying(file, lambda: system.get_file_info(path)))
    # Some tools mark a bucket's folder with an empty object of its name.
    is_marker = found and not found.size and system.type_name in ("s3", "gcs") and _list_store(file)
    return file.at(file.path) if is_marker else found


def list_folder(folder: FileInfo) -> list[FileInfo]:
    """In a bucket, one name can be both an object and a folder. Hadoop's markers end in _$folder$."""
    files = _list_store(folder)
    folders = {file.path for file in files if file.size < 0}
    if both := next((file for file in files if file.size > 0 and file.path in folders), None):
        raise BpeError(f"{both.name} is both a file and a folder. Rename the file, or name the shards.")
    return [
        file for file in files if file.size or not (file.path in folders or file.path.endswith("_$folder$"))
    ]


def _list_store(folder: FileInfo) -> list[FileInfo]:
    with no_fork():
        from pyarrow.fs import FileSelector

    system, path = resolve(folder)
    infos = retrying(folder, lambda: system.get_file_info(FileSelector(path, allow_not_found=True)))
    return [found for info in infos if (found := _described(folder.child(info.base_name), info))]


def _look_up_web(file: FileInfo) -> FileInfo | None:
    if not (info := _fsspec_info(file)):
        return None
    if info.get("mimetype") == "text/html" and "." not in file.base:
        raise BpeError(f"{file.name} is a web page, and HTTP cannot list a folder. Give each file's address.")
    if info["size"] is None:
        raise BpeError(
            f"The server states no Content-Length for {file.name}, so it cannot be read in parts. "
            "Download it, and give the local file."
        )
    return file._replace(size=info["size"], times=(0,))


def _fsspec_info(file: FileInfo) -> dict[str, Any]:
    """Empty if the file does not exist. fsspec says that of any failed HTTP request, such as a 503."""
    system, path = resolve(file)

    def info() -> dict[str, Any]:
        try:
            return dict(system.handler.fs.info(path))
        except FileNotFoundError as error:
            if error.__cause__ and getattr(error.__cause__, "status", None) not in (404, 410):
                raise OSError(str(error.__cause__) or repr(error.__cause__)) from None
            return {}

    return retrying(file, info)


def version_of(file: FileInfo) -> str:
    """What its store changes whenever a remote file changes, or "". A time has only whole seconds."""
    system, path = resolve(file)

    def metadata() -> dict[str, Any]:
        with system.open_input_file(path) as stream:
            return dict(stream.metadata())

    fields = _fsspec_info(file) if hasattr(system, "handler") else retrying(file, metadata)
    fields = {name.lower(): value for name, value in fields.items()}
    return next((str(fields[name]) for name in VERSION_FIELDS if fields.get(name)), "")


def _described(file: FileInfo, info: Any) -> FileInfo | None:
    if info.is_file:
        # A store may list a file's time in milliseconds, and give whole seconds when asked for that file.
        return file._replace(size=info.size, times=((info.mtime_ns or 0) // 10**9,))
    return file if info.type.name == "Directory" else None


def resolve(file: FileInfo) -> tuple[Any, str]:
    """Its file system, and its path there."""
    store, query = file.store, ""
    if web := WEB_URI.fullmatch(store):  # its query belongs to the request, and is no option of the client
        query = web["query"] or ""
        store = store.removesuffix(query)
    system, root = retrying(file, lambda: _connect(store, os.getpid()))
    return system, root + file.path.partition("://")[2].partition("/")[2] + query


@functools.cache
def _connect(store: str, process: int) -> tuple[Any, str]:
    """One client for each process: a forked worker must neither use nor close its parent's connections."""
    with no_fork():
        from pyarrow import fs

    scheme = store.partition(":")[0]
    if scheme in ON_JAVA and _first_process.setdefault("java", process) != process:
        raise BpeError(
            f"{scheme}:// is read through Java, which does not survive the fork of a worker. "
            "Give --workers 1, or mount the store."
        )
    try:
        with no_fork():  # it may import fsspec
            system, root = fs.FileSystem.from_uri(store if scheme in IN_PYARROW else f"fsspec+{store}")
    except (ImportError, ValueError, NotImplementedError) as error:
        cause = str(error).replace(store, f"{scheme}://...")  # it may hold a secret
        raise BpeError(
            f"Cannot open {scheme}:// addresses: {cause}. Check the URI. Schemes that pyarrow lacks need "
            "fsspec and its package for that store."
        ) from None
    return system, root.removesuffix("/") + "/"


def retrying(file: FileInfo, action: Callable[[], Result], doing: str = "read") -> Result:
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return action()
        except BpeError:
            raise
        except Exception as error:  # each store's client has errors of its own
            cause = hide_secrets(QUERY.sub("", str(error)))
            if not pauses:
                raise BpeError(
                    f"Cannot {doing} {file.name}, after {len(RETRY_PAUSES) + 1} tries: {cause}. Check the "
                    "address, the credentials and the network, then run the same command again."
                ) from None
            log.debug("Could not %s %s (%s). Trying again.", doing, file.name, cause)
            time.sleep(pauses.pop(0))


class RemoteFile(io.RawIOBase):
    """A file in a store. Each read is a request of its own, which is retried if it fails."""

    def __init__(self, file: FileInfo) -> None:
        self._file, self._position = file, 0
        self._stream: Any = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size - self._position, 0)
        size = left if size < 0 else min(size, left)
        content = retrying(self._file, lambda: self._fetch(size)) if size else b""
        self._position += size
        return content

    def _fetch(self, size: int) -> bytes:
        stream, self._stream = self._stream, None  # one that fails is not used again
        if stream is None:
            system, path = resolve(self._file)
            stream = system.open_input_file(path)
        content: bytes = stream.read_at(size, self._position)
        if len(content) != size:
            raise OSError(f"got {len(content)} of {size} bytes")
        self._stream = stream
        return content
