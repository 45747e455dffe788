import random

import numpy as np
import pyarrow as pa
import pytest

from bpe_scale.corpus.formats.parquet import snappy
from tests.corpus.corpora import make_documents, mutations

TEXT = "".join(make_documents(2000)).encode()

pytestmark = pytest.mark.kernels


def ours(stored, size):
    """The array is no longer than the kernel is promised, so the checked build sees any step outside."""
    start = size + snappy.SLACK
    space = np.frombuffer(bytearray(start) + stored + bytes(snappy.SLACK), np.uint8)
    sound = snappy.decompress(space, size, start, start + len(stored), snappy.ELEMENTS)
    return space[:size].tobytes() if sound else None


def arrows(stored, size):
    try:
        return pa.decompress(stored, size, "snappy", asbytes=True)
    except OSError:
        return None


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def any_elements(rng):
    """A sound stream with every kind of element, some of which Arrow's compressor never writes."""
    stored, size = b"", 0
    for _ in range(rng.randrange(1, 40)):
        kind, length = rng.randrange(4) if size else 0, rng.randint(1, 64)
        offset = rng.randint(1, min(size, rng.choice([3, 40, 2047])) or 1)
        if kind == 0 and length <= 60:
            stored += bytes([length - 1 << 2]) + rng.randbytes(length)
        elif kind == 0:
            width, length = length - 60, rng.randint(1, 256)
            stored += (
                bytes([59 + width << 2]) + (length - 1).to_bytes(width, "little") + rng.randbytes(length)
            )
        elif kind == 1:
            length = 4 + length % 8
            stored += bytes([offset >> 8 << 5 | length - 4 << 2 | 1, offset & 255])
        else:
            stored += bytes([length - 1 << 2 | kind]) + offset.to_bytes(2 * kind - 2, "little")
        size += length
    return varint(size), stored, size


@pytest.mark.parametrize(
    "content",
    [b"", b"a", b"a" * 100_000, b"abc" * 1000, TEXT, random.Random(0).randbytes(70_000) * 2],
    ids=["empty", "byte", "run", "period", "text", "noise"],
)
def test_what_arrow_compresses_comes_back(content):
    assert ours(pa.compress(content, "snappy", asbytes=True), len(content)) == content


def test_every_kind_of_element_decodes_as_in_arrow():
    rng = random.Random(0)
    for _ in range(500):
        start, stored, size = any_elements(rng)
        expected = arrows(start + stored, size)
        assert expected is not None
        assert ours(start + stored, size) == expected


def test_mutated_streams_are_refused_exactly_when_arrow_refuses_them():
    rng, refused = random.Random(1), []
    for seed in range(100):
        start, stored, size = any_elements(rng)
        for mutated in mutations(stored, 30, seed):
            expected = arrows(start + mutated, size)
            assert ours(start + mutated, size) == expected
            refused.append(expected is None)
    assert 0.1 < np.mean(refused) < 0.9


def test_a_stream_cut_anywhere_or_of_another_size_is_refused():
    stored = pa.compress(TEXT[:600], "snappy", asbytes=True)
    assert all(ours(stored[:end], 600) is None for end in range(len(stored)))
    assert all(ours(stored, size) is None for size in (0, 1, 599, 601, 5000))
