"""Which members of a tokenizer_config.json go with a model, and how to say what a format leaves out.

We always write the generic class of transformers, since the others put their own steps in place of the
file's. So what the model's own class assumed has to be spelled out.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

from bpe_scale.formats.checks import shown
from bpe_scale.model.model import Model
from bpe_scale.settings import END_OF_TEXT

# Members that describe the old files or class. The tokenizer.json that we write says all that they do.
_SUPERSEDED = re.compile(
    r"tokenizer_class|added_tokens_decoder|add_(bos_token|eos_token|prefix_space)|\w+_files?|name_or_path"
    r"|vocab|vocab_size|merges|post_processor|init_inputs|backend|is_local|local_files_only|from_slow|legacy"
    r"|do_lower_case|strip_accents|tokenize_chinese_chars"
)
_DROPPED = re.compile(r"auto_map|\w+_token_ids?")  # code that we do not copy, and ids that could move


def eos_of(model: Model) -> str | None:
    """Other libraries assume no EOS, so every format has to name the one that we assume."""
    assumed = not model.after and model.added_id(END_OF_TEXT) is not None  # ModernBERT ends with [SEP]
    return model.eos or (END_OF_TEXT if assumed else None)


def roles(model: Model) -> dict[str, str]:
    """Those that bpe_scale itself uses."""
    named = {"bos_token": model.bos, "eos_token": eos_of(model), "pad_token": model.pad}
    return {role: text for role, text in named.items() if text}


def around(model: Model) -> dict[str, list[int]]:
    """The ids around a text, as our manifests and sidecars hold them."""
    return {"before": [*model.before], "after": [*model.after]} if model.before or model.after else {}


def identity(model: Model) -> list[object]:
    """For the fingerprint of a job that writes this model again. Empty if it has no metadata."""
    parts = [model.metadata.config, model.metadata.post_processor, model.pad, model.before, model.after]
    return [parts] if any(parts) else []


def kept_members(members: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Those that stay with the model. Tokens become their text, since tokenizer.json has their flags."""
    added, own = {token.text for token in model.rules.added}, roles(model)

    def text(entry: Any) -> str | None:
        content = entry.get("content") if isinstance(entry, dict) else entry
        return content if isinstance(content, str) and content in added else None

    kept: dict[str, Any] = {}
    for name, value in members.items():
        if _SUPERSEDED.fullmatch(name) or _DROPPED.fullmatch(name) or name in own:
            continue
        if name.endswith("_token") and isinstance(value, str | dict | None):
            value = text(value)
        elif name.endswith("_special_tokens") and isinstance(value, dict):
            value = {role: text(entry) for role, entry in value.items() if text(entry)} or None
        elif name.endswith("_special_tokens") and isinstance(value, list):
            value = [*filter(None, map(text, value))] or None
        if value is not None:
            kept[name] = value
    if members.get("add_bos_token") is True and model.bos and not model.before:
        kept["add_bos_token"] = True  # transformers 5 ignores it here, but it says how the model was trained
    if isinstance(kept.get("extra_special_tokens"), list):  # transformers 4 fails on a list of that name
        kept["additional_special_tokens"] = kept.pop("extra_special_tokens")
    return kept


def dropped_members(members: Mapping[str, Any]) -> list[str]:
    return [f"the setting {shown(name)}" for name in members if _DROPPED.fullmatch(name)]


def beyond(model: Model, held: Container[str]) -> list[str]:
    """In words, what the model has that a format leaves out if it holds only these members."""
    members = {name: value for name, value in (roles(model) | {**model.metadata.config}).items() if value}
    names = [name for name in members if name not in held and name != "model_input_names"]
    words = {"chat_template": "the chat template", "model_max_length": "the maximum length"}
    tokens = [name for name in names if name.endswith(("_token", "_special_tokens"))]
    others = [name for name in names if name not in words and name not in tokens]
    lost = ["the post-processor"] if (model.before or model.after) and "post_processor" not in held else []
    lost += [words[name] for name in names if name in words]
    groups = {"the token roles": tokens, "the settings": others}
    return lost + [f"{title} ({', '.join(map(shown, group))})" for title, group in groups.items() if group]
