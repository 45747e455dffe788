"""Ids back to bytes: all at once, or one id at a time as a model generates them."""

import codecs
import functools
import operator
import reprlib
import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from bpe_scale.documents.batch import offsets_of
from bpe_scale.documents.iterables import is_table
from bpe_scale.errors import BpeError
from bpe_scale.forks import lazy
from bpe_scale.model.model import Family, Model
from bpe_scale.native.intrinsics import copy
from bpe_scale.native.kernels import I32, I64, U8, U32, kernel
from bpe_scale.native.strings import GAP, ByteStrings

Ids = Iterable[SupportsIndex]

FEW = 400  # for fewer ids, joining in Python is quicker than calling the kernels
ROWS = 1024  # short rows that are decoded together
BLOCK = 16  # bytes that one move copies; most tokens are shorter, and ByteStrings pads with as many

_PACKERS = [struct.Struct(f"{count}I").pack for count in range(FEW)]
REPLACEMENT = "\ufffd".encode()
MOST_WAITING = 16  # ids; no character takes so many


class Spellings(NamedTuple):
    text: U8  # the tokens end to end, then BLOCK spare bytes
    starts: I64  # [id]
    lengths: I32  # [id]; GAP where no token has the id


@kernel
def measure(spellings: Spellings, ids: U32) -> int:
    """How many bytes the ids stand for, or GAP if one is not in the vocabulary."""
    size = 0
    for at in range(len(ids)):
        if ids[at] >= len(spellings.lengths) or spellings.lengths[ids[at]] == GAP:
            return GAP
        size += spellings.lengths[ids[at]]
    return size


@kernel
def gather(spellings: Spellings, ids: U32, text: U8) -> int:
    """`text` has BLOCK bytes to spare."""
    size = 0
    for at in range(len(ids)):
        start, length = spellings.starts[ids[at]], spellings.lengths[ids[at]]
        copy(text, size, spellings.text, start, BLOCK)
        if length > BLOCK:
            copy(text, size, spellings.text, start, length)
        size += length
    return size


