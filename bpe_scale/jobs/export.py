"""Rewrite token folders in the layout of a training stack, in one streaming pass over their ids."""

import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bpe_scale.errors import BpeError
from bpe_scale.execution.progress import progress_bar
from bpe_scale.jobs.options import ExportOptions, takes
from bpe_scale.store.files import fingerprint, local_path
from bpe_scale.store.outputs import Format, Output
from bpe_scale.tokens.layout import DTYPES, Layout, Segment, read_layout, require_one_tokenizer
from bpe_scale.tokens.order import Shuffle, held_out
from bpe_scale.tokens.stacks import STACKS, Split, Writer, place_delimiter
from bpe_scale.tokens.stream import Block, read_blocks, read_lengths

EXPORT = Format("export", 1, "export")
EXPORT_FILE = r"(train/|val/)?(train|val|tokens_(train|val)_\d+)\.(bin|idx|ds(\.index|\.metadata|\.loss)?)"
NANOGPT_IDS, LLMC_IDS = 50_304, 50_257  # the vocabularies that their models have unless told otherwise

log = logging.getLogger(__name__)


@takes(ExportOptions)
def export_tokens(options: ExportOptions) -> dict[str, Any]:
    """Write the documents of the token folders `tokens` to the folder `out`, as a training stack reads them.

    Files take their names only once all are complete. Return the command's summary.
    """
    to, out = options.to, options.out
    if to not in STACKS:
        raise BpeError(f"--to is {to!r}. Pick one of {', '.join(STACKS)}.")
    layouts, folder = _read_layouts(options), local_path(out).absolute()
    if any(folder.resolve() == layout.folder.resolve() for layout in layouts):
        raise BpeError(f"--out {out} is the token folder itself. Pick another folder.")
    layout = layouts[0]
    dtype = _check_fit(layout, to)
    masked = [layout.folder for layout in layouts if layout.masked]
    loses_mask = masked and not STACKS[to].holds_mask
    if loses_mask:
        log.warning(
            "%s has a loss mask, which %s cannot store. Training on this export learns every token, the "
            "users' turns too. To keep the mask, read the folder with Samples or export it to datatrove.",
            *(masked[0], to),
        )
    stored = DTYPES["uint16" if dtype == "uint16" else "uint32"]
    splits = _plan_splits(layouts, options, stored, bool(masked) and not loses_mask)
    _warn_of_pitfalls(layout, to, options)
    documents = {split.name: split.documents for split in splits}
    counts = {split.name: split.tokens for split in splits}
    facts = {"to": to, "dtype": dtype, "shuffle": options.shuffle, "documents": documents, "tokens": counts}
    job = fingerprint(*map(Layout.fingerprint, layouts), facts, options.tokenizer_name)
    output = Output(folder, EXPORT, job, EXPORT_FILE)
    with output.claim(options.overwrite):
        _copy(layouts, to, splits, options, output)
        output.commit(facts, clear_first=True)
    empty = sum(segment.documents for _, segment in _segments(layouts)) - sum(documents.values())
    summary: dict[str, Any] = {}
    for split in splits:
        summary |= {f"{split.name} documents": split.documents, f"{split.name} tokens": split.tokens}
    rest = {"dtype": dtype, "files": len(output.staged), "output": str(out)}
    if masked:
        summary["loss mask"] = "left out" if loses_mask else "kept"
    return summary | {"empty, left out": empty or None} | rest


def _read_layouts(options: ExportOptions) -> list[Layout]:
    given = [options.tokens] if isinstance(options.tokens, str | os.PathLike) else options.tokens
    layouts = [*map(read_layout, given)]
    if not layouts:
        raise BpeError("--tokens names no folder. Give those that `encode` wrote.")
    require_one_tokenizer(layouts)
    for layout in layouts:
        if (layout.bos, layout.eos) != (layouts[0].bos, layouts[0].eos):
            raise BpeError(
                f"{layouts[0].folder} and {layout.folder} have different tokens around their documents. "
                "Export each alone, or encode both with the same --bos and --eos."
            )
    return layouts


def _segments(layouts: list[Layout]) -> list[tuple[Layout, Segment]]:
    return [(layout, segment) for layout in layouts for segment in layout.segments]


def _check_fit(layout: Layout, to: str) -> str:
    """Refuse what the format cannot hold. Returns the type of its ids."""
    dtype = "uint16" if layout.vocab_size <= 1 << 16 else STACKS[to].wide
    if dtype is None:
        raise BpeError(
            f"{layout.folder} has a vocabulary of {layout.vocab_size:,} tokens, and {to} stores ids below "
            "65,536. Pick another --to, or encode with a smaller tokenizer."
        )
    if (
        layout.eos is None and layout.bos is None and not layout.masked
    ):  # a chat ends with its template's token
        fault = f"{layout.folder} has no token between its documents"
        if STACKS[to].needs_delimiter:
            raise BpeError(f"{fault}, and {to} expects one. Encode again with --eos TOKEN.")
        log.warning("%s, so the export has none either.", fault)
    return dtype


