"""The types of what the public functions return: plain dicts, whose keys are the lines that a command prints.

A key with a space cannot be written in a class, so most of these are declared by a call.
"""

from typing import Any, NotRequired, TypedDict

_Job = TypedDict(
    "_Job",
    {
        "shards": int,
        "documents": int,
        "rows left out": NotRequired[int],
        "skipped records": int,
        "bytes": int,
        "reused tasks": int,
        "seconds": float,
        "output": str,
    },
)
_Corpus = TypedDict("_Corpus", {"empty documents": int, "dropped bytes": int})


class Group(TypedDict):
    """The counts for one value of the column `by`."""

    value: str | None
    folder: str
    documents: int
    bytes: int


_Counted = TypedDict("_Counted", {"distinct chunks": int, "groups": list[Group] | None}, total=False)


class CountSummary(_Job, _Corpus, _Counted):
    """With `by`, "groups" takes the place of "distinct chunks"."""


class MixedGroup(TypedDict):
    """One value of the column `by`, and its part in a mixture."""

    name: str
    share: float
    bytes: int
    weight: int
    relative_tokens: NotRequired[float]


_Mixed = TypedDict(
    "_Mixed",
    {"mixture": list[MixedGroup], "parity trainings": int, "dearest to cheapest": float},
    total=False,
)


class CurvePoint(TypedDict):
    """One vocabulary size that `extend` tried."""

    size: int
    score: float
    gain: float | None
    tokens: int
    bytes_per_token: float


_Extended = TypedDict(
    "_Extended",
    {
        "base vocabulary": int,
        "new tokens": int,
        "new tokens by script": dict[str, int],
        "new ASCII tokens": int,
        "distinct chunks": NotRequired[int],
        "distinct words": NotRequired[int],
        "new characters": NotRequired[int],
        "chosen words": NotRequired[int],
        "words left out": NotRequired[int],
        "new special tokens": NotRequired[int],
        "words cut at marks": NotRequired[str],
    },
)


class ExtendSummary(_Job, _Corpus, _Mixed, _Extended):
    vocabulary: int
    curve: list[CurvePoint]


_Pruned = TypedDict("_Pruned", {"base vocabulary": int, "tokens that are split": int})


class PruneSummary(_Job, _Corpus, _Mixed, _Pruned):
    vocabulary: int
    tokens: int


class ConvertSummary(TypedDict):
    vocabulary: int
    merges: int
    files: str
    output: str


class Figures(TypedDict):
    """How a tokenizer does on a corpus or on a group. A ratio whose denominator is zero is None."""

    tokens: int
    bytes_per_token: float | None
    tokens_per_word: float | None
    unigram_score: float
    vocab_used: float | None
    rare: int
    unused: int


class TokenizerFigures(Figures):
    name: str
    label: str
    vocab_size: int
    skipped: int
    dropped_bytes: int
    groups: list[dict[str, Any]]
    curve: list[dict[str, Any]]
    examples: dict[str, list[dict[str, Any]]]
    rare_ids: list[int]
    unused_ids: list[int]
    counts: list[int]
    documents_with: list[int]
    health: dict[str, list[int]]
    health_examples: dict[str, list[dict[str, Any]]]
    removable_ids: list[int]
    gini: NotRequired[float | None]


class Evaluation(TypedDict):
    """What `evaluate --json` prints."""

    format: str
    version: int
    shards: int
    documents: int
    bytes: int
    words: int
    skipped: int
    where: NotRequired[list[str]]
    val_fraction: NotRequired[float]
    split: NotRequired[str]
    left_out: NotRequired[int]
    by: str | None
    tokenizers: list[TokenizerFigures]


_Encoded = TypedDict("_Encoded", {"tokens": int, "bytes per token": float | None})
_Chats = TypedDict(
    "_Chats",
    {
        "tokens to learn": int,
        "percent learned": float | None,
        "median length": int,
        "99th percentile length": int,
        "longest conversation": int,
        "earlier turns without reasoning": int | None,
        "template's time": str | None,
    },
    total=False,
)


class EncodeSummary(_Job, _Corpus, _Encoded, _Chats):
    """With `chat`, the keys about conversations take the place of "bos" and "eos"."""

    bos: NotRequired[str | None]
    eos: NotRequired[str | None]


class VerifySummary(TypedDict):
    verified: str
    files: int
    documents: int
    tokens: int


ExportSummary = TypedDict(
    "ExportSummary",
    {
        "train documents": int,
        "train tokens": int,
        "val documents": NotRequired[int],
        "val tokens": NotRequired[int],
        "loss mask": NotRequired[str],
        "tokenizer": NotRequired[str],
        "empty, left out": int,
        "dtype": str,
        "files": int,
        "output": str,
    },
)
_Sharded = TypedDict("_Sharded", {"shards written": int})


class ShardSummary(_Job, _Sharded):
    """Its "documents" do not include the "rows left out"."""
