"""Removes transposes over the whole graph."""

from collections.abc import Iterator

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, GraphMatcher, Replacements
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Layout
from graphrewrite.core.walk import post_order
from graphrewrite.core.wiring import Use
from graphrewrite.matchers.analysis.flatten import flatten_at, into_weights, stored_constant
from graphrewrite.matchers.analysis.layout_cuts import (
    UNIT,
    Bill,
    Port,
    Traffic,
    View,
    best_to_permute,
    order_of,
    turned,
    view_of,
)
from graphrewrite.matchers.analysis.layout_regions import Region, RegionFinder, needs_decomposing
from graphrewrite.matchers.building import reshaped, transposed
from graphrewrite.ops.activation import relu
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.binary import AffineParameters, add, mul
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import (
    ReshapeParameters,
    TransposeParameters,
    concat,
    pad,
    reshape,
    sliced,
    split,
    transpose,
)
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax


class TransposeElimination(GraphMatcher):
    """Permutes the operators between transposes, wherever a minimum cut says that fewer bytes are moved then."""

    group = "layout"

    def begin(self, graph: NNGraph) -> None:
        self.most_moves = _count_moves(graph)

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        finder, self.moves = RegionFinder(graph, self.needs), _count_moves(graph)
        for node in [node for node in graph if isinstance(node, TransposeParameters)]:
            for user in list(graph.successors(node)) if node in graph else ():
                if flatten := flatten_at(graph, user):
                    yield into_weights(graph, node, flatten)
            for side, perm in ((graph.results, inverse(node.perm)), (graph.operands, node.perm)):
                region = finder.around(side(node)[0], perm) if node in graph else {}
                if region and (permuted := self._worth_permuting(graph, region)):
                    # The transposes that are left around it are in their best place, and need no second look.
                    finder.pass_over(region)
                    yield _Rebuilding(graph, permuted).replacements()

    def is_free(self, graph: NNGraph, node: Parameters) -> bool:
        """Whether this maker or reader of a tensor could do with any order of its elements."""
        flatten = flatten_at(graph, node)
        return flatten is not None and flatten.flat.size == flatten.flat.shape[-1]

    def _worth_permuting(self, graph: NNGraph, region: Region) -> Region:
        """The best part of a region to permute, if that moves fewer bytes with no more transposes than before."""
        traffic = list(self._traffic(graph, region))
        if not (nodes := best_to_permute(traffic)):
            return {}
        before, after = Bill.of(traffic), Bill.of(traffic, nodes)
        if after.cost >= before.cost or after.transposes > before.transposes:
            return {}
        best = {node: form for node, form in region.items() if node in nodes}
        # Channels go last for microcontrollers, where a reshape takes no time and a transpose does.
        return (
            best if self.needs.layout is Layout.NHWC or self._affords(graph, best, after.nodes - before.nodes) else {}
        )

    def _affords(self, graph: NNGraph, region: Region, added_moves: int) -> bool:
        """Whether the graph still has no more reshapes and transposes than it came with. If so, it counts these in."""
        # Off its channel axis, a batch norm is written as two nodes.
        affines = [node for node in region if isinstance(node, AffineParameters)]
        decomposed = sum(needs_decomposing(self.needs, node, graph.qrec(node), region[node]) for node in affines)
        if added_moves + decomposed > max(self.most_moves - self.moves, 0):
            return False
        self.moves += added_moves
        self.most_moves -= decomposed
        return True

    def _traffic(self, graph: NNGraph, region: Region) -> Iterator[Traffic]:
        values = {value: None for node in region for value in graph.operands(node) + graph.results(node)}
        for tensor in dict.fromkeys(_behind_transposes(graph, value)[0] for value in values):
            if stored_constant(graph, tensor) or (not graph.operands(tensor.node) and self.is_free(graph, tensor.node)):
                continue
            readers = [
                Port(node, (view, turned(view, region[node].operands[port]) if node in region else view))
                for _, view, uses in _readings(graph, tensor)
                for node, port in uses
                if not self.is_free(graph, node)
            ]
            view = view_of(tensor.shape)
            other = turned(view, region[tensor.node].results[tensor.port]) if tensor.node in region else view
            yield Traffic(tensor.type.nbytes, Port(tensor.node, (view, other)), readers)

    def examples(self, build: Builder) -> Examples:
        last, first = [0, 2, 3, 1], [0, 3, 1, 2]
        x, y = transpose(build.input(1, 3, 4, 6), last), transpose(build.input(1, 3, 4, 6), last)
        fork = relu(mul(x, build.weights(3)))
        yield transpose(add(fork, y), first), transpose(softmax(fork), first)
        joined = pad(concat([x, sliced(y, slice(None), slice(2))], 1), [(0, 0), (1, 0), (0, 2), (0, 0)])
        yield [transpose(part, first) for part in split(joined, 1, [3, joined.shape[1] - 3])]
        yield mean(x, [1, 2], keep_dims=False)
        yield transpose(relu(reshape(x, [x.shape[0], -1, x.shape[3]])), [0, 2, 1])
        flat = reshape(relu(x), [x.shape[0], -1])
        yield fully_connected(flat, build.weights(5, flat.shape[1]), build.weights(5))


