"""Finds the layers that must stay float because an error near zero would grow without bound after them."""

from graphrewrite.core.exposure import singular_operands
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Singularity, Value
from graphrewrite.core.walk import post_order
from graphrewrite.ops.accumulation import Accumulating


def near_poles(graph: NNGraph) -> set[Parameters]:
    """Divisions, logarithms and roots, and what computes for their operand alone, back to the nearest matrix product.

    In integers, the epsilon that keeps such an operand from zero would round away, as would a spectrum's weaker powers.
    """

    def private_operands(value: Value) -> list[Value]:
        return [x for x in graph.operands(value.node) if _is_light(x.node) and len(graph.users(x)) == 1]

    poles = list(singular_operands(graph, graph, {Singularity.POLE}))
    guards = [value for _, value in poles if _is_light(value.node)]
    return {node for node, _ in poles} | {value.node for value in post_order(guards, private_operands)}


def _is_light(node: Parameters) -> bool:
    return is_layer(node) and not isinstance(node, Accumulating)
