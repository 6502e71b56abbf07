"""Activation functions, recognised from their spelled-out forms wherever the constant factors stand."""

import math

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import AnyOf, Op, Pattern
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array
from graphrewrite.matchers.analysis.affine import Affine, AffineOf, MaybeAffineOf
from graphrewrite.matchers.analysis.idioms import is_exactly, require_plain
from graphrewrite.matchers.bases import Fusion
from graphrewrite.ops.activation import (
    ClipParameters,
    GeluParameters,
    HardSigmoidParameters,
    HardSwishParameters,
    SigmoidParameters,
    SiluParameters,
    TanhParameters,
    clip,
)
from graphrewrite.ops.binary import (
    AddParameters,
    MulParameters,
    PowParameters,
    add,
    div,
    mul,
)
from graphrewrite.ops.unary import ErfParameters

TOLERANCE = 1e-5
"""Constants match within this relative error: exporters write the square root of 2 with as few as six digits."""


def square(x: str) -> Pattern:
    return AnyOf(Op(PowParameters, x, is_exactly(2)), Op(MulParameters, x, x))


def gated(gate: Pattern) -> Pattern:
    """after(before(x) * gate), the form of every activation that multiplies x by a function of x."""
    return MaybeAffineOf(Op(MulParameters, MaybeAffineOf("x", "before"), gate, result="y"), "after")


def _near(coefficients: Array, number: float) -> bool:
    return coefficients.size == 1 and math.isclose(coefficients.item(), number, rel_tol=TOLERANCE)


def _require_affine(f: Affine, scale: float, offset: float, role: str) -> None:
    require(_near(f.scale, scale) and _near(f.offset, offset), f"{role} is not {scale:.4g} * x + {offset:.4g}")


def _as_one_factor(gate: Affine, before: Affine, after: Affine) -> Affine:
    """The gate with the factors around the product moved into it."""
    require(not before.shifts and not after.shifts, "there is an offset outside the gate")
    return gate.then(before).then(after)


def _hard_sigmoid(inner: Affine, bounds: ClipParameters, outer: Affine) -> Affine:
    """What a hard sigmoid clips to [0, 1], given that it equals outer(clip(inner(x)))."""
    require(inner.is_scalar and outer.is_scalar, "the constants are not single numbers")
    require(-math.inf < bounds.low < bounds.high < math.inf, "the clip lacks a bound")
    width = bounds.high - bounds.low
    _require_affine(outer, 1 / width, -bounds.low / width, "what follows the clip")
    return inner.then(outer)


class FuseHardSigmoid(Fusion):
    """clip(x + 3, 0, 6) / 6, clip(0.2 * x + 0.5, 0, 1), and any other slope that ends at 0 and at 1."""

    pattern = "outer := maybe_affine(y := Clip(inner := maybe_affine(x), node=bounds))"

    def replace(self, x: Value, inner: Affine, bounds: ClipParameters, y: Value, outer: Affine) -> Value:
        require_plain(x, y)
        require(inner.scales or inner.shifts or outer.scales or outer.shifts, "it is a plain clip")
        slope = _hard_sigmoid(inner, bounds, outer)
        # A clip that stops just short of 0 or 1 does so on purpose, to keep a later logarithm or quotient finite.
        low, high = (np.array([bounds.low, bounds.high]) * outer.scale.item() + outer.offset.item()).astype(
            x.dtype.numpy
        )
        require(low <= 0 and high >= 1, "it stops short of 0 or 1")
        inner.check_offset_may_move(x.dtype, outer.scale)
        return HardSigmoidParameters(slope.scale.item(), slope.offset.item())(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 8)
        yield div(clip(add(x, 3), 0, 6), 6)
        yield clip(add(mul(x, 0.2), 0.5), 0, 1)


class AffineIntoHardSigmoid(Fusion):
    """A scalar affine before a hard sigmoid is part of its slope."""

    pattern = "HardSigmoid(f := affine(x), node=gate)"

    def replace(self, x: Value, f: Affine, gate: HardSigmoidParameters) -> Value:
        require(f.is_scalar, "the constants are not single numbers")
        f.check_offset_may_move(x.dtype, np.array(gate.alpha))
        return gate.but(alpha=gate.alpha * f.scale.item(), beta=gate.alpha * f.offset.item() + gate.beta)(x)

    def examples(self, build: Builder) -> Examples:
        yield HardSigmoidParameters(0.2, 0.5)(mul(build.input(3, 8), 1.2))


