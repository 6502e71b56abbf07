"""Copies that permute up to three axes. DMA brings a box of the input, and the cores turn it in L1."""

import math

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters
from graphrewrite.generators.c.kernel import TILE, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.copy import traced
from graphrewrite.generators.c.kernels.general.loops import visiting
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function
from graphrewrite.generators.c.kernels.tiled.views import View, Viewed
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Box
from graphrewrite.ops.movement import TransposeParameters
from graphrewrite.ops.region import ShuffleParameters

_ELEMENT_COST = 5


@kernel(TransposeParameters, ShuffleParameters, priority=1, takes=lambda op, qrec: False)
def transpose(layer: Layer[Parameters]) -> Kernel:
    require(layer.tiled and len(layer.inputs) == len(layer.outputs) == 1, "it is not for a cluster")
    (x,), (y,) = layer.inputs, layer.outputs
    require(x.size == y.size, "it leaves elements out, or repeats them")
    nest = visiting({"x": traced(layer.op, [x], [y], [0])[0].sources})
    axes = [(loop.length, step) for loop in nest.loops if isinstance(step := loop.steps["x"], int)]
    require(len(axes) == len(nest.loops) > 1, "it is no permutation of axes")
    images = axes.pop(0)[0] if math.prod(axes[0]) == x.size else 1
    require(len(axes) <= len(Axis), "it permutes too many axes")
    axes[1:1] = [(1, x.size)] * (len(Axis) - len(axes))
    order = sorted(Axis, key=lambda axis: -axes[axis][1])
    output, source = Box(*(length for length, _ in axes)), Box(*(axes[axis][0] for axis in order))
    dense = (source.columns * source.channels, source.channels, 1)
    in_order = all(axes[axis][0] == 1 or axes[axis][1] == step for axis, step in zip(order, dense, strict=True))
    require(in_order and images * source.size == x.size, "it is no permutation of axes")
    strides = dict(zip(order, ("tile->in_row_stride", "tile->in_pixel_stride", "1"), strict=True))
    element = c_type(x.dtype.numpy)
    body = SOURCES.render("tiled_transpose.c.j2", strides=[strides[axis] for axis in Axis], element=element)
    parameters = ["const tile_t *tile", f"const {element} *x", f"{c_type(y.dtype.numpy)} *restrict y"]
    tiling = Viewed(source, output, operands={0: View(source, tuple(order))})
    return Kernel(function("transpose", parameters, body), [TILE, x, y], tiling=tiling, cost=_ELEMENT_COST * y.size)
