"""Mistral's tekken.json: a pattern, special tokens, which take the first ids, and tiktoken's ranks."""

import binascii
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import RESTORE, check_ids, check_lengths, field, shown
from bpe_scale.formats.tiktoken.rank_file import model_from_ranks
from bpe_scale.formats.transformers.config import Config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.splitting.patterns import leaves_no_gaps

# Files of these versions may list no special tokens, and then have the following.
_OLD_VERSIONS = ("v1", "v2", "v3", "v7")
_OLD_SPECIAL = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]"),
    *("[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_ROLES = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "add_bos_token": True}


def read(document: dict[str, Any]) -> Model:
    config = field(document, "config", dict)
    pattern = field(config, "pattern", str)
    if not leaves_no_gaps(pattern):  # tiktoken drops the text that a pattern leaves out
        raise BpeError(
            f"Its pattern {shown(pattern)} is not one that we know to split as it does in tiktoken. "
            "Restore the file, or give the model's tokenizer.json."
        )
    size = field(config, "default_vocab_size", int)
    reserved = field(config, "default_num_special_tokens", int)
    check_ids([size - 1, reserved])
    entries = field(document, "vocab", list)
    if not 256 <= size - reserved <= len(entries):
        raise BpeError(
            f"It needs {size - reserved:,} ordinary tokens, the 256 bytes among them, and lists "
            f"{len(entries):,}. {RESTORE}"
        )
    added = tuple(AddedToken(text, id) for id, text in enumerate(_special(document, reserved)))
    tokens = [None] * reserved + _ordinary(entries[: size - reserved])
    return Config(_ROLES).with_roles(model_from_ranks(tokens, Rules((pattern,), added)))


def _special(document: dict[str, Any], reserved: int) -> list[str]:
    version = field(document["config"], "version", str)
    if document.get("special_tokens") is None and version in _OLD_VERSIONS:
        texts = [*_OLD_SPECIAL]
    else:
        texts = _in_order(field(document, "special_tokens", list), "token_str")
    texts += [f"<SPECIAL_{id}>" for id in range(len(texts), reserved)]
    if "" in texts or not len(texts) == len({*texts}) == reserved:
        raise BpeError(f"A special token is empty or repeated, or there are over {reserved:,}. {RESTORE}")
    return texts


def _ordinary(entries: list[Any]) -> list[bytes | None]:
    try:
        tokens = [binascii.a2b_base64(text, strict_mode=True) for text in _in_order(entries, "token_bytes")]
    except ValueError:
        raise BpeError(f'A token\'s "token_bytes" is not base64. {RESTORE}') from None
    check_lengths(tokens)
    if tokens[:256] != [bytes([byte]) for byte in range(256)]:
        raise BpeError(f"Its first tokens are not the 256 bytes. {RESTORE}")
    if b"" in tokens or len({*tokens}) < len(tokens):
        raise BpeError(f"A token is empty or repeated. {RESTORE}")
    return [*tokens]


def _in_order(entries: list[Any], name: str) -> list[str]:
    """That member of each entry, if their ranks count up from 0."""
    for place, entry in enumerate(entries):
        if (rank := field(entry, "rank", int)) != place:
            raise BpeError(f"The rank {shown(rank)} stands where {place} belongs. {RESTORE}")
    return [field(entry, name, str) for entry in entries]
