"""From `--shards` to a sorted list of files. What might be data and is left out gets a word in the log."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bpe_scale.corpus.flags import check_flags
from bpe_scale.corpus.manifest import manifest_among
from bpe_scale.corpus.names import (
    MANIFEST,
    METADATA_FILE,
    SHARD_FILE,
    SUFFIXES,
    Shard,
    as_shard,
    format_of,
    is_preferred,
)
from bpe_scale.corpus.storage import Entry, entry_of, list_folder, look_up, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.settings import Paths, Reading
from bpe_scale.store.outputs import STATE, TASK_FILE

WILDCARD = re.compile(r"[*?[]")
Glob = tuple[str, ...]  # what the rest of a path must match, name by name; () takes every shard below

log = logging.getLogger(__name__)


def given_paths(shards: Paths) -> list[str]:
    is_one = isinstance(shards, str | bytes | os.PathLike) or not isinstance(shards, Iterable)
    given: list[Any] = [shards] if is_one else [*shards]  # type: ignore[misc]
    if not given:
        raise BpeError("--shards is empty. Give files, folders, globs or URIs.")
    for path in given:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise BpeError(f"--shards holds {path!r}. Give files, folders, globs or URIs.")
    return [os.fspath(path) for path in given]


def find_shards(shards: Paths, exclude: Sequence[Path] = (), reading: Reading | None = None) -> list[Shard]:
    """`exclude` is where the job writes. It counts only below a given folder or among a glob's matches."""
    reading = reading or Reading()
    search = _Search(exclude, reading.format)
    for path in given_paths(shards):
        search.add(path)
    found = search.result()
    check_flags(reading, found)
    return found


def _some(entries: Iterable[Entry]) -> str:
    names = sorted({entry.name for entry in entries})
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _glob_start(whole: Entry, text: str) -> int:
    """A bucket's name and the current folder's are no glob, whatever they hold."""
    if whole.store:
        return (whole.path + "/").index("/", whole.path.index("://") + 3)
    is_absolute = os.path.isabs(os.path.expanduser(text)) or text.startswith("file://")
    return 0 if is_absolute else len(os.path.commonpath([whole.path, os.getcwd()]))


