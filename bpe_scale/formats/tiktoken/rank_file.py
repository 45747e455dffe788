"""tiktoken's rank files: on each line a token in base64, then its id.

OpenAI, Meta and Moonshot keep the pattern and the special tokens in their code, so we know those files.
"""

import binascii
import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bpe_scale.encoding.families.byte_bpe import ByteBPE
from bpe_scale.encoding.ranks import merges_from_ranks
from bpe_scale.errors import BpeError
from bpe_scale.forks import imported
from bpe_scale.formats import sidecar
from bpe_scale.formats.checks import (
    RESTORE,
    Converted,
    about,
    by_id,
    check_ids,
    check_lengths,
    field,
    ordinary_mask,
    pair_keys,
    placed,
    shown,
)
from bpe_scale.formats.sidecar import Sidecar
from bpe_scale.formats.transformers.config import CONFIG, read_config
from bpe_scale.model.model import Model
from bpe_scale.model.rules import AddedToken, Rules
from bpe_scale.native.strings import ByteStrings
from bpe_scale.settings import END_OF_TEXT
from bpe_scale.splitting.dialect import to_oniguruma
from bpe_scale.splitting.patterns import KIMI, NAMED, leaves_no_gaps
from bpe_scale.store.buckets import StoredPath

_FIM = {"<|fim_prefix|>": 100258, "<|fim_middle|>": 100259, "<|fim_suffix|>": 100260}
_PUBLISHED = {  # SHA-256 -> pattern and special tokens, of r50k_base, p50k_base, cl100k_base and o200k_base
    "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930": ("gpt2", {END_OF_TEXT: 50256}),
    "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069": ("gpt2", {END_OF_TEXT: 50256}),
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7": (
        "cl100k",
        {END_OF_TEXT: 100257, **_FIM, "<|endofprompt|>": 100276},
    ),
    "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d": (
        "o200k",
        {END_OF_TEXT: 199999, "<|endofprompt|>": 200018},
    ),
}
_OPENAI_ROLES = {"eos_token": END_OF_TEXT}
_KIMI_RESERVED = 256


def read(path: StoredPath, content: bytes, patterns: tuple[str, ...] | None) -> Model:
    stored = sidecar.read(path, content)
    content = sidecar.plain_lines(content).strip() + b"\n"
    sha256 = hashlib.sha256(content).hexdigest()
    with about(path):
        name, special = _PUBLISHED.get(sha256, ("", {}))
        tokens = _published_tokens(content, special[END_OF_TEXT]) if name else _checked_tokens(content)
        # Given a pattern, such a file is any rank file: token folders hold the fingerprint of that model.
        if not stored and patterns is None:
            stored = _llama(sha256, len(tokens)) or _kimi(path, len(tokens))
        if not stored:
            if patterns is None and not name:
                raise BpeError(
                    "A rank file stores no split pattern. "
                    f"Name the model's with --pattern ({', '.join(NAMED)}), or give it with --regex."
                )
            added = tuple(AddedToken(text, id) for text, id in special.items())
            stored = Sidecar(Rules(NAMED[name] if patterns is None else patterns, added), _OPENAI_ROLES)
        return stored.with_roles(model_from_ranks(tokens, stored.rules))


def model_from_ranks(ranked: Sequence[bytes | None], rules: Rules) -> Model:
    """`ranked` is by id, with no two alike."""
    tokens = ByteStrings.of(ranked)
    singles = {tokens[id]: id for id in np.flatnonzero(tokens.sizes == 1).tolist()}
    byte_ids = np.array([singles.get(bytes([byte]), -1) for byte in range(256)], np.int32)
    merges = merges_from_ranks(tokens)
    ignore_merges = len(singles) + len(merges) < int(np.count_nonzero(tokens.sizes > 0))
    tokens = placed(tokens, {token.id: token.text for token in rules.added})
    return Model(tokens, byte_ids, merges, rules, ignore_merges, family=ByteBPE())


def write(model: Model) -> bytes:
    ranks = _ranks(model).items()
    return b"".join(b"%s %d\n" % (binascii.b2a_base64(token, newline=False), id) for token, id in ranks)


