"""Any tokenizer.json that the other families cannot run, on the `tokenizers` library.

The library is only ever given one document at a time. It then starts no thread, so --workers holds and a
forked worker has no pool of threads to wait for. Calls are made under `no_fork`: one thread at a time changes
its settings, and no fork comes while it holds a lock.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.encoding.offsets import character_edges
from bpe_scale.errors import BpeError
from bpe_scale.forks import imported, lazy, no_fork
from bpe_scale.model.model import Family, Model, Pipeline, Spans
from bpe_scale.model.rules import Rules
from bpe_scale.splitting.chunks import Chunks
from bpe_scale.splitting.utf8 import INVALID
from bpe_scale.store.files import checksum

# Measured in tokenizers 0.23. A Unigram model has a node of a trie for nearly each byte of its tokens.
HELD_PER_TOKEN_BYTE, HELD_PER_FILE_BYTE = 130, 40
_FAILURES = Exception, ValueError, TypeError, IndexError, RuntimeError, OSError, UnicodeDecodeError


class _Models(NamedTuple):
    """The library only keeps its added tokens from matching. The model itself may still match their text."""

    special: frozenset[int]  # the special ids that `whole` can give for text
    whole: Any
    plain: Any  # the same model, in which no text matches them


@dataclass(frozen=True)
class TokenizersBackend(Family):
    """A model of this family has no merges, and its tokens are their spellings in the file."""

    kind = library = "tokenizers"
    name = "run by the tokenizers library"
    scratch_per_byte = 640  # measured where each byte is a word. Prose takes a quarter of that
    content: bytes  # a tokenizer.json with no truncation, padding or dropout
    lacking: str

    def pipeline(self) -> Pipeline:
        _ = self._models  # loaded now, so that forked workers share them
        return self

    @lazy
    def tokenizer(self) -> Any:
        tokenizers = imported(
            "tokenizers",
            f"{self.lacking} is not implemented, so the model needs the tokenizers library. "
            "Install it: pip install 'bpe_scale[tokenizers]'",
        )
        failure = f"{self.lacking} is not implemented, and the tokenizers library cannot load the file"
        with calling(failure), no_fork():
            return tokenizers.Tokenizer.from_buffer(self.content)

    @lazy
    def _models(self) -> _Models:
        tokenizer = self.tokenizer
        with calling("The tokenizers library cannot load this model"), no_fork():
            added = tokenizer.get_added_tokens_decoder()
            ids = {token.content: id for id, token in added.items() if token.special}
            model = json.loads(self.content)["model"]
            if not (hidden := _hide(model, {*ids})):
                return _Models(frozenset(), None, None)
            plain = type(tokenizer).from_str(json.dumps({"model": model})).model
            return _Models(frozenset(map(ids.__getitem__, hidden)), tokenizer.model, plain)

    def encode(self, document: bytes, parse_special: bool) -> list[int]:
        ids: list[int] = self._encoding(document, parse_special).ids
        return ids

    def decode(self, ids: list[int], skip_special: bool) -> bytes:
        tokenizer = self.tokenizer
        with calling("The tokenizers library cannot decode with this model"), no_fork():
            text: str = tokenizer.decode(ids, skip_special)
        return text.encode()

    def spans(self, model: Model, ids: list[int], chunks: Chunks, parse_special: bool) -> Spans:
        document = chunks.text[: chunks.starts[chunks.sizes.chunks]].tobytes()
        offsets = np.array(self._encoding(document, parse_special).offsets, np.int64).reshape(-1, 2)
        return [*character_edges(document).take(offsets, mode="clip").tolist()]

    def spell(self, model: Model, id: int) -> str:
        return (model.tokens[id] or b"").decode()

    def splitting(self, model: Model) -> Rules:
        return Rules()  # the library finds the added tokens itself

    def held_bytes(self, model: Model) -> int:
        spelled = sum(map(len, filter(None, model.tokens)))
        copies = 2 if self._models.special else 1
        return copies * max(HELD_PER_TOKEN_BYTE * spelled, HELD_PER_FILE_BYTE * len(self.content))

    def identity(self) -> list[object]:
        return ["library", checksum(self.content)]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)  # without the library's objects

    def _encoding(self, document: bytes, parse_special: bool) -> Any:
        """An invalid byte reads as U+FFFD."""
        try:
            text = document.decode()
        except UnicodeDecodeError:
            text = INVALID.sub("\ufffd", document.decode(errors="surrogateescape"))
        tokenizer, (special, whole, plain) = self.tokenizer, self._models
        with calling("The tokenizers library cannot encode with this model"), no_fork():
            tokenizer.encode_special_tokens = not parse_special  # which means: as ordinary text
            if special:
                tokenizer.model = whole
            encoding = tokenizer.encode(text, add_special_tokens=False)
            if parse_special or not special or special.isdisjoint(encoding.ids):
                return encoding
            tokenizer.model = plain
            return tokenizer.encode(text, add_special_tokens=False)


def unmatchable() -> str:
    """A spelling for a token that no text must match. It is random, so that no text can be made to."""
    return os.urandom(16).hex()


def _hide(model: dict[str, Any], special: set[str]) -> set[str]:
    """Change a tokenizer.json's model so that text matches none of these tokens. Return those that it did.

    The unknown token stays, and so does a character or byte, which has no other spelling.
    """
    special = {text for text in special if len(text) > 1 and not re.fullmatch("<0x[0-9A-F]{2}>", text)}
    special -= {model.get("unk_token")}
    if isinstance(vocab := model["vocab"], list):
        model["vocab"] = [[unmatchable() if text in special else text, score] for text, score in vocab]
        return special & {text for text, _ in vocab}
    special &= vocab.keys()
    if "merges" in model:
        pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
        prefix = len(model.get("continuing_subword_prefix") or "")
        rows = [(pair, pair[0] + pair[-1][prefix:]) for pair in pairs]
        if not model.get("ignore_merges"):
            special &= {made for _, made in rows}
        model["merges"] = [pair for pair, made in rows if special.isdisjoint([*pair, made])]
    model["vocab"] = {unmatchable() if text in special else text: id for text, id in vocab.items()}
    return special


@contextmanager
def calling(failure: str) -> Iterator[None]:
    """Make a library's errors and panics ours. What a signal handler raises, such as a timeout, passes."""
    try:
        yield
    except BaseException as error:
        if type(error) not in _FAILURES and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise BpeError(f"{failure}: {cause!r}. Restore the file or export it again.") from None
