"""Transposed and three-dimensional convolutions as plain two-dimensional ones, which targets have tuned."""

import math
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT32, Array, Layout, QType
from graphrewrite.matchers.building import folded, reshaped, taken, transposed
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters, conv
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import concat, pad, sliced

_EXAMPLE_QTYPE = QType.of(INT8, 0.1, -3)


class _Phases(NamedTuple):
    """One axis of a transposed convolution. Output `stride * position + phase` is that phase's filter at a position."""

    taps: Array
    """For each phase and each tap of the plain convolution, the index of the original tap, or -1 for none."""
    dilation: int
    pads: tuple[int, int]
    """The padding of the plain convolution. A negative pad crops the input."""
    positions: int
    skipped: int
    """How many outputs are computed, and dropped, before the first one that is wanted."""

    @staticmethod
    def of(length: int, outputs: int, size: int, stride: int, dilation: int, before: int) -> "_Phases":
        gap, dilation = (1, dilation) if stride == 1 else (dilation, 1)
        count = -(-((size - 1) * gap + 1) // stride)
        spread = np.full(count * stride, -1)
        spread[: size * gap : gap] = np.arange(size)
        first, skipped = divmod(before, stride)
        positions = -(-(outputs + skipped) // stride)
        pads = (count - 1) * dilation - first, first + positions - length
        return _Phases(spread.reshape(count, stride)[::-1].T, dilation, pads, positions, skipped)

    def by_length(self) -> "list[_Phases]":
        """Splits off the last phases where they have one tap fewer, so that they multiply by no zeros."""
        short = self.taps[:, 0] < 0
        if not short.any() or short.all() or self.taps.shape[1] == 1 or (np.diff(short.astype(int)) < 0).any():
            return [self]
        later = self._replace(taps=self.taps[short, 1:], pads=(self.pads[0] - self.dilation, self.pads[1]))
        return [self._replace(taps=self.taps[~short]), later]


class ConvTransposeToConv(Matcher):
    """A transposed convolution is a plain one with a set of channels for each phase of its strides, interleaved."""

    group = "lower"
    pattern = "y := ConvTranspose(x, const(weights), maybe(const(bias)), node=layer)"

    def replace(self, x: Value, weights: Value, bias: Value | None, layer: ConvTransposeParameters, y: Value) -> Value:
        require(layer.layout is Layout.NHWC, "its channels are not last")
        require(x.size and y.size and not y.per_channel, "it is empty, or its result has several scales")
        require(not weights.qtype or weights.qtype.axis in (None, 0), "its weights' scales don't follow its channels")
        lengths = (layer.spatial(value.shape) for value in (x, y, weights))
        axes = list(map(_Phases.of, *lengths, layer.strides, layer.dilations, [before for before, _ in layer.pads]))
        return _interleaved(_by_phase(layer, x, weights, bias, axes), layer, axes, y)

    def examples(self, build: Builder) -> Examples:
        for strides, pads in ((2, 0), ((3, 1), ((1, -1), (2, 0)))):
            x, weights = build.input(1, 4, 5, 3), build.weights(6, 3, 3, 3)
            yield conv(x, weights, build.weights(6), layout=Layout.NHWC, strides=strides, pads=pads, transposed=True)
        x, weights = build.input(2, 5, 4, qtype=_EXAMPLE_QTYPE), build.weights(4, 2, 1, qtype=QType.of(INT8, 0.01))
        yield conv(x, weights, layout=Layout.NHWC, strides=2, dilations=3, groups=4, transposed=True)


def _by_phase(
    layer: ConvTransposeParameters, x: Value, weights: Value, bias: Value | None, axes: list[_Phases]
) -> Value:
    """The result, shaped (batch, *positions, groups, *phases, a group's channels)."""
    for index, axis in enumerate(axes):
        if len(parts := axis.by_length()) > 1:
            results = [_by_phase(layer, x, weights, bias, [*axes[:index], part, *axes[index + 1 :]]) for part in parts]
            return concat(results, len(axes) + 2 + index)
    cuts = [slice(max(-axis.pads[0], 0), min(axis.pads[1], 0) or None) for axis in axes]
    require(all(len(range(n)[cut]) for n, cut in zip(x.shape[1:], cuts, strict=False)), "a phase reads no input")
    phases, count = [len(axis.taps) for axis in axes], weights.shape[0]
    order = np.moveaxis(np.arange(math.prod(phases) * count).reshape(*phases, layer.groups, -1), -2, 0)
    plain = ConvParameters(
        layer.groups,
        layout=Layout.NHWC,
        strides=(1,) * len(axes),
        dilations=tuple(axis.dilation for axis in axes),
        pads=tuple((max(axis.pads[0], 0), max(axis.pads[1], 0)) for axis in axes),
        qtype=layer.qtype,
        dtype=layer.dtype,
    )
    channels = order.ravel() % count
    filters = constant(
        _filters_by_phase(weights, axes)[order.ravel()], weights.dtype, taken(weights, channels, 0).qtype
    )
    result = plain(_cut(x, cuts), filters, bias and taken(bias, channels, 0))
    return reshaped(result, (*result.shape[:-1], *order.shape))


def _cut(x: Value, ranges: list[slice]) -> Value:
    part = sliced(x, slice(None), *ranges)
    return x if part.shape == x.shape else part


def _filters_by_phase(weights: Value, axes: list[_Phases]) -> Array:
    """The filters of all channels, phase after phase."""
    zero = weights.qtype.arrays(weights.rank)[1] if weights.qtype else 0
    filters = weights.array - zero
    for index, axis in reversed(list(enumerate(axes, 1))):
        with_zero = np.concatenate([filters, np.zeros_like(filters.take([0], index))], index)
        filters = with_zero.take(axis.taps, index)
    phases = range(1, 2 * len(axes), 2)
    by_phase = np.moveaxis(filters, phases, range(len(axes))) + zero
    return np.asarray(by_phase.reshape(-1, *by_phase.shape[len(axes) + 1 :]))


def _interleaved(phases: Value, layer: ConvTransposeParameters, axes: list[_Phases], y: Value) -> Value:
    batch, rank = y.shape[0], len(axes)
    pairs = [axis for position in range(1, rank + 1) for axis in (position, position + rank + 1)]
    lengths = [axis.positions * stride for axis, stride in zip(axes, layer.strides, strict=True)]
    whole = reshaped(transposed(phases, (0, *pairs, rank + 1, 2 * rank + 2)), (batch, *lengths, y.shape[-1]))
    return _cut(whole, [slice(axis.skipped, axis.skipped + n) for axis, n in zip(axes, y.shape[1:], strict=False)])


class VolumeToImages(Matcher):
    """A convolution over volumes is one over a batch of images, with the planes under its window as channels."""

    group = "lower"
    pattern = "y := Conv(x, const(weights), maybe(bias), node=layer)"

    def replace(self, x: Value, weights: Value, bias: Value | None, layer: ConvParameters, y: Value) -> Value:
        require(x.rank == 5 and layer.layout is Layout.NHWC, "it is not over volumes with their channels last")
        require(not (x.per_channel or y.per_channel), "its activations have several scales")
        require(x.dtype.is_float == weights.dtype.is_float, "a hybrid layer quantizes each image by itself")
        planes = np.add.outer(
            np.arange(y.shape[1]) * layer.strides[0], np.arange(weights.shape[1]) * layer.dilations[0]
        )
        padded = pad(x, [(0, 0), layer.pads[0], *[(0, 0)] * 3]) if any(layer.pads[0]) else x
        stacks = transposed(folded(GatherParameters(1), padded, constant(planes, INT32)), (0, 1, 3, 4, 5, 2))
        images = reshaped(stacks, (y.shape[0] * y.shape[1], *x.shape[2:4], x.shape[4] * weights.shape[1]))
        count, depth, *size, channels = weights.shape
        filters = reshaped(transposed(weights, (0, 2, 3, 4, 1)), (count, *size, channels * depth))
        flat = layer.but(strides=layer.strides[1:], dilations=layer.dilations[1:], pads=layer.pads[1:])
        return reshaped(flat(images, filters, bias), y.shape)

    def examples(self, build: Builder) -> Examples:
        x, weights = build.input(2, 5, 4, 4, 6), build.weights(4, 3, 2, 2, 3)
        yield conv(x, weights, build.weights(4), layout=Layout.NHWC, strides=(2, 1, 2), pads=1, groups=2)
