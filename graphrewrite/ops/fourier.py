"""Fourier transforms of real signals. A complex number is a last axis of length 2."""

import math

import numpy as np
from attrs import field

from graphrewrite.core import limits
from graphrewrite.core.dimensions import below
from graphrewrite.core.errors import check
from graphrewrite.core.node import Noise, Parameters, Value, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, Array, DType, QRec, Shape, TensorType
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.butterflies import prime_factors
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import pad, picked, reshape, sliced_along, stack, unsqueezed

COMPLEX64 = DType.of("complex64")
LONGEST = 2**20


def is_fast(length: int) -> bool:
    """Whether there are FFT kernels for this length."""
    return length > 2 and prime_factors(length) is not None


def fft_macs(length: int) -> int:
    return round(length * math.log2(length)) if is_fast(length) else length * (length // 2 + 1) * 2


def as_pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)


def _check_length(length: int) -> None:
    check(0 < length <= LONGEST, f"a transform's length must be from 1 to {LONGEST}, not {length}")


def _check_matrix(length: int) -> None:
    limit = limits.MAX_FOLDED_BYTES
    check(4 * length**2 <= limit, f"a transform of {length} points, as a matrix, is past the limit of {limit} bytes")


@operator
class Framed(Arithmetic):
    """Trait: it transforms frames of x[B, T]. Each is weighted by `window`, and padded with zeros to `length`."""

    length: int
    window: Array
    hop: int
    """How many samples a frame starts after the one before it."""

    margins: tuple[int, ...] = field(default=(0, 0), kw_only=True)
    """How many samples are put before and after the signal."""
    reflects: bool = field(default=False, kw_only=True)
    """Whether those mirror the signal, or are zeros."""

    noise = Noise.MADE

    @property
    def bins(self) -> int:
        return self.length // 2 + 1

    def frame_count(self, x: Shape) -> int:
        _check_length(self.length)
        check(self.window.ndim == 1 and 0 < self.window.size <= self.length, "its window doesn't fit its length")
        check(self.hop > 0, "the step between its frames must be positive")
        check(len(x) == len(self.margins) == 2 and min(self.margins) >= 0, f"{list(x)} is no batch of signals")
        check(not self.reflects or max(self.margins) < x[1], "its signal is too short to reflect")
        spare = x[1] + sum(self.margins) - self.window.size
        check(not below(spare, 0), f"a frame of {self.window.size} doesn't fit {list(x)}")
        return spare // self.hop + 1

    def with_margins(self, x: Value) -> Value:
        return pad(x, [(0, 0), self.margins], "reflect" if self.reflects else "constant") if any(self.margins) else x

    def frames(self, x: Array) -> Array:
        x = np.pad(x, np.array([(0, 0), self.margins]), "reflect" if self.reflects else "constant")
        return np.lib.stride_tricks.sliding_window_view(x, self.window.size, 1)[:, :: self.hop]

    def spectra(self, x: Array) -> Array:
        return np.fft.rfft(self.frames(x).astype(np.float64) * self.window, self.length)

    def axis_after(self, axis: int, qrec: QRec) -> int | None:
        return 0 if axis == 0 else None

    def macs(self, qrec: QRec) -> int:
        return math.prod(qrec.output.shape[:2]) * fft_macs(self.length)


@operator
class RealFFTParameters(Framed):
    """The spectra [B, frames, length // 2 + 1, 2] of a real signal's frames."""

    def result_shape(self, x: Shape) -> Shape:
        return x[0], self.frame_count(x), self.bins, 2

    def compute(self, x: Array) -> Array:
        return as_pairs(self.spectra(x))

    def spelled_out(self, x: Value) -> Value | None:
        if x.qtype or self.qtype:
            return None
        _check_matrix(self.length)
        basis = as_pairs(np.fft.rfft(np.diag(self.window.astype(np.float64)), self.length))
        rows = reshape(framed(self.with_margins(x), self.window.size, self.hop), [-1, self.window.size])
        weights = constant(basis.reshape(self.window.size, -1).T, x.dtype)
        return reshape(fully_connected(rows, weights), self.result_shape(x.shape))


