"""Bounds on each channel of the values in a graph. Where they meet, the channel doesn't depend on the input."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.bounds import Bounds
from graphrewrite.core.errors import ModelError
from graphrewrite.core.executor import evaluate
from graphrewrite.core.fixedpoint import centred, stored
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.intervals import Interval
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Array, QRec, TensorType
from graphrewrite.matchers.analysis.channel_axes import channel_axis_after, is_weighted
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.arithmetic import Elementwise, Unary
from graphrewrite.ops.broadcasting import along, shape_along
from graphrewrite.ops.conversion import Conversion


class ChannelBounds(Bounds):
    """The interval analysis with a pair of numbers for each channel, from each layer with weights on.

    It follows quantized values exactly. Of float channels, it keeps only those that are constant.
    """

    def __init__(self, graph: NNGraph) -> None:
        super().__init__(graph)
        self._axes: dict[Value, int] = {}

    def along(self, value: Value, axis: int) -> Interval:
        """The bounds on each slice along an axis, as float64 vectors."""
        found = self[value]
        ends = found if self._axes.get(value) == axis else Interval.of_type(value.dtype)
        return Interval(*(np.broadcast_to(end.ravel().astype(float), value.shape[axis]) for end in ends))

    def sources(self, value: Value) -> Sequence[Value]:
        return self.operands(value)

    def result(self, value: Value) -> Interval | None:
        node, operands = value.node, self.operands(value)
        if isinstance(node, Weighted):
            axis: int | None = node.channel_axis(value.rank)
            ends = self._after_weights(node) if is_weighted(self.graph, node) else None
        elif operands and (before := self._axes.get(operands[0])) is not None:
            axis = channel_axis_after(self.graph, node, before)
            ends = None if axis is None else self._after_channelwise(node, before, axis)
        else:
            return None
        if axis is None or ends is None:
            return None
        self._axes[value] = axis
        return Interval(*(along(end, axis, value.rank) for end in ends))

    def _after_weights(self, layer: Weighted) -> Interval | None:
        x, weights, *bias = self.graph.operands(layer)
        (y,) = self.graph.results(layer)
        low, high = self.along(x, layer.channel_axis(x.rank))
        if y.dtype.is_float and not (low == high).any() and not has_zeros_at_edge(weights):
            return None
        inputs = Interval(low - x.type.zero_point, high - x.type.zero_point)
        sums = layer.sum_bounds(inputs, centred_array(weights), *(value.array for value in bias))
        if not y.qtype:
            exact = sums.low.astype(y.dtype.numpy).astype(float)
            return _where(sums.low == sums.high, Interval(exact, exact), y)
        qrec = self.graph.qrec(layer)
        if np.abs(sums).max() >= 2 ** (47 if layer.wide(qrec) else 31):
            return None
        return Interval(*stored(layer.rescale(qrec)(np.array(sums, np.int64)), y.qtype))

    def _after_channelwise(self, node: Parameters, axis: int, after: int) -> Interval | None:
        """Evaluates the node on the bounds themselves. Unless it is monotone, that only tells of constant channels."""
        operands, (y,), qrec = self.graph.operands(node), self.graph.results(node), self.graph.qrec(node)
        inputs = [self.along(value, axis) if value.data is None else None for value in operands]
        constant = np.logical_and.reduce([x.low == x.high for x in inputs if x])
        # The integer approximation of a monotone curve need not be monotone.
        monotone = node.monotone and (node.selects or not isinstance(node, Unary))
        trusted = constant | (monotone and all(value.qtype for value in (*operands, y)))
        if not trusted.any():
            return None

        # Without a constant that varies within a channel, one pixel stands for all.
        if isinstance(node, Elementwise | Conversion) and all(inputs):
            pixel = shape_along(len(trusted), axis, y.rank)
            qrec = QRec(*(tuple(tensor.with_shape(pixel) for tensor in side) for side in (qrec.inputs, qrec.outputs)))

        def at(side: int) -> Array:
            arrays = [
                _filled(tensor, axis, np.where(trusted, ends[side], 0)) if ends else value.array
                for value, tensor, ends in zip(operands, qrec.inputs, inputs, strict=True)
            ]
            return np.moveaxis(evaluate(node, qrec, arrays)[0], after, 0).reshape(len(trusted), -1)

        try:
            return _where(trusted, Interval(at(0).min(1).astype(float), at(1).max(1).astype(float)), y)
        except ModelError:
            return None


def has_zeros_at_edge(weights: Value) -> bool:
    """A filter of zeros, or an input channel of zeros, shows among the first weights of each or in the first filter."""
    if not weights.size:
        return False
    edges = np.moveaxis(weights.array, 0, -1)[(0,) * (weights.rank - 1)], weights.array[0]
    return any(np.count_nonzero(edge) < edge.size for edge in edges)


def centred_array(weights: Value) -> Array:
    """The weights less their zero points."""
    return centred(weights.array, weights.qtype) if weights.qtype else weights.array


def _where(trusted: Array, found: Interval, value: Value) -> Interval:
    """These bounds in the channels where they are trusted and finite, and those of the value's type elsewhere."""
    trusted = trusted & np.isfinite(found).all(0)
    return Interval(np.where(trusted, found.low, value.dtype.min), np.where(trusted, found.high, value.dtype.max))


def _filled(tensor: TensorType, axis: int, channels: Array) -> Array:
    return np.broadcast_to(along(channels.astype(tensor.dtype.numpy), axis, tensor.rank), tensor.shape)
