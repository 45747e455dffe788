"""Where batches meet Arrow: columns of any string or binary type as batches, and batches as arrays."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_scale.documents import batch as batching
from bpe_scale.documents.batch import Batch, Mask, cut, offsets_of, spans
from bpe_scale.documents.validity import is_utf8
from bpe_scale.errors import BpeError

STRINGS = pa.string(), pa.large_string(), pa.string_view()
BINARIES = pa.binary(), pa.large_binary(), pa.binary_view()
OFFSET_TYPES = {pa.string(): "i4", pa.binary(): "i4", pa.large_string(): "i8", pa.large_binary(): "i8"}


def value_type(kind: Any) -> Any:
    """The type under any dictionary or extension."""
    if pa.types.is_dictionary(kind):
        return value_type(kind.value_type)
    return value_type(kind.storage_type) if isinstance(kind, pa.BaseExtensionType) else kind


def holds_text(kind: Any) -> bool:
    kind = value_type(kind)
    return kind in STRINGS or kind in BINARIES or pa.types.is_fixed_size_binary(kind)


def without_utf8(array: Any) -> Any:
    """The same buffers as binary, so that Arrow's validation passes over UTF-8, which is checked by row."""
    if isinstance(array, pa.ExtensionArray):
        return without_utf8(array.storage)
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(array.indices, without_utf8(array.dictionary), safe=False)
    return array.view(BINARIES[STRINGS.index(array.type)]) if array.type in STRINGS else array


def as_array(batch: Batch, kind: Any, validity: Any = None) -> Any:
    """A batch's documents as an Arrow array, with no copy of their text."""
    offsets = batch.offsets.astype(OFFSET_TYPES[kind], copy=False)
    return pa.Array.from_buffers(
        kind, batch.documents, [validity, pa.py_buffer(offsets), pa.py_buffer(batch.data)]
    )


def as_booleans(mask: Mask) -> Any:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])


def passing_rows(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Without the rows that --where left out, for a job in which they need not hold their places."""
    for batch in batches:
        if batch.left_out is None:
            yield batch
        elif not batch.left_out.all():
            yield _selected(batch, ~batch.left_out)


def _selected(batch: Batch, passing: Mask) -> Batch:
    rows, locate = np.flatnonzero(passing), batch.locate
    return batch._replace(
        offsets=offsets_of(np.diff(batch.offsets)[rows]),
        others={name: column.filter(as_booleans(passing)) for name, column in batch.others.items()},
        locate=lambda index: locate(int(rows[index])),
        left_out=None,
        kept=(),
    )


def invalid_documents(batch: Batch) -> dict[int, int]:
    """For each one that is not UTF-8, by its index, the offset in it of its first bad byte."""
    if is_utf8(batch):
        return {}
    found = {}
    for index in range(batch.documents):
        try:
            str(batch.data[batch.offsets[index] : batch.offsets[index + 1]].data, "utf-8")
        except UnicodeDecodeError as error:
            found[index] = error.start
    return found


def coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join the small batches of small files, since each batch costs every later step some time."""
    held: list[Batch] = []
    size = count = 0
    for batch in batches:
        size, count = size + len(batch.data), count + batch.documents
        if held and (batch.continued or size > batching.BATCH_BYTES or count > batching.BATCH_DOCUMENTS):
            yield _concatenated(held)
            held, size, count = [], len(batch.data), batch.documents
        held.append(batch)
        if size >= batching.BATCH_BYTES:  # a large document is not held while the next is read
            yield _concatenated(held)
            held, size, count = [], 0, 0
    if held:
        yield _concatenated(held)


def _concatenated(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    firsts = offsets_of([batch.documents for batch in batches])
    locators = [batch.locate for batch in batches]

    def locate(index: int) -> str:
        source = bisect_right(firsts, index) - 1
        return locators[source](index - int(firsts[source]))

    masks = (np.zeros(one.documents, bool) if one.left_out is None else one.left_out for one in batches)
    return Batch(
        np.concatenate([batch.data for batch in batches]),
        offsets_of(np.concatenate([np.diff(batch.offsets) for batch in batches])),
        sum(batch.skipped for batch in batches),
        batches[0].continued,
        {name: pa.concat_arrays([batch.others[name] for batch in batches]) for name in batches[0].others},
        locate,
        np.concatenate([*masks]) if any(batch.left_out is not None for batch in batches) else None,
        tuple(rows for batch in batches for rows in batch.kept),
    )


def column_batches(column: Any) -> Iterator[Batch]:
    """An Array or ChunkedArray of any string or binary type. A null is an empty document."""
    if not holds_text(column.type) and column.type != pa.null():
        raise BpeError(f"The column holds {column.type}. Give one of strings or bytes.")
    for array in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        yield from array_batches(array)


def array_batches(array: Any) -> Iterator[Batch]:
    """Plain arrays are not copied. Dictionaries and views may repeat values, so they are decoded by batch."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if not len(array):
        return
    offsets = offsets_of(lengths(array))
    if array.type in OFFSET_TYPES and offsets[-1] == len(data := _data(array)):
        yield from cut(data, offsets)
        return
    if pa.types.is_dictionary(array.type) and array.dictionary.type not in OFFSET_TYPES:
        array = pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.large_binary()))
    for first, last in spans(offsets):
        values = array[first:last]
        if offsets[first] == offsets[last]:
            values = pa.nulls(1, pa.binary())
        elif pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        else:
            values = values.cast(pa.large_binary()).drop_null()
        yield Batch(_data(values), offsets[first : last + 1] - offsets[first])


def lengths(array: Any) -> Any:
    """The bytes in each value; 0 for a null, whatever its slot holds."""
    kind, count, buffers = array.type, len(array), array.buffers()
    if array.null_count == count:
        return np.zeros(count, np.int64)
    if kind in OFFSET_TYPES:
        sizes = np.diff(_offsets(array))
    elif pa.types.is_dictionary(kind):
        indices = np.frombuffer(buffers[1], str(kind.index_type), array.offset + count)[array.offset :]
        sizes = lengths(array.dictionary).take(indices.astype(np.intp), mode="clip")
    elif pa.types.is_fixed_size_binary(kind):
        sizes = np.full(count, kind.byte_width)
    else:  # a view is 16 bytes that start with its length
        sizes = np.frombuffer(buffers[1], np.int32, 4 * (array.offset + count))[4 * array.offset :: 4]
    if not array.null_count:
        return sizes
    valid = np.frombuffer(buffers[0], np.uint8)[array.offset // 8 :]
    return sizes * np.unpackbits(valid, count=array.offset % 8 + count, bitorder="little")[array.offset % 8 :]


def _offsets(array: Any) -> Any:
    offsets = np.frombuffer(array.buffers()[1], OFFSET_TYPES[array.type], array.offset + len(array) + 1)
    return offsets[array.offset :]


def _data(array: Any) -> Any:
    offsets = _offsets(array)
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
