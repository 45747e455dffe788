"""SentencePiece's .model files, through that library's own protobuf classes.

We run BPE with byte fallback and no normalization ourselves, and leave any other model to the library.
A BPE file has scored pieces and no merges: any two neighbours that spell a piece are joined, the best score
first and then the leftmost. `ranks.last_merges` turns that into merges.
"""

import dataclasses
import logging
from contextlib import suppress
from typing import Any

import numpy as np

from bpe_scale.encoding.families.char_bpe import BYTE_TOKENS, CharBPE, alphabet
from bpe_scale.encoding.families.sentencepiece import (
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    SentencePiece,
    sentencepiece_library,
)
from bpe_scale.encoding.merger import empty_merges, index_merges, merge_all
from bpe_scale.encoding.ranks import LACKING, last_merges
from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.formats.checks import (
    RESTORE,
    Converted,
    UnsupportedModel,
    check_ids,
    check_lengths,
    family_of,
    pair_keys,
    shown,
)
from bpe_scale.formats.hf import tokenizer_json
from bpe_scale.formats.hf.characters import character_model, spell_vocabulary
from bpe_scale.formats.hf.entries import texts_of
from bpe_scale.formats.transformers.config import Config
from bpe_scale.formats.transformers.metadata import eos_of
from bpe_scale.model.model import Model, merge_ranks, ties_of
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.kernels import I32, I64, U32
from bpe_scale.native.strings import ByteStrings
from bpe_scale.splitting.metaspace import MARK
from bpe_scale.store.buckets import StoredPath

BPE = 2
_PLAIN_CLASSES = "", "sentencepiecebackend", "llama", "gemma"  # as `Config.kind` has them

log = logging.getLogger(__name__)


def read(content: bytes, config: Config) -> Model:
    proto = _parse(content)
    texts, kinds, scores = _columns(proto)
    check_ids([len(texts) - 1])
    check_lengths(texts)
    vocab = {text: id for id, text in enumerate(texts)}
    fallback = {texts[id] for id in np.flatnonzero(kinds == BYTE)}
    sound = {*map(type, texts)} == {str} and len(vocab) == len(texts) and np.isfinite(scores).all()
    whole = fallback == ({*BYTE_TOKENS} if proto.trainer_spec.byte_fallback else set())
    if not sound or not whole or (kinds == UNKNOWN).sum() != 1:
        raise BpeError(f"Its pieces are repeated, missing or damaged. {RESTORE}")

    ids = np.flatnonzero((kinds == UNKNOWN) | (kinds == CONTROL) | (kinds == USER_DEFINED))
    own = [
        AddedToken(texts[id], id, special=kind != USER_DEFINED, normalized=kind == USER_DEFINED)
        for id, kind in zip(ids.tolist(), kinds[ids].tolist(), strict=True)
    ]
    rules = Rules(added=config.complete(own, vocab), metaspace="replace")
    try:
        _check_implemented(proto, kinds, own)
        merges, ties = _merges(texts, np.flatnonzero(kinds == NORMAL), scores)
    except UnsupportedModel as lack:
        model = _for_library(content, texts, own, rules.added, lack.what)
    else:
        if prefix := proto.normalizer_spec.add_dummy_prefix:
            kind = "sentencepiece" if any(token.normalized for token in rules.added) else "prepend"
            rules = dataclasses.replace(rules, metaspace=kind)
        family = CharBPE(prefix, texts[int(np.argmax(kinds == UNKNOWN))], ties)
        model = character_model(ByteStrings.of([*map(str.encode, texts)]), vocab, merges, rules, family)
    roles = {"bos_token": proto.trainer_spec.bos_piece, "eos_token": proto.trainer_spec.eos_piece}
    roles["pad_token"] = proto.trainer_spec.pad_piece
    named = {role: text for role, text in roles.items() if text in vocab}
    members = {**named, "add_bos_token": True, **config.members}
    return config._replace(members=members).with_roles(model)


def check_class(config: Config, path: StoredPath) -> None:
    """For the .model of a folder. XLM-R's class, for one, renumbers the pieces, and T5's adds 100 tokens."""
    if config.kind not in _PLAIN_CLASSES:
        raise BpeError(
            f"{path.parent} names a tokenizer class of transformers that may give other ids than {path.name} "
            f"does. Give the model's tokenizer.json, or give {path} itself for the ids of sentencepiece."
        )


def _parse(content: bytes) -> Any:
    classes = sentencepiece_library().sentencepiece_model_pb2
    with suppress(imported("google.protobuf.message").DecodeError):
        proto = classes.ModelProto.FromString(content)
        if proto.pieces and proto.HasField("normalizer_spec"):
            return proto
    raise BpeError(f"It is not a whole SentencePiece model. {RESTORE}")


def _columns(proto: Any) -> tuple[list[str], I64, Any]:
    """The pieces' texts, types and scores. Each pass over the pieces makes an object of each, so make one."""
    texts, kinds, scores = [], bytearray(), []
    for piece in proto.pieces:
        texts.append(piece.piece)
        kinds.append(piece.type)
        scores.append(piece.score)
    return texts, np.array(kinds, np.int64), np.array(scores, np.float64)


