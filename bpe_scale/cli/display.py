"""Text for the terminal."""

import re
from collections.abc import Mapping

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Spell out the characters that a terminal would obey, so that users' text stays text."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def print_summary(rows: Mapping[str, object]) -> None:
    """A closing summary, one fact a line. A fact that is None is left out."""
    shown = {name: value for name, value in rows.items() if value is not None}
    width = max(map(len, shown))
    for name, value in shown.items():
        text = (
            f"{value:,}" if isinstance(value, int) else f"{value:,.2f}" if isinstance(value, float) else value
        )
        print(f"{name:<{width}}  {printable(str(text))}")
