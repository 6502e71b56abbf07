"""Convolutions and fully connected layers, as products of a few pixels' windows with every filter.

Windows are not copied out. The microkernel gets a pointer to each run of consecutive inputs, or to a run of padding.
"""

import math
from typing import Any

from attrs import evolve
from numpy.typing import NDArray

from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import SUMS, TILE, WEIGHTS, Argument, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.nests.dense_banded import fitting_bands, in_bands, unpadded
from graphrewrite.generators.c.kernels.nests.dense_coded import with_codebook
from graphrewrite.generators.c.kernels.nests.dense_nest import Join, beside, dense_nest, scratch_bytes, tensors
from graphrewrite.generators.c.kernels.nests.dense_schedule import DenseSchedule, choose_schedule, with_other_blocks
from graphrewrite.generators.c.kernels.nests.dense_shared import with_shared_weights
from graphrewrite.generators.c.kernels.nests.folding import bounds_of, filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.kernels.nests.weights_in_ram import may_copy_weights, reading_from_ram
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import first_or_none
from graphrewrite.generators.c.microkernels.portable import c_types
from graphrewrite.generators.c.microkernels.records import ENCODINGS, Records
from graphrewrite.generators.c.microkernels.sums import Sum
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis
from graphrewrite.ops.binary import Additive
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.residual import ResidualParameters, unfused

_SOURCES = Sources(__file__)
_PARTIAL_CHANNELS = 4
_PARTIAL_STEP = 4
_TIME_FOR_SCRATCH = 0.04
"""The share of its time that a layer in stripes gives up for less scratch. It gets it back where RAM is spare."""


@kernel(ConvParameters, fused=True)
@may_copy_weights
def convolution(layer: Layer[ConvParameters]) -> Kernel:
    geometry = Geometry.of_window(layer, layer.inputs[1].shape[1:-1])
    return dense(layer, geometry, filters_of(layer), layer.op.groups)


@kernel(FullyConnectedParameters, fused=True)
@may_copy_weights
def fully_connected(layer: Layer[FullyConnectedParameters]) -> Kernel:
    *batch, depth = layer.inputs[0].shape
    rows = math.prod(batch)
    geometry = Geometry(Slide(rows, rows), Slide(1, 1), depth, layer.outputs[0].shape[-1], layer.tiled)
    return dense(layer, geometry, filters_of(layer))


@kernel(ResidualParameters)
@may_copy_weights
def residual(layer: Layer[ResidualParameters]) -> Kernel:
    geometry, filters, join = residual_parts(layer)
    return dense(layer, geometry, filters, join=join)


def residual_parts(layer: Layer[ResidualParameters]) -> tuple[Geometry, Filters, Join]:
    operands = layer.inputs[:-1]
    body = layer.op.body
    first, join = body.layers()
    (conv, inner_clip), (add, clip) = unfused(first), unfused(join)
    if not isinstance(conv, ConvParameters) or not isinstance(add, Additive):
        raise Declined("it is not a convolution and an add")
    around_add = body.qrec(join)
    low, high = map(int, bounds_of(around_add.output, clip))
    wanted = Sum(add, around_add, low, high, layer.small_code)
    inner = Layer(conv, operands, body.results(first), layer.cpu, inner_clip, layer.tiled, small_code=layer.small_code)
    geometry = Geometry.of_window(inner, operands[1].shape[1:-1])
    return geometry, filters_of(inner), Join(wanted, layer.cpu.microkernels.add_for(wanted))


