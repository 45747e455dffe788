"""Apply `Rules` to batches of documents: a fixed list of kernels over reusable arrays."""

import functools
from collections.abc import Callable
from itertools import chain, pairwise

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported, lazy
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native import reuse
from bpe_scale.native.kernels import I32, I64, U8
from bpe_scale.native.records import Records, allocate
from bpe_scale.splitting import metaspace
from bpe_scale.splitting.added import Trie, build_trie, cut_at_added
from bpe_scale.splitting.alphabet import ALPHABET
from bpe_scale.splitting.chunks import (
    PADDING,
    Chunks,
    Edit,
    Sizes,
    StepBuffers,
    open_documents,
    prefix_spaces,
)
from bpe_scale.splitting.normalize import MOST_GROWTH, load_nfc_tables, normalize
from bpe_scale.splitting.pattern.compiled import compile_pattern
from bpe_scale.splitting.pattern.masks import scan_masks
from bpe_scale.splitting.pattern.scan import CONTINUATION, scan, scan_bytes
from bpe_scale.splitting.styles import new_scanner, style_of
from bpe_scale.splitting.utf8 import INVALID

# Three arrays of bytes and three of int32, if every byte is a section. Multiply by `growth`.
SCRATCH_PER_BYTE = 3 * 1 + 3 * 4
LEAST_CAPACITY = 1 << 12
KEPT_CAPACITY = 1 << 22  # larger arrays are given back once a much smaller text comes
MOST_CAPACITY = (1 << 31) - 2 * PADDING

Step = Callable[[], int]


def growth(rules: Rules) -> int:
    """How many times longer a text can become under these rules."""
    return (MOST_GROWTH if rules.nfc else 1) * (2 if rules.prefix_space is not None or rules.metaspace else 1)


def _bytes_of(text: str) -> bytes:
    """A token may hold a byte that no text has, spelled as a surrogate. Chats mark special tokens so."""
    return text.encode(errors="surrogateescape")


def in_nfc(text: str) -> bytes:
    if text.isascii():
        return text.encode()
    chunks = Splitter(Rules(nfc=True), False).split_one(_bytes_of(text))
    return chunks.text[: chunks.section_ends[0]].tobytes()


def _sought(token: AddedToken, rules: Rules) -> bytes:
    """The text to look for. As in `tokenizers`, a normalized token goes through the normalizer itself."""
    if token.normalized and token.text and rules.metaspace in metaspace.IN_NORMALIZER:
        return _bytes_of(" " * (rules.metaspace == "prepend") + token.text.replace(metaspace.MARK, " "))
    return in_nfc(token.text) if token.normalized and rules.nfc else _bytes_of(token.text)


@functools.lru_cache(8)
def _build_tries(rules: Rules, parse_special: bool) -> list[Trie | None]:
    """For the added tokens that are not normalized, and for those that are."""
    tries = []
    for normalized in (False, True):
        tokens = {_sought(token, rules): token for token in rules.added if token.normalized == normalized}
        tokens.pop(b"", None)
        wanted = any(parse_special or not token.special for token in tokens.values())
        tries.append(build_trie(tokens, parse_special) if wanted else None)
    return tries


