"""From floats to 8 bits without a division, and with no need of an FPU.

A float's bits, less the sign, are ordered like its magnitude. A rough product finds the step to within one, and a table
of the least magnitude that rounds to each step settles it. Where there is an FPU, one product settles all but the
floats near a tie or out of range.
"""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.types import FLOAT32, INT16, Array, QType
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import COUNT, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import helper_named
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Flat, Overlap
from graphrewrite.ops.conversion import QuantizeParameters

_SOURCES = Sources(__file__)
_LEAST_SIZE = 512
"""The fewest elements for which the table is worth its flash."""
_NEIGHBOURS = np.arange(-4, 5)


@kernel(QuantizeParameters, priority=1)
def quantize(layer: Layer[QuantizeParameters]) -> Kernel:
    (x,), (y,), qtype = layer.inputs, layer.outputs, layer.op.qtype
    require(x.dtype is FLOAT32 and qtype.axis is None and qtype.dtype.bits <= 8, "it is not from float32 to 8 bits")
    require(x.size >= _LEAST_SIZE and 1e-30 < qtype.scale < 1e30, "a table doesn't suit it")
    below, above = int(qtype.zero_point - qtype.dtype.min), int(qtype.dtype.max - qtype.zero_point)
    thresholds = _thresholds(qtype.scale, max(below, above) + 1, layer.op.rounds_to_even)
    fraction, exponent = math.frexp(1 / qtype.scale)
    function = _SOURCES.define(
        "quantize.c.j2",
        "quantize",
        [*filter(None, map(helper_named, ("LIKELY", "in_register")))],
        result=c_type(y.dtype.numpy),
        zero_point=qtype.zero_point,
        below=below,
        above=above,
        thresholds=thresholds,
        inverse=int(fraction * 2**30),
        exponent=exponent,
        gain=np.float32(1 / qtype.scale),
        offset=np.float32(256 + below + 0.5 + 4 / 2**15),
    )
    return Kernel(function, [x, y, COUNT, thresholds], tiling=Flat(), overlap=Overlap(), cost=22 * x.size)


def _thresholds(scale: float, count: int, ties_to_even: bool) -> Array:
    """Entry `n` is the bits of the least float that rounds to more than `n` steps."""
    below = np.arange(count)[:, None]
    candidates = (((below + 0.5) * scale).astype(np.float32).view(np.int32) + _NEIGHBOURS).astype(np.uint32)
    rounded = QType.of(INT16, scale).quantize(candidates.view(np.float32), ties_to_even=ties_to_even)
    return np.asarray(np.where(rounded > below, candidates, np.iinfo(np.uint32).max).min(axis=1))
