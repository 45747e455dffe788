"""Find the special tokens and the tags in a template's own text, and mark the special ones."""

import re
from collections.abc import Iterable
from itertools import takewhile

from bpe_scale.chat.marks import TOKEN, any_of

_ROLE = re.compile("system|developer|user|assistant|tool|ipython|observation", re.IGNORECASE)
_TAG = r"<\|[^<>\n]+\|>|<[^<>\s]+>|\[/?[A-Z_]+\]"  # what passes for a token where the tokenizer has none


class SpecialTokens:
    def __init__(self, texts: Iterable[str], parse_special: bool = False) -> None:
        """With `parse_special`, a message's tokens count as the template's do, so the mark is empty."""
        texts, self._mark = sorted(texts, key=len, reverse=True), "" if parse_special else TOKEN
        self.marked = tuple(self._mark + text for text in texts)
        self.pattern = re.compile(any_of(texts))
        self.token = f"{TOKEN}?{self.pattern.pattern}"
        self.token_or_tag = f"(?:{self.token}|{_TAG})"
        # Some templates put a token together, as in '<|' + message.role + '|>'. Only a role's may be.
        roles = {text: found.start() for text in texts if (found := _ROLE.search(text))}
        heads = any_of(sorted({text[:at] for text, at in roles.items() if at}))
        self._head = re.compile(rf"{heads}(?=\Z|%s|\{{)")
        self._unfinished = re.compile(f"{TOKEN * 2}(?=({any_of(roles)})?)")

    def mark(self, text: str, is_joined: bool = False) -> str:
        """A token's head at the end of text that is joined to more gets two marks, for `settle`."""
        text = self.pattern.sub(self._mark + r"\g<0>", text)
        return self._head.sub(self._mark * 2 + r"\g<0>", text) if is_joined else text

    def settle(self, rendered: str) -> str:
        """Keep one mark where a head became a role's token, and none where it did not."""
        return self._unfinished.sub(lambda found: TOKEN if found[1] else "", rendered)

    def shared(self, one: str, other: str) -> str:
        """The start that two texts have in common, in whole tokens, tags and words."""
        units = re.compile(rf"(?s){self.token_or_tag}|[^\W\d]+|\d+|.")
        pairs = zip(units.findall(one), units.findall(other), strict=False)
        return "".join(ours for ours, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def first(self, text: str) -> str:
        """The token or tag that a text starts with, white space aside, or else ""."""
        return found[1] if (found := re.match(rf"\s*({self.token_or_tag})", text)) else ""

    def last(self, text: str) -> str:
        found = re.findall(self.token_or_tag, text)
        return found[-1] if found and text.rstrip().endswith(found[-1]) else ""
