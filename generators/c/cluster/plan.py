"""Decides which tensors stay in L1 and which layers run in stripes, tiles the rest, and lays out L1 and L2."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from attrs import evolve, frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import make_job
from graphrewrite.generators.c.cluster.solver import Solver, Tiling
from graphrewrite.generators.c.cluster.stripes import Stage, Striper, Stripes, stage_of
from graphrewrite.generators.c.kernels.tiled.views import Viewed
from graphrewrite.generators.c.plan.memory import Buffer, Usage, lifetimes, live_bytes, round_up
from graphrewrite.generators.c.plan.placement import Stop, place_within
from graphrewrite.generators.c.plan.program import Call, Program, Tensor
from graphrewrite.generators.c.plan.schedule import Plan, Schedule, place_in_budget, schedules, too_small
from graphrewrite.generators.c.plan.tasks import Task

_LONGEST_STAY = 16
"""A tensor that is needed again after more layers than this goes to L2."""
_SPARE = 64
"""More bytes than any kernel reads past its operands."""
_SMALL_SHARE = 1 / 8
_LONGEST_GROUP = 6
_STRIPES_MAY_TAKE = 1.02
"""Times the cycles of the same layers one by one, since traffic costs energy too."""


@frozen
class ClusterTask:
    """One layer, or several in stripes."""

    tilings: Sequence[Tiling]
    """Empty for a layer that the controller computes in L2: it doesn't fit in L1, and can't be cut or has no MACs."""
    stripes: Stripes | None
    l1: Stop
    workspace: Buffer
    staging: Buffer | None
    """Where its weights wait in L2, if they come from external memory."""


@frozen
class ClusterPlan:
    l2: Plan
    tasks: Mapping[Task, ClusterTask]
    resident: Collection[Tensor]
    l1_bytes: int


class _Group(NamedTuple):
    tasks: Sequence[Task]
    tilings: Sequence[Tiling]
    stripes: Stripes | None = None


def plan_cluster(program: Program, chip: Chip, ram: int | Literal["min"] | None, keep_inputs: bool) -> ClusterPlan:
    program = evolve(program, calls=[_fitting(call, chip, program.alignment) for call in program.calls])
    schedule = min(schedules(program, keep_inputs, strided_views=False), key=lambda schedule: schedule.bound)
    alignment, memory = program.alignment, schedule.memory
    overread = schedule.with_room_for(call.in_parts for call in schedule.calls if call.in_parts).overread
    capacity = (chip.l1 - overread) // alignment * alignment
    solvers = [_solver(call, chip, capacity, alignment) for call in schedule.calls]
    resident, groups = _arrange(schedule, solvers, chip, capacity)
    workspaces = [Buffer("tiles", sum(tiling.workspace_bytes for tiling in group.tilings)) for group in groups]
    in_l1 = set(memory.buffers(list(resident)))
    usages = [
        _usage(group, in_l1.__contains__, [workspace]) for group, workspace in zip(groups, workspaces, strict=True)
    ]
    l1 = place_within(lifetimes(usages), alignment, capacity)
    stagings = [_staging(group.tilings, alignment) if chip.external_weights else None for group in groups]
    tasks = [_in_l2(group, in_l1, stagings[index : index + 2]) for index, group in enumerate(groups)]
    planned = [
        ClusterTask(group.tilings, group.stripes, stop, workspace, staging)
        for group, stop, workspace, staging in zip(groups, l1.stops, workspaces, stagings, strict=False)
    ]
    l2 = _place_l2(schedule.with_tasks(tasks), ram)
    return ClusterPlan(l2, dict(zip(tasks, planned, strict=True)), resident, max(l1.size + overread, alignment))


def _fitting(call: Call, chip: Chip, alignment: int) -> Call:
    """A kernel with views runs only on tiles, so a layer whose smallest is too large goes back to its plain kernel."""
    if isinstance(call.windowed, Viewed) and Solver(make_job(call), chip, alignment).least_bytes() > chip.l1 - _SPARE:
        return call.variant(tiled=False) or call
    return call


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


def _arrange(
    schedule: Schedule, solvers: Sequence[Solver | None], chip: Chip, capacity: int
) -> tuple[set[Tensor], list[_Group]]:
    """The tensors that stay in L1, and the groups. Large ones may crowd out stripes, so it tries without them too."""
    stays, options = _stays(schedule, solvers), []
    small = {tensor: stay for tensor, stay in stays.items() if tensor.size <= _SMALL_SHARE * capacity}
    for candidates in (stays, small):
        resident, free = _choose_resident(schedule, solvers, candidates, capacity)
        tilings = [solver.best(room, resident) if solver else None for solver, room in zip(solvers, free, strict=True)]
        groups = list(_groups(schedule, tilings, stays, resident, chip, capacity))
        chosen = [tiling for group in groups for tiling in group.tilings]
        options.append((sum(each.traffic for each in chosen), sum(each.cycles for each in chosen), resident, groups))
        if resident == stays.keys() or resident <= small.keys():
            break
    limit = _STRIPES_MAY_TAKE * min(cycles for _, cycles, *_ in options)
    return min((option for option in options if option[1] <= limit), key=lambda option: option[0])[2:]


def _stays(schedule: Schedule, solvers: Sequence[Solver | None]) -> dict[Tensor, range]:
    """The tensors that need not go to L2, each with the layers from its first to its last."""
    program, memory = schedule.program, schedule.memory
    touched: dict[Tensor, list[int]] = defaultdict(list)
    in_l2 = {*program.inputs, *program.outputs, *(state.old for state in program.states)}
    for time, (call, solver) in enumerate(zip(schedule.calls, solvers, strict=True)):
        for tensor in (*call.reads, *call.outputs):
            touched[tensor].append(time)
        if solver is None or solver.job.sequential:
            in_l2.update((*call.reads, *call.outputs))
        elif call.windowed and len(call.windowed.beside) > 1:  # They share one pair of strides, so all go as tiles.
            in_l2.update(call.inputs[index] for index in call.windowed.beside)
    return {
        tensor: range(times[0], times[-1] + 1)
        for tensor, times in touched.items()
        if tensor not in in_l2 and memory.homes[tensor].buffer not in memory.shared
    }


def _choose_resident(
    schedule: Schedule, solvers: Sequence[Solver | None], stays: Mapping[Tensor, range], capacity: int
) -> tuple[set[Tensor], list[int]]:
    """The tensors whose stay in L1 saves more time than the smaller tiles around them lose, and the room left."""
    resident: set[Tensor] = set()
    free = [capacity] * len(solvers)
    for tensor, stay in sorted(stays.items(), key=lambda item: len(item[1])):
        size = schedule.memory.homes[tensor].buffer.size
        if len(stay) > _LONGEST_STAY or any(free[time] < size for time in stay):
            continue
        affected = [(solver, free[time]) for time in stay if (solver := solvers[time])]
        before = sum(solver.cycles(room, resident) for solver, room in affected)
        resident.add(tensor)
        if sum(solver.cycles(room - size, resident) for solver, room in affected) > before:
            resident.remove(tensor)
            continue
        for time in stay:
            free[time] -= size
    return resident, free


def _groups(
    schedule: Schedule,
    tilings: Sequence[Tiling | None],
    stays: Mapping[Tensor, range],
    resident: Collection[Tensor],
    chip: Chip,
    capacity: int,
) -> Iterator[_Group]:
    """Layers go in stripes where that saves traffic and costs next to no time."""
    striper = Striper(chip, schedule.program.alignment, resident)
    present: dict[int, set[Buffer]] = defaultdict(set)
    for tensor in resident:
        for time in stays[tensor]:
            present[time].add(schedule.memory.homes[tensor].buffer)
    start = 0
    while start < len(tilings):
        best, most_saved = _Group(schedule.tasks[start : start + 1], list(filter(None, tilings[start : start + 1]))), 0
        stages: list[Stage] = []
        for time, tiling in enumerate(tilings[start : start + _LONGEST_GROUP * (not chip.external_weights)], start):
            stage = stage_of(tiling.job, stages[-1] if stages else None) if tiling else None
            if stage is None:
                break
            stages = [*stages, stage]
            apart = list(filter(None, tilings[start : time + 1]))
            room = capacity - sum(each.size for each in set().union(*map(present.__getitem__, range(start, time + 1))))
            if len(stages) > 1 and (stripes := striper.fastest(stages, room)):
                saved = sum(each.traffic for each in apart) - stripes.traffic
                if saved > most_saved and stripes.cycles <= _STRIPES_MAY_TAKE * sum(each.cycles for each in apart):
                    best, most_saved = _Group(schedule.tasks[start : time + 1], stripes.tilings, stripes), saved
            result = stage.job.call.outputs[0]
            if result in resident or len(stays.get(result, ())) != 2:
                break
        yield best
        start += len(best.tasks)


def _usage(group: _Group, wanted: Callable[[Buffer], bool], more_writes: Sequence[Buffer]) -> Usage:
    """Of the `wanted` buffers, without scratch and without those between the layers."""
    between = {buffer for task in group.tasks[:-1] for buffer in task.usage.writes}
    reads = dict.fromkeys(buffer for task in group.tasks for buffer in task.usage.reads if buffer not in between)
    writes = (buffer for buffer in group.tasks[-1].usage.writes if buffer is not group.tasks[-1].workspace)
    return Usage(tuple(filter(wanted, reads)), (*filter(wanted, writes), *more_writes))


def _staging(tilings: Sequence[Tiling], alignment: int) -> Buffer | None:
    size = sum(round_up(data.nbytes, alignment) for tiling in tilings for data in tiling.constants.values())
    return Buffer("weights", size) if size else None


def _in_l2(group: _Group, in_l1: set[Buffer], stagings: Sequence[Buffer | None]) -> Task:
    """Cores share a layer and DMA runs ahead, so a tiled layer's tensors never overlap."""
    staged, task = tuple(filter(None, stagings)), group.tasks[0]
    if not group.tilings:
        return evolve(task, usage=evolve(task.usage, writes=task.usage.writes + staged))
    usage = _usage(group, lambda buffer: buffer not in in_l1, staged)
    return Task([tiling.job.call for tiling in group.tilings], usage, None)


def _place_l2(schedule: Schedule, budget: int | Literal["min"] | None) -> Plan:
    if budget == "min":
        return place_in_budget(schedule, schedule.bound)
    if budget is not None and budget < schedule.bound:
        needs = live_bytes(schedule.moments)
        raise too_small(budget, schedule.bound, (None, *schedule.tasks, None)[needs.index(max(needs))])
    return place_in_budget(schedule, sys.maxsize if budget is None else budget)
