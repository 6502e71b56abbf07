"""Epilogues: how a sum becomes a stored result, and the constants per channel that this takes."""

import math
from typing import Any

import numpy as np
from attrs import frozen

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP, REQUANTIZE, REQUANTIZE_WIDE
from graphrewrite.generators.c.microkernels.filters import Filters, Integers, Scaling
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


def portable_epilogue(filters: Filters) -> Epilogue:
    """The fastest exact form in plain C."""
    rescale = filters.rescale
    if rescale is None:
        bounds = {"low": filters.low, "high": filters.high}
        finite = {name: np.float32(bound) for name, bound in bounds.items() if math.isfinite(bound)}
        function = _SOURCES.define("epilogue_float.c.j2", "finish", bounds=finite)
        return Epilogue(function, np.zeros((filters.channels, 0), np.int64), cost=3)
    if takes_high_word(filters):
        narrow = [rescale.multiplier, 1 - rescale.shift]
        words = np.stack([rescale.reduced_multiplier << 16, -1 - rescale.shift] if rescale.wide else narrow, axis=1)
        function = _SOURCES.define(
            "epilogue_high_word.c.j2", "finish", [CLAMP], wide=rescale.wide, **output_stage(filters)
        )
        return Epilogue(function, words)
    return standard_epilogue(filters, rescale)


def standard_epilogue(filters: Filters, rescale: Scaling) -> Epilogue:
    """The form that serves every integer layer. Its words are the multiplier and the shift."""
    helper = REQUANTIZE_WIDE if rescale.wide else REQUANTIZE
    function = _SOURCES.define(
        "epilogue_standard.c.j2", "finish", [helper, CLAMP], requantize=helper.name, **output_stage(filters)
    )
    return Epilogue(function, np.stack([rescale.multiplier, rescale.shift], axis=1), cost=24)


def takes_high_word(filters: Filters) -> bool:
    """Whether the high word of one product, an offset and one shift do all of an integer layer's rounding."""
    if (rescale := filters.rescale) is None:
        return False
    # The offset holds the zero point above the bits that are shifted out.
    longest = 29 - max(abs(rescale.zero_point), 1).bit_length()
    in_range = (rescale.shift <= (-2 if rescale.wide else -1)) & (rescale.shift >= -longest)
    return bool(in_range.all()) and filters.sums_fit(32 if rescale.wide else 30)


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
