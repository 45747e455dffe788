"""The files that transformers reads beside a model, and what they change about it.

They can add tokens, change a token's flags, set the prefix space, name the eos and bos, and hold chat
templates. The rules are those of `AutoTokenizer` in transformers 5.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import RESTORE, about, check_ids, field, read_content, shown
from bpe_scale.formats.transformers import metadata
from bpe_scale.model.model import Metadata, Model
from bpe_scale.model.rules import AddedToken
from bpe_scale.settings import END_OF_TEXT
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import explained, read_json

CONFIG, MODEL_CONFIG = "tokenizer_config.json", "config.json"
LEGACY = "special_tokens_map.json", "added_tokens.json"  # they count unless CONFIG lists the added tokens
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # these take tokenizer.json as it is

_MEMBERS = "content", "special", "lstrip", "rstrip", "single_word", "normalized"
_flags = attrgetter(*FLAGS)
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_GPT2 = dict.fromkeys(_ROLES[:3], END_OF_TEXT)
_LEFT = {"padding_side": "left"}
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"} | _LEFT
_GEMMA = {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "unk", "pad", "mask")}
_ROBERTA = {f"{name}_token": f"<{name}>" for name in ("unk", "pad", "mask")}
_ROBERTA |= {"bos_token": "<s>", "cls_token": "<s>", "eos_token": "</s>", "sep_token": "</s>"}
_ROBERTAS = "roberta", "bart", "longformer"
# The classes, or types of model, that heed add_prefix_space, and the special tokens that each assumes.
_CLASSES = {
    **dict.fromkeys(("gpt2", "gptj", "gptneo", "opt", "codegen", "whisper"), _GPT2),
    **dict.fromkeys(_ROBERTAS, _ROBERTA),
    "gptneox": _GPT2 | {"pad_token": "<|padding|>"},
    "qwen2": dict.fromkeys(("eos_token", "unk_token", "pad_token"), END_OF_TEXT),
}
_ASSUMED = _CLASSES | {  # these add no token that the model lacks
    **dict.fromkeys(("llama", "codellama"), _LLAMA),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "gemma3text"), _GEMMA | _LEFT),
    **dict.fromkeys(("cohere", "xlnet"), _LEFT),
    **dict.fromkeys(("xlmroberta", "camembert"), _ROBERTA),
}
DEFAULT_TEMPLATE, NAMED_TEMPLATES = "chat_template.jinja", "additional_chat_templates/*.jinja"
MAX_TEMPLATE_BYTES = 1 << 20


class Config(NamedTuple):
    """Tokens here have no ids yet: those in the files only put them in order."""

    members: Mapping[str, Any] = {}  # as in tokenizer_config.json
    declared: tuple[AddedToken, ...] = ()  # added_tokens_decoder, whose flags override the model's
    legacy: tuple[AddedToken, ...] = ()  # added_tokens.json
    named: tuple[AddedToken, ...] = ()  # the special tokens, with a role or without
    kind: str = ""  # the class, as `_class_of` gives it
    adds_around: bool = True  # whether add_bos_token and add_eos_token count

    def complete(self, own: Sequence[AddedToken], vocab: Mapping[str, Any]) -> tuple[AddedToken, ...]:
        """The model's own added tokens, and then these."""
        added = {token.text: token for token in own}
        tokens = [token for token in (*self.declared, *self.legacy, *self.named) if token.text]
        check_ids([vocab[token.text] for token in tokens if token.text in vocab])
        next_id = max([len(vocab), *(token.id + 1 for token in own)])
        special = {self.role(role) for role in _ROLES}
        for number, token in enumerate(tokens):
            old = added.get(token.text)
            if old and (number >= len(self.declared) or _flags(old) == _flags(token)):
                continue
            id = old.id if old else vocab.get(token.text, next_id)
            next_id += not old and token.text not in vocab
            added[token.text] = dataclasses.replace(
                token, id=id, special=token.special or token.text in special
            )
        return (*added.values(),)

    @property
    def adds_prefix_space(self) -> bool | None:
        """None if the class leaves that to the model."""
        return bool(self.members.get("add_prefix_space")) if self.kind in _CLASSES else None

    def role(self, name: str) -> str | None:
        value = self.members.get(name, _ASSUMED.get(self.kind, {}).get(name))
        text = value.get("content") if isinstance(value, dict) else value
        return text if isinstance(text, str) else None

    def with_roles(self, model: Model) -> Model:
        """The model with the roles that the files name, where those are added tokens, and with the rest."""
        named = {role: self.role(f"{role}_token") for role in ("eos", "bos", "pad")}
        roles: dict[str, Any] = {
            role: text for role, text in named.items() if model.added_id(text) is not None
        }
        before = model.before or self._put_around(model, "bos_token", "cls_token")
        after = model.after or self._put_around(model, "eos_token", "sep_token")
        model = dataclasses.replace(model, **roles, before=before, after=after)
        return dataclasses.replace(model, metadata=self._metadata(model))

    def _metadata(self, model: Model) -> Metadata:
        config, post_processor, left_out = model.metadata
        members = {**_ASSUMED.get(self.kind, {}), **config, **self.members}
        unstated = (post_processor or {}).get("type") in (None, "ByteLevel")
        if self.kind in _ROBERTAS and unstated and model.before and model.after:  # the class builds this one
            post_processor = {
                "type": "RobertaProcessing",
                "sep": [self.role("sep_token")] * 2,
                "cls": [self.role("cls_token")] * 2,
                "trim_offsets": members.get("trim_offsets") is not False,
                "add_prefix_space": model.rules.prefix_space is not None,
            }
        left_out = (*left_out, *metadata.dropped_members(members))
        return Metadata(metadata.kept_members(members, model), post_processor, left_out)

    def _put_around(self, model: Model, role: str, in_roberta: str) -> tuple[int, ...]:
        """What transformers adds on one side of a text where no post-processor says."""
        text = self.role(role) if self.adds_around and self.members.get(f"add_{role}") is True else None
        id = model.added_id(self.role(in_roberta) if self.kind in _ROBERTAS else text)
        return () if id is None else (id,)


