"""Products of two int8 matrices that both vary. A core packs four columns, and then runs its rows past them."""

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.generators.c.fixedpoint import CLAMP, requantizer
from graphrewrite.generators.c.kernel import SCRATCH, TILE, Kernel
from graphrewrite.generators.c.kernels.general.products import Product
from graphrewrite.generators.c.kernels.general.scalars import stored
from graphrewrite.generators.c.kernels.tiled.products import tiled_product
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.pulp.common import INSTRUCTIONS, LANES, SOURCES

_LONGEST = 2**13
"""Sums of so many terms fit 30 bits, whatever the zero points."""
_PACKING_COST, _FINISHING_COST = 8, 23


def product(layer: Product) -> Kernel:
    tiled, qrec = tiled_product(layer), qrec_of(layer.inputs, layer.outputs)
    depth, (y,) = tiled.tiling.input.channels, layer.outputs
    require(qrec.quantized and layer.op.has_integer_form(qrec) and not layer.op.wide(qrec), "it is not quantized")
    require(all(each.dtype.numpy == np.int8 for each in layer.inputs) and depth <= _LONGEST, "it is not int8")
    multipliers, shifts, rounding = layer.op.rescale(qrec)
    requantize, steps = requantizer(rounding, 30), -(-depth // LANES)
    function = SOURCES.define(
        "product.c.j2",
        "product",
        [INSTRUCTIONS, CLAMP, requantize],
        **tiled._asdict(),
        depth=depth,
        result=c_type(y.dtype.numpy),
        steps=steps,
        x_zero=qrec.in_q(0).zero_point,
        w_zero=qrec.in_q(1).zero_point,
        finished=stored(f"{requantize.name}(total, {multipliers[0]}, {shifts[0]})", qrec.out_q()),
    )
    return Kernel(
        function,
        [TILE, *layer.inputs, y, SCRATCH],
        scratch=steps * LANES * (LANES + 1),
        tiling=evolve(tiled.tiling, channel_granule=LANES, channel_cost=_PACKING_COST * depth),
        overread=-depth % LANES,
        cost=y.size * (steps * 11 / LANES + _FINISHING_COST),
    )
