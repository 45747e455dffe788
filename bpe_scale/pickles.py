"""A pickle of ours is one call of `restore` on plain data, so no other name in the package is ever stored.

Users' pickles name this module and that function. Neither may move.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported

# The kind in a pickle -> its class below bpe_scale, and the version of the state that we write.
KINDS = {
    "Tokenizer": ("tokenizer.tokenizer:Tokenizer", 1),
    "TokenDataset": ("tokens.read.dataset:TokenDataset", 1),
    "Windows": ("tokens.read.dataset:Windows", 1),
    "Samples": ("tokens.samples.dataset:Samples", 2),
}


class FamilyCode(NamedTuple):
    """Both names are below bpe_scale, and are imported on first use."""

    encodes: str  # the subclass of `Family`
    files: str  # the module for its tokenizer.json; `formats/hf/tokenizer_json.py` says what that must have


# By a family's `kind`. The first that recognizes a tokenizer.json reads it, and no later one is imported.
FAMILIES = {
    "byte_bpe": FamilyCode("encoding.families.byte_bpe:ByteBPE", "formats.hf.bpe"),
    "char_bpe": FamilyCode("encoding.families.char_bpe:CharBPE", "formats.hf.characters"),
    "wordpiece": FamilyCode("encoding.families.wordpiece.family:WordPiece", "formats.hf.wordpiece"),
    "tokenizers": FamilyCode("encoding.families.tokenizers_backend:TokenizersBackend", "formats.hf.backend"),
    "sentencepiece": FamilyCode("encoding.families.sentencepiece:SentencePiece", "formats.hf.backend"),
}
# Earlier pickles name classes by the modules that then held them: below bpe_scale, the old name and the new.
OLD_NAMES = {
    "splitting.rules:AddedToken": "model.rules:AddedToken",
    "splitting.rules:Rules": "model.rules:Rules",
    "tokenizer.families.byte_bpe:ByteBPE": FAMILIES["byte_bpe"].encodes,
    "tokenizer.families.char_bpe:CharBPE": FAMILIES["char_bpe"].encodes,
    "tokenizer.families.library:Library": FAMILIES["tokenizers"].encodes,
    "tokenizer.families.wordpiece.family:WordPiece": FAMILIES["wordpiece"].encodes,
    "tokenizer.families.wordpiece.words:Normalizing": "encoding.families.wordpiece.words:Normalizing",
    "tokenizer.model:Carried": "model.model:Metadata",
    "tokenizer.model:Model": "pickles:_OldModel",
    "tokens.dataset:TokenDataset": "tokens.read.dataset:TokenDataset",
    "tokens.dataset:Windows": "tokens.read.dataset:Windows",
    "tokens.mapped:MappedFolder": "tokens.read.mapped:MappedFolder",
    "tokens.samples:Samples": "tokens.samples.dataset:Samples",
}


def reduced(instance: object, kind: str, state: dict[str, Any]) -> tuple[Any, ...]:
    """The result of `__reduce__`. The class reads `state` in its classmethod `_from_state`."""
    arguments = kind, KINDS[kind][1], state
    if type(instance) is resolve(KINDS[kind][0]):
        return restore, arguments
    return restore, (*arguments, type(instance))


def restore(kind: str, version: int, state: dict[str, Any], subclass: type | None = None) -> Any:
    if kind not in KINDS or version > KINDS[kind][1]:
        raise BpeError(f"This {kind} was pickled by a later version of bpe_scale. Upgrade bpe_scale.")
    made_by: Any = subclass or resolve(KINDS[kind][0])
    return made_by._from_state(state)


class _OldModel:
    """Becomes the `Model` that an old pickle holds."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.setdefault("family", resolve(FAMILIES["byte_bpe"].encodes)())
        if "carried" in state:
            state["metadata"] = state["carried"]
        model = resolve("model.model:Model")
        # Not what the model had computed and kept by then.
        vars(self).update({name: state[name] for name in model.__dataclass_fields__ if name in state})
        self.__class__ = model


def resolve(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(imported(f"bpe_scale.{module}"), attribute)


def look_up(module: str, name: str) -> object:
    """The `__getattr__` of a module that those pickles name."""
    if (new := OLD_NAMES.get(f"{module.removeprefix('bpe_scale.')}:{name}")) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve(new)


class _OldModules:
    """Python asks this finder last, so it is used only for a module that has no file."""

    def find_spec(self, module: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        known = any(f"bpe_scale.{old}".startswith((f"{module}.", f"{module}:")) for old in OLD_NAMES)
        return ModuleSpec(module, self, is_package=True) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: look_up(module.__name__, name)


def install() -> None:
    sys.meta_path.append(_OldModules())
