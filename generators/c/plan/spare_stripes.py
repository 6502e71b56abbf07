"""Spends the RAM that a group's layers leave idle, each in its own turn, on faster kernels and fewer slides."""

from __future__ import annotations

from typing import Literal, TypeAlias

from attrs import evolve

from graphrewrite.generators.c.plan.lines import lay_out
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.plan.stages import Stage
from graphrewrite.generators.c.plan.stripes import Stripes, simulate
from graphrewrite.generators.c.tiling import Axis

Kernels: TypeAlias = Literal["any", "lean", "same"]
"""Which a group may take: any, those whose weights are no larger, or only those that it has."""
_LEAST_GAIN = 0.01
"""The share of a layer's time that is worth another kernel."""


def within_room(stripes: Stripes, room: int, copy_cost: float, kernels: Kernels = "any") -> Stripes:
    """The same group, as fast as a workspace of `room` bytes allows. Lower stripes leave more to the kernels."""
    heights = dict.fromkeys(height for height in (stripes.height // 2, 1) if 0 < height < stripes.height)
    lower = (simulate(stripes.stages, height, stripes.alignment) for height in heights)
    room -= room % stripes.alignment
    fitting = (each for each in (stripes, *lower) if each.workspace_bytes <= room)
    if kernels != "same":
        fitting = (_with_kernels(each, room, copy_cost, kernels == "lean") for each in fitting)
    options = [_filling(each, room) for each in fitting]
    return min(options, key=lambda each: cost_of(each, copy_cost)) if options[1:] else options[0]


def _with_kernels(stripes: Stripes, room: int, copy_cost: float, lean: bool) -> Stripes:
    stages = [_fastest(stage, stripes, room - stripes.needs[stage], copy_cost, lean) for stage in stripes.stages]
    faster = simulate(stages, stripes.height, stripes.alignment)
    # Another kernel may overlap its input less.
    return faster if faster.workspace_bytes <= room else stripes


def _filling(stripes: Stripes, room: int) -> Stripes:
    """More workspace saves slides, and holds copies of weights."""
    useful = 2 * stripes.workspace_bytes + max(stage.weights_bytes for stage in stripes.stages)
    return evolve(stripes, workspace_bytes=min(room, round_up(useful, stripes.alignment)))


def cost_of(stripes: Stripes, copy_cost: float) -> float:
    """Estimated cycles."""
    return stripes.cost + sum(step.cost for step in lay_out(stripes, copy_cost))


def _fastest(stage: Stage, stripes: Stripes, spare: int, copy_cost: float, lean: bool) -> Stage:
    """More scratch competes with a copy of the weights, which may also fit the half of the output that is to come."""
    if not stage.call.kernel.can_spend:
        return stage
    room, rows = stage.call.kernel.scratch + spare, stage.stride(stripes.height)

    def cost(each: Stage) -> float:
        fits = each.weights_bytes <= max(room - each.call.kernel.scratch, stripes.stages[-1].output.size // 2)
        saved = max(each.waits(rows) - each.weights_bytes * copy_cost, 0) * each.rows / rows if fits else 0
        return each.cost(stripes.height) - saved

    sizes = dict.fromkeys(max(size, stage.call.kernel.scratch) for size in (room - stage.weights_bytes, room))
    flags = {"striped": True, "stripe_rows": rows * stage.kernel_rows, "lean": lean}
    calls = (stage.call.variant(spare_ram=size, **flags) for size in sizes)
    others = [
        evolve(stage, call=call) for call in calls if call and call.windowed and Axis.ROWS in call.windowed.splits
    ]
    best = min(others, key=cost, default=stage)
    return best if cost(best) < (1 - _LEAST_GAIN) * cost(stage) else stage
