"""What nanoGPT and nanotron must be told about the tokenizer. A token folder records where that was."""

import dataclasses
import logging
import os
import pickle
from contextlib import suppress
from pathlib import Path

from bpe_scale.errors import BpeError, hide_secrets
from bpe_scale.formats import hub, load_model, sentencepiece
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.transformers.config import CONFIG
from bpe_scale.model.model import Model
from bpe_scale.store.buckets import StoredPath
from bpe_scale.store.files import checksum
from bpe_scale.tokens.read.manifest import Layout

Files = dict[str, bytes]  # by their names in the export
GPT2_IDS, GPT2_CHECKSUM = 50_257, "90aa94abf944f542"  # of its tokens, joined by spaces

log = logging.getLogger(__name__)


def nanogpt_files(layouts: list[Layout]) -> Files:
    """meta.pkl. Without it, train.py assumes GPT-2's size and sample.py uses GPT-2's tokenizer.

    With it, sample.py looks up each character of the prompt in "stoi", and each id that it draws in "itos".
    """
    size, found = layouts[0].vocab_size, _find(layouts)
    tokens = [token or b"" for token in found[1].tokens] if found else []
    if size == GPT2_IDS and (not found or checksum(b" ".join(tokens)) == GPT2_CHECKSUM):
        return {}
    meta: dict[str, object] = {"vocab_size": size}
    if found:
        texts = {id: token.decode(errors="replace") for id, token in enumerate(tokens)}
        meta["itos"] = texts
        meta["stoi"] = {text: id for id, text in texts.items() if text.encode() == tokens[id]}
    return {"meta.pkl": pickle.dumps(meta, protocol=4)}


def datatrove_tokenizer(layouts: list[Layout], given: str | None, out: StoredPath) -> tuple[str, Files]:
    """The name for the metadata, and the files of a copy if that is what it names.

    nanotron gives the name to `AutoTokenizer`, and starts a new document after each EOS of that tokenizer.
    """
    if given:
        _check_named(layouts, given)
        return hide_secrets(given), {}
    cause = "The tokenizer that encoded the tokens is not known, or has moved or changed."
    if found := _find(layouts):
        source, model = found
        end = _last_token(layouts[0], model)
        # Where the post-processor closes a text, as BERT's does, `AutoTokenizer` may know no EOS.
        if end in (None, _eos(model)) and not model.after and (name := _name_for_transformers(source)):
            return name, {}
        try:
            copy = sentencepiece.for_tokenizer_json(dataclasses.replace(model, eos=end or model.eos))
            files = {
                CONFIG: tokenizer_json.write_config(copy),
                tokenizer_json.TOKENIZER: tokenizer_json.write_tokenizer(copy),
            }
            return str(out / "tokenizer"), {f"tokenizer/{name}": content for name, content in files.items()}
        except BpeError as error:
            cause = f"The tokenizer cannot be written for transformers: {error}"
    log.warning(
        "%s datatrove reads this export, but nanotron will not start. For nanotron, give the tokenizer's "
        "path or hub name with --tokenizer-name.",
        cause,
    )
    return layouts[0].tokenizer, {}


def _check_named(layouts: list[Layout], name: str) -> None:
    """Nothing is downloaded for a name other than the one that the tokens were encoded with."""
    layout, address = layouts[0], f"hf://{name}"
    if not (os.path.isdir(name) or any(each.tokenizer_source == address for each in layouts)):
        return
    try:
        model = load_model(name if os.path.isdir(name) else address)
    except BpeError:
        return  # transformers may still read it
    end, eos = _last_token(layout, model), _eos(model)
    if end and eos and end != eos:
        raise BpeError(
            f"The documents of {layout.folder} end with {end}, and nanotron would look for {eos}, the EOS of "
            f"{name}. Leave out --tokenizer-name, and the export gets a tokenizer with the right EOS."
        )


def _find(layouts: list[Layout]) -> tuple[str, Model] | None:
    """The tokenizer and where it is, if it is still the one that encoded the folders."""
    for source in dict.fromkeys(filter(None, (layout.tokenizer_source for layout in layouts))):
        with suppress(BpeError):
            if (model := load_model(source)).fingerprint == layouts[0].tokenizer:
                return source, model
    return None


def _name_for_transformers(source: str) -> str | None:
    if address := hub.ADDRESS.fullmatch(source):
        return None if address[2] else address[1]  # the metadata has no place for a revision
    return (
        source if all(Path(source, name).is_file() for name in (tokenizer_json.TOKENIZER, CONFIG)) else None
    )


def _last_token(layout: Layout, model: Model) -> str | None:
    """The added token that ends each exported document. A lone BOS moves there."""
    last = (layout.framing.after or layout.framing.before)[-1:]
    return next((token.text for token in model.rules.added if token.id in last), None)


def _eos(model: Model) -> str | None:
    """As `AutoTokenizer` has it, which may take it from the model's class."""
    return model.eos or model.metadata.config.get("eos_token")
