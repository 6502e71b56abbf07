"""A pattern for sums and products, however they are ordered and bracketed."""

from collections.abc import Iterator, Sequence

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Captures, Op, Pattern, Rest, Search
from graphrewrite.core.vocabulary import mismatch

MOST_TERMS = 16
"""A longer sum is only taken apart this far, so that matching takes linear time."""


class Terms(Op):
    """A tree of nodes of one associative and commutative kind, whose leaves fit these patterns in any order.

    A last Rest takes the leaves that remain. A partial sum that has other users is a leaf.
    """

    def __init__(self, kind: type[Parameters], *terms: Pattern | str) -> None:
        super().__init__(kind, *terms)
        self.depth += (MOST_TERMS if self.tail else len(self.operands)) - 2

    def check_operand_count(self, count: int) -> None:
        """Any number will do."""

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        if not isinstance(value.node, self.kinds):
            if search.explain:
                search.miss(captures, mismatch(value.node, self.label))
            return
        if search.explain:
            search.miss({**captures, value.node: False}, f"{value.node} has too few terms that nothing else uses")
        for leaves, inner in self._cuts(list(search.graph.operands(value.node)), 0, [value.node], search):
            yield from self._assign(leaves, 0, dict.fromkeys(inner, False) | captures, search)

    def _cuts(
        self, leaves: list[Value], start: int, inner: list[Parameters], search: Search
    ) -> Iterator[tuple[list[Value], list[Parameters]]]:
        """Each way to open leaves from `start` on until there is one for each pattern. With a Rest, all are opened."""
        graph = search.graph
        for place in range(start, len(leaves) * (len(leaves) < (MOST_TERMS if self.tail else len(self.operands)))):
            leaf = leaves[place]
            if isinstance(leaf.node, self.kinds) and not leaf.qtype and len(graph.uses(leaf)) == 1:
                opened = [*leaves[:place], *graph.operands(leaf.node), *leaves[place + 1 :]]
                yield from self._cuts(opened, place, [*inner, leaf.node], search)
                if self.tail:
                    return
        if len(leaves) >= len(self.operands):
            yield leaves, inner

    def _assign(self, leaves: list[Value], done: int, captures: Captures, search: Search) -> Iterator[Captures]:
        if done == len(self.operands):
            yield from self.tail.match_all(leaves, captures, search) if isinstance(self.tail, Rest) else [captures]
            return
        for place, leaf in enumerate(leaves):
            if leaf not in leaves[:place]:
                for bound in self.operands[done].match(leaf, captures, search):
                    yield from self._assign([*leaves[:place], *leaves[place + 1 :]], done + 1, bound, search)

    def admits_node(self, kind: type[Parameters], operands: Sequence[type[Parameters]]) -> bool:
        return self.admits(kind)
