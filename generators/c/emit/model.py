"""The C files of a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.definitions import rescheduled
from graphrewrite.generators.c.emit.calls import Site, function_body, mentioned, owner_name, whole_layer
from graphrewrite.generators.c.emit.striped import striped_group
from graphrewrite.generators.c.emit.unit import TEMPLATES, Unit, runtime
from graphrewrite.generators.c.interface import Interface, Passing, Terminal
from graphrewrite.generators.c.plan.program import Call, Tensor
from graphrewrite.generators.c.plan.schedule import MEMORY_SPAN, Plan
from graphrewrite.generators.c.plan.tasks import Task

TaskWriter = Callable[[Site, Task], list[str]]


@frozen
class Emitted:
    files: Mapping[str, str]
    constant_bytes: Sequence[int]
    """The bytes of each layer's constants. An array that several share counts for the first."""
    arrays: Mapping[str, NDArray[Any]]
    external_bytes: int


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
    bases = ["ram", *(f"(uint8_t *){part}" for part in list(interface.arenas)[1:])]
    homes, numbers = schedule.memory.homes, {call: index for index, call in enumerate(calls)}
    outside = {homes[tensor].buffer: (len(bases) + at) * MEMORY_SPAN for at, tensor in enumerate(program.outside)}
    parameters = {parameter: kind for parameter, kind in interface.run.items() if parameter != "arena"}
    site = Site(unit, homes, dict(schedule.fixed), numbers, [*bases, *program.outside.values()], parameters)
    site.copy_cost = cpu.copy_cost
    arrival, *stops = plan.stops
    site.offsets |= arrival.born | outside
    inputs = _addresses(site, program.inputs, interface.inputs)
    init = [_initialize(site, state.initial, site.offset(state.old)) for state in program.states]
    body: list[str] = []
    for time, (task, stop) in enumerate(zip(schedule.tasks, stops, strict=False)):
        site.offsets |= {buffer: address for buffer, address in stop.arrivals.items() if buffer not in outside}
        slides = [site.slide(move.destination, move.source, move.buffer.size) for move in stop.moves]
        slides = _with_fetches(site, slides, schedule.tasks, time)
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
        "inputs": inputs,
        "outputs": _addresses(site, program.outputs, interface.outputs),
        "overread": schedule.overread,
        "used": mentioned({"ram": "", **parameters}, body),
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
    arrays = {array.name: array.data for array in unit.arrays.values()}
    return Emitted(files, sizes, arrays, sum(arrays[name].nbytes for name in unit.external))


def _addresses(site: Site, tensors: Sequence[Tensor], terminals: Sequence[Terminal]) -> dict[int, tuple[str, int]]:
    """The arena's part and the offset of each terminal that lies in the arena, by its index."""
    places = {
        index: divmod(site.offset(tensor), MEMORY_SPAN)
        for index, (tensor, terminal) in enumerate(zip(tensors, terminals, strict=True))
        if terminal.passing is Passing.ARENA
    }
    return {index: (f"arena{memory or ''}", offset) for index, (memory, offset) in places.items()}


def _with_fetches(site: Site, slides: list[str], tasks: Sequence[Task], time: int) -> list[str]:
    """What comes before a task. No buffer slides while weights are on their way."""
    wait = [f"{site.unit.prefix}_fetch_wait()"] if tasks[time].staging else []
    steps = [*wait, *slides] if time else [*slides, *_fetches(site, tasks[0]), *wait]
    if staging := tasks[time].staging:
        site.staged |= {call: site.offsets[staging.buffer] + offset for call, offset in staging.offsets.items()}
    return steps + [fetch for following in tasks[time + 1 : time + 2] for fetch in _fetches(site, following)]


def _fetches(site: Site, task: Task) -> Iterator[str]:
    if task.staging:
        for call, offset in task.staging.offsets.items():
            site.enter(call)
            packed, to = call.packed_weights(), site.at(site.offsets[task.staging.buffer] + offset)
            site.unit.external.add(name := site.unit.array(packed, "weights"))
            yield f"{site.unit.prefix}_fetch_start({to}, {name}, {packed.nbytes})"


def _constant_bytes(unit: Unit, number: int, call: Call) -> int:
    return unit.constant_bytes.get(owner_name(number, call), 0)


def _initialize(site: Site, initial: NDArray[Any], offset: int) -> str:
    data = initial.tobytes()
    if len(set(data)) <= 1:
        return f"memset({site.at(offset)}, {max(data, default=0)}, {len(data)});"
    return f"memcpy({site.at(offset)}, {site.unit.array(initial, 'state')}, {len(data)});"
