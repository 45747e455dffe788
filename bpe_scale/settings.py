"""The groups of settings that commands share. A field is at once a flag, a keyword and their one default.

`jobs/options.py` combines these groups into the options of each job. Neither imports anything heavy, because
`--help` is built from them.

An `identity` method gives what a class adds to a job's fingerprint. Fingerprints are stored, so each is
spelled out, and a further field joins one only where it is not at its default.
"""

import codecs
import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, ClassVar, dataclass_transform

from bpe_scale.errors import BpeError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

ID_BITS = 21  # three ids fit one 64-bit word, and so do a pair and its rank
ID_MASK = (1 << ID_BITS) - 1
MAX_VOCAB_SIZE = 2_000_000  # fits in ID_BITS
MAX_TOKEN_BYTES = 1 << 20
MAX_VOCAB_BYTES = 1 << 27  # all learned tokens together
MAX_DOCUMENT_BYTES = 1 << 30  # places in a text are 32-bit
END_OF_TEXT = "<|endoftext|>"
COVERAGE = 0.9995  # SentencePiece's default
SIZE_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
QUIET = "hide progress bars and all messages except warnings and errors"
REQUIRED = dataclasses.MISSING  # in place of a default
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "\\": "\\"}


def option(default: Any, help: str, **details: Any) -> Any:
    """A field that is also a flag. `details` go to argparse, except for these:

    within: it is a whole number from the first bound to the second, or without end if that is None.
    positional: it has no name on the command line.
    flag_default: the command line has this default, and Python the other.
    """
    number = {"type": int, "metavar": "N"} if "within" in details else {}
    return dataclasses.field(default=default, metadata={"help": help, **number, **details})


def pattern_option(default: str) -> Any:
    names = "qwen35, gpt2, cl100k, llama3, qwen2, o200k, words, superword or none"
    help = f"the pattern that splits text before merging: {names} (default: {default})"
    return option(None, help, metavar="NAME")


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def parse_size(size: int | str, flag: str) -> int:
    """Bytes in a size such as 800M or 1.5GiB; K, M, G and T are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not match or float(match[1]) == 0:
        raise BpeError(f"{flag} {size} is not a size. Write it like 800M or 16G.")
    return int(float(match[1]) * SIZE_UNITS.get(match[2], 1))


def whole_number(value: object, flag: str, least: int, most: int | None) -> int:
    if not isinstance(value, Integral) or int(value) < least or (most is not None and int(value) > most):
        wanted = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise BpeError(f"{flag} is {value!r}. Give a whole number {wanted}.")
    return int(value)


def strings(value: object, flag: str, wanted: str) -> tuple[str, ...]:
    """A keyword's one string, or its list of them."""
    values = (value,) if isinstance(value, str) else value
    if not isinstance(values, Sequence) or not all(isinstance(each, str) for each in values):
        raise BpeError(f"{flag} is {value!r}. Give {wanted}.")
    return tuple(values)


def unescape(text: str) -> str:
    r"""Read \n, \r, \t, \0 and \\ in a flag's value, since shells make those characters hard to type."""
    return re.sub(r"\\([nrt0\\])", lambda match: ESCAPES[match[1]], text)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Each subclass is a frozen, keyword-only dataclass. It checks its own fields together in `_check`.

    The methods are written once, here. Generating them for every class would delay each command by 20 ms.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=True)

    def __init__(self, **given: Any) -> None:
        for field in dataclasses.fields(self):
            value = (
                given.pop(field.name) if field.default is REQUIRED else given.pop(field.name, field.default)
            )
            self._set(field.name, value if value is field.default else _checked(value, field))
        if given:
            raise TypeError(f"{type(self).__name__} has no field {min(given)!r}")
        for owner in reversed(type(self).__mro__):
            if check := vars(owner).get("_check"):
                check(self)

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(name)

    def _set(self, name: str, value: object) -> None:
        vars(self)[name] = value


def _checked(value: Any, field: dataclasses.Field[Any]) -> Any:
    name, details = flag_name(field.name), field.metadata
    if "choices" in details and value not in details["choices"]:
        raise BpeError(f"{name} is {value!r}. Pick one of {', '.join(details['choices'])}.")
    return whole_number(value, name, *details["within"]) if "within" in details else value


