"""The least and the greatest number that each element of a tensor has held."""

import numpy as np

from graphrewrite.core.types import Array, Shape

NEGLIGIBLE = 1e-7
"""A channel this much smaller than the largest is dead, as after pruning, and not in another unit."""


class Extremes:
    """Arrays with infinities or NaNs are skipped. A span is the width of a range, with zero included."""

    def __init__(self, shape: Shape) -> None:
        self._lows, self._highs = np.full(shape, np.inf, np.float32), np.full(shape, -np.inf, np.float32)

    def add(self, array: Array) -> None:
        if np.isfinite(array).all():
            np.minimum(self._lows, array, out=self._lows)
            np.maximum(self._highs, array, out=self._highs)

    @property
    def span(self) -> float:
        return float(self._highs.max(initial=0)) - float(self._lows.min(initial=0))

    def by_channel(self, shape: Shape, centred: bool) -> tuple[Array, Array]:
        """Ranges in a shape that broadcasts against the tensor. Unless they are `centred`, they include zero."""
        whole = np.broadcast_shapes(shape, self._lows.shape)
        axes = tuple(axis for axis in range(-len(whole), 0) if axis < -len(shape) or shape[axis] == 1)
        lows = np.broadcast_to(self._lows, whole).min(axes).reshape(shape).astype(float)
        highs = np.broadcast_to(self._highs, whole).max(axes).reshape(shape).astype(float)
        if centred and (lows <= highs).all():
            return lows, highs
        return np.minimum(lows, 0), np.maximum(highs, 0)

    def spans_by_label(self, labels: Array, count: int) -> list[float]:
        lows, highs = np.zeros((2, count))
        for ufunc, ends, seen in zip(
            (np.minimum, np.maximum), (lows, highs), self.by_channel(labels.shape, False), strict=True
        ):
            ufunc.at(ends, labels.ravel(), seen.ravel())
        return [float(span) for span in highs - lows]

    def unevenness(self, centred: bool) -> float:
        """The span over the narrowest range of a channel, along whichever axis makes that largest."""
        narrowest = span = self.span
        for axis, length in enumerate(self._lows.shape):
            lows, highs = self.by_channel((length, *[1] * (self._lows.ndim - 1 - axis)), centred)
            narrowest = np.min(highs - lows, where=highs - lows > NEGLIGIBLE * span, initial=narrowest)
        return float(span / narrowest) if span else 1.0
