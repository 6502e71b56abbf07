"""The rarer elementwise functions: trigonometry, smooth activations, tests on floats, remainders and bits."""

import numpy as np

from graphrewrite.core.node import Noise, Singularity, operator
from graphrewrite.core.types import BOOL, Array, TensorType
from graphrewrite.ops.arithmetic import Binary, Unary
from graphrewrite.ops.binary import BinaryFunction
from graphrewrite.ops.unary import UnaryFunction


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


@operator
class TanParameters(UnaryFunction):
    """The tangent."""

    function = np.tan
    singularity = Singularity.POLE


@operator
class AsinParameters(UnaryFunction):
    """The inverse sine."""

    function = np.arcsin
    singularity = Singularity.POLE


@operator
class AcosParameters(UnaryFunction):
    """The inverse cosine."""

    function = np.arccos
    singularity = Singularity.POLE


@operator
class AtanParameters(UnaryFunction):
    """The inverse tangent."""

    function = np.arctan
    monotone = True


@operator
class SinhParameters(UnaryFunction):
    """The hyperbolic sine."""

    function = np.sinh
    monotone = True


@operator
class CoshParameters(UnaryFunction):
    """The hyperbolic cosine."""

    function = np.cosh


@operator
class AsinhParameters(UnaryFunction):
    """The inverse hyperbolic sine."""

    function = np.arcsinh
    monotone = True


@operator
class AcoshParameters(UnaryFunction):
    """The inverse hyperbolic cosine."""

    function = np.arccosh
    singularity = Singularity.POLE


@operator
class AtanhParameters(UnaryFunction):
    """The inverse hyperbolic tangent."""

    function = np.arctanh
    singularity = Singularity.POLE


@operator
class Expm1Parameters(UnaryFunction):
    """exp(x) - 1, precise near zero."""

    function = np.expm1
    monotone = True


@operator
class Log1pParameters(UnaryFunction):
    """log(1 + x), precise near zero."""

    function = np.log1p
    singularity = Singularity.POLE


@operator
class SoftplusParameters(UnaryFunction):
    """log(1 + exp(x))."""

    function = softplus
    monotone = True


@operator
class BitwiseNotParameters(UnaryFunction):
    """Every bit flipped."""

    function = np.invert


@operator
class BitwiseAndParameters(BinaryFunction):
    """The bits that both have."""

    function = np.bitwise_and
    commutative = True


@operator
class BitwiseOrParameters(BinaryFunction):
    """The bits that either has."""

    function = np.bitwise_or
    commutative = True


@operator
class BitwiseXorParameters(BinaryFunction):
    """The bits that only one has."""

    function = np.bitwise_xor
    commutative = True


@operator
class ShiftParameters(Binary):
    """a << b, or a >> b with its sign kept. A count outside the type's width shifts everything out."""

    left: bool = True

    def compute(self, x: Array, count: Array) -> Array:
        return np.asarray(x << count if self.left else x >> count)


@operator
class ModParameters(Binary):
    """The remainder of a / b. It has b's sign, as in Python, or a's if `truncated`, as in C."""

    truncated: bool = False
    singularity = Singularity.STEP
    noise = Noise.LOST

    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(np.fmod(left, right) if self.truncated else np.mod(left, right))


@operator
class SoftsignParameters(Unary):
    """x / (1 + |x|)."""

    def compute(self, x: Array) -> Array:
        return np.asarray(x / (1 + np.abs(x)))


@operator
class MishParameters(Unary):
    """x * tanh(softplus(x))."""

    def compute(self, x: Array) -> Array:
        return np.asarray(x * np.tanh(softplus(x)))


@operator
class SeluParameters(Unary):
    """gamma times an ELU."""

    alpha: float = 1.6732631921768188
    gamma: float = 1.0507010221481323

    def compute(self, x: Array) -> Array:
        return np.asarray(self.gamma * np.where(x < 0, self.alpha * np.expm1(x), x))


@operator
class CeluParameters(Unary):
    """x, or alpha * (exp(x / alpha) - 1) below zero."""

    alpha: float = 1.0

    def compute(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x / self.alpha), x)


@operator
class ThresholdedReluParameters(Unary):
    """x where it is above alpha, and 0 elsewhere."""

    alpha: float = 1.0
    singularity = Singularity.STEP

    def compute(self, x: Array) -> Array:
        return np.where(x > self.alpha, x, 0)


@operator
class Predicate(Unary):
    """Trait: it gives booleans."""

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(super().infer(*operands).shape, BOOL)


@operator
class IsNaNParameters(Predicate):
    """Whether x is not a number."""

    def compute(self, x: Array) -> Array:
        return np.asarray(np.isnan(x))


@operator
class IsInfParameters(Predicate):
    """Whether x is an infinity of a sign that is asked for."""

    detect_negative: bool = True
    detect_positive: bool = True

    def compute(self, x: Array) -> Array:
        return np.asarray(np.isinf(x) & np.where(x < 0, bool(self.detect_negative), bool(self.detect_positive)))
