"""Cutting a corpus into tasks, and streaming a task's documents.

Only the shards and TASK_BYTES decide the tasks, so any run resumes another.
A Parquet shard with 100 MB of text becomes three tasks, each a range of its row groups. 5,000 files of 20 KB
become about eight, each a bundle of whole files.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from typing import Any, NamedTuple, Protocol

from bpe_scale.corpus import split
from bpe_scale.corpus.discovery.find import find_shards, given_paths, identified
from bpe_scale.corpus.filter.conditions import conditions_of
from bpe_scale.corpus.formats import open_reader
from bpe_scale.corpus.formats.base import UNDIVIDED, Others, Reader, RowBatch
from bpe_scale.corpus.shards import Allowance, BoundaryFinder, Shard, ShardPart, is_one_document, unplanned
from bpe_scale.documents.batch import Batch
from bpe_scale.documents.columns import coalesced
from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.progress import advance
from bpe_scale.settings import Paths, Reading
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import checksum, fingerprint

TASK_BYTES = 32 << 20
FILES_PER_TASK = 1024  # on average, when they are tiny
SMALL_FILES_PER_TASK = 32  # a file is small if this many of its size would not fill a task
FEW_FILES = 16  # up to this many small files have a task each, so that workers can share them
PLANNING_THREADS = 16  # for stores, where planning is all waiting
KEPT_BYTES = 16 << 20  # to read the columns of --keep, and to write a row group of them
PROGRESS_BYTES = 4 << 20  # each report wakes the coordinator


class CutFinder(BoundaryFinder, Protocol):
    """Finds where a text may be cut with no change to its chunks."""

    @property
    def version(self) -> int:
        """Changes whenever a cut moves."""


class Task(NamedTuple):
    parts: tuple[ShardPart, ...]  # one range of a shard, or a bundle of whole files
    key: str  # a fingerprint of all that decides its documents
    size: int  # bytes of text, estimated
    memory: int  # the most bytes that reading it holds at once, estimated
    largest: int  # bytes of its largest document if that is known beforehand and must be read, else 0
    keep: Sequence[str] = ()  # the columns that its batches have as `kept`

    @property
    def name(self) -> str:
        others = len(self.parts) - 1
        return self.parts[0].shard.name + (f" and the next {others:,} files" if others else "")

    @property
    def source(self) -> dict[str, Any]:
        shards = [part.shard.file.recorded_path for part in self.parts]
        return {"shards": shards, "range": [self.parts[0].start, self.parts[-1].stop]}


class Plan(NamedTuple):
    tasks: list[Task]
    shards: int


def plan_tasks(
    shards: Paths,
    reading: Reading,
    exclude: Sequence[StoredPath] = (),
    cuts: CutFinder | None = None,
    keep: Sequence[str] = (),
) -> Plan:
    """With `cuts`, a text file that is one document may be shared between tasks.

    `exclude` is where the job writes. Relative paths are recorded from the first of those.
    """
    conditions = conditions_of(reading.where)
    given = given_paths(shards)
    found = identified(find_shards(given, exclude, reading), given, exclude[0] if exclude else None)
    if keep and not any(shard.has_columns for shard in found):
        raise BpeError("--keep needs columns, and text files have none. Leave it out.")
    small = {
        shard
        for shard in found
        if shard.file.size < TASK_BYTES // SMALL_FILES_PER_TASK and not is_one_document(shard, reading)
    }
    if reading.on_bad_record == "skip":
        cuts = None  # one bad byte skips the whole document
    tasks = _tasks(found, reading, cuts, small if len(small) > FEW_FILES else set(), keep)
    if conditions or keep:
        with no_fork():
            from bpe_scale.corpus.sampling import check_records

        parts = [part for task in tasks for part in task.parts]
        for untyped in "jsonl", "csv":
            check_records([part for part in parts if part.shard.format == untyped], reading, keep)
    return Plan(tasks, len(found))


def _tasks(
    found: list[Shard],
    reading: Reading,
    cuts: CutFinder | None,
    unopened: set[Shard],
    keep: Sequence[str],
) -> list[Task]:
    """To open every small file would be to read the corpus twice, so one of each kind is sampled."""
    samples = {(shard.format, shard.codec): shard for shard in reversed(found) if shard in unopened}
    memory = {
        kind: open_reader(unplanned(shard), reading, keep=keep).plan()[0].memory
        for kind, shard in samples.items()
    }

    def parts_of(shard: Shard) -> list[ShardPart]:
        if shard in unopened:
            return [unplanned(shard, memory[shard.format, shard.codec])]
        whole = is_one_document(shard, reading) and not cuts
        return open_reader(unplanned(shard), reading, keep=keep).plan(UNDIVIDED if whole else TASK_BYTES)

    if any(shard.file.is_remote for shard in found):
        with ThreadPoolExecutor(PLANNING_THREADS) as threads:
            planned = list(threads.map(parts_of, found))
    else:
        planned = [parts_of(shard) for shard in found]

    bundles: list[list[ShardPart]] = []
    is_open = False  # whether the last bundle takes more files
    for parts in planned:
        first = parts[0]
        is_short_text = is_one_document(first.shard, reading) and len(parts) == 1 and first.size < TASK_BYTES
        may_share_task = is_short_text or not first.is_planned
        if may_share_task and is_open:
            bundles[-1] += parts
        else:
            bundles += ([part] for part in parts)
        is_open = may_share_task and not _ends_bundle(first)
    return [_task(bundle, reading, cuts, keep) for bundle in bundles]


def _ends_bundle(part: ShardPart) -> bool:
    """Bundles have hash-defined boundaries, from each file's path, so a new file changes only its own."""
    chance = int(checksum(ascii(part.shard.file.recorded_path).encode()), 16) / 2**64
    return chance < part.size / TASK_BYTES + 1 / FILES_PER_TASK


