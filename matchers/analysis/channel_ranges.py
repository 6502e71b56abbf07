"""Bounds on each channel of the values in a graph. Where they meet, the channel doesn't depend on the input."""

from typing import NamedTuple

import numpy as np

from graphrewrite.core.errors import ModelError
from graphrewrite.core.executor import evaluate
from graphrewrite.core.fixedpoint import centred, stored
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Array, QRec, TensorType
from graphrewrite.matchers.analysis.channel_axes import channel_axis_after, is_weighted
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.conversion import Conversion
from graphrewrite.ops.convolution import ConvParameters

UNBOUNDED = 1e100
"""Stands in for infinity, which a weight of zero would turn into NaN."""


class Bounds(NamedTuple):
    """The least and the greatest stored number in each channel, as float64."""

    axis: int
    low: Array
    high: Array

    @property
    def constant(self) -> Array:
        return np.asarray(self.low == self.high)

    @classmethod
    def of_type(cls, value: Value, axis: int) -> "Bounds":
        low, high = np.clip(np.array([value.dtype.min, value.dtype.max], float), -UNBOUNDED, UNBOUNDED)
        return cls(axis, np.full(value.shape[axis], low), np.full(value.shape[axis], high))


def channel_bounds(graph: NNGraph, layers: list[Parameters]) -> dict[Value, Bounds]:
    """Bounds for the results of these layers, given in order, where anything is known beyond their types."""
    known: dict[Value, Bounds] = {}
    for node in layers:
        operands = graph.operands(node)
        if isinstance(node, Accumulating):
            bounds = _after_weights(graph, node, known) if is_weighted(graph, node) else None
        else:
            bounds = _after_channelwise(graph, node, known) if operands and operands[0] in known else None
        if bounds:
            known[graph.results(node)[0]] = bounds
    return known


def bounds_of(known: dict[Value, Bounds], value: Value, axis: int) -> Bounds:
    bounds = known.get(value)
    return bounds if bounds and bounds.axis == axis else Bounds.of_type(value, axis)


def zero_of(value: Value) -> int:
    return value.qtype.zero_point if value.qtype else 0


def has_zeros_at_edge(weights: Value) -> bool:
    """A filter of zeros, or an input channel of zeros, shows among the first weights of each or in the first filter."""
    if not weights.size:
        return False
    edges = np.moveaxis(weights.array, 0, -1)[(0,) * (weights.rank - 1)], weights.array[0]
    return any(np.count_nonzero(edge) < edge.size for edge in edges)


def by_channels(layer: Accumulating, weights: Value) -> Array:
    """The weights less their zero points, as [output channels, taps, input channels of a group]."""
    array = centred(weights.array, weights.qtype) if weights.qtype else weights.array
    array = np.moveaxis(array, layer.channel_axis(weights.rank), -1)
    return array.reshape(len(array), -1, array.shape[-1])


def _after_weights(graph: NNGraph, layer: Accumulating, known: dict[Value, Bounds]) -> Bounds | None:
    x, weights, *bias = graph.operands(layer)
    (y,) = graph.results(layer)
    inputs = bounds_of(known, x, layer.channel_axis(x.rank))
    if y.dtype.is_float and not inputs.constant.any() and not has_zeros_at_edge(weights):
        return None
    low, high = inputs.low - zero_of(x), inputs.high - zero_of(x)
    if isinstance(layer, ConvParameters) and layer.padded:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    taps = by_channels(layer, weights)
    groups = len(low) // taps.shape[2]
    rising, falling = (
        side(taps, 0).sum(1, dtype=float).reshape(groups, -1, taps.shape[2]) for side in (np.maximum, np.minimum)
    )
    low, high = low.reshape(groups, -1, 1), high.reshape(groups, -1, 1)
    sums = np.stack([rising @ low + falling @ high, rising @ high + falling @ low]).reshape(2, -1)
    sums += bias[0].array if bias else 0
    results = _requantized(layer, graph.qrec(layer), sums) if y.qtype else _as_stored(y, sums)
    return None if results is None else Bounds(layer.channel_axis(y.rank), *results)


def _requantized(layer: Accumulating, qrec: QRec, sums: Array) -> Array | None:
    if np.abs(sums).max() >= 2 ** (47 if layer.wide(qrec) else 31):
        return None
    return stored(layer.rescale(qrec)(sums.astype(np.int64)), qrec.out_q()).astype(float)


def _as_stored(y: Value, sums: Array) -> Array:
    """Of float channels, only constant ones are worth knowing."""
    with np.errstate(over="ignore"):
        exact = sums[0].astype(y.dtype.numpy)
    return np.where((sums[0] == sums[1]) & np.isfinite(exact), exact.astype(float), [[-UNBOUNDED], [UNBOUNDED]])


def _after_channelwise(graph: NNGraph, node: Parameters, known: dict[Value, Bounds]) -> Bounds | None:
    """Evaluates the node on the bounds themselves. Unless it is monotone, that only tells of constant channels."""
    operands, axis = graph.operands(node), known[graph.operands(node)[0]].axis
    after = channel_axis_after(graph, node, axis)
    if after is None:
        return None
    (y,) = graph.results(node)
    inputs = [bounds_of(known, value, axis) if value.data is None else None for value in operands]
    constant = np.logical_and.reduce([bounds.constant for bounds in inputs if bounds])
    monotone = isinstance(node, ClipParameters | AddParameters) or not isinstance(node, Elementwise)
    trusted = constant | (monotone and all(value.qtype for value in (*operands, y)))
    if not trusted.any():
        return None

    # Without a constant that varies within a channel, one pixel stands for all.
    qrec = graph.qrec(node)
    if isinstance(node, Elementwise | Conversion) and all(inputs):
        pixel = with_length((1,) * y.rank, axis, len(trusted))
        qrec = QRec(*(tuple(tensor.with_shape(pixel) for tensor in side) for side in (qrec.inputs, qrec.outputs)))

    def at(side: int) -> Array:
        arrays = [
            _filled(tensor, axis, np.where(trusted, bounds[side], 0)) if bounds else value.array
            for value, tensor, bounds in zip(operands, qrec.inputs, inputs, strict=True)
        ]
        return np.moveaxis(evaluate(node, qrec, arrays)[0], after, 0).reshape(len(trusted), -1)

    try:
        low, high = at(1).min(1).astype(float), at(2).max(1).astype(float)
    except ModelError:
        return None
    widest, trusted = Bounds.of_type(y, after), trusted & np.isfinite(low) & np.isfinite(high)
    return Bounds(after, np.where(trusted, low, widest.low), np.where(trusted, high, widest.high))


def _filled(tensor: TensorType, axis: int, channels: Array) -> Array:
    column = channels.astype(tensor.dtype.numpy).reshape(-1, *[1] * (tensor.rank - 1 - axis))
    return np.broadcast_to(column, tensor.shape)
