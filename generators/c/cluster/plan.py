"""Decides which tensors stay in L1, tiles every layer in the rest of it, and lays out L1 and L2."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import evolve, frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import make_job
from graphrewrite.generators.c.cluster.solver import Solver, Tiling
from graphrewrite.generators.c.plan.memory import Buffer, Usage, lifetimes, live_bytes, round_up
from graphrewrite.generators.c.plan.placement import Stop, place_within
from graphrewrite.generators.c.plan.program import Call, Program, Tensor
from graphrewrite.generators.c.plan.schedule import Plan, Schedule, place_in_budget, schedules, too_small
from graphrewrite.generators.c.plan.tasks import Task

_LONGEST_STAY = 16
"""A tensor that is needed again after more layers than this goes to L2."""


@frozen
class ClusterLayer:
    tiling: Tiling | None
    """None for a layer that the controller computes in L2: it doesn't fit in L1, and can't be cut or has no MACs."""
    l1: Stop
    workspace: Buffer
    staging: Buffer | None
    """Where its weights wait in L2, if they come from external memory."""


@frozen
class ClusterPlan:
    l2: Plan
    layers: Mapping[Task, ClusterLayer]
    resident: set[Tensor]
    l1_bytes: int


def plan_cluster(program: Program, chip: Chip, ram: int | Literal["min"] | None, keep_inputs: bool) -> ClusterPlan:
    schedule = min(schedules(program, keep_inputs, strided_views=False), key=lambda schedule: schedule.bound)
    alignment, memory = program.alignment, schedule.memory
    overread = schedule.with_room_for(call.in_parts for call in schedule.calls if call.in_parts).overread
    capacity = (chip.l1 - overread) // alignment * alignment
    solvers = [_solver(call, chip, capacity, alignment) for call in schedule.calls]
    resident, free = _choose_resident(schedule, solvers, capacity)
    tilings = [solver.best(room, resident) if solver else None for solver, room in zip(solvers, free, strict=True)]
    workspaces = [Buffer("tiles", tiling.workspace_bytes if tiling else 0) for tiling in tilings]
    in_l1 = set(memory.buffers(list(resident)))
    usages = [
        Usage(_among(task.usage.reads, in_l1), (*_among(task.usage.writes, in_l1), workspace))
        for task, workspace in zip(schedule.tasks, workspaces, strict=True)
    ]
    moments = lifetimes(usages)
    l1 = place_within(moments, alignment, capacity)
    stagings = [_staging(tiling, alignment) if chip.external_weights else None for tiling in tilings]
    tasks = [
        _in_l2(task, tiling, in_l1, stagings[index : index + 2])
        for index, (task, tiling) in enumerate(zip(schedule.tasks, tilings, strict=True))
    ]
    layers = dict(zip(tasks, map(ClusterLayer, tilings, l1.stops, workspaces, stagings), strict=True))
    l2 = _place_l2(schedule.with_tasks(tasks), ram)
    return ClusterPlan(l2, layers, resident, max(l1.size + overread, alignment))


def _solver(call: Call, chip: Chip, capacity: int, alignment: int) -> Solver | None:
    """Partial sums cost time and room, so they are for layers that need them to leave the solver any choice."""
    if call.kernel.can_fail:  # Only the controller can return a status.
        return None
    solver = Solver(make_job(call), chip, alignment)
    if 2 * solver.least_bytes() > capacity and call.in_parts:
        in_parts = Solver(make_job(call.in_parts), chip, alignment)
        solver = min(solver, in_parts, key=lambda option: (option.cycles(capacity, ()), option.least_bytes()))
    if solver.least_bytes() <= capacity:
        return solver
    if call.kernel.tiling is None or not call.macs:
        return None
    least = solver.least_bytes() + chip.l1 - capacity
    raise RequestError(f"layer {call.name!r} needs {least} bytes of L1 for its smallest tile, and there are {chip.l1}")


def _choose_resident(
    schedule: Schedule, solvers: Sequence[Solver | None], capacity: int
) -> tuple[set[Tensor], list[int]]:
    """The tensors whose stay in L1 saves more time than the smaller tiles around them lose, and the room left."""
    program, memory = schedule.program, schedule.memory
    touched: dict[Tensor, list[int]] = defaultdict(list)
    for time, call in enumerate(schedule.calls):
        for tensor in (*call.reads, *call.outputs):
            touched[tensor].append(time)
    in_l2 = {*program.inputs, *program.outputs, *(state.old for state in program.states)}
    for call in schedule.calls:
        if call.windowed and len(call.windowed.beside) > 1:  # They share one pair of strides, so all go as tiles.
            in_l2.update(call.inputs[index] for index in call.windowed.beside)
    resident: set[Tensor] = set()
    free = [capacity] * len(solvers)
    for tensor, times in sorted(touched.items(), key=lambda item: item[1][-1] - item[1][0]):
        buffer, stay = memory.homes[tensor].buffer, range(times[0], times[-1] + 1)
        if tensor in in_l2 or buffer in memory.shared or len(stay) > _LONGEST_STAY:
            continue
        if any(free[time] < buffer.size for time in stay) or not all(solvers[time] for time in times):
            continue
        affected = [(solver, free[time]) for time in stay if (solver := solvers[time])]
        before = sum(solver.cycles(room, resident) for solver, room in affected)
        resident.add(tensor)
        if sum(solver.cycles(room - buffer.size, resident) for solver, room in affected) > before:
            resident.remove(tensor)
            continue
        for time in stay:
            free[time] -= buffer.size
    return resident, free


def _among(buffers: Sequence[Buffer], chosen: set[Buffer]) -> tuple[Buffer, ...]:
    return tuple(buffer for buffer in buffers if buffer in chosen)


def _staging(tiling: Tiling | None, alignment: int) -> Buffer | None:
    size = sum(round_up(data.nbytes, alignment) for data in tiling.constants.values()) if tiling else 0
    return Buffer("weights", size) if size else None


def _in_l2(task: Task, tiling: Tiling | None, in_l1: set[Buffer], stagings: Sequence[Buffer | None]) -> Task:
    """Cores share a layer and DMA runs ahead, so a tiled layer's tensors never overlap."""
    staged = tuple(staging for staging in stagings if staging)
    if tiling is None:
        return evolve(task, usage=evolve(task.usage, writes=task.usage.writes + staged))
    reads = tuple(buffer for buffer in task.usage.reads if buffer not in in_l1)
    writes = tuple(buffer for buffer in task.usage.writes if buffer not in in_l1 and buffer is not task.workspace)
    return Task([tiling.job.call], Usage(reads, writes + staged), None)


def _place_l2(schedule: Schedule, budget: int | Literal["min"] | None) -> Plan:
    if budget == "min":
        return place_in_budget(schedule, schedule.bound)
    if budget is not None and budget < schedule.bound:
        needs = live_bytes(schedule.moments)
        raise too_small(budget, schedule.bound, (None, *schedule.tasks, None)[needs.index(max(needs))])
    return place_in_budget(schedule, sys.maxsize if budget is None else budget)
