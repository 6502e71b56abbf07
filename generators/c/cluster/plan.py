"""Decides which tensors stay in L1 and which layers run in stripes, tiles the rest, and lays out L1 and L2."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attrs import evolve, frozen
from numpy.typing import NDArray

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.copies import Copier
from graphrewrite.generators.c.cluster.job import Operand, make_job
from graphrewrite.generators.c.cluster.residence import Solvers, Stay, choose_stays, constant_stays, tensor_stays
from graphrewrite.generators.c.cluster.solver import Solver, Tiling
from graphrewrite.generators.c.cluster.stripes import Stage, Striper, Stripes, stage_of
from graphrewrite.generators.c.kernels.tiled.scans import Scan
from graphrewrite.generators.c.kernels.tiled.views import Viewed
from graphrewrite.generators.c.plan.memory import Buffer, Usage, lifetimes, live_bytes, round_up, total_size
from graphrewrite.generators.c.plan.placement import Stop, place_within
from graphrewrite.generators.c.plan.program import Call, Program, Tensor
from graphrewrite.generators.c.plan.schedule import Plan, RamError, Schedule, place_in_budget, schedules
from graphrewrite.generators.c.plan.tasks import Task

_SPARE = 64
"""More bytes than any kernel reads past its operands."""
_SMALL_SHARE = 1 / 8
_LONGEST_GROUP = 6
_STRIPES_MAY_TAKE = 1.02
"""Times the cycles of the same layers one by one, since traffic costs energy too."""


Constants = Mapping[Operand, NDArray[Any]]


@frozen
class ClusterTask:
    """One layer, several in stripes, or a scan."""

    tilings: Sequence[Tiling]
    """Empty for a scan, and for a layer that the controller computes in L2 since no part of it fits in L1."""
    stripes: Stripes | None
    body: ClusterPlan | None
    """The plan of a scan's step. Its arena is the task's workspace in L2."""
    l1: Stop
    workspace: Buffer
    constants: Constants
    """All that DMA reads for it."""
    staging: Buffer | None
    """Where those wait in L2, if they come from external memory."""


@frozen
class ClusterPlan:
    l2: Plan
    tasks: Mapping[Task, ClusterTask]
    resident: Collection[Tensor | Operand]
    pinned: Mapping[Operand, int]
    """The constants that stay in L1 for all steps of a scan, with their offsets."""
    l1_bytes: int

    @property
    def constants(self) -> Constants:
        return {operand: data for task in self.tasks.values() for operand, data in task.constants.items()}


class _Group(NamedTuple):
    tasks: Sequence[Task]
    tilings: Sequence[Tiling]
    stripes: Stripes | None = None


def plan_cluster(program: Program, chip: Chip, ram: int | Literal["min"] | None, keep_inputs: bool) -> ClusterPlan:
    options = schedules(_prepared(program, chip), keep_inputs, strided_views=False)
    return _plan(min(options, key=lambda schedule: schedule.bound), chip, ram, repeated=False)


def _plan_body(task: Task, chip: Chip) -> ClusterPlan | None:
    """The first schedule keeps the order, in which every carried value is read before any is written."""
    if not isinstance(scan := task.calls[0].kernel, Scan):
        return None
    schedule = next(schedules(_prepared(scan.body, chip), keep_inputs=False, strided_views=False))
    return _plan(schedule, evolve(chip, external_weights=False), None, repeated=True)


def _plan(schedule: Schedule, chip: Chip, ram: int | Literal["min"] | None, repeated: bool) -> ClusterPlan:
    alignment, overread = schedule.program.alignment, schedule.overread
    capacity = (chip.l1 - overread) // alignment * alignment
    solvers = [_solver(call, chip, capacity, alignment) for call in schedule.calls]
    # A kernel that takes its input in parts may read further ahead.
    if (roomier := schedule.with_room_for(solver.job.call for solver in solvers if solver)).overread > overread:
        return _plan(roomier, chip, ram, repeated)
    candidates = [*tensor_stays(schedule, solvers), *(constant_stays(solvers, alignment) if repeated else ())]
    stays, groups = _arrange(schedule, solvers, candidates, chip, capacity)
    pins = {member: stay.buffer for stay in stays for member in stay.members if isinstance(member, Operand)}
    workspaces = [Buffer("tiles", sum(tiling.workspace_bytes for tiling in group.tilings)) for group in groups]
    in_l1 = {stay.buffer for stay in stays}
    usages = [
        _usage(group, in_l1.__contains__, [workspace]) for group, workspace in zip(groups, workspaces, strict=True)
    ]
    l1 = place_within(lifetimes(usages), alignment, capacity - total_size(pins.values()))
    *offsets, end = itertools.accumulate((buffer.size for buffer in pins.values()), initial=l1.size)
    planned = []
    for group, stop, workspace in zip(groups, l1.stops, workspaces, strict=True):
        body = _plan_body(group.tasks[0], chip)
        constants = _constants(group, body)
        size = sum(round_up(data.nbytes, alignment) for data in constants.values()) * chip.external_weights
        staging = Buffer("weights", size) if size else None
        planned.append(ClusterTask(group.tilings, group.stripes, body, stop, workspace, constants, staging))
    tasks = [_in_l2(group, in_l1, planned[index : index + 2]) for index, group in enumerate(groups)]
    return ClusterPlan(
        _place_l2(schedule.with_tasks(tasks), ram),
        dict(zip(tasks, planned, strict=True)),
        _members(stays),
        dict(zip(pins, offsets, strict=True)),
        max([end + overread, alignment, *(task.body.l1_bytes for task in planned if task.body)]),
    )


def _prepared(program: Program, chip: Chip) -> Program:
    bodies = [call.kernel.body for call in program.calls if isinstance(call.kernel, Scan)]
    alignment = max(each.alignment for each in (program, *bodies))
    return evolve(program, calls=[_fitting(call, chip, alignment) for call in program.calls], alignment=alignment)


def _fitting(call: Call, chip: Chip, alignment: int) -> Call:
    """A kernel with views runs only on tiles, so a layer whose smallest is too large goes back to its plain kernel."""
    if isinstance(call.windowed, Viewed) and Solver(make_job(call), chip, alignment).least_bytes() > chip.l1 - _SPARE:
        return call.variant(tiled=False) or call
    return call


def _solver(call: Call, chip: Chip, capacity: int, alignment: int) -> Solver | Copier | None:
    """Partial sums cost time and room, so they are tried only where L1 can't hold a smallest tile for each core."""
    if call.kernel.can_fail or isinstance(call.kernel, Scan):  # Only the controller can return a status.
        return None
    if (job := make_job(call)).copies:
        return Copier(job, chip, alignment)
    if max(chip.cores, 2) * (solver := Solver(job, chip, alignment)).least_bytes() <= capacity:
        return solver
    if call.in_parts:
        in_parts = Solver(make_job(call.in_parts), chip, alignment)
        solver = min(solver, in_parts, key=lambda option: (option.cycles(capacity, ()), option.least_bytes()))
    if solver.least_bytes() <= capacity:
        return solver
    if call.kernel.tiling is None or not call.macs:
        return None
    least = solver.least_bytes() + chip.l1 - capacity
    raise RequestError(f"layer {call.name!r} needs {least} bytes of L1 for its smallest tile, and there are {chip.l1}")


