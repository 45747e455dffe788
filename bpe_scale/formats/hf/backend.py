"""A tokenizer.json for the `tokenizers` library to run."""

import json
from typing import Any

import numpy as np

from bpe_scale.encoding.families.tokenizers_backend import TokenizersBackend
from bpe_scale.formats.checks import by_id, check_ids, check_lengths, shown, utf8
from bpe_scale.formats.hf.scan import as_parsed
from bpe_scale.formats.hf.steps import flattened
from bpe_scale.formats.hf.vocabulary import added_entries, model_type, vocab_of
from bpe_scale.formats.hf.wordpiece import config_members as config_members
from bpe_scale.formats.transformers.config import FLAGS, Config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules


def recognizes(document: dict[str, Any]) -> bool:
    return True


def read_model(
    document: dict[str, Any], added: tuple[AddedToken, ...], config: Config, lacking: str | None = None
) -> Model:
    lacking = lacking or f"The model {shown(model_type(document))}"
    model = as_parsed(document["model"]) | ({"dropout": None} if "dropout" in document["model"] else {})
    vocab = vocab_of(model)
    check_lengths(vocab)
    by_id([*vocab], [*vocab.values()])
    if config.adds_prefix_space is not None:
        for step in flattened(document.get("pre_tokenizer"), "pretokenizers"):
            if step["type"] == "ByteLevel":
                step["add_prefix_space"] = config.adds_prefix_space
    whole = document | {
        "added_tokens": added_entries(added),
        "truncation": None,
        "padding": None,
        "model": model,
    }
    family = TokenizersBackend(
        utf8(json.dumps(whole, ensure_ascii=False, separators=(",", ":")) + "\n"), lacking
    )
    family.encode(b"a", False)  # some damage shows only now

    listed = sorted(family.tokenizer.get_added_tokens_decoder().items())
    added = tuple(
        AddedToken(one.content, id, **{flag: getattr(one, flag) for flag in FLAGS}) for id, one in listed
    )
    ids = [*vocab.values(), *(token.id for token in added)]
    check_ids(ids)
    spellings = map(family.tokenizer.id_to_token, range(max(ids, default=0) + 1))
    tokens = [None if text is None else text.encode() for text in spellings]
    for token in added:
        tokens[token.id] = token.text.encode()
    # No byte is missing: the library has its own ways with what a model cannot spell.
    return Model(tokens, np.zeros(256, np.int32), np.zeros((0, 3), np.int32), Rules((), added), family=family)


def write_json(model: Model) -> bytes:
    return model.family.content
