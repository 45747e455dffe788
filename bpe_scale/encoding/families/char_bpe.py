"""Character BPE with byte fallback, as in Llama 2, Mistral and Gemma.

A chunk's first symbols are its characters. One that the vocabulary lacks, and any invalid byte, is spelled in
byte tokens such as <0xE4>, which never merge. `Model.byte_ids` holds those, and each decodes to its byte.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from bpe_scale.encoding.cache import Misses
from bpe_scale.encoding.merger import Merges, Merging, index_merges, merge_rows, new_merging, rank_places
from bpe_scale.model.model import Family, MissHandler, Model
from bpe_scale.model.rules import Rules
from bpe_scale.native.kernels import I32, kernel
from bpe_scale.native.records import allocate
from bpe_scale.native.strings import ByteStrings
from bpe_scale.splitting.metaspace import MARK, joined_bytes
from bpe_scale.splitting.utf8 import character_at

CODE_POINTS = 0x110000
BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
_CHARACTER_SIZES = np.repeat(np.array([1, 2, 3, 4], np.uint8), [0xC0, 32, 16, 16])  # by the first byte


class CharacterTables(NamedTuple):
    merges: Merges
    byte_ids: I32
    character_ids: I32  # [code point] -> its id + 1, or 0. Pages that stay 0 take no memory


@dataclasses.dataclass(frozen=True)
class CharBPE(Family):
    kind, name = "char_bpe", "character BPE"
    has_merges = True
    strips_prefix: bool = True  # decoding drops the space that encoding put before the text
    unknown: str | None = None  # the token that files name for this; byte fallback leaves it unused
    ties: tuple[int, ...] = ()
    plain_bytes: bytes = b""  # ASCII with no byte token, so that `byte_ids` has its character's id

    def miss_handler(self, model: Model) -> MissHandler:
        characters, ids = allocate(CODE_POINTS, np.int32, huge=False), alphabet(model)
        characters[[*map(ord, ids)]] = np.array([*ids.values()]) + 1
        characters[ord(MARK)] = characters[ord(" ")]
        tables = CharacterTables(
            index_merges(model.merges, len(model.tokens), self.ties), model.byte_ids, characters
        )
        return lambda misses: _encode_misses.bind(tables, misses, new_merging(misses.ids, misses.offsets))

    def spell(self, model: Model, id: int) -> str:
        token = model.tokens[id] or b""
        if len(token) == 1 and model.byte_ids[token[0]] == id and token not in self.plain_bytes:
            return BYTE_TOKENS[token[0]]
        return token.decode().replace(" ", MARK)

    def splitting(self, model: Model) -> Rules:
        return dataclasses.replace(model.rules, joined=joined_bytes(model.tokens, model.merges))

    def opening(self, model: Model, id: int) -> bytes | None:
        return (model.tokens[id] or b"").removeprefix(b" ") if self.strips_prefix else None

    def unspell(self, text: str) -> bytes:
        return text.replace(MARK, " ").encode()

    def fallback_ids(self, model: Model) -> I32:
        return np.delete(model.byte_ids, [*self.plain_bytes])

    def with_ties(self, ties: tuple[int, ...]) -> "CharBPE":
        return dataclasses.replace(self, ties=ties)

    def identity(self) -> list[object]:
        return ["characters", self.ties]


def alphabet(model: Model) -> dict[str, int]:
    """Each character that is a token, with its id."""
    tokens = ByteStrings.of(model.tokens)
    first_bytes = tokens.padded()[tokens.offsets[:-1]]
    is_character = tokens.sizes == _CHARACTER_SIZES[first_bytes]
    is_character[model.family.fallback_ids(model)] = False
    text = np.frombuffer(tokens.data, np.uint8)[is_character.repeat(tokens.lengths())].tobytes().decode()
    return dict(zip(text, np.flatnonzero(is_character).tolist(), strict=True))


@kernel
def _encode_misses(tables: CharacterTables, misses: Misses, merging: Merging) -> int:
    text, at, count = misses.text, 0, 0
    for miss in range(misses.pending.misses):
        end = misses.starts[miss + 1]
        while at < end:
            point, size = character_at(text, at, end)
            id = tables.character_ids[point] - 1
            if id >= 0 and (size > 1 or point < 0x80):  # an invalid byte reads as U+FFFD
                merging.symbols[count] = id
                count += 1
            else:
                for offset in range(size):
                    merging.symbols[count + offset] = tables.byte_ids[text[at + offset]]
                count += size
            at += size
        merging.offsets[miss + 1] = count
    rank_places(tables.merges, merging, misses.pending.misses)
    merge_rows(tables.merges, merging, misses.pending.misses)
    return 0
