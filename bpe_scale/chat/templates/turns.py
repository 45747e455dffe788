"""Cut a rendered conversation at the assistant's turns, and mark what the model learns of each.

A turn is all that the template writes for one of the assistant's messages. A cut is a list of strings in
which the turns have the odd indices. Within a turn, text for other roles lies between PAUSE and RESUME.
All from the end of the header to the token that stops the turn is learned:

    <|im_start|>assistant\\n    Hello.<|im_end|>    \\n
    header                     learned             tail

`survey.py` finds a template's headers and endings.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from bpe_scale.chat.marks import BEGIN, END, OTHER, PAUSE, RESUME, TURN, Rejected, shown, unplaced
from bpe_scale.chat.rows.messages import Message
from bpe_scale.chat.templates.probes import RenderMessages, texts_of

PAUSED = re.compile(f"{PAUSE}([^{RESUME}]*){RESUME}")  # split by it, others' texts have the odd indices
NAME = "769919"  # in a header, it stands for the message's name
LATER_CALL = "user, and then a call"  # some templates give a header only to a conversation's first call


def without_loop_marks(text: str) -> str:
    return text.replace(OTHER, "").replace(TURN, "").replace(PAUSE, "").replace(RESUME, "")


def cut_at_passes(rendered: str) -> list[str]:
    """By the marks of the loop over the messages. That holds however a template trims or rewrites them."""
    first, *rest = rendered.split(TURN)
    cut = [without_loop_marks(first)]
    for text in rest:
        turn, _, after = text.partition(OTHER)
        after = without_loop_marks(after) if OTHER in after or RESUME in after else after
        if RESUME in turn:
            texts = PAUSED.split(turn)
            turn = "".join(
                PAUSE + text + RESUME if index % 2 and text.strip() else text
                for index, text in enumerate(map(without_loop_marks, texts))
            ).replace(RESUME + PAUSE, "")
        if turn and not turn.isspace():
            cut += turn, after
        else:
            cut[-1] += turn + after
    return cut


class PrefixCutter:
    """Finds turns by rendering each start of a conversation, for a template whose loops do not show them."""

    def __init__(
        self, render: RenderMessages, shared: Callable[[str, str], str], samples: Iterable[list[Message]]
    ) -> None:
        """`shared` gives the start that two texts have in common."""
        tails = {""}
        for messages in samples:
            for count in range(1, len(messages)):
                with suppress(Rejected):
                    start = render(messages[:count])
                    tail = start.removeprefix(shared(start, render(messages)))
                    if not any(text in tail for message in messages for text in texts_of(message)):
                        tails.add(tail)
        self._tails = sorted(tails, key=len)  # what the template writes only at the very end

    def cut(self, messages: list[Message], render: RenderMessages) -> list[str]:
        whole, edges = render(messages), [0]
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                edges += (
                    self._length(render(messages[:count]), whole) if count else 0
                    for count in (index, index + 1)
                )
        edges.append(len(whole))
        if edges != sorted(edges):
            raise unplaced("the template does not write the messages in their order")
        return [whole[start:stop] for start, stop in pairwise(edges)]

    def _length(self, start: str, whole: str) -> int:
        for tail in self._tails:
            if start.endswith(tail) and whole.startswith(start.removesuffix(tail)):
                return len(start) - len(tail)
        raise unplaced("the template changes a message once another follows, and its loops show no turns")


def keep_tagged(rendered: str, learned: list[bool]) -> str:
    """Keep the `{% generation %}` spans of some turns. A span counts for the last turn that began."""
    first, *rest = cut_at_passes(rendered)
    turns = [turn + after for turn, after in zip(rest[::2], rest[1::2], strict=True)]
    if len(turns) != len(learned) or BEGIN in first or any(t.count(BEGIN) != t.count(END) for t in turns):
        raise unplaced(
            "some turns are not to be learned, and it is unclear which {% generation %} tags are theirs",
            "Put the tags inside the template's loop over the messages.",
        )
    kept = (
        t if keep else t.replace(BEGIN, "").replace(END, "") for t, keep in zip(turns, learned, strict=True)
    )
    return without_loop_marks(first + "".join(kept))


class TurnEnding(NamedTuple):
    """How turns of one kind end."""

    suffixes: list[tuple[str, int]]  # a turn's last text if that has an end token, and the length of its tail
    follower: re.Pattern[str]  # else the end token may be the first text after the turn
    closer: str  # the token to add, if the template leaves the last turn without one
    is_open: bool  # the template puts no end token in such a turn


class TurnShape(NamedTuple):
    headers: dict[str, list[str]]  # by the role that spoke before or LATER_CALL, and the longest first
    answer: TurnEnding
    call: TurnEnding
    end_tokens: tuple[str, ...]  # any of them may close a turn of a kind that the samples lack
    intruders: set[str]  # the other roles whose messages would pass for the assistant's text

    def mark(self, cut: list[str], messages: list[Message], learned: Sequence[bool] | None) -> str:
        """Returns the whole text, with BEGIN and END."""
        if self.intruders and (roles := self.intruders.intersection(each["role"] for each in messages)):
            raise unplaced(f"the template writes a {min(roles)} message inside the assistant's turn")
        indices = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if len(cut) // 2 != (count := len(indices)):
            indices = [i for i in indices if messages[i].get("content") or messages[i].get("tool_calls")]
            if len(cut) // 2 != len(indices):
                raise unplaced(
                    f"the template writes {len(cut) // 2} turns for the assistant's {count} messages"
                )
        marked = [cut[0]]
        for index, turn, after in zip(indices, cut[1::2], cut[2::2], strict=True):
            begin, end = (BEGIN, END) if learned is None or learned[index] else ("", "")
            ending = self.call if messages[index].get("tool_calls") else self.answer
            is_last, is_whole = index == len(messages) - 1, PAUSE not in turn
            texts = [turn, after] if is_whole else [*PAUSED.split(turn), after]
            start = self._start(texts[0], messages, index)
            for own, other in zip(texts[::2], texts[1::2], strict=True):
                if is_whole or own.strip():
                    stop, added = self._stop(own, other, ending, is_last, is_whole)
                    text = own + other + added
                    stop = max(start, stop)
                    marked += text[:start], begin, text[start:stop], end, text[stop:]
                else:
                    marked += own, other
                start = 0
        return "".join(marked)

    def _start(self, turn: str, messages: list[Message], index: int) -> int:
        before = messages[index - 1]["role"] if index else "system"
        headers = self.headers.get(before) or self.headers["user"]
        if before == "user" and messages[index].get("tool_calls"):
            headers = self.headers.get(LATER_CALL, headers)
        if name := messages[index].get("name"):
            headers = [header.replace(NAME, str(name)) for header in headers]
        if before == "system" and all(message["role"] == "system" for message in messages[:index]):
            headers = [header for header in headers if header and NAME not in header]
            if not headers:
                raise unplaced("the assistant speaks first, and no header shows where it starts")
        for header in headers:
            if turn.startswith(header):
                return len(header)
        for header in headers:  # a default system message may come before the header of the first turn
            if turn.count(header) == 1:
                return turn.index(header) + len(header)
        raise unplaced(f"a turn of the assistant does not start with {shown(headers[-1])}")

    def _stop(
        self, own: str, after: str, ending: TurnEnding, is_last: bool, is_whole: bool
    ) -> tuple[int, str]:
        """Where the learned text stops in `own + after`, and the token that must be added to them."""
        for suffix, tail in ending.suffixes:
            if own.endswith(suffix):
                return len(own) - tail, ""
        if follower := ending.follower.match(after):
            return len(own) + follower.end(), ""
        if is_last and ending.closer:
            if after.strip():
                raise unplaced(f"the last turn has no end token, and {shown(after)} follows it")
            return len(own + after + ending.closer), ending.closer
        if own.rstrip().endswith(self.end_tokens):
            return len(own.rstrip()), ""
        if ending.is_open or not is_whole:
            return len(own), ""
        raise unplaced(f"a turn of the assistant ends with {shown(own[-30:])}, and no end token")
