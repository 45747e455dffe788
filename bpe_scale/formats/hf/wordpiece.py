"""A WordPiece model in a tokenizer.json, with BERT's steps."""

import json
from typing import Any

import numpy as np

from bpe_scale.encoding.families.wordpiece.family import MOST_CHARACTERS, WordPiece
from bpe_scale.encoding.families.wordpiece.words import Normalizing
from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import (
    RESTORE,
    UnsupportedModel,
    by_id,
    check_lengths,
    family_of,
    field,
    placed,
    shown,
    utf8,
)
from bpe_scale.formats.hf.vocabulary import first_members, model_type
from bpe_scale.formats.transformers.config import GENERIC_CLASSES, Config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules

UNKNOWN = "[UNK]"
ROLES = {f"{text[1:-1].lower()}_token": text for text in (UNKNOWN, "[SEP]", "[PAD]", "[CLS]", "[MASK]")}
# The classes of transformers that build BERT's steps from their config, whatever tokenizer.json says.
BERT_CLASSES = {
    f"{name}Tokenizer{speed}"
    for name in (
        *("Bert", "ConvBert", "DistilBert", "Electra", "LayoutLM", "Lxmert", "MobileBert", "SqueezeBert"),
        *("DPRContextEncoder", "DPRQuestionEncoder", "DPRReader"),
    )
    for speed in ("", "Fast")
}
_AS_IN_BERT: dict[str, dict[str, object]] = {
    "normalizer": {"type": "BertNormalizer", "clean_text": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "model": {
        "unk_token": UNKNOWN,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": MOST_CHARACTERS,
    },
}
_DECODER = {"type": "WordPiece", "prefix": "##"}
_OPTIONS = {  # a field of `Normalizing` -> its name in tokenizer.json, and in tokenizer_config.json
    "lowercase": ("lowercase", "do_lower_case"),
    "strip_accents": ("strip_accents", "strip_accents"),
    "split_ideographs": ("handle_chinese_chars", "tokenize_chinese_chars"),
}


def recognizes(document: dict[str, Any]) -> bool:
    return model_type(document) == "WordPiece" and "max_input_chars_per_word" in document["model"]


def stated_normalizing(document: Any, config: Config) -> dict[str, bool]:
    """The fields of `Normalizing` that are stated. The config wins, unless its class is a generic one."""
    sources = [(field(document, "normalizer", dict, {}), 0), (config.members, 1)]
    if config.members.get("tokenizer_class") in GENERIC_CLASSES and document:
        sources.pop()
    return {
        option: field(members, names[which], bool)
        for members, which in sources
        for option, names in _OPTIONS.items()
        if members.get(names[which]) is not None
    }


def normalizing_of(stated: dict[str, bool]) -> Normalizing:
    lowercase = stated.get("lowercase", True)
    return Normalizing(
        lowercase, stated.get("strip_accents", lowercase), stated.get("split_ideographs", True)
    )


def configured(document: dict[str, Any], config: Config) -> tuple[dict[str, Any], Config]:
    """The two, with the normalizer that the config asks for and the special tokens that its class assumes."""
    if field(document, "normalizer", dict, {}).get("type") == "BertNormalizer":
        options = _normalizer_options(normalizing_of(stated_normalizing(document, config)))
        document = document | {"normalizer": document["normalizer"] | options}
    if config.members.get("tokenizer_class") in BERT_CLASSES:
        assumed = [AddedToken(text, -1) for role, text in ROLES.items() if role not in config.members]
        config = config._replace(named=(*assumed, *config.named))
        if not document.get("post_processor"):  # these classes build their own
            around = bert_post_processor(field(document["model"], "vocab", dict), config)
            document = document | {"post_processor": around}
    return document, config


def bert_post_processor(vocab: dict[str, int], config: Config) -> dict[str, Any] | None:
    first, last = config.role("cls_token") or "[CLS]", config.role("sep_token") or "[SEP]"
    if first not in vocab or last not in vocab:
        return None
    return {"type": "BertProcessing", "sep": [last, vocab[last]], "cls": [first, vocab[first]]}


def check_steps(document: dict[str, Any]) -> None:
    for part, members in _AS_IN_BERT.items():
        given = field(document, part, dict, {})
        for name, value in members.items():
            if given.get(name) != value:
                raise UnsupportedModel(f'WordPiece with {shown(given.get(name))} as "{name}" of its {part}')


def read_model(document: dict[str, Any], added: tuple[AddedToken, ...], config: Config) -> Model:
    check_steps(document)
    decoder = field(document, "decoder", dict, {})
    if not _DECODER.items() <= decoder.items():
        raise UnsupportedModel(f"WordPiece with the decoder {shown(decoder or None)}")
    if normalized := [token.text for token in added if token.normalized]:
        raise UnsupportedModel(f"WordPiece with the normalized added token {shown(normalized[0])}")
    normalizing = normalizing_of(stated_normalizing(document, Config()))
    options = field(decoder, "cleanup", bool), json.dumps(document.get("post_processor"))
    return new_model(field(document["model"], "vocab", dict), added, normalizing, *options)


def new_model(
    vocab: dict[str, Any], added: tuple[AddedToken, ...], normalizing: Normalizing, *options: Any
) -> Model:
    """`options` are the further fields of `WordPiece`."""
    if UNKNOWN not in vocab:
        raise BpeError(f"Its vocabulary lacks {UNKNOWN}. {RESTORE}")
    check_lengths(vocab)
    texts = by_id([*vocab], [*vocab.values()])
    verbatim = {id for text, id in vocab.items() if not text or " " in text}
    verbatim |= {t.id for t in added if t.text not in vocab or _is_bracketed(t.text)}
    tokens = [
        None if text is None else utf8(text if id in verbatim else _piece(text))
        for id, text in enumerate(texts)
    ]
    tokens = [*placed(tokens, {token.id: token.text for token in added if token.text not in vocab})]
    return Model(
        tokens,
        np.full(256, vocab[UNKNOWN], np.int32),
        np.zeros((0, 3), np.int32),
        Rules((normalizing.chunk_pattern(),), added),
        family=WordPiece(normalizing, frozenset(verbatim), *options),
    )


def write_json(model: Model) -> bytes:
    family = family_of(model, WordPiece)
    assert family.normalizing
    vocab = {family.spell(model, id): id for id, token in enumerate(model.tokens) if token is not None}
    # Listed in the vocabulary, such a token would be a piece too. It and all later ids are only added tokens.
    unlisted = [t.id for t in model.rules.added if t.id in family.verbatim and not _is_bracketed(t.text)]
    added, first = {token.id for token in model.rules.added}, min(unlisted, default=len(model.tokens))
    if added.issuperset(range(first, len(model.tokens))):
        vocab = {text: id for text, id in vocab.items() if id < first}
    members = bert_document(vocab, family.normalizing, json.loads(family.post_processor), family.cleanup)
    return utf8(json.dumps(first_members(model.rules.added) | members, indent=2, ensure_ascii=False) + "\n")


def bert_document(
    vocab: dict[str, int], normalizing: Normalizing, post_processor: Any, cleanup: bool = True
) -> dict[str, Any]:
    return {
        "normalizer": _AS_IN_BERT["normalizer"] | _normalizer_options(normalizing),
        "pre_tokenizer": _AS_IN_BERT["pre_tokenizer"],
        "post_processor": post_processor,
        "decoder": {**_DECODER, "cleanup": cleanup},
        "model": {"type": "WordPiece", **_AS_IN_BERT["model"], "vocab": vocab},
    }


def config_members(model: Model) -> dict[str, Any]:
    """What BERT's models need of a tokenizer_config.json. Nothing, for a model without BERT's tokens."""
    special = {token.text for token in model.rules.added if token.special}
    if not {"[CLS]", "[SEP]"} <= special:
        return {}
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    return {role: text for role, text in ROLES.items() if text in special} | {"model_input_names": inputs}


def _is_bracketed(text: str) -> bool:
    """A bracket is a word by itself, so no word matches [CLS] or <s>."""
    return text[0] in "[<" and len(text) > 1


def _piece(entry: str) -> str:
    return entry[2:] if entry.startswith("##") else f" {entry}"


def _normalizer_options(normalizing: Normalizing) -> dict[str, bool]:
    return {names[0]: getattr(normalizing, option) for option, names in _OPTIONS.items()}
