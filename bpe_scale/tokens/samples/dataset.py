"""Training samples from any number of token folders: mixed, shuffled and packed."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, Self, SupportsIndex, get_args

import numpy as np
from numpy.typing import NDArray

from bpe_scale import pickles
from bpe_scale.errors import BpeError
from bpe_scale.settings import Paths
from bpe_scale.store.files import fingerprint
from bpe_scale.store.paths import parse_path
from bpe_scale.tokens.read.dataset import checked_index
from bpe_scale.tokens.read.manifest import require_one_framing, require_one_tokenizer
from bpe_scale.tokens.read.mapped import MappedFolder, TaskSlice
from bpe_scale.tokens.read.stream import document_lengths, read_masks
from bpe_scale.tokens.samples.collate import IGNORED, Rows, collate_packed, collate_unpacked
from bpe_scale.tokens.samples.mixing import Schedule, parts_of, permuted
from bpe_scale.tokens.samples.packing import Pack, TooLong
from bpe_scale.tokens.samples.sources import open_source
from bpe_scale.tokens.samples.state import Cursor, State, read_state

Sample = dict[str, NDArray[np.int64]]

# Attributes, without their underscore, that a pickle holds as they are.
# `chats_as_text` is true only from a pickle of version 0.1, which cut conversations anywhere.
_PLAIN_STATE = "names", "length", "seed", "count", "pack", "too_long", "chats_as_text", "collate_used"
_INDEX = "_rows", "_cursors", "_resting", "_schedule", "_start", "_skipped"  # a pickle holds none of these


class Samples:
    """A map-style dataset. `samples[i]` has `input_ids`, `labels` and `position_ids`, each `length` long.

    `sources` is a token folder, a list of them, or a mapping from each to its share of the samples. A list
    is weighted by size. `seed=None` keeps the stored order. `count` defaults to as many samples as the
    sources hold.

    `pack="none"`, the default for chats, gives each document a row of its own, and pads. `pack="whole"` puts
    several in a row; batch such rows with `collate`. `pack="stream"`, the default for text, cuts the joined
    documents into rows. A conversation that is longer than a row is refused, unless `too_long` says to
    "truncate" it after the last learned turn that fits, to "drop" it, or to "split" it over several rows.

    A sample depends on these arguments and `i` alone, so training resumes from an index. To change the
    mixture on the way, pass an earlier dataset's `state(i)` as `after`. Each source then goes on at its next
    row, and `count` is the number of samples from there on.
    """

    def __init__(
        self,
        sources: Paths | Mapping[Any, float],
        length: int,
        *,
        seed: int | None = 0,
        count: int | None = None,
        pack: Pack | None = None,
        too_long: TooLong | None = None,
        after: Mapping[str, Any] | None = None,
    ) -> None:
        if pack not in (None, *get_args(Pack)):
            raise BpeError(f'pack is {pack!r}. Pick "none", "whole" or "stream".')
        if too_long not in (None, *get_args(TooLong)):
            raise BpeError(f'too_long is {too_long!r}. Pick "truncate", "drop" or "split".')
        self._too_long, self._chats_as_text, self._collate_used = too_long, False, False
        self._length, self._pack = _whole_number(length, "length", 1), pack
        self._seed = None if seed is None else _whole_number(seed, "seed", 0)
        self._count = None if count is None else _whole_number(count, "count", 0)
        self._after = read_state(after)
        paths, self._weights = _named(sources)
        self._names = [*map(_without_credentials, paths)]
        self._folders = [*map(MappedFolder, paths)]
        layouts = [folder.layout for folder in self._folders]
        if too_long not in (None, "split") and not self._chats:
            raise BpeError(
                "too_long applies to chats, and these sources are text, which is split. Leave it out."
            )
        require_one_tokenizer(layouts)
        require_one_framing([layout for layout in layouts if not layout.masked])  # a template frames a chat
        self._index()

    def origin(self, index: SupportsIndex) -> list[tuple[str, int, int, int]]:
        """(folder, document, start, stop) for each slice, in the sample's order. Any padding follows them."""
        source, stored = self._row(index)
        return [(self._names[source], *each) for each in self._folders[source].document_slices(stored)]

    @property
    def plan(self) -> list[dict[str, Any]]:
        """What this dataset takes from each source.

        That is its "path", its "share" of the samples, the "tokens" in those samples with any padding, and
        how many "passes" over the source they make.
        """
        parts, turns = self._schedule.parts, self._turns(len(self))
        return [
            {"path": name, "share": part / sum(parts), "tokens": n * self._length, "passes": n / len(rows)}
            for name, part, n, rows in zip(self._names, parts, turns, self._rows, strict=True)
        ]

    def state(self, index: int) -> dict[str, Any]:
        """Where each source stands before that sample, as plain JSON for a checkpoint and for `after`.

        `index` is the number of this dataset's samples that all ranks together have trained on.
        """
        index = _whole_number(index, "The index of a state", 0)
        if index > len(self):
            raise BpeError(
                f"There is no state before sample {index:,}: the dataset has {len(self):,}. Count from this "
                "dataset's first sample, without those before `after`, or give a larger count."
            )
        start, turns = self._start, self._turns(index)
        cursors = [cursor.advanced(n, self._seed) for cursor, n in zip(self._cursors, turns, strict=True)]
        return start._replace(
            samples=start.samples + index,
            step=start.step + index,
            left=max(start.left - index, 0),
            sources=cursors + self._resting,
        ).to_json()

    @property
    def collate(self) -> Callable[[Rows], dict[str, Any]]:
        """A function that makes a batch of PyTorch tensors for a transformers model, from a list of samples.

        It keeps attention from crossing the documents of a packed row, and trims the padding of other rows.
        Pass it as a Trainer's `data_collator`, or a DataLoader's `collate_fn`.
        """
        self._collate_used = True
        unpacked = all(self._pack_of(folder) == "none" for folder in self._folders)
        return collate_unpacked if unpacked else collate_packed

    def __len__(self) -> int:
        return self._start.left if self._count is None else self._count

    def __getitem__(self, index: SupportsIndex) -> Sample:
        source, stored = self._row(index)
        folder = self._folders[source]
        slices = folder.document_slices(stored) if self._pack_of(folder) == "stream" else stored
        sizes = np.array([0, *(each.stop - each.start for each in slices)])
        starts = sizes.cumsum()  # of each slice, and then of the padding
        filled = starts[-1]
        ids = np.full(self._length, folder.layout.framing.eos or 0, np.int64)
        np.concatenate([*map(folder.ids, stored)], out=ids[:filled])
        labels = ids.copy()
        labels[filled:] = labels[starts[:-1]] = IGNORED
        if folder.layout.masked:
            labels[:filled][~np.concatenate([*map(folder.mask, stored)])] = IGNORED
        positions = np.arange(self._length)
        if self._pack_of(folder) != "none":
            positions -= starts.repeat([*sizes[1:], self._length - filled])
        return {"input_ids": ids, "labels": labels, "position_ids": positions}

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Sample]:
        """PyTorch's DataLoader fetches a batch through this."""
        self._warn_without_collate()
        return [self[index] for index in indices]

    def __iter__(self) -> Iterator[Sample]:
        self._warn_without_collate()
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        text = f"Samples from {', '.join(self._names)}: {len(self):,} of {self._length:,} tokens"
        if layouts := [folder.layout for folder in self._chats]:
            learned = sum(np.count_nonzero(mask) for layout in layouts for mask in read_masks(layout))
            share = learned / sum(folder.tokens for folder in self._chats)
            text += f"; conversations: {document_lengths(layouts)}, {share:.1%} of tokens learned"
        line = "\n  {path}: {share:.1%} of samples, {tokens:,} tokens, {passes:,.2f} passes"
        return f"<{text}>" + "".join(map(line.format_map, self.plan))

    def __reduce__(self) -> tuple[Any, ...]:
        rest = {name: value for name, value in vars(self).items() if name not in _INDEX}
        state = {name: rest.pop(f"_{name}") for name in _PLAIN_STATE}
        state["folders"] = [folder.reference() for folder in rest.pop("_folders")]
        state["weights"] = [str(weight) for weight in rest.pop("_weights") or ()]
        state["after"] = rest.pop("_after").to_json()
        return pickles.reduced(self, "Samples", state | {"user_attributes": rest})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        samples = cls.__new__(cls)
        vars(samples).update(state["user_attributes"], **{f"_{name}": state[name] for name in _PLAIN_STATE})
        samples._folders = [MappedFolder(*reference) for reference in state["folders"]]
        samples._weights = [*map(Fraction, state["weights"])] or None
        samples._after = read_state(state.get("after"))  # version 1 has none
        samples._index()
        return samples

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """For the pickles of version 0.1."""
        vars(self).update(
            attributes, _too_long=None, _chats_as_text=True, _collate_used=False, _after=State()
        )
        self._index()

    @property
    def _chats(self) -> list[MappedFolder]:
        return [folder for folder in self._folders if folder.layout.masked]

    def _pack_of(self, folder: MappedFolder) -> Pack:
        return self._pack or ("none" if folder.layout.masked else "stream")

    def _warn_without_collate(self) -> None:
        if not self._collate_used and any(self._pack_of(folder) != "none" for folder in self._chats):
            warnings.warn(
                "These rows pack several conversations, and are read without samples.collate. In "
                "transformers and TRL, attention then crosses conversations and the loss is wrong. Pass "
                "samples.collate as data_collator or collate_fn, or leave pack out.",
                stacklevel=3,
            )

    def _new_cursor(self, folder: MappedFolder, key: int) -> Cursor:
        """A source as the arguments describe it, before its rows are counted."""
        layout, length, pack = folder.layout, self._length, self._pack_of(folder)
        needs_labels = bool(self._chats) and not self._chats_as_text  # text on its own keeps every row
        # A framed text has two ids or more, so any three ids hold a label, and a stream needs no index.
        has_labels = not layout.masked and pack == "stream" and length > 2 and any(layout.framing)
        labeled_only = pack == "none" or (needs_labels and not has_labels)
        path = parse_path(str(layout.folder)).path
        return Cursor(
            path, layout.fingerprint(), key, length, pack, self._too_long, labeled_only, 0, self._seed
        )

    def _index(self) -> None:
        first_key = max((cursor.key + 1 for cursor in self._after.sources), default=0)
        wanted = [self._new_cursor(folder, key) for key, folder in enumerate(self._folders, first_key)]
        known = self._after.match(wanted)
        self._resting = [cursor for cursor in self._after.sources if cursor not in known]
        resumed = [*map(open_source, self._names, (folder.layout for folder in self._folders), wanted, known)]
        self._rows, self._cursors = [rows for rows, _ in resumed], [cursor for _, cursor in resumed]
        parts = parts_of(self._weights or [Fraction(len(rows)) for rows in self._rows])
        if 0 in parts:
            raise BpeError(
                f"{self._names[parts.index(0)]} would give less than one sample in a million. "
                "Leave it out, or give it a larger weight."
            )
        self._schedule = Schedule(parts)
        mixture = fingerprint(parts, [(each.key, each.fingerprint, each.rows) for each in self._cursors])
        start = self._after
        if start.mixture != mixture or not all(known):  # an unchanged mixture goes on in its schedule
            start = start._replace(mixture=mixture, step=0, left=0)
        self._start = start._replace(left=start.left or sum(each.rows - each.row for each in self._cursors))
        self._skipped = self._schedule.taken(start.step)

    def _turns(self, samples: int) -> list[int]:
        """How many of this dataset's first `samples` each source gives."""
        taken = self._schedule.taken(self._start.step + samples)
        return [n - skipped for n, skipped in zip(taken, self._skipped, strict=True)]

    def _row(self, index: SupportsIndex) -> tuple[int, list[TaskSlice]]:
        step = self._start.step + checked_index(index, len(self), "sample", "the dataset")
        source, turn = self._schedule[step]
        rows, cursor = self._rows[source], self._cursors[source]
        passes, row, seed = cursor.place(turn - self._skipped[source], self._seed)
        if seed is not None:
            row = permuted(row, cursor.rows, b"%d %d %d" % (seed, cursor.key, passes))
        return source, [part for piece in rows[row] for part in self._folders[source].task_slices(*piece)]


def _without_credentials(path: str) -> str:
    return parse_path(path).path if "://" in path else path


def _whole_number(value: object, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 1 << 63:
        raise BpeError(f"{name} is {value!r}. Give a whole number of at least {least}, and below 2^63.")
    return int(value)


def _named(sources: Paths | Mapping[Any, float]) -> tuple[list[str], list[Fraction] | None]:
    """The folders and, if given, their weights. A folder of weight 0 is left out."""
    weights = None
    if isinstance(sources, Mapping):
        for name, weight in sources.items():
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                shown = _without_credentials(str(name))
                raise BpeError(f"The weight of {shown} is {weight!r}. Give a number of at least 0.")
        weights = [Fraction(str(float(weight))) for weight in sources.values() if weight]
        sources = [name for name, weight in sources.items() if weight]
    names = [sources] if isinstance(sources, str) or not isinstance(sources, Sequence) else sources
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise BpeError("Give a token folder, a list of them, or a mapping from each to a weight above 0.")
    return [os.fspath(name) for name in names], weights
