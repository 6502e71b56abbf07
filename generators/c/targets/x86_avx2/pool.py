"""Pools and means, a few vectors of channels at a time."""

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.pools import Pooling, PoolMicrokernel
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.x86_avx2 import vectors


def vector_pool(pooling: Pooling) -> PoolMicrokernel:
    x, y = pooling.x.dtype, pooling.y.dtype
    require({x.numpy.name, y.numpy.name} <= {*vectors.NARROW_TYPES, "float32"}, "it has no vectors of these types")
    require(pooling.channels >= vectors.LANES, "its channels fill no vector")
    store = vectors.store(y.numpy, y.min, y.max)
    function = vectors.SOURCES.define(
        "pool.c.j2",
        f"vector_{pooling.kind}",
        [vectors.WIDEN, store, pooling.epilogue],
        ["math.h"] if x.is_float else [],
        pooling=pooling,
        store=store,
        element=c_type(x.numpy),
        result=c_type(y.numpy),
    )
    return PoolMicrokernel(function, 3 / vectors.LANES)
