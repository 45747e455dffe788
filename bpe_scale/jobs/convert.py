"""Write a tokenizer in another format, with the same ids or not at all."""

import logging
from typing import Any

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.formats import folder, gguf, gpt2, load_model, neighbors, sentencepiece, zbpe
from bpe_scale.formats.checks import Converted, about
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.tiktoken import rank_file
from bpe_scale.formats.transformers import metadata
from bpe_scale.formats.transformers.config import CONFIG
from bpe_scale.jobs.options import ConvertOptions
from bpe_scale.model.model import Model
from bpe_scale.model.subsets import ID_MAP, id_map, oldest_ids, subset
from bpe_scale.splitting.patterns import name_of, resolve
from bpe_scale.store.buckets import StoredPath, output_path, shown_path
from bpe_scale.store.files import explained
from bpe_scale.store.outputs import write_files
from bpe_scale.tokenizer.arguments import model_of

log = logging.getLogger(__name__)


def convert_tokenizer(options: ConvertOptions) -> dict[str, Any]:
    """Return the command's summary."""
    source, to, out = options.source, options.to, options.out
    if to not in ("hf", *_WRITERS):
        raise BpeError(f"--to is {to!r}. Pick one of hf, {', '.join(_WRITERS)}.")
    path, model = output_path(out).absolute(), model_of(source, resolve(options))
    model, extra = (model, {}) if options.vocab_size is None else _cut(model, options.vocab_size)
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


def _cut(model: Model, vocab_size: int) -> tuple[Model, dict[str, bytes]]:
    """The smaller model, and its ID_MAP if any ids have moved down."""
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
    return cut, {ID_MAP: id_map(ids)} if ids[-1] >= len(ids) else {}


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


_WRITERS = {
    "gpt2": _as_gpt2,
    "tiktoken": rank_file.convert,
    "zbpe": zbpe.convert,
    "sentencepiece": sentencepiece.convert,
    "gguf": gguf.convert,
}
