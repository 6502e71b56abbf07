"""Thresholds move towards the inputs, and absorb what they meet."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.notation import analysis
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT4, Array, DType, QRec, Shape
from graphrewrite.matchers.analysis.ranges import Range, may_wrap
from graphrewrite.matchers.analysis.scaled import AFFINE, Slot, axis_before_reshape, example
from graphrewrite.matchers.analysis.staircases import Channels, Domain, thresholds_of
from graphrewrite.ops.activation import relu
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import MulParameters, mul, sub
from graphrewrite.ops.broadcasting import compact, shape_along
from graphrewrite.ops.conversion import in_dtype
from graphrewrite.ops.movement import TransposeParameters, reshape, transpose
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.qonnx import Grid, ThresholdParameters

UINT2 = DType.of("uint2")


def _example(build: Builder, x: Value, axis: int = 1) -> Value:
    return ThresholdParameters(axis, dtype=UINT2)(
        x, constant(build.random.standard_normal((x.shape[axis], 3)), FLOAT32)
    )


class _Monotone(NamedTuple):
    """A function of x that only rises or only falls in each channel."""

    x: Value
    function: Callable[[Array], Array]
    shapes: list[Shape]
    """The shapes of the function's constants, which tell the axis that it varies along."""
    only_negates: bool

    @classmethod
    def giving(cls, graph: NNGraph, y: Value) -> "_Monotone":
        node = y.node
        rises = isinstance(node, Unary) and node.monotone
        require(rises or isinstance(node, (*AFFINE, Grid, ThresholdParameters)), f"{node} is not known to be monotone")
        require(not isinstance(node, ThresholdParameters) or len(graph.uses(y)) == 1, f"{node} has other users")
        qrec, slot = graph.qrec(node), Slot.of(graph, node)
        require(not qrec.quantized, f"{node} is quantized")
        require(not may_wrap(graph, y), f"{node} may wrap around")
        if isinstance(node, BatchNormParameters | ThresholdParameters):
            shapes = [shape_along(len(slot.constants[0]), node.axis, y.rank)]
        elif isinstance(node, Grid):
            node = node.but(**{name: compact(array) for name, array in node.arrays.items()})
            shapes = [array.shape for array in node.arrays.values()]
        else:
            slot = slot._replace(constants=list(map(compact, slot.constants)))
            shapes = [array.shape for array in slot.constants]

        def function(probes: Array) -> Array:
            return np.asarray(node.evaluate(qrec, *slot.filled(probes))).astype(y.dtype.numpy)

        only_negates = isinstance(node, MulParameters) and bool((np.abs(slot.constants[0]) == 1).all())
        return cls(slot.x, function, shapes, only_negates)

    def after(self, inner: "_Monotone") -> "_Monotone":
        return _Monotone(inner.x, lambda x: self.function(inner.function(x)), self.shapes + inner.shapes, False)


class AbsorbIntoThresholds(Matcher):
    """Thresholds on a monotone function of x are other thresholds on x, negated in the channels where it falls."""

    group = "streamline"
    pattern = "Threshold(y, const(table), node=node)"

    def replace(self, graph: NNGraph, node: ThresholdParameters, y: Value, table: Value) -> Value:
        before = _Monotone.giving(graph, y)
        if before.only_negates:  # Absorbing that alone would only make it again.
            before = before.after(_Monotone.giving(graph, before.x))
        channels = Channels.of(before.x, [shape_along(len(table.array), node.axis, y.rank), *before.shapes])
        return node.but(axis=channels.axis)(*thresholds_of(graph, before.x, channels, before.function, table.array))

    def examples(self, build: Builder) -> Examples:
        yield _example(build, sub(mul(relu(build.input(2, 3, 4)), build.weights(3, 1)), 0.5))
        yield _example(build, relu(example(build, 2, 3, 4, axis=1)))
        vectors = (build.weights(3), build.weights(3), build.weights(3), build.positive(3))
        yield _example(build, BatchNormParameters()(build.input(2, 3, 4), *vectors))
        yield _example(build, _example(build, build.input(2, 3)))


