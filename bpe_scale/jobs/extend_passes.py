"""The passes that `extend` makes over a table of distinct chunks or words, and their tasks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bpe_scale.corpus.batch import BATCH_BYTES, spans
from bpe_scale.counting import runs
from bpe_scale.counting.counter import Counter
from bpe_scale.execution.progress import advance
from bpe_scale.learning import passes
from bpe_scale.learning.passes import TableFile
from bpe_scale.learning.workers import WorkerPool
from bpe_scale.native.kernels import I32, I64, U32
from bpe_scale.splitting.rules import Rules
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.tables.counts import Rows
from bpe_scale.tokenizer.families.wordpiece import matching, words
from bpe_scale.tokenizer.snapshot import worker_encoder

ROW_BYTES = words.SCRATCH_PER_BYTE  # for each byte of a block; encoding one needs less than normalizing it
TOKEN_BYTES = 300  # for a worker's copy of the vocabulary, and its counts

Encode = Callable[[Rows], tuple[U32, I32]]  # the ids of all the rows, and each row's offset in them


class Shared(NamedTuple):
    """A vocabulary as workers get it."""

    open: Callable[[Path], Encode]
    path: Path
    size: int


def open_model(path: Path) -> Encode:
    encoder, splitter = worker_encoder(path, 0), Splitter(Rules(), False)  # no chunk repeats, so no cache

    def encode(rows: Rows) -> tuple[U32, I32]:
        chunks = splitter.split(rows.data[: rows.offsets[-1]], rows.offsets.astype(np.int64))
        ids, ends = encoder.encode(chunks)
        return ids, np.r_[0, ends].astype(np.int32)

    return encode


def open_pieces(path: Path) -> Encode:
    saved = passes.load_arrays(path)
    unknown = int(saved.pop("unknown"))
    return partial(matching.match, matching.index_pieces(Rows(**saved), unknown))


def pass_memory(longest: int, size: int) -> int:
    """What a task needs beside its table, for rows of up to `longest` bytes and that many tokens."""
    return ROW_BYTES * max(longest, BATCH_BYTES) + TOKEN_BYTES * size


def normalize_table(
    pool: WorkerPool, table: Sequence[TableFile], normalizing: words.Normalizing, folder: Path
) -> list[TableFile]:
    """BERT's distinct words, in place of a table of chunks."""
    words.characters()
    other = pass_memory(_longest(table), 0)
    sources, _ = pool.over_files(
        "normalizing", partial(_normalize, normalizing), table, folder, folder, other
    )
    parts = pool.over_partitions("words", passes.join, sources, folder, 1, other=other)
    for path in [source.path for source in sources] + [part.path for part in table]:
        path.unlink()
    return parts


def encode_table(
    pool: WorkerPool, table: Sequence[TableFile], shared: Shared, folder: Path
) -> list[TableFile]:
    """The table as ids, for the learner."""
    other = pass_memory(_longest(table), shared.size)
    _, parts = pool.over_files("encoding", partial(_encode, shared), table, shared.path, folder, other)
    return [*chain.from_iterable(parts)]


def count_tokens(pool: WorkerPool, table: Sequence[TableFile], shared: Shared, folder: Path) -> I64:
    """How often each id occurs in the text that the table stands for."""
    other = pass_memory(_longest(table), shared.size)
    sources, _ = pool.over_files("scoring", partial(_count, shared), table, shared.path, folder, other)
    counts = np.zeros(shared.size, np.int64)
    for source in sources:
        counts += passes.load_arrays(source.path)["counts"]
    return counts


def _longest(table: Sequence[TableFile]) -> int:
    return max(part.longest for part in table)


def _blocks(*parts: TableFile) -> Iterator[Rows]:
    """A batch's worth of rows at a time."""
    for data, offsets, counts in chain.from_iterable(runs.read_run(part.path) for part in parts):
        for first, last in spans(offsets.astype(np.int64)):
            yield Rows(data[offsets[first] :], offsets[first : last + 1] - offsets[first], counts[first:last])
            advance(int(offsets[last] - offsets[first]))


def _normalize(
    normalizing: words.Normalizing, parts: Sequence[TableFile], _: Path, memory: int, out: Path
) -> None:
    with runs.write_run(out) as sink:
        counter = Counter(memory, sink)
        for rows in _blocks(*parts):
            counter.add_rows(words.words_of(rows, normalizing))
        counter.spill()


def _encode(shared: Shared, parts: Sequence[TableFile], given: Path, _: int, out: Path) -> list[TableFile]:
    encode = shared.open(given)

    def as_ids(rows: Rows) -> Rows:
        ids, offsets = encode(rows)
        return Rows(ids.view(np.uint8), 4 * offsets, rows.counts)

    return [
        passes.write_table_file(out.with_suffix(f".{number}.table"), 4, map(as_ids, _blocks(part)))
        for number, part in enumerate(parts)
    ]


def _count(shared: Shared, parts: Sequence[TableFile], given: Path, _: int, out: Path) -> None:
    encode, counts = shared.open(given), np.zeros(shared.size, np.int64)
    for rows in _blocks(*parts):
        ids, offsets = encode(rows)
        np.add.at(counts, ids, rows.counts.repeat(np.diff(offsets)))
    passes.save_arrays(out, counts=counts)
