"""Convolutions and fully connected layers in RV32IM assembly, with two pixels in each multiplication.

Two pixels' 8-bit inputs share a word, 16 bits apart. Each half of `word * weight + next_word * next_weight` then holds
one pixel's two products, so four MACs take two multiplications and five additions or shifts. One register sums
these words as they are, another their upper halves, and the lower sum is what the first has beyond the second.
"""

import math

import numpy as np
from attrs import frozen

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.definitions import Sources, assembly, assembly_condition
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue, shifting_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel
from graphrewrite.generators.c.microkernels.portable import dense_parameters, dense_twin
from graphrewrite.generators.c.microkernels.records import ENCODINGS, Records
from graphrewrite.generators.c.source import Definition

_SOURCES = Sources(__file__)
_CONDITION = assembly_condition(
    "USE_RV32_ASSEMBLY",
    "defined(__riscv) && __riscv_xlen == 32",
    {
        "!defined(__riscv_mul)": "-march lacks the M extension",
        "defined(__riscv_32e)": "-march=rv32e has too few registers",
    },
)
_MOST_PIXELS = 4
_MOST_SUMS = 16
_LONGEST_LOOP = 280
"""The most instructions in a loop, which take about 1 KB."""
_REGISTERS = (*(f"a{n}" for n in range(8)), *(f"t{n}" for n in range(7)), "ra", *(f"s{n}" for n in range(12)))
_FIRST_SAVED = _REGISTERS.index("ra")
_WORKING = 12


@frozen
class _Tile:
    pixels: int
    channels: int
    paired: bool
    copies: bool
    """Whether the inputs are gathered in scratch first."""

    @property
    def sums(self) -> list[tuple[str, ...]]:
        starts = range(_WORKING, _WORKING + self.pixels * self.channels, self.pixels)
        return [_REGISTERS[start : start + self.pixels] for start in starts]

    @property
    def saved(self) -> tuple[str, ...]:
        return _REGISTERS[_FIRST_SAVED : _WORKING + self.pixels * self.channels]

    @property
    def position_cost(self) -> float:
        outputs = self.pixels * self.channels
        return self.channels + (1.75 * outputs + self.pixels / 2 if self.paired else 2 * outputs + self.pixels)

    def record_cost(self, depth: int) -> float:
        return depth * self.position_cost + 10 * self.pixels * self.channels + 8 * self.channels + 20

    def call_cost(self, depth: int) -> float:
        return 40 + 2.7 * depth * self.pixels * self.copies

    def pixel_cost(self, channels: int, depth: int) -> float:
        records = math.ceil(channels / self.channels)
        return (records * self.record_cost(depth) + self.call_cost(depth)) / self.pixels


def paired_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    require(shifting_epilogue(filters), "the epilogue needs more than one multiplication")
    group_channels, depth = filters.channels // groups, filters.runs * filters.length
    pairs = filters.element == np.int8 and filters.weight_bits <= 8

    def tile_of(count: int, channels: int) -> _Tile:
        return _Tile(count, channels, pairs and count % 2 == 0, count * filters.runs > 1)

    counts = range(1, min(pixels, _MOST_PIXELS) + 1)
    tiles = [tile_of(count, channels) for count in counts for channels in range(1, _MOST_SUMS // count + 1)]
    tile = min(tiles, key=lambda tile: tile.pixel_cost(group_channels, depth))
    records = Records(filters, portable_epilogue(filters), tile.channels, 1, ENCODINGS[filters.weight_bits])

    def function(count: int) -> Definition:
        return _assemble(records, tile_of(count, tile.channels), groups)

    return DenseMicrokernel(
        function(tile.pixels),
        tile.pixels,
        tile.channels,
        records.pack(groups),
        records,
        cost=tile.record_cost(depth),
        call_cost=tile.call_cost(depth),
        scratch=2 * depth * tile.pixels * tile.copies,
        shorter=function,
    )


def _assemble(records: Records, tile: _Tile, groups: int) -> Definition:
    filters = records.filters
    listing = _SOURCES.render(
        "dense.S.j2",
        records=records,
        tile=tile,
        depth=filters.runs * filters.length,
        unrolled=2 if filters.small_code else min(max(int(_LONGEST_LOOP / tile.position_cost) // 2 * 2, 2), 16),
        last_channels=filters.channels // groups % tile.channels,
    )
    return assembly(dense_twin(records, tile.pixels, groups), dense_parameters(records), _CONDITION, listing)