def _check_implemented(proto: Any, kinds: I64, added: list[AddedToken]) -> None:
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    lacking = {
        f"The model type {trainer.ModelType.Name(trainer.model_type)}": trainer.model_type != BPE,
        f"The normalization {shown(normalizer.name)}": normalizer.precompiled_charsmap,
        "The option remove_extra_whitespaces": normalizer.remove_extra_whitespaces,
        "BPE with escape_whitespaces turned off": not normalizer.escape_whitespaces,
        "The option treat_whitespace_as_suffix": trainer.treat_whitespace_as_suffix,
        "Denormalization": proto.denormalizer_spec.precompiled_charsmap,
        "BPE with byte_fallback turned off": not trainer.byte_fallback,
        "An unused piece": (kinds == UNUSED).any(),
        "A control piece of one character": any(token.special and len(token.text) == 1 for token in added),
        "A piece with a space": any(not token.special and " " in token.text for token in added),
    }
    if names := [name for name, used in lacking.items() if used]:
        raise UnsupportedModel(names[0])


def _for_library(
    content: bytes, texts: list[str], own: list[AddedToken], added: tuple[AddedToken, ...], lacking: str
) -> Model:
    """`own` are the file's added tokens, and `added` those and the config's."""
    user_defined = {token.id for token in own if not token.special}
    ours = (*(token for token in added if token.special or token.id not in user_defined),)
    family = SentencePiece(content, lacking, ours)
    family.encode(b"a", False)  # some damage shows only now
    tokens = [*map(str.encode, texts), *(token.text.encode() for token in added if token.id >= len(texts))]
    # No byte is missing: the library has an unknown piece.
    return Model(tokens, np.zeros(256, np.int32), np.zeros((0, 3), np.int32), Rules((), added), family=family)


def _merges(texts: list[str], normal: I64, scores: Any) -> tuple[I32, tuple[int, ...]]:
    """The merges in order, and those of them that are tied with the one before."""
    lengths = np.fromiter(map(len, texts), np.int32, len(texts))
    characters = {texts[id]: id for id in np.flatnonzero(lengths == 1).tolist()}
    symbols, offsets = _as_symbols(texts, lengths, normal, characters)
    if (symbols == LACKING).any():
        odd = texts[normal[offsets.searchsorted(np.argmax(symbols == LACKING), "right") - 1]]
        raise UnsupportedModel(f"The piece {shown(odd)}, not all of whose characters are pieces,")
    ranks = np.unique(-scores, return_inverse=True)[1]
    longer = normal[np.diff(offsets) > 1]
    merges = last_merges(
        empty_merges(ranks[longer], longer), symbols, offsets, normal, lambda m: ranks[m[:, 2]]
    )
    merges = merges[np.lexsort((-lengths[merges[:, 2]], ranks[merges[:, 2]]))]
    ranks = ranks[merges[:, 2]]
    return merges, () if _only_spaces_tie(texts, merges, ranks) else ties_of(ranks)


def _as_symbols(texts: list[str], lengths: I32, chosen: I64, characters: dict[str, int]) -> tuple[U32, I32]:
    """The ids of the chosen pieces' characters, and where each piece's start."""
    points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    points = points[np.isin(np.arange(len(texts)), chosen).repeat(lengths)]
    ids = np.full(ord(max(characters, default="\0")) + 2, LACKING, np.uint32)
    ids[[*map(ord, characters)]] = [*characters.values()]
    return ids.take(points, mode="clip"), np.cumsum(np.r_[0, lengths[chosen]], dtype=np.int32)


def _only_spaces_tie(texts: list[str], merges: I32, ranks: I64) -> bool:
    """Llama 2 and Mistral give all runs of ▁ one score. Taking the longest first then does the same."""
    double = 2 * MARK
    in_runs = np.array([double in text for text in texts], bool)[merges[:, 2]]
    runs, is_tied = [texts[id] for id in merges[in_runs, 2].tolist()], np.bincount(ranks)[ranks] > 1
    if not is_tied.any() or not in_runs[is_tied].all() or any(text.strip(MARK) for text in runs):
        return False
    lengths = range(min(8 * max(map(len, runs)), 1024))
    results: list[list[int]] = []
    for tied in (ties_of(ranks[in_runs]), ()):
        offsets = np.cumsum(lengths, dtype=np.int32)
        symbols = np.full(offsets[-1] + 1, texts.index(MARK), np.uint32)
        merge_all(index_merges(merges[in_runs], len(texts), tied), symbols, offsets)
        results.append(symbols[: offsets[-1]].tolist())
    return results[0] == results[1]


