"""From counts to the figures and texts that the table, the JSON and the page all show."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.corpus.groups import Name, Size, total_size
from bpe_scale.evaluation.health import Usage, check_health
from bpe_scale.model.model import Model
from bpe_scale.native.kernels import I64
from bpe_scale.store.outputs import Format
from bpe_scale.training.score import unigram_score

REPORT = Format("evaluation", 1)
RARE_BELOW = 10  # occurrences
EXAMPLES = 12
EXAMPLE_BYTES = 256

Figures = dict[str, Any]

STEPS_PER_DOUBLING = 4

_HIDDEN = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, format characters, surrogates, line breaks


class Column(NamedTuple):
    key: str
    heading: str
    format: str
    best: Callable[[Iterable[float]], float] | None = None  # min or max, if one is better

    def show(self, figures: Figures) -> str:
        return shown(figures[self.key], self.format)

    def is_best(self, figures: Figures, compared: Iterable[Figures]) -> bool:
        """False if all are equal."""
        values = {other[self.key] for other in compared} - {None}
        return self.best is not None and len(values) > 1 and figures[self.key] == self.best(values)


COLUMNS = (
    Column("tokens", "tokens", ",", min),
    Column("bytes_per_token", "bytes/token", ",.3f", max),
    Column("tokens_per_word", "tokens/word", ",.3f", min),
    Column("unigram_score", "unigram score", ",.2f", max),
    Column("vocab_used", "in use", ".1%"),
    Column("rare", "rare", ","),
    Column("unused", "unused", ","),
)


def shown(figure: float | None, style: str = ",") -> str:
    return "-" if figure is None else format(figure, style)


def group_label(name: Name) -> str:
    return "(no value)" if name is None else name or "(empty)"


def describe(
    model: Model, sizes: Mapping[Name, Size], counts: Iterable[I64], documents_with: I64, grouped: bool
) -> Figures:
    """A tokenizer's entry in the report. `counts` has a row for each of `sizes`."""
    special = {token.id for token in model.rules.added if token.special}
    ordinary = np.flatnonzero([bool(token) and id not in special for id, token in enumerate(model.tokens)])
    groups, overall, whole = [], np.zeros(len(model.tokens), np.int64), total_size(sizes.values())
    for (name, size), row in zip(sizes.items(), counts, strict=True):
        overall += row
        if grouped:
            groups.append({"name": name, **size._asdict(), **_figures(row, ordinary, size)})
    used, usage = overall[ordinary], Usage(overall, documents_with, whole.documents)
    health = check_health(model, ordinary, usage)
    return {
        "vocab_size": len(model.tokens),
        **_figures(overall, ordinary, whole),
        "groups": groups,
        "curve": [
            {"vocab_size": size, "tokens": tokens, "bytes_per_token": _ratio(whole.bytes, tokens)}
            for size, tokens in size_curve(model, overall).items()
        ],
        "examples": _examples(model, overall, ordinary),
        "rare_ids": ordinary[(used > 0) & (used < RARE_BELOW)].tolist(),
        "unused_ids": ordinary[used == 0].tolist(),
        "counts": overall.tolist(),
        "documents_with": documents_with.tolist(),
        "health": health.ids,
        "health_examples": {kind: _most_used(model, overall, ids) for kind, ids in health.ids.items()},
        "removable_ids": health.removable,
    }


def _figures(counts: I64, ordinary: I64, size: Size) -> Figures:
    tokens, used = int(counts.sum()), counts[ordinary]
    unused = int((used == 0).sum())
    return {
        "tokens": tokens,
        "bytes_per_token": _ratio(size.bytes, tokens),
        "tokens_per_word": _ratio(tokens, size.words),
        "unigram_score": unigram_score(counts, size.documents),
        "vocab_used": _ratio(len(used) - unused, len(used)),
        "rare": int((used < RARE_BELOW).sum()) - unused,
        "unused": unused,
    }


def _ratio(above: int, below: int) -> float | None:
    return above / below if below else None


