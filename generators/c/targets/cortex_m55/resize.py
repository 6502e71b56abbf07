"""Bilinear resizes, a vector of a pixel's channels at a time. Grey pictures gather four pixels into a vector."""

from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernels.general.bilinear import Row
from graphrewrite.generators.c.targets.cortex_m55.common import VECTOR, assemble

_SHORT_BITS = 7
"""With no more bits in the weights, sums fit 16 bits."""


def vector_row(row: Row) -> Row:
    require(row.ties, "it has a new scale")
    lane = 2 if row.bits <= _SHORT_BITS and row.channels > 1 else 4
    vectors, unused = -(-row.channels * lane // VECTOR), -row.channels % (VECTOR // lane)
    function = assemble("bilinear.S.j2", row.function, row.parameters, row=row, lane=lane, vectors=vectors)
    if row.channels == 1:
        return evolve(row, function=function, cost=11)
    return evolve(row, function=function, cost=(12 + 16 * vectors) / row.channels, overread=unused * (vectors == 1))
