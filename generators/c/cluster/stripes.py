"""Groups of layers that run in stripes, so that the tensors between them never leave L1.

A stripe is some rows of the last layer's output. Each layer before it computes the rows that the next one reads, so
rows that two stripes share are computed twice. All the group's weights stay in L1 meanwhile.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator, Sequence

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


@frozen(slots=False)
class Stage:
    job: Job
    rows: int
    """Of its output."""
    reads: Extent
    """The rows of its input that those read."""
    fed: Operand | None
    """The operand that the stage before computes."""

    @functools.cached_property
    def loop(self) -> Loop:
        """What a stripe cuts. A pointwise layer has all its pixels in one row."""
        return Loop.COLUMNS if self.job.sizes[Loop.ROWS] < self.rows else Loop.ROWS

    @functools.cached_property
    def scale(self) -> int:
        """The steps of `loop` in a row."""
        return self.job.sizes[self.loop] // self.rows

    @functools.cached_property
    def slices(self) -> list[tuple[int, Extent | None]]:
        """For each operand: the axis that a stripe cuts, after the bytes of one step along it or else of all."""
        return list(map(self._slice, self.job.operands))

    def _slice(self, operand: Operand) -> tuple[int, Extent | None]:
        if operand.role is Role.RECORDS:
            return self.job.weights.nbytes, None
        cut = next((extent for extent in operand.extents if extent.follows is self.loop), None)
        return operand.image_bytes // (cut.size if cut else 1), cut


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
    def __init__(self, chip: Chip, alignment: int) -> None:
        self.chip, self._alignment = chip, alignment
        self._sharings: dict[tuple[Job, int], list[list[float]]] = {}

    def fastest(self, stages: Sequence[Stage], capacity: int, resident: Resident) -> Stripes | None:
        """Among the tallest stripes that fit."""
        rows = stages[-1].rows
        heights = sorted({-(-rows // count) for count in range(2, rows + 1)})
        # Taller stripes take more room.
        fitting = bisect.bisect_right(heights, capacity, key=lambda height: self._bytes(stages, height, resident))
        options = (self._stripes(stages, height, resident) for height in heights[:fitting][-_HEIGHTS_TRIED:])
        return min(filter(None, options), key=lambda stripes: stripes.cycles, default=None)

    def _bytes(self, stages: Sequence[Stage], height: int, resident: Resident) -> int:
        total = 0
        for stage in reversed(stages):
            total += sum(size * count for size, count in self._buffers(stage, height, self.chip.cores, resident))
            height = _most_read(stage.reads, height)
        return total

    def _buffers(self, stage: Stage, height: int, cores: int, resident: Resident) -> Iterator[tuple[int, int]]:
        for operand, (size, cut) in zip(stage.job.operands, stage.slices, strict=True):
            if operand is stage.fed or operand.is_in(resident):
                yield 0, 0
            else:
                size *= _most_read(cut, height * stage.scale) if cut else 1
                yield round_up(size, self._alignment), cores if operand.role is Role.PRIVATE else 1

    def _stripes(self, stages: Sequence[Stage], height: int, resident: Resident) -> Stripes | None:
        bands = [(start, min(start + height, stages[-1].rows)) for start in range(0, stages[-1].rows, height)]
        tilings: list[Tiling] = []
        for stage in reversed(stages):
            if any(start == stop for start, stop in bands):  # A stripe reads nothing but padding.
                return None
            tilings.insert(0, self._tiling(stage, bands, stage is stages[-1], resident))
            bands = [stage.reads.span(*band) for band in bands]
        return Stripes(stages, tilings, height)

    def _sharing(self, stage: Stage, height: int) -> tuple[Box, float]:
        """The best for a stripe, and the cycles of all stripes. It is worked out for all heights at once."""
        if (key := (stage.job, stage.rows)) not in self._sharings:
            steps = np.arange(1, stage.rows + 1) * stage.scale
            tile = [steps if loop is stage.loop else np.array([stage.job.sizes[loop]]) for loop in Loop]
            ways, _, cycles = best_sharing(stage.job, self.chip, tile)
            self._sharings[key] = np.stack([*ways, cycles], -1)[cycles.argmin(0), np.arange(stage.rows)].tolist()
        *best, least = self._sharings[key][height - 1]
        return Box(*map(int, best)), least

    def _tiling(self, stage: Stage, bands: Sequence[Rows], last: bool, resident: Resident) -> Tiling:
        job, chip = stage.job, self.chip
        heights = [stop - start for start, stop in bands]
        tile = [max(heights) * stage.scale if loop is stage.loop else job.sizes[loop] for loop in Loop]
        ways, cycles = self._sharing(stage, max(heights))
        buffers = list(self._buffers(stage, max(heights), ways.size, resident))
        cycles *= max(sum(heights) / stage.rows, 1)
        traffic, scale = 0, stage.scale
        for operand, (size, _), (unit, cut) in zip(job.operands, buffers, stage.slices, strict=True):
            if size and operand.role is not Role.PRIVATE and (last or not operand.written):
                spans = [cut.span(start * scale, stop * scale) for start, stop in bands] if cut else [(0, 1)]
                moves = [unit * (stop - start) for start, stop in spans]
                traffic += sum(moves)
                # The other stages hide the rest of an operand's transfers.
                cycles += 2 * chip.dma_setup_cycles * len(moves) + moves[0] / chip.dma_bytes_per_cycle
        cycles = max(cycles, traffic / chip.dma_bytes_per_cycle)
        return Tiling(job, tuple(tile), False, ways, buffers, traffic, cycles)


def _most_read(extent: Extent, outputs: int) -> int:
    return min((outputs - 1) * extent.reach.stride + extent.reach.extent, extent.size)
