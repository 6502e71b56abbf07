"""The constants of audio front ends: windows, mel filter banks and cosine transforms."""

import math

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.ops.micro_signals import GAIN_TABLE_SIZE

_SLANEY_STEP = math.log(6.4) / 27
"""Above 1 kHz, which is 15 mels on Slaney's scale, each mel multiplies the frequency by e to this power."""


def hann(size: int, offset: float = 0.0) -> Array:
    """The periodic window, taken this far into each sample."""
    return 0.5 - 0.5 * np.cos(2 * np.pi * (np.arange(size) + offset) / size)


def htk_mels(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


def _triangles(places: Array, corners: Array) -> Array:
    """[bands, places]: each band rises from one corner to the next, and falls to the one after."""
    return np.stack([np.interp(places, corners[band : band + 3], [0, 1, 0]) for band in range(len(corners) - 2)])


def _htk_corners(edges: Array, bands: int) -> Array:
    low, high = htk_mels(edges)
    return np.asarray(np.linspace(low, high, bands + 2))


def htk_filters(bins: Array, edges: Array, bands: int) -> Array:
    """Triangles in hertz, evenly spaced on HTK's scale between two edges."""
    return _triangles(bins, 700 * np.expm1(_htk_corners(edges, bands) / 1127))


def warped_filters(bins: Array, edges: Array, bands: int) -> Array:
    """The same, with sides that are straight in mels."""
    return _triangles(htk_mels(bins), _htk_corners(edges, bands))


def slaney_filters(bins: Array, edges: Array, bands: int) -> Array:
    """Triangles of equal area, on a scale that is linear up to 1 kHz."""
    ends = np.where(edges < 1000, edges * 15 / 1000, 15 + np.log(np.maximum(edges, 1000) / 1000) / _SLANEY_STEP)
    mels = np.linspace(ends[0], ends[1], bands + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * _SLANEY_STEP))
    return np.asarray(_triangles(bins, corners) * 2 / (corners[2:] - corners[:-2])[:, None])


def micro_filters(bins: Array, edges: Array, bands: int) -> Array:
    """The `warped_filters` in Q12, with the single-precision rounding that TensorFlow Lite Micro's tables have."""
    mels, (low, high) = (htk_mels(hertz.astype(np.float32)) for hertz in (bins, edges))
    corners = low + (high - low) / np.float32(bands + 1) * np.arange(bands + 2, dtype=np.float32)
    used = np.flatnonzero((np.arange(len(bins)) >= round(1 + edges[0] / bins[1])) & (mels <= corners[-1]))
    above = np.maximum(np.searchsorted(corners, mels[used]), 1)
    share = (corners[above] - mels[used]) / (corners[above] - corners[above - 1])
    filters = np.zeros((bands + 2, len(bins)), np.int32)
    filters[above - 1, used], filters[above, used] = share * 2**12, (1 - share) * 2**12
    return filters[1:-1]


def micro_gains(fraction_bits: int) -> Array:
    """The table of a GainControl whose gain is (noise + 80) ** -0.95, in Q21."""

    def gain(noise: Array) -> Array:
        exact = 2**21 * (noise.astype(np.float32) / 2**fraction_bits + 80) ** np.float32(-0.95)
        return np.asarray(np.minimum(exact + 0.5, 2**15 - 1), np.int32)

    start, middle, end = (gain(2.0 ** np.arange(1, 32) * share) for share in (1, 1.5, 2))
    slope = 4 * (middle - start) - (end - start)
    parabolas = np.stack([start, slope, end - start - slope, np.zeros(31)], 1)
    return np.concatenate([gain(np.arange(2)), parabolas.ravel()])[:GAIN_TABLE_SIZE].astype(np.int16)


def cosine_transform(coefficients: int, bands: int) -> Array:
    """The first rows of the DCT-II, all with the factor that makes those after the first orthonormal."""
    angles = np.pi / bands * np.outer(np.arange(coefficients), np.arange(bands) + 0.5)
    return np.asarray(np.cos(angles) * math.sqrt(2 / bands))
