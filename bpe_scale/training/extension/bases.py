"""The kinds of vocabulary that `extend` grows. All answer the same few questions."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from bpe_scale.encoding.families.byte_bpe import ByteBPE, unspell
from bpe_scale.encoding.families.char_bpe import BYTE_TOKENS, CharBPE
from bpe_scale.encoding.families.tokenizers_backend import TokenizersBackend
from bpe_scale.encoding.families.wordpiece.family import WordPiece
from bpe_scale.encoding.ranks import unreachable_tokens
from bpe_scale.errors import BpeError
from bpe_scale.formats import bert, hub
from bpe_scale.formats import folder as model_folder
from bpe_scale.formats.checks import about, family_of
from bpe_scale.formats.hf import tokenizer_json, wordpiece
from bpe_scale.formats.hf.steps import same_patterns
from bpe_scale.formats.transformers import metadata
from bpe_scale.model.model import Metadata, Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.settings import PathLike
from bpe_scale.splitting.metaspace import MARK
from bpe_scale.splitting.patterns import NAMED
from bpe_scale.store.buckets import StoredPath, stored_path
from bpe_scale.store.files import checksum, fingerprint
from bpe_scale.tokenizer.arguments import model_of
from bpe_scale.tokenizer.tokenizer import Tokenizer
from bpe_scale.training.merge.learner import NO_MERGES, Learned, merge_rows

log = logging.getLogger(__name__)


def grown(model: Model, tokens: Sequence[bytes], merges: Learned = NO_MERGES) -> Model:
    """The model with further tokens. Each of the `merges` makes one of the last."""
    model = dataclasses.replace(model, tokens=[*model.tokens, *tokens])
    if not model.family.has_merges:
        return model
    return dataclasses.replace(
        model,
        merges=np.vstack([model.merges, merge_rows(merges, len(model.tokens))]),
        # The base's counts are of another corpus, and the merges of chosen words have none.
        counts=[count for count in merges[:, 2].tolist() if count],
    )


class _BPEBase:
    """New merges apply after all the old ones, so they act on what the base makes of a chunk.

    Two tokens that stand side by side in a chunk are also what their bytes alone encode to, since no
    merge has crossed their outer edges. So their merge makes a reachable token, and their bytes can
    repeat only a token that the merges do not reach. Those are `taken`, as the added tokens are.
    """

    normalizing = None
    counted: list[Rules]  # how the corpus is split: for the base as it is, and last for learning
    taken: frozenset[bytes]
    of_characters: bool
    stored_facts, save = staticmethod(model_folder.stored_facts), staticmethod(model_folder.save_folder)

    def __init__(self, model: Model) -> None:
        tokenizer_json.write_tokenizer(model)  # refuses now what could not be saved later
        self.model = self.start = model  # the start also has the new special tokens
        self.key = fingerprint(model.fingerprint, tokenizer_json.roles(model))
        self.special = list[str]()

    def add_special(self, texts: Sequence[str]) -> None:
        """They take the first new ids, and are cut out of the corpus as the base's own are."""
        known = {token.text for token in self.model.rules.added if token.special}
        for text in filter(known.__contains__, texts):
            log.warning("The base already has the special token %r.", text)
        self.special = [text for text in texts if text not in known]
        tokens = self.taken | {*self.model.tokens}
        for text in self.special:
            spellings = {text.encode(), self.model.family.unspell(text) or text.encode()}
            if spellings & tokens or (self.of_characters and len(text) == 1):
                raise BpeError(f"--special {text!r} is also the text of an ordinary token. Choose another.")
            self.taken |= spellings
        new = [AddedToken(text, id) for id, text in enumerate(self.special, len(self.model.tokens))]
        stored, counted = (
            dataclasses.replace(rules, added=(*rules.added, *new))
            for rules in (self.model.rules, self.counted[-1])
        )
        self.start = dataclasses.replace(grown(self.model, [*map(str.encode, self.special)]), rules=stored)
        self.counted = [*dict.fromkeys((self.counted[0], counted))]

    def check_replaceable(self, folder: StoredPath, overwrite: bool) -> None:
        model_folder.check_saveable(self.start, folder)
        model_folder.check_replaceable(folder, overwrite)


class ByteLevelBase(_BPEBase):
    of_characters = False

    def __init__(self, model: Model, patterns: tuple[str, ...] | None) -> None:
        rules = model.rules
        if patterns is not None and not same_patterns(patterns, model.rules.patterns):
            prefix_space = None if model.rules.prefix_space is None else 0
            rules = dataclasses.replace(
                model.rules, patterns=patterns, prefix_space=prefix_space, byte_patterns=()
            )
        # Under other rules the corpus is counted twice, so that the curve starts at the base as it is.
        self.counted = [*dict.fromkeys((model.rules, rules))]
        super().__init__(dataclasses.replace(model, rules=rules))
        # An added token is stored as its text, which can also be the spelling of other bytes.
        texts = [token.text for token in model.rules.added]
        unreachable = (model.tokens[id] for id in unreachable_tokens(model))
        self.taken = frozenset(filter(None, [*unreachable, *map(str.encode, texts), *map(unspell, texts)]))