class _Search:
    def __init__(self, exclude: Sequence[Path], format: str | None) -> None:
        self.format = format
        self.exclude = {os.path.realpath(path) for path in exclude}
        self.found: list[Entry] = []
        self.reserve: list[Entry] = []  # read only if the search of this path finds nothing else
        self.outranked: list[Entry] = []  # those of them that were not
        self.unlisted: list[Entry] = []  # beside a manifest that lacks them
        self.unknown: list[Entry] = []  # passed over for their suffix
        self.aside: list[Entry] = []  # passed over for their name or folder
        self.visited: set[tuple[str, Glob]] = set()

    def add(self, text: str) -> None:
        whole, before = entry_of(text), len(self.found)
        self.visited.clear()
        if (entry := look_up(whole)) and entry.size >= 0:
            self.found.append(entry)
        elif entry:
            self._walk(entry, (), given=True)
        elif wildcard := WILDCARD.search(whole.path, _glob_start(whole, text)):
            edge = whole.path.rindex("/", 0, wildcard.start())
            if (root := look_up(Entry(whole.path[:edge] or "/", whole.store))) and root.size < 0:
                self._walk(root, tuple(whole.path[edge + 1 :].split("/")), given=True)
        else:
            raise BpeError(f"{whole.name} does not exist. Check the path given to --shards.")
        (self.outranked if len(self.found) > before else self.found).extend(self.reserve)
        self.reserve.clear()
        # Among other paths, a folder such as _temporary comes from a shell's expansion of data/*.
        if len(self.found) > before or (entry and self.found and entry.base.startswith("_")):
            return
        if entry and look_up(entry.child(STATE)):
            raise BpeError(f"{whole.name} is a job's output or is unfinished. Give a folder of shards.")
        remedy = "Check the path."
        if self.unknown:
            remedy = f"To read {_some(self.unknown)} as text, give names or a glob such as '*.md'."
        elif self.aside:
            remedy = f"To read {_some(self.aside)}, give names."
        verb = "holds" if entry else "matches"
        raise BpeError(f"{whole.name} {verb} no shard: a file that ends in {SUFFIXES}. {remedy}")

    def _walk(self, folder: Entry, glob: Glob, given: bool) -> None:
        """`given`: the user named this very folder, so it is read even if a job writes there."""
        real = folder.path if folder.store else os.path.realpath(folder.path)
        if (real, glob) in self.visited:  # links can form a loop
            return
        self.visited.add((real, glob))
        entries = sorted(list_folder(folder))
        manifest = manifest_among(entries)
        sharded = manifest.files if manifest else {}
        ours = bool(sharded) or _is_output(entries)
        closed = not given and (real in self.exclude or (ours and not sharded))
        step, rest = glob[0] if glob else "*", glob[1:]
        if step == "**":
            self._walk(folder, rest, given)
            if not rest:
                return
            rest = glob
        if manifest and not closed and not rest:
            manifest.require([name for name in sharded if _matches(name, step)], entries)
        for entry in entries:
            name = entry.base
            if not _matches(name, step):
                continue
            hidden = closed or (name[:1] == "_" != step[:1])
            if entry.size < 0:
                if not hidden:
                    self._walk(entry, rest, given=name == step)
                elif not closed and name != "__pycache__":
                    self.aside.append(entry)
            elif not rest and not (ours and (TASK_FILE.fullmatch(name) or METADATA_FILE.fullmatch(name))):
                unfinished = ours and SHARD_FILE.fullmatch(name) and name not in sharded
                if manifest and not hidden and name not in sharded:
                    self.unlisted.append(entry)
                self._consider(entry, step, bool(hidden or unfinished))

    def _consider(self, file: Entry, step: str, hidden: bool) -> None:
        asked = not step.endswith("*")  # *.py asks for that kind of file
        wanted = asked or format_of(file) or self.format
        if hidden or METADATA_FILE.fullmatch(file.base):
            if wanted:
                self.aside.append(file)
        elif file.path in self.exclude:
            pass
        elif asked or is_preferred(file, self.format):
            self.found.append(file)
        else:
            (self.reserve if wanted else self.unknown).append(file)

    def result(self) -> list[Shard]:
        found = {*self.found}
        # A shell expands data/* to the README and _SUCCESS too.
        strays = {file for file in found if METADATA_FILE.fullmatch(file.base)}
        if any((self.format or format_of(file)) not in (None, "text") for file in found - strays):
            self.aside += strays
            found -= strays
        files: dict[object, Entry] = {}
        for file in sorted(found):
            # Options, such as an endpoint, can make one path name two files.
            key = (file.path, file.size, file.times) if file.store else os.path.realpath(file.path)
            first = files.setdefault(key, file)
            if (first.base, first.store) != (file.base, file.store):
                log.warning("%s and %s are one file, which is read once.", first.name, file.name)
        if outranked := {*self.outranked} - found:
            log.warning(
                "Not reading %s, beside shards of another kind. Give names or a glob to read such files.",
                _some(outranked),
            )
        if added := {*self.unlisted} & found:
            log.warning("Also reading %s, which the folder's _shards.json does not list.", _some(added))
        if extra := {file for file in self.unlisted if SHARD_FILE.fullmatch(file.base)} - found:
            log.warning("Not reading %s, which the folder's _shards.json does not list.", _some(extra))
        if unknown := {*self.unknown} - found:
            log.warning("Not reading %s: in a folder, a shard ends in %s.", _some(unknown), SUFFIXES)
        if aside := {*self.aside} - found:
            log.info("Not reading %s: taken for notes, temporary files or output.", _some(aside))
        return [as_shard(file, self.format) for file in files.values()]


def _is_output(entries: list[Entry]) -> bool:
    return any(entry.base == STATE for entry in entries) or any(
        b'"bpe_scale.' in read_bytes(entry, 0, 100)
        for entry in entries
        if entry.size > 0 and MANIFEST.fullmatch(entry.base)
    )


def _matches(name: str, step: str) -> bool:
    return (name == step or fnmatchcase(name, step)) and not name[:1] == "." != step[:1]
