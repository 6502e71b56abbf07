"""Vectors scaled to length 1."""

import numpy as np

from graphrewrite.core.fixedpoint import INT32_MAX, centred, inverse_sqrt, requantize, stored
from graphrewrite.core.node import Value, operator
from graphrewrite.core.types import Array, QRec
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import div, mul
from graphrewrite.ops.long_sums import summable
from graphrewrite.ops.reduction import ReduceSumParameters
from graphrewrite.ops.softmax import AlongAxis
from graphrewrite.ops.unary import SqrtParameters

_SHORTEST = 1e-6


@operator
class L2NormalizeParameters(AlongAxis):
    """x divided by its Euclidean length along an axis, or by 1e-6 if that is more."""

    def compute(self, x: Array) -> Array:
        squares = summable(np.square(x), x.shape[self.axis])
        return np.asarray(x / np.maximum(np.sqrt(squares.sum(self.axis, keepdims=True)), _SHORTEST))

    def has_integer_form(self, qrec: QRec) -> bool:
        return super().has_integer_form(qrec) and qrec.inputs[0].dtype.bits == 8 and qrec.out_q().scale == 2**-7

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        steps = centred(x, qrec.in_q())
        multiplier, shift = inverse_sqrt(np.minimum(np.square(steps).sum(self.axis, keepdims=True), INT32_MAX))
        early = 0 if qrec.inputs[0].dtype.signed else 7  # The legacy kernel multiplies by 128 first.
        return stored(requantize(steps << early, multiplier, shift + 7 - early), qrec.out_q())

    def spelled_out(self, x: Value) -> Value | None:
        if x.qtype or self.qtype:
            return None
        return div(x, clip(SqrtParameters()(ReduceSumParameters((self.axis,))(mul(x, x))), _SHORTEST))
