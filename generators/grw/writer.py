"""Writes a .grw file: everything that a graph holds, and the same bytes every time."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

from graphrewrite.core.formats import WRITERS, WriteOptions, Writer
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Origin, Value
from graphrewrite.core.types import Array, Shape
from graphrewrite.core.walk import post_order
from graphrewrite.importers.grw import codec


def write(graph: NNGraph, path: Path, options: WriteOptions) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        document = _Contents(graph, archive).document()
        archive.writestr(zipfile.ZipInfo(codec.GRAPH_MEMBER), json.dumps(document, separators=(",", ":")))


class _Contents:
    """A graph and all bodies within it share one table of origins and one of arrays."""

    def __init__(self, graph: NNGraph, archive: zipfile.ZipFile) -> None:
        self._graph, self._archive = graph, archive
        self._origins: dict[Origin, int] = {}
        self._arrays: dict[tuple[str, Shape, bytes], int] = {}
        """The index of each by its type, shape and digest, since several bodies may hold the same weights."""

    def document(self) -> dict[str, Any]:
        graph = self._graph
        nodes, values = self._nodes(graph)
        return {
            "version": codec.VERSION,
            "name": graph.name,
            "metadata": graph.metadata,
            "origins": [(o.source, o.matcher, [self._origins[parent] for parent in o.parents]) for o in self._origins],
            "nodes": nodes,
            "inputs": [values[value] for value in graph.inputs],
            "outputs": [(name, values[value]) for name, value in graph.named_outputs.items()],
            "states": [(values[state.read], values[state.write], self._store(state.initial)) for state in graph.states],
            "arrays": [(dtype, shape) for dtype, shape, _ in self._arrays],
        }

    def _nodes(self, graph: NNGraph) -> tuple[list[dict[str, Any]], dict[Value, int]]:
        """An entry for each node, and the number of each value."""
        nodes = [node for node in graph.order() if graph.results(node)]
        values = {value: index for index, value in enumerate(value for node in nodes for value in graph.results(node))}
        origins = self._origins
        for origin in post_order([node.origin for node in nodes], lambda each: () if each in origins else each.parents):
            origins.setdefault(origin, len(origins))
        entries = [
            {
                "name": node.name,
                "origin": origins[node.origin],
                "node": codec.encode(node, self._store),
                "operands": [values[value] for value in graph.operands(node)],
                "labels": [value.label for value in graph.results(node)],
            }
            for node in nodes
        ]
        return entries, values

    def _store(self, held: Array | Body) -> Any:
        if isinstance(held, Body):
            nodes, values = self._nodes(held)
            inputs, outputs = ([values[value] for value in side] for side in (held.inputs, held.outputs))
            return {"nodes": nodes, "inputs": inputs, "outputs": outputs}
        data = held.astype(held.dtype.newbyteorder("<"), copy=False).tobytes()
        if (key := (held.dtype.name, held.shape, hashlib.sha256(data).digest())) not in self._arrays:
            self._archive.writestr(zipfile.ZipInfo(codec.array_member(len(self._arrays))), data)
            self._arrays[key] = len(self._arrays)
        return self._arrays[key]


WRITERS.add(".grw", Writer(write, keeps_symbols=True))
