"""Turn chunks into ids: the memory and the errors around the kernels in `lookup`."""

import copy
from collections.abc import Callable

import numpy as np

from bpe_scale.execution.budget import MIB
from bpe_scale.native.kernels import I32, I64, U32
from bpe_scale.native.memory import allocate
from bpe_scale.splitting.splitter import Chunks
from bpe_scale.tables.counts import ARENA_BYTES, ENTRIES, Table, add_rows
from bpe_scale.tables.keys import BLOCK, SLOT, new_keys, rehash
from bpe_scale.tokenizer.lookup import (
    INLINE_IDS,
    IS_FULL,
    MOST_GAPS,
    PAUSED,
    Output,
    Vocabulary,
    fill_gaps,
    look_up,
)
from bpe_scale.tokenizer.merger import index_merges, merge_rows, new_merging, rank_grid
from bpe_scale.tokenizer.missing import missing_places, refusal
from bpe_scale.tokenizer.model import Model
from bpe_scale.tokenizer.ranks import token_rows

SCRATCH_PER_BYTE = 17  # at worst: an id for each byte, and the merger's work on one enormous chunk
SLOT_BYTES = 8 * SLOT
ARENA_PER_SLOT = 16  # bytes
MOST_CACHE = 1024 * MIB


class Encoder:
    """For one thread at a time. The cache grows within `cache_size` bytes, and empties when full."""

    def __init__(self, model: Model, cache_size: int) -> None:
        whole = _new_table(1, 0)
        if model.ignore_merges:
            rows = token_rows(model.tokens, [added.id for added in model.rules.added])
            whole = _new_table(2 << len(rows.counts).bit_length(), len(rows.data))
            add_rows(whole, new_keys(), rows, 0)
        merges = index_merges(model.merges, len(model.tokens))
        grid = rank_grid(merges, model.byte_ids)
        self._vocabulary = Vocabulary(merges, model.byte_ids, grid, whole, int(model.drops_missing))
        self._start(cache_size)

    def twin(self, cache_size: int | None = None) -> "Encoder":
        """Another encoder on the same read-only tables, with a cache of its own."""
        twin = copy.copy(self)
        twin._start(self.cache_size if cache_size is None else cache_size)
        return twin

    def encode(self, chunks: Chunks, bos: int = -1, eos: int = -1) -> tuple[U32, I64]:
        """All ids, and how many there are up to each document's end. The next call overwrites both."""
        while self._slots < min(chunks.sizes.chunks, self._most_slots):
            self._make_room()
        self._delimiters[:] = bos, eos
        try:
            count = self._run(chunks)
        finally:
            self._delimiters[:] = -1
        return self._output.ids[:count], self._output.ends[: chunks.sizes.documents]

    def encode_one(self, chunks: Chunks) -> list[int]:
        count = self._run(chunks)
        return self._ids[:count].tolist()

    def dropped_bytes(self, chunks: Chunks) -> int:
        """How many bytes `encode` leaves out of these chunks."""
        return len(missing_places(self._vocabulary.byte_ids, chunks)) if self._vocabulary.drops_missing else 0

    def _run(self, chunks: Chunks) -> int:
        if self._used[IS_FULL]:
            self._make_room()
        if chunks is not self._bound_to:
            self._bind(chunks)
        try:
            while (count := self._look_up()) == PAUSED:
                self._merge()
                self._fill()
        except BaseException:  # Ctrl-C between two kernels
            self._output.place[:] = 0
            raise
        if count < 0:
            raise refusal(self._vocabulary.byte_ids, chunks)
        return count

    def _start(self, cache_size: int) -> None:
        self.cache_size = cache_size
        fitting = min(cache_size, MOST_CACHE) // (SLOT_BYTES + ARENA_PER_SLOT)
        self._most_slots = 1 << max(fitting.bit_length() - 1, 0)
        self._keys = new_keys()
        self._delimiters = np.full(2, -1, np.int32)
        self._sizes = 0, 0
        self._set_cache(self._empty_cache(min(4096, self._most_slots)))

    def _empty_cache(self, slots: int) -> Table:
        return _new_table(slots, ARENA_PER_SLOT * self._most_slots)

    def _set_cache(self, cache: Table) -> None:
        self._cache, self._slots, self._used = cache, len(cache.slots) // SLOT, cache.used.data
        self._bound_to: Chunks | None = None
        self._look_up: Callable[[], int] = int  # these two let go of the old arrays
        self._fill: Callable[[], int] = int

    def _make_room(self) -> None:
        old, arena, used = self._cache
        slots = min(4 * self._slots, self._most_slots)
        fits = (slots + self._slots) * SLOT_BYTES + used[ARENA_BYTES] <= self.cache_size
        if slots > self._slots and fits and (not used[IS_FULL] or 2 * used[ENTRIES] >= self._slots):
            used[IS_FULL] = 0
            self._set_cache(Table(allocate(SLOT * slots, np.int64), arena, used))
            rehash(old, self._cache.slots)
        else:
            self._set_cache(self._empty_cache(slots))

    def _bind(self, chunks: Chunks) -> None:
        size, documents = len(chunks.text), len(chunks.document_ends)
        if self._sizes != (size, documents):
            self._output = _new_output(size, documents, self._delimiters)
            self._sizes, self._ids = (size, documents), self._output.ids.data
        self._look_up = look_up.bind(self._vocabulary, self._cache, self._keys, chunks, self._output)
        self._merge = merge_rows.bind(self._vocabulary.merges, self._output.missed)
        self._fill = fill_gaps.bind(self._cache, chunks, self._output)
        self._bound_to = chunks


def _new_output(size: int, documents: int, delimiters: I32) -> Output:
    gaps = MOST_GAPS + BLOCK + 1
    return Output(
        ids=allocate(size + 2 * documents + 32, np.uint32),
        ends=allocate(documents, np.int64),
        delimiters=delimiters,
        place=np.zeros(6, np.int64),
        gaps=allocate(3 * gaps, np.int64),
        missed=new_merging(allocate(size + INLINE_IDS, np.uint32), allocate(gaps, np.int32), allocate),
        origins=allocate(4 * gaps, np.int64),
    )


def _new_table(slots: int, arena: int) -> Table:
    return Table(allocate(SLOT * slots, np.int64), allocate(arena, np.uint8), np.zeros(3, np.int64))
