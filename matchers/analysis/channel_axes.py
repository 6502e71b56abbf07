"""Operators that keep channels apart, and where they leave them."""

import math

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.ops.arithmetic import Binary, Unary
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.movement import PadParameters, ReshapeParameters, TransposeParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters
from graphrewrite.ops.reduction import Extremum, Summation


def is_plain(value: Value) -> bool:
    """Whether it is a float or has one scale, and has a known, non-empty shape."""
    return value.type.static and value.size > 0 and (value.qtype.axis is None if value.qtype else value.dtype.is_float)


def is_weighted(graph: NNGraph, node: Parameters) -> bool:
    """Whether it is a convolution or a fully connected layer with constant weights, all float or all integer."""
    if not isinstance(node, ConvParameters | FullyConnectedParameters):
        return False
    x, *constants = graph.operands(node)
    (y,) = graph.results(node)
    if not (is_plain(x) and is_plain(y)) or any(value.data is None for value in constants):
        return False
    if y.qtype:
        qtype = constants[0].qtype
        return bool(node.has_integer_form(graph.qrec(node)) and qtype and qtype.axis in (None, 0))
    return all(value.dtype is y.dtype for value in (x, *constants))


def channel_axis_after(graph: NNGraph, node: Parameters, axis: int) -> int | None:
    """Where the channels on this axis of the operands go, if the node treats each by itself and has no weights."""
    operands, results = graph.operands(node), graph.results(node)
    if len(results) != 1 or not operands or not all(map(is_plain, operands + results)):
        return None
    x, y = operands[0], results[0]
    match node:
        case Unary() | QuantizeParameters() | DequantizeParameters():
            return axis
        case Binary():
            varying = [value for value in operands if value.data is None]
            return axis if all(v.rank == y.rank > axis and v.shape[axis] == y.shape[axis] for v in varying) else None
        case MaxPoolParameters() | AveragePoolParameters():
            return axis if axis == node.layout.channel_axis(x.rank) else None
        case PadParameters():
            return None if any(node.pads[axis]) else axis
        case TransposeParameters():
            return node.perm.index(axis)
        case Summation() | Extremum() if axis not in node.axes:
            return axis if node.keep_dims else axis - sum(reduced < axis for reduced in node.axes)
        case ReshapeParameters():
            place = math.prod(x.shape[:axis]), x.shape[axis]
            return next((at for at in range(y.rank) if (math.prod(y.shape[:at]), y.shape[at]) == place), None)
    return None
