"""Copies that permute axes. DMA brings a box of up to three, and the cores turn it in L1. More take several passes."""

import math
from collections.abc import Sequence
from typing import cast

from graphrewrite.core.matcher import require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernel import TILE, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.copy import traced
from graphrewrite.generators.c.kernels.general.loops import visiting
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function
from graphrewrite.generators.c.kernels.tiled.scans import once
from graphrewrite.generators.c.kernels.tiled.views import View, Viewed
from graphrewrite.generators.c.lowering import Selection
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Box
from graphrewrite.ops import movement
from graphrewrite.ops.region import ShuffleParameters

_MOVE_COST, _LINE_COST = 4, 20
"""A move is of one element, or of a word where the last axis stays last."""
_SMALL_IMAGE = 256
"""Up to so many bytes, the cores take whole images each, with the plain kernel."""


@kernel(movement.TransposeParameters, ShuffleParameters, priority=1, takes=lambda op, qrec: False)
def transpose(layer: Layer[Parameters]) -> Kernel:
    require(layer.tiled and len(layer.inputs) == len(layer.outputs) == 1, "it is not for a cluster")
    (x,), (y,) = layer.inputs, layer.outputs
    require(x.size == y.size, "it leaves elements out, or repeats them")
    nest = visiting({"x": traced(layer.op, [x], [y], [0])[0].sources})
    axes = [(loop.length, step) for loop in nest.loops if isinstance(step := loop.steps["x"], int)]
    require(len(axes) == len(nest.loops) > 1, "it is no permutation of axes")
    stored = sorted(axes, key=lambda axis: -axis[1])
    strides = [math.prod(length for length, _ in stored[place + 1 :]) for place in range(len(stored))]
    require([step for _, step in stored] == strides, "it is no permutation of axes")
    images = axes[0][0] if axes[0] == stored[0] else 1
    turned = axes[images > 1 :]
    small = x.type.nbytes // images <= _SMALL_IMAGE
    require(not small or (images == 1 and len(turned) <= len(Axis)), "it is too small to cut up")
    if len(turned) > len(Axis):
        return _in_passes(layer, [length for length, _ in stored], [stored.index(axis) for axis in axes])
    turned[1:1] = [(1, x.size)] * (len(Axis) - len(turned))
    order = sorted(Axis, key=lambda axis: -turned[axis][1])
    output, source = Box(*(length for length, _ in turned)), Box(*(turned[axis][0] for axis in order))
    steps = dict(zip(order, ("tile->in_row_stride", "tile->in_pixel_stride", "1"), strict=True))
    element, line_bytes = c_type(x.dtype.numpy), output.channels * x.dtype.numpy.itemsize
    by_words = order[-1] is Axis.CHANNELS and line_bytes >= 4
    body = SOURCES.render("tiled_transpose.c.j2", strides=[steps[a] for a in Axis], element=element, by_words=by_words)
    parameters = ["const tile_t *tile", f"const {element} *x", f"{c_type(y.dtype.numpy)} *restrict y"]
    tiling = Viewed(source, output, operands={0: View(source, tuple(order))}, pixel_cost=_LINE_COST)
    cost = _MOVE_COST * (y.type.nbytes / 4 if by_words else y.size)
    return Kernel(function("transpose", parameters, body), [TILE, x, y], tiling=tiling, cost=cost)


def _in_passes(layer: Layer[Parameters], shape: Sequence[int], order: Sequence[int]) -> Kernel:
    """The first pass puts the first misplaced axis where it belongs, which leaves the second fewer to turn."""
    place, moved = next((place, axis) for place, axis in enumerate(order) if axis != place)
    first = [*range(place), moved, *(axis for axis in range(place, len(order)) if axis != moved)]

    def passes(x: Value) -> Value:
        halfway = movement.transpose(movement.reshape(x, tuple(shape)), tuple(first))
        return movement.transpose(halfway, tuple(first.index(axis) for axis in order))

    body = Body.of([layer.inputs[0].type], passes)
    return once(layer, Selection(body, cast(Cpu, layer.cpu), tiled=True).program())
