"""What every reader checks. Kernels trust a Model, so nothing from a file gets into one unchecked."""

import dataclasses
import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.model.model import Family, Model
from bpe_scale.native.kernels import I32, I64
from bpe_scale.native.strings import ByteStrings
from bpe_scale.settings import MAX_TOKEN_BYTES, MAX_VOCAB_SIZE
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import explained

MAX_FILE_BYTES = 1 << 29
MAX_EXPANDED_BYTES = 1 << 28  # all tokens together, in a format that stores only pairs of ids
RESTORE = "Restore the file or export it again."

# The files in the order of writing, and what their user must be told.
Converted = tuple[dict[StoredPath, bytes], str | None]
Value = TypeVar("Value")
SomeFamily = TypeVar("SomeFamily", bound=Family)
_KINDS = {bool: "true or false", int: "a whole number", str: "text", list: "a list", dict: "an object"}
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 80, 2


class UnsupportedModel(BpeError):
    """A sound file that asks for something that we lack. A tokenizer.json then runs on the library."""

    def __init__(self, what: str) -> None:
        """`what` is the subject of a sentence."""
        super().__init__(
            f"{what} is not implemented, and leaving it out could change the result. Use another model."
        )
        self.what = what


def shown(value: object) -> str:
    """A value from a file, short enough for a message."""
    return _BRIEF.repr(value)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put a file's name before the refusals of code that sees only its content."""
    try:
        yield
    except BpeError as error:
        raise BpeError(f"{subject}: {error}") from None


def read_content(path: StoredPath) -> bytes:
    with explained(path, "read"):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BpeError(
                f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for a tokenizer. Check the path."
            )
        if not path.is_file():  # a device or a pipe has no size to check
            raise BpeError(f"{path} is not a regular file. Save the tokenizer to one.")
        return path.read_bytes()


def field(holder: object, name: str, kind: type[Value], default: Value | None = None) -> Value:
    """A member of a JSON object. Null counts as absent, which is an error unless there is a default."""
    if not isinstance(holder, dict):
        raise BpeError(f'{shown(holder)} stands where an object with "{name}" belongs. {RESTORE}')
    value = default if holder.get(name) is None else holder[name]
    if type(value) is not kind:
        found = "missing" if value is None else shown(value)
        raise BpeError(f'"{name}" is {found}, where {_KINDS[kind]} belongs. {RESTORE}')
    return value


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise lone_surrogate(text) from None


def lone_surrogate(text: str) -> BpeError:
    return BpeError(f"{shown(text)} holds a lone surrogate. {RESTORE}")


def family_of(model: Model, wanted: type[SomeFamily]) -> SomeFamily:
    """The model's family, for a format that holds only that one."""
    if not isinstance(model.family, wanted):
        raise BpeError(
            f"The model is {model.family.name}, and this format is for {wanted.name}. Use --to hf."
        )
    return model.family


def check_ids(ids: Collection[Any]) -> None:
    if ids and ({*map(type, ids)} != {int} or min(ids) < 0 or max(ids) >= MAX_VOCAB_SIZE):
        bad = next(id for id in ids if type(id) is not int or not 0 <= id < MAX_VOCAB_SIZE)
        raise BpeError(f"The id {shown(bad)} is no whole number from 0 to {MAX_VOCAB_SIZE - 1:,}. {RESTORE}")


def with_ids_around(model: Model, before: Sequence[Any], after: Sequence[Any]) -> Model:
    check_ids([*before, *after])
    if (id := max([*before, *after], default=0)) >= len(model.tokens):
        raise BpeError(f"It adds the id {id} to each text, and no token has that id. {RESTORE}")
    return dataclasses.replace(model, before=(*before,), after=(*after,))


def check_lengths(tokens: Collection[str] | Collection[bytes]) -> None:
    if max(map(len, tokens), default=0) > MAX_TOKEN_BYTES:
        raise BpeError(f"A token is longer than the limit of {MAX_TOKEN_BYTES:,} bytes. Use another model.")


def by_id(tokens: Sequence[Value], ids: Sequence[Any]) -> list[Value | None]:
    """The tokens, each at its id, with None in the gaps."""
    check_ids(ids)
    if ids == [*range(len(ids))]:
        return [*tokens]
    placed: list[Value | None] = [None] * (max(ids) + 1)
    for token, id in zip(tokens, ids, strict=True):
        if placed[id] is not None:
            raise BpeError(f"{shown(placed[id])} and {shown(token)} both have the id {id}. {RESTORE}")
        placed[id] = token
    return placed


def placed(tokens: Sequence[bytes | None], texts: Mapping[int, str]) -> ByteStrings:
    """The tokens with the added tokens' bytes, at ids that are free."""
    check_ids(texts)
    added = {}
    for id, text in texts.items():
        if id < len(tokens) and tokens[id] is not None:
            raise BpeError(
                f"The added token {shown(text)} gets the id {id}, which another token has. {RESTORE}"
            )
        added[id] = utf8(text)
    check_lengths(added.values())
    return ByteStrings.of(tokens).replaced(added)


def check_pairs(pairs: Sequence[Sequence[int]], special: int = 0) -> None:
    """Check merges for `model_from_pairs` by their lengths alone: 60 of them can spell an exabyte."""
    if 256 + len(pairs) + special > MAX_VOCAB_SIZE:
        raise BpeError(f"It has more than the limit of {MAX_VOCAB_SIZE:,} tokens. Use another model.")
    lengths, seen = [1] * 256, set()
    for id, (left, right) in enumerate(pairs, 256):
        if not (0 <= left < id and 0 <= right < id):
            raise BpeError(
                f"The merge that makes token {id} names an id that no earlier token has. {RESTORE}"
            )
        if (left, right) in seen:
            raise BpeError(f"The pair ({left}, {right}) is merged twice. {RESTORE}")
        seen.add((left, right))
        lengths.append(lengths[left] + lengths[right])
        if lengths[id] > MAX_TOKEN_BYTES:
            raise BpeError(
                f"Token {id} is longer than the limit of {MAX_TOKEN_BYTES:,} bytes. Use another model."
            )
    if sum(lengths) > MAX_EXPANDED_BYTES:
        raise BpeError(
            f"Its tokens add up to over the limit of {MAX_EXPANDED_BYTES >> 20} MiB. Use another model."
        )


def ordinary_mask(size: int, byte_ids: I32, merges: I32) -> NDArray[np.bool]:
    """[id] -> whether it is a byte or takes part in a merge. An added token may be that too."""
    mask = np.zeros(size, bool)
    mask[byte_ids[byte_ids >= 0]] = mask[merges.ravel()] = True
    return mask


def pair_keys(merges: I32) -> I64:
    """One number for each merge's left and right id."""
    keys: I64 = merges[:, 0].astype(np.int64) << 32 | merges[:, 1]
    return keys
