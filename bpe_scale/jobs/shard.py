"""Rewrite any corpus as even Parquet shards.

Where the shards' edges fall, and which columns there are, is known only once all is read. So workers first
stage each task's rows in a file of frames, and then each shard is written from its range of those.
A row's weight is its bytes of text and one more, and it goes to the shard in which its weight starts.

Rows of 3, 0, 5 and 2 bytes start at the weights 0, 4, 5 and 11, of 14 in all. Two shards meet at 7, so the
first takes three rows and the second takes one.
"""

import functools
import math
import struct
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute  # loaded before the fork, so that workers share it
import pyarrow.parquet as pq

from bpe_scale.corpus.discovery.find import given_paths
from bpe_scale.corpus.discovery.manifest import SHARD_FILE, SHARDS
from bpe_scale.corpus.schemas import conformed, merged, storable
from bpe_scale.corpus.tasks import Plan, plan_tasks, read_rows
from bpe_scale.documents.batch import offsets_of
from bpe_scale.documents.columns import lengths
from bpe_scale.errors import BpeError
from bpe_scale.jobs.options import ShardOptions
from bpe_scale.machine import MIB
from bpe_scale.progress import advance
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.calls import Call
from bpe_scale.runner.engine import Engine, open_engine
from bpe_scale.runner.long_documents import READER_PER_BYTE
from bpe_scale.runner.task_input import (
    LEAST_TABLE_BYTES,
    REUSED,
    ReusedReceipt,
    TaskInput,
    left_out_summary,
    require_memory,
)
from bpe_scale.runner.tasks import TaskSpec, run_tasks
from bpe_scale.settings import Reading, Running
from bpe_scale.store.buckets import BucketPath, StoredPath, output_path, shown_path, upload_memory
from bpe_scale.store.files import (
    STATE,
    atomic_file,
    describe_file,
    explained,
    fingerprint,
    is_intact,
    read_sealed,
    remove_tree,
    write_sealed,
)
from bpe_scale.store.locks import local_folder, workspace
from bpe_scale.store.outputs import Format, Output, Receipt
from bpe_scale.store.paths import parse_path
from bpe_scale.store.task_outputs import TaskOutput, padded

ROW_GROUP_BYTES = 8 * MIB
MAX_SHARDS = 1_000_000
WORKING_BYTES = 80 * MIB  # a row group, the writer's buffers and what Arrow's allocator keeps
COPIES = 10  # of a large document, between its file and its page
MARGIN = 2  # further copies, whose room goes to the reader, since planning did not see the other columns
HELD = WORKING_BYTES - LEAST_TABLE_BYTES  # the runner adds a hash table to every task, and these have none
SCRATCH_PER_BYTE = COPIES + MARGIN - READER_PER_BYTE  # it also adds the reader's copies
ROWS = ".rows"  # the suffix of a staged file
FRAME = struct.Struct("<qq")  # its rows' weight, and the length of the Arrow stream that holds them
FIELDS = {"documents": int, "bytes": int, "skipped": int, "files": dict, "replaces": list}  # of the manifest


class RowRange(NamedTuple):
    """A staged file, and the range of its weight that one shard takes."""

    path: StoredPath
    start: int
    stop: int


