"""Pools of int8, four channels to a register."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.pools import Pooling, PoolMicrokernel
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.cortex_m4.common import SOURCES, condition

_MOST_SUMMED = 256
"""The most bytes whose sum is sure to fit a halfword."""


def packed_pool(pooling: Pooling) -> PoolMicrokernel:
    require(pooling.x.dtype.numpy == np.int8 and pooling.channels >= 4, "it has no word of int8 channels")
    require(pooling.kind == "max" or pooling.taps <= _MOST_SUMMED, "its sums need more than 16 bits")
    words = 2 if -pooling.channels % 8 < 4 and pooling.channels >= 8 else 1
    function = SOURCES.define(
        "pool.c.j2",
        f"packed_{pooling.kind}",
        [condition(), pooling.epilogue],
        pooling=pooling,
        words=words,
        result=c_type(pooling.y.dtype.numpy),
    )
    unaligned = 0.35 if pooling.channels % 4 else 0
    return PoolMicrokernel(function, (0.75 if pooling.kind == "max" else 1.05) + 0.7 / words + unaligned)
