"""A layer as the cluster runs it: a box of work to cut up, and operands to move."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Container
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.kernels.tiled.views import Viewed
from graphrewrite.generators.c.plan.program import Call, Port, Tensor
from graphrewrite.generators.c.source import arrays_in
from graphrewrite.generators.c.tiling import Axis, Box, Flat, Reach, Rows, Windowed


class Loop(enum.IntEnum):
    """A loop over tiles. The first three are those of `Axis`."""

    ROWS = 0
    COLUMNS = 1
    CHANNELS = 2
    DEPTH = 3
    """The axis of the input that is summed over, when it comes in parts."""
    IMAGES = 4


def innermost_first(channels_outermost: bool) -> tuple[Loop, ...]:
    places = Loop.COLUMNS, Loop.ROWS, Loop.IMAGES
    return (Loop.DEPTH, *places, Loop.CHANNELS) if channels_outermost else (Loop.DEPTH, Loop.CHANNELS, *places)


class Extent(NamedTuple):
    """An axis of an operand. A tile needs all of it, or else the part that its place along a loop reaches."""

    size: int = 1
    follows: Loop | None = None
    reach: Reach = Reach()
    multiplier: int = 1
    """How many outputs come from each element."""
    listed: Rows | None = None
    """In place of `reach`, what each output reads."""

    def is_plain(self, outputs: int) -> bool:
        """Whether each of so many outputs reads one element, in order."""
        return self.listed is None and self.reach == Reach() and self.size * self.multiplier >= outputs

    def span(self, start: int, stop: int) -> tuple[int, int]:
        if self.listed:
            return self.listed.starts[start], self.listed.stops[stop - 1]
        return self.reach.inputs(start // self.multiplier, stop // self.multiplier, self.size)


class Role(enum.Enum):
    """What an operand is to the kernel. The first three name their strides in `tile_t`."""

    IN = enum.auto()
    OUT = enum.auto()
    BESIDE = enum.auto()
    RECORDS = enum.auto()
    """The packed weights of the tile's channels."""
    WHOLE = enum.auto()
    PRIVATE = enum.auto()
    """Nothing comes from L2, since each core has its own in L1."""


@frozen(eq=False)
class Operand:
    role: Role
    source: Port | Slot | NDArray[Any]
    item: int
    """Bytes per element of `extents`."""
    extents: tuple[Extent, ...] = (Extent(),) * 3
    """Its rows, columns and channels, as they lie in memory."""
    per_image: bool = False
    """Whether each image has a box of its own."""

    @property
    def port(self) -> Port | None:
        return self.source if isinstance(self.source, Port) else None

    @property
    def data(self) -> NDArray[Any] | None:
        """The contents, if it is a table or a constant tensor."""
        return self.source if isinstance(self.source, np.ndarray) else self.port.tensor.data if self.port else None

    @property
    def written(self) -> bool:
        return self.port is not None and self.port.written

    @property
    def image_bytes(self) -> int:
        return self.item * math.prod(extent.size for extent in self.extents)

    def is_in(self, resident: Resident) -> bool:
        return self in resident or (isinstance(self.source, Port) and self.source.tensor in resident)


Resident: TypeAlias = Container[Tensor | Operand]
"""The tensors and the constant operands that are in L1 already."""


@frozen(eq=False, slots=False)
class Job:
    call: Call
    tiling: Windowed
    operands: list[Operand]
    weights: NDArray[Any]
    """The records for all input channels at once."""

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """The length of each `Loop`."""
        return (*self.tiling.output, self.tiling.depth, self.call.batches)

    @functools.cached_property
    def granules(self) -> Box:
        """What the tiles and the cores' shares start at multiples of."""
        tiling = self.tiling
        multiplier = tiling.output.channels // tiling.input.channels if tiling.channelwise else 1
        return Box(1, 1, math.lcm(tiling.channel_granule, multiplier))

    @property
    def copies(self) -> bool:
        """Whether the planner made it, to copy a whole tensor."""
        return self.call.kernel.function.name == "memmove"

    def loops_of(self, operand: Operand) -> set[Loop]:
        """The loops along which the operand's part changes."""
        if operand.role is Role.RECORDS:
            return {Loop.CHANNELS, Loop.DEPTH} if self.tiling.reduces is Axis.CHANNELS else {Loop.CHANNELS}
        followed = {extent.follows for extent in operand.extents if extent.follows is not None}
        return followed | {Loop.IMAGES} if operand.per_image else followed

    def parts(self, depth: int) -> list[NDArray[Any]]:
        """The records for each part, when parts are `depth` long."""
        total = self.tiling.depth
        if self.tiling.reduces is not Axis.CHANNELS or depth >= total:
            return [self.weights]
        return [self.call.packed_weights(range(start, min(start + depth, total))) for start in range(0, total, depth)]

    def record_bytes(self, depth: int) -> int:
        in_parts = self.tiling.reduces is Axis.CHANNELS and depth < self.tiling.depth
        return int((self.call.packed_weights(range(depth)) if in_parts else self.weights)[0].nbytes)

    @property
    def least_traffic(self) -> int:
        """The bytes moved if each input and weight is read, and each output written, once."""
        moved = (operand for operand in self.operands if operand.role is not Role.PRIVATE)
        return sum(each.port.tensor.size if each.port else each.item for each in moved) + int(self.weights.nbytes)


