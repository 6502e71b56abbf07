"""Resampling. The operator works out each axis's taps and weights, and the kernel only reads those tables."""

import math
from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import Array, Shape
from graphrewrite.generators.c.kernel import FIRST_ROW, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.copy import rearrangement
from graphrewrite.generators.c.kernels.general.formulas import has_own_integer_form
from graphrewrite.generators.c.kernels.general.integer_forms import rescaled
from graphrewrite.generators.c.kernels.general.loops import Loop, Nest, merged, narrowest, strides
from graphrewrite.generators.c.kernels.general.reals import Reals
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.kernels.general.scalars import plus, stored
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Flat, Rows
from graphrewrite.ops.resize import WEIGHT_BITS, ResizeParameters


@kernel(ResizeParameters, priority=1)
def nearest(layer: Layer[ResizeParameters]) -> Kernel:
    (x,), (y,) = layer.inputs, layer.outputs
    require(layer.op.mode == "nearest" and x.type.with_shape(y.shape) == y.type, "it does more than select elements")
    return rearrangement(layer, layer.op.but(qtype=None), [0])


@kernel(ResizeParameters)
def interpolation(layer: Layer[ResizeParameters]) -> Kernel:
    op, (x,), (y,) = layer.op, layer.inputs, layer.outputs
    axes = op.resampled_axes(x.shape)
    if not has_own_integer_form(op, qrec := qrec_of(layer.inputs, layer.outputs)):
        reals, taps = Reals(layer, {"x": x, "y": y}), {axis: op.taps(axis, x.shape[axis]) for axis in axes}
        return _weighted_sums(layer, taps, reals.type, reals.read("x", "place"), reals.write("y", "at", "sum"))
    fixed = {axis: op.fixed_taps(axis, x.shape[axis]) for axis in axes}
    taps = {axis: (indices, narrowest(weights)) for axis, (indices, weights) in fixed.items()}
    bits, result = WEIGHT_BITS * len(axes), c_type(y.dtype.numpy)
    total = "int32_t" if x.dtype.bits + bits < 31 else "int64_t"
    if rescale := op.rescale(qrec):
        steps = rescaled(plus("sum", -qrec.in_q().zero_point << bits), rescale, x.dtype.bits + 1 + bits)
        return _weighted_sums(layer, taps, total, "x[place]", f"y[at] = ({result}){stored(steps, qrec.out_q())};")
    rounded = f"(sum + {2 ** (bits - 1)} - (sum < 0)) >> {bits}" if bits else "sum"
    return _weighted_sums(layer, taps, total, "x[place]", f"y[at] = ({result})({rounded});")


def _weighted_sums(
    layer: Layer[ResizeParameters], taps: dict[int, tuple[Array, Array]], total: str, element: str, finish: str
) -> Kernel:
    """`element` is C for the input at `place`, and `finish` stores the `sum` at `at`."""
    (x,), (y,) = layer.inputs, layer.outputs
    offered: dict[str, Any] = {"x": x, "y": y}
    loops, counts = [], {axis: indices.shape[1] for axis, (indices, _) in taps.items()}
    for axis, (length, x_step, y_step) in enumerate(zip(y.shape, strides(x.shape), strides(y.shape), strict=True)):
        lines = {f"row{resampled}": count * (resampled == axis) for resampled, count in counts.items()}
        loops.append(Loop(length, {"x": 0 if axis in taps else x_step, "y": y_step, **lines}))
        if axis in taps:
            offered |= {f"offsets{axis}": narrowest(taps[axis][0] * x_step), f"weights{axis}": taps[axis][1]}
    parts = {"type": total, "element": element, "finish": finish}
    nest, rows = Nest(merged(loops)), rows_read(x.shape, taps)
    if rows:
        nest = evolve(nest, tiling=Flat(y.size // rows.count))
        offered["first_row"] = FIRST_ROW
    body = SOURCES.render("resize.c.j2", nest=nest, counts=counts, striped=rows and min(taps), **parts)
    return routine(layer, body, offered, rows=rows, cost=y.size * (8 + 5 * math.prod(counts.values())))


def rows_read(x: Shape, taps: dict[int, tuple[Array, Array]]) -> Rows | None:
    """The rows that each row reads, if the outermost axis is resampled, and in order."""
    axis = min(taps, default=0)
    if not axis or math.prod(x[:axis]) > 1:
        return None
    indices = taps[axis][0]
    if len(indices) < 2 or (np.diff(indices, axis=0) < 0).any():
        return None
    return Rows(len(indices), x[axis], [0, *indices[1:, 0].tolist()], (indices[:, -1] + 1).tolist())
