"""Layer norms and RMS norms as 16-bit layers that every integer runtime has.

A row's squared length is its product with itself, whose sum is exact. The row times the inverse root of that has
length 1, so its scale needs no calibration.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT16, Array, QType
from graphrewrite.matchers.analysis.integer_forms import binary_steps, integer_form, qtype_of, requantized
from graphrewrite.matchers.building import transposed
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters
from graphrewrite.ops.linear import MatMulParameters
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.normalization import Norm
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.sigmoids import UNIT_16
from graphrewrite.ops.unary import RsqrtParameters

HEADROOM = 1.5
"""Other samples may go this many times as far as calibration's."""
FEWEST_STEPS = 32
"""If a row's squared length would get fewer steps, a second pass makes up for the error of the first."""


class Lengths:
    """The sizes that a norm's rows have had."""

    def __init__(self, node: Norm) -> None:
        self._node = node
        self.peak = self.longest = 0.0
        self.shortest = math.inf
        """This and `longest` are squared lengths, with the epsilon."""

    def add(self, x: Array) -> None:
        node, count = self._node, math.prod(x.shape[axis] for axis in self._node.axes)
        centred = x - x.mean(node.axes, keepdims=True) if node.centres else x
        squares = np.square(centred, dtype=float).sum(node.axes) + count * node.epsilon
        self.peak = max(self.peak, abs(x).max(), abs(centred).max())
        self.longest, self.shortest = np.maximum(self.longest, squares.max()), min(self.shortest, squares.min())


def integer_norm(node: Norm, lengths: Lengths, x: Value, affine: Sequence[Value], qtype: QType) -> Value:
    """The norm of a real or quantized x, in `qtype` or in int16 with as much room. Raises Declined with the reason."""
    require(all(value.data is not None for value in affine), "its scale or its offset is not constant")
    require(math.isfinite(lengths.longest), "a tensor holds infinities or NaNs")
    count = math.prod(x.shape[axis] for axis in node.axes)
    order = (*(axis for axis in range(x.rank) if axis not in node.axes), *sorted(node.axes))
    moved = transposed(requantized(x, binary_steps(HEADROOM * lengths.peak)), order)
    rows = reshape(moved, (-1, 1, count))
    if node.centres:
        centre = integer_form(ReduceMeanParameters((2,)), [rows], qtype_of(rows))
        rows = integer_form(SubParameters(), [rows, centre], qtype_of(rows))
    coarse = qtype.dtype is not INT16
    unit = transposed(reshape(_of_length_1(rows, count * node.epsilon, lengths, coarse), moved.shape), inverse(order))

    scale = math.sqrt(count) * (affine[0].array if affine else np.ones(()))
    offset = affine[1].array if len(affine) > 1 else np.zeros(())
    require(np.isfinite(scale).all() and np.isfinite(offset).all(), "a constant is not finite")
    reach = qtype.scale * (qtype.dtype.max - qtype.dtype.min if coarse else qtype.dtype.max)
    y = _apply(MulParameters(), reach + abs(offset).max(), unit, _constant(scale))
    if offset.any():
        y = integer_form(AddParameters(), [y, requantized(constant(offset), qtype_of(y))], qtype_of(y))
    return requantized(y, qtype) if coarse else y


def _of_length_1(rows: Value, epsilon: float, lengths: Lengths, coarse: bool) -> Value:
    """`coarse` rows had 8 bits, so those that are far shorter than calibration's have no digits worth a second pass."""
    squares = _squares(rows, HEADROOM**2 * lengths.longest)
    step = qtype_of(squares).scale
    if coarse and lengths.shortest >= FEWEST_STEPS * step:
        return integer_form(MulParameters(), [rows, _inverse_root(squares, _constant(epsilon))], UNIT_16)
    # A norm ignores a factor, so the rounding of this one does no harm. The epsilon must be multiplied too.
    rough = _inverse_root(squares, _constant(max(epsilon, step)))
    rows = _apply(MulParameters(), 2, rows, rough)
    guard = _apply(MulParameters(), 2, rough, _constant(math.sqrt(epsilon)))
    gain = _inverse_root(_squares(rows, 2), _apply(MulParameters(), 2, guard, guard))
    return integer_form(MulParameters(), [rows, gain], UNIT_16)


def _squares(rows: Value, reach: float) -> Value:
    return _apply(MatMulParameters(), reach, rows, reshape(rows, (-1, rows.shape[2], 1)))


def _inverse_root(squares: Value, epsilon: Value) -> Value:
    qtype = qtype_of(squares)
    if (epsilon := requantized(epsilon, qtype)).data is None or epsilon.data.any():
        squares = integer_form(AddParameters(), [squares, epsilon], qtype)
    return RsqrtParameters(qtype=binary_steps(qtype.scale**-0.5))(squares)


def _apply(node: Parameters, reach: float, *operands: Value) -> Value:
    return integer_form(node, operands, binary_steps(reach))


def _constant(reals: Array | float) -> Value:
    qtype = binary_steps(float(np.abs(reals).max()))
    return constant(qtype.quantize(reals), qtype=qtype)