def _arrange(
    schedule: Schedule, solvers: Solvers, stays: Sequence[Stay], chip: Chip, capacity: int
) -> tuple[list[Stay], list[_Group]]:
    """What stays in L1, and the groups. Large tensors may crowd out stripes, so it tries without them too."""
    small, options = [stay for stay in stays if stay.buffer.size <= _SMALL_SHARE * capacity], []
    striper = Striper(chip, schedule.program.alignment)
    for candidates in (stays, small):
        kept, free = choose_stays(schedule, solvers, candidates, capacity)
        resident = _members(kept)
        tilings = [solver.best(room, resident) if solver else None for solver, room in zip(solvers, free, strict=True)]
        passing = _members([s for s in stays if len(s.layers) == 2 and s.buffer not in schedule.memory.shared])
        groups = list(_groups(schedule, tilings, kept, passing - resident, striper, capacity))
        chosen = [tiling for group in groups for tiling in group.tilings]
        options.append((sum(each.traffic for each in chosen), sum(each.cycles for each in chosen), kept, groups))
        if len(kept) == len(stays) or set(kept) <= set(small):
            break
    limit = _STRIPES_MAY_TAKE * min(cycles for _, cycles, *_ in options)
    return min((option for option in options if option[1] <= limit), key=lambda option: option[0])[2:]


