"""Turns uint8 layers, which quantized ONNX often has and TensorFlow Lite Micro lacks, into int8."""

from collections.abc import Sequence

from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import UINT8
from graphrewrite.matchers.analysis.integer_forms import requantized, signed
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters


def in_int8(graph: NNGraph) -> NNGraph:
    """Each uint8 layer as the int8 one with the same real numbers, between conversions that mostly cancel."""

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        results = graph.results(node)
        unsigned = any(value.qtype and value.dtype is UINT8 for value in (*operands, *results))
        by_real_value = node.selects or isinstance(node, Arithmetic | QuantizeParameters | DequantizeParameters)
        if not (unsigned and is_layer(node) and by_real_value):
            return None
        if qtype := node.attributes.get("qtype"):
            node = node.but(qtype=signed(qtype))
        rebased = node.apply(*(requantized(x, signed(x.qtype)) if x.qtype else x for x in operands))
        return [requantized(new, old.qtype) if old.qtype else new for new, old in zip(rebased, results, strict=True)]

    return graph.rebuilt(graph.redraft(translate))
