"""Layers that treat each row of a tensor alike work on a matrix, where ONNX's product takes a bias."""

import math
from collections.abc import Iterator, Sequence

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, GraphMatcher, Replacements
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import Shape
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.activation import relu
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.binary import add
from graphrewrite.ops.conversion import DequantizeParameters
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected
from graphrewrite.ops.movement import ReshapeParameters
from graphrewrite.ops.normalization import LayerNormParameters, Norm

Region = dict[Parameters, Parameters]
"""Each layer, and the one that does its work on a matrix."""


class RowsIntoMatrix(GraphMatcher):
    """Fully connected layers and the norms and sums between them take their rows as a matrix, if that saves nodes."""

    group = "layout"
    example_needs = Needs(dispatches=True)

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        seen: set[Parameters] = set()
        for node in [node for node in graph if _has_own_addition(graph, node)] if self.needs.dispatches else ():
            if node in graph and node not in seen:
                seen.update(region := self._around(graph, node))
                inputs, outputs = _borders(graph, region)
                if sum(_has_own_addition(graph, each) for each in region) > _reshapes(graph, region, inputs, outputs):
                    yield _replacements(graph, region, inputs, outputs)

    def _around(self, graph: NNGraph, first: Parameters) -> Region:
        region, waiting, rows = Region(), [first], graph.results(first)[0].shape[:-1]
        while waiting:
            if (node := waiting.pop()) not in region and (form := self._on_matrix(graph, node, rows)):
                region[node] = form
                waiting += [*(x.node for x in graph.operands(node)), *graph.successors(node)]
        return region

    def _on_matrix(self, graph: NNGraph, node: Parameters, rows: Shape) -> Parameters | None:
        operands, results = graph.operands(node), graph.results(node)
        if isinstance(node, Norm) and node.axes == (len(rows),):
            form: Parameters = node.but(axes=(1,))
        elif isinstance(node, FullyConnectedParameters | Elementwise):
            form = node
        else:
            return None
        weights = operands[1:] if isinstance(node, FullyConnectedParameters) else ()
        for x in (*operands, *results):
            alike_in_all_rows = x.data is not None and (x in weights or x.shape[-1:] in ((), (x.size,)))
            fits = alike_in_all_rows or (x.shape[:-1] == rows and x not in weights)
            if (
                not (fits and x.dtype.is_float and x.size)
                or x.type.symbolic
                or isinstance(x.node, DequantizeParameters)
            ):
                return None
        matrices = [InputParameters(x.type.with_shape(_flat(x)))() for x in operands]
        keeps_form = self.needs.takes(form, qrec_of(matrices, form.apply(*matrices)))
        return form if keeps_form or not self.needs.takes(node, graph.qrec(node)) else None

    def examples(self, build: Builder) -> Examples:
        def layer(x: Value) -> Value:
            return fully_connected(x, build.weights(4, 4), build.weights(4))

        x = add(layer(build.input(2, 3, 4)), build.weights(2, 3, 4))
        yield LayerNormParameters((2,))(add(x, layer(relu(layer(x)))), build.weights(1, 1, 4))


def _has_own_addition(graph: NNGraph, node: Parameters) -> bool:
    """Whether it is a fully connected layer whose bias is written as a node of its own."""
    return isinstance(node, FullyConnectedParameters) and len(ins := graph.operands(node)) > 2 and ins[0].rank > 2


def _flat(x: Value) -> Shape:
    """A constant that is alike in all rows becomes a vector."""
    if x.rank <= 2:
        return x.shape
    rows = math.prod(x.shape[:-1])
    return x.shape[-1:] if rows == 1 and x.data is not None else (rows, x.shape[-1])


def _borders(graph: NNGraph, region: Region) -> tuple[list[Value], list[Value]]:
    inputs = dict.fromkeys(x for node in region for x in graph.operands(node) if x.node not in region)
    outputs = [y for node in region for y in graph.results(node) if any(user not in region for user in graph.users(y))]
    return list(inputs), outputs


def _reshapes(graph: NNGraph, region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
    """How many more there would be. One that stands next to an old one merges with it."""
    before = sum(
        not (isinstance(x.node, ReshapeParameters) and all(user in region for user in graph.users(x)))
        for x in inputs
        if x.data is None
    )
    readers = [[user for user in graph.users(y) if user not in region] for y in outputs]
    return before + sum(not all(isinstance(user, ReshapeParameters) for user in users) for users in readers)


def _replacements(graph: NNGraph, region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> Replacements:
    matrices = {x: reshaped(x, _flat(x)) for x in inputs}
    for node in post_order(list(region), lambda node: [x.node for x in graph.operands(node) if x.node in region]):
        results = region[node].apply(*(matrices[x] for x in graph.operands(node)))
        matrices.update(zip(graph.results(node), results, strict=True))
    return {y: reshaped(matrices[y], y.shape) for y in outputs}
