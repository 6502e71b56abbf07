"""Matrix products whose second factor varies, or comes in batches."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphrewrite.core.fixedpoint import Rescale, Rounding
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import FLOAT32, INT16, INT32, TensorType
from graphrewrite.generators.c.fixedpoint import requantizer
from graphrewrite.generators.c.kernel import SCRATCH, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.integer_forms import rescaled
from graphrewrite.generators.c.kernels.general.loops import Loop, Nest, over, visiting
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function, routine
from graphrewrite.generators.c.kernels.general.sums import sum_of_products
from graphrewrite.generators.c.kernels.nests.weights_in_ram import reading_from_ram
from graphrewrite.generators.c.microkernels.filters import Filters, Scaling
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, balanced, first_to_accept
from graphrewrite.generators.c.microkernels.portable import portable_dense
from graphrewrite.generators.c.microkernels.records import FLOATS, HALVES, Records
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters

Product: TypeAlias = Layer[MatMulParameters | FullyConnectedParameters]

_LEAST_PACKED_ROWS = 4
"""With fewer rows, packing costs more than the microkernel saves."""
_WIDEST_CENTRED = 255
_PANEL_BYTES = 4096
_COLUMNS = 4
_DEEPEST_NARROW = 1 << 14
"""The most products of bytes whose sums are sure to fit 32 bits, with and without their zero points."""
_LONGEST_UNROLLED = 8


class _Sizes:
    """x[batch, height, depth] times w[batch, depth, width], where the second may lie transposed."""

    def __init__(self, layer: Product) -> None:
        (x, w, *_), (y,) = layer.inputs, layer.outputs
        self.depth, self.width = x.shape[-1], y.shape[-1]
        transposed = isinstance(layer.op, FullyConnectedParameters)
        self.depth_stride, self.column_stride = (1, self.depth) if transposed else (self.width, 1)
        shared = math.prod(w.shape[:-2]) == 1
        self.height = math.prod(y.shape[:-1]) if shared else y.shape[-2]
        self.batches = over(y.shape, {"x": x, "w": w, "y": y}, range(0 if shared else y.rank - 2), "b")


@kernel(MatMulParameters, FullyConnectedParameters, priority=-3)
def plain_product(layer: Product) -> Kernel:
    sizes = _Sizes(layer)
    rows = Loop(sizes.height, {"x": sizes.depth, "y": sizes.width})
    outer = Nest([*sizes.batches.loops, rows, Loop(sizes.width, {"w": sizes.column_stride, "y": 1, "channel": 1})])
    depth = Nest([Loop(sizes.depth, {"x": 1, "w": sizes.depth_stride})], "k")
    fold = sum_of_products(
        layer, depth.size, outer.at("x", depth), outer.at("w", depth), outer.at("y"), outer.at("channel")
    )
    body = SOURCES.render("product.c.j2", outer=outer, depth=depth, **fold._asdict())
    return routine(layer, body, fold.offered, cost=outer.size * (20 + 8 * depth.size))


@kernel(MatMulParameters, priority=-2)
def product_by_columns(layer: Product) -> Kernel:
    """For 16-bit factors, and for too few rows to pack. A few columns share each load from the row."""
    (x, w), (y,), sizes, qrec = layer.inputs, layer.outputs, _Sizes(layer), layer.qrec
    _require_single_scales(layer)
    wide = all(t.dtype is INT16 and t.qtype and t.qtype.zero_points == (0,) for t in (x, w, y))
    narrow = max(x.dtype.bits, w.dtype.bits) <= 8 and y.dtype.bits <= 16 and not layer.op.wide(qrec)
    require(sizes.depth and (wide or (narrow and sizes.depth <= _DEEPEST_NARROW)), "its sums don't suit it")
    multipliers, shifts, rounding = layer.op.rescale(qrec)
    multiplier, scaled = _scaling(Rescale(int(multipliers[0]), int(shifts[0]), rounding), sizes.depth, wide)
    values: dict[str, Any] = {**vars(sizes), "x": x, "w": w, "y": y, "longest_unrolled": _LONGEST_UNROLLED}
    values |= {"x_zero_point": qrec.in_q().zero_point, "w_zero_point": qrec.in_q(1).zero_point}
    values |= {"multiplier": multiplier, "scaled": scaled.format, "accumulator": "int64_t" if wide else "int32_t"}
    x_type, w_type, y_type = (c_type(tensor.dtype.numpy) for tensor in (x, w, y))

    def columns(count: int) -> Definition:
        """A function of its own has all registers for the sums."""
        body = SOURCES.render("columns.c.j2", count=count, **values)
        return function(
            "columns", [f"const {x_type} *x", f"const {w_type} *w", f"{y_type} *y"], body, (), "NOINLINE void"
        )

    counts = {min(sizes.width, _COLUMNS), sizes.width % _COLUMNS} - {0}
    functions = {count: columns(count) for count in sorted(counts)}
    body = SOURCES.render("product_by_columns.c.j2", **values, block=_COLUMNS, columns=functions)
    cost = y.size * (12 + 3.2 * sizes.depth + (25 + 3 * sizes.depth) / max(counts))
    return routine(layer, body, {"x": x, "w": w, "y": y}, needs=[*functions.values()], cost=cost)


def _scaling(rescale: Rescale, depth: int, wide: bool) -> tuple[int | None, str]:
    """The value of the variable `multiplier`, if there is one, and the C that rescales the sum `{}`."""
    multiplier, shift, rounding = rescale
    if not wide:
        return None, rescaled("{0}", rescale, (depth * _WIDEST_CENTRED**2).bit_length() + 1)
    if rounding is not Rounding.WIDE or depth >= 2 ** (1 - shift):
        return multiplier, f"{requantizer(rounding, 64).name}({{}}, multiplier, {shift})"
    # The scaled sum fits 32 bits, so it needs no saturation in 64. A power of two needs no product either.
    reduced = min((multiplier + 2**15) >> 16, 0x7FFF)
    factor, product, bits = (None, "{}", 1 - shift) if reduced == 2**14 else (reduced, "{} * multiplier", 15 - shift)
    return factor, f"(int32_t)(({product} + INT64_C({2 ** (bits - 1)})) >> {bits})"


def _require_single_scales(layer: Product) -> None:
    qrec = layer.qrec
    single = qrec.quantized and layer.op.has_integer_form(qrec) and qrec.in_q(1).axis is None
    require(single, "its factors have no single scales")


@kernel(MatMulParameters, FullyConnectedParameters, priority=-1)
def packed_product(layer: Product) -> Kernel:
    """Packs a few columns at a time as the target's microkernel wants its weights, and runs every row through that."""
    (x, w, *bias), (y,), sizes = layer.inputs, layer.outputs, _Sizes(layer)
    require(sizes.height >= _LEAST_PACKED_ROWS and sizes.depth, "it has too few rows to pack the columns")
    filters = _extreme_filters(layer, sizes)
    makers = reading_from_ram(layer.cpu).microkernels.dense_for, portable_dense
    micro, layout = first_to_accept([partial(_packable, make) for make in makers], filters, sizes.height)
    blank = micro.records[0].copy()
    blank[: layout.epilogue_at] = 0
    whole = _packing(layout, sizes, min(micro.channels, sizes.width))
    last = _packing(layout, sizes, sizes.width % micro.channels) if sizes.width % micro.channels else None
    count = balanced(len(micro.records), max(_PANEL_BYTES // blank.nbytes, 1))
    records_at = -(-micro.scratch // layer.cpu.alignment) * layer.cpu.alignment
    body = SOURCES.render(
        "packed_product.c.j2",
        **vars(sizes),
        micro=micro,
        whole=whole,
        last=last,
        biased=bool(bias),
        weights_at=layout.weights_at,
        records_at=records_at,
        panel=count * micro.channels,
        record_bytes=blank.nbytes,
        word=c_type(blank.dtype),
        x=x,
        w=w,
        y=y,
    )
    offered: dict[str, Any] = dict(zip(("x", "w", "bias"), layer.inputs, strict=False))
    offered |= {"y": y, "blank": blank, "scratch": SCRATCH} | whole.tables | (last.tables if last else {})
    calls = -(-sizes.height // micro.pixels) * (micro.cost + (micro.call_cost + 20 * micro.pixels) / count)
    cost = sizes.batches.size * len(micro.records) * (calls + 40 + 11 * whole.size)
    scratch = records_at + count * blank.nbytes + layer.cpu.alignment
    return routine(layer, body, offered, needs=[micro.function], scratch=scratch, overread=micro.overread, cost=cost)


def _extreme_filters(layer: Product, sizes: _Sizes) -> Filters:
    """Filters with the greatest sums that the layer can have, so that a microkernel that suits them suits any."""
    qrec, shape = qrec_of(layer.inputs, layer.outputs), (sizes.width, 1, sizes.depth)
    x, w, *bias = qrec.inputs
    types = x.dtype.numpy, qrec.output.dtype.numpy, qrec.output.dtype.min, qrec.output.dtype.max
    if all(tensor == TensorType(tensor.shape, FLOAT32) for tensor in (*qrec.inputs, qrec.output)):
        # No narrower float holds a third.
        return Filters(np.full(shape, 1 / 3, np.float32), np.zeros(sizes.width, np.float32), *types)
    _require_single_scales(layer)
    require(
        max(x.dtype.bits, w.dtype.bits) <= 8 and qrec.output.dtype.bits <= 16 and not bias,
        "it is biased, or past 8 bits",
    )
    scaling = Scaling(*layer.op.rescale(qrec), qrec.out_q().zero_point)
    folded = np.full(sizes.width, _WIDEST_CENTRED * sizes.depth * (abs(qrec.in_q().zero_point) + 1))
    return Filters(np.full(shape, _WIDEST_CENTRED, np.int32), folded, *types, 0, scaling, stands_in=True)


def _packable(make: Callable[..., DenseMicrokernel], filters: Filters, rows: int) -> tuple[DenseMicrokernel, Records]:
    micro = make(filters, rows, 1)
    layout = micro.layout
    if not (layout.filters is filters and layout.encoding in (FLOATS, HALVES)):
        raise Declined("the microkernel's weights can't be packed at run time")
    require(layout.accumulator.itemsize == INT32.numpy.itemsize, "its sums need more than 32 bits")
    return micro, layout


def _packing(layout: Records, sizes: _Sizes, channels: int) -> Nest:
    channel, position = layout.run_cells.T
    (cells,) = np.nonzero((channel < channels) & (position < sizes.depth))
    sources = channel * sizes.column_stride + position * sizes.depth_stride
    return visiting({"cells": cells, "columns": sources[cells], "channel": channel[cells]}, f"c{channels}_")