class Reading(Settings):
    """How shards become documents."""

    column: str = option("text", "the column or JSON key that holds the text; write a.b for a nested one")
    encoding: str = option("utf-8", "the character encoding of text, JSON and CSV files")
    lines: bool = option(False, "read each line of a text file as a document, without its line end")
    document_separator: str | None = option(
        None,
        r"split text files into documents at this text; write \n for a newline and \t for a tab",
        metavar="TEXT",
        type=unescape,
    )
    on_bad_record: str = option(
        "error", "stop at a record that cannot be read, or skip it", choices=("error", "skip")
    )
    format: str | None = option(
        None,
        "the format of all shards (default: chosen by each file's suffix)",
        choices=("parquet", "arrow", "jsonl", "json", "csv", "tsv", "text"),
    )
    delimiter: str | None = option(
        None,
        r"the character between CSV fields; write \t for a tab (default: found from the header)",
        metavar="CHAR",
        type=unescape,
    )
    where: Sequence[str] | None = option(
        None,
        "use only the rows that meet this condition, such as 'score >= 3' or 'lang in (en, fr)'; "
        "if the flag is repeated, a row must meet every condition",
        metavar="'COLUMN OP VALUE'",
        action="append",
    )
    val_fraction: float = option(
        0.0,
        "hold out about this share of the documents for validation, chosen by a hash of their text",
        metavar="F",
        type=float,
    )
    split: str = option("train", "which side of --val-fraction to read", choices=("train", "val"))

    def _check(self) -> None:
        if not isinstance(self.val_fraction, Real) or not 0 <= float(self.val_fraction) < 1:
            raise BpeError(f"--val-fraction is {self.val_fraction!r}. Give a number from 0 to below 1.")
        self._set("val_fraction", float(self.val_fraction))
        if self.split == "val" and not self.val_fraction:
            raise BpeError("--split val needs --val-fraction. Give the same one as for the training split.")
        if self.where is not None:
            where = strings(self.where, "--where", "conditions such as 'score >= 3'")
            self._set("where", tuple(sorted({text.strip() for text in where})) or None)
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str) and re.fullmatch(r'[^"\r\n]', self.delimiter)
        ):
            raise BpeError(f"--delimiter is {self.delimiter!r}. Give one character, such as ';' or '\\t'.")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise BpeError(f"--encoding {self.encoding} is unknown. Try utf-8, utf-16 or cp1252.") from None
        self._set("encoding", codecs.lookup(self.encoding).name)
        if self.document_separator == "":
            raise BpeError("--document-separator is empty. Give the text that stands between documents.")
        if self.lines and self.document_separator is not None:
            raise BpeError("--lines and --document-separator both cut text into documents. Give one of them.")

    @property
    def filters(self) -> bool:
        """Whether rows may be left out."""
        return bool(self.where or self.val_fraction)

    def identity(self) -> list[object]:
        split = [self.split, self.val_fraction] if self.val_fraction else None
        further = {"format": self.format, "delimiter": self.delimiter, "where": self.where, "split": split}
        return [
            *(self.column, self.encoding, self.lines, self.document_separator, self.on_bad_record),
            *([name, value] for name, value in further.items() if value is not None),
        ]


class Running(Settings):
    """Where and with what a job runs. Nothing here changes its result."""

    workers: int | None = option(
        None, "how many cores to use (default: all that are available)", within=(1, None)
    )
    memory: int | str | None = option(
        None,
        "the most memory that the whole job may use, such as 800M or 16G (default: half of the machine's "
        "or container's)",
        metavar="SIZE",
    )
    work_dir: PathLike | None = option(
        None, "the folder for temporary files and checkpoints (default: inside the output)", metavar="DIR"
    )
    overwrite: bool = option(False, "replace the output of an earlier, different job")
    cluster: Any = option(
        None, "run the job on the Dask cluster whose scheduler has this address", metavar="ADDRESS"
    )
    quiet: bool = option(False, QUIET)

    def _check(self) -> None:
        if self.memory is not None:
            parse_size(self.memory, "--memory")


class Ranks(Settings):
    """This process's place among several that divide a job and write to one folder."""

    rank: int | None = option(
        None, "in a job array, the number of this process, counted from 0", metavar="R", type=int
    )
    world_size: int | None = option(
        None, "in a job array, how many processes share the job", within=(1, 99_999)
    )

    def _check(self) -> None:
        if (self.rank is None) != (self.world_size is None):
            raise BpeError("--rank and --world-size go together. Give both or neither.")
        if self.world_size is not None:
            self._set("rank", whole_number(self.rank, "--rank", 0, self.world_size - 1))


