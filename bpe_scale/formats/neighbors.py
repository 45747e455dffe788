"""Other files in a folder that we save to, which would make `AutoTokenizer` read something else.

The rules are those of transformers 5. Such a file belongs to the user, so it is never changed or deleted.
"""

from contextlib import suppress

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.formats.checks import field
from bpe_scale.formats.hf.steps import same_patterns
from bpe_scale.formats.transformers.config import LEGACY, MODEL_CONFIG, read_templates
from bpe_scale.model.model import Model
from bpe_scale.settings import END_OF_TEXT
from bpe_scale.splitting.patterns import NAMED
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import read_json

# For these types of model, a class with this pattern, and with NFC or without, replaces the one that we name.
_OWN_STEPS = {
    "qwen2": ("qwen2", True),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"), ("qwen35", True)),
    "hyperclovax_vision_v2": ("gpt2", False),
}
# For these, a tekken.json is read in place of any other file.
_TEKKEN_FIRST = ("ministral", "mistral", "mixtral", "pixtral", "voxtral")
# In a folder without a tokenizer.json, one of these is taken for the vocabulary.
_VOCABULARIES = ("tekken.json", "tokenizer.model*", "tiktoken.model")


def has_legacy_files(folder: StoredPath) -> bool:
    """They count for nothing beside a config that has the member added_tokens_decoder."""
    return any((folder / name).exists() for name in LEGACY)


def check_neighbors(folder: StoredPath, model: Model) -> None:
    """Before the model is saved there as a tokenizer.json."""
    check_templates(folder, model.metadata.config.get("chat_template"))
    kind = _model_type(folder)
    if kind in _OWN_STEPS and not _has_steps(model, *_OWN_STEPS[kind]):
        raise _replaced_steps(folder, kind)
    if kind.startswith(_TEKKEN_FIRST) and (path := folder / "tekken.json").is_file():
        tekken = imported("bpe_scale.formats.tiktoken.tekken")
        with suppress(BpeError):
            if tekken.read(read_json(path)).fingerprint == model.fingerprint:
                return
        raise _read_instead(path)


def check_without_tokenizer_json(folder: StoredPath, own_vocabulary: str) -> None:
    """Before a vocab.txt, or GPT-2's two files, are saved there."""
    if (kind := _model_type(folder)) in _OWN_STEPS:
        raise _replaced_steps(folder, kind)
    for name in (*_VOCABULARIES, "vocab.json"):
        if name.rstrip("*") != own_vocabulary and (found := sorted(path.name for path in folder.glob(name))):
            raise _read_instead(folder / found[0])


def check_templates(folder: StoredPath, own: object) -> None:
    if (found := read_templates(folder)) and _by_name(found) != _by_name(own):
        raise BpeError(
            f"The .jinja files in {folder} hold a chat template that is not this tokenizer's, and it would "
            "be used with it. Move them away, or pick another --out."
        )


def _by_name(templates: object) -> object:
    return sorted(templates, key=str) if isinstance(templates, list) else templates


def _model_type(folder: StoredPath) -> str:
    with suppress(BpeError):  # a config.json can be any program's
        return field(read_json(folder / MODEL_CONFIG), "model_type", str)
    return ""


def _has_steps(model: Model, pattern: str, nfc: bool) -> bool:
    rules = model.rules
    return (
        model.family.byte_level
        and same_patterns(NAMED[pattern], rules.patterns)
        and (rules.nfc, rules.prefix_space) == (nfc, None)
        and not rules.byte_patterns
        and model.added_id(END_OF_TEXT) is not None  # the class would add it
        and not (model.ignore_merges and imported("bpe_scale.encoding.ranks").unreachable_tokens(model))
    )


def _replaced_steps(folder: StoredPath, kind: str) -> BpeError:
    return BpeError(
        f"{folder / MODEL_CONFIG} names the model type {kind}, for which AutoTokenizer puts its own pattern "
        "and normalizer in place of this tokenizer's, so ids would change. Pick another --out, and load the "
        "tokenizer from there."
    )


def _read_instead(path: StoredPath) -> BpeError:
    return BpeError(f"{path} would be read in place of this tokenizer. Move it away, or pick another --out.")
