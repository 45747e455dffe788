"""The marks in a rendered conversation. With [ for BEGIN, ] for END and ^ for TOKEN:

    ^<|im_start|>user Say <|im_end|>.^<|im_end|> ^<|im_start|>assistant [No.^<|im_end|>]

The model learns what lies between BEGIN and END. TOKEN stands before each special token that the template
wrote, so the one that the user spelled stays text. Each mark is a lone surrogate, and so a byte that UTF-8
never uses. No message can hold one.

Four more marks show where the template's loops are, and are gone before the text is encoded.
"""

import re
from collections.abc import Iterable

BEGIN, END, TOKEN = "\udcfd", "\udcfe", "\udcff"
BEGIN_BYTE, END_BYTE, TOKEN_BYTE = MARK_BYTES = b"\xfd\xfe\xff"
TURN, OTHER = "\udcfc", "\udcfb"  # a pass of the loop over the messages starts: the assistant's, or not
PAUSE, RESUME = "\udcfa", "\udcf9"  # an inner loop comes to another role's message, and leaves it
REMEDY = "Give a --chat-template with {% generation %} and {% endgeneration %} around what to learn."


def unmarked(text: str) -> str:
    return text.replace(BEGIN, "").replace(END, "").replace(TOKEN, "")


def any_of(texts: Iterable[str]) -> str:
    """A pattern for the first of the texts that matches. Without texts, it matches nothing."""
    return f"(?:{'|'.join(map(re.escape, texts)) or '(?!)'})"


class BadConversation(Exception):
    """The message is a cause in lower case and a remedy, to follow the record's place."""


class Rejected(BadConversation):
    """The template itself raised an error."""


def unplaced(cause: str, remedy: str = REMEDY) -> BadConversation:
    return BadConversation(f"the loss mask cannot be placed: {cause}. {remedy}")


def shown(text: str) -> str:
    return repr(unmarked(text)[:60])
