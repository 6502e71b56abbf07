"""Picks a layer's tile, loop order, buffers and split among cores, by evaluating a cost model on a grid of them all."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Extent, Job, Loop, Operand, Resident, Role, innermost_first
from graphrewrite.generators.c.cluster.sharing import Grid, best_sharing, ceil, rounded
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.tiling import Axis, Box

_MOST_TILES = 4096
_SINGLE_BUFFERED = ((), (Role.IN,), (Role.RECORDS,), tuple(Role))
"""The choices of operands that go without a second buffer. Their transfers then overlap nothing, but tiles grow."""
_CONTENTION = 0.05
"""The share of a transfer's time that the cores lose even when it is overlapped, as both use the same banks."""


@frozen(slots=False)
class Tiling:
    job: Job
    tile: tuple[int, ...]
    """The step of each `Loop`."""
    channels_outermost: bool
    """Whether the weights stay while the tile crosses the image. Otherwise the input stays while channels change."""
    ways: Box
    """The cores share a tile as a grid of so many rows, columns and channels."""
    buffers: list[tuple[int, int]]
    """For each operand, the size and number of its buffers in L1."""
    traffic: int
    cycles: float

    @property
    def loops(self) -> list[Loop]:
        """Those that have more than one step, innermost first."""
        return [loop for loop in innermost_first(self.channels_outermost) if self.tile[loop] < self.job.sizes[loop]]

    @property
    def tiles(self) -> int:
        return math.prod(-(-size // step) for size, step in zip(self.job.sizes, self.tile, strict=True))

    @property
    def workspace_bytes(self) -> int:
        return sum(size * count for size, count in self.buffers)

    @functools.cached_property
    def constants(self) -> dict[Operand, NDArray[Any]]:
        """The operands that are known at compile time, with their data as DMA reads it."""
        known = {operand: operand.data for operand in self.job.operands}
        for operand in known:
            if operand.role is Role.RECORDS:
                known[operand] = np.concatenate([part.ravel() for part in self.job.parts(self.tile[Loop.DEPTH])])
        return {operand: data for operand, data in known.items() if data is not None}


class _Transfers(NamedTuple):
    """One operand, at each point of the grid."""

    size: Grid
    buffers: Grid
    traffic: Grid
    cycles: Grid
    """For which the DMA is busy."""
    exposed: Grid
    """The part of those that nothing overlaps: with two buffers, the first load or the last store."""
    commands: Grid


def _lengths(size: int, granule: int, shares: Collection[int]) -> list[int]:
    """Tile lengths that cut `size` about evenly, or have a count of granules in `shares`."""
    granules = -(-size // granule)
    counts = {round(1.4**power) for power in range(int(math.log(min(granules, _MOST_TILES), 1.4)) + 2)}
    lengths = {-(-granules // count) for count in counts} | set(shares)
    return sorted({min(length * granule, size) for length in lengths})


@functools.lru_cache(maxsize=4096)
def _spans(extent: Extent, outputs: int, length: int) -> tuple[int, int]:
    """The most elements that a tile needs along an axis, and how many all tiles need together."""
    if extent.is_plain(outputs):
        return length // extent.multiplier, outputs // extent.multiplier
    spans = [extent.span(start, min(start + length, outputs)) for start in range(0, outputs, length)]
    return max(last - first for first, last in spans), sum(last - first for first, last in spans)


def _look_up(keys: Grid, function: Callable[[int], Any]) -> Grid:
    """`function` of each key. A function that gives pairs adds a leading axis."""
    values = np.array([function(key) for key in keys.ravel().tolist()])
    return values.T.reshape(values.shape[1:] + keys.shape)


class Solver:
    """All ways to tile one job. Each attribute has an axis per decision, of length 1 if it doesn't depend on it."""

    def __init__(self, job: Job, chip: Chip, alignment: int) -> None:
        self.job, self._chip, self._alignment = job, chip, alignment
        tiling, cores = job.tiling, chip.cores
        blocks = [cores * tiling.pixel_granule * count for count in (1, 2, 3, 4, 6)]
        shares = [cores, 2 * cores], [cores, *blocks], [cores, 2 * cores]
        lengths = [
            _lengths(size, job.granules[axis], shares[axis]) if axis in tiling.splits else [size]
            for axis, size in zip(Axis, tiling.output, strict=True)
        ]
        *self._tile, order, self._buffering = np.ix_(
            *lengths,
            _lengths(tiling.depth, tiling.depth_granule, ()),
            [1],
            [0, 1],
            range(len(_SINGLE_BUFFERED)),
        )
        self._channels_outermost = order == 1
        self._counts = [ceil(size, step) for size, step in zip(job.sizes, self._tile, strict=True)]
        self._tiles = functools.reduce(np.multiply, self._counts)
        self._ways, self._share, self._compute = best_sharing(job, chip, self._tile)
        self._transfers = [self._transfers_of(operand) for operand in job.operands]
        self._totals: dict[tuple[bool, ...], tuple[Grid, Grid]] = {}

    def least_bytes(self) -> int:
        return int(self._total(self._moved(()))[0].min())

    def cycles(self, capacity: int, resident: Resident) -> float:
        """The time of the best tiling within `capacity`, given the tensors that are in L1 already."""
        size, cycles = self._total(self._moved(resident))
        return float(cycles.min(where=size <= capacity, initial=math.inf))

    def best(self, capacity: int, resident: Resident) -> Tiling:
        moved = self._moved(resident)
        size, cycles = self._total(moved)
        point = tuple(map(int, np.unravel_index(np.where(size <= capacity, cycles, math.inf).argmin(), cycles.shape)))

        def at(grid: Grid) -> int:
            """Indexing by hand is far quicker than broadcasting."""
            places = zip(point[len(point) - grid.ndim :], grid.shape, strict=True)
            return int(grid.item(*[place if length > 1 else 0 for place, length in places]))

        transfers = list(zip(self._transfers, moved, strict=True))
        return Tiling(
            self.job,
            tuple(map(at, self._tile)),
            bool(at(self._channels_outermost)),
            Box(*map(at, self._ways)),
            [(at(each.size), at(each.buffers)) if moves else (0, 0) for each, moves in transfers],
            sum(at(each.traffic) for each, moves in transfers if moves),
            float(cycles[point]),
        )

    def _moved(self, resident: Resident) -> tuple[bool, ...]:
        return tuple(not operand.is_in(resident) for operand in self.job.operands)

    def _total(self, moved: tuple[bool, ...]) -> tuple[Grid, Grid]:
        if moved not in self._totals:
            transfers = [each for each, moves in zip(self._transfers, moved, strict=True) if moves]
            size = sum((each.size * each.buffers for each in transfers), np.zeros((), int))
            exposed = sum(each.exposed for each in transfers)
            overlapped = sum(each.cycles for each in transfers) - exposed
            busy = self._compute + self._chip.dma_setup_cycles * sum(each.commands for each in transfers)
            cycles = exposed + np.maximum(busy + _CONTENTION * overlapped, overlapped + busy / self._tiles)
            size, cycles, *_ = np.broadcast_arrays(size, cycles, self._channels_outermost, self._buffering)
            self._totals[moved] = size, cycles
        return self._totals[moved]

    def _transfers_of(self, operand: Operand) -> _Transfers:
        chip, nothing = self._chip, np.zeros((), int)
        if operand.role is Role.PRIVATE:
            size = self._sums_bytes() if operand.source is Slot.SUMS else np.asarray(operand.item)
            cores = functools.reduce(np.multiply, self._ways)
            return _Transfers(rounded(size, self._alignment), cores, nothing, nothing, nothing, nothing)
        size, per_pass, commands, lines = self._records() if operand.role is Role.RECORDS else self._box(operand)
        loops = self.job.loops_of(operand)
        loads = np.where(self._channels_outermost, self._loads(loops, True), self._loads(loops, False))
        traffic = per_pass * (loads // math.prod(self._counts[loop] for loop in loops))
        overhead = commands * chip.dma_setup_cycles + lines * chip.dma_line_cycles
        cycles = loads * overhead + traffic / chip.dma_bytes_per_cycle
        single = np.array([operand.role in roles for roles in _SINGLE_BUFFERED])[self._buffering] | (loads == 1)
        exposed = np.where(single, cycles, cycles / loads)
        return _Transfers(rounded(size, self._alignment), 2 - single, traffic, cycles, exposed, loads * commands)

    def _loads(self, loops: Collection[Loop], channels_outermost: bool) -> Grid:
        """An operand moves at each step of the innermost loop that changes it, and of all loops outside that."""
        loads, changed = np.asarray(1), np.asarray(False)
        for loop in innermost_first(channels_outermost):
            changed = changed | ((loop in loops) & (self._counts[loop] > 1))
            loads = loads * np.where(changed, self._counts[loop], 1)
        return loads

    def _sums_bytes(self) -> Grid:
        (rows, columns, channels), tiling = self._share, self.job.tiling
        return np.asarray(rows * columns * rounded(channels, tiling.channel_granule) * tiling.sum_bytes)

    def _box(self, operand: Operand) -> tuple[Grid, Grid, Grid, Grid]:
        """The bytes of the largest box and of all boxes together, and the commands and lines that move one."""
        spans = [
            np.array([extent.size, extent.size])
            if extent.follows is None
            else _look_up(self._tile[extent.follows], functools.partial(_spans, extent, self.job.sizes[extent.follows]))
            for extent in operand.extents
        ]
        (rows, all_rows), (columns, all_columns), (channels, all_channels) = spans
        whole_row, whole_pixel = columns == operand.extents[1].size, channels == operand.extents[2].size
        commands = np.where(whole_row | whole_pixel, 1, rows)
        lines = np.where(whole_pixel, np.where(whole_row, 1, rows), rows * columns)
        images = self.job.call.batches if Loop.IMAGES in self.job.loops_of(operand) else 1
        everything = all_rows * all_columns * all_channels * operand.item * images
        return rows * columns * channels * operand.item, everything, commands, lines

    def _records(self) -> tuple[Grid, Grid, Grid, Grid]:
        job, depth = self.job, self._tile[Loop.DEPTH]
        parts = self._counts[Loop.DEPTH] if job.tiling.reduces is Axis.CHANNELS else np.asarray(1)
        record = _look_up(depth, job.record_bytes)
        last_record = _look_up(job.tiling.depth - (self._counts[Loop.DEPTH] - 1) * depth, job.record_bytes)
        size = ceil(self._tile[Loop.CHANNELS], job.tiling.channel_granule) * record
        return size, len(job.weights) * ((parts - 1) * record + last_record), np.asarray(1), np.asarray(1)
