"""GPT-2's two files: vocab.json and merges.txt, or encoder.json and vocab.bpe."""

import json
from pathlib import Path
from typing import Any

from bpe_scale.encoding.ranks import unreachable_tokens
from bpe_scale.errors import BpeError
from bpe_scale.formats import sidecar
from bpe_scale.formats.checks import RESTORE, about, check_ids, field, read_content, shown
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.hf.bpe import read_vocabulary, spell_vocabulary
from bpe_scale.formats.hf.entries import texts_of
from bpe_scale.formats.hf.vocabulary import added_tokens_decoder
from bpe_scale.formats.transformers import metadata
from bpe_scale.formats.transformers.config import Config, read_config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.splitting.alphabet import ALPHABET
from bpe_scale.splitting.patterns import NAMED
from bpe_scale.store.buckets import StoredPath

_HEADER = "#version"  # only this opens a comment: GPT-2 has merges that start with #
_CLASSES = ("GPT2", "Roberta", "Bart", "Whisper")  # transformers' classes that split as GPT-2 does


def read(
    vocab_path: StoredPath, merges_path: StoredPath, patterns: tuple[str, ...] | None, bare: bool
) -> Model:
    contents = read_content(vocab_path), read_content(merges_path)
    with about(vocab_path):
        if not isinstance(vocab := tokenizer_json.parse(contents[0]), dict):
            raise BpeError(f"It holds no JSON object of tokens and ids. {RESTORE}")
    try:
        lines = sidecar.plain_lines(contents[1]).decode().split("\n")
    except UnicodeDecodeError as error:
        raise BpeError(f"{merges_path} is not UTF-8 at byte {error.start:,}. Save it as UTF-8.") from None
    if lines[0].startswith(_HEADER):
        del lines[0]
    merges = [*filter(None, map(str.strip, lines))]

    stored = sidecar.read(vocab_path, *contents)
    config = Config() if stored else read_config(vocab_path.parent)
    with about(f"{vocab_path} with {merges_path.name}"):
        if stored:
            rules = stored.rules
            if any(vocab.get(token.text) != token.id for token in rules.added):
                raise BpeError(f"It lacks a special token of {sidecar.path_of(vocab_path).name}. {RESTORE}")
            return stored.with_roles(read_vocabulary(vocab, merges, rules))
        own = _own_patterns(config) if patterns is None else patterns
        prefix_space = 0 if config.members.get("add_prefix_space") else None
        added = _added(vocab, merges, config)
        rules = Rules(own, added if bare else config.complete(added, vocab), False, prefix_space)
        return config.with_roles(read_vocabulary(vocab, merges, rules))


def write(model: Model) -> dict[str, bytes]:
    """The files by name. The sidecar is first, so that a folder written in part is refused."""
    sidecar.check_plain(model)
    if model.ignore_merges and (lost := unreachable_tokens(model)):
        raise BpeError(
            f"No merges lead to the token {shown(model.tokens[lost[0]])}, and this format has no "
            "ignore_merges, so ids would change. Use --to hf."
        )
    texts = texts_of(spell_vocabulary(model))
    lines = [f"{texts[left]} {texts[right]}\n" for left, right, _ in model.merges.tolist()]
    if any(line.startswith(_HEADER) for line in lines):
        raise BpeError(
            f"A merge starts with {_HEADER}, so readers would skip it and ids would change. Use --to hf."
        )
    ids = {text: id for id, text in enumerate(texts) if text is not None}
    vocab = json.dumps(ids, ensure_ascii=False).encode()
    merges = "".join([f"{_HEADER}: 0.2\n", *lines]).encode()
    beside = sidecar.path_of(Path("vocab.json")).name
    return {beside: sidecar.write(model, vocab, merges), "vocab.json": vocab, "merges.txt": merges}


def write_config(model: Model) -> bytes:
    """Without it, transformers knows no special token but GPT-2's own, and adds that one if it is missing."""
    roles = dict.fromkeys(("bos_token", "eos_token", "unk_token")) | metadata.roles(model)
    members = {
        "tokenizer_class": "GPT2Tokenizer",
        "added_tokens_decoder": added_tokens_decoder(model.rules.added),
        "add_bos_token": model.before == (model.added_id(model.bos),),
        "add_eos_token": model.after == (model.added_id(roles["eos_token"]),),
    }
    return tokenizer_json.config_bytes(members | roles)


def _own_patterns(config: Config) -> tuple[str, ...]:
    by_model_type = "Qwen2" if config.kind.startswith("qwen") else "GPT2"
    if not (name := field(config.members, "tokenizer_class", str, by_model_type)).startswith(_CLASSES):
        raise BpeError(
            f"These files store no pattern, and the class {shown(name)} of their model may not split as "
            "GPT-2 does. Give the model's tokenizer.json, or name the pattern with --pattern."
        )
    return NAMED["gpt2"]


def _added(vocab: dict[str, Any], merges: list[str], config: Config) -> tuple[AddedToken, ...]:
    """What the config declares; else the entries like <|this|> or [THIS] that no merge makes."""
    declared = Config(declared=config.declared).complete((), vocab)
    made = "\n".join(merges).replace(" ", "").split("\n")
    unmade = sorted(
        {*vocab}.difference(ALPHABET, made, [token.text for token in config.declared + config.legacy])
    )
    special = [text for text in unmade if text[:1] + text[-1:] in ("<>", "[]")]
    for text in sorted({*unmade}.difference(special, [token.text for token in config.named])):
        if any(text[:cut] in vocab and text[cut:] in vocab for cut in range(1, min(len(text), 256))):
            raise BpeError(
                f"No merge makes the token {shown(text)}, so the merges are cut short or another model's. "
                "Use the merges that were saved with this vocabulary."
            )
    check_ids([vocab[text] for text in special])
    return declared or tuple(AddedToken(text, vocab[text]) for text in sorted(special, key=vocab.__getitem__))
