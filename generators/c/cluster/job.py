"""A layer as the cluster runs it: a box of work to cut up, and operands to move."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.program import Call, Port
from graphrewrite.generators.c.source import arrays_in
from graphrewrite.generators.c.tiling import Axis, Box, Flat, Windowed


class Role(enum.Enum):
    """Which part of an operand a tile needs. The names are those of the C runtime."""

    WINDOW = enum.auto()
    """The input that its windows cover."""
    ALIGNED = enum.auto()
    """The same box as of the output."""
    RECORDS = enum.auto()
    """The packed weights of its channels."""
    WHOLE = enum.auto()
    PRIVATE = enum.auto()
    """Nothing comes from L2, since each core has its own in L1."""


@frozen(eq=False)
class Operand:
    role: Role
    source: Port | Slot | NDArray[Any]
    item: int
    """Bytes per element of the tiling for WINDOW and ALIGNED, and in all for WHOLE and for scratch."""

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


@frozen(eq=False)
class Job:
    call: Call
    tiling: Windowed
    operands: list[Operand]
    weights: NDArray[Any]
    """The records for all input channels at once."""

    @property
    def depth(self) -> int:
        return self.tiling.depth

    def parts(self, depth: int) -> list[NDArray[Any]]:
        """The records for each part, when parts are `depth` long."""
        if self.tiling.reduces is not Axis.CHANNELS or depth >= self.depth:
            return [self.weights]
        starts = range(0, self.depth, depth)
        return [self.call.packed_weights(range(start, min(start + depth, self.depth))) for start in starts]

    def record_bytes(self, depth: int) -> int:
        in_parts = self.tiling.reduces is Axis.CHANNELS and depth < self.depth
        return int((self.call.packed_weights(range(depth)) if in_parts else self.weights)[0].nbytes)

    @property
    def least_traffic(self) -> int:
        """The bytes moved if each input and weight is read, and each output written, once."""
        sizes = (operand.port.tensor.size if operand.port else operand.item for operand in self.moved_operands)
        return sum(sizes) + int(self.weights.nbytes)

    @property
    def moved_operands(self) -> list[Operand]:
        return [operand for operand in self.operands if operand.role is not Role.PRIVATE]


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
    if not call.is_streamed(port):
        return Operand(Role.WHOLE, port, port.tensor.size)
    if call.windowed and not port.written and port.index == 0:
        return Operand(Role.WINDOW, port, port.tensor.dtype.itemsize)
    return Operand(Role.ALIGNED, port, port.tensor.size // (call.batches * tiling.output.size))


def _as_windowed(call: Call) -> Windowed:
    """Elementwise work is a column of granules. A kernel that can't be cut has a single one."""
    tiling = call.kernel.tiling
    if isinstance(tiling, Windowed):
        # Such a kernel counts on whole rows, even if its windows leave the last columns out.
        whole_rows = tiling.columns._replace(extent=tiling.input.columns + tiling.columns.padding)
        return tiling if tiling.splits - {Axis.ROWS} else evolve(tiling, columns=whole_rows)
    box = Box(call.outputs[0].count // tiling.granule, 1, 1) if isinstance(tiling, Flat) else Box(1, 1, 1)
    return Windowed(box, box, channelwise=True, splits=frozenset({Axis.ROWS}))
