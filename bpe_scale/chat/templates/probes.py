"""The conversations that a template is tried on: fixed samples, and a stand-in for a real one.

Each text is a number of its own, since digits come through any change of case and any escaping.
"""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from bpe_scale.chat.rows.conversations import Conversation
from bpe_scale.chat.rows.messages import REASONING, Message

Render = Callable[[Conversation], str]
RenderMessages = Callable[[list[Message]], str]

FUNCTION = "f739919"
SECOND_PART = "759919"  # of a content that comes in two parts
SAMPLE_TEXT, STAND_IN_TEXT = re.compile(r"73\d\d19"), re.compile(r"73\d{6}19")


def _tool(name: str, argument_type: str, **more: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": {"a": {"type": argument_type, "description": "d"}}, **more}
    return {"type": "function", "function": {"name": name, "description": "d", "parameters": schema}}


def _call(name: str, argument: int | str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "arguments": {"a": argument}}}


TOOLS = [_tool(FUNCTION, "integer")]


def sample(kinds: str) -> list[Message]:
    """`kinds` are roles, or "call" and "thought" for the assistant with a tool call or with reasoning."""
    messages: list[Message] = []
    for number, kind in enumerate(kinds.split(), 10):
        text = f"73{number}19"
        message: Message = {"role": kind, "content": text}
        if kind == "call":
            call = {"id": f"1234567{number}", **_call(FUNCTION, int(text))}
            message = {"role": "assistant", "content": "", "tool_calls": [call]}
        elif kind == "tool":
            message |= {"name": FUNCTION, "tool_call_id": f"1234567{number - 1}"}
        elif kind == "thought":
            message |= {"role": "assistant"} | dict.fromkeys(
                ("reasoning_content", "thinking"), f"74{number}19"
            )
        messages.append(message)
    return messages


def texts_of(message: Message) -> Iterator[str]:
    """What shows a sample's message in a rendered text."""
    if "thinking" in message:
        yield message["thinking"]
    yield message["content"] or FUNCTION


def stand_in(conversation: Conversation) -> Conversation:
    """It has the same roles and fields, and nothing else of the conversation. Its calls have no ids."""
    numbers = (f"73{number:06}19" for number in count())
    tools = [_tool(next(numbers), "string", required=[]) for _ in conversation.tools or ()]
    messages = []
    for message in conversation.messages:
        keys = (key for key in ("content", REASONING, "name", "tool_call_id") if key in message)
        copy: Message = {key: next(numbers) if has_text(message[key]) else "" for key in keys}
        if calls := message.get("tool_calls"):
            copy["tool_calls"] = [_call(next(numbers), next(numbers)) for _ in calls]
        messages.append({"role": message["role"], **copy})
    return Conversation(messages, tools or None, conversation.variables)


def has_text(value: Any) -> bool:
    return bool(value) and not (type(value) is str and value.isspace())
