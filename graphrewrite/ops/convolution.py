"""Convolutions. Weights have their data's layout, with output channels in the batch's place: OIHW or OHWI."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.dimensions import differ
from graphrewrite.core.errors import ModelError
from graphrewrite.core.node import Value, operator
from graphrewrite.core.types import Array, Layout, QRec, QType, Shape
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.movement import Pads
from graphrewrite.ops.window import Window, pads_per_axis, per_axis


@operator
class Convolution(Window, Weighted):
    """Trait: its filters slide over the spatial axes, each on one group of the input channels."""

    groups: int = 1

    def channel_axis(self, rank: int) -> int:
        return self.layout.channel_axis(rank)

    def check_channels(self, x: Shape, weights: Shape, bias: Shape | None) -> None:
        self.check_window(x, self.spatial(weights))
        if (
            self.groups < 1
            or weights[0] % self.groups
            or differ(self.channels(weights) * self.groups, self.channels(x))
        ):
            raise ModelError(f"weights {list(weights)} in {self.groups} groups don't fit input {list(x)}")
        if bias not in (None, weights[:1]):
            raise ModelError(f"a bias of {list(bias or ())} doesn't fit {weights[0]} channels")


@operator
class ConvParameters(Convolution):
    """A convolution. It is depthwise when each group has one input channel.

    In the layout NCHW, weights are [outputs, inputs / groups, *kernel]. In NHWC, they are
    [outputs, *kernel, inputs / groups]. The bias is [outputs].
    """

    @property
    def skips_weights(self) -> bool:
        return self.padded

    def is_depthwise(self, weights: Shape) -> bool:
        return self.groups > 1 and self.channels(weights) == 1

    def result_shape(self, x: Shape, weights: Shape, bias: Shape | None = None) -> Shape:
        self.check_channels(x, weights, bias)
        return self.shape_of(x[0], self.positions(x, self.spatial(weights)), weights[0])

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        patches = self.patches(x, self.spatial(weights.shape))
        places = patches.shape[: x.ndim - 1]
        filters = weights.transpose(self.layout.perm_to(Layout.NCHW, weights.ndim))
        filters = filters.reshape(self.groups, len(weights) // self.groups, -1)
        columns = patches.reshape(math.prod(places), self.groups, -1).transpose(1, 0, 2)
        sums = (columns @ filters.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(*places, len(weights))
        return self.from_last(sums if bias is None else sums + bias)

    def macs(self, qrec: QRec) -> int:
        return qrec.output.size * math.prod(qrec.inputs[1].shape[1:])


@operator
class ConvTransposeParameters(Convolution):
    """A transposed convolution. Its pads are cut from the full result; a negative one extends it.

    Its weights are laid out as a Conv's, with the output channels first, which is not ONNX's order.
    """

    skips_weights = True

    def result_shape(self, x: Shape, weights: Shape, bias: Shape | None = None) -> Shape:
        self.check_channels(x, weights, bias)
        full = self._full_lengths(x, weights)
        return self.shape_of(x[0], [length - sum(pad) for length, pad in zip(full, self.pads, strict=True)], weights[0])

    def _full_lengths(self, x: Shape, weights: Shape) -> list[int]:
        axes = zip(self.spatial(x), self.strides, self.spans(self.spatial(weights)), strict=True)
        return [(length - 1) * stride + span for length, stride, span in axes]

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        lengths, full = self.spatial(x.shape), self._full_lengths(x.shape, weights.shape)
        sums = np.zeros((len(x), *full, len(weights)), np.result_type(x, weights))
        pixels = self.to_last(x).reshape(len(x) * math.prod(lengths), self.groups, -1).transpose(1, 0, 2)
        for tap in np.ndindex(*self.spatial(weights.shape)):
            filters = self.to_last(weights)[:, *tap].reshape(self.groups, len(weights) // self.groups, -1)
            products = (pixels @ filters.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(len(x), *lengths, -1)
            axes = zip(tap, self.dilations, lengths, self.strides, strict=True)
            sums[:, *(slice(at * gap, at * gap + (n - 1) * step + 1, step) for at, gap, n, step in axes)] += products
        sums = np.pad(sums, ((0, 0), *((max(-before, 0), max(-after, 0)) for before, after in self.pads), (0, 0)))
        kept = (slice(max(before, 0), -after if after > 0 else None) for before, after in self.pads)
        sums = sums[:, *kept]
        return self.from_last(sums if bias is None else sums + bias)

    def macs(self, qrec: QRec) -> int:
        x, weights = qrec.inputs[:2]
        return x.size // self.channels(x.shape) * weights.size


def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    layout: Layout = Layout.NCHW,
    strides: int | Sequence[int] = 1,
    dilations: int | Sequence[int] = 1,
    pads: int | Pads = 0,
    groups: int = 1,
    qtype: QType | None = None,
    transposed: bool = False,
) -> Value:
    rank = x.rank - 2
    return (ConvTransposeParameters if transposed else ConvParameters)(
        groups,
        layout=layout,
        strides=per_axis(strides, rank),
        dilations=per_axis(dilations, rank),
        pads=pads_per_axis(pads, rank),
        qtype=qtype,
    )(x, weights, bias)
