"""Graphs, nodes and rewrites as rows and records, for the terminal, for JSON and for the HTML report."""

import inspect
from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from graphrewrite.core.dimensions import as_usual
from graphrewrite.core.engine import Rewrite
from graphrewrite.core.foreign import attributes_of
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Array
from graphrewrite.reports import costs


def headline(graph: NNGraph) -> str:
    totals = costs.totals(graph)
    return f"{totals['layer_count']:,} layers, {totals['macs']:,} MACs, {totals['weight_bytes']:,} bytes of weights"


def summary_of(documented: object) -> str:
    """A docstring's first paragraph, on one line."""
    return " ".join((inspect.getdoc(documented) or "").partition("\n\n")[0].split())


def _interface(graph: NNGraph) -> dict[str, list[tuple[str, Value]]]:
    return {
        "input": list(zip(graph.input_names, graph.inputs, strict=True)),
        "output": list(graph.named_outputs.items()),
        "state": [(state.read.name, state.read) for state in graph.states],
    }


def interface_rows(graph: NNGraph) -> list[dict[str, Any]]:
    return [
        {"": role, "name": name, "type": value.type, **({"quantization": value.qtype} if value.qtype else {})}
        for role, values in _interface(graph).items()
        for name, value in values
    ]


def layer_rows(graph: NNGraph, nodes: Iterable[Parameters]) -> list[dict[str, Any]]:
    return [
        {
            "name": node.name,
            "kind": node.kind,
            "from": ", ".join(value.node.name for value in graph.operands(node) if value.data is None),
            "output": ", ".join(str(value.type) for value in graph.results(node)),
            "macs": as_usual(node.macs(graph.qrec(node))) or None,
        }
        for node in nodes
    ]


def quantization_row(graph: NNGraph, node: Parameters) -> dict[str, Any]:
    qrec = graph.qrec(node)
    roles = dict(zip(("input", "second operand"), qrec.inputs, strict=False)) | {"output": qrec.output}
    described = {role: tensor.qtype or tensor.dtype for role, tensor in roles.items()}
    return {"name": node.name, "kind": node.kind, "input": None, "second operand": None} | described


def step_rows(steps: Iterable[Rewrite]) -> list[dict[str, Any]]:
    return [{"matcher": s.matcher, "removed": ", ".join(s.removed), "added": ", ".join(s.added)} for s in steps]


def _setting(attribute: object) -> object:
    if isinstance(attribute, np.ndarray):
        return np.array2string(attribute.ravel(), threshold=8, precision=4)
    if isinstance(attribute, bytes):
        return f"{len(attribute)} bytes"
    return attribute.name if isinstance(attribute, Enum) else attribute


def _attributes(node: Parameters) -> dict[str, object]:
    settings = node.attributes | attributes_of(node)
    return {name: _setting(setting) for name, setting in settings.items() if setting is not None}


def _elements(array: Array | None) -> str:
    """A constant's first and last elements, and the range of a long one."""
    if array is None:
        return ""
    listed = " ".join(str(_setting(array)).split())
    if array.size <= 8 or array.dtype.kind not in "iuf":
        return listed
    return (
        f"{listed}, from {array.min():.4g} to {array.max():.4g}, {1 - np.count_nonzero(array) / array.size:.0%} zeros"
    )


def node_lines(graph: NNGraph, node: Parameters) -> dict[str, object]:
    """Everything about one node, as labelled lines."""

    def spelt(value: Value) -> str:
        return f"{value}{f', {value.qtype}' if value.qtype else ''}{', constant' if value.data is not None else ''}"

    lines: dict[str, object] = {"name": node.name, "kind": node.kind} | {
        k: str(v) for k, v in _attributes(node).items()
    }
    for port, value in enumerate(graph.operands(node)):
        lines |= {f"operand {port}": spelt(value), f"elements {port}": _elements(value.data)}
    lines |= {f"result {port}": spelt(value) for port, value in enumerate(graph.results(node))}
    cost = costs.layer_cost(graph, node)
    lines |= {key: cost[key] for key in ("macs", "weight_bytes", "activation_bytes")}
    lines["used by"] = ", ".join(user.name for user in graph.successors(node))
    lines["source layers"] = ", ".join(node.origin.layers)
    lines["matchers"] = ", ".join(node.origin.matchers)
    return {label: line for label, line in lines.items() if line}


def tensor_details(name: str, value: Value) -> dict[str, Any]:
    details: dict[str, Any] = {
        "name": name,
        "shape": tuple(map(as_usual, value.shape)) if value.type.static else None,
        "dtype": value.dtype.name,
    }
    if value.type.symbolic:
        details["symbolic_shape"] = value.shape
    if (qtype := value.qtype) and qtype.axis is None:
        details |= {"scale": qtype.scale, "zero_point": qtype.zero_point}
    elif qtype:
        details |= {"scale": qtype.scales, "zero_point": qtype.zero_points, "axis": qtype.axis}
    return details


def node_details(graph: NNGraph, node: Parameters) -> dict[str, Any]:
    return {
        "name": node.name,
        "kind": node.kind,
        "attributes": _attributes(node),
        "inputs": [
            tensor_details(value.name, value) | {"constant": value.data is not None} for value in graph.operands(node)
        ],
        "outputs": [tensor_details(value.name, value) for value in graph.results(node)],
        "macs": as_usual(node.macs(graph.qrec(node))),
    }


def graph_details(graph: NNGraph, nodes: Iterable[Parameters]) -> dict[str, Any]:
    interface = {f"{role}s": [tensor_details(*entry) for entry in values] for role, values in _interface(graph).items()}
    return {
        "name": graph.name,
        **interface,
        **costs.totals(graph),
        "nodes": [node_details(graph, node) for node in nodes],
    }
