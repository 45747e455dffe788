"""What a `tokenizer` argument stands for. It is apart from the class, which the jobs need not import."""

import dataclasses
import os
import reprlib
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.model.model import Model
from bpe_scale.settings import PathLike


def model_of(
    tokenizer: Any, patterns: tuple[str, ...] | None = None, drop_missing_bytes: bool = False
) -> Model:
    """The model of a `Tokenizer`, or the one at a path."""
    if not isinstance(model := getattr(tokenizer, "_model", None), Model):
        with no_fork():
            from bpe_scale.formats import load_model

        model = load_model(checked_path(tokenizer), patterns)
    elif patterns not in (None, model.rules.patterns):
        raise BpeError("The Tokenizer has another split pattern than the one given. Leave the pattern out.")
    if drop_missing_bytes and model.byte_ids.min() < 0:
        return dataclasses.replace(model, drops_missing=True)
    return model


def checked_path(path: PathLike) -> PathLike:
    if not isinstance(path, str | os.PathLike):
        raise BpeError(f"{reprlib.repr(path)} is of type {type(path).__name__}. Give a path.")
    return path
