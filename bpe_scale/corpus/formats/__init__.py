"""A `Reader` for each file format. A new format needs one, a line here, and its suffixes in `shards`."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from bpe_scale.corpus.formats.base import ObjectReading, Others, Reader
from bpe_scale.corpus.shards import MIB, Allowance, ShardPart
from bpe_scale.forks import no_fork
from bpe_scale.settings import Reading

UNLIMITED = Allowance()
READERS = {  # each one's module and class; a job imports only those that it uses
    "parquet": ("parquet.reader", "ParquetReader"),
    "arrow": ("arrow", "ArrowReader"),
    "jsonl": ("jsonl", "JsonReader"),
    "csv": ("csv", "CsvReader"),
    "text": ("text", "TextReader"),
}


def open_reader(
    part: ShardPart,
    reading: Reading,
    allowance: Allowance = UNLIMITED,
    keep: Sequence[str] = (),
    others: Others | None = None,
) -> Reader:
    module, name = READERS[part.shard.format]
    with no_fork():
        if isinstance(reading, ObjectReading):
            kind = import_module(f"{__name__}.objects").object_reader_for(part.shard)
        else:
            kind = getattr(import_module(f"{__name__}.{module}"), name)
    reader: Reader = kind(part, reading, allowance, keep, others or {})
    return reader


def open_sampler(part: ShardPart, reading: Reading, others: Others) -> Reader:
    """For a look at a few records before the job, which will give the warnings. It ignores --where."""
    reader = open_reader(part, replace(reading, where=None), Allowance(4 * MIB, is_final=False), (), others)
    reader.warns = False
    return reader
