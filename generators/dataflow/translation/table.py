"""The table from operators to streaming layers."""

from functools import singledispatch

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import QRec
from graphrewrite.generators.dataflow.layers.base import Stream
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.translation.elementwise import elementwise_steps
from graphrewrite.ops.arithmetic import Arithmetic


def in_stage(node: Parameters, netlist: Netlist, qrec: QRec, *operands: Value) -> Stream:
    """An elementwise operator with one operand that streams joins the epilogue of that stream's writer."""
    stream = netlist.take(next(value for value in operands if value.data is None))
    return netlist.through(stream, *elementwise_steps(netlist.graph, node, stream.element.range))


@singledispatch
def translate(node: Parameters, netlist: Netlist, qrec: QRec, *operands: Value) -> Stream | dict[Value, Stream]:
    """Adds a node's layers, and gives the stream of its last result, or of each that is used. It may raise Declined."""
    return in_stage(node, netlist, qrec, *operands)


def check_integer_form(node: Arithmetic, qrec: QRec) -> None:
    require(not qrec.quantized or node.has_integer_form(qrec), "these types make it compute in floats")
