"""Tokenizers against each other, and groups that say the same thing against each other."""

from collections.abc import Sequence

import numpy as np

from bpe_scale.evaluation.report import Figures, group_label


def labels_of(names: Sequence[str]) -> list[str]:
    """Paths without the folders that all begin or end with: runs/a/v1 and runs/b/v1 become a and b."""
    paths = [name.rstrip("/").split("/") for name in names]
    if len({*map(tuple, paths)}) > 1:
        for end in (0, -1):
            while min(map(len, paths)) > 1 and len({path[end] for path in paths}) == 1:
                for path in paths:
                    del path[end]
    labels = ["/".join(path) for path in paths]
    return [f"{label} ({n})" if labels.count(label) > 1 else label for n, label in enumerate(labels, 1)]


def parallel_groups(entry: Figures) -> list[Figures]:
    """Documents with no value are in no language."""
    return [group for group in entry["groups"] if group["name"] is not None and group["tokens"]]


def add_parity(entry: Figures) -> None:
    """Give each group its tokens against the cheapest's, and the entry their Gini coefficient."""
    compared = parallel_groups(entry)
    costs = np.sort(np.array([group["tokens"] for group in compared], float))
    for group in entry["groups"]:
        group["relative_tokens"] = None
    for group in compared:
        group["relative_tokens"] = group["tokens"] / float(costs[0])
    # Over all pairs, the i-th cheapest of n is the dearer one i times, and the cheaper one n - 1 - i times.
    differences = (costs * (2 * np.arange(len(costs)) - len(costs) + 1)).sum()
    entry["gini"] = float(differences / (len(costs) * costs.sum())) if compared else None


def by_group(entries: Sequence[Figures]) -> list[tuple[Figures, ...]]:
    """Each group's figures under every tokenizer."""
    return [*zip(*(entry["groups"] for entry in entries), strict=True)]


def against_first(entries: Sequence[Figures]) -> list[tuple[str, list[Figures]]]:
    """The whole corpus and each group, with each tokenizer's "change" in tokens: -0.1 is a tenth fewer."""

    def compared(row: Sequence[Figures]) -> list[Figures]:
        first = row[0]["tokens"]
        return [each | {"change": each["tokens"] / first - 1 if first else None} for each in row]

    groups = [(group_label(row[0]["name"]), compared(row)) for row in by_group(entries)]
    return [("(all)", compared(entries)), *groups]
