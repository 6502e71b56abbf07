"""Rotary embeddings, recognised from their spelled-out forms."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32, Array, Shape
from graphrewrite.matchers.analysis.idioms import require_floats
from graphrewrite.matchers.analysis.views import View, common_views
from graphrewrite.matchers.bases import Fusion
from graphrewrite.matchers.building import folded, raised, reshaped, transposed
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.attention import HEADS_FIRST, RotaryEmbeddingParameters
from graphrewrite.ops.binary import add, mul, sub
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import (
    ConcatParameters,
    ExpandParameters,
    ReshapeParameters,
    SliceParameters,
    TileParameters,
    concat,
    reshape,
    sliced,
    split,
)
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.unary import NegParameters

_MOST_STEPS = 8


def _first_of_pairs(array: Array, interleaved: bool) -> Array:
    first, second = (array[..., ::2], array[..., 1::2]) if interleaved else np.split(array, 2, -1)
    require(np.array_equal(first, second), "the angles of a pair differ")
    return first


def _half(graph: NNGraph, x: Value, interleaved: bool, steps: int = _MOST_STEPS) -> Value:
    """The first of each pair along x's last axis. It declines unless the second is certain to be the same."""
    require(steps and x.rank and x.shape[-1] % 2 == 0, "the angles of a pair may differ")
    node, shape = x.node, (*x.shape[:-1], x.shape[-1] // 2)
    if x.data is not None:
        return constant(_first_of_pairs(x.data, interleaved), x.dtype)
    require(operands := graph.operands(node), "the angles of a pair may differ")
    source, halves = operands[0], not interleaved or shape[-1] == 1
    doubles = isinstance(node, ExpandParameters | TileParameters) or (
        isinstance(node, ConcatParameters) and operands == (source, source)
    )
    if doubles and halves and source.shape == shape:
        return source
    if isinstance(node, ResizeParameters) and node.mode == "nearest" and source.shape == shape:
        taken = _first_of_pairs(node.taps(x.rank - 1, shape[-1])[0].ravel(), interleaved)
        require(list(node.resampled_axes(shape)) == [x.rank - 1], "the angles of a pair may differ")
        return GatherParameters(x.rank - 1)(source, constant(taken))
    if isinstance(node, Elementwise):
        return node(*(each if each.size == 1 else _half(graph, each, interleaved, steps - 1) for each in operands))
    if isinstance(node, GatherParameters) and node.axis == source.rank - 1:
        require(operands[1].data is not None and operands[1].rank, "the angles of a pair may differ")
        return node(source, constant(_first_of_pairs(operands[1].array, interleaved)))
    same_rows = source.shape[-1:] == x.shape[-1:]
    if isinstance(node, ReshapeParameters) and (same_rows or interleaved):
        return reshaped(_half(graph, source, interleaved, steps - 1), shape)
    if isinstance(node, GatherParameters):
        return node(_half(graph, source, interleaved, steps - 1), operands[1])
    if isinstance(node, SliceParameters) and same_rows and node.spans[-1] == (0, x.shape[-1], 1):
        cut = node.but(sizes=(*node.sizes[:-1], shape[-1]), shape=None)
        return reshaped(folded(cut, _half(graph, source, interleaved, steps - 1)), shape)
    raise Declined("the angles of a pair may differ")


def _is_interleaved(joined: Value, shape: Shape, whole: View, parts: Sequence[View]) -> bool:
    """It declines unless the parts are the elements of the pairs in `whole`, which `joined` pairs in the same way."""
    require(len(shape) == 4 and shape[3] % 2 == 0, "it is not on heads of an even width")
    width, node = shape[3] // 2, joined.node
    interleaved = joined.shape[-1] == 2 and width != 1
    along_rows = isinstance(node, ConcatParameters) and node.axis == joined.rank - 1
    require(along_rows and joined.shape[-1] in (2, shape[3]), "the parts are not joined in pairs")
    for place, part in enumerate(parts):
        wanted = whole.reshaped(shape).cut(3, *((place, width, 2) if interleaved else (place * width, width)))
        require((part.offset, part.runs) == (wanted.offset, wanted.runs), "the parts don't make up the pairs")
    return interleaved


def _rotated(x: Value, cosines: Value, sines: Value, interleaved: bool, whole_for: Needs | None = None) -> Value:
    """x may have its steps before its heads. It declines if the target `whole_for` would spell the operator out."""
    require_floats(x, cosines, sines)
    require(x.dtype in (FLOAT16, FLOAT32) and x.size, "it isn't float16 or float32, or is empty")
    shape = raised(cosines.shape, 4)
    require(shape == raised(sines.shape, 4) and 2 * shape[3] == x.shape[3], "there isn't one angle for each pair")
    require(1 in shape[1:3], "the angles vary between the heads")
    order = (0, 1, 2, 3) if shape[1] == 1 else HEADS_FIRST
    operands = [transposed(each, order) for each in (x, cosines, sines)]
    result = RotaryEmbeddingParameters(interleaved)(*operands)
    require(not whole_for or whole_for.takes(result.node, qrec_of(operands, [result])), "it is as fast as it can be")
    return transposed(result, order)


class FuseRotaryEmbedding(Fusion):
    """x * cos + turned * sin, where `turned` has (-b, a) for each pair (a, b) of x, and a pair has one angle."""

    _turned = "turned := through(Reshape(joined := Concat(through(Reshape(Neg(second))), first)))"
    pattern = f"y := Add(Mul(x, cosines), Mul({_turned}, sines))"
    example_needs = Needs(dispatches=True)

    def replace(
        self,
        graph: NNGraph,
        x: Value,
        first: Value,
        second: Value,
        joined: Value,
        turned: Value,
        cosines: Value,
        sines: Value,
        y: Value,
    ) -> Value:
        require(self.needs.dispatches, "the target gains nothing from it")
        require(x.type == y.type == turned.type, "it broadcasts")
        _, (whole, *parts) = common_views(graph, x, first, second)
        interleaved = _is_interleaved(joined, x.shape, whole, parts)
        return _rotated(x, _half(graph, cosines, interleaved), _half(graph, sines, interleaved), interleaved)

    def examples(self, build: Builder) -> Examples:
        x, angles = build.input(2, 3, 5, 4), [concat([build.input(5, 2)] * 2, 1) for _ in range(2)]
        first, second = (sliced(x, *[slice(None)] * 3, half) for half in (slice(2), slice(2, None)))
        yield add(mul(x, angles[0]), mul(concat([NegParameters()(second), first], 3), angles[1]))
        first, second = split(reshape(x, [*x.shape[:3], 2, 2]), 4, [1, 1])
        angles = [constant(build.weights(3, 1, 2).array.repeat(2, 2)) for _ in range(2)]
        yield add(mul(x, angles[0]), mul(reshape(concat([NegParameters()(second), first], 4), x.shape), angles[1]))


class FuseRotatedPairs(Fusion):
    """(a * cos - b * sin, b * cos + a * sin) for each pair (a, b) of a tensor."""

    _first = "through(Reshape(part := Sub(Mul(first, cosines), Mul(second, sines))))"
    pattern = f"y := Concat({_first}, through(Reshape(Add(Mul(second, cosines), Mul(first, sines)))))"
    example_needs = Needs(dispatches=True)

    def replace(
        self, graph: NNGraph, first: Value, second: Value, cosines: Value, sines: Value, part: Value, y: Value
    ) -> Value:
        require(self.needs.dispatches, "the target gains nothing from it")
        require(first.type == second.type == part.type and part.rank >= 4, "it broadcasts, or has no heads")
        x, parts = common_views(graph, first, second)
        shape = (*part.shape[:3], 2 * part.shape[3])
        require(x.size == y.size and part.shape[4:] in ((), (1,)), "the pairs are not all of a tensor of heads")
        interleaved = _is_interleaved(y, shape, View.of(x.shape), parts)
        angles = [reshaped(each, raised(each.shape, part.rank)[:4]) for each in (cosines, sines)]
        return reshaped(_rotated(reshaped(x, shape), angles[0], angles[1], interleaved, self.needs), y.shape)

    def examples(self, build: Builder) -> Examples:
        for shape, width in (((2, 3, 5, 4), (2,)), ((2, 3, 5, 3, 2), (3, 1))):
            (a, b), cosines, sines = (
                split(build.input(*shape), -1, width[-1:] * 2),
                *(build.input(5, *width) for _ in "cs"),
            )
            yield concat([sub(mul(a, cosines), mul(b, sines)), add(mul(b, cosines), mul(a, sines))], len(shape) - 1)
