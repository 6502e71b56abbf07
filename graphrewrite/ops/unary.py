"""Mathematical functions of one number."""

import math
from typing import Any, ClassVar

import numpy as np

from graphrewrite.core.fixedpoint import Rescale, centred, inverse_sqrt, requantize, stored
from graphrewrite.core.intervals import Interval, corners, hull
from graphrewrite.core.node import Noise, Singularity, operator
from graphrewrite.core.types import Array, QRec
from graphrewrite.ops.arithmetic import Unary

_erf = np.frompyfunc(math.erf, 1, 1)


def erf(x: Array) -> Array:
    return np.asarray(_erf(x), np.float64)


@operator
class UnaryFunction(Unary):
    """One that numpy has, with no attributes."""

    function: ClassVar[Any]

    def compute(self, x: Array) -> Array:
        return np.asarray(type(self).function(x))


@operator
class AbsParameters(UnaryFunction):
    """|x|."""

    function = np.abs

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        x, sizes = hull(*operands), corners(np.abs, hull(*operands))
        return sizes.including(0) if x.low < 0 < x.high else sizes

    def rescale(self, qrec: QRec) -> Rescale:
        return Rescale.between(qrec.in_q(), qrec.out_q())

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        return stored(self.rescale(qrec)(np.abs(centred(x, qrec.in_q()))), qrec.out_q())


@operator
class NegParameters(UnaryFunction):
    """-x."""

    function = np.negative
    noise = Noise.KEPT

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return corners(np.negative, *operands)


@operator
class SignParameters(UnaryFunction):
    """-1, 0 or 1."""

    function = np.sign
    monotone = True
    singularity = Singularity.STEP


@operator
class FloorParameters(UnaryFunction):
    """The integer at or below x."""

    function = np.floor
    monotone = True
    singularity = Singularity.STEP


@operator
class CeilParameters(UnaryFunction):
    """The integer at or above x."""

    function = np.ceil
    monotone = True
    singularity = Singularity.STEP


@operator
class RoundParameters(UnaryFunction):
    """The nearest integer, with ties to even."""

    function = np.rint
    monotone = True
    singularity = Singularity.STEP


@operator
class SqrtParameters(UnaryFunction):
    """The square root."""

    function = np.sqrt
    singularity = Singularity.POLE

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return corners(lambda x: np.sqrt(np.maximum(x.astype(float), 0)), *operands)


@operator
class ReciprocalParameters(UnaryFunction):
    """1 / x."""

    function = np.reciprocal
    singularity = Singularity.POLE


@operator
class ExpParameters(UnaryFunction):
    """e to the x."""

    function = np.exp
    monotone = True


@operator
class LogParameters(UnaryFunction):
    """The natural logarithm."""

    function = np.log
    singularity = Singularity.POLE


@operator
class SinParameters(UnaryFunction):
    """The sine."""

    function = np.sin


@operator
class CosParameters(UnaryFunction):
    """The cosine."""

    function = np.cos


@operator
class ErfParameters(UnaryFunction):
    """The error function."""

    function = erf
    monotone = True


@operator
class NotParameters(UnaryFunction):
    """Logical negation."""

    function = np.logical_not


@operator
class RsqrtParameters(Unary):
    """1 / sqrt(x)."""

    approximated = True
    singularity = Singularity.POLE

    def compute(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))

    def rescale(self, qrec: QRec) -> Rescale:
        """From 2**20 / sqrt(centred operand) to the result's steps."""
        multiplier, shift, _ = Rescale.of(1 / (math.sqrt(qrec.in_q().scale) * qrec.out_q().scale))
        return Rescale(multiplier, shift - 20)

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        """An operand at or below zero gives the greatest result."""
        steps = centred(x, qrec.in_q())
        multiplier, shift = inverse_sqrt(np.maximum(steps, 1))
        result = stored(self.rescale(qrec)(requantize(1, multiplier, shift + 20)), qrec.out_q())
        return np.where(steps > 0, result, int(qrec.output.dtype.max))
