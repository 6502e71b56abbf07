"""The sums at which a layer's int8 results step up. A cheaper requantization is exact if it steps up there too."""

from typing import NamedTuple

import numpy as np

from graphrewrite.generators.c.microkernels.filters import Filters, Integers, Scaling


class Staircase(NamedTuple):
    factors: np.ndarray
    """Each channel's slope, which is 0 if its result never changes."""
    levels: Integers
    """A column of all results but the least."""
    steps: Integers
    """Levels by channels: the first sum that reaches the level, from the least sum to one past the greatest."""


def staircase(filters: Filters, scaling: Scaling) -> Staircase | None:
    if filters.stands_in or filters.result != np.int8 or filters.low == filters.high or not filters.sums_fit(30):
        return None
    least, greatest = filters.sum_range
    ends = np.clip([scaling(least), scaling(greatest)], filters.low, filters.high)
    factors = np.where(ends[0] == ends[1], 0, scaling.multiplier * 2.0 ** (scaling.shift - 31))
    levels = np.arange(int(filters.low) + 1, int(filters.high) + 1)[:, None]
    steps = _steps(scaling, factors, levels, least, greatest) if factors.min() >= 0 else None
    return None if steps is None else Staircase(factors, levels, steps)


def _steps(
    scaling: Scaling, factors: np.ndarray, levels: Integers, least: Integers, greatest: Integers
) -> Integers | None:
    guesses = (levels - scaling.zero_point - 0.5) / np.maximum(factors, 2.0**-40)
    steps = np.clip(guesses - 3, least, greatest + 1).astype(np.int64)
    steps = np.where(scaling(greatest) < levels, greatest + 1, np.where(scaling(least) >= levels, least, steps))
    early = (steps == least) | (scaling(steps - 1) < levels)
    for _ in range(8):
        short = (steps <= greatest) & (scaling(steps) < levels)
        if not short.any():
            return steps if early.all() else None
        steps = steps + short
    return None