def shard_corpus(options: ShardOptions) -> dict[str, Any]:
    """Rewrite a corpus in order and with its other columns. Return the command's summary."""
    began = time.perf_counter()
    folder, size = output_path(options.out).absolute(), options.shard_bytes
    given, reading = given_paths(options.shards), options.reading
    plan = plan_tasks(given, reading, exclude=[folder])
    _require_apart(folder, given, plan)
    job = fingerprint(SHARDS.version, [task.key for task in plan.tasks], size)
    output = Output(folder, SHARDS, job, SHARD_FILE)
    with (
        output.claim(options.overwrite),
        _work_folder(folder, options, "rows") as rows,
        _work_folder(folder, Running(), "shards") as written,  # on the output's disk, so not in --work-dir
    ):
        manifest = output.previous
        if manifest and not all(isinstance(manifest.get(key), kind) for key, kind in FIELDS.items()):
            raise BpeError(f"{output.manifest_path} is damaged. Remove the folder, or pick another --out.")
        output.old.update(map(str, manifest.get("replaces", ())))
        files = manifest.get("files", {})
        if manifest.get("job") == job and all(is_intact(folder / name, files[name]) for name in files):
            output.clear(keep={*files})
            reused = len(plan.tasks)
        else:
            with open_engine(options) as engine:
                manifest = _build(plan, options, engine, job, rows, written)
            reused = manifest.pop(REUSED)
            output.staged = {name: written / name for name in manifest["files"]}
            output.commit({"job": job, **manifest, "replaces": sorted(output.old - {*output.staged})})
    return {
        "shards": plan.shards,
        "documents": manifest["documents"],
        **left_out_summary([manifest]),
        "skipped records": manifest["skipped"],
        "bytes": manifest["bytes"],
        REUSED: reused,
        "shards written": len(manifest["files"]),
        "seconds": time.perf_counter() - began,
        "output": shown_path(options.out),
    }


@contextmanager
def _work_folder(out: StoredPath, running: Running, name: str) -> Iterator[StoredPath]:
    """The staged rows are as large as the corpus, and all workers read them. So a bucket holds its own."""
    if isinstance(out, Path):
        with workspace(out, running, name) as folder:
            yield folder
    else:
        yield out / STATE / name
        remove_tree(out / STATE / name)


def _require_apart(folder: StoredPath, given: list[str], plan: Plan) -> None:
    """A later job that read a folder with both the input and its copy would take each document twice."""
    out = parse_path(str(folder)).real_path
    parents = {part.shard.file.parent for task in plan.tasks for part in task.parts}
    is_beside_a_shard = any(parent.real_path == out for parent in parents)
    if is_beside_a_shard or any(Path(out).is_relative_to(parse_path(path).real_path) for path in given):
        raise BpeError(f"--out {folder} is among the input, which would then be there twice. Pick another.")


def _build(
    plan: Plan, options: ShardOptions, engine: Engine, job: str, work: StoredPath, out: StoredPath
) -> Receipt:
    size, reading, budget = options.shard_bytes, options.reading, Budget(options)
    require_memory(budget, plan.tasks, SCRATCH_PER_BYTE, HELD + upload_memory(work), reading=reading)
    staged = TaskOutput(work / "tasks", Format("rows", 1), [task.key for task in plan.tasks])
    (staged.folder / STATE).mkdir(parents=True, exist_ok=True)  # the output's claim covers it
    spec = TaskSpec("Reading", _stage, (reading,), SCRATCH_PER_BYTE, HELD)
    by_task = run_tasks(spec, plan.tasks, reading, staged, engine, budget)
    receipts = [by_task[task] for task in sorted(by_task)]
    schemas = (pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(receipt["schema"]))) for receipt in receipts)
    schema = storable(functools.reduce(merged, schemas))
    edges = [0, *accumulate(receipt["bytes"] + receipt["documents"] for receipt in receipts)]
    count = max(math.ceil(edges[-1] / size), 1)
    if count > MAX_SHARDS:
        raise BpeError(
            f"That would make {count:,} shards, and {MAX_SHARDS:,} is the most. Raise --shard-size."
        )

    calls = []
    for index in range(count):
        start, stop = edges[-1] * index // count, edges[-1] * (index + 1) // count
        ranges = [
            RowRange(staged.stem(task).with_suffix(ROWS), start - edges[task], stop - edges[task])
            for task in range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        ]
        path = out / f"part-{padded(index, count)}-{job}.parquet"
        arguments = path, engine.work_dir, ranges, schema, reading.column
        calls.append(Call(_write_once, arguments, path.name, stop - start))
    least = WORKING_BYTES + upload_memory(out) + COPIES * max(receipt["largest"] for receipt in receipts)
    written = engine.run("Writing", calls, budget.share(least, count).workers if budget.allows(least) else 1)
    # A document longer than a shard leaves the next ones without rows.
    kept = [index for index in range(count) if written[index]["documents"] or not index]
    keys = "documents", "bytes", "skipped", *(["left_out"] if reading.filters else [])
    totals = {key: sum(receipt[key] for receipt in receipts) for key in keys}
    totals[REUSED] = sum(isinstance(receipt, ReusedReceipt) for receipt in receipts)
    return {**totals, "files": {calls[index].name: written[index]["file"] for index in kept}}


