"""The report as one HTML file that has no script and loads nothing. Its markup is in templates/."""

import math
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.evaluation.comparison import against_first, by_group
from bpe_scale.evaluation.health import KINDS, LEAST_DOCUMENTS
from bpe_scale.evaluation.report import (
    COLUMNS,
    RARE_BELOW,
    Figures,
    counted,
    group_label,
    spelled_out,
    token_text,
)
from bpe_scale.evaluation.samples import Sample, character_spans, tokenized
from bpe_scale.forks import no_fork
from bpe_scale.model.model import Model
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import explained

MOST_TOKENIZERS = 10  # page.css has a colour for each
TOKEN_COLOURS = 5  # more than the four tokens that can share a character
MOST_CHARTED_GROUPS = 40
OUTLIER = 4  # times the median group's longest bar; a longer one is drawn broken, to keep the rest legible
NAME_CHARACTERS = 96
SHAPING = "\u200c\u200d"  # joiners, without which emoji and several scripts fall apart
MARK = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="bpe_scale">\n'
RANK_POINTS = 160


class Patch(NamedTuple):
    """Characters of a sample that belong to the same tokens."""

    text: str
    title: str  # those tokens
    colour: int  # that of the first
    stripes: str  # the arguments of a CSS gradient, if there are several


def prepare_page(path: StoredPath, tokenizers: int, overwrite: bool) -> None:
    """Make its folder, and refuse before the work what could not be written after it."""
    if tokenizers > MOST_TOKENIZERS:
        raise BpeError(f"--html shows at most {MOST_TOKENIZERS} tokenizers, not {tokenizers}. Give fewer.")
    with explained(path):
        if path.exists() and not path.is_file():
            raise BpeError(f"--html {path} is a folder or a device. Give a file name such as report.html.")
        if path.exists() and not overwrite:
            with path.open("rb") as file:
                if not MARK.encode().startswith(file.read(len(MARK))):
                    raise BpeError(
                        f"{path} is not a page that evaluate wrote. Pass --overwrite to replace it, "
                        "or pick another --html."
                    )
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(path, Path) and not os.access(path.parent, os.W_OK):
            raise PermissionError("its folder is read-only")


def render_page(
    report: Figures, samples: Sequence[Sample], models: Sequence[Model], prune_commands: Sequence[str]
) -> bytes:
    with no_fork():
        import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted,
        group_label=group_label,
        number=lambda value, spec=",": format(value, spec),
        patches=_patches,
        shortened=_shortened,
        spelled_out=spelled_out,
    )
    entries = report["tokenizers"]
    if idle := [entry["name"] for entry in entries if not entry["tokens"]]:
        raise BpeError(
            f"{idle[0]} makes no token of this corpus, so --html has no chart of it. Leave it out."
        )
    groups = by_group(entries)
    charted = [group for group in groups if all(each["tokens"] for each in group)][:MOST_CHARTED_GROUPS]
    bars = [max(figures["bytes_per_token"] for figures in group) for group in charted]
    tokens = zip(*(tokenized(samples, model) for model in models), strict=True)  # by sample, then tokenizer
    page = environment.get_template("page.html").render(
        report=report,
        columns=COLUMNS,
        rare_below=RARE_BELOW,
        comparison=against_first(entries),
        kinds=KINDS,
        least_documents=LEAST_DOCUMENTS,
        prune_commands=prune_commands,
        removable_uses=[sum(entry["counts"][id] for id in entry["removable_ids"]) for entry in entries],
        groups=groups,
        charted=charted,
        longest_bar=max((bar for bar in bars if bar <= OUTLIER * median(bars)), default=None),
        by_size=compression_by_size(entries),
        by_rank=frequency_by_rank(entries),
        samples=[*zip(samples, tokens, strict=True)],
    )
    return f"{MARK}{page}\n".encode()


def _shortened(name: str) -> str:
    """Long paths differ at their ends, so it is the start that goes."""
    return name if len(name) <= NAME_CHARACTERS else "…" + name[1 - NAME_CHARACTERS :]


def _patches(tokens: Sequence[bytes]) -> Iterator[Patch]:
    for text, indices in character_spans(tokens):
        stripes = ""
        if len(indices) > 1:
            side = "left" if unicodedata.bidirectional(text) in ("R", "AL") else "right"
            stripes = f"to {side}," + ",".join(
                f"var(--t{index % TOKEN_COLOURS}) 0 {100 * number // len(indices)}%"
                for number, index in enumerate(indices, 1)
            )
        title = " ".join(f'"{token_text(tokens[index])}"' for index in indices)
        yield Patch(spelled_out(text, keep="\n\t" + SHAPING), title, indices[0] % TOKEN_COLOURS, stripes)


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    scale: Callable[[float], float]

    def share(self, value: float) -> float:
        low, high = self.scale(self.low), self.scale(self.high)
        return (self.scale(value) - low) / (high - low)


class Line(NamedTuple):
    points: Sequence[tuple[float, float]]
    note: str  # shown when the pointer rests on it
    has_dot: bool  # at its end


class LineChart(NamedTuple):
    """templates/charts.html draws it."""

    across: Axis
    up: Axis
    lines: Sequence[Line]  # one for each tokenizer


def compression_by_size(entries: Sequence[Figures]) -> LineChart:
    lines = []
    for entry in entries:
        points = [(point["vocab_size"], point["bytes_per_token"]) for point in entry["curve"] or [entry]]
        note = f"{spelled_out(entry['label'])}: {entry['bytes_per_token']:,.3f} at {entry['vocab_size']:,}"
        lines.append(Line(points, note, has_dot=True))
    sizes, values = zip(*(point for line in lines for point in line.points), strict=True)
    across = log_axis("vocabulary size", min(sizes), max(sizes), 2)
    return LineChart(across, linear_axis("bytes per token", max(values)), lines)


def frequency_by_rank(entries: Sequence[Figures]) -> LineChart:
    lines = []
    for entry in entries:
        counts = sorted(filter(None, entry["counts"]), reverse=True)
        ranks = np.unique(np.geomspace(1, len(counts), RANK_POINTS).round().astype(int)).tolist()
        note = f"{spelled_out(entry['label'])}: {counted(len(counts), 'token')} in use"
        lines.append(Line([(rank, counts[rank - 1]) for rank in ranks], note, has_dot=len(counts) == 1))
    ranks, occurrences = zip(*(point for line in lines for point in line.points), strict=True)
    across, up = log_axis("rank", 1, max(ranks), 10), log_axis("occurrences", 1, max(occurrences), 10)
    return LineChart(across, up, lines)


def linear_axis(title: str, most: float) -> Axis:
    """From 0, in at most six round steps."""
    unit = 10.0 ** math.floor(math.log10(most / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 6 * unit * factor >= most)
    ticks = {step * n: f"{step * n:,g}" for n in range(math.ceil(most / step) + 1)}
    return Axis(title, 0, max(ticks), ticks, float)


def log_axis(title: str, least: float, most: float, base: int) -> Axis:
    """From the power of 2 or 10 below the values to a little past them."""
    low = base ** math.floor(math.log(least + 0.5, base))
    high = max(1.2 * most, base * low)
    powers = takewhile(lambda value: value <= high, (low * base**power for power in count()))
    ticks: dict[float, str] = {value: _short(value, 1024 if base == 2 else 1000) for value in powers}
    return Axis(title, low, high, ticks, math.log)


def _short(value: int, thousand: int) -> str:
    order = next(order for order in range(5, -1, -1) if value >= thousand**order)
    return f"{value // thousand**order}{' kMGTP'[order].strip()}"
