"""Layers of int16 whose sums need more than 32 bits. They have so many products that finishing in C costs little."""

from typing import Any

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel
from graphrewrite.generators.c.microkernels.portable import c_types, dense_parameters, dense_twin
from graphrewrite.generators.c.microkernels.records import BYTES, Records, by_channel
from graphrewrite.generators.c.targets.cortex_m55.common import SOURCES, assemble

_CHANNELS = 4
"""The channels of a record are few, since each sum takes two core registers."""
_LANES = 8


def long_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    require(filters.element == np.int16 and filters.weight_bits <= 8, "it is not int16 by int8")
    long = np.dtype(np.int64)
    records = Records(filters, portable_epilogue(filters), _CHANNELS, _LANES, BYTES, by_channel, long)
    parameters = ["const int16_t *const *runs", "const int32_t *record", "int64_t *sums"]
    sums = assemble("dense_long.S.j2", "long_sums", parameters, filters=filters)
    twin = dense_twin(records, 1, groups)
    values: dict[str, Any] = {
        "records": records,
        "sums": sums,
        "twin": twin,
        "parameters": dense_parameters(records),
    }
    function = SOURCES.define("dense_long.c.j2", "dense_long", [sums, *twin.needs], **values, **c_types(records))
    cost = filters.runs * (filters.length / _LANES * 9.3 + 6) + _CHANNELS * (records.epilogue.cost + 8)
    return DenseMicrokernel(function, 1, _CHANNELS, records.pack(groups), records, cost)