def convert(model: Model, out: StoredPath) -> Converted:
    content, beside = write(model), sidecar.path_of(out)
    caveat = (
        f"A rank file stores no pattern and no special tokens. bpe_scale finds them in {beside.name}; give "
        f"tiktoken.Encoding pat_str={pattern_for(model)!r}, special_tokens={sidecar.special_ids(model)}."
    )
    # A sidecar beside another file is refused, so with this order a write that is cut short never opens.
    return {beside: sidecar.write(model, content), out: content}, caveat


def to_encoding(model: Model) -> Any:
    """A `tiktoken.Encoding` that gives the model's ids."""
    Encoding = imported("tiktoken", "This needs tiktoken. Install it: pip install tiktoken").Encoding
    ranks, special = _ranks(model), sidecar.special_ids(model)
    name = f"bpe_scale_{model.fingerprint}"
    try:
        return Encoding(name, pat_str=pattern_for(model), mergeable_ranks=ranks, special_tokens=special)
    except ValueError as error:
        raise BpeError(
            f"tiktoken cannot compile the model's pattern ({error}). Use tokenizer.json."
        ) from None


def pattern_for(model: Model) -> str:
    """tiktoken drops what its pattern does not match, so the text between matches needs a branch."""
    if not model.rules.patterns:
        return r"[\s\S]+"
    if leaves_no_gaps(own := model.rules.patterns[0]):
        return own
    try:
        # tiktoken's engine reads this spelling alike. The translator repeats nothing that can be empty.
        pattern, _ = to_oniguruma(own), to_oniguruma(f"(?:{own})+")
    except BpeError:
        raise _refusal(
            "The pattern can match empty text, or has a part that engines read differently"
        ) from None
    if re.search(r"\\[1-9]", pattern):
        raise _refusal("The pattern has a back-reference")
    return rf"(?:{pattern})|(?:(?!{pattern})[\s\S])+"


def _checked_tokens(content: bytes) -> list[bytes | None]:
    tokens, ids = [], []
    for number, line in enumerate(content.split(b"\n"), 1):
        if not (row := line.split()):
            continue
        try:
            token, id = row  # Whisper's file spells its empty token as "="
            tokens.append(b"" if token == b"=" else binascii.a2b_base64(token, strict_mode=True))
            ids.append(int(id))
        except ValueError:
            raise BpeError(
                f"Line {number:,} ({shown(line)}) is not a token in base64 and its id. {RESTORE}"
            ) from None
    check_lengths(tokens)
    if len({*tokens}) < len(tokens) or not tokens:
        raise BpeError(f"It lists a token twice, or none at all. {RESTORE}")
    return by_id(tokens, ids)


def _published_tokens(content: bytes, end_of_text: int) -> list[bytes | None]:
    """Their hash vouches for these files: ids count up, and pass over the one of <|endoftext|>."""
    tokens: list[bytes | None] = [*map(binascii.a2b_base64, content.split()[::2])]
    if end_of_text < len(tokens):
        tokens.insert(end_of_text, None)
    return tokens


def _ranks(model: Model) -> dict[bytes, int]:
    """Token -> id, if tiktoken gives the model's ids from those."""
    sidecar.check_plain(model)
    tokens = [token or None for token in model.tokens]  # no text encodes to an empty one
    ordinary = ordinary_mask(len(tokens), model.byte_ids, model.merges)
    for token in model.rules.added:
        if ordinary[token.id]:
            raise _refusal(f"The special token {shown(token.text)} is an ordinary token too")
        tokens[token.id] = None
    special = sorted(token.text for token in model.rules.added)
    if any(map(str.startswith, special[1:], special)):
        raise _refusal("One special token starts with another, and tiktoken may match the shorter")
    if model.byte_ids.min() < 0:
        raise _refusal("The model lacks some of the 256 bytes")
    ranks = {token: id for id, token in enumerate(tokens) if token}
    if len(ranks) + tokens.count(None) < len(tokens):
        raise _refusal("Two tokens have the same bytes")

    # Under tiktoken's merges, two neighbours that spell a token are always that token's own pair. So any
    # further merges of the model never apply, and the two agree if it has tiktoken's in the same order.
    implied = merges_from_ranks(tokens)
    shared = model.merges[np.isin(pair_keys(model.merges), pair_keys(implied))]
    if not np.array_equal(shared, implied):
        raise _refusal(
            "A rank file merges any two tokens that spell a third, lowest id first; the model does not"
        )
    if not model.ignore_merges and 256 + len(implied) < len(ranks):
        lost = min({*ranks.values()}.difference(implied[:, 2].tolist(), model.byte_ids.tolist()))
        raise _refusal(f"No merges lead to the token {shown(tokens[lost])}, which tiktoken would still use")
    return ranks


