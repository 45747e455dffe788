import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_scale.tokens import order
from bpe_scale.tokens.order import Shuffle, held_out, splitmix64
from bpe_scale.tokens.stream import Block
from tests.tokens.folders import as_batch

GOLDEN = 0x9E3779B97F4A7C15


def splitmix(number):
    number = (number + GOLDEN) % 2**64
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
    return number ^ number >> 31


def pick(stretch, held, total):
    start, end = stretch * total // held, (stretch + 1) * total // held
    return start + (splitmix(stretch) >> 1) % (end - start)


def test_the_hash_gives_the_first_outputs_of_splitmix64():
    assert splitmix64(np.array([0, GOLDEN], np.uint64)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@given(st.data(), st.integers(2, 200), st.integers(1, 50))
def test_exactly_the_asked_number_is_held_out_however_the_corpus_is_cut(data, total, step):
    held = data.draw(st.integers(1, total - 1))
    masks = [held_out(first, min(step, total - first), held, total) for first in range(0, total, step)]
    assert np.flatnonzero(np.concatenate(masks)).tolist() == [pick(i, held, total) for i in range(held)]


def test_holding_out_is_exact_among_a_trillion_documents():
    total, held, count = 10**12 + 7, 3 * 10**11, 1 << 17
    picks = [pick(stretch, held, total) - (total - count) for stretch in range(held - count // 2, held)]
    assert np.flatnonzero(held_out(total - count, count, held, total)).tolist() == [
        p for p in picks if p >= 0
    ]


def test_a_corpus_that_alternates_between_two_sources_gives_both():
    assert 0.4 < np.mean(np.flatnonzero(held_out(0, 10_000, 1000, 10_000)) % 2) < 0.6


@pytest.mark.parametrize("held_bytes", [1, 2000, 1 << 20])
@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_a_shuffle_is_a_sort_by_hash_however_much_it_spills(tmp_path, monkeypatch, held_bytes, seed):
    monkeypatch.setattr(order, "HELD_BYTES", held_bytes)
    documents = [[number] * (1000 if number == 40 else 1 + number % 5) for number in range(600)]
    shuffle = Shuffle(seed, tmp_path / "spill")
    for first in range(0, 600, 70):
        ids, ends = as_batch(documents[first : first + 70])
        shuffle.write(Block(ids, np.diff(ends, prepend=0)))
    found = [row.tolist() for block in shuffle.blocks() for row in np.split(block.ids, block.bounds()[1:-1])]
    assert found == sorted(documents, key=lambda document: splitmix(splitmix(document[0]) ^ splitmix(seed)))
    assert not list(tmp_path.iterdir())


def test_a_shuffle_of_many_short_documents_holds_only_a_share_of_them(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "HELD_BYTES", 1 << 19)
    shuffle, block = Shuffle(1, tmp_path / "spill"), Block(np.ones(20_000, np.uint16), np.full(10_000, 2))
    tracemalloc.start()
    for _ in range(60):
        shuffle.write(block)
    documents = sum(len(block.lengths) for block in shuffle.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert documents == 600_000
    assert peak < 8 * documents  # not even room for a table of their places
