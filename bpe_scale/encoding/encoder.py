"""Turn chunks into ids: the memory around the kernels of `cache`, which explains the steps."""

import copy
import sys
from array import array
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise

import numpy as np

from bpe_scale.encoding import cache
from bpe_scale.encoding.cache import PAUSED, Delimiters, Encoded, Gap, Misses, Pending, ResumePoint
from bpe_scale.encoding.missing import missing_places, refusal
from bpe_scale.encoding.offsets import sections
from bpe_scale.model.model import MissHandler, Model, Pipeline
from bpe_scale.native.kernels import I64, U32
from bpe_scale.native.records import Records, allocate
from bpe_scale.native.tables.table import BLOCK, SLOT_BYTES, HashTable, Key, Slot, new_keys, new_table
from bpe_scale.splitting.chunks import ORDINARY, Chunks

ARENA_PER_SLOT = 16  # bytes
MOST_CACHE = 1 << 30
FIRST_SLOTS = 4096
NEAR_SLOTS = 1 << 18  # a larger cache is slower to probe and to touch, so only much text repays it


class Encoder:
    """For one thread at a time. The cache grows within `cache_size` bytes, and then replaces entries."""

    def __init__(self, model: Model, cache_size: int) -> None:
        self._byte_ids, self._drops_missing = model.byte_ids, model.drops_missing
        self._miss_handler = self._parsing_handler = model.family.miss_handler(model)
        self._plain_handler = without_special_ids(model, self._parsing_handler)
        self._has_modes = self._plain_handler is not self._parsing_handler
        self._start(cache_size)

    def twin(self, cache_size: int | None = None) -> "Encoder":
        """Another encoder on the same read-only tables, with a cache of its own."""
        twin = copy.copy(self)
        twin._start(self.cache_size if cache_size is None else cache_size)
        return twin

    def encode(
        self, chunks: Chunks, bos: int = -1, eos: int = -1, parse_special: bool = False
    ) -> tuple[U32, I64]:
        """All ids, and how many there are up to each document's end. The next call overwrites both.

        `parse_special` is what the splitter was told.
        """
        if self._has_modes:
            self._set_mode(parse_special)
        while len(self._cache.slots) < min(chunks.sizes.chunks, NEAR_SLOTS, self._most_slots):
            self._grow()
        self._delimiters.bos, self._delimiters.eos = bos, eos
        try:
            count = self._run(chunks)
        finally:
            self._delimiters.bos = self._delimiters.eos = -1
        return self._out.ids[:count], self._out.ends[: chunks.sizes.documents]

    def encode_one(self, chunks: Chunks, parse_special: bool = False) -> list[int]:
        if self._has_modes:
            self._set_mode(parse_special)
        count = self._run(chunks)
        return self._ids[:count].tolist()

    def dropped_bytes(self, chunks: Chunks) -> int:
        """How many bytes `encode` leaves out of these chunks."""
        return len(missing_places(self._byte_ids, chunks)) if self._drops_missing else 0

    def _run(self, chunks: Chunks) -> int:
        if chunks is not self._bound_to:
            self._bind(chunks)
        try:
            while (count := self._look_up()) == PAUSED:
                if self._encode_misses():
                    raise refusal(self._byte_ids, chunks)
                self._fill_gaps()
                if self._used.entries > self._grows_at:
                    self._grow()
                    self._bind(chunks)
        except BaseException:  # also Ctrl-C between two kernels
            resume = self._out.resume
            resume.document = resume.section = resume.chunk = resume.written = 0
            raise
        return count

    def _set_mode(self, parse_special: bool) -> None:
        """For the rare model that gives a chunk other ids in each mode. The cache holds those of one."""
        handler = self._parsing_handler if parse_special else self._plain_handler
        if handler is not self._miss_handler:
            self._start(self.cache_size)
            self._miss_handler = handler

    def _start(self, cache_size: int) -> None:
        self.cache_size = cache_size
        fitting = min(cache_size, MOST_CACHE) // (SLOT_BYTES + ARENA_PER_SLOT)
        self._most_slots = 1 << max(fitting.bit_length() - 1, 1)
        self._keys, self._delimiters, self._capacity = new_keys(), Delimiters(-1, -1), (0, 0)
        self._set_cache(new_table(min(FIRST_SLOTS, self._most_slots), ARENA_PER_SLOT * self._most_slots))

    def _set_cache(self, table: HashTable) -> None:
        self._cache, self._used = table, table.used
        slots = len(table.slots)
        entries = slots // 2 if slots < NEAR_SLOTS else 2 * slots
        self._grows_at = entries if slots < self._most_slots else sys.maxsize
        self._bound_to: Chunks | None = None
        self._look_up: Callable[[], int] = int  # these two let go of the old arrays
        self._fill_gaps: Callable[[], int] = int

    def _grow(self) -> None:
        """Keep the entries if the old and new slots fit side by side."""
        old = self._cache
        slots = Records(
            Slot, min(len(old.slots) * (4 if len(old.slots) < NEAR_SLOTS else 2), self._most_slots)
        )
        arena_bytes = min(old.used.arena_bytes, len(old.arena))
        if (len(slots) + len(old.slots)) * SLOT_BYTES + arena_bytes <= self.cache_size:
            cache.rehash(old.slots, slots)
        self._set_cache(old._replace(slots=slots))

    def _bind(self, chunks: Chunks) -> None:
        self._bound_to = None
        capacity = len(chunks.text), len(chunks.document_ends)
        if self._capacity != capacity:
            self._out = _new_encoded(*capacity, self._delimiters)
            self._encode_misses = self._miss_handler(self._out.misses)
            self._capacity, self._ids = capacity, self._out.ids.data
        self._look_up = cache.look_up.bind(self._cache, self._keys, chunks, self._out)
        self._fill_gaps = cache.fill_gaps.bind(self._cache, self._out)
        self._bound_to = chunks


