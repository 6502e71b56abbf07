"""Tells the unknown operators in a graph from the known ones that are opaque only because they come after them."""

from collections.abc import Iterator

from graphrewrite.core.errors import ModelError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import nodes_within
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import OpaqueParameters

_MOST_NAMES = 5


def opaque_causes(graph: NNGraph) -> Iterator[tuple[Parameters, OpaqueParameters]]:
    """Each opaque node that is at fault itself, after the layer that it is, or whose body it is in."""
    # Values whose shapes an opaque node hides, and lists of lengths that are computed from those.
    hidden: set[Value] = set()
    for node in graph.order():
        blocked, opaque = not hidden.isdisjoint(graph.operands(node)), isinstance(node, OpaqueParameters)
        known = not (isinstance(node, OpaqueParameters) and not node.reason)
        for inner in nodes_within([node]):
            if isinstance(inner, OpaqueParameters) and not (blocked and inner.reason):
                yield node, inner
        for value in graph.results(node):
            if (opaque and not value.type.static) or (blocked and known and value.rank <= 1):
                hidden.add(value)


def opaque_refusals(graph: NNGraph) -> list[tuple[Parameters, str]]:
    """The same layers, as a target lists them."""
    return [
        (layer, node.reason or f"the operator {node.qualified_name} is unknown") for layer, node in opaque_causes(graph)
    ]


def refuse_opaque(graph: NNGraph, unless_from: str = "") -> None:
    """Raises one error that lists every unknown operator with its layers, and the outputs that would cut them off.

    A writer names its own format, whose opaque nodes it can write back.
    """
    if not any(isinstance(node, OpaqueParameters) and node.format != unless_from for node in nodes_within(graph)):
        return
    causes = [(layer, node) for layer, node in opaque_causes(graph) if node.format != unless_from]
    layers: dict[str, list[str]] = {}
    for layer, node in causes:
        layers.setdefault(node.qualified_name + (f" ({node.reason})" if node.reason else ""), []).append(layer.name)
    listed = "; ".join(f"{kind} in {_some_of(names)}" for kind, names in layers.items())
    cut = _tensors_before(graph, {layer for layer, _ in causes})
    advice = f". --outputs {','.join(cut)} would cut them off" if cut else ""
    raise ModelError(f"unsupported operators: {listed}{advice}")


def _some_of(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(map(repr, names[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def _tensors_before(graph: NNGraph, layers: set[Parameters]) -> list[str]:
    """The names of the last computed tensors that need none of these layers."""
    behind: set[Parameters] = set()
    cut: dict[str, None] = {}
    for node in graph.order():
        operands = graph.operands(node)
        if node in layers or any(value.node in behind for value in operands) or not graph.results(node):
            behind.add(node)
            cut.update((v.name, None) for v in operands if v.node not in behind and graph.operands(v.node))
    return list(cut)
