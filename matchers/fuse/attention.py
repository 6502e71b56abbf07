"""Attention, recognised from its spelled-out forms."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.dimensions import is_symbolic
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.notation import parse
from graphrewrite.core.patterns import AnyOf, Op
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.analysis.idioms import is_exactly, require_floats
from graphrewrite.matchers.analysis.views import Source, View, joined, sources
from graphrewrite.matchers.bases import Fusion
from graphrewrite.matchers.building import reshaped, transposed
from graphrewrite.ops.attention import HEADS_FIRST, AttentionParameters
from graphrewrite.ops.binary import WhereParameters, add, mul
from graphrewrite.ops.elementary import IsNaNParameters
from graphrewrite.ops.linear import MatMulParameters, matmul
from graphrewrite.ops.movement import (
    Rearrangement,
    SliceParameters,
    reshape,
    split,
    transpose,
)
from graphrewrite.ops.softmax import SoftmaxParameters, softmax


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
    _softmax = f"reals := Softmax(through(Cast(masked := through(Add({_scores}, mask)))), node=shares)"
    _shares = parse(f"p := through(Cast({_softmax}))")[0]
    _guarded = Op(WhereParameters, Op(IsNaNParameters, _shares), is_exactly(0), "p", result="guard")
    pattern = Op(MatMulParameters, AnyOf(_shares, _guarded), "v", result="y")
    example_needs = Needs(dispatches=True)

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
        masked: Value,
        shares: SoftmaxParameters,
        reals: Value,
        p: Value,
        guard: Value | None,
        y: Value,
    ) -> Value:
        require(self.needs.dispatches, "the target gains nothing from it")
        require_floats(y, q, k, v, mask, masked, p)
        require(y.dtype in (FLOAT16, FLOAT32) and reals.dtype in (y.dtype, FLOAT32), "it isn't float16 or float32")
        require(y.rank in (3, 4), "it has no batch and heads")
        require(q.shape[:-2] == k.shape[:-2] == v.shape[:-2] == y.shape[:-2], "its products broadcast")
        require(q.shape[-2] == y.shape[-2] and k.shape[-1] == v.shape[-2], "the mask stretches the scores")
        counts = [x.shape[-3] for x in (y, mask or y) if x.rank > 2]
        require(y.rank == 3 or not is_symbolic(counts), "the number of heads is symbolic")
        require(shares.axis == y.rank - 1, "the softmax doesn't run along the keys")
        f, g, h = (each or Affine() for each in (f, g, h))
        if f.shifts and not mask:
            f, mask = Affine(f.scale), constant(f.offset, y.dtype)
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
            require(y.dtype is FLOAT32, "the formula's order and casts are what keeps it within float16")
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
