"""Convolutions and fully connected layers on SMLAD.

SMLAD multiplies a pair of inputs by an operand: the pair of one channel's weights for them. Several pixels are widened
to 16 bits once, into scratch, and then share every operand. A lone pixel is widened as it is read, and is shared by
up to eight channels instead.
"""

import functools
from collections.abc import Iterable

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, Sweep
from graphrewrite.generators.c.microkernels.portable import dense_parameters, dense_twin, portable_dense, sweeping_twin
from graphrewrite.generators.c.microkernels.records import Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m4.common import (
    LARGEST_OFFSET,
    SOURCES,
    StagedEpilogue,
    assemble,
    longest_loop,
    quickest_epilogue,
    refetching,
)
from graphrewrite.generators.c.targets.cortex_m4.tiles import STEP, Tile, Unrolling, formats

_SHAPES = ((3, 2), (2, 4), (2, 2))
"""The pixels and channels whose sums leave enough registers. 2 by 4 loads least, but reads the weights most often."""
_TALLEST = (4, 2)
"""It reads the weights least often, for a third more scratch. Its inputs are loaded in halves."""
_LONE_WIDTHS = (8, 6, 4, 2)
_LONG_FLOAT_RUN = 16
"""In a shorter run, the code for an odd last position would evict the loop too often."""
_NEST_BYTES = 256
"""The code that a loop nest runs between two calls, roughly."""
_SMALL_LOOP = 128
"""The bytes of code for products where flash is short."""
_LEFTOVER_PAIRS = 4
"""How far the loop of a block of leftover pixels is unrolled, which seldom runs."""


