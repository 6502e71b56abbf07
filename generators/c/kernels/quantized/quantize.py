"""From floats to 8 or 16 bits, with few divisions or none.

Where there is an FPU, one product settles all but the floats near a tie or out of range. Those are divided, unless the
tensor is large and of 8 bits. Then they need no FPU: a float's bits, less the sign, are ordered like its magnitude, so
a rough product finds the step to within one, and a table of the least magnitude that rounds to each step settles it.
"""

import math

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.types import FLOAT32, INT16, Array, QType
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import COUNT, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import helper_named
from graphrewrite.generators.c.kernels.general.scalars import nearest_step, number
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Flat, Overlap
from graphrewrite.ops.conversion import QuantizeParameters

_SOURCES = Sources(__file__)
_LEAST_SIZE = 32
_LEAST_TABULATED = 512
"""The fewest elements for which the table is worth its flash."""
_NEIGHBOURS = np.arange(-4, 5)


@kernel(QuantizeParameters, priority=1)
def quantize(layer: Layer[QuantizeParameters]) -> Kernel:
    (x,), (y,), qtype = layer.inputs, layer.outputs, layer.op.qtype
    require(x.dtype is FLOAT32 and qtype.axis is None and qtype.dtype.bits <= 16, "it is not from float32 to 16 bits")
    below, above = int(qtype.zero_point - qtype.dtype.min), int(qtype.dtype.max - qtype.zero_point)
    tabulated, fills_type = qtype.dtype.bits <= 8 and x.size >= _LEAST_TABULATED, below + above in (255, 65535)
    suits = tabulated or (fills_type and x.size >= _LEAST_SIZE)
    require(suits and 1e-30 < qtype.scale < 1e30, "neither a table nor a product suits it")
    tables = [_thresholds(qtype.scale, max(below, above) + 1, layer.op.rounds_to_even)] if tabulated else []
    fraction, exponent = math.frexp(1 / qtype.scale)
    fraction_bits = 23 - qtype.dtype.bits
    function = _SOURCES.define(
        "quantize.c.j2",
        "quantize",
        [*filter(None, map(helper_named, ["LIKELY", "in_register", *["nearest_step"] * (not tabulated)]))],
        result=c_type(y.dtype.numpy),
        zero_point=qtype.zero_point,
        below=below,
        above=above,
        thresholds=tables[0] if tables else None,
        divided=nearest_step("*x", qtype, number(qtype.scale), number(qtype.zero_point), layer.op.rounds_to_even),
        inverse=int(fraction * 2**30),
        exponent=exponent,
        bits=qtype.dtype.bits if fills_type else None,
        gain=np.float32(1 / qtype.scale),
        offset=np.float32(2**qtype.dtype.bits + below + 0.5 + 4 / 2**fraction_bits),
    )
    cost = x.size * (13 if qtype.dtype.bits <= 8 else 16)
    converting = Kernel(function, [x, y, COUNT, *tables], tiling=Flat(), overlap=Overlap(), cost=cost)
    return evolve(converting, method="thresholds") if tabulated else converting


def _thresholds(scale: float, count: int, ties_to_even: bool) -> Array:
    """Entry `n` is the bits of the least float that rounds to more than `n` steps."""
    below = np.arange(count)[:, None]
    candidates = (((below + 0.5) * scale).astype(np.float32).view(np.int32) + _NEIGHBOURS).astype(np.uint32)
    rounded = QType.of(INT16, scale).quantize(candidates.view(np.float32), ties_to_even=ties_to_even)
    return np.asarray(np.where(rounded > below, candidates, np.iinfo(np.uint32).max).min(axis=1))
