"""Text files: one document each, or cut at line ends or a separator. A part is a range of bytes."""

import functools
import logging
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_scale.corpus import batch as batching
from bpe_scale.corpus.batch import Batch, joined, spans, to_utf8
from bpe_scale.corpus.edges import LINE_EDGES, Edges, Run, SeparatorEdges, locate, runs
from bpe_scale.corpus.names import Shard
from bpe_scale.corpus.parts import POINTER_SIZES, Allowance, Guard, Part
from bpe_scale.corpus.streams import ENCODING_REMEDY, UTF8, byte_ranges, head
from bpe_scale.corpus.utf8 import emptied, invalid_documents
from bpe_scale.errors import BpeError
from bpe_scale.native.intrinsics import bytes_equal, copy, lowest_bit
from bpe_scale.native.kernels import I64, U8, inline, kernel
from bpe_scale.settings import Reading
from bpe_scale.store.files import checksum

LF, CR = 10, 13

log = logging.getLogger(__name__)


def plan(shard: Shard, reading: Reading, task_bytes: int) -> list[Part]:
    parts = byte_ranges(shard, reading, task_bytes)
    whole = not reading.lines and reading.document_separator is None
    if whole and shard.place.size < batching.BATCH_BYTES and shard.place.size not in POINTER_SIZES:
        return parts  # to look into every small file would be to read the corpus twice
    start = head(shard, reading)
    _check_line_ends(start, shard, to_utf8(reading.document_separator or ""))
    digest = checksum(start)
    return [part._replace(digest=digest) for part in parts]


def _check_line_ends(text: bytes, shard: Shard, separator: bytes) -> None:
    """Refuse a file's first text if it has the separator only with other line ends."""
    if separator in text:
        return
    for name, end in ("CRLF", b"\r\n"), ("LF", b"\n"), ("CR", b"\r"):
        if (other := re.sub(rb"\r\n?|\n", end, separator)) in text:
            raise BpeError(
                f"{shard.name} has {name} line ends, which --document-separator does not match. "
                f"Give {other.decode()!r}."
            )


@inline
def _separator_width(text: U8, at: int, separator: U8) -> int:
    """Of the one that starts there, or 0."""
    if len(separator) == 0:
        if text[at] == CR:
            return 2 if at + 1 < len(text) and text[at + 1] == LF else 1
        return 1 if text[at] == LF else 0
    if at + len(separator) > len(text):
        return 0
    for index in range(len(separator)):
        if text[at + index] != separator[index]:
            return 0
    return len(separator)


@kernel
def _separate(text: U8, separator: U8, data: U8, offsets: I64, starts: I64) -> int:
    """Copy documents to `data` until `offsets` is full, and return how many. No separator means line ends.

    `starts` gets where each began in the text, then where the next begins.
    """
    size = len(text)
    one, other = (separator[0], separator[0]) if len(separator) else (LF, CR)
    at = count = offsets[0] = starts[0] = 0
    while at < size and count + 1 < len(offsets):
        width = 0
        while at < size:
            if at + 64 <= size:
                skip = lowest_bit(bytes_equal(text, at, one) | bytes_equal(text, at, other))
                at += skip
                if skip == 64:
                    continue
            width = _separator_width(text, at, separator)
            if width:
                break
            at += 1
        copy(data, offsets[count], text, starts[count], at - starts[count])
        offsets[count + 1] = offsets[count] + at - starts[count]
        at += width
        count += 1
        starts[count] = at
    return count


class _Origin(NamedTuple):
    part: Part
    guard: Guard
    position: int  # in the file's text as UTF-8

    def place(self) -> str:
        return f"{self.part.shard.name}, {locate(*self)}"


def _labelled(batch: Batch, origin: Callable[[int], _Origin], group_by: str | None) -> Batch:
    groups = None if group_by is None else pa.nulls(len(batch.offsets) - 1, pa.string())
    return batch._replace(groups=groups, locate=lambda index: origin(index).place())


