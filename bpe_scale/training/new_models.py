"""A new model of bytes or of characters: its tokens before the merges, and its special tokens after them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.encoding.families.char_bpe import BYTE_TOKENS, CharBPE
from bpe_scale.errors import BpeError
from bpe_scale.formats.hf.bpe import check_special
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.splitting.dialect import to_oniguruma
from bpe_scale.splitting.metaspace import MARK
from bpe_scale.training.merge.learner import Merge
from bpe_scale.training.merge.symbols import ByteAlphabet, CharacterAlphabet
from bpe_scale.training.rounds.passes import WorkerPool
from bpe_scale.training.stages import Start, WeightedCounts
from bpe_scale.training.tables import commonest_characters

BYTES = [bytes([byte]) for byte in range(256)]
UNKNOWN = "<unk>"  # byte fallback leaves it unused, but a SentencePiece model must have it


class NewByteModel:
    def __init__(self, rules: Rules, size: int, reserve: int, byte_order: str) -> None:
        """Refuses now what could not be saved at the end."""
        self._rules, self._byte_order = rules, byte_order
        self.special = _with_reserved([token.text for token in rules.added], reserve)
        self.taken = frozenset(map(str.encode, self.special[len(rules.added) :]))  # counted as plain text
        check_special(self.special)
        _require_room(size, 0, self.special)
        for pattern in rules.patterns:
            to_oniguruma(pattern)

    def start(self, pool: WorkerPool, counts: WeightedCounts) -> Start:
        base = model_from_pairs([], (), byte_order=self._byte_order)
        return Start([token or b"" for token in base.tokens], ByteAlphabet(base.byte_ids))

    def model(self, tokens: Sequence[bytes], merges: Sequence[Merge]) -> Model:
        return model_from_pairs(merges, self._rules.patterns, self.special, self._byte_order)


class NewCharacterModel:
    """The ids are the 256 byte tokens, the characters, the merges and the special tokens."""

    def __init__(self, rules: Rules, size: int, reserve: int, coverage: float) -> None:
        self._size, self._coverage = size, coverage
        named = [*dict.fromkeys([*(token.text for token in rules.added), UNKNOWN])]
        self.special = _with_reserved(named, reserve)
        if odd := [text for text in self.special if len(text) == 1 or text in BYTE_TOKENS]:
            raise BpeError(
                f"The special token {odd[0]!r} is also how character BPE spells an ordinary token. "
                "Give one of several characters, such as <s>."
            )
        _require_room(size, 1, self.special)
        self.taken = frozenset(map(_as_token, [*BYTE_TOKENS, *self.special]))

    def start(self, pool: WorkerPool, counts: WeightedCounts) -> Start:
        common = commonest_characters(pool, counts.sources, counts.folder, self._coverage)
        characters = "".join(common | {" ": 0})
        _require_room(self._size, len(characters), self.special)
        tokens = [*BYTES, *map(str.encode, characters)]
        return Start(tokens, CharacterAlphabet(characters))

    def model(self, tokens: Sequence[bytes], merges: Sequence[Merge]) -> Model:
        size = len(tokens)
        rows = [(*merge[:2], id) for id, merge in enumerate(merges, size - len(merges))]
        added = tuple(AddedToken(text, id) for id, text in enumerate(self.special, size))
        return Model(
            tokens=[*tokens, *map(_as_token, self.special)],
            byte_ids=np.arange(256, dtype=np.int32),
            merges=np.array(rows, np.int32).reshape(-1, 3),
            rules=Rules(added=added, metaspace="prepend"),
            family=CharBPE(unknown=UNKNOWN),
        )


def with_special_first(model: Model) -> Model:
    """Move the special tokens from the end to the front. All other ids go up by their number."""
    count = len(model.rules.added)
    ordinary = len(model.tokens) - count
    added = tuple(dataclasses.replace(token, id=token.id - ordinary) for token in model.rules.added)
    return dataclasses.replace(
        model,
        tokens=[*model.tokens[ordinary:], *model.tokens[:ordinary]],
        byte_ids=model.byte_ids + count,
        merges=model.merges + count,
        rules=dataclasses.replace(model.rules, added=added),
    )


def _with_reserved(special: list[str], count: int) -> list[str]:
    given = {*special}
    names = (f"<|reserved_{number}|>" for number in range(count + len(special)))
    return special + [name for name in names if name not in given][:count]


def _as_token(text: str) -> bytes:
    return text.replace(MARK, " ").encode()


def _require_room(size: int, characters: int, special: Sequence[str]) -> None:
    if size < (least := 256 + characters + len(special)):
        alphabet = {0: "", 1: ", the space"}.get(characters, f", {characters:,} characters")
        remedy = ", or a lower --coverage" if characters > 1 else ""
        raise BpeError(
            f"--vocab-size {size} has no room for the 256 bytes{alphabet} and {len(special)} "
            f"special tokens. Give at least {least}{remedy}."
        )
