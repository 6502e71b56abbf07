"""Takes nodes through the table."""

from collections.abc import Collection

from graphrewrite.core.errors import ModelError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters
from graphrewrite.core.registry import import_submodules
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.translation.table import translate
from graphrewrite.matchers.analysis.ranges import MAX_BITS, may_wrap, value_range
from graphrewrite.ops.arithmetic import Unary

import_submodules("graphrewrite.generators.dataflow.translation")


def netlist_of(graph: NNGraph, nodes: Collection[Parameters]) -> Netlist:
    """Raises Declined for a node that has no streaming form."""
    netlist = Netlist(graph, nodes)
    for node in nodes:
        _check_types(graph, node)
        netlist.node = node
        streams = translate(node, netlist, graph.qrec(node), *graph.operands(node))
        for value, stream in streams.items() if isinstance(streams, dict) else [(graph.results(node)[-1], streams)]:
            netlist.give(value, stream)
    return netlist


def refusal(graph: NNGraph, node: Parameters) -> str:
    """Why a node has no streaming form. Empty if it has one."""
    try:
        netlist_of(graph, [node])
    except (Declined, ModelError) as error:
        return str(error)
    return ""


def _check_types(graph: NNGraph, node: Parameters) -> None:
    operands, result = graph.operands(node), graph.results(node)[-1]
    for value in (*operands, result):
        require(value.dtype.is_integer, f"it works on {value.dtype}, not on integers")
        require(value.type.static and value.size, "a tensor is empty, or has no known shape")
    streamed = [value_range(graph, value) for value in operands if value.data is None]
    require(streamed, "it works on constants")
    require(all(limits.dtype.bits <= MAX_BITS for limits in streamed), f"its integers have more than {MAX_BITS} bits")
    require(isinstance(node, Unary) or not may_wrap(graph, result), "its integers may wrap around")
