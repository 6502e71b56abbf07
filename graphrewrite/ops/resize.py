"""Resampling."""

import math
from typing import Literal, TypeAlias

import numpy as np

from graphrewrite.core.dimensions import is_symbolic
from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import Rescale, centred, rounding_shift, stored
from graphrewrite.core.node import Permuted, operator
from graphrewrite.core.types import Array, Axes, QRec, Shape
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import permute

Coordinates: TypeAlias = Literal[
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
NearestRounding: TypeAlias = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
ResizeMode: TypeAlias = Literal["nearest", "linear", "cubic"]

_NEAR_TIE = 1e-6
"""A position this close to a half is one, as in ONNX Runtime."""
WEIGHT_BITS = 10
"""Of the weights that an integer resize interpolates with."""


def _interpolated(x: Array, axis: int, indices: Array, weights: Array) -> Array:
    return np.asarray(
        (x.take(indices, axis) * weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))).sum(axis + 1)
    )


@operator
class ResizeParameters(Arithmetic):
    """Resamples each axis whose length changes, by itself. The modes have ONNX's names."""

    shape: Shape
    mode: ResizeMode = "nearest"
    coordinates: Coordinates = "asymmetric"
    rounding: NearestRounding = "floor"
    scales: tuple[float, ...] | None = None
    """For each axis, where they aren't just the ratios of the lengths."""
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    """Taps past an edge get no weight, rather than reading the edge."""
    antialias: bool = False
    """The filter widens as an axis shrinks."""
    crop: tuple[tuple[float, float], ...] | None = None
    """For "tf_crop_and_resize": where each axis starts and ends, from 0 to 1."""
    fixed_point: bool = False
    """The distance between output positions is rounded to 1/1024, as in TFLite's integer kernel."""

    keeps_scale = True

    def is_noop(self, qrec: QRec) -> bool:
        return not self.resampled_axes(qrec.inputs[0].shape) and set(self.scales or [1]) == {1}

    @property
    def selects(self) -> bool:
        return self.mode == "nearest"

    def result_shape(self, x: Shape) -> Shape:
        fits = len(x) == len(self.shape) == len(self.scales or x) == len(self.crop or x) and 0 not in (*x, *self.shape)
        check(fits, f"{list(x)} can't be resized to {list(self.shape)}")
        return self.shape

    def scale(self, axis: int, length: int) -> np.float32:
        if not self.scales and is_symbolic([length]) and self.shape[axis] == length:
            return np.float32(1)
        return np.float32(self.scales[axis] if self.scales else self.shape[axis] / length)

    def sources(self, axis: int, length: int) -> Array:
        """Where in the input each output position along an axis lies."""
        size, scale = self.shape[axis], self.scale(axis, length)
        if self.fixed_point:
            return self._fixed_point_sources(size, length) / (1 << WEIGHT_BITS)
        at = np.arange(size, dtype=np.float32)
        centring = length / 2 * (1 - size / (scale * length))
        start, end = self.crop[axis] if self.crop else (0, 1)
        cropped = start + at * (end - start) / (size - 1) if size > 1 else at + (start + end) / 2
        by_mode: dict[Coordinates, Array] = {
            "asymmetric": at / scale,
            "half_pixel": (at + 0.5) / scale - 0.5,
            "half_pixel_symmetric": (centring + (at.astype(float) + 0.5) / scale - 0.5).astype(np.float32),
            "pytorch_half_pixel": ((at + 0.5) / scale - 0.5) * (size > 1),
            "align_corners": at * (length - 1) / max(size - 1, 1),
            "tf_half_pixel_for_nn": (at + 0.5) / scale,
            "tf_crop_and_resize": cropped * (length - 1),
        }
        return by_mode[self.coordinates]

    def _fixed_point_sources(self, size: int, length: int) -> Array:
        corners = self.coordinates == "align_corners" and size > 1
        step = (((length - corners) << WEIGHT_BITS) + (size - corners) // 2) // (size - corners)
        first = step // 2 - (1 << WEIGHT_BITS) // 2 if self.coordinates == "half_pixel" else 0
        return np.asarray(first + np.arange(size) * step)

    def taps(self, axis: int, length: int) -> tuple[Array, Array]:
        """For each output position along an axis, the input indices that it reads and their weights, a row each."""
        source = self.sources(axis, length)[:, None]
        if self.mode == "nearest":
            indices = {
                "floor": np.floor(source),
                "ceil": np.ceil(source),
                "round_prefer_floor": np.ceil(source.astype(float) - 0.5 - _NEAR_TIE),
                "round_prefer_ceil": np.floor(source.astype(float) + 0.5 + _NEAR_TIE),
            }[self.rounding]
            weights = np.ones_like(source)
        else:
            squeeze = min(float(self.scale(axis, length)), 1) if self.antialias else 1
            reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
            indices = np.floor(source) + np.arange(1 - reach, 1 + reach)
            weights = self._filter(np.abs(source - indices) * squeeze)
            if self.exclude_outside:
                weights *= (indices >= 0) & (indices < length)
            if self.exclude_outside or self.antialias:
                weights /= weights.sum(1, keepdims=True)
        return np.clip(indices, 0, length - 1).astype(np.int64), weights.astype(np.float32)

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient
        near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        return np.where(distance <= 1, near, far * (distance < 2))

    def resampled_axes(self, x: Shape) -> list[int]:
        return [
            axis
            for axis, length in enumerate(x)
            if length != self.shape[axis] or self.scale(axis, length) != 1 or (self.crop and self.crop[axis] != (0, 1))
        ]

    def compute(self, x: Array) -> Array:
        for axis in self.resampled_axes(x.shape):
            indices, weights = self.taps(axis, x.shape[axis])
            x = x.take(indices[:, 0], axis) if self.mode == "nearest" else _interpolated(x, axis, indices, weights)
        return x

    def has_integer_form(self, qrec: QRec) -> bool:
        x = qrec.inputs[0]
        bilinear = self.mode == "linear" and not self.antialias and len(self.resampled_axes(x.shape)) <= 2
        precise = self.fixed_point or x.dtype.bits <= 8
        if not (super().has_integer_form(qrec) and bilinear and precise):
            return False
        return x.qtype == qrec.out_q() or self.rescale(qrec) is not None

    def rescale(self, qrec: QRec) -> Rescale | None:
        """For a `nearest` 8-bit result: from the weighted sum of centred elements to its steps."""
        x, y = qrec.inputs[0], qrec.out_q()
        if not y.nearest or x.dtype.bits > 8:
            return None
        return Rescale.of(qrec.in_q().scale / y.scale / 2 ** (WEIGHT_BITS * len(self.resampled_axes(x.shape))), True)

    def fixed_taps(self, axis: int, length: int) -> tuple[Array, Array]:
        """A linear resize's `taps`, with each pair of weights as integers that sum to 2**WEIGHT_BITS."""
        indices, weights = self.taps(axis, length)
        second = np.rint(weights[:, 1] * 2**WEIGHT_BITS).astype(np.int64)
        return indices, np.stack([2**WEIGHT_BITS - second, second], axis=1)

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        """It rounds once. TFLite interpolates the integers as they are stored, so its ties go away from 0."""
        axes, rescale = self.resampled_axes(x.shape), self.rescale(qrec)
        x = centred(x, qrec.in_q()) if rescale else x
        for axis in axes:
            x = _interpolated(x, axis, *self.fixed_taps(axis, x.shape[axis]))
        return stored(rescale(x), qrec.out_q()) if rescale else rounding_shift(x, WEIGHT_BITS * len(axes))

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted:
        scales, crop = self.scales and permute(self.scales, perm), self.crop and permute(self.crop, perm)
        return Permuted(self.but(shape=permute(self.shape, perm), scales=scales, crop=crop), (perm,), (perm,))
