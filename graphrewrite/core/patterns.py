"""The pattern language. A pattern describes a value, and how it was computed.

"x"                             any value, captured as x; used twice, it must be the same value ("_" captures nothing)
Const("c")                      a constant
Op(AddParameters, "x", "y")     a node of this class or trait, with these operands; commutative ones match either way
AnyOf(first, second)            alternatives; what only the other one captures is None
Through(Op(Cast..., inner))     that node, or just its first operand
Maybe("bias")                   a last operand that may be absent
Rest("others")                  all remaining operands, as a tuple; with a pattern, each capture becomes a tuple

`notation.py` reads the same patterns from text.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphrewrite.core.errors import MatcherError
from graphrewrite.core.foreign import attributes_of, is_foreign
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import ConstantParameters
from graphrewrite.core.vocabulary import mismatch

Captures: TypeAlias = dict[Any, Any]
"""What names have captured. It also maps each matched node to whether it may have other users.

A capture that is costly to compute may be a `partial`, which is called only once the whole pattern fits.
"""
Kinds: TypeAlias = type[Parameters] | tuple[type[Parameters], ...]


WIRING: dict[str, Callable[[NNGraph, Parameters], Any]] = {
    "operands": NNGraph.operands,
    "results": NNGraph.results,
    "qrec": NNGraph.qrec,
    "used": lambda graph, node: tuple([value.port for value in graph.results(node) if graph.uses(value)]),
}
"""What a pattern can capture of any node as if it were an attribute."""


class Each(tuple[Any, ...]):
    """What a name captured in each of several operands or siblings."""


class Search:
    """One attempt to match. If asked to explain, it keeps the miss that got furthest, perhaps `through` a node."""

    def __init__(self, graph: NNGraph, explain: bool = False, through: Parameters | None = None) -> None:
        self.graph, self.explain, self.through = graph, explain, through
        self.closest_miss = ""
        self.progress = -1
        self.may_change = False
        """Set by a miss that a change outside the pattern may undo."""

    def miss(self, captures: Captures, reason: str, decisive: bool = False) -> None:
        """A `decisive` one takes the place of another that got as far."""
        if len(captures) + decisive > self.progress and (self.through is None or self.through in captures):
            self.progress, self.closest_miss = len(captures), reason


class Pattern:
    node_names: frozenset[str] = frozenset()
    value_names: frozenset[str] = frozenset()
    depth = 0
    """How many nodes deep it looks."""
    looks_around = False
    """Whether it captures something that a change anywhere in the graph may alter."""

    def take_in(self, parts: Sequence["Pattern"]) -> None:
        """Adds the names, the depth and the reach of the patterns that it is made of."""
        self.node_names = self.node_names.union(*(part.node_names for part in parts))
        self.value_names = self.value_names.union(*(part.value_names for part in parts))
        self.depth = max((part.depth for part in parts), default=0)
        self.looks_around = any(part.looks_around for part in parts)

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

    def __repr__(self) -> str:
        return self.name

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        if self.name == "_" or (earlier := captures.get(self.name)) is value:
            yield captures
        elif earlier is None or (type(earlier) is Each and all(each is value for each in earlier)):
            yield {**captures, self.name: value}
        elif search.explain:
            other = repr(earlier.name) if isinstance(earlier, Value) else earlier
            search.miss(captures, f"{self.name} can't be both {other} and {value.name!r}")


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


class Number(Const):
    """A constant that equals these numbers in its own precision. One number stands for all of its elements."""

    def __init__(self, numbers: Any) -> None:
        super().__init__()
        try:
            self.numbers = np.asarray(numbers, np.float64)
        except ValueError as error:
            raise MatcherError(f"{numbers!r} can't be part of a pattern") from error

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        if (data := value.data) is not None and data.size and self.numbers.shape in ((), data.shape):
            real = value.qtype.dequantize(data) if value.qtype else data
            if (real == (self.numbers.astype(real.dtype) if real.dtype.kind == "f" else self.numbers)).all():
                yield captures
                return
        if search.explain:
            search.miss(captures, f"{value.name!r} is not the constant {self.numbers.tolist()}")


class Op(Pattern):
    """A result of a node. With no operands given, any will do.

    `name` captures the node and `result` the value. `where` may test the node. A node inside a match must have no
    users outside it, unless it is `shared`. `attributes` holds a setting or a Capture for some of the node's, or
    for its WIRING. `port` says which result it is.
    """

    def __init__(
        self,
        kinds: Kinds,
        *operands: Pattern | str,
        name: str = "_",
        result: str = "_",
        where: Callable[[Any], object] | None = None,
        shared: bool = False,
        attributes: Mapping[str, Any] | None = None,
        port: int | None = None,
        label: str = "",
    ) -> None:
        self.kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        if not all(isinstance(kind, type) and issubclass(kind, Parameters) for kind in self.kinds):
            raise MatcherError(f"Op takes an operator's class first, not {kinds!r}")
        patterns = [as_pattern(operand) for operand in operands or [Rest()]]
        self.tail = patterns.pop() if isinstance(patterns[-1], Rest | Maybe) else None
        if any(isinstance(pattern, Rest | Maybe) for pattern in patterns):
            raise MatcherError("only an Op's last operand can be Rest or Maybe")
        if not self.tail:
            self.check_operand_count(len(patterns))
        self.operands = tuple(patterns)
        self.name, self.result, self.where, self.shared = name, Capture(result), where, shared
        self.attributes, self.port = dict(attributes or {}), port
        self.label = label or " or ".join(kind.__name__.removesuffix("Parameters") for kind in self.kinds)
        self.node_names = _names(name)
        captured = list(_captures_in(tuple(self.attributes.values())))
        self.take_in([*patterns, *filter(None, [self.tail]), self.result, *captured])
        if both := self.node_names & self.value_names:
            raise MatcherError(f"{min(both)} names both a node and a value")
        self.depth += 1
        self.looks_around |= "used" in self.attributes

    def check_operand_count(self, count: int) -> None:
        if not any(may_take(kind, count) for kind in self.kinds):
            raise MatcherError(f"{self.kinds[0].__name__} can't have {count} operands")

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        node = value.node
        is_wanted = isinstance(node, self.kinds) and (self.where is None or self.where(node))
        if not is_wanted or (self.port is not None and value.port != self.port):
            if search.explain:
                self._explain_miss(value, bool(is_wanted), captures, search)
            return
        if self.name != "_" and captures.get(self.name, node) is not node:
            if search.explain:
                search.miss(captures, f"{self.name} can't be both {captures[self.name]} and {node}")
            return
        operands = search.graph.operands(node)
        if not self._takes(len(operands)):
            if search.explain:
                search.miss({**captures, node: False}, f"{node} has {len(operands)} operands")
            return
        captures = {**captures, node: self.shared or captures.get(node, False)}
        if self.name != "_":
            captures[self.name] = node
        if self.attributes and not self._bind_attributes(node, captures, search):
            return
        is_bound = self.result.name == "_" or captures.setdefault(self.result.name, value) is value
        for bound in (captures,) if is_bound else self.result.match(value, captures, search):
            yield from self._match_operands(operands, 0, bound, search)
            if node.commutative and len(operands) == 2 and operands[0] is not operands[1]:
                yield from self._match_operands(operands[::-1], 0, bound, search)

    def _explain_miss(self, value: Value, is_wanted: bool, captures: Captures, search: Search) -> None:
        node = value.node
        names = {cls.__name__.removesuffix("Parameters") for cls in type(node).__mro__} - {""}
        if is_wanted:
            search.miss(captures, f"{value.name!r} is result {value.port} of {node}, not {self.port}")
        elif not names.isdisjoint(self.label.split(" or ")):
            search.miss({**captures, node: False}, f"{node} has other attributes")
        else:
            search.miss(captures, mismatch(node, self.label or "an operator that it takes"))

    def _bind_attributes(self, node: Parameters, captures: Captures, search: Search) -> bool:
        for name, wanted in self.attributes.items():
            if name in WIRING:
                found = WIRING[name](search.graph, node)
            else:
                found = attributes_of(node).get(name) if is_foreign(node) else getattr(node, name, None)
            wanted = _filled_in(wanted, found, captures)
            if not (wanted is found or _agrees(found, wanted)):
                if search.explain:
                    search.miss(captures, f"{node} has {name}={found!r}, not {wanted!r}")
                return False
        return True

    def _match_operands(
        self, values: Sequence[Value], port: int, captures: Captures, search: Search
    ) -> Iterator[Captures]:
        """It is no generator itself, since each level of those slows every match."""
        if port < len(self.operands):
            fits = self.operands[port].match(values[port], captures, search)
            if port + 1 == len(values) and not self.tail:
                return fits
            return (whole for bound in fits for whole in self._match_operands(values, port + 1, bound, search))
        if isinstance(self.tail, Rest):
            return self.tail.match_all(values[port:], captures, search)
        return self.tail.match(values[port], captures, search) if self.tail and port < len(values) else iter([captures])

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
    """Matches what any of the choices does. What only the others capture is None."""

    def __init__(self, *choices: Pattern | str) -> None:
        self.choices = tuple(map(as_pattern, choices))
        self.take_in(self.choices)

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        for choice in self.choices:
            yield from choice.match(value, captures, search)

    def admits(self, kind: type[Parameters]) -> bool:
        return any(choice.admits(kind) for choice in self.choices)


class Around(AnyOf):
    """A pattern that adds a capture or a condition to another."""

    def __init__(self, inner: Pattern | str) -> None:
        super().__init__(inner)
        self.inner = self.choices[0]


class Named(Around):
    """Also captures the value."""

    def __init__(self, inner: Pattern | str, name: str) -> None:
        super().__init__(inner)
        self.capture = Capture(name)
        self.value_names |= self.capture.names

    def match(self, value: Value, captures: Captures, search: Search) -> Iterator[Captures]:
        for bound in self.capture.match(value, captures, search):
            yield from self.inner.match(value, bound, search)


class Through(AnyOf):
    """An optional node: the Op, or else its first operand."""

    def __init__(self, op: Op) -> None:
        if not (isinstance(op, Op) and op.operands):
            raise MatcherError("Through takes an Op with an operand")
        super().__init__(op, op.operands[0])


class Maybe(AnyOf):
    """A last operand that may be absent. Its captures are None then."""


class Rest(Pattern):
    """All remaining operands. A name that stands nowhere else captures a tuple, with an entry for each of them."""

    def __init__(self, each: Pattern | str = "_") -> None:
        self.each = as_pattern(each)
        self.take_in([self.each])

    def match_all(self, values: Sequence[Value], captures: Captures, search: Search) -> Iterator[Captures]:
        outer = {name: captures[name] for name in self.names if name in captures}
        if type(self.each) is Capture and not outer:
            yield captures | dict.fromkeys(self.names, Each(values))
            return
        if any(type(found) is Each and len(found) != len(values) for found in outer.values()):
            search.miss(captures, f"{min(outer)} stands for different numbers of operands")
            return
        fits = []
        for place, value in enumerate(values):
            given = {name: found[place] if type(found) is Each else found for name, found in outer.items()}
            if (fit := next(self.each.match(value, given, search), None)) is None:
                if search.explain:
                    search.miss(captures, f"operand {value.name!r} doesn't fit")
                return
            fits.append(fit)
        yield gathered(captures, fits, self.names)

    def admits(self, kind: type[Parameters]) -> bool:
        return self.each.admits(kind)


def gathered(captures: Captures, fits: Sequence[Captures], names: Iterable[str]) -> Captures:
    """The captures with the nodes of several fits, and a tuple for each of these names that is new."""
    found = {key: shared for fit in fits for key, shared in fit.items() if not isinstance(key, str)}
    for name in names:
        if name not in captures:
            entries = Each([fit.get(name) for fit in fits])
            is_lazy = partial in map(type, entries)
            found[name] = partial(_all_computed, entries) if is_lazy else entries
    return captures | found


def computed(capture: Any) -> Any:
    return capture() if type(capture) is partial else capture


def _all_computed(captures: Each) -> Each:
    return Each(map(computed, captures))


def outside_user(graph: NNGraph, captures: Captures, roots: Collection[Parameters]) -> str:
    """Names an inner node that isn't `shared` and its user outside the match. Empty if there is none."""
    for node, shared in captures.items():
        if shared is False and not isinstance(node, str) and node not in roots:
            for user in graph.successors(node):
                if user not in captures:
                    return f"{node} is also used by {user}"
    return ""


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


