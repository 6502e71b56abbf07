"""Only the part of a tensor that is read gets computed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from graphrewrite.core.builder import Builder
from graphrewrite.core.dimensions import Undecided, greater, lesser, substituted, symbols_in
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, GraphMatcher, Replacements
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.terminals import constant
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.building import folded, reshaped
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.activation import relu
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.axes import reshaped_axis
from graphrewrite.ops.binary import add
from graphrewrite.ops.conversion import DequantizeParameters
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected
from graphrewrite.ops.movement import Cut, ReshapeParameters, SliceParameters, Span, TransposeParameters, sliced
from graphrewrite.ops.normalization import Norm
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters
from graphrewrite.ops.softmax import AlongAxis

Part: TypeAlias = dict[int, Span]
"""The consecutive indices that are kept along some axes. The other axes are whole."""

_SLICE_COST = 4096
"""The multiply-accumulates that one more slice must save, besides one for each element that it copies."""
_TYPICAL_LENGTH = 64


class Narrowed(NamedTuple):
    """A node that computes a part of another's result, from a part of each operand."""

    node: Parameters
    part: Part
    operands: list[Part]


def _taken(graph: NNGraph, node: Parameters) -> list[Span] | None:
    """What a cut with one result takes along each axis, if that is something and runs forwards."""
    if not isinstance(node, Cut) or len(graph.results(node)) > 1:
        return None
    spans = node.spans_of(0, graph.operands(node))
    return spans if spans and all(span.step > 0 and span.size for span in spans) else None


def _shape(value: Value, part: Part) -> tuple[int, ...]:
    return tuple(part[axis].size if axis in part else length for axis, length in enumerate(value.shape))


def _hull(value: Value, parts: Sequence[Part]) -> Part:
    hull = {}
    for axis in set(parts[0]).intersection(*parts):
        start, last = parts[0][axis].start, parts[0][axis].last
        for part in parts[1:]:
            start, last = lesser(start, part[axis].start), greater(last, part[axis].last)
        if last + 1 - start != value.shape[axis]:
            hull[axis] = Span(start, last + 1 - start)
    return hull


def _aligned(node: Parameters, operands: Sequence[Value], y: Value, axis: int) -> list[int | None] | None:
    """If the slices along this axis are computed apart, each operand's axis that runs with it, or None."""
    x, last = operands[0], axis == y.rank - 1
    if isinstance(node, FullyConnectedParameters):
        return [None, 0, 0][: len(operands)] if last else [axis, None, None][: len(operands)]
    if isinstance(node, ConvParameters):
        return [None, 0, 0][: len(operands)] if axis == node.channel_axis(y.rank) and node.groups == 1 else None
    if isinstance(node, MatMulParameters) and axis >= y.rank - 2:
        return [None, operands[1].rank - 1] if last else [x.rank - 2, None]
    if isinstance(node, Elementwise | MatMulParameters) or (isinstance(node, Norm) and axis not in node.axes):
        places = [(each, axis - y.rank + each.rank) for each in operands]
        axes = [at if at >= 0 and each.shape[at] != 1 else None for each, at in places]
        # A symbolic length that is not the result's may be 1.
        fits = all(at is None or each.shape[at] == y.shape[axis] for each, at in zip(operands, axes, strict=True))
        return axes if fits else None
    if isinstance(node, ReshapeParameters):
        return None if (at := reshaped_axis(y.shape, x.shape, axis)) is None else [at]
    if isinstance(node, TransposeParameters):
        return [node.perm[axis]]
    return [axis] if isinstance(node, AlongAxis) and len(operands) == 1 and axis != node.axis else None


def _windows(node: Parameters, operands: Sequence[Value], axis: int, span: Span) -> tuple[Parameters, Span] | None:
    """The node with the padding that these of its windows reach, and what they cover of its input."""
    if not isinstance(node, ConvParameters | MaxPoolParameters | AveragePoolParameters):
        return None
    x, axes = operands[0], node.layout.spatial_axes(operands[0].rank)
    if axis not in axes or type(x.shape[axis]) is not int or type(span.start + span.last) is not int:
        return None
    at, kernel = axes.index(axis), node.spatial(operands[1].shape) if isinstance(node, ConvParameters) else node.kernel
    start = span.start * node.strides[at] - node.pads[at][0]
    stop = start + (span.size - 1) * node.strides[at] + node.spans(kernel)[at]
    if (covered := Span(max(start, 0), min(stop, x.shape[axis]) - max(start, 0))).size <= 0:
        return None
    pads = (*node.pads[:at], (max(-start, 0), max(stop - x.shape[axis], 0)), *node.pads[at + 1 :])
    if isinstance(node, AveragePoolParameters) and node.counted_pads:
        pairs = zip(pads, node.counted_pads, strict=True)
        node = node.but(counted_pads=tuple((min(new[0], old[0]), min(new[1], old[1])) for new, old in pairs))
    return node.but(pads=pads), covered


