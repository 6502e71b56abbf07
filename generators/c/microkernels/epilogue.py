"""Epilogues: how a sum becomes a stored result, and the constants per channel that this takes."""

import math
from typing import Any

import numpy as np
from attrs import frozen

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP, HIGH_MULTIPLY, requantizer
from graphrewrite.generators.c.microkernels.filters import Dyadic, Filters, Integers, Scaling
from graphrewrite.generators.c.source import Definition, c_type

_SOURCES = Sources(__file__)


@frozen(eq=False)
class Epilogue:
    """One form of a layer's epilogue. A target whose instructions suit another form makes its own."""

    function: Definition
    """`result f(accumulator sum, int32_t word...)` in portable C."""
    words: Integers
    """Channels by words, each taken modulo 2 ** 32."""
    cost: float = 10

    @property
    def uniform(self) -> bool:
        """Whether all channels have the same words, as under one scale per tensor."""
        return bool((self.words == self.words[0]).all())


@frozen(eq=False)
class ShiftingEpilogue(Epilogue):
    """One product, an offset and a right shift do all the rounding. Its words are the multiplier and the shift."""

    quadruples: bool = False
    """Whether the sum is multiplied by 4 first, so that the product's high word keeps a bit more."""


def portable_epilogue(filters: Filters) -> Epilogue:
    """The fastest exact form in plain C."""
    rescale = filters.rescale
    if rescale is None:
        bounds = {"low": filters.low, "high": filters.high}
        finite = {name: np.float32(bound) for name, bound in bounds.items() if math.isfinite(bound)}
        function = _SOURCES.define("epilogue_float.c.j2", "finish", bounds=finite)
        return Epilogue(function, np.zeros((filters.channels, 0), np.int64), cost=3)
    if filters.bare:
        return Epilogue(_SOURCES.define("epilogue_bare.c.j2", "finish"), np.zeros((filters.channels, 0), np.int64), 0)
    return shifting_epilogue(filters) or standard_epilogue(filters, rescale)


def standard_epilogue(filters: Filters, rescale: Scaling) -> Epilogue:
    """The form that serves every integer layer. Its words are the multiplier and the shift."""
    helper = requantizer(rescale.rounding, 8 * filters.accumulator.itemsize)
    function = _SOURCES.define(
        "epilogue_standard.c.j2", "finish", [helper, CLAMP], requantize=helper.name, **output_stage(filters)
    )
    return Epilogue(function, np.stack([rescale.multiplier, rescale.shift], axis=1), cost=24)


def shifting_epilogue(filters: Filters) -> ShiftingEpilogue | None:
    """None if an integer layer's factors or sums are out of its range."""
    if (rescale := filters.rescale) is None:
        return None
    rounding, shift = rescale.rounding, rescale.shift
    quadruples = rounding is Rounding.TWICE or (rounding is Rounding.ONCE and bool(shift.max() > -2))
    if rounding is Rounding.EVEN:
        if filters.dyadic is None:
            return None
        words = list(filters.dyadic)
    else:
        # The offset holds the zero point above the bits that are shifted out.
        longest = 29 - max(abs(rescale.zero_point), 1).bit_length()
        if shift.max() > (-1 if quadruples else -2) or shift.min() < -longest:
            return None
        if not filters.sums_fit(30 if quadruples else 32):
            return None
        words = [rescale.kept_multiplier, (1 if quadruples else -1) - shift]
    form: dict[str, Any] = {"rounding": rounding.name, "quadruples": quadruples}
    needs = [CLAMP] if rounding is Rounding.EVEN else [CLAMP, HIGH_MULTIPLY]
    function = _SOURCES.define("epilogue_shifting.c.j2", "finish", needs, **form, **output_stage(filters))
    return ShiftingEpilogue(function, np.stack(words, axis=1), quadruples=quadruples)


def even_by_two_products(dyadic: Dyadic, steps: int, fraction_bits: int) -> tuple[Integers, Integers] | None:
    """A Q31 multiplier for the boosted sum and a fraction, whose two rounded products take ties to even.

    With P = 2 ** (bits + 1), the factors are 1 - 3 / P and 2 / (P - 3). Of each P numbers, the first merges two pairs
    that have an even result and one that has an odd one, and the second then divides what is left evenly. None if the
    fraction is too coarse for results within `steps` of zero.
    """
    spare, period = 30 - dyadic.boost - dyadic.bits, 2 << dyadic.bits
    fraction = ((4 << fraction_bits) // (period - 3) + 1) // 2
    # A product is at least 1 / (2 * (P - 3)) from a tie, and the fraction's error grows with the result.
    drift = np.abs(fraction * (period - 3) - (2 << fraction_bits)) * (steps + 1) * (period - 3)
    if spare.min() < 1 or drift.max() >= 1 << fraction_bits:
        return None
    return dyadic.integer * (period - 3) << spare, fraction


def nudge_rounds_away(steps: int, bits: int, fraction_bits: int) -> bool:
    """Whether a rounded product with `2 ** -bits + 2 ** -fraction_bits` is a shift that takes ties away from zero.

    The excess tips each tie outwards. It must tip nothing else whose result is within `steps` of zero.
    """
    return (steps + 1) << 2 * bits < 1 << fraction_bits


def output_stage(filters: Filters) -> dict[str, Any]:
    """What templates of integer epilogues need to know."""
    return {
        "result": c_type(filters.result),
        "accumulator": c_type(filters.accumulator),
        "zero_point": filters.rescale.zero_point if filters.rescale else 0,
        "low": int(filters.low),
        "high": int(filters.high),
        "rectified": filters.rectified,
    }
