"""Picks a layer's tile, loop order and split among cores, by evaluating a cost model on a grid of all of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Job, Operand, Role
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.program import Tensor
from graphrewrite.generators.c.tiling import Axis, Box, Reach

Grid = NDArray[Any]

_CONTENTION = 0.5
"""The share of a transfer's time that the cores lose even when it is overlapped, as both use the same L1 banks."""
_MOST_TILES = 4096


@frozen(slots=False)
class Tiling:
    job: Job
    tile: Box
    depth: int
    channels_outermost: bool
    """Whether the weights stay while the tile crosses the image. Otherwise the input stays while channels change."""
    cores: int
    shared_axis: Axis
    """Along which the cores share a tile."""
    buffers: list[tuple[int, int]]
    """For each operand, the size and number of its buffers in L1."""
    tiles: int
    traffic: int
    cycles: float

    @property
    def workspace_bytes(self) -> int:
        return sum(size * count for size, count in self.buffers)

    @functools.cached_property
    def constants(self) -> dict[Operand, NDArray[Any]]:
        """The operands that are known at compile time, with their data as DMA reads it."""
        known = {operand: operand.data for operand in self.job.operands}
        for operand in known:
            if operand.role is Role.RECORDS:
                known[operand] = np.concatenate([part.ravel() for part in self.job.parts(self.depth)])
        return {operand: data for operand, data in known.items() if data is not None}


class _Transfers(NamedTuple):
    """One operand, at each point of the grid."""

    size: Grid
    buffers: Grid
    traffic: Grid
    cycles: Grid
    exposed: Grid
    """The time of the first load or the last store, which nothing overlaps."""


