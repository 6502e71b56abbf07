"""Depthwise convolutions, a channel at a time. The sums of a span wait in the high registers, which can only add."""

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Line, Span, balanced
from graphrewrite.generators.c.microkernels.portable import depthwise_parameters
from graphrewrite.generators.c.microkernels.records import BYTES, Records
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.targets.cortex_m0plus.common import EPILOGUE_CYCLES, around_sums

_MOST_PIXELS = 5
_WIDEST = 31
"""The most taps in a row, since a load's offset reaches no further, and a branch little further."""


def spanning_depthwise(filters: Filters, line: Line) -> DepthwiseMicrokernel:
    require(filters.weight_bits <= 8 and filters.sums_fit(32), "the weights are no bytes, or the sums no words")
    require(filters.length <= _WIDEST, "the window is too wide")
    records = Records(filters, portable_epilogue(filters), 1, filters.length, BYTES)
    pixels = balanced(line.columns, _MOST_PIXELS)
    arguments = [f"const {c_type(filters.element)} **rows", "const int32_t *record", "int32_t channel"]

    def function(span: Span) -> Definition:
        stem = f"{filters.runs}x{filters.length}_by_{span.pixels}"
        parameters = depthwise_parameters(records)
        return around_sums("depthwise", stem, records, parameters, arguments, line=line, span=span, pixels=span.pixels)

    per_row = filters.length * (5 * pixels + 4) + 10
    cost = (filters.runs * per_row + 50) / pixels + EPILOGUE_CYCLES
    return DepthwiseMicrokernel(function, pixels, 1, records.pack(), cost)