NO_CONFIG = Config()


def read_json_config(folder: StoredPath) -> Config:
    """For a tokenizer.json, whose post-processor alone says what goes around a text."""
    return read_config(folder)._replace(adds_around=False)


def read_config(folder: StoredPath) -> Config:
    members = _read_object(folder / CONFIG)
    listed: dict[str, Any] = {}
    if "added_tokens_decoder" not in members:
        special, listed = (_read_object(folder / name) for name in LEGACY)
        if members.get("additional_special_tokens") or members.get("extra_special_tokens"):
            special.pop("additional_special_tokens", None)
        members |= special
    if templates := read_templates(folder):
        members["chat_template"] = templates
    with about(f"The tokenizer's settings in {folder}"):
        field(members, "add_prefix_space", bool, False)
        kind = _class_of(members, folder)
        named = [_token(entry, special=True) for entry in _named(members, _CLASSES.get(kind, {}))]
        entries = field(members, "added_tokens_decoder", dict, {})
        if wrong := [id for id in entries if not (id.isdecimal() and len(id) < 20)]:
            raise BpeError(f"The added token {shown(wrong[0])} has no whole number as its key. {RESTORE}")
        declared = [_token(entries[id]) for id in sorted(entries, key=int)]
        check_ids(listed.values())
        texts = {token.text for token in named}
        legacy = [_token(text, text in texts) for text in sorted(listed, key=listed.__getitem__)]
    return Config(members, (*declared,), (*legacy,), (*named,), kind)


def _read_object(path: StoredPath) -> dict[str, Any]:
    members = read_json(path) if path.is_file() else {}
    if not isinstance(members, dict):
        raise BpeError(f"{path} holds no JSON object. {RESTORE}")
    return members


