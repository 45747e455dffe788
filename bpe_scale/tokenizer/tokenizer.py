"""The `Tokenizer` class: a model, and the splitters, encoders and decoders that apply it.

`formats` is imported on first use, so that importing the class loads only what encoding needs.
"""

import os
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bpe_scale.documents.batch import Batch, batches_of, to_utf8
from bpe_scale.documents.iterables import documents_of
from bpe_scale.encoding.decoder import Decoder, DecodeStream, Ids, listed
from bpe_scale.encoding.encoder import Encoder, new_encoder
from bpe_scale.encoding.gc_pause import without_collections
from bpe_scale.encoding.missing import REMEDY, MissingByte
from bpe_scale.encoding.offsets import in_characters, token_spans
from bpe_scale.errors import BpeError
from bpe_scale.forks import lazy, no_fork
from bpe_scale.keywords import naming_keywords
from bpe_scale.model.model import Model, model_from_state, state_of
from bpe_scale.native.kernels import I64, U32
from bpe_scale.pickles import reduced
from bpe_scale.settings import END_OF_TEXT, PathLike, PatternOptions, parse_size
from bpe_scale.splitting.patterns import resolve
from bpe_scale.splitting.splitter import Splitter
from bpe_scale.store.buckets import address_of, output_path, stored_path
from bpe_scale.tokenizer.arguments import checked_path, model_of
from bpe_scale.tokenizer.batching import BatchSlice, SharedInts, Slicer, as_flat, as_lists
from bpe_scale.tokenizer.threads import map_in_order

CACHE_SIZE = 64 << 20

Text = str | bytes


class _Lane(NamedTuple):
    """What one call works with."""

    plain: Splitter
    parsing: Splitter  # finds special tokens too
    encoder: Encoder


