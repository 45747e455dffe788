"""The public functions. Each hands its arguments to the job of the same name in `jobs/`.

The signatures are written out for editors and type checkers. A keyword's default, help text and checks are
in `jobs/options.py`, and `tests/test_api.py` fails until the two agree.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from bpe_scale.errors import BpeError
from bpe_scale.jobs import options
from bpe_scale.keywords import naming_keywords
from bpe_scale.pickles import resolve
from bpe_scale.results import (
    ConvertSummary,
    CountSummary,
    EncodeSummary,
    Evaluation,
    ExportSummary,
    ExtendSummary,
    PruneSummary,
    ShardSummary,
    VerifySummary,
)
from bpe_scale.settings import PathLike, Paths

if TYPE_CHECKING:
    from bpe_scale.tokenizer.tokenizer import Tokenizer

Format = Literal["parquet", "arrow", "jsonl", "json", "csv", "tsv", "text"]
OnBadRecord = Literal["error", "skip"]
Pattern = Literal["qwen35", "gpt2", "cl100k", "llama3", "qwen2", "o200k", "words", "superword", "none"]
Shares = Mapping[str, float] | Sequence[float] | Sequence[str]
Function = TypeVar("Function", bound=Callable[..., object])


def _options_class(function: str) -> Any:
    """`train_tokenizer` takes `TrainOptions`, and its job is in `jobs/train.py`."""
    return getattr(options, f"{function.partition('_')[0].title()}Options")


def _public(function: Function) -> Function:
    """Refuse unknown keywords, name keywords in every refusal, and list the flags' help in `help()`."""
    name, keywords = function.__name__, inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: object, **given: object) -> object:
        if unknown := sorted(given.keys() - keywords.keys()):
            raise BpeError(f"There is no option {unknown[0]!r}. help({name}) lists them.")
        return function(*arguments, **given)

    helps = {field.name: field.metadata.get("help") for field in fields(_options_class(name))}
    lines = [f"    {keyword}: {helps[keyword]}" for keyword in keywords if helps[keyword]]
    checked.__doc__ = "\n".join([f"{inspect.getdoc(function)}\n\nKeywords:", *lines])
    return naming_keywords(checked)  # type: ignore[return-value]


def _run(function: str, arguments: dict[str, Any]) -> object:
    """Check the arguments, and only then import the job, which is slow."""
    checked = _options_class(function)(**arguments)
    return resolve(f"jobs.{function.partition('_')[0]}:{function}")(checked)


