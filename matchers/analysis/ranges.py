"""The least and the greatest integer that a value can hold, and so its least width."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphrewrite.core.bounds import Bounds
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.intervals import Interval, dot_bounds, hull
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BIPOLAR, INT64, Array, DType
from graphrewrite.ops.arithmetic import Arithmetic

MAX_BITS = 48
"""The widest integer that streamlining makes, in bits. It leaves room to compute in 64 bits."""


class Range(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @classmethod
    def of(cls, numbers: ArrayLike | Sequence[float]) -> "Range":
        array = np.asarray(numbers)
        return cls(int(array.min()), int(array.max())) if array.size else cls(0, 0)

    @classmethod
    def of_type(cls, dtype: DType) -> "Range":
        return cls(int(dtype.min), int(dtype.max))

    @property
    def dtype(self) -> DType:
        return DType.holding(self.low, self.high)

    @property
    def length(self) -> int:
        return self.high - self.low + 1

    def including(self, *numbers: int) -> "Range":
        return Range(min(self.low, *numbers), max(self.high, *numbers))

    def within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high

    def times(self, other: "Range") -> "Range":
        products = [mine * theirs for mine in self for theirs in other]
        return Range(min(products), max(products))


def range_of_sums(x: Range, rows: Array) -> Range:
    """Of the dot product of any row with numbers from `x`."""
    return Range.of(hull(dot_bounds(rows, Interval(*(np.array(end, object) for end in x)))))


def value_range(graph: NNGraph, value: Value) -> Range:
    """Of an integer value of the graph, or of a draft on such values."""
    return Range.of(hull(Bounds(graph)[value]))


def may_wrap(graph: NNGraph, value: Value) -> bool:
    """Whether integer arithmetic could give a result that its type doesn't hold."""
    node = value.node
    if not (isinstance(node, Arithmetic) and value.dtype.is_integer and not value.qtype):
        return False
    unbounded = node.but(dtype=INT64)(*graph.operands(node))
    return value.dtype.bits == 64 or not value_range(graph, unbounded).within(Range.of_type(value.dtype))


def narrowest(graph: NNGraph, node: Arithmetic, *operands: Value) -> Value:
    """The node on plain integers, in the least type that holds all of its results."""
    dtype = value_range(graph, node.but(dtype=INT64)(*operands)).dtype
    require(dtype.bits <= MAX_BITS, f"its integers would need more than {MAX_BITS} bits")
    return node.but(dtype=dtype)(*operands)


def narrow_constant(whole_numbers: Array) -> Value:
    """A constant in the least type that holds it, which is bipolar if it has only -1 and 1."""
    limits = Range.of(whole_numbers)
    require(limits.within(Range.of_type(DType.integer(MAX_BITS))), f"a constant would need more than {MAX_BITS} bits")
    return constant(whole_numbers, BIPOLAR if limits == (-1, 1) and whole_numbers.all() else limits.dtype)