def _count_moves(graph: NNGraph) -> int:
    return sum(isinstance(node, (ReshapeParameters, TransposeParameters)) for node in graph)


def _behind_transposes(graph: NNGraph, value: Value) -> tuple[Value, View]:
    """The tensor that a value is a view of, and that view."""
    perms = []
    while isinstance(value.node, TransposeParameters):
        perms.append(value.node.perm)
        (value,) = graph.operands(value.node)
    view = view_of(value.shape)
    for perm in reversed(perms):
        view = turned(view, perm)
    return value, view


def _readings(graph: NNGraph, tensor: Value) -> Iterator[tuple[Value, View, list[Use]]]:
    """The tensor and each transpose of it, with their views and those of their uses that aren't transposes."""
    pending = [(tensor, view_of(tensor.shape))]
    while pending:
        value, view = pending.pop()
        uses = []
        for use in graph.uses(value):
            if isinstance(use.node, TransposeParameters):
                pending.append((graph.results(use.node)[0], turned(view, use.node.perm)))
            else:
                uses.append(use)
        yield value, view, uses


class _Rebuilding:
    """Drafts a region in its permuted form, with the transposes that its border needs."""

    def __init__(self, graph: NNGraph, region: Region) -> None:
        self.graph, self.region = graph, region
        self.views: dict[Value, dict[View, Value]] = {}
        """For each tensor, the views that exist. The first is the one that it is made in."""

    def replacements(self) -> Replacements:
        graph, region = self.graph, self.region
        sources = {node: [_behind_transposes(graph, value) for value in graph.operands(node)] for node in region}
        for node in post_order(region, lambda node: [x.node for x, _ in sources[node] if x.node in region]):
            form = region[node]
            operands = [
                self._viewed(x, turned(view, perm))
                for (x, view), perm in zip(sources[node], form.operands, strict=True)
            ]
            for old, new, perm in zip(graph.results(node), form.node.apply(*operands), form.results, strict=True):
                self.views[old] = {turned(view_of(old.shape), perm): new}
        return {
            value: self._viewed(tensor, view)
            for node in region
            for tensor in graph.results(node)
            for value, view, uses in _readings(graph, tensor)
            if any(use.node not in region for use in uses)
        }

    def _viewed(self, tensor: Value, view: View) -> Value:
        if tensor not in self.views:
            self.views[tensor] = {found: value for value, found, _ in _readings(self.graph, tensor)}
        views = self.views[tensor]
        if view not in views:
            made, value = next(iter(views.items()))
            views[view] = _rearranged(value, made, view)
        return views[view]


def _rearranged(value: Value, made: View, wanted: View) -> Value:
    shape = [1 if axis == UNIT else value.shape[made.index(axis)] for axis in wanted]
    if order_of(made) == order_of(wanted):
        return reshaped(value, shape)
    units = [place for place, axis in enumerate(made) if axis == UNIT]
    if len(made) == len(wanted):
        return transposed(value, tuple(units.pop(0) if axis == UNIT else made.index(axis) for axis in wanted))
    return reshaped(transposed(value, (*units, *map(made.index, order_of(wanted)))), shape)
