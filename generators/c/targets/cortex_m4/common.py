"""What the Cortex-M4 microkernels share: the registers, the condition for assembly, and the epilogue."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources, assembly
from graphrewrite.generators.c.fixedpoint import CLAMP
from graphrewrite.generators.c.microkernels.epilogue import Epilogue, nudge_rounds_away, output_stage
from graphrewrite.generators.c.microkernels.filters import Filters, Integers, Scaling
from graphrewrite.generators.c.source import Definition

SOURCES = Sources(__file__)
REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
LONGEST_LOOP = 270
"""The most instructions in a loop. They take about 1 KB, which is what the flash caches of these parts hold."""


@frozen(eq=False)
class StagedEpilogue(Epilogue):
    """An epilogue of one instruction per word. The stages are in templates/common.S.j2."""

    stages: Sequence[str] = ()


def staged_epilogue(filters: Filters) -> StagedEpilogue:
    """Declines the layers that the assembly can't do: all but integers whose sums fit 32 bits."""
    if filters.rescale is None or not filters.sums_fit(32):
        raise Declined("the sums are not 32-bit integers")
    stages = _wide_stages(filters.rescale) if filters.rescale.wide else _narrow_stages(filters.rescale)
    if any(stage == "boost" for stage, _ in stages):
        require(filters.sums_fit(30 - int(stages[0][1].max())), "the scaled sums may overflow")
    names = [stage for stage, _ in stages]
    symmetric = not (filters.rescale.wide or filters.rectified)
    bits = -filters.rescale.shift
    if symmetric and bits.min() >= 2 and nudge_rounds_away(filters.steps, int(bits.max()), 32):
        stages[-1], symmetric = ("divide", stages[-1][1] - 1), False
    names[-1] = "divide_away" if symmetric else "divide"
    function = SOURCES.define("epilogue.c.j2", "finish", [CLAMP], stages=names, **output_stage(filters))
    return StagedEpilogue(function, np.stack([words for _, words in stages], axis=1), len(names) + 2 + symmetric, names)


def _narrow_stages(rescale: Scaling) -> list[tuple[str, Integers]]:
    """SMMLAR adds `sum * (2 * multiplier - 2^32) / 2^32` to the sum: TFLM's first rounding, with no doubling."""
    large = rescale.multiplier >= 1 << 30
    require(large.all() or not large.any(), "only some multipliers are normalized")
    multiply = "multiply" if large.all() else "multiply_small", 2 * rescale.multiplier
    divide = ("divide", _divisor(np.maximum(-rescale.shift, 1)))
    if (rescale.shift < 0).all():
        return [multiply, divide]
    # The division is by 2 at least, so channels that want none are doubled for it.
    return [("boost", np.maximum(rescale.shift, 0)), multiply, ("boost", (rescale.shift >= 0).astype(np.int64)), divide]


def _wide_stages(rescale: Scaling) -> list[tuple[str, Integers]]:
    boost = np.maximum(rescale.shift + 2, 0)
    stages = [("multiply_down", rescale.reduced_multiplier << 16), ("divide", _divisor(boost - rescale.shift - 1))]
    return [("boost", boost), *stages] if boost.any() else stages


def _divisor(bits: Integers) -> Integers:
    """SMMLSR by this divides by `2 ** bits`. It is negative, because 2 ** 31 fits no register."""
    return -(np.int64(1) << (32 - bits))


def condition() -> Definition:
    return Definition("USE_ARM_DSP", SOURCES.render("condition.h.j2"))


def assemble(template: str, twin: Definition, parameters: Sequence[str], **values: object) -> Definition:
    return assembly(twin, parameters, condition(), SOURCES.render(template, **values))