def make_job(call: Call) -> Job:
    tiling = _as_windowed(call)
    operands = [_tensor_operand(call, tiling, port) for port in call.ports]
    tables = {id(table): table for argument in call.arguments for table in arrays_in(argument)}
    operands += [Operand(Role.WHOLE, table, table.nbytes) for table in tables.values()]
    slots = [argument for argument in call.arguments if isinstance(argument, Slot)]
    weights = call.packed_weights() if Slot.WEIGHTS in slots else np.zeros((1, 0), np.uint8)
    if weights.size:
        operands.append(Operand(Role.RECORDS, Slot.WEIGHTS, 0))
    if call.kernel.scratch:
        operands.append(Operand(Role.PRIVATE, Slot.SCRATCH, call.kernel.scratch))
    if tiling.reduces is not None:
        operands.append(Operand(Role.PRIVATE, Slot.SUMS, 0))
    return Job(call, tiling, operands, weights if call.windowed else weights.reshape(1, -1))


def _tensor_operand(call: Call, tiling: Windowed, port: Port) -> Operand:
    if isinstance(tiling, Viewed) and (view := (tiling.results if port.written else tiling.operands).get(port.index)):
        role = Role.OUT if port.written else Role.BESIDE if port.index else Role.IN
        follows = (None if axis is None else Loop(axis) for axis in view.follows)
        return Operand(role, port, port.tensor.dtype.itemsize, tuple(map(Extent, view.size, follows)), view.per_image)
    if (rows := call.kernel.rows) and port.index == 0 and not port.written:
        extent = Extent(rows.in_rows, Loop.ROWS, listed=rows)
        return Operand(Role.IN, port, port.tensor.size // rows.in_rows, (extent, Extent(), Extent()))
    if not (call.is_streamed(port) or (rows and port.written)):
        return Operand(Role.WHOLE, port, port.tensor.size)
    if call.windowed and not port.written and port.index == 0:
        return Operand(Role.IN, port, port.tensor.dtype.itemsize, _window(tiling), per_image=True)
    item = port.tensor.size // (call.batches * tiling.output.size)
    extents = tuple(Extent(tiling.output[axis], Loop(axis)) for axis in Axis)
    return Operand(Role.OUT if port.written else Role.BESIDE, port, item, extents, per_image=True)


def _window(tiling: Windowed) -> tuple[Extent, ...]:
    rows, columns, channels = tiling.input
    extents = [
        Extent(rows, Loop.ROWS, tiling.rows),
        Extent(columns, Loop.COLUMNS, tiling.columns),
        Extent(channels),
    ]
    if tiling.channelwise:
        extents[Axis.CHANNELS] = Extent(channels, Loop.CHANNELS, multiplier=tiling.output.channels // channels)
    if tiling.reduces is not None:
        extents[tiling.reduces] = Extent(tiling.input[tiling.reduces], Loop.DEPTH)
    return tuple(extents)


def _as_windowed(call: Call) -> Windowed:
    """Elementwise work is a column of granules, or of rows. A kernel that can't be cut has a single one."""
    tiling = call.kernel.tiling
    if not isinstance(tiling, Windowed):
        listed = call.kernel.rows.count if call.kernel.rows else 1
        box = Box(call.outputs[0].count // tiling.granule if isinstance(tiling, Flat) else listed, 1, 1)
        return Windowed(box, box, channelwise=True, splits=frozenset({Axis.ROWS}))
    if isinstance(tiling, Viewed):
        return tiling
    if not tiling.splits - {Axis.ROWS}:
        # Such a kernel counts on whole rows, even if its windows leave the last columns out.
        return evolve(tiling, columns=tiling.columns._replace(extent=tiling.input.columns + tiling.columns.padding))
    pointwise = tiling.rows == tiling.columns == Reach() and tiling.input[:2] == tiling.output[:2]
    if pointwise and len(tiling.splits) == len(Axis) and tiling.reduces is not Axis.ROWS:
        # As one long row, the pixels divide evenly among the cores.
        source, target = (Box(1, box.rows * box.columns, box.channels) for box in (tiling.input, tiling.output))
        return evolve(tiling, input=source, output=target)
    return tiling
