"""Tokens and names as text that shows all that they hold, and HTML in which every string stays text."""

import unicodedata
from collections.abc import Iterable
from html import escape

_HIDDEN = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, format characters, surrogates, line breaks


def spelled_out(text: str, keep: str = "") -> str:
    r"""Escape what has no shape, as \n or \u202e. A byte that "surrogateescape" kept becomes \xe4."""
    return "".join(
        _escape(letter) if unicodedata.category(letter) in _HIDDEN and letter not in keep else letter
        for letter in text
    )


def token_text(token: bytes) -> str:
    """A backslash is doubled, so that no two tokens have the same text."""
    return spelled_out(token.replace(b"\\", b"\\\\").decode("utf-8", "surrogateescape"))


def _escape(letter: str) -> str:
    code = ord(letter)
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if 0x80 <= code <= 0xFF else ascii(letter)[1:-1]


class Markup(str):
    """HTML that is safe as it stands. Any string operation gives a plain `str` again."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """An element. `name` may carry classes, as in "td.best"; in an attribute's name, _ stands for -."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    listed = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    content = "".join(part if isinstance(part, Markup) else escape(part) for part in parts)
    return Markup(f"<{name}{listed}>{content}</{name}>")
