"""The options of each job. They stand apart from the jobs, because `--help` must import nothing heavy.

To add a flag, add an `option` field to the job's class, or to a group in `settings.py` if jobs share it. Then
add its keyword in `api.py`, and run `scripts/make_references.py`. A field that is no flag is for Python only.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from numbers import Integral
from typing import TYPE_CHECKING, Any

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.settings import (
    MAX_VOCAB_SIZE,
    QUIET,
    REQUIRED,
    Counting,
    Learning,
    MissingByteOptions,
    Mixing,
    PathLike,
    Paths,
    PatternOptions,
    Ranks,
    Reading,
    Running,
    Settings,
    flag_name,
    option,
    parse_size,
    pattern_option,
    strings,
    whole_number,
)

if TYPE_CHECKING:
    from bpe_scale.tokenizer.tokenizer import Tokenizer

INTERVAL, THRESHOLD = 10_000, 0.01  # of the search for a size
SHARDS = "the corpus: files, folders, globs or URIs such as s3://bucket/path"
TOKENIZER = "the tokenizer: a folder, a file or hf://owner/name"
OUT = "the folder to write"
PARSE_SPECIAL = "encode text such as <|endoftext|> as the special token, not as ordinary text"


class CorpusOptions(Reading, Running):
    """What every job that reads a corpus takes."""

    @property
    def reading(self) -> Reading:
        """Those fields alone, as they are sent to workers."""
        return Reading(**{each.name: getattr(self, each.name) for each in fields(Reading)})


class CountOptions(PatternOptions, Counting, Ranks, CorpusOptions):
    shards: Paths = option(REQUIRED, SHARDS, nargs="+", metavar="PATH")
    out: PathLike = option("counts", OUT, metavar="DIR")
    by: str | None = option(
        None, "count each value of this column separately, into the folder OUT/VALUE", metavar="COLUMN"
    )
    pattern: str | None = pattern_option("qwen35")


class TrainOptions(PatternOptions, Counting, Learning, Mixing, CorpusOptions):
    shards: Paths | None = option(None, SHARDS, nargs="+", metavar="PATH")
    texts: Iterable[str | bytes] | None = None
    counts: Paths | Mapping[Any, float] | None = option(
        None,
        "train on these folders from `count`, in place of --shards; a weight multiplies a folder's counts",
        nargs="+",
        metavar="DIR[:WEIGHT]",
    )
    out: PathLike | None = option(
        None, "the folder to save the tokenizer in", metavar="DIR", flag_default="tokenizer"
    )
    vocab_size: int = option(
        32768, "the size of the vocabulary, special tokens included", within=(256, MAX_VOCAB_SIZE)
    )
    superwords: int = option(
        0,
        "let the last N merges join words, as SuperBPE does; they count in --vocab-size",
        within=(0, MAX_VOCAB_SIZE),
    )
    alphabet: str = option(
        "bytes",
        "start merging from bytes, like GPT-2, or from characters, like Llama 2",
        choices=("bytes", "characters"),
    )
    byte_order: str = option(
        "value",
        "the order of the 256 byte tokens, which decides ties between pairs; "
        "gpt2 gives the merges of Hugging Face tokenizers",
        choices=("value", "gpt2"),
    )
    eos: str | None = option(None, "the special token that ends a document", metavar="TOKEN")
    bos: str | None = option(None, "the special token that transformers puts before a text", metavar="TOKEN")
    pad: str | None = option(None, "the special token that pads a batch", metavar="TOKEN")
    reserve: int = option(
        0, "add this many placeholder special tokens, for later use", within=(0, MAX_VOCAB_SIZE)
    )
    special_first: bool = option(False, "give the special tokens the first ids, not the last")
    chat_template: PathLike | None = option(
        None, "a Jinja chat template to store with the tokenizer", metavar="FILE"
    )
    max_length: int | None = option(
        None, "the model's context length, stored as model_max_length", within=(1, 1 << 62)
    )
    pattern: str | None = pattern_option(
        "qwen35 for bytes, words for characters, and SuperBPE's first pattern before --superwords"
    )

    def _check(self) -> None:
        if self.coverage is not None and not self.of_characters:
            raise BpeError("--coverage chooses characters. Add --alphabet characters, or leave it out.")
        if self.byte_order != "value" and self.of_characters:
            raise BpeError("--byte-order breaks ties between bytes, and here no byte merges. Leave it out.")
        if self.normalize and self.of_characters:
            raise BpeError("--normalize is for --alphabet bytes. Leave one of the two out.")
        if self.superwords and self.of_characters:
            raise BpeError("--superwords is for --alphabet bytes. Leave one of the two out.")
        if self.superwords and self.counts is not None:
            raise BpeError(
                "--superwords splits the text a second time, and --counts holds no text. Give --shards, "
                "with --by for a mixture."
            )
        if self.by is not None and self.shards is None:
            raise BpeError("--by names a column of --shards. Give those, or leave it out.")
        if self.val_fraction and self.counts is not None:
            raise BpeError("--val-fraction splits documents, and --counts holds none. Give it to `count`.")
        if self.val_fraction and self.texts is not None:
            with no_fork():
                from bpe_scale.corpus.split import split_texts
            self._set("texts", split_texts(self.texts, self.reading))

    @property
    def mixes_counts(self) -> bool:
        return self.counts is not None

    @property
    def of_characters(self) -> bool:
        return self.alphabet == "characters"

    def recorded(self) -> dict[str, object]:
        """The settings that go into the job's fingerprint and its manifest."""
        names = "vocab_size", "byte_order", "eos", "min_frequency", "max_token_bytes"
        further = {"alphabet": self.alphabet, "coverage": self.covered_share} if self.of_characters else {}
        optional = "bos", "pad", "reserve", "special_first", "max_length", "superwords"
        given = {name: getattr(self, name) for name in optional if getattr(self, name)}
        return {name: getattr(self, name) for name in names} | further | given


