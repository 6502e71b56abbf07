"""The loop nest of convolutions and fully connected layers, and the variants of it that a layer's shape allows."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from attrs import asdict, frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DenseMicrokernel, Sweep
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.ops.linear import FullyConnectedParameters

_SOURCES = Sources(__file__)
_POINTER_SHARE = 300
"""Where a block takes more instructions than this for each pointer, setting them is no matter."""
_LONGEST_SHIFTED = 32
"""Elements. A shift takes three times as many on the stack."""
_TOLERATED_WASTE = 0.05
"""The share of a call that may go on repeated pixels."""
_MOST_WAITING = 128
"""Bytes of a sweep's results that may wait for a `Join`, unless one block has more."""
_LEFTOVER_COST = 0.1
"""What a shorter block loses, on average, as a share of a whole one."""


class Join(NamedTuple):
    """Results wait in scratch until `micro` adds the layer's last operand to them."""

    sum: Sum
    micro: StreamMicrokernel


@frozen
class DenseNest:
    """The loop over a tile's pixels that points a `DenseMicrokernel` at their windows."""

    geometry: Geometry
    filters: Filters
    micro: DenseMicrokernel
    groups: int
    by_rows: bool
    """Whether a run is a row of the window, rather than a tap."""
    join: Join | None
    striped: bool

    @property
    def leftovers(self) -> list[int]:
        """The counts of pixels at the end of a call that get a block of their own, not a whole one with repeats."""
        pixels, columns = self.micro.pixels, self.geometry.tiling().output.columns
        if self.micro.shorter is None or self.geometry.tiled or self.only_sweeps:
            return []
        if self.striped:
            counts, least = {rows * columns % pixels for rows in range(pixels)}, columns
        else:
            counts, least = {self.geometry.pixels % pixels}, self.geometry.pixels
        return sorted(count for count in counts if count and pixels - count > _TOLERATED_WASTE * least)

    @property
    def copies(self) -> bool:
        """Whether some runs have to be copied together, as patches."""
        return self.by_rows and not rows_are_whole(self.geometry, self.groups)

    @property
    def shifts(self) -> bool:
        """Whether a patch is a nearby row of the input, shifted in one piece."""
        columns = self.geometry.columns
        overhang = max(
            columns.padding, (columns.outputs - 1) * columns.stride - columns.padding + columns.taps - columns.inputs
        )
        consecutive = columns.dilation == self.groups == 1 and not (self.geometry.tiled or self.geometry.turned)
        return (
            self.copies
            and consecutive
            and self.filters.length <= _LONGEST_SHIFTED
            and overhang <= columns.taps <= columns.inputs
        )

    @property
    def margins(self) -> bool:
        """Whether each patch lies between two runs of padding, so that a pointer does the shifting."""
        return self.shifts and self.micro.margins

    @property
    def flat(self) -> bool:
        """Whether the first window of each row takes up where the last of the row before left off."""
        rows, columns = self.geometry.rows, self.geometry.columns
        continues = columns.outputs * columns.stride == rows.stride * columns.inputs
        return self.geometry.turned or (continues and not (self.geometry.padded or self.geometry.tiled))

    @property
    def strides(self) -> bool:
        """Whether a shortcut for a whole block of windows in one row is worth its code."""
        wide = self.flat or self.geometry.columns.outputs > 2 * self.micro.pixels
        in_place = not self.by_rows or self.geometry.columns.dilation == self.groups == 1
        pointers = self.filters.runs * self.micro.pixels
        return wide and in_place and self.micro.pixels > 1 and self.block_cost < _POINTER_SHARE * (pointers + 8)

    @property
    def sweep(self) -> Sweep | None:
        """How neighbouring windows lie, if the block can do a stretch of them in one call."""
        geometry, rows, columns = self.geometry, self.geometry.rows, self.geometry.columns
        if self.micro.sweeping is None or geometry.tiled or not (self.strides or (self.flat and not self.copies)):
            return None
        row, pixel = geometry.in_channels * (1 if geometry.turned else columns.inputs), geometry.in_channels
        taps = itertools.product(range(rows.taps), range(1 if self.by_rows else columns.taps))
        runs = tuple(r * rows.dilation * row + t * columns.dilation * pixel for r, t in taps)
        return Sweep(runs, columns.stride * pixel, geometry.channels, geometry.channels // self.groups)

    @property
    def only_sweeps(self) -> bool:
        return self.sweep is not None and not self.geometry.padded and self.groups == 1

    @property
    def waiting(self) -> int:
        """How many pixels may wait for a `Join`."""
        block_bytes = self.micro.pixels * self.filters.channels * self.filters.result.itemsize
        return self.micro.pixels * (max(_MOST_WAITING // block_bytes, 1) if self.sweep else 1)

    @property
    def takes_any_count(self) -> bool:
        """Whether leftover pixels cost less than a whole block."""
        return bool(self.leftovers) or self.only_sweeps

    @property
    def scratch(self) -> dict[str, int]:
        """Where each part of scratch starts, in bytes. The block's own comes first."""
        filters, micro = self.filters, self.micro
        run = filters.length * filters.element.itemsize
        patches = micro.pixels * filters.runs
        sizes = {
            "padding": run + micro.overread if self.geometry.padded else 0,
            "patches": (2 * patches + 1 if self.margins else patches) * run + micro.overread if self.copies else 0,
            "waiting": self.waiting * filters.channels * filters.result.itemsize if self.join else 0,
        }
        starts = itertools.accumulate(-(-size // 4) * 4 for size in (micro.scratch, *sizes.values()))
        return dict(zip([*sizes, "end"], starts, strict=True))

    @property
    def records(self) -> NDArray[Any]:
        """A row for each granule of output channels. Tiles don't split a group, and it says which inputs are its."""
        records = self.micro.records
        if self.groups == 1:
            return records
        firsts = np.arange(0, self.geometry.in_channels, self.geometry.in_channels // self.groups)
        trailers = np.repeat(firsts[:, None], self._trailer, axis=1).astype(records.dtype)
        return np.hstack([records.reshape(self.groups, -1), trailers])

    @property
    def _trailer(self) -> int:
        """Elements. They keep the next group as aligned as any target asks for."""
        return 16 // self.micro.records.itemsize

    @property
    def block_cost(self) -> float:
        micro = self.micro
        pointing = micro.call_cost + micro.pixels * (8 + 2 * self.filters.runs)
        joining = micro.pixels * self.filters.channels * self.join.micro.cost if self.join else 0
        return len(micro.records) * micro.cost + self.groups * pointing + joining

    @property
    def cost(self) -> float:
        blocks = self.geometry.pixels / self.micro.pixels
        return (blocks if self.takes_any_count else math.ceil(blocks)) * self.block_cost

    @property
    def call_cost(self) -> float:
        return 40 + (_LEFTOVER_COST * self.block_cost if self.takes_any_count else 0)

    def _sweeps(self) -> dict[int, Definition]:
        """By the pixels of a block: a whole one, and then one for what a row or a call may leave over."""
        pixels, sweep = self.micro.pixels, self.sweep
        if sweep is None or self.micro.sweeping is None:
            return {}
        line = self.geometry.tiling().output.columns if self.flat else self.geometry.columns.outputs
        singles = self.only_sweeps and line % pixels
        return {count: self.micro.sweeping(sweep, count) for count in ([pixels, 1] if singles else [pixels])}

    def function(self, layer: Layer[Any]) -> Definition:
        shorter = {count: self.micro.shorter(count) for count in self.leftovers if self.micro.shorter}
        sweeps = self._sweeps()
        blocks = [*sweeps.values(), *([] if self.only_sweeps else [self.micro.function]), *shorter.values()]
        return _SOURCES.define(
            "dense_swept.c.j2" if self.only_sweeps else "dense.c.j2",
            "fully_connected" if isinstance(layer.op, FullyConnectedParameters) else "convolution",
            [*blocks, *([self.join.micro.function] if self.join else [])],
            **asdict(self, recurse=False),
            shorter=shorter,
            sweep=self.sweep,
            sweeps=sweeps,
            most_waiting=self.waiting,
            trailer=self._trailer,
            copies=self.copies,
            shifts=self.shifts,
            margins=self.margins,
            flat=self.flat,
            strides=self.strides,
            scratch=self.scratch,
            element=c_type(self.filters.element),
            inner=c_type(self.filters.result),
            beside=c_type(layer.inputs[-1].dtype.numpy),
            result=c_type(layer.outputs[0].dtype.numpy),
            word=c_type(self.micro.records.dtype),
        )


def rows_are_whole(geometry: Geometry, groups: int) -> bool:
    """Whether every row of every window is consecutive in the input."""
    return geometry.columns.dilation == groups == 1 and not (geometry.columns.padded or geometry.tiled)