@_public
def train_tokenizer(
    shards: Paths | None = None,
    *,
    vocab_size: int = 32768,
    out: PathLike | None = None,
    special: Sequence[str] | None = None,
    pattern: Pattern | None = None,
    texts: Iterable[str | bytes] | None = None,
    counts: Paths | Mapping[Any, float] | None = None,
    superwords: int = 0,
    regex: str | None = None,
    normalize: Literal["nfc"] | None = None,
    min_frequency: int = 2,
    max_token_bytes: int = 1 << 20,
    alphabet: Literal["bytes", "characters"] = "bytes",
    coverage: float | None = None,
    byte_order: Literal["value", "gpt2"] = "value",
    eos: str | None = None,
    bos: str | None = None,
    pad: str | None = None,
    reserve: int = 0,
    special_first: bool = False,
    chat_template: PathLike | None = None,
    max_length: int | None = None,
    by: str | None = None,
    shares: Shares | None = None,
    temperature: float | None = None,
    parity: Paths | None = None,
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Tokenizer:
    """Learn a BPE tokenizer from exactly one of `shards`, `texts` and `counts`.

    `texts` is any iterable of documents. `counts` may also be a mapping from each folder to its weight.
    With `out`, the tokenizer is also saved in that folder. With `out` or `work_dir`, a job resumes.

    >>> train_tokenizer("data/", vocab_size=1000, out="tokenizer").vocab_size
    1000
    """
    return cast("Tokenizer", _run("train_tokenizer", locals()))


@_public
def count_shards(
    shards: Paths,
    out: PathLike = "counts",
    *,
    by: str | None = None,
    special: Sequence[str] | None = None,
    pattern: Pattern | None = None,
    regex: str | None = None,
    normalize: Literal["nfc"] | None = None,
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    rank: int | None = None,
    world_size: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> CountSummary:
    """Count the distinct chunks of a corpus into the folder `out`, which `train_tokenizer` takes as `counts`.

    With `by`, `out` gets such a folder for each value of that column. An interrupted job resumes.

    >>> count_shards("data/", "counts")["documents"]
    960
    """
    return cast(CountSummary, _run("count_shards", locals()))


@_public
def extend_tokenizer(
    shards: Paths,
    tokenizer: Tokenizer | PathLike,
    out: PathLike,
    *,
    add: int | None = None,
    script: Sequence[str] | None = None,
    words: PathLike | None = None,
    special: Sequence[str] | None = None,
    interval: int | None = None,
    threshold: float | None = None,
    min_frequency: int = 2,
    max_token_bytes: int = 1 << 20,
    coverage: float | None = None,
    drop_missing_bytes: bool = False,
    pattern: Pattern | None = None,
    regex: str | None = None,
    cased: bool = False,
    by: str | None = None,
    shares: Shares | None = None,
    temperature: float | None = None,
    parity: Paths | None = None,
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> ExtendSummary:
    """Add tokens for the corpus `shards` to `tokenizer`, and write the result to the folder `out`.

    Every old id stays. `tokenizer` may also be a BERT vocab.txt. An interrupted job resumes.

    >>> extend_tokenizer("data/", "tokenizer", "larger", add=500)["vocabulary"]
    1500
    """
    return cast(ExtendSummary, _run("extend_tokenizer", locals()))


@_public
def prune_tokenizer(
    shards: Paths,
    tokenizer: Tokenizer | PathLike,
    out: PathLike,
    vocab_size: int | None = None,
    *,
    remove: Sequence[int] | None = None,
    min_documents: int | None = None,
    pattern: Pattern | None = None,
    regex: str | None = None,
    drop_missing_bytes: bool = False,
    by: str | None = None,
    shares: Shares | None = None,
    temperature: float | None = None,
    parity: Paths | None = None,
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> PruneSummary:
    """Keep the `vocab_size` tokens of `tokenizer` that the corpus `shards` needs most, in the folder `out`.

    Every text still encodes, and id_map.json lists each kept token's old id. An interrupted job resumes.

    >>> prune_tokenizer("data/", "tokenizer", "smaller", vocab_size=800)["vocabulary"]
    800
    """
    return cast(PruneSummary, _run("prune_tokenizer", locals()))


@_public
def convert_tokenizer(
    source: Tokenizer | PathLike,
    to: Literal["hf", "gpt2", "tiktoken", "sentencepiece", "gguf", "zbpe"],
    out: PathLike,
    *,
    vocab_size: int | None = None,
    pattern: Pattern | None = None,
    regex: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> ConvertSummary:
    """Write a tokenizer in another format, or refuse if that would change its ids.

    >>> convert_tokenizer("tokenizer", "tiktoken", "ranks.tiktoken")["output"]
    'ranks.tiktoken'
    """
    return cast(ConvertSummary, _run("convert_tokenizer", locals()))


@_public
def evaluate_tokenizers(
    shards: Paths,
    tokenizer: Tokenizer | PathLike | Sequence[Tokenizer | PathLike] = "tokenizer",
    by: str | None = None,
    html: PathLike | None = None,
    *,
    parallel: bool = False,
    pattern: Pattern | None = None,
    regex: str | None = None,
    drop_missing_bytes: bool = False,
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Evaluation:
    """Measure how well `tokenizer`, or each in a list of them, compresses the corpus `shards`.

    >>> report = evaluate_tokenizers("data/", ["smaller", "larger"])
    >>> [entry["vocab_size"] for entry in report["tokenizers"]]
    [800, 1500]
    """
    return cast(Evaluation, _run("evaluate_tokenizers", locals()))


@_public
def encode_shards(
    shards: Paths,
    tokenizer: Tokenizer | PathLike = "tokenizer",
    out: PathLike = "tokens",
    *,
    to: Literal["tokens", "parquet"] = "tokens",
    dtype: Literal["uint32", "uint16"] = "uint32",
    eos: str | None = None,
    bos: str | None = None,
    chat: bool = False,
    keep: Sequence[str] | None = None,
    parse_special: bool = False,
    chat_template: PathLike | None = None,
    template_vars: Mapping[str, Any] | str | None = None,
    learn: Literal["all", "last"] | None = None,
    drop_fields: Sequence[str] | None = None,
    pattern: Pattern | None = None,
    regex: str | None = None,
    drop_missing_bytes: bool = False,
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    rank: int | None = None,
    world_size: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> EncodeSummary:
    """Encode a corpus into the token folder `out`, which `TokenDataset` opens. An interrupted job resumes.

    >>> encode_shards("data/", "tokenizer", "tokens", dtype="uint16")["documents"]
    960
    """
    return cast(EncodeSummary, _run("encode_shards", locals()))


@_public
def verify_tokens(tokens: PathLike = "tokens", *, quiet: bool = False) -> VerifySummary:
    """Check the sizes, checksums, offsets and ids of a token folder. A `BpeError` names the files that fail.

    >>> verify_tokens("tokens")["documents"]
    960
    """
    return cast(VerifySummary, _run("verify_tokens", locals()))


@_public
def export_tokens(
    tokens: Paths,
    to: Literal["megatron", "datatrove", "llmc", "nanogpt"],
    out: PathLike,
    *,
    val_fraction: float = 0.0,
    shuffle: int | None = None,
    tokenizer_name: str | None = None,
    drop_mask: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> ExportSummary:
    """Write the documents of the token folders `tokens` to the folder `out`, as another framework reads them.

    Files take their names only once all are complete.

    >>> export_tokens("tokens", "megatron", "for-megatron")["dtype"]
    'uint16'
    """
    return cast(ExportSummary, _run("export_tokens", locals()))


@_public
def shard_corpus(
    shards: Paths,
    out: PathLike,
    *,
    shard_size: int | str = "256M",
    column: str = "text",
    where: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    split: Literal["train", "val"] = "train",
    format: Format | None = None,
    encoding: str = "utf-8",
    lines: bool = False,
    document_separator: str | None = None,
    delimiter: str | None = None,
    on_bad_record: OnBadRecord = "error",
    workers: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    cluster: Any = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> ShardSummary:
    """Rewrite a corpus as even Parquet files in the folder `out`, in order and with its other columns.

    An interrupted job resumes.

    >>> shard_corpus("data/", "even", shard_size="100K")["documents"]
    960
    """
    return cast(ShardSummary, _run("shard_corpus", locals()))
