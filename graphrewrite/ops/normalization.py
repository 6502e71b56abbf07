"""Normalizations."""

import math
from typing import ClassVar

import numpy as np

from graphrewrite.core.dimensions import shapes_differ
from graphrewrite.core.errors import check
from graphrewrite.core.node import Permuted, operator
from graphrewrite.core.types import Array, Axes, QRec, Shape
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import check_axes, moved, stretches
from graphrewrite.ops.long_sums import summable
from graphrewrite.ops.softmax import AlongAxis


@operator
class BatchNormParameters(Arithmetic):
    """(x - mean) / sqrt(variance + epsilon) * scale + offset. Operands: x, scale, offset, mean, variance."""

    axis: int = 1
    epsilon: float = 1e-5

    def result_shape(self, x: Shape, *vectors: Shape) -> Shape:
        check_axes([self.axis], len(x))
        fits = len(vectors) == 4 and not any(shapes_differ(vector, (x[self.axis],)) for vector in vectors)
        check(fits, "a batch norm needs four vectors with an entry for each channel")
        return x

    def compute(self, x: Array, *vectors: Array) -> Array:
        scale, offset, mean, variance = (vector.reshape(-1, *[1] * (x.ndim - 1 - self.axis)) for vector in vectors)
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * scale + offset)

    def macs(self, qrec: QRec) -> int:
        return qrec.output.size

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axis=perm.index(self.axis)), (perm, None, None, None, None), (perm,))


@operator
class Norm(Arithmetic):
    """Trait: x at a mean square of 1 over some axes, then times an optional scale, plus an optional offset."""

    axes: Axes
    epsilon: float = 1e-5

    centres: ClassVar[bool]
    """Whether the mean is subtracted first."""

    def result_shape(self, x: Shape, *affine: Shape) -> Shape:
        check_axes(self.axes, len(x))
        check(len(affine) <= 2 and not stretches(x, *affine), "a norm's scale and offset must broadcast to its input")
        return x

    def compute(self, x: Array, scale: Array | None = None, offset: Array | None = None) -> Array:
        x = summable(x, math.prod(x.shape[axis] for axis in self.axes))
        centred = x - x.mean(self.axes, keepdims=True) if self.centres else x
        result = centred / np.sqrt(np.square(centred).mean(self.axes, keepdims=True) + self.epsilon)
        return np.asarray(result * (1 if scale is None else scale) + (0 if offset is None else offset))

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        return Permuted(self.but(axes=moved(self.axes, perm)), (perm,) * len(qrec.inputs), (perm,))


@operator
class LayerNormParameters(Norm):
    """x at zero mean and unit variance over some axes, then times an optional scale, plus an optional offset.

    Both broadcast against x, so instance and group norms are layer norms too.
    """

    centres = True


@operator
class RMSNormParameters(Norm):
    """x over the root of its mean square along some axes, then times an optional scale, plus an optional offset."""

    centres = False


@operator
class LRNParameters(AlongAxis):
    """x / (bias + alpha * the mean of the squares in a window of `size` along an axis) ** beta.

    The window is padded with zeros. An even one reaches one further ahead than back.
    """

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def result_shape(self, x: Shape) -> Shape:
        check(self.size > 0, "a window's size must be positive")
        return super().result_shape(x)

    def compute(self, x: Array) -> Array:
        squares = np.moveaxis(np.square(x), self.axis, 0)
        sums = np.zeros_like(squares)
        for at in range(len(squares)):
            sums[at] = squares[max(0, at - (self.size - 1) // 2) : at + self.size // 2 + 1].sum(0)
        return np.asarray(x / (self.bias + self.alpha / self.size * np.moveaxis(sums, 0, self.axis)) ** self.beta)
