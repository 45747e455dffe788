"""The few documents that the page shows, and the colours of their tokens."""

import dataclasses
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from bpe_scale.corpus.groups import Name, Size, groups_of
from bpe_scale.corpus.shards import Allowance
from bpe_scale.corpus.tasks import read_task
from bpe_scale.documents.columns import passing_rows
from bpe_scale.evaluation.tally import GroupedCorpus, other_columns, read_sizes
from bpe_scale.evaluation.words import words_in
from bpe_scale.model.model import Model
from bpe_scale.store.buckets import StoredPath
from bpe_scale.tokenizer.tokenizer import Tokenizer

MOST_GROUPS_SHOWN = 16
LEAST_SAMPLES = 6
SAMPLE_CHARACTERS = 240


class Sample(NamedTuple):
    group: Name
    text: bytes
    is_cut: bool


def first_samples(
    corpus: GroupedCorpus, stems: Sequence[StoredPath], sizes: dict[Name, Size], memory: int
) -> list[Sample]:
    """The start of the first documents that hold a word, in each of the first groups.

    Only the tasks whose tallies have such a document are read again, and no further than they must be.
    """
    shown = [name for name, size in sizes.items() if size.words][:MOST_GROUPS_SHOWN]
    samples, missing = [], {name: math.ceil(LEAST_SAMPLES / len(shown)) for name in shown}
    for task, stem in zip(corpus.tasks, stems, strict=True):
        if not any(missing.values()):
            break
        here = {name for name, size in read_sizes(stem).items() if size.words and name in missing}
        batches = passing_rows(read_task(task, corpus.reading, Allowance(memory), other_columns(corpus.by)))
        while any(map(missing.get, here)) and (batch := next(batches, None)):
            (names, indices), has_words = groups_of(batch, corpus.by), words_in(batch) > 0
            for name in here.intersection(names):
                for document in np.flatnonzero(has_words & (indices == names.index(name)))[: missing[name]]:
                    whole = batch.data[batch.offsets[document] : batch.offsets[document + 1]]
                    text = _excerpt(whole[: 4 * (SAMPLE_CHARACTERS + 1)].tobytes())
                    samples.append(Sample(name, text, len(text) < len(whole)))
                    missing[name] -= 1
    return sorted(samples, key=lambda sample: shown.index(sample.group))


def tokenized(samples: Sequence[Sample], model: Model) -> list[list[bytes]]:
    encode = Tokenizer(dataclasses.replace(model, drops_missing=True), cache_size=0).encode
    return [[model.tokens[id] or b"" for id in encode(sample.text)] for sample in samples]


def _excerpt(start: bytes) -> bytes:
    """It ends between words if it can, since half a word has other tokens than the whole."""
    text = start.decode("utf-8", "surrogateescape")
    if len(text) > SAMPLE_CHARACTERS:
        space = text.rfind(" ", SAMPLE_CHARACTERS * 3 // 4, SAMPLE_CHARACTERS + 1)
        text = text[: space if space > 0 else SAMPLE_CHARACTERS]
    return text.encode("utf-8", "surrogateescape")


def character_spans(tokens: Sequence[bytes]) -> Iterator[tuple[str, range]]:
    """Spans of whole characters, each with the indices of its tokens. An invalid byte is a lone surrogate.

    Several tokens can share a character: [b"ab\\xc3", b"\\xa9"] gives "ab" with 0, and "é" with 0 and 1.
    """
    ends = [*accumulate(map(len, tokens))]
    letters = b"".join(tokens).decode("utf-8", "surrogateescape")
    owners, start = [], 0
    for letter in letters:
        end = start + len(letter.encode("utf-8", "surrogateescape"))
        owners.append(range(bisect_right(ends, start), bisect_right(ends, end - 1) + 1))
        start = end
    for indices, span in groupby(zip(letters, owners, strict=True), key=lambda pair: pair[1]):
        yield "".join(letter for letter, _ in span), indices
