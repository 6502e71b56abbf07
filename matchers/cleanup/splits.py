"""Concatenations and splits."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, GraphMatcher, Matcher, Replacements, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Shape
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.activation import relu
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import (
    ConcatParameters,
    Cut,
    ReshapeParameters,
    Span,
    SplitParameters,
    concat,
    reshape,
    sliced,
    sliced_along,
    split,
)


class Piece(NamedTuple):
    """The elements of `whole` from `start` to `stop` along one axis."""

    whole: Value
    axis: int
    start: int
    stop: int

    def taken(self) -> Value:
        return sliced_along(self.whole, self.axis, self.start, self.stop)


def piece_of(graph: NNGraph, value: Value) -> Piece | None:
    """What a cut along one axis took this value from, whatever its shape."""
    node = value.node
    if not (isinstance(node, Cut) and value.size):
        return None
    whole, spans = graph.operands(node)[0], node.spans_of(value.port, graph.operands(node)) or []
    cut = [(axis, taken) for axis, taken in enumerate(spans) if taken != Span(0, whole.shape[axis])]
    if len(cut) != 1 or (cut[0][1].step != 1 and cut[0][1].size != 1):
        return None
    return Piece(whole, cut[0][0], cut[0][1].start, cut[0][1].start + cut[0][1].size)


def joining_axis(shapes: Sequence[Shape], rows: int) -> int | None:
    """The axis along which tensors of these shapes join, with `rows` elements in the axes before it."""
    first = shapes[0]
    for axis in range(len(first)):
        rests = {with_length(shape, axis, 0) if len(shape) == len(first) else None for shape in shapes}
        if math.prod(first[:axis]) == rows and len(rests) == 1:
            return axis
    return None


class MergeConcats(Matcher):
    """A concatenation takes in those along the same axis that feed only it, and drops its empty parts."""

    group = "cleanup"
    pattern = "Concat(*parts, node=node)"

    def replace(self, graph: NNGraph, parts: tuple[Value, ...], node: ConcatParameters) -> Value:
        def is_inner(part: Value) -> bool:
            return (
                isinstance(part.node, ConcatParameters) and part.node.axis == node.axis and len(graph.uses(part)) == 1
            )

        users = graph.successors(node)
        outer = next(iter(users)) if len(users) == 1 else None
        # Merging from the last one up takes linear time on a long chain.
        is_last = not (
            isinstance(outer, ConcatParameters) and outer.axis == node.axis and is_inner(graph.results(node)[0])
        )
        require(is_last, "the concatenation after it takes it in")
        flat, pending = [], list(reversed(parts))
        while pending:
            if is_inner(part := pending.pop()):
                pending += reversed(graph.operands(part.node))
            elif part.shape[node.axis]:
                flat.append(part)
        require(flat and tuple(flat) != parts, "no part is empty, or a concatenation along the same axis")
        return node(*flat)

    def examples(self, build: Builder) -> Examples:
        x, y = build.input(2, 3), build.input(2, 4)
        yield concat([concat([concat([x, y], 1), x], 1), y], 1)
        yield concat([x, build.weights(2, 0), y], 1)


class JoinPieces(Matcher):
    """Neighbouring pieces of one tensor that are concatenated again need never have been parted."""

    group = "cleanup"
    pattern = "Concat(*parts, node=node)"

    def replace(self, graph: NNGraph, parts: tuple[Value, ...], node: ConcatParameters) -> Value:
        runs: list[tuple[Piece | None, list[Value]]] = []
        for part in parts:
            piece = piece_of(graph, part)
            if piece and part.shape != with_length(piece.whole.shape, node.axis, piece.stop - piece.start):
                piece = None
            last = runs[-1][0] if runs else None
            if (
                piece
                and last
                and piece.axis == node.axis
                and last == piece._replace(start=last.start, stop=piece.start)
            ):
                runs[-1] = last._replace(stop=piece.stop), [*runs[-1][1], part]
            else:
                runs.append((piece, [part]))
        joined = [value for piece, members in runs for value in self._joined(graph, piece, members)]
        require(len(joined) < len(parts), "no neighbouring parts were neighbours in one tensor")
        return joined[0] if len(joined) == 1 else node(*joined)

    @staticmethod
    def _joined(graph: NNGraph, piece: Piece | None, members: list[Value]) -> list[Value]:
        if piece is None or len(members) == 1:
            return members
        if piece.stop - piece.start == piece.whole.shape[piece.axis]:
            return [piece.whole]
        freed = any(len(graph.results(part.node)) == len(graph.uses(part)) == 1 for part in members)
        return [piece.taken()] if freed else members

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 6)
        yield concat(split(x, 1, [2, 1, x.shape[1] - 3]), 1)
        yield concat([x, sliced(x, slice(None), slice(1, 2)), sliced(x, slice(None), slice(2, 4))], 1)


class SplitOfConcat(Matcher):
    """A split where a concatenation had its seams gives back the parts."""

    group = "cleanup"
    pattern = "Split(Concat(*parts, node=joint, shared=True), node=node)"

    def replace(self, parts: tuple[Value, ...], joint: ConcatParameters, node: SplitParameters) -> Sequence[Value]:
        require(joint.axis == node.axis, "they work along different axes")
        require(tuple(part.shape[node.axis] for part in parts) == node.sizes, "the seams are elsewhere")
        return parts

    def examples(self, build: Builder) -> Examples:
        x, y = build.input(2, 3), build.input(2, 4)
        yield split(concat([x, y], 1), 1, [x.shape[1], y.shape[1]])


class ConcatBeforeReshapes(Matcher):
    """Parts that were each reshaped are joined first, and reshaped once."""

    group = "cleanup"
    pattern = "y := Concat(*Reshape(parts), node=node)"

    def replace(self, parts: tuple[Value, ...], node: ConcatParameters, y: Value) -> Value:
        require(len(set(parts)) > 1 and all(part.size for part in parts), "there is no reshape to save")
        axis = joining_axis([part.shape for part in parts], math.prod(y.shape[: node.axis]))
        if axis is None:
            raise Declined("the parts don't fit together in their old shapes")
        return reshaped(node.but(axis=axis)(*parts), y.shape)

    def examples(self, build: Builder) -> Examples:
        parts = [build.input(2, 3, 4) for _ in range(2)]
        yield concat([reshape(x, [x.shape[0], 1, *x.shape[1:]]) for x in parts], 1)


class PiecesIntoSplit(GraphMatcher):
    """Slices, gathers and splits that together take a tensor apart along one axis are one split."""

    group = "cleanup"

    def rewrites(self, graph: NNGraph) -> Iterator[Replacements]:
        wholes = dict.fromkeys(graph.operands(node)[0] for node in graph if isinstance(node, Cut))
        for whole in wholes:
            for axis in range(whole.rank if whole.node in graph and whole.data is None else 0):
                if replacements := _one_split(graph, whole, axis):
                    yield replacements
                    break

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 6, 4)
        yield sliced(x, slice(None), slice(2)), sliced(x, slice(None), slice(2, None))
        yield [GatherParameters(0)(x, constant(index)) for index in range(x.shape[0])]
        first, rest = split(x, 1, [2, x.shape[1] - 2])
        yield first, *split(rest, 1, [1, rest.shape[1] - 1])
        yield [reshape(part, [x.shape[0], -1]) for part in split(x, 1, [1, 2, x.shape[1] - 3])]


def _one_split(graph: NNGraph, whole: Value, axis: int) -> Replacements:
    """Replacements for the pieces of a tensor, if one split takes fewer nodes than they do."""
    leaves, cutters = _pieces(graph, whole, axis)
    bounds = sorted(leaves)
    seams = [0, *(stop for _, stop in bounds)]
    if len(bounds) < 2 or list(pairwise(seams)) != bounds or seams[-1] != whole.shape[axis]:
        return {}
    pieces = [leaves[bound] for bound in bounds]
    ends = [_after_reshape(graph, piece) for piece in pieces]
    before = len(cutters) + sum(end is not piece for piece, end in zip(pieces, ends, strict=True))
    sizes = [stop - start for start, stop in bounds]
    plain_reshapes = sum(
        end.shape != with_length(whole.shape, axis, size) for end, size in zip(ends, sizes, strict=True)
    )
    other = joining_axis([end.shape for end in ends], math.prod(whole.shape[:axis]))
    if other is not None and plain_reshapes > 1 and before > 2:
        sizes, axis = [end.shape[other] for end in ends], other
        whole = reshaped(whole, with_length(ends[0].shape, axis, sum(sizes)))
    elif 1 + plain_reshapes >= before:
        return {}
    return {end: reshaped(part, end.shape) for end, part in zip(ends, split(whole, axis, sizes), strict=True)}


def _pieces(graph: NNGraph, whole: Value, axis: int) -> tuple[dict[tuple[int, int], Value], set[Parameters]]:
    """The pieces along an axis by their bounds, through splits of splits, and the nodes that cut them."""
    leaves: dict[tuple[int, int], Value] = {}
    cutters: set[Parameters] = set()
    pending = [(user, 0) for user, port in graph.uses(whole) if port == 0]
    while pending:
        node, offset = pending.pop()
        for value in graph.results(node):
            piece = piece_of(graph, value)
            if piece is None or piece.axis != axis:
                continue
            cutters.add(node)
            users = graph.users(value)
            if isinstance(node, SplitParameters) and len(users) == 1 and _splits_along(users[0], axis):
                pending.append((users[0], offset + piece.start))
            elif leaves.setdefault((offset + piece.start, offset + piece.stop), value) is not value:
                return {}, set()
    return leaves, cutters


def _splits_along(node: Parameters, axis: int) -> bool:
    return isinstance(node, SplitParameters) and node.axis == axis


def _after_reshape(graph: NNGraph, value: Value) -> Value:
    users = graph.users(value)
    return graph.results(users[0])[0] if len(users) == 1 and isinstance(users[0], ReshapeParameters) else value


class RemoveDeadPieces(Matcher):
    """A split of which only one piece is used is a slice."""

    group = "cleanup"
    pattern = "Split(x, node=node, results=results, used=used)"

    def replace(self, x: Value, node: SplitParameters, results: tuple[Value, ...], used: tuple[int]) -> list[Value]:
        require(len(used) == 1 < len(results), "more than one piece is used")
        start = sum(node.sizes[: used[0]])
        kept = Piece(x, node.axis, start, start + node.sizes[used[0]]).taken()
        return [kept if value.port in used else value for value in results]

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 6)
        yield relu(split(x, 1, [2, 1, x.shape[1] - 3])[1])
