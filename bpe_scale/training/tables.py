"""Passes that apply a model to counted chunks, and their tasks."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bpe_scale.documents.batch import BATCH_BYTES, spans
from bpe_scale.encoding.families.wordpiece import words
from bpe_scale.encoding.snapshot import shared_with_workers, worker_encoder, worker_model
from bpe_scale.encoding.superwords import merges_decide
from bpe_scale.machine import MIB
from bpe_scale.model.model import Model
from bpe_scale.model.rules import Rules
from bpe_scale.native.kernels import I32, I64, U32
from bpe_scale.native.tables.counts import Rows
from bpe_scale.progress import advance
from bpe_scale.splitting.metaspace import joined_bytes
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.store.files import remove_tree
from bpe_scale.training.count import runs
from bpe_scale.training.count.counter import LEAST_MEMORY, counting_into
from bpe_scale.training.merge.symbols import SPARE, Sequences
from bpe_scale.training.rounds import passes
from bpe_scale.training.rounds.driver import Rounds
from bpe_scale.training.rounds.passes import TableFile, WorkerPool
from bpe_scale.training.scripts import Scripts
from bpe_scale.training.stages import Trainer, WeightedCounts, least_learning_memory

ROW_BYTES = words.SCRATCH_PER_BYTE  # for each byte of a block; encoding one needs less than normalizing it
LONG_ROW = 24  # bytes: rows that are longer on average hold several words
WORD_CACHE = 52 * MIB
TOKEN_BYTES = 300  # for a worker's copy of the vocabulary, and its counts


def pass_memory(table: Sequence[TableFile], size: int, longest: int = 0) -> int:
    """What a task needs beside its table, for that many tokens and the longest row, there or foreseen."""
    return ROW_BYTES * max([BATCH_BYTES, longest, *(part.longest for part in table)]) + TOKEN_BYTES * size


def least_encoding_memory(size: int, longest: int = 0) -> int:
    return LEAST_MEMORY + pass_memory([], size, longest)


def least_memory_from_model(size: int, longest: int = 0) -> int:
    """For a stage that starts from a model."""
    return max(least_learning_memory(size, longest), least_encoding_memory(size, longest))


def chunk_table(
    trainer: Trainer, counts: WeightedCounts, normalizing: words.Normalizing | None
) -> WeightedCounts:
    """The counts with their table of distinct chunks or, under `normalizing`, of BERT's words."""
    counts = trainer.joined(counts)
    if normalizing is None:
        return counts
    words.characters()
    pool, table, folder, other = trainer.pool, counts.table, counts.folder, pass_memory(counts.table, 0)
    sources, _ = pool.over_files("normalizing", _normalize, table, folder, normalizing, other=other)
    parts = pool.over_partitions("words", passes.join, sources, folder, 1, other=other)
    for path in [source.path for source in sources] + [part.path for part in table]:
        path.unlink()
    return counts._replace(table=parts)


def start_from_model(
    trainer: Trainer, counts: WeightedCounts, model: Model, scripts: Scripts | None = None
) -> Rounds:
    """A stage whose first symbols are the model's ids. Byte fallback never merges, so rows are cut there.

    A row is left out if none of its bytes can start a character of the `scripts`.
    """
    tokens, fallback = [token or b"" for token in model.tokens], model.family.fallback_ids(model)
    wanted = np.array([not scripts.first_bytes.isdisjoint(token) for token in tokens]) if scripts else None

    def encode(out: Path) -> list[TableFile]:
        table = counts.table or trainer.joined(counts).table
        with shared_with_workers(model, out) as shared:
            _, parts = trainer.pool.over_files(
                "encoding",
                _encode,
                table,
                out,
                shared,
                fallback,
                wanted,
                other=pass_memory(table, len(tokens)),
            )
        if not counts.table:  # a table that is joined only for this is as large as the text
            remove_tree(counts.folder)
        return [*chain.from_iterable(parts)]

    rounds = Rounds(trainer.folder / "later-merges", trainer.pool, tokens)
    rounds.start(encode)
    return rounds


def count_tokens(pool: WorkerPool, counts: WeightedCounts, model: Model) -> I64:
    """How often each id occurs when the model encodes the text that joined counts stand for."""
    totals, _ = tally_table(pool, counts.table, model, counts.folder)
    for source, entry in zip(counts.sources, counts.entries, strict=True):
        for id, count in entry.get("added", {}).items():
            totals[int(id)] += source.weight * count
    return totals


