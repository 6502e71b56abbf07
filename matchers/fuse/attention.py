"""Attention and rotary embeddings, recognised from their spelled-out forms."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.dimensions import is_symbolic
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.analysis.views import Source, View, joined, sources
from graphrewrite.matchers.bases import Fusion
from graphrewrite.matchers.building import folded, raised, reshaped, transposed
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.attention import HEADS_FIRST, AttentionParameters, RotaryEmbeddingParameters
from graphrewrite.ops.binary import WhereParameters, add, mul
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import matmul
from graphrewrite.ops.movement import (
    ConcatParameters,
    Rearrangement,
    ReshapeParameters,
    SliceParameters,
    concat,
    reshape,
    sliced,
    split,
    transpose,
)
from graphrewrite.ops.softmax import SoftmaxParameters, softmax
from graphrewrite.ops.unary import NegParameters

_DISPATCHES = Needs(dispatches=True)
_MOST_STEPS = 8


class _Heads(NamedTuple):
    """An operand of attention, its number of heads, and how many nodes the operator stands in for to get at them."""

    value: Value
    heads: int
    moves: int


def _sources(graph: NNGraph, x: Value, turned: bool) -> Iterator[Source]:
    """With the steps before the width, as keys don't have them."""
    for source in sources(graph, x):
        offset, (*outer, rows, columns) = source.view
        yield source._replace(view=View(offset, [*outer, columns, rows])) if turned else source


def _packed(graph: NNGraph, x: Value, turned: bool = False) -> _Heads | None:
    """The columns of a [batch, steps, heads * width] tensor, if x is those with their heads apart."""
    steps, width = x.shape[-2:][:: -1 if turned else 1]
    for rows, view, moves in _sources(graph, x, turned):
        if not (rows.rank and rows.size) or is_symbolic([columns := rows.shape[-1], width, view.offset]):
            continue
        batch = rows.size // columns // steps
        heads = math.prod(x.shape[:-2]) // batch if batch else 0
        if is_symbolic([heads]) or batch * steps * columns != rows.size or view.offset + heads * width > columns:
            continue
        wanted = joined([(batch, steps * columns), (heads, width), (steps, columns), (width, 1)])
        if view.runs == wanted and (x.rank == 3 or x.shape[1] == heads):
            whole = reshaped(rows, (batch, steps, columns))
            part = SliceParameters((0, 0, view.offset), (batch, steps, heads * width), (1, 1, 1))
            return _Heads(whole if heads * width == columns else part(whole), heads, moves)
    return None


