"""The templates that llama.cpp and TRL collect, against transformers and against TRL's marked copies."""

import json
import re
from contextlib import suppress
from datetime import datetime

import pytest

from bpe_scale.chat.marks import BEGIN, END, BadConversation, unmarked
from bpe_scale.chat.rows.conversations import Conversation
from bpe_scale.chat.templates.special import SpecialTokens
from bpe_scale.chat.templates.template import ChatTemplate

pytestmark = pytest.mark.outside("chat_templates")

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
MARKER = r"<[|｜][^<>\s'\"{}]+>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</s>"
SCHEMA = {
    "type": "object",
    "properties": {"q": {"type": "string", "description": "given9"}},
    "required": ["q"],
}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "given8", "parameters": SCHEMA}}]


def say(role, number, **more):
    return {"role": role, "content": f"{'said' if role == 'assistant' else 'given'}{number}", **more}


def call(number):
    function = {"name": "look", "arguments": {"q": f"said{number}"}}
    calls = [{"id": f"call0000{number}", "type": "function", "function": function}]
    result = say("tool", number, name="look", tool_call_id=calls[0]["id"])
    return [{"role": "assistant", "content": "", "tool_calls": calls}, result]


THOUGHT = {"reasoning_content": "said0", "thinking": "said0"}
PLAIN = [say("user", 1), say("assistant", 1), say("user", 2), say("assistant", 2, **THOUGHT)]
CHATS = [
    Conversation(PLAIN),
    Conversation([say("system", 0), *PLAIN]),
    Conversation([PLAIN[0], *call(3), *PLAIN[1:3], *call(4), *call(5), PLAIN[3]], TOOLS),
]


def respellings(message):
    """A message as it is, with parts, with arguments as JSON text, with a null content, and with both."""
    calls = [
        each | {"function": each["function"] | {"arguments": json.dumps(each["function"]["arguments"])}}
        for each in message.get("tool_calls", ())
    ]
    as_text, null = ({"tool_calls": calls}, {"content": None}) if calls else ({}, {})
    parts = {"content": [{"type": "text", "text": message["content"]}]}
    return [message | change for change in ({}, parts, as_text, null, as_text | null)]


def peer_texts(source, conversation, prompt=False):
    from transformers.utils.chat_template_utils import render_jinja_template

    for messages in zip(*map(respellings, conversation.messages), strict=True):
        with suppress(Exception):
            yield render_jinja_template(
                [[*messages]],
                conversation.tools,
                chat_template=source,
                add_generation_prompt=prompt,
                **TOKENS,
            )[0][0]


def template_of(source, has_tokens=True):
    markers = {*re.findall(MARKER, source), "<|user|>", "<|assistant|>", "<|system|>"} if has_tokens else ()
    return ChatTemplate(source, TOKENS, SpecialTokens([*{*TOKENS.values(), *markers}]), datetime.now())


def spans(rendered):
    return [*map(unmarked, re.findall(f"(?s){BEGIN}(.*?){END}", rendered))]


def without_time(text):
    return re.sub(r"\d\d:\d\d(:\d\d)?", "", text)


@pytest.mark.parametrize("has_tokens", [True, False], ids=["special tokens", "plain tags"])
def test_each_template_that_transformers_renders_learns_the_assistants_text_alone(outside_file, has_tokens):
    refused, worked = {}, 0
    for path in sorted(outside_file("chat_templates").glob("*/*.jinja" if has_tokens else "llama.cpp/*")):
        template = template_of(source := path.read_text(), has_tokens)
        for conversation in CHATS if "tool_calls" in source else CHATS[:2]:
            if not (expected := [*map(without_time, peer_texts(source, conversation))]):
                continue
            try:
                rendered = template.render(conversation)
            except BadConversation as fault:
                refused[path.name] = str(fault)
                continue
            text, learned = without_time(unmarked(rendered)), "".join(spans(rendered))
            assert text in expected or re.sub(f"(?:{MARKER})$", "", text) in expected, path
            assert "given" not in learned, path
            assert re.findall(r"said\d", learned) == re.findall(r"said\d", text) != [], path
            worked += 1
    assert not refused
    assert worked > 100


def test_trls_marked_copies_differ_only_in_the_prompt_and_after_the_end_token(outside_file):
    """Each copy is compared with itself, less its tags, since many also change what the template writes."""
    paths = sorted(outside_file("chat_templates").glob("trl/*_training.jinja"))
    assert paths
    for path in paths:
        source = path.read_text()
        untagged = re.sub(
            r"({%-?\s*)(end)?generation", lambda m: m[1] + ("endif" if m[2] else "if true"), source
        )
        ours, theirs = (template_of(each).render(Conversation(PLAIN)) for each in (untagged, source))
        assert unmarked(ours) == unmarked(theirs), path
        *_, prompt = max(peer_texts(source, Conversation(PLAIN[:1]), prompt=True), key=len).partition(
            "given1"
        )
        rest = "".join(spans(theirs))
        for span in spans(ours):
            before, found, rest = rest.partition(span.strip())
            assert found and before.strip() in prompt, path
        assert rest.strip() in ("", TOKENS["eos_token"]), path