class CharacterBase(_BPEBase):
    """As in `train`, the pattern only shapes what is learned, and the counts hold no space before a text."""

    of_characters = True

    def __init__(self, model: Model, patterns: tuple[str, ...] | None) -> None:
        super().__init__(model)
        added = tuple(
            dataclasses.replace(token, text=token.text.replace(MARK, " ")) if token.normalized else token
            for token in self.model.rules.added
        )
        self.counted = [Rules(NAMED["words"] if patterns is None else patterns, added)]
        self.taken = frozenset([*filter(None, model.tokens), *map(str.encode, BYTE_TOKENS)])


class WordPieceBase:
    """The learner merges the base's pieces within words; only the pieces that it makes are kept.

    None repeats a piece of the base, because longest match would have taken that piece.
    """

    of_characters = False
    stored_facts = staticmethod(bert.stored_facts)
    check_replaceable = staticmethod(bert.check_replaceable)
    taken = frozenset[bytes]()
    special = ()

    def __init__(self, vocabulary: bert.VocabFile, cased: bool) -> None:
        self._vocabulary, stated = vocabulary, vocabulary.normalizing
        if cased and stated.get("lowercase"):
            log.warning("The base's files say that it is uncased, and --cased overrules them.")
        overruled = stated | {"lowercase": False} if cased else stated
        self.normalizing = bert.normalizing_for(vocabulary.vocab, overruled, vocabulary.members)
        model = wordpiece.new_model(vocabulary.vocab, bert.special_tokens(vocabulary.vocab), self.normalizing)
        family = WordPiece(None, family_of(model, WordPiece).verbatim)
        kept = Metadata(metadata.kept_members(vocabulary.members, model))
        # It encodes a table whose rows are normalized words.
        self.model = self.start = dataclasses.replace(model, family=family, metadata=kept)
        self.counted = [model.rules]
        self.key = fingerprint(checksum(vocabulary.content), self.normalizing.config())

    def save(
        self,
        model: Model,
        folder: StoredPath,
        overwrite: bool,
        facts: dict[str, Any],
        extra: dict[str, bytes],
    ) -> None:
        vocab = self._vocabulary.with_lines([*filter(None, model.tokens[len(self.model.tokens) :])])
        bert.save_folder(vocab, self.normalizing, self.model.metadata.config, folder, overwrite, facts, extra)


Base = ByteLevelBase | CharacterBase | WordPieceBase


def open_base(
    given: Tokenizer | PathLike,
    patterns: tuple[str, ...] | None,
    special: Sequence[str],
    drop_missing_bytes: bool,
    cased: bool,
) -> Base:
    source = given
    vocabulary = None
    if isinstance(given, str | os.PathLike):
        address = hub.ADDRESS.fullmatch(os.fspath(given))
        path = hub.download(address[1], address[2]) if address else stored_path(given, "--tokenizer")
        source, vocabulary = path if isinstance(path, os.PathLike) else given, bert.find_vocabulary(path)
    elif (loaded := model_of(given)).family.kind == WordPiece.kind:
        vocabulary = bert.vocabulary_of(loaded)
    if vocabulary:
        if patterns is not None:
            raise BpeError(f"{given} has BERT's own rule for words. Leave out --pattern and --regex.")
        if drop_missing_bytes:
            raise BpeError(f"{given} has [UNK] for what it cannot spell. Leave out --drop-missing-bytes.")
        if special:
            raise BpeError(f"{given} is WordPiece, whose vocab.txt cannot mark tokens. Leave out --special.")
        return WordPieceBase(vocabulary, cased)
    try:
        model = model_of(source, None, drop_missing_bytes)
    except BpeError:
        if patterns is None:
            raise
        model = model_of(source, patterns, drop_missing_bytes)  # a format that stores no pattern
    if model.family.kind == TokenizersBackend.kind:
        raise BpeError(
            f"{given} cannot be extended. {model.family.lacking} is not implemented; use another base."
        )
    if model.family.kind not in (ByteBPE.kind, CharBPE.kind):
        raise BpeError(
            f"{given} is of the family {model.family.name}, which extend cannot grow. "
            "Give a byte-level BPE, character BPE or WordPiece model."
        )
    if cased:
        raise BpeError(f"--cased is for a vocab.txt, and {given} is {model.family.name}. Leave it out.")
    kind = CharacterBase if model.family.kind == CharBPE.kind else ByteLevelBase
    with about(f"Cannot write {given} as a tokenizer.json"):
        base = kind(model, patterns)
    if special:
        base.add_special(special)
    return base
