"""Operators that keep channels apart, and where they leave them."""

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters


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
    y, varying = results[0], [x for x in operands if x.data is None]
    after = node.axis_after(axis, graph.qrec(node))
    # An operand that is broadcast has no slice for each channel.
    aligned = len(operands) == 1 or all(x.rank == y.rank > axis and x.shape[axis] == y.shape[axis] for x in varying)
    return after if aligned else None
