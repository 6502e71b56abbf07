"""Tasks of a schedule, and the memory that each uses."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from graphrewrite.generators.c.plan.memory import Buffer, Lead, Usage, round_up
from graphrewrite.generators.c.plan.program import Call, Homes, Port, Tensor
from graphrewrite.generators.c.plan.stripes import Stripes
from graphrewrite.generators.c.tiling import Box, Overlap, Reach

_MOST_PIXELS = 2**22
"""Overlaps are worked out pixel by pixel, and larger images go without."""


class Staging(NamedTuple):
    """Where a task's weights are fetched to."""

    buffer: Buffer
    offsets: Mapping[Call, int]


@frozen(eq=False)
class Task:
    """One layer on whole tensors, or several stripe by stripe."""

    calls: Sequence[Call]
    usage: Usage
    workspace: Buffer | None
    stripes: Stripes | None = None
    staging: Staging | None = None


@frozen(slots=False)
class Memory:
    """Turns what tasks do with tensors into what they do with buffers."""

    homes: Homes
    alignment: int

    @functools.cached_property
    def shared(self) -> set[Buffer]:
        """The buffers that hold more than one tensor."""
        return {buffer for buffer, count in Counter(home.buffer for home in self.homes.values()).items() if count > 1}

    def whole(self, call: Call) -> Task:
        leads = [(port.tensor, _lead(call, port)) for port in call.ports if not port.written]
        return self._task([call], call.reads, leads, call.kernel.scratch)

    def striped(self, stripes: Stripes) -> Task:
        calls = [stage.call for stage in stripes.stages]
        reads = [tensor for call in calls for tensor in call.reads if tensor not in stripes.lines]
        return self._task(calls, reads, list(stripes.leads.items()), stripes.workspace_bytes, stripes)

    def buffers(self, tensors: Sequence[Tensor]) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(self.homes[tensor].buffer for tensor in tensors))

    def _task(
        self,
        calls: Sequence[Call],
        reads: Sequence[Tensor],
        leads: Sequence[tuple[Tensor, Lead | None]],
        workspace_bytes: int,
        stripes: Stripes | None = None,
    ) -> Task:
        outputs = calls[-1].outputs
        workspace = Buffer("scratch", round_up(workspace_bytes, self.alignment)) if workspace_bytes else None
        writes = self.buffers(outputs) + ((workspace,) if workspace else ())
        return Task(
            calls, Usage(self.buffers(reads), writes, self._buffer_leads(outputs[0], leads)), workspace, stripes
        )

    def _buffer_leads(self, output: Tensor, leads: Sequence[tuple[Tensor, Lead | None]]) -> Mapping[Buffer, Lead]:
        """A buffer may be overlapped only as far as every tensor that is read from it allows."""
        target = self.homes[output]
        merged: dict[Buffer, Lead] = {}
        barred = set()
        for tensor, lead in leads:
            if tensor.data is not None:
                continue
            source = self.homes[tensor]
            shift = target.offset - source.offset
            if lead is None or source.pixel_stride or target.pixel_stride or shift % lead.step:
                barred.add(source.buffer)
                continue
            known = merged.get(source.buffer, Lead(0, self.alignment))
            step = math.lcm(known.step, lead.step)
            merged[source.buffer] = Lead(round_up(max(known.bytes, lead.bytes + shift), step), step)
        return {buffer: lead for buffer, lead in merged.items() if buffer not in barred}


def _lead(call: Call, port: Port) -> Lead | None:
    """How far before an operand the call's first result must start, if they may overlap at all."""
    overlap, tiling, source, target = call.kernel.overlap, call.windowed, port.tensor, call.outputs[0]
    if overlap is None or source.data is not None or (call.kernel.tiling and not call.is_streamed(port)):
        return None
    growth = max(target.size - source.size, 0)
    if tiling is None:
        return Lead(growth, 1) if source.count == target.count else None
    if tiling.output.rows * tiling.output.columns > _MOST_PIXELS:
        return None
    box, reaches = (tiling.output, (Reach(), Reach())) if port.index else (tiling.input, (tiling.rows, tiling.columns))
    in_pixel, out_pixel = box.channels * source.dtype.itemsize, tiling.output.channels * target.dtype.itemsize
    if overlap.per_channel and (in_pixel, box.channels) != (out_pixel, tiling.output.channels):
        return None
    needed = _first_needed_pixels(box, tiling.output, reaches, overlap)
    written = np.arange(1, len(needed) + 1) * out_pixel
    in_one_image = int(np.max(written - needed * in_pixel, initial=0))
    return Lead(in_one_image + growth - growth // call.batches, in_pixel if overlap.per_channel else 1)


def _first_needed_pixels(source: Box, target: Box, reaches: tuple[Reach, Reach], overlap: Overlap) -> np.ndarray:
    """While each output pixel is written, the first input pixel that may yet be read."""
    rows, columns = (
        np.clip(np.arange(count) * reach.stride - reach.padding, 0, size - 1)
        for count, size, reach in zip(target, source, reaches, strict=False)
    )
    corners = np.append(np.add.outer(rows * source.columns, columns), source.rows * source.columns)
    from_here_on = np.minimum.accumulate(corners[::-1])[::-1]
    return from_here_on[np.maximum(np.arange(1, len(corners)) - overlap.lag, 0)]
