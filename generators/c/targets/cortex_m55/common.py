"""What the Helium microkernels share: the conditions for assembly, and the epilogue of integer layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources, assembly
from graphrewrite.generators.c.fixedpoint import CLAMP, DOUBLING_HIGH_MULTIPLY, SATURATING_SHIFT
from graphrewrite.generators.c.microkernels.epilogue import Epilogue, nudge_rounds_away, output_stage
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.source import Definition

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

    @property
    def uniform(self) -> bool:
        return not self.stored and super().uniform


def vector_epilogue(filters: Filters, stored: bool = True) -> VectorEpilogue:
    """Declines all but integer layers whose sums fit 32 bits."""
    rescale = filters.rescale
    if rescale is None or not filters.sums_fit(32):
        raise Declined("the sums are not 32-bit integers")
    # A wide rescale rounds only in the second step, which must therefore shift.
    boost = np.maximum(rescale.shift + rescale.wide, 0)
    bits = boost - rescale.shift
    fraction, mends_ties = np.int64(1) << (31 - bits), False
    if not (rescale.wide or filters.rectified):
        mends_ties = not nudge_rounds_away(filters.steps, int(bits.max()), 31)
        require(bits.all() or not mends_ties, "its scales are too far apart")
        fraction += not mends_ties
    multiplier = rescale.reduced_multiplier << 16 if rescale.wide else rescale.multiplier
    boosts = bool(boost.any())
    words = np.stack([boost] * boosts + [multiplier, np.minimum(fraction, 2**31 - 1)], axis=1)
    form: dict[str, Any] = {"boosts": boosts, "mends_ties": mends_ties, "wide": rescale.wide}
    needs = [CLAMP, DOUBLING_HIGH_MULTIPLY, SATURATING_SHIFT]
    function = SOURCES.define("epilogue.c.j2", "finish", needs, **form, **output_stage(filters))
    return VectorEpilogue(function, words, (3 + words.shape[1] + 2 * mends_ties) / 4, boosts, mends_ties, stored)


def condition(floats: bool = False) -> Definition:
    """The macro that selects assembly. Helium's floating-point instructions are an option of their own."""
    name = "USE_HELIUM_FLOAT" if floats else "USE_HELIUM"
    return Definition(name, SOURCES.render("condition.h.j2", name=name, floats=floats))


def assemble(
    template: str, twin: Definition | str, parameters: Sequence[str], floats: bool = False, **values: object
) -> Definition:
    return assembly(twin, parameters, condition(floats), SOURCES.render(template, **values))
