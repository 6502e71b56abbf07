"""Finds the layers that must stay float because an error near zero would grow without bound after them."""

from collections.abc import Sequence

from graphrewrite.core.exposure import singular_operands
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Singularity, Value
from graphrewrite.core.walk import post_order
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.fourier import Framed
from graphrewrite.ops.spectrogram import SpectrogramParameters
from graphrewrite.ops.unary import LogParameters


def near_poles(graph: NNGraph) -> set[Parameters]:
    """Divisions, logarithms and roots, and what computes for their operand alone, back to the nearest matrix product.

    In integers, the epsilon that keeps such an operand from zero would round away, as would a spectrum's weaker powers.
    """

    def private_operands(value: Value) -> list[Value]:
        return [x for x in graph.operands(value.node) if _is_light(x.node) and len(graph.users(x)) == 1]

    poles = list(singular_operands(graph, graph, {Singularity.POLE}))
    guards = [value for _, value in poles if _is_light(value.node)]
    guarded = post_order(guards, private_operands)
    products = [x for value in (*guarded, *(value for _, value in poles)) for x in (value, *graph.operands(value.node))]
    return {node for node, _ in poles} | {value.node for value in guarded} | _filter_banks(graph, products)


def _filter_banks(graph: NNGraph, values: Sequence[Value]) -> set[Parameters]:
    """The matrix products among these values' layers that read a spectrum, and the layers on the way from it."""
    spectral: set[Parameters] = set()
    for node in graph.layers():
        if isinstance(node, Framed):
            spectral.update([] if isinstance(node, SpectrogramParameters) and node.logarithm else [node])
        elif _is_light(node) and not isinstance(node, LogParameters) and spectral.intersection(_sources(graph, node)):
            spectral.add(node)
    banks: list[Parameters] = [
        x.node for x in values if isinstance(x.node, Accumulating) and spectral.intersection(_sources(graph, x.node))
    ]
    return set(post_order(banks, lambda node: [source for source in _sources(graph, node) if source in spectral]))


def _sources(graph: NNGraph, node: Parameters) -> list[Parameters]:
    return [x.node for x in graph.operands(node)]


def _is_light(node: Parameters) -> bool:
    return is_layer(node) and not isinstance(node, Accumulating)
