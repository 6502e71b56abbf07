"""Bilinear resizes of pictures, whose few channels leave the portable C too much to do for each pixel."""

from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernels.general.bilinear import Row
from graphrewrite.generators.c.microkernels.epilogue import nudge_rounds_away
from graphrewrite.generators.c.targets.cortex_m4.common import LARGEST_OFFSET, assemble

_MOST_CHANNELS = 4
_SHORT_BITS = 14
"""With no more bits, the product of a row's weight and a column's fits SMLAD."""


def paired_row(row: Row) -> Row:
    """An element and the one below it are packed into a pair."""
    require(row.channels <= _MOST_CHANNELS and row.ties, "it has many channels, or a new scale")
    require(row.down + _MOST_CHANNELS <= LARGEST_OFFSET, "its rows are too long for a load's offset")
    short, nudged = row.bits <= _SHORT_BITS, row.ties == "away" and nudge_rounds_away(255, row.bits, 32)
    function = assemble("bilinear.S.j2", row.function, row.parameters, row=row, short=short, nudged=nudged)
    return evolve(row, function=function, cost=(11 if short else 13) + 10 / row.channels)
