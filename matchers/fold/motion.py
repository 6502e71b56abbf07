"""Scalar affines sink towards a layer that can absorb them, and activations rise towards one that can fuse them."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.chains import Chain, Link, replayed
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Op
from graphrewrite.matchers.analysis.affine import Affine, AffineOf
from graphrewrite.matchers.analysis.commuting import CROSSABLE, check_commutes
from graphrewrite.matchers.analysis.padding import check_windows_hold_data
from graphrewrite.matchers.bases import Folding
from graphrewrite.ops.activation import ClipParameters, LeakyReluParameters, TanhParameters, clip, relu
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import DequantizeParameters
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.movement import ReshapeParameters, TransposeParameters, reshape, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMeanParameters, mean


class SinkScalarAffine(Folding):
    """g(x * a + b) = g(x) * a + b for shape operators, pools and means, and for a ReLU if there is only a scale."""

    pattern = Chain(CROSSABLE, AffineOf("x", "f"), "crossed", least=1)

    def replace(self, x: Value, f: Affine, crossed: tuple[Link]) -> Value:
        require(f.is_scalar, "the affine is not the same for all elements")
        check_commutes(f, crossed[0].node)
        if isinstance(crossed[0].node, AveragePoolParameters | ReduceMeanParameters):
            f.check_offset_may_move(x.dtype)
        return f.each(np.asarray)(crossed[0](x))

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 3, 6, 6)
        yield transpose(reshape(add(x, 2), [1, 3, -1]), [0, 2, 1])
        yield pool(MaxPoolParameters, LeakyReluParameters(0.1)(mul(x, 2)), 2)
        yield pool(AveragePoolParameters, add(x, 1), 3, pads=1)
        yield mean(mul(x, -3), [2, 3], keep_dims=False)


class ActivationBeforeReshape(Matcher):
    """f(reshape(x)) = reshape(f(x)), and so for a transpose, which brings f to its layer and reshapes together."""

    group = "fold"
    _moves = ReshapeParameters, TransposeParameters
    pattern = Op(Unary, Chain(_moves, "x", "moves", least=1, most=3), name="f", result="y")

    def replace(self, x: Value, moves: tuple[Link, ...], f: Unary, y: Value) -> Value:
        require(not isinstance(x.node, self._moves), "it would reach no layer")
        require(not isinstance(x.node, DequantizeParameters), "it would part a Dequantize from its operator")
        require(all(q is None or q.axis is None for q in (x.qtype, y.qtype)), "there is a scale for each channel")
        require(y.type.nbytes <= x.type.nbytes, "more bytes would be moved")
        return replayed(moves, f(x))

    def examples(self, build: Builder) -> Examples:
        yield TanhParameters()(reshape(build.input(2, 3, 4), [-1]))
        yield relu(transpose(build.input(2, 3), [1, 0]))


class ActivationBeforeMaxPool(Matcher):
    """clip(maxpool(x)) = maxpool(clip(x)), where x comes from a layer whose output stage clips for free."""

    group = "fold"
    pattern = "y := Clip(pooled := MaxPool(x := (Accumulating | Add)(), node=pooling), node=f)"

    def replace(self, x: Value, pooling: MaxPoolParameters, pooled: Value, f: ClipParameters, y: Value) -> Value:
        require(x.qtype == pooled.qtype == y.qtype and x.dtype is y.dtype, "the type changes on the way")
        check_windows_hold_data(pooling)
        return pooling(f(x))

    def examples(self, build: Builder) -> Examples:
        x = conv(build.input(1, 3, 6, 6), build.weights(4, 3, 2, 2))
        yield relu(pool(MaxPoolParameters, x, 2, strides=2))
        yield clip(pool(MaxPoolParameters, x, 3, pads=1), -1, 1)
