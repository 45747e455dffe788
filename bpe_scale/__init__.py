"""A parallel, out-of-core BPE trainer and corpus encoder.

The names in `__all__` are the public API. They load on first use, so that `--help` is quick.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import TYPE_CHECKING

from bpe_scale.errors import BpeError as BpeError
from bpe_scale.pickles import install as _open_old_pickles
from bpe_scale.pickles import resolve as _resolve

if TYPE_CHECKING:
    from bpe_scale.api import convert_tokenizer as convert_tokenizer
    from bpe_scale.api import count_shards as count_shards
    from bpe_scale.api import encode_shards as encode_shards
    from bpe_scale.api import evaluate_tokenizers as evaluate_tokenizers
    from bpe_scale.api import export_tokens as export_tokens
    from bpe_scale.api import extend_tokenizer as extend_tokenizer
    from bpe_scale.api import prune_tokenizer as prune_tokenizer
    from bpe_scale.api import shard_corpus as shard_corpus
    from bpe_scale.api import train_tokenizer as train_tokenizer
    from bpe_scale.api import verify_tokens as verify_tokens
    from bpe_scale.tokenizer.tokenizer import Tokenizer as Tokenizer
    from bpe_scale.tokens.read.dataset import TokenDataset as TokenDataset
    from bpe_scale.tokens.samples.dataset import Samples as Samples

__version__ = "0.2.0"

_HOMES = {
    "Samples": "tokens.samples.dataset",
    "TokenDataset": "tokens.read.dataset",
    "Tokenizer": "tokenizer.tokenizer",
    "convert_tokenizer": "api",
    "count_shards": "api",
    "encode_shards": "api",
    "evaluate_tokenizers": "api",
    "export_tokens": "api",
    "extend_tokenizer": "api",
    "prune_tokenizer": "api",
    "shard_corpus": "api",
    "train_tokenizer": "api",
    "verify_tokens": "api",
}
__all__ = ["BpeError", *_HOMES]


def _load(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = _resolve(f"{_HOMES[name]}:{name}")
    return globals()[name]


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelled name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__


class _CommandFinder:
    """Lets `python -m bpe_scale.train` and the like run `__main__.py`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, command = name.partition(".")
        is_command = package == __name__ and command in _resolve("cli.commands:COMMANDS")
        return spec_from_file_location(name, f"{__path__[0]}/__main__.py") if is_command else None


_open_old_pickles()
sys.meta_path.append(_CommandFinder())
