"""What the families share of a tokenizer.json: the vocabulary, the merges and the added tokens."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import RESTORE, UnsupportedModel, check_ids, field, pair_keys, shown
from bpe_scale.formats.hf.entries import escaped, laid_out, texts_of
from bpe_scale.formats.hf.scan import ScannedMerges, ScannedVocab
from bpe_scale.formats.hf.steps import write_post_processor
from bpe_scale.formats.transformers.config import FLAGS, stated_in_full
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken
from bpe_scale.native.kernels import I32
from bpe_scale.native.strings import GAP, ByteStrings

_OPTIONS = {
    "type": "BPE",
    "dropout": None,
    "unk_token": None,
    "continuing_subword_prefix": None,
    "end_of_word_suffix": None,
    "fuse_unk": False,
    "byte_fallback": False,
}


def model_type(document: dict[str, Any]) -> str:
    """Early files do not name it."""
    model = field(document, "model", dict)
    if "max_input_chars_per_word" in model:
        return field(model, "type", str, "WordPiece")
    guess = "BPE" if "merges" in model else "Unigram" if isinstance(model.get("vocab"), list) else "WordLevel"
    return field(model, "type", str, guess)


def bpe_parts(bpe: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | ScannedMerges]:
    """The vocabulary and the merges of a model that we can run."""
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if bpe.get(option):
            raise UnsupportedModel(f"The BPE option {option}")
    if isinstance(bpe.get("merges"), ScannedMerges):
        return bpe["vocab"], bpe["merges"]
    return field(bpe, "vocab", dict), field(bpe, "merges", list)


def merge_rows(vocab: Mapping[str, int], merges: list[Any] | ScannedMerges) -> I32:
    """A merge is "left right" or [left, right]."""
    if isinstance(merges, ScannedMerges):
        return merges.rows
    ids: list[int] = []
    for number, merge in enumerate(merges, 1):
        try:
            left, right = merge if type(merge) is list else merge.split(" ")
            ids += vocab[left], vocab[right], vocab[left + right]
        except KeyError as absent:
            raise BpeError(
                f"Merge {number} ({shown(merge)}) needs the token {shown(absent.args[0])}, which the "
                "vocabulary lacks. Use the vocabulary that was saved with these merges."
            ) from None
        except (AttributeError, TypeError, ValueError):
            raise BpeError(f"Merge {number} is {shown(merge)}, which is not two tokens. {RESTORE}") from None
    return np.array(ids, np.int32).reshape(-1, 3)


def last_of_each_pair(rows: I32) -> I32:
    """A repeated merge has the rank of its last copy, in `tokenizers` and in GPT-2's own code."""
    pairs = pair_keys(rows)
    if np.diff(np.sort(pairs)).all():
        return rows
    _, from_the_end = np.unique(pairs[::-1], return_index=True)
    return rows[np.sort(len(rows) - 1 - from_the_end)]


def vocab_of(model: dict[str, Any]) -> Mapping[str, Any]:
    """Each entry's id. Unigram lists its entries, with their scores."""
    if not isinstance(entries := model.get("vocab"), list):
        return entries if isinstance(entries, ScannedVocab) else field(model, "vocab", dict)
    if not all(type(entry) is list and len(entry) == 2 and type(entry[0]) is str for entry in entries):
        raise BpeError(f"Its vocabulary has an entry that is not a piece and a score. {RESTORE}")
    return {entry[0]: id for id, entry in enumerate(entries)}


def added_entries(added: Sequence[AddedToken]) -> list[dict[str, Any]]:
    return [
        {"id": token.id, "content": token.text, **{flag: getattr(token, flag) for flag in FLAGS}}
        for token in added
    ]


def read_added(entries: list[Any], vocab: Mapping[str, Any]) -> tuple[AddedToken, ...]:
    """`tokenizers` ignores an entry's "id": it takes the vocabulary's, or counts on from its size."""
    added: dict[str, AddedToken] = {}
    next_id = len(vocab)
    for entry in entries:
        if not (text := field(entry, "content", str)):
            continue
        id = added[text].id if text in added else vocab.get(text)
        if id is None:
            id, next_id = next_id, next_id + 1
        if stated := stated_in_full(entry):
            added[text] = AddedToken(text, id, *stated[1:])
        else:
            added[text] = AddedToken(text, id, **{flag: field(entry, flag, bool) for flag in FLAGS})
    check_ids([token.id for token in added.values()])
    return tuple(added.values())


def added_tokens_decoder(added: Sequence[AddedToken]) -> dict[str, Any]:
    return {str(entry.pop("id")): entry for entry in added_entries(added)}


def first_members(added: Sequence[AddedToken]) -> dict[str, Any]:
    """What every tokenizer.json that we write starts with."""
    return {"version": "1.0", "truncation": None, "padding": None, "added_tokens": added_entries(added)}


def bpe_json(model: Model, steps: dict[str, Any], entries: ByteStrings, options: dict[str, Any]) -> bytes:
    """One token or merge a line, in the order of ids, so that two files compare well."""
    outer = first_members(model.rules.added) | steps
    if model.metadata.post_processor is not None or model.before or model.after:
        outer["post_processor"] = write_post_processor(model, texts_of(entries))
    bpe = _OPTIONS | {"ignore_merges": model.ignore_merges} | options
    head = json.dumps(outer | {"model": bpe}, indent=2, ensure_ascii=False).removesuffix("\n  }\n}").encode()
    entries, ids = escaped(entries), np.flatnonzero(entries.sizes != GAP).astype(np.int32)
    vocab = laid_out(b'\n      "$": #,', entries, ids.repeat(2))[:-1]
    merges = laid_out(b'\n      ["$", "$"],', entries, model.merges[:, :2])[:-1]
    return b"".join(
        (head, b',\n    "vocab": {', vocab, b'\n    },\n    "merges": [', merges, b"\n    ]\n  }\n}\n")
    )
