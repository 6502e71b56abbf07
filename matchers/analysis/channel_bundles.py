"""Values that share their channels, and how to rebuild them with fewer."""

from collections.abc import Mapping, Sequence

from attrs import Factory, define

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Replacements
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Array
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.analysis.channel_axes import channel_axis_after, is_weighted
from graphrewrite.matchers.building import raised, taken
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.movement import ReshapeParameters


def mixes_channels(graph: NNGraph, node: Parameters) -> bool:
    """Whether it has constant weights from each input channel to each output channel."""
    return is_weighted(graph, node) and node.attributes.get("groups", 1) == 1


@define
class Bundle:
    """Values whose channels correspond one to one, from the layers that make them to the layers that mix them."""

    graph: NNGraph
    axes: dict[Value, int] = Factory(dict)
    """Where each value has its channels."""
    readers: dict[Weighted, None] = Factory(dict)
    closed: bool = True
    """False if some value goes to, or comes from, an operator that needs every channel."""

    @classmethod
    def around(cls, graph: NNGraph, start: Value, axis: int) -> "Bundle":
        bundle, pending = cls(graph), [(start, axis)]
        while pending:
            value, axis = pending.pop()
            if value in bundle.axes:
                bundle.closed &= bundle.axes[value] == axis
                continue
            bundle.axes[value] = axis
            for node in [value.node, *graph.users(value)]:
                pending += bundle._beyond(node, value, axis)
        return bundle

    def _beyond(self, node: Parameters, value: Value, axis: int) -> list[tuple[Value, int]]:
        """The other values that a node at this value ties to its channels."""
        graph = self.graph
        if isinstance(node, Weighted) and mixes_channels(graph, node):
            self.closed &= node.channel_axis(value.rank) == axis
            if node is not value.node:
                self.readers[node] = None
            return []
        varying = [operand for operand in graph.operands(node) if operand.data is None]
        backwards = node is value.node
        for before in range(varying[0].rank if varying else 0) if backwards else [axis]:
            after = _axis_after(graph, node, before)
            if after is not None and (after == axis or not backwards):
                return [(graph.results(node)[0], after), *((x, before) for x in varying)]
        self.closed = False
        return []

    def narrowed(self, kept: Array, biases: Mapping[Weighted, Sequence[Value]]) -> Replacements:
        """The readers' results, from only these channels and with these biases."""
        graph, drafts = self.graph, dict[Value, Value]()
        ends = [graph.results(reader)[0] for reader in self.readers]
        rebuilt = {*self.axes, *ends}
        for y in post_order(ends, lambda value: [x for x in graph.operands(value.node) if x in rebuilt]):
            operands = [drafts.get(x, x) for x in graph.operands(y.node)]
            if isinstance(y.node, Weighted):
                drafts[y] = self._layer(y.node, kept, operands[0], operands[1], biases.get(y.node, operands[2:]))
            else:
                drafts[y] = self._channelwise(y, kept, operands)
        return {end: drafts[end] for end in ends if end not in self.axes}

    def _layer(self, layer: Weighted, kept: Array, x: Value, weights: Value, bias: Sequence[Value]) -> Value:
        if layer in self.readers:
            weights = taken(weights, kept, layer.channel_axis(weights.rank))
        if self.graph.results(layer)[0] in self.axes:
            weights, *bias = (taken(value, kept, 0) for value in (weights, *bias))
        depthwise = not mixes_channels(self.graph, layer)
        return (layer.but(groups=len(kept)) if depthwise else layer)(x, weights, *bias)

    def _channelwise(self, y: Value, kept: Array, operands: Sequence[Value]) -> Value:
        node, axis = y.node, self.axes[y]
        if isinstance(node, ReshapeParameters):
            node = node.but(shape=with_length(y.shape, axis, len(kept)))

        def narrowed(x: Value) -> Value:
            has_channels = x.data is not None and raised(x.shape, y.rank)[axis] > 1
            return taken(x, kept, axis - y.rank + x.rank) if has_channels else x

        return node(*map(narrowed, operands))


def _axis_after(graph: NNGraph, node: Parameters, axis: int) -> int | None:
    if isinstance(node, ConvParameters) and is_weighted(graph, node):
        x, y = graph.operands(node)[0], graph.results(node)[0]
        one_to_one = node.groups == node.channels(x.shape) == node.channels(y.shape)
        return axis if one_to_one and axis == node.channel_axis(y.rank) else None
    return channel_axis_after(graph, node, axis)
