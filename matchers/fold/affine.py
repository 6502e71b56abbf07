"""Chains of additions and multiplications by constants become one node."""

import math

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Match, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT16
from graphrewrite.matchers.analysis.affine import Affine, AffineOf
from graphrewrite.matchers.bases import Folding, batch_norm
from graphrewrite.ops.axes import broadcast
from graphrewrite.ops.binary import AddParameters, DivParameters, SubParameters, add, div, mul, sub
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.unary import NegParameters


class MergeAffines(Folding):
    """(x * a + b) * c + d = x * (a * c) + (b * c + d)."""

    pattern = "outer := affine(inner := affine(x))"

    def replace(self, x: Value, inner: Affine, outer: Affine) -> Value:
        before = inner.scale.size + inner.offset.size + outer.scale.size + outer.offset.size
        products = [broadcast(inner.scale.shape, outer.scale.shape)]
        products += [broadcast(inner.offset.shape, outer.scale.shape, outer.offset.shape)] * inner.shifts
        require(max(map(math.prod, products)) <= before, "the coefficients run along different axes")
        return inner.merged(outer, x.dtype)(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 4)
        yield mul(add(mul(x, build.weights(3, 1)), 2), build.weights(3, 1))
        yield div(sub(build.weights(4), x), 3)
        yield sub(add(x, 1), 1)


class NegationIntoAffine(Folding):
    """(-x) * a + b = x * (-a) + b, and -(x * a + b) = x * (-a) - b."""

    pattern = "(outer := affine(Neg(x))) | Neg(inner := affine(x))"

    def replace(self, x: Value, inner: Affine | None, outer: Affine | None) -> Value:
        return (inner or Affine()).then(Affine(-np.ones(()))).then(outer or Affine())(x)

    def examples(self, build: Builder) -> Examples:
        yield mul(NegParameters()(build.input(2, 3)), build.weights(3))
        yield NegParameters()(add(build.input(2, 3), 1))


class AffinePastAdd(Folding):
    """(x * a + b) + (y * a + c) = (x + y) * a + (b + c). If x is y, the scales may differ."""

    pattern = "Add(left := affine(x), right := affine(y), node=join)"

    def replace(self, x: Value, y: Value, left: Affine, right: Affine, join: AddParameters) -> Value:
        require(join.qtype is None and join.dtype is None, "the sum has a type of its own")
        offsets = broadcast(left.offset.shape, right.offset.shape)
        require(math.prod(offsets) <= left.offset.size + right.offset.size, "the offsets run along different axes")
        for side in (left, right):
            side.check_offset_may_move(x.dtype)
        if x is y:
            return Affine(left.scale + right.scale, left.offset + right.offset)(x)
        require((left.scale == right.scale).all(), "the two sides are scaled differently")
        require(x.dtype is not FLOAT16 or np.abs(left.scale).min() >= 1, "the unscaled sum might overflow float16")
        return Affine(left.scale, left.offset + right.offset)(join(x, y))

    def examples(self, build: Builder) -> Examples:
        x, y = build.input(2, 3), build.input(2, 3)
        yield add(mul(x, 2), mul(y, 2))
        yield add(add(x, 7), add(y, build.weights(3)))
        yield add(mul(x, 3), add(x, 1))


class SubToAdd(Matcher):
    """x - c = x + (-c)."""

    group = "fold"
    pattern = "Sub(x, const(c), node=node)"

    def replace(self, x: Value, c: Value, node: SubParameters) -> Value:
        require(x.dtype.is_float and c.dtype is x.dtype and node.dtype is None, "it isn't plain float arithmetic")
        return add(x, -c.array)

    def examples(self, build: Builder) -> Examples:
        yield sub(build.input(2, 3), build.weights(3))


class DivToMul(Folding):
    """x / c = x * (1 / c)."""

    pattern = AffineOf("x", "f", kinds=DivParameters)

    def replace(self, x: Value, f: Affine) -> Value:
        require(np.abs(f.scale).min() >= np.finfo(x.dtype.numpy).tiny, "the reciprocal would lose precision")
        return f(x)

    def rounds(self, match: Match | None) -> bool:
        """A power of two has an exact reciprocal."""
        return not (match and (np.abs(np.frexp(match.captures["f"]().scale)[0]) == 0.5).all())

    def examples(self, build: Builder) -> Examples:
        yield div(build.input(2, 3), build.positive(3))


class BatchNormToAffine(Folding):
    """A batch norm with constant statistics is a scale and an offset for each channel."""

    pattern = AffineOf("x", "f", kinds=BatchNormParameters)

    def replace(self, x: Value, f: Affine) -> Value:
        return f(x)

    def examples(self, build: Builder) -> Examples:
        yield batch_norm(build, build.input(2, 3, 4))
