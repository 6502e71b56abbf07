"""Layer norms and other normalizations, recognised from their spelled-out forms."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, require
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.core.patterns import AnyOf, Const, Op, Pattern
from graphrewrite.core.terminals import constant
from graphrewrite.matchers.analysis.affine import Affine, AffineOf, MaybeAffineOf
from graphrewrite.matchers.analysis.idioms import is_exactly, relu_of, require_plain
from graphrewrite.matchers.bases import Fusion
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import (
    AddParameters,
    DivParameters,
    MulParameters,
    PowParameters,
    SquaredDifferenceParameters,
    SubParameters,
    add,
    div,
    mul,
    sub,
)
from graphrewrite.ops.normalization import LayerNormParameters, RMSNormParameters
from graphrewrite.ops.reduction import ReduceMeanParameters, Reduction, mean
from graphrewrite.ops.softmax import LogSoftmaxParameters, SoftmaxParameters, softmax
from graphrewrite.ops.unary import LogParameters, ReciprocalParameters, RsqrtParameters, SqrtParameters

_MEAN = Op(ReduceMeanParameters, "x", name="first", result="centre")
_CENTRED = Op(SubParameters, "x", _MEAN, result="centred")
_SQUARES = AnyOf(
    Op(PowParameters, _CENTRED, is_exactly(2)),
    Op(MulParameters, _CENTRED, "centred"),
    Op(SquaredDifferenceParameters, "x", _MEAN),
)
_MEAN_SQUARE = Op(ReduceMeanParameters, _SQUARES, name="second")
# Keras takes off the square of the centred values' mean, which is zero but for rounding.
_RESIDUE = Op(MulParameters, Op(ReduceMeanParameters, _CENTRED, name="third", result="residue"), "residue")
_VARIANCE = MaybeAffineOf(AnyOf(_MEAN_SQUARE, relu_of(Op(SubParameters, _MEAN_SQUARE, _RESIDUE))), "guard")
_RAW_SQUARES = AnyOf(Op(PowParameters, "x", is_exactly(2)), Op(MulParameters, "x", "x"))
_POWER = MaybeAffineOf(Op(ReduceMeanParameters, _RAW_SQUARES, name="second"), "guard")


def _root(square: Pattern) -> Pattern:
    return AnyOf(Op(SqrtParameters, square), Op(PowParameters, square, is_exactly(0.5)))


def _inverse_root(square: Pattern) -> Pattern:
    return AnyOf(
        Op(RsqrtParameters, square),
        Op(PowParameters, square, is_exactly(-0.5)),
        Op(ReciprocalParameters, _root(square)),
        Op(DivParameters, is_exactly(1), _root(square)),
    )


_DEVIATION, _INVERSE_DEVIATION = _root(_VARIANCE), _inverse_root(_VARIANCE)
_FACTOR = Op(MulParameters, _INVERSE_DEVIATION, Const("scale"), result="factor")


def _layer_norm(x: Value, y: Value, means: list[Reduction | None], guard: Affine) -> LayerNormParameters:
    require_plain(x, y)
    (axes, keep_dims), *others = {(node.axes, node.keep_dims) for node in means if node}
    require(keep_dims and not others, "the means don't keep the same axes")
    require(guard.is_scalar and not guard.scales, "more than an epsilon is applied to the variance")
    return LayerNormParameters(axes, guard.offset.item())


class FuseLayerNorm(Fusion):
    """(x - mean(x)) / sqrt(mean((x - mean(x))**2) + epsilon), perhaps with a scale in the same product."""

    pattern = AnyOf(
        Op(DivParameters, _CENTRED, _DEVIATION, result="y"),
        Op(MulParameters, _CENTRED, AnyOf(_INVERSE_DEVIATION, _FACTOR), result="y"),
    )

    def replace(
        self,
        x: Value,
        y: Value,
        first: Reduction,
        second: Reduction,
        third: Reduction | None,
        guard: Affine,
        scale: Value | None,
    ) -> Value:
        return _layer_norm(x, y, [first, second, third], guard)(x, scale)

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 8)
        centred = sub(x, mean(x, [2]))
        yield div(centred, SqrtParameters()(add(mean(PowParameters()(centred, constant(2.0)), [2]), 1e-5)))
        centred = sub(x, mean(x, [1, 2]))
        yield mul(RsqrtParameters()(add(mean(mul(centred, centred), [1, 2]), 1e-3)), centred)
        centre = mean(x, [2])
        residue = mean(centred := sub(x, centre), [2])
        variance = relu(sub(mean(SquaredDifferenceParameters()(x, centre), [2]), mul(residue, residue)))
        yield mul(centred, mul(RsqrtParameters()(add(variance, 1e-3)), build.weights(8)))


class FuseExpandedLayerNorm(Fusion):
    """x * factor + (offset - mean(x) * factor), where factor = scale / deviation(x), as Keras writes it."""

    pattern = Op(
        AddParameters,
        Op(MulParameters, "x", "factor"),
        AffineOf(Op(MulParameters, "centre", _FACTOR), "shift"),
        result="y",
    )

    def replace(
        self,
        x: Value,
        y: Value,
        first: Reduction,
        second: Reduction,
        third: Reduction | None,
        guard: Affine,
        scale: Value,
        shift: Affine,
    ) -> Value:
        require((shift.scale == -1).all(), "the mean is not subtracted")
        return _layer_norm(x, y, [first, second, third], guard)(x, scale, constant(shift.offset, x.dtype))

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 8)
        centre = mean(x, [2])
        centred = sub(x, centre)
        factor = mul(RsqrtParameters()(add(mean(mul(centred, centred), [2]), 1e-3)), build.weights(8))
        yield add(mul(x, factor), sub(build.weights(8), mul(centre, factor)))


class FuseRmsNorm(Fusion):
    """x / sqrt(mean(x**2) + epsilon), for a target that has it as one layer."""

    pattern = AnyOf(
        Op(DivParameters, "x", _root(_POWER), result="y"), Op(MulParameters, "x", _inverse_root(_POWER), result="y")
    )

    def replace(self, x: Value, y: Value, second: Reduction, guard: Affine) -> Value:
        like = _layer_norm(x, y, [second], guard)
        result = RMSNormParameters(like.axes, like.epsilon)(x)
        takes = self.needs.takes(result.node, qrec_of([x], [result]))
        require(takes or (self.needs.dispatches and max(like.axes) == x.rank - 1), "the target has no RMS norm")
        return result

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 8)
        yield div(x, SqrtParameters()(add(mean(PowParameters()(x, constant(2.0)), [2]), 1e-5)))
        yield mul(RsqrtParameters()(add(mean(mul(x, x), [1, 2]), 1e-3)), x)


class FuseLogSoftmax(Fusion):
    """log(softmax(x))."""

    pattern = "y := Log(Softmax(x, node=shares))"

    def replace(self, x: Value, shares: SoftmaxParameters, y: Value) -> Value:
        require_plain(x, y)
        require(shares.beta == 1 and shares.qtype is None, "the softmax is scaled or quantized")
        return LogSoftmaxParameters(shares.axis)(x)

    def examples(self, build: Builder) -> Examples:
        yield LogParameters()(softmax(build.input(2, 5)))


class FuseDivision(Fusion):
    """x * (1 / y) = x / y."""

    pattern = Op(
        MulParameters,
        "x",
        AnyOf(Op(ReciprocalParameters, "y", result="inverse"), Op(DivParameters, is_exactly(1), "y", result="inverse")),
        result="z",
    )

    def replace(self, x: Value, y: Value, inverse: Value, z: Value) -> Value:
        require_plain(y, inverse)
        require(x.dtype is y.dtype is z.dtype, "it isn't plain float arithmetic")
        require(x.data is None and y.size == z.size, "there would be more divisions, or a constant to divide")
        return div(x, y)

    def examples(self, build: Builder) -> Examples:
        yield mul(ReciprocalParameters()(build.input(2, 5)), build.input(2, 5))
