"""The page's charts, as inline SVG. The classes s0, s1, ... colour each tokenizer's marks."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from bpe_scale.evaluation.text import Markup, tag

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 54, 18, 10, 44
BAR, BAR_STEP = 12, 16
LONGEST_BAR = 82  # percent of the width; the value stands in the rest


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


def line_chart(label: str, across: Axis, up: Axis, lines: Sequence[Line]) -> Markup:
    def x(value: float) -> float:
        return round(LEFT + across.share(value) * (WIDTH - LEFT - RIGHT), 1)

    def y(value: float) -> float:
        return round(HEIGHT - BOTTOM - up.share(value) * (HEIGHT - TOP - BOTTOM), 1)

    def marks() -> Iterator[Markup]:
        for value, text in up.ticks.items():
            yield tag("line", x1=LEFT, x2=WIDTH - RIGHT, y1=y(value), y2=y(value))
            yield tag("text", text, x=LEFT - 8, y=y(value) + 4, text_anchor="end")
        for value, text in across.ticks.items():
            yield tag("line", x1=x(value), x2=x(value), y1=TOP, y2=HEIGHT - BOTTOM)
            yield tag("text", text, x=x(value), y=HEIGHT - BOTTOM + 18, text_anchor="middle")
        yield tag("text", across.title, x=(LEFT + WIDTH - RIGHT) / 2, y=HEIGHT - 5, text_anchor="middle")
        turned = f"translate(12 {(TOP + HEIGHT - BOTTOM) / 2}) rotate(-90)"
        yield tag("text", up.title, transform=turned, text_anchor="middle")
        # Later lines are thinner, since a model's curve lies on that of a larger one with the same merges.
        for index, (points, note, _) in enumerate(lines):
            width = round(1.75 + 1.75 * (len(lines) - 1 - index) / max(len(lines) - 1, 2), 2)
            path = " ".join(f"{x(a)},{y(b)}" for a, b in points)
            yield tag(f"polyline.s{index}", tag("title", note), points=path, stroke_width=width)
        for index, (points, note, has_dot) in enumerate(lines):
            if has_dot:
                across_end, up_end = points[-1]
                yield tag(f"circle.s{index}", tag("title", note), cx=x(across_end), cy=y(up_end), r=5)

    return tag("svg.lines", marks(), viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=label)


def bar_chart(values: Sequence[float], notes: Sequence[str], most: float) -> Markup:
    """A bar for each tokenizer. Charts with the same `most` share a scale, and a bar beyond it has a gap."""

    def marks() -> Iterator[Markup]:
        for index, (value, note) in enumerate(zip(values, notes, strict=True)):
            length, top = f"{LONGEST_BAR * min(value / most, 1):.1f}%", index * BAR_STEP + 2
            yield tag(f"rect.s{index}", tag("title", note), y=top, width=length, height=BAR, rx=2)
            if value > most:
                yield tag("rect.gap", x=f"{LONGEST_BAR - 8}%", y=top - 1, width=4, height=BAR + 2)
            name = "text.best" if value == max(values) > min(values) else "text"
            yield tag(name, f"{value:,.2f}", x=length, dx=5, y=top + BAR - 2)

    return tag("svg.bars", marks(), height=BAR_STEP * len(values), role="img", aria_label="; ".join(notes))
