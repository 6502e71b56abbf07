"""Partial sums of int8 on SMLAD. A word of weights has one position of four channels, and two are packed into pairs."""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.definitions import assembly
from graphrewrite.generators.c.microkernels.parts import PartialMicrokernel
from graphrewrite.generators.c.microkernels.records import BYTES, Records
from graphrewrite.generators.c.targets.cortex_m4.common import SOURCES, condition

_PARAMETERS = ("const int8_t *run", "const int8_t *w", "int32_t depth", "int32_t *sums")


def dual_mac_partial(records: Records) -> PartialMicrokernel:
    require(records.filters.element == np.int8 and records.encoding is BYTES, "it is not int8")
    require(records.channels == 4 and records.accumulator == np.int32, "a position's weights are not a word")
    products = assembly("add_products", _PARAMETERS, condition(), SOURCES.render("parts.S.j2"))
    function = SOURCES.define("parts.c.j2", "add_part", [products], products=products)
    return PartialMicrokernel(function, 2.1)