class ExtendOptions(PatternOptions, MissingByteOptions, Learning, Mixing, CorpusOptions):
    shards: Paths = option(REQUIRED, SHARDS, nargs="+", metavar="PATH")
    tokenizer: Tokenizer | PathLike = option(REQUIRED, TOKENIZER, metavar="SOURCE")
    out: PathLike = option(REQUIRED, OUT, metavar="DIR")
    add: int | None = option(
        None, "add this many tokens (default: search for a good size)", within=(1, MAX_VOCAB_SIZE)
    )
    interval: int | None = option(
        None,
        f"in the search, try vocabulary sizes that are multiples of this (default: {INTERVAL})",
        within=(1, MAX_VOCAB_SIZE),
    )
    threshold: float | None = option(
        None,
        f"end the search when a step improves the score by at most this fraction (default: {THRESHOLD})",
        metavar="F",
        type=float,
    )
    cased: bool = option(False, "for a WordPiece tokenizer, keep letter case and accents")
    script: Sequence[str] | None = option(
        None, "learn only tokens in these Unicode scripts, such as Han", metavar="NAME", nargs="+"
    )
    words: PathLike | None = option(
        None, "make a token of each word in this file, which has one word on each line", metavar="FILE"
    )
    special: Sequence[str] | None = option(None, "add these special tokens", metavar="TEXT", nargs="+")

    def _check(self) -> None:
        self._set("special", Counting(special=self.special).special)
        if isinstance(self.script, str):
            self._set("script", (self.script,))
        if not isinstance(self.words, str | os.PathLike | None):
            raise BpeError("--words names a file. Save the words to one, a word on each line.")
        if self.add is not None and (self.interval, self.threshold) != (None, None):
            raise BpeError(
                "--add fixes the size, and --interval and --threshold search for one. Give one kind."
            )
        if not isinstance(self.least_gain, int | float) or not 0 <= self.least_gain < math.inf:
            raise BpeError(f"--threshold is {self.threshold!r}. Give a number of at least 0, such as 0.01.")

    @property
    def step(self) -> int:
        return self.interval or INTERVAL

    @property
    def least_gain(self) -> float:
        return THRESHOLD if self.threshold is None else self.threshold

    def recorded(self) -> dict[str, object]:
        """The settings that go into the job's fingerprint and its manifest."""
        growth = {"add": self.add, "interval": self.step, "threshold": self.least_gain, "cased": self.cased}
        limits = {"min_frequency": self.min_frequency, "max_token_bytes": self.max_token_bytes}
        return {**growth, **limits, **({} if self.coverage is None else {"coverage": self.covered_share})}


