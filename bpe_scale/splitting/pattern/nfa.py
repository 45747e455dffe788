"""A pattern as an NFA with two kinds of node: one reads a character, the other picks one of two branches.

A node is *viable* at a position in the text if a match can be finished from it there. A backtracking engine
ends up on the first viable branch of each fork, so once viability is known, a match needs no backtracking.

`a+b` is Read(a) -> Fork(back to Read(a) if that is viable, else on) -> Read(b) -> ACCEPT.
"""

from graphlib import TopologicalSorter
from typing import NamedTuple

from bpe_scale.splitting.pattern import syntax
from bpe_scale.splitting.pattern.syntax import Group, Item, Repeat, Tree, UnsupportedSyntax
from bpe_scale.splitting.pattern.unicode import Points

ACCEPT, FAIL = 0, 1  # the nodes that are viable everywhere and nowhere
MAX_NODES = 2000


class Read(NamedTuple):
    points: Points
    then: int


class Fork(NamedTuple):
    """Go to `yes` if `test` is viable, else to `no`. In a plain choice, `test` is `yes` itself."""

    test: int
    yes: int
    no: int


class Nfa:
    """Matches begin at the node `start`."""

    def __init__(self, tree: Tree) -> None:
        self.nodes: list[Read | Fork | None] = [None, None]
        self.start = self._build(tree, ACCEPT)

    def reads(self) -> dict[int, Read]:
        return {number: node for number, node in enumerate(self.nodes) if isinstance(node, Read)}

    def forks(self) -> dict[int, Fork]:
        """Each comes after those that it depends on. No loop is empty, so there is such an order."""
        forks = {number: node for number, node in enumerate(self.nodes) if isinstance(node, Fork)}
        order = TopologicalSorter(forks).static_order()
        return {number: forks[number] for number in order if number in forks}

    def _add(self, node: Read | Fork | None) -> int:
        if len(self.nodes) >= MAX_NODES:
            raise UnsupportedSyntax(f"over {MAX_NODES:,} steps once its repeats are written out")
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _build(self, tree: Tree, then: int) -> int:
        """The node that matches `tree` and goes on to `then`."""
        match tree:
            case Item("$", flags):
                return self._build(syntax.parse(r"(?![^\n])" if "m" in flags else r"(?=\n?\Z)"), then)
            case Item(r"\Z" | r"\z"):
                return self._build(syntax.parse("(?!(?s:.))"), then)
            case Item(text, flags):
                return self._add(Read(syntax.points_of(text, flags), then))
            case Group("(?=" | "(?!" as opener, branches):
                test = self._either(branches, self._own_accept())
                return self._add(Fork(test, then, FAIL) if opener == "(?=" else Fork(test, FAIL, then))
            case Group("(?>", branches):
                return self._atomic(Group("(?:", branches), then)
            case Group(_, branches):
                return self._either(branches, then)
            case Repeat():
                return self._repeat(tree, then)

    def _either(self, branches: list[list[Tree]], then: int) -> int:
        starts = [then] * len(branches)
        for number, nodes in enumerate(branches):
            for node in reversed(nodes):
                starts[number] = self._build(node, starts[number])
        *earlier, start = starts
        for branch in reversed(earlier):
            start = self._add(Fork(branch, branch, start))
        return start

    def _own_accept(self) -> int:
        """An end for a test alone, so that no test is taken for a plain choice."""
        return self._add(Fork(ACCEPT, ACCEPT, FAIL))

    def _repeat(self, repeat: Repeat, then: int) -> int:
        least, most, suffix = syntax.bounds(repeat.text)
        if suffix == "+" and not least == most == 1:  # `regex` drops a repeat of one, even a possessive one
            return self._atomic(Repeat(repeat.body, repeat.text[:-1]), then)

        def choice(again: int) -> Fork:
            return Fork(then, then, again) if suffix == "?" else Fork(again, again, then)

        start = then
        if most is None:
            loop = self._add(None)
            turn = self._build(repeat.body, loop)
            self.nodes[loop] = choice(turn)
            start, least = (turn, least - 1) if least else (loop, 0)
        else:
            for _ in range(most - least):
                start = self._add(choice(self._build(repeat.body, start)))
        for _ in range(least):
            start = self._build(repeat.body, start)
        return start

    def _atomic(self, body: Tree, then: int) -> int:
        """The body branches as if nothing followed: a copy leads on, while the original is tested."""
        end = self._own_accept()
        copies, waiting = {FAIL: FAIL, end: then}, list[int]()

        def copy_of(original: int) -> int:
            if original not in copies:
                copies[original] = self._add(None)
                waiting.append(original)
            return copies[original]

        start = copy_of(self._build(body, end))
        for original in waiting:  # it grows meanwhile
            match self.nodes[original]:
                case Read(points, after):
                    self.nodes[copies[original]] = Read(points, copy_of(after))
                case Fork(test, yes, no):
                    self.nodes[copies[original]] = Fork(test, copy_of(yes), copy_of(no))
        return start
