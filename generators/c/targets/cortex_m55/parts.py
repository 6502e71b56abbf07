"""Partial sums of int8. VLD4 sorts the weights of sixteen positions by channel."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.parts import PartialMicrokernel
from graphrewrite.generators.c.microkernels.records import BYTES, Records
from graphrewrite.generators.c.targets.cortex_m55.common import SOURCES, assemble


def vector_partial(records: Records) -> PartialMicrokernel:
    require(records.filters.element == np.int8 and records.encoding is BYTES, "it is not int8")
    require(records.channels in (1, 2, 4) and records.accumulator == np.int32, "no load sorts its records")
    parameters = ["const int8_t *run", "const int8_t *w", "int32_t vectors", "int32_t *sums"]
    products = assemble("parts.S.j2", "add_products", parameters, channels=records.channels)
    return PartialMicrokernel(SOURCES.define("parts.c.j2", "add_part", [products], products=products), 0.3)
