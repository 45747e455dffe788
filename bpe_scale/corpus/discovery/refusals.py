"""What stops a search: mixed splits, a table with a log, data that it passed over, or copies of one file.

A split's name is a word in a file's or folder's name, as on the Hugging Face hub: train/a.parquet,
test-00000-of-00001.parquet and c4-validation.json.gz have one, and contest.txt has none.

In a table such as Delta Lake's, a log decides which files and rows count. Its folder also holds deleted rows,
and earlier copies of the others.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import Any, NamedTuple

from bpe_scale.corpus.formats import open_sampler
from bpe_scale.corpus.shards import (
    CODECS,
    FORMATS,
    NOT_DOCUMENTS,
    Shard,
    format_of,
    suffix_and_codec,
    unplanned,
)
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading
from bpe_scale.store.inputs import list_folder, look_up
from bpe_scale.store.paths import FileInfo

TRAINING = "train", "training"
HELD_OUT = "test", "testing", "validation", "valid", "val", "dev", "eval", "evaluation", "holdout", "heldout"
SPLIT_WORD = re.compile(rf"(?i)(?<![^-._ =0-9])(?:{'|'.join(TRAINING + HELD_OUT)})(?![^-._ 0-9])")
NUMBERED = r"\d{5}-of-\d{5}"  # as the hub and `datasets` name a split's files

LOGS = {  # the names in a table's folder that show its format
    ("_delta_log",): "Delta Lake",
    (".hoodie",): "Hudi",
    (".hoodie_partition_metadata",): "Hudi",
    ("_spark_metadata",): "Spark streaming",
    ("_versions", "data"): "Lance",
    ("manifest", "schema", "snapshot"): "Paimon",
}
ICEBERG_LOG = r"(v\d+|\d+-[-0-9a-f]+)(\.gz)?\.metadata\.json(\.gz)?"
DUCKLAKE_FILE = re.compile(r"ducklake-[-0-9a-f]{36}(-delete)?\.parquet")  # its log is in a database
WITHIN_TABLE = re.compile(r".+=.*|data|bucket-\d+")  # the folders between a table's and its files

PACKED = r"zip|tar|tgz|7z|rar|lz4|lzma|br|snappy|orc|avro|warc|wet|xlsx?|tfrecords?|mds"
# Files that go with a corpus and are never part of it, however many there are.
ATTACHMENT = (
    r"jpe?g|png|gif|webp|tiff?|bmp|svg|wav|mp[34]|flac|ogg|opus|npy|npz|pkl|pt|bin|safetensors|model|tiktoken"
    r"|idx|index|md5|sha\d*|sum|sig|asc|lock|log|bak|tmp|metadata|pyc"
)
PROJECT_FILE = r"[A-Z_-]+(\.(md|rst|cff))?|Makefile|Dockerfile"

MOST_PAIRS = 8  # of possible copies that are opened


class _Member(NamedTuple):
    """A file whose path names a split."""

    file: FileInfo
    names: list[str]  # its path below the search's root
    level: int  # which of those has the word
    word: str

    @property
    def is_training(self) -> bool:
        return self.word.lower() in TRAINING

    @property
    def template(self) -> str:
        """What the names of one dataset's splits share: wiki.train.txt and wiki.test.txt give "wiki"."""
        name = self.names[self.level]
        stem = name if self.level + 1 < len(self.names) else name.rpartition(".")[0] or name
        return re.sub(r"(?i)[\W_\d]|of|\.txt$|^split=", "", SPLIT_WORD.sub("", stem))


def refuse_mixed_splits(
    root: FileInfo, glob: Sequence[str], files: Sequence[FileInfo], filtered: Collection[str], is_saved: bool
) -> None:
    """`filtered` are the columns of --where. `is_saved` says that the search met a dataset_dict.json."""
    files = [file for file in files if not NOT_DOCUMENTS.fullmatch(suffix_and_codec(file)[0])]  # source code
    paths = [file.path.removeprefix(root.path).lstrip("/").split("/") for file in files]
    shared = len(os.path.commonprefix(paths))  # noqa: RUF071

    def member(file: FileInfo, names: list[str]) -> _Member | None:
        found = [
            _Member(file, names, level, words[0])
            for level, name in enumerate(names[shared:], shared)
            if len(words := SPLIT_WORD.findall(name)) == 1
            and name not in glob
            and not ("=" in name and name.partition("=")[0] in filtered)
        ]
        return min(found, key=lambda each: each.is_training, default=None)

    members = [*filter(None, map(member, files, paths))]
    tables = [each for each in members if format_of(each.file) not in (None, "text")]
    held_out = [each for each in tables if not each.is_training]
    is_marked = any(is_saved or re.search(NUMBERED, each.file.base) for each in held_out)
    # A file may be named for its subject, as Train_station.txt is, so one such word is not enough.
    are_most = 2 * len(members) >= len(files)
    if (
        (is_marked and len(held_out) < len(files))
        or _are_paired(tables)
        or (are_most and (0 < len(held_out) < len(tables) or _are_paired(members)))
    ):
        raise _splits_refusal(root, glob, members)


def _are_paired(members: list[_Member]) -> bool:
    """Whether a training split and another differ in little but that word."""
    trained = {each.template for each in members if each.is_training}
    return any(each.template in trained for each in members if not each.is_training)


