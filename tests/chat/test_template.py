"""Where the marks go, for each way of writing a template."""

import re
from datetime import datetime

import pytest

from bpe_scale.chat.marks import BEGIN, END, TOKEN, BadConversation
from bpe_scale.chat.rows.conversations import Conversation
from bpe_scale.chat.templates.special import SpecialTokens
from bpe_scale.chat.templates.template import ChatTemplate
from tests.chat.chats import chat

PROMPT = "{% if add_generation_prompt %}<t>assistant:{% endif %}"


def loop(body, after=PROMPT):
    return "{% for m in messages %}" + body + "{% endfor %}" + after


def by_role(user, assistant, after=PROMPT):
    return loop("{% if m.role == 'user' %}" + user + "{% else %}" + assistant + "{% endif %}", after)


def render(source, messages, **more):
    special = SpecialTokens(["<t>", "<e>", "<f>"])
    template = ChatTemplate(source, {"eos_token": "<e>"}, special, datetime(2031, 2, 3))
    return template.render(Conversation(messages, **more)).translate(
        str.maketrans(BEGIN + END + TOKEN, "[]^")
    )


TURN = "<t>{{ m.role }}:{{ m.content }}<e> "
NEXT_ROLE = by_role("<t>{{ m.content }}", "<f>{{ m.content }}", "{{ '<f>' if add_generation_prompt }}")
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
    "a loop over indices": (
        "{% for i in range(messages | length) %}{% set m = messages[i] %}" + TURN + "{% endfor %}",
        ["b^<e>", "d^<e>"],
    ),
    "a loop in a macro": (
        "{% macro all() %}" + loop(TURN, "") + "{% endmacro %}{{ all() | trim }}<f>",
        ["b^<e>", "d^<e>"],
    ),
    "a loop over pairs": (
        "{% for q, a in messages | batch(2, {}) %}"
        "<t>{{ q.content }}<f>{{ a.content + '<e>' if a }}{% endfor %}",
        ["b^<e>", "d^<e>"],
    ),
    "the end token in the next pass": (
        loop("{{ '<e>' if not loop.first }}{{ m.role }}:{{ m.content }}", "<e>"),
        ["b^<e>", "d^<e>"],
    ),
    "the next role's token ends the turn": (NEXT_ROLE, ["b^<t>", "d^<t>"]),
    "the same with tags that are no tokens": (
        loop("<|{{ m.role }}|>{{ m.content }}", "{{ '<|assistant|>' if add_generation_prompt }}"),
        ["b<|user|>", "d<|user|>"],
    ),
    "no end token after the last": (
        loop(TURN.replace("<e> ", "{{ '<e> ' if not loop.last }}")),
        ["b^<e>", "d^<e>"],
    ),
    "a stored turn closes the prompt's thought": (
        loop(
            TURN.replace(":", ":{{ '<think></think>' if m.role != 'user' }}"),
            PROMPT.replace(":", ":<think>\n."),
        ),
        ["</think>b^<e>", "</think>d^<e>"],
    ),
    "a stored turn never opens it": (
        loop(TURN.replace(":", ":{{ '</think>' if m.role != 'user' }}"), PROMPT.replace(":", ":<think>")),
        ["</think>b^<e>", "</think>d^<e>"],
    ),
    "the same after a header in the question's pass": (
        by_role(
            "<t>{{ m.content }}<f>", "</think>{{ m.content }}<e>", "{{ '<think>' if add_generation_prompt }}"
        ),
        ["</think>b^<e>", "</think>d^<e>"],
    ),
    "tokens built from constants": (
        "{% set x = 'e' %}"
        + loop(TURN.replace("<e>", "{{ '<{}>'.format(x) }}{{ '<' + x + '>' }}{{ '<' ~ 'f>' }}")),
        ["b^<e>^<e>^<f>", "d^<e>^<e>^<f>"],
    ),
    "content only as parts": (loop(TURN.replace("m.content", "m.content[0].text")), ["b^<e>", "d^<e>"]),
    "tags decide": (by_role("{% generation %}{{ m.content }}{% endgeneration %}", TURN), ["a", "c"]),
}


@pytest.mark.parametrize(("source", "learned"), LEARNED.values(), ids=LEARNED)
def test_the_answers_and_their_end_tokens_are_marked(source, learned):
    assert re.findall(r"\[(.*?)\]", render(source, chat(*"abcd"))) == learned


UNPLACED = {
    "the question in the answer's pass": by_role("", "{{ loop.previtem.content }}<t>{{ m.content }}<e>", ""),
    "each answer twice": loop(TURN) + loop(TURN),
    "an answer left out": loop("{% if m.content != 'b' %}" + TURN + "{% endif %}"),
    "another prompt": loop(TURN, "{% if add_generation_prompt %}<t>bot:{% endif %}"),
    "the next header in this pass": by_role("{{ m.content }}", "A: {{ m.content }} then Q:", ""),
    "an odd ending": loop("<t>{{ m.role }}:{{ m.content }}<e>{{ 'x' if m.content == 'b' }}"),
    "nested tags": "{% generation %}a{% generation %}b{% endgeneration %}{% endgeneration %}",
    "tags in trimmed text": "{% filter trim %}{% generation %} a {% endgeneration %}{% endfilter %}",
}


@pytest.mark.parametrize("source", UNPLACED.values(), ids=UNPLACED)
def test_a_mask_that_cannot_be_placed_is_refused(source):
    with pytest.raises(BadConversation, match="mask cannot be placed"):
        render(source, chat(*"abcd"))


def learned_of(source, messages, **more):
    return re.findall(r"\[(.*?)\]", render(source, messages, **more))


CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}],
}
TOOL_CHAT = [*chat("a"), CALL, {"role": "tool", "content": "r"}, {"role": "assistant", "content": "b"}]
CALLS = "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
SAID = "{{ m.content }}" + CALLS
HEADER = "{% if loop.first or loop.previtem.role != 'tool' %}<t>{{ m.role }}:{% endif %}"
RESULTS = (
    "{% for n in messages[loop.index:loop.index + 1] %}{% if n.role == 'tool' %}<r>{{ n.content }}</r>"
    "{% endif %}{% endfor %}"
)
NEXT_RESULT = "{{ '<r>' + loop.nextitem.content if loop.nextitem and loop.nextitem.role == 'tool' }}"
TOOLS = {
    "no header after a result": loop(HEADER + SAID + "<e>"),
    "results in an inner loop": loop(
        "{% if m.role != 'tool' %}" + HEADER + SAID + "<e>" + RESULTS + "{% endif %}"
    ),
    "results from the next item": loop(
        "{% if m.role != 'tool' %}" + HEADER + SAID + "<e>" + NEXT_RESULT + "{% endif %}"
    ),
    "arguments as JSON text": loop(HEADER + SAID.replace("| tojson", "+ ''") + "<e>"),
    "calls only beside a null": loop(
        HEADER + "{% if m.content is none %}" + CALLS + "{% endif %}{{ m.content or '' }}<e>"
    ),
}


@pytest.mark.parametrize("source", TOOLS.values(), ids=TOOLS)
def test_calls_and_answers_are_learned_and_results_are_not(source):
    assert learned_of(source, TOOL_CHAT) == ['f{"x": 1}^<e>', "b^<e>"]
    assert learned_of(source, TOOL_CHAT, learned=[False, False, False, True]) == ["b^<e>"]


def test_a_result_that_cannot_be_told_from_the_assistants_text_is_refused():
    source = loop("{% if m.role != 'tool' %}<t>{{ m.role }}:" + NEXT_RESULT + SAID + "<e>{% endif %}")
    assert learned_of(source, chat("a", "b")) == ["b^<e>"]
    with pytest.raises(BadConversation, match="a tool message inside"):
        render(source, TOOL_CHAT)


def test_a_closing_token_is_added_only_after_the_assistant_and_whatever_is_learned():
    assert render(NEXT_ROLE, chat(*"abc")) == "^<t>a^<f>[b^<t>]c"
    assert render(NEXT_ROLE, chat(*"ab")) == "^<t>a^<f>[b^<t>]"
    assert render(NEXT_ROLE, chat(*"ab"), learned=[False, False]) == "^<t>a^<f>b^<t>"


def test_only_the_tags_of_learned_turns_count():
    tagged = "{% generation %}{{ m.content }}{% endgeneration %} {% generation %}<e>{% endgeneration %}"
    source = by_role(TURN, tagged)
    assert learned_of(source, chat(*"abcd"), learned=[False, True, False, False]) == ["b", "^<e>"]
    assert learned_of(source, chat(*"abcd"), learned=[False, False, False, True]) == ["d", "^<e>"]
    with pytest.raises(BadConversation, match="unclear which"):
        render("{% generation %}" + loop(TURN) + "{% endgeneration %}", chat(*"ab"), learned=[False, False])


def test_variables_reach_the_template_and_may_change_the_header():
    prompt = PROMPT.replace(":", ":{{ '()' if not think }}")
    source = "{{ note }}" + loop(TURN.replace(":", ":{{ '()' if m.role != 'user' }}"), prompt)
    assert learned_of(source, chat(*"ab"), variables={"think": True}) == ["()b^<e>"]
    assert learned_of(source, chat(*"ab"), variables={"think": False}) == ["b^<e>"]
    for note in "<e>", "<e>" * 20:
        assert render(source, chat(*"ab"), variables={"note": note}).startswith(note + "^<t>user")


def test_a_template_may_need_a_variable():
    source = "{{ facts[0] + '' }}" + loop(TURN)
    assert render(source, chat(*"ab"), variables={"facts": ["x"]}) == "x^<t>user:a^<e> ^<t>assistant:[b^<e>] "
    with pytest.raises(BadConversation, match="'facts' is undefined"):
        render(source, chat(*"ab"))


def test_a_header_may_hold_the_speakers_name():
    source = loop(TURN.replace("m.role", "m.name or m.role"))
    assert learned_of(source, [*chat("a"), {"role": "assistant", "name": "Ann", "content": "b"}]) == ["b^<e>"]


def test_a_default_system_message_before_the_first_answer_is_not_learned():
    source = loop("{{ '<t>system:Hi<e>' if loop.first }}" + TURN)
    assert render(source, chat("a", "b")[1:]) == "^<t>system:Hi^<e>^<t>assistant:[b^<e>] "


def test_a_constant_that_is_set_again_is_not_worked_out():
    source = "{% set x = 'e' %}{% set x = x + 'e' %}{% set y = 'e' %}{{ x + '.' }}{{ '<' + y + '>' }}" + loop(
        TURN
    )
    assert render(source, chat("a")) == "ee.^<e>^<t>user:a^<e> "


def test_only_the_templates_special_tokens_are_marked():
    assert render(loop(TURN), chat("<e>", "<t>")) == "^<t>user:<e>^<e> ^<t>assistant:[<t>^<e>] "
    with pytest.raises(BadConversation, match="together from pieces"):
        render(loop(TURN.replace("<e>", "{{ ['<', 'e>'] | join }}")), chat("a", "b"))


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
