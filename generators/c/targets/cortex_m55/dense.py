"""Integer convolutions and fully connected layers on VMLADAVA, which adds a vector's products to a core register.

Only the eight even registers can be such sums, so a tile is two pixels by four channels, or one by eight. A window of
several runs is first copied together, unless a sweep can read it in whole vectors. Both ends of each window stay in
vector registers, which leaves the others free to finish one record among the first products of the next.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.definitions import stem_of
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, Sweep
from graphrewrite.generators.c.microkernels.portable import c_types, dense_parameters, dense_twin, sweeping_twin
from graphrewrite.generators.c.microkernels.records import ENCODINGS, Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m55.common import SOURCES, VECTOR, assemble, vector_epilogue
from graphrewrite.generators.c.targets.cortex_m55.cursor import Access, walk

_CHANNELS = 4
_ORDER = (0, 2, 1, 3, 4, 6, 5, 7)
"""The channels of a step. A move to a vector takes the sums of every other channel, and can so start sooner."""
_MOST_PIXELS = 2
_WINDOW_VECTORS = 6
"""The vector registers that are not for weights. One for each four sums passes inputs and results; the rest hold."""
_MOST_UNROLLED = 7
"""The most steps without a loop, since a load's offset reaches no further."""
_LONGEST_IN_PLACE = 18
"""The most vectors in a window of several runs that a sweep reads in place, since it does so with no loop."""
_FURTHEST = 4095
"""The most that one instruction adds to a pointer."""
_LONGEST_SWEPT = 24
"""The most vectors in the runs of a swept window, since a sweep copies them with no loop."""


def _by_channel_pairs(channels: int, positions: int) -> list[Cell]:
    """A vector of nibbles serves two channels."""
    return [Cell(c + odd, position) for c in range(0, channels, 2) for position in range(positions) for odd in (0, 1)]


def _by_lanes(channels: int, positions: int) -> list[Cell]:
    return [Cell(channel, position) for channel in _ORDER[:channels] for position in range(positions)]


class _Steps(NamedTuple):
    """A window, in vectors: those loaded for every record (before a loop and in it), and those that are held.

    The first vector is held, and the others that are held come last.
    """

    head: int
    body: int
    rounds: int
    held: int

    @property
    def streamed(self) -> int:
        return self.head + self.body * self.rounds

    @property
    def total(self) -> int:
        return self.streamed + self.held


