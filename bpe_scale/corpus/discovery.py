"""From `--shards` to a sorted list of files, each with its format."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from bpe_scale.corpus.storage import Place, list_folder, look_up, place_of, read_bytes
from bpe_scale.errors import BpeError
from bpe_scale.runtime.outputs import STATE, TASK_FILE, Format
from bpe_scale.settings import Paths

SHARDS = Format("shards", 1, "_shards")  # other Parquet readers pass over a name with an underscore
FORMATS = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines", "json"), "jsonl"),
    **dict.fromkeys(("txt", "text"), "text"),
}
CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2"}
NOT_TEXT = re.compile(r"[ct]sv|xlsx?|docx?|pdf|zip|tar|tgz|xz|lz4|7z|rar|orc|avro|npy|pkl|bin|idx|warc|wet")
PAPERWORK = re.compile(
    r"[._].*|(README|LICEN[CS]E|NOTICE|COPYING|CHANGELOG)(\.\w+)?|(?i:readme|licen[cs]e)\.(md|txt|rst)"
    r"|merges\.txt|cache-[0-9a-f]{16}.*\.arrow"  # what `datasets` keeps of a map() beside the data
    r"|(dataset_(infos?|dict)|state|stats|metadata|(tokenizer_)?config|tokenizer|vocab|special_tokens_map)\.json"
)
MANIFEST = re.compile(r"(manifest|bpe_scale)(\.\d+-of-\d+)?\.json")
WILDCARD = re.compile(r"[*?[]")
SUFFIXES = ".parquet, .arrow, .jsonl or .txt"

log = logging.getLogger(__name__)


class Shard(NamedTuple):
    place: Place
    format: str  # a value of FORMATS
    codec: str | None  # a value of CODECS

    @property
    def name(self) -> str:
        return self.place.name


def find_shards(shards: Paths, exclude: Sequence[Path] = ()) -> list[Shard]:
    """`exclude` is where the job writes. It counts only below a given folder or among a glob's matches."""
    given = [shards] if isinstance(shards, str | os.PathLike) else shards
    if not isinstance(given, Iterable) or not (given := list(given)):
        raise BpeError(f"--shards is {shards!r}. Give files, folders, globs or URIs.")
    search = _Search(exclude)
    for path in given:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise BpeError(f"--shards holds {path!r}. Give files, folders, globs or URIs.")
        search.add(os.fspath(path))
    return search.result()


def _suffixes(place: Place) -> tuple[str, str | None]:
    """Its format's suffix and its codec."""
    suffixes = ["", "", *place.base.lower().split(".")[1:]]
    if suffixes[-2] == "parquet" and suffixes[-1] in CODECS:  # pandas' name for compression within the file
        return "parquet", None
    return (suffixes[-2], CODECS[suffixes[-1]]) if suffixes[-1] in CODECS else (suffixes[-1], None)


def _shard(place: Place) -> Shard:
    suffix, codec = _suffixes(place)
    if not place.times:
        raise BpeError(f"{place.name} is a broken link, a pipe or a device. Restore it or remove it.")
    if NOT_TEXT.fullmatch(suffix) or (FORMATS.get(suffix) == "arrow" and codec):
        raise BpeError(
            f"{place.name} is in a format that bpe_scale does not read. Unpack or convert it to {SUFFIXES}; "
            "the last two may be compressed as .gz, .zst or .bz2."
        )
    return Shard(place, FORMATS.get(suffix, "text"), codec)


def _some(places: Iterable[Place]) -> str:
    names = sorted({place.name for place in places})
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


