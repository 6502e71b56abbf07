"""Hybrid layers, which have float activations and quantized weights, keep their weights small."""

import numpy as np
from attrs import evolve

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined, Examples, Faithfulness, Matcher, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, Layout, QType
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.binary import AffineParameters
from graphrewrite.ops.broadcasting import along
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.hybrid import DynamicRoundParameters, HybridProductParameters
from graphrewrite.ops.linear import fully_connected

_LONGEST_SUM = 2**31 // (255 * 128)


class FuseHybrid(Matcher):
    """A hybrid layer takes in the rounding before it, where the target can then multiply integers."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = (
        "y := (Conv | FullyConnected)(DynamicRound(x, node=rounding), const(weights), maybe(const(bias)), node=layer)"
    )
    example_needs = Needs(takes=lambda node, _: True)

    def replace(
        self,
        layer: Accumulating,
        rounding: DynamicRoundParameters,
        x: Value,
        weights: Value,
        bias: Value | None,
        y: Value,
    ) -> Value:
        qtype = weights.qtype
        if not (x.dtype is y.dtype is FLOAT32 and qtype and qtype.axis in (None, 0)):
            raise Declined("it is no hybrid layer with a scale for each filter")
        require(qtype.dtype is INT8 and not any(qtype.zero_points), "its weights are not symmetric int8")
        if isinstance(layer, ConvParameters):
            plain = layer.layout is Layout.NHWC and set(layer.strides) == {1} and x.shape[:-1] == y.shape[:-1]
            require(plain and not np.any(layer.pads), "its windows are not its pixels")
        require(x.size and y.size and weights.size == y.shape[-1] * x.shape[-1], "its weights are no matrix")
        require(x.shape[-1] <= _LONGEST_SUM, "its sums need more than 32 bits")
        operands = [x, weights, *filter(None, [bias])]
        body = Body.of([v.type for v in operands], lambda first, *rest: layer(rounding(first), *rest))
        node = HybridProductParameters(body, name=layer.name)
        require(self.needs.takes(node, qrec_of(operands, [y])), "the target is quicker in floats")
        return node(*operands)

    def examples(self, build: Builder) -> Examples:
        x = DynamicRoundParameters(1)(build.input(2, 9))
        yield fully_connected(x, build.weights(4, 9, qtype=QType.of(INT8, 0.01)), build.weights(4))


class ScaleAfterHybrid(Matcher):
    """A hybrid layer multiplies by its stored integers, which take less flash than floats, and scales the sums."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = "y := (Conv | FullyConnected)(x, const(weights), maybe(const(bias)), node=layer)"

    def replace(self, layer: Accumulating, x: Value, weights: Value, bias: Value | None, y: Value) -> Value:
        qtype = weights.qtype
        if not (x.dtype is y.dtype is FLOAT32 and qtype and qtype.axis in (None, 0)):
            raise Declined("it is no hybrid layer with a scale for each filter")
        require(set(qtype.scales) != {1}, "its weights have no scale")
        require(weights.size > y.size, "it has too few weights to pay for a pass over its results")
        axis = layer.channel_axis(y.rank)
        offsets = bias.type.real(bias.array) if bias else 0
        whole = constant(weights.array, qtype=evolve(qtype, scales=(1.0,) * len(qtype.scales)))
        scale, offset = (constant(along(part, axis, y.rank), FLOAT32) for part in (qtype.scales, offsets))
        return AffineParameters()(layer(x, whole), scale, offset)

    def examples(self, build: Builder) -> Examples:
        yield fully_connected(build.input(1, 9), build.weights(4, 9, qtype=QType.of(INT8, 0.01)), build.weights(4))
        weights = build.weights(2, 3, 3, 4, qtype=QType.of(INT8, [0.01, 0.02], axis=0))
        yield conv(build.input(1, 4, 4, 4), weights, layout=Layout.NHWC)
