"""Draws a graph as SVG, with Graphviz for the layout."""

import zlib
from collections.abc import Sequence
from html import escape

import graphviz

from graphrewrite.core.errors import RequestError
from graphrewrite.core.excerpts import Wire
from graphrewrite.core.graph import PAINTERS, NNGraph, is_layer
from graphrewrite.core.node import Parameters
from graphrewrite.core.terminals import ConstantParameters
from graphrewrite.reports.names import shortened
from graphrewrite.reports.terminal import cell, printable

MAX_DRAWN_NODES = 5000
LONGEST_NAME = 32
MOST_CONSTANTS = 5
PALETTE = ("#dbeafe", "#dcfce7", "#fef3c7", "#fce7f3", "#ede9fe", "#cffafe", "#ffedd5", "#ecfccb")


def drawn_nodes(graph: NNGraph) -> list[Parameters]:
    """All but the constants, which are lines in the boxes of their users."""
    nodes = [node for node in graph.order() if not isinstance(node, ConstantParameters)]
    if len(nodes) > MAX_DRAWN_NODES:
        raise RequestError(
            f"{len(nodes)} nodes are past the limit of {MAX_DRAWN_NODES} for a picture: `extract` a part"
        )
    return nodes


def fill_of(node: Parameters) -> str:
    return PALETTE[zlib.crc32(node.kind.encode()) % len(PALETTE)] if is_layer(node) else "#f1f5f9"


def constant_lines(operands: Sequence[Wire]) -> list[str]:
    """For each constant, its place among the operands, and its elements if they are few or else its type."""
    lines = [
        f"#{port} {wire.type if wire.elements is None else '= ' + cell(wire.elements.ravel())}"
        for port, wire in enumerate(operands)
        if wire.source is None
    ]
    return lines[:MOST_CONSTANTS] + ["…"] * (len(lines) > MOST_CONSTANTS)


def svg(graph: NNGraph) -> str:
    ids = {node: f"n{index}" for index, node in enumerate(drawn_nodes(graph))}
    names = shortened((node.name for node in ids), LONGEST_NAME)
    font = {"fontname": "Helvetica,Arial,sans-serif"}
    picture = graphviz.Digraph(
        "model",
        graph_attr={"ranksep": "0.22", "nodesep": "0.3", "bgcolor": "white", "nslimit": "4"},
        node_attr=font
        | {"shape": "box", "style": "rounded,filled", "color": "#64748b", "fontsize": "11", "height": "0.3"},
        edge_attr=font | {"color": "#64748b", "fontcolor": "#475569", "fontsize": "9", "arrowsize": "0.6"},
    )
    for node, name in ids.items():
        constants = constant_lines(list(map(Wire.of, graph.operands(node))))
        label = _label(node.kind, [names[node.name], *constants])
        picture.node(name, label, id=name, fillcolor=fill_of(node))
        for value in dict.fromkeys(graph.operands(node)):
            if value.node in ids:
                picture.edge(ids[value.node], name, f" {value.type}")
    try:
        drawn: str = picture.pipe("svg", encoding="utf-8", quiet=True)
    except graphviz.ExecutableNotFound as error:
        raise RequestError("dot is not installed: on Debian or Ubuntu, run 'apt install graphviz'") from error
    return drawn[drawn.index("<svg") :]


def _label(kind: str, lines: list[str]) -> str:
    def text(raw: str) -> str:
        # Graphviz expands backslash sequences even in HTML labels.
        return escape(printable(raw[: 2 * LONGEST_NAME])).replace("\\", "\\\\") or " "

    return f'<<b>{text(kind)}</b><br/><font point-size="9">{"<br/>".join(map(text, lines))}</font>>'


PAINTERS.add("svg", svg)
