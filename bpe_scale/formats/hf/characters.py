"""A character BPE model in a tokenizer.json: its steps and its vocabulary."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bpe_scale.encoding.families.char_bpe import BYTE_TOKENS, CharBPE
from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import (
    UnsupportedModel,
    family_of,
    field,
    lone_surrogate,
    ordinary_mask,
    placed,
    shown,
)
from bpe_scale.formats.hf.entries import entries_by_id, repeated, spelled, text_of, unspelled
from bpe_scale.formats.hf.steps import flattened
from bpe_scale.formats.hf.vocabulary import bpe_json, bpe_parts, last_of_each_pair, merge_rows, model_type
from bpe_scale.formats.transformers import metadata
from bpe_scale.formats.transformers.config import Config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.kernels import I32
from bpe_scale.native.strings import ByteStrings
from bpe_scale.splitting.metaspace import MARK

_PREPEND = {"type": "Prepend", "prepend": MARK}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
_DECODERS: list[dict[str, Any]] = [
    {"type": "Replace", "pattern": {"String": MARK}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
_NORMALIZERS: dict[str, list[Any]] = {"replace": [_REPLACE], "prepend": [_PREPEND, _REPLACE]}


def recognizes(document: dict[str, Any]) -> bool:
    """Byte-level BPE is asked first."""
    return model_type(document) == "BPE"


def _scheme(document: dict[str, Any]) -> str:
    """For `Rules.metaspace`."""
    normalizers = [*flattened(document.get("normalizer"), "normalizers")]
    splits = [*flattened(document.get("pre_tokenizer"), "pretokenizers")]
    for name, steps in _NORMALIZERS.items():
        # Gemma splits at spaces, of which the normalizer leaves none.
        if normalizers == steps and all(map(_splits_at_spaces, splits)):
            return name
    for scheme in ("never", "always", "first"):
        if not normalizers and splits == [_metaspace(scheme)]:
            return scheme
    raise UnsupportedModel(f"Character BPE after {shown([step['type'] for step in normalizers + splits])}")


def _splits_at_spaces(step: dict[str, Any]) -> bool:
    return step["type"] == "Split" and step.get("pattern") == {"String": " "} and not step.get("invert")


def _metaspace(scheme: str) -> dict[str, Any]:
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": False}


def read_model(document: dict[str, Any], added: tuple[AddedToken, ...], config: Config) -> Model:
    rules, members = Rules(added=added, metaspace=_scheme(document)), document["model"]
    vocab, listed = bpe_parts(members)
    decoders = [*flattened(document.get("decoder"), "decoders")]
    if decoders not in (_DECODERS, [*_DECODERS, _STRIP]):
        raise UnsupportedModel(f"Character BPE with the decoder {shown([step['type'] for step in decoders])}")
    if field(members, "ignore_merges", bool, False):
        raise UnsupportedModel("Character BPE with ignore_merges")
    entries = entries_by_id(vocab)
    merges = last_of_each_pair(merge_rows(vocab, listed))
    family = CharBPE(_STRIP in decoders, field(members, "unk_token", str, "") or None)
    return character_model(entries, vocab, merges, rules, family)


def character_model(
    entries: ByteStrings, vocab: Mapping[str, int], merges: I32, rules: Rules, family: CharBPE
) -> Model:
    """From the entries by id, and the ids by entry."""
    plain = bytes(byte for byte in range(128) if BYTE_TOKENS[byte] not in vocab and chr(byte) in vocab)
    names = [chr(byte) if byte in plain else name for byte, name in enumerate(BYTE_TOKENS)]
    if lacking := [name for name in (MARK, *names) if name not in vocab]:
        raise UnsupportedModel(f"Character BPE without the token {lacking[0]}")
    byte_ids = np.array([vocab[name] for name in names], np.int32)
    fallback = np.delete(byte_ids, [*plain])
    in_merges = ordinary_mask(len(entries), fallback[:0], merges)
    if in_merges[fallback].any() or "" in vocab or {*BYTE_TOKENS} & {t.text for t in rules.added}:
        raise UnsupportedModel("An empty token, or a byte token that merges or is an added token,")
    _check_spaces_and_characters(entries, vocab, rules)
    if surrogate := re.search(rb"\xed[\xa0-\xbf]", entries.data):
        entry = entries[entries.offsets.searchsorted(surrogate.start(), "right") - 1]
        raise lone_surrogate(text_of(entry).replace(MARK, " "))
    tokens, _ = unspelled(entries, {MARK: ord(" ")})
    tokens = tokens.replaced({id: bytes([byte]) for byte, id in enumerate(byte_ids.tolist())})
    tokens = placed(tokens, {t.id: t.text.replace(MARK, " ") for t in rules.added if t.text not in vocab})
    return Model(tokens, byte_ids, merges, rules, family=dataclasses.replace(family, plain_bytes=plain))


def _check_spaces_and_characters(entries: ByteStrings, vocab: Mapping[str, int], rules: Rules) -> None:
    """We hold ▁ as a space, and take every token of one character as part of the alphabet."""
    added = {token.text for token in rules.added}
    in_added = sum(text.count(" ") for text in added if " " in text and text in vocab)
    if " " in added or entries.data.count(b" ") > in_added:
        raise UnsupportedModel(f"A token with a space in place of {MARK}")
    special = "".join(token.text for token in rules.added if token.special)
    for token in rules.added:
        if len(token.text) == 1 and token.text not in vocab and (token.single_word or token.text in special):
            raise UnsupportedModel(f"The added token {shown(token.text)}, which can also stay text,")


def config_members(model: Model) -> dict[str, Any]:
    return metadata.kept_members({"unk_token": family_of(model, CharBPE).unknown}, model)


def write_json(model: Model) -> bytes:
    family, scheme = family_of(model, CharBPE), model.rules.metaspace or ""
    normalizers = _NORMALIZERS.get(scheme)
    decoders = [*_DECODERS, _STRIP] if family.strips_prefix else _DECODERS
    steps = {
        "normalizer": normalizers and {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None if normalizers else _metaspace(scheme),
        "post_processor": None,
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    options = {"unk_token": family.unknown, "fuse_unk": True, "byte_fallback": True}
    return bpe_json(model, steps, spell_vocabulary(model), options)


def spell_vocabulary(model: Model) -> ByteStrings:
    """The entry for each id, added tokens included."""
    texts = {id: model.family.spell(model, id) for id in model.byte_ids.tolist()}
    texts |= {token.id: token.text for token in model.rules.added}
    entries = spelled(model.tokens, {ord(" "): MARK}).replaced({id: texts[id].encode() for id in texts})
    if text := repeated(entries):
        raise BpeError(f"Two tokens are spelled {shown(text)}, and this format has one id for each.")
    return entries
