"""Elementwise functions of several operands, which broadcast as in numpy."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from graphrewrite.core import fixedpoint
from graphrewrite.core.fixedpoint import Rescale, centred, converted, stored
from graphrewrite.core.intervals import Interval, corners
from graphrewrite.core.node import Noise, Singularity, Value, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, Array, QRec, TensorType
from graphrewrite.ops.arithmetic import Binary, Elementwise


@operator
class BinaryFunction(Binary):
    """One that numpy has, with no attributes."""

    function: ClassVar[Any]

    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(type(self).function(left, right))


@operator
class Comparison(BinaryFunction):
    """Trait: it gives booleans."""

    singularity = Singularity.STEP
    noise = Noise.LOST

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(super().infer(*operands).shape, BOOL)

    def has_integer_form(self, qrec: QRec) -> bool:
        return all(x.dtype.bits == 8 and x.qtype and x.qtype.axis is None and x.qtype.scale < 1 for x in qrec.inputs)

    def rescales(self, qrec: QRec) -> tuple[Rescale, Rescale]:
        """Of each centred operand, once it is shifted up by 8. So they are compared in steps of 1/256."""
        return Rescale.of(qrec.in_q(0).scale), Rescale.of(qrec.in_q(1).scale)

    def compute_quantized(self, qrec: QRec, left: Array, right: Array) -> Array:
        to_left, to_right = self.rescales(qrec)
        return self.compute(to_left(centred(left, qrec.in_q(0)) << 8), to_right(centred(right, qrec.in_q(1)) << 8))


@operator
class Choice(BinaryFunction):
    """Trait: it gives one of its operands, once both are in the result's quantization."""

    selects = monotone = homogeneous = True
    noise = Noise.LOST

    def compute_quantized(self, qrec: QRec, *operands: Array) -> Array:
        return self.compute(*(converted(x, qrec.in_q(index), qrec.out_q()) for index, x in enumerate(operands)))


class Alignment(NamedTuple):
    """How two operands meet: each is centred, shifted up by `headroom` and rescaled to a scale that they share."""

    headroom: int
    left: Rescale
    right: Rescale
    output: Rescale

    @classmethod
    def of(cls, qrec: QRec, headroom: int, power: int = 1) -> Self:
        """`power` is the one that the shared scale has in the result."""
        left, right = qrec.in_q(0).scale, qrec.in_q(1).scale
        common = 2 * max(left, right)
        if qrec.out_q().nearest and all((math.frexp(scale)[0] * 2**10).is_integer() for scale in (left, right)):
            common = 2.0 ** math.ceil(math.log2(common))  # Scales of few bits then stay exact, and so do their ties.
        output = Rescale.of(common**power / (2 ** (headroom * power) * qrec.out_q().scale), qrec.out_q().nearest)
        return cls(headroom, Rescale.of(left / common), Rescale.of(right / common), output)

    def applied(self, node: Binary, qrec: QRec, left: Array, right: Array) -> Array:
        left = self.left(centred(left, qrec.in_q(0)) << self.headroom)
        right = self.right(centred(right, qrec.in_q(1)) << self.headroom)
        return stored(self.output(node.compute(left, right)), qrec.out_q())


@operator
class Additive(BinaryFunction):
    """Trait: a sum or a difference."""

    homogeneous = True

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return corners(self.compute, *operands)

    def alignment(self, qrec: QRec) -> Alignment:
        return Alignment.of(qrec, 20 if max(x.dtype.bits for x in qrec.inputs) <= 8 else 15)

    def compute_quantized(self, qrec: QRec, left: Array, right: Array) -> Array:
        return self.alignment(qrec).applied(self, qrec, left, right)


@operator
class AddParameters(Additive):
    """a + b."""

    noise = Noise.ADDED
    function = np.add
    commutative = monotone = True


@operator
class SubParameters(Additive):
    """a - b."""

    function = np.subtract


@operator
class SquaredDifferenceParameters(Binary):
    """(a - b) squared."""

    commutative = True

    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(np.square(left - right))

    def alignment(self, qrec: QRec) -> Alignment:
        return Alignment.of(qrec, 7 if max(x.dtype.bits for x in qrec.inputs) <= 8 else 0, power=2)

    def compute_quantized(self, qrec: QRec, left: Array, right: Array) -> Array:
        return self.alignment(qrec).applied(self, qrec, left, right)

    def spelled_out(self, left: Value, right: Value) -> Value | None:
        difference = sub(left, right)
        return None if left.qtype or self.qtype else mul(difference, difference)


@operator
class MulParameters(BinaryFunction):
    """a * b."""

    function = np.multiply
    commutative = True

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return corners(self.compute, *operands)

    def rescale(self, qrec: QRec) -> Rescale:
        """From the product of the centred operands to the result's steps."""
        return Rescale.of(qrec.in_q(0).scale * qrec.in_q(1).scale / qrec.out_q().scale, qrec.out_q().nearest)

    def compute_quantized(self, qrec: QRec, left: Array, right: Array) -> Array:
        return stored(self.rescale(qrec)(centred(left, qrec.in_q(0)) * centred(right, qrec.in_q(1))), qrec.out_q())


