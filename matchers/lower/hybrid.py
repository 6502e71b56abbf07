"""Hybrid layers, which have float activations and quantized weights, keep their weights small."""

from attrs import evolve

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined, Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, INT32, Layout, QType
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.binary import AffineParameters
from graphrewrite.ops.broadcasting import along
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.hybrid import DynamicRoundParameters, DynamicStepsParameters
from graphrewrite.ops.linear import fully_connected

_LONGEST_SUM = 2**31 // (255 * 128)


def _hybrid_qtype(x: Value, weights: Value, y: Value) -> QType:
    """The weights' quantization. Declines any other layer."""
    qtype = weights.qtype
    if not (x.dtype is y.dtype is FLOAT32 and qtype and qtype.axis in (None, 0)):
        raise Declined("it is no hybrid layer with a scale for each filter")
    return qtype


def _scaled(layer: Accumulating, sums: Value, qtype: QType, bias: Value | None, step: Value | None = None) -> Value:
    """The layer's result, from its sums with the stored integers of its weights."""
    axis, offsets = layer.channel_axis(sums.rank), bias.type.real(bias.array) if bias else 0
    scale, offset = (constant(along(part, axis, sums.rank), FLOAT32) for part in (qtype.scales, offsets))
    return AffineParameters()(sums, scale * step if step else scale, offset)


class SumHybridInIntegers(Matcher):
    """A hybrid layer sums the steps of its rounded input and scales the sums, where the target is quicker that way."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = (
        "y := (Conv | FullyConnected)("
        "DynamicRound(x, node=rounding, shared=True), const(weights), maybe(const(bias)), node=layer)"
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
        qtype = _hybrid_qtype(x, weights, y)
        require(qtype.dtype is INT8 and not any(qtype.zero_points), "its weights are not symmetric int8")
        require(rounding.axis <= 1 or not isinstance(layer, ConvParameters), "a window may span several grids")
        require(x.size and y.size, "it is empty")
        require(weights.size // weights.shape[0] <= _LONGEST_SUM, "its sums need more than 32 bits")
        grid = DynamicStepsParameters(rounding.axis, rounding.asymmetric, name=rounding.name)
        steps, step = grid.apply(x)
        require(self.needs.takes(grid, qrec_of([x], [steps, step])), "the target is quicker in floats")
        sums = layer.but(dtype=INT32)(steps, constant(weights.array, INT8))
        return _scaled(layer, cast(sums, FLOAT32), qtype, bias, step)

    def examples(self, build: Builder) -> Examples:
        x = DynamicRoundParameters(1)(build.input(2, 9))
        yield fully_connected(x, build.weights(4, 9, qtype=QType.of(INT8, 0.01)), build.weights(4))
        image = DynamicRoundParameters(1, asymmetric=True)(build.input(2, 4, 4, 3))
        weights = build.weights(2, 3, 3, 3, qtype=QType.of(INT8, [0.01, 0.02], axis=0))
        yield conv(image, weights, pads=((1, 1), (1, 1)), layout=Layout.NHWC)


class ScaleAfterHybrid(Matcher):
    """A hybrid layer multiplies by its stored integers, which take less flash than floats, and scales the sums."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = "y := (Conv | FullyConnected)(x, const(weights), maybe(const(bias)), node=layer)"

    def replace(self, layer: Accumulating, x: Value, weights: Value, bias: Value | None, y: Value) -> Value:
        qtype = _hybrid_qtype(x, weights, y)
        require(set(qtype.scales) != {1}, "its weights have no scale")
        require(weights.size > y.size, "it has too few weights to pay for a pass over its results")
        whole = constant(weights.array, qtype=evolve(qtype, scales=(1.0,) * len(qtype.scales)))
        return _scaled(layer, layer(x, whole), qtype, bias)

    def examples(self, build: Builder) -> Examples:
        yield fully_connected(build.input(1, 9), build.weights(4, 9, qtype=QType.of(INT8, 0.01)), build.weights(4))
        weights = build.weights(2, 3, 3, 4, qtype=QType.of(INT8, [0.01, 0.02], axis=0))
        yield conv(build.input(1, 4, 4, 4), weights, layout=Layout.NHWC)
