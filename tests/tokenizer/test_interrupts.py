"""Ctrl-C at each line of a call comes out as itself, leaves nothing held, and the next calls are right."""

import dis
import gc
import linecache
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import bpe_scale
from bpe_scale import Tokenizer, forks
from bpe_scale.documents import batch
from bpe_scale.encoding import cache, encoder
from bpe_scale.native import loader, records
from bpe_scale.native.kernels import kernel
from bpe_scale.native.tables.table import new_table
from bpe_scale.splitting import chunks, splitter
from bpe_scale.tokenizer import threads
from tests.encoding.small_models import FAMILIES, small_model

PACKAGE = str(Path(bpe_scale.__file__).parent)
FIRST, SECOND = "the ferry</s> ab", "abba leaves at six</s>é"
MANY = [f"{word}{'ab' * n} {word}</s>" for n in range(4) for word in ("the", "pier", "b")]
LONG = "ab " * 30  # longer than a new splitter's arrays

tried = set()  # the lines that an earlier case has covered


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """A few words then fill a batch, outgrow the splitter, and make the cache grow and fill."""
    monkeypatch.setattr(batch, "BATCH_BYTES", 24)
    monkeypatch.setattr(splitter, "LEAST_CAPACITY", 32)
    monkeypatch.setattr(encoder, "FIRST_SLOTS", 2)
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    monkeypatch.setattr(threads, "ITEMS_PER_THREAD", 1)


@pytest.fixture(scope="module", params=FAMILIES)
def path(request, tmp_path_factory):
    return small_model(request.param, tmp_path_factory.mktemp("model"))


def run(call, target=None):
    """Raise at `target`, which is a line and the number of a visit to it. Return each line's visits."""
    visits = {}

    def trace(frame, event, _):
        name = frame.f_code.co_filename
        if not name.startswith(PACKAGE) and not name.endswith("contextlib.py"):
            return None
        if event == "line" and not leaves_lock(frame):
            line = name, frame.f_lineno
            visits[line] = visits.get(line, 0) + 1
            if (line, visits[line]) == target:
                visits["raised"] = True
                raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt as interrupt:
        return interrupt  # its frames stay alive, as they do in a notebook
    finally:
        sys.settrace(before)
    assert "raised" not in visits, f"the interrupt at {target} was lost"
    return visits


def leaves_lock(frame):
    """Python delivers no signal between the end of a `with` block and an `__exit__` that is written in C."""
    return (
        "no_fork():" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        and dis.opname[frame.f_code.co_code[frame.f_lasti]] != "LOAD_GLOBAL"
    )


def is_lock_free():
    return forks.no_fork().acquire(timeout=5) and not forks.no_fork().release()


def interrupt_each_line(request, prepare, call, check):
    """At the first and last visit to each line. Only the long profile repeats the lines that cases share."""
    if request.config.getoption("--hypothesis-profile") == "long":
        tried.clear()
    call(prepare())  # imports and the like happen once
    subject = prepare()
    visits = run(lambda: call(subject))
    assert len(visits) > 10
    targets = {(line, visit) for line, last in visits.items() for visit in (1, last) if line not in tried}
    tried.update(visits)
    with ThreadPoolExecutor(1) as other:
        for target in sorted(targets):
            subject = prepare()
            kept = run(lambda subject=subject: call(subject), target)
            assert other.submit(is_lock_free).result() and gc.isenabled() and not threads._owners, target
            assert not any(thread.name == "bpe_scale encoder" for thread in threading.enumerate()), target
            assert check(subject), target
            del kept


def results(tokenizer):
    rows = [
        tokenizer.encode(text, parse_special=parse) for text in (FIRST, SECOND) for parse in (False, True)
    ]
    return rows, tokenizer.encode_batch(MANY[:3]), tokenizer.decode_batch(rows), tokenizer.decode(rows[1])


CALLS = {
    "encode": lambda tok: [tok.encode(text, parse_special=True) for text in (SECOND, *MANY[:6], LONG)],
    "encode_batch": lambda tok: tok.encode_batch(MANY, parse_special=True, add_special=True),
    "encode_arrow": lambda tok: tok.encode_arrow(pa.array(MANY), workers=2),
    "encode_with_offsets": lambda tok: tok.encode_with_offsets(SECOND),
    "decode": lambda tok: (tok.decode([2, 3]), tok.decode_batch([[3], [4]]), tok.stream([3]).step(4)),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_next_call_is_right(request, path, name):
    model = Tokenizer.load(path)._model
    expected, shared = results(Tokenizer(model)), encoder.new_encoder(model, 0)

    def used():
        tokenizer = Tokenizer(model, cache_size=400)
        vars(tokenizer)["_encoder"] = shared  # its tables take most of the time
        tokenizer.encode(SECOND, parse_special=True)
        tokenizer.encode(FIRST)
        return tokenizer

    interrupt_each_line(request, used, CALLS[name], lambda tokenizer: results(tokenizer) == expected)


def test_the_first_call_after_loading(request, path):
    expected = Tokenizer.load(path).encode(FIRST)

    def loaded():
        splitter._build_tries.cache_clear()
        return Tokenizer.load(path)

    interrupt_each_line(
        request, loaded, lambda tok: tok.encode(SECOND), lambda tok: tok.encode(FIRST) == expected
    )


def test_loading_a_tokenizer(request, path):
    expected = Tokenizer.load(path)._model.fingerprint
    interrupt_each_line(
        request, lambda: path, Tokenizer.load, lambda _: Tokenizer.load(path)._model.fingerprint == expected
    )


def test_loading_a_kernel(request):
    def unloaded():
        records.dtype_of.cache_clear()
        loader.level.cache_clear()
        return kernel(cache.rehash.function)

    def moves_an_entry(rehash):
        old, new = new_table(2, 1).slots, new_table(4, 1).slots
        old[0].high = 7
        rehash(old, new)
        return new.array["high"].sum() == 7

    interrupt_each_line(request, unloaded, moves_an_entry, moves_an_entry)


def test_numpy_is_not_asked_about_a_record_class():
    """It would call Python code, and swallow an interrupt there."""
    called = []
    records.dtype_of.cache_clear()
    sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
    try:
        table = records.Records(chunks.Edit, 3)
        _ = kernel(cache.rehash.function).parameters
    finally:
        sys.setprofile(None)
    assert "dtype_of" in called and "npy_ctypes_check" not in called
    assert table.array.dtype == np.dtype(chunks.Edit)