@frozen
class _Plan:
    """A tile, and what it costs on one layer."""

    filters: Filters
    epilogue: StagedEpilogue
    groups: int
    pixels: int
    flash: Flash
    tile: Tile

    @property
    def pairs(self) -> int:
        return self.filters.runs * -(-self.filters.length // 2)

    @property
    def records(self) -> int:
        """For each group."""
        return -(-self.filters.channels // self.groups // self.tile.channels)

    @property
    def blocks(self) -> int:
        return -(-self.pixels // self.tile.pixels)

    @property
    def finishing(self) -> float:
        """The cycles of a record that don't go on products. Each has about four bytes of code."""
        tile = self.tile
        return tile.pixels * tile.channels * (self.epilogue.cost + tile.stored.decoding) + 3.5 * tile.channels + 12

    @property
    def widening(self) -> float:
        return self.tile.pixels * (2.9 * self.pairs + 3 * self.filters.runs) if self.tile.widens else 0

    def unrolling(self, nest_bytes: int) -> tuple[Unrolling, float]:
        """The quickest, and the cycles of a block with it, apart from the wait for weights.

        The loop over records must fit the cache. A longer loop may be worth fetching all that is around it again.
        """
        room = _SMALL_LOOP if self.filters.small_code else longest_loop(self.flash) - int(4 * self.finishing)
        around = nest_bytes + 80 + (60 * self.tile.pixels if self.tile.widens else 0)
        again = (1 - 1 / self.blocks) * refetching(self.flash, longest_loop(self.flash) + around)
        options = [
            (self.tile.unrolling(self.pairs, room - around), 0.0),
            (self.tile.unrolling(self.pairs, room), again),
        ]
        costs = [
            (each, self.records * (self.tile.cycles(each) + self.finishing) + self.widening + waits)
            for each, waits in options
        ]
        return min(costs, key=lambda option: option[1])

    def layer_cost(self) -> float:
        record = self.tile.channels * (self.pairs * self.tile.stored.encoding.bits // 4 + 12)
        waits = self.flash.rereading(self.records * record)
        whole, left = divmod(self.pixels, self.tile.pixels)
        shares = whole + (left and (left + 0.5) / self.tile.pixels)
        return shares * (self.unrolling(_NEST_BYTES // 2)[1] + 30) + self.blocks * waits


def dual_mac_dense(
    flash: Flash, filters: Filters, pixels: int, groups: int, dual_issue: bool = False
) -> DenseMicrokernel:
    filters, epilogue = quickest_epilogue(filters)
    widens = not (pixels == filters.runs == 1 and filters.length % STEP == 0)
    shapes = [(1, width) for width in _LONE_WIDTHS] if pixels == 1 else [each for each in _SHAPES if each[0] <= pixels]

    def quickest(shapes: Iterable[tuple[int, int]]) -> _Plan:
        bytes_in = filters.element == np.int8
        tiles = [
            Tile(height, width, stored, widens, bytes_in)
            for height, width in shapes
            for stored in formats(filters, width if height == 1 and not dual_issue else 0)
        ]
        return min((_Plan(filters, epilogue, groups, pixels, flash, tile) for tile in tiles), key=_Plan.layer_cost)

    plan = quickest(shapes)
    if pixels < _TALLEST[0] or not flash.wait_states:
        return _microkernel(plan)
    in_bytes = all(stored.encoding.bits == 8 for stored in formats(filters))
    others = [shape for shape in (*_SHAPES[:2], *[_TALLEST] * in_bytes) if shape[0] != plan.tile.pixels]
    return evolve(_microkernel(plan), others=lambda: (_microkernel(quickest([shape])) for shape in others))


def _microkernel(plan: _Plan) -> DenseMicrokernel:
    filters, groups, tile = plan.filters, plan.groups, plan.tile
    records = Records(filters, plan.epilogue, tile.channels, STEP, tile.stored.encoding, tile.order)

    def function(sweep: Sweep | None, count: int) -> Definition:
        own = evolve(plan, tile=evolve(tile, pixels=count))
        unrolling, _ = own.unrolling(0 if sweep else _NEST_BYTES)
        # A sweep has a block of several leftover pixels only where they are much of each call.
        if count < tile.pixels and not (sweep and count > 1):
            unrolling = own.tile.unrolling(plan.pairs, own.tile.size(_LEFTOVER_PAIRS + 2))
        twin = dense_twin(records, count, groups, copies=tile.widens)
        return assemble(
            "dense.S.j2",
            sweeping_twin(twin, records, sweep, count) if sweep else twin,
            dense_parameters(records, sweeping=sweep is not None),
            records=records,
            tile=own.tile,
            pairs=plan.pairs,
            unrolling=unrolling,
            sweep=sweep,
            last_channels=filters.channels // groups % tile.channels,
        )

    within_reach = (tile.pixels - 1) * filters.channels * filters.result.itemsize <= LARGEST_OFFSET
    return DenseMicrokernel(
        Definition.deferred(lambda: function(None, tile.pixels)),
        tile.pixels,
        tile.channels,
        records.pack(groups),
        records,
        cost=(plan.unrolling(_NEST_BYTES // 2)[1] - plan.widening) / plan.records,
        call_cost=30 + plan.widening,
        scratch=4 * plan.pairs * tile.pixels if tile.widens else 0,
        shorter=functools.partial(function, None),
        sweeping=function if plan.pixels > 1 and within_reach else None,
        sweeps_alone=True,
        sweeps_any_count=True,
        widens_windows=tile.widens,
    )


def float_dense(flash: Flash, filters: Filters, pixels: int, groups: int, dual_issue: bool = False) -> DenseMicrokernel:
    """Plain C, with a tile that fills the FPU's 32 registers. Four steps of it would overflow a cache of 1 KB."""
    require(filters.rescale is None, "the layer is quantized")
    product = None if dual_issue else Definition("float_product", SOURCES.render("float_product.c.j2"))
    short_and_odd = filters.length % 2 and filters.length < _LONG_FLOAT_RUN and pixels > 1
    step = 4 if longest_loop(flash) > 1024 else 1 if short_and_odd else 2
    return portable_dense(filters, pixels, groups, 4, step, product)
