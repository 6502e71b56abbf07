"""Groups of layers that run in stripes, so that the tensors between them never leave L1.

A stripe is some rows of the last layer's output. Each layer before it computes the rows that the next one reads, so
rows that two stripes share are computed twice. All the group's weights stay in L1 meanwhile.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Extent, Job, Loop, Operand, Resident, Role
from graphrewrite.generators.c.cluster.sharing import best_sharing
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.kernels.tiled.views import Viewed
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.tiling import Axis, Box

_HEIGHTS_TRIED = 4

Rows = tuple[int, int]
"""A start and a stop."""


class Stage(NamedTuple):
    job: Job
    rows: int
    """Of its output."""
    reads: Extent
    """The rows of its input that those read."""
    fed: Operand | None
    """The operand that the stage before computes."""

    @property
    def loop(self) -> Loop:
        """What a stripe cuts. A pointwise layer has all its pixels in one row."""
        return Loop.COLUMNS if self.job.sizes[Loop.ROWS] < self.rows else Loop.ROWS

    @property
    def scale(self) -> int:
        """The steps of `loop` in a row."""
        return self.job.sizes[self.loop] // self.rows


@frozen
class Stripes:
    stages: Sequence[Stage]
    tilings: Sequence[Tiling]
    """A stage's tile is its tallest part of a stripe. It has no buffer for the operand that it is fed."""
    height: int

    @property
    def cycles(self) -> float:
        return sum(tiling.cycles for tiling in self.tilings)

    @property
    def traffic(self) -> int:
        return sum(tiling.traffic for tiling in self.tilings)


def stage_of(job: Job, before: Stage | None) -> Stage | None:
    """None unless the job can be cut into rows, and reads those of `before` as its own."""
    call, windowed = job.call, job.call.windowed
    plain = call.kernel.tiling and job.tiling.reduces is None and not isinstance(job.tiling, Viewed)
    if not plain or call.batches > 1 or len(call.outputs) > 1:
        return None
    readers = [each for each in job.operands if before and each.port and each.port.tensor is before.job.call.outputs[0]]
    if windowed:
        reads = Extent(windowed.input.rows, Loop.ROWS, windowed.rows)
        stage = Stage(job, windowed.output.rows, reads, next(iter(readers), None))
        fits = Axis.ROWS in windowed.splits and [each.role for each in readers] == [Role.IN] * bool(before)
        return stage if fits and (before is None or before.rows == reads.size) else None
    if before is None or [each.role for each in readers] != [Role.BESIDE] or job.sizes[Loop.ROWS] % before.rows:
        return None
    return Stage(job, before.rows, Extent(before.rows, Loop.ROWS), readers[0])


class Striper:
    def __init__(self, chip: Chip, alignment: int, resident: Resident) -> None:
        self._chip, self._alignment, self._resident = chip, alignment, resident

    def fastest(self, stages: Sequence[Stage], capacity: int) -> Stripes | None:
        """Among the tallest stripes that fit."""
        rows = stages[-1].rows
        heights = sorted({-(-rows // count) for count in range(2, rows + 1)})
        # Taller stripes take more room, so the search ends at the first that doesn't fit.
        fitting = list(itertools.takewhile(lambda height: self._bytes(stages, height) <= capacity, heights))
        options = (self._stripes(stages, height) for height in fitting[-_HEIGHTS_TRIED:])
        return min(filter(None, options), key=lambda stripes: stripes.cycles, default=None)

    def _bytes(self, stages: Sequence[Stage], height: int) -> int:
        tallest = []
        for stage in reversed(stages):
            tallest.append((stage, height))
            height = _most_read(stage.reads, height)
        return sum(size * count for each in tallest for size, count in self._buffers(*each, self._chip.cores))

    def _buffers(self, stage: Stage, height: int, cores: int) -> Iterator[tuple[int, int]]:
        for operand in stage.job.operands:
            if operand is stage.fed or operand.is_in(self._resident):
                yield 0, 0
                continue
            lengths = (
                _most_read(extent, height * stage.scale) if extent.follows is stage.loop else extent.size
                for extent in operand.extents
            )
            size = stage.job.weights.nbytes if operand.role is Role.RECORDS else operand.item * math.prod(lengths)
            yield round_up(size, self._alignment), cores if operand.role is Role.PRIVATE else 1

    def _stripes(self, stages: Sequence[Stage], height: int) -> Stripes | None:
        bands = [(start, min(start + height, stages[-1].rows)) for start in range(0, stages[-1].rows, height)]
        tilings: list[Tiling] = []
        for stage in reversed(stages):
            if any(start == stop for start, stop in bands):  # A stripe reads nothing but padding.
                return None
            tilings.insert(0, self._tiling(stage, bands, stage is stages[-1]))
            bands = [stage.reads.span(*band) for band in bands]
        return Stripes(stages, tilings, height)

    def _tiling(self, stage: Stage, bands: Sequence[Rows], last: bool) -> Tiling:
        job, chip = stage.job, self._chip
        heights = [stop - start for start, stop in bands]
        tile = [max(heights) * stage.scale if loop is stage.loop else job.sizes[loop] for loop in Loop]
        sharing = best_sharing(job, chip, [np.array([step]) for step in tile])
        fastest = sharing.cycles.argmin()
        ways = Box(*(int(each.flat[fastest]) for each in sharing.ways))
        buffers = list(self._buffers(stage, max(heights), ways.size))
        cycles = float(sharing.cycles.min()) * max(sum(heights) / stage.rows, 1)
        traffic = 0
        for operand, (size, _) in zip(job.operands, buffers, strict=True):
            if size and operand.role is not Role.PRIVATE and (last or not operand.written):
                moves = _moves(stage, operand, bands)
                traffic += sum(moves)
                # The other stages hide the rest of an operand's transfers.
                cycles += 2 * chip.dma_setup_cycles * len(moves) + moves[0] / chip.dma_bytes_per_cycle
        cycles = max(cycles, traffic / chip.dma_bytes_per_cycle)
        return Tiling(job, tuple(tile), False, ways, buffers, traffic, cycles)


def _most_read(extent: Extent, outputs: int) -> int:
    return min((outputs - 1) * extent.reach.stride + extent.reach.extent, extent.size)


def _moves(stage: Stage, operand: Operand, bands: Sequence[Rows]) -> list[int]:
    """The bytes of each of its transfers."""
    job, loop, scale = stage.job, stage.loop, stage.scale
    if operand.role is Role.RECORDS:
        return [job.weights.nbytes]

    def length(extent: Extent, band: Rows) -> int:
        if extent.follows is None:
            return extent.size
        cut = extent.follows is loop
        first, last = extent.span(*((row * scale for row in band) if cut else (0, job.sizes[extent.follows])))
        return last - first

    changes = loop in job.loops_of(operand)
    return [
        operand.item * math.prod(length(each, band) for each in operand.extents)
        for band in bands[: None if changes else 1]
    ]
