"""The C files of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.definitions import rescheduled
from graphrewrite.generators.c.emit.calls import Site, function_body, in_ram, owner_name, whole_layer
from graphrewrite.generators.c.emit.striped import striped_group
from graphrewrite.generators.c.emit.unit import TEMPLATES, Unit, runtime
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.plan.memory import total_size
from graphrewrite.generators.c.plan.program import Call
from graphrewrite.generators.c.plan.schedule import Plan
from graphrewrite.generators.c.plan.tasks import Task

TaskWriter = Callable[[Site, Task], list[str]]


@frozen
class Emitted:
    files: Mapping[str, str]
    constant_bytes: Sequence[int]
    """The bytes of each layer's constants. An array that several share counts for the first."""
    arrays: Mapping[str, NDArray[Any]]


def processor_task(site: Site, task: Task) -> list[str]:
    if task.stripes is None:
        return whole_layer(site, task)
    return striped_group(site, task.stripes, site.offsets[task.workspace] if task.workspace else 0)


def emit_model(plan: Plan, interface: Interface, cpu: Cpu, write_task: TaskWriter = processor_task) -> Emitted:
    if plan.arena_bytes > limits.MAX_ARENA_BYTES:
        raise ModelError(
            f"the arena would take {plan.arena_bytes} bytes, past the limit of {limits.MAX_ARENA_BYTES} for C"
        )
    schedule, name = plan.schedule, interface.name
    program, calls = schedule.program, schedule.calls
    unit = Unit(name)
    unit.define(runtime("tile"))
    site = Site(unit, schedule.memory.homes, dict(schedule.fixed), {call: index for index, call in enumerate(calls)})
    base = total_size(schedule.fixed)
    arrival, *stops = plan.placement.stops
    site.offsets |= {buffer: base + offset for buffer, offset in arrival.born.items()}
    input_offsets = [site.offset(tensor) for tensor in program.inputs]
    init = [_initialize(site, state.initial, site.offset(state.old)) for state in program.states]
    body: list[str] = []
    for task, stop in zip(schedule.tasks, stops, strict=False):
        site.offsets |= {buffer: base + offset for buffer, offset in stop.arrivals.items()}
        slides = [site.slide(base + move.destination, base + move.source, move.buffer.size) for move in stop.moves]
        body += ["", *(site.timed(task.calls[0], slide) for slide in slides), *write_task(site, task)]
    if cpu.scheduler:
        unit.definitions = {key: rescheduled(each, cpu.scheduler) for key, each in unit.definitions.items()}
    variables = {
        "name": name,
        "NAME": name.upper(),
        "interface": interface,
        "cpu": cpu,
        "unit": unit,
        "calls": calls,
        "weights_mark": unit.mark_arrays(),
        "arena_bytes": plan.arena_bytes,
        "state_bytes": schedule.state_bytes,
        "keep_inputs": schedule.keep_inputs,
        "input_offsets": input_offsets,
        "output_offsets": [site.offset(tensor) for tensor in program.outputs],
        "init": function_body(init),
        "body": function_body(body),
        "alignment": program.alignment,
        # A kernel between integers may compute in floats too.
        "unfused": program.rounds_floats or "nearest_step" in unit.definitions,
    }
    endings = (".h", ".c", "_kernels.h", "_weights.h", "_weights.c")
    files = {name + ending: TEMPLATES.render(f"model{ending}.j2", **variables) for ending in endings}
    if cpu.extension:
        files[f"{name}_{cpu.extension.name}.c"] = TEMPLATES.render("model_extension.c.j2", **variables)
    sizes = [_constant_bytes(unit, index, call) for index, call in enumerate(calls)]
    return Emitted(files, sizes, {array.name: array.data for array in unit.arrays.values()})


def _constant_bytes(unit: Unit, number: int, call: Call) -> int:
    return unit.constant_bytes.get(owner_name(number, call), 0)


def _initialize(site: Site, initial: NDArray[Any], offset: int) -> str:
    data = initial.tobytes()
    if len(set(data)) <= 1:
        return f"memset({in_ram(offset)}, {max(data, default=0)}, {len(data)});"
    return f"memcpy({in_ram(offset)}, {site.unit.array(initial, 'state')}, {len(data)});"
