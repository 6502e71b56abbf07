"""Float convolutions and fully connected layers on VFMA, which multiplies four channels' weights by one input."""

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, balanced
from graphrewrite.generators.c.microkernels.portable import dense_encoding, dense_parameters, dense_twin
from graphrewrite.generators.c.microkernels.records import Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m55.common import assemble

_LANES = 4
_MOST_PIXELS = 4


def float_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    require(filters.rescale is None, "the layer is quantized")
    records = Records(filters, portable_epilogue(filters), _LANES, _LANES, dense_encoding(filters, pixels))
    pixels = balanced(pixels, _MOST_PIXELS)

    def function(count: int) -> Definition:
        values = {"records": records, "pixels": count, "last_channels": filters.channels // groups % _LANES}
        twin = dense_twin(records, count, groups)
        return assemble("dense_float.S.j2", twin, dense_parameters(records), True, **values)

    cost = filters.runs * (filters.length * 1.25 * (pixels + 1) + 5) + 4 * pixels + 8
    packed = records.pack(groups)
    return DenseMicrokernel(function(pixels), pixels, _LANES, packed, records, cost, shorter=function)
