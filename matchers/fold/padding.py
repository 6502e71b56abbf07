"""A pad becomes the padding of the window that follows it."""

import math

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.types import Layout
from graphrewrite.matchers.analysis.padding import check_windows_hold_data, joined_pads
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.activation import ClipParameters, relu
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.movement import PadParameters, SliceParameters, pad, sliced
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, Pool, pool

BORDER = [(0, 0), (0, 0), (1, 0), (1, 1)]


class PadIntoConv(Matcher):
    """A border of zeros is a convolution's padding."""

    group = "fold"
    pattern = "Conv(Pad(x, node=border, shared=True), *weights, node=layer)"

    def replace(self, x: Value, border: PadParameters, layer: ConvParameters, weights: tuple[Value, ...]) -> Value:
        require(border.value == 0, "the border isn't zero")
        return layer.but(pads=joined_pads(border, layer))(x, *weights)

    def examples(self, build: Builder) -> Examples:
        yield conv(pad(build.input(1, 3, 6, 6), BORDER), build.weights(4, 3, 2, 2), pads=1)
        x = pad(build.input(1, 6, 3), [(0, 0), (2, 0), (0, 0)])
        yield conv(x, build.weights(4, 2, 3), build.weights(4), layout=Layout.NHWC, strides=2)


class PadIntoMaxPool(Matcher):
    """A border that no element is below is a max pool's padding, which takes no part."""

    group = "fold"
    pattern = "MaxPool(Pad((x := Clip(node=floor, shared=True)) | x, node=border), node=layer)"

    def replace(self, x: Value, floor: ClipParameters | None, border: PadParameters, layer: Pool) -> Value:
        lowest = min(floor.low, floor.high) if floor else -math.inf
        below = x.qtype.quantize(border.value) <= x.qtype.quantize(lowest) if x.qtype else border.value <= lowest
        require(below, "the border could be a window's greatest element")
        padded = layer.but(pads=joined_pads(border, layer))
        check_windows_hold_data(padded)
        return padded(x)

    def examples(self, build: Builder) -> Examples:
        yield pool(MaxPoolParameters, pad(build.input(1, 3, 6, 6), BORDER, value=-math.inf), 2)
        yield pool(MaxPoolParameters, pad(relu(build.input(1, 3, 6, 6)), BORDER), 3, strides=2)


class PadIntoAveragePool(Matcher):
    """A border of zeros is padding that counts towards an average."""

    group = "fold"
    faithfulness = Faithfulness.ROUNDING
    pattern = "AveragePool(Pad(x, node=border), node=layer)"

    def replace(self, x: Value, border: PadParameters, layer: AveragePoolParameters) -> Value:
        require(border.value == 0, "the border isn't zero")
        require(not layer.padded or layer.counted_pads == layer.pads, "the pool has padding that doesn't count")
        pads = joined_pads(border, layer)
        check_windows_hold_data(layer.but(pads=pads))
        return layer.but(pads=pads, counted_pads=pads)(x)

    def examples(self, build: Builder) -> Examples:
        yield pool(AveragePoolParameters, pad(build.input(1, 3, 6, 6), BORDER), 3)


class CropIntoConv(Matcher):
    """Results that a convolution's padding adds, only for a slice to cut them off, are not computed."""

    group = "fold"
    pattern = "y := Slice(full := Conv(*operands, node=layer), node=crop)"

    def replace(
        self, operands: tuple[Value, ...], layer: ConvParameters, full: Value, crop: SliceParameters, y: Value
    ) -> Value:
        require(set(crop.steps) == {1} and y.size, "the slice has steps, or is empty")
        kept = layer.shape_of(full.shape[0], layer.spatial(crop.sizes), layer.channels(full.shape))
        require(crop.sizes == kept, "the slice cuts the batch or the channels")
        axes = zip(layer.pads, layer.strides, *map(layer.spatial, (crop.starts, crop.sizes, full.shape)), strict=True)
        pads = tuple(
            (before - start * stride, after - (length - start - size) * stride)
            for (before, after), stride, start, size, length in axes
        )
        require(min(map(min, pads)) >= 0, "the slice cuts off more than the padding adds")
        return reshaped(layer.but(pads=pads)(*operands), y.shape)

    def examples(self, build: Builder) -> Examples:
        causal = conv(build.input(1, 3, 8), build.weights(4, 3, 3), pads=4, dilations=2)
        yield sliced(causal, slice(None), slice(None), slice(-4))
        strided = conv(build.input(1, 8, 8, 3), build.weights(4, 3, 3, 3), layout=Layout.NHWC, pads=2, strides=2)
        yield sliced(strided, slice(None), slice(1, None), slice(-1))