def _task(parts: list[ShardPart], reading: Reading, cuts: CutFinder | None, keep: Sequence[str]) -> Task:
    texts = [part for part in parts if is_one_document(part.shard, reading)]
    cuts = cuts if texts else None
    identities = [(p.shard.file.identity(), p.digest, p.start, p.stop) for p in parts]
    is_range = (parts[0].start, parts[0].stop) != (0, parts[0].shard.file.size)
    # What a range of a text holds depends on where cuts fall. The chunks of a whole text do not.
    method = cuts.version if cuts and is_range else bool(cuts)
    partitions = [part.shard.partition for part in parts if part.shard.partition]
    held_whole = [] if cuts or reading.on_bad_record == "skip" else texts
    return Task(
        tuple(part._replace(cuts=cuts) for part in parts),
        key=fingerprint(identities, reading.identity(), method, *keep, *partitions),
        size=sum(part.size for part in parts),
        memory=max(part.memory for part in parts) + (KEPT_BYTES if keep else 0),
        largest=max((part.size for part in held_whole if not part.shard.codec), default=0),
        keep=keep,
    )


def read_task(
    task: Task,
    reading: Reading,
    allowance: Allowance,
    others: Others | None = None,
    documents: list[int] | None = None,
) -> Iterator[Batch]:
    """Every record is one document, in order. `documents` is given the number that start in each part."""
    counts = [] if documents is None else documents

    def batches() -> Iterator[Batch]:
        for part in task.parts:
            counts.append(0)
            reader = open_reader(part, reading, allowance, task.keep, others)
            for batch in _split_batches(reader, allowance) if reading.val_fraction else reader.batches():
                counts[-1] += batch.documents - batch.continued
                yield batch

    unreported = 0
    for batch in coalesced(batches()) if len(task.parts) > 1 else batches():
        yield batch
        unreported += len(batch.data)
        if unreported >= PROGRESS_BYTES:
            advance(unreported)
            unreported = 0
    advance(unreported)


def _split_batches(reader: Reader, allowance: Allowance) -> Iterator[Batch]:
    """A part's batches, in which the documents on the other side of --val-fraction are left out."""
    part, reading = reader.part, reader.reading
    if not (part.cuts and is_one_document(part.shard, reading)):
        return (batch.leaving_out(split.on_other_side(batch, reading)) for batch in reader.batches())
    # The document comes in pieces, and its start may be another task's.
    whole = part._replace(start=0, stop=part.shard.file.size)
    from_start = open_reader(whole, reading, allowance, reader.keep, reader.others).batches()
    first, head = [], b""
    for batch in from_start:
        first.append(batch)
        head += batch.data[: split.HASHED_BYTES].tobytes()
        if len(head) >= split.HASHED_BYTES:
            break
    if split.is_left_out(head, reading):
        return (batch.leaving_out(True) for batch in first[:1] if not part.start)
    return chain(first, from_start) if part == whole else reader.batches()


def read_rows(task: Task, reading: Reading, allowance: Allowance) -> Iterator[RowBatch]:
    """A task's documents with all of their columns."""
    readers = (open_reader(part, reading, allowance) for part in task.parts)
    for kind, alike in groupby(readers, lambda reader: type(reader)):
        for rows in kind.row_batches(alike, reading.column):
            yield split.split_rows(rows, reading) if reading.val_fraction else rows
            advance(rows.table[reading.column].nbytes)
