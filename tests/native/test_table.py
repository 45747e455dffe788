import random
import struct
from itertools import product

import numpy as np
import pytest

from bpe_scale.native.tables.counts import table_of, token_rows
from bpe_scale.native.tables.table import SHORT, resized

pytestmark = pytest.mark.kernels


def places(table):
    """Each entry's slot, by its value."""
    slots = table.slots.array
    used = np.flatnonzero(slots["high"])
    return used[np.argsort(slots["value"][used])]


@pytest.mark.parametrize("count", [1, 7, 8, 9, 63, 64, 65, 255, 257, 600])
def test_a_short_chunk_is_its_own_key_wherever_it_stands_in_a_block(count):
    draw = random.Random(count)
    sizes = [*range(2, 19), 40, 256, 264]
    chunks = [index.to_bytes(2) + draw.randbytes(draw.choice(sizes) - 2) for index in range(count)]
    table = table_of(token_rows(chunks))
    for chunk, slot in zip(chunks, table.slots.array[places(table)], strict=True):
        if len(chunk) < 16:
            assert (slot["low"], slot["high"]) == struct.unpack("<qq", struct.pack("15sB", chunk, len(chunk)))
        else:
            assert slot["high"] == len(chunk) < SHORT


KINDS = {
    "numbers": lambda: [b" %d" % number for number in range(20_000)],
    "letters": lambda: [*map(bytes, product(range(97, 123), repeat=3))],
    "endings": lambda: [b"configuratio" + bytes(end) for end in product(range(97, 123), repeat=3)],
    "characters": lambda: [chr(point).encode() for point in range(0x4E00, 0x9FFF)],
    "pairs of ids": lambda: [struct.pack("<II", *pair) for pair in product(range(140), repeat=2)],
}


@pytest.mark.parametrize("kind", KINDS)
def test_similar_chunks_spread_over_the_slots_by_one_hash(kind):
    """Blocks are hashed in vectors, and a table that is resized one entry at a time."""
    table = table_of(token_rows(KINDS[kind]()))
    again = resized(table, len(table.slots))
    assert (places(table) == places(again)).mean() > 0.8
    is_used = table.slots.array["high"] != 0
    assert (is_used == (again.slots.array["high"] != 0)).all()
    assert np.diff(np.flatnonzero(~is_used)).max() < 24
