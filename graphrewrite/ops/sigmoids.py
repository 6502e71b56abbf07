"""The sigmoid and the hyperbolic tangent on integers."""

import math
from functools import cache

import numpy as np

from graphrewrite.core import fixedpoint
from graphrewrite.core.fixedpoint import INT32_MAX, Rescale, rounding_shift, saturating_shift
from graphrewrite.core.types import INT8, INT16, Array, QType

UNIT_8, SIGNED_UNIT_8, UNIT_16 = QType.of(INT8, 2**-8, -128), QType.of(INT8, 2**-7), QType.of(INT16, 2**-15)
"""The quantizations that TFLite gives results between 0, or -1, and 1."""
COARSE = 4
"""From this scale on, both functions saturate within 3 steps of zero, and TFLite's kernels lose their accuracy."""
FINEST_STEP = 2**-21
"""The least scale of a result that `precise_rise` gives to within a step."""


def _in_q4(steps: Array, scale: float) -> tuple[Array, Array]:
    """The centred integers as Q4 numbers, and whether these are within the range that is computed."""
    rescale = Rescale.of(scale * 2**27)
    return rescale(steps), np.abs(steps) < math.floor(15 * 2**27 / 2**rescale.shift)


def sigmoid_8(steps: Array, scale: float) -> Array:
    """The sigmoid of centred integers of this scale, as centred integers of UNIT_8."""
    x, in_range = _in_q4(steps, scale)
    upper = saturating_shift(fixedpoint.two_over_one_plus(fixedpoint.exp_of_negative(-np.abs(x), 4)), 1)
    exact = np.select([x > 0, x < 0], [upper, INT32_MAX - upper], 2**30)
    return np.where(in_range, rounding_shift(exact, 23), 256 * (steps > 0))


def tanh_8(steps: Array, scale: float) -> Array:
    """The tanh of centred integers of this scale, as integers of SIGNED_UNIT_8."""
    x, in_range = _in_q4(steps, scale)
    size = saturating_shift(fixedpoint.two_over_one_plus(fixedpoint.exp_of_negative(-np.abs(x), 5)) - 2**29, 2)
    return np.where(in_range, rounding_shift(np.sign(x) * size, 24), np.where(steps > 0, 128, -128))


@cache
def sigmoid_table() -> Array:
    """65536 * sigmoid(i / 24) for i up to 255, each moved by half the error of interpolating to the next."""
    here, middle, following = (2**16 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(here + (middle - (here + following) / 2) / 2), 2**16 - 1).astype(np.uint16)


def coarse_steps(scale: float) -> tuple[int, int]:
    """`table_steps` for a scale of COARSE or more. Past 2**17, one step already saturates both functions."""
    return min(int(scale * 12288), 2**17), 0


def table_steps(scale: float, powers: range) -> tuple[int, int]:
    """(multiplier, shift), such that (x * multiplier + half) >> shift counts the real number in 1/12288ths.

    A scale very near to 2**p, for p among the powers, is taken to be that.
    """
    power = round(math.log2(scale))
    if power in powers and abs(math.log2(scale) - power) < 1e-3:
        scale = 2.0**power
    multiplier, shift = scale * 12288, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return min(int(multiplier), 2**16 - 1), shift


def _looked_up(x: Array, steps: tuple[int, int], bits: int, saturated: int) -> tuple[Array, Array]:
    multiplier, shift = steps
    scaled = (x.astype(np.int64) * multiplier + (1 << shift >> 1)) >> shift
    index, fraction = np.divmod(np.abs(scaled), 1 << bits)
    low, high = (sigmoid_table().astype(np.int64)[np.minimum(index + offset, 255)] for offset in (0, 1))
    return np.where(index >= 255, saturated, (low << bits) + fraction * (high - low)), scaled >= 0


def sigmoid_16(x: Array, steps: tuple[int, int]) -> Array:
    """The sigmoid in UNIT_16, given the operand's `table_steps`."""
    upper, positive = _looked_up(x, steps, 9, 0x7FFF << 10)
    return np.asarray(np.where(positive, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10)


def tanh_16(x: Array, steps: tuple[int, int]) -> Array:
    """The tanh in UNIT_16, given the operand's `table_steps`, as 2 * sigmoid(2 * x) - 1."""
    upper, positive = _looked_up(x, steps, 8, 0xFFFF << 8)
    return np.asarray(np.where(positive, upper - 2**23 + 2**7, 2**23 - upper + 2**7 - 1) >> 8)


@cache
def rise_table() -> Array:
    """sigmoid(i / 8) - 1/2 in units of 2**-32, for i up to 160. The last is as near to 1/2 as a float can tell."""
    return np.asarray(np.rint(2**31 * np.tanh(np.arange(161) / 16)), np.int32)


def precise_rise(x: Array) -> Array:
    """2 * sigmoid(x) - 1 in units of 2**-30, for x in units of 2**-26, to within 2e-7.

    It is a Taylor series around the nearest entry of `rise_table`, from which the derivatives follow.
    """
    size = np.minimum(np.abs(x), 20 << 26)
    index = (size + 2**22) >> 23
    offset, rise = (size - (index << 23)) << 6, rise_table().astype(np.int64)[index]
    slope = 2**30 - (rise * rise >> 32)
    half_bend = (offset * (2**32 // 6 - slope) >> 33) - (rise >> 1)
    linear = offset * slope >> 32
    return np.asarray(np.sign(x) * ((rise >> 1) + ((linear + (linear * (2 * offset * half_bend >> 32) >> 32)) >> 1)))
