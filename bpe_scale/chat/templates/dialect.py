"""Respell a conversation's roles, reasoning and tool calls in the way that one template reads them."""

import math
import re
from collections import deque
from functools import cached_property
from itertools import count, product
from typing import Any, NamedTuple

from bpe_scale.chat.marks import BadConversation
from bpe_scale.chat.rows.conversations import Conversation
from bpe_scale.chat.rows.messages import REASONING, REASONING_KEYS, SYSTEM_ROLES, TOOL_ROLES, Message
from bpe_scale.chat.templates import probes
from bpe_scale.chat.templates.omissions import omitted_from_stand_in
from bpe_scale.chat.templates.probes import Render

_TOOL_SAMPLE = Conversation(  # its result does not say which call it answers
    [*probes.sample("user call"), {"role": "tool", "content": "r"}, *probes.sample("assistant")], probes.TOOLS
)
_PLAIN_ROLES = "user", "assistant"


class CallStyle(NamedTuple):
    role: str  # of a result
    flat: bool  # a call has its name and arguments at its top level too
    needs_ids: bool

    def fit(self, conversation: Conversation) -> Conversation:
        messages = []
        for message in (linked(conversation) if self.needs_ids else conversation).messages:
            if message["role"] == "tool":
                message = message | {"role": self.role}
            if self.flat and "tool_calls" in message:
                message = message | {
                    "tool_calls": [call["function"] | call for call in message["tool_calls"]]
                }
            messages.append(message)
        return conversation._replace(messages=messages)


class Dialect:
    """Each spelling is found by trying the template, when a conversation first needs it."""

    def __init__(self, plain: Render, source: str) -> None:
        self._plain = plain
        self._quoted = {*re.findall(r"""["'](\w+)["']""", source)} - {"function"}  # that is a key of calls
        self._reasoning = [name for name in REASONING_KEYS if name in source]

    def run(self, render: Render, conversation: Conversation) -> str:
        messages = conversation.messages
        if all(len(each) == 2 and each["role"] in _PLAIN_ROLES and "content" in each for each in messages):
            return render(conversation)
        conversation = conversation._replace(messages=[*map(self._respelled, messages)])
        if not any("tool_calls" in each or each["role"] == "tool" for each in conversation.messages):
            return render(conversation)
        try:
            return render(self._style.fit(conversation))
        except BadConversation:  # Mistral's templates take only ids of nine characters
            return render(self._style.fit(linked(conversation, renumber=True)))

    def _respelled(self, message: Message) -> Message:
        if message["role"] in self._roles:
            message = message | {"role": self._roles[message["role"]]}
        if REASONING in message:
            message = message | dict.fromkeys(self._reasoning, message[REASONING])
        return message

    @cached_property
    def _roles(self) -> dict[str, str]:
        """The roles to replace. Many templates print any role, so a rare one stays only if it is named."""
        written = [
            role
            for role in SYSTEM_ROLES
            if (role == "system" or role in self._quoted)
            and omitted_from_stand_in(Conversation(probes.sample(f"{role} user assistant")), self._plain)
            == []
        ]
        system = {role: written[0] if written else "system" for role in SYSTEM_ROLES if role not in written}
        return system | dict.fromkeys({*TOOL_ROLES} - self._quoted, "tool")

    @cached_property
    def _style(self) -> CallStyle:
        """The first style in which the template loses least."""

        def losses(style: CallStyle) -> float:
            omitted = omitted_from_stand_in(_TOOL_SAMPLE, lambda sample: self._plain(style.fit(sample)))
            return math.inf if omitted is None else len(omitted)

        return min(map(CallStyle._make, product(TOOL_ROLES, (False, True), (False, True))), key=losses)


def linked(conversation: Conversation, renumber: bool = False) -> Conversation:
    """Give each call an id, and each result the id and name of its call. Results without ids are in order."""
    messages: list[Message] = []
    numbers, waiting = count(1), deque[tuple[Any, dict[str, Any]]]()
    for message in conversation.messages:
        if old := message.get("tool_calls"):
            calls = [
                call if call.get("id") and not renumber else call | {"id": f"call{next(numbers):05}"}
                for call in old
            ]
            if not (messages and "tool_calls" in messages[-1]):
                waiting.clear()
            waiting.extend(zip((call.get("id") for call in old), calls, strict=True))
            message = message | {"tool_calls": calls}
        elif message["role"] in TOOL_ROLES and waiting:
            entry = next((each for each in waiting if each[0] == message.get("tool_call_id")), waiting[0])
            waiting.remove(entry)
            call = entry[1]
            message = {"name": call["function"].get("name"), **message, "tool_call_id": call["id"]}
        messages.append(message)
    return conversation._replace(messages=messages)
