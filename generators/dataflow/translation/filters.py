"""Convolutions and fully connected layers."""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import Array, Layout, QRec, Shape
from graphrewrite.generators.dataflow.epilogue import MulAdd, Requantize
from graphrewrite.generators.dataflow.layers.arithmetic import Depthwise, MatrixVector, Reduce, WithWeights
from graphrewrite.generators.dataflow.layers.base import Finishing, Stream
from graphrewrite.generators.dataflow.layers.movement import SlidingWindow
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.translation.elementwise import requantized
from graphrewrite.generators.dataflow.translation.table import check_integer_form, translate
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.window import Window


def windows_of(netlist: Netlist, stream: Stream, node: Window, shape: Shape, kernel: Shape, fill: int) -> Stream:
    """The pixels of one window after another. Single pixels and whole images come in that order already."""
    require(node.layout is Layout.NHWC and len(shape) == 4, "only windows over one or two axes can stream")
    count, taps = math.prod(node.positions(shape, kernel)), math.prod(kernel)
    size = shape[0] * count * taps * shape[3]
    if not node.padded and size == stream.size and 1 in (count, taps):
        return stream
    layer = SlidingWindow(inputs=[stream], shape=shape, window=node, kernel=kernel, fill=fill)
    return netlist.add(layer, size, stream.element.including(fill) if node.padded else stream.element, "window")


@translate.register(FullyConnectedParameters)
def _fully_connected(
    node: Accumulating, netlist: Netlist, qrec: QRec, x: Value, weights: Value, bias: Value | None = None
) -> Stream:
    rows = _centred_rows(weights)
    return _finished(node, netlist, qrec, MatrixVector(inputs=[netlist.take(x)], weights=rows), rows, bias)


@translate.register(ConvParameters)
def _convolution(
    node: ConvParameters, netlist: Netlist, qrec: QRec, x: Value, weights: Value, bias: Value | None = None
) -> Stream:
    rows, channels = _centred_rows(weights), node.channels(x.shape)
    inputs = [windows_of(netlist, netlist.take(x), node, x.shape, node.spatial(weights.shape), x.type.zero_point)]
    layer: Finishing
    if not node.groups == channels == len(rows):
        layer = MatrixVector(inputs=inputs, weights=_ungrouped(rows, node.groups, channels))
    elif (rows == 1).all():
        layer = Reduce(inputs=inputs, operation="Add", count=rows.shape[1], channels=channels)
    else:
        layer = Depthwise(inputs=inputs, weights=rows, count=rows.shape[1], channels=channels)
    return _finished(node, netlist, qrec, layer, rows, bias)


def _centred_rows(weights: Value) -> Array:
    array = weights.array.astype(np.int64) - (weights.qtype.arrays(weights.rank)[1] if weights.qtype else 0)
    return np.asarray(array.reshape(len(array), -1))


def _ungrouped(rows: Array, groups: int, channels: int) -> Array:
    """The weights of a grouped convolution, with zeros for the channels of the other groups."""
    blocks = rows.reshape(groups, len(rows) // groups, -1, 1, channels // groups)
    return np.asarray(blocks * np.eye(groups, dtype=np.int64)[:, None, None, :, None]).reshape(len(rows), -1)


def _finished(
    node: Accumulating, netlist: Netlist, qrec: QRec, layer: Finishing, rows: Array, bias: Value | None
) -> Stream:
    """The products are of the integers as they are stored, so the input's zero point joins the bias."""
    check_integer_form(node, qrec)
    term = (bias.array.astype(np.int64) if bias else 0) - qrec.inputs[0].zero_point * rows.sum(1)
    counts_matches = isinstance(layer, WithWeights) and layer.counts_matches
    signed_sum = MulAdd(2, term - rows.shape[1]) if counts_matches else MulAdd(1, term)
    steps = requantized(Requantize(*node.rescale(qrec)), qrec.output) if qrec.quantized else []
    return netlist.through(netlist.add(layer, qrec.output.size), signed_sum, *steps)
