"""Draw the benchmark's results: python scripts/bench/chart.py RESULTS.json CHART.svg [JOB...]"""

import argparse
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LABELS, BAR, LINE = 790, 240, 370, 22  # pixels
OURS, THEIRS = "#1f6feb", "#9aa4af"


def draw(results: dict[str, Any], names: Sequence[str] = ()) -> str:
    """A group of bars for each job, each group on its own scale from 0."""
    shapes, y = [], 6

    def text(x: float, words: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}"{style}>{escape(words)}</text>')

    for name in names or results["jobs"]:
        job = results["jobs"][name]
        rows = [row for row in job["rows"] if "error" not in row]
        y += LINE + 6
        text(12, job["title"], ' font-weight="bold"')
        for row in rows:
            y += LINE
            width = BAR * max(0, row["seconds"]) / max(other["seconds"] for other in rows)
            colour = OURS if "phases" in row or row["name"].startswith("bpe_scale") else THEIRS
            text(LABELS - 8, row["name"], ' text-anchor="end"')
            shapes.append(
                f'<rect x="{LABELS}" y="{y - 13}" width="{width:.1f}" height="16" fill="{colour}"/>'
            )
            differs = ", differs" if row.get("agrees") is False else ""
            text(LABELS + width + 6, f"{row['seconds']:.2f} s, {row['peak_bytes'] / 2**20:,.0f} MiB{differs}")
    y += LINE + 10
    method = (
        f"Median of {results['turns']} turns, and peak memory. {results['cores']} cores of {results['cpu']}."
    )
    text(12, method, ' fill="#57606a"')
    size = f'width="{WIDTH}" height="{y + 14}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what benchmark.py --json wrote")
    parser.add_argument("chart", type=Path)
    parser.add_argument("jobs", nargs="*", help="the jobs to draw (default: all)")
    flags = parser.parse_args()
    results = json.loads(flags.results.read_text())
    if missing := [name for name in flags.jobs if name not in results["jobs"]]:
        parser.error(f"{flags.results} has no job {missing[0]}. It has {', '.join(results['jobs'])}.")
    flags.chart.write_text(draw(results, flags.jobs))


if __name__ == "__main__":
    main()
