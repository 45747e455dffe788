"""Give each message the form that a template can read: text or parts, and arguments as an object or JSON."""

import json
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from bpe_scale.chat.marks import Rejected
from bpe_scale.chat.rows.messages import Message, with_parts_joined
from bpe_scale.chat.templates.probes import SECOND_PART, RenderMessages, sample

_SAMPLES = "user assistant", "system user assistant", "user call tool assistant"


class MessageForms(NamedTuple):
    taking_parts: frozenset[str] = frozenset()  # the roles whose content may be several parts
    needing_parts: frozenset[str] = frozenset()  # and those whose content may not be text
    null_content: bool = False  # calls are written only if the content beside them is None
    json_arguments: bool = False

    def fit(self, message: Message) -> Message:
        if len(message) == 2 and type(message.get("content")) is str and not self.needing_parts:
            return message
        if isinstance(message.get("content"), list) and message["role"] not in self.taking_parts:
            message = with_parts_joined(message)
        if message["role"] in self.needing_parts and isinstance(message.get("content"), str):
            message = _in_parts(message, message["content"])
        if self.null_content and message.get("tool_calls") and not message.get("content"):
            message = message | {"content": None}
        if self.json_arguments and message.get("tool_calls"):
            message = message | {"tool_calls": [*map(_with_json_arguments, message["tool_calls"])]}
        return message


def find_forms(render: RenderMessages) -> MessageForms:
    """Given another form than its own, a template may fail, write nothing, or print it as Python does."""

    def written(messages: list[Message], forms: MessageForms) -> str:
        with suppress(Rejected):
            return render([*map(forms.fit, messages)])
        return ""

    forms = MessageForms()
    plain, with_system, with_tools = map(sample, _SAMPLES)
    for messages in plain, with_system, with_tools:
        roles = frozenset(message["role"] for message in messages)
        as_text, as_parts = written(messages, forms), written(messages, MessageForms(needing_parts=roles))
        lost = {m["role"] for m in messages if m["content"] not in as_text and m["content"] in as_parts}
        forms = forms._replace(needing_parts=forms.needing_parts | lost)
    argument = str(with_tools[1]["tool_calls"][0]["function"]["arguments"]["a"])
    for null, as_json in product((False, True), repeat=2):
        trial = forms._replace(null_content=null, json_arguments=as_json)
        if argument in written(with_tools, trial):
            forms = trial
            break
    taking = set()
    for messages, index in (plain, 0), (plain, 1), (with_system, 0), (with_tools, 2):  # one for each role
        message, before, after = messages[index], messages[:index], messages[index + 1 :]
        trial = forms._replace(taking_parts=frozenset([message["role"]]))
        one, two = (
            written([*before, _in_parts(message, message["content"], *more), *after], trial)
            for more in ((), (SECOND_PART,))
        )
        if one == written(messages, forms) and SECOND_PART in two:
            taking.add(message["role"])
    return forms._replace(taking_parts=frozenset(taking))


def _in_parts(message: Message, *texts: str) -> Message:
    return message | {"content": [{"type": "text", "text": text} for text in texts]}


def _with_json_arguments(call: Message) -> Message:
    if isinstance(call.get("function"), dict):
        return call | {"function": _with_json_arguments(call["function"])}
    if isinstance(call.get("arguments"), dict):
        return call | {"arguments": json.dumps(call["arguments"], ensure_ascii=False)}
    return call
