"""Fits a user's data to one of a model's inputs: shape, layout, normalization and quantization."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
from attrs import frozen

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.progress import note
from graphrewrite.core.types import Array, Layout, Shape
from graphrewrite.ops.camera import CameraImageParameters
from graphrewrite.samples import sources

MOST_OUTLIERS = 0.02
"""The largest share of values that may saturate an input without a note, or miss its range by a whole range."""


@frozen
class Fitter:
    """Turns stored arrays into one input's."""

    value: Value
    model_layout: Layout | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    data_layout: Layout | None
    camera: CameraImageParameters | None = None
    """The layer that takes the input as a frame."""

    @property
    def stored_shape(self) -> Shape:
        return tuple(self.value.shape[axis] for axis in self._perm_to_stored())

    def _perm_to_stored(self) -> tuple[int, ...]:
        rank = self.value.rank
        if self.data_layout is None or rank < 3:
            return tuple(range(rank))
        return (self.model_layout or self.data_layout.other).perm_to(self.data_layout, rank)

    def holds_one(self, shape: Shape) -> bool:
        """Whether an array of this shape is one sample, as it is or flattened."""
        return _squeezed(shape) in (_squeezed(self.stored_shape), (prod(self.stored_shape),))

    def fits(self, array: Array) -> bool:
        return self.holds_one(array.shape[1:]) or self.holds_one(array.shape)

    def stacked(self, array: Array) -> Array:
        """The array with one sample for each index of its first axis."""
        check(sources.is_numeric(array), f"the data for input {self.value.name!r} is {array.dtype}, not numbers")
        if array.ndim and self.holds_one(array.shape[1:]):
            return array
        if self.holds_one(array.shape):
            return array[None]
        wanted = _squeezed(self.stored_shape)
        turned = self.data_layout is None and sorted(_squeezed(array.shape[1:])) == sorted(wanted)
        hint = "; give the data's layout with --data-layout" if turned else ""
        raise ModelError(
            f"input {self.value.name!r} is {self.value.type}, but a sample is {list(array.shape[1:])}{hint}"
        )

    def arranged(self, sample: Array) -> Array:
        return np.asarray(sample).reshape(self.stored_shape).transpose(np.argsort(self._perm_to_stored()))

    def image(self, file: Path) -> Array:
        shape = self.value.shape
        if self.camera and self.camera.format not in ("rgb", "grey"):
            return self.camera.encoded(sources.read_image(file, shape[1], shape[2], 3))[None]
        check(2 <= len(shape) <= 4 and (len(shape) < 4 or shape[0] == 1), f"an image can't fill {self.value}")
        shape = (1, 1, 1, *shape)[-4:]
        layout = self._channels_layout(shape)
        _, height, width, channels = (shape[axis] for axis in layout.perm_to(Layout.NHWC, 4))
        pixels = sources.read_image(file, height, width, channels)[None]
        return pixels.transpose(Layout.NHWC.perm_to(layout, 4)).reshape(self.value.shape)

    def windows(self, sound: Array, *, clip: bool) -> Array:
        """A recording, as frames by channels from -1 to 1, cut into samples. Silence fills the last.

        A `clip` of a data set loses a last sample that would be mostly silence, since that would count for its class.
        """
        shape, dtype = _squeezed(self.value.shape), self.value.dtype
        if len(shape) > 1:
            fits = len(shape) == 2 and min(shape) == sound.shape[1]
            check(fits, f"sound in {sound.shape[1]} channels can't fill {self.value}, which may take features")
        else:
            sound = sound.mean(1, keepdims=True)
        length = max(shape, default=1)
        if clip and len(sound) > length:
            sound = sound[: round(len(sound) / length) * length]
        windows = np.pad(sound, ((0, -len(sound) % length), (0, 0))).reshape(-1, length, sound.shape[1])
        if dtype.is_integer and not self.value.qtype:  # Such an input takes PCM at its own width.
            half = (dtype.max - dtype.min + 1) / 2
            windows = windows.astype(np.float64) * half + (dtype.min + half)
        channels_first = len(shape) == 2 and shape[0] < shape[1]
        return (windows.swapaxes(1, 2) if channels_first else windows).reshape(-1, *self.value.shape)

    def _channels_layout(self, shape: Shape) -> Layout:
        if self.model_layout and self.value.rank == len(shape):
            return self.model_layout
        first, last = shape[1] in (1, 3, 4), shape[-1] in (1, 3, 4)
        check(first != last, f"it isn't clear which axis of {self.value} holds the channels")
        return Layout.NCHW if first else Layout.NHWC

    def is_raw(self, sample: Array) -> bool:
        return not self.value.dtype.is_float and sample.dtype.newbyteorder("=") == self.value.dtype.numpy

    def real(self, sample: Array) -> Array:
        check(np.isfinite(sample).all(), f"input {self.value.name!r} has NaN or infinite values")
        if not (self.mean or self.std):
            return sample
        return np.asarray((sample - self._per_channel(self.mean or (0,))) / self._per_channel(self.std or (1,)))

    def _per_channel(self, numbers: tuple[float, ...]) -> Array:
        shape = self.value.shape
        if len(numbers) == 1:
            return np.array(numbers[0], np.float32)
        axes = [axis for axis, length in enumerate(shape) if length == len(numbers)]
        if len(axes) > 1 and self.model_layout:
            axes = [axis for axis in axes if axis == self.model_layout.channel_axis(len(shape))]
        check(len(axes) == 1, f"{len(numbers)} numbers for --mean or --std don't fit the channels of {self.value}")
        return np.array(numbers, np.float32).reshape(-1, *[1] * (len(shape) - 1 - axes[0]))

    def typed(self, sample: Array) -> Array:
        dtype, qtype = self.value.dtype, self.value.qtype
        if self.is_raw(sample):
            return np.ascontiguousarray(sample, dtype.numpy).reshape(sample.shape)
        real = self.real(sample)
        if qtype:
            return qtype.quantize(real.astype(np.float32))
        if dtype.is_integer:
            real = np.clip(np.rint(real) if real.dtype.kind == "f" else real.astype(np.int64), dtype.min, dtype.max)
        return np.array(real, dtype.numpy, order="C")

    def check_range(self, samples: Sequence[Array]) -> None:
        """Refuses data on another scale than an integer input's, which would saturate it."""
        name, dtype, qtype = self.value.name, self.value.dtype, self.value.qtype
        if not dtype.is_integer or not self.value.size:
            return
        raw = any(map(self.is_raw, samples))
        if raw and (self.mean or self.std):
            note(f"the data for {name!r} is {dtype} like the input, so it is raw: no --mean or --std")
        low, high = dtype.min - 0.5, dtype.max + 0.5
        if qtype and not raw:
            low, high = np.sort((np.array([low, high]) - qtype.zero_point) * qtype.scale)
        real = np.stack(samples if raw else [self.real(sample) for sample in samples]).astype(np.float64)
        excess = np.maximum(low - real, real - high)
        outside = np.count_nonzero(excess > 0)
        # Zeros fit every scale, so a dark background must not outvote the rest.
        if 2 * outside > max(int(np.count_nonzero(real)), 1) or np.mean(excess > high - low) > MOST_OUTLIERS:
            raise ModelError(
                f"the values (from {real.min():.4g} to {real.max():.4g}) are far outside the range of input "
                f"{name!r} ({low:.4g} to {high:.4g}); check --mean, --std and --data-layout"
            )
        if outside > MOST_OUTLIERS * real.size:
            note(f"{outside / real.size:.0%} of the values saturate input {name!r} ({low:.4g} to {high:.4g})")


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def input_layout(graph: NNGraph, start: Value) -> Layout | None:
    """Where an input has its channels, as the first window operator that it reaches shows."""
    from graphrewrite.ops.window import Window

    pending, seen = [(start, tuple(range(start.rank)))], {start}
    while pending:
        value, axes = pending.pop()
        for user in graph.users(value):
            if isinstance(user, Window):
                channels = axes[user.layout.channel_axis(len(axes))]
                return next((layout for layout in Layout if layout.channel_axis(len(axes)) == channels), None)
            moved = tuple(axes[axis] for axis in getattr(user, "perm", range(len(axes))))
            for result in graph.results(user):
                if result.rank == start.rank and result not in seen and user.kind != "Reshape":
                    seen.add(result)
                    pending.append((result, moved))
    return None
