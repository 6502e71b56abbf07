"""Hybrid layers as sums of integers on SMLAD, which spares turning each weight into a float."""

import math

import numpy as np

from graphrewrite.generators.c.kernel import SCRATCH, Kernel, Layer
from graphrewrite.generators.c.kernels.general.routine import helper_named
from graphrewrite.generators.c.targets.cortex_m4.common import SOURCES
from graphrewrite.generators.c.tiling import Box, Overlap, Reach, Windowed
from graphrewrite.ops.hybrid import HybridProductParameters

_SUMS = 4
"""The rows times the channels of a block."""
_WORD = 4


def hybrid_product(layer: Layer[HybridProductParameters]) -> Kernel:
    (x, weights, *bias), (y,), rounding = layer.inputs, layer.outputs, layer.op.rounding
    channels, depth = weights.shape[0], weights.shape[-1]
    rows = math.prod(x.shape[rounding.axis : -1])
    height = min(rows, 2)
    width, words = _SUMS // height, -(-depth // _WORD)
    padded = np.pad(weights.array.reshape(channels, depth), ((0, -channels % width), (0, -depth % _WORD)))
    packed = padded.astype(np.int8).reshape(-1, width, words, _WORD).swapaxes(1, 2).ravel().view("<i4")
    scales = np.broadcast_to(weights.qtype.scales if weights.qtype else 1, channels)
    offsets = bias[0].type.real(bias[0].array) if bias else np.zeros(channels)
    function = SOURCES.define(
        "hybrid.c.j2",
        "hybrid",
        [*filter(None, map(helper_named, ("UNROLLED", "nearest_step")))],
        ["math.h"],
        asymmetric=rounding.asymmetric,
        grids=math.prod(x.shape[: rounding.axis]),
        rows=rows,
        depth=depth,
        channels=channels,
        height=height,
        width=width,
        words=words,
    )
    pixels = x.size // depth
    # A grid spans its rows, so they can't be cut. The windows only let the result overlap the input.
    whole = Windowed(Box(pixels, 1, depth), Box(pixels, 1, channels), Reach(), Reach(), splits=frozenset())
    return Kernel(
        function,
        [x, y, packed, np.stack([scales, offsets], axis=1).astype(np.float32), SCRATCH],
        scratch=2 * _WORD * words * height,
        tiling=None if layer.tiled else whole,
        overlap=None if layer.tiled else Overlap(),
        cost=35 * x.size + y.size * (10 + 2 * depth),
    )
