"""Convolutions whose input is copied to spare RAM with its padding, a band of rows at a time.

No window then crosses an edge, so the microkernel sweeps whole rows and needs no pointers.
"""

from typing import Any, NamedTuple

from attrs import evolve

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import Kernel, Layer
from graphrewrite.generators.c.kernels.nests.dense_nest import Join, beside, dense_nest, scratch_bytes
from graphrewrite.generators.c.kernels.nests.dense_schedule import DenseSchedule
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.source import c_type

_SOURCES = Sources(__file__)
_MOST_PIXELS = 256
"""Of output in a band. More would take RAM and save next to nothing."""
_BAND_COST = 400
"""The cycles for the calls of a band, which evict the microkernel from a small cache."""
_ROW_COST = 50


def unpadded(geometry: Geometry) -> Geometry:
    """The same layer on an input that holds its padding."""

    def widened(slide: Slide) -> Slide:
        return evolve(slide, inputs=(slide.outputs - 1) * slide.stride + slide.extent, padding=0)

    return evolve(geometry, rows=widened(geometry.rows), columns=widened(geometry.columns))


class Bands(NamedTuple):
    inner: DenseSchedule
    """The schedule for the `unpadded` geometry."""
    height: int
    """The rows of output that a band gives."""
    cost: float


def fitting_bands(layer: Layer[Any], inner: DenseSchedule, join: Join | None) -> Bands | None:
    """The highest that the layer's spare RAM holds. None if `inner` can't sweep, or no band fits."""
    geometry = inner.geometry
    rows, columns = (geometry.columns, geometry.rows) if geometry.turned else (geometry.rows, geometry.columns)
    row_bytes = columns.inputs * geometry.in_channels * inner.filters.element.itemsize
    fitting = (layer.spare_ram - scratch_bytes(inner, join) - layer.cpu.alignment) // row_bytes
    most = 1 if layer.striped else min(rows.outputs, -(-_MOST_PIXELS // columns.outputs))
    height = min((fitting - rows.extent) // rows.stride + 1, most)
    if height < 1 or inner.walk != "only_sweeps":
        return None
    copying = _BAND_COST + ((height - 1) * rows.stride + rows.extent) * (
        _ROW_COST + row_bytes * 2 * layer.cpu.copy_cost
    )
    return Bands(inner, height, inner.cost(layer.cpu.flash, height * columns.outputs) + rows.outputs / height * copying)


def in_bands(layer: Layer[Any], geometry: Geometry, bands: Bands, join: Join | None) -> Kernel:
    inner, height, cost = bands
    nest, rows, filters = dense_nest(layer, inner, join), geometry.rows, inner.filters
    width = unpadded(geometry).columns.inputs * geometry.in_channels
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
    return evolve(
        nest,
        function=function,
        scratch=nest.scratch + band_rows * width * filters.element.itemsize,
        tiling=geometry.tiling(channel_granule=inner.micro.channels, beside=beside(layer, join)),
        cost=cost,
    )