def read(part: Part, guard: Guard, group_by: str | None) -> Iterator[Batch]:
    """The documents between separators or line ends. Nothing after the last of those is no document."""
    separator = to_utf8(guard.reading.document_separator or "")
    missed = separator.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    watching = separator not in missed

    def labelled(batch: Batch, positions: I64) -> Batch:
        return _labelled(batch, lambda index: _Origin(part, guard, int(positions[index])), group_by)

    for run in runs(part, SeparatorEdges(separator) if separator else LINE_EDGES, guard, guard.limit):
        if run.skipped:
            yield labelled(joined([b""])._replace(skipped=1), np.array([run.position]))
        if run.position <= len(BOM_UTF8):  # the first document may be longer than what planning read
            _check_line_ends(run.text, part.shard, separator)
        if watching and b"\r" in run.text and missed in run.text:
            log.warning("%s also has %r, which does not end a document.", part.shard.name, missed.decode())
            watching = False
        for batch, positions in _documents(run, separator):
            yield labelled(_checked(batch, positions, part, guard), positions)


def _documents(run: Run, separator: bytes) -> Iterator[tuple[Batch, I64]]:
    """Each batch, and where its documents start in the file's text."""
    text, position = np.frombuffer(run.text, np.uint8), run.position
    while len(text):
        data = np.empty(len(text), np.uint8)
        offsets, starts = np.empty((2, batching.BATCH_DOCUMENTS + 1), np.int64)
        count = _separate(text, np.frombuffer(separator, np.uint8), data, offsets, starts)
        for first, last in spans(offsets[: count + 1]):
            batch = Batch(data[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first])
            yield batch, position + starts[first:last]
        text, position = text[starts[count] :], position + int(starts[count])


def _checked(batch: Batch, positions: I64, part: Part, guard: Guard) -> Batch:
    """Refuse or skip the documents that are too large or not valid text."""
    if len(batch.data) > guard.limit and (large := np.diff(batch.offsets) > guard.limit).any():
        guard.oversized(functools.partial(locate, part, guard, int(positions[large.argmax()])))
        batch = emptied(batch, np.flatnonzero(large).tolist())
    if invalid := invalid_documents(batch):
        index, offset = invalid[0]
        place = functools.partial(locate, part, guard, int(positions[index]) + offset)
        guard.bad_record(place, f"the text is not valid {guard.reading.encoding}", ENCODING_REMEDY)
        return emptied(batch, [index for index, _ in invalid])
    return batch


def read_files(
    parts: Sequence[Part],
    reading: Reading,
    allowance: Allowance,
    cuts: Edges | None,
    group_by: str | None,
) -> Iterator[Batch]:
    """Files that are one document each. With `cuts`, a large one comes in pieces."""
    held: list[bytes] = []
    origins: list[_Origin] = []
    size = skipped = continued = 0

    def batch() -> Batch:
        whole = joined(held)._replace(skipped=skipped, continued=continued)
        return _labelled(whole, origins.__getitem__, group_by)

    for part in parts:
        guard = Guard(part.shard, reading, allowance)
        for index, run in enumerate(_pieces(part, guard, cuts)):
            if held and (
                size + len(run.text) > batching.BATCH_BYTES or len(held) == batching.BATCH_DOCUMENTS
            ):
                yield batch()
                held, origins, size, skipped, continued = [], [], 0, 0, 0
            held.append(run.text)
            origins.append(_Origin(part, guard, run.position))
            size += len(run.text)
            skipped += run.skipped
            continued += bool(part.start or index)
    if held:
        yield batch()


def _pieces(part: Part, guard: Guard, cuts: Edges | None) -> Iterator[Run]:
    is_plain = not part.shard.codec and guard.reading.encoding in UTF8
    if is_plain and not cuts and part.shard.place.size > guard.limit + len(BOM_UTF8):
        guard.oversized(lambda: "line 1")
        yield Run(b"", 0, skipped=True)
        return
    for run in runs(part, cuts, guard, guard.limit):
        batch = _checked(joined([run.text]), np.array([run.position]), part, guard)
        yield Run(b"", run.position, skipped=True) if batch.skipped else run
