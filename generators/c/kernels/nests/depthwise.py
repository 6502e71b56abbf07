"""Depthwise convolutions, a span of neighbouring pixels at a time.

Each microkernel is made for the columns that exist under its span, so it tests no bounds. A row above or below the
input is a constant row of padding. Tiles, whose strides are known only at run time, are copied through scratch
instead, unless they have one column, and so are very wide windows.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Argument, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import helper_named
from graphrewrite.generators.c.kernels.nests.folding import filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.kernels.nests.weights_in_ram import may_copy_weights
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Descent, Line, Span, taps_within
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.convolution import ConvParameters

_SOURCES = Sources(__file__)
_STAGED_CHANNELS, _PADDED_CHANNELS = 16, 64
_MOST_UNROLLED = 500
"""The most MACs that all kinds of span may unroll for one row of the window, since each kind is a function."""
_UPRIGHT_SHARE = 0.8
"""Spans down a column must be this much cheaper, because the pixels at its ends and those left over go singly."""
_STRIPED_DESCENT = 8
"""The outputs of a descent in a stripe, whose height is not known."""
_TURNED_SHARE = 0.9
"""A sequence as one row must be this much cheaper, because its ends take functions of their own."""


class _Stretch(NamedTuple):
    """Output columns that one microkernel covers, span after span."""

    columns: range
    span: Span
    function: Definition


@kernel(ConvParameters, fused=True, priority=1)
@may_copy_weights
def depthwise(layer: Layer[ConvParameters]) -> Kernel:
    require(layer.op.is_depthwise(layer.inputs[1].shape), "it is not depthwise")
    geometry = Geometry.of_window(layer, layer.inputs[1].shape[1:-1])
    level = _kernel(layer, geometry)
    if layer.tiled or layer.striped or geometry.rows.outputs == 1 or not geometry.upright:
        return level
    # A whole sequence is one row, along which windows slide.
    sliding = _kernel(layer, geometry.lying_down())
    return sliding if not sliding.scratch and (sliding.cost or 0) < _TURNED_SHARE * (level.cost or 0) else level


def _kernel(layer: Layer[ConvParameters], geometry: Geometry) -> Kernel:
    filters, columns = filters_of(layer), geometry.columns
    filters = evolve(filters, weights=filters.weights.reshape(filters.channels, geometry.rows.taps, columns.taps))
    multiplier = geometry.channels // geometry.in_channels
    line = Line(
        columns.outputs, columns.stride, columns.dilation, geometry.in_channels, multiplier, geometry.in_channels
    )
    line = evolve(line, edges=_edges(columns))
    micro = None if layer.tiled else layer.cpu.microkernels.depthwise_for(filters, line)
    micro = evolve(micro, descent=None) if micro and layer.small_code else micro
    if micro and not layer.striped and (descending := _descending(layer, geometry, micro)):
        return descending
    if micro and layer.striped and (descent := _striped_descent(geometry, micro)):
        micro = evolve(micro, pixels=_STRIPED_DESCENT, cost=descent.cost)
        function, last_argument, scratch = _upright(geometry, filters, line, micro, descent.function)
    elif micro and (upright := _upright_microkernel(layer, geometry, filters, line, micro)):
        micro = upright
        function, last_argument, scratch = _upright(geometry, filters, line, micro)
    elif micro and len(_spans(columns, micro.pixels)) * micro.pixels * columns.taps <= _MOST_UNROLLED:
        function, last_argument, scratch = _direct(geometry, filters, line, micro)
    elif geometry.upright and multiplier == 1:
        micro = layer.cpu.microkernels.depthwise_for(filters, line)
        function, last_argument, scratch = _by_pixels(geometry, filters, line, micro)
    else:
        line = evolve(line, pitch=_STAGED_CHANNELS, edges=())
        micro = layer.cpu.microkernels.depthwise_for(filters, line)
        function, last_argument, scratch = _staged(geometry, filters, line, micro)
    same_size = multiplier == 1 and filters.element.itemsize == filters.result.itemsize
    in_place = Overlap(1, per_channel=True) if same_size else Overlap(micro.pixels) if not scratch else None
    records = micro.records.reshape(len(micro.records) // multiplier, -1)
    waits = layer.cpu.flash.rereading(records.nbytes)
    return Kernel(
        function,
        [TILE, layer.inputs[0], layer.outputs[0], WEIGHTS, last_argument],
        scratch=scratch,
        weights=lambda channels: records,
        tiling=geometry.tiling(channelwise=True, channel_granule=micro.channels * multiplier),
        overlap=None if layer.tiled else in_place,
        overread=micro.overread,
        cost=geometry.pixels * (geometry.channels * micro.cost + (40 + waits) / micro.pixels),
    )


def _direct(
    geometry: Geometry, filters: Filters, line: Line, micro: DepthwiseMicrokernel
) -> tuple[Definition, Argument, int]:
    spans = _spans(geometry.columns, micro.pixels)
    stretches = [
        _Stretch(columns, span, (micro.repeating if micro.repeating and len(columns) > 1 else micro.function)(span))
        for columns, span in spans.items()
    ]
    needs = [*(stretch.function for stretch in stretches), *filter(None, [helper_named("in_register")])]
    function = _define("depthwise.c.j2", needs, geometry, filters, line, micro, stretches=stretches)
    if not geometry.rows.padded and all(stretch.span.inside for stretch in stretches):
        return function, "NULL", 0
    return function, _padding(filters, max(len(stretch.span.inside) for stretch in stretches) * line.pitch, micro), 0


def _padding(filters: Filters, length: int, micro: DepthwiseMicrokernel) -> Argument:
    """A row of it, in one of a few sizes, so that layers share it."""
    return np.full(1 << max(length + micro.overread - 1, 0).bit_length(), filters.padding, filters.element)


def _descending(layer: Layer[Any], geometry: Geometry, level: DepthwiseMicrokernel) -> Kernel | None:
    """For a whole image of one column, the kernel that goes down it a channel at a time, if that is faster.

    With a dilation, the outputs that are so far apart form a sequence of their own, a phase.
    """
    rows, (x, *_), (y,) = geometry.rows, layer.inputs, layer.outputs
    if not (level.descent and geometry.upright and rows.outputs >= 2 * rows.dilation):
        return None
    # To work in place, a phase must write over its own inputs.
    if rows.dilation > 1 and (rows.stride > 1 or rows.padding % rows.dilation):
        return None
    phases, cost = [], 0.0
    for span, group in itertools.groupby(range(rows.dilation), lambda phase: _phase(rows, phase)):
        if not (descent := level.descent(span, rows.stride, rows.dilation)):
            return None
        own = list(group)
        first = span.inside.start * rows.dilation - rows.padding if span.inside else None
        phases.append((range(own[0], own[-1] + 1), first, descent.function))
        waits = layer.cpu.flash.rereading(level.records.nbytes)
        cost += len(own) * (span.pixels * geometry.channels * descent.cost + 40 + waits)
    if cost >= y.size * level.cost:
        return None
    functions = [function for *_, function in phases]
    types = {"element": c_type(x.dtype.numpy), "result": c_type(y.dtype.numpy), "word": c_type(level.records.dtype)}
    return Kernel(
        _SOURCES.define("depthwise_phases.c.j2", "depthwise", functions, geometry=geometry, phases=phases, **types),
        [x, y, WEIGHTS],
        weights=lambda channels: level.records,
        tiling=geometry.tiling(channelwise=True, channel_granule=level.channels),
        overlap=Overlap(1, per_channel=True, period=rows.dilation),
        cost=cost,
    )


def _phase(rows: Slide, phase: int) -> Span:
    pixels = len(range(phase, rows.outputs, rows.dilation))
    left, length = phase - rows.padding, (pixels - 1) * rows.stride + rows.taps
    return Span(pixels, taps_within(range(-left, rows.inputs - left), length, rows.dilation))


def _striped_descent(geometry: Geometry, level: DepthwiseMicrokernel) -> Descent | None:
    rows = geometry.rows
    if not (level.descent and geometry.upright and rows.dilation == 1 and rows.outputs > _STRIPED_DESCENT):
        return None
    span = Span(_STRIPED_DESCENT, range((_STRIPED_DESCENT - 1) * rows.stride + rows.taps))
    descent = level.descent(span, rows.stride, 1)
    return descent if descent and descent.cost < _UPRIGHT_SHARE * level.cost else None


def _upright_microkernel(
    layer: Layer[Any], geometry: Geometry, filters: Filters, line: Line, level: DepthwiseMicrokernel
) -> DepthwiseMicrokernel | None:
    """For an image of one column, a microkernel whose spans run down it, if that is faster than `level`."""
    if not geometry.upright or line.multiplier > 1 or geometry.rows.outputs == 1:
        return None
    micro = layer.cpu.microkernels.depthwise_for(
        filters, evolve(line, columns=geometry.rows.outputs, stride=geometry.rows.stride)
    )
    return micro if micro.pixels > 1 and micro.cost < _UPRIGHT_SHARE * level.cost else None


def _upright(
    geometry: Geometry, filters: Filters, line: Line, micro: DepthwiseMicrokernel, descent: Definition | None = None
) -> tuple[Definition, Argument, int]:
    whole = descent or (micro.repeating or micro.function)(
        Span(micro.pixels, range((micro.pixels - 1) * geometry.rows.stride + 1))
    )
    single = micro.function(Span(1, range(1)))
    values = {"whole": whole, "single": single, "descends": descent is not None}
    function = _define("depthwise_upright.c.j2", [whole, single], geometry, filters, line, micro, **values)
    return function, _padding(filters, line.pitch, micro) if geometry.rows.padded else "NULL", 0


def _by_pixels(
    geometry: Geometry, filters: Filters, line: Line, micro: DepthwiseMicrokernel
) -> tuple[Definition, Argument, int]:
    """A tile of one column is read in place, since a pointer to each row takes in its strides."""
    single = micro.function(Span(1, range(1)))
    values = {"single": single, "most": _PADDED_CHANNELS}
    function = _define("depthwise_pixels.c.j2", [single], geometry, filters, line, micro, **values)
    return function, SCRATCH, _PADDED_CHANNELS * filters.element.itemsize * geometry.rows.padded


def _staged(
    geometry: Geometry, filters: Filters, line: Line, micro: DepthwiseMicrokernel
) -> tuple[Definition, Argument, int]:
    width = line.column(micro.pixels - 1, filters.length - 1) + 1
    whole = micro.function(Span(micro.pixels, range(width)))
    function = _define("depthwise_staged.c.j2", [whole], geometry, filters, line, micro, whole=whole, width=width)
    inputs = filters.runs * width * line.pitch * filters.element.itemsize
    return function, SCRATCH, inputs + micro.pixels * line.pitch * line.multiplier * filters.result.itemsize


def _edges(columns: Slide) -> tuple[range, ...]:
    lefts = (column * columns.stride - columns.padding for column in range(columns.outputs))
    crossing = (left for left in lefts if not 0 <= left <= columns.inputs - columns.extent)
    return tuple(taps_within(range(-left, columns.inputs - left), columns.taps, columns.dilation) for left in crossing)


def _spans(columns: Slide, most: int) -> dict[range, Span]:
    """Each kind of span in a row, by the output columns at which such spans start."""

    def span_at(column: int) -> Span:
        pixels = min(most, columns.outputs - column)
        left, width = column * columns.stride - columns.padding, (pixels - 1) * columns.stride + columns.extent
        return Span(pixels, range(max(-left, 0), min(columns.inputs - left, width)))

    groups = ((span, list(starts)) for span, starts in itertools.groupby(range(0, columns.outputs, most), span_at))
    return {range(starts[0], starts[-1] + 1, most): span for span, starts in groups}


def _define(
    template: str,
    needs: Sequence[Definition],
    geometry: Geometry,
    filters: Filters,
    line: Line,
    micro: DepthwiseMicrokernel,
    **values: Any,
) -> Definition:
    types = {"element": c_type(filters.element), "result": c_type(filters.result), "word": c_type(micro.records.dtype)}
    return _SOURCES.define(
        template, "depthwise", needs, geometry=geometry, filters=filters, line=line, micro=micro, **types, **values
    )