def tally_table(
    pool: WorkerPool, table: Sequence[TableFile], model: Model, folder: Path
) -> tuple[I64, dict[Path, int]]:
    """The tokens of the text that the table stands for: how many have each id, and how many each file has."""
    totals = np.zeros(len(model.tokens), np.int64)
    other = pass_memory(table, len(totals))
    with shared_with_workers(model, folder) as shared:
        sources, found = pool.over_files("scoring", _tally, table, folder, shared, len(totals), other=other)
    for source in sources:
        totals += passes.load_arrays(source.path)["counts"]
    return totals, dict(chain.from_iterable(found))


def _blocks(*parts: TableFile) -> Iterator[Rows]:
    """A batch's worth of rows at a time."""
    for data, offsets, counts in chain.from_iterable(runs.read_run(part.path) for part in parts):
        for first, last in spans(offsets.astype(np.int64)):
            yield Rows(data[offsets[first] :], offsets[first : last + 1] - offsets[first], counts[first:last])
            advance(int(offsets[last] - offsets[first]))


def _normalize(parts: Sequence[TableFile], memory: int, out: Path, normalizing: words.Normalizing) -> None:
    with counting_into(out, memory) as counter:
        for rows in _blocks(*parts):
            counter.add_rows(words.words_of(rows, normalizing))


def _row_encoder(parts: Sequence[TableFile], memory: int, shared: Path) -> Callable[[Rows], Sequences]:
    """No chunk repeats, but the words in long ones do. Those are cut where no merge crosses, and cached."""
    rules = Rules()
    if sum(part.cells for part in parts) > LONG_ROW * sum(part.rows for part in parts):
        model = worker_model(shared)
        if merges_decide(model):
            rules = Rules(joined=joined_bytes(model.tokens, model.merges))
    encoder = worker_encoder(shared, min(memory, WORD_CACHE) if rules.joined else 0)
    splitter = Splitter(rules, False)

    def encode(rows: Rows) -> Sequences:
        chunks = splitter.split(rows.data[: rows.offsets[-1]], rows.offsets.astype(np.int64))
        ids, ends = encoder.encode(chunks)
        return Sequences(ids, np.r_[0, ends].astype(np.int32), rows.counts)

    return encode


def _cut_at(fallback: I32, ids: U32, offsets: I32, counts: I64) -> Sequences:
    """The stretches of each row that lie between those ids."""
    kept = ~np.isin(ids[: offsets[-1]], fallback)
    opens = np.r_[True, ~kept]
    opens[offsets] = True
    starts = np.flatnonzero(opens[:-1] & kept)
    before = np.r_[np.int32(0), kept.cumsum(dtype=np.int32)]  # how many ids are kept before each place
    left = np.r_[ids[: offsets[-1]][kept], np.zeros(SPARE, np.uint32)]
    return Sequences(
        left, np.r_[before[starts], before[-1]], counts[offsets.searchsorted(starts, "right") - 1]
    )


def _rows_with(wanted: NDArray[np.bool], ids: U32, offsets: I32, counts: I64) -> Sequences:
    """The rows that hold a wanted id."""
    ids, sizes = ids[: offsets[-1]], np.diff(offsets)
    kept = np.diff(np.r_[np.int32(0), wanted[ids].cumsum(dtype=np.int32)][offsets]) > 0
    left = np.r_[ids[kept.repeat(sizes)], np.zeros(SPARE, np.uint32)]
    return Sequences(left, np.r_[0, sizes[kept].cumsum()].astype(np.int32), counts[kept])


def _encode(
    parts: Sequence[TableFile],
    memory: int,
    out: Path,
    shared: Path,
    fallback: I32 | None,
    wanted: NDArray[np.bool] | None,
) -> list[TableFile]:
    encoder = _row_encoder(parts, memory, shared)

    def as_ids(part: TableFile) -> Iterator[Rows]:
        for block in map(encoder, _blocks(part)):
            if fallback is not None:
                block = _cut_at(fallback, *block)
            if wanted is not None:
                block = _rows_with(wanted, *block)
            yield block.rows()

    return [
        passes.write_table_file(out.with_suffix(f".{number}.table"), 4, as_ids(part))
        for number, part in enumerate(parts)
    ]


def _tally(
    parts: Sequence[TableFile], memory: int, out: Path, shared: Path, size: int
) -> list[tuple[Path, int]]:
    encoder, totals, by_file = _row_encoder(parts, memory, shared), np.zeros(size, np.int64), []
    for part in parts:
        before = totals.sum()
        for ids, offsets, counts in map(encoder, _blocks(part)):
            np.add.at(totals, ids, counts.repeat(np.diff(offsets)))
        by_file.append((part.path, int(totals.sum() - before)))
    passes.save_arrays(out, counts=totals)
    return by_file
