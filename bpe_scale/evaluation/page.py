"""The report as one HTML file that has no script and loads nothing."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from statistics import median

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.evaluation.charts import Line, bar_chart, line_chart, linear_axis, log_axis
from bpe_scale.evaluation.groups import Name
from bpe_scale.evaluation.report import COLUMNS, RARE_BELOW, Figures, group_label
from bpe_scale.evaluation.samples import Sample, character_spans
from bpe_scale.evaluation.text import Markup, spelled_out, tag, token_text
from bpe_scale.store.files import explained

MOST_TOKENIZERS = 10  # page.css has a colour for each
TOKEN_COLOURS = 5  # more than the four tokens that can share a character
MOST_CHARTED_GROUPS = 40
OUTLIER = 4  # times the median group's longest bar; a longer one is drawn broken, to keep the rest legible
RANK_POINTS = 160
NAME_CHARACTERS = 96
OPEN_SAMPLES = 48  # for all tokenizers together; later ones start folded
SHAPING = "\u200c\u200d"  # joiners, without which emoji and several scripts fall apart
BEST = {"tokens": min, "bytes_per_token": max, "tokens_per_word": min, "unigram_score": max}
MARK = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="bpe_scale">\n'
HEAD = """\
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Tokenizer evaluation</title>
"""
DEFINITIONS = (
    "A word is a run of anything but white space. The unigram score is the mean log-probability of a "
    "document under the tokens’ frequencies; nearer to 0 is better. A rare token occurs 1 to "
    f"{RARE_BELOW - 1} times. Special tokens count as neither used nor unused."
)

Tokenized = tuple[Sample, list[list[bytes]]]  # with its tokens under each tokenizer


def prepare_page(path: Path, tokenizers: int, overwrite: bool) -> None:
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
        if not os.access(path.parent, os.W_OK):
            raise PermissionError("its folder is read-only")


def render_page(report: Figures, samples: Sequence[Tokenized]) -> bytes:
    entries = report["tokenizers"]
    facts = [_counted(report[f"{unit}s"], unit) for unit in ("document", "byte", "word")]
    body = tag(
        "main",
        tag("header", tag("h1", "Tokenizer evaluation"), tag("p", " · ".join(facts))),
        _section("Overall", DEFINITIONS, _overall(entries)),
        _by_group(report) if report["by"] is not None else "",
        tag("div.pair", _by_size(entries), _by_rank(entries)),
        _samples(report, samples) if samples else "",
        _section(
            "Longest and rarest tokens",
            "A model learns little about a token that its training text rarely holds.",
            *(_examples(index, entry) for index, entry in enumerate(entries)),
        ),
    )
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return f"{MARK}{HEAD}<style>\n{style}</style>\n{body}\n</html>\n".encode()


def _counted(number: int, unit: str) -> str:
    return f"{number:,} {unit}{'s' * (number != 1)}"


def _section(title: str, note: str, *content: str) -> Markup:
    return tag("section", tag("h2", title), tag("p", note), content)


def _name(text: str) -> Markup:
    return tag("bdi.name", spelled_out(text), title=spelled_out(text))


def _key(index: int, entry: Figures) -> Markup:
    """Long paths differ at their ends, so it is the start that goes."""
    name = spelled_out(entry["name"])
    shown = name if len(name) <= NAME_CHARACTERS else "…" + name[1 - NAME_CHARACTERS :]
    return tag(f"span.key.s{index}", tag("bdi.name", shown, title=name))


def _legend(entries: Sequence[Figures]) -> Markup:
    return tag("div.legend", (_key(index, entry) for index, entry in enumerate(entries)))


def _table(headings: Sequence[str], rows: Iterable[Markup]) -> Markup:
    head = tag("tr", (tag("th", heading) for heading in (*headings, *(column.heading for column in COLUMNS))))
    return tag("div.scroll", tag("table.figures", tag("thead", head), tag("tbody", rows)))


def _cells(figures: Figures, compared: Sequence[Figures]) -> Iterator[Markup]:
    for column in COLUMNS:
        values = {other[column.key] for other in compared} - {None}
        is_best = column.key in BEST and len(values) > 1 and figures[column.key] == BEST[column.key](values)
        yield tag("td.best" if is_best else "td", column.show(figures))


def _overall(entries: Sequence[Figures]) -> Markup:
    rows = []
    for index, entry in enumerate(entries):
        size = tag("td", f"{entry['vocab_size']:,}")
        rows.append(tag("tr", tag("th", _key(index, entry)), size, _cells(entry, entries)))
    return _table(["tokenizer", "vocabulary"], rows)


def _by_group(report: Figures) -> Markup:
    entries = report["tokenizers"]
    groups = [*zip(*(entry["groups"] for entry in entries), strict=True)]
    charted = [group for group in groups if group[0]["bytes"]][:MOST_CHARTED_GROUPS]
    bests = [max(figures["bytes_per_token"] for figures in group) for group in charted]
    most = max(best for best in bests if best <= OUTLIER * median(bests))

    def chart(group: Sequence[Figures]) -> Markup:
        values = [figures["bytes_per_token"] for figures in group]
        notes = [f"{spelled_out(e['name'])}: {value:,.3f}" for e, value in zip(entries, values, strict=True)]
        share = tag("small", f"{group[0]['bytes'] / report['bytes']:.1%}")
        caption = tag("figcaption", _name(group_label(group[0]["name"])), share)
        return tag("figure", caption, bar_chart(values, notes, most))

    def rows() -> Iterator[Markup]:
        for group in groups:
            label = tag("th", _name(group_label(group[0]["name"])), rowspan=len(group))
            for index, figures in enumerate(group):
                key = tag("th", _key(index, entries[index]))
                yield tag("tr.more" if index else "tr", "" if index else label, key, _cells(figures, group))

    which = f"the {len(charted)} largest of {len(groups):,} groups"
    if len(charted) == len(groups):
        which = "each group"
    table = _table(["group", "tokenizer"], rows())
    return _section(
        f"Compression by {spelled_out(report['by'])}",
        f"Bytes per token in {which}; longer is better. Beside each name is its share of the corpus.",
        _legend(entries),
        tag("div.groups", map(chart, charted)),
        tag("details.all", tag("summary", "Every figure for every group"), table),
    )


def _by_size(entries: Sequence[Figures]) -> Markup:
    title, lines = "Compression by vocabulary size", []
    for entry in entries:
        points = [(point["vocab_size"], point["bytes_per_token"]) for point in entry["curve"] or [entry]]
        note = f"{spelled_out(entry['name'])}: {entry['bytes_per_token']:,.3f} at {entry['vocab_size']:,}"
        lines.append(Line(points, note, has_dot=True))
    sizes, values = zip(*(point for line in lines for point in line.points), strict=True)
    axes = log_axis("vocabulary size", min(sizes), max(sizes), 2), linear_axis("bytes per token", max(values))
    note = "Each model cut down to its first merges, on this corpus."
    if not all(entry["curve"] for entry in entries):
        note += " A lone dot is a model whose merges cannot be undone."
    return _section(title, note, _legend(entries), line_chart(title, *axes, lines))


def _by_rank(entries: Sequence[Figures]) -> Markup:
    title, lines = "Token frequency by rank", []
    for entry in entries:
        counts = sorted(filter(None, entry["counts"]), reverse=True)
        ranks = dict.fromkeys(np.geomspace(1, len(counts), RANK_POINTS).round().astype(int).tolist())
        note = f"{spelled_out(entry['name'])}: {_counted(len(counts), 'token')} in use"
        lines.append(Line([(rank, counts[rank - 1]) for rank in ranks], note, has_dot=len(counts) == 1))
    last, most = map(max, zip(*(point for line in lines for point in line.points), strict=True))
    chart = line_chart(title, log_axis("rank", 1, last, 10), log_axis("occurrences", 1, most, 10), lines)
    return _section(title, "The tokens in use, from the most frequent to the least.", _legend(entries), chart)


def _samples(report: Figures, samples: Sequence[Tokenized]) -> Markup:
    def sample(number: int, group: Name, is_cut: bool, rows: list[list[bytes]]) -> Markup:
        columns = (
            tag(
                "figure",
                tag("figcaption", _key(index, entry), tag("small", _counted(len(tokens), "token"))),
                tag("div.sample.cut" if is_cut else "div.sample", _coloured(tokens), dir="auto"),
            )
            for index, (entry, tokens) in enumerate(zip(report["tokenizers"], rows, strict=True))
        )
        title = f"Sample {number}" if report["by"] is None else group_label(group)
        state = {"open": ""} if number * len(rows) <= OPEN_SAMPLES else {}
        return tag("details", tag("summary", _name(title)), tag("div.columns", columns), **state)

    return _section(
        "Samples",
        "Each patch of colour is a token. A striped character is split among several tokens.",
        *(sample(number, one.group, one.is_cut, rows) for number, (one, rows) in enumerate(samples, 1)),
    )


def _coloured(tokens: Sequence[bytes]) -> Iterator[Markup]:
    for text, indices in character_spans(tokens):
        lines = spelled_out(text, keep="\n\t" + SHAPING).split("\n")
        content = [lines[0], *(part for line in lines[1:] for part in (tag("i.break"), "\n" + line))]
        title = " ".join(f'"{token_text(tokens[index])}"' for index in indices)
        if len(indices) == 1:
            yield tag(f"span.t{indices[0] % TOKEN_COLOURS}", content, title=title)
            continue
        side = "left" if unicodedata.bidirectional(text) in ("R", "AL") else "right"
        stripes = ",".join(
            f"var(--t{index % TOKEN_COLOURS}) 0 {100 * number // len(indices)}%"
            for number, index in enumerate(indices, 1)
        )
        yield tag("span", content, title=title, style=f"background:linear-gradient(to {side},{stripes})")


def _examples(index: int, entry: Figures) -> Markup:
    def listed(kind: str, title: str, key: str) -> Markup:
        rows = [
            tag(
                "tr",
                tag("th", tag("code", token["text"].replace(" ", "␣")), title=f'"{token["text"]}"'),
                tag("td", str(token["id"])),
                tag("td", f"{token[key]:,}"),
            )
            for token in entry["examples"][kind]
        ]
        head = tag("thead", tag("tr", (tag("th", heading) for heading in (title, "id", key))))
        return tag("table.tokens", head, tag("tbody", rows or tag("tr", tag("th", "None"))))

    tables = (
        listed("longest", "longest", "bytes"),
        listed("rarest", "rarest in use", "count"),
        listed("unused", "never used", "bytes"),
    )
    return tag("details", tag("summary", _key(index, entry)), tag("div.columns", tables), open="")
