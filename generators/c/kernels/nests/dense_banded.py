"""Convolutions whose input is copied to spare RAM with its padding, a band of rows at a time.

No window then crosses an edge, so the microkernel sweeps whole rows and needs no pointers.
"""

from typing import Any

from attrs import evolve

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import Kernel, Layer
from graphrewrite.generators.c.kernels.nests.dense_nest import Join, dense_nest
from graphrewrite.generators.c.kernels.nests.dense_schedule import DenseSchedule
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Windowed

_SOURCES = Sources(__file__)
_MOST_PIXELS = 256
"""Of output in a band. More would take RAM and save next to nothing."""
_BAND_COST = 400
"""The cycles for the calls of a band, which evict the microkernel from a small cache."""
_ROW_COST = 50
_SINGLE_LOSS = 0.25
"""What a pixel that is left over loses, as a share of a whole block."""


def unpadded(geometry: Geometry) -> Geometry:
    """The same layer on an input that holds its padding."""

    def widened(slide: Slide) -> Slide:
        return evolve(slide, inputs=(slide.outputs - 1) * slide.stride + slide.extent, padding=0)

    return evolve(geometry, rows=widened(geometry.rows), columns=widened(geometry.columns))


def in_bands(layer: Layer[Any], geometry: Geometry, inner: DenseSchedule, join: Join | None) -> Kernel | None:
    """`inner` is the schedule for the `unpadded` geometry. None if that can't sweep, or no band fits."""
    if inner.walk != "only_sweeps":
        return None
    nest, rows, filters = dense_nest(layer, inner, join), geometry.rows, inner.filters
    width = unpadded(geometry).columns.inputs * geometry.in_channels
    row_bytes = width * filters.element.itemsize
    fitting = (layer.spare_ram - nest.scratch - layer.cpu.alignment) // row_bytes
    height = min((fitting - rows.extent) // rows.stride + 1, rows.outputs, -(-_MOST_PIXELS // geometry.columns.outputs))
    if height < 1 or not isinstance(nest.tiling, Windowed):
        return None
    band_rows = (height - 1) * rows.stride + rows.extent
    function = _SOURCES.define(
        "dense_banded.c.j2",
        "padded_convolution",
        [nest.function],
        nest=nest.function,
        geometry=geometry,
        filters=filters,
        width=width,
        height=height,
        band_rows=band_rows,
        band_at=nest.scratch,
        element=c_type(filters.element),
        beside=c_type(layer.inputs[-1].dtype.numpy) if join else None,
        result=c_type(layer.outputs[0].dtype.numpy),
        word=c_type(inner.micro.records.dtype),
    )
    copying = _BAND_COST + band_rows * (_ROW_COST + row_bytes * 2 * layer.cpu.copy_cost)
    singles = (
        height * geometry.columns.outputs if inner.geometry.flat else geometry.columns.outputs
    ) % inner.micro.pixels
    copying += (1 if inner.geometry.flat else height) * singles * _SINGLE_LOSS * inner.block_cost
    return evolve(
        nest,
        function=function,
        scratch=nest.scratch + band_rows * row_bytes,
        tiling=geometry.tiling(channel_granule=nest.tiling.channel_granule, beside=nest.tiling.beside),
        cost=(nest.cost or 0) + rows.outputs / height * copying,
    )
