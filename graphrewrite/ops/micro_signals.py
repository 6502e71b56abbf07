"""The stages of TensorFlow Lite Micro's audio front end, on plain integers, with its rounding and its wrapping.

Each works along the last axis. The axes before it are frames.
"""

import math
from functools import cache

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.types import INT16, INT32, Array, DType, QRec, TensorType
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import as_value, mul
from graphrewrite.ops.butterflies import Fractions, inverse_real_fft, real_fft
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.elementary import ShiftParameters
from graphrewrite.ops.fourier import LONGEST, fft_macs, is_fast
from graphrewrite.ops.movement import pad, reshape, sliced_along
from graphrewrite.ops.reduction import ReduceSumParameters
from graphrewrite.ops.spectrogram import highest_bit

UINT32, UINT64 = DType.of("uint32"), DType.of("uint64")
LN_2 = round(math.log(2) * 2**16)
GAIN_TABLE_SIZE = 125


def check_rows(dtype: DType, *tensors: TensorType) -> None:
    for tensor in tensors:
        check(tensor.dtype is dtype and tensor.rank and tensor.size, f"it needs rows of {dtype}, not {tensor}")


def _check_shifts(*counts: int) -> None:
    check(all(0 <= count < 32 for count in counts), "a shift must be from 0 to 31 bits")


@operator
class FixedFFTParameters(Parameters):
    """The spectrum over its length, as alternating real and imaginary parts, or the `inverse`, also over its length."""

    length: int
    inverse: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_rows(INT32 if x.dtype is INT32 else INT16, x)
        smooth = self.length <= LONGEST and is_fast(self.length) and self.length % 2 == 0
        check(smooth, f"its length must be even and have no factors but 2, 3 and 5, unlike {self.length}")
        fits = x.shape[-1] == self.length + 2 if self.inverse else x.shape[-1] <= self.length
        check(fits, f"{x} doesn't fit a length of {self.length}")
        return TensorType((*x.shape[:-1], self.length + 2 * (not self.inverse)), x.dtype)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        numbers, rows = Fractions(qrec.output.dtype), x.reshape(-1, x.shape[-1])
        if self.inverse:
            return inverse_real_fft(numbers, rows.reshape(len(rows), -1, 2)).reshape(qrec.output.shape)
        return real_fft(numbers, np.pad(rows, [(0, 0), (0, self.length - x.shape[-1])])).reshape(qrec.output.shape)

    def macs(self, qrec: QRec) -> int:
        return math.prod(qrec.output.shape[:-1]) * fft_macs(self.length)