class FuseHardSwish(Fusion):
    """x * clip(x + 3, 0, 6) / 6, or x * hard_sigmoid(x)."""

    pattern = gated(
        AnyOf(
            Op(HardSigmoidParameters, "x", name="gate"),
            MaybeAffineOf(Op(ClipParameters, MaybeAffineOf("x", "inner"), name="bounds"), "outer"),
        )
    )

    def replace(
        self,
        x: Value,
        y: Value,
        before: Affine,
        after: Affine,
        gate: HardSigmoidParameters | None,
        inner: Affine,
        bounds: ClipParameters,
        outer: Affine,
    ) -> Value:
        require_plain(x, y)
        if gate:
            inner, bounds, outer = Affine(np.array(gate.alpha), np.array(gate.beta)), ClipParameters(0, 1), Affine()
        _require_affine(_hard_sigmoid(inner, bounds, _as_one_factor(outer, before, after)), 1 / 6, 0.5, "the slope")
        return HardSwishParameters()(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 8)
        yield div(mul(x, clip(add(x, 3), 0, 6)), 6)
        yield mul(mul(clip(add(x, 3), 0, 6), 1 / 6), x)
        yield mul(x, HardSigmoidParameters()(x))


class FuseSilu(Fusion):
    """x * sigmoid(x)."""

    pattern = "y := x * Sigmoid(x)"

    def replace(self, x: Value, y: Value) -> Value:
        require_plain(x, y)
        return SiluParameters()(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 8)
        yield mul(SigmoidParameters()(x), x)


class FuseGelu(Fusion):
    """0.5 * x * (1 + erf(x / sqrt(2)))."""

    pattern = gated(MaybeAffineOf(Op(ErfParameters, AffineOf("x", "inner")), "outer"))

    def replace(self, x: Value, y: Value, before: Affine, after: Affine, inner: Affine, outer: Affine) -> Value:
        require_plain(x, y)
        _require_affine(inner, math.sqrt(0.5), 0, "erf's argument")
        _require_affine(_as_one_factor(outer, before, after), 0.5, 0.5, "what follows erf")
        return GeluParameters()(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(3, 8)
        yield mul(mul(x, add(ErfParameters()(div(x, math.sqrt(2))), 1)), 0.5)
        yield mul(mul(x, 0.5), add(ErfParameters()(mul(x, math.sqrt(0.5))), 1))


_CUBE = AnyOf(Op(PowParameters, "x", is_exactly(3)), Op(MulParameters, "x", square("x")))
_CUBIC = AnyOf(
    Op(AddParameters, "x", AffineOf(_CUBE, "of_cube")),
    Op(MulParameters, MaybeAffineOf("x", "of_x"), MaybeAffineOf(square("x"), "of_square")),
    Op(
        MulParameters,
        MaybeAffineOf("x", "of_x"),
        AffineOf(Op(MulParameters, "x", AffineOf("x", "in_square")), "of_square"),
    ),
)


class FuseApproximateGelu(Fusion):
    """0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))."""

    pattern = gated(MaybeAffineOf(Op(TanhParameters, MaybeAffineOf(_CUBIC, "inner")), "outer"))

    def replace(
        self,
        x: Value,
        y: Value,
        before: Affine,
        after: Affine,
        inner: Affine,
        outer: Affine,
        of_cube: Affine | None,
        of_x: Affine | None,
        of_square: Affine,
        in_square: Affine | None,
    ) -> Value:
        require_plain(x, y)
        factors = [f for f in (of_cube, of_x, in_square, inner) if f]
        require(not any(f.shifts for f in factors), "the polynomial has a constant or an even term")
        # The argument of tanh is x * in_x_squared(x * x).
        in_x_squared = Affine(of_cube.scale, np.ones(())) if of_cube else (in_square or Affine()).then(of_square)
        slope = math.sqrt(2 / math.pi)
        _require_affine(in_x_squared.then(of_x or Affine()).then(inner), 0.044715 * slope, slope, "the polynomial")
        _require_affine(_as_one_factor(outer, before, after), 0.5, 0.5, "what follows tanh")
        return GeluParameters(approximate=True)(x)

    def examples(self, build: Builder) -> Examples:
        x, slope = build.input(3, 8), math.sqrt(2 / math.pi)
        for argument in (
            mul(add(x, mul(PowParameters()(x, constant(3.0)), 0.044715)), slope),
            mul(mul(x, slope), add(mul(mul(x, x), 0.044715), 1)),
            mul(mul(x, slope), add(mul(mul(x, 0.044715), x), 1)),
        ):
            yield mul(mul(x, 0.5), add(TanhParameters()(argument), 1))