class PipelineEncoder(Encoder):
    """Hands each section of text to a family's pipeline. It has no cache, and no limit on the ids."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._drops_missing, self.cache_size = pipeline, False, 0

    def twin(self, cache_size: int | None = None) -> "Encoder":
        return self

    def encode(
        self, chunks: Chunks, bos: int = -1, eos: int = -1, parse_special: bool = False
    ) -> tuple[U32, I64]:
        encoded = self._sections(chunks, parse_special)
        ids, ends = array("I"), []
        before, after = ([] if id < 0 else [id] for id in (bos, eos))
        for first, last in pairwise([0, *chunks.document_ends[: chunks.sizes.documents].tolist()]):
            if last > first:
                ids.extend(chain(before, *islice(encoded, last - first), after))
            ends.append(len(ids))
        return np.frombuffer(ids, np.uint32), np.array(ends, np.int64)

    def encode_one(self, chunks: Chunks, parse_special: bool = False) -> list[int]:
        return [*chain.from_iterable(self._sections(chunks, parse_special))]

    def _sections(self, chunks: Chunks, parse_special: bool) -> Iterator[list[int]]:
        for start, end, token in sections(chunks):
            text = chunks.text[start:end].tobytes()
            yield self._pipeline.encode(text, parse_special) if token == ORDINARY else [token]


def new_encoder(model: Model, cache_size: int) -> Encoder:
    pipeline = model.family.pipeline()
    return PipelineEncoder(pipeline) if pipeline else Encoder(model, cache_size)


def _new_encoded(size: int, documents: int, delimiters: Delimiters) -> Encoded:
    gaps = cache.MOST_GAPS + BLOCK + 1
    starts, offsets = allocate(gaps, np.int32), allocate(gaps, np.int32)
    text, ids = allocate(size, np.uint8, huge=False), allocate(size, np.uint32, huge=False)
    return Encoded(
        ids=allocate(size + 2 * documents + 2 * cache.STRIDE, np.uint32),
        ends=allocate(documents, np.int64),
        delimiters=delimiters,
        resume=ResumePoint(),
        gaps=Records(Gap, gaps),
        misses=Misses(Pending(), text, starts, ids, offsets),
        missed_keys=Records(Key, gaps),
    )


def without_special_ids(model: Model, handler: MissHandler) -> MissHandler:
    """Keep text from becoming a special id in a model whose own vocabulary leads to one.

    A trainer that saw "</s>" in its corpus may have learned it, under the id of the special token. Wherever
    merging ends in such an id, we write the tokens that it was made from, and every other id stays as it is.
    WordPiece matches its words without those tokens. `tokenizers_backend.py` does the same for its models.
    Nearly all models cannot reach a special id, and keep their handler.
    """
    if (plain := model.family.without_special(model)) != model.family:
        return plain.miss_handler(model)
    if not (spellings := _ordinary_spellings(model)):
        return handler
    lengths = np.ones(len(model.tokens), np.int32)
    lengths[[*spellings]] = [*map(len, spellings.values())]

    def bind(misses: Misses) -> Callable[[], int]:
        encode = handler(misses)

        def encode_and_respell() -> int:
            if failed := encode():
                return failed
            offsets = misses.offsets[: misses.pending.misses + 1]
            ids = misses.ids[: offsets[-1]]
            if np.isin(ids, [*spellings]).any():
                respelled = [part for id in ids.tolist() for part in spellings.get(id, [id])]
                offsets[:] = np.r_[0, lengths[ids].cumsum()][offsets]
                misses.ids[: len(respelled)] = respelled
            return 0

        return encode_and_respell

    return bind


def _ordinary_spellings(model: Model) -> dict[int, list[int]]:
    """For each special id that text can reach, other ids with the same bytes, and no more ids than bytes."""
    special = {token.id: token for token in model.rules.added if token.special}
    if not special or not len(model.merges):
        return {}
    making = model.merges[np.isin(model.merges[:, 2], [*special])]
    parts = {made: [left, right] for left, right, made in making.tolist()}
    for id, token in special.items():
        fallback = model.byte_ids[[*(model.tokens[id] or b"")]].tolist()
        if len(token.text) == 1 and min(fallback, default=-1) >= 0 and not special.keys() & fallback:
            parts.setdefault(id, fallback)

    def spelled(id: int) -> list[int]:
        return [each for part in parts[id] for each in spelled(part)] if id in parts else [id]

    return {id: spelled(id) for id in parts}
