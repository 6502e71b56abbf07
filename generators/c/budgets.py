"""Holds a plan to its budgets of RAM and flash, and makes it as fast as they allow."""

import contextlib
from collections.abc import Callable, Iterable

from attrs import evolve

from graphrewrite.core.errors import FlashError, RequestError
from graphrewrite.core.footprint import Footprint
from graphrewrite.generators.c.plan.planner import Budget
from graphrewrite.generators.c.plan.program import Program
from graphrewrite.generators.c.plan.schedule import Plan
from graphrewrite.generators.c.plan.shrinking import coded_forms, with_small_code
from graphrewrite.generators.c.plan.spending import free_flash, keeps_code, offers, spent
from graphrewrite.generators.c.running.harness import Compiled, workshop

_FREE_RAM = 0.045
"""Without a budget, the share by which the arena may grow for the sake of speed."""
_MOST_LINKS = 3
_Build = Callable[[Program], Compiled]


def fastest_that_fits(program: Program, build: _Build, flash: int, least_ram: bool) -> Compiled:
    """A program that takes too much flash is built again in its smallest form, which `build` may speed up in parts."""
    if (usual := footprint_of(compiled := build(program), flash)).excess <= 0:
        return compiled
    small = with_small_code(program)
    try:
        compiled = first_in_ram(coded_forms(small, least_ram), build)
    except RequestError as error:
        with contextlib.suppress(RequestError):
            if (usual := footprint_of(compiled := build(small), flash)).excess <= 0:
                return compiled
        raise RequestError(f"{FlashError(usual)}, and with smaller code and weights {error}") from error
    if (least := footprint_of(compiled, flash)).excess > 0:
        raise FlashError(min(least, usual))
    return compiled


def first_in_ram(forms: Iterable[Program], build: _Build) -> Compiled:
    """The build of the first form that fits the RAM. If none does, the last one's error is raised."""
    for form in forms:
        try:
            return build(form)
        except RequestError as error:
            refusal = error
    raise refusal


def within_budgets(
    plan: Plan, write: Callable[[Plan], Compiled], ram: Budget, flash: int | None, copy_cost: float
) -> Compiled:
    """`plan` is within `ram`, and spends nothing on speed. If it is over `flash`, so is the result."""
    limit = ram if isinstance(ram, int) else int(plan.arena_bytes * (1 if ram else 1 + _FREE_RAM))
    # Several memories and fetched weights have placements of their own.
    simple = not (isinstance(ram, tuple) or plan.schedule.program.external_weights)
    if flash is None:
        if simple and (offered := offers(plan.schedule, limit, False, copy_cost)):
            plan = spent(plan, offered, limit, free_flash(plan.schedule), copy_cost)
        return write(plan)
    lean = measured(write(plan))
    spare = flash - lean.report["flash_bytes"]
    offered = offers(plan.schedule, limit, True, copy_cost) if simple and spare >= 0 else []
    # Sizes are estimates, so the last try takes only what can't grow.
    for candidates in [offered] * _MOST_LINKS + [[offer for offer in offered if keeps_code(plan, offer)]]:
        if not candidates or (faster := spent(plan, candidates, limit, spare, copy_cost)) is plan:
            break
        if (excess := (compiled := measured(write(faster))).report["flash_bytes"] - flash) <= 0:
            return compiled
        spare -= 2 * excess + spare // 16
    return lean


def measured(compiled: Compiled) -> Compiled:
    """With `flash_bytes` in its report."""
    with workshop(compiled) as shop:
        return evolve(compiled, report={**compiled.report, "flash_bytes": shop.measure_flash()})


def footprint_of(compiled: Compiled, budget: int) -> Footprint:
    """Of a build that has been measured."""
    return Footprint(compiled.report["flash_bytes"], compiled.report["weights_bytes"] - compiled.external_bytes, budget)
