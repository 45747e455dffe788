import json
import pickle
import tempfile
import tracemalloc
from collections import Counter
from fractions import Fraction
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_scale import BpeError, Samples, TokenDataset
from bpe_scale.tokens.samples.mixing import LONGEST_PERIOD, Schedule, parts_of, permuted
from bpe_scale.tokens.samples.packing import best_fit
from tests.tokens.folders import edit_manifest, make_folder, overwrite

pytestmark = pytest.mark.kernels
LENGTHS = st.lists(st.integers(0, 20), max_size=8).map(lambda lengths: [*lengths, 9])
PACKS = st.sampled_from(["stream", "whole"])


def folder_of(path, lengths, cuts=(), **options):
    """Every id in it is distinct."""
    ids = count(1)
    documents = [[next(ids) for _ in range(length)] for length in lengths]
    edges = [0, *sorted(cuts), len(documents)]
    return make_folder(path, [documents[a:b] for a, b in pairwise(edges)], **options)


def lists(sample):
    return {name: values.tolist() for name, values in sample.items()}


def rebuilt(origin, length):
    ids, labels, positions = [], [], []
    for folder, document, start, stop in origin:
        data = TokenDataset(folder)
        for position, at in enumerate(range(start, stop)):
            ids.append(data[document][at])
            labels.append(ids[-1] if position and data.mask(document)[at] else -100)
            positions.append(position)
    padding = length - len(ids)
    return {
        "input_ids": ids + [0] * padding,
        "labels": labels + [-100] * padding,
        "position_ids": [*positions, *range(padding)],
    }


def test_a_worked_example(tmp_path):
    folder = make_folder(tmp_path, [[[1, 2], []], [[3, 4, 5, 6, 7]]], eos=9)
    assert [*map(lists, Samples(folder, 4, seed=None))] == [
        {"input_ids": [1, 2, 9, 3], "labels": [-100, 2, 9, -100], "position_ids": [0, 1, 2, 0]},
        {"input_ids": [4, 5, 6, 7], "labels": [-100, 5, 6, 7], "position_ids": [0, 1, 2, 3]},
    ]
    whole = Samples(folder, 5, seed=None, pack="whole")
    assert lists(whole[-1]) == {
        "input_ids": [1, 2, 9, 9, 9],
        "labels": [-100, 2, 9, -100, -100],
        "position_ids": [0, 1, 2, 0, 0],
    }
    assert whole.origin(1) == [(str(folder), 0, 0, 3), (str(folder), 2, 5, 6)]
    assert {values.dtype for values in whole[0].values()} == {np.dtype(np.int64)}


