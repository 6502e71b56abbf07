"""Puts a border around an image a few rows at a time, so that a convolution in stripes needs no padding of its own."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import TILE, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.movement import PadParameters

_SOURCES = Sources(__file__)
_ROW_COST, _WIDENING_COST = 60, 4


@kernel(PadParameters, priority=1)
def border(layer: Layer[PadParameters]) -> Kernel:
    op, (x,), (y,) = layer.op, layer.inputs, layer.outputs
    require(layer.striped and op.mode == "constant" and op.value == 0, "it is no border of zeros in stripes")
    require(len(x.shape) == 4 and not any((*op.pads[0], *op.pads[3])), "it pads more than rows and columns")
    rows, columns = (Slide(x.shape[axis], y.shape[axis], padding=op.pads[axis][0]) for axis in (1, 2))
    geometry = Geometry(rows, columns, x.shape[3], x.shape[3], tiled=False)
    stored = np.dtype(np.int16) if layer.widened else x.dtype.numpy
    function = _SOURCES.define(
        "border.c.j2",
        "border",
        [],
        geometry=geometry,
        zero={"element": stored, "padding": x.type.qtype.zero_point if x.type.qtype else 0},
        element=c_type(x.dtype.numpy),
        stored=c_type(stored),
    )
    widens = stored != x.dtype.numpy
    copying = y.size * _WIDENING_COST if widens else y.type.nbytes * layer.cpu.copy_cost
    cost = rows.outputs * _ROW_COST + copying
    return Kernel(
        function,
        [TILE, x, y],
        tiling=geometry.tiling(channelwise=True),
        overlap=Overlap(1) if widens else None,
        cost=cost,
        widened=layer.widened,
    )
