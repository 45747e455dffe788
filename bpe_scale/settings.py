"""Settings: each field is at once a flag, a keyword argument and their one default.

This module imports nothing heavy, because `--help` is built from it.

An `identity` method gives what a class adds to a job's fingerprint. Fingerprints are stored, so each is
spelled out, and a further field joins one only where it is not at its default.
"""

import codecs
import dataclasses
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

from bpe_scale.errors import BpeError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Settings = TypeVar("Settings")

MAX_VOCAB_SIZE = 2_000_000  # ids are packed into 21 bits
MAX_TOKEN_BYTES = 1 << 20
MAX_VOCAB_BYTES = 1 << 27  # all learned tokens together
MAX_DOCUMENT_BYTES = 1 << 30  # places in a text are 32-bit
END_OF_TEXT = "<|endoftext|>"


def option(default: Any, help: str, **flag: Any) -> Any:
    """A field that is also a flag; `flag` goes to argparse."""
    return dataclasses.field(default=default, metadata={"help": help, **flag})


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def take(kind: type[Settings], options: dict[str, Any]) -> Settings:
    """Build `kind` from its keywords in `options`, and remove them from there."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: options.pop(name) for name in names if name in options})


def refuse_unknown(options: Mapping[str, Any]) -> None:
    """Call this once every `take` is done."""
    if options:
        raise BpeError(f"There is no option {next(iter(options))!r}. Keywords mirror the flags; see --help.")


def parse_size(size: int | str, flag: str) -> int:
    """Bytes in a size such as 800M or 1.5GiB; K, M, G and T are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not match or float(match[1]) == 0:
        raise BpeError(f"{flag} {size} is not a size. Write it like 800M or 16G.")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def require_integer(settings: object, field: str, least: int, most: int | None = None) -> None:
    """Refuse a field that is set and is no whole number in the range."""
    value = getattr(settings, field)
    if value is None and getattr(type(settings), field) is None:
        return
    if not isinstance(value, Integral) or int(value) < least or (most is not None and int(value) > most):
        wanted = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise BpeError(f"{flag_name(field)} is {value!r}. Give a whole number {wanted}.")
    object.__setattr__(settings, field, int(value))


def require_choices(settings: Any) -> None:
    for field in dataclasses.fields(settings):
        choices, value = field.metadata.get("choices"), getattr(settings, field.name)
        if choices and value not in (*choices, field.default):
            raise BpeError(f"{flag_name(field.name)} is {value!r}. Pick one of {', '.join(choices)}.")


def unescape(text: str) -> str:
    r"""Read \n, \r, \t, \0 and \\ in a flag's value, since shells make those characters hard to type."""
    return re.sub(r"\\([nrt0\\])", lambda match: "\n\r\t\0\\"["nrt0\\".index(match[1])], text)


