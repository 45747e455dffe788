"""Count a corpus's chunks: into one folder, or with `--by` into one for each value of a column."""

import logging
import time
from pathlib import Path
from typing import Any

from bpe_scale.corpus.groups import require_few
from bpe_scale.errors import BpeError
from bpe_scale.jobs.options import CountOptions
from bpe_scale.runner.budget import Budget
from bpe_scale.runner.engine import open_engine
from bpe_scale.runner.task_input import corpus_summary
from bpe_scale.splitting import patterns as named
from bpe_scale.store.buckets import StoredPath, output_path, shown_path
from bpe_scale.store.grouped_outputs import GroupedOutput, folder_names, published, remove_groups
from bpe_scale.store.locks import workspace
from bpe_scale.store.outputs import Receipt
from bpe_scale.store.task_outputs import TaskOutput
from bpe_scale.training.count.data import COUNTS, ShardData, require_a_value, training_rules
from bpe_scale.training.count.task_splitter import Splitting
from bpe_scale.training.rounds import passes
from bpe_scale.training.rounds.passes import WorkerPool

log = logging.getLogger(__name__)


def count_shards(options: CountOptions) -> dict[str, Any]:
    """Count the distinct chunks of a corpus into the folder `out`. Return the summary."""
    began = time.perf_counter()
    rules = training_rules(named.resolve(options), options.special, options.normalize == "nfc")
    out, budget = output_path(options.out), Budget(options)
    data = ShardData(options.shards, options.reading, Splitting(rules), out, options.by)
    data.check(budget, runs_in=out)
    count = _count_together if options.by is None else _count_by
    summary = count(options, data, out, budget)
    return summary | {"seconds": time.perf_counter() - began, "output": shown_path(options.out)}


def _count_together(
    options: CountOptions, data: ShardData, out: StoredPath, budget: Budget
) -> dict[str, Any]:
    if (grouped := published(out)) and not options.overwrite:
        raise BpeError(
            f"{out} holds counts made with --by. Pass --overwrite to replace them, or pick another --out."
        )
    output = TaskOutput(out, COUNTS, data.keys, options)
    with output.claim(options.overwrite), open_engine(options) as engine:
        sources, receipts = data.count_into(output, ".parquet", engine, budget)
        if grouped:
            remove_groups(out, COUNTS)
        with workspace(out, options, f"rank-{output.rank}") as scratch:
            pool = WorkerPool(engine.near(out), budget.share)
            distinct = sum(pool.over_partitions("joining", passes.count_rows, sources, scratch, other=0))
    return corpus_summary(data.shards, receipts) | {"distinct chunks": distinct}


def _count_by(options: CountOptions, data: ShardData, out: StoredPath, budget: Budget) -> dict[str, Any]:
    if COUNTS.manifests(out) and not options.overwrite:
        raise BpeError(
            f"{out} holds counts made without --by. Pass --overwrite to replace them, or pick another --out."
        )
    output = GroupedOutput(out.absolute(), COUNTS, data.keys, options)
    with output.claim(options.overwrite):
        with workspace(out, options, f"rank-{output.rank}") as work, open_engine(options) as engine:
            shared = work if isinstance(out, Path) else None  # with a bucket, a worker may not see it
            _, receipts = data.count_into(output, ".parquet", engine, budget, shared)
        groups = _publish(output, data.facts, options)
    return corpus_summary(data.shards, receipts) | {"groups": groups}


def _publish(output: GroupedOutput, facts: Receipt, options: CountOptions) -> list[Receipt] | None:
    """Each group's line of the summary, the largest first. None if that is left to another rank."""
    with output.finished_groups() as found:
        if found is None:
            log.info("The last rank to finish makes the counts folders.")
            return None
        require_few(len(found), options.by)
        names = folder_names([group.value for group in found])
        require_a_value(names, options.by)
        output.commit_groups({names[group.value]: group for group in found}, facts, options.overwrite)
    lines: list[dict[str, Any]] = [
        {"value": group.value, "folder": names[group.value]}
        | {total: sum(receipt[total] for receipt in group.receipts) for total in ("documents", "bytes")}
        for group in found
    ]
    return sorted(lines, key=lambda line: (-line["bytes"], line["folder"]))
