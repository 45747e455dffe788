"""Searching folders and globs for shards. A search that would miss data, or take too much, is refused.

A search of a folder with a.parquet, b.csv, metadata.csv, README.md, load.py and tokens/ finds a.parquet and
b.csv. metadata.csv is a fallback, which is read only if nothing else is found. README.md is ignored as
metadata, and so is tokens/ if a job wrote it. load.py has an unknown suffix, and `likely_data` takes it for
no data; a c.jsonl.lz4 would stop the job. `refusals` knows the folders that hold too much.
"""

import functools
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bpe_scale.corpus.discovery.manifest import SHARD_FILE, SHARDS, ShardManifest
from bpe_scale.corpus.discovery.refusals import (
    likely_data,
    refuse_mixed_splits,
    refuse_part_of_table,
    table_format,
    table_refusal,
)
from bpe_scale.corpus.filter.conditions import conditions_of
from bpe_scale.corpus.shards import (
    FORMATS,
    SUFFIXES,
    Shard,
    as_shard,
    format_of,
    partition_texts,
    suffix_and_codec,
    typed,
)
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import STATE
from bpe_scale.store.inputs import list_folder, look_up, read_bytes
from bpe_scale.store.outputs import MANIFEST_FILE, TASK_FILE
from bpe_scale.store.paths import FileInfo, glob_start, parse_path

WILDCARD = re.compile(r"[*?[]")
Glob = tuple[str, ...]  # what the rest of a path must match, name by name; () takes every shard below
TEMPORARY_FOLDER = r"_(temporary|te?mp|staging|logs?|checkpoints?|delta_log|spark_metadata)([-_.\d].*)?|__.*"
METADATA_FILE = re.compile(  # files that often lie beside shards and hold no documents
    rf"{MANIFEST_FILE}|\._.*|[._][^.]*|.*\.crc"
    r"|README|LICEN[CS]E|NOTICE|COPYING|(?i:readme|licen[cs]e)\.(md|txt|rst)|CHANGELOG\.md"
    r"|(?i:(md5|sha\d*|check)sums?)(\.txt)?|requirements([-_](dev|test|docs))?\.txt"
    r"|(tokenizer|tokenizer_config|vocab|special_tokens_map)\.json|merges\.txt"
    r"|_?(config|stats|metadata)\.json|_schema\.json"
    # `datasets` saves these beside the data; a cache file holds the rows again, after some map().
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow"
)
TEXTS_REMEDY = "In Python, documents themselves go in texts=."
OTHER_KIND = "Not reading %s, beside shards of another kind. Give names or a glob to read such files."
UNLISTED = "Not reading %s, which the folder's _shards.json does not list."
UNKNOWN = f"Not reading %s: in a folder, a shard ends in {SUFFIXES}."

log = logging.getLogger(__name__)


def _a_few(entries: Iterable[FileInfo]) -> str:
    names = sorted({entry.name for entry in entries})
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