class Splitter:
    """Turns documents into `Chunks`, which the next call overwrites. It serves one thread at a time."""

    def __init__(self, rules: Rules, parse_special: bool) -> None:
        self.rules, self.parse_special = rules, parse_special
        self._sizes = range(0)  # the texts that the arrays suit

    @lazy
    def _tries(self) -> list[Trie | None]:
        return _build_tries(self.rules, self.parse_special)

    def load(self) -> None:
        """Get the patterns' tables ready. Call this before forking workers, so that they share them."""
        self._resize(0, 1)

    def split(self, data: U8, offsets: I64) -> Chunks:
        """Document i is data[offsets[i] : offsets[i + 1]]; the offsets run from 0 to len(data)."""
        size, documents = len(data), len(offsets) - 1
        if size not in self._sizes or documents > len(self._document_ends):
            self._resize(size, documents)
        while True:
            self._chunks.text[:size] = data
            self._chunks.document_ends[:documents] = offsets[1:]
            if self._run(documents):
                return self._chunks

    def split_one(self, text: bytes) -> Chunks:
        size = len(text)
        if size not in self._sizes:
            self._resize(size, 1)
        while True:
            self._text[:size] = text
            self._document_ends[0] = size
            if self._run(1):
                return self._chunks

    def trace(self, text: bytes) -> tuple[Chunks, list[I32]]:
        """As split_one, and also, for each step that changed the text, a row for each of its `Edit`s."""
        chunks = self.split_one(text)  # after this the arrays are large enough
        logs = []
        if growth(self.rules) > 1:
            edits = Records(Edit, np.empty(4 * MOST_GROWTH * len(text), np.int32))
            self._text[: len(text)], self._document_ends[0] = text, len(text)
            for step in self._bind(chunks, self._scratch._replace(edits=edits)):
                chunks.sizes.edits = 0
                step()
                if chunks.sizes.edits:
                    logs.append(edits.array[: chunks.sizes.edits].view(np.int32).reshape(-1, 4).copy())
        return chunks, logs

    def _run(self, documents: int) -> bool:
        """False if the text outgrew the arrays, which are then larger and empty."""
        self._in_use.documents = documents
        for step in self._steps:
            if needed := step():
                self._resize(needed, documents)
                return False
        return True

    def _resize(self, size: int, documents: int) -> None:
        if size > MOST_CAPACITY:
            raise BpeError(f"A text of {size:,} bytes is too long to split at once. Cut it into documents.")
        self._sizes = range(0)
        capacity = min(max(2 * size, LEAST_CAPACITY), MOST_CAPACITY)  # untouched pages cost nothing
        length = capacity + PADDING
        text, spare_text, states = (allocate(length, np.uint8, huge=False) for _ in range(3))
        starts, section_ends, section_tokens = (allocate(length, np.int32, huge=False) for _ in range(3))
        document_ends = allocate(max(2 * documents, LEAST_CAPACITY), np.int32)
        self._chunks = Chunks(text, starts, section_ends, section_tokens, document_ends, Sizes())
        self._scratch = StepBuffers(spare_text, states, Records(Edit, np.empty(0, np.int32)))
        self._in_use = self._chunks.sizes
        self._steps = self._bind(self._chunks, self._scratch)
        # A memoryview is several times quicker than an array to store one item in.
        self._text, self._document_ends = text.data, document_ends.data
        self._sizes = range(capacity // 16 if capacity > KEPT_CAPACITY else 0, capacity + 1)

    def _bind(self, chunks: Chunks, scratch: StepBuffers) -> list[Step]:
        rules, (raw, normalized) = self.rules, self._tries
        steps = [open_documents.bind(chunks)]
        if raw:
            steps.append(cut_at_added.bind(raw, chunks))
        if rules.nfc:
            steps.append(normalize.bind(load_nfc_tables(), chunks, scratch))
        if normalized:
            steps.append(cut_at_added.bind(normalized, chunks))
        if rules.metaspace:
            replace = metaspace.replace_marks.bind(chunks, scratch, metaspace.PREFIXES[rules.metaspace])
            if normalized and rules.metaspace in metaspace.IN_NORMALIZER:
                steps.insert(-1, replace)  # before the cut at normalized tokens
            else:
                steps.append(replace)
        if rules.joined:
            steps.append(metaspace.cut_between.bind(metaspace.cut_table(rules.joined), chunks))
        later = [_pattern_step(pattern, chunks, scratch) for pattern in rules.patterns]
        if rules.prefix_space is not None:
            later.insert(rules.prefix_space, prefix_spaces.bind(chunks, scratch))
        return steps + later + [_byte_step(pattern, chunks, scratch) for pattern in rules.byte_patterns]


def splitter_for_task(rules: Rules, parse_special: bool) -> Splitter:
    """The last task's, if it suits. Its arrays shrink with the first batch if they are too large."""
    left = reuse.take("splitter")
    suits = left and left.parse_special == parse_special and left.rules == rules
    splitter: Splitter = left if suits else Splitter(rules, parse_special)
    reuse.leave("splitter", splitter)
    return splitter


def _pattern_step(pattern: str, chunks: Chunks, scratch: StepBuffers) -> Step:
    if style := style_of(pattern):
        return scan_masks.bind(new_scanner(style, scratch), chunks)
    compiled = compile_pattern(pattern)
    return scan.bind(compiled, chunks, scratch) if compiled else functools.partial(_match, pattern, chunks)


def _byte_step(pattern: str, chunks: Chunks, scratch: StepBuffers) -> Step:
    compiled, points = compile_pattern(pattern), np.array([*map(ord, ALPHABET)])
    assert compiled
    columns = np.where(points < CONTINUATION, points, compiled.column_of[points]).astype(np.uint8)
    return scan_bytes.bind(compiled, columns, chunks, scratch)


def _match(pattern: str, chunks: Chunks) -> int:
    """The step that splits each chunk by a pattern that only `regex` can run."""
    regex = imported("regex")
    matches, text, starts = regex.compile(pattern).finditer, chunks.text.data, chunks.starts.data
    found = 0
    for start, end in pairwise(chunks.starts[: chunks.sizes.chunks + 1].copy().data):
        exact = str(text[start:end], "utf-8", "surrogateescape")  # one character for each invalid byte
        done = 0
        edges = (edge for match in matches(INVALID.sub("\ufffd", exact)) for edge in match.span())
        for edge in chain(edges, [len(exact)]):
            if edge > done:
                starts[found] = start
                start += len(exact[done:edge].encode("utf-8", "surrogateescape"))
                found, done = found + 1, edge
        starts[found] = end
    chunks.sizes.chunks = found
    return 0