def for_tokenizer_json(model: Model) -> Model:
    """The nearest model that a tokenizer.json can hold, which puts no prefix before an added token."""
    if model.family.library:
        tokenizer_json.check_writable(model)
    if model.rules.metaspace != "sentencepiece":
        return model
    log.warning(
        "In a tokenizer.json, the text after a user-defined piece such as %s gets a %s before it, and a text "
        "that starts with such a piece gets none. All other text keeps its ids.",
        *(shown(next(token.text for token in model.rules.added if token.normalized)), MARK),
    )
    added = (*(dataclasses.replace(token, normalized=False) for token in model.rules.added),)
    return dataclasses.replace(model, rules=Rules(added=added, metaspace="prepend"))


def convert(model: Model, out: StoredPath) -> Converted:
    family = model.family if isinstance(model.family, SentencePiece) else family_of(model, CharBPE)
    if model.after or model.before not in ((), (model.added_id(model.bos),)):
        raise BpeError("A .model file puts only its BOS around a text, so ids would change. Use --to hf.")
    if isinstance(family, SentencePiece):
        if added := [token.text for token in family.ours if token.id >= family.tokenizer.vocab_size()]:
            raise BpeError(
                f"The model's config adds {shown(added)}, which its .model lacks. Use Tokenizer.save."
            )
        return {out: family.content}, None
    spelled = texts_of(spell_vocabulary(model))
    texts = [text for text in spelled if text]
    odd = [t.text for t in model.rules.added if t.lstrip or t.rstrip or t.single_word or " " in t.text]
    if odd or family.plain_bytes or len(texts) < len(spelled):
        cause = f"the added token {shown(odd[0])}" if odd else "a gap in its ids, or in its byte tokens"
        raise BpeError(f"The model has {cause}, which this format cannot hold. Use --to hf.")
    kinds = np.full(len(texts), NORMAL)
    kinds[model.byte_ids] = BYTE
    for token in model.rules.added:
        kinds[token.id] = CONTROL if token.special else USER_DEFINED
    scores = _scores(model, texts, kinds)
    _check_fixed_rules(model.rules)
    proto, note = sentencepiece_library().sentencepiece_model_pb2.ModelProto(), None
    for text, score, kind in zip(texts, scores.tolist(), kinds.tolist(), strict=True):
        proto.pieces.add(piece=text, score=score, type=kind)
    if family.unknown not in texts:
        note = f"The format needs an unknown piece, so <unknown> is added with the id {len(texts)}."
        proto.pieces.add(piece="<unknown>")
    unknown = texts.index(family.unknown) if family.unknown in texts else len(texts)
    proto.pieces[unknown].type = UNKNOWN
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    trainer.model_type, trainer.byte_fallback, trainer.vocab_size = BPE, True, len(proto.pieces)
    trainer.unk_id, trainer.unk_piece = unknown, proto.pieces[unknown].piece
    for role, named in (("bos", model.bos), ("eos", eos_of(model)), ("pad", model.pad)):
        setattr(trainer, f"{role}_id", texts.index(named) if named else -1)
        setattr(trainer, f"{role}_piece", named or getattr(trainer, f"{role}_piece"))
    normalizer.name, normalizer.remove_extra_whitespaces = "identity", False
    normalizer.add_dummy_prefix = model.rules.metaspace not in ("replace", "never")
    return {out: proto.SerializeToString()}, note


def _scores(model: Model, texts: list[str], kinds: I64) -> Any:
    """Scores under which SentencePiece makes each piece from the same two as the model, in the same order."""
    ranks = merge_ranks(len(model.merges), model.family.ties)
    rank_of = dict(zip(pair_keys(model.merges).tolist(), ranks.tolist(), strict=True))
    scores = np.where(kinds == NORMAL, -1.0 - len(ranks), 0.0)

    def rank(found: I32) -> I64:
        known = np.array([rank_of.get(key, -1) for key in pair_keys(found).tolist()], np.int64)
        if (known < 0).any():
            raise BpeError(
                f"No merge makes the token {shown(texts[found[np.argmin(known), 2]])}, which SentencePiece "
                "would still use, so ids would change. Use --to hf."
            )
        scores[found[:, 2]] = -known
        return known

    normal = np.flatnonzero(kinds == NORMAL)
    characters = {text.replace(" ", MARK): id for text, id in alphabet(model).items()}
    symbols, offsets = _as_symbols(texts, np.array([*map(len, texts)]), normal, characters)
    last_merges(empty_merges(ranks, model.merges[:, 2]), symbols, offsets, normal, rank)
    return scores


def _check_fixed_rules(rules: Rules) -> None:
    """SentencePiece has its own rules for the prefix and for user-defined pieces."""
    same = rules.metaspace in ("sentencepiece", "replace")
    texts = [token.text for token in rules.added if not token.special and not (same and token.normalized)]
    if rules.metaspace in ("always", "first"):
        cause = f"also puts a {MARK} before a text that starts with a space"
    elif texts:
        cause = f"has its own rules for added tokens, so ids can differ beside {shown(texts)}"
    else:
        return
    raise BpeError(f"SentencePiece {cause}. Ids would change. Use --to hf.")
