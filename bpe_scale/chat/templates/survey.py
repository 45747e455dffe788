"""Read from sample conversations how a template starts and ends the assistant's turns.

A header is as much of a turn as the generation prompt has too, since the model writes all the rest. The end
token is the first that follows an answer, whether it is in that turn or in the next.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from bpe_scale.chat.marks import Rejected, any_of, shown, unplaced
from bpe_scale.chat.rows.messages import Message
from bpe_scale.chat.templates.probes import SAMPLE_TEXT, sample, texts_of
from bpe_scale.chat.templates.special import SpecialTokens
from bpe_scale.chat.templates.turns import LATER_CALL, NAME, PAUSED, TurnEnding, TurnShape, without_loop_marks

# The later ones are for templates that refuse the earlier ones.
PLAIN = (
    "user assistant user assistant",
    "system user assistant user assistant",
    "user assistant",
    "system user assistant",
)


class _Turn(NamedTuple):
    earlier: list[Message]
    before: str  # the text between the message before and this turn
    opening: str  # the turn up to the message's first text
    suffix: str  # and from its last text on
    after: str  # the text that follows, up to the next message's


class TurnSurvey:
    def __init__(
        self,
        cut: Callable[[list[Message]], list[str]],
        render: Callable[[list[Message], bool], str],
        special: SpecialTokens,
    ) -> None:
        """`cut` is one of the ways of `turns.py`. `render` can add the generation prompt."""
        self._cut, self._render, self._special = cut, render, special
        self._intruders: set[str] = set()
        self._lead, self._answers = self._plain_turns()

    def shape(self) -> TurnShape:
        calls = self._turns("user call tool call tool assistant user assistant")
        calls = calls or self._turns("user call tool assistant")
        last_call = self._turns("user call")
        answer = self._answer_ending()
        call = self._call_ending(answer, calls[0], (last_call or calls)[0]) if calls else answer
        after_user = [*self._answers, *self._turns("user thought"), *last_call]
        headers = {"user": self._headers(after_user + self._turns("user assistant", name=NAME))}
        others = [*calls[1:], *self._turns("user assistant assistant")[1:]]
        for turn in (
            others + self._turns("user call tool assistant")[1:] + self._turns("user call tool thought")[1:]
        ):
            known = headers.setdefault(turn.earlier[-1]["role"], {*headers["user"]})
            known.add(self._other_header(turn, headers["user"]))
        for turn in self._turns("user call tool assistant user call")[2:]:
            headers[LATER_CALL] = {*headers["user"], self._other_header(turn, headers["user"])}
        self._turns("system user assistant user assistant")  # to find intruders
        ordered = {role: sorted(each, key=len, reverse=True) for role, each in headers.items()}
        return TurnShape(ordered, answer, call, self._special.marked, self._intruders)

    def _plain_turns(self) -> tuple[str, list[_Turn]]:
        """The role that the template wants first, if any, and the turns of a plain conversation."""
        rejections = []
        for kinds in PLAIN:
            messages = sample(kinds)
            try:
                cut = self._cut(messages)
            except Rejected as rejection:
                rejections.append(str(rejection).replace("the conversation", "a plain conversation", 1))
                continue
            answers = [message["content"] for message in messages if message["role"] == "assistant"]
            held = [SAMPLE_TEXT.findall(turn) for turn in cut[1::2]]
            if held != [[answer] for answer in answers] or any(a in t for a in answers for t in cut[::2]):
                raise unplaced("the template does not write each answer once, and apart from other messages")
            return "system " if kinds.startswith("system") else "", [*self._read(messages, cut)]
        raise Rejected(rejections[0])

    def _turns(self, kinds: str, **fields: str) -> list[_Turn]:
        """Empty if the template cannot write such a conversation. `fields` go into the last message."""
        messages = sample(kinds if kinds.startswith("system") else self._lead + kinds)
        messages[-1] |= fields
        with suppress(Rejected):
            cut = self._cut(messages)
            own = "".join(text for turn in cut[1::2] for text in PAUSED.split(turn)[::2])
            others = [message for message in messages if message["role"] != "assistant"]
            self._intruders |= {message["role"] for message in others if message["content"] in own}
            if len(cut) // 2 == len(messages) - len(others):
                return [*self._read(messages, cut)]
        return []

    def _read(self, messages: list[Message], cut: list[str]) -> Iterator[_Turn]:
        indices = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        for at, index in zip(range(1, len(cut), 2), indices, strict=True):
            own, *rest = PAUSED.split(cut[at])
            before = without_loop_marks("".join(cut[:at])).rpartition(messages[index - 1]["content"])[2]
            texts = "|".join(texts_of(messages[index]))
            opening, suffix = re.split(texts, own)[0], re.split(texts, own)[-1]
            after = SAMPLE_TEXT.split("".join(rest) + cut[at + 1])[0]
            yield _Turn(messages[:index], before, opening, suffix, after)

    def _prompts(self, turn: _Turn) -> list[str]:
        """What the model is given in this turn's place, and what asking for a prompt adds to the text."""
        plain, prompted = (self._render(turn.earlier, prompt) for prompt in (False, True))
        if plain == prompted and turn.earlier[-1]["role"] == "user":
            return [self._answers[0].opening.lstrip()]  # with no prompt, all before a plain answer is header
        _, found, rest = prompted.rpartition(turn.earlier[-1]["content"] + turn.before.rstrip())
        added = prompted.removeprefix(self._special.shared(prompted, plain))
        return [rest.lstrip(), added.lstrip()] if found else [added.lstrip()]

    def _header(self, opening: str, prompt: str) -> str:
        shared = self._special.shared(opening.lstrip(), prompt)
        return opening[: len(opening) - len(opening.lstrip())] + shared if shared else ""

    def _headers(self, turns: list[_Turn]) -> set[str]:
        """Of turns that follow the user's."""
        question = self._answers[0].after.lstrip()
        named = {turn.opening for turn in turns if NAME in turn.opening}
        openings = [turn.opening for turn in turns if turn.opening not in named]
        for prompt in self._prompts(self._answers[-1]):
            headers = {self._header(opening, prompt) for opening in openings}
            # A prompt may open a thought that a turn lacks or only closes. It may not name another speaker.
            starts = [opening.strip() for opening in openings]
            starts += [start.replace("</", "<", 1) for start in starts]
            agree = any(prompt.startswith(start) or start.startswith(prompt.rstrip()) for start in starts)
            if agree or not any(question.startswith(header.strip()) for header in headers):
                return headers | named
        raise unplaced("the generation prompt is not how the assistant's turn starts")

    def _other_header(self, turn: _Turn, usual: set[str]) -> str:
        """After a tool's result or another answer, a turn may have a header of its own, or none."""
        found = [header for header in usual if header and header in turn.opening]
        if header := max(found, key=len, default=""):
            return turn.opening[: turn.opening.index(header) + len(header)]
        with suppress(Rejected):
            return self._header(turn.opening, self._prompts(turn)[0])
        return ""

    def _answer_ending(self) -> TurnEnding:
        first, last = self._answers[0], self._answers[-1]
        closing, last_closing = self._closing(first.suffix), self._closing(last.suffix)
        suffixes = {first.suffix: closing} if closing else {}
        if last_closing.startswith(closing) and closing:  # the rest closes the whole conversation
            suffixes[last.suffix] = closing
        elif last_closing and not closing.startswith(last_closing):
            suffixes[last.suffix] = last_closing
        tails = [(suffix, len(suffix) - len(kept)) for suffix, kept in suffixes.items()]
        tails.sort(key=lambda tail: -len(tail[0]))
        if closing:
            if last.suffix in suffixes:
                return TurnEnding(tails, _after_space(), "", False)
            closer = self._special.last(closing) or closing
            return TurnEnding(tails, _after_space(closer, self._special.first(last.after)), closer, False)
        turns = [first, last, *self._turns("user assistant system user assistant")[:1]]
        followers = [self._special.first(turn.after) for turn in turns]
        return TurnEnding(tails, _after_space(*followers, *self._special.marked), followers[0], True)

    def _call_ending(self, answer: TurnEnding, first: _Turn, last: _Turn) -> TurnEnding:
        """`first` has a result after it, and `last` ends its conversation."""
        if first.suffix.endswith(tuple(suffix for suffix, _ in answer.suffixes)):
            return answer
        own, following = self._special.last(first.suffix), self._special.first(first.after)
        suffixes = [*answer.suffixes]
        if following and (answer.is_open or not own or following == self._special.last(last.suffix)):
            follower = re.compile(f"{_after_space(following).pattern}|{answer.follower.pattern}")
            return TurnEnding([*suffixes, (following, 0)], follower, following, answer.is_open)
        if own:
            suffix = first.suffix[first.suffix.rindex(own) :]
            closer = "" if self._special.last(last.suffix) == own else own
            return answer._replace(suffixes=[*suffixes, (suffix, len(suffix) - len(own))], closer=closer)
        return answer

    def _closing(self, suffix: str) -> str:
        """Of what follows an answer in its turn, the part up to the end tokens, or else one word."""
        if tokens := re.search(f"{self._special.token}{self._special.token_or_tag}*", suffix):
            return suffix[: tokens.end()]
        if tags := [*re.finditer(f"{self._special.token_or_tag}+", suffix)]:
            holds_next_header = len(self._answers) > 1 and not self._answers[0].after.strip()
            return suffix[: tags[0 if holds_next_header else -1].end()]
        if word := re.fullmatch(r"(\S*)\s*", suffix):
            return word[1]
        raise unplaced(f"the assistant's turn ends with {shown(suffix)}, and no end token")


def _after_space(*tokens: str) -> re.Pattern[str]:
    return re.compile(rf"\s*{any_of(filter(None, tokens))}")
