"""What report.json says about a plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from graphrewrite.generators.c.plan.memory import Buffer, live_bytes
from graphrewrite.generators.c.plan.schedule import MEMORY_SPAN, Plan, Schedule

_ADVICE = {"Quantize": "--io int8", "Dequantize": "--io int8", "Transpose": "--free-layout"}


def plan_report(plan: Plan, constant_bytes: Sequence[int]) -> dict[str, Any]:
    schedule = plan.schedule
    needs = live_bytes(schedule.moments)[1:]
    layers = [
        {"name": call.name, "kind": call.kind, "kernel": call.kernel.function.name}
        | {"macs": call.macs, "ram_bytes": schedule.reserved + need}
        | ({"stripe_rows": task.stripes.height} if task.stripes else {})
        for task, need in zip(schedule.tasks, needs, strict=False)
        for call in task.calls
    ]
    return {
        "arena_bytes": plan.arena_bytes,
        **{f"arena{number}_bytes": size for number, size in enumerate(plan.further_bytes, 1)},
        "live_bytes_bound": schedule.bound,
        "state_bytes": schedule.state_bytes,
        "slid_bytes": sum(move.buffer.size for stop in plan.stops for move in stop.moves),
        "weights_bytes": sum(constant_bytes),
        "macs": sum(call.macs for call in schedule.calls),
        "layers": [layer | {"weights_bytes": size} for layer, size in zip(layers, constant_bytes, strict=True)],
        "buffers": _buffers(plan),
        "notes": list(dict.fromkeys(_notes(schedule, needs))),
    }


def _buffers(plan: Plan) -> list[dict[str, Any]]:
    """A buffer that slides has an entry for each of its places. Offsets run on from one memory into the next."""
    schedule = plan.schedule
    end = max(len(schedule.calls) - 1, 0)
    starts = list(itertools.accumulate([0, plan.arena_bytes, *plan.further_bytes]))
    entries = [
        {"name": buffer.name, "offset": offset, "bytes": buffer.size, "first": 0, "last": end}
        for buffer, offset in schedule.fixed.items()
    ]
    current: dict[Buffer, dict[str, Any]] = {}
    first = 0
    lengths = [0, *(len(task.calls) for task in schedule.tasks), 0]
    for stop, moment, length in zip(plan.stops, schedule.moments, lengths, strict=True):
        for move in stop.moves:
            current[move.buffer]["last"] = max(first - 1, 0)
        for buffer, address in stop.arrivals.items():
            memory, offset = divmod(address, MEMORY_SPAN)
            place = {"offset": starts[memory] + offset} | ({"memory": memory} if plan.further else {})
            current[buffer] = {"name": buffer.name, **place, "bytes": buffer.size, "first": first}
            entries.append(current[buffer])
        first += length
        for buffer in moment.dying:
            current[buffer]["last"] = max(first - 1, 0)
    return entries


def _notes(schedule: Schedule, needs: Sequence[int]) -> Iterator[str]:
    terminals = {*schedule.program.inputs, *schedule.program.outputs}
    peak = max(needs)
    if schedule.program.shrunk:
        yield "To fit the flash, some layers have smaller code or decode their weights, which takes time."
    for task, need in zip(schedule.tasks, needs, strict=False):
        for call in task.calls:
            if need == peak and call.kind in _ADVICE and not terminals.isdisjoint((*call.inputs, *call.outputs)):
                yield f"RAM peaks in the {call.kind} of an input or output: {_ADVICE[call.kind]} would save some."
