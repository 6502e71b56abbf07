"""Layers seen as producers and consumers of rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from attrs import field, frozen

from graphrewrite.generators.c.plan.leads import lead_of
from graphrewrite.generators.c.plan.memory import Lead, round_up
from graphrewrite.generators.c.plan.program import Call, Homes, Port, Tensor
from graphrewrite.generators.c.tiling import Axis, Flat, Reach, Rows

_MOST_PIECES = 256
"""The most pieces that a layer is cut into, since each costs a call and a few bytes of flash."""


class Stream(NamedTuple):
    """An operand that is read a few rows at a time."""

    port: Port
    rows: int
    reach: Reach
    table: Rows | None = None
    """What it reads, in place of `reach`."""

    @property
    def row_bytes(self) -> int:
        return self.port.tensor.size // self.rows

    def span(self, start: int, stop: int) -> tuple[int, int]:
        if self.table:
            return self.table.starts[start], self.table.stops[stop - 1]
        return self.reach.inputs(start, stop, self.rows)


@frozen(eq=False, slots=False)
class Stage:
    """A call that can run a few of its `rows` at a time. They are rows of its input if it `reduces` them all."""

    call: Call
    rows: int
    streams: Sequence[Stream]
    reduces: bool = False
    kernel_rows: int = 1
    """How many rows of the kernel's own tiling make one of these."""
    _leads: dict[Hashable, Lead | None] = field(factory=dict, init=False)

    @property
    def output(self) -> Tensor:
        return self.call.outputs[0]

    @functools.cached_property
    def row_bytes(self) -> int:
        return self.output.size // self.rows

    @functools.cached_property
    def tensors(self) -> list[Tensor]:
        """The tensors that it streams in, and then its output."""
        return list(dict.fromkeys([*(stream.port.tensor for stream in self.streams), self.output]))

    @property
    def read_whole(self) -> list[Tensor]:
        """The operands that every piece may read all of."""
        streamed = {stream.port for stream in self.streams}
        return [port.tensor for port in self.call.ports if not port.written and port not in streamed]

    @property
    def sums_bytes(self) -> int:
        tiling = self.call.windowed
        if not (tiling and self.reduces):
            return 0
        pixels = tiling.output.rows * tiling.output.columns
        return pixels * round_up(tiling.output.channels, tiling.channel_granule) * tiling.sum_bytes

    @functools.cached_property
    def weights_bytes(self) -> int:
        """Those of weights that may be worth copying to RAM, which is done in words."""
        passes = self.call.kernel.passes
        size = self.call.packed_weights().nbytes if passes and passes.wait else 0
        return 0 if size % 4 else size

    @functools.cached_property
    def bordered(self) -> tuple[Stage, Stage] | None:
        """Two stages in its place, if a line buffer with the padding in it takes less RAM than gathering windows."""
        tiling, scratch = self.call.windowed, self.call.kernel.scratch
        if not (tiling and scratch and len(self.streams) == 1 and self.kernel_rows == 1) or self.reduces:
            return None
        (stream,), (extent, stride, _) = self.streams, tiling.columns
        border = max((tiling.output.columns - 1) * stride + extent - tiling.input.columns, 0)
        wider = stream.reach.extent * border * stream.row_bytes // tiling.input.columns
        # Padding that is only above and below needs no patches.
        if not 0 < wider < scratch or not (narrow := self._with_border(widened=False)):
            return None
        needed = wider + max(stream.row_bytes - self.row_bytes, narrow[1].call.kernel.scratch)
        return narrow if needed < scratch else None

    @functools.cached_property
    def widened(self) -> tuple[Stage, Stage] | None:
        """The same with rows of int16, if a kernel takes them. They need more RAM."""
        return self._with_border(widened=True) if self.bordered else None

    def _with_border(self, widened: bool) -> tuple[Stage, Stage] | None:
        first, second = [_stage(call, {}) for call in self.call.bordered(widened) or ()] or (None, None)
        return (first, second) if first and second else None

    def stride(self, height: int) -> int:
        """The rows of one piece, in stripes of this height. A long signal goes in longer pieces."""
        return min(height * -(-self.rows // _MOST_PIECES), self.rows)

    def shape(self, start: int, stop: int) -> Hashable:
        """All that the tile of a piece depends on."""
        spans = [(stream.span(start, stop), stream.reach.padding_before(start)) for stream in self.streams]
        ends = (start == 0, stop == self.rows) if self.reduces else None
        return stop - start, ends, *((last - first, padding) for (first, last), padding in spans)

    def lead(self, stream: Stream, start: int, stop: int) -> Lead | None:
        """How far before its rows of an operand a piece must start to write, if they may overlap at all."""
        if (key := (stream.port, self.shape(start, stop))) not in self._leads:
            rows = start * self.kernel_rows, stop * self.kernel_rows
            lead = None if stream.table else lead_of(self.call, stream.port, rows)
            if lead and not self.call.windowed:
                lead = lead._replace(bytes=lead.bytes * (stop - start) // self.rows)
            self._leads[key] = lead
        return self._leads[key]

    def pixels(self, rows: int) -> int:
        """Those of the output in so many rows. A stage that has no such pixels counts as one."""
        tiling = self.call.windowed
        return rows * self.kernel_rows * tiling.output.columns if tiling and not self.reduces else 1

    def waits(self, rows: int) -> float:
        """The cycles that a piece of so many rows waits for weights that it has read before."""
        passes = self.call.kernel.passes
        return (math.ceil(self.pixels(rows) / passes.pixels) - 1) * passes.wait if passes and self.weights_bytes else 0

    def cost(self, height: int) -> float:
        """Estimated cycles in stripes of this height."""
        height, tiling, kernel = self.stride(height), self.call.windowed, self.call.kernel
        pixels = self.pixels(height)
        waste = round_up(pixels, tiling.pixel_granule) / pixels if tiling and not self.reduces else 1
        # A short block waits as long for the weights as a whole one.
        short = -pixels % kernel.passes.pixels * kernel.passes.wait / kernel.passes.pixels if kernel.passes else 0
        return self.call.cost * waste + -(-self.rows // height) * (kernel.call_cost + (short if waste == 1 else 0))


def find_stages(calls: Sequence[Call], homes: Homes) -> list[Stage | None]:
    """For each call, its stage if it has one. Elementwise and reducing layers adopt the rows of their input."""
    rows_of: dict[Tensor, int] = {}
    stages = []
    for call in calls:
        dense = all(homes[tensor].pixel_stride is None for tensor in (*call.reads, *call.outputs))
        stage = _stage(call, rows_of) if dense and len(call.outputs) == 1 and call.batches == 1 else None
        if stage and not stage.reduces:
            rows_of[stage.output] = stage.rows
        stages.append(stage)
    return stages


def _stage(call: Call, rows_of: dict[Tensor, int]) -> Stage | None:
    if table := call.kernel.rows:
        reads = [port for port in call.ports if not port.written and port.index == 0]
        return Stage(call, table.count, [Stream(port, table.in_rows, Reach(), table) for port in reads])
    operands = _streamed_operands(call)
    tiling = call.kernel.tiling
    if tiling is None or not operands:
        return None
    rows = next((rows_of[port.tensor] for port in operands if port.tensor in rows_of), 0)
    if isinstance(tiling, Flat):
        # A kernel that doubles the rows, or joins such a tensor to another, has whole pieces only at some counts.
        known = sorted({rows_of[port.tensor] for port in operands if port.tensor in rows_of}, reverse=True)
        known = known or [next((length for length in call.outputs[0].shape if length > 1), 1)]
        rows = max(math.gcd(count, call.outputs[0].count // tiling.granule) for count in known)
        return Stage(call, rows, [Stream(port, rows, Reach()) for port in operands]) if rows > 1 else None
    if tiling.output.rows == 1:
        return _reducing_stage(call.in_parts, rows) if rows > 1 and call.in_parts else None
    if Axis.ROWS not in tiling.splits:
        return None
    call = call.in_stripes
    pointwise = tiling.rows == Reach() and tiling.input.rows == tiling.output.rows
    if pointwise and rows and tiling.output.rows % rows == 0:
        return Stage(call, rows, [Stream(port, rows, Reach()) for port in operands], False, tiling.output.rows // rows)
    streams = [
        Stream(port, tiling.output.rows, Reach()) if port.index else Stream(port, tiling.input.rows, tiling.rows)
        for port in operands
    ]
    return Stage(call, tiling.output.rows, streams)


def _reducing_stage(call: Call, rows: int) -> Stage | None:
    tiling = call.windowed
    if tiling is None or tiling.reduces is None:
        return None
    per_row, ragged = divmod(tiling.input[tiling.reduces], rows)
    outermost = all(length == 1 for length in tiling.input[: tiling.reduces])
    if not outermost or ragged or per_row % tiling.depth_granule or tiling.depth % per_row:
        return None
    streams = [Stream(port, rows, Reach()) for port in _streamed_operands(call) if port.index == 0]
    return Stage(call, tiling.depth // per_row, streams, reduces=True)


def _streamed_operands(call: Call) -> list[Port]:
    return [port for port in call.ports if not port.written and call.is_streamed(port)]
