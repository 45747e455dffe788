"""A reading flag that applies to no shard gets a warning, or an error where the result would be wrong."""

import dataclasses
import logging
import re
from collections.abc import Sequence

from bpe_scale.corpus.formats import reader_for
from bpe_scale.corpus.formats.streams import head
from bpe_scale.corpus.names import Shard, format_of
from bpe_scale.errors import BpeError
from bpe_scale.settings import Reading, flag_name

APPLIES_TO = {  # the formats, and what a message calls them; the other flags apply to every shard
    "column": ({"parquet", "arrow", "jsonl", "csv"}, "Parquet, Arrow, JSON or CSV"),
    "encoding": ({"text", "jsonl", "csv"}, "text, JSON or CSV"),
    "lines": ({"text"}, "text"),
    "document_separator": ({"text"}, "text"),
    "delimiter": ({"csv"}, "CSV or TSV"),
}
OPENED_FILES = 8  # of those that are text only for want of a suffix
JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')

log = logging.getLogger(__name__)


def _given(reading: Reading) -> list[str]:
    return [
        field.name for field in dataclasses.fields(reading) if getattr(reading, field.name) != field.default
    ]


def warn_of_no_shards(reading: Reading) -> None:
    """For a job that takes its input from elsewhere."""
    for name in _given(reading):
        log.warning("%s has no effect: it applies only to --shards.", flag_name(name))


def check_flags(reading: Reading, shards: Sequence[Shard]) -> None:
    if reading.format is None:
        unnamed = [shard for shard in shards if shard.format == "text" and not format_of(shard.file)]
        _check_text(reading, unnamed[:OPENED_FILES])
    formats = {shard.format for shard in shards}
    for name in _given(reading):
        if name in APPLIES_TO and not formats & APPLIES_TO[name][0]:
            log.warning(
                "%s has no effect on reading: no shard is read as %s. If one should be, give its --format.",
                flag_name(name),
                APPLIES_TO[name][1],
            )


def _check_text(reading: Reading, shards: Sequence[Shard]) -> None:
    """Warn or refuse if files that would be read as text start like records."""
    column = reading.column
    has_flag = bool({"column", "delimiter"} & {*_given(reading)})
    for shard in shards:
        start = head(reader_for(shard)(shard, reading))
        is_json = JSON_START.match(start)
        fields = re.split(r'[,;|"\t]', start.partition(b"\n")[0].decode(errors="replace").strip())
        if has_flag and (is_json or (column in fields and len(fields) > 1)):
            raise BpeError(
                f"The name of {shard.name} does not give its format, so it would be read as plain text, "
                f'which has no column "{column}". Give --format {"jsonl" if is_json else "csv"}, '
                "or --format text if it is that."
            )
        if is_json:
            log.warning(
                "%s starts like JSON and is read as plain text, since its name gives no format. "
                "Give --format jsonl, or --format text if that is meant.",
                shard.name,
            )
            return