class Decoder:
    """Read-only once built, so threads share it."""

    def __init__(self, model: Model, skip_special: bool) -> None:
        self._model, self._skip_special = model, skip_special
        self.pipeline = model.family.pipeline()  # it gives U+FFFD for the bytes of a partial character
        self._tokens: list[Any] = list(model.family.decoded(model))
        self._has_openings = type(model.family).opening is not Family.opening
        self._few = 0 if self._has_openings or self.pipeline else FEW
        for token in model.rules.added:
            if token.special and skip_special:
                self._tokens[token.id] = b""

    def decode(self, ids: Ids) -> bytes:
        if self.pipeline:
            packed = self._pack(ids)
            self._measure(packed)  # the pipeline would pass over a bad id in silence
            return self.pipeline.decode(packed.tolist(), self._skip_special)
        if type(ids) is list and len(ids) < FEW:
            tokens = self._tokens
            try:  # a negative id must not count from the end; None fails the join, as a gap does
                text = b"".join([tokens[id] if id >= 0 else None for id in ids])  # type: ignore[misc]
                return self._opened(text, ids) if self._has_openings else text
            except (IndexError, TypeError, ValueError):
                pass  # the general way names the fault
        packed = self._pack(ids)
        return self._opened(self._gather(packed), packed)

    def decode_text(self, ids: Ids) -> str:
        """Few ids are joined with no loop in Python, and as str, which joins quicker than bytes."""
        if type(ids) is list and len(ids) < self._few:
            try:
                fixed = (*ids,)
                _PACKERS[len(fixed)](*fixed)  # the quickest check that none is negative
                text = "".join(operator.itemgetter(*fixed)(self._latin1))
                return text if text.isascii() else text.encode("latin-1").decode("utf-8", "replace")
            except (IndexError, TypeError, struct.error):
                pass  # there are no ids, or the general way names the fault
        return self.decode(ids).decode("utf-8", "replace")

    def decode_rows(self, rows: list[Ids]) -> Iterator[bytes]:
        """One call of the kernels serves many rows."""
        for first in range(0, len(rows), ROWS):
            group: list[Any] = rows[first : first + ROWS]
            if self.pipeline or {*map(type, group)} != {list} or sum(map(len, group)) > ROWS * FEW:
                yield from map(self.decode, group)
                continue
            ids = self._pack(functools.reduce(operator.iadd, group, []))
            text = self._gather(ids)
            edges = offsets_of(self._spellings.lengths.take(ids))[offsets_of([*map(len, group)])]
            texts = [text[start:end] for start, end in pairwise(edges.tolist())]
            yield from map(self._opened, texts, group) if self._has_openings else texts

    def _opened(self, text: bytes, ids: Ids) -> bytes:
        """The text of these ids, with its first token as that reads at the start of a text."""
        if not text:
            return text
        first = next(id for id in map(operator.index, ids) if self._tokens[id])
        opening = self._model.family.opening(self._model, first)
        return text if opening is None else opening + text[len(self._tokens[first]) :]

    def _measure(self, ids: U32) -> int:
        if (size := measure(self._spellings, ids)) == GAP:
            raise self._refusal(ids.tolist())
        return size

    def _gather(self, ids: U32) -> bytes:
        size = self._measure(ids)
        text = np.empty(size + BLOCK, np.uint8)
        gather(self._spellings, ids, text)
        return text[:size].tobytes()

    def _pack(self, ids: Any) -> U32:
        if type(ids) is not list:
            if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu":
                narrow = ids.astype(np.uint32)
                if np.array_equal(narrow, ids):
                    return narrow
            ids = listed(ids, "The ids", "a list of whole numbers")
        try:
            return np.frombuffer(struct.Struct(f"{len(ids)}I").pack(*ids), np.uint32)
        except (TypeError, struct.error):
            raise self._refusal(ids) from None

    def _refusal(self, ids: Sequence[Any]) -> BpeError:
        for id in ids:
            try:
                number = operator.index(id)
            except TypeError:
                remedy = "Give one flat list of whole numbers; decode_batch takes a list of such lists."
                return BpeError(f"The id {reprlib.repr(id)} is of type {type(id).__name__}. {remedy}")
            if not 0 <= number < len(self._tokens) or self._tokens[number] is None:
                break
        place = "falls in a gap of" if 0 <= number < len(self._tokens) else "is outside"
        shown = number if number.bit_length() < 1000 else f"of {number.bit_length():,} bits"
        return BpeError(
            f"The id {shown} {place} the vocabulary, which runs from 0 to {len(self._tokens) - 1}. "
            "Decode with the tokenizer that made the ids, and leave out padding and label masks."
        )

    @lazy
    def _latin1(self) -> list[Any]:
        """[id] -> the token with a character for each byte, or None."""
        return [None if token is None else token.decode("latin-1") for token in self._tokens]

    @lazy
    def _spellings(self) -> Spellings:
        flat = ByteStrings.of(self._tokens)
        return Spellings(flat.padded(), offsets_of(flat.lengths()), flat.sizes)


def listed(values: Any, name: str, wanted: str) -> list[Any]:
    """The items of a collection, an array or a tensor. One string, a dict or a table is surely a slip."""
    items = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(items, str | bytes | bytearray) or is_table(items) or not isinstance(items, Iterable):
        raise BpeError(f"{name} are one {type(items).__name__}, {reprlib.repr(items)}. Give {wanted}.")
    return list(items)


class DecodeStream:
    """The strings that `step` and then `finish` return join to what `Tokenizer.decode` gives for all the ids.

    A token may read differently at the start of a text, so each is decoded after the one before it.
    """

    def __init__(self, decoder: Decoder, skipped: Container[int]) -> None:
        self._decoder, self._skipped = decoder, skipped
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._context: list[SupportsIndex] = []
        self._context_bytes = 0  # the length of its text
        self._waiting: list[SupportsIndex] = []

    def step(self, id: SupportsIndex) -> str:
        """The text that this id completes: "" while it ends inside a character."""
        text = self._after_context([*self._waiting, id])  # a bad id raises here, and changes nothing
        if id.__index__() in self._skipped:
            return ""
        self._waiting.append(id)
        if self._decoder.pipeline and text.endswith(REPLACEMENT) and len(self._waiting) < MOST_WAITING:
            return ""
        context = self._waiting
        if not (size := len(self._decoder.decode(context))):  # the next token would seem to start the text
            context = self._context[:MOST_WAITING] + context
            size = len(self._decoder.decode(context))
        self._context, self._context_bytes, self._waiting = context, size, []
        return self._utf8.decode(text)

    def finish(self) -> str:
        """The rest, with U+FFFD for an unfinished character. The stream can then start another text."""
        text = self._after_context(self._waiting)
        self._context, self._context_bytes, self._waiting = [], 0, []
        return self._utf8.decode(text, final=True)

    def _after_context(self, ids: list[SupportsIndex]) -> bytes:
        return self._decoder.decode(self._context + ids)[self._context_bytes :]
