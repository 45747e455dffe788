"""Compile a chat template in Jinja's sandbox, with what transformers gives it, so that it writes `marks`.

Marks are added to the template's syntax tree and never to a message, so they do not change what it decides.
"""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from bpe_scale.chat.marks import BEGIN, END, TOKEN

ROLE = re.compile("system|developer|user|assistant|tool|ipython|observation", re.IGNORECASE)
CAPTURING = nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock  # their output is a value
JOINING = nodes.Output, nodes.Add, nodes.Concat, nodes.Mod, nodes.Getattr
NEVER = "(?!)"
_DICT_ATTRIBUTES = frozenset(dir(dict))


class SpecialTokens:
    """Marks the special tokens in a template's own text."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = tuple(sorted(texts, key=len, reverse=True))
        self.pattern = re.compile("|".join(map(re.escape, self.texts)) or NEVER)
        # Some templates put a token together, as in '<|' + message.role + '|>'. Only a role's may be.
        roles = {text: found.start() for text in self.texts if (found := ROLE.search(text))}
        heads = "|".join(sorted({re.escape(text[:at]) for text, at in roles.items() if at})) or NEVER
        self._head = re.compile(rf"(?:{heads})(?=\Z|%s|\{{)")
        self._unfinished = re.compile(f"{TOKEN * 2}(?=({'|'.join(map(re.escape, roles)) or NEVER})?)")

    def mark(self, text: str, is_joined: bool = False) -> str:
        """A token's head at the end of text that is joined to more gets two marks, for `settle`."""
        text = self.pattern.sub(TOKEN + r"\g<0>", text)
        return self._head.sub(TOKEN * 2 + r"\g<0>", text) if is_joined else text

    def settle(self, rendered: str) -> str:
        """Keep one mark where a head became a role's token, and none where it did not."""
        return self._unfinished.sub(lambda found: TOKEN if found[1] else "", rendered)


class Compiled(NamedTuple):
    plain: Template  # as transformers runs it
    marking: Template
    has_generation: bool  # then BEGIN and END are at those tags, else around each of the assistant's turns
    captures_marks: bool  # the template may work on text that holds them, as in `macro() | trim`


def compile_template(source: str, special: SpecialTokens | None, now: datetime) -> Compiled:
    """With `special`, the template's special tokens are marked."""
    environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    environment.filters |= {"tojson": _to_json, "turn mark": _turn_mark}
    environment.globals |= {"raise_exception": _raise_exception, "strftime_now": lambda f: now.strftime(f)}
    tree = environment.parse(source)
    if special:
        for parent in [*tree.find_all(nodes.Node)]:
            for node in parent.iter_child_nodes():
                if isinstance(node, nodes.TemplateData):
                    node.data = special.mark(node.data, is_joined=True)
                elif isinstance(node, nodes.Const) and isinstance(node.value, str):
                    node.value = special.mark(node.value, isinstance(parent, JOINING))
    captures = any(_generations(node) for node in tree.find_all(CAPTURING))
    for block in (generations := _generations(tree)):
        block.body = [_writing(nodes.Const(BEGIN)), *block.body, _writing(nodes.Const(END))]
    if not generations:
        tree.body = [*_with_turns_marked(tree.body)]
    tree.set_environment(environment)
    marking = environment.from_string(tree)
    return Compiled(environment.from_string(source), marking, bool(generations), captures)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`message.role` is a key. The sandbox finds that out only after an attribute has failed."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def make_globals(self, d: Any) -> Any:
        """A plain dict, since every rendering copies it, and a ChainMap is slow to copy."""
        return {**self.globals, **(d or {})}


class _Generation(Extension):
    """`{% generation %}` is a scope of its own. Jinja's own tags never make a bare Scope."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _generations(tree: nodes.Node) -> list[nodes.Scope]:
    scopes = tree.find_all(nodes.Scope)  # {% autoescape %} makes one around a modifier
    return [s for s in scopes if not (s.body and isinstance(s.body[0], nodes.ScopedEvalContextModifier))]


def _with_turns_marked(body: list[nodes.Node]) -> Iterator[nodes.Node]:
    """Each pass of an outermost loop starts with a mark, and so does the text after that loop."""
    for node in body:
        yield node
        if isinstance(node, nodes.For):
            if isinstance(node.target, nodes.Name) and not node.recursive:
                item = nodes.Name(node.target.name, "load")
                node.body.insert(0, _writing(nodes.Filter(item, "turn mark", [], [], None, None)))
                yield _writing(nodes.Const(END))
        elif isinstance(node, nodes.If):
            for branch in (node, *node.elif_):
                branch.body = [*_with_turns_marked(branch.body)]
            node.else_ = [*_with_turns_marked(node.else_)]


def _writing(value: nodes.Expr) -> nodes.Node:
    return nodes.Output([value]).set_lineno(1)


def _turn_mark(item: Any) -> str:
    return END + BEGIN if isinstance(item, dict) and item.get("role") == "assistant" else END


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter sorts keys and escapes for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
