"""One chat template, tried on sample conversations and then ready to render any with its marks."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from bpe_scale.chat.marks import BEGIN, END, BadConversation, Rejected, unmarked, unplaced
from bpe_scale.chat.rows.conversations import Conversation
from bpe_scale.chat.rows.messages import Message
from bpe_scale.chat.templates import probes
from bpe_scale.chat.templates.forms import find_forms
from bpe_scale.chat.templates.sandbox import CompiledTemplate
from bpe_scale.chat.templates.special import SpecialTokens
from bpe_scale.chat.templates.survey import PLAIN, TurnSurvey
from bpe_scale.chat.templates.turns import (
    PrefixCutter,
    TurnShape,
    cut_at_passes,
    keep_tagged,
    without_loop_marks,
)
from bpe_scale.forks import lazy

_PAIRED = re.compile(f"(?:{BEGIN}{END})*")
_SPAN_MARKS = re.compile(f"[{BEGIN}{END}]")
_SAMPLES = *PLAIN[:2], "user call tool assistant"
_GIVEN = {"messages", "tools", "documents", "add_generation_prompt"}
MOST_VARIANTS = 64
LONGEST_SWITCH = 24  # a variable's text up to this length is a setting, such as "high"

Variables = Mapping[str, Any]
NOTHING: Variables = {}


class ChatTemplate:
    def __init__(self, source: str, tokens: Mapping[str, str], special: SpecialTokens, now: datetime) -> None:
        """`tokens` are variables such as bos_token. Raises BadConversation if no conversation could work."""
        self._compiled = CompiledTemplate(source, special, now)
        self._variants = lru_cache(MOST_VARIANTS)(partial(_Variant, self._compiled, tokens))
        try:
            self._variants("{}", False).check()
        except Rejected:
            # It may want tools, or a variable that only the conversations bring.
            if self._compiled.inputs() <= {*_GIVEN, *tokens}:
                self._variants("{}", True).check()

    def render(self, conversation: Conversation) -> str:
        """The text of `apply_chat_template`, with marks, and an end token if the last turn has none."""
        switches, given = self._arguments(conversation)
        try:
            return self._variants(switches, "tools" in given).render(conversation, given)
        except BadConversation:
            if given.keys() <= {"tools"}:
                raise
        every = json.dumps({**conversation.variables})  # the samples may need the other variables too
        return self._variants(every, "tools" in given).render(conversation, given)

    def plain(self, conversation: Conversation) -> str:
        """The text of `apply_chat_template`, with no marks. Raises Rejected."""
        switches, given = self._arguments(conversation)
        return self._variants(switches, "tools" in given).run(conversation.messages, given, marking=False)

    def _arguments(self, conversation: Conversation) -> tuple[str, dict[str, Any]]:
        """The variables that choose a variant, as JSON, and the texts and lists that any row may change."""
        switches: dict[str, Any] = {}
        given: dict[str, Any] = {}
        for name, value in conversation.variables.items():
            if name in self._compiled.names:
                is_text = (
                    isinstance(value, str) and len(value) > LONGEST_SWITCH and not name.endswith("_token")
                )
                (given if is_text or isinstance(value, list | dict) else switches)[name] = value
        if conversation.tools:
            given["tools"] = conversation.tools
        return json.dumps(switches) if switches else "{}", given


class _Variant:
    """A template with one set of variables, and with tools or without. Either may change a turn's shape."""

    def __init__(self, compiled: CompiledTemplate, tokens: Variables, switches: str, has_tools: bool) -> None:
        self._compiled, self._special = compiled, compiled.special
        self._variables = {**tokens, "documents": None, **json.loads(switches)}
        self._marked_variables = {
            name: self._special.mark(value) if name.endswith("_token") and isinstance(value, str) else value
            for name, value in self._variables.items()
        }
        self._tools = probes.TOOLS if has_tools else None
        if not has_tools and not self._takes_a_sample(None) and self._takes_a_sample([]):
            self._tools = []  # some templates loop over the tools unasked
        self._forms = find_forms(partial(self._run, marking=False))
        self._is_sound = all(map(self._marks_are_sound, _SAMPLES))

    def check(self) -> None:
        """Raise the reason, if no conversation can work."""
        if not self._is_sound:
            raise BadConversation(
                "it puts special tokens together from pieces or takes them apart, so they cannot be told "
                "from a message's text. Write each one whole, or pass --parse-special."
            )
        needs_prefixes = not self._compiled.has_generation and not isinstance(self._pass_shape, TurnShape)
        if needs_prefixes and not isinstance(self._prefix_shape, TurnShape):
            _usable(self._pass_shape)

    def render(self, conversation: Conversation, given: Variables) -> str:
        """`given` are the tools and variables of this conversation alone."""
        self.check()
        messages, learned = conversation.messages, conversation.learned
        rendered = self.run(messages, given)
        if self._compiled.has_generation:
            return self._by_tags(rendered, conversation, given)
        try:
            return _usable(self._pass_shape).mark(cut_at_passes(rendered), messages, learned)
        except BadConversation:
            with suppress(BadConversation):
                shape = _usable(self._prefix_shape)
                return shape.mark(
                    self._prefixes.cut(messages, partial(self._text, given=given)), messages, learned
                )
            raise

    def run(self, messages: list[Message], given: Variables = NOTHING, marking: bool = True) -> str:
        messages = [*map(self._forms.fit, messages)]
        try:
            return self._run(messages, given, marking)
        except Rejected:
            if all("content" in message for message in messages):
                raise
        return self.run([{**each, "content": each.get("content", "")} for each in messages], given, marking)

    def _run(self, messages: list[Message], given: Variables = NOTHING, marking: bool = True) -> str:
        variables = self._marked_variables if marking else self._variables
        usual = {"messages": messages, "tools": self._tools, "add_generation_prompt": False}
        return self._compiled.render({**variables, **usual, **given}, marking)

    def _text(self, messages: list[Message], prompt: bool = False, given: Variables = NOTHING) -> str:
        return without_loop_marks(self.run(messages, {**given, "add_generation_prompt": prompt}))

    def _takes_a_sample(self, tools: list[Any] | None) -> bool:
        for kinds in PLAIN:
            with suppress(Rejected):
                self._run(probes.sample(kinds), {"tools": tools}, marking=False)
                return True
        return False

    def _by_tags(self, rendered: str, conversation: Conversation, given: Variables) -> str:
        messages, learned = conversation.messages, conversation.learned
        text = without_loop_marks(rendered)
        if not _PAIRED.fullmatch("".join(_SPAN_MARKS.findall(text))) or (
            self._compiled.captures_marks and unmarked(text) != self.run(messages, given, marking=False)
        ):
            raise unplaced(
                "the template nests its {% generation %} tags, or changes their text afterwards",
                "Put the tags around the finished text.",
            )
        if learned is None:
            return text
        turns = [keep for keep, each in zip(learned, messages, strict=True) if each["role"] == "assistant"]
        return text if all(turns) else keep_tagged(rendered, turns)

    def _marks_are_sound(self, kinds: str) -> bool:
        """Marks must leave the text as it is, and each of the template's special tokens must have one."""
        try:
            plain = self.run(probes.sample(kinds), marking=False)
            marked = _SPAN_MARKS.sub("", self._text(probes.sample(kinds)))
        except Rejected:
            return True
        others = [value for name, value in self._variables.items() if not name.endswith("_token")]
        if self._special.pattern.search(json.dumps(others, ensure_ascii=False)):
            return unmarked(marked) == plain  # as in a message, what a variable spells stays text
        return marked == self._special.mark(plain) or self._compiled.captures_marks

    @lazy
    def _prefixes(self) -> PrefixCutter:
        return PrefixCutter(self._text, self._special.shared, map(probes.sample, _SAMPLES))

    @lazy
    def _pass_shape(self) -> TurnShape | BadConversation:
        return self._survey(lambda messages: cut_at_passes(self.run(messages)))

    @lazy
    def _prefix_shape(self) -> TurnShape | BadConversation:
        return self._survey(lambda messages: self._prefixes.cut(messages, self._text))

    def _survey(self, cut: Callable[[list[Message]], list[str]]) -> TurnShape | BadConversation:
        try:
            return TurnSurvey(cut, self._text, self._special).shape()
        except BadConversation as fault:
            return fault


def _usable(shape: TurnShape | BadConversation) -> TurnShape:
    if isinstance(shape, BadConversation):
        raise type(shape)(str(shape))
    return shape
