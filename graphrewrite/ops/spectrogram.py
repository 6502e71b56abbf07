"""From a signal to its features, a frame at a time, so that no spectrum is ever stored or rounded to a few bits."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import stored
from graphrewrite.core.node import Value, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT16, Array, QRec, Shape
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.butterflies import Words, real_fft
from graphrewrite.ops.fourier import Framed, RealFFTParameters, is_fast
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.reduction import ReduceSumParameters
from graphrewrite.ops.unary import LogParameters, SqrtParameters

_FULL_SCALE = 2**15
_HEAVIEST = 2**16 - 1
_OCTAVE = 1 + np.arange(65) / 64


class Bands(NamedTuple):
    """The run of each row of a matrix outside which it is zero."""

    starts: Array
    widths: Array
    weights: Array
    """All runs, one after another."""

    @classmethod
    def of(cls, matrix: Array) -> "Bands":
        used = matrix != 0
        starts = used.argmax(1)
        stops = np.where(used.any(1), matrix.shape[1] - used[:, ::-1].argmax(1), 0)
        columns = np.arange(matrix.shape[1])
        return cls(starts, stops - starts, matrix[(starts[:, None] <= columns) & (columns < stops[:, None])])


class FixedPoint(NamedTuple):
    """The integer form's constants. A *level* is a bin's power or magnitude, in 64 bits."""

    window: Array
    """A sample times this, over 2 ** 16, enters the transform."""
    shift: int
    """How far a band's sum is shifted right, to fit in 62 bits. The levels' two words are summed apart."""
    filters: Array | None
    offset: int
    floor: int
    multiplier: int
    addend: int
    """The result is (the sum's binary logarithm in Q16 * multiplier + addend) >> 32, in steps."""
    silence: int
    """The result for a sum of zero, in steps."""


@cache
def log_table() -> Array:
    """log2 from 1 to 2, in Q16."""
    return np.asarray(np.rint(np.log2(_OCTAVE) * 2**16), np.int32)


@cache
def root_table() -> Array:
    """Square roots from 1 to 2 and then from 2 to 4, in Q20."""
    return np.asarray(np.rint(np.sqrt([*_OCTAVE, *2 * _OCTAVE]) * 2**20), np.int32)


def highest_bit(x: Array) -> Array:
    """The place of the highest 1 in each positive integer."""
    place = np.minimum(np.frexp(x.astype(np.float64))[1] - 1, 8 * x.itemsize - 1).astype(x.dtype)
    return np.asarray(place - (x >> place == 0), np.int64)  # The conversion may have rounded up.


def _interpolated(table: Array, x: Array, top: Array, start: Array | int = 0) -> Array:
    mantissa = x << 62 - top
    index = start + (mantissa >> 56 & 63)
    return np.asarray(table[index] + ((table[index + 1] - table[index]) * (mantissa >> 40 & 0xFFFF) >> 16))


@operator
class SpectrogramParameters(Framed):
    """The powers of the frames' bins, summed in bands: [B, frames, bands]. Rules make it of the layers that do that.

    With a `logarithm`, the result is gain * ln(max(sum + offset, floor)) + bias, and it has an integer form on int16.
    """

    magnitudes: bool = False
    """Whether the powers' square roots are taken."""
    filters: Array | None = None
    """[bands, bins]. With none, each bin is a band."""
    offset: float = 0.0
    floor: float = -math.inf
    logarithm: bool = False
    gain: float = 1.0
    bias: float = 0.0

    def result_shape(self, x: Shape) -> Shape:
        check(self.filters is None or self.filters.shape[1:] == (self.bins,), "its filters don't fit its bins")
        return x[0], self.frame_count(x), self.bins if self.filters is None else len(self.filters)

    def compute(self, x: Array) -> Array:
        levels = np.abs(self.spectra(x)) ** (1 if self.magnitudes else 2)
        return self._finished(levels if self.filters is None else levels @ self.filters.T)

    def _finished(self, sums: Array) -> Array:
        sums = np.maximum(sums + self.offset, self.floor)
        return np.asarray(self.gain * np.log(sums) + self.bias if self.logarithm else sums)

    def macs(self, qrec: QRec) -> int:
        weights = 0 if self.filters is None else Bands.of(self.filters).weights.size
        return super().macs(qrec) + math.prod(qrec.output.shape[:2]) * (2 * self.bins + weights)

    def spelled_out(self, x: Value) -> Value | None:
        if x.qtype or self.qtype:
            return None
        spectra = RealFFTParameters(self.length, self.window, self.hop)(self.with_margins(x))
        y = ReduceSumParameters((3,), keep_dims=False)(mul(spectra, spectra))
        y = SqrtParameters()(y) if self.magnitudes else y
        y = y if self.filters is None else fully_connected(y, constant(self.filters, x.dtype))
        y = add(y, self.offset) if self.offset else y
        y = clip(y, self.floor) if self.floor > -math.inf else y
        if not self.logarithm:
            return y
        y = LogParameters()(y)
        y = mul(y, self.gain) if self.gain != 1 else y
        return add(y, self.bias) if self.bias else y

    def has_integer_form(self, qrec: QRec) -> bool:
        if not (super().has_integer_form(qrec) and self.logarithm and is_fast(self.length) and self.window.any()):
            return False
        if qrec.inputs[0].dtype is not INT16 or qrec.in_q().zero_point or qrec.output.dtype.bits > 16:
            return False
        if self.offset < 0 or not (self.filters is None or (self.filters.min() >= 0 and self.filters.any())):
            return False
        fixed = self.fixed_point(qrec)
        return max(fixed.offset, fixed.floor, abs(fixed.addend), abs(fixed.multiplier) << 22) < 2**61

    def _window_gain(self) -> tuple[float, int]:
        """The most that samples may be amplified so that no pass overflows, and how often they are then halved."""
        sizes = np.pad(np.abs(self.window.astype(np.float64)), (0, self.length - self.window.size))
        points = sizes if self.length % 2 else sizes.reshape(-1, 2).sum(1)
        passes = list(Words().passes(len(points)))
        peaks = [points.reshape(-1, step.span).sum(0).max() / 2**index for index, step in enumerate(passes)]
        return 2**30 / _FULL_SCALE / max(*peaks, 2 * sizes.max()), len(passes) - 1

    def fixed_point(self, qrec: QRec) -> FixedPoint:
        gain, halvings = self._window_gain()
        window = self.window.astype(np.float64) * gain
        unit, shift = qrec.in_q().scale * 2**halvings / gain, 0
        heaviest = 1 if self.filters is None else _HEAVIEST
        if not self.magnitudes:
            # By Parseval's theorem, this bounds the sum of all bins' powers.
            energy = self.length * np.square(window * _FULL_SCALE / 2**halvings).sum()
            shift = max(math.ceil(math.log2(energy * heaviest)) - 62, 0)
            unit = unit**2 * 2**shift
        filters = None
        if self.filters is not None:
            unit *= (step := float(self.filters.max()) / heaviest)
            filters = np.rint(self.filters / step).astype(np.uint16)
        y = qrec.out_q()
        with np.errstate(divide="ignore"):
            silence = int(y.quantize(self._finished(np.zeros(())))) - y.zero_point
        return FixedPoint(
            np.rint(window * 2**16).astype(np.int32),
            shift,
            filters,
            round(self.offset / unit),
            round(max(self.floor, 0) / unit),
            round(self.gain * math.log(2) / y.scale * 2**16),
            round(((self.gain * math.log(unit) + self.bias) / y.scale + 0.5) * 2**32),
            silence,
        )

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        fixed = self.fixed_point(qrec)
        frames = self.frames(x).reshape(-1, self.window.size).astype(np.int64) * fixed.window >> 16
        bins = real_fft(Words(), np.pad(frames, [(0, 0), (0, self.length - self.window.size)]))
        levels = np.square(bins).sum(-1)
        if self.magnitudes:
            top = highest_bit(levels | 1)
            levels = _interpolated(root_table(), levels, top, 65 * (top & 1)) << (top >> 1) >> 20
            levels[~bins.any(-1)] = 0
        high, low = (
            word if fixed.filters is None else word @ fixed.filters.T.astype(np.int64)
            for word in np.divmod(levels, 2**32)
        )
        sums = np.maximum((high << 32 - fixed.shift) + (low >> fixed.shift) + fixed.offset, fixed.floor)
        top = highest_bit(sums | 1)
        steps = ((top << 16) + _interpolated(log_table(), sums, top)) * fixed.multiplier + fixed.addend >> 32
        return stored(np.where(sums, steps, fixed.silence), qrec.out_q()).reshape(qrec.output.shape)
