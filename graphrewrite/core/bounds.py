"""Interval analysis: bounds on the numbers that each value of a graph can hold, for any input."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.walk import post_order


class Bounds:
    """`Bounds(graph)[value]` is an Interval for a value of the graph, or for a draft on such values.

    It asks the operators, and remembers their answers. Where one doesn't know, the bounds are those of the type.
    """

    def __init__(self, graph: NNGraph) -> None:
        self.graph = graph
        self._known: dict[Value, Interval] = {}

    def __getitem__(self, value: Value) -> Interval:
        if value not in self._known:
            with np.errstate(all="ignore"):
                for reached in post_order([value], lambda v: () if v in self._known else self.sources(v)):
                    self._known[reached] = self._known.get(reached) or self._found(reached)
        return self._known[value]

    def operands(self, value: Value) -> Sequence[Value]:
        return value.draft.operands if value.draft else self.graph.operands(value.node)

    def sources(self, value: Value) -> Sequence[Value]:
        """The operands whose bounds count. Integers take none from floats, whose casts can wrap or be NaN."""
        if value.qtype or value.node.saturates:
            return ()
        return [x for x in self.operands(value) if value.dtype.is_float or not x.dtype.is_float]

    def known(self, value: Value) -> Interval:
        """The bounds of a value as far as they have been found."""
        if (data := value.data) is not None:
            return Interval(data, data)
        return self._known.get(value) or Interval.of_type(value.dtype)

    def _found(self, value: Value) -> Interval:
        return (self.result(value) if value.data is None and value.type.static else None) or self.known(value)

    def result(self, value: Value) -> Interval | None:
        """One pair of numbers for a node's whole result, from what is known of its operands."""
        node, operands = value.node, self.operands(value)
        qrec = qrec_of(operands, value.draft.results if value.draft else self.graph.results(node))
        sources = set(self.sources(value))
        given = [self.known(x) if x in sources else Interval.of_type(x.dtype) for x in operands]
        found = None if qrec.quantized else node.bounds(qrec, *given)
        if found is None:
            return None
        low, high = hull(found)
        if value.dtype.is_float:
            low, high = (end.astype(float).astype(value.dtype.numpy).astype(float) for end in (low, high))
            return Interval(low, high) if low <= high else None
        wraps = not value.dtype.min <= low.item() <= high.item() <= value.dtype.max
        return None if wraps else Interval(np.array(int(low), object), np.array(int(high), object))