def _narrowed(graph: NNGraph, y: Value, wanted: Part) -> Narrowed | None:
    node, operands = y.node, graph.operands(y.node)
    # A QDQ group must stay whole.
    if not operands or any(isinstance(each.node, DequantizeParameters) or not each.type.static for each in operands):
        return None
    if isinstance(node, Weighted) and type(operands[0].shape[node.channel_axis(y.rank)]) is not int:
        return None
    part, reads = Part(), [Part() for _ in operands]
    for axis, span in wanted.items():
        if windows := _windows(node, operands, axis, span):
            (node, reads[0][axis]), part[axis] = windows, span
        elif (axes := _aligned(node, operands, y, axis)) is not None:
            cut = [(port, operands[port], at) for port, at in enumerate(axes) if at is not None]
            if cut and all(_may_cut(graph, value, span) for _, value, _ in cut):
                part[axis] = span
                for port, _, at in cut:
                    reads[port][at] = span
    if isinstance(node, ReshapeParameters):
        node = node.but(shape=_shape(y, part))
    return Narrowed(node, part, reads) if part and not y.per_channel else None


def _may_cut(graph: NNGraph, value: Value, span: Span) -> bool:
    """A constant must not be stored twice, and scales for each channel would not follow."""
    fixed = value.data is None or (len(graph.users(value)) == 1 and not any(symbols_in(span)))
    return fixed and not value.per_channel


def _typical(count: int) -> int:
    return substituted(count, {factor.name: _TYPICAL_LENGTH for factor in symbols_in([count])})


class ComputeOnlyWhatIsRead(GraphMatcher):
    """Layers before a slice compute only the rows, pixels or channels that it takes, or that those depend on."""

    group = "fold"

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        cuts = {node: spans for node in graph if (spans := _taken(graph, node))}
        plans = self._plans(graph, cuts) if cuts else {}

        def neighbours(value: Value) -> list[Value]:
            users = [each for user in graph.users(value) for each in graph.results(user)]
            return [each for each in (*graph.operands(value.node), *users) if each in plans]

        position, seen, regions = {value: at for at, value in enumerate(plans)}, set[Value](), []
        for value in plans:
            if value not in seen:
                regions.append(sorted(post_order([value], neighbours), key=position.__getitem__, reverse=True))
                seen.update(regions[-1])
        for region in regions:
            with suppress(Undecided):
                if replacements := self._rebuilt(graph, {value: plans[value] for value in region}, cuts):
                    yield replacements

    @staticmethod
    def _plans(graph: NNGraph, cuts: dict[Parameters, list[Span]]) -> dict[Value, Narrowed]:
        """From the outputs backwards, how to narrow each value that no user reads whole."""
        plans: dict[Value, Narrowed] = {}
        reads: dict[Value, dict[Parameters, list[Part]]] = {}
        for node in reversed(graph.order()):
            if spans := cuts.get(node):
                # A symbolic number of indices may be 0, and steps would then give them a negative extent.
                fixed = [(axis, span) for axis, span in enumerate(spans) if type(span.size) is int or span.step == 1]
                extents = {axis: Span(span.start, span.last + 1 - span.start) for axis, span in fixed}
                reads.setdefault(graph.operands(node)[0], {})[node] = [extents]
            elif len(results := graph.results(node)) == 1 and (y := results[0]) in reads and not graph.is_output(y):
                with suppress(Undecided):
                    wanted = _hull(y, [part for parts in reads[y].values() for part in parts])
                    if reads[y].keys() >= set(graph.users(y)) and (plan := _narrowed(graph, y, wanted)):
                        plans[y] = plan
                        for operand, part in zip(graph.operands(node), plan.operands, strict=True):
                            reads.setdefault(operand, {}).setdefault(node, []).append(part)
        return plans

    @staticmethod
    def _rebuilt(graph: NNGraph, plans: dict[Value, Narrowed], cuts: dict[Parameters, list[Span]]) -> Replacements:
        """For the slices that end one region, or nothing if it would not pay."""
        made: dict[Value, Value] = {}
        slices: dict[tuple[Value, tuple[Span, ...]], Value] = {}

        def cut(value: Value, part: Part) -> Value:
            source, has = (made[value], plans[value].part) if value in made else (value, {})
            spans = tuple(
                part[axis].shifted(-has[axis].start if axis in has else 0) if axis in part else Span(0, length)
                for axis, length in enumerate(source.shape)
            )
            if tuple(span.size for span in spans) == source.shape:
                return source
            return slices.setdefault((source, spans), folded(SliceParameters.of(spans), source))

        saved, replacements = 0, {}
        for y, plan in plans.items():
            before = graph.operands(y.node)
            operands = list(map(cut, before, plan.operands))
            made[y] = plan.node(*operands)
            if made[y].shape != _shape(y, plan.part):
                return {}
            saved += y.node.macs(qrec_of(before, [y])) - plan.node.macs(qrec_of(operands, [made[y]]))
            for user in graph.users(y):
                if user in cuts:
                    (old,) = graph.results(user)
                    replacements[old] = reshaped(cut(y, dict(enumerate(cuts[user]))), old.shape)
        copies = [value for value in slices.values() if value.data is None]
        cost = sum(value.size for value in copies) - sum(old.size for old in replacements)
        cost += _SLICE_COST * max(len(copies) - len(replacements), 0)
        return replacements if _typical(saved) > max(_typical(cost), 0) else {}

    def examples(self, build: Builder) -> Examples:
        hidden = conv(build.input(1, 8, 40), build.weights(16, 8, 3), pads=((2, 0),))
        wide = conv(hidden, build.weights(16, 16, 3), build.weights(16), pads=((4, 0),), dilations=2)
        yield GatherParameters(2)(add(relu(wide), hidden), constant(-1))
        rows = fully_connected(build.input(2, 40, 32), build.weights(6, 32), build.weights(6))
        yield sliced(relu(rows), slice(None), slice(1, 6, 2), slice(2, None))
