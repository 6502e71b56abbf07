"""Picks a layer's tile, loop order, buffers and split among cores, by evaluating a cost model on a grid of them all."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Extent, Job, Loop, Operand, Role, innermost_first
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.program import Tensor
from graphrewrite.generators.c.tiling import Axis, Box, Reach

Grid = NDArray[Any]

_MOST_TILES = 4096
_SINGLE_BUFFERED = ((), (Role.IN,), (Role.RECORDS,), tuple(Role))
"""The choices of operands that go without a second buffer. Their transfers then overlap nothing, but tiles grow."""
# These were fitted to the simulated cluster.
_CONFLICTS = 0.06
"""What eight or more cores lose at the banks of L1, as a share of their time."""
_CONTENTION = 0.05
"""The share of a transfer's time that the cores lose even when it is overlapped, as both use the same banks."""
_PIXEL_CYCLES, _TAP_CYCLES, _BORDER_CYCLES, _BORDER_TAP_CYCLES = 20, 2, 40, 8
"""What a call spends to find a pixel's window, however few channels it computes, and what padding adds."""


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
    if extent.reach == Reach() and extent.size * extent.multiplier >= outputs:
        return length // extent.multiplier, outputs // extent.multiplier
    spans = [extent.span(start, min(start + length, outputs)) for start in range(0, outputs, length)]
    return max(last - first for first, last in spans), sum(last - first for first, last in spans)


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


def _look_up(keys: Grid, function: Callable[[int], Any]) -> Grid:
    """`function` of each key. A function that gives pairs adds a leading axis."""
    values = np.array([function(key) for key in keys.ravel().tolist()])
    return values.T.reshape(values.shape[1:] + keys.shape)


