"""A model as plain data: what formats read and write, and what the encoder applies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from bpe_scale.forks import lazy
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.kernels import I32, I64
from bpe_scale.native.strings import ByteStrings
from bpe_scale.pickles import FAMILIES, resolve
from bpe_scale.store.files import checksum, fingerprint

# Given one encoder's `cache.Misses`, it returns the call that encodes them, each time that they are filled
# anew. That call returns 0, or 1 if a chunk holds a byte that the model has no id for.
MissHandler = Callable[[Any], Callable[[], int]]
Spans = list[tuple[int, int]]  # each token's start and end
_PLAIN = "tokens", "ignore_merges", "eos", "bos", "pad", "drops_missing", "before", "after"


class Pipeline(Protocol):
    """Another library's way from text to ids and back, in place of our patterns and cache."""

    def encode(self, document: bytes, parse_special: bool) -> list[int]: ...

    def decode(self, ids: list[int], skip_special: bool) -> bytes: ...


class Family(ABC):
    """What differs between kinds of model. Everything else serves all of them alike.

    A subclass is a frozen dataclass of its few options. Pickles store them by name, under its `kind`.
    The subclasses are in `encoding/families/`, and `pickles.FAMILIES` lists them.
    """

    kind: ClassVar[str]
    name: ClassVar[str]  # for messages
    has_merges: ClassVar[bool] = False  # so a model can be pruned, or cut to a smaller size
    byte_level: ClassVar[bool] = False  # a chunk's first symbols are its bytes
    library: ClassVar[str | None] = None  # the outside library that runs it, if we do not
    scratch_per_byte: ClassVar[int] = 18  # at worst: an id for each byte, and the work on one enormous miss
    content: bytes  # with a `library`: the file that it loads
    lacking: str  # with a `library`: what we do not implement, as the subject of a sentence
    ties: tuple[int, ...] = ()  # the merges that have the rank of the one before

    @abstractmethod
    def identity(self) -> list[object]:
        """For a model's fingerprint, which is stored: a name, and the options that change ids."""

    @abstractmethod
    def spell(self, model: "Model", id: int) -> str:
        """How the family's files write this token, if it is not an added one."""

    def unspell(self, text: str) -> bytes | None:
        """The bytes of the ordinary token that would be spelled so, if there can be one."""
        return text.encode()

    def splitting(self, model: "Model") -> Rules:
        return model.rules

    def miss_handler(self, model: "Model") -> MissHandler:
        """Build the model's read-only tables, which threads and forked workers then share.

        A chunk's ids must depend on that chunk alone, and be no more than its bytes.
        """
        raise NotImplementedError("A family needs a miss handler or a pipeline.")

    def pipeline(self) -> Pipeline | None:
        """For a family with no miss handler."""
        return None

    def without_special(self, model: "Model") -> Self:
        """For a family with no merges: itself, changed so that ordinary text matches no special token."""
        return self

    def held_bytes(self, model: "Model") -> int:
        """What it holds beyond the tables that any model has."""
        return 0

    def spans(self, model: "Model", ids: list[int], chunks: Any, parse_special: bool) -> Spans | None:
        """In the splitter's `Chunks`, unless the tokens' bytes tile that text."""
        return None

    def decoded(self, model: "Model") -> Sequence[bytes | None]:
        """By id, what each token decodes to after another."""
        return model.tokens

    def opening(self, model: "Model", id: int) -> bytes | None:
        """What the token decodes to at the start of a text, if that is something else."""
        return None

    def fallback_ids(self, model: "Model") -> I32 | None:
        """The ids of byte tokens such as <0xE4>, in a family with byte fallback."""
        return None

    def with_ties(self, ties: tuple[int, ...]) -> Self:
        return self

    def state(self) -> dict[str, Any]:
        """The options as plain data, which `from_state` reads."""
        return asdict(self)  # type: ignore[call-overload,no-any-return]

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