class Tokenizer:
    """A tokenizer of any family. Threads and forked processes may share it, and it pickles.

    Get one from `Tokenizer.load` or `train_tokenizer`.
    """

    def __init__(self, model: Model, cache_size: int | str = CACHE_SIZE) -> None:
        if not isinstance(model, Model):
            raise BpeError(f"Tokenizer() cannot take {reprlib.repr(model)}. Call Tokenizer.load(path).")
        if isinstance(cache_size, str):
            cache_size = 0 if cache_size == "0" else parse_size(cache_size, "cache_size")
        if not isinstance(cache_size, Integral) or cache_size < 0:
            raise BpeError(f"cache_size is {cache_size!r}. Give a number of bytes, or 0 for no cache.")
        self._model: Model = model
        self._cache_size: int = int(cache_size)
        # A call takes a lane and puts it back. Both are atomic, so there is no lock for a fork to strand.
        # A call that is interrupted drops its lane, which may be half way through a change.
        self._idle: list[_Lane] = []
        self._source: str | None = None  # where it was loaded from or first saved, for exports to name

    @classmethod
    @naming_keywords
    def load(
        cls,
        source: PathLike,
        *,
        pattern: str | None = None,
        regex: str | None = None,
        cache_size: int | str = CACHE_SIZE,
        drop_missing_bytes: bool = False,
    ) -> "Tokenizer":
        """Read a folder, a file of any supported format or hf://owner/name.

        `pattern` or `regex` is for formats that store none. `cache_size` is the most bytes that each
        encoding thread spends on remembering chunks; 0 turns that off. A byte that the model has no token
        for is an error, unless `drop_missing_bytes` leaves it out as the tokenizers library does.
        """
        patterns = resolve(PatternOptions(pattern=pattern, regex=regex))
        tokenizer = cls(model_of(checked_path(source), patterns, drop_missing_bytes), cache_size)
        name = os.fspath(source)
        tokenizer._source = name if name.startswith("hf:") else address_of(stored_path(name))
        return tokenizer

    @naming_keywords
    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder that `load` and transformers read, and so does the library that owns its format."""
        with no_fork():
            from bpe_scale.formats.folder import save_model

        save_model(self._model, path := output_path(checked_path(folder), "The folder"), overwrite)
        self._source = self._source or address_of(path)

    def encode(self, text: Text, *, parse_special: bool = False, add_special: bool = False) -> list[int]:
        """A special token's text is ordinary text, unless `parse_special` is set.

        `add_special` applies the model's post-processor, which may add a BOS, or [CLS] and [SEP].
        """
        if add_special:
            return [*self._model.before, *self.encode(text, parse_special=parse_special), *self._model.after]
        lane = self._take_lane()  # not `_lane`, which would add a third to the time of a sentence
        try:
            splitter = lane.parsing if parse_special else lane.plain
            ids = lane.encoder.encode_one(splitter.split_one(to_utf8(text)), parse_special)
        except BpeError as refusal:
            self._refused(lane, refusal)
            raise
        self._idle.append(lane)
        return ids

    def encode_batch(
        self,
        texts: Iterable[Text | None],
        *,
        parse_special: bool = False,
        add_special: bool = False,
        workers: int | None = None,
    ) -> list[list[int]]:
        """The ids of each text. None, and any other mark of a missing value, counts as an empty text.

        A large input is shared among `workers` threads. The default is the usable cores, up to 16, but one
        thread in a worker process or while another call uses the cores. The ids do not depend on it.
        """
        items = texts.tolist() if hasattr(texts, "tolist") else texts  # quicker than iterating over a column
        batches = batches_of(documents_of(items, "a list of str or bytes, or call encode"))

        def collect() -> list[list[int]]:
            with self._encoded(batches, parse_special, add_special, workers) as encoded:
                return as_lists(encoded, lambda: self._ints)

        # A generator runs the caller's own code, which may need the collector.
        return without_collections(collect) if isinstance(items, list | tuple) else collect()

    def encode_arrow(
        self,
        column: Any,
        *,
        parse_special: bool = False,
        add_special: bool = False,
        workers: int | None = None,
    ) -> Any:
        """A list<uint32> array from an Arrow array or chunked array of text. A null counts as empty.

        `workers` is as in `encode_batch`.
        """
        with no_fork():
            import pyarrow as pa

            from bpe_scale.documents.columns import coalesced, column_batches

        if not isinstance(column, pa.Array | pa.ChunkedArray):
            raise BpeError(
                f"The column is of type {type(column).__name__}. "
                'Give an Arrow array such as table["text"], or call encode_batch.'
            )
        with self._encoded(coalesced(column_batches(column)), parse_special, add_special, workers) as encoded:
            flat, offsets = as_flat(encoded, column.nbytes // 2)
        values = pa.Array.from_buffers(pa.uint32(), len(flat), [None, pa.py_buffer(flat)])
        buffers = [None, pa.py_buffer(offsets)]
        return pa.Array.from_buffers(pa.list_(pa.uint32()), len(column), buffers, children=[values])

    def encode_with_offsets(
        self, text: Text, *, parse_special: bool = False, add_special: bool = False
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and for each the (start, end) in `text`: characters of a str, bytes of bytes.

        What `add_special` adds has (0, 0).
        """
        utf8 = to_utf8(text)
        with self._lane() as lane:
            chunks, logs = (lane.parsing if parse_special else lane.plain).trace(utf8)
            ids = lane.encoder.encode_one(chunks, parse_special)
            starts, ends = token_spans(self._model, ids, chunks, logs, parse_special)
        if isinstance(text, str):
            starts, ends = in_characters(text, utf8, starts, ends)
        before, after = (self._model.before, self._model.after) if add_special else ((), ())
        spans = list(zip(starts.tolist(), ends.tolist(), strict=True))
        return [*before, *ids, *after], [(0, 0)] * len(before) + spans + [(0, 0)] * len(after)

    def tokenize(self, text: Text, *, parse_special: bool = False, add_special: bool = False) -> list[str]:
        """The tokens as the model's files spell them, such as ["Hello", "ĠWorld"] or ["▁Hello"]."""
        model, added = self._model, self._added_texts
        ids = self.encode(text, parse_special=parse_special, add_special=add_special)
        return [added.get(id) or model.family.spell(model, id) for id in ids]

    def token_to_id(self, token: str) -> int | None:
        """The id of a token that is spelled as `tokenize` gives it, or None if there is no such token."""
        return self._ids_by_spelling.get(token)

    def decode(self, ids: Ids, *, skip_special: bool = False) -> str:
        """Bytes that are not valid UTF-8 become U+FFFD."""
        return (self._skipping_decoder if skip_special else self._decoder).decode_text(ids)

    def decode_bytes(self, ids: Ids, *, skip_special: bool = False) -> bytes:
        return (self._skipping_decoder if skip_special else self._decoder).decode(ids)

    def decode_batch(self, rows: Iterable[Ids], *, skip_special: bool = False) -> list[str]:
        decoder = self._skipping_decoder if skip_special else self._decoder
        texts = decoder.decode_rows(listed(rows, "The rows", "lists of ids"))
        return [text.decode("utf-8", "replace") for text in texts]

    def stream(self, prompt_ids: Ids = (), *, skip_special: bool = False) -> DecodeStream:
        """A decoder that takes one id at a time: call `step(id)` for each, and then `finish()`.

        Give the `prompt_ids` that those ids continue, or a model may drop their first space.
        """
        stream = DecodeStream(self._decoder, {*self.special_tokens.values()} if skip_special else ())
        for id in listed(prompt_ids, "The prompt's ids", "a list of whole numbers"):
            stream.step(id)
        return stream

    def to_tiktoken(self) -> Any:
        """A `tiktoken.Encoding` that gives the same ids. It is refused where there can be none."""
        with no_fork():
            from bpe_scale.formats.tiktoken.rank_file import to_encoding

        return to_encoding(self._model)

    @lazy
    def merges(self) -> list[tuple[bytes, bytes]]:
        """Each merge's left and right token, the first to apply first."""
        return [(self.vocab[left], self.vocab[right]) for left, right, _ in self._model.merges.tolist()]

    @lazy
    def vocab(self) -> dict[int, bytes]:
        """What each id decodes to, added tokens included."""
        return {id: token for id, token in enumerate(self._model.tokens) if token is not None}

    @property
    def special_tokens(self) -> dict[str, int]:
        return {token.text: token.id for token in self._model.rules.added if token.special}

    @property
    def vocab_size(self) -> int:
        """The highest id plus one: the rows that an embedding needs."""
        return len(self._model.tokens)

    @property
    def eos_id(self) -> int | None:
        """The model's EOS. A chat model's may end a turn; `encode_shards` uses its end of text."""
        return self._model.added_id(self._model.eos or END_OF_TEXT)

    @property
    def bos_id(self) -> int | None:
        return self._model.added_id(self._model.bos)

    @property
    def pad_id(self) -> int | None:
        return self._model.added_id(self._model.pad)

    def __len__(self) -> int:
        return self.vocab_size

    def __repr__(self) -> str:
        return f"<Tokenizer: {self.vocab_size:,} ids, {len(self._model.merges):,} merges>"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, "Tokenizer", {"model": state_of(self._model), "cache_size": self._cache_size})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Tokenizer":
        return cls(model_from_state(state["model"]), state["cache_size"])

    @lazy
    def _encoder(self) -> Encoder:
        """It never encodes. Each lane has a twin of it."""
        return new_encoder(self._model, 0)

    @lazy
    def _decoder(self) -> Decoder:
        return Decoder(self._model, skip_special=False)

    @lazy
    def _skipping_decoder(self) -> Decoder:
        return Decoder(self._model, skip_special=True)

    @lazy
    def _added_texts(self) -> dict[int, str]:
        return {token.id: token.text for token in self._model.rules.added}

    @lazy
    def _ids_by_spelling(self) -> dict[str, int]:
        model, added = self._model, self._added_texts
        ordinary = {model.family.spell(model, id): id for id in self.vocab if id not in added}
        return ordinary | {text: id for id, text in added.items()}

    @lazy
    def _ints(self) -> SharedInts:
        return SharedInts(self.vocab_size)

    @lazy
    def _slicer(self) -> Slicer:
        return Slicer(self._model.splitting)

    def _encoded(
        self, batches: Iterable[Batch], parse_special: bool, add_special: bool, workers: int | None
    ) -> AbstractContextManager[Iterator[tuple[U32, I64]]]:
        """The ids of each batch in turn, as `batching.py` takes them. The threads end with the block."""
        if workers is not None and (not isinstance(workers, Integral) or workers < 1):
            raise BpeError(f"workers is {workers!r}. Give a number of threads from 1 up, or leave it out.")
        if self._model.family.pipeline():
            workers = 1  # the library takes one call at a time
        before, after = (self._model.before, self._model.after) if add_special else ((), ())

        def encode(part: BatchSlice) -> tuple[U32, I64]:
            with self._lane() as lane:
                chunks = (lane.parsing if parse_special else lane.plain).split(part.data, part.offsets)
                ids, ends = lane.encoder.encode(chunks, parse_special=parse_special)
                ids, ends = _surrounded(
                    ids, ends, before if part.is_first else (), after if part.is_last else ()
                )
            return ids, ends if part.is_last else ends[:0]

        return closing(map_in_order(encode, self._slicer.slices(batches), workers))

    def _take_lane(self) -> _Lane:
        try:
            return self._idle.pop()
        except IndexError:
            rules = self._model.splitting
        return _Lane(Splitter(rules, False), Splitter(rules, True), self._encoder.twin(self._cache_size))

    @contextmanager
    def _lane(self) -> Iterator[_Lane]:
        lane = self._take_lane()
        try:
            yield lane
        except BpeError as refusal:
            self._refused(lane, refusal)
            raise
        self._idle.append(lane)

    def _refused(self, lane: _Lane, refusal: BpeError) -> None:
        """A refusal leaves the lane sound, and its cache is worth keeping."""
        self._idle.append(lane)
        if isinstance(refusal, MissingByte):
            vars(refusal)["written"] = str(refusal)  # `with_flags` gives this to the command line
            refusal.args = (str(refusal).replace(REMEDY, "Pass drop_missing_bytes=True to Tokenizer.load"),)


def _surrounded(ids: U32, ends: I64, before: tuple[int, ...], after: tuple[int, ...]) -> tuple[U32, I64]:
    """Copies of the arrays, with those ids around each text, even an empty one."""
    if not before and not after:
        return ids.copy(), ends.copy()
    edges = np.column_stack([np.r_[0, ends][:-1], ends])
    places = edges.repeat([len(before), len(after)], axis=1)
    added = np.tile(np.array(before + after, np.uint32), len(ends))
    return np.insert(ids, places.ravel(), added), ends + places.shape[1] * np.arange(1, len(ends) + 1)