def _ceil(numerator: Grid | int, denominator: Grid | int) -> Grid:
    return np.asarray(-(-numerator // denominator))


def _rounded(number: Grid | int, multiple: int) -> Grid:
    return _ceil(number, multiple) * multiple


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
            *lengths, _lengths(tiling.depth, tiling.depth_granule, ()), [1], [0, 1], range(len(_SINGLE_BUFFERED))
        )
        self._channels_outermost = order == 1
        self._counts = [_ceil(size, step) for size, step in zip(job.sizes, self._tile, strict=True)]
        self._tiles = functools.reduce(np.multiply, self._counts)
        self._ways, self._share, self._compute = self._best_shares()
        self._transfers = [self._transfers_of(operand) for operand in job.operands]
        self._totals: dict[tuple[bool, ...], tuple[Grid, Grid]] = {}

    def least_bytes(self) -> int:
        return int(self._total(self._moved(()))[0].min())

    def cycles(self, capacity: int, resident: Collection[Tensor]) -> float:
        """The time of the best tiling within `capacity`, given the tensors that are in L1 already."""
        size, cycles = self._total(self._moved(resident))
        return float(cycles.min(where=size <= capacity, initial=math.inf))

    def best(self, capacity: int, resident: Collection[Tensor]) -> Tiling:
        moved = self._moved(resident)
        size, cycles = self._total(moved)
        point = np.unravel_index(np.where(size <= capacity, cycles, math.inf).argmin(), cycles.shape)

        def at(grid: Grid) -> int:
            return int(np.broadcast_to(grid, cycles.shape)[point])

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

    def _moved(self, resident: Collection[Tensor]) -> tuple[bool, ...]:
        return tuple(not (operand.port and operand.port.tensor in resident) for operand in self.job.operands)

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

    def _best_shares(self) -> tuple[list[Grid], list[Grid], Grid]:
        """The best grid of each count of cores, the largest share in it, and the cycles of all tiles without DMA.

        The count of cores becomes the first axis of the whole grid.
        """
        job, depth = self.job, self._tile[0].ndim
        ways, shares = [], []
        for axis in Axis:
            most = _grids(self._chip.cores)[axis].T.reshape(-1, _grids(self._chip.cores).shape[1], *[1] * depth)
            granule, tile = job.granules[axis], self._tile[axis]
            last = job.sizes[axis] - (self._counts[axis] - 1) * tile
            ways.append(np.minimum(most, _ceil(tile, granule) if axis in job.tiling.splits else 1))
            shares.append([np.minimum(_ceil(each, granule * ways[-1]) * granule, each) for each in (tile, last)])
        crowding = 1 + _CONFLICTS * np.minimum(ways[0] * ways[1] * ways[2] - 1, 7) / 7
        cycles = self._kernel_cycles(shares) * crowding * self._chip.cycles_per_instruction
        best = cycles.argmin(axis=0)[None]

        def chosen(grid: Grid) -> Grid:
            return np.asarray(np.take_along_axis(np.broadcast_to(grid, cycles.shape), best, axis=0)[0])

        compute = chosen(cycles) + self._tiles * self._chip.fork_cycles
        return list(map(chosen, ways)), [chosen(share) for share, _ in shares], compute

    def _kernel_cycles(self, shares: list[list[Grid]]) -> Grid:
        """On the busiest core, given its share along each axis of a whole tile and of the last."""
        tiling, call = self.job.tiling, self.job.call
        rows, columns, channels = (list(zip(shares[axis], (self._counts[axis] - 1, 1), strict=True)) for axis in Axis)
        block, record, whole = tiling.pixel_granule, tiling.channel_granule, tiling.output
        pixels = sum(m * n * _rounded(height * width, block) for height, m in rows for width, n in columns)
        outputs = sum(count * _rounded(share, record) for share, count in channels)
        per_output = call.cost / (_rounded(whole.rows * whole.columns, block) * _rounded(whole.channels, record))
        calls_per_pixel = self._counts[Loop.CHANNELS] * self._counts[Loop.DEPTH] * call.batches
        finding = calls_per_pixel * self._window_cycles()
        return np.asarray(pixels * (outputs * per_output + finding) + self._tiles * call.kernel.call_cost)

    def _window_cycles(self) -> float:
        tiling = self.job.call.windowed
        if tiling is None:
            return 0
        reaches = tiling.rows, tiling.columns
        taps = math.prod(min(reach.extent, 16) for reach in reaches)
        inner = 1.0
        for reach, outputs, inputs in zip(reaches, tiling.output, tiling.input, strict=False):
            first = -(-reach.padding // reach.stride)
            stop = min((inputs + reach.padding - reach.extent) // reach.stride + 1, outputs)
            inner *= max(stop - first, 0) / outputs
        return _PIXEL_CYCLES + _TAP_CYCLES * taps + (1 - inner) * (_BORDER_CYCLES + _BORDER_TAP_CYCLES * taps)

    def _transfers_of(self, operand: Operand) -> _Transfers:
        chip, nothing = self._chip, np.zeros((), int)
        if operand.role is Role.PRIVATE:
            size = self._sums_bytes() if operand.source is Slot.SUMS else np.asarray(operand.item)
            cores = functools.reduce(np.multiply, self._ways)
            return _Transfers(_rounded(size, self._alignment), cores, nothing, nothing, nothing, nothing)
        size, per_pass, commands, lines = self._records() if operand.role is Role.RECORDS else self._box(operand)
        loops = self.job.loops_of(operand)
        loads = np.where(self._channels_outermost, self._loads(loops, True), self._loads(loops, False))
        traffic = per_pass * (loads // functools.reduce(np.multiply, [self._counts[loop] for loop in loops], 1))
        overhead = commands * chip.dma_setup_cycles + lines * chip.dma_line_cycles
        cycles = loads * overhead + traffic / chip.dma_bytes_per_cycle
        single = np.array([operand.role in roles for roles in _SINGLE_BUFFERED])[self._buffering] | (loads == 1)
        exposed = np.where(single, cycles, cycles / loads)
        return _Transfers(_rounded(size, self._alignment), 2 - single, traffic, cycles, exposed, loads * commands)

    def _loads(self, loops: Collection[Loop], channels_outermost: bool) -> Grid:
        """An operand moves at each step of the innermost loop that changes it, and of all loops outside that."""
        loads, changed = np.asarray(1), np.asarray(False)
        for loop in innermost_first(channels_outermost):
            changed = changed | ((loop in loops) & (self._counts[loop] > 1))
            loads = loads * np.where(changed, self._counts[loop], 1)
        return loads

    def _sums_bytes(self) -> Grid:
        (rows, columns, channels), tiling = self._share, self.job.tiling
        return np.asarray(rows * columns * _rounded(channels, tiling.channel_granule) * tiling.sum_bytes)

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
        images = self.job.call.batches if operand.per_image else 1
        everything = all_rows * all_columns * all_channels * operand.item * images
        return rows * columns * channels * operand.item, everything, commands, lines

    def _records(self) -> tuple[Grid, Grid, Grid, Grid]:
        job, depth = self.job, self._tile[Loop.DEPTH]
        parts = self._counts[Loop.DEPTH] if job.tiling.reduces is Axis.CHANNELS else np.asarray(1)
        record = _look_up(depth, job.record_bytes)
        last_record = _look_up(job.tiling.depth - (self._counts[Loop.DEPTH] - 1) * depth, job.record_bytes)
        size = _ceil(self._tile[Loop.CHANNELS], job.tiling.channel_granule) * record
        return size, len(job.weights) * ((parts - 1) * record + last_record), np.asarray(1), np.asarray(1)