def _lengths(size: int, granule: int, cores: int, splittable: bool) -> list[int]:
    """Tile lengths that cut `size` about evenly, or give each core a whole number of granules."""
    if not splittable:
        return [size]
    granules = -(-size // granule)
    counts = {round(1.5**power) for power in range(int(math.log(min(granules, _MOST_TILES), 1.5)) + 2)}
    lengths = {-(-granules // count) for count in counts} | {cores, 2 * cores}
    return sorted({min(length * granule, size) for length in lengths})


@functools.lru_cache(maxsize=4096)
def _spans(reach: Reach, outputs: int, inputs: int, length: int) -> tuple[int, int]:
    """The most inputs that a tile reads along an axis, and how many all tiles read together."""
    if reach == Reach():
        return length, outputs
    spans = [reach.inputs(start, min(start + length, outputs), inputs) for start in range(0, outputs, length)]
    return max(last - first for first, last in spans), sum(last - first for first, last in spans)


def _look_up(keys: Grid, function: Any) -> Grid:
    """`function` of each key. A function that gives pairs adds a leading axis."""
    values = np.array([function(key) for key in keys.ravel().tolist()])
    return values.T.reshape(values.shape[1:] + keys.shape)


def _ceil(numerator: Grid | int, denominator: Grid | int) -> Grid:
    return np.asarray(-(-numerator // denominator))


class Solver:
    """All ways to tile one job. Each attribute has an axis per decision, of length 1 if it doesn't depend on it."""

    def __init__(self, job: Job, chip: Chip, alignment: int) -> None:
        self.job, self._chip, self._alignment = job, chip, alignment
        tiling = job.tiling
        multiplier = tiling.output.channels // tiling.input.channels if tiling.channelwise else 1
        self._granules = Box(1, 1, math.lcm(tiling.channel_granule, multiplier))
        lengths = [
            _lengths(tiling.output[axis], self._granules[axis], chip.cores, axis in tiling.splits) for axis in Axis
        ]
        *self._tile, self._depth, order, self._cores = np.ix_(
            *lengths,
            _lengths(job.depth, tiling.depth_granule, 1, splittable=True),
            [0, 1],
            sorted({1, -(-chip.cores // 2), chip.cores}),
        )
        self._channels_outermost = order == 1
        self._counts = [_ceil(tiling.output[axis], self._tile[axis]) for axis in Axis]
        self._places = self._counts[Axis.ROWS] * self._counts[Axis.COLUMNS]
        self._parts = _ceil(job.depth, self._depth)
        self._tiles = self._places * self._counts[Axis.CHANNELS] * self._parts
        by_axis = np.stack(np.broadcast_arrays(*(self._kernel_instructions(axis) for axis in Axis)))
        self._shared_axis = by_axis.argmin(axis=0)
        self._compute = by_axis.min(axis=0) * chip.cycles_per_instruction + self._tiles * chip.fork_cycles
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
            Box(*map(at, self._tile)),
            at(self._depth),
            bool(at(self._channels_outermost)),
            at(self._cores),
            Axis(at(self._shared_axis)),
            [(at(each.size), at(each.buffers)) if moves else (0, 0) for each, moves in transfers],
            at(self._tiles) * self.job.call.batches,
            sum(at(each.traffic) for each, moves in transfers if moves) * self.job.call.batches,
            float(cycles[point]),
        )

    def _moved(self, resident: Collection[Tensor]) -> tuple[bool, ...]:
        return tuple(not (operand.port and operand.port.tensor in resident) for operand in self.job.operands)

    def _total(self, moved: tuple[bool, ...]) -> tuple[Grid, Grid]:
        if moved not in self._totals:
            transfers = [each for each, moves in zip(self._transfers, moved, strict=True) if moves]
            size = sum((each.size * each.buffers for each in transfers), np.zeros((), int))
            dma, exposed = sum(each.cycles for each in transfers), sum(each.exposed for each in transfers)
            cycles = np.maximum(self._compute + exposed + _CONTENTION * (dma - exposed), dma) * self.job.call.batches
            size, cycles, _ = np.broadcast_arrays(size, cycles, self._channels_outermost)
            self._totals[moved] = size, cycles
        return self._totals[moved]

    def _kernel_instructions(self, shared: Axis) -> Grid:
        """The cost on the busiest core, if the cores share each tile along one axis."""
        tiling, call = self.job.tiling, self.job.call
        if shared not in tiling.splits:
            return np.asarray(math.inf if tiling.splits else call.cost)
        granule, tile, count = self._granules[shared], self._tile[shared], self._counts[shared]
        share = np.minimum(_ceil(tile, granule * self._cores) * granule, tile)
        last = tiling.output[shared] - (count - 1) * tile
        fraction = ((count - 1) * share + np.minimum(_ceil(last, granule * self._cores) * granule, last)) / (
            tiling.output[shared]
        )
        rows, columns = (share if axis is shared else self._tile[axis] for axis in (Axis.ROWS, Axis.COLUMNS))
        waste = _ceil(rows * columns, tiling.pixel_granule) * tiling.pixel_granule / (rows * columns)
        # A kernel gathers each window once per call, however few channels it computes from it.
        window = 0 if tiling.channelwise else tiling.rows.extent * tiling.columns.extent * tiling.input.channels
        gathering = min(2 * window * tiling.output.rows * tiling.output.columns, call.cost / call.batches / 2)
        regathering = gathering * self._counts[Axis.CHANNELS] * (1 if shared is Axis.CHANNELS else fraction)
        work = (call.cost / call.batches - gathering) * fraction * waste
        return np.asarray(work + regathering + self._tiles * call.kernel.call_cost)

    def _transfers_of(self, operand: Operand) -> _Transfers:
        if operand.role is Role.PRIVATE:
            nothing = np.zeros((), int)
            size = self._sums_bytes() if operand.source is Slot.SUMS else np.asarray(operand.item)
            return _Transfers(self._padded(size), self._cores, nothing, nothing, nothing)
        shapes = {Role.WINDOW: self._window, Role.ALIGNED: self._aligned, Role.RECORDS: self._records}
        (rows, columns, run), (whole_row, whole_run), loads, traffic = shapes.get(operand.role, self._whole)(operand)
        commands = np.where(whole_row | whole_run, 1, rows)
        lines = np.where(whole_run, np.where(whole_row, 1, rows), rows * columns)
        chip = self._chip
        overhead = commands * chip.dma_setup_cycles + lines * chip.dma_line_cycles
        cycles = loads * overhead + traffic / chip.dma_bytes_per_cycle
        return _Transfers(self._padded(rows * columns * run), np.minimum(loads, 2), traffic, cycles, cycles / loads)

    def _padded(self, size: Grid) -> Grid:
        return _ceil(size, self._alignment) * self._alignment

    def _sums_bytes(self) -> Grid:
        rows, columns, channels = self._tile
        granule = self.job.tiling.channel_granule
        return np.asarray(rows * columns * _ceil(channels, granule) * granule * self.job.tiling.sum_bytes)

    def _window(self, operand: Operand) -> _Shape:
        tiling = self.job.tiling
        source, target = tiling.input, tiling.output
        rows, all_rows = _look_up(self._tile[0], functools.partial(_spans, tiling.rows, target.rows, source.rows))
        columns, all_columns = _look_up(
            self._tile[1], functools.partial(_spans, tiling.columns, target.columns, source.columns)
        )
        channels = np.asarray(source.channels)
        if tiling.reduces is Axis.ROWS:
            rows, all_rows = self._depth, np.asarray(tiling.depth)
        if tiling.reduces is Axis.CHANNELS:
            channels = self._depth
        groups = self._counts[Axis.CHANNELS]
        reread = (self._parts > 1) | (self._channels_outermost & (self._places > 1))
        passes = np.where(reread, groups, 1)
        loads = self._places * self._parts * passes
        if tiling.channelwise:
            channels, passes, loads = self._tile[2] * source.channels // target.channels, np.asarray(1), self._tiles
        traffic = all_rows * all_columns * source.channels * operand.item * passes
        whole = (columns == source.columns, channels == source.channels)
        return (rows, columns, channels * operand.item), whole, loads, traffic

    def _aligned(self, operand: Operand) -> _Shape:
        (rows, columns, channels), target = self._tile, self.job.tiling.output
        whole = (columns == target.columns, channels == target.channels)
        loads = self._places * self._counts[Axis.CHANNELS]
        return (rows, columns, channels * operand.item), whole, loads, np.asarray(target.size * operand.item)

    def _records(self, _: Operand) -> _Shape:
        job, groups = self.job, self._counts[Axis.CHANNELS]
        parts = self._parts if job.tiling.reduces is Axis.CHANNELS else np.asarray(1)
        record = _look_up(self._depth, job.record_bytes)
        last_record = _look_up(job.depth - (self._parts - 1) * self._depth, job.record_bytes)
        passes = np.where((parts > 1) | (~self._channels_outermost & (groups > 1)), self._places, 1)
        size = _ceil(self._tile[2], job.tiling.channel_granule) * record
        traffic = len(job.weights) * ((parts - 1) * record + last_record) * passes
        return (_ONE, _ONE, size), (_YES, _YES), groups * parts * passes, traffic

    def _whole(self, operand: Operand) -> _Shape:
        size = np.asarray(operand.item)
        return (_ONE, _ONE, size), (_YES, _YES), _ONE, size


_Shape = tuple[tuple[Grid, Grid, Grid], tuple[Grid, Grid], Grid, Grid]
"""The largest box (rows, columns, bytes); whether it has all columns and all bytes; transfers; bytes in all."""
_ONE, _YES = np.asarray(1), np.asarray(True)