class PruneOptions(PatternOptions, MissingByteOptions, Mixing, CorpusOptions):
    shards: Paths = option(REQUIRED, SHARDS, nargs="+", metavar="PATH")
    tokenizer: Tokenizer | PathLike = option(REQUIRED, TOKENIZER, metavar="SOURCE")
    out: PathLike = option(REQUIRED, OUT, metavar="DIR")
    vocab_size: int | None = option(
        None, "how many tokens to keep, special tokens included", within=(1, MAX_VOCAB_SIZE)
    )
    remove: Sequence[int] | None = option(
        None,
        "remove the tokens with these ids, and whatever is built from them",
        nargs="+",
        type=int,
        action="extend",
        metavar="ID",
    )
    min_documents: int | None = option(
        None,
        "remove the tokens that are found in fewer documents, unless a kept token is built from them",
        within=(1, 1 << 62),
    )

    def _check(self) -> None:
        if self.remove is not None:
            ids = list(self.remove) if isinstance(self.remove, Iterable) else [self.remove]
            if not all(isinstance(id, Integral) and int(id) >= 0 for id in ids):
                raise BpeError(f"--remove is {self.remove!r}. Give the ids of tokens, such as 1234.")
            self._set("remove", tuple(sorted({int(id) for id in ids})))
        if self.vocab_size is None and self.remove is None and self.min_documents is None:
            raise BpeError("Say what to prune. Give --vocab-size, --remove or --min-documents.")


class EvaluateOptions(PatternOptions, MissingByteOptions, CorpusOptions):
    shards: Paths = option(REQUIRED, SHARDS, nargs="+", metavar="PATH")
    tokenizer: Tokenizer | PathLike | Sequence[Tokenizer | PathLike] = option(
        "tokenizer",
        "the tokenizers to compare: folders, files or hf://owner/name",
        nargs="+",
        action="extend",
        metavar="SOURCE",
    )
    by: str | None = option(None, "also report the figures for each value of this column", metavar="COLUMN")
    html: PathLike | None = option(None, "also write an HTML report with charts and samples", metavar="FILE")
    parallel: bool = option(
        False, "the groups of --by say the same thing: compare their tokens, and give the Gini coefficient"
    )

    def _check(self) -> None:
        if self.parallel and self.by is None:
            raise BpeError("--parallel compares groups. Name the column that holds the language with --by.")


class ConvertOptions(PatternOptions):
    source: Tokenizer | PathLike = option(
        REQUIRED,
        "the tokenizer to convert: a folder, a file or hf://owner/name",
        positional=True,
        metavar="SOURCE",
    )
    to: str = option(
        REQUIRED, "the format to write: hf, gpt2, tiktoken, sentencepiece, gguf or zbpe", metavar="FORMAT"
    )
    out: PathLike = option(
        REQUIRED, "where to write: a folder for hf and gpt2, and a file for the other formats", metavar="PATH"
    )
    vocab_size: int | None = option(
        None, "drop the last merges until the vocabulary has this size", within=(1, MAX_VOCAB_SIZE)
    )
    overwrite: bool = option(False, "replace existing files that have other content")
    quiet: bool = option(False, "hide all messages except warnings and errors")


class ShardOptions(CorpusOptions):
    shards: Paths = option(REQUIRED, SHARDS, nargs="+", metavar="PATH")
    out: PathLike = option(REQUIRED, OUT, metavar="DIR")
    shard_size: int | str = option(
        "256M", "how much text each shard holds, before compression", metavar="SIZE"
    )

    def _check(self) -> None:
        if self.shard_bytes < 1:
            raise BpeError(f"--shard-size {self.shard_size} is less than a byte. Write it like 256M.")

    @property
    def shard_bytes(self) -> int:
        return parse_size(self.shard_size, "--shard-size")


