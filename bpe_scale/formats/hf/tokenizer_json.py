"""Hugging Face's tokenizer.json, in the layout "1.0", and tokenizer_config.json."""

import dataclasses
import json
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.formats.checks import RESTORE, UnsupportedModel, field, shown, with_ids_around
from bpe_scale.formats.hf.steps import ids_around, without_ids
from bpe_scale.formats.hf.vocabulary import added_tokens_decoder, read_added, vocab_of
from bpe_scale.formats.transformers import metadata
from bpe_scale.formats.transformers.config import NO_CONFIG, Config
from bpe_scale.model.model import Metadata, Model
from bpe_scale.pickles import FAMILIES

TOKENIZER = "tokenizer.json"
# The class GPT2Tokenizer would put its own pattern in place of the file's.
_PLAIN_CONFIG = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}


def _module(kind: str) -> Any:
    """A family's module has `recognizes`, `read_model`, `write_json` and `config_members`.

    It may have `configured`, if a config can change its steps.
    If `read_model` raises `UnsupportedModel`, the tokenizers library runs the model.
    """
    return imported(f"bpe_scale.{FAMILIES[kind].files}")


def parse(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BpeError(f"It is not valid JSON ({error}). {RESTORE}") from None


def read_tokenizer(document: Any, config: Config = NO_CONFIG) -> Model:
    if (version := field(document, "version", str, "1.0")) != "1.0":
        raise BpeError(
            f"It has the layout {shown(version)}, and only '1.0' is read. Use a file in that layout."
        )
    batching = _batching(document)
    if config.kind == "gptneox" and any(ids_around(document.get("post_processor"))):
        document = document | {"post_processor": None}  # that class replaces it with one that adds nothing
    module = next(module for module in map(_module, FAMILIES) if module.recognizes(document))
    if hasattr(module, "configured"):
        document, config = module.configured(document, config)
    vocab = vocab_of(document["model"])
    added = config.complete(read_added(field(document, "added_tokens", list, []), vocab), vocab)
    try:
        model: Model = module.read_model(document, added, config)
    except UnsupportedModel as lack:
        model = _module("tokenizers").read_model(document, added, config, lack.what)
    post_processor = document.get("post_processor")
    model = with_ids_around(dataclasses.replace(model, metadata=batching), *ids_around(post_processor))
    if not model.family.has_merges:  # it holds its own post-processor, and no id moves
        return _with_usual_roles(model)
    if (spelled := without_ids(post_processor, model)) is None and post_processor:
        batching = batching._replace(left_out=(*batching.left_out, "a post-processor with an unknown id"))
    return dataclasses.replace(model, metadata=batching._replace(post_processor=spelled))


def _batching(document: dict[str, Any]) -> Metadata:
    """A file's own truncation and padding would change every text's ids. Their sides and token are kept."""
    parts = {
        name: document[name] for name in ("truncation", "padding") if isinstance(document.get(name), dict)
    }
    config = {f"{name}_side": "left" for name, part in parts.items() if part.get("direction") == "Left"}
    if "padding" in parts:
        config["pad_token"] = parts["padding"].get("pad_token")
    return Metadata(config, None, tuple(f"the fixed {name} of tokenizer.json" for name in parts))


def _with_usual_roles(model: Model) -> Model:
    """These models' configs seldom name an eos. Theirs is what the post-processor ends a text with."""
    texts = {token.id: token.text for token in model.rules.added}
    eos = texts.get(model.after[-1]) if model.after else "[SEP]" if "[SEP]" in texts.values() else None
    bos = texts.get(model.before[0]) if model.before else None
    pad = next((text for text in ("[PAD]", "<pad>") if text in texts.values()), None)
    return dataclasses.replace(model, eos=eos, bos=bos, pad=pad)


def roles(model: Model) -> dict[str, Any]:
    """The roles, and the ids around a text, as they stand in sidecars and in the fingerprints of jobs."""
    return metadata.roles(model) | metadata.around(model)


def check_writable(model: Model) -> None:
    """The quick refusal of a model whose ids a tokenizer.json would change."""
    if model.family.library == "sentencepiece":
        raise BpeError(
            f"The model is {model.family.name}, and a tokenizer.json could give other ids. "
            "Use --to sentencepiece, or Tokenizer.save."
        )
    if model.rules.metaspace == "sentencepiece":
        piece = next(token.text for token in model.rules.added if token.normalized)
        raise BpeError(
            f"A tokenizer.json cannot treat the text around a user-defined piece such as {shown(piece)} as "
            "SentencePiece does, so ids would change. Keep the .model file, or start from the tokenizer.json "
            "that was published with the model."
        )
    if model.family.ties:
        raise BpeError(
            f"The piece {shown(model.family.spell(model, model.merges[model.family.ties[0], 2]))} has the "
            "score of another, and a list of merges cannot say so. Keep the model as a .model file."
        )


def write_tokenizer(model: Model) -> bytes:
    check_writable(model)
    return bytes(_module(model.family.kind).write_json(model))


def write_config(model: Model, list_added: bool = False) -> bytes:
    """With the added tokens listed, transformers passes over the legacy files of another model."""
    config: dict[str, Any] = {**_PLAIN_CONFIG, "model_input_names": ["input_ids", "attention_mask"]}
    config |= _module(model.family.kind).config_members(model)
    if list_added:
        config["added_tokens_decoder"] = added_tokens_decoder(model.rules.added)
    return config_bytes(config | metadata.kept_members(model.metadata.config, model) | metadata.roles(model))


def config_bytes(members: dict[str, Any]) -> bytes:
    return (json.dumps(members, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