class PatternOptions(Settings):
    """The split pattern, by name or written out."""

    pattern: str | None = pattern_option("the tokenizer's own")
    regex: str | None = option(
        None, "split text with this regular expression, in place of --pattern", metavar="RE"
    )

    def _check(self) -> None:
        if self.pattern is not None and self.regex is not None:
            raise BpeError("--pattern and --regex both set the split pattern. Give one of them.")


class Counting(Settings):
    """What decides the chunks, beside the pattern."""

    special: Sequence[str] | None = option(
        None,
        f"the special tokens; give the flag without values to have none (default: {END_OF_TEXT})",
        metavar="TEXT",
        nargs="*",
    )
    normalize: str | None = option(
        None,
        "compose accents and the like before splitting, and store that step in the tokenizer",
        choices=("nfc",),
    )

    def _check(self) -> None:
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
        self._set("special", special)


class Learning(Settings):
    """Which characters become tokens, and which pairs may be merged."""

    min_frequency: int = option(2, "stop merging when no pair occurs this often", within=(0, 1 << 62))
    max_token_bytes: int = option(
        MAX_TOKEN_BYTES, "make no token longer than this many bytes", within=(1, MAX_TOKEN_BYTES)
    )
    coverage: float | None = option(
        None,
        f"for character BPE, give tokens to the commonest characters that make up this share of the text "
        f"(default: {COVERAGE})",
        metavar="F",
        type=float,
    )

    def _check(self) -> None:
        if not isinstance(self.coverage, int | float | None) or not 0 < self.covered_share <= 1:
            raise BpeError(f"--coverage is {self.coverage!r}. Give a number above 0 and at most 1.")

    @property
    def covered_share(self) -> float:
        return COVERAGE if self.coverage is None else float(self.coverage)


class Mixing(Settings):
    """How much each part of a corpus counts."""

    by: str | None = option(
        None, "mix the groups of this column, by --shares, --temperature or --parity", metavar="COLUMN"
    )
    shares: Mapping[str, float] | Sequence[float] | Sequence[str] | None = option(
        None,
        "each group's share of the mixture, such as en=70 hi=30; for --counts, names may be left out",
        nargs="+",
        action="extend",
        metavar="NAME=X",
    )
    temperature: float | None = option(
        None,
        "even out the groups: each gets a share in proportion to its size to the power 1/T",
        type=float,
        metavar="T",
    )
    parity: Paths | None = option(
        None,
        "find the shares under which this corpus, which has the same text in each language of --by, "
        "costs every language the same number of tokens",
        nargs="+",
        metavar="PATH",
    )

    def _check(self) -> None:
        if self.parity is not None and self.by is None:
            raise BpeError("--parity evens out the languages of --shards. Name their column with --by.")
        if self.shares is None and self.temperature is None:
            return
        if self.by is None and not self.mixes_counts:
            raise BpeError(
                "--shares and --temperature mix groups. Name the column of --shards that holds them with "
                "--by. `train` can also mix the --counts folders that `count --by COLUMN` makes."
            )
        if self.shares is None:
            if not isinstance(self.temperature, Real) or not self.temperature > 0:
                raise BpeError(f"--temperature is {self.temperature!r}. Give a number above 0, such as 3.")
            return
        if self.temperature is not None:
            raise BpeError("--shares and --temperature both set the shares. Give one.")
        self._set("shares", _parse_shares(self.shares))
        if self.by is not None and not isinstance(self.shares, Mapping):
            raise BpeError("With --by, --shares needs the name of each group, as in en=70 hi=30.")

    @property
    def mixes_counts(self) -> bool:
        """Whether the groups are folders of counts."""
        return False


def _parse_shares(given: object) -> dict[str, float] | list[float]:
    """From a mapping, from numbers, or from the words of the command line."""
    if isinstance(given, Mapping):
        return {str(name): _share(share) for name, share in given.items()}
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    named = [item.rpartition("=") for item in items if isinstance(item, str) and "=" in item]
    if not named:
        return [_share(item) for item in items]
    if len(named) < len(items):
        raise BpeError("--shares has a name for only some of its numbers. Write each as NAME=X.")
    shares: dict[str, float] = {}
    for name, _, share in named:
        if name in shares:
            raise BpeError(f"--shares names {name!r} twice. Give it one share.")
        shares[name] = _share(share)
    return shares


def _share(given: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(given) < math.inf:
            return float(given)
    raise BpeError(f"--shares has the share {given!r}. Give a number above 0 for each group or folder.")


class MissingByteOptions(Settings):
    """What becomes of a byte that the model has no token for."""

    drop_missing_bytes: bool = option(
        False, "leave out bytes that the tokenizer has no token for, as Hugging Face tokenizers does"
    )
