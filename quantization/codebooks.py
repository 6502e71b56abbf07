"""Gives a layer's int8 weights so few distinct values that an index of 2 to 6 bits can stand for each."""

from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.quantization.weights import Moments

_LARGEST = 127
_ROUNDS, _LLOYD_STEPS = 4, 30


class Codebook(NamedTuple):
    values: Array
    """Ascending integers. Zero is among them, since kernels fill their records up with it."""
    scales: Array
    """One for each filter, shaped (groups, filters, 1)."""


def fitted_codebook(matrices: Array, moments: Moments, bits: int) -> Codebook:
    """The values that all filters share and the scale of each, fitted in turn for the least error in the outputs."""
    importance = np.broadcast_to(moments.variances()[:, None], matrices.shape)
    power = (importance * np.square(matrices)).sum(2, keepdims=True) / importance.sum(2, keepdims=True)
    scales = np.maximum(np.sqrt(power), 1e-20)
    # The values start as the quantiles of a bell curve.
    values = np.arctanh(np.arange(1 - (half := 1 << bits - 1), half + 1) / (half + 0.9)) * 2
    for _ in range(_ROUNDS):
        values = _centroids(matrices / scales, importance * np.square(scales), values)
        chosen = nearest_of(values, matrices / scales)
        fit, norm = ((importance * chosen * each).sum(2, keepdims=True) for each in (matrices, chosen))
        scales = np.divide(fit, norm, out=scales, where=fit > 0)
    step = max(np.abs(values).max(), 1e-6) / _LARGEST
    return Codebook(np.unique(np.rint(values / step)).astype(np.float32), (scales * step).astype(np.float32))


def nearest_of(values: Array, steps: Array) -> Array:
    return np.asarray(values[np.searchsorted((values[1:] + values[:-1]) / 2, steps)])


def _centroids(points: Array, masses: Array, values: Array) -> Array:
    """Lloyd's algorithm, on running sums over the sorted points. The value 0 stays."""
    order = np.argsort(points, None)
    points, masses = points.ravel()[order], masses.ravel()[order]
    mass, moment = (np.concatenate([[0], np.cumsum(each, dtype=float)]) for each in (masses, masses * points))
    for _ in range(_LLOYD_STEPS):
        edges = np.concatenate([[0], np.searchsorted(points, (values[1:] + values[:-1]) / 2), [len(points)]])
        held = np.diff(mass[edges])
        values = np.sort(np.divide(np.diff(moment[edges]), held, out=values.copy(), where=(held > 0) & (values != 0)))
    return values
