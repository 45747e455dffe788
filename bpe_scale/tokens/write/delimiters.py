"""Choose what `encode` puts around each document.

A chat model's files name its end of turn as the EOS, since generation must stop there. Its documents ended
with another token in pretraining, and no file says which. Only that token's spelling shows it.
"""

import json
import re

from bpe_scale.errors import BpeError
from bpe_scale.model.model import Model
from bpe_scale.tokens.layout import Framing

# Each is matched against a whole spelling, as `_words` gives it.
_END_OF_TEXT = re.compile(r"/s|(\w+ )?eo[sd]( token)?|end ?of ?(text|sentence|sequence|document)")
_END_OF_TURN = re.compile(r"im end|eo[tm]( id)?|return|(end ?of ?)?turn( token)?")


def choose_framing(model: Model, bos: str | None, eos: str | None) -> Framing:
    """`bos` and `eos` are the flags. Each replaces all that would stand on its side."""
    before = _opening(model) if bos is None else _ids_of(model, bos, "--bos")
    return Framing(before, _closing(model) if eos is None else _ids_of(model, eos, "--eos"))


def _opening(model: Model) -> tuple[int, ...]:
    """Some models, such as DeepSeek's, ask for a BOS in their config alone."""
    if not model.before and model.bos and model.metadata.config.get("add_bos_token"):
        return _ids_of(model, model.bos, "--bos")
    return model.before


def _closing(model: Model) -> tuple[int, ...]:
    """What the model itself puts after a text, and then its end of text unless that is there already."""
    if model.after and model.eos is None:
        return model.after
    (end,) = _ids_of(model, _end_of_text(model), "--eos")
    return model.after if end in model.after else (*model.after, end)


def _end_of_text(model: Model) -> str:
    declared = model.eos
    if declared and _END_OF_TEXT.fullmatch(_words(declared)):
        return declared  # it may end turns too, as Mistral's does
    likely = [token for token in model.rules.added if _END_OF_TEXT.fullmatch(_words(token.text))]
    candidates = [token.text for token in likely if token.special] or [token.text for token in likely]
    if declared and not _ends_turns(model, declared, bool(candidates)):
        return declared
    if len(candidates) == 1:
        return candidates[0]
    cause = f"The tokenizer's EOS, {declared}, ends a chat's turn" if declared else "The tokenizer has no EOS"
    choices = candidates or [token.text for token in model.rules.added if token.special][:8]
    such = f", such as one of {choices}" if choices else ""
    raise BpeError(
        f"{cause}, and it is unclear which token ends a document. "
        f"Name that token with --eos{such}, or pass --eos none."
    )


def _ends_turns(model: Model, eos: str, has_alternative: bool) -> bool:
    """A tokenizer is often copied without its chat template, so the spelling counts as well."""
    templates = json.dumps(model.metadata.config.get("chat_template"))  # one, or several with names
    if json.dumps(eos)[1:-1] in templates or "eos_token" in templates:
        return True
    return has_alternative and bool(_END_OF_TURN.fullmatch(_words(eos)))


def _words(token: str) -> str:
    """<|end_of_text|> becomes "end of text"."""
    return " ".join(re.findall("[a-z0-9/]+", token.lower()))


def _ids_of(model: Model, text: str, flag: str) -> tuple[int, ...]:
    if text == "none":
        return ()
    if (id := model.added_id(text)) is not None:
        return (id,)
    if (token := str(text).encode(errors="replace")) in model.tokens:
        return (model.tokens.index(token),)
    added = [token.text for token in model.rules.added]
    raise BpeError(f"{flag} {text} is not a token of this tokenizer. Pick one such as {added[:8]}, or none.")
