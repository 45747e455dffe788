"""What a job's summary says of its corpus, from the receipts of its tasks."""

import logging
from collections.abc import Sequence
from typing import Any

from bpe_scale.jobs.feed import TOTALS
from bpe_scale.store.outputs import Receipt

LEFT_OUT = "rows left out"

log = logging.getLogger(__name__)


def corpus_summary(shards: int | None, receipts: Sequence[Receipt]) -> dict[str, Any]:
    """The first lines of a job's summary. It also warns of skipped records."""
    documents, size, empty, skipped = (sum(receipt[name] for receipt in receipts) for name in TOTALS)
    if skipped:
        first = next(receipt for receipt in receipts if receipt["skipped"])["source"]["shards"][0]
        log.warning(
            "Skipped %d bad records, some in %s. Without --on-bad-record skip, the first is named.",
            skipped,
            first,
        )
    return {
        "shards": shards,
        "documents": documents,
        **left_out_summary(receipts, documents),
        "empty documents": empty or None,
        "skipped records": skipped or None,
        "bytes": size,
        "dropped bytes": sum(receipt.get("dropped", 0) for receipt in receipts) or None,
    }


def left_out_summary(receipts: Sequence[Receipt], rows: int) -> dict[str, int]:
    """The summary's line for --where, if that was given. `rows` is how many were read."""
    counts = [receipt["left_out"] for receipt in receipts if "left_out" in receipt]
    if 0 < rows == sum(counts):
        log.warning("No row passes --where. Check the spelling and letter case of its values.")
    return {LEFT_OUT: sum(counts)} if counts else {}
