"""Where the marks go, for each way of writing a template."""

import re
from datetime import datetime

import pytest

from bpe_scale.chat.conversations import Conversation
from bpe_scale.chat.marks import BEGIN, END, TOKEN, BadConversation
from bpe_scale.chat.sandbox import SpecialTokens
from bpe_scale.chat.template import ChatTemplate
from tests.chat.chats import chat

PROMPT = "{% if add_generation_prompt %}<t>assistant:{% endif %}"


def loop(body, after=PROMPT):
    return "{% for m in messages %}" + body + "{% endfor %}" + after


def by_role(user, assistant, after=PROMPT):
    return loop("{% if m.role == 'user' %}" + user + "{% else %}" + assistant + "{% endif %}", after)


def render(source, messages):
    special = SpecialTokens(["<t>", "<e>", "<f>"])
    template = ChatTemplate(source, {"eos_token": "<e>"}, special, False, datetime(2031, 2, 3))
    return template.render(Conversation(messages)).translate(str.maketrans(BEGIN + END + TOKEN, "[]^"))


TURN = "<t>{{ m.role }}:{{ m.content }}<e> "
LEARNED = {
    "plain": (loop(TURN), ["b^<e>", "d^<e>"]),
    "no generation prompt": (loop(TURN, ""), ["b^<e>", "d^<e>"]),
    "a macro": ("{% macro turn(m) %}" + TURN + "{% endmacro %}" + loop("{{ turn(m) }}"), ["b^<e>", "d^<e>"]),
    "an earlier loop": ("{% for m in messages[::-1] %}{% endfor %}" + loop(TURN), ["b^<e>", "d^<e>"]),
    "inside a branch": ("{% if tools %}{% else %}" + loop(TURN) + "{% endif %}", ["b^<e>", "d^<e>"]),
    "the last turn differs": (
        loop("<t>{{ m.role }}:{{ 'hm ' if loop.last and m.role != 'user' }}{{ m.content }}<e>"),
        ["b^<e>", "hm d^<e>"],
    ),
    "the prompt opens a thought": (
        loop(
            "<t>{{ m.role }}:{{ '()' if loop.last and m.role != 'user' }}{{ m.content }}<e>",
            PROMPT.replace(":", ":("),
        ),
        ["b^<e>", ")d^<e>"],
    ),
    "no header": (
        by_role("Q {{ m.content }} A", " {{ m.content }}{{ eos_token }}", ""),
        [" b^<e>", " d^<e>"],
    ),
    "two end tokens": (loop("<t>{{ m.role }}:{{ m.content }}<f><e> "), ["b^<f>^<e>", "d^<f>^<e>"]),
    "a token after the last": (loop(TURN.strip() + "{{ '<f>' if loop.last }}", ""), ["b^<e>", "d^<e>"]),
    "no special tokens": (loop("{{ m.role }}: {{ m.content }}END\n", ""), ["bEND", "dEND"]),
    "tags decide": (by_role("{% generation %}{{ m.content }}{% endgeneration %}", TURN), ["a", "c"]),
}


@pytest.mark.parametrize(("source", "learned"), LEARNED.values(), ids=LEARNED)
def test_the_answers_and_their_end_tokens_are_marked(source, learned):
    assert re.findall(r"\[(.*?)\]", render(source, chat(*"abcd"))) == learned


