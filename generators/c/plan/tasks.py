"""Tasks of a schedule, and the memory that each uses."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from graphrewrite.generators.c.plan.leads import lead_of
from graphrewrite.generators.c.plan.memory import Buffer, Lead, Usage, round_up
from graphrewrite.generators.c.plan.program import Call, Homes, Tensor
from graphrewrite.generators.c.plan.stripes import Stripes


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
        leads = [(port.tensor, lead_of(call, port)) for port in call.ports if not port.written]
        return self._task([call], call.reads, leads, call.kernel.scratch)

    def striped(self, stripes: Stripes) -> Task:
        calls = [stage.call for stage in stripes.stages]
        reads = [tensor for call in calls for tensor in call.reads if tensor not in stripes.inner]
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
