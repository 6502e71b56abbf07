"""Weights in external flash. Each task's are fetched into the arena while the task before it runs."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.program import Call
from graphrewrite.generators.c.plan.tasks import Staging, Task


def in_one_part(call: Call) -> Call:
    """The call, kept from taking its input in parts, which would pack its weights by the stripe."""
    if call.kernel.weights is None:
        return call
    return evolve(call, variant=lambda **flags: None if flags.get("partial") else call.variant(**flags))


def with_staging(tasks: Sequence[Task], alignment: int) -> list[Task]:
    """The tasks with a buffer for their weights, which lives from the start of the task before."""
    staged = list(tasks)
    for time, task in enumerate(tasks):
        offsets, size = {}, 0
        for call in task.calls:
            if call.kernel.weights is not None:
                offsets[call], size = size, size + round_up(call.packed_weights().nbytes, alignment)
        if offsets:
            buffer, before = Buffer("weights", size), max(time - 1, 0)
            usage = evolve(task.usage, reads=(*task.usage.reads, buffer))
            staged[time] = evolve(task, usage=usage, staging=Staging(buffer, offsets))
            usage = staged[before].usage
            staged[before] = evolve(staged[before], usage=evolve(usage, writes=(*usage.writes, buffer)))
    return staged
