"""Rewrite token folders in the layout of a training framework, streaming their ids in bounded memory."""

import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.forks import no_fork
from bpe_scale.jobs.options import ExportOptions
from bpe_scale.progress import progress_bar
from bpe_scale.store.buckets import BucketPath, StoredPath, output_path, shown_path
from bpe_scale.store.files import fingerprint
from bpe_scale.store.outputs import Format, Output
from bpe_scale.tokens.batch import TokenBatch
from bpe_scale.tokens.layout import DTYPES
from bpe_scale.tokens.read.manifest import Layout, read_layout, require_one_framing, require_one_tokenizer
from bpe_scale.tokens.read.stream import length_blocks, read_batches
from bpe_scale.tokens.write.exports import EXPORT_FORMATS, Split, is_doubled, place_delimiter
from bpe_scale.tokens.write.order import Shuffle, held_out

EXPORT = Format("export", 1, "export")
EXPORT_FILE = (  # .ds.loss is in exports of version 0.1
    r"(train/|val/)?(train|val|tokens_(train|val)_\d+)\.(bin|idx|ds(\.index|\.metadata|\.loss)?)"
    r"|meta\.pkl|tokenizer/tokenizer(_config)?\.json"
)
LLMC_IDS = 50_257  # the vocabulary that its model has unless told otherwise

log = logging.getLogger(__name__)


def export_tokens(options: ExportOptions) -> dict[str, Any]:
    """Files take their names only once all are complete. Return the command's summary."""
    to, out = options.to, options.out
    if to not in EXPORT_FORMATS:
        raise BpeError(f"--to is {to!r}. Pick one of {', '.join(EXPORT_FORMATS)}.")
    layouts, folder = _read_layouts(options), output_path(out).absolute()
    if any(folder.resolve() == layout.folder.resolve() for layout in layouts):
        raise BpeError(f"--out {out} is the token folder itself. Pick another folder.")
    layout = layouts[0]
    dtype = _check_fit(layout, to)
    name, files = _describe_tokenizer(layouts, options, folder)
    splits = _plan_splits(layouts, dtype, name, options)
    if isinstance(folder, BucketPath) and to != "llmc":  # whose files are small
        folder.require_room(max(split.tokens * split.dtype.itemsize for split in splits))
    _warn_of_pitfalls(layout, options)
    documents = {split.name: split.documents for split in splits}
    counts = {split.name: split.tokens for split in splits}
    facts = {"to": to, "dtype": dtype, "shuffle": options.shuffle, "documents": documents, "tokens": counts}
    job = fingerprint(*map(Layout.fingerprint, layouts), facts, options.val_fraction, options.tokenizer_name)
    output = Output(folder, EXPORT, job, EXPORT_FILE)
    with output.claim(options.overwrite):
        for file, content in files.items():
            output.create(file).write(content)
        _copy_documents(layouts, splits, output, options)
        output.commit(facts, clear_first=True)
    empty = sum(task.documents for each in layouts for task in each.tasks) - sum(documents.values())
    summary: dict[str, Any] = {}
    for split in splits:
        summary |= {f"{split.name} documents": split.documents, f"{split.name} tokens": split.tokens}
    rest = {"dtype": dtype, "files": len(output.staged), "output": shown_path(out)}
    if any(each.masked for each in layouts):
        summary["loss mask"] = "left out"
    if to == "datatrove":
        summary["tokenizer"] = name
    return summary | {"empty, left out": empty} | rest


def _read_layouts(options: ExportOptions) -> list[Layout]:
    given = [options.tokens] if isinstance(options.tokens, str | os.PathLike) else options.tokens
    layouts = [*map(read_layout, given)]
    if not layouts:
        raise BpeError("--tokens names no folder. Give those that `encode` wrote.")
    require_one_tokenizer(layouts)
    for layout in layouts:
        if layout.masked and not options.drop_mask:
            raise BpeError(
                f"{layout.folder} has a loss mask, and the reader of a {options.to} export uses none. "
                "Training would learn every token, the users' turns too. Read the folder with Samples, "
                "which applies the mask, or pass --drop-mask."
            )
    require_one_framing(layouts)
    return layouts


def _describe_tokenizer(
    layouts: list[Layout], options: ExportOptions, folder: StoredPath
) -> tuple[str, dict[str, bytes]]:
    """The name that the export gives the tokenizer, and any files about it."""
    if options.to not in ("datatrove", "nanogpt"):
        return "", {}
    with no_fork():  # the tokenizer formats are slow to import
        from bpe_scale.tokens.write.export_tokenizer import datatrove_tokenizer, nanogpt_files
    if options.to == "nanogpt":
        return "", nanogpt_files(layouts)
    name, files = datatrove_tokenizer(layouts, options.tokenizer_name, folder)
    if "|" in name or not name.isprintable():
        raise BpeError(f"datatrove's metadata cannot hold the path {name!r}. Give a --tokenizer-name.")
    if files and isinstance(folder, BucketPath):
        log.warning(
            "The export names its tokenizer as %s, which nanotron cannot load from a bucket. For nanotron, "
            "copy that folder to the training machines, and give its path there with --tokenizer-name.",
            name,
        )
    return name, files


