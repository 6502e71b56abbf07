"""Gives a layer's int8 weights so few distinct values that an index of 2 to 6 bits can stand for each."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.quantization.weights import Moments, rounded

_LARGEST = 127
_ROUNDS, _LLOYD_STEPS, _PASSES = 4, 30, 2
_STRETCHES = np.array([1, 0.9, 1.1, 1.2], np.float32)
"""Weights that make up for each other's errors spread out, so each filter is rounded at several scales."""
_MOST_GAIN = 1.25


def coded(matrices: Array, moments: Moments, bits: int) -> tuple[Array, Array]:
    """Integers of at most 2 ** bits values, and a scale for each filter, shaped (groups, filters, 1).

    Zero is among the values, since kernels fill their records up with it.
    """
    values, scales = _fitted(matrices, moments, bits)
    nearest, covariances = partial(nearest_of, values), list(zip(moments.blocks, moments.covariances(), strict=True))

    def power(filters: Array) -> Array:
        """The variance of each one's output."""
        return np.asarray(sum(((filters[..., b] @ c) * filters[..., b]).sum(2, keepdims=True) for b, c in covariances))

    trials = [(rounded(matrices / (scales * each), moments, nearest), scales * each) for each in _STRETCHES]
    best = np.argmin([power(matrices - integers * scale) for integers, scale in trials], 0)
    integers, scales = (np.choose(best, each) for each in zip(*trials, strict=True))
    for block, covariance in covariances:
        integers[..., block] = _improved(integers[..., block], matrices[..., block] / scales, covariance, nearest)
    # Coarse weights have less power than those that they stand for, and that loss would add up from layer to layer.
    found = power(integers * scales)
    gains = np.sqrt(np.divide(power(matrices), found, out=np.ones(found.shape), where=found > 0))
    return integers, (scales * gains.clip(1 / _MOST_GAIN, _MOST_GAIN)).astype(np.float32)


def _improved(integers: Array, wanted: Array, covariance: Array, nearest: Callable[[Array], Array]) -> Array:
    """Rounds each column again, to the value that best makes up for the errors of all the others."""
    steps = np.ascontiguousarray(wanted.mT, np.float32)
    errors = steps - integers.mT
    feedback = (covariance / covariance.diagonal(axis1=1, axis2=2)[..., None]).astype(np.float32)
    for column in [*range(steps.shape[1])] * _PASSES:
        owed = (feedback[:, column, None] @ errors)[:, 0]
        errors[:, column] = steps[:, column] - nearest(steps[:, column] - errors[:, column] + owed)
    return nearest(steps - errors).mT


def _fitted(matrices: Array, moments: Moments, bits: int) -> tuple[Array, Array]:
    """The ascending values that all filters share and the scale of each, fitted in turn for the least error."""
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
    return np.unique(np.rint(values / step)).astype(np.float32), (scales * step).astype(np.float32)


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
