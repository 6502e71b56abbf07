"""Scales and offsets pass convolutions, matrix products and pools."""

import math

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Const, Maybe, Op
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BIPOLAR, INT4, INT16, DType, Layout
from graphrewrite.matchers.analysis.ranges import narrow_constant, narrowest
from graphrewrite.matchers.analysis.scaled import Scaled, example, known_array, scaled_value
from graphrewrite.matchers.bases import MovesScale
from graphrewrite.matchers.building import transposed
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.binary import MulParameters
from graphrewrite.ops.broadcasting import along, at_rank, compact
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected, matmul
from graphrewrite.ops.movement import ReshapeParameters, TransposeParameters, reshape, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.qonnx import QuantAvgPoolParameters, scaled
from graphrewrite.ops.reduction import (
    ReduceMaxParameters,
    ReduceMeanParameters,
    ReduceSumParameters,
    Summation,
    mean,
    reduce,
)

FILTERS = (ConvParameters, FullyConnectedParameters)


def _example_weights(build: Builder, *shape: int, dtype: DType = INT4) -> Value:
    integers = build.weights(*shape, dtype=dtype)
    return scaled(integers, along(build.positive(shape[0]).array, 0, len(shape)))


class ScaledPastFilter(MovesScale):
    """A convolution or a fully connected layer works on the integers, and its bias joins the offset.

    An offset can't pass zero padding, so there it moves into the integers first.
    """

    pattern = Op(FILTERS, scaled_value("real"), scaled_value("real_weights"), Maybe("bias"), name="layer", result="y")

    def replace(
        self, graph: NNGraph, layer: Accumulating, real: Value, real_weights: Value, bias: Value | None, y: Value
    ) -> Value:
        x, weights = Scaled.of(graph, real), Scaled.of(graph, real_weights)
        addend = known_array(graph, bias) if bias else np.zeros(1)
        if addend is None or weights.integers.data is None:
            raise Declined("its weights or its bias are no constants")
        axis, count = layer.channel_axis(y.rank), real_weights.shape[0]
        others = [at for at in range(y.rank) if at != axis]
        convolves = isinstance(layer, ConvParameters)
        groups, padded = (layer.groups, layer.padded) if isinstance(layer, ConvParameters) else (1, False)
        depthwise = convolves and groups == real.shape[axis]
        takes_offset = not padded and all(x.offset.shape[at] == 1 for at in others)
        x = x.even(graph, others if depthwise else range(y.rank), offset=takes_offset)
        weights = weights.even(graph, range(1, real_weights.rank), offset=False)

        filters = np.moveaxis(weights.integers.array, axis if convolves else 1, 1)
        by_channel = filters.reshape(groups, count // groups, filters.shape[1], -1).sum(-1, np.float64)
        offsets = np.broadcast_to(x.offset.ravel(), real.shape[axis]).reshape(groups, -1, 1)
        offset = (by_channel @ offsets).ravel() * weights.scale.ravel() + addend
        scale = np.repeat(x.scale.ravel(), count // x.scale.size) * weights.scale.ravel()
        sums = narrowest(graph, layer, x.integers, weights.integers)
        return scaled(sums, along(scale, axis, y.rank), along(offset, axis, y.rank))

    def examples(self, build: Builder) -> Examples:
        yield conv(example(build, 1, 3, 5, 6), _example_weights(build, 4, 3, 2, 2), build.weights(4))
        yield conv(example(build, 1, 3, 5, 6), _example_weights(build, 4, 3, 3, 3, dtype=BIPOLAR), pads=1)
        x = example(build, 1, 5, 6, 3, axis=3)
        yield conv(x, _example_weights(build, 6, 2, 2, 1), groups=x.shape[3], layout=Layout.NHWC)
        yield conv(example(build, 1, 4, 5, 5, axis=1), _example_weights(build, 6, 2, 2, 2), groups=2)
        yield fully_connected(example(build, 2, 5, axis=1), _example_weights(build, 4, 5), build.weights(4))


class ScaledMatMulToFullyConnected(MovesScale):
    """A product with a quantized matrix is a fully connected layer."""

    pattern = Op(MatMulParameters, scaled_value("x"), scaled_value("matrix"))

    def replace(self, graph: NNGraph, x: Value, matrix: Value) -> Value:
        weights = Scaled.of(graph, matrix)
        require(matrix.rank == 2 and weights.integers.data is not None, "its second operand is no constant matrix")
        return fully_connected(x, scaled(transposed(weights.integers, (1, 0)), weights.scale.T, weights.offset.T))

    def examples(self, build: Builder) -> Examples:
        yield matmul(example(build, 2, 5), _example_weights(build, 5, 4))


class SignsIntoWeights(Matcher):
    """To negate some channels of an integer layer is to negate their weights."""

    group = "streamline"
    pattern = Op(
        MulParameters,
        Op(FILTERS, "x", Const("weights"), name="layer", result="sums"),
        Const("signs", where=lambda array: (np.abs(array) == 1).all()),
        result="y",
    )

    def replace(self, x: Value, weights: Value, layer: Accumulating, sums: Value, signs: Value, y: Value) -> Value:
        require(layer.dtype and y.dtype.is_integer and not y.qtype, "these are no plain integers")
        require(y.shape == sums.shape, "the signs broadcast the result")
        length = at_rank(signs.array, y.rank).shape[layer.channel_axis(y.rank)]
        require(signs.size == length, "the signs don't run along the channels")
        flipped = weights.array.astype(np.int64) * along(signs.array, 0, weights.rank)
        return layer.but(dtype=y.dtype)(x, narrow_constant(flipped))

    def examples(self, build: Builder) -> Examples:
        sums = FullyConnectedParameters(dtype=INT16)(build.input(2, 5, dtype=INT4), build.weights(3, 5, dtype=INT4))
        yield MulParameters(dtype=INT16)(sums, build.weights(3, dtype=BIPOLAR))


class FactorsBeforeFlatten(Matcher):
    """Integers get each channel's factor before they are transposed and flattened, so weights absorb the transpose."""

    group = "streamline"
    pattern = Op(
        MulParameters,
        Op(ReshapeParameters, Op(TransposeParameters, "x", name="move", result="moved")),
        Const("factors"),
        name="node",
        result="y",
    )

    def replace(
        self, node: MulParameters, move: TransposeParameters, x: Value, moved: Value, factors: Value, y: Value
    ) -> Value:
        require(y.dtype.is_integer and not y.qtype and y.size == x.size, "these are no factors of plain integers")
        fewer = compact(np.broadcast_to(factors.array, y.shape).reshape(moved.shape))
        require(fewer.size < factors.size, "it would take no fewer factors")
        return reshape(move(node(x, constant(fewer.transpose(inverse(move.perm)), factors.dtype))), y.shape)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 4, 3, dtype=INT4)
        factors = constant(build.weights(3, dtype=INT4).array.repeat(x.shape[1]), INT4)
        yield MulParameters(dtype=INT16)(reshape(transpose(x, [0, 2, 1]), [1, -1]), factors)


class ScaledPastMax(Matcher):
    """The greatest of scaled integers is the greatest integer, once those with a negative scale are negated."""

    group = "streamline"
    pattern = Op((MaxPoolParameters, ReduceMaxParameters), scaled_value("real"), name="layer")

    def replace(self, graph: NNGraph, layer: MaxPoolParameters | ReduceMaxParameters, real: Value) -> Value:
        x = Scaled.of(graph, real)
        axes = layer.layout.spatial_axes(real.rank) if isinstance(layer, MaxPoolParameters) else layer.axes
        require(not x.varies_along(axes) and not layer.qtype, "the scale or the offset varies within a window")
        x = x.in_steps_of(graph, np.where(x.scale == 0, 1.0, np.abs(x.scale)))
        greatest = layer(x.integers)
        dropped = axes if greatest.rank < real.rank else ()
        return scaled(greatest, x.scale.squeeze(dropped), x.offset.squeeze(dropped))

    def examples(self, build: Builder) -> Examples:
        yield pool(MaxPoolParameters, example(build, 1, 6, 4, 5, axis=1), 2, pads=1)
        yield reduce(ReduceMaxParameters, example(build, 1, 6, 4, 5, axis=1), [2, 3], keep_dims=False)


class ScaledPastSum(MovesScale):
    """A sum or a mean over whole axes adds up the integers, and the division joins the scale."""

    pattern = Op((ReduceSumParameters, ReduceMeanParameters), scaled_value("real"), name="layer")

    def replace(self, graph: NNGraph, layer: Summation, real: Value) -> Value:
        require(real.size and not layer.qtype, "there is nothing to add up")
        x = Scaled.of(graph, real).even(graph, layer.axes, offset=True)
        count = math.prod(real.shape[axis] for axis in layer.axes)
        gain = 1 if isinstance(layer, ReduceMeanParameters) else count
        scale, offset = (gain * part.mean(layer.axes, keepdims=layer.keep_dims) for part in (x.scale / count, x.offset))
        return scaled(narrowest(graph, ReduceSumParameters(layer.axes, layer.keep_dims), x.integers), scale, offset)

    def examples(self, build: Builder) -> Examples:
        yield mean(example(build, 1, 3, 4, 5, axis=1), [2, 3])
        yield reduce(ReduceSumParameters, example(build, 2, 3, 4, axis=1), [1], keep_dims=False)


class ScaledPastAveragePool(MovesScale):
    """An average pool sums the integers, as a depthwise convolution with ones, and the division joins the scale.

    Windows that count fewer pixels, at the border, are multiplied up, so that all pixels have the same scale.
    """

    pattern = Op(AveragePoolParameters, scaled_value("real"), name="layer")

    def replace(self, graph: NNGraph, layer: AveragePoolParameters, real: Value) -> Value:
        require(not layer.qtype, "its result is quantized")
        x = Scaled.of(graph, real)
        axes = layer.layout.spatial_axes(real.rank)
        x = x.even(graph, axes, offset=not layer.padded and not x.varies_along(axes))
        channels = layer.channels(real.shape)
        ones = narrow_constant(np.ones(layer.shape_of(channels, layer.kernel, 1), np.int8))
        window = {name: layer.attributes[name] for name in ("layout", "strides", "dilations", "pads")}
        sums = narrowest(graph, ConvParameters(channels, **window), x.integers, ones)
        shares = compact(1 / layer.from_last(np.maximum(layer.counts(real.shape), 1)[None]))
        evened = Scaled(sums, shares, np.zeros_like(shares)).even(graph, axes, offset=False)
        return scaled(evened.integers, x.scale * evened.scale, x.offset)

    def examples(self, build: Builder) -> Examples:
        yield pool(AveragePoolParameters, example(build, 1, 3, 4, 6, axis=1), 2, strides=2)
        yield pool(AveragePoolParameters, example(build, 1, 4, 6, 3), 3, pads=1, layout=Layout.NHWC)


class SplitQuantAvgPool(Matcher):
    """A quantized average pool is a sum whose lowest bits are dropped."""

    group = "streamline"
    pattern = Op(QuantAvgPoolParameters, scaled_value("x"), name="layer")

    def replace(self, graph: NNGraph, layer: QuantAvgPoolParameters, x: Value) -> Value:
        _, scale, offset = Scaled.of(graph, x)
        require(not (scale % 1).any() and not (offset % 1).any(), "its operand is no whole number")
        return layer.spelled_out(x)

    def examples(self, build: Builder) -> Examples:
        layer = QuantAvgPoolParameters(
            (3, 3),
            layout=Layout.NCHW,
            strides=(2, 2),
            dilations=(1, 1),
            pads=((0, 0),) * 2,
            input_bits=4,
            bits=3,
            signed=True,
        )
        yield layer(scaled(build.input(1, 3, 7, 7, dtype=INT4)))
