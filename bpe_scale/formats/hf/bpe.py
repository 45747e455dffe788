"""Byte-level BPE in a tokenizer.json. GPT-2's two files and GGUF spell their tokens in the same way."""

import dataclasses
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from bpe_scale.encoding.families.byte_bpe import ByteBPE, unspell
from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import UnsupportedModel, field, ordinary_mask, placed, shown
from bpe_scale.formats.hf.entries import entries_by_id, repeated, spelled, text_of, unspelled
from bpe_scale.formats.hf.scan import ScannedMerges
from bpe_scale.formats.hf.steps import flattened, read_steps, write_steps
from bpe_scale.formats.hf.vocabulary import bpe_json, bpe_parts, last_of_each_pair, merge_rows, model_type
from bpe_scale.formats.transformers.config import Config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.strings import ByteStrings
from bpe_scale.splitting.alphabet import ALPHABET
from bpe_scale.splitting.patterns import NAMED


def recognizes(document: dict[str, Any]) -> bool:
    """A byte fallback is the sign of character BPE, unless a step turns the text into bytes."""
    if model_type(document) != "BPE":
        return False
    steps = [step["type"] for step in flattened(document.get("pre_tokenizer"), "pretokenizers")]
    return document["model"].get("byte_fallback") is not True or "ByteLevel" in steps


def read_model(document: dict[str, Any], added: tuple[AddedToken, ...], config: Config) -> Model:
    rules = read_steps(document)
    prefix_space = None if config.adds_prefix_space is False else rules.prefix_space
    if config.adds_prefix_space and prefix_space is None:
        prefix_space = len(rules.patterns) - (rules.patterns[-1:] == NAMED["gpt2"])  # where ByteLevel stands
    rules = dataclasses.replace(rules, added=added, prefix_space=prefix_space)
    vocab, merges = bpe_parts(document["model"])
    return read_vocabulary(vocab, merges, rules, field(document["model"], "ignore_merges", bool, False))


def config_members(model: Model) -> dict[str, Any]:
    # Without it, transformers 4 would turn the prefix space off.
    return {} if model.rules.prefix_space is None else {"add_prefix_space": True}


def write_json(model: Model) -> bytes:
    return bpe_json(model, write_steps(model.rules), spell_vocabulary(model), {})


def read_vocabulary(
    vocab: Mapping[str, Any], merges: list[Any] | ScannedMerges, rules: Rules, ignore_merges: bool = False
) -> Model:
    """An added token that is in `vocab` has its id from there."""
    entries = entries_by_id(vocab)
    tokens, others = unspelled(entries, {character: byte for byte, character in enumerate(ALPHABET)})
    byte_ids = np.array([vocab.get(character, -1) for character in ALPHABET], np.int32)
    if byte_ids.max() < 0:
        raise BpeError("Its vocabulary holds no single byte. Give a byte-level BPE model.")

    # An entry that spells no bytes is plain text, and the merges that would make it can never apply.
    plain = {id: text_of(entries[id]) for id in np.flatnonzero(others).tolist()}
    rows = merge_rows(vocab, merges)
    if "" in vocab:  # as in Whisper; no text encodes to it, so no merge that takes it can apply
        rows = rows[(rows != vocab[""]).all(axis=1)]
    rows = last_of_each_pair(rows[~np.isin(rows[:, 2], [*plain])] if plain else rows)

    ordinary = ordinary_mask(len(entries), byte_ids, rows)
    freed = dict.fromkeys(plain)
    for token in rules.added:
        if token.text not in vocab:
            if token.id < len(entries) and entries[token.id] is not None:
                raise BpeError(
                    f"The added token {shown(token.text)} gets the id {token.id}, which another token has. "
                    "List it in the vocabulary with an id of its own."
                )
            plain[token.id] = token.text
        elif not ordinary[token.id]:
            plain[token.id], freed[token.id] = token.text, None
    if ignore_merges:
        _check_whole_chunks(plain, vocab, rules)
    tokens = placed(tokens.replaced(freed), plain)
    return Model(tokens, byte_ids, rows, rules, ignore_merges, family=ByteBPE())


def spell_vocabulary(model: Model) -> ByteStrings:
    """The entry for each id. Added tokens are listed too: `tokenizers` would renumber any after a gap."""
    entries = spelled(model.tokens, dict(enumerate(ALPHABET)))
    ordinary = ordinary_mask(len(entries), model.byte_ids, model.merges)
    for token in model.rules.added:
        if ordinary[token.id] and entries[token.id] != token.text.encode():
            raise BpeError(collision(token.text))
    plain = {token.id: token.text for token in model.rules.added if not ordinary[token.id]}
    entries = entries.replaced({id: text.encode() for id, text in plain.items()})
    if text := repeated(entries):
        raise _repeated(model, entries, text)
    if model.ignore_merges:
        _check_whole_chunks(plain, {*plain.values()}, model.rules)
    return entries


def _repeated(model: Model, entries: ByteStrings, text: str) -> BpeError:
    if any(token.text == text for token in model.rules.added):
        return BpeError(collision(text))
    first, second, *_ = (id for id, other in enumerate(entries) if other == text.encode())
    return BpeError(
        f"Tokens {first} and {second} are both {shown(model.tokens[first])}, and this format has "
        "one id for each spelling. Keep the model in the format that it came in."
    )


def check_special(texts: Iterable[str]) -> None:
    """Refuse, before training, a special token that an ordinary one could share its spelling with."""
    for text in texts:
        if text in {*ALPHABET} or spells_other_text(text):
            raise BpeError(collision(text))


def collision(text: str) -> str:
    return (
        f"The special token {shown(text)} is also how tokenizer files spell the ordinary token "
        f"{shown(unspell(text))}, so it cannot keep an id of its own. Pick other text, such as <|name|>."
    )


def spells_other_text(text: str) -> bool:
    """Whether `text`, read as a spelling, is some other text: "Ġt" is " t"."""
    token = unspell(text)
    return token is not None and token != text.encode() and token.decode(errors="ignore").encode() == token


def _check_whole_chunks(plain: dict[int, str], vocab: Container[str], rules: Rules) -> None:
    """Under ignore_merges, `tokenizers` looks a chunk up by its spelling, and we by its bytes."""
    added = {token.text: token for token in rules.added}
    for text in plain.values():
        if text not in added or (text in vocab and (added[text].single_word or spells_other_text(text))):
            raise UnsupportedModel(f"A model with ignore_merges and the plain-text entry {shown(text)}")