@operator
class InverseRealFFTParameters(Arithmetic):
    """The real signals [..., length] that have the spectra x[..., length // 2 + 1, 2]."""

    length: int

    noise = Noise.MADE

    def result_shape(self, x: Shape) -> Shape:
        _check_length(self.length)
        check(x[-2:] == (self.length // 2 + 1, 2), f"{list(x)} is no spectrum of {self.length} samples")
        return (*x[:-2], self.length)

    def compute(self, x: Array) -> Array:
        return np.fft.irfft(x.astype(np.float64) @ np.array([1, 1j]), self.length)

    def macs(self, qrec: QRec) -> int:
        return qrec.output.size // self.length * fft_macs(self.length)

    def spelled_out(self, x: Value) -> Value | None:
        if x.qtype or self.qtype:
            return None
        _check_matrix(self.length)
        numbers = 2 * x.shape[-2]
        weights = constant(self.compute(np.eye(numbers).reshape(numbers, -1, 2)).T, x.dtype)
        return reshape(fully_connected(reshape(x, [-1, numbers]), weights), self.result_shape(x.shape))


@operator
class AsComplexParameters(Parameters):
    """Pairs of floats as TFLite's complex type. Targets lack it, so it must meet an AsPairs."""

    def infer(self, x: TensorType) -> TensorType:
        check(x.dtype is FLOAT32 and x.shape[-1:] == (2,), f"{x} is no list of pairs of floats")
        return TensorType(x.shape[:-1], COMPLEX64)

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return np.ascontiguousarray(x).view(np.complex64)[..., 0]


@operator
class AsPairsParameters(Parameters):
    """TFLite's complex numbers as pairs of floats."""

    def infer(self, x: TensorType) -> TensorType:
        check(x.dtype is COMPLEX64, f"{x} is not complex")
        return TensorType((*x.shape, 2))

    def evaluate(self, qrec: QRec, x: Array) -> Array:
        return as_pairs(x)


def framed(x: Value, size: int, hop: int) -> Value:
    """The frames of x[B, T, ...], as [B, frames, size, ...]."""
    if x.shape[1] == size:
        return unsqueezed(x, 1)
    return GatherParameters(1)(x, constant(np.add.outer(np.arange(0, x.shape[1] - size + 1, hop), np.arange(size))))


def resized(x: Value, axis: int, length: int) -> Value:
    """x cut, or padded with zeros, at the end of an axis."""
    axis %= x.rank
    if x.shape[axis] > length:
        return sliced_along(x, axis, 0, length)
    missing = length - x.shape[axis]
    return pad(x, [(0, missing * (other == axis)) for other in range(x.rank)]) if missing else x


def part(x: Value, index: int) -> Value:
    """The real (0) or the imaginary (1) parts."""
    return picked(x, x.rank - 1, index)


def rfft(x: Value, length: int) -> Value:
    """The spectra [..., bins, 2] along x's last axis, which is first cut or padded to `length`."""
    _check_length(length)
    size = min(x.shape[-1], length)
    rows = reshape(resized(x, -1, size), [-1, size])
    return reshape(RealFFTParameters(length, np.ones(size, np.float32), size)(rows), [*x.shape[:-1], -1, 2])


def two_sided(spectra: Value, length: int) -> Value:
    """All `length` bins of a real signal's spectra. The upper ones mirror the lower."""
    bins = np.arange(length)
    signs = np.where((bins > length // 2)[:, None], [1, -1], 1)
    return mul(GatherParameters(spectra.rank - 2)(spectra, constant(np.minimum(bins, length - bins))), signs)


def fft(x: Value, length: int) -> Value:
    """The spectra [..., length, 2] of x[..., samples, 1 or 2], as those of its real and its imaginary parts."""
    re, *im = (two_sided(rfft(part(x, index), length), length) for index in range(x.shape[-1]))
    if not im:
        return re
    turned = stack([part(im[0], 1), part(im[0], 0)], -1)
    return add(re, mul(turned, np.array([-1, 1])))
