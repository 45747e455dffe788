"""Turn rendered conversations into ids, and their marks into a mask.

A batch is encoded whole, with special tokens parsed. Nearly always the tokens' bytes then tile each text, so
running sums say which tokens a span overlaps. A conversation is encoded again on its own if a message spells
a special token, or if the model changes its text.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bpe_scale.chat.marks import BEGIN_BYTE, END_BYTE, MARK_BYTES, TOKEN, TOKEN_BYTE, BadConversation, any_of
from bpe_scale.documents.batch import Mask, joined, offsets_of
from bpe_scale.encoding.encoder import Encoder
from bpe_scale.encoding.missing import MissingByte
from bpe_scale.encoding.offsets import token_spans
from bpe_scale.forks import lazy
from bpe_scale.model.model import Model
from bpe_scale.native.kernels import I64, U32
from bpe_scale.splitting.chunks import Chunks
from bpe_scale.splitting.splitter import Splitter, growth

SCRATCH_PER_BYTE = 40  # copies of the text, and the ids, edges and mask of as many tokens


class MaskedIds(NamedTuple):
    ids: U32
    ends: I64  # how many ids there are up to each conversation's end
    mask: Mask
    faults: dict[int, str]  # the conversations that were left without ids, and why
    dropped_bytes: int


class MaskingEncoder:
    def __init__(self, model: Model, parse_special: bool, encoder: Callable[[], Encoder]) -> None:
        """`encoder` gives the worker's, whose cache may shrink from one batch to the next."""
        self._model, self._parse_special, self._encoder = model, parse_special, encoder
        self._splitter = Splitter(model.splitting, parse_special=True)
        self._special = [token for token in model.rules.added if token.special]
        self._lengths = model.lengths
        self._is_special = np.zeros(len(model.tokens), bool)
        self._is_special[[token.id for token in self._special]] = True
        # Where a marked token may fail to match, counting ids cannot show that a message adds none.
        may_fail = any(t.single_word or (t.normalized and model.rules.metaspace) for t in self._special)
        self._tokens_tile_text = (
            not may_fail and model.family.spans(model, [], self._splitter.split_one(b""), True) is None
        )

    def encode(self, texts: list[bytes]) -> MaskedIds:
        if self._model.rules.metaspace == "sentencepiece":
            texts = [self._space_after_special.sub(rb"\1", text) for text in texts]
        return self._encode_all(texts)

    def _encode_all(self, texts: list[bytes]) -> MaskedIds:
        data, offsets = joined(texts)[:2]
        at = np.flatnonzero(data >= min(MARK_BYTES))
        kinds, places = data[at], at - np.arange(len(at))  # places are in the text without marks
        plain, bounds = data.tobytes().translate(None, MARK_BYTES), offsets - at.searchsorted(offsets)
        encoder, chunks = self._encoder(), self._splitter.split(np.frombuffer(plain, np.uint8), bounds)
        try:
            ids, ends = encoder.encode(chunks, parse_special=True)
        except MissingByte as missing:
            faults = dict.fromkeys(missing.documents, str(missing))
            rest = self._encode_all([b"" if index in faults else text for index, text in enumerate(texts)])
            return rest._replace(faults=faults | rest.faults)
        firsts, edges = np.r_[0, ends], offsets_of(self._lengths[ids])
        regular = (np.diff(edges[firsts]) == np.diff(bounds)) & self._unchanged(chunks, plain, bounds)
        regular &= self._tokens_tile_text
        if not self._parse_special:
            found = np.flatnonzero(self._is_special[ids]).searchsorted(firsts)
            regular &= np.diff(found) == np.diff(at[kinds == TOKEN_BYTE].searchsorted(offsets))
        owners = offsets.searchsorted(at[kinds == BEGIN_BYTE], "right") - 1
        spans = np.stack([places[kinds == BEGIN_BYTE], places[kinds == END_BYTE]])
        spans += (edges[firsts] - bounds)[owners]
        mask = _overlapping(edges[:-1], edges[1:], spans[:, regular[owners]])
        masked = MaskedIds(ids.copy(), ends.copy(), mask, {}, encoder.dropped_bytes(chunks))
        if regular.all():
            return masked
        return self._with_some_redone(masked, texts, np.flatnonzero(~regular).tolist())

    def _unchanged(self, chunks: Chunks, plain: bytes, bounds: I64) -> Mask:
        """For each document, whether splitting left its text as it was."""
        if growth(self._model.rules) == 1:
            return np.ones(len(bounds) - 1, bool)
        sections = np.r_[0, chunks.section_ends[: chunks.sizes.sections]]
        new = sections[np.r_[0, chunks.document_ends[: chunks.sizes.documents]]].tolist()
        text, old = chunks.text[: new[-1]].tobytes(), bounds.tolist()
        return np.array(
            [text[new[i] : new[i + 1]] == plain[old[i] : old[i + 1]] for i in range(len(old) - 1)]
        )

    def _with_some_redone(self, masked: MaskedIds, texts: list[bytes], indices: list[int]) -> MaskedIds:
        ids, masks = np.split(masked.ids, masked.ends[:-1]), np.split(masked.mask, masked.ends[:-1])
        faults = {}
        for index in indices:
            try:
                ids[index], masks[index] = self._encode_one(texts[index])
            except (BadConversation, MissingByte) as fault:
                ids[index], masks[index], faults[index] = ids[index][:0], masks[index][:0], str(fault)
        ends = offsets_of([*map(len, ids)])[1:]
        return MaskedIds(np.concatenate(ids), ends, np.concatenate(masks), faults, masked.dropped_bytes)

    def _encode_one(self, marked: bytes) -> tuple[U32, Mask]:
        spells = not self._parse_special and self._spells_special(marked)
        splitter = self._marked_splitter if spells else self._splitter
        between_marks = re.split(
            b"[%c%c]" % (BEGIN_BYTE, END_BYTE), marked if spells else marked.replace(bytes([TOKEN_BYTE]), b"")
        )
        chunks, edits = splitter.trace(b"".join(between_marks))
        ids = self._encoder().encode_one(chunks, splitter.parse_special)
        if spells:
            added = chunks.section_tokens[: chunks.sizes.sections]
            if self._is_special[added[added >= 0]].sum() != marked.count(TOKEN_BYTE):
                raise BadConversation(
                    "a message spells a special token, and this model cannot keep that apart from the "
                    "template's own. Remove it, or pass --parse-special."
                )
        starts, ends = token_spans(self._model, ids, chunks, edits, splitter.parse_special)
        ends = np.maximum(ends, starts + 1)  # a space that the model put before a text goes with that text
        spans = offsets_of([*map(len, between_marks)])[1:-1].reshape(-1, 2).T
        return np.array(ids, np.uint32), _overlapping(starts, ends, spans)

    def _spells_special(self, marked: bytes) -> bool:
        text = marked.translate(None, bytes([BEGIN_BYTE, END_BYTE])).decode(errors="surrogateescape")
        forms = {text, unicodedata.normalize("NFC", text)} if self._model.rules.nfc else {text}
        return any(not found.startswith(TOKEN) for form in forms for found in self._any_special.findall(form))

    @lazy
    def _any_special(self) -> re.Pattern[str]:
        texts = sorted((token.text for token in self._special), key=len, reverse=True)
        return re.compile(f"{TOKEN}?{any_of(texts)}")

    @lazy
    def _space_after_special(self) -> re.Pattern[bytes]:
        """A .model file puts a space after each special token, and templates spell that very space."""
        texts = b"|".join(re.escape(token.text.encode()) for token in self._special)
        mark = b"" if self._parse_special else bytes([TOKEN_BYTE])
        return re.compile(b"(%b(?:%b)[%c%c]*) " % (mark, texts, BEGIN_BYTE, END_BYTE))

    @lazy
    def _marked_splitter(self) -> Splitter:
        """It finds a special token only behind its mark, which it takes for a part of that token."""
        rules = self._model.splitting
        marked = [replace(t, text=TOKEN + t.text, special=False) for t in rules.added if t.special]
        return Splitter(replace(rules, added=(*rules.added, *marked)), parse_special=False)


def _overlapping(starts: I64, ends: I64, spans: I64) -> Mask:
    """Which tokens overlap a span, as transformers decides it. `spans` is a row of starts and one of ends."""
    mask = np.zeros(len(starts), bool)
    firsts, lasts = ends.searchsorted(spans[0], "right"), starts.searchsorted(spans[1])
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        mask[first:last] = True
    return mask
