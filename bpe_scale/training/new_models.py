"""A new model: its alphabet before the merges, and its special tokens after them."""

import dataclasses
from collections.abc import Sequence

from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.errors import BpeError
from bpe_scale.formats.hf.bpe import check_special
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.splitting.dialect import to_oniguruma
from bpe_scale.training.merge.learner import Learned, merge_rows
from bpe_scale.training.merge.symbols import ByteAlphabet
from bpe_scale.training.rounds.driver import Rounds
from bpe_scale.training.stages import Trainer, WeightedCounts

BYTES = [bytes([byte]) for byte in range(256)]


class NewByteModel:
    def __init__(self, rules: Rules, size: int, reserve: int, byte_order: str) -> None:
        """Refuses now what could not be saved at the end."""
        self._rules, self._bytes = rules, model_from_pairs([], (), byte_order=byte_order)
        self.special = with_reserved([token.text for token in rules.added], reserve)
        # Reserved tokens are counted as plain text, and NFC can turn other text into that of any.
        self.taken = frozenset(map(str.encode, self.special[0 if rules.nfc else len(rules.added) :]))
        check_special(self.special)
        require_room(size, 0, self.special)
        for pattern in rules.patterns:
            to_oniguruma(pattern)

    def start(self, trainer: Trainer, counts: WeightedCounts) -> Rounds:
        tokens = [token or b"" for token in self._bytes.tokens]
        return trainer.start(counts, tokens, ByteAlphabet(self._bytes.byte_ids))

    def model(self, tokens: Sequence[bytes], merges: Learned) -> Model:
        added = tuple(AddedToken(text, id) for id, text in enumerate(self.special, len(tokens)))
        return dataclasses.replace(
            self._bytes,
            tokens=[*tokens, *map(str.encode, self.special)],
            merges=merge_rows(merges, len(tokens)),
            rules=dataclasses.replace(self._rules, added=added),
        )


def with_reserved(special: list[str], count: int) -> list[str]:
    given = {*special}
    names = (f"<|reserved_{number}|>" for number in range(count + len(special)))
    return special + [name for name in names if name not in given][:count]


def require_room(size: int, characters: int, special: Sequence[str]) -> None:
    if size < (least := 256 + characters + len(special)):
        alphabet = {0: "", 1: ", the space"}.get(characters, f", {characters:,} characters")
        remedy = ", or a lower --coverage" if characters > 1 else ""
        raise BpeError(
            f"--vocab-size {size} has no room for the 256 bytes{alphabet} and {len(special)} "
            f"special tokens. Give at least {least}{remedy}."
        )
