"""ZBPE: the magic, then little-endian u32s: the version, the number of merges, and each merge's two ids.

Bytes have their own values as ids, there is no pattern, and four special tokens follow the merges.
"""

import dataclasses
import struct

import numpy as np

from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.encoding.ranks import unreachable_tokens
from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import RESTORE, Converted, check_pairs, shown
from bpe_scale.formats.sidecar import check_plain, special_ids
from bpe_scale.formats.transformers.metadata import eos_of
from bpe_scale.model.model import Model
from bpe_scale.settings import MAX_VOCAB_SIZE
from bpe_scale.store.buckets import StoredPath

MAGIC = b"ZBPE"
SPECIAL = ("<pad>", "<bos>", "<eos>", "<unk>")
_HEADER = struct.Struct("<4sII")


def read(content: bytes, patterns: tuple[str, ...] | None) -> Model:
    if not content.startswith(MAGIC):
        raise BpeError(f"It does not start with {MAGIC.decode()}. {RESTORE}")
    if len(content) < _HEADER.size:
        raise BpeError(f"It ends inside its header. {RESTORE}")
    _, version, count = _HEADER.unpack_from(content)
    if version != 1:
        raise BpeError(f"It has ZBPE version {version}, and only version 1 is read. {RESTORE}")
    if len(content) != (size := _HEADER.size + 8 * count):
        raise BpeError(f"It has {len(content):,} bytes, and its {count:,} merges take {size:,}. {RESTORE}")
    pairs = np.frombuffer(content, "<u4", offset=_HEADER.size).reshape(-1, 2)[:MAX_VOCAB_SIZE].tolist()
    check_pairs(pairs, len(SPECIAL))
    return dataclasses.replace(model_from_pairs(pairs, patterns or (), SPECIAL), bos="<bos>", eos="<eos>")


def convert(model: Model, out: StoredPath) -> Converted:
    check_plain(model)
    if cause := _misfit(model):
        raise BpeError(
            f"ZBPE {cause}, so ids would change. Use --to hf, or train with --pattern none "
            f"--special {' '.join(map(repr, SPECIAL))}."
        )
    pairs = model.merges[:, :2]
    check_pairs(pairs.tolist(), len(SPECIAL))
    content = _HEADER.pack(MAGIC, 1, len(pairs)) + pairs.astype("<u4").tobytes()
    names = (*special_ids(model),)
    caveat = f"ZBPE stores no names: {shown(names)} keep their ids and load as {SPECIAL}."
    return {out: content}, caveat if names != SPECIAL else None


def _misfit(model: Model) -> str | None:
    end = 256 + len(model.merges)
    special = {token.id - end: token.text for token in model.rules.added}
    if model.rules.patterns:
        return "never splits text, and the model has a pattern"
    if not np.array_equal(model.byte_ids, np.arange(256)):
        return "gives each byte its value as its id, and the model does not"
    in_order = np.array_equal(model.merges[:, 2], np.arange(256, end))
    if not in_order or (model.merges[:, :2] >= model.merges[:, 2:]).any():
        return "numbers tokens in the order of their merges, and the model does not"
    if sorted(special) != [0, 1, 2, 3] or len(model.tokens) != end + len(SPECIAL):
        return (
            f"has four special tokens right after the merges, and the model has {len(special)} added tokens"
        )
    if any(text in SPECIAL and text != SPECIAL[place] for place, text in special.items()):
        return f"keeps its special tokens in the order {', '.join(SPECIAL)}, and the model does not"
    if (eos := model.added_id(eos_of(model))) not in (None, end + SPECIAL.index("<eos>")):
        return f"ends a text with its third special token, and the model ends it with the id {eos}"
    if model.before or model.after:
        return "puts no ids around a text, and the model does"
    if model.ignore_merges and unreachable_tokens(model):
        return "has no ignore_merges, and the model depends on it"
    return None
