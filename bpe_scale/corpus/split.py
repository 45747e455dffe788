"""The filter of `--val-fraction` and `--split`. A document's side depends on its text alone.

Users' models were trained on these sides, so nothing that decides one may ever change.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from bpe_scale.corpus.formats.base import ObjectReading, RowBatch
from bpe_scale.documents.batch import Batch, Mask, to_utf8
from bpe_scale.documents.columns import array_batches, as_booleans
from bpe_scale.documents.iterables import documents_of
from bpe_scale.settings import Reading

HASHED_BYTES = 64 << 10  # of a text's start, so that each task of a huge document finds its side cheaply
SEED = 0x73706C6974  # so that the split is unrelated to any sampling or deduplication by the plain hash
MESSAGE_TEXTS = "content", "value", "text"
SPOKEN_COLUMNS = (  # what is said in a conversation, beside the columns that its layout requires
    *("chosen", "rejected", "messages", "conversations", "conversation"),
    *("prompt", "instruction", "question", "query", "input", "context"),
)


def is_left_out(text: bytes, reading: Reading) -> bool:
    return bool(_other_side([text[:HASHED_BYTES]], reading)[0])


def split_texts(texts: Any, reading: Reading) -> Iterator[bytes]:
    """Those of a caller's documents that are on the wanted side."""
    documents = map(to_utf8, filter(None, documents_of(texts)))
    return (text for text in documents if not is_left_out(text, reading))


def split_rows(rows: RowBatch, reading: Reading) -> RowBatch:
    if not len(rows.table):
        return rows
    batches = array_batches(rows.table[reading.column])
    failing = np.concatenate([on_other_side(one._replace(skipped=rows.skipped), reading) for one in batches])
    table = rows.table.filter(as_booleans(~failing))
    return RowBatch(table, rows.skipped, rows.left_out + int(failing.sum()))


def on_other_side(batch: Batch, reading: Reading) -> Mask:
    """For a batch of whole documents."""
    data, bounds = batch.data.data, pairwise(batch.offsets.tolist())
    if isinstance(reading, ObjectReading):
        failing = _other_side((_spoken(bytes(data[start:stop]), reading) for start, stop in bounds), reading)
    else:
        heads = (data[start : min(stop, start + HASHED_BYTES)] for start, stop in bounds)
        failing = _other_side(heads, reading)
    if batch.skipped:  # a bad record has no text to give it a side, so both splits report it
        failing &= np.diff(batch.offsets) > 0
    return failing


def _other_side(keys: Iterable[bytes | memoryview], reading: Reading) -> Mask:
    """An empty document is on the training side."""
    hashes = np.array([xxh3_64_intdigest(key, SEED) if key else 2**64 - 1 for key in keys], np.uint64)
    is_val = hashes < np.uint64(int(reading.val_fraction * 2**64))
    return is_val if reading.split == "train" else ~is_val


def _spoken(record: bytes, reading: ObjectReading) -> bytes:
    """A conversation's texts, sorted: the same in every format and layout, and for both sides of a pair."""
    if not record:
        return record
    row = json.loads(record)
    names = {*reading.layout(row)[0], *SPOKEN_COLUMNS}.intersection(row)
    return b"\0".join(sorted(to_utf8(text) for name in names for text in _texts(row[name])))


def _texts(value: Any, is_content: bool = False) -> list[str]:
    """Messages, and lists of them, may be stored as JSON text."""
    if isinstance(value, dict):
        return [text for key in MESSAGE_TEXTS for text in _texts(value.get(key), is_content=True)]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item, is_content)]
    if isinstance(value, str) and not is_content and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return _texts(json.loads(value)) or [value] * (value.strip() != "[]")
    return [] if value is None or value == "" else [str(value)]