@dataclass(frozen=True)
class Reading:
    """How shards become documents."""

    column: str = option("text", "the column or JSON key that holds the text; a.b for a nested one")
    encoding: str = option("utf-8", "the encoding of text, JSON and CSV files")
    lines: bool = option(False, "each line of a text file is a document; line ends are dropped")
    document_separator: str | None = option(
        None, r"text between the documents of a text file; \n and \t are read", metavar="TEXT", type=unescape
    )
    on_bad_record: str = option("error", "what to do with an unreadable record", choices=("error", "skip"))
    format: str | None = option(
        None,
        "the format of the shards (default: what each one's suffix says)",
        choices=("parquet", "arrow", "jsonl", "json", "csv", "tsv", "text"),
    )
    delimiter: str | None = option(
        None,
        r"between the fields of a CSV file; \t is read (default: a comma, or a tab in TSV)",
        metavar="CHAR",
        type=unescape,
    )

    def __post_init__(self) -> None:
        require_choices(self)
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str) and re.fullmatch(r'[^"\r\n]', self.delimiter)
        ):
            raise BpeError(f"--delimiter is {self.delimiter!r}. Give one character, such as ';' or '\\t'.")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise BpeError(f"--encoding {self.encoding} is unknown. Try utf-8, utf-16 or cp1252.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.document_separator == "":
            raise BpeError("--document-separator is empty. Give the text that stands between documents.")
        if self.lines and self.document_separator is not None:
            raise BpeError("--lines and --document-separator both cut text into documents. Give one of them.")

    def identity(self) -> list[object]:
        further = {"format": self.format, "delimiter": self.delimiter}
        return [
            *(self.column, self.encoding, self.lines, self.document_separator, self.on_bad_record),
            *([name, value] for name, value in further.items() if value is not None),
        ]


@dataclass(frozen=True)
class Running:
    """Where and with what a job runs. Nothing here changes its result."""

    workers: int | None = option(None, "worker processes (default: the usable cores)", metavar="N", type=int)
    memory: int | str | None = option(
        None,
        "memory for all processes together, such as 800M (default: half of what there is)",
        metavar="SIZE",
    )
    work_dir: PathLike | None = option(None, "where to spill (default: inside the output)", metavar="DIR")
    overwrite: bool = option(False, "replace a finished output that differs")
    cluster: Any = option(None, "run the tasks on this Dask scheduler", metavar="ADDRESS")
    quiet: bool = option(False, "show no progress")

    def __post_init__(self) -> None:
        require_integer(self, "workers", 1)
        if self.memory is not None:
            parse_size(self.memory, "--memory")


@dataclass(frozen=True)
class Ranking:
    """Which share of a job this process takes, as one of several that write to one folder."""

    rank: int | None = option(None, "which share to take, from 0", metavar="R", type=int)
    world_size: int | None = option(None, "how many shares there are", metavar="N", type=int)

    def __post_init__(self) -> None:
        if (self.rank is None) != (self.world_size is None):
            raise BpeError("--rank and --world-size go together. Give both or neither.")
        require_integer(self, "world_size", 1, 99_999)
        require_integer(self, "rank", 0, (self.world_size or 1) - 1)


@dataclass(frozen=True)
class Patterning:
    """The split pattern, by name or written out."""

    pattern: str | None = option(
        None, "gpt2, cl100k, llama3, qwen2, o200k or none (default: a model's own, else gpt2)", metavar="NAME"
    )
    regex: str | None = option(None, "a split pattern of your own", metavar="RE")

    def __post_init__(self) -> None:
        if self.pattern is not None and self.regex is not None:
            raise BpeError("--pattern and --regex both set the split pattern. Give one of them.")


@dataclass(frozen=True)
class Counting:
    """What decides the chunks, beside the pattern."""

    special: Sequence[str] | None = option(
        None, f"special tokens; no values means none (default: {END_OF_TEXT})", metavar="TEXT", nargs="*"
    )

    def __post_init__(self) -> None:
        if self.special is None:
            return
        special = (self.special,) if isinstance(self.special, str) else tuple(self.special)
        for text in special:
            if not isinstance(text, str) or not text or re.search("[\ud800-\udfff]", text):
                raise BpeError(f"The special token {text!r} is not usable. Give valid, non-empty text.")
        if len(set(special)) < len(special):
            raise BpeError(
                f"The special token {max(special, key=special.count)!r} is repeated. Give it once."
            )
        object.__setattr__(self, "special", special)


@dataclass(frozen=True)
class Learning:
    """Which pairs may be merged."""

    min_frequency: int = option(2, "stop when the best pair is rarer than this", metavar="N", type=int)
    max_token_bytes: int = option(MAX_TOKEN_BYTES, "the longest token to make", metavar="N", type=int)

    def __post_init__(self) -> None:
        require_integer(self, "min_frequency", 0, 1 << 62)
        require_integer(self, "max_token_bytes", 1, MAX_TOKEN_BYTES)

    def identity(self) -> dict[str, object]:
        return {"min_frequency": self.min_frequency, "max_token_bytes": self.max_token_bytes}


@dataclass(frozen=True)
class Training:
    """The shape of a new model."""

    vocab_size: int = option(32768, "bytes, merges and special tokens together", metavar="N", type=int)
    byte_order: str = option("value", "ids of the 256 bytes, which break ties", choices=("value", "gpt2"))
    eos: str | None = option(None, "the special token that ends a document", metavar="TOKEN")

    def __post_init__(self) -> None:
        require_choices(self)
        require_integer(self, "vocab_size", 256, MAX_VOCAB_SIZE)

    def identity(self) -> dict[str, object]:
        return {"vocab_size": self.vocab_size, "byte_order": self.byte_order, "eos": self.eos}


@dataclass(frozen=True)
class Extending:
    """How far a vocabulary grows: by `add`, or else in steps while they pay."""

    add: int | None = option(None, "add this many tokens, with no search", metavar="N", type=int)
    interval: int = option(10000, "try the sizes that are multiples of this", metavar="N", type=int)
    threshold: float = option(0.01, "stop at the first step that gains at most this", metavar="F", type=float)
    cased: bool = option(False, "a vocab.txt base keeps letter case and accents")

    def __post_init__(self) -> None:
        require_integer(self, "add", 1, MAX_VOCAB_SIZE)
        require_integer(self, "interval", 1, MAX_VOCAB_SIZE)
        if not isinstance(self.threshold, int | float) or not 0 <= self.threshold < math.inf:
            raise BpeError(f"--threshold is {self.threshold!r}. Give a number of at least 0, such as 0.01.")

    def identity(self) -> dict[str, object]:
        return {"add": self.add, "interval": self.interval, "threshold": self.threshold, "cased": self.cased}


@dataclass(frozen=True)
class Encoding:
    """How documents become token files."""

    dtype: str = option("uint32", "the type of a stored id", choices=("uint32", "uint16"))
    eos: str | None = option(
        None, "the token after each document, or none (default: the model's)", metavar="TOKEN"
    )
    bos: str | None = option(None, "a token before each document", metavar="TOKEN")
    parse_special: bool = option(False, "turn special tokens' text in a document into those tokens")

    def __post_init__(self) -> None:
        require_choices(self)


@dataclass(frozen=True)
class Dropping:
    """What becomes of a byte that the model has no token for."""

    drop_missing_bytes: bool = option(
        False, "leave out bytes that the model has no token for, as the tokenizers library does"
    )


@dataclass(frozen=True)
class Exporting:
    """How token files become a training stack's."""

    val_fraction: float = option(0.0, "the share of documents to hold out", metavar="F", type=float)
    shuffle: int | None = option(None, "shuffle the documents with this seed", metavar="SEED", type=int)
    tokenizer_name: str | None = option(
        None, "the name in datatrove's metadata (default: the tokenizer's fingerprint)", metavar="NAME"
    )
    overwrite: bool = option(False, "replace a finished export that differs")
    quiet: bool = option(False, "show no progress")

    def __post_init__(self) -> None:
        if not isinstance(self.val_fraction, int | float) or not 0 <= self.val_fraction < 1:
            raise BpeError(f"--val-fraction is {self.val_fraction!r}. Give a number from 0 to below 1.")
        if isinstance(self.shuffle, bool):
            raise BpeError(f"--shuffle is {self.shuffle}. Give a seed such as 0, or leave it out.")
        require_integer(self, "shuffle", 0, (1 << 64) - 1)
        name = self.tokenizer_name
        if name is not None and not (isinstance(name, str) and name.isprintable() and "|" not in name):
            raise BpeError(f"--tokenizer-name is {name!r}. Give one line of text without a |.")


@dataclass(frozen=True)
class Converting:
    """What a conversion changes, beside the format."""

    vocab_size: int | None = option(None, "keep only the merges that fit this size", metavar="N", type=int)
    overwrite: bool = option(False, "replace files that differ")

    def __post_init__(self) -> None:
        require_integer(self, "vocab_size", 1, MAX_VOCAB_SIZE)


@dataclass(frozen=True)
class Sharding:
    """How a corpus is rewritten."""

    shard_size: int | str = option("256M", "text in each shard, before compression", metavar="SIZE")

    def __post_init__(self) -> None:
        if parse_size(self.shard_size, "--shard-size") < 1:
            raise BpeError(f"--shard-size {self.shard_size} is less than a byte. Write it like 256M.")
