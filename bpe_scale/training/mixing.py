"""`--by`: one mixture of a corpus's groups, for every stage of a job.

The corpus is counted once a stage, into a run for each group of each task. A mixture is a weight for each of
those runs, so the search for parity can try many without reading the text again.
"""

import logging
from collections.abc import Mapping
from typing import Any

from bpe_scale.corpus.groups import Name
from bpe_scale.encoding.families.wordpiece.words import Normalizing
from bpe_scale.errors import BpeError
from bpe_scale.settings import Mixing
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import read_sealed, write_sealed
from bpe_scale.training import parity
from bpe_scale.training.count.data import require_a_value
from bpe_scale.training.count.grouped import group_totals, label
from bpe_scale.training.parallel import ParallelCorpus
from bpe_scale.training.parity import Trial
from bpe_scale.training.shares import listed, mixture_lines, mixture_weights, weights_for_shares
from bpe_scale.training.stages import Made, Make, Trainer, WeightedCounts

ByGroup = dict[Name, int]

log = logging.getLogger(__name__)


class Mixer:
    """Runs a job's stages under the mixture that its flags ask for."""

    def __init__(
        self, mixing: Mixing, column: str, out: StoredPath | None, normalizing: Normalizing | None
    ) -> None:
        self._mixing, self.parallel = mixing, None
        self.settings: dict[str, object] = {"by": mixing.by}  # for the job's fingerprint and its manifest
        if isinstance(mixing.shares, Mapping):
            self.settings["shares"] = dict(sorted(mixing.shares.items()))
        if mixing.temperature:
            self.settings["temperature"] = str(float(mixing.temperature))  # JSON has no infinity
        if mixing.parity is not None:
            self.parallel = ParallelCorpus(mixing.parity, column, mixing.by, out, normalizing)
            self.settings["parity"] = self.parallel.key

    def run(self, trainer: Trainer, counts: WeightedCounts, make: Make) -> Made:
        """What `make` gives, with the mixture in its summary."""
        sizes = group_totals(counts.entries, "bytes")
        require_a_value(sizes, self._mixing.by)  # the documents that have one may all be empty
        found = mixture_weights([[label(name)] for name in sizes], [*sizes.values()], self._mixing)
        weights = dict(zip(sizes, found, strict=True))
        if self.parallel:
            return _search(trainer, make, self.parallel, sizes, weights)
        made = make(trainer.branch(weights))
        made.summary["mixture"] = _lines(sizes, weights)
        return made


def _search(trainer: Trainer, make: Make, parallel: ParallelCorpus, sizes: ByGroup, given: ByGroup) -> Made:
    """Search for parity. Groups that the parallel corpus lacks keep the share of their `given` weight.

    The trials are kept in the trainer's folder, so a job that is run again repeats none of them.
    """
    languages = _languages(sizes, parallel.sizes)

    def weights_for(shares: list[float]) -> ByGroup:
        parts = {name: float(size * given[name]) for name, size in sizes.items()}
        unit = sum(parts[name] for name in languages) / sum(shares)
        parts |= {name: unit * share for name, share in zip(languages, shares, strict=True)}
        return dict(zip(parts, weights_for_shares([*sizes.values()], [*parts.values()]), strict=True))

    saved = read_sealed(checkpoint := trainer.folder / "parity.json")
    trials = [Trial(*trial) for trial in saved["trials"]] if saved else []
    equal_content, made = [*map(float, languages.values())], None
    while shares := parity.next_shares(trials) if trials else equal_content:
        made = None  # there is memory for one model
        made = make(trainer.branch(weights_for(shares)))
        tokens = parallel.tokens(trainer, made.model)
        trials.append(Trial(shares, [tokens[name] for name in languages]))
        write_sealed(checkpoint, {"trials": trials})
        log.info("Parity training %d: dearest to cheapest is %.3f.", len(trials), trials[-1].ratio)
    best = parity.best_of(trials)
    if made is None or best is not trials[-1]:
        del made
        made = make(trainer.branch(weights_for(best.shares)))
    parity.warn_if_uneven(trials, [*map(label, languages)])
    lines = _lines(sizes, weights_for(best.shares))
    for name, count in zip(languages, best.tokens, strict=True):
        lines[[*sizes].index(name)]["relative_tokens"] = count / min(best.tokens)
    made.summary.update(
        {"mixture": lines, "parity trainings": len(trials), "dearest to cheapest": best.ratio}
    )
    return made


def _languages(sizes: ByGroup, said: ByGroup) -> ByGroup:
    """The groups that both corpora have, with their bytes in the parallel one."""
    common: ByGroup = {name: said[name] for name in sizes if name in said and name is not None}
    if len(common) < 2:
        raise BpeError(
            f"--parity needs two languages that the shards have too. It has {listed([*map(label, said)])}, "
            f"and the shards have {listed([*map(label, sizes)])}. Spell the values of --by alike in both."
        )
    if absent := [label(name) for name in said if name not in common]:
        log.warning("--parity leaves out %s, since the shards have no text with that value.", listed(absent))
    return common


def _lines(sizes: ByGroup, weights: ByGroup) -> list[dict[str, Any]]:
    return mixture_lines("name", map(label, sizes), [*sizes.values()], [*weights.values()])
