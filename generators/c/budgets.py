"""Holds a plan to its budgets of RAM and flash, and makes it as fast as they allow."""

import math
from collections.abc import Callable

from attrs import evolve

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.plan.schedule import Plan
from graphrewrite.generators.c.plan.spending import offers, spent
from graphrewrite.generators.c.running.harness import Compiled, workshop

_FREE_GROWTH = 1.04
"""Without a budget, the arena may grow this much for the sake of speed."""
_MOST_LINKS = 3


class FlashError(RequestError):
    """The code and the constants exceed the budget, even with nothing spent on speed."""

    def __init__(self, needed: int, constants: int, budget: int) -> None:
        super().__init__(
            f"the model takes {needed} bytes of flash, {constants} of them for constants, which is more than {budget}"
        )
        self.needed, self.constants = needed, constants


def within_budgets(
    plan: Plan, write: Callable[[Plan], Compiled], ram: int | str | None, flash: int | None, copy_cost: float
) -> Compiled:
    """`plan` is within `ram`, and spends nothing on speed. Only a linker can tell whether it is within `flash`."""
    limit = ram if isinstance(ram, int) else int(plan.arena_bytes * (1 if ram else _FREE_GROWTH))
    offered = offers(plan.schedule, limit, with_flash=flash is not None)
    if flash is None:
        return write(spent(plan, offered, limit, math.inf, copy_cost))
    lean = measured(write(plan), flash)
    spare = flash - lean.report["flash_bytes"]
    for _ in range(_MOST_LINKS):
        if (faster := spent(plan, offered, limit, spare, copy_cost)) is plan:
            break
        try:
            return measured(write(faster), flash)
        except FlashError as error:
            spare -= 2 * (error.needed - flash) + spare // 16
    return lean


def measured(compiled: Compiled, budget: int) -> Compiled:
    """With `flash_bytes` in its report."""
    with workshop(compiled) as shop:
        needed = shop.measure_flash()
    if needed > budget:
        raise FlashError(needed, compiled.report["weights_bytes"], budget)
    return evolve(compiled, report={**compiled.report, "flash_bytes": needed})