@frozen
class _Tile:
    records: Records
    pixels: int
    runs: int
    """The runs of a window before it is copied together. In `records`, it is a single run."""
    offsets: Sequence[int] = ()
    """Where each vector of a window lies, in bytes, if a sweep reads its runs in place."""

    @property
    def window_bytes(self) -> int:
        return self.records.filters.length * self.records.filters.element.itemsize

    @property
    def pitch(self) -> int:
        """The bytes between the copies of windows, each of which has room for a last vector to run over."""
        return -(-self.window_bytes // 4) * 4 + VECTOR if self.runs > 1 else 0

    @property
    def copied_vectors(self) -> int:
        return self.runs * -(-self.window_bytes // self.runs // VECTOR) if self.runs > 1 else 0

    @property
    def steps(self) -> _Steps:
        total = -(-self.records.filters.length // self.records.step)
        held = min(total, (_WINDOW_VECTORS - self.pixels * self.records.channels // _CHANNELS) // self.pixels)
        streamed = total - held
        if streamed <= _MOST_UNROLLED or self.offsets:
            return _Steps(streamed, 0, 0, held)
        body = max(range(4, _MOST_UNROLLED + 1), key=lambda body: (body + streamed % body <= _MOST_UNROLLED, body))
        return _Steps(streamed % body, body, streamed // body, held)

    @property
    def copies_windows(self) -> bool:
        """Whether windows are copied to scratch, or else to vector registers, for which the twin has an array."""
        return self.runs > 1 or not self.steps.streamed

    @property
    def sweeps_in_place(self) -> bool:
        """Whether a sweep may spare itself the copies, as the runs are whole vectors."""
        length, step = self.records.filters.length, self.records.step
        return self.runs > 1 and length % (self.runs * step) == 0 and length <= _LONGEST_IN_PLACE * step

    def placed(self, sweep: Sweep) -> "_Tile":
        filters, step = self.records.filters, self.records.step
        run = range(0, filters.length // self.runs, step)
        offsets = [(start + at) * filters.element.itemsize for start in sweep.runs for at in run]
        return evolve(self, offsets=offsets) if self.sweeps_in_place and max(offsets) <= _FURTHEST else self

    def inputs(self, register: str, indices: Sequence[int]) -> list[Access]:
        """The loads of these vectors of a window that is read in place. `register` ends where it began."""
        return list(
            walk(register, [self.offsets[index] for index in indices], self.records.filters.element.itemsize, 0)
        )

    @property
    def cost(self) -> float:
        steps, records = self.steps, self.records
        multiplying = records.channels * (2 * self.pixels + (records.encoding.bits == 4))
        loading = 2 * (records.channels * steps.total + self.pixels * steps.streamed)
        finishing = self.pixels * records.channels * records.epilogue.cost + 5
        return max(steps.total * multiplying, loading) + 2 * steps.rounds + finishing

    @property
    def call_cost(self) -> float:
        return 40 + (self.runs + 4 * self.pixels * self.copied_vectors if self.runs > 1 else 0)

    def copies(self, sweep: Sweep) -> list[tuple[Access, Access]]:
        """The loads (by r4) and stores (by r6) that copy a block's windows together, if they have several runs."""
        size, run = self.records.filters.element.itemsize, self.window_bytes // self.runs
        # Runs that follow each other in the input move by the same distance, and are copied as one.
        distances = (offset * size - index * run for index, offset in enumerate(sweep.runs))
        vectors, start = [], 0
        for distance, runs in itertools.groupby(distances):
            stop = start + run * len(list(runs))
            vectors += [(distance, at) for at in (*range(start, stop - VECTOR, VECTOR), max(stop - VECTOR, start))]
            start = stop
        moves = [
            (pixel * sweep.step * size + distance + at, pixel * self.pitch + at)
            for pixel in range(self.pixels)
            for distance, at in vectors
        ]
        sources, copies = zip(*moves, strict=True)
        return list(zip(walk("r4", sources, 1), walk("r6", copies, 1), strict=True))

    def function(self, groups: int, sweep: Sweep | None = None) -> Definition:
        records = self.records
        twin, parameters = dense_twin(records, self.pixels, groups), dense_parameters(records)
        if self.copies_windows:
            values: dict[str, Any] = {"tile": self, "flat": twin, "parameters": parameters}
            twin = SOURCES.define("copying.c.j2", stem_of(twin), twin.needs, **values, **c_types(records))
        if sweep:
            twin, parameters = sweeping_twin(twin, records, sweep, self.pixels), dense_parameters(records, True)
        last_channels = records.filters.channels // groups % _CHANNELS
        values = {"tile": self, "records": records, "sweep": sweep, "last_channels": last_channels, "order": _ORDER}
        return assemble("dense.S.j2", twin, parameters, **values)


def dot_product_dense(filters: Filters, pixels: int, groups: int) -> DenseMicrokernel:
    require(filters.channels < 1 << 16, "the count of channels shares a register")
    lanes = VECTOR // max(filters.element.itemsize, filters.weight_bits // 8)
    weights = filters.weights.reshape(filters.channels, 1, -1)
    flat = evolve(filters, weights=weights) if filters.runs > 1 else filters
    # A short last step loads whole vectors of weights all the same, so something must follow them.
    epilogue = vector_epilogue(flat, stored=flat.length % lanes != 0)
    order = _by_channel_pairs if filters.weight_bits == 4 else _by_lanes
    wide = pixels == 1 and filters.weight_bits > 4 and filters.channels // groups % len(_ORDER) == 0
    records = Records(flat, epilogue, len(_ORDER) if wide else _CHANNELS, lanes, ENCODINGS[filters.weight_bits], order)
    tile = _Tile(records, min(pixels, _MOST_PIXELS), filters.runs)

    def sweeping(sweep: Sweep, count: int) -> Definition:
        return evolve(tile, pixels=count).placed(sweep).function(groups, sweep)

    return DenseMicrokernel(
        tile.function(groups),
        tile.pixels,
        records.channels,
        records.pack(groups),
        records,
        tile.cost,
        tile.call_cost,
        scratch=tile.pixels * tile.pitch,
        overread=-filters.length * filters.element.itemsize % VECTOR if filters.runs > 1 else 0,
        shorter=lambda count: evolve(tile, pixels=count).function(groups),
        sweeping=sweeping if tile.copied_vectors <= _LONGEST_SWEPT else None,
        copies_windows=tile.copies_windows and not tile.sweeps_in_place,
    )