def _check_fit(layout: Layout, to: str) -> str:
    """Refuse what the format cannot hold. Returns the type of its ids."""
    dtype = "uint16" if layout.vocab_size <= 1 << 16 else EXPORT_FORMATS[to].wide_dtype
    if dtype is None:
        raise BpeError(
            f"{layout.folder} has a vocabulary of {layout.vocab_size:,} tokens, and {to} stores ids below "
            "65,536. Pick another --to, or encode with a smaller tokenizer."
        )
    if not any(layout.framing) and not layout.masked:  # a chat ends with its template's token
        fault = f"{layout.folder} has no token between its documents"
        if EXPORT_FORMATS[to].needs_delimiter:
            raise BpeError(f"{fault}, and {to} expects one. Encode again with --eos TOKEN.")
        log.warning("%s, so the export has none either.", fault)
    return dtype


def _warn_of_pitfalls(layout: Layout, options: ExportOptions) -> None:
    """Where the files will be right, and the framework fails on them unless something more is set."""
    to, ids = options.to, layout.vocab_size
    if EXPORT_FORMATS[to].needs_val and not options.val_fraction:
        log.warning("Training on a %s export needs a validation file too. --val-fraction makes one.", to)
    if to == "llmc" and ids > 1 << 16:
        log.warning(
            "This vocabulary has %s ids, so they are stored as uint32, which llm.c's C loader cannot read. "
            "Use its train_llama3.py with vocab_size %d, or encode with at most 65,536 ids.",
            *(f"{ids:,}", ids),
        )
    elif to == "llmc" and ids > LLMC_IDS:
        log.warning(
            "llm.c's GPT-2 has %s ids, and this vocabulary has %s. Set the model's vocab_size to %d or more.",
            *(f"{LLMC_IDS:,}", f"{ids:,}", ids),
        )
    if to != "datatrove" and options.tokenizer_name is not None:
        log.warning("--tokenizer-name has no effect with --to %s: only datatrove stores a name.", to)


def _batches(
    layouts: list[Layout], options: ExportOptions, label: str
) -> Iterator[tuple[TokenBatch, NDArray[np.bool_]]]:
    """The documents, and which are held out. Empty ones get no number, so they change no order."""
    with progress_bar(label, sum(layout.tokens for layout in layouts), options.quiet, " tokens") as advance:
        for layout in layouts:
            for batch in read_batches(layout):
                yield batch, held_out(batch, layout.framing, options.val_fraction)
                advance(len(batch.ids))


def _plan_splits(layouts: list[Layout], dtype: str, tokenizer: str, options: ExportOptions) -> list[Split]:
    """Headers need each split's size in advance."""
    layout = layouts[0]
    total = sum(int(np.count_nonzero(lengths)) for lengths in length_blocks(layouts))
    total_tokens = sum(each.tokens for each in layouts)
    if total == 0:
        raise BpeError(f"{layout.folder} holds no tokens. Encode a corpus that has text.")
    held, held_tokens = _count_held_out(layouts, total, options) if options.val_fraction else (0, 0)
    stored = DTYPES["uint16" if dtype == "uint16" else "uint32"]
    dropped = 1 if is_doubled(layout.framing) else 0  # ids of each document
    sizes = ("train", total - held, total_tokens - held_tokens), ("val", held, held_tokens)
    return [
        Split(name, not held, documents, tokens - dropped * documents, stored, tokenizer)
        for name, documents, tokens in sizes
        if documents
    ]


def _count_held_out(layouts: list[Layout], documents: int, options: ExportOptions) -> tuple[int, int]:
    """How many documents and tokens are for validation. It takes a pass over the ids."""
    if documents == 1:
        raise BpeError(
            f"{layouts[0].folder} has one document, and --val-fraction holds out whole ones. "
            "Encode with --lines or --document-separator to cut a text file into documents."
        )
    held = held_tokens = 0
    for batch, is_val in _batches(layouts, options, "splitting"):
        held, held_tokens = held + int(is_val.sum()), held_tokens + int(batch.lengths[is_val].sum())
    if held in (0, documents):
        share, remedy = ("all", "smaller") if held else ("none", "larger")
        raise BpeError(
            f"--val-fraction {options.val_fraction} holds out {share} of the {documents:,} documents, "
            f"since a hash of each one's ids decides. Give a {remedy} fraction, or more documents."
        )
    return held, held_tokens


def _copy_documents(
    layouts: list[Layout], splits: list[Split], output: Output, options: ExportOptions
) -> None:
    export_format, seed = EXPORT_FORMATS[options.to], options.shuffle
    writers = [export_format.writer(split, output.create) for split in splits]
    shuffles = [] if seed is None else [Shuffle(seed, output.staging / split.name) for split in splits]
    for batch, is_val in _batches(layouts, options, "exporting"):
        batch = batch._replace(ids=batch.ids.astype(splits[0].dtype, copy=False))
        batch = place_delimiter(batch, layouts[0].framing, export_format.delimiter_first)
        for sink, chosen in zip(shuffles or writers, (~is_val, is_val), strict=False):
            if chosen.any():
                sink.write(batch if chosen.all() else batch.take(np.flatnonzero(chosen)))
    if shuffles:
        tokens = sum(split.tokens for split in splits)
        with progress_bar("shuffling", tokens, options.quiet, " tokens") as advance:
            for shuffle, writer in zip(shuffles, writers, strict=True):
                for batch in shuffle.batches():
                    writer.write(batch)
                    advance(len(batch.ids))
    for writer in writers:
        writer.finish()
