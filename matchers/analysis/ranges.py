"""Range analysis: the least and the greatest integer that a value can hold, and so its least width."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BIPOLAR, INT64, Array, DType
from graphrewrite.core.walk import post_order
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import (
    AddParameters,
    BinaryFunction,
    MaximumParameters,
    MinimumParameters,
    MulParameters,
    SubParameters,
)
from graphrewrite.ops.conversion import CastParameters
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import Movement
from graphrewrite.ops.pooling import MaxPoolParameters
from graphrewrite.ops.qonnx import ThresholdParameters
from graphrewrite.ops.reduction import Extremum, ReduceSumParameters
from graphrewrite.ops.resize import ResizeParameters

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


def range_of_sums(x: Range, rows: Array, bias: Array | int = 0) -> Range:
    """Of the dot product of any row with numbers from `x`, plus that row's bias."""
    rising, falling = (part(rows, 0).sum(1, np.int64).astype(object) for part in (np.maximum, np.minimum))
    bias = np.asarray(bias).astype(object)
    return Range(min(rising * x.low + falling * x.high + bias), max(rising * x.high + falling * x.low + bias))


def value_range(graph: NNGraph, value: Value) -> Range:
    """Of an integer value of the graph, or of a draft on such values."""

    def operands_of(result: Value) -> Sequence[Value]:
        return result.draft.operands if result.draft else graph.operands(result.node)

    def sources(of: Value) -> Sequence[Value]:
        operands = operands_of(of)
        plain = not of.qtype and all(x.dtype.is_integer and not x.qtype for x in operands)
        return operands if plain and not isinstance(of.node, ThresholdParameters) else ()

    known: dict[Value, Range] = {}
    for reached in post_order([value], sources):
        found, whole = None, Range.of_type(reached.dtype)
        if reached.data is not None:
            found = Range.of(reached.data)
        elif isinstance(node := reached.node, ThresholdParameters):
            found = Range.of([node.bias, node.bias + node.scale * operands_of(reached)[1].shape[1]])
        elif operands := sources(reached):
            found = _result_range(node, operands, [known[x] for x in operands])
        known[reached] = found if found and found.within(whole) else whole  # Otherwise it may wrap.
    return known[value]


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


@singledispatch
def _result_range(node: Parameters, operands: Sequence[Value], ranges: Sequence[Range]) -> Range | None:
    return None


@_result_range.register
def _(
    node: Movement | MaxPoolParameters | Extremum | CastParameters, operands: Sequence[Value], ranges: Sequence[Range]
) -> Range:
    return Range(min(part.low for part in ranges), max(part.high for part in ranges))


@_result_range.register
def _(node: ResizeParameters, operands: Sequence[Value], ranges: Sequence[Range]) -> Range | None:
    return ranges[0] if node.mode == "nearest" else None


@_result_range.register
def _(node: ClipParameters, operands: Sequence[Value], ranges: Sequence[Range]) -> Range:
    return Range.of(node.compute(np.array(ranges[0], object)))


@_result_range.register(MaximumParameters)
@_result_range.register(MinimumParameters)
@_result_range.register(AddParameters)
@_result_range.register(SubParameters)
@_result_range.register(MulParameters)
def _(node: BinaryFunction, operands: Sequence[Value], ranges: Sequence[Range]) -> Range:
    left, right = (np.array(part, object) for part in ranges)
    return Range.of(node.compute(left[:, None], right))


@_result_range.register
def _(node: ReduceSumParameters, operands: Sequence[Value], ranges: Sequence[Range]) -> Range:
    count = math.prod(operands[0].shape[axis] for axis in node.axes)
    return ranges[0].times(Range(count, count))


@_result_range.register
def _(
    node: ConvParameters | FullyConnectedParameters, operands: Sequence[Value], ranges: Sequence[Range]
) -> Range | None:
    weights, *bias = (operand.data for operand in operands[1:])
    if weights is None or not weights.size or any(part is None for part in bias):
        return None
    x = ranges[0].including(0) if isinstance(node, ConvParameters) and node.padded else ranges[0]
    return range_of_sums(x, weights.reshape(len(weights), -1), operands[2].array if bias else 0)


@_result_range.register
def _(node: MatMulParameters, operands: Sequence[Value], ranges: Sequence[Range]) -> Range:
    count = operands[0].shape[-1]
    return ranges[0].times(ranges[1]).times(Range(count, count))
