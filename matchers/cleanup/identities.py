"""Operators that leave their operand as it is."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import AnyOf, Const, Op
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, INT8, INT32, QRec, QType
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.activation import ClipParameters, clip, relu
from graphrewrite.ops.binary import (
    AddParameters,
    DivParameters,
    MulParameters,
    PowParameters,
    SubParameters,
    WhereParameters,
    add,
    div,
    mul,
    sub,
)
from graphrewrite.ops.movement import (
    ExpandParameters,
    IdentityParameters,
    TileParameters,
    concat,
    pad,
    split,
)
from graphrewrite.ops.pooling import AveragePoolParameters, pool
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.unary import NegParameters, NotParameters


class RemoveIdentity(Matcher):
    """A copy, or a pad, tile, broadcast, concatenation or split that leaves the shape as it is, does nothing."""

    group = "cleanup"
    pattern = "y := Ordered(x, node=node, qrec=qrec)"

    def replace(self, x: Value, node: Parameters, qrec: QRec, y: Value) -> Value:
        require(x.size == y.size != 0 and len(qrec.outputs) == 1, "it changes the number of elements")
        require(x.dtype is y.dtype and x.qtype == y.qtype, "the type changes")
        require(node.is_noop(qrec), "it computes other elements")
        return reshaped(x, y.shape)

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3)
        yield IdentityParameters()(x)
        yield pad(x, [(0, 0), (0, 0)])
        yield ExpandParameters((1, *x.shape))(TileParameters((1, 1))(x))
        yield concat(split(x, 1, x.shape[1:]), 0)


_ZEROS = Const("neutral", where=lambda array: not np.count_nonzero(array))
_ONES = Const("neutral", where=lambda array: not np.count_nonzero(array != 1))


class RemoveNeutralOperand(Matcher):
    """x + 0, x - 0, x * 1, x / 1 and x ** 1 are x, if the constant is exactly that and doesn't stretch x."""

    group = "cleanup"
    pattern = AnyOf(
        Op((AddParameters, SubParameters), "x", _ZEROS, result="y"),
        Op((MulParameters, DivParameters, PowParameters), "x", _ONES, result="y"),
    )

    def replace(self, x: Value, neutral: Value, y: Value) -> Value:
        require(not (x.qtype or neutral.qtype or y.qtype), "quantized operands are rescaled")
        require(x.dtype is y.dtype, "the type changes")
        require(x.size == y.size, "the constant broadcasts x to a larger shape")
        return reshaped(x, y.shape)

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3)
        yield div(mul(sub(add(x, 0), np.zeros(x.shape)), 1), np.ones((1, 1, 1)))
        yield add(build.input(2, 3, dtype=INT32), 0)


class RemoveNoopClip(Matcher):
    """A clip whose bounds hold all of its operand's type does nothing."""

    group = "cleanup"
    pattern = "y := Clip(x, node=node)"

    def replace(self, x: Value, node: ClipParameters, y: Value) -> Value:
        require(x.type == y.type and not x.per_channel, "the quantization isn't one and the same")
        low, high = node.integer_bounds(x.qtype) if x.qtype else (node.low, node.high)
        require(low <= x.dtype.min and high >= x.dtype.max, "some values lie outside its bounds")
        return x

    def examples(self, build: Builder) -> Examples:
        yield clip(build.input(2, 3))
        yield relu(build.input(2, 3, qtype=QType.of(INT8, 0.1, -128)))


class RemoveNoopWindow(RemoveIdentity):
    """A pool of single elements, a reduction over axes of length 1 and a resize to the same size compute nothing."""

    pattern = "y := (Pool | Reduction | Resize)(x, node=node, qrec=qrec)"

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 3, 4, 4)
        yield pool(AveragePoolParameters, ResizeParameters(x.shape)(x), 1)
        yield mean(x, [0], keep_dims=False)


class RemoveDoubleNegation(Matcher):
    """-(-x) and not(not(x)) are x."""

    group = "cleanup"
    pattern = "(y := Neg(negated := Neg(x, shared=True))) | (y := Not(negated := Not(x, shared=True)))"

    def replace(self, x: Value, negated: Value, y: Value) -> Value:
        require(x.type == negated.type == y.type and (x.dtype.is_float or x.dtype is BOOL), "integers may saturate")
        return x

    def examples(self, build: Builder) -> Examples:
        yield NegParameters()(NegParameters()(build.input(2, 3)))
        yield NotParameters()(NotParameters()(build.input(2, 3, dtype=BOOL)))


class RemoveSettledChoice(Matcher):
    """A choice whose condition is the same everywhere is one of its two sides."""

    group = "cleanup"
    pattern = "y := Where(const(condition), chosen, otherwise)"

    def replace(self, condition: Value, chosen: Value, otherwise: Value, y: Value) -> Value:
        require(condition.array.all() or not condition.array.any(), "the condition takes from both sides")
        side = chosen if condition.array.all() else otherwise
        require(side.type == y.type, "that side is broadcast or converted")
        return side

    def examples(self, build: Builder) -> Examples:
        yield WhereParameters()(constant(False), build.weights(3), build.input(2, 3))


class IntegerTimesZero(Matcher):
    """An integer times 0 is 0. A float might be infinite."""

    group = "cleanup"
    pattern = Op(MulParameters, "x", _ZEROS, result="y")

    def replace(self, x: Value, neutral: Value, y: Value) -> Value:
        require(x.dtype.is_integer and not (x.qtype or y.qtype), "they are not plain integers")
        require(neutral.type == y.type, "the constant would have to be converted or stretched")
        return neutral

    def examples(self, build: Builder) -> Examples:
        yield mul(build.input(dtype=INT32), 0)
