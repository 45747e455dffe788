"""Character BPE: which characters become tokens, and the layout of a new model."""

import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from bpe_scale.encoding.families.char_bpe import BYTE_TOKENS, CODE_POINTS, CharBPE
from bpe_scale.errors import BpeError
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.kernels import I64, kernel
from bpe_scale.native.records import allocate
from bpe_scale.native.tables.counts import Rows
from bpe_scale.splitting.metaspace import MARK
from bpe_scale.splitting.utf8 import character_at
from bpe_scale.store.files import explained, remove_tree
from bpe_scale.training.count import runs
from bpe_scale.training.count.runs import Source
from bpe_scale.training.merge.learner import Learned, merge_rows
from bpe_scale.training.merge.symbols import CharacterAlphabet
from bpe_scale.training.new_models import BYTES, require_room, with_reserved
from bpe_scale.training.rounds import passes
from bpe_scale.training.rounds.driver import Rounds
from bpe_scale.training.rounds.passes import WorkerPool
from bpe_scale.training.stages import Trainer, WeightedCounts

UNKNOWN = "<unk>"  # byte fallback leaves it unused, but a SentencePiece model must have it


class NewCharacterModel:
    """The ids are the 256 byte tokens, the characters, the merges and the special tokens."""

    def __init__(self, rules: Rules, size: int, reserve: int, coverage: float) -> None:
        self._size, self._coverage = size, coverage
        named = [*dict.fromkeys([*(token.text for token in rules.added), UNKNOWN])]
        self.special = with_reserved(named, reserve)
        if odd := [text for text in self.special if len(text) == 1 or text in BYTE_TOKENS]:
            raise BpeError(
                f"The special token {odd[0]!r} is also how character BPE spells an ordinary token. "
                "Give one of several characters, such as <s>."
            )
        require_room(size, 1, self.special)
        self.taken = frozenset(map(_as_token, [*BYTE_TOKENS, *self.special]))

    def start(self, trainer: Trainer, counts: WeightedCounts) -> Rounds:
        common = commonest_characters(trainer.pool, counts, self._coverage)
        characters = "".join(common | {" ": 0})
        require_room(self._size, len(characters), self.special)
        return trainer.start(counts, [*BYTES, *map(str.encode, characters)], CharacterAlphabet(characters))

    def model(self, tokens: Sequence[bytes], merges: Learned) -> Model:
        added = tuple(AddedToken(text, id) for id, text in enumerate(self.special, len(tokens)))
        return Model(
            tokens=[*tokens, *map(_as_token, self.special)],
            byte_ids=np.arange(256, dtype=np.int32),
            merges=merge_rows(merges, len(tokens)),
            rules=Rules(added=added, metaspace="prepend"),
            family=CharBPE(unknown=UNKNOWN),
        )


def _as_token(text: str) -> bytes:
    return text.replace(MARK, " ").encode()


def commonest_characters(pool: WorkerPool, counts: WeightedCounts, coverage: float) -> dict[str, int]:
    """The fewest characters that make up that share of the text, with their counts.

    The commonest comes first, and ties go to the lowest code point. A ▁ counts as a space. Invalid bytes
    do not count, and neither does NUL, which SentencePiece allows in no piece.
    """
    scratch, totals = counts.folder / "characters", allocate(CODE_POINTS, np.int64)
    with explained(scratch):
        scratch.mkdir(parents=True, exist_ok=True)
    for path in pool.over_partitions("characters", _count_characters, counts.sources, scratch, other=0):
        found = passes.load_arrays(path)
        totals[found["points"]] += found["counts"]
    remove_tree(scratch)
    totals[ord(" ")] += totals[ord(MARK)]
    totals[[0, ord(MARK)]] = 0
    points = np.flatnonzero(totals)
    points = points[np.argsort(-totals[points], kind="stable")]
    covered = np.cumsum(np.r_[0, totals[points]])
    points = points[: covered.searchsorted(math.ceil(Fraction(str(coverage)) * int(covered[-1])))]
    return dict(zip(map(chr, points.tolist()), totals[points].tolist(), strict=True))


def _count_characters(sources: Sequence[Source], partitions: range, _: int, out: Path) -> Path:
    """A chunk may stand in several runs, and adding those up first would cost more than it saves."""
    totals = allocate(CODE_POINTS, np.int64)
    for source in sources:
        for rows in runs.read_run(source.path, partitions):
            _add_characters(rows, source.weight, totals)
    points = np.flatnonzero(totals != 0)
    return passes.save_arrays(out, points=points, counts=totals[points])


@kernel
def _add_characters(rows: Rows, weight: int, totals: I64) -> int:
    for row in range(len(rows.counts)):
        at, end, count = rows.offsets[row], rows.offsets[row + 1], rows.counts[row] * weight
        while at < end:
            point, size = character_at(rows.data, at, end)
            if size > 1 or point < 0x80:  # an invalid byte reads as U+FFFD
                totals[point] += count
            at += size
    return 0
