"""What a file's name says about it."""

import re
from typing import NamedTuple

from bpe_scale.corpus.storage import Entry
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading
from bpe_scale.store.outputs import MANIFEST_FILE

FORMATS = {  # by suffix
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines", "json"), "jsonl"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("txt", "text"), "text"),
}
SUFFIXES = ".parquet, .arrow, .jsonl, .json, .csv, .tsv or .txt"
CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
NOT_TEXT = re.compile(r"xlsx?|docx?|pdf|zip|tar|tgz|lz4|7z|rar|orc|avro|npy|pkl|bin|idx|warc|wet")

METADATA_FILE = re.compile(  # files that often lie beside shards and hold no documents
    rf"{MANIFEST_FILE.pattern}|\._.*|[._][^.]*|.*\.crc"
    r"|README|LICEN[CS]E|NOTICE|COPYING|(?i:readme|licen[cs]e)\.(md|txt|rst)|CHANGELOG\.md"
    r"|(tokenizer|tokenizer_config|vocab|special_tokens_map|config|stats|metadata)\.json|merges\.txt"
    # `datasets` saves these beside the data; a cache file holds the rows again, after some map().
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow"
)


class Shard(NamedTuple):
    file: Entry
    format: str  # a value of FORMATS
    codec: str | None  # a value of CODECS

    @property
    def name(self) -> str:
        return self.file.name


def is_one_document(shard: Shard, reading: Reading) -> bool:
    return shard.format == "text" and not reading.lines and reading.document_separator is None


def suffix_and_codec(file: Entry) -> tuple[str, str | None]:
    *_, inner, outer = "", "", *file.base.lower().split(".")[1:]
    return (inner, CODECS[outer]) if outer in CODECS else (outer, None)


def format_of(file: Entry) -> str | None:
    return FORMATS.get(suffix_and_codec(file)[0])


def is_preferred(file: Entry, format: str | None) -> bool:
    """A search that finds such files leaves out the others, such as a metadata.csv beside Parquet files."""
    suffix, codec = suffix_and_codec(file)
    if format:
        return FORMATS.get(suffix) == FORMATS[format]
    return FORMATS.get(suffix) not in (None, "csv") and codec != "xz"


def as_shard(file: Entry, format: str | None = None) -> Shard:
    """`format` is that of --format. Without it, a file of no known suffix is text."""
    suffix, codec = suffix_and_codec(file)
    kind = FORMATS.get(format or suffix, "text")
    if not file.times:
        raise BpeError(f"{file.name} is a broken link, a pipe or a device. Restore it or remove it.")
    if NOT_TEXT.fullmatch(format or suffix) or (kind == "arrow" and codec):
        raise BpeError(
            f"{file.name} is in a format that bpe_scale does not read. Unpack or convert it to {SUFFIXES}; "
            "all but the first two may be compressed as .gz, .zst, .bz2 or .xz."
        )
    # In x.parquet.gzip, as pandas' manual has it, the compression is within the file.
    return Shard(file, kind, None if kind == "parquet" else codec)
