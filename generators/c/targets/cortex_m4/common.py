"""What the Cortex-M4 microkernels share: the registers, the condition for assembly, and the epilogue."""

import functools
from collections.abc import Sequence

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources, assembly
from graphrewrite.generators.c.fixedpoint import CLAMP
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.epilogue import (
    Epilogue,
    even_by_two_products,
    nudge_rounds_away,
    output_stage,
    portable_epilogue,
)
from graphrewrite.generators.c.microkernels.filters import Dyadic, Filters, Integers, Scaling
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m4.fitting import fit
from graphrewrite.generators.c.thumb.conditions import NEEDS_R9, thumb_condition

SOURCES = Sources(__file__)
REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
LARGEST_OFFSET = 4095


@frozen(eq=False)
class StagedEpilogue(Epilogue):
    """An epilogue of one instruction per word. The stages are in templates/common.S.j2."""

    stages: Sequence[str] = ()
    shift: int | None = None
    """Set for a fitted epilogue, which has no stages. Its words are the multiplier and the offset of a `Fit`."""


def quickest_epilogue(filters: Filters) -> tuple[Filters, StagedEpilogue]:
    """The epilogue, and the filters with the biases that it needs. It declines what `staged_epilogue` does."""
    if filters.bare:
        bare = portable_epilogue(filters)
        return filters, StagedEpilogue(bare.function, bare.words, bare.cost)
    staged = staged_epilogue(filters)
    if not filters.rescale or not (line := fit(filters, filters.rescale)):
        return filters, staged
    nudged = evolve(filters, bias=filters.bias + line.nudge)
    # Weights can be packed more cheaply where the sums are this short.
    if any(filters.sums_fit(bits) and not nudged.sums_fit(bits) for bits in (20, 24)):
        return filters, staged
    function = SOURCES.define("fitted_epilogue.c.j2", "finish", [CLAMP], shift=line.shift, **output_stage(filters))
    words = np.stack([line.multiplier, line.offset], axis=1)
    return nudged, StagedEpilogue(function, words, 3 + _clamping(filters), shift=line.shift)


def _clamping(filters: Filters) -> int:
    """The cycles for the bounds that SSAT doesn't cover."""
    limits = np.iinfo(filters.result)
    return 2 * (int(filters.low > limits.min) + int(filters.high < limits.max))


def staged_epilogue(filters: Filters) -> StagedEpilogue:
    """Declines the layers that the assembly can't do: all but integers whose sums fit 32 bits."""
    if filters.rescale is None or not filters.sums_fit(32):
        raise Declined("the sums are not 32-bit integers")
    if filters.rescale.rounding is not Rounding.EVEN:
        stages = stages_of(filters.rescale, filters.steps, filters.rectified)
        if any(stage == "boost" for stage, _ in stages):
            require(filters.sums_fit(30 - int(stages[0][1].max())), "the scaled sums may overflow")
    elif filters.dyadic:
        stages = even_stages(filters.dyadic, filters.steps)
    else:
        raise Declined("its ties go to even, and its factors are no short binary fractions")
    names = [stage for stage, _ in stages]
    cost = len(names) + 2 + ("divide_away" in names) + 2 * ("to_even" in names) + _clamping(filters)
    function = SOURCES.define("epilogue.c.j2", "finish", [CLAMP], stages=names, **output_stage(filters))
    return StagedEpilogue(function, np.stack([words for _, words in stages], axis=1), cost, names)


def stages_of(rescale: Scaling, steps: int, rectified: bool = False) -> list[tuple[str, Integers]]:
    """For any rounding but to even, and results within `steps` of zero."""
    if rescale.truncates:
        return _truncating_stages(rescale)
    *stages, (_, divisor) = _twice_rounding_stages(rescale)
    bits = -rescale.shift
    if not rectified and bits.min() >= 2 and nudge_rounds_away(steps, int(bits.max()), 32):
        return [*stages, ("divide", divisor - 1)]
    return [*stages, ("divide" if rectified else "divide_away", divisor)]


def even_stages(dyadic: Dyadic, steps: int) -> list[tuple[str, Integers]]:
    """The two instructions of any other layer where those are exact, and else a test of the result's last bit."""
    words = even_by_two_products(dyadic, steps, 32)
    if words and words[0].min() >= 1 << 30:
        stages = [("boost", dyadic.boost), ("multiply", 2 * words[0]), ("divide", -words[1])]
    else:
        stages = [("times", dyadic.integer), ("to_even", 1 << dyadic.bits), ("divide", _divisor(dyadic.bits))]
    return stages if dyadic.boost.any() else stages[1:]


def _twice_rounding_stages(rescale: Scaling) -> list[tuple[str, Integers]]:
    """SMMLAR adds `sum * (2 * multiplier - 2^32) / 2^32` to the sum: TFLM's first rounding, with no doubling."""
    large = rescale.multiplier >= 1 << 30
    require(large.all() or not large.any(), "only some multipliers are normalized")
    multiply = "multiply" if large.all() else "multiply_small", 2 * rescale.multiplier
    divide = ("divide", _divisor(np.maximum(-rescale.shift, 1)))
    if (rescale.shift < 0).all():
        return [multiply, divide]
    # The division is by 2 at least, so channels that want none are doubled for it.
    return [("boost", np.maximum(rescale.shift, 0)), multiply, ("boost", (rescale.shift >= 0).astype(np.int64)), divide]


def _truncating_stages(rescale: Scaling) -> list[tuple[str, Integers]]:
    multiplier = rescale.kept_multiplier
    if rescale.rounding is Rounding.ONCE and rescale.shift.max() == -1 and multiplier.min() >= 1 << 30:
        return [("multiply_large_down", 2 * multiplier), ("divide", _divisor(-rescale.shift))]
    boost = np.maximum(rescale.shift + 2, 0)
    stages = [("multiply_down", multiplier), ("divide", _divisor(boost - rescale.shift - 1))]
    return [("boost", boost), *stages] if boost.any() else stages


def _divisor(bits: Integers) -> Integers:
    """SMMLSR by this divides by `2 ** bits`. It is negative, because 2 ** 31 fits no register."""
    return -(np.int64(1) << (32 - bits))


@functools.cache
def condition() -> Definition:
    obstacles = {
        "!defined(__thumb2__) || !defined(__ARM_FEATURE_DSP)": "-mcpu or -march has no DSP extension, or has +nodsp",
        "!defined(__ARM_FEATURE_UNALIGNED)": "-mno-unaligned-access forbids their loads; pass -munaligned-access",
    }
    return thumb_condition("USE_ARM_DSP", obstacles | NEEDS_R9)


def longest_loop(flash: Flash) -> int:
    """The most bytes of code in a loop. With one line too many, an LRU cache misses on every fetch."""
    return min(max(flash.code_cache, 512), 2048) if flash.wait_states else 1280


def refetching(flash: Flash, size: float) -> float:
    """The cycles of waiting for so many bytes of code that are not in the cache. Most instructions have four."""
    return size / flash.line * max(flash.wait_states + 1 - flash.line / 4, 0)


def assemble(template: str, twin: Definition, parameters: Sequence[str], **values: object) -> Definition:
    return assembly(twin, parameters, condition(), SOURCES.render(template, **values))