def _splits_refusal(root: FileInfo, glob: Sequence[str], members: list[_Member]) -> BpeError:
    splits = defaultdict(list)
    for member in sorted(members, key=lambda member: not member.is_training):
        splits[member.word, member.level].append(member)
    choices = [
        f"'{root.child(_glob_of(split, glob)).name}' for {word}" for (word, _), split in splits.items()
    ]
    return BpeError(
        f"{root.name} holds a test or validation split beside other data, and all would be read as one "
        f"corpus. Give --shards the split that you mean: {', '.join(choices[:8])}. "
        "To read several splits, give each of them."
    )


def _glob_of(split: list[_Member], glob: Sequence[str]) -> str:
    """Below the root."""
    first = split[0]
    columns = [{member.names[level] for member in split} for level in range(first.level + 1)]
    steps = [min(names) if len(names) == 1 else "*" for names in columns]
    is_file = first.level + 1 == len(first.names)
    if len(names := columns[-1]) > 1 or (is_file and re.search(NUMBERED, first.file.base)):
        before, word, _ = os.path.commonprefix([*names]).partition(first.word)  # noqa: RUF071
        steps[-1] = f"{before if word else '*'}{first.word}*"
    if glob and glob[-1].startswith("*") and (ending := glob[-1].lstrip("*")):  # such as .parquet
        if not is_file:
            steps += "**", f"*{ending}"
        elif steps[-1].endswith("*"):
            steps[-1] += ending
    return "/".join(steps)


def table_format(folder: FileInfo, names: Collection[str]) -> str | None:
    """That of a folder that holds those names, if it is such a table."""
    for log, format in LOGS.items():
        if all(name in names for name in log):
            return format
    if any(map(DUCKLAKE_FILE.fullmatch, names)):
        return "DuckLake"
    log_folder = look_up(folder.child("metadata")) if "metadata" in names else None
    logs = list_folder(log_folder) if log_folder and log_folder.size < 0 else []
    return "Iceberg" if any(re.fullmatch(ICEBERG_LOG, entry.base) for entry in logs) else None


def refuse_part_of_table(folder: FileInfo) -> None:
    """For the folder where a search begins, which may be one of a table's partitions."""
    while WITHIN_TABLE.fullmatch(folder.base) or (folder.base,) in LOGS:
        folder = folder.parent
        format = None
        with suppress(BpeError):  # the user may have no right to list it
            if not folder.path.endswith(":/"):  # above a bucket
                format = table_format(folder, {entry.base for entry in list_folder(folder)})
        if format:
            raise table_refusal(folder, format)


def table_refusal(folder: FileInfo, format: str) -> BpeError:
    return BpeError(
        f"{folder.name} is a table in {format} format, whose log decides which files and rows count. Its "
        "files may also hold deleted rows, and others twice. Export the table to plain Parquet with the "
        "library that wrote it, and give that folder."
    )


def likely_data(unknown: Collection[FileInfo], found: Collection[FileInfo]) -> list[FileInfo]:
    """Those of the files with an unknown suffix that a corpus of the `found` shards would be missing."""
    files = [
        file for file in unknown if file.size and not re.fullmatch(ATTACHMENT, suffix_and_codec(file)[0])
    ]
    files = [file for file in files if not re.fullmatch(PROJECT_FILE, file.base)]
    if len(files) > len(found) + 1 and sum(file.size for file in files) > sum(file.size for file in found):
        return files  # the shards are the odd ones out, as a notes.txt is in a source tree
    among_texts = any(format_of(file) in (None, "text") for file in found)
    return [file for file in files if _is_data(file, among_texts)]


def _is_data(file: FileInfo, among_texts: bool) -> bool:
    suffix, (_, *suffixes) = suffix_and_codec(file)[0], file.base.lower().split(".")
    if NOT_DOCUMENTS.fullmatch(suffix):
        return False
    is_packed = re.fullmatch(PACKED, suffix) or any(each in FORMATS or each in CODECS for each in suffixes)
    is_numbered = re.search(r"\d\d$", file.base)  # as wiki_00 and part-00000 are
    return bool(is_packed or is_numbered or among_texts)


def refuse_copies(shards: Sequence[Shard], reading: Reading) -> None:
    """Of one file in two forms, such as a.jsonl beside a.jsonl.xz or a.parquet."""
    by_stem = defaultdict(list)
    for shard in shards:
        if format_of(shard.file):
            suffixes = 2 if suffix_and_codec(shard.file)[1] else 1
            by_stem[shard.file.path.rsplit(".", suffixes)[0]].append(shard)
    pairs = (pair for group in by_stem.values() for pair in combinations(group, 2))
    for one, other in islice(pairs, MOST_PAIRS):
        shorter, longer = sorted([_first_text(one, reading), _first_text(other, reading)], key=len)
        if shorter and longer.startswith(shorter):
            raise BpeError(
                f"{one.name} and {other.name} start with the same text, which would be read twice. "
                "Remove one, give a glob that matches only one, or name both to read both."
            )


def _first_text(shard: Shard, reading: Reading) -> bytes:
    reader: Any = open_sampler(unplanned(shard), reading, {})
    with suppress(BpeError):  # the job will report it
        if shard.format == "text":
            return bytes(reader.head())
        for batch in reader.batches():
            return bytes(batch.data)
    return b""
