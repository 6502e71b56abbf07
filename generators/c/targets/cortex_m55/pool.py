"""Pools and means, with a channel in each lane."""

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.interface import balanced
from graphrewrite.generators.c.microkernels.pools import Pooling, PoolMicrokernel
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.cortex_m55.common import SOURCES, VECTOR, assemble, condition

_MOST_VECTORS = 4


def vector_pool(pooling: Pooling) -> PoolMicrokernel:
    x, y = pooling.x.dtype, pooling.y.dtype
    require(x.numpy == y.numpy and x.numpy.name in ("int8", "int16", "float32"), "its types differ or are unsigned")
    if pooling.kind == "average" and not x.is_float:
        # The error of the count's reciprocal must tip no average that isn't clamped, unless it is a tie.
        require(pooling.taps**2 << 8 * y.numpy.itemsize < 2**30, "its window is too large")
    element, size = c_type(x.numpy), x.numpy.itemsize
    lane = size if pooling.kind == "max" and pooling.rescale is None else 4
    lanes = VECTOR // lane
    vectors = balanced(-(-pooling.channels // lanes), _MOST_VECTORS)
    parameters = [f"const {element} *corner", f"{element} *results", "int32_t channels", "const int32_t *window"]
    shape = {"size": size, "lane": lane, "vectors": vectors}
    reduce = assemble("pool.S.j2", f"{pooling.kind}_of_lanes", parameters, x.is_float, pooling=pooling, **shape)
    names = {"reduce": reduce.name, "condition": condition(x.is_float).name, "element": element}
    function = SOURCES.define("pool.c.j2", f"vector_{pooling.kind}", [reduce], pooling=pooling, **names)
    return PoolMicrokernel(function, 2.5 / lanes, vectors * lanes, all_or_none=True)
