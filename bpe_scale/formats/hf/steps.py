"""The steps around the model in a tokenizer.json: normalizer, pre-tokenizer, decoder and post-processor."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.formats.checks import RESTORE, UnsupportedModel, check_ids, field, shown, utf8
from bpe_scale.model.model import Model
from bpe_scale.model.rules import Rules
from bpe_scale.splitting.dialect import INVERTED, behavior_of, from_oniguruma, to_oniguruma, with_behavior
from bpe_scale.splitting.pattern.compiled import compile_pattern
from bpe_scale.splitting.patterns import NAMED, leaves_no_gaps

# The Digits step asks Rust's standard library, which knows the 13 numerals that Unicode 17 adds.
_DIGIT = "[\\p{N}\U00011de0-\U00011de9\U00016ff4-\U00016ff6]"
# The Punctuation step takes ASCII's symbols too, and its tables are older than ours: it lacks these marks,
# and has two that have since left the category.
_NEWER_MARKS = (
    r"\u061d\u09fd\u0a76\u0c77\u0c84\u1b4e\u1b4f\u1b7d-\u1b7f\u2e43-\u2e4f\u2e52-\u2e5d\U00010d6e\U00010ead"
    r"\U00010f55-\U00010f89\U000113d4-\U0001145d\U00011660-\U000116b9\U0001183b-\U00011fff"
    r"\U00012ff1\U00012ff2\U00016d6d-\U00016fe2\U0001e5ff-\U0001e95f"
)
_PUNCTUATION = rf"(?![{_NEWER_MARKS}])[\p{{P}}$+<=>^`|~\u166d\U000111c9]"
_OF_TWO_TOKENS = "RobertaProcessing", "BertProcessing"  # "cls" and "sep" are each a token and its id


def read_steps(document: dict[str, Any]) -> Rules:
    normalizers = [*flattened(document.get("normalizer"), "normalizers")]
    for step in normalizers:
        if step["type"] != "NFC":
            raise UnsupportedModel(f"The normalizer {shown(step['type'])}")

    patterns: list[str] = []
    byte_patterns: list[str] = []
    prefix_space, byte_level = None, False
    for step in flattened(document.get("pre_tokenizer"), "pretokenizers"):
        if byte_level:  # the step sees the spelling of the bytes, not the text
            byte_patterns.append(_step_pattern(step))
            if not compile_pattern(byte_patterns[-1]):
                raise UnsupportedModel("After ByteLevel, a pattern that cannot be compiled")
        elif step["type"] == "ByteLevel":
            byte_level = True
            prefix_space = len(patterns) if field(step, "add_prefix_space", bool) else None
            patterns += NAMED["gpt2"] if field(step, "use_regex", bool, True) else ()
        else:
            patterns.append(_step_pattern(step))
    if not byte_level:
        raise UnsupportedModel("BPE with neither a ByteLevel pre-tokenizer nor byte fallback")

    for step in flattened(document.get("decoder"), "decoders"):
        if step["type"] != "ByteLevel":
            raise UnsupportedModel(f"The decoder {shown(step['type'])}")
    return Rules(
        tuple(patterns), nfc=bool(normalizers), prefix_space=prefix_space, byte_patterns=tuple(byte_patterns)
    )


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
    steps = [*map(_written_step, splits), byte_level, *map(_written_step, rules.byte_patterns)]
    return {
        "normalizer": {"type": "NFC"} if rules.nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps} if steps[1:] else byte_level,
        "post_processor": None,
        "decoder": byte_level,
    }


def same_patterns(given: tuple[str, ...], read: tuple[str, ...]) -> bool:
    """Translation there and back keeps a pattern's meaning, but not always its text."""
    return len(given) == len(read) and all(
        one == other or from_oniguruma(to_oniguruma(one)) == other
        for one, other in zip(given, read, strict=True)
    )


def flattened(step: Any, members: str) -> Iterator[dict[str, Any]]:
    pending = [] if step is None else [step]
    while pending:
        if field(step := pending.pop(), "type", str) == "Sequence":
            pending += reversed(field(step, members, list))
        else:
            yield step