def _warn_of_pitfalls(layout: Layout, to: str, options: ExportOptions) -> None:
    """Where the files will be right, and the stack fails on them unless something more is set."""
    ids = layout.vocab_size
    if STACKS[to].needs_val and not options.val_fraction:
        log.warning("Training on a %s export needs a validation file too. --val-fraction makes one.", to)
    if to == "nanogpt" and ids > NANOGPT_IDS:
        log.warning(
            "nanoGPT assumes %s ids, and this vocabulary has %s. Pickle {'vocab_size': %d} as meta.pkl "
            "beside train.bin.",
            *(f"{NANOGPT_IDS:,}", f"{ids:,}", ids),
        )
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
    if to == "datatrove" and not options.tokenizer_name:
        log.warning(
            "nanotron loads the tokenizer that the metadata names, and this export has only a fingerprint "
            "there. Give the tokenizer's path or hub name with --tokenizer-name."
        )
    if to != "datatrove" and options.tokenizer_name is not None:
        log.warning("--tokenizer-name has no effect with --to %s: only datatrove stores a name.", to)


def _lengths(layouts: list[Layout]) -> Iterator[NDArray[np.int64]]:
    """Of the documents that have tokens. Empty ones get no number, so they change no split and no order."""
    return (lengths[lengths > 0] for segment in _segments(layouts) for lengths in read_lengths(*segment))


def _plan_splits(
    layouts: list[Layout], options: ExportOptions, dtype: np.dtype[Any], masked: bool
) -> list[Split]:
    """Headers need each split's size in advance, and the offsets alone give it."""
    layout, total = layouts[0], sum(map(len, _lengths(layouts)))
    if total == 0:
        raise BpeError(f"{layout.folder} holds no tokens. Encode a corpus that has text.")
    held = held_tokens = 0
    if options.val_fraction:
        if total == 1:
            raise BpeError(
                f"{layout.folder} has one document, and --val-fraction holds out whole ones. "
                "Encode with --lines or --document-separator to cut a text file into documents."
            )
        held, first = min(max(round(options.val_fraction * total), 1), total - 1), 0
        for lengths in _lengths(layouts):
            held_tokens += int(lengths[held_out(first, len(lengths), held, total)].sum())
            first += len(lengths)
    doubled = layout.eos is not None and layout.eos == layout.bos  # each document then loses one of the two
    train_tokens = sum(segment.tokens for _, segment in _segments(layouts)) - held_tokens
    tokenizer = options.tokenizer_name or layout.tokenizer
    return [
        Split(name, not held, documents, tokens - doubled * documents, dtype, tokenizer, masked)
        for name, documents, tokens in (("train", total - held, train_tokens), ("val", held, held_tokens))
        if documents
    ]


def _copy(
    layouts: list[Layout], to: str, splits: list[Split], options: ExportOptions, output: Output
) -> None:
    stack, layout, masked = STACKS[to], layouts[0], splits[0].masked
    dtype = DTYPES["uint32"] if masked else splits[0].dtype
    total, held = sum(split.documents for split in splits), sum(split.documents for split in splits[1:])
    writers = [stack.writer(split, output.create) for split in splits]
    seed = options.shuffle
    shuffles = [] if seed is None else [Shuffle(seed, output.staging / split.name) for split in splits]
    sinks: list[Writer] = [*shuffles] or writers
    tokens, first = sum(split.tokens for split in splits), 0
    with progress_bar("exporting", tokens, options.quiet, " tokens") as advance:
        for block in (block for segment in _segments(layouts) for block in read_blocks(*segment, masked)):
            block = Block(block.ids.astype(dtype, copy=False), block.lengths)
            block = place_delimiter(block, layout.bos, layout.eos, stack.delimiter_first)
            is_val = held_out(first, len(block.lengths), held, total)
            for sink, chosen in zip(sinks, (~is_val, is_val), strict=False):
                if chosen.any():
                    sink.write(block if chosen.all() else block.take(np.flatnonzero(chosen)))
            first += len(block.lengths)
            advance(len(block.ids))
    if shuffles:
        with progress_bar("shuffling", tokens, options.quiet, " tokens") as advance:
            for shuffle, writer in zip(shuffles, writers, strict=True):
                for block in shuffle.blocks():
                    writer.write(block)
                    advance(len(block.ids))
