"""The fixed-point arithmetic as C functions, for any kernel to list in its `needs`."""

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.source import Definition

_SOURCES = Sources(__file__)


def _helper(name: str, *needs: Definition) -> Definition:
    macro = getattr(_SOURCES.environment.get_template("fixedpoint.c.j2").module, name)
    return Definition(name, str(macro()), needs)


CLAMP = _helper("clamp")
"""`int32_t clamp(x, low, high)`"""
CLAMP_FLOAT = _helper("clamp_float")
"""`float clamp_float(x, low, high)`"""
HIGH_MULTIPLY = _helper("high_multiply")
"""`int32_t high_multiply(a, b)`: the upper word of a product whose `b` is not negative."""
DOUBLING_HIGH_MULTIPLY = _helper("doubling_high_multiply")
"""`int32_t doubling_high_multiply(a, b)`: gemmlowp's SaturatingRoundingDoublingHighMul, unless both are INT32_MIN."""
ROUNDING_SHIFT = _helper("rounding_shift")
"""`int32_t rounding_shift(x, bits)`: gemmlowp's RoundingDivideByPOT."""
SATURATING_SHIFT = _helper("saturating_shift")
"""`int32_t saturating_shift(x, bits)`: a left shift."""
REQUANTIZE = _helper("requantize", DOUBLING_HIGH_MULTIPLY, ROUNDING_SHIFT, SATURATING_SHIFT)
"""`int32_t requantize(x, multiplier, shift)`: MultiplyByQuantizedMultiplier. A positive shift is to the left."""
REQUANTIZE_WIDE = _helper("requantize_wide")
"""`int32_t requantize_wide(int64_t x, multiplier, shift)`: its 64-bit form, for int16 activations."""
LEADING_ZEROS = _helper("leading_zeros")
"""`int32_t leading_zeros(uint32_t x)`"""
INTERPOLATE = _helper("interpolate", CLAMP)
"""`int32_t interpolate(const int16_t *table, x)`: for the 513 entries of an `interpolation_table`."""
REQUANTIZE_SMALL = _helper("requantize_small", REQUANTIZE)
"""`int32_t requantize_small(x, multiplier, shift)`"""
SATURATE = _helper("saturate")
"""`int32_t saturate(int64_t x)`"""
REQUANTIZE_ONCE = _helper("requantize_once", SATURATE)
REQUANTIZE_EVEN = _helper("requantize_even", REQUANTIZE_ONCE)
REQUANTIZE_ONCE_LONG = _helper("requantize_once_long", REQUANTIZE_ONCE)
REQUANTIZE_EVEN_LONG = _helper("requantize_even_long", REQUANTIZE_ONCE_LONG)
SHIFT_TO_EVEN = _helper("shift_to_even")
"""`int32_t shift_to_even(x, bits)`, for x of up to 31 bits and a shift of 1 to 30."""


def requantizer(rounding: Rounding, bits: int = 32) -> Definition:
    """The fastest `int32_t f(x, multiplier, shift)` for signed numbers of so many bits."""
    return {
        Rounding.TWICE: REQUANTIZE_SMALL if bits <= 30 else REQUANTIZE,
        Rounding.WIDE: REQUANTIZE_WIDE,
        Rounding.ONCE: REQUANTIZE_ONCE if bits <= 32 else REQUANTIZE_ONCE_LONG,
        Rounding.EVEN: REQUANTIZE_EVEN if bits <= 32 else REQUANTIZE_EVEN_LONG,
    }[rounding]
