"""Chooses how a convolution or a fully connected layer goes through its pixels. `dense_nest` writes the loops."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

from attrs import evolve, frozen

from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, Sweep
from graphrewrite.generators.c.microkernels.table import Microkernels

Gather = Literal["taps", "rows", "patches", "shifted", "margined"]
"""What a run is, and how the microkernel gets one that is partly padding or not consecutive:

- taps: a tap's channels, which are read in place.
- rows: a row of the window, which is always consecutive and so read in place.
- patches: a row, which is copied to scratch tap by tap.
- shifted: a row, which is a nearby row of the input shifted in one piece, through a buffer on the stack. A tile
  that is narrower than a window, or has only some channels, is copied tap by tap.
- margined: the same, but its copy lies between two runs of padding, so that a pointer does the shifting.
"""

Walk = Literal["pixels", "blocks", "sweeps", "only_sweeps"]
"""How the windows are found:

- pixels: one by one.
- blocks: a whole block at once where it lies in one row and has no padding, and one by one elsewhere.
- sweeps: such blocks go to the microkernel many in a call, with no pointers.
- only_sweeps: all of them do, since no window has padding.
"""

SHORTEST_RUN = 8
"""With fewer channels than this, a run is a whole row of the window, even if it has to be copied together."""
_MOST_RUNS = 49
"""With more taps than this, a run is a whole row too, since a pointer to each tap would take too much stack."""
_LONGEST_SHIFTED = 32
"""The most elements that are shifted, since the buffer on the stack holds three times as many."""
_POINTER_SHARE = 300
"""Where a block takes more cycles than this for each pointer, the time to set pointers is negligible."""
_TEST_COST, _COPY_COST, _TAP_COPY_COST = 10, 30, 18
_TAPS_SHARE = 0.87
"""Short runs must be this much cheaper than copied rows, since they take more code."""
_SHORT_LOSS = 0.5
"""What a shorter block takes beyond its own pixels' share of a whole one, in pixels."""
_TOLERATED_WASTE = 0.05
"""The share of a call that may go on repeated pixels."""