def _refusal(cause: str) -> BpeError:
    return BpeError(f"{cause}, so ids would differ under tiktoken. Use --to hf.")


def _reserved(start: int, stop: int, kind: str = "") -> list[str]:
    return [f"{kind}reserved_special_token_{number}" for number in range(start, stop)]


def _llama3() -> list[str]:
    """Each name stands between "<|" and "|>", and their ids follow the ranks."""
    return [
        *("begin_of_text", "end_of_text", *_reserved(0, 2), "finetune_right_pad_id", "step_id"),
        *("start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image", *_reserved(2, 246)),
    ]


def _llama4() -> list[str]:
    text, vision = "text_post_train_", "vision_"
    return [
        *("begin_of_text", "end_of_text", "fim_prefix", "fim_middle", "fim_suffix"),
        *("header_start", "header_end", "eom", "eot", "step", *_reserved(0, 6, text)),
        *("python_start", "python_end", "finetune_right_pad", *_reserved(8, 69, text)),
        *("image_start", "image_end", *_reserved(0, 2, vision), "tile_x_separator", "tile_y_separator"),
        *(*_reserved(2, 6, vision), "image", *_reserved(6, 7, vision), "patch", *_reserved(7, 1048, vision)),
        *(*_reserved(0, 8, "reasoning_"), "reasoning_thinking_start", "reasoning_thinking_end"),
        *_reserved(0, 904),
    ]


_LLAMAS = {  # SHA-256 of the rank file -> pattern and special tokens, as in llama-models 0.3
    "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55": ("llama3", _llama3),
    "d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed": ("o200k", _llama4),
}


def _llama(sha256: str, ranks: int) -> Sidecar | None:
    """What a sidecar would say of Meta's file, with that many ranks. None for any other."""
    if sha256 not in _LLAMAS:
        return None
    pattern, special = _LLAMAS[sha256]
    added = tuple(AddedToken(f"<|{name}|>", id) for id, name in enumerate(special(), ranks))
    pad = next(token.text for token in added if token.text.startswith("<|finetune_right_pad"))
    roles = {"bos_token": added[0].text, "eos_token": added[1].text, "pad_token": pad}
    return Sidecar(Rules(NAMED[pattern], added), {**roles, "add_bos_token": True})


def _kimi(path: StoredPath, ranks: int) -> Sidecar | None:
    """Other models have a class of the same name with another pattern, so the module's name counts too."""
    members = read_config(path.parent).members if path.name == "tiktoken.model" else {}
    if members.get("tokenizer_class") != "TikTokenTokenizer":
        return None
    if "auto_map" in members and "tokenization_kimi.TikTokenTokenizer" not in str(members["auto_map"]):
        return None
    with about(CONFIG):
        entries = field(members, "added_tokens_decoder", dict)
        named = {int(id): field(entry, "content", str) for id, entry in entries.items()}
        check_ids(named)
        # The first releases reserve two ids more.
        stop = max(ranks + _KIMI_RESERVED, max(named, default=0) + 1)
        if not named or min(named) != ranks or stop > ranks + _KIMI_RESERVED + 2:
            raise BpeError(
                f"Its added tokens have the ids {shown(sorted(named))}, where Kimi's start straight after "
                f"the {ranks:,} ranks and take up to {_KIMI_RESERVED} ids. Restore both files."
            )
        texts = [named.get(id, f"<|reserved_token_{id}|>") for id in range(ranks, stop)]
        if "" in texts or len({*texts}) < len(texts):
            raise BpeError(f"An added token is empty or repeated. {RESTORE}")
    added = tuple(AddedToken(text, id) for id, text in enumerate(texts, ranks))
    roles = {role: members.get(role) for role in ("bos_token", "eos_token", "pad_token")}
    return Sidecar(Rules((KIMI,), added), roles)
