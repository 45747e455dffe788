"""A GGUF file with a vocabulary and no weights, for llama.cpp. We write it, and do not read it.

The file stores no rules for splitting text, only the name of a set of rules that is built into llama.cpp.
So most of this module finds that name, or the reason why there is none.
"""

import re
import tempfile
from collections import defaultdict
from pathlib import Path

from bpe_scale.encoding.families.byte_bpe import ByteBPE
from bpe_scale.encoding.ranks import unreachable_tokens
from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.formats.checks import Converted, family_of, field, shown
from bpe_scale.formats.hf.bpe import spell_vocabulary
from bpe_scale.formats.hf.entries import texts_of
from bpe_scale.formats.transformers.metadata import eos_of
from bpe_scale.model.model import Model
from bpe_scale.splitting.patterns import name_of
from bpe_scale.store.buckets import StoredPath

# Our name of a pattern -> llama.cpp's. It has a name for o200k too, but runs only an approximation of it.
PRE_TOKENIZERS = {"qwen35": "qwen35", "qwen2": "qwen2", "gpt2": "gpt-2", "llama3": "dbrx", "cl100k": "dbrx"}
_LLAMA3_IGNORING_MERGES = "llama-bpe"
_NO_EOS = "The model has no EOS, so llama.cpp will end generation at id 11. Train with --eos to name one."
_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]
# llama.cpp makes control tokens of a growing list of names, such as </s> and [EOS], whatever their type.
_LIKE_CONTROL = re.compile(rb"_?[<\[][^A-Za-z]*+[A-Za-z].*[>\]\[]")
_AFTER_LINE_END = re.compile(rb"[\r\n][^\r\n]+\Z")
_LONGEST_OVERLAP = 64  # added tokens that agree in this many characters are taken to overlap


def convert(model: Model, out: StoredPath) -> Converted:
    family_of(model, ByteBPE)
    gguf = imported("gguf", "This format needs the gguf package. Install it: pip install gguf")
    name = _pre_tokenizer(model)
    _check_steps(model)
    _check_vocabulary(model)
    _check_added_tokens(model)
    bos, eos, pad = map(model.added_id, (model.bos, eos_of(model), model.pad))
    if model.before not in ((), (bos,)) or model.after not in ((), (eos,)):
        raise _refusal("puts only the BOS before a text and only the EOS after it")

    texts = texts_of(spell_vocabulary(model))
    types = [gguf.TokenType.NORMAL if text else gguf.TokenType.UNUSED for text in texts]
    for token in model.rules.added:
        types[token.id] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED

    writer = gguf.GGUFWriter(None, "llama")  # an architecture is required, even without weights
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list([text or f"[unused id {id}]" for id, text in enumerate(texts)])
    writer.add_token_types(types)
    writer.add_token_merges([f"{texts[left]} {texts[right]}" for left, right, _ in model.merges.tolist()])
    if (first := eos if bos is None else bos) is not None:  # without a BOS, llama.cpp would assume id 11
        writer.add_bos_token_id(first)
    if eos is not None:
        writer.add_eos_token_id(eos)
    if pad is not None:
        writer.add_pad_token_id(pad)
    asks_for_bos = bool(model.before or model.metadata.config.get("add_bos_token"))
    writer.add_add_bos_token(asks_for_bos and bos is not None)
    writer.add_add_eos_token(bool(model.after))
    writer.add_chat_template(_chat_templates(model))

    with tempfile.TemporaryDirectory() as folder:  # the package writes only to a path
        path = Path(folder, "vocabulary.gguf")
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return {out: path.read_bytes()}, None if eos_of(model) else _NO_EOS


def _pre_tokenizer(model: Model) -> str:
    """The name under which llama.cpp splits and merges as this model does."""
    pattern = name_of(model.rules.patterns)
    if pattern not in PRE_TOKENIZERS or model.rules.byte_patterns:
        own = (
            f"the pattern {pattern}" if pattern and not model.rules.byte_patterns else "this model's pattern"
        )
        raise _refusal(
            f"takes only patterns that are built into it, and is not known to run {own} exactly",
            f"Use --to hf, or train with no superwords and one of the patterns {', '.join(PRE_TOKENIZERS)}.",
        )
    if model.ignore_merges and pattern == "llama3":
        return _LLAMA3_IGNORING_MERGES
    if model.ignore_merges and (lost := unreachable_tokens(model)):
        raise _refusal(
            f"has no ignore_merges with this pattern, and no merges lead to {shown(model.tokens[lost[0]])}"
        )
    # llama3 cuts a text's final white space after its last line end, and cl100k does not. That is their only
    # difference, and it matters only if a token can lie across the cut.
    if pattern == "cl100k" and (across := next(filter(_AFTER_LINE_END.search, _ordinary(model)), None)):
        raise _refusal(
            f"runs cl100k as llama3, which never ends a text with the token {shown(across)}",
            "Use --to hf, or train with the pattern llama3.",
        )
    return PRE_TOKENIZERS[pattern]


def _check_steps(model: Model) -> None:
    if model.rules.nfc:
        raise _refusal("does not apply NFC", "Use --to hf, or train without --normalize.")
    if model.rules.prefix_space is not None:
        raise _refusal("puts no space before a text")


def _check_vocabulary(model: Model) -> None:
    if not len(model.merges):
        raise BpeError("The model has no merges, and llama.cpp opens no such file. Use a larger vocabulary.")
    if missing := [byte for byte in _UTF8_BYTES if model.byte_ids[byte] < 0]:
        raise _refusal(f"needs a token for every byte, and the model lacks 0x{missing[0]:02X}")
    if token := next(filter(_LIKE_CONTROL.fullmatch, _ordinary(model)), None):
        raise _refusal(f"may take the ordinary token {shown(token)} for a special one")


def _check_added_tokens(model: Model) -> None:
    """We take the leftmost added token, and the normalized ones last. llama.cpp takes the longest first."""
    added = model.rules.added
    starting_with = defaultdict(list)
    for token in added:
        for length in range(1, min(len(token.text), _LONGEST_OVERLAP) + 1):
            starting_with[token.text[:length]].append(token.text)
    normalized = "\0".join(token.text for token in added if token.normalized)
    for token in added:
        text = token.text
        if flags := [flag for flag in ("lstrip", "rstrip", "single_word") if getattr(token, flag)]:
            raise _refusal(f"has no {flags[0]}, which the added token {shown(text)} needs")
        if "\0" in text:
            raise _refusal(f"cuts the added token {shown(text)} at its NUL")
        if not token.normalized and text in normalized:
            raise _refusal(f"would prefer a longer, normalized added token to {shown(text)}")
        for start in range(1, len(text)):
            for other in starting_with.get(text[start : start + _LONGEST_OVERLAP], ()):
                if other != text:
                    raise _refusal(f"has its own rule where {shown(text)} and {shown(other)} overlap")


def _chat_templates(model: Model) -> list[dict[str, str]]:
    """transformers stores one template, a list of named ones, or an object of them."""
    stored = model.metadata.config.get("chat_template") or []
    if not isinstance(stored, list):
        named = stored if isinstance(stored, dict) else {"default": stored}
        stored = [{"name": name, "template": template} for name, template in named.items()]
    return [{key: field(entry, key, str) for key in ("name", "template")} for entry in stored]


def _ordinary(model: Model) -> list[bytes]:
    added = {token.id for token in model.rules.added}
    return [token for id, token in enumerate(model.tokens) if token and id not in added]


def _refusal(reason: str, remedy: str = "Use --to hf.") -> BpeError:
    return BpeError(f"llama.cpp {reason}, so ids could change. {remedy}")
