"""The pattern language. A pattern describes a value, and how it was computed.

"x"                             any value, captured as x; used twice, it must be the same value ("_" captures nothing)
Const("c")                      a constant
Op(AddParameters, "x", "y")     a node of this class or trait, with these operands; commutative ones match either way
AnyOf(first, second)            alternatives; what only the other one captures is None
Through(Op(Cast..., inner))     that node, or just its first operand
Maybe("bias")                   a last operand that may be absent
Rest("others")                  all remaining operands, as a tuple; with a pattern, each capture becomes a tuple
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from graphrewrite.core.errors import MatcherError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import ConstantParameters

Captures: TypeAlias = dict[Any, Any]
"""What names have captured. It also maps each matched node to whether it may have other users.

A capture that is costly to compute may be a `partial`, which is called only once the whole pattern fits.
"""
Kinds: TypeAlias = type[Parameters] | tuple[type[Parameters], ...]


class Search:
    """One attempt to match. If asked to explain, it keeps the miss that got furthest."""

    def __init__(self, graph: NNGraph, explain: bool = False) -> None:
        self.graph = graph
        self.explain = explain
        self.closest_miss = ""
        self._progress = -1

    def miss(self, captures: Captures, reason: str) -> None:
        if len(captures) > self._progress:
            self._progress, self.closest_miss = len(captures), reason


class Pattern:
    node_names: frozenset[str] = frozenset()
    value_names: frozenset[str] = frozenset()
    depth = 0
    """How many nodes deep it looks."""

    @property
    def names(self) -> frozenset[str]:
        return self.node_names | self.value_names

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        """Each way in which the value fits, as the captures so far with this pattern's added."""
        raise NotImplementedError

    def admits(self, kind: type[Parameters]) -> bool:
        """Whether a result of such a node could fit. The engine's index is built from this."""
        return True


class Capture(Pattern):
    def __init__(self, name: str) -> None:
        self.name = name
        self.value_names = _names(name)

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        if self.name == "_" or (earlier := captures.get(self.name)) is value:
            yield captures
        elif earlier is None:
            yield {**captures, self.name: value}
        elif search.explain:
            search.miss(captures, f"{self.name} can't be both {earlier.name!r} and {value.name!r}")


class Const(Capture):
    """A constant, whose array is the captured value's `array`. `where` may test that array."""

    def __init__(self, name: str = "_", where: Callable[[Any], object] | None = None) -> None:
        super().__init__(name)
        self.where = where

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        if (data := value.data) is not None and (self.where is None or self.where(data)):
            yield from super().match(value, captures, search)
        elif search.explain:
            search.miss(captures, f"{value.name!r} " + ("is not a constant" if data is None else "has another value"))

    def admits(self, kind: type[Parameters]) -> bool:
        return kind is ConstantParameters


class Op(Pattern):
    """A result of a node. With no operands given, any will do.

    `name` captures the node and `result` the value. `where` may test the node. A node inside a match must have no
    users outside it, unless it is `shared`.
    """

    def __init__(
        self,
        kinds: Kinds,
        *operands: Pattern | str,
        name: str = "_",
        result: str = "_",
        where: Callable[[Any], object] | None = None,
        shared: bool = False,
    ) -> None:
        self.kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        if not all(isinstance(kind, type) and issubclass(kind, Parameters) for kind in self.kinds):
            raise MatcherError(f"Op takes an operator's class first, not {kinds!r}")
        patterns = [as_pattern(operand) for operand in operands or [Rest()]]
        self.tail = patterns.pop() if isinstance(patterns[-1], Rest | Maybe) else None
        if any(isinstance(pattern, Rest | Maybe) for pattern in patterns):
            raise MatcherError("only an Op's last operand can be Rest or Maybe")
        if not (self.tail or any(_may_take(kind, len(patterns)) for kind in self.kinds)):
            raise MatcherError(f"{self.kinds[0].__name__} can't have {len(patterns)} operands")
        self.operands = tuple(patterns)
        self.name, self.result, self.where, self.shared = name, Capture(result), where, shared
        parts = [*patterns, *filter(None, [self.tail])]
        self.node_names = _names(name).union(*(part.node_names for part in parts))
        self.value_names = self.result.names.union(*(part.value_names for part in parts))
        if both := self.node_names & self.value_names:
            raise MatcherError(f"{min(both)} names both a node and a value")
        self.depth = 1 + max((part.depth for part in parts), default=0)

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        node = value.node
        if not isinstance(node, self.kinds) or not (self.where is None or self.where(node)):
            if search.explain:
                wanted = " or ".join(kind.__name__.removesuffix("Parameters") for kind in self.kinds)
                search.miss(
                    captures, f"{node} " + ("has other attributes" if self.admits(type(node)) else f"is not {wanted}")
                )
            return
        if self.name != "_" and captures.get(self.name, node) is not node:
            if search.explain:
                search.miss(captures, f"{self.name} can't be both {captures[self.name]} and {node}")
            return
        operands = search.graph.operands(node)
        if not self._takes(len(operands)):
            if search.explain:
                search.miss(captures, f"{node} has {len(operands)} operands")
            return
        captures = {**captures, node: self.shared or captures.get(node, False)}
        if self.name != "_":
            captures[self.name] = node
        for bound in self.result.match(value, captures, search):
            yield from self._match_operands(operands, 0, bound, search)
            if node.commutative and len(operands) == 2 and operands[0] is not operands[1]:
                yield from self._match_operands(operands[::-1], 0, bound, search)

    def _match_operands(
        self, values: Sequence[Value], port: int, captures: Captures, search: Search
    ) -> Iterator[Captures]:
        if port < len(self.operands):
            for bound in self.operands[port].match(values[port], captures, search):
                yield from self._match_operands(values, port + 1, bound, search)
        elif isinstance(self.tail, Rest):
            yield from self.tail.match_all(values[port:], captures, search)
        elif self.tail and port < len(values):
            yield from self.tail.match(values[port], captures, search)
        else:
            yield captures

    def _takes(self, count: int) -> bool:
        extra = count - len(self.operands)
        return extra == 0 or (extra > 0 and isinstance(self.tail, Rest)) or (extra == 1 and self.tail is not None)

    def admits(self, kind: type[Parameters]) -> bool:
        return issubclass(kind, self.kinds)

    def admits_node(self, kind: type[Parameters], operands: Sequence[type[Parameters]]) -> bool:
        """Whether such a node, with operands from such nodes in this order, could fit."""
        patterns = [*self.operands, *[self.tail or Pattern()] * (len(operands) - len(self.operands))]
        fits = self.admits(kind) and self._takes(len(operands))
        return fits and all(pattern.admits(source) for pattern, source in zip(patterns, operands, strict=True))


