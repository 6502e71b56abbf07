"""Bilinear resizes of 8-bit images, a row at a time. A target may bring its own function for a row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import require
from graphrewrite.core.types import Array, QRec
from graphrewrite.generators.c.kernel import FIRST_ROW, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.formulas import has_own_integer_form
from graphrewrite.generators.c.kernels.general.integer_forms import rescaled
from graphrewrite.generators.c.kernels.general.loops import narrowest
from graphrewrite.generators.c.kernels.general.resize import rows_read
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function, routine
from graphrewrite.generators.c.kernels.general.scalars import stored
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.ops.resize import WEIGHT_BITS, ResizeParameters


@frozen(eq=False)
class Row:
    """`void f(const T *above, U *y, const int32_t *columns, int32_t lower)` makes a row of the result.

    `lower` is the weight of the row below `above`. For each pixel, `columns` has the offset of its left neighbour and
    the weight of its right one. It is filled up to a multiple of four pixels.
    """

    qrec: QRec
    width: int
    channels: int
    down: int
    """The elements from a row of the input to the next."""
    row_bits: int
    column_bits: int
    """A pair of weights sums to 2 to this power."""
    ties: str | None
    """Whether they go "away" from 0, to "even" or to "odd" integers. None if the result has another scale."""
    parameters: list[str]
    function: Definition
    cost: float
    """Estimated cycles for a result."""
    overread: int = 0

    @property
    def bits(self) -> int:
        return self.row_bits + self.column_bits


@kernel(ResizeParameters, priority=1)
def bilinear(layer: Layer[ResizeParameters], tuned: Callable[[Row], Row] = lambda row: row) -> Kernel:
    op, (x,), (y,) = layer.op, layer.inputs, layer.outputs
    axes = op.resampled_axes(x.shape)
    require(has_own_integer_form(op, layer.qrec) and x.dtype.bits <= 8, "it is not bilinear in 8 bits")
    require(len(axes) == 2 and axes[1] == axes[0] + 1 and x.shape[axes[1]] > 1, "it doesn't resample an image")
    ties, height = _ties(op, layer.qrec), x.shape[axes[0]]
    (top, lower, row_bits), (left, share, column_bits) = (_taps(op, axis, x.shape[axis], ties) for axis in axes)
    row = tuned(_portable_row(layer, axes[1], row_bits, column_bits, ties))
    rows = rows_read(x.shape, {axes[0]: (top[:, None] + np.arange(min(height, 2)), lower)})
    values = {"images": math.prod(x.shape[: axes[0]]), "image_size": math.prod(x.shape[axes[0] :]), "height": len(top)}
    body = SOURCES.render("bilinear.c.j2", row=row, striped=rows, **values)
    offered: dict[str, Any] = {"x": x, "y": y, "first_row": FIRST_ROW}
    offered |= {"row_offsets": narrowest(top * row.down), "row_weights": narrowest(lower)}
    offered["columns"] = np.pad(
        np.stack([left * row.channels, share], 1).astype(np.int32), ((0, -len(left) % 4), (0, 0))
    )
    return routine(layer, body, offered, needs=[row.function], rows=rows, overread=row.overread, cost=y.size * row.cost)


def _ties(op: ResizeParameters, qrec: QRec) -> str | None:
    if not (rescale := op.rescale(qrec)):
        return "away"
    if qrec.in_q() == qrec.out_q() and rescale.rounding is Rounding.EVEN:
        return "odd" if qrec.in_q().zero_point % 2 else "even"
    return None


def neighbours(indices: Array, weights: Array, length: int) -> tuple[Array, Array]:
    """From two taps for each position, the first of two neighbours and the weight of the second.

    Past an edge both taps read one place. They become neighbours, of which one has all the weight.
    """
    first = np.minimum(indices[:, 0], max(length - 2, 0))
    return first, (weights * (indices > first[:, None])).sum(axis=1)


def _taps(op: ResizeParameters, axis: int, length: int, ties: str | None) -> tuple[Array, Array, int]:
    """The neighbours, and the bits of their weights. Those that are always 0 are dropped, unless a rescale follows."""
    first, share = neighbours(*op.fixed_taps(axis, length), length)
    unit = math.gcd(1 << WEIGHT_BITS - 1, *share.tolist()) if ties else 1
    return first, share // unit, WEIGHT_BITS + 1 - unit.bit_length()


def _portable_row(layer: Layer[ResizeParameters], axis: int, row_bits: int, column_bits: int, ties: str | None) -> Row:
    (x,), (y,), bits = layer.inputs, layer.outputs, row_bits + column_bits
    width, channels = y.shape[axis], math.prod(x.shape[axis + 1 :])
    down = x.shape[axis] * channels * (x.shape[axis - 1] > 1)
    element, result = c_type(x.dtype.numpy), c_type(y.dtype.numpy)
    parameters = [f"const {element} *above", f"{result} *restrict y", "const int32_t *columns", "int32_t lower"]
    sign, start, rounded = _rounding(layer, bits, ties)
    values = {"element": element, "result": result, "width": width, "channels": channels, "down": down, "sign": sign}
    values |= {"row_one": 1 << row_bits, "one": 1 << column_bits, "paired": width > x.shape[axis]}
    body = SOURCES.render("bilinear_row.c.j2", start=sign * start, rounded=rounded, **values)
    portable, cost = function("bilinear_row", parameters, body), 12 + 20 / channels
    return Row(layer.qrec, width, channels, down, row_bits, column_bits, ties, parameters, portable, cost)


def _rounding(layer: Layer[ResizeParameters], bits: int, ties: str | None) -> tuple[int, int, str]:
    """A sign, a start, and C for the result from a `sum` that is `sign * (start + the weighted elements)`.

    A start of just under a half rounds ties down. One bit of the sum, negated where that suits, then says which go up.
    """
    qrec, start = layer.qrec, 2 ** (bits - 1) - 1
    if not ties and (rescale := layer.op.rescale(qrec)):
        return 1, -qrec.in_q().zero_point << bits, stored(rescaled("sum", rescale, 9 + bits), qrec.out_q())
    if ties == "away":
        return -1, start, f"((sum < 0) - sum) >> {bits}"
    sign, symbol = (-1, "-") if ties == "odd" else (1, "+")
    return sign, start, f"((sum >> {bits} & 1) {symbol} sum) >> {bits}"