UNPLACED = {
    "a loop over indices": "{% for i in range(messages | length) %}{{ messages[i].content }}<e>{% endfor %}",
    "the question in the answer's pass": by_role("", "{{ loop.previtem.content }}<t>{{ m.content }}<e>", ""),
    "each answer twice": loop(TURN) + loop(TURN),
    "an answer left out": loop("{% if m.content != 'b' %}" + TURN + "{% endif %}"),
    "another prompt": loop(TURN, "{% if add_generation_prompt %}<t>bot:{% endif %}"),
    "the end token in the next pass": loop(
        "{{ '<e>' if not loop.first }}{{ m.role }}:{{ m.content }}", "<e>"
    ),
    "the next header in this pass": by_role("{{ m.content }}", "A: {{ m.content }} then Q:", ""),
    "an odd ending": loop("<t>{{ m.role }}:{{ m.content }}<e>{{ 'x' if m.content == 'b' }}"),
    "nested tags": "{% generation %}a{% generation %}b{% endgeneration %}{% endgeneration %}",
    "tags in trimmed text": "{% filter trim %}{% generation %} a {% endgeneration %}{% endfilter %}",
}


@pytest.mark.parametrize("source", UNPLACED.values(), ids=UNPLACED)
def test_a_mask_that_cannot_be_placed_is_refused(source):
    with pytest.raises(BadConversation, match="mask cannot be placed"):
        render(source, chat(*"abcd"))


def test_a_tools_result_inside_the_assistants_turn_is_refused():
    result = "{{ loop.nextitem.content if loop.nextitem and loop.nextitem.role == 'tool' }}"
    source = loop("{% if m.role != 'tool' %}" + TURN.replace("<e>", result + "<e>") + "{% endif %}")
    assert render(source, chat("a", "b")).endswith("[b^<e>] ")
    with pytest.raises(BadConversation, match="a tool message inside"):
        render(source, [*chat("a", "b"), {"role": "tool", "content": "c"}])


def test_a_default_system_message_before_the_first_answer_is_not_learned():
    source = loop("{{ '<t>system:Hi<e>' if loop.first }}" + TURN)
    assert render(source, chat("a", "b")[1:]) == "^<t>system:Hi^<e>^<t>assistant:[b^<e>] "


def test_only_the_templates_special_tokens_are_marked():
    assert render(loop(TURN), chat("<e>", "<t>")) == "^<t>user:<e>^<e> ^<t>assistant:[<t>^<e>] "
    with pytest.raises(BadConversation, match="together from pieces"):
        render(loop(TURN.replace("<e>", "{{ '<' ~ 'e>' }}")), chat("a", "b"))


@pytest.mark.parametrize("content", ["m.content", "m.content | trim", "'' + m.content"])
def test_parts_are_joined_for_a_template_that_takes_only_text(content):
    parts = [{"type": "text", "text": text} for text in ("a ", "b")]
    assert render(loop(TURN.replace("m.content", content)), chat(parts)) == "^<t>user:a b^<e> "


def test_a_call_without_content_has_an_empty_one_if_the_template_needs_it():
    source = loop("<t>{{ m.role }}:{{ m.content + '' }}{{ m.tool_calls }}<e>")
    assert render(source, [{"role": "assistant", "tool_calls": 1}]) == "^<t>assistant:[1^<e>]"


def test_the_environment_is_that_of_transformers():
    from transformers.utils.chat_template_utils import render_jinja_template

    source = (
        "{% for m in messages %}\n  {% if loop.index > 2 %}{% break %}{% endif %}\n"
        "{% generation %}{% set x = 1 %}{{ m | tojson }}{% endgeneration %}{{ x }}"
        "{{ m | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}{{ m.items() | length }}{{ m.no }}\n"
        "{% endfor %}{{ tools }}{{ documents }}{{ add_generation_prompt }}{{ dict(a=namespace(b=1).b) }}\n"
    )
    messages = [message | {"items": 1} for message in chat("é<&", "'b'", "c")]
    assert (
        re.sub(r"[][]", "", render(source, messages))
        == render_jinja_template([messages], chat_template=source)[0][0]
    )


@pytest.mark.parametrize("code", ["messages.append(1)", "messages.__class__.__name__", "messages[0].clear()"])
def test_the_sandbox_refuses_changes_and_python_objects(code):
    with pytest.raises(BadConversation, match="unsafe"):
        render("{{ " + code + " }}" + loop(TURN), chat("a", "b"))