@frozen(eq=False)
class DenseSchedule:
    geometry: Geometry
    filters: Filters
    """With a run for each tap or for each row, as `gather` says."""
    groups: int
    micro: DenseMicrokernel
    gather: Gather
    join_cost: float
    """Estimated cycles to add a residual to one result."""
    walk: Walk = "pixels"
    tails: tuple[int, ...] = ()
    """The counts of pixels at the end of a call that get a block of their own, not a whole one with repeats.

    Where all blocks are swept, nothing is repeated: any other count goes to the first of these, which is then 1.
    """

    @property
    def copies(self) -> bool:
        """Whether some runs are copied to scratch."""
        return self.gather not in ("taps", "rows")

    @property
    def sweep(self) -> Sweep | None:
        if self.walk not in ("sweeps", "only_sweeps"):
            return None
        geometry, rows, columns = self.geometry, self.geometry.rows, self.geometry.columns
        row, pixel = geometry.in_channels * (1 if geometry.turned else columns.inputs), geometry.in_channels
        taps = itertools.product(range(rows.taps), range(columns.taps if self.gather == "taps" else 1))
        runs = tuple(r * rows.dilation * row + t * columns.dilation * pixel for r, t in taps)
        return Sweep(runs, columns.stride * pixel, geometry.channels, geometry.channels // self.groups)

    @property
    def takes_any_count(self) -> bool:
        """Whether leftover pixels cost less than a whole block."""
        return bool(self.tails) or self.walk == "only_sweeps"

    @property
    def _pointer_cost(self) -> float:
        """For one pixel. A window that crosses an edge has each of its runs tested, and perhaps copied."""
        if self.walk == "only_sweeps":
            return 0
        geometry, runs = self.geometry, self.filters.runs
        if self.copies and not geometry.columns.dilation == self.groups == 1:
            return 12 + runs * (_COPY_COST + geometry.columns.taps * _TAP_COPY_COST)
        crossing = 1 - geometry.rows.share_inside * geometry.columns.share_inside
        return 12 + 3 * runs + crossing * runs * (_COPY_COST if self.copies else _TEST_COST)

    @property
    def pointing_cost(self) -> float:
        """What a block takes however few channels it computes."""
        return self.micro.call_cost + self.micro.pixels * self._pointer_cost

    @property
    def block_cost(self) -> float:
        micro = self.micro
        joining = micro.pixels * self.filters.channels * self.join_cost
        return len(micro.records) * micro.cost + self.groups * self.pointing_cost + joining

    def waits(self, flash: Flash) -> float:
        """The cycles that each block waits for its weights."""
        return flash.rereading(self.micro.records.nbytes // self.groups) * self.groups

    def cost(self, flash: Flash, call_pixels: int = 0) -> float:
        """Estimated cycles for the whole layer, in calls for so many pixels or else in one."""
        geometry, micro, waits = self.geometry, self.micro, self.waits(flash)
        by_rows = self.walk == "only_sweeps" and not geometry.flat
        line = geometry.columns.outputs if by_rows else call_pixels or geometry.pixels
        whole, left = divmod(line, micro.pixels)
        if not (left and self.takes_any_count):
            return geometry.pixels / line * math.ceil(line / micro.pixels) * (self.block_cost + waits)
        shorter = 1 if left in self.tails else left
        shares = whole + (left + shorter * _SHORT_LOSS) / micro.pixels
        return geometry.pixels / line * (shares * self.block_cost + (whole + shorter) * waits)


def choose_schedule(
    table: Microkernels, geometry: Geometry, filters: Filters, groups: int, join_cost: float, striped: bool
) -> DenseSchedule:
    """`filters` have a run for each tap. A `striped` layer may be called for as little as a row."""
    geometry = geometry.lying_down()

    def schedule(by_rows: bool) -> DenseSchedule:
        rows = filters.weights.reshape(filters.channels, geometry.rows.taps, -1)
        runs = evolve(filters, weights=rows) if by_rows else filters
        micro = table.dense_for(runs, geometry.pixels, groups)
        gather = _row_gather(geometry, runs, groups, micro) if by_rows else "taps"
        return _walked(DenseSchedule(geometry, runs, groups, micro, gather, join_cost), striped)

    if geometry.columns.taps == 1:
        return schedule(by_rows=False)
    if filters.runs > _MOST_RUNS or _rows_are_whole(geometry, groups):
        return schedule(by_rows=True)
    if filters.length >= SHORTEST_RUN or geometry.columns.dilation == groups == 1:
        return schedule(by_rows=filters.length < SHORTEST_RUN)
    # Rows that are never in one piece are always copied, which may cost more than short runs do.
    by_taps = schedule(by_rows=False)
    if by_taps.micro.copies_windows:
        return by_taps
    by_rows = schedule(by_rows=True)
    return by_taps if _pixel_cost(by_taps) < _TAPS_SHARE * _pixel_cost(by_rows) else by_rows


def _pixel_cost(schedule: DenseSchedule) -> float:
    return schedule.block_cost / schedule.micro.pixels


def with_other_blocks(schedule: DenseSchedule, striped: bool) -> Iterator[DenseSchedule]:
    """The schedule, and then the same with each of its microkernel's `others`."""
    yield schedule
    for micro in schedule.micro.others() if schedule.micro.others else ():
        yield _walked(evolve(schedule, micro=micro, walk="pixels"), striped)


def _walked(plain: DenseSchedule, striped: bool) -> DenseSchedule:
    if plain.filters.small_code:
        return plain
    walk = _walk(plain, striped)
    tails = _swept_tails if walk == "only_sweeps" else _tails
    return evolve(plain, walk=walk, tails=tails(plain.geometry, plain.micro, striped))


def _rows_are_whole(geometry: Geometry, groups: int) -> bool:
    """Whether every row of every window is consecutive in the input."""
    return geometry.columns.dilation == groups == 1 and not (geometry.columns.padded or geometry.tiled)


def _row_gather(geometry: Geometry, filters: Filters, groups: int, micro: DenseMicrokernel) -> Gather:
    if _rows_are_whole(geometry, groups):
        return "rows"
    columns = geometry.columns
    past_end = (columns.outputs - 1) * columns.stride - columns.padding + columns.taps - columns.inputs
    consecutive = columns.dilation == groups == 1 and not geometry.turned and (columns.padded or not geometry.tiled)
    near_a_whole_row = max(columns.padding, past_end) <= columns.taps <= columns.inputs
    if consecutive and near_a_whole_row and filters.length <= _LONGEST_SHIFTED:
        return "margined" if micro.margins and not geometry.tiled else "shifted"
    return "patches"


def _walk(plain: DenseSchedule, striped: bool) -> Walk:
    geometry, micro = plain.geometry, plain.micro
    wide = geometry.flat or geometry.columns.outputs > 2 * micro.pixels
    in_place = plain.gather == "taps" or geometry.columns.dilation == plain.groups == 1
    small = plain.block_cost < _POINTER_SHARE * (plain.filters.runs * micro.pixels + 8)
    blocks_pay = wide and in_place and small and micro.pixels > 1
    alone = not geometry.padded and plain.groups == 1
    evenly_spaced = plain.gather == "rows" or geometry.columns.taps == 1
    whole = not (geometry.tiled or geometry.sliced)
    can_sweep = micro.sweeping and whole and (not micro.sweeps_alone or (alone and evenly_spaced))
    # A stripe of one row has a short block anyway, and sweeps keep the pointers off the stack.
    by_the_row = striped and alone and micro.sweeps_any_count and geometry.columns.outputs >= micro.pixels
    if can_sweep and (blocks_pay or ((geometry.flat or by_the_row) and not plain.copies)):
        return "only_sweeps" if alone else "sweeps"
    return "blocks" if blocks_pay else "pixels"


def _swept_tails(geometry: Geometry, micro: DenseMicrokernel, striped: bool) -> tuple[int, ...]:
    columns = geometry.tiling().output.columns if geometry.flat else geometry.columns.outputs
    if not (left := columns % micro.pixels):
        return ()
    if not micro.sweeps_any_count:
        return (1,)
    if not geometry.flat:
        return (left,)
    # A call may have any number of rows, so single pixels are needed too.
    usual = columns if striped else geometry.pixels
    left = usual % micro.pixels
    return (1, left) if left > 1 and left > _TOLERATED_WASTE * usual else (1,)


def _tails(geometry: Geometry, micro: DenseMicrokernel, striped: bool) -> tuple[int, ...]:
    pixels, columns = micro.pixels, geometry.tiling().output.columns
    if micro.shorter is None or geometry.tiled:
        return ()
    if striped:
        counts, least = {rows * columns % pixels for rows in range(pixels)}, columns
    else:
        counts, least = {geometry.pixels % pixels}, geometry.pixels
    return tuple(sorted(count for count in counts if count and pixels - count > _TOLERATED_WASTE * least))