@operator
class PowParameters(BinaryFunction):
    """a to the power of b, in a's type."""

    function = np.power

    def singularity_at(self, port: int, operands: Sequence[Value]) -> Singularity | None:
        exponent = operands[1].data
        polynomial = exponent is not None and ((exponent >= 0) & (exponent == np.floor(exponent))).all()
        return None if polynomial else Singularity.POLE


@operator
class MaximumParameters(Choice):
    """The greater of a and b."""

    function = np.maximum
    commutative = True


@operator
class MinimumParameters(Choice):
    """The lesser of a and b."""

    function = np.minimum
    commutative = True


@operator
class AndParameters(BinaryFunction):
    """Logical and."""

    function = np.logical_and
    commutative = True


@operator
class OrParameters(BinaryFunction):
    """Logical or."""

    function = np.logical_or
    commutative = True


@operator
class XorParameters(BinaryFunction):
    """Logical exclusive or."""

    function = np.logical_xor
    commutative = True


@operator
class EqualParameters(Comparison):
    """a == b."""

    function = np.equal
    commutative = True


@operator
class NotEqualParameters(Comparison):
    """a != b."""

    function = np.not_equal
    commutative = True


@operator
class LessParameters(Comparison):
    """a < b."""

    function = np.less


@operator
class LessEqualParameters(Comparison):
    """a <= b."""

    function = np.less_equal


@operator
class GreaterParameters(Comparison):
    """a > b."""

    function = np.greater


@operator
class GreaterEqualParameters(Comparison):
    """a >= b."""

    function = np.greater_equal


@operator
class DivParameters(Binary):
    """a / b. Plain integers round towards zero."""

    def compute(self, left: Array, right: Array) -> Array:
        if left.dtype.kind == "f":
            return np.asarray(left / right)
        return np.asarray((left - np.fmod(left, right)) // right)

    def rescale(self, qrec: QRec) -> Rescale:
        """From the quotient of the centred operands to the result's steps."""
        left, right = (np.float32(qrec.in_q(index).scale) for index in (0, 1))
        return Rescale.of(float(left / (right * qrec.out_q().scale)))

    def compute_quantized(self, qrec: QRec, left: Array, right: Array) -> Array:
        """It multiplies by a reciprocal. A divisor of zero counts as one step."""
        left, right = centred(left, qrec.in_q(0)), centred(right, qrec.in_q(1))
        left = np.where(right < 0, -left, left)
        inverse, bits = fixedpoint.reciprocal(np.maximum(np.abs(right), 1), 31)
        headroom = fixedpoint.leading_zeros(np.where(left < 0, ~left, left)) - 1
        multiplier, shift, _ = self.rescale(qrec)
        quotient = fixedpoint.doubling_high_multiply(left << headroom, inverse)
        return stored(fixedpoint.requantize(quotient, multiplier, shift - bits - headroom), qrec.out_q())

    def singularity_at(self, port: int, operands: Sequence[Value]) -> Singularity | None:
        return Singularity.POLE if port == 1 else None


@operator
class PreluParameters(Binary):
    """x, or slope * x below zero."""

    def compute(self, x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)

    def rescales(self, qrec: QRec) -> tuple[Rescale, Rescale]:
        """Of a centred x at or above zero, and of its product with the centred slope below."""
        x, slope, y = qrec.in_q(0), qrec.in_q(1), qrec.out_q()
        return Rescale.between(x, y), Rescale.of(x.scale * slope.scale / y.scale, y.nearest)

    def compute_quantized(self, qrec: QRec, x: Array, slope: Array) -> Array:
        (above, below), steps = self.rescales(qrec), centred(x, qrec.in_q())
        return stored(np.where(steps < 0, below(steps * centred(slope, qrec.in_q(1))), above(steps)), qrec.out_q())


@operator
class AffineParameters(Elementwise):
    """x * scale + offset."""

    def compute(self, x: Array, scale: Array, offset: Array) -> Array:
        return np.asarray(x * scale + offset)

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return corners(self.compute, *operands)

    def macs(self, qrec: QRec) -> int:
        return qrec.output.size


@operator
class WhereParameters(Elementwise):
    """The second operand where the first is true, and the third elsewhere."""

    noise = Noise.LOST

    def infer(self, *operands: TensorType) -> TensorType:
        _, chosen, _ = operands
        shape = self.result_shape(*(operand.shape for operand in operands))
        return TensorType.quantized(shape, self.qtype) if self.qtype else chosen.with_shape(shape)

    def compute(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return np.where(condition, chosen, otherwise)


def as_value(operand: Value | Array | float, beside: Value) -> Value:
    """The value itself, or a constant of the other operand's element type."""
    return operand if isinstance(operand, Value) else constant(operand, beside.dtype)


def add(left: Value, right: Value | Array | float) -> Value:
    return AddParameters()(left, as_value(right, left))


def sub(left: Value, right: Value | Array | float) -> Value:
    return SubParameters()(left, as_value(right, left))


def mul(left: Value, right: Value | Array | float) -> Value:
    return MulParameters()(left, as_value(right, left))


def div(left: Value, right: Value | Array | float) -> Value:
    return DivParameters()(left, as_value(right, left))
