"""Softmax and its logarithm."""

import math
from functools import cache
from typing import ClassVar

import numpy as np

from graphrewrite.core import fixedpoint
from graphrewrite.core.fixedpoint import Rescale, doubling_high_multiply, leading_zeros, rounding_shift, stored
from graphrewrite.core.intervals import Interval
from graphrewrite.core.node import Noise, Permuted, Value, operator
from graphrewrite.core.types import INT8, INT16, Array, Axes, DType, QRec, QType, Shape
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import check_axes, normalized
from graphrewrite.ops.long_sums import summable
from graphrewrite.ops.sigmoids import UNIT_8
from graphrewrite.ops.tables import interpolate, interpolation_table

DIFFERENCE_BITS = 5
"""Integer bits of an 8-bit element's real distance below its row's maximum."""
SUM_BITS = 12
"""Integer bits of the sum of an 8-bit row's exponentials."""
PROBABILITY_16 = QType.of(INT16, 2**-15)
LOG_PROBABILITY_8 = QType.of(INT8, 1 / 16, 127)


def _differences(scale: float) -> tuple[Array, Array]:
    """0 to -255 steps of this scale in Q5, and whether each is within reach of that."""
    one = 2 ** (31 - DIFFERENCE_BITS)
    rescale = Rescale.of(min(scale * one, fixedpoint.INT32_MAX))
    below = np.arange(256)
    return rescale(-below), below <= math.floor((2**DIFFERENCE_BITS - 1) * one / 2**rescale.shift)


def _exponentials(scale: float) -> Array:
    differences, within_reach = _differences(scale)
    return np.where(within_reach, fixedpoint.exp_of_negative(differences, DIFFERENCE_BITS), 0)


def _below_maximum(x: Array, axis: int) -> Array:
    return np.asarray(x.max(axis, keepdims=True, initial=np.iinfo(x.dtype).min).astype(np.int64) - x)


def _sum(powers: Array, axis: int) -> Array:
    return np.asarray(np.minimum(rounding_shift(powers, SUM_BITS).sum(axis, keepdims=True), fixedpoint.INT32_MAX))


@cache
def softmax_tables_16() -> tuple[Array, Array]:
    """Interpolation tables of exp(x) from -10 to 0, and of 1 / (1 + x) from 0 to 1."""
    unit = QType.of(INT16, 2 / 65535)
    return (
        interpolation_table(np.exp, QType.of(INT16, 10 / 65535, 2**15 - 1), unit),
        interpolation_table(lambda x: 1 / (1 + x), QType.of(INT16, 1 / 65535, -(2**15)), unit),
    )


@operator
class AlongAxis(Arithmetic):
    """Trait: it keeps the shape, and mixes elements along one axis only."""

    axis: int
    noise = Noise.LOST

    def result_shape(self, x: Shape) -> Shape:
        check_axes([self.axis], len(x))
        return x

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axis=perm.index(self.axis)), (perm,), (perm,))


@operator
class SoftmaxParameters(AlongAxis):
    """exp(beta * x), scaled to sum to 1 along an axis."""

    beta: float = 1.0

    saturates = True
    fixed_outputs: ClassVar[dict[DType, QType]] = {INT8: UNIT_8, INT16: PROBABILITY_16}

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return Interval(np.zeros(()), np.ones(()))

    def compute(self, x: Array) -> Array:
        powers = np.exp(self.beta * (x - x.max(self.axis, keepdims=True, initial=-np.inf)))
        return np.asarray(powers / summable(powers, x.shape[self.axis]).sum(self.axis, keepdims=True))

    def has_integer_form(self, qrec: QRec) -> bool:
        return super().has_integer_form(qrec) and self.beta > 0 and qrec.inputs[0].dtype.bits <= 16

    def exponentials(self, qrec: QRec) -> Array:
        """For 8-bit operands: the exponential, in Q0, of an element that lies 0 to 255 steps below the maximum."""
        return _exponentials(float(np.float32(self.beta)) * qrec.in_q().scale)

    def output_stage(self, qrec: QRec) -> tuple[int | None, int]:
        """For 8-bit operands: the Q0 factor and the right shift that take a Q0 probability to the result's steps.

        A scale that is a power of two, as TFLite's always is, needs no factor.
        """
        multiplier, shift, _ = Rescale.of(1 / max(qrec.out_q().scale, 2**-30))
        return (None, 32 - shift) if multiplier == 2**30 else (multiplier, 31 - shift)

    def difference_rescale(self, qrec: QRec) -> Rescale:
        """For 16-bit operands: from an element less the maximum to the steps of the first of `softmax_tables_16`."""
        return Rescale.of(qrec.in_q().scale * float(np.float32(self.beta)) / (10 / 65535))

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        below = _below_maximum(x, self.axis)
        return self._of_8_bits(qrec, below) if qrec.inputs[0].dtype.bits <= 8 else self._of_16_bits(qrec, below)

    def _of_8_bits(self, qrec: QRec, below: Array) -> Array:
        powers = self.exponentials(qrec)[below]
        inverse, extra_bits = fixedpoint.reciprocal(_sum(powers, self.axis), SUM_BITS)
        factor, bits = self.output_stage(qrec)
        if factor:
            inverse = doubling_high_multiply(inverse, factor)
        return stored(rounding_shift(doubling_high_multiply(inverse, powers), bits + extra_bits), qrec.out_q())

    def _of_16_bits(self, qrec: QRec, below: Array) -> Array:
        exp_table, inverse_table = softmax_tables_16()
        powers = interpolate(exp_table, self.difference_rescale(qrec)(-below) + 2**15 - 1)
        sums = powers.sum(self.axis, keepdims=True)
        headroom = leading_zeros(sums)
        inverse = interpolate(inverse_table, rounding_shift(sums << (headroom - 1), 14) - 2**16 - 2**15)
        probabilities = stored(rounding_shift(powers * inverse, 31 - headroom), PROBABILITY_16)
        return fixedpoint.converted(probabilities, PROBABILITY_16, qrec.out_q())


@operator
class LogSoftmaxParameters(AlongAxis):
    """The logarithm of a softmax."""

    def compute(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        # Without the 1 of one greatest element, the sum keeps the digits of a probability near 1.
        ties = (shifted == 0).sum(self.axis, keepdims=True, dtype=x.dtype) - 1
        others = summable(np.where(shifted == 0, 0, np.exp(shifted)), x.shape[self.axis]).sum(self.axis, keepdims=True)
        return np.asarray(shifted - np.log1p(others + ties))

    def has_integer_form(self, qrec: QRec) -> bool:
        return super().has_integer_form(qrec) and qrec.inputs[0].dtype is INT8 and qrec.out_q() == LOG_PROBABILITY_8

    def tables(self, qrec: QRec) -> tuple[Array, Array]:
        """For an element 0 to 255 steps below the maximum: that difference in Q5, and its exponential in Q0.

        A difference that is out of reach is -16, which gives the least result, so that nothing overflows.
        """
        differences, within_reach = _differences(qrec.in_q().scale)
        return np.where(within_reach, np.maximum(differences, -(2**30)), -(2**30)), _exponentials(qrec.in_q().scale)

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        differences, powers = (table[_below_maximum(x, self.axis)] for table in self.tables(qrec))
        logarithms = differences - fixedpoint.logarithm(_sum(powers, self.axis), SUM_BITS)
        return stored(rounding_shift(logarithms, 31 - DIFFERENCE_BITS - 4), LOG_PROBABILITY_8)


def softmax(x: Value, axis: int = -1) -> Value:
    return SoftmaxParameters(normalized(axis, x.rank))(x)
