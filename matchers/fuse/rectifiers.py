"""Leaky ReLUs and PReLUs, recognised from their spelled-out forms."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Const, Op
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.analysis.idioms import require_plain
from graphrewrite.matchers.bases import Fusion
from graphrewrite.ops.activation import (
    LeakyReluParameters,
    relu,
)
from graphrewrite.ops.binary import (
    AddParameters,
    GreaterParameters,
    LessParameters,
    MaximumParameters,
    PreluParameters,
    SubParameters,
    WhereParameters,
    add,
    mul,
    sub,
)
from graphrewrite.ops.unary import NegParameters

_SLOPED = "slope := affine(x)"


class FuseLeakyRelu(Fusion):
    """max(x, a * x) for a up to 1, or a choice between x and a * x by the sign of x."""

    pattern = (
        f"y := Maximum(x, {_SLOPED}, node=greater)"
        f" | Where((Greater | GreaterEqual)(x, 0), x, {_SLOPED}) | Where((Less | LessEqual)(x, 0), {_SLOPED}, x)"
    )

    def replace(self, x: Value, y: Value, slope: Affine, greater: MaximumParameters | None) -> Value:
        require_plain(x, y)
        require(not slope.shifts, "the slope has an offset")
        require(not greater or (slope.scale <= 1).all(), "the slope is the greater side above zero")
        return _leaky(x, slope.scale)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 8)
        yield MaximumParameters()(mul(x, 0.1), x)
        yield WhereParameters()(GreaterParameters()(x, constant(0.0)), x, mul(x, build.weights(8)))
        yield WhereParameters()(LessParameters()(x, constant(0.0)), mul(x, 3), x)


class FuseRelusOfBothSigns(Fusion):
    """relu(x) - a * relu(-x) is a leaky ReLU."""

    pattern = "y := (Add | Sub)(Relu(x), slope := affine(Relu(-x)), node=join)"

    def replace(self, x: Value, y: Value, slope: Affine, join: AddParameters | SubParameters) -> Value:
        require_plain(x, y)
        require(not slope.shifts, "the slope has an offset")
        return _leaky(x, slope.scale if isinstance(join, SubParameters) else -slope.scale)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 8)
        yield sub(relu(x), mul(relu(NegParameters()(x)), 0.1))
        yield add(mul(relu(NegParameters()(x)), build.weights(8)), relu(x))


class PreluToLeakyRelu(Fusion):
    """A PReLU with one slope is a leaky ReLU."""

    pattern = Op(PreluParameters, "x", Const("slope", where=lambda slope: slope.size == 1), result="y")

    def replace(self, x: Value, slope: Value, y: Value) -> Value:
        require_plain(x, y)
        return _leaky(x, slope.type.real(slope.array))

    def examples(self, build: Builder) -> Examples:
        yield PreluParameters()(build.input(3, 8), constant([0.25]))


def _leaky(x: Value, slope: Array) -> Value:
    if slope.size == 1:
        return LeakyReluParameters(slope.item())(x)
    return PreluParameters()(x, constant(slope, x.dtype))
