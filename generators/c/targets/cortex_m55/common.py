"""What the Helium microkernels share: the conditions for assembly, and the epilogue of integer layers."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources, assembly
from graphrewrite.generators.c.fixedpoint import CLAMP, DOUBLING_HIGH_MULTIPLY, SATURATING_SHIFT
from graphrewrite.generators.c.microkernels.epilogue import (
    Epilogue,
    even_by_two_products,
    nudge_rounds_away,
    output_stage,
)
from graphrewrite.generators.c.microkernels.filters import Filters, Integers, Scaling
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.thumb.conditions import NEEDS_R9, thumb_condition

SOURCES = Sources(__file__)
SOURCES.environment.filters["float_bits"] = lambda real: int(np.float32(real).view(np.uint32))
SOURCES.environment.tests["finite"] = math.isfinite
VECTOR = 16
"""The bytes of a vector register."""


@frozen(eq=False)
class VectorEpilogue(Epilogue):
    """Its words are a left shift if it `boosts`, a multiplier, and the second rounding's power of two as a fraction."""

    boosts: bool = False
    mends_ties: bool = False
    """Whether negative products are lowered by one, so that their ties round away from zero."""
    stored: bool = True
    """Whether records hold the words even if all channels have the same."""
    even_bit: int = 0
    """If not 0, products that lack this bit are lowered by one, so that their ties round to even."""
    short: bool = False
    """Whether every result fits 16 bits before it is clamped, which spares it one saturation."""

    @property
    def uniform(self) -> bool:
        return not self.stored and super().uniform


def vector_epilogue(filters: Filters, stored: bool = True) -> VectorEpilogue:
    """Declines all but integer layers whose sums fit 32 bits."""
    rescale = filters.rescale
    if rescale is None or not filters.sums_fit(32):
        raise Declined("the sums are not 32-bit integers")
    mends_ties, even_bit = False, 0
    if rescale.rounding is Rounding.EVEN:
        boost, multiplier, fraction, even_bit = _even_words(filters)
    else:
        boost, multiplier, fraction, mends_ties = _words(filters, rescale)
    boosts = bool(boost.any())
    words = np.stack([boost] * boosts + [multiplier, np.minimum(fraction, 2**31 - 1)], axis=1)
    form: dict[str, Any] = {"boosts": boosts, "mends_ties": mends_ties, "even_bit": even_bit}
    needs = [CLAMP, DOUBLING_HIGH_MULTIPLY, SATURATING_SHIFT]
    function = SOURCES.define(
        "epilogue.c.j2", "finish", needs, **form, truncates=rescale.truncates, **output_stage(filters)
    )
    short = all(np.abs(rescale(sums)).max() < 2**15 - 1 for sums in filters.sum_range)
    cost = (3 + words.shape[1] + 2 * mends_ties + 4 * bool(even_bit)) / 4
    return VectorEpilogue(function, words, cost, stored=stored, short=short, **form)


def _words(filters: Filters, rescale: Scaling) -> tuple[Integers, Integers, Integers, bool]:
    # A rescale that truncates rounds only in the second step, which must therefore shift.
    boost = np.maximum(rescale.shift + rescale.truncates, 0)
    bits = boost - rescale.shift
    fraction, mends_ties = np.int64(1) << (31 - bits), False
    if not (rescale.truncates or filters.rectified):
        mends_ties = not nudge_rounds_away(filters.steps, int(bits.max()), 31)
        require(bits.all() or not mends_ties, "its scales are too far apart")
        fraction += not mends_ties
    return boost, rescale.kept_multiplier, fraction, mends_ties


def _even_words(filters: Filters) -> tuple[Integers, Integers, Integers, int]:
    """The two products of any other layer where those are exact, and else a test of the result's last bit."""
    if (dyadic := filters.dyadic) is None:
        raise Declined("its ties go to even, and its factors are no short binary fractions")
    if words := even_by_two_products(dyadic, filters.steps, 31):
        return dyadic.boost, *words, 0
    # All channels are boosted to one shift, since the test takes it as an immediate.
    bits = int(dyadic.bits.max())
    require((filters.steps + 1) << bits < 2**30, "a scale is too small")
    multiplier = np.minimum(dyadic.integer << (31 - dyadic.boost), 2**31 - 1)
    return dyadic.boost + bits - dyadic.bits, multiplier, np.full_like(multiplier, 1 << (31 - bits)), bits


@functools.cache
def condition(floats: bool = False) -> Definition:
    """The macro that selects assembly. Helium's floating-point instructions are an option of their own."""
    obstacles = {
        "!defined(__ARM_FEATURE_MVE) && !defined(__ARM_FP)": "Helium needs -mfloat-abi=hard or softfp, not "
        "-mfloat-abi=soft, and an -mcpu that has it",
        "!defined(__ARM_FEATURE_MVE)": "-mcpu or -march has no Helium, or has +nomve",
        **NEEDS_R9,
    }
    if floats:
        obstacles["!(__ARM_FEATURE_MVE & 2)"] = "float layers need -mcpu or -march without +nomve.fp or +nofp"
    return thumb_condition("USE_HELIUM_FLOAT" if floats else "USE_HELIUM", obstacles)


def assemble(
    template: str, twin: Definition | str, parameters: Sequence[str], floats: bool = False, **values: object
) -> Definition:
    return assembly(twin, parameters, condition(floats), SOURCES.render(template, **values))