@settings(max_examples=25)
@given(
    st.lists(st.tuples(LENGTHS, st.integers(1, 3)), min_size=1, max_size=3),
    st.integers(1, 9),
    PACKS,
    st.data(),
)
def test_each_pass_has_each_row_once_whatever_the_files(sources, length, pack, data):
    with tempfile.TemporaryDirectory() as root:
        plain, cut = {}, {}
        for number, (lengths, weight) in enumerate(sources):
            cuts = data.draw(st.lists(st.integers(0, len(lengths)), max_size=3))
            plain[str(folder_of(Path(root, f"plain{number}"), lengths))] = weight
            cut[folder_of(Path(root, f"cut{number}"), lengths, cuts, dtype="uint16")] = weight
        samples = Samples(plain, length, seed=7, count=200, pack=pack)
        copy = pickle.loads(pickle.dumps(Samples(cut, length, seed=7, count=200, pack=pack)))
        for i in data.draw(st.lists(st.integers(0, 199), min_size=5, max_size=5)):
            assert lists(samples[i]) == lists(copy[i]) == rebuilt(samples.origin(i), length)
        origins = [samples.origin(i) for i in range(200)]
        for folder, (lengths, _) in zip(plain, sources, strict=True):
            stored = Samples(folder, length, seed=None, pack=pack)
            rows = sorted(map(stored.origin, range(len(stored))))
            seen = [origin for origin in origins if origin[0][0] == folder]
            for start in range(0, len(seen) - len(rows) + 1, len(rows)):
                assert sorted(seen[start : start + len(rows)]) == rows
            ids = sorted(id for sample in stored for id in sample["input_ids"].tolist() if id)
            assert ids == [*range(1, sum(lengths) - (sum(lengths) % length if pack == "stream" else 0) + 1)]
            if pack == "whole":
                pieces = Counter(piece[1] for row in rows for piece in row)
                assert [pieces[n] for n in range(len(lengths))] == [-(-size // length) for size in lengths]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8))
def test_shares_hold_in_every_prefix(parts):
    schedule, taken, period = Schedule(parts), [0] * len(parts), sum(parts)
    for sample in range(2 * period):
        source, turn = schedule[sample]
        assert turn == taken[source]
        taken[source] += 1
        assert all(
            abs(n * period - (sample + 1) * part) < period for n, part in zip(taken, parts, strict=True)
        )


@given(st.lists(st.integers(1, 10**12), min_size=1, max_size=8))
def test_shares_are_rounded_to_a_millionth(weights):
    parts = parts_of([*map(Fraction, weights)])
    assert sum(parts) <= LONGEST_PERIOD
    assert all(abs(p / sum(parts) - w / sum(weights)) < 1e-6 for p, w in zip(parts, weights, strict=True))


def test_a_list_gives_every_row_once_and_weights_give_shares(tmp_path):
    a, b = (str(folder_of(tmp_path / name, [size])) for name, size in (("a", 14), ("b", 6)))
    listed = Samples([a, b], 2)
    assert len({listed.origin(i)[0] for i in range(len(listed))}) == len(listed) == 10
    weighted = Samples({a: 0.3, b: 0.7, "not there": 0}, 2)
    assert Counter(weighted.origin(i)[0][0] for i in range(len(weighted))) == {a: 3, b: 7}


@given(st.lists(st.integers(0, 12), max_size=60))
def test_packing_equals_best_fit_decreasing_one_item_at_a_time(sizes):
    rooms = []
    for size in sorted(filter(None, sizes), reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((room or 12) - size)
    items, bounds = best_fit(np.array(sizes, np.int64), 12)
    assert sorted(items) == [item for item, size in enumerate(sizes) if size]
    filled = [sum(sizes[item] for item in items[a:b]) for a, b in pairwise(bounds)]
    assert sorted(12 - size for size in filled) == sorted(rooms)


def test_a_shuffle_is_even_and_never_changes():
    for size in 1, 2, 3, 16, 17, 300:
        assert sorted(permuted(number, size, b"key") for number in range(size)) == [*range(size)]
    firsts = Counter((permuted(0, 5, b"%d" % key), permuted(1, 5, b"%d" % key)) for key in range(4000))
    assert len(firsts) == 20 and min(firsts.values()) > 150 and max(firsts.values()) < 250
    assert [permuted(number, 10**9, b"0 0 0") for number in range(3)] == [770328035, 1908779, 781813412]


def test_each_seed_and_each_pass_has_its_own_order(tmp_path):
    folder = folder_of(tmp_path, [30])
    orders = [
        [sample["input_ids"][0] for sample in Samples(folder, 1, seed=seed, count=60)] for seed in (0, 1)
    ]
    assert len({tuple(order[start : start + 30]) for order in orders for start in (0, 30)}) == 4


def test_a_billion_rows_need_no_index_and_pickle_small(tmp_path):
    folder, tokens = folder_of(tmp_path, [1], dtype="uint16"), 2 * 10**9
    task = json.loads((folder / "manifest.json").read_text())["tasks"][0]
    overwrite(folder / f"{task['name']}.bin", 2 * tokens - 2, b"\7\0")  # a sparse file
    overwrite(folder / f"{task['name']}.offsets", 8, tokens.to_bytes(8, "little"))
    task["tokens"], task["files"][".bin"]["bytes"] = tokens, 2 * tokens
    edit_manifest(folder, lambda manifest: manifest.update(tasks=[task]))
    samples = Samples(folder, 2, seed=None)
    assert len(samples) == 10**9 and len(pickle.dumps(samples)) < 1000
    assert samples[-1]["input_ids"].tolist() == [0, 7]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["a", "other"], {}, "different tokenizers"),
        ({"a": -1}, {}, "weight of a is -1"),
        ({"a": float("nan")}, {}, "weight of a is nan"),
        ({"a": 0}, {}, "weight above 0"),
        ({"a": 1, "./a": 1e-9}, {}, "one sample in a million"),
        ([], {}, "Give a token folder"),
        ("a", {"length": 11}, 'too few .* pack="whole"'),
        ("a", {"length": 0}, "length is 0"),
        ("a", {"seed": True}, "seed is True"),
        ("a", {"count": 1e9}, "count is 1000000000.0"),
        ("a", {"pack": "best"}, "pack is 'best'"),
        ("a", {"too_long": "cut"}, "too_long is 'cut'"),
        ("a", {"too_long": "drop"}, "too_long applies to chats"),
    ],
)
def test_refusals(tmp_path, monkeypatch, sources, options, message):
    monkeypatch.chdir(tmp_path)
    folder_of(tmp_path / "a", [10])
    edit_manifest(folder_of(tmp_path / "other", [10]), lambda manifest: manifest.update(tokenizer="other"))
    with pytest.raises(BpeError, match=message):
        Samples(sources, **{"length": 2} | options)


def test_a_replaced_or_damaged_folder_is_noticed(tmp_path):
    samples = Samples(folder_of(tmp_path, [2, 2, 2]), 6)
    stored = pickle.dumps(samples)
    overwrite(next(tmp_path.glob("*.offsets")), 8, b"\5")
    with pytest.raises(BpeError, match="offsets is damaged"):
        samples[0]
    with pytest.raises(IndexError, match="no sample 1"):
        samples[1]
    folder_of(tmp_path, [7])
    with pytest.raises(BpeError, match="was replaced"):
        pickle.loads(stored)


def test_the_index_of_whole_documents_does_not_grow_with_their_length(tmp_path):
    folder = make_folder(tmp_path, [[[1] * 200_001]])
    tracemalloc.start()
    try:
        samples = Samples(folder, 2, pack="whole")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(samples) == 100_001 and peak < 4 * len(samples)
