"""From `--shards` to a sorted list of shards, checked against the flags for reading, each with its identity.

An identity tells a shard from every other, and from its own earlier contents, in fingerprints and manifests.
A path that was given as relative is recorded relative to the job's output, so that a project can move: with
--shards data --out runs/tokens, data/a.txt is ../../data/a.txt. An absolute path or a URI names a fixed
place, and is recorded as it is, so that the output can move alone.
"""

import dataclasses
import logging
import os
import re
import reprlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bpe_scale.corpus.discovery.refusals import refuse_copies
from bpe_scale.corpus.discovery.search import TEXTS_REMEDY, ShardSearch
from bpe_scale.corpus.shards import Shard
from bpe_scale.errors import BpeError
from bpe_scale.settings import Paths, Reading, flag_name
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.inputs import with_version
from bpe_scale.store.paths import is_relative, parse_path

APPLIES_TO = {  # the formats, and what a message calls them; the other flags apply to every shard
    "column": ({"parquet", "arrow", "jsonl", "csv"}, "Parquet, Arrow, JSON or CSV"),
    "encoding": ({"text", "jsonl", "csv"}, "text, JSON or CSV"),
    "lines": ({"text"}, "text"),
    "document_separator": ({"text"}, "text"),
    "delimiter": ({"csv"}, "CSV or TSV"),
}

LOOKUP_THREADS = 32  # each remote file takes a request

log = logging.getLogger(__name__)


def given_paths(shards: Paths) -> list[str]:
    is_one = isinstance(shards, str | bytes | os.PathLike) or not isinstance(shards, Iterable)
    given: list[Any] = [shards] if is_one else [*shards]  # type: ignore[misc]
    if not given:
        raise BpeError("--shards is empty. Give files, folders, globs or URIs.")
    for path in given:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise BpeError(f"--shards holds {path!r}. Give files, folders, globs or URIs. {TEXTS_REMEDY}")
    return [os.fspath(path) for path in given]


def find_shards(
    shards: Paths, exclude: Sequence[StoredPath] = (), reading: Reading | None = None
) -> list[Shard]:
    """`exclude` is where the job writes. It counts only below a given folder or among a glob's matches."""
    reading = reading or Reading()
    search = ShardSearch(exclude, reading)
    for path in given_paths(shards):
        try:
            search.add(path)
        except BpeError:
            if not search.found and _is_prose(path):
                shown = reprlib.repr(path)
                raise BpeError(f"{shown} does not exist. --shards takes paths. {TEXTS_REMEDY}") from None
            raise
    found = search.result()
    refuse_copies([shard for shard in found if shard.file not in search.named], reading)
    _check_flags(reading, found)
    return found


def _is_prose(text: str) -> bool:
    """Whether what was given as a path, and gave no shard, may be a document."""
    start = re.split(r"[*?[/]", text)[0]
    is_unlike_path = re.search(r"\s|.{80}", start) and not re.search(r"\*\.\w+$", text)
    return bool(is_unlike_path) and not os.path.lexists(start)


def _given_flags(reading: Reading) -> list[str]:
    return [
        field.name for field in dataclasses.fields(reading) if getattr(reading, field.name) != field.default
    ]


def warn_of_no_shards(reading: Reading) -> None:
    """For a job that takes its input from elsewhere."""
    if reading.where:
        raise BpeError("--where filters the rows of --shards. Give it to `count`, or filter the texts first.")
    for name in _given_flags(reading):
        if name not in ("val_fraction", "split"):  # these apply to texts too
            log.warning("%s has no effect: it applies only to --shards.", flag_name(name))


def _check_flags(reading: Reading, shards: Sequence[Shard]) -> None:
    """A reading flag that applies to no shard gets a warning."""
    formats = {shard.format for shard in shards}
    for name in _given_flags(reading):
        if name in APPLIES_TO and not formats & APPLIES_TO[name][0]:
            log.warning(
                "%s has no effect on reading: no shard is read as %s. If one should be, give its --format.",
                flag_name(name),
                APPLIES_TO[name][1],
            )


def identified(shards: Sequence[Shard], given: Sequence[str], out: StoredPath | None) -> list[Shard]:
    """The shards that were found for the `given` paths, with all that `FileInfo.identity` needs."""
    files = [shard.file for shard in shards]
    if any(file.is_remote for file in files):
        with ThreadPoolExecutor(LOOKUP_THREADS) as threads:
            files = [*threads.map(with_version, files)]
    if isinstance(out, Path) and (roots := tuple(_root(path) for path in given if is_relative(path))):
        start = os.path.realpath(out)  # where .. leads from, whichever link a reader opens
        files = [
            file._replace(relative=os.path.relpath(file.path, start))
            if f"{file.path}/".startswith(roots)
            else file
            for file in files
        ]
    return [shard._replace(file=file) for shard, file in zip(shards, files, strict=True)]


def _root(path: str) -> str:
    """The file or folder that it names, up to any wildcard, with a closing slash."""
    return parse_path(re.sub(r"[^/]*[*?[].*", "", path)).path.removesuffix("/") + "/"