def _apart(graph: NNGraph, x: Value, turned: bool = False, shared: bool = True) -> _Heads:
    """x as [batch, heads, steps, width], from before any `shared` heads were repeated."""
    plain = reshaped(x, (x.shape[0], 1, *x.shape[1:])) if x.rank == 3 else x
    batch, heads, steps, width = (plain := transposed(plain, (0, 1, 3, 2)) if turned else plain).shape
    for source, view, moves in _sources(graph, x, turned):
        groups = source.shape[1] if source.rank == 4 and shared and type(source.shape[1]) is int else heads
        repeated = [(batch * groups, steps * width), (heads // groups, 0), (steps * width, 1)]
        if source.shape == (batch, groups, steps, width) and view.runs == joined(repeated):
            return _Heads(source, groups, moves)
    return _Heads(plain, heads, 0)


class FuseAttention(Fusion):
    """softmax(queries . keys * scale + mask) . values, with what sets their heads apart or repeats them."""

    _product = "MatMul((g := affine(q)) | q, (h := affine(k)) | k)"
    _scores = f"(f := affine({_product})) | {_product}"
    _shares = f"p := Softmax(through(Add({_scores}, mask)), node=shares)"
    pattern = f"y := MatMul(({_shares}) | (guard := Where(IsNaN(p), 0.0, {_shares})), v)"
    example_needs = _DISPATCHES

    def replace(
        self,
        graph: NNGraph,
        q: Value,
        k: Value,
        v: Value,
        f: Affine | None,
        g: Affine | None,
        h: Affine | None,
        mask: Value | None,
        shares: SoftmaxParameters,
        guard: Value | None,
        y: Value,
    ) -> Value:
        require(self.needs.dispatches, "the target gains nothing from it")
        require(all(x.dtype is FLOAT32 for x in (q, k, v, y, mask or y)), "it isn't float32")
        require(y.rank in (3, 4) and y.size and q.size and k.size, "it has no batch and heads, or is empty")
        require(q.shape[:-2] == k.shape[:-2] == v.shape[:-2] == y.shape[:-2], "its products broadcast")
        require(q.shape[-2] == y.shape[-2] and k.shape[-1] == v.shape[-2], "the mask stretches the scores")
        counts = [x.shape[-3] for x in (y, mask or y) if x.rank > 2]
        require(y.rank == 3 or not is_symbolic(counts), "the number of heads is symbolic")
        require(shares.axis == y.rank - 1, "the softmax doesn't run along the keys")
        f, g, h = (each or Affine() for each in (f, g, h))
        if f.shifts and not mask:
            f, mask = Affine(f.scale), constant(f.offset, FLOAT32)
        require(not any(each.shifts or each.scale.size > 1 for each in (f, g, h)), "more than a scale is applied")
        require(shares.beta == 1 or not mask, "the mask is scaled")
        require(not (guard and mask) or _is_finite(graph, mask), "a row that is masked throughout must give zeros")
        scale = shares.beta * math.prod(each.scale.item() for each in (f, g, h))

        operands, heads = self._operands(graph, q, k, v, y)
        batch = operands[0].value.shape[0]
        if mask and y.rank == mask.rank == 3:
            require(mask.shape[0] in (1, y.shape[0]), "the mask may or may not broadcast")
            outer = (1, 1) if mask.shape[0] == 1 else (batch, operands[0].heads)
            mask = reshaped(mask, (*outer, *mask.shape[1:]))
        inputs = [*(each.value for each in operands), *([mask] if mask else [])]
        result = AttentionParameters(scale, heads)(*inputs)
        if not self.needs.takes(result.node, qrec_of(inputs, [result])):
            saved = sum(each.moves for each in operands) + sum(each.scales for each in (f, g, h)) + 2 * bool(guard)
            grouped = operands[0].heads != operands[1].heads
            require(saved > (6 if (heads or 0) > 1 else 1 + 4 * grouped) + (scale != 1), "it is as short as it can be")
        if heads:
            result = transposed(reshaped(result, (batch, y.shape[-2], heads, y.shape[-1])), HEADS_FIRST)
        return reshaped(result, y.shape)

    @staticmethod
    def _operands(graph: NNGraph, q: Value, k: Value, v: Value, y: Value) -> tuple[list[_Heads], int | None]:
        """The queries, keys and values, and their number of heads if those are packed."""
        packed = [each for each in (_packed(graph, q), _packed(graph, k, turned=True), _packed(graph, v)) if each]
        counts, rejoined = {each.heads for each in packed}, all(isinstance(u, Rearrangement) for u in graph.users(y))
        if len(packed) == 3 and len(counts) == 1 and (rejoined or counts == {1}):
            return packed, packed[0].heads
        others = [_apart(graph, k, turned=True), _apart(graph, v)]
        if others[0].heads != others[1].heads:
            others = [_apart(graph, k, turned=True, shared=False), _apart(graph, v, shared=False)]
        return [_apart(graph, q, shared=False), *others], None

    def examples(self, build: Builder) -> Examples:
        q, k, v = build.input(2, 3, 5, 4), build.input(2, 3, 4, 6), build.input(2, 3, 6, 4)
        yield matmul(softmax(add(mul(matmul(q, k), 0.5), build.input(2, 1, 1, 6))), v)
        q, k, v = (transpose(reshape(x, [2, 5, 3, 4]), HEADS_FIRST) for x in split(build.input(2, 5, 36), 2, [12] * 3))
        yield transpose(matmul(softmax(matmul(mul(q, 0.5), transpose(k, [0, 1, 3, 2]))), v), HEADS_FIRST)


def _is_finite(graph: NNGraph, mask: Value) -> bool:
    choices = graph.operands(mask.node)[1:] if isinstance(mask.node, WhereParameters) and not mask.draft else [mask]
    return all(each.data is not None and np.isfinite(each.data).all() for each in choices)


def _half(graph: NNGraph, x: Value, steps: int = _MOST_STEPS) -> Value:
    """The first half of x's last axis. It declines unless the second is certain to be the same."""
    require(steps and x.rank and x.shape[-1] % 2 == 0, "the halves of the angles may differ")
    node, width = x.node, x.shape[-1] // 2
    if (data := x.data) is not None:
        require(np.array_equal(data[..., :width], data[..., width:]), "the halves of the angles differ")
        return constant(data[..., :width], x.dtype)
    operands = graph.operands(node)
    if isinstance(node, ConcatParameters) and node.axis == x.rank - 1 and operands == operands[:1] * 2:
        return operands[0]
    if isinstance(node, Elementwise):
        return node(*(each if each.size == 1 else _half(graph, each, steps - 1) for each in operands))
    if operands and operands[0].shape[-1:] == x.shape[-1:]:
        first = _half(graph, operands[0], steps - 1)
        if isinstance(node, ReshapeParameters):
            return reshaped(first, (*x.shape[:-1], width))
        if isinstance(node, GatherParameters) and node.axis < first.rank - 1:
            return node(first, operands[1])
        if isinstance(node, SliceParameters) and node.spans[-1] == (0, 2 * width, 1):
            return reshaped(
                folded(node.but(sizes=(*node.sizes[:-1], width), shape=None), first), (*x.shape[:-1], width)
            )
    raise Declined("the halves of the angles may differ")


class FuseRotaryEmbedding(Fusion):
    """x * cos + concat(-second half of x, first half of x) * sin, where both halves have the same angles."""

    _turned = "Concat(Neg(second := (Slice | Split)(x, shared=True)), first := (Slice | Split)(x, shared=True), axis=3)"
    pattern = f"y := Add(Mul(x, cosines), Mul({_turned}, sines))"
    example_needs = _DISPATCHES

    def replace(
        self, graph: NNGraph, x: Value, first: Value, second: Value, cosines: Value, sines: Value, y: Value
    ) -> Value:
        require(self.needs.dispatches, "the target gains nothing from it")
        require(x.type == y.type and x.dtype is FLOAT32 and x.rank == 4 and x.size, "it isn't float32 heads")
        width, whole = x.shape[3] // 2, View.of(x.shape)
        for start, half in ((0, first), (width, second)):
            fits = half.shape == (*x.shape[:3], width) and whole.after(half, [x]).offset == start
            require(fits and 2 * width == x.shape[3], "the pieces are not the halves")
        shape = raised(cosines.shape, 4)
        require(shape == raised(sines.shape, 4) and shape[1::2] == (1, 2 * width), "the angles vary between the heads")
        angles = [reshaped(_half(graph, each), (*shape[:3], width)) for each in (cosines, sines)]
        return RotaryEmbeddingParameters()(x, *angles)

    def examples(self, build: Builder) -> Examples:
        x, angles = build.input(2, 3, 5, 4), [concat([build.input(5, 2)] * 2, 1) for _ in range(2)]
        first, second = (sliced(x, *[slice(None)] * 3, half) for half in (slice(2), slice(2, None)))
        yield add(mul(x, angles[0]), mul(concat([NegParameters()(second), first], 3), angles[1]))
