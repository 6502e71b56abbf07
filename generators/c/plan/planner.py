"""From a program and a budget of RAM to a plan."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from attrs import evolve

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.plan.fetching import in_one_part, with_staging
from graphrewrite.generators.c.plan.grouping import Grouping
from graphrewrite.generators.c.plan.memories import heat, spread
from graphrewrite.generators.c.plan.memory import live_bytes
from graphrewrite.generators.c.plan.placement import place_within
from graphrewrite.generators.c.plan.program import Program
from graphrewrite.generators.c.plan.schedule import Plan, RamError, Schedule, place_freely, place_in_budget, schedules
from graphrewrite.generators.c.plan.sharing import with_shared_weights, with_tied_tables
from graphrewrite.generators.c.plan.spending import cost_after_spending
from graphrewrite.generators.c.plan.tasks import Task

Budget: TypeAlias = int | tuple[int, ...] | Literal["min"] | None
_BUDGET_STEPS = 8
_SHARES_FOR_ROWS = (0.75, 0.5, 0)
"""A schedule may take all of the RAM over the least, or one of these shares and leave the rest to its kernels."""


def make_plan(program: Program, ram: Budget, keep_inputs: bool, copy_cost: float) -> Plan:
    """The fastest plan within `ram`, which may be the sizes of several memories. Without it, nothing is striped."""
    if program.external_weights:
        program = evolve(program, calls=list(map(in_one_part, program.calls)))
        return _plan(program, ram, keep_inputs, copy_cost)
    program = with_tied_tables(program)
    # Layers that share weights need more RAM, so they do so only where there is room.
    if ram != "min" and (shared := with_shared_weights(program)) is not program:
        with contextlib.suppress(RequestError):
            return _plan(shared, ram, keep_inputs, copy_cost)
    return _plan(program, ram, keep_inputs, copy_cost)


def _plan(program: Program, ram: Budget, keep_inputs: bool, copy_cost: float) -> Plan:
    chooser = _Chooser(program, keep_inputs, copy_cost)
    if program.external_weights or isinstance(ram, tuple):
        return _plan_in_steps(program, chooser, ram, copy_cost)
    if isinstance(ram, int):
        return place_in_budget(chooser.before_spending(ram), ram)
    schedule = chooser.within(ram)
    return place_in_budget(schedule, schedule.bound) if ram else place_freely(schedule, copy_cost)


def _plan_in_steps(program: Program, chooser: _Chooser, ram: Budget, copy_cost: float) -> Plan:
    """Schedules know neither fetched weights nor the borders between memories, so ever smaller ones are tried."""

    def staged(budget: int | Literal["min"] | None) -> Schedule:
        schedule = chooser.within(budget)
        tasks = with_staging(schedule.tasks, program.alignment) if program.external_weights else schedule.tasks
        return schedule.with_tasks(tasks)

    if ram is None:
        return place_freely(staged(None), copy_cost)
    whole, least = staged(None), chooser.within("min").bound

    def descending(sizes: Sequence[int]) -> Iterator[Schedule]:
        most = min(sum(sizes), whole.bound)
        budgets = {least + (most - least) * step // _BUDGET_STEPS for step in range(_BUDGET_STEPS + 1)}
        yield whole
        for budget in sorted({*budgets, *sizes, least}, reverse=True):
            if least <= budget <= max(most, least):
                yield staged(budget)

    if ram == "min":
        # A smaller budget tries other schedules, so the search goes on until it finds no smaller one.
        smallest = min(descending([whole.bound]), key=_bound)
        while (smaller := min(descending([smallest.bound - 1]), key=_bound)).bound < smallest.bound:
            smallest = smaller
        return place_in_budget(smallest, smallest.bound)
    sizes, smallest = ram if isinstance(ram, tuple) else (ram,), whole
    for schedule in descending(sizes):
        if plan := _spread(schedule, sizes):
            return plan
        smallest = min(smallest, schedule, key=_bound)
    needs = live_bytes(smallest.moments)[1:-1]
    culprit = smallest.tasks[needs.index(max(needs))] if needs else None
    raise RamError(" + ".join(map(str, sizes)), smallest.bound, culprit)


def _bound(schedule: Schedule) -> int:
    return schedule.bound


def _spread(schedule: Schedule, sizes: Sequence[int]) -> Plan | None:
    alignment = schedule.program.alignment
    free = [sizes[0] - schedule.reserved, *(size - schedule.overread for size in sizes[1:])]
    free = [size // alignment * alignment for size in free]
    if min(sizes) < alignment or min(free) < 0 or not (parts := spread(schedule.moments, heat(schedule.tasks), free)):
        return None
    first, *further = (place_within(part, alignment, size) for part, size in zip(parts, free, strict=True))
    return Plan(schedule, first, further)


class _Chooser:
    """Finds schedules for one program under any budgets, and simulates no group twice."""

    def __init__(self, program: Program, keep_inputs: bool, copy_cost: float) -> None:
        self._whole, self._copy_cost = list(schedules(program, keep_inputs)), copy_cost

    def within(self, ram: int | Literal["min"] | None) -> Schedule:
        """The fastest. Without a budget, it is the smallest that has no stripes."""
        if ram is None:
            return min(self._whole, key=_bound)
        if ram != "min" and (fitting := self._fastest(ram)):
            return fitting
        # The search for the least simulates groups, and some need less than their estimates.
        least, culprit = self._least
        if (ram == "min" or least <= ram) and (fitting := self._fastest(least if ram == "min" else ram)):
            return fitting
        raise RamError(ram, least, culprit)

    def before_spending(self, ram: int) -> Schedule:
        """The fastest once it has spent what it leaves of `ram`. Stripes that fill it leave no room for weights."""
        fullest = self.within(ram)
        if not any(task.stripes for task in fullest.tasks):
            return fullest
        least = min(self._least[0], ram)
        tighter = (self._fastest(least + int(share * (ram - least))) for share in _SHARES_FOR_ROWS)
        rivals = {tuple(each.tasks): each for each in (fullest, *tighter) if each}
        return min(rivals.values(), key=lambda each: cost_after_spending(each, ram, self._copy_cost))

    @functools.cached_property
    def _least(self) -> tuple[int, Task | None]:
        """The least RAM, and the task that sets it. Without stripes, none is kept for their kernels to read ahead."""
        needs = ((schedule.reserved, *grouping.least_bytes()) for schedule, grouping in self._groupings)
        least, culprit = min(((reserved + need, task) for reserved, need, task in needs), key=lambda found: found[0])
        return min(least, *(each.bound for each in self._whole)), culprit

    @functools.cached_property
    def _groupings(self) -> list[tuple[Schedule, Grouping]]:
        pairs = [(each, Grouping(each.tasks, each.moments, each.memory, self._copy_cost)) for each in self._whole]
        return [(schedule.with_room_for(grouping.calls), grouping) for schedule, grouping in pairs]

    def _fastest(self, ram: int) -> Schedule | None:
        if whole := next((each for each in self._whole if each.bound <= ram), None):
            return whole
        found = [(schedule, grouping.fastest(ram - schedule.reserved)) for schedule, grouping in self._groupings]
        fitting = [(path[0], schedule.with_tasks(path[1])) for schedule, path in found if path]
        return min(fitting, key=lambda pair: pair[0])[1] if fitting else None
