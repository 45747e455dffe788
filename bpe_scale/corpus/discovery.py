"""From `--shards` to a sorted list of files. Whatever might be data and is left out is logged.

A search of a folder with a.parquet, b.csv, c.md, README.md and tokens/ finds a.parquet. b.csv is a fallback,
which is read only if nothing else is found. c.md has an unknown suffix. README.md is ignored as metadata,
and so is tokens/ if a job wrote it.
"""

import dataclasses
import logging
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bpe_scale.corpus.formats import reader_for
from bpe_scale.corpus.formats.streams import head
from bpe_scale.corpus.manifest import SHARD_FILE, SHARDS, ShardManifest
from bpe_scale.corpus.shards import METADATA_FILE, SUFFIXES, Shard, as_shard, format_of, is_preferred
from bpe_scale.corpus.storage import Entry, entry_of, list_folder, look_up, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.settings import Paths, Reading, flag_name
from bpe_scale.store.outputs import MANIFEST_FILE, STATE, TASK_FILE

WILDCARD = re.compile(r"[*?[]")
Glob = tuple[str, ...]  # what the rest of a path must match, name by name; () takes every shard below
APPLIES_TO = {  # the formats, and what a message calls them; the other flags apply to every shard
    "column": ({"parquet", "arrow", "jsonl", "csv"}, "Parquet, Arrow, JSON or CSV"),
    "encoding": ({"text", "jsonl", "csv"}, "text, JSON or CSV"),
    "lines": ({"text"}, "text"),
    "document_separator": ({"text"}, "text"),
    "delimiter": ({"csv"}, "CSV or TSV"),
}
OPENED_FILES = 8  # of those that are text only for want of a suffix
JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')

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
    _check_flags(reading, found)
    return found


def _a_few(entries: Iterable[Entry]) -> str:
    names = sorted({entry.name for entry in entries})
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _glob_start(whole: Entry, text: str) -> int:
    """Where wildcards may start: not in the name of a bucket or of the working folder."""
    if whole.store:
        return (whole.path + "/").index("/", whole.path.index("://") + 3)
    is_absolute = os.path.isabs(os.path.expanduser(text)) or text.startswith("file://")
    return 0 if is_absolute else len(os.path.commonpath([whole.path, os.getcwd()]))


class _Search:
    def __init__(self, exclude: Sequence[Path], format: str | None) -> None:
        self.format = format
        self.exclude = {os.path.realpath(path) for path in exclude}
        self.found: list[Entry] = []
        self.fallbacks: list[Entry] = []  # read only if the search of this path finds nothing else
        self.unused: list[Entry] = []  # fallbacks that were not needed
        self.unlisted: list[Entry] = []  # beside a manifest that lacks them
        self.unknown: list[Entry] = []  # passed over for their suffix
        self.ignored: list[Entry] = []  # passed over for their name or folder
        self.visited: set[tuple[str, Glob]] = set()

    def add(self, text: str) -> None:
        whole, before = entry_of(text), len(self.found)
        self.visited.clear()
        if (entry := look_up(whole)) and entry.size >= 0:
            self.found.append(entry)
        elif entry:
            self._walk(entry, (), given=True)
        elif wildcard := WILDCARD.search(whole.path, _glob_start(whole, text)):
            slash = whole.path.rindex("/", 0, wildcard.start())
            if (root := look_up(Entry(whole.path[:slash] or "/", whole.store))) and root.size < 0:
                self._walk(root, tuple(whole.path[slash + 1 :].split("/")), given=True)
        else:
            raise BpeError(f"{whole.name} does not exist. Check the path given to --shards.")
        (self.unused if len(self.found) > before else self.found).extend(self.fallbacks)
        self.fallbacks.clear()
        # Among other paths, a folder such as _temporary comes from a shell's expansion of data/*.
        if len(self.found) > before or (entry and self.found and entry.base.startswith("_")):
            return
        if entry and look_up(entry.child(STATE)):
            raise BpeError(f"{whole.name} is a job's output or is unfinished. Give a folder of shards.")
        remedy = "Check the path."
        if self.unknown:
            remedy = f"To read {_a_few(self.unknown)} as text, give names or a glob such as '*.md'."
        elif self.ignored:
            remedy = f"To read {_a_few(self.ignored)}, give names."
        verb = "holds" if entry else "matches"
        raise BpeError(f"{whole.name} {verb} no shard: a file that ends in {SUFFIXES}. {remedy}")

    def _walk(self, folder: Entry, glob: Glob, given: bool) -> None:
        """`given`: the user named this very folder, so it is read even if a job writes there."""
        real = folder.path if folder.store else os.path.realpath(folder.path)
        if (real, glob) in self.visited:  # links can form a loop
            return
        self.visited.add((real, glob))
        entries = {entry.base: entry for entry in sorted(list_folder(folder))}
        manifest = ShardManifest(index) if (index := entries.get(f"{SHARDS.stem}.json")) else None
        listed = manifest.sizes if manifest else {}
        is_output = bool(listed) or _is_output(entries)
        is_excluded = not given and (real in self.exclude or (is_output and not listed))
        step, rest = glob[0] if glob else "*", glob[1:]
        if step == "**":
            self._walk(folder, rest, given)
            if not rest:
                return
            rest = glob
        if manifest and not is_excluded and not rest:
            manifest.require([name for name in listed if _matches(name, step)], entries)
        for name, entry in entries.items():
            if not _matches(name, step):
                continue
            hidden = is_excluded or (name[:1] == "_" and step[:1] != "_")
            if entry.size < 0:
                if not hidden:
                    self._walk(entry, rest, given=name == step)
                elif not is_excluded and name != "__pycache__":
                    self.ignored.append(entry)
            elif not rest and not (
                is_output and (TASK_FILE.fullmatch(name) or METADATA_FILE.fullmatch(name))
            ):
                unfinished = is_output and SHARD_FILE.fullmatch(name) and name not in listed
                if manifest and not hidden and name not in listed:
                    self.unlisted.append(entry)
                self._consider(entry, step, bool(hidden or unfinished))

    def _consider(self, file: Entry, step: str, hidden: bool) -> None:
        asked = not step.endswith("*")  # *.py asks for that kind of file
        wanted = asked or format_of(file) or self.format
        if hidden or METADATA_FILE.fullmatch(file.base):
            if wanted:
                self.ignored.append(file)
        elif file.path in self.exclude:
            pass
        elif asked or is_preferred(file, self.format):
            self.found.append(file)
        else:
            (self.fallbacks if wanted else self.unknown).append(file)

    def result(self) -> list[Shard]:
        found = {*self.found}
        # A shell expands data/* to the README and _SUCCESS too.
        metadata = {file for file in found if METADATA_FILE.fullmatch(file.base)}
        if any((self.format or format_of(file)) not in (None, "text") for file in found - metadata):
            self.ignored += metadata
            found -= metadata
        files: dict[object, Entry] = {}
        for file in sorted(found):
            # Options, such as an endpoint, can make one path name two files.
            key = (file.path, file.size, file.times) if file.store else os.path.realpath(file.path)
            first = files.setdefault(key, file)
            if (first.base, first.store) != (file.base, file.store):
                log.warning("%s and %s are one file, which is read once.", first.name, file.name)
        if unused := {*self.unused} - found:
            log.warning(
                "Not reading %s, beside shards of another kind. Give names or a glob to read such files.",
                _a_few(unused),
            )
        if added := {*self.unlisted} & found:
            log.warning("Also reading %s, which the folder's _shards.json does not list.", _a_few(added))
        if extra := {file for file in self.unlisted if SHARD_FILE.fullmatch(file.base)} - found:
            log.warning("Not reading %s, which the folder's _shards.json does not list.", _a_few(extra))
        if unknown := {*self.unknown} - found:
            log.warning("Not reading %s: in a folder, a shard ends in %s.", _a_few(unknown), SUFFIXES)
        if ignored := {*self.ignored} - found:
            log.info("Not reading %s: taken for notes, temporary files or output.", _a_few(ignored))
        return [as_shard(file, self.format) for file in files.values()]


