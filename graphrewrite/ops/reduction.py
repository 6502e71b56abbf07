"""Reductions over any axes."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from graphrewrite.core.fixedpoint import Rescale, centred, converted, stored
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.node import Noise, Permuted, Value, operator
from graphrewrite.core.types import Array, Axes, QRec, Shape
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import check_axes, moved, normalized, without
from graphrewrite.ops.long_sums import summable


@operator
class Reduction(Arithmetic):
    """Trait: it reduces some axes to length 1, and drops them unless `keep_dims`. Order doesn't matter to it."""

    axes: Axes
    keep_dims: bool = True

    function: ClassVar[Any]

    def result_shape(self, x: Shape) -> Shape:
        check_axes(self.axes, len(x))
        return tuple(
            1 if axis in self.axes else n for axis, n in enumerate(x) if self.keep_dims or axis not in self.axes
        )

    def compute(self, x: Array) -> Array:
        return np.asarray(type(self).function(x, axis=self.axes, keepdims=self.keep_dims))

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        result = perm if self.keep_dims else without(perm, self.axes)
        return Permuted(self.but(axes=moved(self.axes, perm)), (perm,), (result,))

    def axis_after(self, axis: int, qrec: QRec) -> int | None:
        return None if axis in self.axes else axis - sum(other < axis and not self.keep_dims for other in self.axes)

    def is_noop(self, qrec: QRec) -> bool:
        return self.homogeneous and self.passes_offset


@operator
class Summation(Reduction):
    """Trait: its integer form rescales the sum of the centred elements."""

    monotone = homogeneous = odd = True

    def rescale(self, qrec: QRec) -> Rescale:
        return Rescale.between(qrec.in_q(), qrec.out_q())

    def is_noop(self, qrec: QRec) -> bool:
        return True

    def compute(self, x: Array) -> Array:
        return super().compute(summable(x, math.prod(x.shape[axis] for axis in self.axes)))

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        sums = centred(x, qrec.in_q()).sum(self.axes, keepdims=self.keep_dims)
        return stored(self.rescale(qrec)(sums), qrec.out_q())


@operator
class Extremum(Reduction):
    """Trait: it picks one of the elements."""

    noise = Noise.LOST  # x / max(x) is exactly 1 somewhere.
    selects = monotone = homogeneous = passes_offset = True

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        return converted(self.compute(x), qrec.in_q(), qrec.out_q())


@operator
class ReduceMeanParameters(Summation):
    """The mean. A global average pool is one."""

    function = np.mean
    passes_offset = True

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return hull(*operands)

    def rescale(self, qrec: QRec) -> Rescale:
        """The division by the count is part of it."""
        count = max(math.prod(qrec.inputs[0].shape[axis] for axis in self.axes), 1)
        if qrec.out_q().nearest:
            return Rescale.of(qrec.in_q().scale / (count * qrec.out_q().scale), nearest=True)
        multiplier, shift, _ = super().rescale(qrec)
        bits = min(count.bit_length() - 1, 31 + shift)
        return Rescale((multiplier << bits) // count, shift - bits)


@operator
class ReduceSumParameters(Summation):
    """The sum."""

    function = np.sum

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return hull(*operands).summed(math.prod(qrec.inputs[0].shape[axis] for axis in self.axes))


@operator
class ReduceMaxParameters(Extremum):
    """The greatest element."""

    function = np.max


@operator
class ReduceMinParameters(Extremum):
    """The least element."""

    function = np.min


@operator
class ReduceProdParameters(Reduction):
    """The product."""

    function = np.prod


def reduce(kind: type[Reduction], x: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
    return kind(tuple(sorted({normalized(axis, x.rank) for axis in axes})), keep_dims)(x)


def mean(x: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
    return reduce(ReduceMeanParameters, x, axes, keep_dims)
