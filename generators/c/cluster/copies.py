"""Copies of whole tensors, such as a state's update. The DMA makes them alone."""

from __future__ import annotations

import math

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Job, Resident
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.tiling import Box

_WAIT_CYCLES = 45
"""To start a transfer, and to wake when it is done."""


class Copier:
    """Stands in for a `Solver`. With neither tensor in L1, the bytes pass through a buffer there."""

    def __init__(self, job: Job, chip: Chip, alignment: int) -> None:
        self.job, self._chip, self._alignment = job, chip, alignment

    def cycles(self, capacity: int, resident: Resident) -> float:
        return self.best(capacity, resident).cycles

    def best(self, capacity: int, resident: Resident) -> Tiling:
        job, chip, size = self.job, self._chip, self.job.call.outputs[0].size
        moved = sum(not operand.is_in(resident) for operand in job.operands)
        buffer = min(round_up(size, self._alignment), capacity) if moved == 2 else 0
        cycles = math.inf
        if moved == 1 or buffer or not size:
            transfers = math.ceil(size / buffer) if buffer else 1
            cycles = moved * (transfers * (chip.dma_setup_cycles + _WAIT_CYCLES) + size / chip.dma_bytes_per_cycle)
        return Tiling(job, job.sizes, False, Box(1, 1, 1), [(buffer, 1), (0, 0)], moved * size, cycles)
