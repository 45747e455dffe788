"""Files that appear whole or not at all, and the hashes that name and check them."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import xxhash

from bpe_scale.errors import BpeError
from bpe_scale.settings import PathLike
from bpe_scale.store.buckets import BLOCK_BYTES, BucketPath, StoredPath, read_blocks

STATE = ".bpe_scale"  # the hidden folder in an output, for its locks, journals and receipts
TEMPORARY = re.compile(r"\..+\.[0-9a-f]{12}\.partial")
SEAL = "seal"
FROM_CALLER = "It was raised by the iterable that was given to bpe_scale."

Item = TypeVar("Item")


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def file_checksum(path: StoredPath) -> str:
    with path.open("rb") as file:
        return stream_checksum(file, BLOCK_BYTES if isinstance(path, BucketPath) else 1 << 18)


def stream_checksum(file: BinaryIO, block_bytes: int) -> str:
    digest = xxhash.xxh3_64()
    while block := file.read(block_bytes):
        digest.update(block)
    return digest.hexdigest()


def describe_file(path: StoredPath) -> dict[str, Any]:
    """A file's entry in a receipt or a manifest."""
    return {"bytes": path.stat().st_size, "checksum": file_checksum(path)}


def is_intact(path: StoredPath, description: object) -> bool:
    with suppress(OSError):
        return describe_file(path) == description
    return False


def fingerprint(*facts: object) -> str:
    """A name for JSON-like facts: equal facts give equal names, on any machine.

    These names are stored, so spell the facts out: with `asdict`, a new field would change them all.
    """
    return checksum(json.dumps(facts, sort_keys=True).encode())


@contextmanager
def explained(path: PathLike | BucketPath, doing: str = "write") -> Iterator[None]:
    """Turn the system's errors about `path` into refusals."""
    try:
        yield
    except OSError as error:
        if FROM_CALLER in getattr(error, "__notes__", ()):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = "Check the path and its permissions."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "The disk or a quota is full. Make room and run the same command again: it resumes."
        raise BpeError(f"Cannot {doing} {path}: {cause}. {remedy}") from error


def from_caller(items: Iterable[Item]) -> Iterator[Item]:
    """Iterate over the caller's items. Their errors concern no file of ours, so `explained` lets them by."""
    try:
        yield from items
    except OSError as error:
        error.add_note(FROM_CALLER)
        raise


def temporary_beside(path: Path) -> Path:
    """A new name that TEMPORARY matches."""
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")


def real_name(path: StoredPath) -> str:
    """For a temporary file, the name that it was to get."""
    return path.name[1:].rsplit(".", 2)[0] if TEMPORARY.fullmatch(path.name) else path.name


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, and take the real one only if the block ends well.

    That survives any kill. Nothing waits for the disk, so after a power cut checksums decide what is whole.
    """
    temporary = temporary_beside(path)
    with explained(path):
        try:
            with temporary.open("xb") as file:
                yield file
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: StoredPath, content: bytes) -> None:
    if isinstance(path, BucketPath):
        path.write_bytes(content)
        return
    with atomic_file(path) as file:
        file.write(content)


def duplicate(source: StoredPath, target: StoredPath) -> None:
    """Give a file a second name in its own store, as a hard link or else a copy. It appears whole."""
    if isinstance(target, BucketPath):
        target.upload(source)
        return
    with suppress(OSError):  # some file systems have no hard links
        if not (target.exists() and target.samefile(str(source))):
            os.link(str(source), temporary := temporary_beside(target))
            temporary.replace(target)
        return
    with atomic_file(target) as file:
        file.writelines(read_blocks(source))


def remove_tree(folder: StoredPath) -> None:
    """For a folder of ours, which does no harm if it stays."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        with suppress(BpeError):
            folder.remove_tree()


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def write_json(path: StoredPath, value: object) -> None:
    write_atomically(path, json_bytes(value))


def read_json(path: StoredPath) -> Any:
    with explained(path, "read"):
        content = path.read_bytes()
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BpeError(f"{path} is not valid JSON ({error}). Restore the file or make it again.") from None


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """The record with a last member, "seal", that is a checksum of the others. Spacing does not count."""
    members = {name: value for name, value in record.items() if name != SEAL}
    return {**members, SEAL: checksum(json.dumps(members).encode())}


def has_broken_seal(record: dict[str, Any]) -> bool:
    """A record with no seal passes, as version 0.1 wrote none. A seal under a damaged name does not."""
    if not record:
        return False
    members = dict(record)
    _, last = members.popitem()
    ends_in_checksum = last == sealed(members)[SEAL]
    return not ends_in_checksum if SEAL in record else ends_in_checksum


def write_sealed(path: StoredPath, record: dict[str, Any]) -> None:
    """For what a later run or a reader will trust."""
    write_json(path, sealed(record))


def read_sealed(path: StoredPath) -> dict[str, Any] | None:
    """What `write_sealed` wrote. None if the file is missing, damaged or has no seal."""
    with suppress(BpeError):
        record = read_json(path)
        if isinstance(record, dict) and SEAL in record and not has_broken_seal(record):
            del record[SEAL]
            return record
    return None
