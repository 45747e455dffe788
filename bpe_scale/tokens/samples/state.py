"""Where each source of a run stands: the JSON that `Samples.state` gives and `after=` takes.

A source is known by its content. Its path serves only to tell copies apart and to notice a change.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, get_type_hints

from bpe_scale.errors import BpeError

FORMAT, VERSION = "samples-state", 1
REMEDY = "Pass the dict that Samples.state() gave, as it was or as json.loads() reads it back."


class Cursor(NamedTuple):
    """One source, what decides its rows and their order, and how far it has been read."""

    path: str  # absolute, or a URI without credentials
    fingerprint: str
    key: int  # sets its shuffle apart from those of the run's other sources, and never changes
    length: int
    pack: str
    too_long: str | None
    labeled_only: bool  # whether what has no label is left out
    rows: int  # in one pass
    seed: int | None  # of the pass under way
    passes: int = 0  # that are finished
    row: int = 0  # how many rows the pass under way has given

    def place(self, turns: int, seed: int | None) -> tuple[int, int, int | None]:
        """`passes`, `row` and `seed`, that many rows later. A new seed waits for a new pass."""
        passes, row = divmod(self.row + turns, self.rows)
        return self.passes + passes, row, self.seed if self.row and not passes else seed

    def advanced(self, turns: int, seed: int | None) -> Self:
        passes, row, seed = self.place(turns, seed)
        return self._replace(passes=passes, row=row, seed=seed)


class State(NamedTuple):
    """The defaults are the start of a run."""

    samples: int = 0  # given since the run began, through every change of mixture
    mixture: str = ""  # a fingerprint of the last sources, their order, their shares and their sizes
    step: int = 0  # how many samples that mixture has given
    left: int = 0  # how many more it would give without a `count`
    sources: Sequence[Cursor] = ()  # those of earlier mixtures too

    def to_json(self) -> dict[str, Any]:
        sources = [cursor._asdict() for cursor in self.sources]
        return {"format": FORMAT, "version": VERSION, **self._asdict(), "sources": sources}

    def match(self, wanted: Sequence[Cursor]) -> list[Cursor | None]:
        """The stored cursor for each one's folder, or None for a new source."""
        free = [*self.sources]
        found: list[Cursor | None] = [None] * len(wanted)
        for moved in False, True:  # of two equal folders, one that has not moved keeps its own cursor
            for number, new in enumerate(wanted):
                equal = [old for old in free if old.fingerprint == new.fingerprint]
                if not found[number] and (fitting := [old for old in equal if moved or old.path == new.path]):
                    found[number] = fitting[0]
                    free.remove(fitting[0])
        missing = {_real(old.path) for old in free}
        for new, old in zip(wanted, found, strict=True):
            if not old and _real(new.path) in missing:
                raise BpeError(
                    f"The content of {new.path} has changed since the state was saved, so its rows would be "
                    "repeated or skipped. Restore it, and encode new shards into a folder of their own."
                )
        return found


def read_state(stored: object) -> State:
    if stored is None:
        return State()
    if not isinstance(stored, Mapping) or stored.get("format") != FORMAT:
        raise BpeError(f"after is a {type(stored).__name__} that is not a state of Samples. {REMEDY}")
    if isinstance(stored.get("version"), int) and stored["version"] > VERSION:
        raise BpeError("This state was saved by a later version of bpe_scale. Upgrade bpe_scale.")
    try:
        sources = [Cursor(**_fields(source, get_type_hints(Cursor))) for source in stored["sources"]]
        if any(cursor.row >= cursor.rows for cursor in sources):
            raise ValueError("a source stands past its last row")
        if len({cursor.key for cursor in sources}) < len(sources):
            raise ValueError("a source is listed twice")
        return State(**_fields(stored, get_type_hints(State) | {"sources": list}))._replace(sources=sources)
    except (KeyError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BpeError(f"The state given as after is damaged: {fault}. {REMEDY}") from None


def _fields(stored: Mapping[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    for name, kind in types.items():
        if not isinstance(value := stored[name], kind) or (isinstance(value, int) and value < 0):
            raise ValueError(f"{name} is {value!r}")
    return {name: stored[name] for name in types}


def _real(path: str) -> str:
    return path if "://" in path else os.path.realpath(path)
