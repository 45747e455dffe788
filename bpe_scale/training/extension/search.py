"""The search of `extend`: learn tokens in steps, and measure what each step gains on the corpus."""

import logging
from collections.abc import Sequence
from typing import Any

from bpe_scale.encoding.families.char_bpe import alphabet
from bpe_scale.model.model import Model
from bpe_scale.native.kernels import I64
from bpe_scale.settings import Learning
from bpe_scale.splitting.patterns import NAMED
from bpe_scale.training import stages
from bpe_scale.training.characters import commonest_characters
from bpe_scale.training.count.data import TrainingData
from bpe_scale.training.count.marks import share_cut
from bpe_scale.training.extension.bases import Base, grown
from bpe_scale.training.extension.words import Words
from bpe_scale.training.merge.learner import Goal
from bpe_scale.training.score import unigram_score
from bpe_scale.training.scripts import Scripts, count_by_script
from bpe_scale.training.stages import Trainer, WeightedCounts
from bpe_scale.training.tables import chunk_table, count_tokens, least_memory_from_model, start_from_model

HELD_PER_TOKEN = stages.HELD_PER_TOKEN + 200  # a step's model, beside the base and the learner's tokens
NOTABLE_UNKNOWN = 0.01  # as a share of the tokens
CUT_AT_MARKS, MOST_WORDS = "words cut at marks", 0.5  # the summary has that line above this share

log = logging.getLogger(__name__)


class SizeSearch:
    """One job's way along the curve of sizes and scores."""

    def __init__(
        self, trainer: Trainer, base: Base, words: Words, scripts: Scripts | None, limits: Learning
    ) -> None:
        self._trainer, self._base, self._words = trainer, base, words
        self._scripts, self._limits = scripts, limits
        self._summary: dict[str, Any] = {}
        self._curve: list[dict[str, Any]] = []  # the points of curve.json

    def run(
        self, data: Sequence[TrainingData], sizes: range, least_gain: float, most_characters: int
    ) -> tuple[Model, dict[str, Any]]:
        """`data` is the corpus under each of the base's `counted` rules."""
        trainer, base, limits, scripts = self._trainer, self._base, self._limits, self._scripts
        counts = self._count_and_score(data)
        start = self._with_characters(counts, most_characters) if base.of_characters else self._words.least
        model, known = base.model, len(start.tokens)
        rounds = start_from_model(trainer, counts, start, scripts)
        superwords = base.counted[-1].patterns == NAMED["superword"]
        goal = Goal(0, limits.min_frequency, limits.max_token_bytes, base.taken, scripts, superwords)
        for size in (size for size in sizes if size >= known):
            trainer.budget.require(least_memory_from_model(size))
            trainer.learn(rounds, goal._replace(symbols=size))
            # After a resume, the rounds may be some steps ahead.
            model = grown(start, rounds.tokens[known:size], rounds.merges[: size - known])
            if (reached := len(model.tokens)) > self._curve[-1]["size"]:
                self._add_point(counts, model)
            if reached < size:
                stages.warn_of_early_stop(reached, size, rounds.tokens, limits, scripts and scripts.names)
                break
            if (self._curve[-1]["gain"] or 0) <= least_gain:
                break
            trainer.budget.free -= HELD_PER_TOKEN * sizes.step
        return model, self._summarize(counts, model)

    def _count_and_score(self, data: Sequence[TrainingData]) -> WeightedCounts:
        """Start the summary and the curve. Return the counts to learn from."""
        counted = [
            chunk_table(self._trainer, self._trainer.count(each, f"corpus-{number}"), self._base.normalizing)
            for number, each in enumerate(data)
        ]
        stages.require_text(min(sum(file.rows for file in counts.table) for counts in counted))
        if (cut := share_cut(counted[-1].receipts)) > MOST_WORDS:
            whole = "words" if self._base.of_characters else "qwen35"
            self._summary[CUT_AT_MARKS] = f"{cut:.0%}. Extend with --pattern {whole} to keep them whole."
        totals = self._add_point(counted[0], self._base.model)
        unknown = totals[self._base.model.byte_ids[0]] / totals.sum()  # WordPiece has [UNK] for every byte
        if self._base.normalizing is not None and unknown >= NOTABLE_UNKNOWN:
            log.warning("%.0f%% of the tokens are [UNK], and no piece is learned from those.", 100 * unknown)
        return counted[-1]

    def _with_characters(self, counts: WeightedCounts, most: int) -> Model:
        """The chosen tokens, and the commonest new characters. An ASCII character is one token as it is."""
        base, known, scripts = self._base.start, alphabet(self._base.model), self._scripts
        common = commonest_characters(self._trainer.pool, counts, self._limits.covered_share)
        new = [
            character.encode()
            for character, count in common.items()
            if count >= self._limits.min_frequency and not character.isascii() and character not in known
        ]
        wanted = [token for token in new if not scripts or scripts.have(token)]
        model = self._words.with_characters(wanted[:most])
        merged = len(model.merges) - len(base.merges)
        self._summary["new characters"] = len(model.tokens) - len(base.tokens) - merged
        return model

    def _add_point(self, counts: WeightedCounts, model: Model) -> I64:
        """The merges' counts cannot stand in for this pass: "aaa" holds a pair twice and merges it once."""
        totals = count_tokens(self._trainer.pool, counts, model)
        documents = sum(receipt["documents"] - receipt.get("left_out", 0) for receipt in counts.receipts)
        size = sum(receipt["bytes"] for receipt in counts.receipts)
        score, gain = unigram_score(totals, documents) / counts.mean_weight, None
        tokens = counts.unweighted(int(totals.sum()))
        if self._curve:
            previous = self._curve[-1]["score"]
            gain = (previous - score) / previous if previous else 0.0
        point = {"size": len(totals), "score": score, "gain": gain, "tokens": tokens}
        self._curve.append(point | {"bytes_per_token": size / tokens})
        log.debug("With %d tokens the score is %.2f.", len(totals), score)
        return totals

    def _summarize(self, counts: WeightedCounts, model: Model) -> dict[str, Any]:
        summary, words, base, known = self._summary, self._words, self._base, len(self._base.model.tokens)
        ordinary = [*filter(None, model.tokens[len(base.start.tokens) :])]
        rows = "chunks" if base.normalizing is None else "words"
        if words.lines:
            summary |= {"chosen words": words.kept, "words left out": len(words.lines) - words.kept}
        if base.special:
            summary["new special tokens"] = len(base.special)
        return summary | {
            f"distinct {rows}": sum(file.rows for file in counts.table),
            "base vocabulary": known,
            "new tokens": len(model.tokens) - known,
            "new tokens by script": count_by_script(ordinary),
            "new ASCII tokens": sum(map(bytes.isascii, ordinary)),
            "vocabulary": len(model.tokens),
            "curve": self._curve,
        }