@analysis
def integer_domain(graph: NNGraph, x: Value) -> Domain:
    require(x.dtype.is_integer, "x is no integer")
    return Domain.of(graph, x)


class RoundAndClipThresholds(Matcher):
    """Thresholds on integers are integers, from the least that x can be to one past the greatest."""

    group = "streamline"
    pattern = "Threshold(domain := integer_domain(x), const(table), node=node)"

    def replace(self, node: ThresholdParameters, x: Value, domain: Domain, table: Value) -> Value:
        fits = table.dtype.is_integer and Range.of(table.array).within(domain.keys.including(domain.keys.high + 1))
        require(not fits, "they are in range already")
        return node(x, domain.least_reaching(lambda probes: probes, table.array))

    def examples(self, build: Builder) -> Examples:
        yield ThresholdParameters(1)(build.input(2, 3, dtype=INT4), constant([[-100.0, -0.5, 2.0, 7.5, 300.0]]))


class RemoveIdentityThresholds(Matcher):
    """Thresholds that give each integer back, as a repeated quantizer's do, are not needed."""

    group = "streamline"
    pattern = "y := Threshold(reach := bounds(x), const(table), node=node, qrec=qrec)"

    def replace(
        self, node: ThresholdParameters, x: Value, reach: Interval, table: Value, y: Value, qrec: QRec
    ) -> Value:
        require(x.dtype.is_integer and y.dtype.is_integer, "x or the result is no integer")
        limits = Range.of(hull(reach))
        require(limits.length <= 2 * table.shape[1] + 1, "x has more values than it has steps")
        numbers = np.array(limits) if x.dtype.name == "bipolar" else np.arange(limits.low, limits.high + 1)
        probes = np.tile(numbers, (len(table.array), 1))
        require((node.but(axis=0).evaluate(qrec, probes, table.array) == probes).all(), "it changes x")
        return in_dtype(x, y.dtype)

    def examples(self, build: Builder) -> Examples:
        yield ThresholdParameters(1, dtype=UINT2)(build.input(2, 3, dtype=UINT2), constant([[1, 2, 3]]))


def _check_narrows(node: ThresholdParameters, x: Value) -> None:
    require(node.dtype.bits < x.dtype.bits, "the thresholds' result is no narrower than x")


class MaxPoolPastThresholds(Matcher):
    """Thresholds rise, so the pool can work on their narrow results."""

    group = "streamline"
    pattern = "Threshold(MaxPool(x, node=layer), table, node=node)"

    def replace(self, node: ThresholdParameters, layer: MaxPoolParameters, x: Value, table: Value) -> Value:
        _check_narrows(node, x)
        require(node.scale >= 0 and not x.qtype and not layer.dtype, "the thresholds fall")
        require(table.shape[0] == 1 or node.axis == layer.layout.channel_axis(x.rank), "they vary within a window")
        return layer(node(x, table))

    def examples(self, build: Builder) -> Examples:
        yield _example(build, pool(MaxPoolParameters, build.input(1, 3, 4, 5), 2, pads=1))


class TransposePastThresholds(Matcher):
    """Thresholds take their channels along any axis, so a transpose or a reshape moves their narrow results."""

    group = "streamline"
    pattern = "Threshold(moved := (Transpose | Reshape)(x, node=move), table, node=node)"

    def replace(self, node: ThresholdParameters, move: Parameters, x: Value, moved: Value, table: Value) -> Value:
        _check_narrows(node, x)
        if table.shape[0] == 1:
            return move(node.but(axis=0)(x, table))
        if isinstance(move, TransposeParameters):
            return move(node.but(axis=move.perm[node.axis])(x, table))
        return move(node.but(axis=axis_before_reshape(x.shape, moved.shape, node.axis))(x, table))

    def examples(self, build: Builder) -> Examples:
        yield _example(build, transpose(build.input(1, 4, 5, 3), [0, 3, 1, 2]))
        x = build.input(1, 3, 4, 5)
        yield _example(build, reshape(x, [*x.shape[:2], -1]))
