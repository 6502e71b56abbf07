"""Layers that read one value side by side become one."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, require
from graphrewrite.core.node import Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array, Layout
from graphrewrite.matchers.analysis.affine import Affine, finite_constant
from graphrewrite.matchers.analysis.idioms import require_floats
from graphrewrite.matchers.analysis.padding import CHANNEL_BLOCK
from graphrewrite.matchers.analysis.sharing import WeightFolding
from graphrewrite.matchers.bases import batch_norm
from graphrewrite.ops.binary import add
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import SplitParameters, split


class MergeSiblingLayers(WeightFolding):
    """Fully connected layers on one value, as for queries, keys and values, are one layer and a split."""

    pattern = "siblings(y := FullyConnected(x, const(weights), maybe(const(biases))), x)"
    example_needs = Needs(dispatches=True)

    def replace(
        self, x: Value, weights: tuple[Value, ...], biases: tuple[Value | None, ...], y: tuple[Value, ...]
    ) -> Sequence[Value]:
        require(self.needs.dispatches, "the split would cost the target a copy, and save it nothing")
        require_floats(x, *weights, *biases, *y)
        require(len(weights) > 2 or (x.rank > 2 and all(biases)), "it would save no node")
        return split(fully_connected(x, *_joined(weights, biases)), -1, [each.shape[0] for each in weights])

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 4)
        yield [fully_connected(x, build.weights(n, 4), build.weights(n) if n > 2 else None) for n in (5, 2, 3)]


def _joined(weights: Sequence[Value], biases: Sequence[Value | None]) -> tuple[Value, Value | None]:
    """The weights and the bias of one layer that has the output channels of all."""
    offsets = [bias.array if bias else np.zeros(w.shape[0]) for bias, w in zip(biases, weights, strict=True)]
    bias = constant(np.concatenate(offsets), weights[0].dtype) if any(biases) else None
    return constant(np.concatenate([w.array for w in weights]), weights[0].dtype), bias


class MergeNarrowConvs(WeightFolding):
    """Convolutions of one value to a few channels each, as in a detector's heads, are one convolution and a split."""

    pattern = "siblings(y := Conv(x, const(weights), maybe(const(biases)), groups=1, node=layers), x)"
    example_needs = Needs(dispatches=True)

    def replace(
        self,
        x: Value,
        weights: tuple[Value, ...],
        biases: tuple[Value | None, ...],
        layers: tuple[ConvParameters, ...],
        y: tuple[Value, ...],
    ) -> Sequence[Value]:
        require(self.needs.dispatches, "the split would cost the target a copy, and save it nothing")
        sizes = [each.shape[0] for each in weights]
        require(sum(sizes) <= CHANNEL_BLOCK, "together they have more channels than a runtime computes at once")
        windows = {(layer.signature(), w.shape[1:]) for layer, w in zip(layers, weights, strict=True)}
        require(len(windows) == 1, "their windows differ")
        require_floats(x, *weights, *biases, *y)
        return split(layers[0](x, *_joined(weights, biases)), layers[0].channel_axis(x.rank), sizes)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 4, 5, 5)
        yield [conv(x, build.weights(n, 4, 3, 3), build.weights(n) if n > 1 else None, pads=1) for n in (1, 4, 2)]


class DepthwiseBeforeSplit(WeightFolding):
    """Depthwise convolutions of all the pieces of a split by channels are one, before the split."""

    _layer = "y := Conv(pieces := Split(x, node=cut, shared=True), const(weights), maybe(const(biases)), node=layers)"
    pattern = f"siblings({_layer}, x)"
    example_needs = Needs(dispatches=True)

    def replace(
        self,
        x: Value,
        cut: tuple[SplitParameters, ...],
        pieces: tuple[Value, ...],
        weights: tuple[Value, ...],
        biases: tuple[Value | None, ...],
        layers: tuple[ConvParameters, ...],
        y: tuple[Value, ...],
    ) -> Sequence[Value]:
        require(self.needs.dispatches, "the target gains nothing from it")
        axis, sizes, ports = layers[0].channel_axis(x.rank), cut[0].sizes, [piece.port for piece in pieces]
        once = len(set(cut)) == 1 and sorted(ports) == list(range(len(sizes)))
        require(once and cut[0].axis == axis, "they don't take each channel once")
        depthwise = all(
            n.groups == w.shape[0] == sizes[port] for n, w, port in zip(layers, weights, ports, strict=True)
        )
        windows = {(layer.but(groups=1).signature(), w.shape[1:]) for layer, w in zip(layers, weights, strict=True)}
        require(depthwise and len(windows) == 1, "they aren't depthwise with one window")
        require_floats(x, *weights, *biases, *y)
        order = np.argsort(ports)
        joined = _joined([weights[at] for at in order], [biases[at] for at in order])
        results = split(layers[0].but(groups=sum(sizes))(x, *joined), axis, sizes)
        return [results[port] for port in ports]

    def examples(self, build: Builder) -> Examples:
        pieces = split(build.input(1, 5, 4, 4), 1, [1, 4])[::-1]
        yield [
            conv(x, build.weights(n, 1, 3, 3), build.weights(n), groups=n) for x, n in zip(pieces, (4, 1), strict=True)
        ]