def _examples(model: Model, counts: I64, ordinary: I64) -> dict[str, list[Figures]]:
    """Of equally rare tokens the longest comes first, then the lowest id. Unused ones are evenly spread."""
    longest = ordinary[np.argsort(-model.lengths[ordinary], kind="stable")]
    rarest = longest[np.argsort(counts[longest], kind="stable")]
    unused = ordinary[counts[ordinary] == 0]
    step = max(len(unused) // EXAMPLES, 1)
    spread = unused[::-step]  # from the highest id down
    lists = {"longest": longest, "rarest": rarest[counts[rarest] > 0], "unused": spread}
    return {
        kind: [_example(model, counts, id) for id in ids[:EXAMPLES].tolist()] for kind, ids in lists.items()
    }


def _most_used(model: Model, counts: I64, ids: list[int]) -> list[Figures]:
    return [_example(model, counts, id) for id in sorted(ids, key=lambda id: -counts[id])[:EXAMPLES]]


def _example(model: Model, counts: I64, id: int) -> Figures:
    token = model.tokens[id] or b""
    return {
        "id": id,
        "text": token_text(token[:EXAMPLE_BYTES]),
        "bytes": len(token),
        "count": int(counts[id]),
    }


def size_curve(model: Model, counts: I64) -> dict[int, int]:
    """Tokens by vocabulary size, from no merges to all. Empty for a model whose merges cannot be undone.

    When every merge comes after those that make its parts, encoding applies them in their order. So a model
    cut to its first merges stops at a state that the whole model passes through, and undoing a merge turns
    each occurrence of its token back into its two parts. If "the" occurs 10 times, undoing its merge adds 10
    tokens, and adds 10 to the counts of "th" and "e" before the merge of "th" is undone.
    """
    if not _is_undoable(model):
        return {}
    full, least = len(model.tokens), len(model.tokens) - len(model.merges)
    steps = range(STEPS_PER_DOUBLING, 2 * STEPS_PER_DOUBLING)
    round_sizes = {step << shift for step in steps for shift in range(full.bit_length())}
    occurrences, total = counts.tolist(), int(counts.sum())
    curve = {full: total}
    lefts, rights, results = model.merges[::-1].T.tolist()
    for size, left, right, result in zip(range(full - 1, least - 1, -1), lefts, rights, results, strict=True):
        undone = occurrences[result]
        occurrences[left] += undone
        occurrences[right] += undone
        total += undone
        if size in round_sizes or size == least:
            curve[size] = total
    return dict(reversed(curve.items()))


def _is_undoable(model: Model) -> bool:
    """Whether each merge's token comes from that merge alone, and before any merge that uses it."""
    ranks = np.arange(len(model.merges))
    made_by = np.full(len(model.tokens), -1)
    made_by[model.merges[:, 2]] = ranks
    return bool(
        not model.ignore_merges
        and not model.family.ties  # those apply from left to right
        and (made_by[model.merges[:, 2]] == ranks).all()
        and (made_by[model.merges[:, :2]] < ranks[:, None]).all()
        and all(made_by[token.id] < 0 for token in model.rules.added)
    )


def spelled_out(text: str, keep: str = "") -> str:
    r"""Escape what has no shape, as \n or \u202e. A byte that "surrogateescape" kept becomes \xe4."""
    return "".join(
        _escape(letter) if unicodedata.category(letter) in _HIDDEN and letter not in keep else letter
        for letter in text
    )


def token_text(token: bytes) -> str:
    """A backslash is doubled, so that no two tokens have the same text."""
    return spelled_out(token.replace(b"\\", b"\\\\").decode("utf-8", "surrogateescape"))


def _escape(letter: str) -> str:
    code = ord(letter)
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if 0x80 <= code <= 0xFF else ascii(letter)[1:-1]


def counted(number: int, unit: str) -> str:
    return f"{number:,} {unit}" if number == 1 else f"{number:,} {unit}s"
