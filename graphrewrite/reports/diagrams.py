"""A model and its rewrites as boxes and edges, which the HTML report lays out anew as scopes fold and unfold."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from graphrewrite.core.engine import Rewrite
from graphrewrite.core.excerpts import Excerpt, Wire
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters
from graphrewrite.reports import describe
from graphrewrite.reports.drawing import LONGEST_NAME, constant_lines, drawn_nodes, fill_of
from graphrewrite.reports.names import shortened
from graphrewrite.reports.terminal import cell

Box: TypeAlias = dict[str, Any]
"""Its `sources` are the places of other boxes in its list, each with the type of the value that comes from there."""

DEEPEST_SCOPE = 12


def scope_of(name: str) -> list[str]:
    """The modules that a layer lies in, from the outermost. TFLite joins the names of fused layers with semicolons."""
    first = name.partition(";")[0]
    return [cell(part) for part in re.split("/" if "/" in first else r"\.", first)[:-1] if part][:DEEPEST_SCOPE]


def of_model(graph: NNGraph) -> list[Box]:
    nodes = drawn_nodes(graph)
    # An output may have the name of a layer or an input, but it is no box's source.
    places = {node.name: place for place, node in enumerate(nodes) if graph.results(node)}
    names = shortened((node.name for node in nodes), LONGEST_NAME)
    return [
        _layer(node, list(map(Wire.of, graph.operands(node))), places, names)
        | {
            "scope": scope_of(node.name) if is_layer(node) else [],
            "weights": sum(value.array.size for value in graph.operands(node) if value.data is not None),
            "details": [(label, cell(line)) for label, line in describe.node_lines(graph, node).items()],
        }
        for node in nodes
    ]


def of_rewrite(step: Rewrite) -> dict[str, Any]:
    sides = step.before, step.after
    wires = [wire for side in sides for each in (*side.layers.values(), side.results) for wire in each]
    named = [node.name for side in sides for node in side.layers] + [x.source for x in wires if x.source is not None]
    names = shortened(named, LONGEST_NAME)
    return {"title": cell(f"{step.matcher} at {step.at}"), "sides": [_side(side, names) for side in sides]}


def _side(side: Excerpt, names: Mapping[str, str]) -> list[Box]:
    """What feeds the layers, the layers, and a box for each value that is replaced."""
    inside = [node.name for node in side.layers]
    read = dict.fromkeys(wire.source for each in (*side.layers.values(), side.results) for wire in each)
    outside = [name for name in read if name is not None and name not in inside]
    places = {name: place for place, name in enumerate(outside + inside)}
    return [
        *({"title": "", "name": cell(names[name]), "style": "outside", **_operands([], places)} for name in outside),
        *(_layer(node, operands, places, names) for node, operands in side.layers.items()),
        *({"title": "", "name": "result", "style": "outside", **_operands([wire], places)} for wire in side.results),
    ]


def _layer(node: Parameters, operands: Sequence[Wire], places: Mapping[str, int], names: Mapping[str, str]) -> Box:
    box = {"title": cell(node.kind), "name": cell(names[node.name]), "fill": fill_of(node)}
    return box | _operands(operands, places)


def _operands(operands: Sequence[Wire], places: Mapping[str, int]) -> Box:
    return {
        "constants": constant_lines(operands),
        "sources": [(places[wire.source], cell(wire.type)) for wire in operands if wire.source is not None],
    }
