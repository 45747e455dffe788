"""The normalizer, pre-tokenizer and decoder of a tokenizer.json, to and from our rules."""

import re
from collections.abc import Iterator
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.splitting.pattern.dialect import from_oniguruma, to_oniguruma
from bpe_scale.splitting.patterns import NAMED, name_of
from bpe_scale.splitting.rules import Rules
from bpe_scale.tokenizer.formats.checks import field, shown, utf8

# The Digits step asks Rust's standard library, which knows the 13 numerals that Unicode 17 adds.
_DIGIT = "[\\p{N}\U00011de0-\U00011de9\U00016ff4-\U00016ff6]"


class Unsupported(BpeError):
    """A sound file that asks for something that we lack. A tokenizer.json then runs on the library."""

    what = "A step of the model"  # the subject of a sentence


def not_implemented(what: str) -> Unsupported:
    lack = Unsupported(
        f"{what} is not implemented, and leaving it out could change the result. Use another model."
    )
    lack.what = what
    return lack


def read_steps(document: dict[str, Any]) -> Rules:
    normalizers = [*flattened(document.get("normalizer"), "normalizers")]
    for step in normalizers:
        if step["type"] != "NFC":
            raise not_implemented(f"The normalizer {shown(step['type'])}")

    patterns: list[str] = []
    prefix_space, byte_level = None, False
    for step in flattened(document.get("pre_tokenizer"), "pretokenizers"):
        if byte_level:  # it would see the spelling of the bytes, not the text
            raise not_implemented(f"The pre-tokenizer {shown(step['type'])} after ByteLevel")
        if step["type"] == "Split":
            patterns.append(_split_pattern(step))
        elif step["type"] == "Digits":
            patterns.append(_DIGIT if field(step, "individual_digits", bool) else _DIGIT + "+")
        elif step["type"] == "ByteLevel":
            byte_level = True
            prefix_space = len(patterns) if field(step, "add_prefix_space", bool) else None
            patterns += NAMED["gpt2"] if field(step, "use_regex", bool, True) else ()
        else:
            raise not_implemented(f"The pre-tokenizer {shown(step['type'])}")
    if not byte_level:
        raise not_implemented("BPE with neither a ByteLevel pre-tokenizer nor byte fallback")

    for step in flattened(document.get("decoder"), "decoders"):
        if step["type"] != "ByteLevel":
            raise not_implemented(f"The decoder {shown(step['type'])}")
    return Rules(tuple(patterns), nfc=bool(normalizers), prefix_space=prefix_space)


def write_steps(rules: Rules) -> dict[str, Any]:
    """The members of a tokenizer.json from "normalizer" to "decoder"."""
    splits = rules.patterns
    use_regex = splits[-1:] == NAMED["gpt2"] and rules.prefix_space != len(splits)
    splits = splits[:-1] if use_regex else splits
    if rules.prefix_space not in (None, len(splits)):
        raise BpeError("A prefix space can precede only the gpt2 pattern in this format. Leave it out.")
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": rules.prefix_space is not None,
        "trim_offsets": False,
        "use_regex": use_regex,
    }
    steps = [
        {
            "type": "Split",
            "pattern": {"Regex": to_oniguruma(pattern)},
            "behavior": "Isolated",
            "invert": False,
        }
        for pattern in splits
    ]
    return {
        "normalizer": {"type": "NFC"} if rules.nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, byte_level]} if steps else byte_level,
        "post_processor": None,
        "decoder": byte_level,
    }


def same_patterns(given: tuple[str, ...], read: tuple[str, ...]) -> bool:
    """Translation there and back keeps a pattern's meaning, but not always its text."""
    return given == read or tuple(from_oniguruma(to_oniguruma(pattern)) for pattern in given) == read


def flattened(step: Any, members: str) -> Iterator[dict[str, Any]]:
    pending = [] if step is None else [step]
    while pending:
        if field(step := pending.pop(), "type", str) == "Sequence":
            pending += reversed(field(step, members, list))
        else:
            yield step


def _split_pattern(step: dict[str, Any]) -> str:
    written = field(step, "pattern", dict)
    text = field(written, "String" if "String" in written else "Regex", str)
    utf8(text)
    try:
        pattern = re.escape(text) if "String" in written else from_oniguruma(text)
    except BpeError:
        raise not_implemented(f"The pattern {shown(text)}") from None
    behavior, invert = field(step, "behavior", str), field(step, "invert", bool, False)
    # Isolated keeps matches and the text between them, so inverting it changes nothing. Removed and
    # inverted keeps only the matches, and a named pattern leaves no text between its matches.
    if behavior == "Isolated" or (behavior == "Removed" and invert and name_of((pattern,))):
        return pattern
    raise not_implemented(f"A Split with the behavior {shown(behavior)}")
