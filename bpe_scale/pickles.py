"""A pickle of ours is one call of `restore` on plain data, so no other name in the package is ever stored.

Users' pickles name this module and that function. Neither may move.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.forks import imported

# The kind in a pickle -> its class below bpe_scale, and the version of the state that we write.
KINDS = {
    "Tokenizer": ("tokenizer.tokenizer:Tokenizer", 1),
    "TokenDataset": ("tokens.read.dataset:TokenDataset", 1),
    "Windows": ("tokens.read.dataset:Windows", 1),
    "Samples": ("tokens.samples.dataset:Samples", 2),
}
# A model's kind of family -> its class.
FAMILIES = {
    "byte_bpe": "encoding.families.byte_bpe:ByteBPE",
    "char_bpe": "encoding.families.char_bpe:CharBPE",
    "wordpiece": "encoding.families.wordpiece.family:WordPiece",
    "tokenizers": "encoding.families.tokenizers_backend:TokenizersBackend",
    "sentencepiece": "encoding.families.sentencepiece:SentencePiece",
}
# Earlier pickles name classes by the modules that then held them: below bpe_scale, the old name and the new.
OLD_NAMES = {
    "splitting.rules:AddedToken": "model.rules:AddedToken",
    "splitting.rules:Rules": "model.rules:Rules",
    "tokenizer.families.byte_bpe:ByteBPE": FAMILIES["byte_bpe"],
    "tokenizer.families.char_bpe:CharBPE": FAMILIES["char_bpe"],
    "tokenizer.families.library:Library": FAMILIES["tokenizers"],
    "tokenizer.families.wordpiece.family:WordPiece": FAMILIES["wordpiece"],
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
        state.setdefault("family", resolve(FAMILIES["byte_bpe"])())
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