def _step_pattern(step: dict[str, Any]) -> str:
    """The pattern whose matches, and the text between them, are the step's chunks."""
    if step["type"] == "Digits":
        return _DIGIT if field(step, "individual_digits", bool) else _DIGIT + "+"
    if step["type"] == "Punctuation":
        pattern, behavior = _PUNCTUATION, field(step, "behavior", str, "Isolated")
    elif step["type"] == "Split":
        written = field(step, "pattern", dict)
        text = field(written, "String" if "String" in written else "Regex", str)
        utf8(text)
        try:
            pattern = re.escape(text) if "String" in written else from_oniguruma(text)
        except BpeError:
            raise UnsupportedModel(f"The pattern {shown(text)}") from None
        behavior = field(step, "behavior", str)
        if field(step, "invert", bool, False):
            # Removed then keeps only the matches, and these patterns leave no text between their matches.
            whole = behavior == "Removed" and leaves_no_gaps(pattern)
            behavior = "Isolated" if whole else INVERTED.get(behavior, behavior)
    else:
        raise UnsupportedModel(f"The pre-tokenizer {shown(step['type'])}")
    if (found := with_behavior(pattern, behavior)) is None:
        raise UnsupportedModel(f"This {step['type']} step with the behavior {shown(behavior)}")
    return found


def _written_step(pattern: str) -> dict[str, Any]:
    pattern, behavior = behavior_of(pattern)
    if pattern == _PUNCTUATION:
        return {"type": "Punctuation", "behavior": behavior}
    return {
        "type": "Split",
        "pattern": {"Regex": to_oniguruma(pattern)},
        "behavior": behavior,
        "invert": False,
    }


def ids_around(post_processor: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    before: list[Any] = []
    after: list[Any] = []
    for step in flattened(post_processor, "processors"):
        if step["type"] in _OF_TWO_TOKENS:
            before, after = field(step, "cls", list)[1:] + before, after + field(step, "sep", list)[1:]
        elif step["type"] == "TemplateProcessing":
            first, last = _template(step)
            before, after = first + before, after + last
    return (*before,), (*after,)


def without_ids(post_processor: Any, model: Model) -> Any:
    """For `Metadata`. None if it names an id that no token has."""
    added, lacking = {token.id: token.text for token in model.rules.added}, []

    def spell(id: Any) -> str:
        check_ids([id])
        if id >= len(model.tokens) or model.tokens[id] is None:
            lacking.append(id)
            return ""
        return added.get(id) or model.family.spell(model, id)

    spelled = _with_each_id(post_processor, spell)
    return None if lacking else spelled


def write_post_processor(model: Model, texts: Sequence[str | None]) -> Any:
    """The one that the model came with, or else one that adds `before` and `after`. `texts` is by id."""

    def find(text: str) -> int:
        if text not in texts:
            raise BpeError(
                f"The post-processor adds the token {shown(text)}, which is gone. Keep more tokens."
            )
        return texts.index(text)

    own = _with_each_id(model.metadata.post_processor, find)
    if ids_around(own) == (model.before, model.after):
        return own
    trimming = [step for step in flattened(own, "processors") if step["type"] == "ByteLevel"]
    template = _new_template(model, texts)
    return {"type": "Sequence", "processors": [*trimming, template]} if trimming else template


def _new_template(model: Model, texts: Sequence[str | None]) -> dict[str, Any]:
    """As transformers makes it for add_bos_token: each text of a pair gets the tokens."""

    def around(name: str, type_id: int) -> list[dict[str, Any]]:
        before, after = (
            [{"SpecialToken": {"id": texts[id], "type_id": type_id}} for id in ids]
            for ids in (model.before, model.after)
        )
        return [*before, {"Sequence": {"id": name, "type_id": type_id}}, *after]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {
            texts[id]: {"id": texts[id], "ids": [id], "tokens": [texts[id]]}
            for id in model.before + model.after
        },
    }


def _with_each_id(post_processor: Any, change: Callable[[Any], Any]) -> Any:
    changed = copy.deepcopy(post_processor)
    for step in flattened(changed, "processors"):
        if step["type"] in _OF_TWO_TOKENS:
            for name in ("cls", "sep"):
                step[name][1:] = map(change, step[name][1:])
        elif step["type"] == "TemplateProcessing":
            for entry in field(step, "special_tokens", dict, {}).values():
                entry["ids"] = [*map(change, field(entry, "ids", list))]
    return changed


def _template(step: dict[str, Any]) -> list[list[Any]]:
    sides: list[list[Any]] = [[]]
    for item in field(step, "single", list):
        if special := field(item, "SpecialToken", dict, {}):
            entry = field(field(step, "special_tokens", dict), field(special, "id", str), dict)
            sides[-1] += field(entry, "ids", list)
        else:
            sides.append([])
    if len(sides) != 2:
        raise BpeError(f"Its template {shown(step['single'])} does not hold the text exactly once. {RESTORE}")
    return sides
