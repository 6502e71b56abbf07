"""Regions of elementwise operators become single loops, and chains of movements single copies."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, GraphMatcher, Replacements
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.types import INT8, QType
from graphrewrite.ops.activation import FusedParameters, SigmoidParameters, TanhParameters, relu
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters, add, mul
from graphrewrite.ops.conversion import Conversion, ReinterpretParameters, dequantize, quantize
from graphrewrite.ops.movement import ConcatParameters, Movement, ReshapeParameters, concat, reshape, sliced, transpose
from graphrewrite.ops.region import RegionParameters, ShuffleParameters, Steps
from graphrewrite.ops.residual import unfused

_MOST_STEPS = 32
"""A longer loop body would only spill registers."""
_FREE = (ReinterpretParameters, ReshapeParameters)
_TUNED = (AddParameters, SubParameters, MulParameters)
_LEAST_TUNED_SIZE = 512
_FEWEST_STREAMED = 8
"""No target streams an operand with fewer elements than this, such as one for each colour."""


class _Fusion(GraphMatcher):
    """Gathers operators that feed only each other into one node."""

    group = "lower"
    fused: ClassVar[type[Steps]]

    def fusable(self, graph: NNGraph, node: Parameters) -> bool:
        raise NotImplementedError

    def joins(self, graph: NNGraph, node: Parameters, root: Parameters) -> bool:
        """Whether a node gains by joining the region that has all of its users."""
        raise NotImplementedError

    def inlines(self, operand: Value) -> bool:
        """Whether an operand goes into the body."""
        return False

    @classmethod
    def is_complete(cls) -> bool:
        return hasattr(cls, "fused")

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        for members in self._regions(graph):
            if sum(not isinstance(node, _FREE) for node in members) > 1:
                body, operands = self._body(graph, members)
                result = self.fused(body)(*operands)
                if self.needs.takes(result.node, qrec_of(operands, [result])):
                    yield {graph.results(members[-1])[0]: result}

    def _regions(self, graph: NNGraph) -> list[list[Parameters]]:
        regions: dict[Parameters, list[Parameters]] = {}
        roots: dict[Parameters, Parameters] = {}
        for node in reversed(graph.layers()):
            fusable = all(y.type.static for y in graph.results(node)) and self.fusable(graph, node)
            if fusable and not self.needs.keeps_apart(unfused(node)[0], graph.qrec(node)):
                root, *others = {roots.get(user) for user in graph.successors(node)}
                room = root and not others and len(regions[root]) < _MOST_STEPS
                roots[node] = root if root and room and self.joins(graph, node, root) else node
                regions.setdefault(roots[node], []).append(node)
        return [members[::-1] for members in regions.values()]

    def _body(self, graph: NNGraph, members: Sequence[Parameters]) -> tuple[Body, list[Value]]:
        inside = set(members)
        read = dict.fromkeys(x for node in members for x in graph.operands(node) if x.node not in inside)
        operands = [x for x in read if not self.inlines(x)]

        def build(*inputs: Value) -> Value:
            copies = dict(zip(operands, inputs, strict=True))
            for node in [x.node for x in read if x not in copies] + list(members):
                op, clamp = unfused(node)
                y = op(*[copies[x] for x in graph.operands(node)])
                copies[graph.results(node)[0]] = y = clamp(y) if clamp else y
            return y

        return Body.of([x.type for x in operands], build), operands


class FuseMovement(_Fusion):
    """Operators that only move data, and feed only each other, become one copy."""

    fused = ShuffleParameters

    def fusable(self, graph: NNGraph, node: Parameters) -> bool:
        return isinstance(node, Movement) and not isinstance(node, Steps) and len(graph.results(node)) == 1

    def joins(self, graph: NNGraph, node: Parameters, root: Parameters) -> bool:
        """A concatenation is often free, since other layers write straight into it. Fusing would lose that."""
        last = root
        while isinstance(last, _FREE):
            last = graph.operands(last)[0].node
        concatenates = isinstance(last, ConcatParameters) and last is not node
        return not concatenates or all(self.fusable(graph, x.node) for x in graph.operands(last))

    def examples(self, build: Builder) -> Examples:
        halves = concat([build.input(2, 5, 4), build.input(2, 5, 4)], 2)
        yield transpose(reshape(halves, (2, 5, 2, 4)), (0, 1, 3, 2))
        yield sliced(transpose(build.input(3, 5), (1, 0)), slice(1, None))


class FuseElementwise(_Fusion):
    """Elementwise operators that feed only each other become one loop, with no tensors in between."""

    fused = RegionParameters

    def joins(self, graph: NNGraph, node: Parameters, root: Parameters) -> bool:
        """What is broadcast later would be computed many times over."""
        return graph.results(root)[0].size == graph.results(node)[0].size

    def inlines(self, operand: Value) -> bool:
        return _is_single_constant(operand)

    def fusable(self, graph: NNGraph, node: Parameters) -> bool:
        op, _ = unfused(node)
        if not isinstance(op, Elementwise | Conversion) or not self.needs.takes(op, graph.qrec(node)):
            return False
        (y,), operands = graph.results(node), graph.operands(node)
        if not (isinstance(op, _TUNED) and y.qtype and y.size >= _LEAST_TUNED_SIZE):
            return True
        # A target's own code for two streams of integers beats a shared loop, but nothing beats a table.
        return (
            _depends_only_on(graph, *operands)
            or _depends_only_on(graph, *operands[::-1])
            or any(x.size < _FEWEST_STREAMED for x in operands)
        )

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 4)
        yield relu(add(mul(x, SigmoidParameters()(x)), build.input(3, 1)))
        qtype = QType.of(INT8, 0.05, 3)
        yield quantize(TanhParameters()(dequantize(build.input(5, 4, qtype=qtype))), qtype)


def _depends_only_on(graph: NNGraph, other: Value, x: Value) -> bool:
    """Whether the other value is a function of x and of single numbers alone."""
    for _ in range(_MOST_STEPS):
        varying = {value for value in graph.operands(other.node) if not _is_single_constant(value)}
        if other is x or len(varying) != 1 or not isinstance(other.node, Elementwise | Conversion | FusedParameters):
            break
        (other,) = varying
    return other is x


def _is_single_constant(x: Value) -> bool:
    return x.data is not None and x.size == 1
