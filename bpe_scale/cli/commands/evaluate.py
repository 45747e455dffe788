"""The tables that `evaluate` prints."""

import unicodedata
from collections.abc import Sequence

from bpe_scale.cli.terminal import print_summary, printable
from bpe_scale.evaluation.comparison import against_first, by_group
from bpe_scale.evaluation.report import COLUMNS, Figures, group_label, shown
from bpe_scale.jobs.options import EvaluateOptions

EXAMPLES = 5
EXAMPLE_CHARACTERS = 24


def print_report(report: Figures, options: EvaluateOptions) -> None:
    facts = {name: report[name] for name in ("shards", "documents", "bytes", "words")}
    facts["rows left out"] = report.get("left_out")
    facts |= {
        f"bytes dropped by {entry['name']}": entry["dropped_bytes"] or None for entry in report["tokenizers"]
    }
    print_summary(facts | {"skipped records": report["skipped"], "page": options.html})
    entries = report["tokenizers"]
    if len(entries) > 1 or "gini" in entries[0]:
        _print_comparison(entries, report["by"] or "")
    _print_figures(report)
    _print_examples(entries)
    _print_health(entries)


def _print_comparison(entries: Sequence[Figures], by: str) -> None:
    names, rows = zip(*against_first(entries), strict=True)
    parallel = "gini" in entries[0]
    columns = [[by, *names, "Gini"]]
    for entry, cells in zip(entries, zip(*rows, strict=True), strict=True):
        columns.append([entry["label"], *(shown(cell["tokens"]) for cell in cells), ""])
        if entry is not entries[0]:
            columns.append(["change", *(shown(cell["change"], "+.1%") for cell in cells), ""])
        if parallel:
            relative = (shown(cell.get("relative_tokens"), ".2f") for cell in cells)
            columns.append(["x cheapest", *relative, shown(entry["gini"], ".3f")])
    table = [*zip(*columns, strict=True)]
    _print_table(table if parallel else table[:-1], text_columns=1)


def _print_figures(report: Figures) -> None:
    def cells(figures: Figures) -> list[str]:
        return [column.show(figures) for column in COLUMNS]

    entries, headings = report["tokenizers"], [column.heading for column in COLUMNS]
    overall = [[entry["label"], f"{entry['vocab_size']:,}", *cells(entry)] for entry in entries]
    _print_table([["tokenizer", "vocabulary", *headings], *overall], text_columns=1)
    if report["by"] is not None:
        rows = [
            [group_label(figures["name"]), entry["label"], *cells(figures)]
            for group in by_group(entries)
            for entry, figures in zip(entries, group, strict=True)
        ]
        _print_table([[report["by"], "tokenizer", *headings], *rows], text_columns=2)


def _quoted(tokens: Sequence[Figures]) -> str:
    texts = (token["text"] for token in tokens[:EXAMPLES])
    return " ".join(
        f'"{text[:EXAMPLE_CHARACTERS]}"' + "..." * (len(text) > EXAMPLE_CHARACTERS) for text in texts
    )


def _print_health(entries: Sequence[Figures]) -> None:
    rows = [
        [entry["label"], f"{len(ids):,} {kind}", _quoted(entry["health_examples"][kind])]
        for entry in entries
        for kind, ids in entry["health"].items()
        if ids
    ]
    if rows:
        _print_table(rows, text_columns=3)
    if any(entry["removable_ids"] for entry in entries):
        print("The page of --html has the prune command that removes unhealthy tokens.")


def _print_examples(entries: Sequence[Figures]) -> None:
    rows = [
        [entry["label"], kind, _quoted(tokens)]
        for entry in entries
        for kind in ("rarest", "unused")
        if (tokens := entry["examples"][kind])
    ]
    _print_table(rows, text_columns=3)


def _print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """The first `text_columns` go to the left, and the numbers after them to the right."""
    rows = [[*map(printable, row)] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        cells = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - _width(cell))
            cells.append(cell + padding if column < text_columns else padding + cell)
        print("  ".join(cells).rstrip())


def _width(text: str) -> int:
    """In a terminal's cells."""
    spacing = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in spacing)
