"""Scales and offsets pass convolutions, matrix products and pools."""

import math

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BIPOLAR, INT4, INT16, Array, DType, Layout
from graphrewrite.matchers.analysis.ranges import narrow_constant
from graphrewrite.matchers.analysis.scaled import Scaled, example
from graphrewrite.matchers.bases import MovesScale
from graphrewrite.matchers.building import transposed
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.binary import MulParameters
from graphrewrite.ops.broadcasting import along, at_rank, compact
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected, matmul
from graphrewrite.ops.movement import TransposeParameters, reshape, transpose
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


def _example_weights(build: Builder, *shape: int, dtype: DType = INT4) -> Value:
    integers = build.weights(*shape, dtype=dtype)
    return scaled(integers, along(build.positive(shape[0]).array, 0, len(shape)))


class ScaledPastFilter(MovesScale):
    """A convolution or a fully connected layer works on the integers, and its bias joins the offset.

    An offset can't pass zero padding, so there it moves into the integers first.
    """

    pattern = (
        "y := (Conv | FullyConnected)(x := scaled(_), weights := scaled(const), maybe(bias := known(_)), node=layer)"
    )

    def replace(self, layer: Accumulating, x: Scaled, weights: Scaled, bias: Array | None, y: Value) -> Value:
        axis, count = layer.channel_axis(y.rank), weights.shape[0]
        others = [at for at in range(y.rank) if at != axis]
        convolves = isinstance(layer, ConvParameters)
        groups, padded = (layer.groups, layer.padded) if isinstance(layer, ConvParameters) else (1, False)
        depthwise = convolves and groups == x.shape[axis]
        takes_offset = not padded and all(x.offset.shape[at] == 1 for at in others)
        x = x.even(others if depthwise else range(y.rank), offset=takes_offset)
        weights = weights.even(range(1, weights.rank), offset=False)

        filters = np.moveaxis(weights.integers.array, axis if convolves else 1, 1)
        by_channel = filters.reshape(groups, count // groups, filters.shape[1], -1).sum(-1, np.float64)
        offsets = np.broadcast_to(x.offset.ravel(), x.shape[axis]).reshape(groups, -1, 1)
        offset = (by_channel @ offsets).ravel() * weights.scale.ravel() + (0 if bias is None else bias)
        scale = np.repeat(x.scale.ravel(), count // x.scale.size) * weights.scale.ravel()
        sums = x.through(layer, weights.integers)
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

    pattern = "(x := Scaled(shared=True)) @ (weights := scaled(const))"

    def replace(self, x: Value, weights: Scaled) -> Value:
        require(weights.rank == 2, "its second operand is no matrix")
        return fully_connected(x, scaled(transposed(weights.integers, (1, 0)), weights.scale.T, weights.offset.T))

    def examples(self, build: Builder) -> Examples:
        yield matmul(example(build, 2, 5), _example_weights(build, 5, 4))


class SignsIntoWeights(Matcher):
    """To negate some channels of an integer layer is to negate their weights."""

    group = "streamline"
    pattern = "y := Mul(sums := (Conv | FullyConnected)(x, const(weights), node=layer), const(signs))"

    def replace(self, x: Value, weights: Value, layer: Accumulating, sums: Value, signs: Value, y: Value) -> Value:
        require((np.abs(signs.array) == 1).all(), "its factors are not all 1 or -1")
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
    pattern = "y := Mul(Reshape(moved := Transpose(x, node=move)), const(factors), node=node)"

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
    pattern = "(MaxPool | ReduceMax)(x := scaled(_), node=layer)"

    def replace(self, layer: MaxPoolParameters | ReduceMaxParameters, x: Scaled) -> Value:
        axes = layer.layout.spatial_axes(x.rank) if isinstance(layer, MaxPoolParameters) else layer.axes
        require(not x.varies_along(axes) and not layer.qtype, "the scale or the offset varies within a window")
        x = x.in_steps_of(np.where(x.scale == 0, 1.0, np.abs(x.scale)))
        greatest = layer(x.integers)
        dropped = axes if greatest.rank < x.rank else ()
        return scaled(greatest, x.scale.squeeze(dropped), x.offset.squeeze(dropped))

    def examples(self, build: Builder) -> Examples:
        yield pool(MaxPoolParameters, example(build, 1, 6, 4, 5, axis=1), 2, pads=1)
        yield reduce(ReduceMaxParameters, example(build, 1, 6, 4, 5, axis=1), [2, 3], keep_dims=False)


class ScaledPastSum(MovesScale):
    """A sum or a mean over whole axes adds up the integers, and the division joins the scale."""

    pattern = "(ReduceSum | ReduceMean)(x := scaled(_), node=layer)"

    def replace(self, layer: Summation, x: Scaled) -> Value:
        require(x.integers.size and not layer.qtype, "there is nothing to add up")
        x = x.even(layer.axes, offset=True)
        count = math.prod(x.shape[axis] for axis in layer.axes)
        gain = 1 if isinstance(layer, ReduceMeanParameters) else count
        scale, offset = (gain * part.mean(layer.axes, keepdims=layer.keep_dims) for part in (x.scale / count, x.offset))
        return scaled(x.through(ReduceSumParameters(layer.axes, layer.keep_dims)), scale, offset)

    def examples(self, build: Builder) -> Examples:
        yield mean(example(build, 1, 3, 4, 5, axis=1), [2, 3])
        yield reduce(ReduceSumParameters, example(build, 2, 3, 4, axis=1), [1], keep_dims=False)


class ScaledPastAveragePool(MovesScale):
    """An average pool sums the integers, as a depthwise convolution with ones, and the division joins the scale.

    Windows that count fewer pixels, at the border, are multiplied up, so that all pixels have the same scale.
    """

    pattern = "AveragePool(x := scaled(_), node=layer, qtype=None)"

    def replace(self, layer: AveragePoolParameters, x: Scaled) -> Value:
        axes = layer.layout.spatial_axes(x.rank)
        x = x.even(axes, offset=not layer.padded and not x.varies_along(axes))
        channels = layer.channels(x.shape)
        ones = narrow_constant(np.ones(layer.shape_of(channels, layer.kernel, 1), np.int8))
        window = {name: layer.attributes[name] for name in ("layout", "strides", "dilations", "pads")}
        sums = x.through(ConvParameters(channels, **window), ones)
        shares = compact(1 / layer.from_last(np.maximum(layer.counts(x.shape), 1)[None]))
        evened = x._replace(integers=sums, scale=shares, offset=np.zeros_like(shares)).even(axes, offset=False)
        return scaled(evened.integers, x.scale * evened.scale, x.offset)

    def examples(self, build: Builder) -> Examples:
        yield pool(AveragePoolParameters, example(build, 1, 3, 4, 6, axis=1), 2, strides=2)
        yield pool(AveragePoolParameters, example(build, 1, 4, 6, 3), 3, pads=1, layout=Layout.NHWC)


class SplitQuantAvgPool(Matcher):
    """A quantized average pool is a sum whose lowest bits are dropped."""

    group = "streamline"
    pattern = "QuantAvgPool(real := (x := scaled(_)), node=layer)"

    def replace(self, layer: QuantAvgPoolParameters, real: Value, x: Scaled) -> Value:
        require(not (x.scale % 1).any() and not (x.offset % 1).any(), "its operand is no whole number")
        return layer.spelled_out(real)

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
