"""Where each document came from: its file and row, and the columns that `encode --keep` stored.

The manifest says which shards each task read, and how many documents each gave. Say two tasks read 3 and 4
documents of a.parquet, and a third read 2 of b.jsonl and 1 of c.jsonl. Then runs of rows start at the
documents 0, 3, 7 and 9, with the rows 0, 3, 0 and 0. So document 5 is row 5 of a.parquet, and 8 is row 1 of
b.jsonl.
"""

import functools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bpe_scale.store.outputs import checking_manifest
from bpe_scale.store.paths import resolve_recorded
from bpe_scale.tokens.read.manifest import StoredFile, TaskFiles
from bpe_scale.tokens.read.mapped import MappedFolder

CACHED_GROUPS, CACHED_FOOTERS = 8, 256
OWN_KEYS = "path", "row"  # a kept column of such a name is given as "kept.path" or "kept.row"


class _RowRun(NamedTuple):
    """Documents that are consecutive rows of one shard."""

    first_document: int
    path: str  # a URI, an absolute path, or one from the token folder
    first_row: int


class Provenance:
    """Looks documents up. It holds a few decoded row groups and no descriptor."""

    def __init__(self, folder: MappedFolder) -> None:
        self._folder, self._real_folder = folder, str(folder.layout.folder.resolve())
        with checking_manifest(folder.layout.folder):
            self._runs = [*_runs(folder.layout.tasks)]
        self._footer = functools.lru_cache(CACHED_FOOTERS)(_footer)
        self._group = functools.lru_cache(CACHED_GROUPS)(functools.partial(_row_group, self._footer))

    def source(self, document: int) -> dict[str, Any]:
        run = self._runs[bisect_right(self._runs, document, key=lambda run: run.first_document) - 1]
        path = resolve_recorded(run.path, self._real_folder)
        place = {"path": path, "row": run.first_row + document - run.first_document}
        with self._folder.layout.noticing_replacement():
            kept = self._kept(*self._folder.locate(document))
        return place | {f"kept.{name}" if name in OWN_KEYS else name: value for name, value in kept.items()}

    def _kept(self, number: int, row: int) -> dict[str, Any]:
        task = self._folder.layout.tasks[number]
        if task.kept is None:
            return {}
        try:
            _, firsts = self._footer(task.kept)
            if firsts[-1] != task.documents:
                raise OSError(f"it has {firsts[-1]:,} rows for {task.documents:,} documents")
            group = bisect_right(firsts, row) - 1
            table = self._group(task.kept, group)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise task.kept.damaged(" ".join(str(error).split())[:300].rstrip(".")) from None
        return {name: table[name][row - firsts[group]].as_py() for name in table.column_names}


def _runs(tasks: Sequence[TaskFiles]) -> Iterator[_RowRun]:
    document = row = 0
    end = None  # the shard that the last task read last, and where in it that task stopped
    for task in tasks:
        paths, (start, stop) = task.source["shards"], task.source["range"]
        # Version 0.1 lists no counts, and its only tasks of several files were of one-document texts.
        counts = task.source.get("documents", [task.documents] if len(paths) == 1 else [1] * len(paths))
        if sum(counts) != task.documents or not all(type(count) is int and count >= 0 for count in counts):
            raise ValueError(f"the shards of {task.ids.name} do not add up to its documents")
        for path, count in zip(paths, counts, strict=True):
            row = row if (path, start) == end else 0
            yield _RowRun(document, path, row)
            document, row, end = document + count, row + count, None
        end = paths[-1], stop


def _footer(file: StoredFile) -> tuple[Any, list[int]]:
    """The metadata, and the row at which each row group starts, and then the end."""
    with file.open(cache=True) as source:
        metadata = pq.read_metadata(source)
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return metadata, [0, *accumulate(sizes)]


def _row_group(footer: Any, file: StoredFile, group: int) -> Any:
    with file.open(cache=True) as source:
        reader = pq.ParquetFile(
            source, metadata=footer(file)[0], pre_buffer=False, page_checksum_verification=True
        )
        return reader.read_row_group(group, use_threads=False)