@operator
class AutoScaleParameters(Parameters):
    """Each row of int16, shifted left as far as its peak allows, and by how many bits."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check_rows(INT16, x)
        return TensorType(x.shape, INT16), TensorType(x.shape[:-1], INT32)

    def evaluate(self, qrec: QRec, x: Array) -> list[Array]:
        rows = x.reshape(-1, x.shape[-1]).astype(np.int64)
        peaks = np.abs(rows).max(1)
        # The magnitude of -32768 wraps, so that the search for the peak starts again after it.
        for index in np.flatnonzero(peaks > INT16.max):
            peak = 0
            for sample in rows[index].tolist():
                peak = sample if sample > peak else (2**15 - sample) % 2**16 - 2**15 if -sample > peak else peak
            peaks[index] = peak
        bits = np.where(peaks > 0, 14 - highest_bit(np.maximum(peaks, 1)), 0)
        return [(rows << bits[:, None]).reshape(x.shape), bits.reshape(x.shape[:-1])]


@operator
class FilterBankParameters(Parameters):
    """Weighted sums of uint32 energies, in uint64."""

    filters: Array
    """[channels, bins]."""

    def infer(self, x: TensorType) -> TensorType:
        check_rows(UINT32, x)
        check(self.filters.size and self.filters.shape[1:] == x.shape[-1:], f"its filters don't fit {x}")
        return TensorType((*x.shape[:-1], len(self.filters)), UINT64)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return np.asarray(x.astype(np.uint64) @ self.filters.T.astype(np.uint64))

    def macs(self, qrec: QRec) -> int:
        return math.prod(qrec.output.shape[:-1]) * int(np.count_nonzero(self.filters))


def _nearest_root(x: int) -> int:
    root = math.isqrt(x)
    return min(root + (x - root * root > root), 2 ** (32 if x >> 32 else 16) - 1)


@operator
class RoundedRootParameters(Parameters):
    """The nearest square roots of uint64, shifted right by each row's count of bits."""

    def infer(self, x: TensorType, bits: TensorType) -> TensorType:
        check_rows(UINT64, x)
        check(bits.dtype is INT32 and bits.size == x.size // x.shape[-1], f"{bits} is not a count for each row")
        return TensorType(x.shape, UINT32)

    def evaluate(self, qrec: QRec, x: Array, bits: Array) -> Array:
        roots = np.reshape([*map(_nearest_root, x.ravel().tolist())], x.shape)
        return np.asarray(roots >> (bits.reshape(*x.shape[:-1], 1) & 31))


@operator
class NoiseReductionParameters(Parameters):
    """Takes a running estimate of the noise from each channel, frame after frame.

    Operands: x and the estimate before it. Results: what is left, the estimate at each frame, and the last of those.
    """

    smoothing: tuple[int, ...]
    """The weight of a new frame in the estimate, for even and for odd channels."""
    memory: tuple[int, ...]
    """The same for the old estimate."""
    remaining: int
    """The least share of x that is left."""
    weight_bits: int
    extra_bits: int
    """How many more fraction bits the estimate has than x."""
    clamps: bool = False
    """Whether the estimate is held below x."""

    def infer(self, x: TensorType, estimate: TensorType) -> tuple[TensorType, ...]:
        check_rows(UINT32, x, estimate)
        check(estimate.shape == x.shape[-1:], f"the estimate {estimate} doesn't fit {x}")
        _check_shifts(self.weight_bits, self.extra_bits)
        weights = (*self.smoothing, *self.memory, self.remaining)
        check(len(weights) == 5 and all(0 <= weight < 2**31 for weight in weights), "a weight is out of range")
        return x, x, estimate

    def evaluate(self, qrec: QRec, x: Array, estimate: Array) -> list[Array]:
        fresh, stale = (np.resize(np.array(pair, np.uint64), estimate.size) for pair in (self.smoothing, self.memory))
        signals = x << self.extra_bits
        estimates = np.empty(x.shape, np.uint32)
        for frame in np.ndindex(x.shape[:-1]):
            estimate = (signals[frame] * fresh + estimate * stale >> self.weight_bits).astype(np.uint32)
            estimate = estimates[frame] = np.minimum(estimate, signals[frame]) if self.clamps else estimate
        least = (x.astype(np.uint64) * self.remaining >> self.weight_bits).astype(np.uint32)
        return [np.maximum(signals - np.minimum(estimates, signals) >> self.extra_bits, least), estimates, estimate]


def _mantissa(x: Array, bits: int) -> tuple[Array, Array]:
    """The place of the highest 1, and so many bits below it."""
    top = highest_bit(x.astype(np.int64) | 1)
    return top, x.astype(np.int64) << bits >> top & (1 << bits) - 1


@operator
class GainControlParameters(Parameters):
    """Per-channel amplitude normalization: x times a gain that falls with its noise, and then shrunk near zero."""

    gains: Array
    """Those for noise of 0, 1 and 2, and then a parabola for each octave, every 4 places."""
    shift: int

    def infer(self, x: TensorType, noise: TensorType) -> TensorType:
        check_rows(UINT32, x, noise)
        _check_shifts(self.shift)
        check(x.shape == noise.shape, f"the noise {noise} doesn't fit {x}")
        check(self.gains.dtype == np.int16 and self.gains.size >= GAIN_TABLE_SIZE, "its table of gains is too short")
        return x

    def evaluate(self, qrec: QRec, x: Array, noise: Array) -> Array:
        top, fraction = _mantissa(noise, 10)
        level, slope, bend = (self.gains[4 * top - 2 + term].astype(np.int64) for term in range(3))
        curve = level + (((bend * fraction >> 5) + slope * 32) * fraction + 2**14 >> 15)
        gain = np.where(noise > 2, curve, self.gains[noise & 3]).astype(np.int16).astype(np.uint32)
        ratio = (x.astype(np.uint64) * gain >> self.shift).astype(np.uint32)
        return np.asarray(np.where(ratio < 2**13, ratio * ratio >> 20, (ratio >> 6) - 64))


@cache
def log_bows() -> Array:
    """How far log2(1 + x) lies above x, at 128ths, in Q16."""
    x = np.arange(129) / 128
    return np.asarray(np.rint((np.log2(1 + x) - x) * 2**16), np.uint16)


@operator
class ScaledLogParameters(Parameters):
    """scale * ln(x << shift), from uint32 to int16."""

    scale: int
    shift: int

    def infer(self, x: TensorType) -> TensorType:
        check_rows(UINT32, x)
        _check_shifts(self.shift)
        check(0 <= self.scale < 2**31, "its scale is out of range")
        return TensorType(x.shape, INT16)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        level, bows = x << self.shift, log_bows().astype(np.int64)
        top, fraction = _mantissa(level, 16)
        index = fraction >> 9
        binary = (top << 16) + fraction + bows[index] + ((bows[index + 1] - bows[index]) * (fraction & 511) >> 16)
        scaled = (self.scale * (binary * LN_2 + 2**15 >> 16) + 2**15).astype(np.uint32) >> 16
        return np.where(level > 1, np.minimum(scaled, INT16.max), 0)


def saturated(x: Value) -> Value:
    """int32 as int16."""
    return cast(clip(x, INT16.min, INT16.max), INT16)


def windowed(x: Value, weights: Value, shift: int) -> Value:
    """Rows of int16 times a window with `shift` fraction bits."""
    check_rows(INT16, x.type, weights.type)
    _check_shifts(shift)
    products = mul(cast(x, INT32), cast(weights, INT32))
    return saturated(ShiftParameters(left=False)(products, as_value(shift, products)))


def energies(spectra: Value, start: int, stop: int) -> Value:
    """The squared magnitudes of a FixedFFT's bins in a range, and zeros outside it."""
    check_rows(INT16, spectra.type)
    *frames, numbers = spectra.shape
    check(0 <= start < stop <= numbers // 2, f"the bins {start} to {stop} are not in {spectra.type}")
    parts = cast(sliced_along(spectra, len(frames), 2 * start, 2 * stop), UINT32)
    sums = ReduceSumParameters((len(frames) + 1,), keep_dims=False)(reshape(mul(parts, parts), [*frames, -1, 2]))
    return pad(sums, [*[(0, 0)] * len(frames), (start, numbers // 2 - stop)])