def _stage(task_input: TaskInput, stem: Path, reading: Reading) -> Receipt:
    """The receipt's "largest" is the bytes of a frame's rows, which decides how many workers may write."""
    schema, largest, totals = None, 0, Counter(documents=0, bytes=0, skipped=0, left_out=0)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    given = task_input.allowance
    allowance = given._replace(memory=given.memory + MARGIN * given.document_bytes)
    with atomic_file(path := stem.with_suffix(ROWS)) as file:
        for table, skipped, left_out in read_rows(task_input.task, reading, allowance):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_batch(table)
            frame, text = sink.getvalue(), int(lengths(table[reading.column]).sum())
            file.write(FRAME.pack(text + len(table), len(frame)))
            file.write(frame)
            schema, largest = merged(schema or table.schema, table.schema), max(largest, table.nbytes)
            totals.update(documents=len(table), bytes=text, skipped=skipped, left_out=left_out)
    serialized = (schema or pa.schema({reading.column: pa.string()})).serialize().to_pybytes().hex()
    return {**totals, "schema": serialized, "largest": largest, "files": {ROWS: describe_file(path)}}


def _staged_rows(row_range: RowRange, column: str) -> Iterator[Any]:
    options, position = pa.ipc.IpcReadOptions(use_threads=False), 0
    with explained(row_range.path, "read"), row_range.path.open("rb") as file:
        while position < row_range.stop and (header := file.read(FRAME.size)):
            weight, length = FRAME.unpack(header)
            if position + weight <= row_range.start:
                file.seek(length, 1)
            else:
                table = pa.ipc.open_stream(file.read(length), options=options).read_next_batch()
                starts = position + offsets_of(lengths(table[column]) + 1)[:-1]
                first, last = starts.searchsorted([row_range.start, row_range.stop]).tolist()
                yield table[first:last]
                advance(weight)
            position += weight


def _write_once(
    path: StoredPath, work: str | None, ranges: list[RowRange], schema: Any, column: str
) -> Receipt:
    """A receipt beside the shard lets a later run keep it."""
    receipt = read_sealed(path.with_suffix(".json"))
    if receipt and is_intact(path, receipt["file"]):
        return receipt
    with local_folder(path.parent, work) as folder:
        local = folder / path.name
        receipt = {"documents": _write(local, ranges, schema, column), "file": describe_file(local)}
        if isinstance(path, BucketPath):
            path.upload(local)
    write_sealed(path.with_suffix(".json"), receipt)
    return receipt


def _write(path: Path, ranges: list[RowRange], schema: Any, column: str) -> int:
    """Return the number of rows."""
    others = [name for name in schema.names if name != column]
    options = {
        "use_dictionary": others,
        "write_statistics": others,
        "write_batch_size": 64,  # rows between checks of a page's size
        "write_page_checksum": True,
    }
    held: list[Any] = []
    documents = size = 0
    with atomic_file(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for row_range in ranges:
            for table in filter(len, _staged_rows(row_range, column)):
                held.append(conformed(table, schema))
                documents, size = documents + len(table), size + held[-1].nbytes
                if size >= ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(held))
                    held, size = [], 0
        if held:
            writer.write_table(pa.Table.from_batches(held))
    return documents
