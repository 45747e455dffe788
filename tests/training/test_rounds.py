import random
import re
import tempfile
from collections import Counter
from itertools import accumulate, pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_scale import BpeError
from bpe_scale.native.tables.counts import Rows
from bpe_scale.runner.budget import Share
from bpe_scale.runner.engine import Engine
from bpe_scale.runner.pool import run_in_pool
from bpe_scale.settings import ID_BITS
from bpe_scale.training.count import runs
from bpe_scale.training.count.counter import LEAST_BYTES
from bpe_scale.training.merge.learner import Capacity, Goal, Learner
from bpe_scale.training.merge.loading import Input
from bpe_scale.training.merge.pairs import Floor
from bpe_scale.training.merge.symbols import SPARE, ByteAlphabet, Sequences
from bpe_scale.training.rounds import driver, passes
from tests import reference
from tests.training.learned import merges_of
from tests.training.refusals import NoSuperwords

BYTES = [bytes([byte]) for byte in range(256)]
BY_VALUE = ByteAlphabet(np.arange(256, dtype=np.int32))
AMPLE = Capacity.within(1 << 30, 1024, 768)

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True, scope="module")
def few_partitions():
    """Every spill makes a block for each partition, and these tests spill all the time."""
    with mock.patch.object(runs, "PARTITIONS", 4):
        yield


def rows_of(counts):
    data = np.frombuffer(b"".join(counts) + bytes(16), np.uint8)
    offsets = np.array([0, *accumulate(map(len, counts))], np.int32)
    return Rows(data, offsets, np.array([*counts.values()], np.int64))


def start(folder, counts, table_bytes=1 << 20, alphabet=BY_VALUE):
    """Rounds over {chunk: count}, whose workers' tables hold `table_bytes`."""
    pool = passes.WorkerPool(
        Engine(run_in_pool, quiet=True, local=True),
        lambda least, _: Share(1, least - LEAST_BYTES + table_bytes),
    )
    learning = driver.Rounds(Path(folder), pool, BYTES, alphabet)
    learning.start(lambda out: [passes.write_table_file(out / "table", 1, [rows_of(counts)])])
    return learning


def learn(
    counts,
    merges,
    min_frequency=2,
    max_token_bytes=1 << 20,
    capacity=AMPLE,
    taken=(),
    threads=2,
    superwords=False,
    **more,
):
    with tempfile.TemporaryDirectory() as folder:
        learning = start(folder, counts, **more)
        goal = Goal(256 + merges, min_frequency, max_token_bytes, frozenset(taken), superwords=superwords)
        learning.learn(goal, capacity, threads)
    return learning


