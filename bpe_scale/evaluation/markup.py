"""HTML in which every string is text, unless `tag` made it."""

from collections.abc import Iterable
from html import escape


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