def dense(layer: Layer[Any], geometry: Geometry, filters: Filters, groups: int = 1, join: Join | None = None) -> Kernel:
    """The kernel that slides `filters`, which have a run for each tap, over the layer's first operand."""
    require(not (layer.partial and layer.codebook), "a codebook's records hold all of the input channels")
    if layer.partial and groups == 1:
        return _in_parts(layer, geometry, filters, join)
    join_cost = join.micro.cost if join else 0
    if layer.codebook and groups == 1:
        table, sliced = reading_from_ram(layer.cpu).microkernels, evolve(geometry, sliced=True)
        if coded := with_codebook(layer, choose_schedule(table, sliced, filters, 1, join_cost, layer.striped), join):
            return coded
    shared = layer.shared and groups == 1
    # With shared weights, the nest is called for a few channels at a time, as it is for tiles.
    inner = evolve(geometry, tiled=True) if shared else geometry
    schedule = choose_schedule(layer.cpu.microkernels, inner, filters, groups, join_cost, layer.striped)
    if shared:
        return with_shared_weights(layer, dense_nest(layer, schedule, join), schedule.micro, join)
    may_band = geometry.padded and schedule.micro.sweeps_alone and not layer.small_code
    can_spend = may_band or schedule.micro.others is not None
    # A stripe may have only one row, unless rows are shorter than a block.
    columns = geometry.columns.outputs
    call_pixels = columns * (layer.stripe_rows or (layer.striped and columns > schedule.micro.pixels))

    def cost(each: DenseSchedule) -> float:
        return each.cost(layer.cpu.flash, call_pixels)

    if layer.spare_ram:
        others = with_other_blocks(schedule, layer.striped)
        fitting = [each for each in others if scratch_bytes(each, join) <= layer.spare_ram]
        schedule = min(fitting, key=cost, default=schedule)
    elif layer.striped:
        slowest = (1 + _TIME_FOR_SCRATCH) * cost(schedule)
        quick = [each for each in with_other_blocks(schedule, striped=True) if cost(each) <= slowest]
        schedule = min(quick, key=lambda each: scratch_bytes(each, join))
    if layer.spare_ram and may_band:
        swept = choose_schedule(layer.cpu.microkernels, unpadded(geometry), filters, groups, join_cost, striped=False)
        bands = filter(None, (fitting_bands(layer, each, join) for each in with_other_blocks(swept, striped=False)))
        best = min(bands, key=lambda each: each.cost, default=None)
        if best and best.cost < cost(schedule):
            return in_bands(layer, geometry, best, join)
    return evolve(dense_nest(layer, schedule, join), can_spend=can_spend)


def _in_parts(layer: Layer[Any], geometry: Geometry, filters: Filters, join: Join | None) -> Kernel:
    """The input channels arrive in parts, whose length is known only at run time."""
    epilogue, encoding = portable_epilogue(filters), ENCODINGS[max(filters.weight_bits, 8)]
    layout = Records(filters, epilogue, min(_PARTIAL_CHANNELS, filters.channels), 1, encoding)
    micro = first_or_none(layer.cpu.microkernels.partial if filters.usual else (), layout)

    def weights(channels: range) -> NDArray[Any]:
        part = evolve(filters, weights=filters.weights[:, :, channels.start : channels.stop])
        return evolve(layout, filters=part).pack()

    function = _SOURCES.define(
        "dense_in_parts.c.j2",
        "partial_product",
        [*layout.needs, *([micro.function] if micro else []), *([join.sum.of_elements] if join else [])],
        micro=micro,
        join=join,
        beside=c_type(layer.inputs[-1].dtype.numpy),
        stored=c_type(layer.outputs[0].dtype.numpy),
        geometry=geometry,
        records=layout,
        step=_PARTIAL_STEP,
        **c_types(layout),
    )
    tiling = geometry.tiling(
        channel_granule=layout.channels,
        beside=beside(layer, join),
        reduces=Axis.CHANNELS,
        depth_granule=_PARTIAL_STEP if layer.tiled else 1,
        sum_bytes=layout.accumulator.itemsize,
    )
    cost = geometry.pixels * filters.weights.size * (micro.cost if micro else 3.3)
    arguments: list[Argument] = [TILE, *tensors(layer, join), WEIGHTS, SUMS]
    return Kernel(function, arguments, weights=weights, tiling=tiling, cost=cost, call_cost=40 + 10 * filters.channels)
