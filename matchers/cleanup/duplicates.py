"""What is stored or computed twice."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, GraphMatcher, Replacements
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import ConstantParameters, constant
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.lengths import FromLengths


class MergeConstants(GraphMatcher):
    """Constants with the same type and the same bits are one."""

    group = "cleanup"

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        alike: defaultdict[Hashable, list[Value]] = defaultdict(list)
        for node in graph:
            if isinstance(node, ConstantParameters):
                # A cheap first key tells most constants apart, so that large weights are not read in full.
                alike[node.type, node.constant_data.flat[:8].tobytes()] += graph.results(node)
        originals: dict[Hashable, Value] = {}
        duplicates = {}
        for glance, values in alike.items():
            for value in values if len(values) > 1 else ():
                digest = hashlib.sha256(np.ascontiguousarray(value.array).data).digest()
                if (original := originals.setdefault((glance, digest), value)) is not value:
                    duplicates[value] = original
        if duplicates:
            yield duplicates

    def examples(self, build: Builder) -> Examples:
        weights = build.weights(3)
        yield mul(add(build.input(2, 3), weights), constant(weights.array.copy()))


def _twins(graph: NNGraph, nodes: list[Parameters]) -> Iterator[tuple[Parameters, Parameters]]:
    """Pairs of a node and a later one that computes the same."""
    kinds = Counter(map(type, nodes))
    originals: dict[Hashable, Parameters] = {}
    for node in nodes:
        if kinds[type(node)] > 1 and node.evaluable and node in graph:
            operands = graph.operands(node)
            meaning = (
                node.signature(),
                frozenset(operands) if node.commutative else operands,
                graph.results(node)[0].type,
            )
            if (original := originals.setdefault(meaning, node)) is not node:
                yield original, node


class MergeCommonSubexpressions(GraphMatcher):
    """Nodes that compute the same from the same operands are one."""

    group = "cleanup"

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        forks = {node: None for node in graph if len(graph.successors(node)) > 1}
        for original, twin in _twins(graph, [node for node in graph if isinstance(node, FromLengths)]):
            yield dict(zip(graph.results(twin), graph.results(original), strict=True))
            forks[original] = None
        while forks:
            fork, _ = forks.popitem()
            for original, twin in _twins(graph, list(graph.successors(fork))) if fork in graph else ():
                yield dict(zip(graph.results(twin), graph.results(original), strict=True))
                forks[original] = None

    def examples(self, build: Builder) -> Examples:
        x, y = build.input(2, 3), build.input(2, 3)
        yield mul(relu(add(x, y)), relu(add(y, x)))
