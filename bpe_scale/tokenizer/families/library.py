"""Any tokenizer.json that the other families cannot run, on the `tokenizers` library.

The library is only ever given one document at a time. It then starts no thread, so --workers holds and a
forked worker has no pool of threads to wait for.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.lazy import lazy
from bpe_scale.native.kernels import I64
from bpe_scale.splitting.chunks import Chunks
from bpe_scale.splitting.rules import Rules
from bpe_scale.store.files import checksum
from bpe_scale.tokenizer.families import Family, Pipeline
from bpe_scale.tokenizer.model import Model

# Measured in tokenizers 0.23. A Unigram model has a node of a trie for nearly each byte of its tokens.
HELD_PER_TOKEN_BYTE, HELD_PER_FILE_BYTE = 130, 40
_INVALID = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Library(Family):
    """A model of this family has no merges, and its tokens are their spellings in the file."""

    name = "run by the tokenizers library"
    scratch_per_byte = 640  # measured where each byte is a word. Prose takes a quarter of that
    content: bytes  # a tokenizer.json with no truncation, padding or dropout
    lacking: str  # what keeps the other families from it, as the subject of a sentence

    def pipeline(self) -> Pipeline:
        _ = self.tokenizer  # loaded now, so that forked workers share it
        return self

    @lazy
    def tokenizer(self) -> Any:
        try:
            with no_fork():
                import tokenizers
        except ImportError:
            raise BpeError(
                f"{self.lacking} is not implemented, so the model needs the tokenizers library. "
                "Install it: pip install 'bpe_scale[tokenizers]'"
            ) from None
        with _calling(f"{self.lacking} is not implemented, and the tokenizers library cannot load the file"):
            return tokenizers.Tokenizer.from_buffer(self.content)

    def encode(self, document: bytes, parse_special: bool) -> list[int]:
        ids: list[int] = self._encoding(document, parse_special).ids
        return ids

    def decode(self, ids: list[int], skip_special: bool) -> bytes:
        tokenizer = self.tokenizer
        with _calling("The tokenizers library cannot decode with this model"):
            text: str = tokenizer.decode(ids, skip_special)
        return text.encode()

    def spans(self, model: Model, ids: list[int], chunks: Chunks, parse_special: bool) -> tuple[I64, I64]:
        document = chunks.text[: chunks.starts[chunks.sizes.chunks]].tobytes()
        characters = document.decode(errors="surrogateescape")
        edges = np.cumsum([0, *(len(character.encode(errors="surrogateescape")) for character in characters)])
        offsets = np.array(self._encoding(document, parse_special).offsets, np.int64).reshape(-1, 2)
        starts, ends = edges.take(offsets.T, mode="clip")
        return starts, ends

    def spell(self, model: Model, id: int) -> str:
        return (model.tokens[id] or b"").decode()

    def splitting(self, model: Model) -> Rules:
        return Rules()  # the library finds the added tokens itself

    def held_bytes(self, model: Model) -> int:
        spelled = sum(map(len, filter(None, model.tokens)))
        return max(HELD_PER_TOKEN_BYTE * spelled, HELD_PER_FILE_BYTE * len(self.content))

    def identity(self) -> list[object]:
        return ["library", checksum(self.content)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self.content, self.lacking)

    def _encoding(self, document: bytes, parse_special: bool) -> Any:
        """An invalid byte reads as U+FFFD."""
        try:
            text = document.decode()
        except UnicodeDecodeError:
            text = _INVALID.sub("\ufffd", document.decode(errors="surrogateescape"))
        tokenizer = self.tokenizer
        with _calling("The tokenizers library cannot encode with this model"):
            tokenizer.encode_special_tokens = not parse_special  # which means: as ordinary text
            return tokenizer.encode(text, add_special_tokens=False)


@contextmanager
def _calling(failure: str) -> Iterator[None]:
    """One thread at a time, and no fork while the library holds a lock. Its panics are no `Exception`."""
    try:
        with no_fork():
            yield
    except (KeyboardInterrupt, SystemExit, MemoryError, GeneratorExit):
        raise
    except BaseException as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise BpeError(f"{failure}: {cause!r}. Restore the file or export it again.") from None
