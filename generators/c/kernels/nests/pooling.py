"""Pools, and reductions over neighbouring axes, which are pools with one window."""

import math
from typing import Any

from graphrewrite.core.fixedpoint import Rescale
from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import FLOAT32
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP, requantizer
from graphrewrite.generators.c.kernel import SUMS, TILE, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.long_sums import PART
from graphrewrite.generators.c.kernels.nests.folding import result_bounds
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.microkernels.interface import first_or_none
from graphrewrite.generators.c.microkernels.pools import Kind, Pooling, PoolMicrokernel
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Overlap
from graphrewrite.ops.long_sums import LONGEST_PLAIN
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, Pool
from graphrewrite.ops.reduction import ReduceMeanParameters, ReduceSumParameters, Summation

_SOURCES = Sources(__file__)
_LANES = 8
"""Channels whose sums are in registers together."""


@kernel(MaxPoolParameters, fused=True)
def max_pool(layer: Layer[Pool]) -> Kernel:
    return _pool(layer, Geometry.of_window(layer, layer.op.kernel), "max")


@kernel(AveragePoolParameters, fused=True)
def average_pool(layer: Layer[AveragePoolParameters]) -> Kernel:
    counts = layer.op.counts(layer.inputs[0].shape)
    fixed = int(counts.max()) if counts.min() == counts.max() else 0
    require(fixed or not any(map(any, layer.op.counted_pads or ())), "only some of its padding counts")
    return _pool(layer, Geometry.of_window(layer, layer.op.kernel), "average", fixed)


@kernel(ReduceMeanParameters, ReduceSumParameters, fused=True)
def summation(layer: Layer[Summation]) -> Kernel:
    shape = layer.inputs[0].shape
    axes = [axis for axis in sorted(layer.op.axes) if shape[axis] > 1] or [len(shape)]
    first, last = axes[0], axes[-1] + 1
    count = math.prod(shape[axis] for axis in layer.op.axes)
    require(math.prod(shape[first:last]) == count, "the axes are not neighbours")
    outer, inner = math.prod(shape[:first]), math.prod(shape[last:])
    if outer > 1 or count == 1:
        rows, columns = Slide(outer, outer), Slide(count, 1, count)
    else:
        rows, columns = (Slide(length, 1, length) for length in (shape[first], count // shape[first]))
    divisor = count if isinstance(layer.op, ReduceMeanParameters) else 1
    return _pool(layer, Geometry(rows, columns, inner, inner, layer.tiled), "sum", divisor)


def _pool(layer: Layer[Any], geometry: Geometry, kind: Kind, divisor: int = 0) -> Kernel:
    """A `divisor` of 0 averages however many elements each window finds."""
    (x,), (y,) = layer.inputs, layer.outputs
    require(x.size and y.size, "it is empty")
    pooling = _pooling(layer, geometry, kind, divisor)
    in_parts = layer.partial and geometry.pixels == 1 and not geometry.padded and geometry.rows.dilation == 1
    long = x.dtype.is_float and kind != "max" and pooling.taps > LONGEST_PLAIN
    # A global pool takes little time either way.
    small = layer.small_code and geometry.pixels == 1
    micro = None if in_parts or long or small else first_or_none(layer.cpu.microkernels.pool, pooling)
    function = _SOURCES.define(
        "pool.c.j2",
        "reduce" if kind == "sum" else f"{kind}_pool",
        [pooling.epilogue, *([micro.function] if micro else [])],
        ["math.h"] if x.dtype.is_float else [],
        geometry=geometry,
        pooling=pooling,
        micro=micro,
        lanes=1 if small else min(_LANES, geometry.channels),
        in_parts=in_parts,
        part=PART if long else None,
        x=x.type,
        element=c_type(x.dtype.numpy),
        result=c_type(y.dtype.numpy),
    )
    return Kernel(
        function,
        [TILE, x, y, SUMS],
        tiling=geometry.tiling(channelwise=True, reduces=Axis.ROWS if in_parts else None, sum_bytes=8 if long else 4),
        overlap=None if in_parts else Overlap(1),
        overread=_overread(geometry, micro.lanes) * x.dtype.numpy.itemsize if micro else 0,
        cost=y.size * _result_cost(pooling, micro),
    )


def _result_cost(pooling: Pooling, micro: PoolMicrokernel | None) -> float:
    """In cycles. In plain C, the channels that fill no set of lanes have a loop each."""
    channels, is_max = pooling.channels, pooling.kind == "max"
    alone = 1 if channels == 1 else channels % min(_LANES, channels) / channels
    tap = micro.cost if micro else (6 if is_max else 3.4) + 3 * alone
    finishing = 1.5 if is_max and not pooling.rescale else 4 if pooling.x.dtype.is_float else 12
    return pooling.taps * tap + finishing + 15 / channels


def _overread(geometry: Geometry, lanes: int) -> int:
    """The elements that may be loaded past the last channel. A tile may have any count of channels."""
    return lanes - 1 if geometry.tiled else -geometry.channels % lanes


def _pooling(layer: Layer[Any], geometry: Geometry, kind: Kind, divisor: int) -> Pooling:
    qrec, taps = qrec_of(layer.inputs, layer.outputs), geometry.rows.taps * geometry.columns.taps
    (x,), y, (low, high) = qrec.inputs, qrec.output, result_bounds(layer)
    rescale: Rescale | None = None
    common = 0
    if not x.dtype is y.dtype is FLOAT32:
        require(layer.op.has_integer_form(qrec), "it is neither float32 nor quantized throughout")
        require(y.dtype.bits <= 16 and taps << x.dtype.bits < 2**31, "its sums need more than 32 bits")
        rescale = layer.op.rescale(qrec)
        if kind == "average" and (common := layer.op.common_count(qrec) or 0) and divisor:
            kind = "sum"
    epilogue = _SOURCES.define(
        "pool_epilogue.c.j2",
        f"finish_{kind}",
        [] if x.dtype.is_float else [CLAMP, *([requantizer(rescale.rounding)] if rescale else [])],
        kind=kind,
        divisor=divisor,
        common=common,
        x=x,
        y=y,
        rescale=rescale,
        low=low if math.isfinite(low) else None,
        high=high if math.isfinite(high) else None,
        result=c_type(y.dtype.numpy),
    )
    return Pooling(kind, x, y, geometry.channels, taps, epilogue, divisor, rescale, low, high, common)
