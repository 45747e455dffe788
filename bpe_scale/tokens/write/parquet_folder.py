"""The folder of `encode --to parquet`, which other libraries read without looking at its manifest.

    DATA-A-PARQUET-<hash>-<start>-<key>.parquet   a task's rows: its shard, its start there, its fingerprint
    .manifest.parquet                             no rows, and the manifest as JSON in its footer

Those libraries decide the layout. They take every file in the order of the names, so another job's files go
before any new one comes. polars refuses a folder with any file that is neither Parquet nor empty, hidden or
not, so a finished folder has none. `datasets` takes "test" or "val" in a name for a split, but not "TEST".
"""

import json
import logging
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bpe_scale.corpus.tasks import Task
from bpe_scale.errors import BpeError
from bpe_scale.settings import Ranks
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import (
    STATE,
    explained,
    fingerprint,
    has_broken_seal,
    json_bytes,
    sealed,
    write_atomically,
)
from bpe_scale.store.outputs import Format, Receipt
from bpe_scale.store.task_outputs import TaskOutput, publish_task
from bpe_scale.tokens.write.parquet import SUFFIX, token_schema

FOOTER_KEY = b"bpe_scale"
NAME_LENGTH = 160  # of the shard's part, so that a temporary name stays within 255 bytes

log = logging.getLogger(__name__)


class _FooterFormat(Format):
    def manifests(self, folder: StoredPath) -> list[StoredPath]:
        return sorted(folder.glob(f"{self.stem}*{SUFFIX}"))

    def read(self, path: StoredPath) -> dict[str, Any]:
        with explained(str(path), "read"):
            content = path.read_bytes()
        try:
            manifest = json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[FOOTER_KEY])
            if has_broken_seal(manifest):
                raise ValueError
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            raise BpeError(f"{path} is damaged. Remove the folder, and encode it again.") from None
        return self.checked(manifest, str(path))


PARQUET = _FooterFormat("parquet", 1, ".manifest")


def _name(task: Task) -> str:
    """Names sort by shard and start, never by the key, so other settings give rows in the same order."""
    path = task.source["shards"][0].lstrip("./")
    shard = re.sub(r"[^A-Z0-9]+", "-", path.upper())[-NAME_LENGTH:].lstrip("-")
    return f"{shard}-{fingerprint(path)[:8]}-{task.parts[0].start:015}"


class ParquetOutput(TaskOutput):
    def __init__(
        self, folder: StoredPath, tasks: Sequence[Task], keys: Sequence[str], ranks: Ranks, masked: bool
    ) -> None:
        self._prefixes, self._masked = [*map(_name, tasks)], masked
        super().__init__(folder, PARQUET, keys, ranks)
        self.manifest_path = self.manifest_path.with_suffix(SUFFIX)

    def stem(self, index: int) -> StoredPath:
        return self.folder / f"{self._prefixes[index]}-{self.keys[index]}"

    @contextmanager
    def claim(self, overwrite: bool) -> Iterator[None]:
        """Delete another job's manifests, and then those of its files that this job does not share."""
        with super().claim(overwrite):
            files = [path for path in self.folder.iterdir() if not path.name.startswith((".", "_"))]
            ours = self._journalled()
            for path in files:
                if path.suffix in (SUFFIX, ".bin") and path.stem not in ours:
                    raise BpeError(
                        f"{path} is not from encode --to parquet, and readers of the folder would take it "
                        "for part of the output. Move it, or pick another --out."
                    )
            self._remove(filter(self._is_outdated, PARQUET.manifests(self.folder)))
            self._remove(path for path in files if path.stem in ours and path.stem not in self._stems)
            yield

    def reusable(self, indices: Sequence[int]) -> dict[int, Receipt]:
        """No file needs a new name. A task without rows has a receipt and no file."""
        self._own_keys.update(self.keys[index] for index in indices)
        self._delete_temporaries()
        present, receipts = {path.stem for path in self.folder.glob(f"*{SUFFIX}")}, {}
        for index in indices:
            known = self._receipts.get(self.keys[index])
            if self.stem(index).name in present or (known and not known["files"]):
                with suppress(BpeError, KeyError):
                    receipts[index] = self._receipt(self.keys[index])
        return receipts

    def commit_tasks(self, facts: dict[str, Any], receipts: dict[int, Receipt]) -> list[Receipt]:
        if not (tasks := super().commit_tasks(facts, receipts)):
            return []
        if schemas := _schemas(tasks):
            _warn_of_types(schemas)
            for path in PARQUET.manifests(self.folder):
                if not _schemas((manifest := PARQUET.read(path))["tasks"]):
                    _write(path, manifest, schemas[0])  # a rank without rows could not know the kept columns
        state = self.folder / STATE
        self._remove([*state.glob("*.json"), *self._journals(), *state.glob("chat-time")])
        return tasks

    def _inherit(self, manifest: dict[str, Any]) -> None:
        """The manifest is about to go, so the receipts that this job can use are stored apart again."""
        super()._inherit(manifest)
        if any(manifest[field] != ours for field, ours in self.job.items()):
            for task in manifest["tasks"]:
                if task["name"] in self._stems:
                    publish_task(self.folder / task["name"], task)

    def _is_outdated(self, path: StoredPath) -> bool:
        with suppress(BpeError):  # another rank has just deleted it
            manifest = PARQUET.read(path)
            return any(manifest[field] != ours for field, ours in self.job.items())
        return False

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        schemas = _schemas(manifest["tasks"]) or [token_schema(self._masked)]
        _write(self.manifest_path, manifest, schemas[0])


def _write(path: StoredPath, manifest: dict[str, Any], schema: Any) -> None:
    """A manifest has the columns of the other files, since polars and DuckDB read it as one of them."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema) as writer:
        writer.add_key_value_metadata({FOOTER_KEY: json_bytes(sealed(manifest))})
    write_atomically(path, sink.getvalue().to_pybytes())


def _schemas(tasks: Sequence[Receipt]) -> list[Any]:
    """The distinct ones, in order. A task has none without kept columns, or without rows."""
    stored = dict.fromkeys(task["schema"] for task in tasks if "schema" in task)
    return [pa.ipc.read_schema(pa.py_buffer(b64decode(text))) for text in stored]


def _warn_of_types(schemas: Sequence[Any]) -> None:
    for name in schemas[0].names:
        if len(kinds := sorted({str(schema.field(name).type) for schema in schemas})) > 1:
            log.warning(
                'The kept column "%s" is %s in different files, which readers may refuse. '
                "Run bpe-scale shard first, which gives a column one type.",
                name,
                " or ".join(kinds),
            )
