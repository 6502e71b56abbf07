"""What convolutions and pools have in common: a window that slides over any number of spatial axes."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import field
from numpy.lib.stride_tricks import sliding_window_view

from graphrewrite.core import limits
from graphrewrite.core.dimensions import at_least, below, greater
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.node import Permuted, Value, operator
from graphrewrite.core.types import Array, Axes, Layout, QRec, Shape
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.movement import Pads, reshape, transpose


@operator
class Window(Arithmetic):
    """Trait: it slides a window. Each attribute has an entry for each spatial axis, and padding is explicit."""

    layout: Layout = field(kw_only=True)
    strides: tuple[int, ...] = field(kw_only=True)
    dilations: tuple[int, ...] = field(kw_only=True)
    pads: Pads = field(kw_only=True)

    @property
    def padded(self) -> bool:
        return any(map(any, self.pads))

    def spatial(self, shape: Shape) -> Shape:
        return shape[2:] if self.layout is Layout.NCHW else shape[1:-1]

    def channels(self, shape: Shape) -> int:
        return shape[self.layout.channel_axis(len(shape))]

    def shape_of(self, batch: int, spatial: Sequence[int], channels: int) -> Shape:
        return (batch, channels, *spatial) if self.layout is Layout.NCHW else (batch, *spatial, channels)

    def spans(self, kernel: Shape) -> Shape:
        """How far the window reaches along each axis, with its dilation."""
        return tuple([(size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations, strict=True)])

    def check_window(self, x: Shape, kernel: Shape) -> None:
        if not len(x) - 2 == len(kernel) == len(self.strides) == len(self.dilations) == len(self.pads) > 0:
            raise ModelError(f"a window of {list(kernel)} with its strides and pads doesn't fit shape {list(x)}")
        check(min(*kernel, *self.strides, *self.dilations) > 0, "a window's size, stride and dilation must be positive")

    def positions(self, x: Shape, kernel: Shape) -> Shape:
        """How many places the window takes along each spatial axis."""
        self.check_window(x, kernel)
        axes, counts = zip(self.spatial(x), self.pads, self.spans(kernel), self.strides, strict=True), []
        for length, (before, after), span, stride in axes:
            if below(before, 0) or below(after, 0):
                raise ModelError("a window's padding can't be negative")
            if below(count := (length + before + after - span) // stride + 1, 1):
                raise ModelError(f"a window of {list(kernel)} is larger than its input {list(x)}")
            counts.append(at_least(count, 1))
        return tuple(counts)

    def to_last(self, x: Array) -> Array:
        return x.transpose(self.layout.perm_to(Layout.NHWC, x.ndim))

    def from_last(self, y: Array) -> Array:
        return y.transpose(Layout.NHWC.perm_to(self.layout, y.ndim))

    def patches(self, x: Array, kernel: Shape, fill: float = 0) -> Array:
        """A view of every window, shaped (batch, *positions, channels, *kernel) whatever the layout."""
        x = self.to_last(x)
        if self.padded:
            lengths = [length + int(sum(pad)) for length, pad in zip(x.shape[1:-1], self.pads, strict=True)]
            size = math.prod(lengths) * max(1, len(x) * x.shape[-1]) * x.itemsize
            check(size <= limits.MAX_EVALUATED_BYTES, f"its padded input is past {limits.MAX_EVALUATED_BYTES} bytes")
            x = np.pad(x, ((0, 0), *self.pads, (0, 0)), constant_values=fill)
        windows = sliding_window_view(x, self.spans(kernel), axis=tuple(range(1, x.ndim - 1)))
        steps = (1, *self.strides, 1, *self.dilations)
        return np.asarray(windows[tuple(slice(None, None, step) for step in steps)])

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted | None:
        if perm != self.layout.perm_to(self.layout.other, qrec.output.rank):
            return None
        operands = tuple(perm if tensor.rank == len(perm) else None for tensor in qrec.inputs)
        return Permuted(self.but(layout=self.layout.other), operands, (perm,))


def same_pads(lengths: Shape, kernel: Shape, strides: Shape, dilations: Shape, extra_first: bool = False) -> Pads:
    """The padding that gives ceil(length / stride) positions. An odd one goes last, unless `extra_first`."""
    check(len(lengths) == len(kernel) == len(strides) == len(dilations), "the window doesn't fit its input's rank")
    check(min(strides, default=1) > 0, "a stride must be positive")
    totals = [
        greater(0, (-(-length // stride) - 1) * stride + (size - 1) * dilation + 1 - length)
        for length, size, stride, dilation in zip(lengths, kernel, strides, dilations, strict=True)
    ]
    return tuple(
        (total - total // 2, total // 2) if extra_first else (total // 2, total - total // 2) for total in totals
    )


def swap_channels(weights: Value, groups: int) -> Value:
    """Swaps the input and output channels of each group's filters. Doing so twice changes nothing."""
    check(weights.rank > 2 and groups > 0 and weights.shape[0] % groups == 0, "its weights don't fit its groups")
    first, second, *kernel = weights.shape
    if groups == 1:
        return transpose(weights, [1, 0, *range(2, weights.rank)])
    if first == groups:
        return reshape(weights, [groups * second, 1, *kernel])
    grouped = reshape(weights, [groups, first // groups, second, -1])
    return reshape(transpose(grouped, [0, 2, 1, 3]), [groups * second, first // groups, *kernel])


def per_axis(setting: int | Sequence[int], rank: int) -> tuple[int, ...]:
    return (setting,) * rank if isinstance(setting, int) else tuple(setting)


def pads_per_axis(pads: int | Pads, rank: int) -> Pads:
    return ((pads, pads),) * rank if isinstance(pads, int) else tuple(pads)
