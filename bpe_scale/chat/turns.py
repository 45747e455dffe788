"""Find what the assistant says, for a template that has no `{% generation %}` tags.

A turn is all that the template writes while its loop is at one of the assistant's messages. That holds
however the template trims a message, or changes it once another follows. A sample conversation shows which
part of a turn is the header, which the model is given, and what follows the end token:

    <|im_start|>assistant\\n    Hello.<|im_end|>    \\n
    header                     learned             tail
"""

import os
import re
from typing import NamedTuple

from bpe_scale.chat.conversations import Message
from bpe_scale.chat.marks import BEGIN, END, TOKEN, BadConversation
from bpe_scale.chat.sandbox import SpecialTokens

REMEDY = "Give a --chat-template with {% generation %} and {% endgeneration %} around what to learn."


class TurnShape(NamedTuple):
    header: str
    endings: list[tuple[str, str]]  # each is the text that closes a turn, and the tail after that
    end_tokens: tuple[str, ...]  # any of them may close a turn of a kind that the sample lacks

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
        roles = [message["role"] for message in messages if message["role"] != "system"]
        if turns != (expected := roles.count("assistant")):
            raise _unplaced(f"the template writes {turns} turns for the assistant's {expected} messages")
        if roles[:1] == ["assistant"] and not self.header:
            raise _unplaced("the assistant speaks first, and no header shows where it starts")
        return "".join(pieces)

    def _start(self, turn: str) -> int:
        """A default system message may come before the header of the first turn."""
        if not turn.startswith(self.header) and turn.count(self.header) != 1:
            raise _unplaced(f"a turn of the assistant does not start with {_shown(self.header)}")
        return turn.index(self.header) + len(self.header)

    def _stop(self, turn: str) -> int:
        for closing, tail in self.endings:
            if turn.endswith(closing + tail):
                return len(turn) - len(tail)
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
    header = turns[0][1].partition(answers[0])[0]
    plain, prompted = map(_without_turn_marks, prompts)
    if plain != prompted:  # the model writes all that follows the generation prompt
        start = len(_without_turn_marks(rendered[: turns[-1].start()]))
        header = turns[-1][1].partition(answers[-1])[0]
        if not _without_turn_marks(rendered).startswith(prompted):
            start = prompted.rfind(texts[-2])  # the turns before it have changed
            between = _without_turn_marks(rendered[: turns[-1].start()]).rpartition(texts[-2])[2]
            if not prompted.startswith(texts[-2] + between, start):
                raise _unplaced("the generation prompt is not how the assistant's turn starts")
            start += len(texts[-2] + between)
        common = os.path.commonprefix([header, prompted[start:]])  # noqa: RUF071
        if common not in (header, prompted[start:]):
            raise _unplaced("the generation prompt is not how the assistant's turn starts")
        header = common
    endings = [
        _ending(turn[1].partition(text)[2], special) for turn, text in zip(turns, answers, strict=True)
    ]
    if not all(closing for closing, _ in endings) and special.pattern.search(rendered, turns[0].end()):
        raise _unplaced("the template writes the token that ends the assistant's turn outside that turn")
    endings.sort(key=lambda ending: -len("".join(ending)))
    return TurnShape(header if header.strip() else "", endings, (*(mark + text for text in special.texts),))


def _ending(suffix: str, special: SpecialTokens) -> tuple[str, str]:
    """What follows an answer in its turn, cut after the first special token or else after one word."""
    if token := special.pattern.search(suffix):
        return suffix[: token.end()], suffix[token.end() :]
    if word := re.fullmatch(r"(\S*)(\s*)", suffix):
        return word[1], word[2]
    raise _unplaced(f"the assistant's turn ends with {_shown(suffix)}, and no end token")


def _without_turn_marks(text: str) -> str:
    return text.replace(BEGIN, "").replace(END, "")


def _shown(text: str) -> str:
    return repr(text.replace(TOKEN, "")[:60])


def _unplaced(cause: str) -> BadConversation:
    return BadConversation(f"the loss mask cannot be placed: {cause}. {REMEDY}")
