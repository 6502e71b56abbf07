"""The integer form that convolutions and matrix products share: sum the products, add a bias, rescale."""

from functools import lru_cache
from typing import Any

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import ChannelRescale, centred, stored
from graphrewrite.core.intervals import Interval, dot_bounds, hull
from graphrewrite.core.node import Noise, Value, operator
from graphrewrite.core.types import INT32, Array, QRec, QType
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.conversion import reinterpret


@lru_cache(maxsize=1024)
def _between(x: QType, weights: QType, y: QType, nearest: bool, wide: bool) -> ChannelRescale:
    return ChannelRescale.of((x.scale * scale / y.scale for scale in weights.scales), nearest, wide)


def with_scale_of_sums(bias: Value, x: QType, weights: QType) -> Value:
    """An integer bias with the scale that it has in effect, whichever it states."""
    scales = np.maximum(x.scale * np.array(weights.scales), np.finfo(np.float32).tiny)
    return reinterpret(bias, QType.of(bias.dtype, scales, axis=0))


@operator
class Accumulating(Arithmetic):
    """Trait: it sums products of its first two operands. An integer bias is added to the sums as it stands."""

    noise = Noise.MADE

    def channel_axis(self, rank: int) -> int:
        """Where the result has its channels."""
        return rank - 1

    def weight_channel_axis(self, rank: int) -> int:
        """The one axis along which the second operand's scale may vary."""
        return 0

    def wide(self, qrec: QRec) -> bool:
        """Whether the sums are taken in 64 bits."""
        return qrec.inputs[0].dtype.bits > 8 and not (len(qrec.inputs) > 2 and qrec.inputs[2].dtype is INT32)

    def rescale(self, qrec: QRec) -> ChannelRescale:
        """From the sums to the result's steps, for each output channel even where they are all alike."""
        x, weights, y = qrec.in_q(0), qrec.in_q(1), qrec.out_q()
        along_channels = weights.axis in (None, self.weight_channel_axis(qrec.inputs[1].rank))
        check(along_channels, "its weights' scales must run along the output channels")
        channels = qrec.output.shape[self.channel_axis(qrec.output.rank)]
        multipliers, shifts, rounding = _between(x, weights, y, y.nearest, self.wide(qrec))
        return ChannelRescale(np.broadcast_to(multipliers, channels), np.broadcast_to(shifts, channels), rounding)

    def has_integer_form(self, qrec: QRec) -> bool:
        x, weights, *bias = qrec.inputs
        return bool(x.qtype and weights.qtype and qrec.output.qtype) and all(b.dtype.is_integer for b in bias)

    def integer_sums(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        """Exact sums of plain integers, in floats where these hold them, since numpy multiplies floats far faster."""
        x_size, weight_size = (max(int(a.max(initial=0)), -int(a.min(initial=0))) for a in (x, weights))
        terms = weights.size // max(weights.shape[self.weight_channel_axis(weights.ndim)], 1)
        bound = x_size * weight_size * terms
        carrier = np.float32 if bound < 2**24 else np.float64 if bound < 2**53 else np.int64
        sums = self.compute(x.astype(carrier), weights.astype(carrier)).astype(np.int64)
        trailing = sums.ndim - 1 - self.channel_axis(sums.ndim)
        return sums if bias is None else sums + bias.reshape(-1, *[1] * trailing)

    def evaluate(self, qrec: QRec, *arrays: Array) -> Array:
        if not qrec.quantized and all(tensor.dtype.is_integer for tensor in qrec.inputs):
            return self.integer_sums(*arrays)
        return super().evaluate(qrec, *arrays)

    def compute_quantized(self, qrec: QRec, *arrays: Any) -> Array:
        x, weights, *bias = arrays
        axis = self.channel_axis(qrec.output.rank)
        if any(qrec.in_q(1).zero_points):
            weights = centred(weights, qrec.in_q(1))
        sums = np.moveaxis(self.integer_sums(centred(x, qrec.in_q(0)), weights, *bias), axis, -1)
        return np.moveaxis(stored(self.rescale(qrec)(sums), qrec.out_q()), -1, axis)


@operator
class Weighted(Accumulating):
    """Trait: its operands are data, weights with a filter for each output channel along axis 0, and perhaps a bias."""

    @property
    def skips_weights(self) -> bool:
        """Whether some results leave out some of a filter's weights, as those at a padded border do."""
        return False

    def by_channels(self, weights: Array) -> Array:
        """The weights as [output channels, taps, input channels of a group]."""
        weights = np.moveaxis(weights, self.channel_axis(weights.ndim), -1)
        return weights.reshape(len(weights), -1, weights.shape[-1])

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval | None:
        x, (weights, *bias) = operands[0], [operand.data for operand in operands[1:]]
        if weights is None or not weights.size or any(part is None for part in bias):
            return None
        return hull(self.sum_bounds(hull(x), weights, *bias))

    def sum_bounds(self, x: Interval, weights: Array, bias: Array | None = None) -> Interval:
        """Bounds on each output channel's sums, given those on all of the data or on each input channel."""
        filters = self.by_channels(weights)
        if x.low.size > 1:
            groups = x.low.size // filters.shape[2]
            x = Interval(*(end.reshape(groups, 1, -1).repeat(len(filters) // groups, 0) for end in x))
        sums = dot_bounds(filters, x.including(0) if self.skips_weights else x)
        return sums if bias is None else Interval(sums.low + bias, sums.high + bias)
