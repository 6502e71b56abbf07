"""Matrix products."""

import numpy as np
from attrs import field

from graphrewrite.core.dimensions import differ, shapes_differ
from graphrewrite.core.errors import ModelError
from graphrewrite.core.fixedpoint import ChannelRescale, rounding_shift
from graphrewrite.core.intervals import Interval, corners, hull
from graphrewrite.core.node import Value, operator
from graphrewrite.core.types import Array, QRec, QType, Shape
from graphrewrite.ops.accumulation import Accumulating, Weighted
from graphrewrite.ops.axes import broadcast


@operator
class FullyConnectedParameters(Weighted):
    """x[..., K] against weights[N, K], plus an optional bias[N]."""

    rounds_once: bool = field(default=False, kw_only=True)
    """As LiteRT's legacy uint8 kernel does. The multiplier takes in the right shift, which leaves nothing to round."""

    def rescale(self, qrec: QRec) -> ChannelRescale:
        multipliers, shifts, rounding = super().rescale(qrec)
        taken_in = np.maximum(-shifts, 0) * self.rounds_once
        return ChannelRescale(rounding_shift(multipliers, taken_in), shifts + taken_in, rounding)

    def result_shape(self, x: Shape, weights: Shape, bias: Shape | None = None) -> Shape:
        if len(weights) != 2 or shapes_differ(x[-1:], weights[1:]) or bias not in (None, weights[:1]):
            raise ModelError(f"weights {list(weights)} don't fit input {list(x)} or their bias")
        return (*x[:-1], weights[0])

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        sums = x @ weights.T
        return np.asarray(sums if bias is None else sums + bias)

    def macs(self, qrec: QRec) -> int:
        return qrec.output.size * qrec.inputs[0].shape[-1]


@operator
class MatMulParameters(Accumulating):
    """a[..., M, K] times b[..., K, N]. The leading axes broadcast."""

    def weight_channel_axis(self, rank: int) -> int:
        return rank - 1

    def result_shape(self, left: Shape, right: Shape) -> Shape:
        if min(len(left), len(right)) < 2 or differ(left[-1], right[-2]):
            raise ModelError(f"matrices {list(left)} and {list(right)} can't be multiplied")
        return (*broadcast(left[:-2], right[:-2]), left[-2], right[-1])

    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(left @ right)

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return corners(np.multiply, *map(hull, operands)).summed(qrec.inputs[0].shape[-1])

    def macs(self, qrec: QRec) -> int:
        return qrec.output.size * qrec.inputs[0].shape[-1]


def fully_connected(x: Value, weights: Value, bias: Value | None = None, qtype: QType | None = None) -> Value:
    return FullyConnectedParameters(qtype=qtype)(x, weights, bias)


def matmul(left: Value, right: Value) -> Value:
    return MatMulParameters()(left, right)