class AnyOf(Pattern):
    def __init__(self, *choices: Pattern | str) -> None:
        self.choices = tuple(map(as_pattern, choices))
        self.node_names = frozenset().union(*(choice.node_names for choice in self.choices))
        self.value_names = frozenset().union(*(choice.value_names for choice in self.choices))
        self.depth = max(choice.depth for choice in self.choices)

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        for choice in self.choices:
            yield from choice.match(value, captures, search)

    def admits(self, kind: type[Parameters]) -> bool:
        return any(choice.admits(kind) for choice in self.choices)


class Through(AnyOf):
    """An optional node: the Op, or else its first operand."""

    def __init__(self, op: Op) -> None:
        if not (isinstance(op, Op) and op.operands):
            raise MatcherError("Through takes an Op with an operand")
        super().__init__(op, op.operands[0])


class Maybe(AnyOf):
    """A last operand that may be absent. Its captures are None then."""


class Rest(Pattern):
    """All remaining operands. Each name in the pattern captures a tuple, with an entry for each of them."""

    def __init__(self, each: Pattern | str = "_") -> None:
        self.each = as_pattern(each)
        self.node_names, self.value_names, self.depth = self.each.node_names, self.each.value_names, self.each.depth

    def match_all(self, values: Sequence[Value], captures: Captures, search: Search) -> Iterator[Captures]:
        if type(self.each) is Capture:
            yield captures | dict.fromkeys(self.names, tuple(values))
            return
        fits = []
        for value in values:
            if (fit := next(self.each.match(value, {}, search), None)) is None:
                if search.explain:
                    search.miss(captures, f"operand {value.name!r} doesn't fit")
                return
            fits.append(fit)
        nodes = {key: shared for fit in fits for key, shared in fit.items() if not isinstance(key, str)}
        yield captures | nodes | {name: tuple([fit.get(name) for fit in fits]) for name in self.names}

    def admits(self, kind: type[Parameters]) -> bool:
        return self.each.admits(kind)


def as_pattern(operand: Pattern | str) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if isinstance(operand, str):
        return Capture(operand)
    raise MatcherError(f"an operand is a pattern or a name, not {operand!r}")


def roots_of(pattern: Pattern) -> list[Op]:
    """The Ops that a matcher's pattern may end in."""
    if isinstance(pattern, Op):
        return [pattern]
    if isinstance(pattern, AnyOf):
        return [root for choice in pattern.choices for root in roots_of(choice)]
    raise MatcherError("a pattern is an Op, or AnyOf several")


def _may_take(kind: type[Parameters], count: int) -> bool:
    """Whether the signatures of an operator's methods allow so many operands."""
    for method in (kind.infer, getattr(kind, "result_shape", kind.infer)):
        try:
            inspect.signature(method).bind(kind, *range(count))
        except TypeError:
            return False
    return True


def _names(name: str) -> frozenset[str]:
    if not (isinstance(name, str) and name.isidentifier()) or name == "graph":
        raise MatcherError(f"{name!r} can't name a capture")
    return frozenset({name} - {"_"})
