"""Hand a model to workers: a scratch file that takes milliseconds, and one warm encoder in each of them."""

import dataclasses
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.execution.budget import MIB
from bpe_scale.splitting.rules import AddedToken, Rules
from bpe_scale.store.files import atomic_file, explained
from bpe_scale.tokenizer.encoder import Encoder
from bpe_scale.tokenizer.model import Model

HELD_PER_TOKEN = 300  # bytes, for a model and the encoder's tables
# While a tokenizer.json is parsed, each entry and each half of a merge is a Python object.
LOADING_PER_TOKEN, LOADING_PER_MERGE, LOADING_PER_BYTE = 220, 250, 20
IDLE_BYTES = 48 * MIB  # any job has set at least this much aside for a worker, which starts later


def held_bytes(model: Model) -> int:
    """What a job sets aside for this model: enough to hold it, and to have loaded it."""
    loading = (
        LOADING_PER_TOKEN * len(model.tokens)
        + LOADING_PER_MERGE * len(model.merges)
        + LOADING_PER_BYTE * sum(map(len, filter(None, model.tokens)))
    )
    return max(HELD_PER_TOKEN * len(model.tokens), loading - IDLE_BYTES)


class _Held(threading.local):
    key: object = None
    encoder: Encoder


_held = _Held()


@contextmanager
def shared_with_workers(model: Model, folder: Path) -> Iterator[Path]:
    """Gives the path to pass to `worker_encoder`. Forked workers inherit the tables and never read it."""
    path = folder / f"model-{model.fingerprint}{'-dropping' * model.drops_missing}.npz"
    ends = np.cumsum([0, *(len(token) if token else 0 for token in model.tokens)])
    settings = json.dumps([dataclasses.asdict(model.rules), model.ignore_merges, model.drops_missing])
    data = np.frombuffer(b"".join(filter(None, model.tokens)), np.uint8)
    with atomic_file(path) as file:
        np.savez(file, data=data, ends=ends, byte_ids=model.byte_ids, merges=model.merges, settings=settings)
    _held.key, _held.encoder = path, Encoder(model, 0)
    try:
        yield path
    finally:
        _held.__dict__.clear()


def worker_encoder(path: Path, cache_size: int) -> Encoder:
    """The same encoder from task to task, so that its cache stays warm."""
    if _held.key != path:
        _held.key, _held.encoder = path, Encoder(_read(path), 0)
    if not cache_size * 3 // 4 <= _held.encoder.cache_size <= cache_size:
        _held.encoder = _held.encoder.twin(cache_size * 15 // 16)
    return _held.encoder


def _read(path: Path) -> Model:
    try:
        return _unpack(path)
    except (BadZipFile, ValueError, KeyError, EOFError, NotImplementedError) as error:
        raise BpeError(f"The work file {path} is damaged ({error}). Run the job again.") from None


def _unpack(path: Path) -> Model:
    with explained(path, "read"):
        with ZipFile(path) as archive:  # NumPy would parse an array's header before checking its CRC
            if name := archive.testzip():
                raise BadZipFile(f"{name} has the wrong checksum")
        with np.load(path) as arrays:
            saved = dict(arrays)
        rules, ignore_merges, drops = json.loads(str(saved["settings"]))
        rules |= {
            "patterns": (*rules["patterns"],),
            "added": (*(AddedToken(**token) for token in rules["added"]),),
        }
        data = saved["data"].tobytes()
        tokens = [data[start:end] or None for start, end in pairwise(saved["ends"].tolist())]
        return Model(
            tokens, saved["byte_ids"], saved["merges"], Rules(**rules), ignore_merges, drops_missing=drops
        )
