"""Write a tokenizer in another format, with the same ids or not at all."""

import dataclasses
import logging
from typing import Any

import numpy as np

from bpe_scale.encoding.families.byte_bpe import ByteBPE
from bpe_scale.errors import BpeError
from bpe_scale.formats import folder, gguf, gpt2, load_model, neighbors, sentencepiece, sidecar, zbpe
from bpe_scale.formats.checks import about, family_of, shown
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.tiktoken import rank_file
from bpe_scale.formats.transformers import metadata
from bpe_scale.formats.transformers.config import CONFIG
from bpe_scale.jobs.options import ConvertOptions
from bpe_scale.model.model import Model
from bpe_scale.model.subsets import ID_MAP, id_map, oldest_ids, subset
from bpe_scale.native.kernels import I64
from bpe_scale.splitting.patterns import name_of, resolve
from bpe_scale.store.buckets import StoredPath, output_path, shown_path
from bpe_scale.store.files import explained
from bpe_scale.store.outputs import write_files
from bpe_scale.tokenizer.tokenizer import model_of

log = logging.getLogger(__name__)

Converted = tuple[
    dict[StoredPath, bytes], str | None
]  # files in the order of writing; what a user must be told


def convert_tokenizer(options: ConvertOptions) -> dict[str, Any]:
    """Return the command's summary."""
    source, to, out = options.source, options.to, options.out
    if to not in ("hf", *_WRITERS):
        raise BpeError(f"--to is {to!r}. Pick one of hf, {', '.join(_WRITERS)}.")
    path, model = output_path(out).absolute(), model_of(source, resolve(options))
    extra: dict[str, bytes] = {}
    if options.vocab_size is not None:
        ids = _oldest(model, options.vocab_size)
        model = subset(model, ids)
        if ids[-1] >= len(ids):  # some have moved down
            extra[ID_MAP] = id_map(ids)
    if to == "hf":
        folder.save_folder(model, path, options.overwrite, extra=extra)
        files_of_folder = tokenizer_json.TOKENIZER, CONFIG, *extra, folder.MANIFEST
        written = [path / name for name in files_of_folder if (path / name).exists()]
    else:
        with explained(path):
            if path.exists() and path.is_dir() != (to == "gpt2"):
                found, wanted = ("folder", "file") if path.is_dir() else ("file", "folder")
                raise BpeError(f"{out} is a {found}, and --to {to} writes a {wanted}. Pick another --out.")
        with about(f"Cannot convert {source} to {to}"):
            if to != "sentencepiece":
                family_of(model, ByteBPE)
            files, caveat = _WRITERS[to](model, path)
            if to == "gpt2" and resolve(options) is None:
                _require_gpt2_pattern(model)
        if extra:
            beside = path / ID_MAP if to == "gpt2" else path.with_name(f"{path.name}.{ID_MAP}")
            files = {beside: extra[ID_MAP], **files}
        write_files(files, options.overwrite)
        if caveat:
            log.warning("%s", caveat)
        if lost := _left_out(model, to):
            log.warning("--to %s leaves out %s. Use --to hf to keep that.", to, ", ".join(lost))
        written = [*reversed(files)]
    names = ", ".join(file.name for file in written)
    return {
        "vocabulary": len(model.tokens),
        "merges": len(model.merges),
        "files": names,
        "output": shown_path(out),
    }


def _left_out(model: Model, to: str) -> list[str]:
    held = [] if to == "zbpe" else ["bos_token", "eos_token", "pad_token", "post_processor"]
    further = {"sentencepiece": ["unk_token"], "gguf": ["chat_template", "add_bos_token"]}
    return metadata.beyond(model, held + further.get(to, []))


def _oldest(model: Model, vocab_size: int) -> I64:
    if vocab_size < len(model.tokens) and not model.family.has_merges:
        raise BpeError(f"The model is {model.family.name}, and --vocab-size drops merges. Convert it whole.")
    if vocab_size > len(model.tokens):
        log.warning("The model has only %s ids, so --vocab-size cuts nothing.", f"{len(model.tokens):,}")
    ids = oldest_ids(model, vocab_size)
    cut = subset(model, ids)
    added = {token.id for token in cut.rules.added}
    if not np.array_equal(cut.byte_ids, model.byte_ids) or any(
        token and token != model.tokens[id] for id, token in enumerate(cut.tokens) if id not in added
    ):
        raise BpeError(
            "The model's ids are not in the order of its merges, so --vocab-size would change the ids of "
            "tokens that stay. Use `prune`, or convert it whole."
        )
    return ids


def _require_gpt2_pattern(model: Model) -> None:
    if (name := name_of(model.rules.patterns)) != "gpt2":
        raise BpeError(
            "GPT-2's two files store no pattern, so other libraries would split text as GPT-2 does, and ids "
            "would change. Use --to hf, or train with --pattern gpt2. If you will give your library the "
            f"model's pattern yourself, name it here with {f'--pattern {name}' if name else '--regex'}."
        )


def _as_gpt2(model: Model, out: StoredPath) -> Converted:
    files = {out / name: content for name, content in gpt2.write(model).items()}
    if (other := out / tokenizer_json.TOKENIZER).exists():
        if load_model(other).fingerprint != model.fingerprint:
            raise BpeError(
                f"{other} is another model, and it would load in place of this one. Pick another --out."
            )
    else:
        neighbors.check_without_tokenizer_json(out, "vocab.json")
        neighbors.check_templates(out, model.metadata.config.get("chat_template"))
    if (pattern := name_of(model.rules.patterns) or model.rules.patterns[0]) != "gpt2":
        return files, f"These files store no pattern. Give any other library the pattern {pattern}."
    return files if other.exists() else {out / CONFIG: gpt2.write_config(model), **files}, None


def _as_tiktoken(model: Model, out: StoredPath) -> Converted:
    content, beside = rank_file.write(model), sidecar.path_of(out)
    caveat = (
        f"A rank file stores no pattern and no special tokens. bpe_scale finds them in {beside.name}; give "
        f"tiktoken.Encoding pat_str={rank_file.pattern_for(model)!r}, special_tokens={_special(model)}."
    )
    # A sidecar beside another file is refused, so with this order a write that is cut short never opens.
    return {beside: sidecar.write(model, content), out: content}, caveat


def _as_zbpe(model: Model, out: StoredPath) -> Converted:
    files, names = {out: zbpe.write(model)}, (*_special(model),)
    caveat = f"ZBPE stores no names: {shown(names)} keep their ids and load as {zbpe.SPECIAL}."
    return files, caveat if names != zbpe.SPECIAL else None


def _as_sentencepiece(model: Model, out: StoredPath) -> Converted:
    content, caveat = sentencepiece.write(dataclasses.replace(model, eos=metadata.eos_of(model)))
    if model.after or model.before not in ((), (model.added_id(model.bos),)):
        raise BpeError("A .model file puts only its BOS around a text, so ids would change. Use --to hf.")
    return {out: content}, caveat


def _as_gguf(model: Model, out: StoredPath) -> Converted:
    caveat = "The model has no EOS, so llama.cpp will end generation at id 11. Train with --eos to name one."
    return {out: gguf.write(model)}, None if metadata.eos_of(model) else caveat


def _special(model: Model) -> dict[str, int]:
    return {token.text: token.id for token in sorted(model.rules.added, key=lambda token: token.id)}


_WRITERS = {
    "gpt2": _as_gpt2,
    "tiktoken": _as_tiktoken,
    "zbpe": _as_zbpe,
    "sentencepiece": _as_sentencepiece,
    "gguf": _as_gguf,
}