def _members(stays: Sequence[Stay]) -> set[Tensor | Operand]:
    return {member for stay in stays for member in stay.members}


def _groups(
    schedule: Schedule,
    tilings: Sequence[Tiling | None],
    stays: Sequence[Stay],
    passing: Collection[Tensor | Operand],
    striper: Striper,
    capacity: int,
) -> Iterator[_Group]:
    """Layers go in stripes where that saves traffic and costs next to no time.

    The `passing` tensors would otherwise go through L2, from one layer to the next and no further.
    """
    resident, longest = _members(stays), 0 if striper.chip.external_weights else _LONGEST_GROUP
    present: dict[int, set[Buffer]] = defaultdict(set)
    for stay in stays:
        for time in stay.layers:
            present[time].add(stay.buffer)
    start = 0
    while start < len(tilings):
        best, most_saved = _Group(schedule.tasks[start : start + 1], list(filter(None, tilings[start : start + 1]))), 0
        stages: list[Stage] = []
        for time, tiling in enumerate(tilings[start : start + longest], start):
            stage = stage_of(tiling.job, stages[-1] if stages else None) if tiling else None
            if stage is None:
                break
            stages = [*stages, stage]
            apart = list(filter(None, tilings[start : time + 1]))
            room = capacity - sum(each.size for each in set().union(*map(present.__getitem__, range(start, time + 1))))
            if len(stages) > 1 and (stripes := striper.fastest(stages, room, resident)):
                saved = sum(each.traffic for each in apart) - stripes.traffic
                if saved > most_saved and stripes.cycles <= _STRIPES_MAY_TAKE * sum(each.cycles for each in apart):
                    best, most_saved = _Group(schedule.tasks[start : time + 1], stripes.tilings, stripes), saved
            if stage.job.call.outputs[0] not in passing:
                break
        yield best
        start += len(best.tasks)


def _usage(group: _Group, wanted: Callable[[Buffer], bool], more_writes: Sequence[Buffer]) -> Usage:
    """Of the `wanted` buffers, without scratch and without those between the layers."""
    between = {buffer for task in group.tasks[:-1] for buffer in task.usage.writes}
    reads = dict.fromkeys(buffer for task in group.tasks for buffer in task.usage.reads if buffer not in between)
    writes = (buffer for buffer in group.tasks[-1].usage.writes if buffer is not group.tasks[-1].workspace)
    return Usage(tuple(filter(wanted, reads)), (*filter(wanted, writes), *more_writes))


def _constants(group: _Group, body: ClusterPlan | None) -> Constants:
    if body is None:
        return {operand: data for tiling in group.tilings for operand, data in tiling.constants.items()}
    operands = make_job(group.tasks[0].calls[0]).operands
    return {**body.constants, **{operand: operand.data for operand in operands if operand.data is not None}}


def _in_l2(group: _Group, in_l1: set[Buffer], planned: Sequence[ClusterTask]) -> Task:
    """`planned` are its own task and the next. Cores share a layer and DMA runs ahead, so its tensors never overlap."""
    staged, task = tuple(each.staging for each in planned if each.staging), group.tasks[0]
    if body := planned[0].body:
        arena = Buffer("steps", body.l2.arena_bytes)
        return Task(task.calls, evolve(task.usage, writes=(*task.usage.writes, arena, *staged)), arena)
    if not group.tilings:
        return evolve(task, usage=evolve(task.usage, writes=task.usage.writes + staged))
    usage = _usage(group, lambda buffer: buffer not in in_l1, staged)
    return Task([tiling.job.call for tiling in group.tilings], usage, None)


def _place_l2(schedule: Schedule, budget: int | Literal["min"] | None) -> Plan:
    if budget == "min":
        return place_in_budget(schedule, schedule.bound)
    if budget is not None and budget < schedule.bound:
        needs = live_bytes(schedule.moments)
        raise RamError(budget, schedule.bound, (None, *schedule.tasks, None)[needs.index(max(needs))])
    return place_in_budget(schedule, sys.maxsize if budget is None else budget)
