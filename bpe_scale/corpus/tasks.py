"""Cutting a corpus into tasks. Only the shards and TASK_BYTES decide them, so any run resumes another."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from bpe_scale.corpus.discovery import find_shards
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import Part
from bpe_scale.corpus.utf8 import all_valid
from bpe_scale.runtime.files import checksum, fingerprint
from bpe_scale.settings import Paths, Reading

TASK_BYTES = 32 << 20
FILES_PER_TASK = 1024  # on average, when they are tiny
PLANNING_THREADS = 16  # for stores, where planning is all waiting


@dataclass(frozen=True)
class Task:
    parts: tuple[Part, ...]  # one range of a shard, or a bundle of text files that are one document each
    divided: bool  # whether such a document may come in pieces
    key: str  # a fingerprint of all that decides its documents
    size: int  # bytes of text, estimated
    memory: int  # the most bytes that reading it holds at once, estimated
    largest: int  # bytes of its largest document if that is known beforehand, else 0

    @property
    def name(self) -> str:
        others = len(self.parts) - 1
        return self.parts[0].shard.name + (f" and the next {others:,} files" if others else "")

    @property
    def source(self) -> dict[str, Any]:
        shards = [part.shard.place.path for part in self.parts]
        return {"shards": shards, "range": [self.parts[0].start, self.parts[-1].stop]}


class Plan(NamedTuple):
    tasks: list[Task]
    shards: int


def format_module(shard: Shard) -> Any:
    """It has `plan(shard, reading, task_bytes)` and `read(part, guard, group_by)`, and loads on first use."""
    return import_module(f"{__package__}.{shard.format}")


def is_one_document(shard: Shard, reading: Reading) -> bool:
    return shard.format == "text" and not reading.lines and reading.document_separator is None


def plan_tasks(
    shards: Paths, reading: Reading, exclude: Sequence[Path] = (), divisible: bool = False
) -> Plan:
    """`divisible`: a text file that is one document may be cut where no named pattern's chunks change."""
    found = find_shards(shards, exclude, reading)
    divisible = divisible and reading.on_bad_record == "error"  # one bad byte skips the whole document

    def cut(shard: Shard) -> list[Part]:
        whole = is_one_document(shard, reading) and not divisible
        return list(format_module(shard).plan(shard, reading, 1 << 62 if whole else TASK_BYTES))

    if any(shard.place.store for shard in found):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(PLANNING_THREADS) as threads:
            cuts = list(threads.map(cut, found))
    else:
        cuts = [cut(shard) for shard in found]
    all_valid.load()  # before any fork

    bundles: list[list[Part]] = []
    is_open = False
    for parts in cuts:
        small = is_one_document(parts[0].shard, reading) and len(parts) == 1 and parts[0].size < TASK_BYTES
        if small and is_open:
            bundles[-1] += parts
        else:
            bundles += ([part] for part in parts)
        is_open = small and not _ends_bundle(parts[0])
    return Plan([_task(bundle, reading, divisible) for bundle in bundles], len(found))


def _ends_bundle(part: Part) -> bool:
    """By a lot drawn from the file's own name, so that adding a file moves no other bundle's edges."""
    lot = int(checksum(ascii(part.shard.place.path).encode()), 16) / 2**64
    return lot < part.size / TASK_BYTES + 1 / FILES_PER_TASK


def _task(parts: list[Part], reading: Reading, divisible: bool) -> Task:
    whole = is_one_document(parts[0].shard, reading)
    divided = whole and divisible
    identities = [
        (p.shard.place.path, p.shard.place.size, p.shard.place.times, p.digest, p.start, p.stop)
        for p in parts
    ]
    known = [p.size for p in parts if not p.shard.codec] if whole and not divided else []
    return Task(
        tuple(parts),
        divided,
        key=fingerprint(identities, reading.identity(), divided),
        size=sum(part.size for part in parts),
        memory=max(part.memory for part in parts),
        largest=max(known, default=0),
    )
