"""Convolutions and fully connected layers, as products of a few pixels' windows with every filter.

Windows are not copied out. The microkernel gets a pointer to each run of consecutive inputs, or to a run of padding.
"""

import math
from typing import Any

from attrs import evolve
from numpy.typing import NDArray

from graphrewrite.core.matcher import Declined
from graphrewrite.core.node import Value, qrec_of
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import SCRATCH, SUMS, TILE, WEIGHTS, Argument, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.nests.dense_nest import DenseNest, Join, rows_are_whole
from graphrewrite.generators.c.kernels.nests.folding import bounds_of, filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import first_or_none
from graphrewrite.generators.c.microkernels.portable import c_types
from graphrewrite.generators.c.microkernels.records import ENCODINGS, Records
from graphrewrite.generators.c.microkernels.sums import Sum
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Overlap
from graphrewrite.ops.binary import Additive
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.residual import ResidualParameters, unfused

_SOURCES = Sources(__file__)
_SHORTEST_RUN = 8
"""With fewer channels than this, a run is a whole row of the window, even if it has to be copied together."""
_MOST_RUNS = 49
"""With more taps than this, a run is a whole row too, since a pointer to each tap would take too much stack."""
_PARTIAL_CHANNELS = 4
_PARTIAL_STEP = 4


@kernel(ConvParameters, fused=True)
def convolution(layer: Layer[ConvParameters]) -> Kernel:
    geometry = Geometry.of_window(layer, layer.inputs[1].shape[1:-1])
    return dense(layer, geometry, filters_of(layer), layer.op.groups)


@kernel(FullyConnectedParameters, fused=True)
def fully_connected(layer: Layer[FullyConnectedParameters]) -> Kernel:
    *batch, depth = layer.inputs[0].shape
    rows = math.prod(batch)
    geometry = Geometry(Slide(rows, rows), Slide(1, 1), depth, layer.outputs[0].shape[-1], layer.tiled)
    return dense(layer, geometry, filters_of(layer))


@kernel(ResidualParameters)
def residual(layer: Layer[ResidualParameters]) -> Kernel:
    geometry, filters, join = residual_parts(layer)
    return dense(layer, geometry, filters, join=join)


def residual_parts(layer: Layer[ResidualParameters]) -> tuple[Geometry, Filters, Join]:
    operands = layer.inputs[:-1]
    (body, inner_clip), (add, clip) = unfused(layer.op.body), unfused(layer.op.join)
    if not isinstance(body, ConvParameters) or not isinstance(add, Additive):
        raise Declined("it is not a convolution and an add")
    _, around_add = layer.op.parts(qrec_of(layer.inputs, layer.outputs))
    wanted = Sum(add, around_add, *map(int, bounds_of(around_add.output, clip)))
    inner = Layer(body, operands, [Value(body, 0, layer.op.inner)], layer.cpu, inner_clip, layer.tiled)
    geometry = Geometry.of_window(inner, operands[1].shape[1:-1])
    return geometry, filters_of(inner), Join(wanted, layer.cpu.microkernels.add_for(wanted))


def dense(layer: Layer[Any], geometry: Geometry, filters: Filters, groups: int = 1, join: Join | None = None) -> Kernel:
    """The kernel that slides `filters`, which have a run for each tap, over the layer's first operand."""
    if layer.partial and groups == 1:
        return _in_parts(layer, geometry, filters, join)
    geometry = geometry.lying_down()
    by_rows = _goes_by_rows(layer, geometry, filters, groups)
    if by_rows:
        filters = evolve(filters, weights=filters.weights.reshape(filters.channels, geometry.rows.taps, -1))
    micro = layer.cpu.microkernels.dense_for(filters, geometry.pixels, groups)

    nest = DenseNest(geometry, filters, micro, groups, by_rows, join, layer.striped)
    tiling = geometry.tiling(
        channel_granule=micro.channels if groups == 1 else filters.channels // groups,
        pixel_granule=1 if nest.takes_any_count else micro.pixels,
        beside=_beside(layer, join),
    )
    return Kernel(
        nest.function(layer),
        [TILE, *_tensors(layer, join), WEIGHTS, SCRATCH],
        scratch=nest.scratch["end"],
        weights=lambda channels: nest.records,
        tiling=tiling,
        overlap=Overlap(0 if micro.copies_windows and not join else micro.pixels) if groups == 1 else None,
        overread=micro.overread,
        cost=nest.cost,
        call_cost=nest.call_cost,
    )


def _goes_by_rows(layer: Layer[Any], geometry: Geometry, filters: Filters, groups: int) -> bool:
    """Whether a run is to be a row of the window, rather than a tap."""
    if geometry.columns.taps == 1:
        return False
    if filters.runs > _MOST_RUNS or rows_are_whole(geometry, groups):
        return True
    if filters.length >= _SHORTEST_RUN:
        return False
    # Rows that are never in one piece would be copied twice.
    consecutive = geometry.columns.dilation == groups == 1
    return consecutive or not layer.cpu.microkernels.dense_for(filters, geometry.pixels, groups).copies_windows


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
        beside=_beside(layer, join),
        reduces=Axis.CHANNELS,
        depth_granule=_PARTIAL_STEP,
        sum_bytes=layout.accumulator.itemsize,
    )
    cost = geometry.pixels * filters.weights.size * (micro.cost if micro else 3.3)
    arguments: list[Argument] = [TILE, *_tensors(layer, join), WEIGHTS, SUMS]
    return Kernel(function, arguments, weights=weights, tiling=tiling, cost=cost, call_cost=40 + 10 * filters.channels)


def _beside(layer: Layer[Any], join: Join | None) -> tuple[int, ...]:
    return (len(layer.inputs) - 1,) if join else ()


def _tensors(layer: Layer[Any], join: Join | None) -> list[Value]:
    return [*(layer.inputs[index] for index in (0, *_beside(layer, join))), layer.outputs[0]]