def _class_of(members: dict[str, Any], folder: StoredPath) -> str:
    """As a key of _CLASSES: GPTNeoXTokenizerFast and gpt_neox are both "gptneox"."""
    name = field(members, "tokenizer_class", str, "")
    with suppress(BpeError):  # a config.json can be any program's
        model = {} if name else _read_object(folder / MODEL_CONFIG)
        name = name or field(model, "tokenizer_class", str, "") or field(model, "model_type", str, "")
    return name.removesuffix("Fast").removesuffix("Tokenizer").replace("_", "").lower()


def _named(members: dict[str, Any], defaults: dict[str, str]) -> list[Any]:
    """The special tokens in the order in which they get ids: the usual roles, other roles, then the rest."""
    extra = members.get("extra_special_tokens") or members.get("additional_special_tokens") or []
    if not isinstance(extra, list | dict):
        raise BpeError(f"The further special tokens are {shown(extra)}, where a list belongs. {RESTORE}")
    usual = [(defaults | members).get(role) for role in _ROLES]
    others = [
        value
        for name, value in members.items()
        if name.endswith("_token") and name not in _ROLES and isinstance(value, str | dict)
    ]
    return [*filter(None, [*usual, *others, *(extra.values() if isinstance(extra, dict) else extra)])]


def stated_in_full(entry: Any) -> list[Any] | None:
    """A sound entry's text and flags, in `AddedToken`'s order. Gemma has 6,400, so this is quick."""
    stated = [*map(entry.get, _MEMBERS)] if isinstance(entry, dict) else []
    return stated if [*map(type, stated)] == [str, bool, bool, bool, bool, bool] else None


def _token(entry: Any, special: bool = False) -> AddedToken:
    """From its text alone, or from an object in which any flag may be absent."""
    if not special and (stated := stated_in_full(entry)):
        return AddedToken(stated[0], -1, *stated[1:])
    entry = {"content": entry} if isinstance(entry, str) else entry
    special = special or field(entry, "special", bool, False)
    flags = {flag: field(entry, flag, bool, flag == "normalized" and not special) for flag in FLAGS}
    return AddedToken(field(entry, "content", str), -1, **flags | {"special": special})


def read_templates(folder: StoredPath) -> str | list[dict[str, str]]:
    """The folder's files, as the member chat_template of tokenizer_config.json, which they override."""
    found: list[StoredPath] = sorted(folder.glob(NAMED_TEMPLATES), key=str)
    paths = {path.stem: path for path in found if not path.name.startswith(".")}
    if (folder / DEFAULT_TEMPLATE).is_file():
        paths = {"default": folder / DEFAULT_TEMPLATE} | paths
    if [*paths] == ["default"]:
        return _template_text(paths["default"])
    return [{"name": name, "template": _template_text(path)} for name, path in paths.items()]


def read_template(path: StoredPath) -> str:
    """The file that a user names. Loading never runs a template; `chat/` does, under --chat."""
    text = _template_text(path)
    if not text.strip():
        raise BpeError(f"The chat template {path} is empty. Give a file with a Jinja template.")
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(text), dict | list | str):
            raise BpeError(f"The chat template {path} is JSON. Give a file with the Jinja template alone.")
    return text


def _template_text(path: StoredPath) -> str:
    """Without a BOM, which would open every prompt, and with the line ends that transformers reads."""
    with explained(path, "read"):
        if path.stat().st_size > MAX_TEMPLATE_BYTES:
            raise BpeError(f"{path} is over 1 MiB, too large for a chat template. Check the path.")
        if not path.is_file():
            raise BpeError(f"The chat template {path} is not a regular file. Give one.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := read_content(path).decode("utf-8-sig")):
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise BpeError(f"The chat template {path} is not UTF-8. Save it as UTF-8.")
