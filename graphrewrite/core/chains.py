"""Patterns that capture nodes as functions of one operand: several in a row, or one among constants."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Capture, Captures, Kinds, Op, Pattern, Rest, Search, roots_of
from graphrewrite.core.vocabulary import mismatch


class Link(NamedTuple):
    """A node in a chain, and the port through which the chain enters it."""

    node: Parameters
    operands: tuple[Value, ...]
    port: int

    @property
    def x(self) -> Value:
        return self.operands[self.port]

    def __call__(self, x: Value) -> Value:
        return self.node(*self.operands[: self.port], x, *self.operands[self.port + 1 :])


def replayed(links: Sequence[Link], x: Value) -> Value:
    """The draft of a chain's nodes on another value."""
    for link in reversed(links):
        x = link(x)
    return x


class Varying(Rest):
    """All of a node's operands, of which only one is no constant, and fits the pattern.

    `name` captures the node as a Link, which applies it to another value in that operand's place.
    """

    def __init__(self, each: Pattern | str, name: str = "_") -> None:
        super().__init__(each)
        self.name = name
        self.value_names |= Capture(name).names

    def match_all(self, values: Sequence[Value], captures: Captures, search: Search) -> Iterator[Captures]:
        ports = [port for port, value in enumerate(values) if value.data is None]
        if len(ports) != 1:
            search.miss(captures, f"{len(ports)} operands are no constants")
            return
        # Its node is the latest that was matched with these operands.
        nodes = (key for key in reversed(captures) if isinstance(key, Parameters))
        node = next(key for key in nodes if set(values).issubset(search.graph.operands(key)))
        link = Link(node, operands := search.graph.operands(node), operands.index(values[ports[0]]))
        for bound in self.each.match(link.x, captures, search):
            yield {**bound, self.name: link}

    def admits(self, kind: type[Parameters]) -> bool:
        return True


class Chain(Op):
    """From `least` to `most` nodes of these kinds in a row after `start`, each the first operand of the next.

    `name` captures their Links, last one first. A subclass may choose another `entry`, and a `summary` to capture.
    """

    def __init__(self, kinds: Kinds, start: Pattern | str, name: str, least: int = 0, most: int = 1) -> None:
        super().__init__(kinds, start, Rest(), name=name)
        self.start, self.least, self.most = self.operands[0], least, most
        self.depth = most + self.start.depth

    def entry(self, result: Value, operands: tuple[Value, ...]) -> int | None:
        """The port through which the chain enters this result's node, if it does."""
        return 0 if result.port == 0 else None

    def summary(self, links: Sequence[Link]) -> Any:
        return tuple(links)

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        links: list[Link] = []
        while True:
            if len(links) >= self.least:
                for bound in self.start.match(value, captures, search):
                    yield {**bound, self.name: partial(self.summary, tuple(links))}
            if len(links) == self.most:
                return
            operands = search.graph.operands(value.node) if isinstance(value.node, self.kinds) else ()
            if not operands or (port := self.entry(value, operands)) is None:
                if search.explain and len(links) < self.least:
                    search.miss(captures, self.objection(value.node))
                return
            links.append(Link(value.node, operands, port))
            captures, value = {value.node: False, **captures}, operands[port]

    def objection(self, node: Parameters) -> str:
        return mismatch(node, self.label)

    def admits(self, kind: type[Parameters]) -> bool:
        return issubclass(kind, self.kinds) or (self.least == 0 and self.start.admits(kind))

    def admits_node(self, kind: type[Parameters], operands: Sequence[type[Parameters]]) -> bool:
        if self.least == 0 and any(op.admits_node(kind, operands) for op in roots_of(self.start)):
            return True
        return issubclass(kind, self.kinds) and any(
            self.start.admits(source) or (self.most > 1 and issubclass(source, self.kinds))
            for source in self.entering(operands)
        )

    def entering(self, operands: Sequence[type[Parameters]]) -> Sequence[type[Parameters]]:
        """Given the classes of the nodes that feed a link, those through which the chain might enter it."""
        return operands[:1]
