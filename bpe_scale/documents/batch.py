"""Documents as flat arrays, a cache-sized batch at a time.

The documents "ab", "" and "cde" are the data "abcde" with the offsets [0, 2, 2, 5].
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.native.kernels import I64, U8

BATCH_BYTES = 512 << 10
BATCH_DOCUMENTS = 1 << 14

Mask = NDArray[np.bool_]


class Batch(NamedTuple):
    """At most BATCH_BYTES of text in BATCH_DOCUMENTS documents, or else one larger document."""

    data: U8  # the documents end to end; it may be read-only
    offsets: I64  # one more than there are documents, from 0 to len(data)
    skipped: int = 0  # bad records, which stand here as empty documents
    continued: int = 0  # 1 if the first document carries on the previous batch's last
    others: Mapping[str, Any] = {}  # the other columns that were asked for, as Arrow arrays of strings
    locate: Callable[[int], str] = "document {}".format  # from an index to a place, such as "a.jsonl, line 2"
    left_out: Mask | None = None  # rows that fail --where or --split; they are empty
    kept: tuple[Any, ...] = ()  # the columns of --keep in their own types, as record batches end to end

    @property
    def documents(self) -> int:
        return len(self.offsets) - 1

    @property
    def left_out_count(self) -> int:
        return 0 if self.left_out is None else int(self.left_out.sum())

    def skipping(self, indices: Sequence[int]) -> "Batch":
        """The batch with those documents emptied, and counted as skipped."""
        bad = np.zeros(self.documents, bool)
        bad[[*indices]] = True
        return self._emptied(bad)._replace(skipped=self.skipped + len(indices))

    def leaving_out(self, failing: Mask | bool) -> "Batch":
        """The batch with those documents emptied, and marked as left out too. True stands for all."""
        if failing is False or not np.any(failing):
            return self
        left_out = failing | (np.zeros(self.documents, bool) if self.left_out is None else self.left_out)
        return self._emptied(left_out)._replace(left_out=left_out)

    def _emptied(self, which: Mask) -> "Batch":
        lengths = np.diff(self.offsets)
        # A huge document, which is alone in its batch, is dropped without a mask of its size.
        data = np.zeros(0, np.uint8) if which.all() else self.data[(~which).repeat(lengths)]
        return self._replace(data=data, offsets=offsets_of(lengths * ~which))


def to_utf8(text: str | bytes) -> bytes:
    """A lone surrogate becomes U+FFFD, as in tiktoken."""
    if not isinstance(text, str):
        if isinstance(text, bytes | bytearray | memoryview):
            return bytes(text)
        raise BpeError(f"A document is of type {type(text).__name__}. Give str or bytes.")
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def offsets_of(lengths: Any) -> I64:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(offsets: I64) -> Iterator[tuple[int, int]]:
    """The first document of each batch, and the one after its last."""
    first, count, ends = 0, len(offsets) - 1, offsets.data
    while first < count:
        fitting = bisect_right(ends, ends[first] + BATCH_BYTES, first) - 1
        last = min(max(fitting, first + 1), first + BATCH_DOCUMENTS)
        yield first, last
        first = last


def cut(data: U8, offsets: I64) -> Iterator[Batch]:
    """Any number of documents as batches, without a copy."""
    for first, last in spans(offsets):
        yield Batch(data[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first])


def joined(documents: list[bytes]) -> Batch:
    return Batch(np.frombuffer(b"".join(documents), np.uint8), offsets_of([*map(len, documents)]))


def batches_of(texts: Iterable[str | bytes | None]) -> Iterator[Batch]:
    """None is an empty document."""
    held: list[bytes] = []
    size = 0
    for text in texts:
        document = b"" if text is None else to_utf8(text)
        if held and (size + len(document) > BATCH_BYTES or len(held) == BATCH_DOCUMENTS):
            yield joined(held)
            held, size = [], 0
        held.append(document)
        size += len(document)
    if held:
        yield joined(held)