class ShardSearch:
    def __init__(self, exclude: Sequence[StoredPath], reading: Reading) -> None:
        self.format = reading.format
        self.filtered = {condition.column for condition in conditions_of(reading.where)}
        self.exclude = {os.path.realpath(p) if isinstance(p, Path) else str(p) for p in exclude}
        self.named: set[FileInfo] = set()  # given by their own names
        self.roots: dict[FileInfo, str] = {}  # the files that searches found, with where each began
        self.unread: dict[FileInfo, str] = {}  # passed over, with the warning for that
        self.ignored: list[FileInfo] = []  # passed over for their name or folder
        self.doubtful: dict[FileInfo, str] = {}  # may be data or not, with the reason and a remedy
        self.unlisted: list[FileInfo] = []  # beside a manifest that lacks them

    def add(self, text: str) -> None:
        self.found: list[FileInfo] = []  # like the next five, this is of one path
        self.fallbacks: list[FileInfo] = []  # read only if nothing else is found
        self.unknown: list[FileInfo] = []  # of no known suffix
        self.visited: set[tuple[str, Glob]] = set()
        self.tables: dict[FileInfo, str] = {}  # folders whose log decides, with their format
        self.is_saved = False  # whether it has a dataset_dict.json
        whole = parse_path(text)
        glob: Glob = ()
        root = entry = look_up(whole)
        if root and root.size >= 0:
            self.named.add(root)
            return
        if not entry:
            if not (wildcard := WILDCARD.search(whole.path, glob_start(text))):
                raise BpeError(
                    f"{whole.name} does not exist. Check the path given to --shards. {TEXTS_REMEDY}"
                )
            slash = whole.path.rindex("/", 0, wildcard.start())
            root = look_up(whole.at(whole.path[:slash] or "/"))
            glob = tuple(whole.path[slash + 1 :].split("/"))
        if root and root.size < 0:
            self._search(root, glob)
        # Among other paths, a folder such as _temporary comes from a shell's expansion of data/*.
        if self.found or (entry and (self.named or self.roots) and entry.base.startswith("_")):
            return
        if entry and look_up(entry.child(STATE)):
            raise BpeError(f"{whole.name} is a job's output or is unfinished. Give a folder of shards.")
        remedy = "Check the path."
        if self.unknown:
            remedy = f"To read {_a_few(self.unknown)} as text, give names or a glob such as '*.md'."
        elif passed_over := [*self.doubtful, *self.ignored]:
            remedy = f"To read {_a_few(passed_over)}, give names."
        verb = "holds" if entry else "matches"
        raise BpeError(f"{whole.name} {verb} no shard: a file that ends in {SUFFIXES}. {remedy}")

    def _search(self, root: FileInfo, glob: Glob) -> None:
        refuse_part_of_table(root)
        self._walk(root, glob, given=True)
        self.found = self.found or self.fallbacks
        self.unread |= dict.fromkeys(self.unknown, UNKNOWN) | dict.fromkeys(self.fallbacks, OTHER_KIND)
        unknown = {*self.unknown} - {*self.found}
        for table, format in self.tables.items():
            inside = table.path.rstrip("/") + "/"
            if any(file.path.startswith(inside) for file in (*self.found, *unknown)):
                raise table_refusal(table, format)
        refuse_mixed_splits(root, glob, self.found, self.filtered, self.is_saved)
        for file in self.found:
            self.roots.setdefault(file, root.path)
        cause = (
            f"a search takes only files that end in {SUFFIXES}. To read such files, unpack or convert them, "
            "or add their names or a glob such as '*.md' to --shards"
        )
        self.doubtful |= dict.fromkeys(likely_data(unknown, self.found) if self.found else (), cause)

    def _walk(self, folder: FileInfo, glob: Glob, given: bool, hidden: str = "") -> None:
        """`given`: the user named this very folder, so it is read even if a job writes there.

        `hidden` is the name of a folder on the way to it that starts with _.
        """
        real = folder.real_path
        if (real, glob) in self.visited:  # links can form a loop
            return
        self.visited.add((real, glob))
        entries = {entry.base: entry for entry in sorted(list_folder(folder))}
        if format := table_format(folder, entries):
            self.tables[folder] = format
        self.is_saved |= "dataset_dict.json" in entries
        manifest = ShardManifest(index) if (index := entries.get(f"{SHARDS.stem}.json")) else None
        listed = manifest.sizes if manifest else {}
        is_output = bool(listed) or _is_output(entries)
        is_excluded = not given and (real in self.exclude or (is_output and not listed))
        step, rest = glob[0] if glob else "*", glob[1:]
        if step == "**":
            self._walk(folder, rest, given, hidden)
            if not rest:
                return
            rest = glob
        if manifest and not is_excluded and not rest:
            manifest.require([name for name in listed if _matches(name, step)], entries)
        for name, entry in entries.items():
            if not _matches(name, step):
                continue
            if entry.size < 0:
                is_hidden = name[:1] == "_" and step[:1] != "_" and "=" not in name
                if is_hidden and re.fullmatch(TEMPORARY_FOLDER, name):
                    self.ignored += [] if name == "__pycache__" else [entry]
                elif not is_excluded:
                    self._walk(entry, rest, name == step, name if is_hidden else hidden)
            elif rest or (is_output and (TASK_FILE.fullmatch(name) or METADATA_FILE.fullmatch(name))):
                continue
            elif is_output and re.fullmatch(SHARD_FILE, name) and name not in listed:
                self.ignored.append(entry)
                if manifest and not is_excluded:
                    self.unread[entry] = UNLISTED
            elif is_excluded:
                self.ignored.append(entry)
                if format_of(entry) not in (None, "text") and suffix_and_codec(entry)[0] != "json":
                    self.doubtful[entry] = f"{folder.name} is a job's output. To read it, add that folder"
            else:
                if manifest and name not in listed:
                    self.unlisted.append(entry)
                self._consider(entry, step, hidden)

    def _consider(self, file: FileInfo, step: str, hidden: str) -> None:
        asked = not step.endswith("*")  # *.py asks for that kind of file
        wanted = asked or format_of(file) or self.format
        if METADATA_FILE.fullmatch(file.base):
            if wanted:
                self.ignored.append(file)
        elif file.path in self.exclude:
            pass
        elif hidden and not (asked and format_of(file) in (None, "text")):
            if wanted:
                self.doubtful[file] = (
                    f"the name of the folder {hidden} marks it as hidden. To read it, add that folder"
                )
        elif asked or _is_preferred(file, self.format):
            self.found.append(file)
        else:
            if wanted:
                self.fallbacks.append(file)
            if not format_of(file):
                self.unknown.append(file)

    def result(self) -> list[Shard]:
        found = {*self.named, *self.roots}
        if missed := {file: cause for file, cause in self.doubtful.items() if file not in found}:
            cause = missed[min(missed)]
            raise BpeError(
                f"{_a_few(file for file in missed if missed[file] == cause)} may be part of the corpus, and "
                f"would not be read: {cause}. Otherwise move it, or give a glob that leaves it out."
            )
        for file in self.named:
            if file.base == "dataset_dict.json":  # a shell has expanded saved/*
                root = file.parent
                below = sorted(each for each in found - self.named if each.path.startswith(f"{root.path}/"))
                refuse_mixed_splits(root, (), below, self.filtered, is_saved=True)
        # A shell expands data/* to the README and _SUCCESS too.
        metadata = {file for file in found if METADATA_FILE.fullmatch(file.base)}
        if any((self.format or format_of(file)) not in (None, "text") for file in found - metadata):
            self.ignored += metadata
            found -= metadata
        files: dict[object, FileInfo] = {}
        real_folder = functools.cache(os.path.realpath)
        for file in sorted(found):
            # Options, such as an endpoint, can make one path name two files.
            key = (file.path, file.size, file.times) if file.is_remote else _real_path(file, real_folder)
            first = files.setdefault(key, file)
            if (first.base, first.store) != (file.base, file.store):
                log.warning("%s and %s are one file, which is read once.", first.name, file.name)
        for warning in OTHER_KIND, UNLISTED, UNKNOWN:
            if unread := {file for file in self.unread if self.unread[file] == warning} - found:
                log.warning(warning, _a_few(unread))
        if added := {*self.unlisted} & found:
            log.warning("Also reading %s, which the folder's _shards.json does not list.", _a_few(added))
        if ignored := {*self.ignored} - found:
            log.info("Not reading %s: taken for notes, temporary files or output.", _a_few(ignored))
        chosen = [*files.values()]
        texts = [
            partition_texts(file.path, self.roots.get(file) or os.path.dirname(file.path)) for file in chosen
        ]
        return [
            as_shard(file, self.format)._replace(partition=partition)
            for file, partition in zip(chosen, typed(texts), strict=True)
        ]


def _is_preferred(file: FileInfo, format: str | None) -> bool:
    """A search that finds such files leaves out the others, such as a metadata.csv beside Parquet files."""
    if format:
        return format_of(file) == FORMATS[format]
    return bool(format_of(file)) and not re.fullmatch(r"(metadata|stats|manifest)\.[ct]sv", file.base)


def _real_path(file: FileInfo, real_folder: Callable[[str], str]) -> str:
    """As `realpath`, which would resolve a folder again for each of its files."""
    if os.path.islink(file.path):
        return os.path.realpath(file.path)
    return os.path.join(real_folder(os.path.dirname(file.path)), file.base)


def _is_output(entries: dict[str, FileInfo]) -> bool:
    manifests = (
        entry for name, entry in entries.items() if entry.size > 0 and re.fullmatch(MANIFEST_FILE, name)
    )
    return STATE in entries or any(b'"bpe_scale.' in read_bytes(entry, 0, 100) for entry in manifests)


def _matches(name: str, step: str) -> bool:
    """As in a shell, only a pattern that starts with a dot matches a name that does."""
    return (name == step or fnmatchcase(name, step)) and (step[:1] == "." or name[:1] != ".")
