"""Hand a model to workers: a scratch file that takes milliseconds, and one warm encoder in each of them."""

import io
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bpe_scale.encoding.encoder import Encoder, new_encoder
from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.model.model import Model
from bpe_scale.store.files import explained, write_atomically

HELD_PER_TOKEN = 300  # bytes, for a model and the encoder's tables
# If the `json` module parses a tokenizer.json, each entry and each half of a merge is a Python object.
LOADING_PER_TOKEN, LOADING_PER_MERGE, LOADING_PER_BYTE = 220, 250, 20
IDLE_BYTES = 48 << 20  # any job has set at least this much aside for a worker, which starts later


def held_bytes(model: Model) -> int:
    """What a job sets aside for this model: enough to hold it, and to have loaded it."""
    loading = (
        LOADING_PER_TOKEN * len(model.tokens)
        + LOADING_PER_MERGE * len(model.merges)
        + LOADING_PER_BYTE * int(model.lengths.sum())
    )
    return max(HELD_PER_TOKEN * len(model.tokens), loading - IDLE_BYTES) + model.family.held_bytes(model)


class _Held(threading.local):
    key: object = None
    encoder: Encoder
    model: tuple[Path, Model] | None = None


_held = _Held()


@contextmanager
def shared_with_workers(model: Model, folder: Path, inherited: bool = False) -> Iterator[Path]:
    """Gives the path to pass to `worker_encoder`. Forked workers inherit the tables and never read it.

    So no file is written if `inherited` says that all workers are forked, and use no other model.
    """
    if inherited:
        path = folder / "model-inherited"
    else:
        content = _pickled(model)
        write_atomically(path := folder / _name_of(content), content)
        del content
    _held.key, _held.encoder, _held.model = path, new_encoder(model, 0), (path, model)
    try:
        yield path
    finally:
        _held.__dict__.clear()
        path.unlink(missing_ok=True)


def worker_encoder(path: Path, cache_size: int) -> Encoder:
    """The same encoder from task to task, so that its cache stays warm."""
    if _held.key != path:
        _held.key, _held.encoder, _held.model = path, new_encoder(_read(path), 0), None
    if not cache_size * 3 // 4 <= _held.encoder.cache_size <= cache_size:
        _held.encoder = _held.encoder.twin(cache_size * 15 // 16)
    return _held.encoder


def worker_model(path: Path) -> Model:
    """For a task that needs more than the encoder. Call it first, and the file is read only once."""
    if _held.model is None or _held.model[0] != path:
        model = _read(path)
        _held.key, _held.encoder, _held.model = path, new_encoder(model, 0), (path, model)
    return _held.model[1]


def _pickled(model: Model) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True  # a model has no cycles, and remembering each token would take most of the time
    pickler.dump(model)
    return file.getvalue()


def _name_of(content: bytes) -> str:
    return f"model-{imported('hashlib').sha256(content).hexdigest()}.pickle"


def _read(path: Path) -> Model:
    """The name comes with the task, so only the very bytes that the coordinator pickled are ever loaded."""
    with explained(path, "read"):
        content = path.read_bytes()
    if _name_of(content) != path.name:
        raise BpeError(f"The work file {path} is damaged. Run the job again.")
    model: Model = pickle.loads(content)
    return model
