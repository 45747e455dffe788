"""Find what a conversation holds that its template does not write.

Most omissions follow from a conversation's outline: its roles, and which fields each message has. So the
template is run once for each outline, on a stand-in whose every field is a number found nowhere else. Other
ones depend on the text, as when a template cuts an answer at </think>, so each content is looked for too.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from bpe_scale.chat.marks import BadConversation, unmarked
from bpe_scale.chat.rows.conversations import Conversation
from bpe_scale.chat.rows.messages import (
    CALL_TEXT,
    REASONING,
    SYSTEM_ROLES,
    TOOL_ROLES,
    Message,
    with_parts_joined,
)
from bpe_scale.chat.templates import probes
from bpe_scale.chat.templates.probes import Render

MOST_OUTLINES = 10_000
_KNOWN_KEYS = frozenset(("role", "content", "tool_calls", REASONING, "name", "id", "tool_call_id", "type"))
_WORD = re.compile(r"[^\W_]+")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[bfnrt])+")
_THINK = re.compile("</?think>")


class MessageField(NamedTuple):
    name: str  # as --drop-fields takes it
    message: int  # its index, or -1 for the tools


class OmissionFinder:
    def __init__(self, render: Render, source: str) -> None:
        self._render, self._source_words = render, _words_in(source)
        self._read_keys = {*re.findall(r"""[."'](\w+)""", source)}
        self._by_outline: dict[int, list[MessageField] | None] = {}

    def check(self, conversation: Conversation, rendered: str) -> int:
        """Refuse a conversation that omitted anything but earlier turns' reasoning. Count those turns."""
        messages, text = conversation.messages, unmarked(rendered)
        tools, variables = len(conversation.tools or ()), repr(conversation.variables)
        outline = hash((tools, variables, *map(_outline, messages)))
        if outline not in self._by_outline:
            if len(self._by_outline) == MOST_OUTLINES:
                self._by_outline.clear()
            self._by_outline[outline] = omitted_from_stand_in(conversation, self._render)
        omitted = self._by_outline[outline]
        if omitted is None:
            omitted = [field for field, value in _fields(conversation) if value.strip() not in text]
        if not (omitted := [*omitted, *self._omitted_from_messages(messages, text)]):
            return 0
        last = max(
            (at for at, each in enumerate(messages) if each["role"] in ("user", "assistant")), default=0
        )
        earlier = {field for field in omitted if field.name == REASONING and field.message < last}
        if names := [*dict.fromkeys(field.name for field in omitted if field not in earlier)]:
            raise BadConversation(f"the template does not write {_remedy(names)}")
        return len(earlier)

    def _omitted_from_messages(self, messages: list[Message], text: str) -> Iterator[MessageField]:
        search = _MessageSearch(text, self._source_words)
        for at, message in enumerate(messages):
            if len(message) > 2:
                for key in sorted(message.keys() - _KNOWN_KEYS - self._read_keys):
                    if message[key] and isinstance(message[key], str | list | dict):
                        yield MessageField(key, at)
            content = message.get("content")
            if type(content) is list:
                content = with_parts_joined(message)["content"]
            if type(content) is not str:
                continue
            if "</think>" in content and message["role"] == "assistant":
                thought, _, content = content.rpartition("</think>")
                if not all(map(search.has_verbatim, _THINK.split(thought))):
                    yield MessageField(REASONING, at)
            if not search.has(content):
                yield MessageField(_content_name(message), at)


class _MessageSearch:
    """Looks for messages in a rendered text, which mostly has them in order."""

    def __init__(self, text: str, commands: set[str]) -> None:
        """`commands` are the template's own words. It may take those out of a message, as with /no_think."""
        self._text, self._commands, self._position = text, commands, 0
        self._words: set[str] | None = None

    def has_verbatim(self, content: str) -> bool:
        found = self._text.find(content := content.strip(), self._position)
        self._position = max(self._position, found)
        return found >= 0 or content in self._text

    def has(self, content: str) -> bool:
        """Where a template escapes or reformats a content, its words must still be there."""
        if self._words is None:
            if self.has_verbatim(content):
                return True
            unescaped = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), self._text)
            self._words = _words_in(self._text) | _words_in(unescaped) | self._commands
        missing = _words_in(content) - self._words  # a word may have been joined to its neighbor
        return not missing or all(map(self._text.casefold().__contains__, missing))


def explain_rejection(
    rejection: BadConversation, conversation: Conversation, render: Render
) -> BadConversation:
    """Name the fields without which the template would take the conversation, if there are such."""
    for names in ["system"], ["tools"], ["tool_calls", "tool"], ["system", "tools", "tool_calls", "tool"]:
        kept = [each for each in conversation.messages if _content_name(each) not in names]
        if "tool_calls" in names:
            kept = [message for message in kept if "tool_calls" not in message]
        tools = None if "tools" in names else conversation.tools
        if (len(kept), tools) != (len(conversation.messages), conversation.tools):
            with suppress(BadConversation):
                render(Conversation(kept, tools, conversation.variables))
                return BadConversation(f"{rejection} It does not take {_remedy(names)}")
    return rejection


def _remedy(names: list[str]) -> str:
    """The end of a refusal that names those fields."""
    shown = " or ".join(f'"{name:.40}"' for name in names)
    if {"user", "assistant"} & {*names}:
        return f"all of this conversation's {shown} text. Give a --chat-template that does."
    flags = " ".join(f"{name:.40}" for name in names)
    return f"{shown} here. Give a --chat-template that does, or leave that out with --drop-fields {flags}."


def omitted_from_stand_in(conversation: Conversation, render: Render) -> list[MessageField] | None:
    """None if the template rejects the stand-in."""
    stand_in = probes.stand_in(conversation)
    try:
        written = {*probes.STAND_IN_TEXT.findall(render(stand_in))}
    except BadConversation:
        return None
    return [field for field, value in _fields(stand_in) if value not in written]


def _outline(message: Message) -> Any:
    if len(message) == 2 and "content" in message:
        return message["role"], probes.has_text(message["content"])
    fields = ((key, probes.has_text(value)) for key, value in message.items())
    return message["role"], len(message.get("tool_calls", ())), *fields


def _fields(conversation: Conversation) -> Iterator[tuple[MessageField, str]]:
    """The texts that a template must write. Ids, and the name on a tool's result, only link messages."""
    for tool in conversation.tools or ():
        if isinstance(function := tool.get("function"), dict):
            yield MessageField("tools", -1), str(function.get("name", ""))
    for at, message in enumerate(conversation.messages):
        texts = [(_content_name(message), message.get("content")), (REASONING, message.get(REASONING))]
        if message["role"] not in TOOL_ROLES:
            texts.append(("name", message.get("name")))
        for call in message.get("tool_calls", ()):
            arguments = call["function"].get("arguments")
            values = arguments.values() if isinstance(arguments, dict) else ()
            plain = [value for value in values if isinstance(value, str) and value.isdigit()]
            texts += [("tool_calls", text) for text in (call["function"].get("name"), *plain)]
        yield from ((MessageField(name, at), text) for name, text in texts if text and isinstance(text, str))


def _content_name(message: Message) -> str:
    role: str = message["role"]
    if "tool_calls" in message:
        return CALL_TEXT
    return "system" if role in SYSTEM_ROLES else "tool" if role in TOOL_ROLES else role


def _words_in(text: str) -> set[str]:
    return {found[0].casefold() for found in _WORD.finditer(text)}
