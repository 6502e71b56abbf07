"""Branches and loops. ONNX's subgraphs read outer values by name, so these are no inputs of the node."""

from graphrewrite.core.node import Value
from graphrewrite.generators.onnx.table import Context, GraphAttribute, Written, call, writes
from graphrewrite.ops.control import IfParameters, LoopParameters, ScanLoopParameters, UnevenIfParameters


@writes(IfParameters, quantized=True)
def branch(context: Context, node: IfParameters | UnevenIfParameters, condition: Value, *outer: Value) -> Written:
    then, otherwise = GraphAttribute(node.then_body, outer), GraphAttribute(node.else_body, outer)
    return call("If", condition, then_branch=then, else_branch=otherwise)


@writes(UnevenIfParameters, quantized=True)
def uneven_branch(context: Context, node: UnevenIfParameters, *operands: Value) -> Written:
    return branch(context, node, operands[0], *operands)


@writes(LoopParameters, quantized=True)
def loop(context: Context, node: LoopParameters, *operands: Value) -> Written:
    count = 2 + node.carried
    return call("Loop", *operands[:count], body=GraphAttribute(node.body, operands[count:]))


@writes(ScanLoopParameters, quantized=True)
def scan(context: Context, node: ScanLoopParameters, *operands: Value) -> Written:
    count = node.carried + len(node.input_axes)
    orders = {
        "scan_input_axes": node.input_axes,
        "scan_input_directions": node.inputs_reversed,
        "scan_output_axes": node.output_axes,
        "scan_output_directions": node.outputs_reversed,
    }
    given = {name: list(map(int, order)) for name, order in orders.items() if any(order)}
    body = GraphAttribute(node.body, operands[count:])
    return call("Scan", *operands[:count], body=body, num_scan_inputs=len(node.input_axes), **given)
