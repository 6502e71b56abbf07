"""How the cores share a tile, and the cycles that they take for it. The constants were fitted to the RTL."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Job, Loop
from graphrewrite.generators.c.kernels.nests.dense_schedule import SHORTEST_RUN
from graphrewrite.generators.c.kernels.tiled.views import Viewed
from graphrewrite.generators.c.tiling import Axis

Grid = NDArray[Any]
"""A number for each of many tilings. It has an axis for each decision, of length 1 if it doesn't depend on it."""

_CONFLICTS = 0.03
"""What eight or more cores lose at the banks of L1, as a share of their time."""
_PIXEL_CYCLES, _TAP_CYCLES, _BORDER_CYCLES, _BORDER_TAP_CYCLES = 18, 2, 40, 8
"""What a call spends to find a pixel's window, however few channels it computes, and what padding adds."""
_TAP_IN_PARTS_CYCLES = 80
"""To find a tap, which filters that arrive in parts do again for each record and each part."""
_TAPS_OF_A_ROW = 1.5
"""What a row of a window counts as, where it is found in one piece."""
_SPARED_FORK = 0.6
"""The share of a fork's cycles that goes on the loop over tiles and on a `tile_t`. One flat tile needs neither."""


class Sharing(NamedTuple):
    """The first axis of each grid is for one core, half of them and all."""

    ways: list[Grid]
    """Into how many shares a tile is cut, along each `Axis`."""
    share: list[Grid]
    """The size of the largest."""
    cycles: Grid
    """Of all tiles, without DMA."""


def ceil(numerator: Grid | int, denominator: Grid | int) -> Grid:
    return np.asarray(-(-numerator // denominator))


def rounded(number: Grid | int, multiple: int) -> Grid:
    return ceil(number, multiple) * multiple


def best_sharing(job: Job, chip: Chip, tile: Sequence[Grid]) -> Sharing:
    """`tile` has the step of each `Loop`."""
    counts = [ceil(size, step) for size, step in zip(job.sizes, tile, strict=True)]
    tiles = functools.reduce(np.multiply, counts)
    ways, shares = [], []
    for axis, grids in zip(Axis, _grids(chip.cores), strict=True):
        most = grids.T.reshape(*grids.T.shape, *[1] * tiles.ndim)
        granule, last = job.granules[axis], job.sizes[axis] - (counts[axis] - 1) * tile[axis]
        ways.append(np.minimum(most, ceil(tile[axis], granule) if axis in job.tiling.splits else 1))
        shares.append([np.minimum(ceil(each, granule * ways[-1]) * granule, each) for each in (tile[axis], last)])
    crowding = 1 + _CONFLICTS * np.minimum(ways[0] * ways[1] * ways[2] - 1, 7) / 7
    work = _kernel_cycles(job, counts, shares) + tiles * job.call.kernel.call_cost
    forks = tiles if job.call.windowed else tiles - _SPARED_FORK
    cycles = work * crowding * chip.cycles_per_instruction + forks * chip.fork_cycles
    best = cycles.argmin(axis=0)
    places, blank = np.arange(best.size).reshape(best.shape) + best * best.size, np.zeros(cycles.shape, int)

    def chosen(grid: Grid) -> Grid:
        return np.asarray((grid + blank).take(places))

    return Sharing(list(map(chosen, ways)), [chosen(share) for share, _ in shares], chosen(cycles))


@functools.cache
def _grids(cores: int) -> Grid:
    """The ways to lay out all, half or one of the cores: by axis, then by those three, then by way."""

    def of(count: int) -> list[tuple[int, int, int]]:
        divisors = [each for each in range(1, count + 1) if count % each == 0]
        pairs = itertools.product(reversed(divisors), repeat=2)
        return [(rows, columns, count // (rows * columns)) for rows, columns in pairs if count % (rows * columns) == 0]

    options = [of(count) for count in sorted({1, -(-cores // 2), cores})]
    most = max(map(len, options))
    return np.array([(each * most)[:most] for each in options]).transpose(2, 0, 1)


def _kernel_cycles(job: Job, counts: Sequence[Grid], shares: Sequence[Sequence[Grid]]) -> Grid:
    """On the busiest core, given its share along each axis of a whole tile and of the last."""
    repeats = [[count - 1, np.asarray(1)] for count in counts]
    rows, columns, channels = (list(zip(shares[axis], repeats[axis], strict=True)) for axis in Axis)
    block, record, whole = job.tiling.pixel_granule, job.tiling.channel_granule, job.tiling.output
    pixels = sum(m * n * rounded(height * width, block) for height, m in rows for width, n in columns)
    outputs = sum(count * rounded(share, record) for share, count in channels)
    per_output = job.call.cost / (rounded(whole.rows * whole.columns, block) * rounded(whole.channels, record))
    calls = counts[Loop.CHANNELS] * counts[Loop.DEPTH] * job.call.batches
    if not isinstance(job.tiling, Viewed):
        records = counts[Loop.ROWS] * counts[Loop.COLUMNS] * job.call.batches * outputs / record
        per_pixel = outputs * per_output + calls * _window_cycles(job, counts, shares)
        if job.tiling.reduces is Axis.CHANNELS:
            taps = job.call.macs / (whole.size * job.tiling.depth)
            per_pixel = per_pixel + outputs / record * counts[Loop.DEPTH] * taps * _TAP_IN_PARTS_CYCLES
        return np.asarray(pixels * per_pixel + records * job.tiling.record_cost)
    lines = sum(count * height for height, count in rows) * counts[Loop.COLUMNS] * job.call.batches
    per_pixel = outputs * per_output + calls * job.tiling.pixel_cost
    return np.asarray(pixels * per_pixel + lines * outputs * job.tiling.channel_cost)


def _window_cycles(job: Job, counts: Sequence[Grid], shares: Sequence[Sequence[Grid]]) -> Grid:
    """For a pixel of the busiest core, which is one at the border."""
    if not job.call.windowed:
        return np.zeros(())
    tiling = job.tiling
    reaches = tiling.rows, tiling.columns
    by_rows = not tiling.channelwise and tiling.input.channels < SHORTEST_RUN
    taps = min(tiling.rows.extent, 16) * min(tiling.columns.extent, _TAPS_OF_A_ROW if by_rows else 16)
    unpadded = np.ones(())
    for axis, reach in enumerate(reaches):
        (share, last), outputs = shares[axis], tiling.output[axis]
        before = -(-reach.padding // reach.stride)
        after = max(outputs - 1 - (tiling.input[axis] + reach.padding - reach.extent) // reach.stride, 0)
        padded = np.where((counts[axis] > 1) | (share == outputs), before + after, max(before, after))
        unpadded = unpadded * np.maximum(1 - padded / ((counts[axis] - 1) * share + last), 0)
    return np.asarray(
        _PIXEL_CYCLES + _TAP_CYCLES * taps + (1 - unpadded) * (_BORDER_CYCLES + _BORDER_TAP_CYCLES * taps)
    )