def _is_output(entries: dict[str, Entry]) -> bool:
    manifests = (entry for name, entry in entries.items() if entry.size > 0 and MANIFEST_FILE.fullmatch(name))
    return STATE in entries or any(b'"bpe_scale.' in read_bytes(entry, 0, 100) for entry in manifests)


def _matches(name: str, step: str) -> bool:
    """As in a shell, only a pattern that starts with a dot matches a name that does."""
    return (name == step or fnmatchcase(name, step)) and (step[:1] == "." or name[:1] != ".")


def _given_flags(reading: Reading) -> list[str]:
    return [
        field.name for field in dataclasses.fields(reading) if getattr(reading, field.name) != field.default
    ]


def warn_of_no_shards(reading: Reading) -> None:
    """For a job that takes its input from elsewhere."""
    if reading.where:
        raise BpeError("--where filters the rows of --shards. Give it to `count`, or filter the texts first.")
    for name in _given_flags(reading):
        log.warning("%s has no effect: it applies only to --shards.", flag_name(name))


def _check_flags(reading: Reading, shards: Sequence[Shard]) -> None:
    """A reading flag that applies to no shard gets a warning, or an error where the result would be wrong."""
    if reading.format is None:
        unnamed = [shard for shard in shards if shard.format == "text" and not format_of(shard.file)]
        _check_text(reading, unnamed[:OPENED_FILES])
    formats = {shard.format for shard in shards}
    for name in _given_flags(reading):
        if name in APPLIES_TO and not formats & APPLIES_TO[name][0]:
            log.warning(
                "%s has no effect on reading: no shard is read as %s. If one should be, give its --format.",
                flag_name(name),
                APPLIES_TO[name][1],
            )


def _check_text(reading: Reading, shards: Sequence[Shard]) -> None:
    """Warn or refuse if files that would be read as text start like records."""
    column = reading.column
    has_flag = bool({"column", "delimiter"} & {*_given_flags(reading)})
    for shard in shards:
        start = head(reader_for(shard)(shard, reading))
        is_json = JSON_START.match(start)
        fields = re.split(r'[,;|"\t]', start.partition(b"\n")[0].decode(errors="replace").strip())
        if has_flag and (is_json or (column in fields and len(fields) > 1)):
            raise BpeError(
                f"The name of {shard.name} does not give its format, so it would be read as plain text, "
                f'which has no column "{column}". Give --format {"jsonl" if is_json else "csv"}, '
                "or --format text if it is that."
            )
        if is_json:
            log.warning(
                "%s starts like JSON and is read as plain text, since its name gives no format. "
                "Give --format jsonl, or --format text if that is meant.",
                shard.name,
            )
            return
