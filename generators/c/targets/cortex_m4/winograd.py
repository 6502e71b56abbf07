"""3x3 convolutions of int8 by Winograd's F(4x4, 3x3), for layers that may spend flash.

The inputs of a few patches are transformed into scratch, two channels to a word. A tile of sums then goes through the
36 places for a few output channels, and the sums are transformed back.
"""

from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Kernel, Layer
from graphrewrite.generators.c.kernels.nests import winograd
from graphrewrite.generators.c.kernels.nests.dense_nest import Join, beside, tensors
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.records import HALVES, Records
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.cortex_m4.common import SOURCES, assemble, longest_loop, quickest_epilogue
from graphrewrite.generators.c.targets.cortex_m4.tiles import STEP, WIDE, Tile

_PLACES, _OUTPUTS = winograd.WINDOW**2, winograd.PATCH**2
_TILES = (Tile(3, 2, WIDE), Tile(2, 4, WIDE))
_BATCHES = (16, 4)
"""How many channels may be summed before any is transformed back. Each change of work evicts the other's code."""
_IN_COST, _OUT_COST = 320, 420
"""The cycles for one channel of a patch, on the way in and out."""
_PLACE_COST = 9
_DIRECT_COST = 1.1
"""The cycles for a MAC of the usual kernel."""
_PARAMETERS = ("const uint32_t *values", "const int32_t *weights", "uint32_t *sums")


def winograd_convolution(layer: Layer[Any], geometry: Geometry, filters: Filters, join: Join | None) -> Kernel:
    require(filters.rescale and winograd.is_narrow(filters), "it is not int8")
    down, across = winograd.patches_of(geometry)
    depth, flash = round_up(filters.length, STEP), layer.cpu.flash
    pairs, room = depth // 2, longest_loop(flash) - 128

    def cost(tile: Tile) -> float:
        records, groups = -(-filters.channels // tile.channels), -(-down * across // tile.pixels)
        place = tile.cycles(tile.unrolling(pairs, room)) + tile.pixels * tile.channels + _PLACE_COST
        waits = flash.rereading(records * tile.channels * _PLACES * depth * 2)
        transforms = down * across * (depth * _IN_COST + filters.channels * _OUT_COST)
        return groups * (records * _PLACES * place + waits) + transforms

    tile = min(_TILES, key=cost)
    require(cost(tile) < geometry.pixels * filters.weights.size * _DIRECT_COST, "it would save nothing")
    values_bytes = 4 * _PLACES * pairs * tile.pixels
    waiting_bytes = tile.pixels * _OUTPUTS * filters.channels * filters.result.itemsize if join else 0
    sizes = {batch: values_bytes + 4 * _PLACES * tile.pixels * batch + waiting_bytes for batch in _BATCHES}
    batch = next((batch for batch, size in sizes.items() if size <= layer.spare_ram), None)
    if batch is None:
        raise Declined("it needs more scratch than is spare")

    records = _records(filters, tile, depth)
    values: dict[str, Any] = {"records": records, "tile": tile, "pairs": pairs}
    twin = SOURCES.define(
        "winograd_products.c.j2", "winograd_products", records.needs, parameters=_PARAMETERS, **values
    )
    products = assemble("winograd_products.S.j2", twin, _PARAMETERS, unrolling=tile.unrolling(pairs, room), **values)
    steps = winograd.transforms(filters, "uint32_t", "uint32_t")
    function = SOURCES.define(
        "winograd.c.j2",
        "winograd",
        [products, records.epilogue.function, *steps.values(), *([join.micro.function] if join else [])],
        geometry=geometry,
        products=products,
        across=across,
        batch=batch,
        join=join,
        beside=c_type(layer.inputs[-1].dtype.numpy),
        result=c_type(filters.result),
        stored=c_type(layer.outputs[0].dtype.numpy),
        **values,
        **steps,
    )
    packed = records.pack().reshape(1, -1)
    return Kernel(
        function,
        [TILE, *tensors(layer, join), WEIGHTS, SCRATCH],
        scratch=sizes[batch],
        weights=lambda _: packed,
        tiling=geometry.tiling(channel_granule=filters.channels, beside=beside(layer, join)),
        overread=depth - filters.length,
        cost=cost(tile) + (geometry.pixels * filters.channels * join.micro.cost if join else 0),
        can_spend=batch != _BATCHES[0],
    )


def _records(filters: Filters, tile: Tile, depth: int) -> Records:
    """A run for each place. The inputs are made unsigned, so the bias takes 128 times the weights off again."""
    nudged, fitted = quickest_epilogue(filters)
    require(nudged.sums_fit(winograd.EXACT_BITS), "its sums are too long to be exact")
    weights = np.pad(winograd.evaluated_weights(filters), [(0, 0), (0, 0), (0, depth - filters.length)])
    bias = (nudged.bias - 128 * filters.weights.sum(axis=(1, 2))) << (32 - winograd.EXACT_BITS)
    epilogue = portable_epilogue(filters) if fitted.shift is None else fitted
    evaluated = evolve(filters, weights=weights, bias=bias)
    return Records(evaluated, epilogue, tile.channels, STEP, HALVES, tile.order, np.dtype(np.int32))
