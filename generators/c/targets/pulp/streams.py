"""Pools and adds. They are C around a few instructions, since their loops have branches or call an epilogue."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.pools import Pooling, PoolMicrokernel
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.pulp.common import INSTRUCTIONS, SOURCES


def pool(pooling: Pooling) -> PoolMicrokernel:
    require(pooling.x.dtype.numpy == np.int8, "it is not int8")
    needs, result = [INSTRUCTIONS, pooling.epilogue], c_type(pooling.y.dtype.numpy)
    function = SOURCES.define("pool.c.j2", f"{pooling.kind}_of_four", needs, pooling=pooling, result=result)
    return PoolMicrokernel(function, 1.2 if pooling.kind == "max" else 2)


def add(wanted: Sum) -> StreamMicrokernel:
    fit = wanted.fit
    require(fit and fit.unwanted is None, "no plain linear form gives its results")
    function = SOURCES.define("add.c.j2", "add_streams", [INSTRUCTIONS, wanted.of_elements], sum=wanted)
    return StreamMicrokernel(function, wanted.cost + 3)