class Metadata(NamedTuple):
    """What a model came with for other libraries. Tokens are named by their text, so their ids may move."""

    config: Mapping[str, Any] = {}  # members of tokenizer_config.json, the chat templates among them
    post_processor: Any = None  # as in tokenizer.json, with a token's spelling in place of each id
    left_out: tuple[str, ...] = ()  # what its files had beyond that, in words


_NOTHING = Metadata()


@dataclass(frozen=True, eq=False)
class Model:
    """Trusted data: whoever builds one from a file has checked it."""

    tokens: Sequence[bytes | None]  # by id: what the id decodes to, added tokens included; None in a gap
    byte_ids: I32  # [byte] -> its id; -1 where the model lacks the byte
    merges: I32  # rows of (left id, right id, resulting id), the first to apply first; no pair is repeated
    rules: Rules
    ignore_merges: bool = False  # a chunk that equals a token becomes that token, whatever the merges say
    eos: str | None = None  # the text of an added token
    bos: str | None = None
    counts: Sequence[int] = ()  # how often each of the last len(counts) merges applied in training
    drops_missing: bool = False  # a byte without an id is left out, where it would be an error
    family: Family = field(kw_only=True)
    pad: str | None = None
    before: tuple[int, ...] = ()  # the ids that the post-processor puts before a text
    after: tuple[int, ...] = ()
    metadata: Metadata = _NOTHING  # no part of the fingerprint

    def added_id(self, text: str | None) -> int | None:
        return next((token.id for token in self.rules.added if token.text == text), None)

    @lazy
    def lengths(self) -> I32:
        """[id] -> its token's bytes, or 0 in a gap."""
        return ByteStrings.of(self.tokens).lengths()

    @lazy
    def splitting(self) -> Rules:
        """The rules to encode with: the model's own, and any that its family derives from the vocabulary."""
        return self.family.splitting(self)

    @lazy
    def fingerprint(self) -> str:
        """Equal for models that give the same ids for the same reasons."""
        tokens = ByteStrings.of(self.tokens)
        parts = (
            tokens.data,
            *(part.astype("<i4", copy=False).tobytes() for part in (tokens.lengths(), self.merges)),
        )
        options = self.rules.identity(), self.ignore_merges, *self.family.identity()
        return fingerprint([*map(checksum, parts)], self.byte_ids.tolist(), *options)


def merge_ranks(count: int, ties: Sequence[int]) -> I64:
    """The merges that `ties` names have the rank of the one before. Only SentencePiece models have any."""
    ranks = np.arange(count)
    ranks[[*ties]] = 0
    return np.maximum.accumulate(ranks)


def ties_of(ranks: I64) -> tuple[int, ...]:
    """The reverse of `merge_ranks`."""
    return tuple((np.flatnonzero(np.diff(ranks) == 0) + 1).tolist())


def state_of(model: Model) -> dict[str, Any]:
    """As built-in types alone, for pickles. The keys are stored: a change needs a new version there."""
    return {
        **{name: getattr(model, name) for name in _PLAIN},
        "tokens": [*model.tokens],
        "byte_ids": model.byte_ids.astype("<i4").tobytes(),
        "merges": model.merges.astype("<i4").tobytes(),
        "counts": [*map(int, model.counts)],
        "rules": asdict(model.rules),
        "family": (model.family.kind, model.family.state()),
        "metadata": model.metadata._asdict(),
    }


def model_from_state(state: dict[str, Any]) -> Model:
    kind, options = state["family"]
    added = tuple(AddedToken(**token) for token in state["rules"]["added"])
    return Model(
        **{name: state[name] for name in _PLAIN},
        byte_ids=np.frombuffer(state["byte_ids"], "<i4").astype(np.int32),
        merges=np.frombuffer(state["merges"], "<i4").astype(np.int32).reshape(-1, 3),
        counts=state["counts"],
        rules=Rules(**state["rules"] | {"added": added}),
        family=resolve(FAMILIES[kind].encodes).from_state(options),
        metadata=Metadata(**state["metadata"]),
    )