def tiny(cells, ranked, merges):
    return Capacity(cells, cells + cells // 2 + 1, 2 * (256 + merges) + 2 * ranked)


def tables(alphabet):
    chunks = st.lists(st.sampled_from(alphabet), min_size=1, max_size=14).map(bytes)
    return st.dictionaries(chunks, st.integers(1, 4) | st.integers(1, 2**44), min_size=1, max_size=24)


TABLES = st.sampled_from([b"a", b"ab", b"abc", b"\x00\xff ", b"abcdefgh"]).flatmap(tables)
THREADS = st.integers(1, 8)
LIMITS = st.sampled_from([1, 2, 3, 5, 1 << 20, 1 << 20])


@settings(max_examples=120)
@given(TABLES, st.integers(1, 60), st.integers(1, 3), LIMITS, THREADS)
def test_one_round_gives_the_naive_merges(counts, merges, min_frequency, max_token_bytes, threads):
    expected = reference.learn(counts, merges, min_frequency, max_token_bytes)
    assert merges_of(learn(counts, merges, min_frequency, max_token_bytes, threads=threads)) == expected


@settings(max_examples=60)
@given(TABLES, st.integers(1, 40), THREADS, st.data())
def test_refused_pairs_thin_a_batch_and_change_no_other_merge(counts, merges, threads, data):
    spelled = sorted(
        {chunk[at : at + size] for chunk in counts for at in range(len(chunk)) for size in (2, 3)}
    )
    taken = data.draw(st.sets(st.sampled_from(spelled), min_size=1))
    expected = reference.learn(counts, merges, 1, taken=taken)
    assert merges_of(learn(counts, merges, 1, taken=taken, threads=threads)) == expected


@pytest.mark.parametrize("seed", range(30))
def test_the_rule_of_superwords_keeps_batches_and_rounds_exact(seed):
    draw = random.Random(seed)
    words = draw.choice([[b"a", b" ", b":"], [b" a", b" b", b" ", b" c:", b"d"], [b" a", b" b"]])
    counts = {b"".join(draw.choices(words, k=draw.randint(6, 16))): draw.randint(1, 4) for _ in range(12)}
    expected = reference.learn(counts, 60, 1, taken=NoSuperwords())
    assert expected != reference.learn(counts, 60, 1)
    capacity = tiny(draw.randint(1, 200), draw.randint(1, 40), 60) if seed % 3 == 0 else AMPLE
    assert (
        merges_of(learn(counts, 60, 1, capacity=capacity, threads=1 + seed % 2, superwords=True)) == expected
    )


@settings(max_examples=80)
@given(
    TABLES, st.integers(1, 30), st.integers(1, 3), LIMITS, st.integers(1, 90), st.integers(1, 12), st.data()
)
def test_many_rounds_and_spills_give_the_naive_merges(counts, merges, least, longest, cells, ranked, data):
    table_bytes = data.draw(st.sampled_from([200, 600, 5000]))
    capacity, threads = tiny(cells, ranked, merges), data.draw(THREADS)
    found = learn(counts, merges, least, longest, capacity, threads=threads, table_bytes=table_bytes)
    assert merges_of(found) == reference.learn(counts, merges, least, longest)


def words(seed, count, alphabet=b"abcdefghijkl"):
    draw = random.Random(seed)
    return Counter(bytes(draw.choices(alphabet, k=draw.randint(2, 40))) for _ in range(count))


@pytest.mark.parametrize("even", [False, True])
def test_the_sieve_loses_none_of_the_best_pairs(tmp_path, even):
    """Where all pairs are about as frequent, none reaches a bucket's total, and all must be counted."""
    draw = random.Random(0)
    weights = [1 if even else 1 / (1 + byte) for byte in range(256)]
    counts = Counter(bytes(draw.choices(range(256), weights, k=20)) for _ in range(2000))
    pairs = Counter()
    for chunk, count in counts.items():
        for left, right in pairwise(chunk):
            pairs[left << ID_BITS | right] += count
    with (
        mock.patch.object(passes, "count_pairs", wraps=passes.count_pairs) as counting,
        mock.patch.object(driver, "sieve_of", wraps=driver.sieve_of) as sieving,
    ):
        ranked, complete = start(tmp_path, counts)._rank(Goal(300, 1, 100), 100)
    assert (sieving.call_count, counting.call_count, complete) == (1, 1 + even, False)
    expected = sorted(pairs.items(), key=lambda item: (-item[1], item[0]))[: max(25, len(ranked.pairs))]
    assert [*zip(ranked.pairs.tolist(), ranked.counts.tolist(), strict=True)] == expected


def test_a_tight_budget_takes_several_rounds_to_the_same_merges():
    counts = words(1, 1000)
    whole, tight = learn(counts, 300), learn(counts, 300, capacity=tiny(6000, 300, 300), table_bytes=40_000)
    assert (whole.rounds, tight.rounds > 3) == (1, True)
    assert merges_of(tight) == merges_of(whole)


@pytest.mark.parametrize("threads", [1, 2])
def test_counts_that_fall_faster_than_the_guess_cost_a_round_and_no_merge(threads):
    counts = words(2, 60) + Counter(dict.fromkeys(words(3, 3, b"uvwxyz"), 10_000))
    found = learn(counts, 120, capacity=tiny(6000, 400, 120), threads=threads)
    assert merges_of(found) == reference.learn(counts, 120)
    assert (found.rounds, learn(counts, 120).rounds) == (2, 1)


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_threads_that_really_overlap_give_the_merges_of_one(threads):
    counts = words(5, 20_000, bytes(range(40)))
    assert merges_of(learn(counts, 700, threads=threads)) == merges_of(learn(counts, 700, threads=1))


class Greek:
    """An alphabet of two-byte characters: α, β and γ are the symbols 0, 1 and 2. Any other ends a chunk."""

    ids = np.arange(3, dtype=np.int32)

    @staticmethod
    def runs(chunk):
        return [bytes(map("αβγ".index, run)) for run in re.findall("[αβγ]+", chunk.decode())]

    def first_symbols(self, chunks):
        texts = [chunks.data[start:end].tobytes() for start, end in pairwise(chunks.offsets)]
        found = [
            (run, count) for text, count in zip(texts, chunks.counts, strict=True) for run in self.runs(text)
        ]
        return Sequences(
            np.array([*b"".join(run for run, _ in found), *[0] * SPARE], np.uint32),
            np.array([0, *accumulate(len(run) for run, _ in found)], np.int32),
            np.array([count for _, count in found], np.int64),
        )


@pytest.mark.parametrize(("capacity", "in_one_round"), [(AMPLE, True), (tiny(150, 10, 20), False)])
def test_the_alphabet_decides_a_chunks_first_symbols(capacity, in_one_round):
    draw, spelled = random.Random(4), Counter()
    counts = Counter("".join(draw.choices("αβγγ!é", k=draw.randint(1, 12))).encode() for _ in range(100))
    for chunk, count in counts.items():
        spelled.update(Greek.runs(chunk) * count)
    found = learn(counts, 20, capacity=capacity, alphabet=Greek())
    assert merges_of(found) == reference.learn(spelled, 20)
    assert (found.rounds == 1) == in_one_round


def test_one_merge_leaves_the_tables_as_the_example_in_cells_says():
    a, b, c, x, separator = *b"abc", 256, 257
    learner = Learner(9, BYTES, Goal(257, 1, 100), AMPLE, Floor(1), 1)
    old = [a << ID_BITS | b, b << ID_BITS | a, c << ID_BITS | a]
    learner.load([Input([BY_VALUE.first_symbols(rows_of({b"abab": 3, b"cab": 2}))], 9)], np.array(old))
    state = learner._state

    def listed():
        entries = state.heap.array[: state.status.heap_size].tolist()
        counts = dict(state.slots.array.tolist())
        return {
            divmod(pair, 1 << ID_BITS): (counts[pair], stale, state.positions[at : at + size].tolist())
            for stale, pair, at, size in entries
        }

    assert listed() == {(a, b): (8, 8, [1, 3, 7]), (b, a): (3, 3, [2]), (c, a): (2, 2, [6])}
    assert learner.run(lambda _: None)[0].tolist() == [[a, b, 8]]
    assert (state.cells[1:9] % (1 << ID_BITS)).tolist() == [x, x, x, x, separator, c, x, x]
    new = {(x, x): (3, 3, [1]), (c, x): (2, 2, [6]), (x, a): (0, 3, [1])}
    assert listed() == {(b, a): (0, 3, [2]), (c, a): (0, 2, [6]), **new}


def test_a_full_pair_table_raises_the_floor_and_changes_no_merge():
    counts = words(2, 400)
    with mock.patch.object(
        Learner, "_raise_floor", autospec=True, side_effect=Learner._raise_floor
    ) as raising:
        found = learn(counts, 150, capacity=tiny(1 << 20, 200, 150))
    assert raising.called
    assert merges_of(found) == reference.learn(counts, 150)


def test_rounds_resume_from_their_checkpoint(tmp_path, monkeypatch):
    counts, goal, capacity = words(3, 500), Goal(356, 2, 1 << 20), tiny(600, 50, 100)
    first, one_round = start(tmp_path, counts), driver.Rounds.next_merges

    def interrupted(self, *arguments):
        if self is first and self.rounds == 2:
            raise KeyboardInterrupt
        return one_round(self, *arguments)

    monkeypatch.setattr(driver.Rounds, "next_merges", interrupted)
    with pytest.raises(KeyboardInterrupt):
        first.learn(goal, capacity)
    second = start(tmp_path, {b"not read again": 1})
    assert merges_of(second) == merges_of(first) != []
    second.learn(goal, capacity)
    assert merges_of(second) == reference.learn(counts, 100)


@pytest.mark.parametrize("capacity", [AMPLE, tiny(1, 8, 5)])
def test_no_new_token_spells_a_taken_one(capacity):
    found = learn({b"abc": 9, b"ab": 5}, 5, capacity=capacity, taken=[b"ab"])
    assert found.tokens[256:] == [b"bc", b"abc"]


def test_counts_beyond_32_bits_rank_first():
    assert merges_of(learn({b"pq": 5, b"mm": 3_000_000_000}, 1)) == [(ord("m"), ord("m"), 3_000_000_000)]


@pytest.mark.parametrize("count", [255, 256, 257, 2**50 + 1, 2**62 - 1])
def test_counts_beyond_a_cells_weight_stay_exact(count):
    assert merges_of(learn({b"mm": count}, 1)) == [(ord("m"), ord("m"), count)]


def test_tokens_that_add_up_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(driver, "MAX_VOCAB_BYTES", 1000)
    with pytest.raises(BpeError, match="--max-token-bytes"):
        learn({bytes(range(100)): 2, b"a" * 2000: 2}, 200)