class _Search:
    def __init__(self, exclude: Sequence[Path]) -> None:
        self.exclude = {os.path.realpath(path) for path in exclude}
        self.found: list[Place] = []
        self.unknown: list[Place] = []  # passed over for their suffix
        self.aside: list[Place] = []  # passed over, though they might be shards
        self.visited: set[tuple[str, tuple[str, ...] | None]] = set()

    def add(self, text: str) -> None:
        whole, before = place_of(text), len(self.found)
        if place := look_up(whole):
            if place.size >= 0:
                self.found.append(place)
            else:
                self.walk(place, None, given=True)
        elif wildcard := WILDCARD.search(whole.path, self._fixed(whole, text)):
            edge = whole.path.rindex("/", 0, wildcard.start())
            if (root := look_up(Place(whole.path[:edge] or "/", whole.store))) and root.size < 0:
                self.walk(root, tuple(whole.path[edge + 1 :].split("/")), given=True)
        else:
            raise BpeError(f"{whole.name} does not exist. Check the path given to --shards.")
        self.visited.clear()
        if len(self.found) > before:
            return
        if place and look_up(place.child(STATE)):
            raise BpeError(f"{whole.name} is a job's output or is unfinished. Give a folder of shards.")
        passed = self.unknown + self.aside
        raise BpeError(
            f"{whole.name} {'holds' if place else 'matches'} no shard: a file that ends in {SUFFIXES}. "
            + (
                f"To read {_some(passed)} as text, give names or a glob such as '*.md'."
                if passed
                else "Check the path."
            )
        )

    @staticmethod
    def _fixed(whole: Place, text: str) -> int:
        """How much of a path the user did not write as a glob: a bucket, or the current folder."""
        if whole.store:
            return (whole.path + "/").index("/", whole.path.index("://") + 3)
        return 0 if os.path.isabs(text) else len(os.path.commonpath([whole.path, os.getcwd()]))

    def walk(self, folder: Place, glob: tuple[str, ...] | None, given: bool = False) -> None:
        """Take what matches the rest of a glob or, without one, every shard below the folder."""
        real = folder.path if folder.store else os.path.realpath(folder.path)
        if (real, glob) in self.visited:  # links can form a loop
            return
        self.visited.add((real, glob))
        entries = sorted(list_folder(folder))
        ours, listed = _our_output(entries)
        closed = not given and (real in self.exclude or (ours and not listed))
        if glob and glob[0] == "**":
            self.walk(folder, glob[1:] or None, given)
            entries = [entry for entry in entries if entry.size < 0 and len(glob) > 1]
        step = glob[0] if glob else "*"
        rest = glob if step == "**" else glob[1:] if glob else None
        for entry in entries:
            if entry.base == step:
                hidden = False
            elif fnmatchcase(entry.base, step) and entry.base[0] != "." or step[0] == "." == entry.base[0]:
                hidden = entry.base[0] == "_" != step[0]
            else:
                continue
            if entry.size < 0:
                if hidden or closed:
                    self.aside += [entry] * (entry.base != "__pycache__")
                else:
                    self.walk(entry, rest or None, given=entry.base == step)
            elif not rest and not (ours and self._is_result(entry, listed)):
                self._consider(entry, closed or hidden, named=not step.endswith("*"))

    @staticmethod
    def _is_result(file: Place, listed: set[str]) -> bool:
        if TASK_FILE.fullmatch(file.base):
            return file.base not in listed
        return bool(MANIFEST.fullmatch(file.base) or PAPERWORK.fullmatch(file.base))

    def _consider(self, file: Place, closed: bool, named: bool) -> None:
        """`named`: the glob spells the ending, so the user means files of that kind."""
        wanted = named or _suffixes(file)[0] in FORMATS
        if closed or PAPERWORK.fullmatch(file.base) or MANIFEST.fullmatch(file.base):
            self.aside += [file] * wanted
        elif file.path not in self.exclude:
            (self.found if wanted else self.unknown).append(file)

    def result(self) -> list[Shard]:
        # A shell expands data/* to the README and _SUCCESS too.
        if any(
            FORMATS.get(_suffixes(p)[0], "text") != "text" and not PAPERWORK.fullmatch(p.base)
            for p in self.found
        ):
            strays = {
                p
                for p in self.found
                if PAPERWORK.fullmatch(p.base)
                and (
                    p.base[0] not in "._"
                    or _suffixes(p)[0] not in FORMATS
                    or p.base.startswith("._")
                    or p.base == f"{SHARDS.stem}.json"
                )
            }
            self.aside += strays
            self.found = [place for place in self.found if place not in strays]
        files: dict[str, Place] = {}
        for place in sorted({*self.found}):
            first = files.setdefault(place.path if place.store else os.path.realpath(place.path), place)
            if first.base != place.base:
                log.warning("%s and %s are one file, which is read once.", first.name, place.name)
        if unknown := {*self.unknown} - {*self.found}:
            log.warning("Not reading %s: in a folder, a shard ends in %s.", _some(unknown), SUFFIXES)
        if aside := {*self.aside} - {*self.found}:
            log.info("Not reading %s: taken for notes, temporary files or output.", _some(aside))
        return [_shard(place) for place in files.values()]


def _our_output(entries: list[Place]) -> tuple[bool, set[str]]:
    """Whether a job wrote to this folder, and the files that `shard` finished there."""
    ours, listed = False, set()
    for entry in entries:
        if entry.base == STATE:
            ours = True
        elif entry.base == f"{SHARDS.stem}.json" and entry.size > 0:
            try:
                tasks = json.loads(read_bytes(entry, 0, entry.size))["tasks"]
                ours, listed = True, {f"{task['name']}.parquet" for task in tasks}
            except (ValueError, KeyError, TypeError):
                raise BpeError(f"{entry.name} is damaged. Remove it, or make the shards again.") from None
        elif MANIFEST.fullmatch(entry.base) and entry.size > 0:
            ours |= b'"bpe_scale.' in read_bytes(entry, 0, 100)
    return ours, listed