def _place(wide: ConvParameters, kernel: Sequence[int], narrow: ConvParameters, taps: Array) -> tuple[slice, ...]:
    """Where the narrow layer's filters lie in the wide one's."""
    window, whole = [], slice(None)
    for axis, size in enumerate(kernel):
        count, dilation = narrow.spatial(taps.shape)[axis], wide.dilations[axis]
        first, between = divmod(wide.pads[axis][0] - narrow.pads[axis][0], dilation)
        require(not between and (count == 1 or narrow.dilations[axis] == dilation), "their taps don't coincide")
        require(0 <= first <= size - count, "neither window holds the other")
        window.append(slice(first, first + count))
    return (whole, whole, *window) if wide.layout is Layout.NCHW else (whole, *window, whole)


class SumParallelConvs(WeightFolding):
    """conv(x, w) + conv(x, v) = conv(x, w + v) if one window holds the other. x or its batch norm is a 1x1 conv."""

    _wide = "y := Conv(x, const(w), maybe(const(b)), node=wide)"
    _narrow = "z := (Conv(x, const(v), maybe(const(c)), node=narrow) | (f := maybe_affine(x)))"
    pattern = f"total := sum({_wide}, {_narrow}, *rest)"

    def replace(
        self,
        x: Value,
        y: Value,
        wide: ConvParameters,
        w: Value,
        b: Value | None,
        z: Value,
        narrow: ConvParameters | None,
        v: Value | None,
        c: Value | None,
        f: Affine | None,
        rest: tuple[Value, ...],
        total: Value,
    ) -> Value:
        require_floats(x, y, z, w, b, v, c, total, *rest)
        require(y.shape == z.shape and w.size, "the branches differ in shape")
        kernel, channels, depth = wide.spatial(w.shape), w.shape[0], wide.channels(w.shape)
        if narrow and v:
            alike = (wide.layout, wide.strides, wide.groups) == (narrow.layout, narrow.strides, narrow.groups)
            require(alike, "the branches differ in layout, strides or groups")
            taps, offset = v.array, c.array if c else np.zeros(channels)
        else:
            require(max(wide.strides) == 1 and x.shape == y.shape, "the convolution moves the pixels")
            # In integers, the diagonal's 1 would take the range that the other weights need.
            require(max(kernel) > 1, "a pointwise layer's residual costs little, and quantizes better apart")
            f = (f or Affine()).along(x.shape, wide.channel_axis(x.rank))
            diagonal = np.eye(depth, dtype=bool)[np.arange(channels) % depth] * f.scale.reshape(-1, 1)
            taps, offset = diagonal.reshape(wide.shape_of(channels, [1] * len(kernel), depth)), f.offset
            narrow = wide.but(pads=((0, 0),) * len(kernel))
        place, summed = _place(wide, kernel, narrow, taps), w.array.copy()
        summed[place] += taps
        weights = finite_constant(summed, x.dtype)
        if np.count_nonzero(offset):
            b = finite_constant(offset + b.array if b else offset, x.dtype)
        return sum(rest, wide(x, weights, b))

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 3, 6, 6)
        yield add(conv(x, build.weights(3, 3, 3, 3), pads=1), batch_norm(build, x))
        yield add(x, conv(x, build.weights(3, 1, 3, 3), build.weights(3), pads=2, dilations=2, groups=3))
        narrow = conv(x, build.weights(4, 3, 1, 1), build.weights(4), strides=2)
        yield add(add(narrow, build.input(4, 1, 1)), conv(x, build.weights(4, 3, 3, 3), pads=1, strides=2))