class EncodeOptions(PatternOptions, MissingByteOptions, Ranks, CorpusOptions):
    shards: Paths = option(REQUIRED, SHARDS, nargs="+", metavar="PATH")
    tokenizer: Tokenizer | PathLike = option("tokenizer", TOKENIZER, metavar="SOURCE")
    out: PathLike = option("tokens", OUT, metavar="DIR")
    to: str = option(
        "tokens",
        "write token files for TokenDataset and Samples, or Parquet files with a column input_ids",
        choices=("tokens", "parquet"),
    )
    dtype: str = option("uint32", "the integer type of the stored ids", choices=("uint32", "uint16"))
    eos: str | None = option(
        None,
        "the token to put after each document, or none (default: the model's end of text)",
        metavar="TOKEN",
    )
    bos: str | None = option(
        None,
        "the token to put before each document, or none (default: what the model's own files put there)",
        metavar="TOKEN",
    )
    parse_special: bool = option(False, PARSE_SPECIAL)
    keep: Sequence[str] | None = option(
        None, "store these columns of the corpus beside the tokens", metavar="COLUMN", nargs="+"
    )
    chat: bool = option(
        False,
        "read conversations, render them with the chat template and store a loss mask; "
        "--column then defaults to messages",
    )
    chat_template: PathLike | None = option(
        None, "a Jinja chat template to use in place of the tokenizer's own", metavar="FILE"
    )
    template_vars: Mapping[str, Any] | str | None = option(
        None,
        "variables for the chat template, as a JSON object; a row's chat_template_kwargs override them",
        metavar="JSON",
    )
    learn: str | None = option(
        None,
        "which of the assistant's turns count in the loss; one with a weight of 0 never does "
        "(default: all but those in a prompt)",
        choices=("all", "last"),
    )
    drop_fields: Sequence[str] | None = option(
        None,
        "leave these fields out of conversations, such as system, tools or reasoning_content",
        metavar="NAME",
        nargs="+",
        action="extend",
    )

    def _check(self) -> None:
        for name in "chat_template", "template_vars", "learn", "drop_fields":
            if not self.chat and getattr(self, name) != getattr(EncodeOptions, name):
                raise BpeError(f"{flag_name(name)} is for conversations. Add --chat, or leave it out.")
        if self.chat and {self.bos, self.eos} - {None, "none"}:
            raise BpeError("With --chat, the template writes every special token. Leave out --bos and --eos.")

    @property
    def dropped_fields(self) -> tuple[str, ...]:
        return tuple(sorted({*strings(self.drop_fields or (), "--drop-fields", "names of fields")}))

    @property
    def variables(self) -> Any:
        """--template-vars as plain JSON values."""
        given = self.template_vars or {}
        try:
            return json.loads(given if isinstance(given, str) else json.dumps({**given}))
        except (TypeError, ValueError):
            raise BpeError(
                f'--template-vars is {given!r:.80}. Give a JSON object, such as {{"enable_thinking": false}}.'
            ) from None

    @property
    def kept_columns(self) -> tuple[str, ...]:
        names = () if self.keep is None else strings(self.keep, "--keep", "names of columns")
        return tuple(sorted({*names}))


class VerifyOptions(Settings):
    tokens: PathLike = option("tokens", "the token folder that `encode` wrote", metavar="DIR")
    quiet: bool = option(False, QUIET)


class ExportOptions(Settings):
    tokens: Paths = option(
        REQUIRED, "the token folders that `encode` wrote", metavar="DIR", nargs="+", flag_default="tokens"
    )
    to: str = option(
        REQUIRED, "the layout to write: megatron, datatrove (for nanotron), llmc or nanogpt", metavar="STACK"
    )
    out: PathLike = option(REQUIRED, OUT, metavar="DIR")
    val_fraction: float = option(
        0.0,
        "hold out about this share of the documents for validation, chosen by a hash of their ids",
        metavar="F",
        type=float,
    )
    shuffle: int | None = option(None, "shuffle the documents with this seed", type=int, metavar="SEED")
    tokenizer_name: str | None = option(
        None,
        "for datatrove, the path or hub name that nanotron loads the tokenizer from "
        "(default: the tokenizer that encoded the folder)",
        metavar="NAME",
    )
    drop_mask: bool = option(False, "export chats without their loss mask, so that every token is learned")
    overwrite: bool = option(False, "replace an earlier, different export")
    quiet: bool = option(False, QUIET)

    def _check(self) -> None:
        if isinstance(self.shuffle, bool):
            raise BpeError(f"--shuffle is {self.shuffle}. Give a seed such as 0, or leave it out.")
        if self.shuffle is not None:
            self._set("shuffle", whole_number(self.shuffle, "--shuffle", 0, (1 << 64) - 1))
        if not isinstance(self.val_fraction, int | float) or not 0 <= self.val_fraction < 1:
            raise BpeError(f"--val-fraction is {self.val_fraction!r}. Give a number from 0 to below 1.")
        name = self.tokenizer_name
        if name is not None and not (isinstance(name, str) and name.isprintable() and "|" not in name):
            raise BpeError(f"--tokenizer-name is {name!r}. Give one line of text without a |.")
