"""The distribution of a tensor's values, and the error that a range would give them."""

import math
from collections.abc import Callable

import numpy as np

from graphrewrite.core.types import Array

BINS = 4096


class Histogram:
    """Counts over a range around zero that doubles whenever it must. Zeros are left out: they are never rounded."""

    def __init__(self, importance: Array | float = 1.0) -> None:
        """`importance` is what each element counts for, and broadcasts against the arrays."""
        self._importance = importance
        self.low = self.high = 0.0
        self.finite = True
        self._reach = 2.0**-64
        self._counts = np.zeros(BINS)

    def add(self, array: Array) -> None:
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        self.finite &= math.isfinite(high - low)
        if not self.finite:
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        while max(-low, high) >= 0.99 * self._reach:
            merged = self._counts.reshape(-1, 2).sum(1)
            self._counts[:] = 0
            self._counts[BINS // 4 : -BINS // 4] = merged
            self._reach *= 2
        bins = array * np.float32(BINS / 2 / self._reach) + np.float32(BINS / 2)
        self._counts += np.bincount(bins.astype(np.intp).ravel(), ((array != 0) * self._importance).ravel(), BINS)

    def noise(self, lows: Array, highs: Array, steps: int, function: Callable[[Array], Array]) -> Array:
        """For each range, the power of the error in the function's results, over the power of these results.

        `lows` and `highs` broadcast against each other, and each range is divided into `steps`.
        """
        (filled,) = np.nonzero(self._counts)
        counts, width = self._counts[filled], 2 * self._reach / BINS
        centres = np.clip((filled + 0.5) * width - self._reach, self.low, self.high)
        results = function(centres)
        slopes = (function(centres + width / 2) - function(centres - width / 2)) / width

        def clipping(ends: Array, beyond: Array) -> Array:
            return np.asarray((np.square(results - function(ends)[..., None]) * beyond) @ counts)

        exposure = np.append(0, np.cumsum(counts * np.square(slopes)))
        inside = exposure[np.searchsorted(centres, highs, "right")] - exposure[np.searchsorted(centres, lows)]
        rounding = inside * np.square((highs - lows) / steps) / 12
        clipped = clipping(lows, centres < lows[..., None]) + clipping(highs, centres > highs[..., None])
        return np.asarray((rounding + clipped) / (np.square(results) @ counts or 1))
