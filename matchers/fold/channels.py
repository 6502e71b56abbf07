"""Channels that don't depend on the input, or that nothing reads, are not computed."""

from collections.abc import Iterator

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, Faithfulness, GraphMatcher, Replacements
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import INT8, INT32, INT64, Array, Layout, QType
from graphrewrite.matchers.analysis.channel_bundles import Bundle, mixes_channels
from graphrewrite.matchers.analysis.channel_ranges import (
    ChannelBounds,
    centred_array,
    has_zeros_at_edge,
)
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.reduction import mean


def _spare(graph: NNGraph, reader: Weighted, known: ChannelBounds) -> tuple[Array, Array]:
    """The input channels that a layer can do without, and for each the number that it stands for in the sums."""
    x, weights, *_ = graph.operands(reader)
    low, high = known.along(x, reader.channel_axis(x.rank))
    levels = np.where(low == high, low - x.type.zero_point, 0)
    # At a border, padding takes the place of a constant.
    spare = (low == high) & ((levels == 0) | (not reader.skips_weights))
    if x.qtype or has_zeros_at_edge(weights):
        spare |= ~reader.by_channels(centred_array(weights)).any((0, 1))
    return spare, levels


def _zero_bias(graph: NNGraph, layer: Weighted) -> Value:
    x, weights = graph.operands(layer)
    zeros = np.zeros(weights.shape[0])
    if x.qtype is None or weights.qtype is None:
        return constant(zeros, x.dtype)
    dtype = INT64 if layer.wide(graph.qrec(layer)) else INT32
    return constant(zeros, qtype=QType.of(dtype, x.qtype.scale * np.array(weights.qtype.scales), axis=0))


def _bias_with(graph: NNGraph, reader: Weighted, levels: Array) -> list[Value] | None:
    """The layer's bias, if any, with these constant inputs taken in. None if that would overflow."""
    _, weights, *own = graph.operands(reader)
    if not levels.any():
        return own
    bias = own[0] if own else _zero_bias(graph, reader)
    sums = reader.by_channels(centred_array(weights)).sum(1, dtype=float) @ levels + bias.array
    limit = np.finfo(bias.dtype.numpy).max if bias.dtype.is_float else min(bias.dtype.max, INT32.max)
    return [constant_like(bias, sums)] if np.abs(sums).max() <= limit else None


def _without_spare_channels(bundle: Bundle, known: ChannelBounds) -> Replacements:
    found = {reader: _spare(bundle.graph, reader, known) for reader in bundle.readers}
    gone = np.logical_and.reduce([spare for spare, _ in found.values()])
    gone[0] &= not gone.all()
    biases = {}
    for reader, (_, levels) in found.items():
        if (bias := _bias_with(bundle.graph, reader, levels * gone)) is None:
            return {}
        biases[reader] = bias
    return bundle.narrowed(np.flatnonzero(~gone), biases) if gone.any() else {}


class FoldChannels(GraphMatcher):
    """Quantized channels that are constant go into the next layers' biases, and unread ones are not computed."""

    group = "fold"
    quantized = True

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        if not any(self._may_gain(graph, node) for node in graph if isinstance(node, Weighted)):
            return
        known = ChannelBounds(graph)
        seen: set[Value] = set()
        # From the last layer back, since each filter that goes may leave an earlier channel unread. A layer that has
        # been rebuilt by then has kept its name.
        for name in [node.name for node in reversed(graph.layers()) if self._is_reader(graph, node)]:
            reader = graph.node(name)
            x = graph.operands(reader)[0]
            if isinstance(reader, Weighted) and x not in seen and _spare(graph, reader, known)[0].any():
                bundle = Bundle.around(graph, x, reader.channel_axis(x.rank))
                seen.update(bundle.axes)
                if bundle.closed and all(self._is_reader(graph, other) for other in bundle.readers):
                    yield _without_spare_channels(bundle, known)

    def _may_gain(self, graph: NNGraph, layer: Weighted) -> bool:
        """A quick test: quantized channels may saturate, but float ones are idle only behind or before zeros."""
        weights = graph.operands(layer)[1]
        if weights.data is None or bool(weights.qtype) != self.quantized:
            return False
        return self.quantized or has_zeros_at_edge(weights)

    def _is_reader(self, graph: NNGraph, node: Parameters) -> bool:
        return mixes_channels(graph, node) and bool(graph.results(node)[0].qtype) == self.quantized

    def examples(self, build: Builder) -> Examples:
        def layer(*shape: int, silent: slice = slice(0), unread: slice = slice(0)) -> tuple[Value, Value]:
            weights = build.weights(*shape, qtype=QType.of(INT8, 0.01) if self.quantized else None)
            array = weights.array.copy()
            array[silent], array[..., unread] = 0, 0
            bias = build.weights(shape[0], qtype=QType.of(INT32, 1e-3) if self.quantized else None)
            return constant(array, qtype=weights.qtype), bias

        qtype = QType.of(INT8, 0.3, -20) if self.quantized else None
        x = build.input(1, 5, 5, 3, qtype=qtype)
        y = relu(conv(x, *layer(6, 3, 3, 3, silent=slice(1, 3)), layout=Layout.NHWC, pads=1))
        y = conv(y, *layer(6, 3, 3, 1), layout=Layout.NHWC, groups=y.shape[3])
        yield conv(y, layer(4, 1, 1, 6)[0], layout=Layout.NHWC)
        y = conv(x, *layer(6, 1, 1, 3), layout=Layout.NHWC)
        y = add(y, conv(relu(y), *layer(6, 3, 3, 6, unread=slice(3)), layout=Layout.NHWC, pads=1))
        yield fully_connected(mean(y, [1, 2], keep_dims=False), *layer(4, 6, unread=slice(2)))


class FoldFloatChannels(FoldChannels):
    """Float channels that are constant go into the next layers' biases, and unread ones are not computed."""

    faithfulness = Faithfulness.ROUNDING
    quantized = False
