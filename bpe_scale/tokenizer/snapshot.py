"""Hand a model to workers: a scratch file that takes milliseconds, and one warm encoder in each of them."""

import dataclasses
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np

from bpe_scale.runtime.files import atomic_file, explained
from bpe_scale.splitting.rules import AddedToken, Rules
from bpe_scale.tokenizer.encoder import KERNELS, Encoder
from bpe_scale.tokenizer.model import Model

HELD_PER_TOKEN = 300  # bytes, for a model and the encoder's tables


def held_bytes(model: Model) -> int:
    """What the coordinator of a job holds for this model."""
    return HELD_PER_TOKEN * len(model.tokens)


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
    for kernel in KERNELS:
        kernel.load()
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
    with explained(path, "read"), np.load(path) as saved:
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
