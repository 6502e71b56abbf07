"""Nodes that stand for a whole TFLite operator, or for a part of one."""

from collections.abc import Sequence

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import TensorType
from graphrewrite.importers.tflite.model import Tensor
from graphrewrite.importers.tflite.opaque import FORMAT
from graphrewrite.importers.tflite.table import Results, writes, writes_with_states
from graphrewrite.ops.composite import CompositeParameters, StatefulCompositeParameters
from graphrewrite.ops.hybrid import DynamicRoundParameters


@writes(CompositeParameters)
def write_composite(node: CompositeParameters, y: TensorType, *operands: Value) -> Results:
    # TensorFlow Lite Micro miscomputes a WHILE as Keras exports it.
    if node.format != FORMAT or node.op_type == "WHILE":
        return node.spelled_out(*operands)
    types = node.infer(*(operand.type for operand in operands))
    return OpaqueParameters(FORMAT, node.op_type, types, node.payload).apply(*operands)


@writes_with_states(StatefulCompositeParameters, 1)
def write_stateful(node: CompositeParameters, y: TensorType, operands: Sequence[Value], state: Tensor) -> Results:
    types = node.infer(*(operand.type for operand in operands), state.type)
    return OpaqueParameters(FORMAT, node.op_type, types[:-1], node.payload).apply(*operands)


@writes(DynamicRoundParameters, last=True)
def write_dynamic_round(node: DynamicRoundParameters, y: TensorType, x: Value) -> Value:
    """This is reached only if no hybrid layer has fused the rounding."""
    return node.spelled_out(x)
