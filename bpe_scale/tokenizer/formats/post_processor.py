"""The post-processor of a tokenizer.json: the ids that it puts before and after one text."""

from typing import Any

from bpe_scale.errors import BpeError
from bpe_scale.tokenizer.formats.checks import RESTORE, check_ids, field, shown
from bpe_scale.tokenizer.formats.steps import flattened


def ids_around(post_processor: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    before: list[Any] = []
    after: list[Any] = []
    for step in flattened(post_processor, "processors"):
        if step["type"] in ("RobertaProcessing", "BertProcessing"):  # each names a token and its id
            before, after = field(step, "cls", list)[1:] + before, after + field(step, "sep", list)[1:]
        elif step["type"] == "TemplateProcessing":
            first, last = _template(step)
            before, after = first + before, after + last
    check_ids(before + after)
    return (*before,), (*after,)


def _template(step: dict[str, Any]) -> list[list[Any]]:
    sides: list[list[Any]] = [[]]
    for piece in field(step, "single", list):
        if special := field(piece, "SpecialToken", dict, {}):
            entry = field(field(step, "special_tokens", dict), field(special, "id", str), dict)
            sides[-1] += field(entry, "ids", list)
        else:
            sides.append([])
    if len(sides) != 2:
        raise BpeError(f"Its template {shown(step['single'])} does not hold the text exactly once. {RESTORE}")
    return sides