def _captures_in(setting: Any) -> Iterator[Capture]:
    if isinstance(setting, Capture):
        yield setting
    for entry in setting if isinstance(setting, tuple) else ():
        yield from _captures_in(entry)


def _filled_in(wanted: Any, found: Any, captures: Captures) -> Any:
    """A setting in which each name has given way to what it captured earlier, or else now."""
    if isinstance(wanted, Capture):
        return found if wanted.name == "_" else captures.setdefault(wanted.name, found)
    if isinstance(wanted, tuple) and isinstance(found, tuple) and len(wanted) == len(found):
        return tuple([_filled_in(*pair, captures) for pair in zip(wanted, found, strict=True)])
    return wanted


def _agrees(found: Any, wanted: Any) -> bool:
    """Floats agree in single precision, in which files hold them. One number stands for each entry of a tuple."""
    if isinstance(found, tuple) and isinstance(wanted, tuple | list):
        return len(found) == len(wanted) and all(map(_agrees, found, wanted))
    if isinstance(found, tuple):
        return all(_agrees(each, wanted) for each in found)
    if isinstance(wanted, str) and not isinstance(found, str):
        return wanted == (found.name if isinstance(found, Enum) else str(found))
    if isinstance(found, float) and isinstance(wanted, int | float):
        with np.errstate(over="ignore"):
            return bool(np.float32(found) == np.float32(wanted))
    return np.array_equal(found, wanted) if isinstance(found, np.ndarray) else bool(found == wanted)


def may_take(kind: type[Parameters], count: int) -> bool:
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
