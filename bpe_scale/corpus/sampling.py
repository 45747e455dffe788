"""Checking --where and --keep against JSON and CSV before work starts.

Those formats have no schema, so a sample of their records stands in for one. It ends as soon as each key has
been seen and each condition has met a value that it fits, which is mostly in the first record.
"""

import difflib
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from bpe_scale.corpus.filter.conditions import Unfit, conditions_of
from bpe_scale.corpus.formats import open_sampler
from bpe_scale.corpus.formats.base import Others, Where, listing
from bpe_scale.corpus.formats.records import RecordReader, leaf_values, value_at
from bpe_scale.corpus.schemas import MAX_COLUMNS
from bpe_scale.corpus.shards import MIB, ShardPart
from bpe_scale.errors import BpeError, DocumentTooLarge
from bpe_scale.settings import Reading

MOST_PARTS, MOST_RECORDS, MOST_BYTES = 16, 100_000, 128 * MIB  # of the whole sample


def check_records(parts: Sequence[ShardPart], reading: Reading, keep: Sequence[str]) -> None:
    """Refuse a key that no sampled record has, and a condition that fits no sampled value."""
    untried = [*conditions_of(reading.where)]
    unseen = dict.fromkeys(keep, "--keep") | {each.column: "--where" for each in untried}
    refusals: dict[str, BpeError] = {}  # the first for each condition
    keys: dict[str, None] = {}
    count = 0
    for reader, where, fields in _sample(parts, reading, {**unseen}):
        count += 1
        unseen = {name: flag for name, flag in unseen.items() if not _has(fields, name)}
        if unseen and len(keys) < MAX_COLUMNS:
            keys |= dict.fromkeys(name for name, _ in leaf_values(fields))
        untried = [each for each in untried if each.column not in reader.partition]
        for condition in [*untried]:
            if (value := value_at(fields, condition.column, None)) in (None, "") or value != value:
                continue
            try:
                reader.holds(condition, value)
                untried.remove(condition)
            except Unfit as unfit:
                if condition.text not in refusals:
                    refusals[condition.text] = reader.refusal(where, unfit.cause, unfit.remedy)
        if not unseen and not untried:
            return
    if unseen and keys:
        name, flag = next(iter(unseen.items()))
        nearest = difflib.get_close_matches(name, keys, 12, cutoff=0)
        raise BpeError(
            f'{flag} names "{name}", and none of {count:,} records from {parts[0].shard.name} on has '
            f"that key. They have {listing(nearest)}. If the key is rare, `shard` makes it a column."
        )
    for condition in untried:
        if condition.text in refusals:
            raise refusals[condition.text]


def _sample(
    parts: Sequence[ShardPart], reading: Reading, named: Others
) -> Iterator[tuple[RecordReader, Where, dict[str, Any]]]:
    """The first good records of a few parts, from all over the corpus."""
    step = max(1, math.ceil(len(parts) / MOST_PARTS))
    chosen = parts[::step]
    for part in chosen:
        reader = open_sampler(part, reading, named)
        assert isinstance(reader, RecordReader)
        room = MOST_BYTES // len(chosen)
        try:
            for record in islice(reader.records(), MOST_RECORDS // len(chosen)):
                if record.fields is not None:
                    yield reader, record.where, record.fields
                if (room := room - record.size) < 0:
                    break
        except DocumentTooLarge:  # only workers have the memory for it
            continue


def _has(fields: Any, name: str) -> bool:
    """A null at a says nothing of how a.b is spelt."""
    if not isinstance(fields, dict):
        return False
    key, _, rest = name.partition(".")
    return name in fields or _has(fields.get(key), rest)
