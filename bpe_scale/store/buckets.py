"""A path in a bucket, with the part of `pathlib.Path` that a bucket can offer. Each request is retried."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, TypeVar

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.settings import PathLike
from bpe_scale.store import remote
from bpe_scale.store.paths import FileInfo, local_path, parse_path

WRITABLE = "s3", "gs", "gcs", "abfs", "abfss"
PUBLIC_OPTIONS = "region", "scheme", "endpoint_override", "enable_tls", "tls_ca_file_path", "project_id"
BLOCK_BYTES = 10 << 20  # a part of pyarrow's uploads to S3
UPLOAD_MEMORY = 4 * BLOCK_BYTES  # a block, the next, and the copies that pyarrow makes
MOST_S3_BYTES = 10_000 * BLOCK_BYTES  # S3 takes no more parts
MOST_COPY_BYTES = 5 * 10**9  # that S3 copies in one request
THREADS = 16  # for small requests, which mostly wait

Item = TypeVar("Item")
Result = TypeVar("Result")


class Status(NamedTuple):
    st_size: int


class BucketPath:
    """It has no `__fspath__`, so nothing opens it as a local file. Its text and pickle hold no secret."""

    def __init__(self, file: FileInfo) -> None:
        self.file = file.at(file.path)

    def __str__(self) -> str:
        return self.file.path

    def __repr__(self) -> str:
        return f"BucketPath({self.file.path!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BucketPath) and self.address == other.address

    def __lt__(self, other: "BucketPath") -> bool:
        return self.file.path < other.file.path

    def __hash__(self) -> int:
        return hash(self.file.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_path, (self.address,)

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.file.child(name))

    @property
    def address(self) -> str:
        """The URI with the options that say where the store is, and no credentials."""
        options = self.file.store.partition("?")[2].split("&")
        query = "&".join(option for option in options if option.partition("=")[0] in PUBLIC_OPTIONS)
        return f"{self}?{query}" if query else str(self)

    @property
    def name(self) -> str:
        return self.file.base

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(self.file.parent) if self.file.path.count("/") > 2 else self

    def with_name(self, name: str) -> "BucketPath":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "BucketPath":
        return self.with_name(self.stem + suffix)

    def absolute(self) -> "BucketPath":
        return self

    resolve = absolute

    def exists(self) -> bool:
        return remote.look_up(self.file) is not None

    def is_file(self) -> bool:
        return (found := remote.look_up(self.file)) is not None and found.size >= 0

    def is_dir(self) -> bool:
        return (found := remote.look_up(self.file)) is not None and found.size < 0

    def stat(self) -> Status:
        if (found := remote.look_up(self.file)) is None:
            raise self._missing()
        return Status(found.size)

    def version(self) -> str:
        """Its ETag or the like. For a store that has none, the size and time stand in."""
        if version := remote.version_of(self.file):
            return version
        found = remote.look_up(self.file)
        return str(found and (found.size, found.times))

    def iterdir(self) -> list["BucketPath"]:
        return [*map(BucketPath, remote.list_folder(self.file))]

    def glob(self, pattern: str) -> list["BucketPath"]:
        first, _, rest = pattern.partition("/")
        found = [path for path in self.iterdir() if fnmatchcase(path.name, first)]
        return [path for folder in found for path in folder.glob(rest)] if rest else found

    def open(self, mode: str = "rb") -> BinaryIO:
        """For reading parts of it. Each read that the buffer cannot serve is a request."""
        assert mode == "rb"
        return io.BufferedReader(remote.RemoteFile(self.file._replace(size=self.stat().st_size)), 1 << 16)

    def read_bytes(self) -> bytes:
        def read(system: Any, path: str) -> bytes | None:
            with suppress(FileNotFoundError), system.open_input_file(path) as stream:
                return bytes(stream.read())
            return None

        if (content := self._request(read, "read")) is None:
            raise self._missing()
        return content

    def download(self, local: Path) -> None:
        with local.open("wb") as file:
            file.writelines(read_blocks(self))

    def write_bytes(self, content: bytes) -> None:
        self._put(lambda: iter([content]))

    def upload(self, *sources: "StoredPath") -> None:
        """Give the object the content of those files, end to end. The store copies one of its own."""
        sizes = {source: size for source in sources if (size := source.stat().st_size)}
        self.require_room(size := sum(sizes.values()))
        only = next(iter(sizes)) if len(sizes) == 1 else None
        if isinstance(only, BucketPath) and only.file.store == self.file.store and size < MOST_COPY_BYTES:
            self._request(lambda system, path: system.copy_file(remote.resolve(only.file)[1], path))
        else:
            self._put(lambda: read_blocks(*sizes))

    def require_room(self, size: int) -> None:
        if size > MOST_S3_BYTES and self.file.path.startswith("s3:"):
            raise BpeError(
                f"{self} would need a file of {size:,} bytes, and pyarrow writes at most {MOST_S3_BYTES:,} "
                "to an S3 object. Give less input, or a local --out and copy the result from there."
            )

    def _put(self, read: Callable[[], Iterator[bytes]]) -> None:
        def put(system: Any, path: str) -> None:
            blocks = read()
            block = next(blocks, b"")
            stream = system.open_output_stream(path, compression=None)
            try:
                stream.write(block)
                for block in blocks:
                    stream.flush()  # else parts wait in memory without limit
                    stream.write(block)
            except BaseException:
                with suppress(OSError):  # pyarrow cannot abort an upload, and closing completes it
                    stream.close()
                    system.delete_file(path)
                raise
            stream.close()

        self._request(put)

    def unlink(self, missing_ok: bool = True) -> None:
        """A missing object is never an error, since the first of two tries may have deleted it."""

        def delete(system: Any, path: str) -> None:
            with suppress(FileNotFoundError):
                system.delete_file(path)

        self._request(delete, "delete")

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        """A bucket's folders are only the beginnings of its objects' names."""

    def rmdir(self) -> None:
        """If the folder is empty, delete the marker that pyarrow leaves in place of its last object."""
        if not self.iterdir():
            self.remove_tree()

    def remove_tree(self) -> None:
        if self.is_dir():
            self._request(lambda system, path: system.delete_dir(path), "delete")

    def _request(self, action: Callable[[Any, str], Result], doing: str = "write") -> Result:
        system, path = remote.resolve(self.file)
        return remote.retrying(self.file, lambda: action(system, path), doing)

    def _missing(self) -> FileNotFoundError:
        return FileNotFoundError(2, os.strerror(2), str(self))


StoredPath = Path | BucketPath


def read_blocks(*files: StoredPath) -> Iterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                yield block


def stored_path(given: "PathLike | BucketPath", flag: str = "--out") -> StoredPath:
    """The path or URI of a folder or file that bpe_scale wrote."""
    if isinstance(given, BucketPath):
        return given
    if not isinstance(given, str) or "://" not in given:
        return local_path(given, flag)
    if not (file := parse_path(given)).is_remote:
        return local_path(file.path if given.startswith("file://") else given, flag)
    with no_fork():
        from multiprocessing.reduction import ForkingPickler

    # What goes straight to a worker process keeps the URI's credentials.
    ForkingPickler.register(BucketPath, lambda path: (BucketPath, (path.file,)))
    return BucketPath(file)


def output_path(given: "PathLike | BucketPath", flag: str = "--out") -> StoredPath:
    """The same for what is to be written, which needs a store whose objects appear whole."""
    path = stored_path(given, flag)
    if isinstance(path, BucketPath):
        scheme, _, rest = str(path).partition("://")
        if scheme not in WRITABLE:
            raise BpeError(
                f"{flag} {path} is a URI that cannot be written to. Give a path, or an s3://, gs:// or "
                "abfs:// address."
            )
        if {"", ".", ".."} & {*rest.split("/")}:
            raise BpeError(f"{flag} {path} has an empty part, . or .. in it. Give a bucket and a plain key.")
    return path


def upload_memory(folder: StoredPath | None) -> int:
    """What a task needs in order to put its files in that folder."""
    return UPLOAD_MEMORY if isinstance(folder, BucketPath) else 0


def shown_path(given: PathLike) -> str:
    """For a summary: a path as it was given, or a URI without its credentials and options."""
    path = stored_path(given)
    return str(path if isinstance(path, BucketPath) else given)


def address_of(path: StoredPath) -> str:
    """What finds it again from any working folder. It holds no credentials."""
    return path.address if isinstance(path, BucketPath) else os.path.abspath(path)


def for_each(folder: StoredPath, action: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over files of that folder: in a bucket, several at a time."""
    if isinstance(folder, Path):
        return [*map(action, items)]
    with ThreadPoolExecutor(THREADS) as threads:
        return [*threads.map(action, items)]


def listed_sizes(folder: StoredPath) -> dict[str, int]:
    """The sizes of files by name, where one listing is cheaper than asking for each. Else it is empty."""
    if isinstance(folder, Path):
        return {}
    return {file.base: file.size for file in remote.list_folder(folder.file)}


@contextmanager
def unchanged(*paths: StoredPath) -> Iterator[None]:
    """Refuse what the block read, if one of these objects came, went or changed meanwhile."""

    def versions() -> list[str | None]:
        return [path.version() if path.is_file() else None for path in paths if isinstance(path, BucketPath)]

    before = versions()
    try:
        yield
    finally:  # an error of the block would only be a symptom
        if versions() != before:
            raise BpeError(f"{paths[0].parent} was replaced while it was read. Try again.")
