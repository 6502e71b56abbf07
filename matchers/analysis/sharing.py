"""How many nodes use each constant. Equal constants count as one, transposed or not, since files store them once."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import ConstantParameters
from graphrewrite.core.types import Array, fingerprint


class ConstantUses:
    """The counts in a graph and its bodies, as they are when this is made."""

    def __init__(self, graph: NNGraph) -> None:
        self._alike: defaultdict[Hashable, list[tuple[Array, int]]] = defaultdict(list)
        self._counts: dict[Hashable, Counter[str]] = {}
        self._later: dict[Value, int] = {}
        self._add(graph)

    def _add(self, graph: NNGraph) -> None:
        for node in graph:
            if isinstance(node, ConstantParameters) and node.constant_data.size:
                uses = len(graph.successors(node))
                self._alike[_glance(node.constant_data)].append((node.constant_data, uses))
            elif isinstance(node, Nested):
                for body in node.bodies.values():
                    self._add(body)

    def of(self, value: Value, graph: NNGraph) -> int:
        """A constant that was made later has the users that it had when it was first asked about."""
        return self._count(value.array) or self._later.setdefault(value, len(graph.successors(value.node)))

    def _count(self, array: Array) -> int:
        alike = self._alike.get(glance := _glance(array), [])
        if len(alike) <= 1:
            return sum(uses for _, uses in alike)
        if glance not in self._counts:
            counts = self._counts[glance] = Counter()
            for other, uses in alike:
                counts[fingerprint(other)] += uses
        return self._counts[glance][fingerprint(array)]


def _glance(array: Array) -> Hashable:
    """No transpose or reshape moves the first or the last element. They tell most weights apart at no cost."""
    return array.size, array.item(0), array.item(-1)
