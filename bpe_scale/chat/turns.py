"""Find what the assistant says, for a template that has no `{% generation %}` tags.

A turn is all that the template writes while its loop is at one of the assistant's messages. That holds
however the template trims a message, or changes it once another follows. A sample conversation shows which
part of a turn is the header, which the model is given, and what follows the end token:

    <|im_start|>assistant\\n    Hello.<|im_end|>    \\n
    header                     learned             tail
"""

import re
from collections.abc import Container
from typing import NamedTuple

from bpe_scale.chat.conversations import Message
from bpe_scale.chat.marks import BEGIN, END, TOKEN, BadConversation
from bpe_scale.chat.sandbox import SpecialTokens

REMEDY = "Give a --chat-template with {% generation %} and {% endgeneration %} around what to learn."


class TurnShape(NamedTuple):
    headers: list[str]  # the longest first; a template may open the last turn in a way of its own
    endings: list[tuple[str, int]]  # what follows an answer in its turn, and the length of the tail in that
    end_tokens: tuple[str, ...]  # any of them may close a turn of a kind that the sample lacks
    intruders: Container[str] = ()  # the other roles whose messages would lie inside those turns

    def narrow(self, rendered: str, messages: list[Message]) -> str:
        """Move the marks from around each turn to around what the model learns of it."""
        before, *rest = rendered.split(BEGIN)
        pieces, turns = [before.replace(END, "")], 0
        for piece in rest:
            turn, _, after = piece.partition(END)
            if turn:
                start, stop = self._start(turn), self._stop(turn)
                pieces += turn[:start], BEGIN, turn[start:stop], END, turn[stop:]
                turns += 1
            pieces.append(after.replace(END, ""))
        if role := next((each["role"] for each in messages if each["role"] in self.intruders), None):
            raise _unplaced(f"the template writes a {role} message inside the assistant's turn")
        roles = [message["role"] for message in messages if message["role"] != "system"]
        if turns != (expected := roles.count("assistant")):
            raise _unplaced(f"the template writes {turns} turns for the assistant's {expected} messages")
        if roles[:1] == ["assistant"] and not all(self.headers):
            raise _unplaced("the assistant speaks first, and no header shows where it starts")
        return "".join(pieces)

    def _start(self, turn: str) -> int:
        """A default system message may come before the header of the first turn."""
        for header in self.headers:
            if turn.startswith(header):
                return len(header)
        for header in self.headers:
            if turn.count(header) == 1:
                return turn.index(header) + len(header)
        raise _unplaced(f"a turn of the assistant does not start with {_shown(self.headers[-1])}")

    def _stop(self, turn: str) -> int:
        for ending, tail in self.endings:
            if turn.endswith(ending):
                return len(turn) - tail
        if not turn.rstrip().endswith(self.end_tokens):
            raise _unplaced(f"a turn of the assistant ends with {_shown(turn[-30:])}, and no end token")
        return len(turn.rstrip())


def find_shape(
    sample: list[Message], rendered: str, prompts: tuple[str, str], special: SpecialTokens, mark: str
) -> TurnShape:
    """`prompts` has the sample without its last answer, rendered without and with a generation prompt.

    `mark` is what stands before the template's special tokens.
    """
    texts = [message["content"] for message in sample]
    answers = [message["content"] for message in sample if message["role"] == "assistant"]
    turns = [*re.finditer(f"{BEGIN}([^{END}]+)", rendered)]
    held = [[text for text in texts for _ in range(turn[1].count(text))] for turn in turns]
    if held != [[answer] for answer in answers]:
        raise _unplaced("the template does not write each message in one pass of a loop over the messages")
    openings, _, suffixes = zip(
        *(t[1].partition(a) for t, a in zip(turns, answers, strict=True)), strict=True
    )
    plain, prompted = map(_without_turn_marks, prompts)
    headers = {*openings}
    if plain != prompted:  # the model writes all that follows the generation prompt
        between = _without_turn_marks(rendered[: turns[-1].start()]).rpartition(texts[-2])[2]
        _, found, prompt = prompted.rpartition(texts[-2] + between)
        headers = {min(prompt, opening, key=len) for opening in openings}
        if not found or not all(prompt.startswith(each) or each.startswith(prompt) for each in openings):
            raise _unplaced("the generation prompt is not how the assistant's turn starts")
    closings = [_closing(suffix, special) for suffix in suffixes]
    if not all(closings) and special.pattern.search(rendered, turns[0].end()):
        raise _unplaced("the template writes the token that ends the assistant's turn outside that turn")
    # What only the last turn has after its end token closes the whole conversation.
    closings = [closings[0] if closing.startswith(closings[0]) else closing for closing in closings]
    endings = {suffix: len(suffix) - len(closing) for suffix, closing in zip(suffixes, closings, strict=True)}
    return TurnShape(
        sorted({header if header.strip() else "" for header in headers}, key=len, reverse=True),
        sorted(endings.items(), key=lambda ending: -len(ending[0])),
        tuple(mark + text for text in special.texts),
    )


def _closing(suffix: str, special: SpecialTokens) -> str:
    """Of what follows an answer in its turn, the part up to the end tokens, or else one word."""
    if tokens := re.search(f"(?:{TOKEN}?(?:{special.pattern.pattern}))+", suffix):
        return suffix[: tokens.end()]
    if word := re.fullmatch(r"(\S*)\s*", suffix):
        return word[1]
    raise _unplaced(f"the assistant's turn ends with {_shown(suffix)}, and no end token")


def _without_turn_marks(text: str) -> str:
    return text.replace(BEGIN, "").replace(END, "")


def _shown(text: str) -> str:
    return repr(text.replace(TOKEN, "")[:60])


def _unplaced(cause: str) -> BadConversation:
    return BadConversation(f"the loss mask cannot be placed: {cause}. {REMEDY}")
