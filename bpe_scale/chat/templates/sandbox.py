"""Compile a chat template in Jinja's sandbox, with what transformers gives it, so that it writes `marks`.

Marks are added to the template's syntax tree and never to a message, so they do not change what it decides.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from bpe_scale.chat.marks import BEGIN, END, OTHER, PAUSE, RESUME, TURN, BadConversation, Rejected, unmarked
from bpe_scale.chat.templates.special import SpecialTokens

CAPTURING = nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock  # their output is a value
JOINING = nodes.Output, nodes.Add, nodes.Concat, nodes.Mod, nodes.Getattr
_DICT_ATTRIBUTES = frozenset(dir(dict))


class CompiledTemplate:
    """A template in two forms: plain, as transformers runs it, and writing marks."""

    def __init__(self, source: str, special: SpecialTokens, now: datetime) -> None:
        self.special, self._source = special, source
        environment = _Environment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters |= {"tojson": _to_json, "turn mark": _turn_mark, "pause mark": _pause_mark}
        environment.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": lambda f: now.strftime(f),
        }
        try:
            tree = environment.parse(source)
            self.names = {node.name for node in tree.find_all(nodes.Name)}  # of all its variables
            self.has_generation = bool(_generations(tree))  # then BEGIN and END are at those tags
            # The template may work on text that holds those marks, as in `macro() | trim`.
            self.captures_marks = any(map(_generations, tree.find_all(CAPTURING)))
            _add_marks(tree, special)
            tree.set_environment(environment)
            self._marking = environment.from_string(tree)
            self._plain = environment.from_string(source)
        except TemplateSyntaxError as error:
            raise BadConversation(
                f"line {error.lineno} is not valid: {error.message!r}. Repair it."
            ) from None
        except (SyntaxError, RecursionError) as error:
            raise BadConversation(f"Jinja cannot compile it: {error}. Repair it.") from None

    def inputs(self) -> set[str]:
        """The variables that it reads without setting them."""
        return meta.find_undeclared_variables(self._plain.environment.parse(self._source))

    def render(self, variables: Mapping[str, Any], marking: bool) -> str:
        try:
            text = (self._marking if marking else self._plain).render(variables)
        except MemoryError:
            raise
        except Exception as error:
            cause = unmarked(str(error))[:300]
            raise Rejected(f"the template rejects the conversation: {cause!r}. Repair one of them.") from None
        return self.special.settle(text)


def _add_marks(tree: nodes.Template, special: SpecialTokens) -> None:
    _fold_constants(tree)
    for parent in [*tree.find_all(nodes.Node)]:
        for node in parent.iter_child_nodes():
            if isinstance(node, nodes.TemplateData):
                node.data = special.mark(node.data, is_joined=True)
            elif isinstance(node, nodes.Const) and isinstance(node.value, str):
                node.value = special.mark(node.value, isinstance(parent, JOINING))
    for block in _generations(tree):
        block.body = [_writing(nodes.Const(BEGIN)), *block.body, _writing(nodes.Const(END))]
    tree.body = [*_with_loops_marked(tree.body)]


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


def _with_loops_marked(body: list[nodes.Node], is_inner: bool = False) -> Iterator[nodes.Node]:
    """Each pass of an outermost loop starts with a mark, and so does the text after that loop.

    So do those of a loop within it that looks at roles, as one does that gathers the results of calls.
    """
    for node in body:
        yield node
        if isinstance(node, nodes.For):
            item = _item(node)
            if item and any(node.find_all(nodes.Output)) and (not is_inner or _reads_roles(node)):
                if not is_inner:
                    node.body = [*_with_loops_marked(node.body, is_inner=True)]
                mark = "pause mark" if is_inner else "turn mark"
                node.body.insert(0, _writing(nodes.Filter(item, mark, [], [], None, None)))
                yield _writing(nodes.Const(RESUME if is_inner else OTHER))
            elif is_inner:
                node.body = [*_with_loops_marked(node.body, is_inner)]
        elif isinstance(node, nodes.If):
            for branch in (node, *node.elif_):
                branch.body = [*_with_loops_marked(branch.body, is_inner)]
            node.else_ = [*_with_loops_marked(node.else_, is_inner)]


def _item(loop: nodes.For) -> nodes.Expr | None:
    """What a pass is about: the loop's variable, or `messages[i]` where that is an index."""
    if not isinstance(loop.target, nodes.Name) or loop.recursive:
        return None
    name = nodes.Name(loop.target.name, "load")
    if isinstance(loop.iter, nodes.Call) and loop.iter.node == nodes.Name("range", "load"):
        for lookup in loop.find_all(nodes.Getitem):
            if lookup.arg == name and isinstance(lookup.node, nodes.Name):
                items = nodes.Name(lookup.node.name, "load")
                or_empty = nodes.Filter(items, "default", [nodes.List([])], [], None, None)
                return nodes.Getitem(or_empty, name, "load")
    return name


def _reads_roles(loop: nodes.For) -> bool:
    by_attribute = any(node.attr == "role" for node in loop.find_all(nodes.Getattr))
    return by_attribute or any(node.value == "role" for node in loop.find_all(nodes.Const))


def _writing(value: nodes.Expr) -> nodes.Node:
    return nodes.Output([value]).set_lineno(1)


def _turn_mark(item: Any) -> str:
    return TURN if isinstance(item, dict) and item.get("role") == "assistant" else OTHER


def _pause_mark(item: Any) -> str:
    return PAUSE if isinstance(item, dict) and item.get("role", "assistant") != "assistant" else RESUME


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


def _fold_constants(tree: nodes.Template) -> None:
    """Work out the texts that a template builds from constants, so that a special token among them is whole.

    A name is a constant from the top-level `set` that gives it a text, if nothing else sets it:
    {% set suffix = ':v2' %}{% set eos = '<|end{}|>'.format(suffix) %}
    """
    times_set = Counter(name.name for name in tree.find_all(nodes.Name) if name.ctx != "load")
    known: dict[str, str] = {}
    for statement in tree.body:
        match _ConstantFolder().visit(statement, known):
            case nodes.Assign(target=nodes.Name(name=name), node=nodes.Const(value=str(text))):
                if times_set[name] == 1:
                    known[name] = text


class _ConstantFolder(NodeTransformer):
    def generic_visit(self, node: nodes.Node, known: dict[str, str]) -> nodes.Node:
        """Only a plain {} is filled in, since other fields can reach attributes outside the sandbox."""
        match super().generic_visit(node, known):
            case nodes.Name(name=name) if name in known:
                return nodes.Const(known[name], lineno=node.lineno)
            case nodes.Add() | nodes.Concat():
                texts = [getattr(operand, "value", None) for operand in node.iter_child_nodes()]
                if all(isinstance(text, str) for text in texts):
                    return nodes.Const("".join(map(str, texts)), lineno=node.lineno)
            case nodes.Call(
                node=nodes.Getattr(node=nodes.Const(value=str(form)), attr="format"),
                args=[nodes.Const(value=str(text))],
            ) if "{}" in form and form.count("{") == form.count("}") == 1:
                return nodes.Const(form.replace("{}", text), lineno=node.lineno)
        return node
