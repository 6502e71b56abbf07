"""Lets a detector be judged without the order of its boxes.

A tiny error swaps two boxes of nearly equal scores, and place by place that would look like ruin. So the candidates are
judged before a suppression, and what follows it is judged with the float model's choice of boxes.
"""

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters
from graphrewrite.ops.detection import DetectionPostProcessParameters, SuppressBoxesParameters


def _suppressions(graph: NNGraph) -> list[Parameters]:
    kinds = SuppressBoxesParameters, DetectionPostProcessParameters
    return sorted((node for node in graph if isinstance(node, kinds)), key=lambda node: node.name)


def _with_candidates(graph: NNGraph, drafts: dict[Value, Value]) -> dict[str, Value]:
    outputs = graph.outputs_among(drafts)
    for node in _suppressions(graph):
        boxes, scores, *_ = graph.operands(node)
        outputs |= {f"boxes for {node.name}": drafts[boxes], f"scores for {node.name}": drafts[scores]}
    return outputs


def giving_choices(graph: NNGraph) -> tuple[NNGraph, int]:
    """The graph with more outputs: each suppression's candidates, and last their results, which it also counts."""
    choices = [y for node in _suppressions(graph) for y in graph.results(node)]
    if not choices:
        return graph, 0
    drafts = graph.redraft()
    outputs = _with_candidates(graph, drafts) | {f"choice {n}": drafts[y] for n, y in enumerate(choices)}
    return graph.rebuilt(drafts, outputs=outputs), len(choices)


def taking_choices(graph: NNGraph) -> NNGraph:
    """The graph with each suppression's candidates as more outputs, and more inputs in place of its results."""
    given = {
        node: tuple(InputParameters(y.type, name=f"choice {y.port} of {node.name}")() for y in graph.results(node))
        for node in _suppressions(graph)
    }
    if not given:
        return graph
    drafts = graph.redraft(lambda node, _: given.get(node))
    inputs = [*(drafts[x] for x in graph.inputs), *(x for each in given.values() for x in each)]
    return graph.rebuilt(drafts, inputs, _with_candidates(graph, drafts))
