"""Paths and URIs as users give them, and the record that describes a file at either."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bpe_scale.errors import AZURE, BpeError
from bpe_scale.settings import PathLike

URI = re.compile(
    r"(?P<scheme>[\w+.-]{2,}://)(?P<user>[^/]*@)?(?P<host>[^/?]*)(?P<path>.*?)(?P<query>\?\w+=.*)?"
)
WEB_URI = re.compile(
    r"(?P<scheme>https?://)(?P<user>[^/?]*@)?(?P<host>[^/?]*)(?P<path>[^?]*)(?P<query>\?.*)?"
)


class FileInfo(NamedTuple):
    """A file or folder."""

    path: str  # absolute, or a URI without credentials and options, which thus stay out of manifests
    store: str = ""  # for a URI: its scheme, credentials, host and options
    size: int = -1  # -1 for a folder
    times: tuple[int, ...] = ()  # of the last change to its content and, if local, to its inode
    # Planning sets the rest; see `corpus/discovery/find.py`.
    relative: str = ""  # its path from the job's output, if it was given as relative
    version: str = ""  # a remote file's ETag or the like
    checksum: str = ""  # of a remote file that has neither a version nor a time

    @property
    def recorded_path(self) -> str:
        """What manifests call it."""
        return self.relative or self.path

    def identity(self) -> tuple[object, ...]:
        return self.recorded_path, self.size, self.times, self.version, self.checksum

    @property
    def base(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def name(self) -> str:
        """What messages call it."""
        try:
            return self.path.removeprefix(os.getcwd() + "/")
        except FileNotFoundError:  # the working folder has been deleted
            return self.path

    @property
    def is_remote(self) -> bool:
        """Whether each read is a request, so that few large reads are best and nothing can be mapped."""
        return bool(self.store)

    @property
    def real_path(self) -> str:
        """Its path with no symbolic links."""
        return self.path if self.store else os.path.realpath(self.path)

    @property
    def parent(self) -> "FileInfo":
        return self.at(self.path.rpartition("/")[0] or "/")

    def at(self, path: str) -> "FileInfo":
        """Another path of the same store, which is reached with the same credentials."""
        return FileInfo(path, self.store)

    def child(self, base: str) -> "FileInfo":
        return self.at(f"{self.path.removesuffix('/')}/{base}")


def parse_path(text: str) -> FileInfo:
    if not (uri := WEB_URI.fullmatch(text) or URI.fullmatch(text)):
        return FileInfo(_absolute(os.path.expanduser(text)))
    if uri["scheme"] == "file://":
        return FileInfo(_absolute(unquote(uri["path"])))
    if re.search(r":(?!\d*$)", uri["host"].rpartition("]")[2]) and "@" in text:
        raise BpeError(
            f"A {uri['scheme']} address seems to have a password with / or ? in it. "
            "Write those as %2F and %3F, or give the credentials in the environment."
        )
    store = "".join(uri[part] or "" for part in ("scheme", "user", "host", "query"))
    container = re.split("[:@]", uri["user"] or "")[0] if uri["scheme"][:-3] in AZURE else ""
    host = f"{container}@{uri['host']}" if container else uri["host"]
    return FileInfo(uri["scheme"] + host + uri["path"].rstrip("/"), store)


def _absolute(path: PathLike, shown: str = "") -> str:
    try:
        return os.path.abspath(path)
    except FileNotFoundError:
        raise BpeError(
            f"{shown or path} is relative, and the working folder has been deleted. Give an absolute path."
        ) from None


def local_path(path: PathLike, flag: str = "--out") -> Path:
    """A path that must be on this machine. `stored_path` takes URIs too."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise BpeError(f"{flag} is {path!r}. Give a path.")
    if re.match(r"[\w+.-]{2,}:/", os.fspath(path)):  # pathlib leaves one slash of the two
        remedy = "Give a local or mounted path" if "://" in str(path) else "Give it as a string, with ://"
        raise BpeError(f"{flag} {path} is a URI. {remedy}.")
    local = Path(os.path.expanduser(path))  # Path.expanduser raises on a name such as ~$draft.txt
    _absolute(local, f"{flag} {path}")
    return local


def is_relative(text: str) -> bool:
    """Whether the place that it names depends on the working folder."""
    return "://" not in text and not os.path.isabs(os.path.expanduser(text))


def glob_start(text: str) -> int:
    """Where wildcards may start in `parse_path(text).path`: after the bucket or the working folder."""
    whole = parse_path(text)
    if whole.store:
        return (whole.path + "/").index("/", whole.path.index("://") + 3)
    return len(os.path.commonpath([whole.path, os.getcwd()])) if is_relative(text) else 0


def resolve_recorded(path: str, real_folder: str | Path) -> str:
    """The absolute path or URI for a `FileInfo.recorded_path` in that folder's manifest."""
    if "://" in path or os.path.isabs(path):
        return path
    scheme, mark, folder = str(real_folder).rpartition("://")
    return scheme + mark + os.path.normpath(os.path.join(folder, path))
